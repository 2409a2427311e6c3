"""Which lot each of our orders is for.

It is all that a verdict takes from the journal. A wrong label cannot hide a bare position: the lot that the order was
really for is then left without it.
"""

from collections.abc import Iterator, Mapping

from onceward_schemas.event import Intent, JournalRecord
from onceward_services.paper.ledger import AccountLedger


def labels_in(record: JournalRecord) -> Iterator[tuple[str, str]]:
    """Each client id that it allows, with the id of the signal that opens its lot."""
    for intent in (event for event in record.events if isinstance(event, Intent)):
        yield intent.client_id, intent.lot
        if intent.partner:
            yield intent.partner.client_id, intent.lot
        if intent.terms:
            yield intent.terms.first_stop_id, intent.lot


def lots_by_order(ledger: AccountLedger, labels: Mapping[str, str]) -> dict[int, str | None]:
    """An order with no id of ours is its parent's, or its forex trade's. All others count as one lot, `None`."""
    opened_by = {fill.id: fill.order_id for fill in ledger.fills if fill.opened}
    lots: dict[int | None, str | None] = {}
    orders = sorted(ledger.orders + ledger.conditionals, key=lambda order: order.id)
    for order in orders:
        parent_id = opened_by.get(order.trade_id) if order.trade_id else order.parent_id
        lots[order.id] = labels.get(order.client_id) or lots.get(parent_id)
    return {order.id: lots[order.id] for order in orders}
