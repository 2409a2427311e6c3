"""What stops, targets and closes have in common: sending an attempt, backing off, and cancelling."""

from decimal import Decimal

from onceward_schemas.event import Cancel, Intent, Leg
from onceward_schemas.result import Reason
from onceward_services.book.decide.context import Plan
from onceward_services.book.model.ids import client_id
from onceward_services.book.model.lot import Lot, Tries, exit_name
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import Book

PRIORITY = {
    Leg.STOP: Priority.PROTECT,
    Leg.CLOSE: Priority.CLOSE,
    Leg.TARGET: Priority.RESOLVE,
    Leg.ENTRY: Priority.ENTER,
}

FIRST_BACKOFF_MS = 250
BACKOFF_MS = 2_000
LONG_BACKOFF_MS = 10_000


def backed_off(plan: Plan, book: Book, tries: Tries, *, urgent: bool) -> bool:
    """Whether the wait after the last failure is over. It doubles from 0.25 s to 2 s.

    It grows further while nothing answers, because every unanswered try must be looked up when the venue is back.
    """
    if not tries.failures:
        return True
    longest = BACKOFF_MS if urgent and (book.synced or tries.failures < 10) else LONG_BACKOFF_MS
    return plan.due(tries.failed_at + min(longest, FIRST_BACKOFF_MS << min(tries.failures - 1, 10)))


def next_attempt(
    plan: Plan,
    book: Book,
    lot: Lot,
    leg: Leg,
    quantity: Decimal,
    price: Decimal | None = None,
    *,
    target: int | None = None,
    signal_id: str | None = None,
    partner: Intent | None = None,
    part: int = 0,
) -> Intent:
    """An intent for one of the exits, under the next client id for that exit."""
    name, signal_state = exit_name(leg, target), book.signals[lot.id]
    if signal_state.refusals:  # An earlier attempt at the entry may have had an early stop, whose id is spent.
        name = f"{name} {len(signal_state.refusals)}"
    return Intent(
        client_id=client_id(plan.context.prefix, signal_state, name, lot.tries_at(leg, target).made + 1),
        lot=lot.id,
        leg=leg,
        side=lot.side,
        quantity=quantity,
        price=price,
        deadline=plan.deadline,
        target=target,
        signal_id=signal_id,
        partner=partner,
        part=part,
        early=leg is Leg.STOP and lot.early and not lot.entry.settled,
    )


def plan_send(plan: Plan, intent: Intent) -> None:
    """Put the intent in the plan, if no ban and no rate limit stands in its way."""
    if plan.may_send(PRIORITY[intent.leg]):
        plan.events.append(intent)


def cancel(plan: Plan, order: Order, reason: Reason | None = None) -> None:
    """Only an order that is known to exist. One that is unknown is cancelled when it shows."""
    if order.state in (State.ACKED, State.OPEN, State.TRIGGERED):
        _send_cancel(plan, order, reason)


def cancel_even_if_unknown(plan: Plan, order: Order, reason: Reason | None = None) -> None:
    """For an order that must not wait for reads to catch up. The venue must be able to find it by our id."""
    traits = plan.context.traits
    if order.state is State.UNKNOWN and not (traits.infers or traits.own_trade):
        _send_cancel(plan, order, reason)
    else:
        cancel(plan, order, reason)


def cancel_late_copies(plan: Plan, lot: Lot) -> None:
    """A slow try at a resent stop can become an order after that stop has ended."""
    for order in lot.exits.values():
        if order.twin_seen_at > order.cancelled_at:
            _send_cancel(plan, order, None)


def _send_cancel(plan: Plan, order: Order, reason: Reason | None) -> None:
    if order.cancels and not plan.due(order.cancelled_at + min(LONG_BACKOFF_MS, 500 << min(order.cancels, 10))):
        return
    if plan.may_send(Priority.CLOSE):
        plan.events.append(Cancel(client_id=order.id, deadline=plan.deadline, reason=reason))
