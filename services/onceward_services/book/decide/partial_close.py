"""A close of part of a position. Its size is fixed once, from the oldest lots, when nothing else can change it."""

from decimal import Decimal

from onceward_schemas.event import Cut, Event, Leg
from onceward_schemas.message import ms, plain
from onceward_schemas.result import Reason
from onceward_schemas.signal import Action, Signal
from onceward_schemas.units import Unit, coins
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import Deny, Plan, Wait
from onceward_services.book.decide.entry import price_of
from onceward_services.book.decide.limits import is_crowded
from onceward_services.book.decide.receive import nothing_to_close
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.reach import lots_before
from onceward_services.book.model.state import Book, SignalState

CROWD_OF_CLOSES = "Earlier closes of this position were still under way."


def decide_partial_close(plan: Plan, book: Book, signal_state: SignalState) -> list[Event]:
    lots = [
        lot
        for lot in lots_before(book, signal_state.routed, signal_state.signal.side)
        if not (lot.ending or lot.is_dust)
    ]
    if any(lot.awaits_word_on(lot.entry) or lot.is_on_its_way for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    if any(is_crowded(book, lot, Action.CLOSE) for lot in lots):
        raise Wait(Reason.CLOSE_PENDING, CROWD_OF_CLOSES)
    # A target, or the stop of one lot among several, may have filled unseen. A share of the old size would be too much.
    legs = (Leg.TARGET, Leg.STOP) if len(lots) > 1 else (Leg.TARGET,)
    exits = [order for lot in lots for order in lot.exits.values() if order.leg in legs and not order.settled]
    seen = [plan.read_back(order, signal_state.received_at) for order in exits]
    if not all(seen) and not plan.due(signal_state.received_at + ms(plan.context.policy.max_signal_age_s)):
        raise Wait(Reason.VENUE_UNREACHABLE, "The stops and targets of the position could not be read.")
    free = {lot.id: lot.market.round_down(lot.open) - sum(lot.left_of_cuts().values()) for lot in lots}
    total = sum(free.values(), ZERO)
    if total <= 0:
        return [nothing_to_close(book, signal_state.routed)]
    market, left = lots[0].market, _size(signal_state.signal, lots[0], total)
    cuts: list[Event] = []
    for lot in lots:
        quantity = min(left, free[lot.id])
        if quantity > 0 and free[lot.id] - quantity < market.min_quantity:
            quantity = free[lot.id]  # What would be left is too small for a stop.
        if quantity > 0 and quantity >= market.min_quantity:
            if lot.terms.traits.spot:
                _check_spot_cut(plan, lot, quantity, market.round_down(free[lot.id] - quantity))
            cuts.append(Cut(lot=lot.id, signal_id=signal_state.id, quantity=quantity))
            left -= quantity
    return cuts or [nothing_to_close(book, signal_state.routed)]


def _size(signal: Signal, oldest: Lot, total: Decimal) -> Decimal:
    """An amount is the sender's, so it is scaled as the lot's own size was."""
    market = oldest.market
    if signal.amount is None:
        size, asked = total * signal.percent / 100, f"{plain(signal.percent)}% of {Unit.of(market).size(total)}"
    else:
        amount = signal.amount * oldest.terms.multiplier
        size = min(total, market.quantity_of(amount, oldest.price))
        asked = f"An amount of {coins(amount, market.symbol)}"
    if (size := market.round_down(size)) < max(market.step, market.min_quantity):
        raise Deny(Reason.BELOW_MINIMUM, f"{asked} is below the venue's minimum.")
    return size


def _check_spot_cut(plan: Plan, lot: Lot, sold: Decimal, kept: Decimal) -> None:
    """The stop is cancelled for the sale, so the venue must take a new one for what is kept."""
    checks.check_cut(sold, kept, lot.stop_price(), lot.market)
    if kept and lot.market.lowest_sale:
        checks.check_band(lot.stop_price(), price_of(plan, lot.market), lot.market)
