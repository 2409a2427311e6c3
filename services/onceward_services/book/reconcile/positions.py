"""Squares the venue's position on one symbol with the book.

The position should be our lots, plus what was foreign when we last looked, plus the foreign fills since. When that sum
holds, the venue's figure is explained, and may shrink a lot. When it does not, a read may be lagging: nothing is given
up until the same figure has stood for `absent_after_s`, and a lot never shrinks without a fill that took it.
"""

from collections.abc import Iterator
from decimal import Decimal
from itertools import accumulate
from operator import sub

from onceward_schemas.correction import AccountSnapshot, SymbolSnapshot
from onceward_schemas.event import Doubted, Event, Leg, Oversold, Presumed, Shrunk, Squared
from onceward_schemas.message import ms
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.units import Unit
from onceward_schemas.venue import Fill, OrderReport, Position
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, State
from onceward_services.book.model.state import FLAT, Book, SymbolState
from onceward_services.book.reconcile.takings import Takings

REFRESH_MS = 3_600_000
"""How far back a read of fills may have to go."""


def square(book: Book, symbol: str, snapshot: AccountSnapshot, policy: Policy) -> Iterator[Event]:
    held, seen = snapshot.positions.get(symbol, FLAT), snapshot.symbols.get(symbol)
    known = book.symbols.get(symbol)
    settled_by = snapshot.asked_at - ms(policy.absent_after_s)  # Reads no longer lag behind what happened before this.
    if known is None or (not book.lots(symbol) and known.changed_at < settled_by):
        # We have not traded it lately, so all of it is foreign.
        is_doubted = known is not None and known.doubted
        if held != book.foreign(symbol) or is_doubted or _orders_differ(book, symbol, seen):
            yield _squared(book, symbol, held, seen, snapshot.asked_at, [])
    elif seen is not None and seen.fills is not None:
        yield from _square_with_fills(book, symbol, held, seen, seen.fills, settled_by)
    elif held != book.expected(symbol):
        if not known.doubted:
            yield Doubted(symbol=symbol)  # So the next snapshot reads the fills.
    elif _orders_differ(book, symbol, seen) or snapshot.asked_at > known.fills_from + REFRESH_MS:
        yield _squared(book, symbol, held, seen, max(known.fills_from, settled_by), None)


def _square_with_fills(
    book: Book, symbol: str, held: Position, seen: SymbolSnapshot, all_fills: tuple[Fill, ...], settled_by: int
) -> Iterator[Event]:
    known = book.symbols[symbol]
    recent = _foreign_fills(book, symbol, all_fills, known, settled_by)
    fills = [fill for fill in recent if fill.at >= known.fills_from]
    # The same unexplained figure has stood for longer than reads lag.
    lasting = known.mismatch == held and known.mismatch_since < settled_by

    # 1. Growth may be the fill of an unknown entry. A shortfall may undo such a presumption.
    for side in Side:
        # Where the sides net, a short that does not show yet looks like growth of the long. So it must really be held.
        beyond_ours = max(ZERO, held.of(side) - book.ours(symbol).of(side))
        surplus = min(_surplus(book, symbol, held, fills, side), beyond_ours)
        if surplus > 0:
            # A sale looks like growth if the position does not show it yet, or if it is counted a second time.
            doubtful = [fill for fill in fills if fill.at > settled_by or fill.at < known.sure_from]
            yield from _presume(book, symbol, side, surplus - _sold(book, doubtful, side), settled_by, lasting)
        else:
            yield from _take_back(book, symbol, side, -surplus, fills, lasting)

    # 2. The figure is believed if the fills explain it, or if it lasts and would bare no lot.
    explained = not any(_surplus(book, symbol, held, fills, side) for side in Side)
    is_believed = explained
    if not explained and lasting and not _awaits_a_close(book, symbol, seen, settled_by):
        fills = recent  # The read that the sum starts from may itself have lagged, so slightly older fills count too.
        for side in Side:
            yield from _take_back(book, symbol, side, -_surplus(book, symbol, held, fills, side), fills, lasting)
        is_believed = _may_take_as_read(book, symbol, held, fills)

    # 3. The book follows a figure that is believed, and only notes any other.
    if not is_believed:
        if known.mismatch != held:
            yield Doubted(symbol=symbol, held=held)
    elif _is_news(book, symbol, known, held, fills, seen):
        yield from _netted(book, symbol, held, fills, all_fills)
        yield from _shrink(book, symbol, held, fills, all_fills, explained=explained)
        yield _squared(book, symbol, held, seen, max(known.fills_from, settled_by), fills)


def _foreign_fills(
    book: Book, symbol: str, fills: tuple[Fill, ...], symbol_state: SymbolState, settled_by: int
) -> list[Fill]:
    """Those that are new and certainly not ours. One whose order cannot be found is ours while any order of ours is."""
    orders = [order for lot in book.lots(symbol) for order in lot.orders()]
    our_venue_ids = {order.venue_id for order in orders} | symbol_state.own_fills.keys()
    in_doubt = any(order.in_doubt or (order.state is State.ABSENT and order.leg is Leg.ENTRY) for order in orders)

    def is_foreign(fill: Fill) -> bool:
        if fill.venue_id in our_venue_ids:
            return False
        if fill.client_id is None:
            return not in_doubt and fill.at < settled_by
        return fill.client_id not in book.lot_of_order

    return [fill for fill in fills if fill.id not in symbol_state.counted and is_foreign(fill)]


