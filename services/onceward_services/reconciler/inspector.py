"""Watches one account: looks up the orders that the book is unsure of, and surveys it as often as its risk calls for.

The times kept here only space the reads out. Lose them, and the book says at once what is due.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from onceward_infra import tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.correction import Fact, Sightings, Unreachable
from onceward_schemas.event import Found, Home, Interrupted
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.venue import Market
from onceward_services.book.lot import Lot
from onceward_services.book.markets import LISTING_MS
from onceward_services.book.order import Order
from onceward_services.book.questions import (
    RESTING_MS,
    doubts,
    next_look,
    next_survey,
    priority_of_look,
    resting_entries,
)
from onceward_services.book.review import is_news
from onceward_services.book.sight import Priority, ms
from onceward_services.book.state import STEP_MS, Book
from onceward_services.reconciler.prompts import Prompts
from onceward_services.reconciler.survey import Surveyor
from onceward_services.runtime.agenda import next_slot
from onceward_services.runtime.tasks import Tasks
from onceward_services.runtime.turns import Turns
from onceward_services.venues.adapter import ReadFailed, Sought, Unlisted
from onceward_services.venues.endpoint import Endpoint
from onceward_services.venues.line import OUTAGE_AFTER, Line
from onceward_services.venues.stream_clients import Update

logger = logging.getLogger(__name__)

FLAT_SHARE = 0.2
"""The part of an address's budget that sweeps of flat accounts may take."""
FLAT_APART_MS = 250
"""Between one such sweep and the next, however large the budget. Each costs as much processor time as an order."""
UNWATCHED, STREAMED, FLAT = 1, 5, 8
"""The lanes of the queue of sweeps, for when the budget cannot carry them all on time."""
URGENT_RETRY_MS = 2_000
RELISTING_MS = 30_000
VET_EVERY_MS = 600_000
"""A key's permissions can be changed at the venue while we run."""


def flat_every_ms(endpoint: Endpoint) -> int:
    weight = endpoint.kind.positions_weight
    apart_ms = (weight * limit.per_ms / (limit.most * FLAT_SHARE) for limit in endpoint.budget.limits)
    return int(endpoint.accounts * max([FLAT_APART_MS, *apart_ms]))


class Post(Protocol):
    tasks: Tasks

    def book(self, account: str) -> Book: ...

    def publish(self, account: str, fact: Fact, home: Home) -> Awaitable[None]: ...

    def revisit(self, account: str) -> None: ...

    def is_streamed(self, account: str) -> bool: ...


