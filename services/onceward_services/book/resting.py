"""A limit entry: held until its stop is confirmed, then sent, and cancelled when it is no longer wanted."""

from onceward_schemas.event import Cleared, Refused
from onceward_schemas.result import Reason, Status
from onceward_services.book import checks
from onceward_services.book.early import stands_early
from onceward_services.book.exits import cancel, cancel_even_if_unknown
from onceward_services.book.lot import Lot
from onceward_services.book.order import State
from onceward_services.book.questions import SLOWEST_POLL_MS
from onceward_services.book.results import why_cancelled
from onceward_services.book.sight import FRESH_MS, Deny, Plan, Priority, ms
from onceward_services.book.state import Book


def plan_limit_entry(steps: Plan, book: Book, lot: Lot) -> None:
    if not lot.is_resting:
        return
    reason = _reason_to_cancel(steps, book, lot)
    if lot.entry.state is State.HELD:
        _plan_held(steps, book, lot, reason)
    elif reason is Reason.SHUTDOWN:
        cancel_even_if_unknown(steps, lot.entry, reason)
    elif reason:
        cancel(steps, lot.entry, reason)


def needs_us_running(lot: Lot) -> bool:
    """Left alone, its entry could fill with no stop, or its stop would stand with no entry."""
    return lot.rests_without_a_stop or lot.entry.state is State.HELD


def _reason_to_cancel(steps: Plan, book: Book, lot: Lot) -> Reason | None:
    if lot.cancel_reason or lot.ending:
        return lot.ending.reason if lot.ending else lot.cancel_reason
    if book.restriction:
        return Reason.HALTED
    if lot.early_stop_ended:
        return Reason.UNPROTECTED
    if steps.sight.closing_down and needs_us_running(lot):
        return Reason.SHUTDOWN
    if not lot.terms.hedged and book.foreign(lot.market.key).of(lot.side.opposite) > 0:
        return Reason.FOREIGN_POSITION  # Its fill would close that.
    if lot.early and book.is_beside_foreign(lot) and steps.sight.poll_every_ms(covered=False) > SLOWEST_POLL_MS:
        return Reason.RATE_LIMIT  # It has had to give up its stop.
    # Once anything has sold part of the lot, buying more of it is no longer what the signal meant.
    if lot.taken or lot.shrunk or lot.cuts:
        return Reason.SIGNAL
    if lot.entry.filled and lot.terms.traits.own_trade:
        return Reason.UNSUPPORTED  # A second fill would be a second trade.
    if lot.entry.filled and lot.terms.attached_stop is not None and book.is_beside_foreign(lot):
        return Reason.FOREIGN_POSITION  # The last fill would add a stop for the whole to the one for this part.
    return Reason.EXPIRED if lot.terms.cancel_at is not None and steps.due(lot.terms.cancel_at) else None


def _plan_held(steps: Plan, book: Book, lot: Lot, cancel_reason: Reason | None) -> None:
    sight = steps.sight

    def withdraw(status: Status, reason: Reason, detail: str) -> None:
        steps.events.append(Refused(signal_id=lot.id, status=status, reason=reason, detail=detail))

    expires_at = book.tickets[lot.id].expires_at + sight.broker_behind_ms
    if cancel_reason:
        withdraw(Status.CANCELLED, cancel_reason, why_cancelled(lot, cancel_reason))
    elif steps.due(min(expires_at, lot.entry.sent_at + ms(sight.policy.protect_within_s))):
        detail = f"Its stop was not confirmed in time, so the entry was not sent. {lot.tries_at('stop').detail}"
        withdraw(Status.EXPIRED, Reason.VENUE_UNREACHABLE, detail.strip())
    elif sight.takes_entries and book.synced and sight.reconciled:
        try:
            if _is_looked_after(steps, book, lot) and steps.may_send(Priority.ENTER):
                steps.events.append(Cleared(client_id=lot.entry.id, deadline=steps.deadline))
        except Deny as deny:
            withdraw(Status.DENIED, deny.reason, deny.detail)


def _is_looked_after(steps: Plan, book: Book, lot: Lot) -> bool:
    """By a stop that was seen just now, or where none may go early, by polling."""
    if not stands_early(book, lot):
        checks.check_polling(steps.sight)
        if (price := steps.price(lot.market.key)) is not None:
            checks.check_side_of_stop(lot.stop_price(), lot.side, price)
        return price is not None
    stop = lot.stop_for(lot.committed)
    return stop is not None and steps.read_back(stop, steps.sight.now - FRESH_MS)
