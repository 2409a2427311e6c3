"""What stops, targets and closes have in common: sending an attempt, backing off, and cancelling."""

from decimal import Decimal

from onceward_schemas.event import Cancel, Intent, Leg
from onceward_schemas.result import Reason
from onceward_services.book.ids import client_id
from onceward_services.book.lot import Lot, Tries, slot_name
from onceward_services.book.order import Order, State
from onceward_services.book.sight import Plan, Priority
from onceward_services.book.state import Book

PRIORITY = {
    Leg.STOP: Priority.PROTECT,
    Leg.CLOSE: Priority.CLOSE,
    Leg.TARGET: Priority.RESOLVE,
    Leg.ENTRY: Priority.ENTER,
}

FIRST_BACKOFF_MS = 250
BACKOFF_MS = 2_000
LONG_BACKOFF_MS = 10_000


def backed_off(steps: Plan, book: Book, tries: Tries, *, urgent: bool) -> bool:
    """Whether the wait after the last failure is over. It doubles from 0.25 s to 2 s.

    It grows further while nothing answers, because every unanswered try must be looked up when the venue is back.
    """
    if not tries.failures:
        return True
    longest = BACKOFF_MS if urgent and (book.synced or tries.failures < 10) else LONG_BACKOFF_MS
    return steps.due(tries.failed_at + min(longest, FIRST_BACKOFF_MS << min(tries.failures - 1, 10)))


def next_attempt(
    steps: Plan,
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
    slot, ticket = slot_name(leg, target), book.tickets[lot.id]
    # An earlier attempt at the entry may have had an early stop, whose id is spent.
    name = f"{slot} {len(ticket.refusals)}" if ticket.refusals else slot
    return Intent(
        client_id=client_id(steps.sight.prefix, ticket, name, lot.tries_at(slot).made + 1),
        lot=lot.id,
        leg=leg,
        side=lot.side,
        quantity=quantity,
        price=price,
        deadline=steps.deadline,
        target=target,
        signal_id=signal_id,
        partner=partner,
        part=part,
        early=leg is Leg.STOP and lot.early and not lot.entry.settled,
    )


def send(steps: Plan, intent: Intent) -> None:
    if steps.may_send(PRIORITY[intent.leg]):
        steps.events.append(intent)


def cancel(steps: Plan, order: Order, reason: Reason | None = None) -> None:
    """Only an order that is known to exist. One that is unknown is cancelled when it shows."""
    if order.state in (State.ACKED, State.OPEN, State.TRIGGERED):
        _send_cancel(steps, order, reason)


def cancel_even_if_unknown(steps: Plan, order: Order, reason: Reason | None = None) -> None:
    """For an order that must not wait for reads to catch up. The venue must be able to find it by our id."""
    traits = steps.sight.traits
    if order.state is State.UNKNOWN and not (traits.infers or traits.own_trade):
        _send_cancel(steps, order, reason)
    else:
        cancel(steps, order, reason)


def cancel_twins(steps: Plan, lot: Lot) -> None:
    for order in lot.exits.values():
        if order.twin_seen_at > order.cancelled_at:
            _send_cancel(steps, order, None)


def _send_cancel(steps: Plan, order: Order, reason: Reason | None) -> None:
    if order.cancels and not steps.due(order.cancelled_at + min(LONG_BACKOFF_MS, 500 << min(order.cancels, 10))):
        return
    if steps.may_send(Priority.CLOSE):
        steps.events.append(Cancel(client_id=order.id, deadline=steps.deadline, reason=reason))
