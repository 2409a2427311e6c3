"""A spot lot's exits.

Spot has no reduce-only, so one sale too many sells the customer's own coins; and an open order locks the coins that it
would sell. So a lot has one thing at the venue at a time: a stop, a stop paired with a target, or a sale. The next goes
only when the venue has confirmed that the last is over.
"""

from operator import attrgetter

from onceward_schemas.event import Dusted, Intent, Leg
from onceward_services.book.decide.checks import is_in_band
from onceward_services.book.decide.closing import Sale, awaits_a_fresh_read, close_for, next_sale, stop_is_back
from onceward_services.book.decide.context import Plan
from onceward_services.book.decide.exits import LONG_BACKOFF_MS, backed_off, cancel, next_attempt, plan_send
from onceward_services.book.decide.protection import FILL_PRICE_MS, emergency_close
from onceward_services.book.decide.targets import watch_targets
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book

PAIR_FAILURES = 3
"""Each try at adding the target takes the stop away for a moment, so there are few."""

BAND_MS = 5_000
"""How often the price is read while it keeps a replacement out of the venue's band."""


def plan_spot(plan: Plan, book: Book, lot: Lot) -> None:
    live = [order for order in lot.exits.values() if not order.settled]
    unresolved = [order for order in live if order.leg is Leg.CLOSE or order.state in (State.SENT, State.UNKNOWN)]
    if not lot.open or lot.is_dust:
        _wind_up(plan, lot, live)
    elif not lot.ending and (ending := emergency_close(plan, book, lot)):
        plan.events.append(ending)
    elif unresolved:
        for order in unresolved:
            if order.state is State.UNKNOWN:
                plan.read_back(order, order.state_at)
    # What we own is known only with the fee, which comes with the fill's price.
    elif not lot.entry.unpriced or plan.due(lot.entry.filled_at + FILL_PRICE_MS):
        _replace(plan, book, lot, live)
        if not lot.ending:
            watch_targets(plan, book, lot)


def _replace(plan: Plan, book: Book, lot: Lot, live: list[Order]) -> None:
    """Cancel whatever is at the venue and should not be. Once that has gone, send what should."""
    sale = _sale(plan, book, lot)
    if sale and lot.stop and plan.turn_to_exit(lot.id) is None:
        return  # The stop stands meanwhile.
    wanted = [close_for(plan, book, lot, sale)] if sale else _stops(plan, book, lot, live)
    missing = [intent for intent in wanted if not _is_there(intent, live)]
    in_the_way = len(live) > sum(len(_legs(intent)) for intent in wanted if _is_there(intent, live))
    if in_the_way:
        if _is_safe_to_cancel(plan, lot, live, sale):
            for order in live:
                cancel(plan, order)
    elif missing and (sale or backed_off(plan, book, lot.tries_at(Leg.STOP), urgent=True)):
        plan_send(plan, missing[0])


def _is_safe_to_cancel(plan: Plan, lot: Lot, live: list[Order], sale: Sale | None) -> bool:
    """A good stop is never cancelled for a replacement that the venue would refuse."""
    market = lot.market
    if any(order.cancels for order in live) or not any(order.leg is Leg.STOP and order.standing for order in live):
        return True
    needs_a_stop = not sale or market.round_down(lot.open - sale.quantity) > 0
    if market.active and not (needs_a_stop and market.lowest_sale):
        return True
    plan.wake(plan.context.now + BAND_MS)
    price = plan.price(market.key) if market.active else None
    return price is not None and is_in_band(lot.stop_price(), price, market)


def _wind_up(plan: Plan, lot: Lot, live: list[Order]) -> None:
    for order in live:
        if order.leg is not Leg.CLOSE:
            cancel(plan, order)
    if lot.open and not live and lot.entry.settled and not lot.entry.unpriced:
        plan.events.append(Dusted(lot=lot.id, quantity=lot.open))


def _sale(plan: Plan, book: Book, lot: Lot) -> Sale | None:
    sale = None if awaits_a_fresh_read(book) else next_sale(lot)
    return sale if sale and (not lot.tries_at(Leg.CLOSE).failures or stop_is_back(plan, book, lot)) else None


def _stops(plan: Plan, book: Book, lot: Lot, live: list[Order]) -> list[Intent]:
    """One, unless the venue takes no order as large as the lot. Only one of them can be sent in each plan."""
    index = lot.first_target
    tries = lot.tries_at(Leg.TARGET, index)
    worth_trying = not tries.failures or (
        tries.failures < PAIR_FAILURES and plan.due(tries.failed_at + LONG_BACKOFF_MS)
    )
    price = lot.target_price(index) if lot.terms.targets and not (lot.ending or lot.watched) else None
    stops = []
    for part, size in enumerate(lot.parts_of(lot.market.round_down(lot.open))):
        target = None
        if price and (worth_trying or any(o.leg is Leg.TARGET and o.intent.part == part for o in live)):
            target = next_attempt(plan, book, lot, Leg.TARGET, size, price, target=index, part=part)
        stops.append(next_attempt(plan, book, lot, Leg.STOP, size, lot.stop_price(), partner=target, part=part))
    return stops


def _legs(intent: Intent) -> list[Intent]:
    return [intent, intent.partner] if intent.partner else [intent]


def _is_there(wanted: Intent, live: list[Order]) -> bool:
    terms = attrgetter("leg", "target", "part", "quantity", "price")
    there = {terms(order.intent) for order in live if not order.cancels}
    return all(terms(leg) in there for leg in _legs(wanted))
