"""`onceward adopt`: part of a foreign position becomes a lot, with no entry sent."""

from decimal import Decimal

from onceward_schemas.event import Adopted, Doubted, Event, Intent, Leg, Noted, Terms
from onceward_schemas.message import plain
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import FRESH_MS, Deny, Plan, PositionCheck, Wait
from onceward_services.book.decide.entry import current_position_check, dollars_per, market_for, price_of
from onceward_services.book.decide.merging import fit_targets
from onceward_services.book.decide.slots import check_slots
from onceward_services.book.model.ids import client_id, first_stop_id
from onceward_services.book.model.lot import stop_at
from onceward_services.book.model.state import Book, SignalState


def check_adoptable(plan: Plan, book: Book, signal_state: SignalState) -> None:
    """What can be decided without the venue. A halt does not stand in the way, since nothing is bought."""
    if plan.context.traits.own_trade:
        raise Deny(Reason.UNSUPPORTED, "On this venue a trade that onceward did not open cannot be adopted.")
    for lot in book.lots(signal_state.symbol):
        if order := next(filter(lot.awaits_word_on, lot.orders()), None):
            detail = f"The {order.leg} of signal {lot.id} on this symbol is unknown, so what is foreign is not certain."
            raise Deny(Reason.UNKNOWN_ORDER, detail)


def decide_adoption(plan: Plan, book: Book, signal_state: SignalState) -> list[Event]:
    context, signal = plan.context, signal_state.signal
    side, level = signal.side, signal.stop_loss
    assert side is not None and level is not None
    markets, market = market_for(plan, signal_state)
    checks.check_venue(signal, market, context.traits)
    check = _position_check(plan, book, market)
    if check.position != book.expected(market.key):
        return [Doubted(symbol=market.key)]
    price = price_of(plan, market)
    quantity, stop = _size(book, signal_state, market, price), stop_at(level, side, price, market)
    checks.check_stop(stop, level, side, price, market)
    checks.check_liquidation(stop, side, check.liquidation_prices.get(side))
    checks.check_size(quantity, quantity, price, stop, market)
    targets, merged = fit_targets(signal.take_profit, side, quantity, price, market)
    checks.check_targets(targets, side, quantity, price, price, market)
    check_slots(book, market, context.traits, has_target=bool(targets))
    entry_id = client_id(context.prefix, signal_state, "entry", 0)
    terms = Terms(
        market=market,
        traits=context.traits,
        hedged=bool(book.hedged),
        reference_price=price,
        stop=level,
        targets=targets,
        break_even=context.policy.break_even,
        first_stop_id=first_stop_id(entry_id),
        first_stop_deadline=context.now,
        position_read_at=check.at,
        dollar_rate=dollars_per(plan, markets, market.quote),
        home=context.home,
        isolated=side in check.isolated,
    )
    entry = Intent(
        client_id=entry_id,
        lot=signal.id,
        leg=Leg.ENTRY,
        side=side,
        quantity=quantity,
        deadline=context.now,
        terms=terms,
    )
    note = f"Adopted with the market at {plain(price)}, which counts as its price. {merged or ''}".strip()
    return [Noted(signal_id=signal.id, detail=note), Adopted(lot=signal.id, entry=entry)]


def _position_check(plan: Plan, book: Book, market: Market) -> PositionCheck:
    """Unlike an entry, an adoption never goes by the last sweep."""
    if (check := current_position_check(plan, book, market.key)) is not None:
        if check.position is not None:
            return check
        plan.wake(plan.context.now + FRESH_MS)
    raise Wait(Reason.VENUE_UNREACHABLE, "The account's position could not be read.")


def _size(book: Book, signal_state: SignalState, market: Market, price: Decimal) -> Decimal:
    signal = signal_state.signal
    assert signal.side is not None
    foreign = book.foreign(market.key).of(signal.side)
    if foreign <= 0:
        raise Deny(Reason.NOTHING_TO_ADOPT, f"The account holds no {signal.side} on {market.symbol} that is not ours.")
    quantity = market.round_down(foreign if signal.amount is None else market.quantity_of(signal.amount, price))
    if quantity > foreign:
        held = Unit.of(market).size(foreign)
        raise Deny(Reason.NOTHING_TO_ADOPT, f"Only {held} of the {signal.side} on {market.symbol} is not ours.")
    return quantity
