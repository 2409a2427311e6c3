"""One account's view of its venue: the readings that a plan asks for, taken in the background."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Protocol

from onceward_infra.settings import Policy
from onceward_infra.tracing import CLIENT_ORDER_ID, span
from onceward_schemas.event import Evidence, Found, Intent, Leg, Missing
from onceward_schemas.message import Millis
from onceward_schemas.venue import Traits
from onceward_services.book.lot import Lot
from onceward_services.book.markets import Markets
from onceward_services.book.order import Order
from onceward_services.book.sight import FRESH_MS, Glance, Priority, Want
from onceward_services.book.state import FLAT, Book
from onceward_services.placement.pace import ENTRIES, EXITS
from onceward_services.runtime.tasks import Tasks
from onceward_services.runtime.turns import Turns
from onceward_services.venues.adapter import ReadFailed, Sought, T, Unlisted
from onceward_services.venues.endpoint import Endpoint
from onceward_services.venues.line import Line

GLANCE_S = 1.0
AFTER_FAILURE_S = 0.5
BETWEEN_LOOKS_MS = 20


class Office(Protocol):
    """What a desk needs from the owner of its partition."""

    prefix: str
    tasks: Tasks
    turns_at: Callable[[Endpoint], Turns]

    @property
    def reconciled(self) -> bool: ...

    @property
    def takes_entries(self) -> bool: ...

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
    def is_busy(self) -> bool:
        return bool(self._reading or self._sending)

    async def reply_to(self, write: Awaitable[T]) -> T:
        self._sending += 1
        try:
            return await write
        finally:
            self._sending -= 1

    def turn(self, lot: str = "") -> Millis | None:
        # On spot a turn begins by cancelling the stop, which an owner that is leaving may have no time to make good.
        if not self.office.takes_entries and (not lot or self.traits.spot):
            return None
        # A lot keeps its turn until its order is answered, or a look-up slower than the turn would never be of use.
        if (since := self._turns.get(lot)) is None or (not lot and self.now >= since + FRESH_MS):
            lane = EXITS if lot else ENTRIES
            if not self._queue.ask((self.account, lot), partial(self._admit, lot), lane, self):
                return None
            since = self._turns[lot] = self.now
        return since

    def forfeit(self, lot: str) -> None:
        self._turns.pop(lot, None)
        self._queue.leave((self.account, lot))

    def _admit(self, lot: str) -> None:
        self._turns[lot] = self.line.now()
        self.office.replan(self.account)

    def affords(self, priority: Priority) -> bool:
        # An order may weigh nothing, but an entry must not go when its stop could not be read back.
        return self.line.affords(priority, weight=int(priority >= Priority.RESOLVE), orders=1)

    def price(self, symbol: str) -> Decimal | None:
        price, ageing = self.line.endpoint.price(symbol)
        if price is not None and ageing:
            self.want(Want.PRICE, symbol)
        own, at = self._prices.get(symbol, (None, 0))
        return price or (own if self.now < at + FRESH_MS else None)

    def equity(self, symbol: str) -> Decimal | None:
        equity, at = self._equity.get(symbol, (None, 0))
        return equity if self.now < at + FRESH_MS else None

    def glance(self, symbol: str) -> Glance | None:
        glance, at = self._glances.get(symbol, (None, 0))
        return glance if self.now < at + FRESH_MS else None

    def decided(self, *, entered: bool) -> None:
        """The next signal gets readings of its own. A turn serves one entry, and is not kept for one yet to come."""
        if entered or not any(ticket.is_waiting_open for ticket in self.office.book(self.account).active_tickets()):
            self._turns.pop("", None)
        self._equity, self._prices, self._glances = {}, {}, {}

    def answered(self, intent: Intent) -> None:
        """An order makes way for the next."""
        if intent.leg is Leg.ENTRY:
            self._queue.leave((self.account, ""))
        elif intent.leg is not Leg.TARGET:
            self.forfeit(intent.lot)

    def keep_only(self, signal_ids: Container[str]) -> None:
        self.causes = {signal_id: cause for signal_id, cause in self.causes.items() if signal_id in signal_ids}
        self.at_rest = {lot: version for lot, version in self.at_rest.items() if lot in signal_ids}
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
        }
        try:
            if want is Want.ORDER:
                await self._read_order(subject)
            else:
                with span(f"read {want}", parent=self._waiting_trace()):
                    await readers[want](subject)
        except (ReadFailed, Unlisted):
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
        glance = Glance(None, self.surveyed_at or asked_at, basis)
        if line.affords(Priority.SWEEP, line.endpoint.kind.positions_weight):
            with suppress(ReadFailed, TimeoutError):
                async with asyncio.timeout(GLANCE_S):
                    market = self.markets.get(symbol) if self.markets else None
                    positions = await line.at(Priority.ENTER).positions([market] if market else [])
                    glance = Glance(positions.held.get(symbol, FLAT), asked_at, basis)
        self._glances[symbol] = glance, line.now()

    async def _read_order(self, client_id: str) -> None:
        if found := self.office.book(self.account).find(client_id):
            lot, order = found
            if self.line.now() < order.asked_at + BETWEEN_LOOKS_MS:
                await asyncio.sleep(BETWEEN_LOOKS_MS / 1000)
            self.office.post(self.account, await self.look_up(lot, order))

    async def look_up(self, lot: Lot, order: Order) -> Found | Missing:
        priority = Priority.PROTECT if order.leg is Leg.STOP else Priority.RESOLVE
        with span(f"read back {order.leg}", parent=self.trace_of(lot.id), attributes={CLIENT_ORDER_ID: order.id}):
            return await self.line.look_up(Sought.of(self.office.book(self.account), lot, order), priority)
