"""Which stop a lot should have now, and when to close a lot that cannot be given one.

A lot is never bare for long because `plan_protection` runs after every event: it keeps a stop for all that is open,
and `emergency_close` ends the lot if none is confirmed in time. Spot has `spot.py` instead.
"""

from decimal import Decimal

from onceward_schemas.event import Ending, Intent, Leg, Restricted
from onceward_schemas.message import Millis, ms, plain
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.venue import OrderReport
from onceward_services.book.decide.closing import leaves_room_for, next_sale, stop_must_make_way
from onceward_services.book.decide.conditionals import LOOK_UP_WAIT_MS, keep, settle_unknown_stops
from onceward_services.book.decide.context import Plan, try_timeout_ms
from onceward_services.book.decide.early import stands_early
from onceward_services.book.decide.exits import cancel_even_if_unknown, cancel_late_copies
from onceward_services.book.decide.targets import plan_targets
from onceward_services.book.decide.trailing import plan_trailing
from onceward_services.book.model.lot import Lot, stop_at
from onceward_services.book.model.order import ZERO, Order, State
from onceward_services.book.model.state import Book

SLOW_FILL_MS = 250
"""An early stop that was last seen this long before the fill is read again."""

FILL_PRICE_MS = 1_000
"""How long a stop given as a distance waits for the fill's price, before the price of the intent stands in."""

CLOSE_MS = 1_000
"""How long a bare lot that is being closed goes before a stop is sent for it after all."""

UNPROTECTED_LOTS = 2
"""This many lots in a row closed for want of a stop halt the account."""


def first_stop(lot: Lot, report: OrderReport, now: Millis, policy: Policy) -> Intent | None:
    """The stop that the entry's own intent allows, for the sender to send straight after the fill."""
    terms, market = lot.terms, lot.market
    quantity = market.round_down(report.filled)
    if not lot.first_stop_open or lot.ending or not quantity or quantity < market.min_quantity:
        return None
    if now >= terms.first_stop_deadline:
        return None
    return Intent(
        client_id=terms.first_stop_id,
        lot=lot.id,
        leg=Leg.STOP,
        side=lot.side,
        quantity=quantity,
        price=stop_at(terms.stop, lot.side, report.average_price or terms.reference_price, market),
        deadline=min(now + ms(policy.send_window_s), terms.first_stop_deadline),
    )


def plan_protection(plan: Plan, book: Book, lot: Lot) -> None:
    cancel_late_copies(plan, lot)
    if not lot.open or lot.is_dust:
        _plan_without_a_position(plan, book, lot)
        return
    is_closing = lot.ending and next_sale(lot)
    if not is_closing and (ending := emergency_close(plan, book, lot) or _passed_unseen(plan, book, lot)):
        plan.events.append(ending)
        return
    knows_trigger = _knows_the_trigger(plan, lot)
    size = lot.market.round_down(_stop_size(plan, book, lot))
    if size and knows_trigger:
        keep(plan, book, lot, Leg.STOP, None, size, lot.stop_price())
    elif stop_must_make_way(plan, book, lot):
        settle_unknown_stops(plan, book, lot)
    _confirm_after_a_slow_fill(plan, lot)
    if not lot.ending:
        plan_targets(plan, book, lot)
        plan_trailing(plan, book, lot)


def _knows_the_trigger(plan: Plan, lot: Lot) -> bool:
    """A stop given as a distance waits a moment for the fill's price."""
    awaits_the_price = lot.entry.unpriced and lot.terms.stop.relative
    return not awaits_the_price or plan.due(lot.entry.state_at + FILL_PRICE_MS)


def _passed_unseen(plan: Plan, book: Book, lot: Lot) -> Ending | None:
    """End a lot whose price has passed a replacement stop that is still unknown.

    That stop may have fired while reads lag. Beside a foreign position the old one must not fire too.
    """
    unseen = [stop.intent.price for stop in lot.legs(Leg.STOP) if stop.state is State.UNKNOWN]
    if lot.ending or not (lot.stop and lot.stop_price() in unseen and book.may_be_beside_foreign(lot)):
        return None
    plan.wake(plan.context.now + LOOK_UP_WAIT_MS)
    if (price := plan.price(lot.market.key)) is None or (price - lot.stop_price()) * lot.side.sign > 0:
        return None
    return Ending(
        lot=lot.id, reason=Reason.STOP_LOSS, detail=f"The price passed the stop at {plain(lot.stop_price())}."
    )


