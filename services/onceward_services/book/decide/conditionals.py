"""Keeps one stop, or one target, at the venue.

The first, a retry, a resize, a move, a repair and the clean-up afterwards are all the same step: if the order that
should be there is not, send it; once it is, cancel the others.
"""

from decimal import Decimal

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_services.book.decide.context import Plan, ReadRequest
from onceward_services.book.decide.exits import backed_off, cancel, cancel_even_if_unknown, next_attempt, plan_send
from onceward_services.book.decide.slots import has_slot
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book

LOOK_UP_WAIT_MS = 500
"""How long another try waits for the look-up of an unknown one."""

OVERLAP_MS = 250
"""Beside a foreign position, how long an old stop waits for its acknowledged replacement to be read back."""

UNSEEN_OVERLAP_MS = 1_500
"""And how long a replacement whose fate is unknown is tried again, before it is cancelled."""


def keep(plan: Plan, book: Book, lot: Lot, leg: Leg, target: int | None, quantity: Decimal, price: Decimal) -> None:
    """See to it that this stop, or this target, stands at this size and price, and no other attempt at it does."""
    orders = [order for order in lot.legs(leg) if order.intent.target == target and not order.settled]
    sizes = [quantity] if lot.terms.traits.own_trade else lot.parts_of(quantity)  # A trade's stop has no size.
    # For each part: the orders that have its size and price, and one of them that is confirmed.
    right = [[order for order in orders if _is_right(order, part, size, price)] for part, size in enumerate(sizes)]
    kept = [next((order for order in alike if order.standing), None) for alike in right]
    if lot.terms.traits.own_trade:
        _read_each_back(plan, orders)
    else:
        _cancel_the_others(plan, book, lot, orders, right, kept)
    for part, size in enumerate(sizes):
        attempts = [order for order in orders if order.intent.part == part]
        if kept[part] or (attempts and _may_yet_work(plan, book, lot, attempts[-1], right[part])):
            continue
        is_urgent = leg is Leg.STOP and (lot.open > 0 or lot.entry.state is not State.OPEN)
        if backed_off(plan, book, lot.tries_at(leg, target), urgent=is_urgent):
            fresh = next_attempt(plan, book, lot, leg, size, price, target=target, part=part)
            if intent := _next_try(plan, book, lot, fresh, attempts):
                plan_send(plan, intent)
                return  # The next part's id follows from this one's being in the book.


def _is_right(order: Order, part: int, quantity: Decimal, price: Decimal) -> bool:
    intent = order.intent
    return (intent.part, intent.quantity, intent.price) == (part, quantity, price) and not order.cancels


def _read_each_back(plan: Plan, orders: list[Order]) -> None:
    """On OANDA each replaces the last, and a slow read can show either. A cancel could take the only one."""
    for order in orders:
        if len(orders) > 1 and order.state is State.OPEN:
            plan.read_back(order, max(other.state_at for other in orders))


def _cancel_the_others(
    plan: Plan, book: Book, lot: Lot, orders: list[Order], right: list[list[Order]], kept: list[Order | None]
) -> None:
    """The old stop goes once the new one is confirmed. Beside a foreign position, lagging reads do not prolong that."""
    if len(orders) > len(right) and book.may_be_beside_foreign(lot):
        kept = [order or _acknowledged(plan, alike) for order, alike in zip(kept, right, strict=True)]
    kept_ids = {order.id for order in kept if order}
    for order in orders:
        if order.id not in kept_ids and (all(kept) or order.cancels) and order.state is not State.TRIGGERED:
            cancel(plan, order)


def _acknowledged(plan: Plan, orders: list[Order]) -> Order | None:
    return next((o for o in orders if o.state is State.ACKED and plan.due(o.state_at + OVERLAP_MS)), None)


def _may_yet_work(plan: Plan, book: Book, lot: Lot, latest: Order, right: list[Order]) -> bool:
    """Whether the latest attempt deserves more time before another is made."""
    if latest.state in (State.SENT, State.TRIGGERED):
        return True  # The request's timeout, or the reconciler, ends this wait.
    if latest.state is State.UNKNOWN and latest.reason is None and lot.entry.state is State.FILLED:
        plan.keep_reading(latest)  # It was attached to the entry, and may take a moment to show.
        return not plan.due(latest.state_at + LOOK_UP_WAIT_MS)
    if latest.state is State.UNKNOWN:
        return not plan.read_back(latest, latest.state_at) and not plan.due(latest.state_at + LOOK_UP_WAIT_MS)
    is_right = bool(right) and latest is right[-1]
    if latest.state is State.ACKED and (is_right or book.may_be_beside_foreign(lot)):
        return not plan.due(latest.state_at + ms(plan.context.policy.protect_within_s / 2))
    return False


