"""A trailing stop is an ordinary stop at the venue, which is moved in steps as the price goes the lot's way.

Only where it should be is decided here. `conditionals.keep` moves it, and confirms the new one before the old one goes.
"""

from decimal import Decimal

from onceward_schemas.event import Ending, Leg, Trailed
from onceward_schemas.message import plain
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_services.book.decide.context import Plan
from onceward_services.book.decide.targets import watched_price
from onceward_services.book.model.lot import Lot, stop_at
from onceward_services.book.model.order import Order
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import Book

STEP = Decimal("0.2")
"""The stop is moved once it lags by this part of its distance."""
NOTED_RISE = Decimal("0.02")
"""While the stop has to wait for its move, a best price that is better by this part is journalled."""


def plan_trailing(plan: Plan, book: Book, lot: Lot) -> None:
    if lot.terms.trail is None or lot.entry.unpriced or lot.unproven:
        return
    noted, sign = lot.best_price or lot.price, lot.side.sign
    price = watched_price(plan, book, lot) or noted
    if _is_passed_while_refused(lot, price):
        detail = f"The price passed the trailing stop at {plain(lot.stop_price())}, which the venue would not take."
        plan.events.append(Ending(lot=lot.id, reason=Reason.STOP_LOSS, detail=detail))
        return
    best = max(noted, price) if lot.side is Side.LONG else min(noted, price)
    stop = stop_at(lot.terms.trail, lot.side, best, lot.market)
    distance, lag = abs(best - stop), (stop - lot.stop_price()) * sign
    if lag <= 0 or lag < distance * STEP:
        return
    if _may_move(plan, lot):
        plan.events.append(Trailed(lot=lot.id, best_price=best, stop=stop))
    elif (best - noted) * sign > distance * NOTED_RISE:
        plan.events.append(Trailed(lot=lot.id, best_price=best))


def _is_passed_while_refused(lot: Lot, price: Decimal) -> bool:
    """The stop stands where it was, and no order at the new level can have fired."""
    if not (lot.trailed and lot.tries_at(Leg.STOP).failures) or (price - lot.stop_price()) * lot.side.sign > 0:
        return False
    return all(order.standing and order.intent.price != lot.stop_price() for order in _stops(lot))


def _stops(lot: Lot) -> list[Order]:
    return [order for order in lot.conditionals() if order.leg is Leg.STOP]


def _may_move(plan: Plan, lot: Lot) -> bool:
    """One move at a time, and never with the budget that closes and missing stops need."""
    stops = _stops(lot)
    is_in_place = lot.stop is not None and all(
        stop.standing and stop.intent.price == lot.stop_price() for stop in stops
    )
    return is_in_place and plan.may_send(Priority.RESOLVE) and plan.turn_to_exit(lot.id) is not None
