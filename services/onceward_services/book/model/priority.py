"""The order in which requests get the last of a rate budget, and how often a resting entry is polled."""

from enum import IntEnum

from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order

RESTING_MS = 2_000
SLOWEST_POLL_MS = 3_000
"""No entry rests without a stop if it would have to be polled less often than this."""


class Priority(IntEnum):
    """Who gets the last of a rate budget."""

    PROTECT = 0
    CLOSE = 1
    RESOLVE = 2
    ENTER = 3
    SWEEP = 4
    BOOKKEEPING = 5


def priority_of_look(lot: Lot, order: Order) -> Priority:
    """An entry that is unknown, or rests with no stop, may be a bare position."""
    may_be_bare = order is lot.entry and (order.in_doubt or lot.rests_without_a_stop)
    return Priority.PROTECT if may_be_bare else Priority.RESOLVE