def _next_try(plan: Plan, book: Book, lot: Lot, fresh: Intent, attempts: list[Order]) -> Intent | None:
    """The last stop again under its own id, `fresh` under a new one, or nothing for now.

    A new id may stand beside a stop that we cannot see, and both would fire. That matters beside a foreign position.
    """
    unseen = next((o for o in reversed(attempts) if o.leg is Leg.STOP and _may_stand_unseen(lot, o)), None)
    is_beside_foreign = book.may_be_beside_foreign(lot)
    if unseen and (is_beside_foreign or (unseen.state is State.UNKNOWN and not unseen.cancels)):
        overlaps = is_beside_foreign and lot.stop is not None
        is_overdue = overlaps and plan.due((unseen.first_sent_at or unseen.sent_at) + UNSEEN_OVERLAP_MS)
        may_send_again = False if is_overdue else _may_send_again(plan, lot, unseen)
        if may_send_again is None:
            return None
        if may_send_again:
            return _again(plan, unseen, fresh.quantity)
        if overlaps:
            cancel_even_if_unknown(plan, unseen)  # The old stop serves until this replacement is known to be gone.
        if is_beside_foreign:
            plan.keep_reading(unseen)
            return None
    is_urgent = lot.bare is not None and fresh.leg is Leg.STOP
    return fresh if is_urgent or has_slot(plan, book, lot, fresh.leg) else None


def settle_unknown_stops(plan: Plan, book: Book, lot: Lot) -> None:
    """Find out what became of the unknown stops that a sale is waiting for.

    One that no cancel finds may never have arrived, which only time could prove. Sent again under its id, it protects
    the lot meanwhile, and its cancel is then acknowledged.
    """
    is_given_up = lot.ending is not None and lot.ending.reason is Reason.UNPROTECTED
    for stop in lot.legs(Leg.STOP):
        if stop.state is not State.UNKNOWN or not (stop.cancels or stop.resent):
            continue
        if is_given_up and stop.sent_at >= lot.close_asked_at:
            continue  # One more try is enough, since each puts off the close.
        is_missing = stop.asked_at >= max(stop.state_at, stop.cancelled_at)
        if not is_missing:
            plan.keep_reading(stop)
        elif backed_off(plan, book, lot.tries_at(Leg.STOP), urgent=True) and _may_send_again(plan, lot, stop):
            plan_send(plan, _again(plan, stop, stop.intent.quantity or lot.market.round_down(lot.open)))


def _again(plan: Plan, stop: Order, quantity: Decimal) -> Intent:
    """The stop again, with the same trigger: that is the one that the price is known not to have touched."""
    return stop.intent.model_copy(update={"quantity": quantity, "deadline": plan.deadline, "again": True})


def _may_stand_unseen(lot: Lot, stop: Order) -> bool:
    return stop.unconfirmed and not lot.awaits_a_full_fill(stop)


def _may_send_again(plan: Plan, lot: Lot, stop: Order) -> bool | None:
    """Whether the venue would refuse the stop's id had an earlier try arrived. None: a reading is awaited."""
    refuses_id = plan.context.traits.refuses_id
    if refuses_id == "never" or lot.came_attached(stop):
        return False
    if stop.first_sent_at and plan.due(stop.first_sent_at + ms(plan.context.policy.protect_within_s)):
        return False  # Each try puts off the moment at which it can be judged absent.
    if refuses_id == "always":
        return True
    # A stop that has fired frees its id.
    if (prices := plan.context.readings.price_range(stop.id)) is None:
        plan.reads.append((ReadRequest.PRICE_RANGE, stop.id))
        return None
    assert stop.intent.price is not None
    return prices.low > stop.intent.price if lot.side is Side.LONG else prices.high < stop.intent.price


def first_try_at(lot: Lot, stop: Order) -> Millis:
    """The first stop can have left straight after the fill, before the journal knew of it."""
    return lot.entry.sent_at if stop.id == lot.terms.first_stop_id else stop.first_sent_at or stop.sent_at
