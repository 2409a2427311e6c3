"""Reads what one account's fills cost, and its funding. Nothing waits for these reads, so they go last.

Like the rest of the reconciler it finds its work in the book, so a lost correction or a restart only repeats a read.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from onceward_infra import tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.booking import Booked, FundingRead
from onceward_schemas.correction import Bookings, FundingStatement
from onceward_schemas.message import Millis
from onceward_schemas.venue import Fill, Market
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.profit import unbooked_orders, unbooked_reductions
from onceward_services.book.model.state import Book, SignalState
from onceward_services.book.reconcile.booking import Portions, assets_to_price, booking, match
from onceward_services.book.reconcile.funding import ended_lots, funding_from
from onceward_services.reconciler.account import ReconcilerHost
from onceward_services.reconciler.stretch import Stretch
from onceward_services.venues.adapter import Adapter, OrderRef, ReadFailed, Unlisted
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.stream_clients import Update

logger = logging.getLogger(__name__)

AT_ONCE = 2
"""Accounts of one venue."""
AFTER_A_RUSH_S = 1.0
AFTER_A_FILL_S = 2.0
"""By then the lot has its stop and targets, and the venue's list has the fill."""
LONGEST_WAIT_S = 3_600.0
NEAR_MS, FAR_MS = 60_000, 3_600_000
"""How far before a fill the first read begins, and how far before its order's intent the later ones do."""
MOST_STREAMED = 1_000
MOST_NAMED = 20
NOT_HERE = "The lots have not been found under the present key."


class _Try(NamedTuple):
    """At booking one lot."""

    version: int
    """Of its signal. A lot that has changed is tried afresh."""
    made: int
    due_at: float


