"""Compares what should be at the venue with what is, and says what to do about the difference.

A plan holds no memory. Its events are applied, and it is made again, until it has nothing more to say.
"""

from onceward_schemas.event import Leg, OutageReport, Refiltered, Unknown
from onceward_schemas.result import Reason
from onceward_services.book.alerts import Cause, causes_of_lot, plan_alerts
from onceward_services.book.closing import next_sale, plan_closing
from onceward_services.book.lot import Lot
from onceward_services.book.order import Order, State
from onceward_services.book.protection import plan_protection
from onceward_services.book.sight import Plan, Sight, ms
from onceward_services.book.spot import plan_spot
from onceward_services.book.state import Book
from onceward_services.book.waiting import plan_waiting

UNANSWERED_MS = 1_000
"""An entry or a close with no reply for this long is unknown, although its request is still open."""


def plan(book: Book, sight: Sight, at_rest: dict[str, int] | None = None) -> Plan:
    """`at_rest` is a cache, kept by the caller: the lots that need nothing until they change, with their versions."""
    steps, at_rest = Plan(sight), {} if at_rest is None else at_rest
    causes: list[Cause] = []
    for lot in book.lots():
        market = sight.markets.latest(lot.market) if sight.markets else None
        if market and market is not lot.market and market != lot.market and lot.committed:
            steps.events.append(Refiltered(lot=lot.id, market=market))
        elif at_rest.get(lot.id) != (version := book.tickets[lot.id].version):
            own = _plan_lot(Plan(sight), book, lot)
            alerts = [*causes_of_lot(own, lot)]
            if not (own.events or own.wants or own.wake_at or alerts) and _depends_on_nothing_else(book, lot):
                at_rest[lot.id] = version
            steps.take(own)
            causes += alerts
    if not steps.events:
        plan_waiting(steps, book)
    if not steps.events:
        plan_alerts(steps, book, causes)
        _plan_outage_report(steps, book)
    return steps


def _plan_lot(steps: Plan, book: Book, lot: Lot) -> Plan:
    _plan_readings(steps, lot)
    if not book.holdings[lot.market.key].listed:
        return steps
    if lot.terms.traits.spot:
        plan_spot(steps, book, lot)
    else:
        plan_closing(steps, book, lot)
        plan_protection(steps, book, lot)
    return steps


def _depends_on_nothing_else(book: Book, lot: Lot) -> bool:
    """Any other lot may be waiting for its neighbours, for a survey, or for its symbol to be listed again."""
    whole = lot.entry.settled and lot.stop is not None and not (lot.ending or next_sale(lot))
    return whole and book.holdings[lot.market.key].listed and all(o.settled or o.standing for o in lot.orders())


def _plan_readings(steps: Plan, lot: Lot) -> None:
    for order in lot.orders():
        # After a while the reconciler's slower rounds are enough.
        recent = steps.sight.now < order.state_at + ms(steps.sight.policy.protect_within_s)
        unanswered = order.state is State.SENT or (order.in_doubt and order.intent.price is None and not order.filled)
        if (
            unanswered
            and order.leg in (Leg.ENTRY, Leg.CLOSE)
            and not order.reason
            and steps.due(order.sent_at + UNANSWERED_MS)
        ):
            detail = "The venue has not said what became of it. It will not be sent again; it is being looked up."
            steps.events.append(Unknown(client_id=order.id, reason=Reason.TIMEOUT, detail=detail))
        if order is lot.entry and order.state is State.UNKNOWN:
            _stand_in_for_the_reconciler(steps, order)
        # Some venues acknowledge a market order first, and fill it a moment later.
        pending = order.state is State.ACKED or (order.state is State.OPEN and order.intent.price is None)
        if recent and (order.unpriced or (pending and not order.cancels)):
            steps.keep_reading(order)


def _stand_in_for_the_reconciler(steps: Plan, entry: Order) -> None:
    """The entry may be a position with no stop, which cannot wait for another reconciler."""
    if steps.sight.reconciled:
        steps.due(steps.sight.now + UNANSWERED_MS)
    else:
        steps.keep_reading(entry)


def _plan_outage_report(steps: Plan, book: Book) -> None:
    """The report waits for the orders that close the gap, but not for ever."""
    outage = book.outage
    if outage is None or outage.until is None:
        return
    repairing = any(lot.bare or (lot.ending and lot.open) for lot in book.lots())
    if not repairing or steps.due(outage.until + 2 * ms(steps.sight.policy.protect_within_s)):
        steps.events.append(
            OutageReport(
                cause=outage.cause,
                detail=outage.detail,
                since=outage.since,
                until=outage.until,
                differences=tuple(outage.differences),
                orders=tuple(outage.orders),
                cancels=tuple(outage.cancels),
                manage_only=outage.manage_only,
            )
        )