def _stop_size(plan: Plan, book: Book, lot: Lot) -> Decimal:
    """How much the stop should cover. Zero: send no stop now."""
    if (sale := next_sale(lot)) and stop_must_make_way(plan, book, lot):
        return lot.open - sale.quantity if leaves_room_for(lot, sale) else ZERO
    if sale and lot.ending:
        # A lot that is being closed needs a stop only when the close is failing, or has to wait.
        waits = lot.bare and (lot.tries_at(Leg.CLOSE).failures or plan.due(lot.close_asked_at + CLOSE_MS))
        return lot.open if waits else ZERO
    return lot.committed if stands_early(book, lot) else lot.open


def _plan_without_a_position(plan: Plan, book: Book, lot: Lot) -> None:
    """Before the fill an early stop is kept. After the lot has gone, its stops and targets are cancelled."""
    is_early = stands_early(book, lot)
    if is_early and not (lot.ending or lot.entry.cancels):
        keep(plan, book, lot, Leg.STOP, None, lot.market.round_down(lot.committed), lot.stop_price())
    for order in lot.conditionals():
        if order.leg is Leg.TARGET or not (is_early or _is_still_of_use(book, lot, order)):
            cancel_even_if_unknown(plan, order)


def _is_still_of_use(book: Book, lot: Lot, stop: Order) -> bool:
    """Whether a stop should stay although the lot has nothing that a new one could cover."""
    if lot.is_dust:  # The venue has raised its minimum. The old stop cannot be replaced, so it is kept.
        return stop is lot.stop and stop.intent.quantity <= lot.open
    if lot.terms.traits.own_trade and lot.entry.in_doubt:
        return True  # It covers whatever the trade turns out to hold, and can sell nothing else.
    if stop.intent.early and book.is_beside_foreign(lot):
        return False
    return lot.entry.in_doubt and not lot.entered  # The entry may have filled unseen.


def _confirm_after_a_slow_fill(plan: Plan, lot: Lot) -> None:
    """Read an early stop back. If the price touched it before the fill, it found nothing to sell, and is gone."""
    if lot.early and (stop := lot.stop):
        plan.read_back(stop, lot.entry.state_at - SLOW_FILL_MS)


def emergency_close(plan: Plan, book: Book, lot: Lot) -> Ending | Restricted | None:
    """End a lot that cannot be given a stop in time. If that keeps happening, halt the account first."""
    policy = plan.context.policy
    if lot.unproven and book.may_be_beside_foreign(lot):
        return None  # The owner trades this side, so the growth may well be theirs.
    if lot.stop_passed and not (lot.bare and policy.on_unprotected == "alert"):
        detail = f"The price had already passed the stop at {plain(lot.stop_price())}, so the lot was closed."
        return Ending(lot=lot.id, reason=Reason.UNPROTECTED if lot.bare else Reason.STOP_LOSS, detail=detail)
    if not lot.bare or policy.on_unprotected == "alert":
        return None
    if not (plan.due(lot.bare.since + ms(policy.protect_within_s)) and _had_its_try(plan, lot)):
        return None
    if book.unprotected_lots + 1 >= UNPROTECTED_LOTS and not book.restriction and book.synced:
        detail = f"{UNPROTECTED_LOTS} lots in a row could not be given a stop. {lot.tries_at(Leg.STOP).detail}"
        return Restricted(reason=Reason.HALTED, detail=detail.strip())
    detail = f"No stop was confirmed within {policy.protect_within_s:g} s. {lot.tries_at(Leg.STOP).detail}"
    return Ending(lot=lot.id, reason=Reason.UNPROTECTED, detail=detail.strip())


def _had_its_try(plan: Plan, lot: Lot) -> bool:
    """A lot that was found late, or sat out a ban, gets one try at its stop, and the time to read it back."""
    assert lot.bare is not None
    if lot.bare.tried_at is None or not plan.due(plan.context.banned_until + LOOK_UP_WAIT_MS):
        return False
    latest = next((order for order in reversed(lot.exits.values()) if order.leg is Leg.STOP), None)
    if latest and latest.state is State.REJECTED and latest.sent_at >= lot.bare.tried_at:
        return True
    return plan.due(lot.bare.tried_at + try_timeout_ms(plan.context.policy) + LOOK_UP_WAIT_MS)