class Bookkeeper:
    def __init__(self, session: VenueSession, host: ReconcilerHost, turns: asyncio.Semaphore, stretch: Stretch) -> None:
        self._session, self._host, self._turns, self._account = session, host, turns, session.account.name
        self._clock, self._stretch, self._rush = asyncio.get_running_loop().time, stretch, host.rush
        self._running: dict[str, asyncio.Task[None]] = {}
        self._tries: dict[str, _Try] = {}
        self._streamed: dict[tuple[str, str], Fill] = {}  # By market id and fill id.
        self._leaving = asyncio.Event()

    @property
    def _book(self) -> Book:
        return self._host.book(self._account)

    def tend(self) -> None:
        """Starts whatever the book calls for."""
        book = self._book
        self._rush.count(book)
        if book.unbooked and not book.abandoned:
            self._start("fills", self._keep_booking)
        if book.unfunded and not book.abandoned:
            self._start("funding", self._keep_funding)

    def finish(self) -> None:
        """The account has left the config, and its key is about to be revoked. What is due is tried once more, now."""
        self._leaving.set()
        self._rush.forget(self._account)

    def retire(self) -> None:
        self._rush.forget(self._account)
        for task in self._running.values():
            task.cancel()

    def take_hint(self, update: Update) -> None:
        if streamed := update.fill:
            fill = Fill(venue_id=update.venue_id, client_id=update.client_id or None, **streamed._asdict())
            self._streamed[update.market_id, fill.id] = fill
            if len(self._streamed) > MOST_STREAMED:
                del self._streamed[next(iter(self._streamed))]

    def _start(self, name: str, work: Callable[[], Coroutine[None, None, None]]) -> None:
        if name not in self._running or self._running[name].done():
            self._running[name] = self._host.tasks.spawn(work())

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._leaving.wait()

    async def _attempt(self, name: str, read: Callable[[Adapter], Awaitable[None]]) -> bool:
        """Whether it worked. A failure here is no outage."""
        async with self._turns:
            await self._stretch.make_way()
            with span(name, parent="", attributes={tracing.ACCOUNT: self._account}) as current:
                try:
                    await read(self._session.at(Priority.BOOKKEEPING))
                    return True
                except (ReadFailed, Unlisted) as failure:
                    logger.warning("Cannot %s yet", name, extra={"account": self._account, "detail": str(failure)})
                except Exception:
                    logger.exception("Cannot %s", name, extra={"account": self._account})
                mark_failed(current, "read_failed")
        return False

    # Fills.

    async def _keep_booking(self) -> None:
        is_last = False
        while self._book.unbooked and not (is_last or self._book.abandoned):
            while self._rush.is_on and not self._leaving.is_set():
                await self._pause(AFTER_A_RUSH_S)
            self._schedule()
            await self._pause(AFTER_A_FILL_S)
            is_last, by_market = self._leaving.is_set(), defaultdict(list)
            for lot_id, (version, made, due_at) in self._tries.items():
                if lot_id in self._book.unbooked and (is_last or due_at <= self._clock()):
                    wait_s = min(LONGEST_WAIT_S, AFTER_A_FILL_S * 1.5 ** min(made, 50))
                    self._tries[lot_id] = _Try(version, made + 1, self._clock() + AFTER_A_FILL_S + wait_s)
                    by_market[self._book.lot(lot_id).market.id].append(self._book.signals[lot_id])
            for openers in by_market.values():
                await self._attempt("book fills", partial(self._book_fills, openers))

    def _schedule(self) -> None:
        tries, self._tries = self._tries, {}
        for lot_id in self._book.unbooked:
            version, known = self._book.signals[lot_id].version, tries.get(lot_id)
            self._tries[lot_id] = known if known and known.version == version else _Try(version, 0, 0)

    async def _book_fills(self, openers: list[SignalState], venue: Adapter) -> None:
        """Of lots on one market. One read serves them all, and none is made if the stream has told enough."""
        market = self._book.lot(openers[0].id).market
        if await self._elsewhere(venue, [opener.id for opener in openers]):
            raise ReadFailed(NOT_HERE)
        fills = [fill for (market_id, _), fill in self._streamed.items() if market_id == market.id]
        if lacking := [opener for opener in openers if not _is_covered(opener, fills)]:
            read = await venue.fills(market, min(map(self._since, lacking)))
            if any(not _is_covered(each, read) and self._tries[each.id].made > 1 for each in lacking):
                read = await _named(venue, market, read)
            sources = [read, fills]
        else:
            sources = [fills]
        found = {
            (opener.id, of): portions
            for source in reversed(sources)
            for opener in openers
            for of, portions in match(opener, source)
        }
        if found:
            bookings = await self._bookings(venue, market, found)
            self._host.publish_soon(self._account, Bookings(bookings=bookings), self._session.home)

    def _since(self, opener: SignalState) -> Millis:
        """A stop can be months old, so at first only the time of its fill is read."""
        assert opener.lot is not None
        lot, orders, is_first = opener.lot, unbooked_orders(opener), self._tries[opener.id].made <= 1
        if is_first and not unbooked_reductions(lot):
            starts = (order.sent_at if order is lot.entry else order.filled_at for order in orders)
            return min(self._session.now(), *starts) - NEAR_MS
        return min(self._session.now(), lot.entry.sent_at) - FAR_MS

    async def _bookings(
        self, venue: Adapter, market: Market, found: dict[tuple[str, str], Portions]
    ) -> tuple[Booked, ...]:
        settle = await venue.settle_of(market)
        assets = {asset for portions in found.values() for asset in assets_to_price(market, settle, portions)}
        rates = {asset: rate for asset in sorted(assets) if (rate := await self._rate(venue, asset, settle))}
        lots = {lot_id: self._book.lot(lot_id) for lot_id, _ in found}
        return tuple(booking(lots[lot_id], of, portions, settle, rates) for (lot_id, of), portions in found.items())

    async def _rate(self, venue: Adapter, asset: str, settle: str) -> Decimal | None:
        """The present price of an asset that a fee was paid in. None if no market has the two."""
        endpoint = self._session.endpoint
        if endpoint.markets is None:
            raise ReadFailed("The venue's markets have not been read yet.")
        if market := endpoint.markets.get(asset + settle):
            return await venue.price(market)
        inverse = endpoint.markets.get(settle + asset)
        return 1 / await venue.price(inverse) if inverse else None

    # Funding.

    async def _keep_funding(self) -> None:
        failures, is_last = 0, False
        while self._book.unfunded and not (is_last or self._book.abandoned):
            policy = self._session.account.policy
            await self._pause(self._until_funding_s(failures))
            ended = ended_lots(self._book)
            await self._pause(policy.absent_after_s)  # So that the venue's list no longer lags behind their end.
            is_last = self._leaving.is_set()
            has_worked = await self._attempt("book funding", partial(self._fund, ended))
            failures = 0 if has_worked else failures + 1
            await self._pause(AFTER_A_FILL_S)  # For the statement to come back in the journal.

    def _until_funding_s(self, failures: int) -> float:
        book, every_s = self._book, self._session.account.policy.funding_every_s
        if failures:
            return min(every_s, AFTER_A_FILL_S * 2.0 ** min(failures, 20))
        last = max(book.funding_read_at, min(book.lot(lot_id).entry.sent_at for lot_id in book.unfunded))
        return min(every_s, every_s - (self._session.now() - last) / 1000)

    async def _fund(self, ended: tuple[str, ...], venue: Adapter) -> None:
        elsewhere = await self._elsewhere(venue, [*self._book.unfunded])
        if self._book.unfunded:
            # A lot whose fills are not booked may have been held for longer than the book knows.
            complete = tuple(each for each in ended if each not in self._book.unbooked and each not in elsewhere)
            read = FundingRead(asked_at=self._session.now(), complete=complete)
            payments = await venue.funding(min(funding_from(self._book), read.asked_at))
            statement = FundingStatement(payments=tuple(payments), read=read, elsewhere=elsewhere)
            self._host.publish_soon(self._account, statement, self._session.home)

    async def _elsewhere(self, venue: Adapter, lot_ids: list[str]) -> tuple[str, ...]:
        """After a change of key this may be another account, with a history of its own. One order of ours tells."""
        book, home = self._book, self._session.home
        lots = [lot for lot in map(book.lot, lot_ids) if lot.terms.home not in (None, home)]
        proofs = ((lot, order) for lot in reversed(lots) for order in lot.orders() if order.filled and order.venue_id)
        if proof := next(proofs, None):
            report = await venue.look_up(OrderRef.of(book, *proof))
            if report and not report.inferred:
                return ()
        if any(lot.open for lot in lots):
            raise ReadFailed(NOT_HERE)
        return tuple(lot.id for lot in lots)


def _is_covered(opener: SignalState, fills: list[Fill]) -> bool:
    assert opener.lot is not None
    return len([*match(opener, fills)]) == len(unbooked_orders(opener)) + len(unbooked_reductions(opener.lot))


async def _named(venue: Adapter, market: Market, fills: list[Fill]) -> list[Fill]:
    """The latest fills that bear no client id get their order's, which costs a look-up for each."""
    unnamed = [*dict.fromkeys(fill.venue_id for fill in fills if not fill.client_id)][-MOST_NAMED:]
    names = {venue_id: await venue.client_id_of(market, venue_id) for venue_id in unnamed}
    return [fill.model_copy(update={"client_id": fill.client_id or names.get(fill.venue_id)}) for fill in fills]
