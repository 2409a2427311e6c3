"""A lot belongs to the account where it was opened, whatever the config now calls by that account's name.

After a change of venue, network, host or key, nothing is written and no read is believed until one of our orders has
been found there. Client ids are hashes, so one is proof.
"""

from onceward_schemas.event import AlertCode, Home, Located
from onceward_schemas.result import Reason
from onceward_services.book.decide.alerts import Cause
from onceward_services.book.decide.context import Plan, ReadRequest
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order
from onceward_services.book.model.state import Book

MOST_PROOFS = 4


def lots_elsewhere(book: Book, home: Home) -> list[Lot]:
    """Those that have something at the venue, and have not been found at this home."""
    return [lot for lot in book.lots() if lot.terms.home != home and _has_something_there(lot)]


def _has_something_there(lot: Lot) -> bool:
    # A lot that a person has settled must not hold the account up with its stop.
    is_written_off = bool(lot.shrunk) or lot.entry.reason is Reason.RESOLVED
    return lot.committed > 0 or (bool(lot.conditionals()) and not is_written_off)


def proofs(book: Book, lots: list[Lot]) -> list[tuple[Lot, Order]]:
    """The orders that the venue is likeliest to know: those that it has shown, and of them first the open ones."""
    orders = [(lot, order) for lot in lots for order in lot.orders() if order.venue_id or not order.settled]
    orders += [(lot, lot.entry) for lot in _witness(book, lots)]
    return sorted(orders, key=lambda pair: (not pair[1].venue_id, pair[1].settled))[:MOST_PROOFS]


def _witness(book: Book, lots: list[Lot]) -> list[Lot]:
    """The latest lot that filled where these were opened, if any. An entry that never arrived can tell nothing."""
    homes, remembered = {lot.terms.home for lot in lots}, (each.lot for each in reversed(book.signals.values()))
    return [lot for lot in remembered if lot and lot.terms.home in homes and lot.entry.filled][:1]


def plan_search(plan: Plan, book: Book, lots: list[Lot]) -> list[Cause]:
    """Returns what to alert on."""
    context = plan.context
    # Format 1 did not record the home. A lot of that time of which the venue never spoke leaves nothing to look for.
    unprovable = not any(lot.terms.home or order.venue_id for lot in lots for order in lot.orders())
    if context.readings.finds_lots_here or unprovable:
        # The witness moves with them, for the next change of key.
        found = dict.fromkeys(lot.id for lot in [*lots, *_witness(book, lots)])
        plan.events += [Located(lot=lot_id, home=context.home) for lot_id in found]
        return []
    plan.reads.append((ReadRequest.HOME, ""))
    return (
        []
        if context.readings.finds_lots_here is None
        else [(AlertCode.WRONG_ACCOUNT, "", _explain(lots[0], context.home))]
    )


def _explain(lot: Lot, home: Home) -> str:
    if (was := lot.terms.home) is None:
        change = "The account's venue or key may have changed"
    elif was.endpoint != home.endpoint:
        change = f"The account's venue has changed from {was.endpoint} to {home.endpoint}"
    else:
        change = "The account's API key has changed"
    return f"{change}, and the orders of its open lots cannot be found there. Nothing is sent until they are."
