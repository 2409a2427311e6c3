"""When a stop goes before its fill, so that no lost reply, crash or shutdown can come between the two.

A stop with no fill behind it must have nothing else to sell.
"""

from onceward_schemas.message import DAY_MS
from onceward_schemas.scope import Scope
from onceward_schemas.signal import Side
from onceward_schemas.venue import Market
from onceward_services.book.decide.context import PlanContext
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book

REFUSAL_MS = DAY_MS
"""How long an account whose venue has refused an early stop sends none."""


def goes_first(context: PlanContext, book: Book, scope: Scope, market: Market, side: Side, *, is_limit: bool) -> bool:
    """Whether this entry, which cannot carry its stop, has it sent ahead."""
    refused_at = book.early_stop_refused_at
    if not context.traits.takes_early_stop or (refused_at is not None and context.now < refused_at + REFUSAL_MS):
        return False
    if book.holds_foreign(scope, market.key, side):
        return False
    # The price passes a limit entry before its stop, so that stop cannot take our other lots.
    return is_limit or not any(lot.committed for lot in book.lots(market.key, side))


def stands_early(book: Book, lot: Lot) -> bool:
    """Whether the lot's stop should now cover what its entry has yet to fill."""
    if not lot.early or lot.entry.settled or book.is_beside_foreign(lot):
        return False
    return not lot.stop_is_past_its_limit
