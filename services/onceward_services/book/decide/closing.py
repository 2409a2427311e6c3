"""Closes a lot, or part of one.

Reduce-only does not make a close safe to repeat: a second one can sell another lot, or the customer's own position.
"""

from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_services.book.decide.context import Plan
from onceward_services.book.decide.exits import backed_off, cancel, cancel_even_if_unknown, next_attempt, plan_send
from onceward_services.book.decide.shut_market import waits_for_the_market, was_refused_as_shut
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book

TRIGGER_MS = 1_000
"""A stop or target that has triggered and not filled for this long protects nothing."""

STOP_CHECK_MS = 1_000
"""How long a close that can do no harm waits for the look-up of its stop."""
RESYNC_MS = 3_000
"""And how long for the account to be read, after an outage."""
CANCEL_MS = 200
"""How long the answer to a cancel gets before the order is looked up."""

QUICK_TRIES = 3
"""Beside a foreign position a sale is tried this often before the stop that made way for it is put back."""


class Sale(NamedTuple):
    quantity: Decimal
    signal_id: str | None = None
    target: int | None = None


def plan_closing(plan: Plan, book: Book, lot: Lot) -> None:
    for order in lot.exits.values():
        if order.state is State.TRIGGERED and lot.open and plan.due(order.state_at + TRIGGER_MS):
            cancel(plan, order)
    sale = next_sale(lot)
    if (
        sale
        and _nothing_else_is_selling(plan, book, lot)
        and _has_no_order(lot, sale)
        and _ready(plan, book, lot, sale)
    ):
        plan_send(plan, close_for(plan, book, lot, sale))


def close_for(plan: Plan, book: Book, lot: Lot, sale: Sale) -> Intent:
    """A sale that is larger than one order may be goes in parts, one after the other."""
    quantity = lot.parts_of(lot.market.round_down(sale.quantity))[0]
    return next_attempt(plan, book, lot, Leg.CLOSE, quantity, signal_id=sale.signal_id, target=sale.target)


def next_sale(lot: Lot) -> Sale | None:
    """What the lot should sell at the market now: all of it if it is ending, or else a partial close or a target."""
    if not lot.open or lot.is_dust:
        return None
    if lot.ending:
        # What is only presumed to be ours may be the customer's. It keeps its stop, and no signal sells it.
        unproven = lot.unproven if lot.ending.reason is Reason.SIGNAL else 0
        quantity = lot.market.round_down(lot.open - unproven)
        return Sale(quantity, lot.ending.signal_id) if quantity > 0 else None
    sales = [Sale(quantity, signal_id) for signal_id, quantity in lot.left_of_cuts().items()]
    sales += [Sale(lot.left_of_target(index), target=index) for index in lot.reached]
    return next((sale for sale in sales if sale.quantity > 0), None)


def _nothing_else_is_selling(plan: Plan, book: Book, lot: Lot) -> bool:
    """No earlier close is unsettled, or else a second one could do no harm and the first has had its time."""
    selling = [
        order
        for order in lot.exits.values()
        if order.state is State.TRIGGERED or (order.leg is Leg.CLOSE and not order.settled)
    ]
    if not selling:
        return True
    latest = selling[-1]
    harmless = lot.ending is not None and _nothing_else_to_sell(book, lot)
    return latest.state is not State.SENT and harmless and _had_time(plan, latest)


def _has_no_order(lot: Lot, sale: Sale) -> bool:
    """A target that the price has passed may have fired at its former size. Its cancel will tell."""
    return sale.target is None or all(
        order.settled for order in lot.legs(Leg.TARGET) if order.intent.target == sale.target
    )


def _nothing_else_to_sell(book: Book, lot: Lot) -> bool:
    """The rest of the venue's position is ours, and is ending, so one close too many can do no harm."""
    if lot.terms.traits.own_trade:
        return True
    symbol_state, lots = book.symbols[lot.market.key], book.lots(lot.market.key, lot.side)
    others_end = all(other is lot or other.ending or not other.committed for other in lots)
    is_shared = book.is_beside_foreign(lot) or symbol_state.foreign.of(lot.side)
    return others_end and not (is_shared or symbol_state.doubted or any(other.unproven for other in lots))


def _had_time(plan: Plan, order: Order) -> bool:
    if order.state is State.UNKNOWN and plan.read_back(order, order.state_at):
        return True
    return plan.due(order.state_at + 2 * STOP_CHECK_MS)


