"""The planner: compares what should be at the venue with what is, and says what to do about the difference.

`make_plan` is pure. Placement applies its events and calls it again, until it has nothing more to say. So a first
stop, a retry and a repair after a crash are the same code: each is a stop that should be there and is not.
"""

from onceward_schemas.event import Leg, OutageReport, Oversold, Refiltered, Unknown
from onceward_schemas.message import ms
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market
from onceward_services.book.decide.alerts import Cause, causes_of_lot, plan_alerts
from onceward_services.book.decide.closing import next_sale, plan_closing
from onceward_services.book.decide.context import Plan, PlanContext, ReadRequest
from onceward_services.book.decide.home import lots_elsewhere, plan_search
from onceward_services.book.decide.protection import plan_protection
from onceward_services.book.decide.resting import expiry_of_held, plan_limit_entry
from onceward_services.book.decide.slots import crowded_pools
from onceward_services.book.decide.spot import plan_spot
from onceward_services.book.decide.targets import changes_to_watching
from onceward_services.book.decide.waiting import plan_waiting
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book

UNANSWERED_MS = 1_000
"""An entry or a close with no reply for this long is unknown, although its request is still open."""
STREAM_MS = 400


def make_plan(book: Book, context: PlanContext) -> Plan:
    plan = Plan(context)
    if book.abandoned:
        plan_waiting(plan, book, at_home=True)
    elif not context.has_key:
        _plan_account(plan, book, [], at_home=False)
    elif elsewhere := lots_elsewhere(book, context.home):
        _plan_account(plan, book, plan_search(plan, book, elsewhere), at_home=False)
    else:
        _plan_account(plan, book, _plan_lots(plan, book), at_home=True)
    return plan


def _plan_lots(plan: Plan, book: Book) -> list[Cause]:
    """Returns what to alert on."""
    context, lots = plan.context, book.lots()
    crowded = crowded_pools(book, lots, context.traits)
    if changes := changes_to_watching(book, lots, crowded):
        plan.events += changes
        return []
    causes: list[Cause] = []
    for lot in lots:
        version = book.signals[lot.id].version
        if market := _refiltered_market(context, lot):
            plan.events.append(Refiltered(lot=lot.id, market=market))
        elif context.at_rest.get(lot.id) != version:
            own = _plan_lot(Plan(context), book, lot)
            alerts = [*causes_of_lot(own, lot)]
            needs_nothing = not (own.events or own.reads or own.wake_at or alerts)
            if needs_nothing and _depends_on_nothing_else(book, lot):
                plan.at_rest[lot.id] = version
            plan.include(own)
            causes += alerts
            if crowded and plan.events:
                break  # The next lot must see which slots this one has taken.
    return causes


def _refiltered_market(context: PlanContext, lot: Lot) -> Market | None:
    """The lot's market, if the venue has changed its filters since the lot last took them."""
    markets, known = context.markets, lot.market
    market = markets.latest(known) if markets else None
    is_changed = market is not known and market != known
    return market if is_changed and lot.committed else None


def _plan_account(plan: Plan, book: Book, causes: list[Cause], *, at_home: bool) -> None:
    """Lots come first: a waiting signal is decided, and alerts are raised, only once they need nothing."""
    if not at_home:
        plan.events += filter(None, (expiry_of_held(plan, book, lot) for lot in book.lots()))
    if not plan.events:
        plan_waiting(plan, book, at_home=at_home)
    if not plan.events:
        plan_alerts(plan, book, causes)
        _plan_outage_report(plan, book)


def _plan_lot(plan: Plan, book: Book, lot: Lot) -> Plan:
    _plan_readings(plan, book, lot)
    if (quantity := lot.sold_too_much) > lot.oversold_told:
        size = Unit.of(lot.market).size_on_symbol(quantity)
        detail = f"The exits of signal {lot.id} closed {size} more than it held, from another lot or your own position."
        plan.events.append(Oversold(lot=lot.id, quantity=quantity, detail=detail))
    if not book.symbols[lot.market.key].listed:
        return plan
    plan_limit_entry(plan, book, lot)
    if lot.terms.traits.spot:
        plan_spot(plan, book, lot)
    else:
        plan_closing(plan, book, lot)
        plan_protection(plan, book, lot)
    return plan


