"""Which stop a lot should have now, and when to close a lot that cannot be given one."""

from decimal import Decimal

from onceward_infra.settings import Policy
from onceward_schemas.event import Ending, Intent, Leg, Restricted
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.venue import Report
from onceward_services.book.closing import leaves_room_for, next_sale, stop_must_make_way
from onceward_services.book.conditionals import LOOK_MS, keep, settle_unknown_stops
from onceward_services.book.early import stands_early
from onceward_services.book.exits import cancel_even_if_unknown, cancel_twins
from onceward_services.book.lot import Lot, slot_of, stop_at
from onceward_services.book.order import ZERO, Order, State
from onceward_services.book.sight import Plan, ms, try_timeout_ms
from onceward_services.book.state import Book
from onceward_services.book.targets import plan_targets

SLOW_FILL_MS = 250

PRICE_MS = 1_000
"""How long a stop given as a distance waits for the fill's price, before the price of the intent stands in."""

CLOSE_MS = 1_000

UNPROTECTED_LOTS = 2
"""This many lots in a row closed for want of a stop halt the account."""


def first_stop(lot: Lot, report: Report, now: Millis, policy: Policy) -> Intent | None:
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


def plan_protection(steps: Plan, book: Book, lot: Lot) -> None:
    cancel_twins(steps, lot)
    if not lot.open or lot.is_dust:
        _plan_without_a_position(steps, book, lot)
        return
    closing = lot.ending and next_sale(lot)
    if not closing and (ending := give_up(steps, book, lot) or _passed_unseen(steps, book, lot)):
        steps.events.append(ending)
        return
    priced = not lot.entry.unpriced or not lot.terms.stop.relative or steps.due(lot.entry.state_at + PRICE_MS)
    if (size := lot.market.round_down(_stop_size(steps, book, lot))) and priced:
        keep(steps, book, lot, Leg.STOP, None, size, lot.stop_price())
    elif stop_must_make_way(steps, book, lot):
        settle_unknown_stops(steps, book, lot)
    _confirm_after_a_slow_fill(steps, lot)
    if not lot.ending:
        plan_targets(steps, book, lot)


def _passed_unseen(steps: Plan, book: Book, lot: Lot) -> Ending | None:
    """A replacement may have fired while reads lag. Beside a foreign position the old stop must not fire too."""
    unseen = [stop.intent.price for stop in lot.legs(Leg.STOP) if stop.state is State.UNKNOWN]
    if lot.ending or not (lot.stop and lot.stop_price() in unseen and book.may_be_beside_foreign(lot)):
        return None
    steps.due(steps.sight.now + LOOK_MS)
    if (price := steps.price(lot.market.key)) is None or (price - lot.stop_price()) * lot.side.sign > 0:
        return None
    return Ending(
        lot=lot.id, reason=Reason.STOP_LOSS, detail=f"The price passed the stop at {plain(lot.stop_price())}."
    )


def _stop_size(steps: Plan, book: Book, lot: Lot) -> Decimal:
    """Zero: send no stop now."""
    if (sale := next_sale(lot)) and stop_must_make_way(steps, book, lot):
        return lot.open - sale.quantity if leaves_room_for(lot, sale) else ZERO
    if sale and lot.ending:
        # A lot that is being closed needs a stop only when the close is failing, or has to wait.
        waits = lot.bare and (lot.tries_at("close").failures or steps.due(lot.close_asked_at + CLOSE_MS))
        return lot.open if waits else ZERO
    return lot.committed if stands_early(book, lot) else lot.open


def _plan_without_a_position(steps: Plan, book: Book, lot: Lot) -> None:
    is_early = stands_early(book, lot)
    if is_early and not (lot.ending or lot.entry.cancels):
        keep(steps, book, lot, Leg.STOP, None, lot.market.round_down(lot.committed), lot.stop_price())
    for order in lot.conditionals():
        if order.leg is Leg.TARGET or not (is_early or _is_still_of_use(book, lot, order)):
            cancel_even_if_unknown(steps, order)


def _is_still_of_use(book: Book, lot: Lot, stop: Order) -> bool:
    """For a lot with nothing that a new stop could cover."""
    if lot.is_dust:  # The venue has raised its minimum. The old stop cannot be replaced, so it is kept.
        return stop is lot.stop and stop.intent.quantity <= lot.open
    if stop.intent.early and book.is_beside_foreign(lot):
        return False
    return lot.entry.in_doubt and not lot.entered  # The entry may have filled unseen.


def _confirm_after_a_slow_fill(steps: Plan, lot: Lot) -> None:
    """An early stop that the price touched before the fill found nothing to sell, and is gone."""
    if lot.early and (stop := lot.stop):
        steps.read_back(stop, lot.entry.state_at - SLOW_FILL_MS)


def give_up(steps: Plan, book: Book, lot: Lot) -> Ending | Restricted | None:
    """A lot that cannot be given a stop in time is closed."""
    policy = steps.sight.policy
    if lot.unproven and book.may_be_beside_foreign(lot):
        return None  # The owner trades this side, so the growth may well be theirs.
    if lot.stop_passed and not (lot.bare and policy.on_unprotected == "alert"):
        detail = f"The price had already passed the stop at {plain(lot.stop_price())}, so the lot was closed."
        return Ending(lot=lot.id, reason=Reason.UNPROTECTED if lot.bare else Reason.STOP_LOSS, detail=detail)
    if not lot.bare or policy.on_unprotected == "alert":
        return None
    if not (steps.due(lot.bare.since + ms(policy.protect_within_s)) and _had_its_try(steps, lot)):
        return None
    if book.unprotected_lots + 1 >= UNPROTECTED_LOTS and not book.restriction and book.synced:
        detail = f"{UNPROTECTED_LOTS} lots in a row could not be given a stop. {lot.tries_at('stop').detail}"
        return Restricted(reason=Reason.HALTED, detail=detail.strip())
    detail = f"No stop was confirmed within {policy.protect_within_s:g} s. {lot.tries_at('stop').detail}"
    return Ending(lot=lot.id, reason=Reason.UNPROTECTED, detail=detail.strip())


def _had_its_try(steps: Plan, lot: Lot) -> bool:
    """A lot that was found late, or sat out a ban, gets one try at its stop, and the time to read it back."""
    assert lot.bare is not None
    if lot.bare.tried_at is None or not steps.due(steps.sight.banned_until + LOOK_MS):
        return False
    latest = next((order for order in reversed(lot.exits.values()) if slot_of(order.intent) == "stop"), None)
    if latest and latest.state is State.REJECTED and latest.sent_at >= lot.bare.tried_at:
        return True
    return steps.due(lot.bare.tried_at + try_timeout_ms(steps.sight.policy) + LOOK_MS)
