"""Reconciles one account: looks up the orders that the book is unsure of, and takes a snapshot when one is due.

The times kept here only space the reads out. Lose them, and the book says at once what is due.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from onceward_infra import tracing
from onceward_infra.tasks import Tasks
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.correction import AccountSnapshot, Fact, OrderEvidence, Sweep, Unreachable
from onceward_schemas.event import Found, Home, Interrupted
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.markets import LISTING_MS
from onceward_services.book.model.order import Order
from onceward_services.book.model.priority import RESTING_MS, Priority, priority_of_look
from onceward_services.book.model.state import STEP_MS, Book
from onceward_services.book.reconcile.questions import doubts, next_look, next_snapshot, resting_entries, trailing_lots
from onceward_services.book.reconcile.review import is_news, shows_a_change
from onceward_services.reconciler.hints import JOURNAL_MS, StreamHints, order_of
from onceward_services.reconciler.punctuality import Punctuality
from onceward_services.reconciler.rush import Rush
from onceward_services.reconciler.snapshot import SnapshotReader
from onceward_services.reconciler.stretch import LONGEST_MS, Stretch
from onceward_services.reconciler.trust import SUBSCRIBE_MS, StreamTrust
from onceward_services.runtime.admission import AdmissionQueue
from onceward_services.runtime.timers import next_beat
from onceward_services.venues.adapter import OrderRef, ReadFailed, Unlisted
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.failures import FailureStreak
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.stream_clients import Update

logger = logging.getLogger(__name__)

FLAT_SHARE = 0.2
"""The part of an address's budget that sweeps of flat accounts may take."""
FLAT_APART_MS = 250
"""Between one such sweep and the next, however large the budget. Each costs as much processor time as an order."""
UNWATCHED_LANE, STREAMED_LANE, FLAT_LANE = 1, 5, 8
"""The lanes of the queue of sweeps, for when the budget cannot carry them all on time."""
URGENT_RETRY_MS = 2_000
RELISTING_MS = 30_000
VET_EVERY_MS = 600_000
"""A key's permissions can be changed at the venue while we run."""


def flat_every_ms(endpoint: Endpoint) -> int:
    weight = endpoint.kind.positions_weight
    apart_ms = (weight * limit.per_ms / (limit.most * FLAT_SHARE) for limit in endpoint.budget.limits)
    return int(endpoint.accounts * max([FLAT_APART_MS, *apart_ms]))


class ReconcilerHost(Protocol):
    tasks: Tasks
    rush: Rush

    def book(self, account: str) -> Book: ...

    def publish(self, account: str, fact: Fact, home: Home) -> Awaitable[None]: ...

    def publish_soon(self, account: str, fact: Fact, home: Home) -> None: ...

    def revisit(self, account: str) -> None: ...

    def revisit_within(self, account: str, delay_ms: int) -> None: ...

    def is_streamed(self, account: str) -> bool: ...

    def stream_tells_of_stops_since(self, account: str) -> Millis | None: ...