def _ready(plan: Plan, book: Book, lot: Lot, sale: Sale) -> bool:
    """Whether the close may leave now. Until then, asks for whatever it waits for."""
    if awaits_a_fresh_read(book):
        return False
    tries = lot.tries_at(Leg.CLOSE)
    closes = lot.legs(Leg.CLOSE)
    if closes and closes[-1].reason is Reason.NOTHING_TO_REDUCE and book.symbols[lot.market.key].doubted:
        return False  # The position has gone. Until a snapshot says how, another try could only hit a new one.
    if not backed_off(plan, book, tries, urgent=not was_refused_as_shut(lot)) or waits_for_the_market(plan, book, lot):
        return False
    needs_no_turn = lot.bare or lot.stop_passed
    turn = lot.close_asked_at if needs_no_turn else plan.turn_to_exit(lot.id)
    if turn is None:
        return False
    if book.may_be_beside_foreign(lot):
        return stop_must_make_way(plan, book, lot) and _has_made_way(plan, lot, sale)
    if lot.bare:
        return not _awaits_a_snapshot(plan, book, lot)
    since = max(turn, lot.close_asked_at, plan.context.banned_until, tries.failed_at if tries.failures else 0)
    return _exits_still_stand(plan, book, lot, since)


def awaits_a_fresh_read(book: Book) -> bool:
    """A record of the journal that could not be read may be the intent of a close, which would then be doubled."""
    return book.may_lack_an_intent and not book.synced


def _awaits_a_snapshot(plan: Plan, book: Book, lot: Lot) -> bool:
    """A stop that ended unseen, or sold less than its size, may mean that the lot has gone and the position is new."""
    ended = [stop for stop in lot.legs(Leg.STOP) if stop.state in (State.FILLED, State.ENDED) and not stop.cancels]
    is_unsure = not book.synced or book.symbols[lot.market.key].doubted
    return is_unsure and not all(plan.due(stop.state_at + RESYNC_MS) for stop in ended)


def _exits_still_stand(plan: Plan, book: Book, lot: Lot, since: Millis) -> bool:
    """If the stop has just fired, a close would sell something else, so look first. The stop stands meanwhile."""
    answers = [plan.read_back(order, since) for order in lot.exits.values() if order.standing]
    checked = all(answers)
    if not (checked or _may_close_unchecked(book, lot)):
        return False
    return (checked and book.synced) or plan.due(since + (STOP_CHECK_MS if book.synced else RESYNC_MS))


def _may_close_unchecked(book: Book, lot: Lot) -> bool:
    """With no deadline, a partial close that is lost needs a person. So it leaves only once the venue has answered."""
    may_be_left_unknown = not lot.ending and not lot.terms.traits.enforces_deadline
    return _nothing_else_to_sell(book, lot) and not may_be_left_unknown


def stop_is_back(plan: Plan, book: Book, lot: Lot) -> bool:
    """Where the stop makes way for a sale, it comes back after one has failed, before the next is tried."""
    tries = lot.tries_at(Leg.CLOSE)
    stop_tried_at = max([lot.tries_at(Leg.STOP).failed_at, *(order.sent_at for order in lot.legs(Leg.STOP))])
    return (lot.stop is not None or stop_tried_at >= tries.failed_at) and backed_off(plan, book, tries, urgent=False)


def stop_must_make_way(plan: Plan, book: Book, lot: Lot) -> bool:
    """Whether the lot's stop is to be cancelled for its next sale.

    Beside a foreign position, a stop that outlived a sale, or fired beside it, would sell what is not ours.
    """
    if not next_sale(lot) or not book.may_be_beside_foreign(lot):
        return False
    if lot.selling:
        return True
    if any(order.unconfirmed and lot.awaits_a_full_fill(order) for order in lot.conditionals()):
        return False  # The sale waits until that stop is judged absent, and the lot needs another meanwhile.
    if not lot.market.active and lot.stop:
        return False  # Neither the sale nor a new stop would be taken.
    return lot.tries_at(Leg.CLOSE).failures < QUICK_TRIES or stop_is_back(plan, book, lot)


def leaves_room_for(lot: Lot, sale: Sale) -> bool:
    """Whether the sale and all of the lot's stops and targets together could sell no more than the lot."""
    sizes = [order.intent.quantity or lot.open for order in lot.conditionals()]
    return sum(sizes) <= lot.open - sale.quantity


def _has_made_way(plan: Plan, lot: Lot, sale: Sale) -> bool:
    """Whether the stop has gone; if not, cancels it. Only the cancel's answer is proof, since position reads lag."""
    if leaves_room_for(lot, sale):
        return True
    for order in lot.conditionals():
        # Were it cancelled sooner, its first try could still arrive, and take its place.
        if order.first_sent_at and not plan.due(order.first_sent_at + ms(plan.context.policy.send_window_s)):
            continue
        cancel_even_if_unknown(plan, order)
        if order.cancels and plan.due(order.cancelled_at + CANCEL_MS):
            plan.keep_reading(order)
    return False
