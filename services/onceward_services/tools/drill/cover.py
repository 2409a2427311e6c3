"""When each lot of ours was larger than its own stops. Neither the owner's stops count, nor another lot's."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_services.paper.ledger import BareSpan
from onceward_services.paper.records import Fill, Order, PositionSide
from onceward_services.tools.drill.evidence import Case
from onceward_services.tools.drill.load import MARKETS
from onceward_services.tools.drill.shares import change_of

Lot = str | None


class BareLot(NamedTuple):
    lot: Lot
    span: BareSpan


class _Held(NamedTuple):
    symbol: str
    position_side: PositionSide
    sign: int


def bare_lots(case: Case) -> Iterator[BareLot]:
    for held, history in _histories(case).items():
        bare_since: dict[Lot, Millis] = {}
        for time_ms, bare in _bare_at_each_moment(case, held, history):
            for lot in [lot for lot in bare_since if lot not in bare]:
                yield BareLot(lot, BareSpan(held.symbol, held.position_side, bare_since.pop(lot), time_ms))
            bare_since = dict.fromkeys(bare, time_ms) | bare_since
        for lot, since in bare_since.items():
            yield BareLot(lot, BareSpan(held.symbol, held.position_side, since, case.ledger.read_ms, ongoing=True))


def _histories(case: Case) -> dict[_Held, dict[Millis, list[Fill | Order]]]:
    """Of each position: its fills, and each stop both when it began and when it ended."""
    histories: defaultdict[_Held, dict[Millis, list[Fill | Order]]] = defaultdict(lambda: defaultdict(list))
    orders = {order.id: order for order in case.ours.orders}
    for fill in case.ours.fills:
        histories[_held_by(orders[fill.order_id])][fill.time_ms].append(fill)
    for stop in case.ours.conditionals:
        if stop.kind == "stop" and stop.reduces and stop.status != "vanished":
            for time_ms in (stop.created_ms,) if stop.is_open else (stop.created_ms, stop.updated_ms):
                histories[_held_by(stop)][time_ms].append(stop)
    return histories


def _held_by(order: Order) -> _Held:
    return _Held(order.symbol, order.position_side, -order.direction if order.reduces else order.direction)


def _bare_at_each_moment(
    case: Case, held: _Held, history: dict[Millis, list[Fill | Order]]
) -> Iterator[tuple[Millis, list[Lot]]]:
    """Whatever shares a millisecond is one step: a stop that triggers ends as its fill lands."""
    sizes: defaultdict[Lot, Decimal] = defaultdict(Decimal)
    stops: dict[int, Order] = {}
    for time_ms in sorted(history):
        for record in history[time_ms]:
            if isinstance(record, Fill):
                sizes[case.lot_of(record.order_id)] += held.sign * change_of(record)
            elif stops.pop(record.id, None) is None:
                stops[record.id] = record
        if sum(sizes.values()) <= 0:
            sizes.clear()
        # On spot the fee leaves a part of each lot that is below the step, and that no order can sell.
        lacking = {lot: size - size % MARKETS[held.symbol].step for lot, size in sizes.items() if size > 0}
        for stop in stops.values():
            if (lot := case.lot_of(stop.id)) in lacking:
                lacking[lot] -= stop.quantity_at(time_ms)
        bare = [lot for lot, lack in lacking.items() if lack > 0]
        # What one lot's exits sold beyond that lot came out of the others, and needs no stop any more.
        oversold = -sum(size for size in sizes.values() if size < 0)
        yield time_ms, bare if sum(lacking[lot] for lot in bare) > oversold else []
