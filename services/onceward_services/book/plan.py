"""Compares what should be at the venue with what is, and says what to do about the difference.

A plan holds no memory. Its events are applied, and it is made again, until it has nothing more to say.
"""

from onceward_schemas.event import Leg, OutageReport, Oversold, Refiltered, Unknown
from onceward_schemas.message import plain
from onceward_schemas.result import Reason
from onceward_services.book.alerts import Cause, causes_of_lot, plan_alerts
from onceward_services.book.closing import next_sale, plan_closing
from onceward_services.book.home import lots_elsewhere, plan_search
from onceward_services.book.lot import Lot
from onceward_services.book.order import State
from onceward_services.book.protection import plan_protection
from onceward_services.book.resting import plan_limit_entry
from onceward_services.book.sight import Plan, Sight, Want, ms
from onceward_services.book.slots import crowded_pools
from onceward_services.book.spot import plan_spot
from onceward_services.book.state import Book
from onceward_services.book.targets import changes_to_watching
from onceward_services.book.waiting import plan_waiting

UNANSWERED_MS = 1_000
"""An entry or a close with no reply for this long is unknown, although its request is still open."""


def plan(book: Book, sight: Sight, at_rest: dict[str, int] | None = None) -> Plan:
    """`at_rest` is a cache, kept by the caller: the lots that need nothing until they change, with their versions."""
    steps, at_rest = Plan(sight), {} if at_rest is None else at_rest
    if book.abandoned:
        plan_waiting(steps, book, at_home=True)
        return steps
    if not sight.has_key:
        _plan_account(steps, book, [], at_home=False)
        return steps
    if elsewhere := lots_elsewhere(book, sight.home):
        _plan_account(steps, book, plan_search(steps, elsewhere), at_home=False)
        return steps
    lots = book.lots()
    crowded = crowded_pools(book, lots, sight.traits)
    if changes := changes_to_watching(book, lots, crowded):
        steps.events += changes
        return steps
    causes: list[Cause] = []
    for lot in lots:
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
            if crowded and steps.events:
                break  # The next lot must see which slots this one has taken.
    _plan_account(steps, book, causes, at_home=True)
    return steps


def _plan_account(steps: Plan, book: Book, causes: list[Cause], *, at_home: bool) -> None:
    if not steps.events:
        plan_waiting(steps, book, at_home=at_home)
    if not steps.events:
        plan_alerts(steps, book, causes)
        _plan_outage_report(steps, book)


def _plan_lot(steps: Plan, book: Book, lot: Lot) -> Plan:
    _plan_readings(steps, lot)
    if (quantity := lot.sold_too_much) > lot.oversold_told:
        size = f"{plain(lot.market.base_of(quantity, lot.price))} {lot.market.symbol}"
        detail = f"The exits of signal {lot.id} closed {size} more than it held, from another lot or your own position."
        steps.events.append(Oversold(lot=lot.id, quantity=quantity, detail=detail))
    if not book.holdings[lot.market.key].listed:
        return steps
    plan_limit_entry(steps, book, lot)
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
        if order is lot.entry and not steps.sight.reconciled:
            _stand_in_for_the_reconciler(steps, lot)
        # Some venues acknowledge a market order first, and fill it a moment later.
        pending = order.state is State.ACKED or (order.state is State.OPEN and order.intent.price is None)
        if recent and (order.unpriced or (pending and not order.cancels)):
            steps.keep_reading(order)


def _stand_in_for_the_reconciler(steps: Plan, lot: Lot) -> None:
    """An entry that is not settled may be a position with no stop, which cannot wait for another reconciler."""
    entry = lot.entry
    if entry.settled or entry.state in (State.HELD, State.SENT):
        return
    if entry.in_doubt:
        steps.keep_reading(entry)
    elif steps.due(entry.asked_at + steps.sight.poll_every_ms(covered=not lot.rests_without_a_stop)):
        steps.wants.append((Want.ORDER, entry.id))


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