class AccountReconciler:
    def __init__(self, session: VenueSession, host: ReconcilerHost, sweeps: AdmissionQueue, stretch: Stretch) -> None:
        self._session, self._host, self._sweeps, self._account = session, host, sweeps, session.account.name
        self._looked_at: dict[str, Millis] = {}
        self._looking: set[str] = set()
        self._names: dict[str, str] = {}
        self._is_reading = self._has_turn = False
        self._snapshot_at: Millis = 0
        self._swept_at: Millis = 0  # The last snapshot of the whole account.
        self._was_flat, self._phase = False, session.endpoint.random.random()
        self._wanted_at: Millis | None = None
        self._repeats = 0  # Snapshots in a row that failed, or did not end the outage.
        self._resync_from = -1
        self._hints, self._trust, self._stretch = StreamHints(), StreamTrust(), stretch
        self._was_prompted = False  # The stream brought the last sweep about.
        self._allowed_ms = 0  # The longest period that the next sweep has been given.
        self._vetted_at: Millis = 0
        self._punctuality = Punctuality()
        self._failures = FailureStreak()  # Of snapshots. One kind of read can fail while the rest answer.
        self._home, self._stepped_ms = session.home, session.endpoint.clock.stepped_ms

    def retire(self) -> None:
        self._session.endpoint.polls.count(self._account)
        self._stretch.count(self._account, is_relying=False)

    def _now(self) -> Millis:
        """The times kept here follow each step of the venue's clock, so the waits are those of the monotonic one."""
        if step := self._session.endpoint.clock.stepped_ms - self._stepped_ms:
            self._stepped_ms += step
            self._looked_at = {client_id: at and at + step for client_id, at in self._looked_at.items()}
            times = self._snapshot_at, self._swept_at, self._vetted_at
            self._snapshot_at, self._swept_at, self._vetted_at = (at and at + step for at in times)
            self._wanted_at = self._wanted_at and self._wanted_at + step
            self._hints = StreamHints()
            self._trust.follow_the_clock(step, self._session.now())
        return self._session.now()

    async def _publish(self, fact: Fact) -> None:
        """What was being read when the key changed may be of either account."""
        if self._session.home == self._home:
            await self._host.publish(self._account, fact, self._home)

    def forget(self) -> None:
        """A new owner has none of the corrections that were sent to the last."""
        self._looked_at, self._snapshot_at, self._swept_at, self._repeats = {}, 0, 0, 0

    def sweep_report(self) -> Sweep:
        now = self._now()
        self._check_the_connection(now)
        every_ms = max(ms(self._session.account.policy.sweep_every_s), self._allowed_ms)
        if self._was_flat:  # Its own point of the period can be nearly two periods away.
            every_ms = max(every_ms, 2 * flat_every_ms(self._session.endpoint))
        # It waits for the budget in the queue of sweeps, and again between its own requests.
        is_held_up = self._wanted_at is not None and not (self._is_reading and self._session.affords(Priority.SWEEP))
        return self._punctuality.report(every_ms, self._trust.state(now), is_held_up=is_held_up)

    def _check_the_connection(self, now: Millis) -> None:
        """Also at each report, which is how soon a sweep that was put off for a stream is due once that has gone."""
        was_trusted = self._trust.is_trusted
        self._trust.connected(self._host.stream_tells_of_stops_since(self._account), now)
        if was_trusted and not self._trust.is_trusted:
            self._host.revisit(self._account)

    def take_hint(self, update: Update) -> None:
        now = self._now()
        if self._hints.is_full:
            self._trust.distrust()
        self._hints.add(update, now)
        self._trust.hear(update, now)
        if order_of(self._host.book(self._account), update):
            self._host.revisit(self._account)
        else:  # Nearly always it has overtaken the journal, whose record brings a visit.
            self._host.revisit_within(self._account, JOURNAL_MS)

    def reconcile(self) -> int | None:
        """Starts whatever is due. Returns how soon something else will be."""
        book, now = self._host.book(self._account), self._now()
        self._session.endpoint.polls.count(self._account, *resting_entries(book), trailing_lots(book))
        if book.abandoned:
            self._stretch.count(self._account, is_relying=False)
            return None
        times = (
            *self._follow_the_stream(book, now),
            *self._reconcile_orders(book, now),
            self._reconcile_account(book, now),
        )
        return min((time - now for time in times if time), default=None)

    def _follow_the_stream(self, book: Book, now: Millis) -> tuple[Millis | None, ...]:
        self._check_the_connection(now)
        exclusive = self._session.account.policy.exclusive
        times = self._hints.sort(book, now, exclusive=exclusive), self._trust.compare(book, now)
        for report in self._hints.take_prices(book):
            if self._trust.is_trusted and self._session.home == self._home:
                price = OrderEvidence(evidence=(Found(report=report, asked_at=now),))
                self._host.publish_soon(self._account, price, self._home)
        self._stretch.count(self._account, is_relying=self._trust.is_trusted and bool(book.lots()))
        return times

    def _reconcile_orders(self, book: Book, now: Millis) -> list[Millis]:
        later, looked_at = [], {}
        for lot in book.lots():
            for order in lot.orders() if book.symbols[lot.market.key].listed else ():
                if order.is_confirmed and not self._hints.calls_for_a_look(order):
                    continue
                looked_at[order.id] = self._looked_at.get(order.id, 0)
                hinted = self._hints.look_at(order, in_a_rush=self._host.rush.is_on)
                times = filter(None, (self._next_look(book, lot, order, now), hinted))
                if order.id in self._looking or (due := min(times, default=None)) is None:
                    continue
                if due > now:
                    later.append(due)
                else:
                    self._looking.add(order.id)
                    self._hints.looking(order, now)
                    self._run(partial(self._look_up, lot, order))
        self._looked_at = looked_at
        return later

    def _next_look(self, book: Book, lot: Lot, order: Order, now: Millis) -> Millis | None:
        looked_at = self._looked_at.get(order.id, 0)
        is_polled = order is lot.entry and lot.is_resting
        every_ms = (
            self._session.endpoint.polls.every_ms(covered=not lot.rests_without_a_stop) if is_polled else RESTING_MS
        )
        due = next_look(order, looked_at, every_ms)
        if due and order is lot.entry and book.can_wait_for_the_price(lot):
            # Placement reads it once the orders that wait have gone, and gives up only after this long.
            due = max(due, order.state_at + ms(self._session.account.policy.protect_within_s))
        # Until placement has noticed that the venue's clock has stepped back, the book's times are in the future.
        return min(due, looked_at + every_ms) if due and book.time > now + STEP_MS else due

    def _reconcile_account(self, book: Book, now: Millis) -> Millis | None:
        if self._was_flat and book.lots() and self._swept_at:
            # Placement has just read it, or nothing else trades it. After a group's signal all would be due at once.
            self._swept_at = now
            self._punctuality.count_from_now()
        self._was_flat = not book.lots()
        if self._is_reading:
            return None
        due, priority = self._next_snapshot(book)
        if due > now:
            return due
        self._wanted_at = self._wanted_at or now
        may_wait = priority is Priority.SWEEP and not self._has_turn
        if may_wait and not self._sweeps.ask(self._account, self._admit, self._lane(book)):
            self._stretch.wait(self._account, is_waiting=self._allowed_ms >= LONGEST_MS)
            return self._next_doubt(book) if book.synced and not self._repeats else None
        self._stretch.wait(self._account, is_waiting=False)
        self._is_reading, self._has_turn = True, False
        whole = not book.synced or bool(self._failures) or self._next_sweep(book) <= now
        foreign_markets = set(self._hints.foreign_markets)
        if whole:
            self._swept_at, self._was_prompted = now, self._hints.snapshot_due_at is not None
            self._hints.taking_snapshot(now)
        self._run(lambda: self._take_snapshot(min(priority, Priority.ENTER), foreign_markets, whole=whole))
        return None

    def _lane(self, book: Book) -> int:
        if not book.lots():
            return FLAT_LANE
        is_silent = self._trust.state(self._now()) == "silent"
        has_waited = self._allowed_ms >= LONGEST_MS
        is_watched = self._host.is_streamed(self._account) and not (is_silent or self._hints.snapshot_due_at)
        return STREAMED_LANE if is_watched and not has_waited else UNWATCHED_LANE

    def _admit(self) -> None:
        self._has_turn = True
        self._host.revisit(self._account)

    def _next_snapshot(self, book: Book) -> tuple[Millis, Priority]:
        """Unknown first, exposed next, flat accounts rarely."""
        policy, last = self._session.account.policy, self._snapshot_at
        exposed, every = bool(book.lots()), ms(policy.sweep_every_s)
        if self._resync_from != book.resync_from:
            self._resync_from, self._repeats = book.resync_from, 0
        if not book.synced or self._repeats:
            urgent = exposed or bool(book.active)
            priority = Priority.RESOLVE if exposed else Priority.ENTER if urgent else Priority.SWEEP
            wait = min(URGENT_RETRY_MS if urgent else every, 250 << min(self._repeats, 10)) if self._repeats else 0
            if not book.synced or self._failures:
                return last + wait, priority
            self._repeats = 0
        sweep, due = self._next_sweep(book), self._next_doubt(book)
        if due is None or (sweep < due and due > self._session.now()):
            return sweep, Priority.SWEEP
        return due, Priority.RESOLVE

    def _next_doubt(self, book: Book) -> Millis | None:
        policy = self._session.account.policy
        return min(
            (next_snapshot(*times, self._snapshot_at, policy) for times in doubts(book, policy).values()), default=None
        )

    def _next_sweep(self, book: Book) -> Millis:
        every = ms(self._session.account.policy.sweep_every_s)
        sweep = self._swept_at + every
        at_rest = self._swept_at and not (book.lots() or book.objection)
        if at_rest and (period := flat_every_ms(self._session.endpoint)) > every:
            # Each at its own point of the period. Accounts that were resynced together would otherwise stay a crowd.
            # Nearly a whole period goes by first, so that no backlog builds up behind a long resync.
            sweep = int(next_beat(self._swept_at + 0.9 * period, period, self._phase))
        elif self._may_stretch(book) and (period := self._stretch.period_ms(every)) > every:
            sweep = min(int(next_beat(sweep, period, self._phase)), self._swept_at + period)
            self._allowed_ms = max(self._allowed_ms, period)
        return min(sweep, self._hints.snapshot_due_at or sweep)

    def _may_stretch(self, book: Book) -> bool:
        """Not over a gap between two connections, nor after a sweep that may have come too soon to see what it told."""
        has_heard_all = self._swept_at >= (self._trust.up_since or 0) + SUBSCRIBE_MS and not self._was_prompted
        return self._trust.is_trusted and has_heard_all and bool(book.lots()) and not book.objection

    def _run(self, read: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await read()
            except Exception as error:
                await self.fail(error)
                return
            book = self._host.book(self._account)
            outage = self._session.outage() or self._failures.outage()
            if outage and not book.is_out_for(outage.cause):
                await self._publish(Unreachable(basis=book.version, interrupted=outage))
            self._host.revisit(self._account)

        self._host.tasks.spawn(run())

    async def fail(self, error: Exception) -> None:
        """A fault of ours in reading one account is an outage of that account alone. It is tried again."""
        logger.error("Cannot read the account", exc_info=error, extra={"account": self._account})
        detail = f"Reading this account failed inside the reconciler ({type(error).__name__})."
        outage = Interrupted(cause=Reason.INTERNAL_ERROR, detail=detail, since=self._now())
        await self._publish(Unreachable(basis=self._host.book(self._account).version, interrupted=outage))
        await asyncio.sleep(URGENT_RETRY_MS / 1000)
        self._sweeps.leave(self._account)
        self._is_reading, self._looking = False, set()
        self._host.revisit(self._account)

    async def _look_up(self, lot: Lot, order: Order) -> None:
        signal_state = self._host.book(self._account).signals.get(order.intent.signal_id or lot.id)
        priority = priority_of_look(lot, order)
        attributes = {tracing.ACCOUNT: self._account, tracing.SIGNAL_ID: lot.id, tracing.CLIENT_ORDER_ID: order.id}
        with span(
            f"look up {order.leg}", parent=signal_state.traceparent if signal_state else None, attributes=attributes
        ) as current:
            try:
                evidence = await self._session.look_up(
                    OrderRef.of(self._host.book(self._account), lot, order), priority
                )
            except (ReadFailed, Unlisted):
                mark_failed(current, "read_failed")
            else:
                current.set_attribute(tracing.OUTCOME, evidence.kind)
                if is_news(self._host.book(self._account), evidence):
                    if isinstance(evidence, Found) and evidence.report.filled > order.filled:
                        self._hints.found(order)
                    await self._publish(OrderEvidence(evidence=(evidence,)))
        now = self._now()
        self._looked_at[order.id] = now
        self._looking.discard(order.id)

    async def _take_snapshot(self, priority: Priority, foreign_markets: set[str], *, whole: bool) -> None:
        session, book, started_at = self._session, self._host.book(self._account), self._now()
        name, reader = "sweep" if book.synced else "resync", None
        links = [each.traceparent for each in book.active_signals() if each.traceparent]
        self._snapshot_at, self._repeats = started_at, self._repeats + (not book.synced)
        with span(name, attributes={tracing.ACCOUNT: self._account}, links=links[:32]) as current:
            try:
                markets = session.endpoint.markets
                # A lot on a symbol that was listed after the last read must not be taken for a delisted one.
                # And a close may be waiting for a delisted one to come back.
                if not markets or any(
                    not markets.latest(lot.market)
                    and markets.read_at < max(lot.entry.sent_at + LISTING_MS, started_at - RELISTING_MS)
                    for lot in book.lots()
                ):
                    await session.endpoint.read_markets(session.at(priority))
                doubted = doubts(book, session.account.policy)
                reader = SnapshotReader(
                    book,
                    self._markets(book, set(doubted), foreign_markets),
                    set(doubted),
                    self._names,
                    ms(session.account.policy.absent_after_s),
                    whole=whole or not book.synced,
                )
                vet = not book.synced or bool(book.objection) or started_at > self._vetted_at + VET_EVERY_MS
                snapshot = await reader.snapshot(session.at(priority), self._wanted_at or started_at, vet=vet)
                snapshot = self._with_units(snapshot)
                self._failures.clear()
                if whole:
                    self._punctuality.swept(took_ms=self._now() - self._snapshot_at)
                    self._allowed_ms = 0
                if self._trust.is_trusted and not self._was_prompted and shows_a_change(book, snapshot):
                    self._trust.distrust()
                self._vetted_at = started_at if snapshot.vetted else self._vetted_at
                await self._publish(snapshot)
            except (ReadFailed, Unlisted) as failure:
                mark_failed(current, "read_failed")
                self._failures.add(started_at, str(failure))
                self._repeats += book.synced
                found = [Found(report=report, asked_at=started_at) for report in (reader.reports if reader else ())]
                if news := tuple(evidence for evidence in found if is_news(book, evidence)):
                    await self._publish(OrderEvidence(evidence=news))
        self._sweeps.leave(self._account)
        self._is_reading, self._wanted_at = False, None

    def _with_units(self, snapshot: AccountSnapshot) -> AccountSnapshot:
        markets = self._session.endpoint.markets
        assert markets is not None
        units = {key: Unit.of(market) for key in snapshot.positions if (market := markets.get(key))}
        return snapshot.model_copy(update={"units": units})

    def _markets(self, book: Book, doubted: set[str], foreign_markets: set[str]) -> dict[str, tuple[Market, bool]]:
        """The symbols worth reading one by one: reading all at once costs forty times as much."""
        markets = self._session.endpoint.markets
        assert markets is not None
        traded = (market for symbol in sorted({*doubted, *book.symbols}) if (market := markets.get(symbol)))
        known = {m.key: (m, True) for m in traded if m.key in doubted or m.id in foreign_markets}
        return known | {lot.market.key: (lot.market, markets.latest(lot.market) is not None) for lot in book.lots()}
