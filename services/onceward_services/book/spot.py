"""A spot lot's exits.

Spot has no reduce-only, so one sale too many sells the customer's own coins; and an open order locks the coins that it
would sell. So a lot has one thing at the venue at a time: a stop, a stop paired with a target, or a sale. The next goes
only when the venue has confirmed that the last is over.
"""

from onceward_schemas.event import Dusted, Intent, Leg
from onceward_services.book.closing import next_sale, plan_entry_cancel
from onceward_services.book.exits import LONG_BACKOFF_MS, backed_off, cancel, next_attempt, send
from onceward_services.book.lot import Lot, target_at
from onceward_services.book.order import Order, State
from onceward_services.book.protection import PRICE_MS, give_up
from onceward_services.book.sight import Plan
from onceward_services.book.state import Book

PAIR_FAILURES = 3
"""Each try at adding the target takes the stop away for a moment, so there are few."""


def plan_spot(steps: Plan, book: Book, lot: Lot) -> None:
    plan_entry_cancel(steps, book, lot)
    live = [order for order in lot.exits.values() if not order.settled]
    if not lot.open or lot.is_dust:
        _wind_up(steps, lot, live)
    elif not lot.ending and (ending := give_up(steps, book, lot)):
        steps.events.append(ending)
    elif unresolved := [
        order for order in live if order.leg is Leg.CLOSE or order.state in (State.SENT, State.UNKNOWN)
    ]:
        for order in unresolved:
            if order.state is State.UNKNOWN:
                steps.read_back(order, order.state_at)
    # What we own is known only with the fee, which comes with the fill's price.
    elif not lot.entry.unpriced or steps.due(lot.entry.filled_at + PRICE_MS):
        wanted = _sale(steps, book, lot) or _stop(steps, book, lot, live)
        if wanted.leg is Leg.CLOSE and lot.stop and steps.turn_of(lot.id) is None:
            return  # The stop stands meanwhile.
        if live and not _is_there(wanted, live):
            for order in live:
                cancel(steps, order)
        elif not live and (wanted.leg is Leg.CLOSE or backed_off(steps, book, lot.tries_at("stop"), urgent=True)):
            send(steps, wanted)


def _wind_up(steps: Plan, lot: Lot, live: list[Order]) -> None:
    for order in live:
        if order.leg is not Leg.CLOSE:
            cancel(steps, order)
    if lot.open and not live and lot.entry.settled and not lot.entry.unpriced:
        steps.events.append(Dusted(lot=lot.id, quantity=lot.open))


def _sale(steps: Plan, book: Book, lot: Lot) -> Intent | None:
    """After a sale has failed the stop comes back, before the next one is tried."""
    sale, tries = next_sale(lot), lot.tries_at("close")
    if sale is None:
        return None
    stop_tried_at = max([lot.tries_at("stop").failed_at, *(order.sent_at for order in lot.legs(Leg.STOP))])
    if tries.failures and not (stop_tried_at >= tries.failed_at and backed_off(steps, book, tries, urgent=False)):
        return None
    quantity = lot.market.round_down(sale.quantity)
    return next_attempt(steps, book, lot, Leg.CLOSE, quantity, signal_id=sale.signal_id, target=sale.target)


def _stop(steps: Plan, book: Book, lot: Lot, live: list[Order]) -> Intent:
    quantity, tries, target = lot.market.round_down(lot.open), lot.tries_at("target0"), None
    worth_trying = not tries.failures or (
        tries.failures < PAIR_FAILURES and steps.due(tries.failed_at + LONG_BACKOFF_MS)
    )
    if lot.terms.targets and not lot.ending and (worth_trying or any(order.leg is Leg.TARGET for order in live)):
        price = target_at(lot.terms.targets[0].level, lot.side, lot.price, lot.market)
        target = next_attempt(steps, book, lot, Leg.TARGET, quantity, price, target=0)
    return next_attempt(steps, book, lot, Leg.STOP, quantity, lot.stop_price(), partner=target)


def _is_there(wanted: Intent, live: list[Order]) -> bool:
    legs = {(intent.leg, intent.quantity, intent.price) for intent in (wanted, wanted.partner) if intent}
    there = {(order.leg, order.intent.quantity, order.intent.price) for order in live}
    return legs == there and not any(order.cancels for order in live)
