"""Each open signal's orders at the venue."""

from dataclasses import dataclass, field
from decimal import Decimal

from tests.simulation.verdict.signals import SIGN, position_of


@dataclass(eq=False)
class Lot:
    signal: dict
    orders: list = field(default_factory=list)
    """Plain and conditional alike."""
    fills: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    @property
    def id(self):
        return self.signal["id"]

    @property
    def position(self):
        return position_of(self.signal)

    @property
    def sign(self):
        return SIGN[self.signal["side"]]

    @property
    def entries(self):
        return [order for order in self.orders if not order.reduces]

    @property
    def stops(self):
        return [order for order in self.orders if order.kind == "stop" and order.status != "vanished"]

    @property
    def closes(self):
        return [order for order in self.orders if order.kind == "market" and order.origin == "api" and order.reduces]

    @property
    def purchases(self):
        return [fill for fill in self.fills if self.is_purchase(fill)]

    @property
    def sales(self):
        return [fill for fill in self.fills if not self.is_purchase(fill)]

    @property
    def filled(self):
        return sum((fill.quantity for fill in self.purchases), Decimal(0))

    @property
    def price(self):
        return sum(fill.quantity * fill.price for fill in self.purchases) / self.filled

    def is_purchase(self, fill):
        """Of a short too: a fill of its entry."""
        return (fill.side == "buy") == (self.sign > 0)

    def source_of(self, fill):
        """The order that we placed, which for a stop or a target is not the one that traded."""
        by_id = {order.id: order for order in self.orders}
        order = by_id[fill.order_id]
        return by_id[order.parent_id] if order.origin == "trigger" else order

    def size_of(self, label):
        """A label counts the venue's contracts, and the ledger coins."""
        entry = [each for each in self.labels if each.leg == "entry"][-1]
        return label.quantity * self.entries[0].quantity / entry.quantity

    def label_of(self, close):
        """OANDA's closes bear no id, so there it is the last one of that size to be intended."""
        labels = [label for label in self.labels if label.leg == "close" and label.at <= close.created_ms]
        named = [label for label in labels if label.client_id == close.client_id]
        return (named or [label for label in labels if label.quantity == close.quantity] or labels)[-1]

    def closes_for(self, signal_id):
        return [close for close in self.closes if self.label_of(close).signal_id == signal_id]


def sort_into_lots(ledger, opens, published):
    lots = {signal["id"]: Lot(signal) for signal in opens}
    of_order, of_trade = {}, {fill.id: fill.order_id for fill in ledger.fills}
    for order in sorted(ledger.orders + ledger.conditionals, key=lambda order: order.id):
        if order.origin not in ("api", "trigger"):
            continue
        # Bybit's attached stops and OANDA's closes have no id of ours. They belong to their entry.
        parent = order.parent_id or of_trade.get(order.trade_id)
        if lot := lots.get(published.lot_of.get(order.client_id)) or of_order.get(parent):
            of_order[order.id] = lot
            lot.orders.append(order)
    for fill in ledger.fills:
        if fill.order_id in of_order:
            of_order[fill.order_id].fills.append(fill)
    for label in published.labels[ledger.name]:
        lots[label.lot].labels.append(label)
    for request in ledger.requests:
        if request.method != "GET" and (lot := lots.get(published.lot_of.get(order_id_in(request)))):
            lot.requests.append(request)
    return lots


def order_id_in(request):
    """A pair on spot goes by the id of its stop, with one more letter."""
    return (request.client_id or "")[:32]
