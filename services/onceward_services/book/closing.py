"""Takes a lot, or part of one, off the venue: cancels what is left of its entry, and closes what has filled.

Reduce-only does not make a close safe to repeat: a second one can sell another lot, or the customer's own position.
"""

from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.event import Leg
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.book.exits import backed_off, cancel, next_attempt, send
from onceward_services.book.lot import Lot
from onceward_services.book.order import Order, State
from onceward_services.book.sight import Plan
from onceward_services.book.state import Book

TRIGGER_MS = 1_000
"""A stop or target that has triggered and not filled for this long protects nothing."""

LOOK_MS = 1_000
RESYNC_MS = 3_000


class Sale(NamedTuple):
    quantity: Decimal
    signal_id: str | None = None
    target: int | None = None


def plan_closing(steps: Plan, book: Book, lot: Lot) -> None:
    plan_entry_cancel(steps, book, lot)
    for order in lot.exits.values():
        if order.state is State.TRIGGERED and lot.open and steps.due(order.state_at + TRIGGER_MS):
            cancel(steps, order)
    sale = next_sale(lot)
    if sale and _nothing_else_is_selling(steps, book, lot) and _ready(steps, book, lot):
        send(
            steps,
            next_attempt(steps, book, lot, Leg.CLOSE, sale.quantity, signal_id=sale.signal_id, target=sale.target),
        )


def plan_entry_cancel(steps: Plan, book: Book, lot: Lot) -> None:
    if lot.entry.intent.price is not None and _entry_should_go(steps, book, lot):
        cancel(steps, lot.entry)


def _entry_should_go(steps: Plan, book: Book, lot: Lot) -> bool:
    if lot.entry.settled:
        return False
    # Once anything has sold part of the lot, buying more of it is no longer what the signal meant.
    if lot.ending or book.restriction or lot.taken or lot.shrunk or lot.cuts:
        return True
    if lot.entry.filled and lot.terms.traits.own_trade:
        return True  # A second fill would be a second trade.
    return lot.terms.cancel_at is not None and steps.due(lot.terms.cancel_at)


def next_sale(lot: Lot) -> Sale | None:
    if not lot.open or lot.is_dust:
        return None
    if lot.ending:
        # What is only presumed to be ours may be the customer's. It keeps its stop, and no signal sells it.
        unproven = lot.unproven if lot.ending.reason is Reason.SIGNAL else 0
        quantity = lot.market.round_down(lot.open - unproven)
        return Sale(quantity, lot.ending.signal_id) if quantity > 0 else None
    sales = [Sale(lot.left_of(cut), cut.signal_id) for cut in lot.cuts]
    sales += [Sale(lot.left_of_target(index), target=index) for index in lot.reached]
    return next((sale for sale in sales if sale.quantity > 0), None)


def _nothing_else_is_selling(steps: Plan, book: Book, lot: Lot) -> bool:
    selling = [
        order
        for order in lot.exits.values()
        if order.state is State.TRIGGERED or (order.leg is Leg.CLOSE and not order.settled)
    ]
    if not selling:
        return True
    latest = selling[-1]
    harmless = lot.ending is not None and _nothing_else_to_sell(book, lot)
    return latest.state is not State.SENT and harmless and _had_time(steps, latest)


def _nothing_else_to_sell(book: Book, lot: Lot) -> bool:
    """The rest of the venue's position is ours, and is ending, so one close too many can do no harm."""
    if lot.terms.traits.own_trade:
        return True
    holding, lots = book.holdings[lot.market.key], book.lots(lot.market.key, lot.side)
    others_end = all(other is lot or other.ending or not other.committed for other in lots)
    return others_end and not (holding.foreign.of(lot.side) or holding.doubted or any(other.unproven for other in lots))


def _had_time(steps: Plan, order: Order) -> bool:
    if order.state is State.UNKNOWN and steps.read_back(order, order.state_at):
        return True
    return steps.due(order.state_at + 2 * LOOK_MS)


def _ready(steps: Plan, book: Book, lot: Lot) -> bool:
    tries = lot.tries_at("close")
    closes = lot.legs(Leg.CLOSE)
    if closes and closes[-1].reason is Reason.NOTHING_TO_REDUCE and book.holdings[lot.market.key].doubted:
        return False  # The position has gone. Until a survey says how, another try could only hit a new one.
    closed = bool(closes) and closes[-1].reason is Reason.MARKET_CLOSED  # It can stay so for a weekend.
    if not backed_off(steps, book, tries, urgent=not closed):
        return False
    if lot.bare:
        return True
    if (turn := lot.close_asked_at if lot.stop_passed else steps.turn_of(lot.id)) is None:
        return False
    since = max(turn, lot.close_asked_at, steps.sight.banned_until, tries.failed_at if tries.failures else 0)
    return _exits_still_stand(steps, book, lot, since)


def _exits_still_stand(steps: Plan, book: Book, lot: Lot, since: Millis) -> bool:
    """If the stop has just fired, a close would sell something else, so look first. The stop stands meanwhile."""
    answers = [steps.read_back(order, since) for order in lot.exits.values() if order.standing]
    checked = all(answers)
    if not (checked or _nothing_else_to_sell(book, lot)):
        return False
    return (checked and book.synced) or steps.due(since + (LOOK_MS if book.synced else RESYNC_MS))
