"""Spaces out the tries at a close while the forex market is shut. Each leaves two transactions on the account."""

from onceward_schemas.event import Leg
from onceward_schemas.result import Reason
from onceward_services.book.decide.context import Plan
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book
from onceward_services.book.model.weekend import has_weekends, latest_weekend

WEEKEND_WAIT_MS = 30 * 60_000
"""The calendar only slows the tries at a whole lot. Whether an instrument trades is for the venue to say."""
HOLIDAY_WAIT_MS = 60_000
"""For a holiday, or an instrument with hours of its own, whose opening can come at any time."""


def was_refused_as_shut(lot: Lot) -> bool:
    closes = lot.legs(Leg.CLOSE)
    return bool(closes) and closes[-1].reason is Reason.MARKET_CLOSED


def waits_for_the_market(plan: Plan, book: Book, lot: Lot) -> bool:
    """The wait is a share of the time that the close has failed for, and starts afresh when the weekend ends."""
    if not has_weekends(plan.context.home):
        return False
    tries, opens = lot.tries_at(Leg.CLOSE), latest_weekend(plan.context.now).opens
    if plan.context.now < opens:
        if book.is_out_for(Reason.VENUE_UNREACHABLE) and not lot.bare:
            # A try that nothing answers stays unknown, and for a partial close only a person could settle that.
            return not plan.due(opens)
        if was_refused_as_shut(lot) and not lot.ending:
            return not plan.due(opens)  # So a partial close does not run that risk all weekend.
        wait = min(WEEKEND_WAIT_MS, (tries.failed_at - tries.first_failed_at) // 10)
        return bool(tries.failures) and not plan.due(min(tries.failed_at + wait, opens))
    wait = min(HOLIDAY_WAIT_MS, (tries.failed_at - max(tries.first_failed_at, opens)) // 60)
    return was_refused_as_shut(lot) and not plan.due(tries.failed_at + wait)