def _depends_on_nothing_else(book: Book, lot: Lot) -> bool:
    """Only an event of its own can give it work. Any other lot may be waiting for its neighbours, or a snapshot."""
    if not lot.entry.settled or lot.stop is None or lot.ending or next_sale(lot):
        return False
    return book.symbols[lot.market.key].listed and all(order.settled or order.standing for order in lot.orders())


def _plan_readings(plan: Plan, book: Book, lot: Lot) -> None:
    """Call an unanswered order unknown, and read back those that have only been acknowledged."""
    for order in lot.orders():
        if _is_unanswered(order) and plan.due(order.sent_at + UNANSWERED_MS):
            detail = "The venue has not said what became of it. It will not be sent again; it is being looked up."
            plan.events.append(Unknown(client_id=order.id, reason=Reason.TIMEOUT, detail=detail))
        if order is lot.entry and not plan.context.has_reconciler:
            _stand_in_for_the_reconciler(plan, lot)
        # Some venues acknowledge a market order first, and fill it a moment later.
        is_pending = order.state is State.ACKED or (order.state is State.OPEN and order.intent.price is None)
        # After a while the reconciler's slower look-ups are enough.
        is_recent = plan.context.now < order.state_at + ms(plan.context.policy.protect_within_s)
        needs_its_price = order.unpriced and not (order is lot.entry and _awaits_the_stream(plan, lot))
        if is_recent and needs_its_price and order is lot.entry and book.can_wait_for_the_price(lot):
            plan.keep_reading(order, ReadRequest.FILL_PRICE)
        elif is_recent and (needs_its_price or (is_pending and not order.cancels)):
            plan.keep_reading(order)


def _awaits_the_stream(plan: Plan, lot: Lot) -> bool:
    """A trusted stream has a moment to give the entry's price, which saves a read.

    It confirms no stop: it would tell of one that the venue accepts and then loses, just as the reply does.
    """
    is_expected = plan.context.stream == "trusted" and plan.context.has_reconciler and lot.may_be_priced_by_a_stream
    return is_expected and not plan.due(lot.entry.state_at + STREAM_MS)


def _is_unanswered(order: Order) -> bool:
    """An entry or a close with no reply, or a market order with no fill, that has yet to be called unknown."""
    if order.leg not in (Leg.ENTRY, Leg.CLOSE) or order.reason:
        return False
    return order.state is State.SENT or (order.in_doubt and order.intent.price is None and not order.filled)


def _stand_in_for_the_reconciler(plan: Plan, lot: Lot) -> None:
    """An entry that is not settled may be a position with no stop, which cannot wait for another reconciler."""
    entry = lot.entry
    if entry.settled or entry.state in (State.HELD, State.SENT):
        return
    if entry.in_doubt:
        plan.keep_reading(entry)
    elif plan.due(entry.asked_at + plan.context.poll_every_ms(covered=not lot.rests_without_a_stop)):
        plan.reads.append((ReadRequest.ORDER, entry.id))


def _plan_outage_report(plan: Plan, book: Book) -> None:
    """The report waits for the orders that close the gap, and for what comes of them, but not for ever."""
    outage = book.outage
    if outage is None or outage.until is None:
        return
    repairing = any(map(_is_being_repaired, book.lots()))
    if not repairing or plan.due(outage.until + 2 * ms(plan.context.policy.protect_within_s)):
        plan.events.append(
            OutageReport(
                cause=outage.cause,
                detail=outage.detail,
                since=outage.since,
                until=outage.until,
                differences=tuple(outage.differences),
                orders=tuple(outage.orders),
                cancels=tuple(outage.cancels),
                manage_only=outage.manage_only,
                repairs=tuple(outage.repairs),
            )
        )


def _is_being_repaired(lot: Lot) -> bool:
    """A stop that is being replaced is cancelled only once the new one stands."""
    if lot.bare or (lot.ending and lot.open):
        return True
    if lot.entry.cancels and not lot.entry.settled:
        return True
    exits = [order for order in lot.exits.values() if not order.settled]
    places = {(order.leg, order.intent.target, order.intent.part) for order in exits}
    return len(places) < len(exits) or not all(order.standing for order in exits)
