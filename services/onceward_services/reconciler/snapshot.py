"""Reads an account: open orders, recent fills, balance and positions. One failed read fails the whole snapshot."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from onceward_schemas.correction import AccountSnapshot, SymbolSnapshot
from onceward_schemas.event import Leg, Vetted
from onceward_schemas.message import Millis
from onceward_schemas.venue import Fill, Market, OrderReport, Position
from onceward_services.book.model.order import State
from onceward_services.book.model.state import FLAT, Book
from onceward_services.venues.adapter import Adapter, OrderRef, OtherHostBanned, ReadFailed, Unlisted, nameless

LOOKS_AT_ONCE = 8
REMEMBERED_ORDERS = 2_000
VET_S = 1.0


@dataclass(slots=True)
class _Symbol:
    """What the book believed when the snapshot began, and what has been read since."""

    market: Market
    listed: bool
    unsettled: list[OrderRef]
    expected: Position
    fills_from: Millis
    counted: tuple[str, ...]
    ours: dict[str, str]  # Client ids, by the venue's.
    in_doubt: bool
    named: dict[str, str]  # The same, for the orders that the book holds.
    orders: dict[str, OrderReport] = field(default_factory=dict)
    missing: dict[str, None] = field(default_factory=dict)
    fills: list[Fill] | None = None


class SnapshotReader:
    def __init__(
        self,
        book: Book,
        markets: dict[str, tuple[Market, bool]],
        doubted: set[str],
        names: dict[str, str],
        lag_ms: int,
        *,
        whole: bool = True,
    ) -> None:
        """`markets` says whether each is listed. `names` caches the client ids of other people's orders.

        Unless `whole`, orders and fills are read only for the symbols in doubt.
        """
        self._basis, self._resync, self._hedged, self._names = book.version, not book.synced, book.hedged, names
        self._objection = book.objection
        self._symbols = {
            key: _believed(book, market, listed, key in doubted, lag_ms)
            for key, (market, listed) in markets.items()
            if whole or key in doubted
        }
        # On some venues these decide which positions are read, and one that is left out would look flat.
        self._others = [market for key, (market, listed) in markets.items() if listed and key not in self._symbols]

    @property
    def reports(self) -> list[OrderReport]:
        """What has been found so far, which stays true even if a later read fails."""
        return [report for symbol in self._symbols.values() for report in symbol.orders.values()]

    async def snapshot(self, venue: Adapter, wanted_at: Millis, *, vet: bool) -> AccountSnapshot:
        vetted = await self._vet(venue) if vet else None
        asked_at = venue.caller.now()
        for symbol in self._listed():
            await self._read_orders(venue, symbol)
        if self._resync:
            for symbol in self._listed():
                await self._read_fills(venue, symbol)
            await venue.equity(None)
            if self._hedged is None:
                self._hedged = await venue.hedged()
        positions = await venue.positions([*(symbol.market for symbol in self._listed()), *self._others])
        for symbol in self._listed():
            # Read after the position, the fills include whatever made it.
            if positions.held.get(symbol.market.key, FLAT) != symbol.expected or (
                symbol.in_doubt and symbol.fills is None
            ):
                await self._read_fills(venue, symbol)
        return AccountSnapshot(
            basis=self._basis,
            wanted_at=wanted_at,
            asked_at=asked_at,
            symbols={key: _seen(symbol) for key, symbol in self._symbols.items()},
            positions=positions.held,
            liquidation_prices=positions.liquidation_prices,
            unreadable_positions=tuple(sorted(positions.unreadable)),
            only_asked=venue.traits.spot,
            hedged=self._hedged if self._resync else None,
            vetted=vetted,
        )

    async def _vet(self, venue: Adapter) -> Vetted | None:
        """Binance tells this on another host, and trouble there must not keep us from what is at risk here."""
        try:
            async with asyncio.timeout(VET_S if self._symbols else None):
                permissions = await venue.permissions()
        except OtherHostBanned:
            return None  # It can last for days. The key is vetted at the first sweep after it.
        except (ReadFailed, TimeoutError):
            if self._resync and not self._symbols:
                raise
            return None
        if permissions:
            return Vetted(objection=permissions.objection)
        # An objection stands, unless a restart may have brought another key.
        return Vetted(objection=None if self._resync else self._objection)

    def _listed(self) -> list[_Symbol]:
        return [symbol for symbol in self._symbols.values() if symbol.listed]

    async def _read_orders(self, venue: Adapter, symbol: _Symbol) -> None:
        try:
            listed = await venue.open_orders(symbol.market)
        except Unlisted:
            symbol.listed = False
            return
        symbol.orders = dict(_named(listed, symbol.named))
        unlisted = [o._replace(is_unlisted=True) for o in symbol.unsettled if o.intent.client_id not in symbol.orders]
        await _look_up(venue, symbol, unlisted)
        taken = {report.venue_id for report in symbol.orders.values()}
        strangers = {r.venue_id: nameless(r.venue_id) for r in listed if not r.client_id and r.venue_id not in taken}
        symbol.orders |= _named([report for report in listed if not report.client_id], strangers)

    async def _read_fills(self, venue: Adapter, symbol: _Symbol) -> None:
        fills = await venue.fills(symbol.market, symbol.fills_from)
        if any(fill.venue_id not in _ours(symbol) and fill.id not in symbol.counted for fill in fills):
            # A stop may have fired since it was seen open, and the order that it sent has an id of its own.
            exits = (order for order in symbol.unsettled if order.intent.leg in (Leg.STOP, Leg.TARGET))
            await _look_up(
                venue, symbol, [o for o in exits if (r := symbol.orders.get(o.intent.client_id)) and r.state == "open"]
            )
        names = _ours(symbol)
        for venue_id in dict.fromkeys(
            fill.venue_id for fill in fills if not fill.client_id and fill.venue_id not in names
        ):
            if name := await self._name(venue, symbol.market, venue_id):
                names[venue_id] = name
        symbol.fills = [
            fill.model_copy(update={"client_id": names.get(fill.venue_id, fill.client_id)}) for fill in fills
        ]

    async def _name(self, venue: Adapter, market: Market, venue_id: str) -> str | None:
        key = f"{market.id} {venue_id}"
        if key not in self._names and (name := await venue.client_id_of(market, venue_id)) is not None:
            if len(self._names) >= REMEMBERED_ORDERS:
                del self._names[next(iter(self._names))]
            self._names[key] = name
        return self._names.get(key)


def _believed(book: Book, market: Market, listed: bool, in_doubt: bool, lag_ms: int) -> _Symbol:
    symbol_state = book.symbols[market.key]
    orders = [(lot, order) for lot in book.lots(market.key) for order in lot.orders()]
    return _Symbol(
        market=market,
        listed=listed,
        unsettled=[OrderRef.of(book, lot, o) for lot, o in orders if not o.settled and o.state is not State.HELD],
        expected=book.expected(market.key),
        fills_from=symbol_state.fills_from - lag_ms,
        counted=symbol_state.counted,
        ours={venue_id: client_id for venue_id, (client_id, _) in symbol_state.own_fills.items()},
        in_doubt=in_doubt,
        named={o.venue_id: o.id for _, o in orders if o.venue_id},
    )


def _named(reports: list[OrderReport], names: dict[str, str]) -> Iterator[tuple[str, OrderReport]]:
    """An order that bears no client id goes by the name that its venue id has, if that has one."""
    for report in reports:
        if report.client_id:
            yield report.client_id, report
        elif name := names.get(report.venue_id):
            yield name, report.model_copy(update={"client_id": name})


def _ours(symbol: _Symbol) -> dict[str, str]:
    return symbol.ours | {
        report.venue_id: report.client_id
        for report in symbol.orders.values()
        if report.filled or report.state == "triggered"
    }


async def _look_up(venue: Adapter, symbol: _Symbol, orders: list[OrderRef]) -> None:
    for start in range(0, len(orders), LOOKS_AT_ONCE):
        some = orders[start : start + LOOKS_AT_ONCE]
        answers = await asyncio.gather(*(venue.look_up(order) for order in some), return_exceptions=True)
        for order, answer in zip(some, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            if answer:
                symbol.orders[order.intent.client_id] = answer
            elif order.intent.client_id not in symbol.orders:
                symbol.missing[order.intent.client_id] = None


def _seen(symbol: _Symbol) -> SymbolSnapshot:
    fills = None if symbol.fills is None else tuple(symbol.fills)
    return SymbolSnapshot(
        orders=tuple(symbol.orders.values()), missing=tuple(symbol.missing), fills=fills, listed=symbol.listed
    )
