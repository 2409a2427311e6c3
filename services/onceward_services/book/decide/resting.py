"""A limit entry: held until its stop is confirmed, then sent, and cancelled when it is no longer wanted."""

from onceward_schemas.event import Cleared, Leg, Refused
from onceward_schemas.message import ms
from onceward_schemas.result import Reason, Status
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import FRESH_MS, Deny, Plan
from onceward_services.book.decide.early import stands_early
from onceward_services.book.decide.exits import cancel, cancel_even_if_unknown
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import State
from onceward_services.book.model.priority import SLOWEST_POLL_MS, Priority
from onceward_services.book.model.state import Book

CANCEL_DETAILS = {
    Reason.EXTERNAL: "The order ended at the venue with nothing filled.",
    Reason.EXPIRED: "Nothing filled within `expires_in_s`.",
    Reason.HALTED: "The account stopped taking entries.",
    Reason.UNPROTECTED: "Its stop ended at the venue before anything filled.",
    Reason.FOREIGN_POSITION: "Its fill would have closed a position that is not ours.",
    Reason.RATE_LIMIT: "Beside a foreign position it can have no early stop, and the rate limit could not follow it.",
    Reason.SHUTDOWN: "The last placement instance shut down, and a fill would have had no stop.",
}


def plan_limit_entry(plan: Plan, book: Book, lot: Lot) -> None:
    if not lot.is_resting:
        return
    reason = _reason_to_cancel(plan, book, lot)
    if lot.entry.state is State.HELD:
        _plan_held(plan, book, lot, reason)
    elif reason is Reason.SHUTDOWN:
        cancel_even_if_unknown(plan, lot.entry, reason)
    elif reason:
        cancel(plan, lot.entry, reason)


def needs_us_running(lot: Lot) -> bool:
    """Left alone, its entry could fill with no stop, or its stop would stand with no entry."""
    return lot.rests_without_a_stop or lot.entry.state is State.HELD


def _reason_to_cancel(plan: Plan, book: Book, lot: Lot) -> Reason | None:
    if lot.cancel_reason or lot.ending:
        return lot.ending.reason if lot.ending else lot.cancel_reason
    if lot.withdrawn:
        return Reason.SIGNAL
    if book.restriction:
        return Reason.HALTED
    if lot.early_stop_ended:
        return Reason.UNPROTECTED
    if plan.context.closing_down and needs_us_running(lot):
        return Reason.SHUTDOWN
    if not lot.terms.hedged and book.foreign(lot.market.key).of(lot.side.opposite) > 0:
        return Reason.FOREIGN_POSITION  # Its fill would close that.
    if lot.early and book.is_beside_foreign(lot) and plan.context.poll_every_ms(covered=False) > SLOWEST_POLL_MS:
        return Reason.RATE_LIMIT  # It has had to give up its stop.
    # Once anything has sold part of the lot, buying more of it is no longer what the signal meant.
    if lot.taken or lot.shrunk or lot.cuts:
        # Should it end unfilled, what was presumed to be its fill was somebody else's.
        return Reason.SIGNAL if lot.entry.filled or lot.cuts else Reason.FOREIGN_POSITION
    if lot.entry.filled and lot.stop_is_past_its_limit:
        return Reason.SIGNAL
    if lot.entry.filled and lot.terms.traits.own_trade:
        return Reason.UNSUPPORTED  # A second fill would be a second trade.
    if lot.entry.filled and lot.terms.attached_stop is not None and book.is_beside_foreign(lot):
        return Reason.FOREIGN_POSITION  # The last fill would add a stop for the whole to the one for this part.
    return Reason.EXPIRED if lot.terms.cancel_at is not None and plan.due(lot.terms.cancel_at) else None


def _plan_held(plan: Plan, book: Book, lot: Lot, cancel_reason: Reason | None) -> None:
    context = plan.context

    def withdraw(status: Status, reason: Reason, detail: str) -> None:
        plan.events.append(Refused(signal_id=lot.id, status=status, reason=reason, detail=detail))

    if cancel_reason:
        withdraw(Status.CANCELLED, cancel_reason, why_cancelled(lot, cancel_reason))
    elif expiry := expiry_of_held(plan, book, lot):
        plan.events.append(expiry)
    elif context.takes_entries and book.synced and context.has_reconciler:
        try:
            if _is_looked_after(plan, book, lot) and plan.may_send(Priority.ENTER):
                plan.events.append(Cleared(client_id=lot.entry.id, deadline=plan.deadline))
        except Deny as deny:
            withdraw(Status.DENIED, deny.reason, deny.detail)


def expiry_of_held(plan: Plan, book: Book, lot: Lot) -> Refused | None:
    """It needs no request, so it is given even while the account cannot be written to."""
    expires_at = book.signals[lot.id].expires_at + plan.context.broker_behind_ms
    held_until = min(expires_at, lot.entry.sent_at + ms(plan.context.policy.protect_within_s))
    if lot.entry.state is not State.HELD or not plan.due(held_until):
        return None
    detail = f"Its stop was not confirmed in time, so the entry was not sent. {lot.tries_at(Leg.STOP).detail}"
    return Refused(signal_id=lot.id, status=Status.EXPIRED, reason=Reason.VENUE_UNREACHABLE, detail=detail.strip())


def _is_looked_after(plan: Plan, book: Book, lot: Lot) -> bool:
    """By a stop that was seen just now, or where none may go early, by polling."""
    if not stands_early(book, lot):
        checks.check_polling(plan.context)
        if (price := plan.price(lot.market.key)) is not None:
            checks.check_side_of_stop(lot.stop_price(), lot.side, price)
        return price is not None
    stop = lot.stop_for(lot.committed)
    return stop is not None and plan.read_back(stop, plan.context.now - FRESH_MS)


def why_cancelled(lot: Lot, reason: Reason) -> str:
    return (
        lot.ending.detail if lot.ending else CANCEL_DETAILS.get(reason, "The rest of the entry was no longer wanted.")
    )