def _on_side(book: Book, fills: list[Fill], side: Side) -> list[Fill]:
    """In one-way mode the sides net, so every fill bears on both."""
    return [fill for fill in fills if not book.hedged or fill.position is side]


def _flow(book: Book, fills: list[Fill], side: Side) -> list[Decimal]:
    """What each fill added to a side."""
    return [fill.quantity * side.sign for fill in _on_side(book, fills, side)]


def _towards(book: Book, position: Position, side: Side) -> Decimal:
    return position.of(side) - (0 if book.hedged else position.of(side.opposite))


def _surplus(book: Book, symbol: str, held: Position, fills: list[Fill], side: Side) -> Decimal:
    """How much more the venue holds towards a side than the book and the foreign fills account for."""
    return _towards(book, held, side) - _towards(book, book.expected(symbol), side) - sum(_flow(book, fills, side))


def _presume(book: Book, symbol: str, side: Side, surplus: Decimal, settled_by: int, lasting: bool) -> Iterator[Event]:
    """Growth that nothing else explains is protected as the unknown entry's fill, until something else does."""
    if lot := next((lot for lot in reversed(book.lots(symbol, side)) if _may_have_filled(lot, lasting)), None):
        # A read that does not yet show a sale of ours looks just like growth.
        growth = surplus - _sold_since(book, symbol, side, max(settled_by, lot.entry.sent_at))
        if (quantity := min(lot.entered + growth, lot.entry.intent.quantity)) > lot.entered:
            yield Presumed(lot=lot.id, quantity=quantity)


def _sold(book: Book, fills: list[Fill], side: Side) -> Decimal:
    return -sum((added for added in _flow(book, fills, side) if added < 0), ZERO)


def _sold_since(book: Book, symbol: str, side: Side, since: int) -> Decimal:
    recent = {client_id for client_id, at in book.symbols[symbol].own_fills.values() if at > since}
    orders = (found[1] for client_id in recent if (found := book.find(client_id)))
    return sum((order.filled for order in orders if order.leg is not Leg.ENTRY and order.intent.side is side), ZERO)


def _take_back(
    book: Book, symbol: str, side: Side, shortfall: Decimal, fills: list[Fill], lasting: bool
) -> Iterator[Event]:
    """Undo a presumed fill that the position does not bear out, once that lasts or a foreign purchase explains it."""
    if lasting or any(added > 0 for added in _flow(book, fills, side)):
        for lot in book.lots(symbol, side):
            if (doubtful := min(lot.unproven, lot.open, shortfall)) > 0:
                yield Presumed(lot=lot.id, quantity=lot.presumed - doubtful)
                return


def _may_have_filled(lot: Lot, lasting: bool) -> bool:
    if lot.terms.traits.spot:
        return False  # Growth can be a deposit, and its stop would sell coins that we did not buy.
    if lasting and lot.early and lot.is_resting and lot.entry.state is not State.HELD:
        return True  # Called foreign, its own fill would cost it its stop.
    return lot.entry.in_doubt or (lot.entry.state is State.ABSENT and lot.entry.reason is not Reason.RESOLVED)


def _awaits_a_close(book: Book, symbol: str, seen: SymbolSnapshot, settled_by: int) -> bool:
    """One that is long overdue and still missing does not count: it is called absent only once the position agrees."""
    doubted = (order for lot in book.lots(symbol) for order in lot.legs(Leg.CLOSE) if order.in_doubt)
    return any(order.id not in seen.missing or order.intent.deadline >= settled_by for order in doubted)


def _may_take_as_read(book: Book, symbol: str, held: Position, fills: list[Fill]) -> bool:
    """Whether known sales cover all that our lots would lose. Otherwise believing it could cost a live lot its stop."""
    for side in Side:
        shortfall = book.ours(symbol).of(side) - held.of(side)
        oversold_by_us = -min(ZERO, book.foreign(symbol).of(side))
        if shortfall > oversold_by_us + _sold(book, fills, side):
            return False
    return True


def _is_news(
    book: Book, symbol: str, symbol_state: SymbolState, held: Position, fills: list[Fill], seen: SymbolSnapshot
) -> bool:
    return bool(fills) or symbol_state.doubted or held != book.expected(symbol) or _orders_differ(book, symbol, seen)


