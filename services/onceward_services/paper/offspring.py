"""The orders that a venue writes itself."""

from onceward_services.paper.account import Account
from onceward_services.paper.records import ZERO, Fill, Order, OrderRequest, Position


def triggered_request(account: Account, conditional: Order) -> OrderRequest:
    return OrderRequest(
        symbol=conditional.symbol,
        side=conditional.side,
        quantity=account.reducible(conditional) if conditional.close_position else conditional.quantity,
        client_id=conditional.client_id,
        position_side=conditional.position_side,
        reduce_only=conditional.capped,
        origin="trigger",
        attached=conditional.attached,
        parent_id=conditional.id,
        trade_id=conditional.trade_id,
        echo=conditional.echo,
    )


def attached_requests(account: Account, entry: Order, fill: Fill) -> list[OrderRequest]:
    """The stop and the target that this fill of an entry brings about."""
    quantity = fill.quantity
    if account.house.attaches_only_when_filled:
        quantity = entry.filled if entry.status == "filled" else ZERO
    # Some of the entry may have gone to close a position on the other side.
    quantity = min(quantity, entry.direction * fill.position.quantity)
    return [
        OrderRequest(
            symbol=entry.symbol,
            side="sell" if entry.side == "buy" else "buy",
            quantity=ZERO if attachment.whole_position else quantity,
            kind=attachment.kind,
            trigger_price=attachment.trigger_price,
            client_id=attachment.client_id,
            position_side=entry.position_side,
            reduce_only=True,
            close_position=attachment.whole_position,
            on_mark_price=attachment.on_mark_price,
            parent_id=entry.id,
            ends_with_position=True,
            trade_id=fill.id if fill.opened else None,
        )
        for attachment in entry.attached
        if quantity > 0
    ]


def liquidation_request(held: Position, client_id: str) -> OrderRequest:
    return OrderRequest(
        symbol=held.symbol,
        side="sell" if held.quantity > 0 else "buy",
        quantity=abs(held.quantity),
        client_id=client_id,
        position_side=held.position_side,
        reduce_only=True,
        origin="liquidation",
    )
