"""The orders of one market that wait for a price."""

from decimal import Decimal
from heapq import heappop, heappush

from onceward_services.paper.records import Order, OrderRequest


def level_of(requested: OrderRequest) -> Decimal:
    level = requested.trigger_price if requested.conditional else requested.price
    assert level is not None, "only a market order has no level"
    return level


def waits_for_fall(requested: OrderRequest) -> bool:
    """Limits and targets buy low and sell high. Stops do the opposite."""
    return (requested.side == "buy") != (requested.kind == "stop")


def is_reached(requested: OrderRequest, price: Decimal) -> bool:
    if requested.kind == "market":
        return True
    return price <= level_of(requested) if waits_for_fall(requested) else price >= level_of(requested)


class Levels:
    """Two heaps, nearest level first, so that a price move costs only the orders that it reaches."""

    def __init__(self) -> None:
        self._below: list[tuple[Decimal, bool, int, str]] = []
        self._above: list[tuple[Decimal, bool, int, str]] = []

    def add(self, order: Order) -> None:
        """At one level limit orders come first, so that a stop finds what its entry has bought."""
        if waits_for_fall(order):
            heappush(self._below, (-level_of(order), order.conditional, order.id, order.account))
        else:
            heappush(self._above, (level_of(order), order.conditional, order.id, order.account))

    def pop_reached(self, price: Decimal) -> list[tuple[str, int, Decimal]]:
        """Account, order id and level, in the order that the price passed them. Some may have ended or moved since."""
        reached = []
        for heap, bound in ((self._below, -price), (self._above, price)):
            while heap and heap[0][0] <= bound:
                key, _, order_id, account = heappop(heap)
                reached.append((account, order_id, abs(key)))
        return reached