def _netted(book: Book, symbol: str, held: Position, foreign: list[Fill], fills: tuple[Fill, ...]) -> Iterator[Event]:
    """In one-way mode an entry closes an opposite position that we had not seen.

    It is reported once: as its lot is shrunk, or as the foreign fills that hide the shortfall are counted.
    """
    before, closed = held.long - held.short, dict.fromkeys((lot.entry.id for lot in book.lots(symbol)), ZERO)
    in_order = sorted(fills, key=lambda fill: fill.at)
    for fill in reversed(in_order):
        before -= fill.quantity
        if fill.client_id in closed and before * fill.quantity < 0:
            closed[fill.client_id] += min(abs(before), abs(fill.quantity))
    for lot in book.lots(symbol):
        can_net = not (lot.terms.hedged or lot.terms.traits.spot)
        added = sum(max(ZERO, each) for each in _flow(book, foreign, lot.side))
        is_short = book.ours(symbol).of(lot.side) > held.of(lot.side) - added
        if can_net and lot.open and closed[lot.entry.id] and is_short:
            size = Unit.of(lot.market).size_on_symbol(closed[lot.entry.id])
            detail = f"The entry of signal {lot.id} closed {size} of a {lot.side.opposite} that is not ours."
            yield Oversold(lot=lot.id, quantity=closed[lot.entry.id], detail=detail)


def _shrink(
    book: Book, symbol: str, held: Position, fills: list[Fill], all_fills: tuple[Fill, ...], *, explained: bool
) -> Iterator[Event]:
    """Unless the venue says whose a sale was, lots lose only what it took beyond the foreign part, oldest first."""
    for fill in fills:
        for lot in book.lots(symbol):
            if fill.trade == lot.terms.first_stop_id and (quantity := min(abs(fill.quantity), lot.open)):
                yield Shrunk(
                    lot=lot.id, quantity=quantity, price=fill.price, detail=_cause([fill]), fills={fill.id: quantity}
                )
    for side in Side:
        excess = book.ours(symbol).of(side) - held.of(side)
        if explained and _fills_are_of_one_position(book, symbol, held):
            excess = _deepest_cut(book, symbol, side, held, fills)
        sales = [fill for fill in fills if fill.quantity * side.sign < 0]
        price = sales[-1].price if sales else None
        takings = Takings(book, symbol, side, _towards(book, held, side), _on_side(book, fills, side), all_fills)
        for lot in book.lots(symbol, side):
            if (quantity := min(excess, lot.open)) > 0:
                excess -= quantity
                taken = takings.take(quantity)
                yield Shrunk(lot=lot.id, quantity=quantity, price=price, detail=_cause(sales), fills=taken)


def _fills_are_of_one_position(book: Book, symbol: str, held: Position) -> bool:
    """Not where each lot is a trade. Nor if a one-way account holds both sides, on cross and on isolated margin."""
    if any(lot.terms.traits.own_trade for lot in book.lots(symbol)):
        return False
    return bool(book.hedged) or not any(each.long > 0 and each.short > 0 for each in (held, book.expected(symbol)))


def _deepest_cut(book: Book, symbol: str, side: Side, held: Position, fills: list[Fill]) -> Decimal:
    """How far the position dipped into our lots. What the owner bought after selling them is the owner's."""
    ours = book.ours(symbol).of(side)
    opened_at = max((lot.entry.filled_at for lot in book.lots(symbol, side) if lot.open), default=0)
    since = sorted((fill for fill in fills if fill.at >= opened_at), key=lambda fill: fill.at)
    return ours - min(accumulate(reversed(_flow(book, since, side)), sub, initial=_towards(book, held, side)))


def _cause(sales: list[Fill]) -> str:
    if not sales:
        return "Another lot's exits sold more than that lot held."
    if any((fill.client_id or "").startswith(("autoclose", "adl_")) for fill in sales):
        return "The venue liquidated the position."
    return "An order that is not ours reduced the position."


def _foreign_orders(book: Book, symbol: str, seen: SymbolSnapshot | None) -> tuple[str, ...]:
    if seen is None:
        return symbol_state.foreign_orders if (symbol_state := book.symbols.get(symbol)) else ()
    return tuple(sorted(report.client_id for report in _others(book, seen)))


def _foreign_stops(book: Book, symbol: str, seen: SymbolSnapshot | None) -> int:
    if seen is None:
        return symbol_state.foreign_stops if (symbol_state := book.symbols.get(symbol)) else 0
    return sum(report.trigger_price is not None for report in _others(book, seen))


def _others(book: Book, seen: SymbolSnapshot) -> list[OrderReport]:
    return [report for report in seen.orders if report.state == "open" and report.client_id not in book.lot_of_order]


def _orders_differ(book: Book, symbol: str, seen: SymbolSnapshot | None) -> bool:
    return _foreign_orders(book, symbol, seen) != _foreign_orders(book, symbol, None)


def _squared(
    book: Book, symbol: str, held: Position, seen: SymbolSnapshot | None, fills_from: int, fills: list[Fill] | None
) -> Squared:
    ours, symbol_state = book.ours(symbol), book.symbols.get(symbol)
    known = {*(symbol_state.counted if symbol_state else ()), *(fill.id for fill in fills or ())}
    if seen and seen.fills is not None:
        known &= {fill.id for fill in seen.fills}
    return Squared(
        symbol=symbol,
        foreign=Position(long=held.long - ours.long, short=held.short - ours.short),
        fills_from=fills_from,
        counted=tuple(sorted(known)),
        foreign_orders=_foreign_orders(book, symbol, seen),
        foreign_stops=_foreign_stops(book, symbol, seen),
    )