class Inspector:
    def __init__(self, line: Line, post: Post, sweeps: Turns) -> None:
        self._line, self._post, self._sweeps, self._account = line, post, sweeps, line.account.name
        self._looked_at: dict[str, Millis] = {}
        self._looking: set[str] = set()
        self._names: dict[str, str] = {}
        self._surveying = self._has_turn = False
        self._surveyed_at: Millis = 0
        self._swept_at: Millis = 0  # The last survey of the whole account.
        self._was_flat, self._phase = False, line.endpoint.random.random()
        self._wanted_at: Millis | None = None
        self._repeats = 0  # Surveys in a row that failed, or did not end the outage.
        self._resync_from = -1
        self._prompts = Prompts()
        self._vetted_at: Millis = 0
        self._failures: list[tuple[Millis, str]] = []  # Surveys in a row. One endpoint can fail while the rest answer.
        self._home, self._stepped_ms = line.home, line.endpoint.clock.stepped_ms

    def retire(self) -> None:
        self._line.endpoint.polls.count(self._account)

    def _now(self) -> Millis:
        """The times kept here follow each step of the venue's clock, so the waits are those of the monotonic one."""
        if step := self._line.endpoint.clock.stepped_ms - self._stepped_ms:
            self._stepped_ms += step
            self._looked_at = {client_id: at and at + step for client_id, at in self._looked_at.items()}
            times = self._surveyed_at, self._swept_at, self._vetted_at
            self._surveyed_at, self._swept_at, self._vetted_at = (at and at + step for at in times)
            self._wanted_at = self._wanted_at and self._wanted_at + step
            self._prompts = Prompts()
        return self._line.now()

    async def _publish(self, fact: Fact) -> None:
        """What was being read when the key changed may be of either account."""
        if self._line.home == self._home:
            await self._post.publish(self._account, fact, self._home)

    def forget(self) -> None:
        """A new owner has none of the corrections that were sent to the last."""
        self._looked_at, self._surveyed_at, self._swept_at, self._repeats = {}, 0, 0, 0

    def prompt(self, update: Update) -> None:
        now = self._now()
        self._prompts.add(update, now)
        self._post.revisit(self._account)

    def inspect(self) -> int | None:
        """Starts whatever is due. Returns how soon something else will be."""
        book, now = self._post.book(self._account), self._now()
        self._line.endpoint.polls.count(self._account, *resting_entries(book))
        if book.abandoned:
            return None
        times = (self._prompts.sort(book, now), *self._inspect_orders(book, now), self._inspect_account(book, now))
        return min((time - now for time in times if time), default=None)

    def _inspect_orders(self, book: Book, now: Millis) -> list[Millis]:
        later, looked_at = [], {}
        for lot in book.lots():
            for order in lot.orders() if book.holdings[lot.market.key].listed else ():
                looked_at[order.id] = self._looked_at.get(order.id, 0)
                times = filter(None, (self._next_look(book, lot, order, now), self._prompts.look_at(order)))
                if order.id in self._looking or (due := min(times, default=None)) is None:
                    continue
                if due > now:
                    later.append(due)
                else:
                    self._looking.add(order.id)
                    self._prompts.looking(order, now)
                    self._run(partial(self._look_up, lot, order))
        self._looked_at = looked_at
        return later

    def _next_look(self, book: Book, lot: Lot, order: Order, now: Millis) -> Millis | None:
        looked_at = self._looked_at.get(order.id, 0)
        is_polled = order is lot.entry and lot.is_resting
        every_ms = self._line.endpoint.polls.every_ms(covered=not lot.rests_without_a_stop) if is_polled else RESTING_MS
        due = next_look(order, looked_at, every_ms)
        # Until placement has noticed that the venue's clock has stepped back, the book's times are in the future.
        return min(due, looked_at + every_ms) if due and book.time > now + STEP_MS else due

    def _inspect_account(self, book: Book, now: Millis) -> Millis | None:
        if self._was_flat and book.lots() and self._swept_at:
            self._swept_at = now  # Placement has just read it. After a group's signal all would be due at once.
        self._was_flat = not book.lots()
        if self._surveying:
            return None
        due, priority = self._next_survey(book)
        if due > now:
            return due
        self._wanted_at = self._wanted_at or now
        may_wait = priority is Priority.SWEEP and not self._has_turn
        if may_wait and not self._sweeps.ask(self._account, self._admit, self._lane(book)):
            return self._next_doubt(book) if book.synced and not self._repeats else None
        self._surveying, self._has_turn = True, False
        if whole := not book.synced or bool(self._failures) or self._next_sweep(book) <= now:
            self._swept_at = now
            self._prompts.surveying(now)
        self._run(lambda: self._survey(min(priority, Priority.ENTER), whole=whole))
        return None

    def _lane(self, book: Book) -> int:
        if not book.lots():
            return FLAT
        return STREAMED if self._post.is_streamed(self._account) and not self._prompts.survey_at else UNWATCHED

    def _admit(self) -> None:
        self._has_turn = True
        self._post.revisit(self._account)

    def _next_survey(self, book: Book) -> tuple[Millis, Priority]:
        """Unknown first, exposed next, flat accounts rarely."""
        policy, last = self._line.account.policy, self._surveyed_at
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
        if due is None or (sweep < due and due > self._line.now()):
            return sweep, Priority.SWEEP
        return due, Priority.RESOLVE

    def _next_doubt(self, book: Book) -> Millis | None:
        policy = self._line.account.policy
        return min(
            (next_survey(*times, self._surveyed_at, policy) for times in doubts(book, policy).values()), default=None
        )

    def _next_sweep(self, book: Book) -> Millis:
        every = ms(self._line.account.policy.sweep_every_s)
        sweep = self._swept_at + every
        at_rest = self._swept_at and not (book.lots() or book.objection)
        if at_rest and (period := flat_every_ms(self._line.endpoint)) > every:
            # Each at its own point of the period. Accounts that were resynced together would otherwise stay a crowd.
            # Nearly a whole period goes by first, so that no backlog builds up behind a long resync.
            sweep = int(next_slot(self._swept_at + 0.9 * period, period, self._phase))
        return min(sweep, self._prompts.survey_at or sweep)

    def _run(self, read: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                await read()
            except Exception as error:
                await self.fail(error)
                return
            book = self._post.book(self._account)
            outage = self._line.outage() or self._outage()
            if outage and (book.synced or not book.outage or book.outage.cause is not outage.cause):
                await self._publish(Unreachable(basis=book.version, interrupted=outage))
            self._post.revisit(self._account)

        self._post.tasks.spawn(run())

    async def fail(self, error: Exception) -> None:
        """A fault of ours in reading one account is an outage of that account alone. It is tried again."""
        logger.error("Cannot read the account", exc_info=error, extra={"account": self._account})
        detail = f"Reading this account failed inside the reconciler ({type(error).__name__})."
        outage = Interrupted(cause=Reason.INTERNAL_ERROR, detail=detail, since=self._now())
        await self._publish(Unreachable(basis=self._post.book(self._account).version, interrupted=outage))
        await asyncio.sleep(URGENT_RETRY_MS / 1000)
        self._sweeps.leave(self._account)
        self._surveying, self._looking = False, set()
        self._post.revisit(self._account)

    def _outage(self) -> Interrupted | None:
        if len(self._failures) < OUTAGE_AFTER:
            return None
        return Interrupted(cause=Reason.VENUE_UNREACHABLE, detail=self._failures[-1][1], since=self._failures[0][0])

    async def _look_up(self, lot: Lot, order: Order) -> None:
        ticket = self._post.book(self._account).tickets.get(order.intent.signal_id or lot.id)
        priority = priority_of_look(lot, order)
        attributes = {tracing.ACCOUNT: self._account, tracing.SIGNAL_ID: lot.id, tracing.CLIENT_ORDER_ID: order.id}
        with span(
            f"look up {order.leg}", parent=ticket.traceparent if ticket else None, attributes=attributes
        ) as current:
            try:
                evidence = await self._line.look_up(Sought.of(self._post.book(self._account), lot, order), priority)
            except (ReadFailed, Unlisted):
                mark_failed(current, "read_failed")
            else:
                current.set_attribute(tracing.OUTCOME, evidence.kind)
                if is_news(self._post.book(self._account), evidence):
                    if isinstance(evidence, Found) and evidence.report.filled > order.filled:
                        self._prompts.found(order)
                    await self._publish(Sightings(evidence=(evidence,)))
        now = self._now()
        self._looked_at[order.id] = now
        self._looking.discard(order.id)

    async def _survey(self, priority: Priority, *, whole: bool) -> None:
        line, book, started_at = self._line, self._post.book(self._account), self._now()
        name, surveyor = "sweep" if book.synced else "resync", None
        links = [ticket.traceparent for ticket in book.active_tickets() if ticket.traceparent]
        self._surveyed_at, self._repeats = started_at, self._repeats + (not book.synced)
        with span(name, attributes={tracing.ACCOUNT: self._account}, links=links[:32]) as current:
            try:
                markets = line.endpoint.markets
                # A lot on a symbol that was listed after the last read must not be taken for a delisted one.
                # And a close may be waiting for a delisted one to come back.
                if not markets or any(
                    not markets.latest(lot.market)
                    and markets.read_at < max(lot.entry.sent_at + LISTING_MS, started_at - RELISTING_MS)
                    for lot in book.lots()
                ):
                    await line.endpoint.read_markets(line.at(priority))
                doubted = doubts(book, line.account.policy)
                surveyor = Surveyor(
                    book,
                    self._markets(book, set(doubted)),
                    set(doubted),
                    self._names,
                    ms(line.account.policy.absent_after_s),
                    whole=whole or not book.synced,
                )
                vet = not book.synced or bool(book.objection) or started_at > self._vetted_at + VET_EVERY_MS
                survey = await surveyor.survey(line.at(priority), self._wanted_at or started_at, vet=vet)
                self._failures, self._vetted_at = [], started_at if survey.vetted else self._vetted_at
                await self._publish(survey)
            except (ReadFailed, Unlisted) as failure:
                mark_failed(current, "read_failed")
                self._failures = [*self._failures[: OUTAGE_AFTER - 1], (started_at, str(failure))]
                self._repeats += book.synced
                found = [Found(report=report, asked_at=started_at) for report in (surveyor.reports if surveyor else ())]
                if news := tuple(evidence for evidence in found if is_news(book, evidence)):
                    await self._publish(Sightings(evidence=news))
        self._sweeps.leave(self._account)
        self._surveying, self._wanted_at = False, None

    def _markets(self, book: Book, doubted: set[str]) -> dict[str, tuple[Market, bool]]:
        """The symbols worth reading one by one: reading all at once costs forty times as much."""
        markets = self._line.endpoint.markets
        assert markets is not None
        known = {symbol: (market, True) for symbol in sorted(doubted) if (market := markets.get(symbol))}
        return known | {lot.market.key: (lot.market, markets.latest(lot.market) is not None) for lot in book.lots()}
