"""The readings that plans ask for on one account. Each is taken in the background, and kept while it is fresh."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal

from onceward_infra.request_spans import step
from onceward_infra.tracing import CLIENT_ORDER_ID
from onceward_schemas.event import Home, Leg
from onceward_schemas.message import Millis
from onceward_schemas.venue import Margin, Market
from onceward_services.book.decide.conditionals import first_try_at
from onceward_services.book.decide.context import (
    ANY_PRICE,
    FRESH_MS,
    MarginCheck,
    PositionCheck,
    PriceRange,
    ReadRequest,
)
from onceward_services.book.decide.home import lots_elsewhere, proofs
from onceward_services.book.decide.margin import wish_of
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.priority import Priority, priority_of_look
from onceward_services.book.model.state import FLAT, Book, SignalState
from onceward_services.placement.admission import PRICES_LANE
from onceward_services.placement.host import PartitionHost
from onceward_services.placement.margin import read_margin, set_margin
from onceward_services.placement.read_ahead import AccountReadAhead
from onceward_services.venues.adapter import OrderRef, ReadFailed, T, Unlisted
from onceward_services.venues.transport.session import VenueSession

logger = logging.getLogger(__name__)

QUICK_READ_S = 1.0
"""For a reading that an order can go without."""
AFTER_FAILURE_S = 0.5
BETWEEN_LOOKS_MS = 20
LEVERAGE_MS = 600_000
"""How long a symbol's leverage is relied on. A change meanwhile shows in the position's liquidation price."""
LEVERAGE_LEAD_MS = 30_000
"""How long before that it is read again, where it is read ahead."""
PRICE_RANGE_MS = 500
SEARCH_AGAIN_S = 2.0

HomeSearch = tuple[Home, list[str]]
"""Where, and for which lots. What one search has found says nothing about another."""


class ReadCache:
    def __init__(
        self,
        session: VenueSession,
        host: PartitionHost,
        now: Callable[[], Millis],
        trace_of: Callable[[str], str | None],
    ) -> None:
        self.snapshot_at: Millis = 0
        """When the reconciler last read the whole account."""
        self.unreadable_positions: tuple[str, ...] = ()
        """The symbols whose position it could not make out then."""
        self._session, self._host, self._account = session, host, session.account.name
        self._now, self._trace_of = now, trace_of
        self.ahead = AccountReadAhead(session, host.read_ahead_at(session.endpoint), lambda: self._book)
        self._under_way: set[tuple[ReadRequest, str]] = set()
        self._search: tuple[HomeSearch, bool] | None = None
        # Each with the time at which it goes stale.
        self._equity: dict[str, tuple[Decimal, Millis]] = {}
        self._prices: dict[str, tuple[Decimal, Millis]] = {}
        self._position_checks: dict[str, tuple[PositionCheck, Millis]] = {}
        self._leverages: dict[str, tuple[Decimal, Millis]] = {}
        self._margin_checks: dict[str, tuple[MarginCheck, Millis]] = {}
        self._price_ranges: dict[str, tuple[PriceRange, Millis]] = {}

    # What a plan sees (`Readings`). None of these starts a request.

    def price(self, symbol: str) -> Decimal | None:
        return self._session.endpoint.price(symbol) or self._fresh(self._prices, symbol)

    def is_price_ageing(self, symbol: str) -> bool:
        return self._session.endpoint.is_price_ageing(symbol)

    def price_since(self, symbol: str, since: Millis) -> Decimal | None:
        endpoint = self._session.endpoint
        return endpoint.price(symbol) if endpoint.price_asked_at.get(symbol, 0) >= since else None

    def equity(self, symbol: str) -> Decimal | None:
        return self._fresh(self._equity, symbol)

    def position_check(self, symbol: str) -> PositionCheck | None:
        return self._fresh(self._position_checks, symbol)

    def isolated_leverage(self, symbol: str) -> Decimal | None:
        return ZERO if self._session.endpoint.kind.leverage_weight is None else self._fresh(self._leverages, symbol)

    def margin_check(self, signal_id: str) -> MarginCheck | None:
        return self._fresh(self._margin_checks, signal_id)

    @property
    def is_setting_margin(self) -> bool:
        return any(request is ReadRequest.NEW_MARGIN for request, _ in self._under_way)

    def price_range(self, client_id: str) -> PriceRange | None:
        return self._fresh(self._price_ranges, client_id)

    @property
    def finds_lots_here(self) -> bool | None:
        return self._search[1] if self._search and self._search[0] == self._search_due() else None

    def _fresh(self, readings: dict[str, tuple[T, Millis]], subject: str) -> T | None:
        value, stale_at = readings.get(subject, (None, 0))
        return value if self._now() < stale_at else None

    # Forgetting.

    def forget_for_next_signal(self, *, entered: bool) -> None:
        self._equity, self._prices, self._position_checks, self._margin_checks = {}, {}, {}, {}
        if not entered:  # Whoever was denied for their leverage may be about to change it.
            self._leverages = {symbol: known for symbol, known in self._leverages.items() if not known[0]}

    def forget_price_ranges(self) -> None:
        self._price_ranges = {}

    def follow_the_clock(self, step_ms: int) -> None:
        self.snapshot_at = self.snapshot_at and min(self.snapshot_at + step_ms, self._now())
        self._equity, self._prices, self._position_checks, self._leverages, self._price_ranges = {}, {}, {}, {}, {}
        self._margin_checks = {}

    # Reading. The account is planned again when each read ends, whether or not it worked.

    @property
    def is_reading(self) -> bool:
        return bool(self._under_way)

    def start(self, request: ReadRequest, subject: str) -> None:
        """`subject` is a symbol, a client id or a signal id, where the request needs one."""
        if (request, subject) in self._under_way:
            return
        if request is ReadRequest.FILL_PRICE:
            self._queue_for_a_price(subject)
        else:
            self._under_way.add((request, subject))
            self._host.tasks.spawn(self._read(request, subject))

    def _queue_for_a_price(self, client_id: str) -> None:
        queue = self._host.admission_at(self._session.endpoint)

        async def read() -> None:
            await self._read(ReadRequest.FILL_PRICE, client_id)
            queue.leave(client_id)

        def begin() -> None:
            self._under_way.add((ReadRequest.FILL_PRICE, client_id))
            self._host.tasks.spawn(read())

        if queue.ask(client_id, begin, PRICES_LANE):
            begin()

    def read_ahead(self) -> None:
        self.ahead.refresh(self._is_leverage_due, self._read_leverage_ahead)

    def _is_leverage_due(self, symbol: str) -> bool:
        if self._session.endpoint.kind.leverage_weight is None or wish_of(self._session.account.policy):
            return False
        _, stale_at = self._leverages.get(symbol, (None, 0))
        return not self.is_setting_margin and self._session.now() >= stale_at - LEVERAGE_LEAD_MS

    async def _read(self, request: ReadRequest, subject: str) -> None:
        readers: dict[ReadRequest, Callable[[str], Awaitable[None]]] = {
            ReadRequest.MARKETS: self._read_markets,
            ReadRequest.PRICE: self._read_price,
            ReadRequest.EQUITY: self._read_equity,
            ReadRequest.POSITION: self._read_position,
            ReadRequest.LEVERAGE: self._read_leverage,
            ReadRequest.MARGIN: self._read_margin,
            ReadRequest.NEW_MARGIN: self._set_margin,
            ReadRequest.PRICE_RANGE: self._read_price_range,
            ReadRequest.HOME: self._search_for_lots,
            ReadRequest.CLOCK: self._read_clock,
        }
        try:
            if request is ReadRequest.ORDER:
                await self._read_order(subject)
            elif request is ReadRequest.FILL_PRICE:
                await self._read_fill_price(subject)
            else:
                waiting = self._first_waiting()
                with step(f"read {request}", parent=waiting.traceparent if waiting else None):
                    await readers[request](subject)
        except (ReadFailed, Unlisted):
            await asyncio.sleep(AFTER_FAILURE_S)
        except Exception:  # One account's odd reply, or fault of ours, is a failed read and no reason to stop the rest.
            logger.exception("Cannot read", extra={"account": self._account})
            await asyncio.sleep(AFTER_FAILURE_S)
        finally:
            self._under_way.discard((request, subject))
        self._host.replan(self._account)

    @property
    def _book(self) -> Book:
        return self._host.book(self._account)

    def _market(self, symbol: str) -> Market | None:
        """A lot has its market's terms even when the venue's list of them cannot be read."""
        if (markets := self._session.endpoint.markets) is None:
            return None
        return markets.get(symbol) or next((markets.latest(lot.market) for lot in self._book.lots(symbol)), None)

    def _first_waiting(self) -> SignalState | None:
        return next((each for each in self._book.active_signals() if each.waiting), None)

    async def _read_markets(self, _: str) -> None:
        await self._session.endpoint.read_markets(self._session.at(Priority.ENTER))

    async def _read_clock(self, _: str) -> None:
        await self._session.endpoint.read_clock(self._session.at(Priority.RESOLVE))

    async def _read_price(self, symbol: str) -> None:
        """The endpoint keeps the price for all accounts, but only briefly. A waiting signal gets a copy that lasts."""
        session = self._session
        if (market := self._market(symbol)) is None:
            raise Unlisted
        # Watched targets and trailing stops go by it, so it must not wait with the entries for room in the budget.
        await session.endpoint.read_price(market, session.at(Priority.RESOLVE))
        if self._first_waiting() and (price := session.endpoint.price(symbol)):
            self._prices[symbol] = price, session.now() + FRESH_MS

    async def _read_equity(self, symbol: str) -> None:
        equity = await self._session.at(Priority.ENTER).equity(self._market(symbol))
        self._equity[symbol] = equity, self._session.now() + FRESH_MS

    async def _read_position(self, symbol: str) -> None:
        """Catches a trade made by hand since the last sweep. Short of budget or time, the entry goes by that sweep."""
        session, market = self._session, self._market(symbol)
        asked_at, basis, stepped_ms = session.now(), self._book.version, session.endpoint.clock.stepped_ms
        check = PositionCheck(None, self.snapshot_at or asked_at, basis)
        if session.affords(Priority.SWEEP, session.endpoint.kind.positions_weight):
            with suppress(ReadFailed, TimeoutError):
                async with asyncio.timeout(QUICK_READ_S):
                    positions = await session.at(Priority.ENTER).positions([market] if market else [])
                    held, prices = positions.held.get(symbol, FLAT), positions.liquidation_prices.get(symbol, {})
                    isolated = frozenset(side for key, side in positions.isolated if key == symbol)
                    check = PositionCheck(held, asked_at, basis, prices, isolated)
        if check.position is None and symbol in self.unreadable_positions:
            raise ReadFailed("There is a position, and no read has shown what it is.")
        if session.endpoint.clock.stepped_ms == stepped_ms:  # Otherwise its time is by the old clock.
            self._position_checks[symbol] = check, session.now() + FRESH_MS

    async def _read_leverage(self, symbol: str) -> None:
        """Short of budget or time, the entry goes without, and the next snapshot shows the liquidation price."""
        session, market = self._session, self._market(symbol)
        leverage, good_for_ms = ZERO, FRESH_MS
        if market and session.affords(Priority.SWEEP, session.endpoint.kind.leverage_weight or 0):
            with suppress(ReadFailed, Unlisted, TimeoutError):
                async with asyncio.timeout(QUICK_READ_S):
                    leverage = await session.at(Priority.ENTER).isolated_leverage(market) or ZERO
                    good_for_ms = LEVERAGE_MS
        self._leverages[symbol] = leverage, session.now() + good_for_ms

    async def _read_leverage_ahead(self, market: Market) -> None:
        leverages = self._leverages  # If they are forgotten meanwhile, so is this one.
        leverage = await self._session.at(Priority.BOOKKEEPING).isolated_leverage(market) or ZERO
        leverages[market.key] = leverage, self._session.now() + LEVERAGE_MS

    async def _read_margin(self, signal_id: str) -> None:
        if asked := self._margin_asked_by(signal_id):
            check = MarginCheck(await read_margin(self._session, *asked))
            self._margin_checks[signal_id] = check, self._session.now() + FRESH_MS

    async def _set_margin(self, signal_id: str) -> None:
        if asked := self._margin_asked_by(signal_id):
            self._margin_checks = {}
            try:
                check = await set_margin(self._session, self._host, *asked)
            finally:
                self._margin_checks, self._leverages = {}, {}  # Whatever was read meanwhile may be out of date.
            self._margin_checks[signal_id] = check, self._session.now() + FRESH_MS

    def _margin_asked_by(self, signal_id: str) -> tuple[Market, Margin] | None:
        signal_state = self._book.signals.get(signal_id)
        if signal_state is None or not signal_state.waiting:
            return None
        wish, markets = wish_of(self._session.account.policy, signal_state.signal), self._session.endpoint.markets
        found = markets.matching(signal_state.symbol, signal_state.signal.symbol) if markets else []
        return (found[0], wish) if wish and found else None

    async def _read_price_range(self, client_id: str) -> None:
        prices = None
        if found := self._book.find(client_id):
            lot, stop = found
            with suppress(ReadFailed, Unlisted, TimeoutError):
                async with asyncio.timeout(QUICK_READ_S):
                    prices = await self._session.at(Priority.PROTECT).price_range(lot.market, first_try_at(lot, stop))
        self._price_ranges[client_id] = prices or ANY_PRICE, self._session.now() + PRICE_RANGE_MS

    async def _read_order(self, client_id: str) -> None:
        """An order's state belongs in the book, so the answer is journalled and not cached."""
        if (found := self._book.find(client_id)) is None:
            return
        lot, order = found
        if self._session.now() < order.asked_at + BETWEEN_LOOKS_MS:
            await asyncio.sleep(BETWEEN_LOOKS_MS / 1000)
        priority = Priority.PROTECT if order.leg is Leg.STOP else priority_of_look(lot, order)
        with step(f"read back {order.leg}", parent=self._trace_of(lot.id), attributes={CLIENT_ORDER_ID: order.id}):
            evidence = await self._session.look_up(OrderRef.of(self._book, lot, order), priority)
        self._host.post(self._account, evidence)

    async def _read_fill_price(self, client_id: str) -> None:
        """Unless the stream, or a read that could not wait, has given it meanwhile."""
        if (found := self._book.find(client_id)) and found[1].unpriced:
            await self._read_order(client_id)

    def _search_due(self) -> HomeSearch:
        return self._session.home, [lot.id for lot in lots_elsewhere(self._book, self._session.home)]

    async def _search_for_lots(self, _: str) -> None:
        if self.finds_lots_here is False:
            await asyncio.sleep(SEARCH_AGAIN_S)
        search, book, home = self._search_due(), self._book, self._session.home
        lots = lots_elsewhere(book, home)
        is_another_venue = any(lot.terms.home and lot.terms.home.endpoint != home.endpoint for lot in lots)
        # A venue that is down has said nothing. Another venue may not even understand the question.
        means_not_found = (Unlisted, ReadFailed) if is_another_venue else (Unlisted,)
        for lot, order in proofs(book, lots):
            with suppress(*means_not_found):
                report = await self._session.at(Priority.PROTECT).look_up(OrderRef.of(book, lot, order))
                if report and not report.inferred and self._session.home == home:
                    self._search = search, True
                    return
        self._search = search, False
