"""Tells our part of an account from its owner's."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.ledger import AccountLedger
from onceward_services.paper.records import Fill, Order, Position, PositionSide
from onceward_services.tools.drill.load import MARKETS


def owners_orders(ledger: AccountLedger) -> list[Order]:
    """Those placed by hand, and those that these sent when they triggered."""
    orders = ledger.orders + ledger.conditionals
    by_hand = {order.id for order in orders if order.origin == "manual"}
    return [order for order in orders if order.id in by_hand or order.parent_id in by_hand]


def our_share(ledger: AccountLedger) -> AccountLedger:
    """The ledger with only our orders, and the positions that their fills alone come to."""
    if not (owners := {order.id for order in owners_orders(ledger)}):
        return ledger
    positions: dict[tuple[str, PositionSide], Position] = {}
    fills = []
    for fill in (fill for fill in ledger.fills if fill.order_id not in owners):
        key = fill.symbol, fill.position.position_side
        positions[key], _ = positions.get(key, Position(*key)).after(change_of(fill), fill.price, fill.time_ms)
        fills.append(replace(fill, position=positions[key]))
    return replace(
        ledger,
        orders=[order for order in ledger.orders if order.id not in owners],
        conditionals=[order for order in ledger.conditionals if order.id not in owners],
        fills=fills,
        positions=[position for position in positions.values() if position.quantity],
    )


def change_of(fill: Fill) -> Decimal:
    """What it added to the position: negative for a sale, and on spot less a fee that was paid in coins."""
    return fill.moves.get(MARKETS[fill.symbol].base, fill.quantity if fill.side == "buy" else -fill.quantity)
