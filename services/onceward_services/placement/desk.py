"""One account's view of its venue: the readings that a plan asks for, taken in the background."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Protocol

from onceward_infra.settings import Policy
from onceward_infra.tracing import CLIENT_ORDER_ID, span
from onceward_schemas.event import Evidence, Found, Home, Intent, Leg, Missing
from onceward_schemas.message import Millis
from onceward_schemas.venue import Traits
from onceward_services.book.conditionals import first_try_at
from onceward_services.book.home import lots_elsewhere, proofs
from onceward_services.book.lot import Lot
from onceward_services.book.markets import Markets
from onceward_services.book.order import ZERO, Order
from onceward_services.book.questions import priority_of_look
from onceward_services.book.sight import ANY_PRICE, FRESH_MS, Glance, PriceRange, Priority, Want
from onceward_services.book.state import FLAT, STEP_MS, Book
from onceward_services.placement.pace import ENTRIES, EXITS
from onceward_services.runtime.tasks import Tasks
from onceward_services.runtime.turns import Turns
from onceward_services.venues.adapter import ReadFailed, Sought, T, Unlisted
from onceward_services.venues.endpoint import Endpoint
from onceward_services.venues.line import Line

logger = logging.getLogger(__name__)

GLANCE_S = 1.0
AFTER_FAILURE_S = 0.5
BETWEEN_LOOKS_MS = 20
LEVERAGE_MS = 600_000
"""How long a symbol's leverage is relied on. A change meanwhile shows in the position's liquidation price."""
PRICE_RANGE_MS = 500
SEARCH_AGAIN_S = 2.0

Search = tuple[Home, list[str]]
"""Where, and for which lots. What one search has found says nothing about another."""


class Office(Protocol):
    """What a desk needs from the owner of its partition."""

    prefix: str
    tasks: Tasks
    turns_at: Callable[[Endpoint], Turns]

    @property
    def reconciled(self) -> bool: ...

    @property
    def takes_entries(self) -> bool: ...

    @property
    def closing_down(self) -> bool: ...

    def broker_ms(self) -> Millis | None: ...

    def book(self, account: str) -> Book: ...

    def post(self, account: str, evidence: Evidence, within_ms: int = 0) -> None: ...

    def replan(self, account: str) -> None: ...


class Desk:
    """The `Sight` of one account. `now` stands still while it is being planned."""

    def __init__(self, line: Line, office: Office) -> None:
        self.line, self.office, self.account = line, office, line.account.name
        self.now: Millis = line.now()
        self.surveyed_at: Millis = 0
        self.causes: dict[str, str] = {}  # By lot: the span of the correction that last changed it.
        self.at_rest: dict[str, int] = {}
        self._queue = office.turns_at(line.endpoint)
        self._turns: dict[str, Millis] = {}
        self._equity: dict[str, tuple[Decimal, Millis]] = {}
        self._prices: dict[str, tuple[Decimal, Millis]] = {}
        self._glances: dict[str, tuple[Glance, Millis]] = {}
        self._leverages: dict[str, tuple[Decimal, Millis]] = {}
        self._price_ranges: dict[str, tuple[PriceRange, Millis]] = {}
        self._search: tuple[Search, bool] | None = None
        self._stepped_ms = line.endpoint.clock.stepped_ms
        self._was_measured = True
        self.broker_behind_ms = 0
        self._reading: set[tuple[Want, str]] = set()
        self._sending = 0

    @property
    def prefix(self) -> str:
        return self.office.prefix

    @property
    def policy(self) -> Policy:
        return self.line.account.policy

    @property
    def traits(self) -> Traits:
        return self.line.endpoint.kind.traits

    @property
    def markets(self) -> Markets | None:
        return self.line.endpoint.markets

    @property
    def reconciled(self) -> bool:
        return self.office.reconciled

    @property
    def banned_until(self) -> Millis:
        return self.line.banned_until

    @property
    def clock_skew_ms(self) -> int:
        return self.line.endpoint.clock.skew_ms

    @property
    def home(self) -> Home:
        return self.line.home

    @property
    def key_fault(self) -> str | None:
        return self.line.key_fault

    @property
    def has_key(self) -> bool:
        return self.line.has_key

    @property
    def is_at_home(self) -> bool:
        return not lots_elsewhere(self.office.book(self.account), self.home)

    @property
    def finds_lots_here(self) -> bool | None:
        return self._search[1] if self._search and self._search[0] == self._search_due else None

    @property
    def _search_due(self) -> Search:
        return self.home, [lot.id for lot in lots_elsewhere(self.office.book(self.account), self.home)]

    @property
    def takes_entries(self) -> bool:
        return self.office.takes_entries

    @property
    def closing_down(self) -> bool:
        return self.office.closing_down

    @property
    def can_poll_another(self) -> bool:
        return self.line.endpoint.polls.has_room

    def poll_every_ms(self, *, covered: bool) -> int:
        return self.line.endpoint.polls.every_ms(covered=covered)

    def take_over(self) -> None:
        """The last books may have run ahead and used the same versions for other events, or kept another time."""
        self.at_rest.clear()
        self._stepped_ms = self.line.endpoint.clock.stepped_ms

    def read_the_clock(self, book_time: Millis) -> int | None:
        """Sets `now`. If the book's stamps need it, returns how far the venue's clock has stepped since the last."""
        clock, broker_ms = self.line.endpoint.clock, self.office.broker_ms()
        self.now = clock.now()
        self.broker_behind_ms = 0 if broker_ms is None else self.now - broker_ms
        step_ms, self._stepped_ms = clock.stepped_ms - self._stepped_ms, clock.stepped_ms
        was_measured, self._was_measured = self._was_measured, clock.measured
        if clock.measured and book_time + step_ms > self.now + STEP_MS:
            # It stepped back while nobody was looking; or only the last stamps, by this machine's clock, are wrong.
            step_ms = self.now - book_time if was_measured else 0
        elif not step_ms:
            return None
        self.surveyed_at = self.surveyed_at and min(self.surveyed_at + step_ms, self.now)
        self._turns = dict.fromkeys(self._turns, self.now)
        self._equity, self._prices, self._glances, self._leverages, self._price_ranges = {}, {}, {}, {}, {}
        return step_ms

    @property
    def is_busy(self) -> bool:
        return bool(self._reading or self._sending)

    async def reply_to(self, write: Awaitable[T]) -> T:
        self._sending += 1
        try:
            return await write
        finally:
            self._sending -= 1

    def turn(self, lot: str = "") -> Millis | None:
        # An owner that is leaving may have no time to make good a stop that it cancels.
        if not self.takes_entries and (not lot or self._begins_with_a_cancel(lot)):
            return None
        # A lot keeps its turn until its order is answered, or a look-up slower than the turn would never be of use.
        if (since := self._turns.get(lot)) is None or (not lot and self.now >= since + FRESH_MS):
            lane = EXITS if lot else ENTRIES
            if not self._queue.ask((self.account, lot), partial(self._admit, lot), lane, self):
                return None
            since = self._turns[lot] = self.now
        return since

    def _begins_with_a_cancel(self, lot: str) -> bool:
        book = self.office.book(self.account)
        return self.traits.spot or book.may_be_beside_foreign(book.lot(lot))

    def forfeit(self, lot: str) -> None:
        self._turns.pop(lot, None)
        self._queue.leave((self.account, lot))

    def _admit(self, lot: str) -> None:
        self._turns[lot] = self.line.now()
        self.office.replan(self.account)

    def affords(self, priority: Priority) -> bool:
        # An order may weigh nothing, but an entry must not go when its stop could not be read back.
        weight = 1 if priority >= Priority.RESOLVE else self.line.endpoint.kind.write_weight
        return self.line.affords(priority, weight, orders=1)

    def price(self, symbol: str) -> Decimal | None:
        price, ageing = self.line.endpoint.price(symbol)
        if price is not None and ageing:
            self.want(Want.PRICE, symbol)
        own, at = self._prices.get(symbol, (None, 0))
        return price or (own if self.now < at + FRESH_MS else None)

    def price_since(self, symbol: str, since: Millis) -> Decimal | None:
        endpoint = self.line.endpoint
        return endpoint.price(symbol)[0] if endpoint.price_asked_at.get(symbol, 0) >= since else None

    def equity(self, symbol: str) -> Decimal | None:
        equity, at = self._equity.get(symbol, (None, 0))
        return equity if self.now < at + FRESH_MS else None

    def glance(self, symbol: str) -> Glance | None:
        glance, at = self._glances.get(symbol, (None, 0))
        return glance if self.now < at + FRESH_MS else None

    def isolated_leverage(self, symbol: str) -> Decimal | None:
        if self.line.endpoint.kind.leverage_weight is None:
            return ZERO
        leverage, until = self._leverages.get(symbol, (None, 0))
        return leverage if self.now < until else None

    def price_range(self, client_id: str) -> PriceRange | None:
        prices, at = self._price_ranges.get(client_id, (None, 0))
        return prices if self.now < at + PRICE_RANGE_MS else None

    def decided(self, *, entered: bool) -> None:
        """The next signal gets readings of its own. A turn serves one entry, and is not kept for one yet to come."""
        if entered or not any(ticket.is_waiting_open for ticket in self.office.book(self.account).active_tickets()):
            self._turns.pop("", None)
        self._equity, self._prices, self._glances = {}, {}, {}
        if not entered:  # Whoever was denied for their leverage may be about to change it.
            self._leverages = {symbol: known for symbol, known in self._leverages.items() if not known[0]}

    def answered(self, intent: Intent) -> None:
        """An order makes way for the next."""
        if intent.leg is Leg.ENTRY:
            self._queue.leave((self.account, ""))
        elif intent.leg is not Leg.TARGET:
            self.forfeit(intent.lot)

    def keep_only(self, signal_ids: Container[str]) -> None:
        self.causes = {signal_id: cause for signal_id, cause in self.causes.items() if signal_id in signal_ids}
        self.at_rest = {lot: version for lot, version in self.at_rest.items() if lot in signal_ids}
        self._price_ranges = {}
        self._turns = {lot: since for lot, since in self._turns.items() if not lot or lot in signal_ids}

    def trace_of(self, signal_id: str) -> str | None:
        ticket = self.office.book(self.account).tickets.get(signal_id)
        return self.causes.get(signal_id) or (ticket.traceparent if ticket else None)

    def want(self, want: Want, subject: str) -> None:
        if (want, subject) not in self._reading:
            self._reading.add((want, subject))
            self.office.tasks.spawn(self._read(want, subject))

    async def _read(self, want: Want, subject: str) -> None:
        readers: dict[Want, Callable[[str], Awaitable[None]]] = {
            Want.MARKETS: self._read_markets,
            Want.PRICE: self._read_price,
            Want.EQUITY: self._read_equity,
            Want.POSITION: self._read_position,
            Want.LEVERAGE: self._read_leverage,
            Want.PRICE_RANGE: self._read_price_range,
            Want.HOME: self._search_for_lots,
            Want.CLOCK: self._read_clock,
        }
        try:
            if want is Want.ORDER:
                await self._read_order(subject)
            else:
                with span(f"read {want}", parent=self._waiting_trace()):
                    await readers[want](subject)
        except (ReadFailed, Unlisted):
            await asyncio.sleep(AFTER_FAILURE_S)
        except Exception:  # One account's odd reply, or fault of ours, is a failed read and no reason to stop the rest.
            logger.exception("Cannot read", extra={"account": self.account})
            await asyncio.sleep(AFTER_FAILURE_S)
        finally:
            self._reading.discard((want, subject))
        self.office.replan(self.account)

    def _waiting_trace(self) -> str | None:
        waiting = (ticket for ticket in self.office.book(self.account).active_tickets() if ticket.waiting)
        return next((ticket.traceparent for ticket in waiting), None)

    async def _read_markets(self, _: str) -> None:
        await self.line.endpoint.read_markets(self.line.at(Priority.ENTER))

    async def _read_price(self, symbol: str) -> None:
        if not (self.markets and (market := self.markets.get(symbol))):
            raise Unlisted
        await self.line.endpoint.read_price(market, self.line.at(Priority.ENTER))
        if self._is_waiting() and (price := self.line.endpoint.price(symbol)[0]):
            self._prices[symbol] = price, self.line.now()

    def _is_waiting(self) -> bool:
        return any(ticket.waiting for ticket in self.office.book(self.account).active_tickets())

    async def _read_equity(self, symbol: str) -> None:
        equity = await self.line.at(Priority.ENTER).equity(self.markets.get(symbol) if self.markets else None)
        self._equity[symbol] = equity, self.line.now()

    async def _read_position(self, symbol: str) -> None:
        """Catches a trade made by hand since the last sweep. Short of budget or time, the sweep stands."""
        line, asked_at, basis = self.line, self.line.now(), self.office.book(self.account).version
        glance, stepped_ms = Glance(None, self.surveyed_at or asked_at, basis), line.endpoint.clock.stepped_ms
        if line.affords(Priority.SWEEP, line.endpoint.kind.positions_weight):
            with suppress(ReadFailed, TimeoutError):
                async with asyncio.timeout(GLANCE_S):
                    market = self.markets.get(symbol) if self.markets else None
                    positions = await line.at(Priority.ENTER).positions([market] if market else [])
                    glance = Glance(positions.held.get(symbol, FLAT), asked_at, basis)
        if line.endpoint.clock.stepped_ms == stepped_ms:  # Otherwise its time is by the old clock.
            self._glances[symbol] = glance, line.now()

    async def _read_leverage(self, symbol: str) -> None:
        """Short of budget or time, the entry goes without, and the next survey shows the liquidation price."""
        line, market = self.line, self.markets.get(symbol) if self.markets else None
        leverage, good_for_ms = ZERO, FRESH_MS
        if market and line.affords(Priority.SWEEP, line.endpoint.kind.leverage_weight or 0):
            with suppress(ReadFailed, Unlisted, TimeoutError):
                async with asyncio.timeout(GLANCE_S):
                    leverage, good_for_ms = await line.at(Priority.ENTER).isolated_leverage(market) or ZERO, LEVERAGE_MS
        self._leverages[symbol] = leverage, line.now() + good_for_ms

    async def _read_price_range(self, client_id: str) -> None:
        prices = None
        if found := self.office.book(self.account).find(client_id):
            with suppress(ReadFailed, Unlisted, TimeoutError):
                async with asyncio.timeout(GLANCE_S):
                    prices = await self.line.at(Priority.PROTECT).price_range(found[0].market, first_try_at(*found))
        self._price_ranges[client_id] = prices or ANY_PRICE, self.line.now()

    async def _read_clock(self, _: str) -> None:
        await self.line.endpoint.read_clock(self.line.at(Priority.RESOLVE))

    async def _search_for_lots(self, _: str) -> None:
        if self.finds_lots_here is False:
            await asyncio.sleep(SEARCH_AGAIN_S)
        search, book = self._search_due, self.office.book(self.account)
        lots = lots_elsewhere(book, self.home)
        is_another_venue = any(lot.terms.home and lot.terms.home.endpoint != self.home.endpoint for lot in lots)
        # A venue that is down has said nothing. Another venue may not even understand the question.
        for lot, order in proofs(book, lots):
            with suppress(Unlisted, *([ReadFailed] if is_another_venue else [])):
                report = await self.line.at(Priority.PROTECT).look_up(Sought.of(book, lot, order))
                if report and not report.inferred and self.home == search[0]:
                    self._search = search, True
                    return
        self._search = search, False

    async def _read_order(self, client_id: str) -> None:
        if found := self.office.book(self.account).find(client_id):
            lot, order = found
            if self.line.now() < order.asked_at + BETWEEN_LOOKS_MS:
                await asyncio.sleep(BETWEEN_LOOKS_MS / 1000)
            self.office.post(self.account, await self.look_up(lot, order))

    async def look_up(self, lot: Lot, order: Order) -> Found | Missing:
        priority = Priority.PROTECT if order.leg is Leg.STOP else priority_of_look(lot, order)
        with span(f"read back {order.leg}", parent=self.trace_of(lot.id), attributes={CLIENT_ORDER_ID: order.id}):
            return await self.line.look_up(Sought.of(self.office.book(self.account), lot, order), priority)
