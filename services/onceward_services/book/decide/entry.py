"""From an open signal to its intent: the market, the size, the checks and the terms, all fixed once."""

from contextlib import suppress
from decimal import Decimal

from onceward_schemas.event import Event, Intent, Leg, Noted, Terms
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side, Signal
from onceward_schemas.venue import Market
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import Deny, Plan, PositionCheck, ReadAhead, ReadRequest, Wait
from onceward_services.book.decide.early import goes_first
from onceward_services.book.decide.exclusive import is_exclusive
from onceward_services.book.decide.margin import isolated_leverage
from onceward_services.book.decide.merging import fit_targets
from onceward_services.book.decide.slots import check_slots
from onceward_services.book.model.ids import client_id, first_stop_id
from onceward_services.book.model.lot import stop_at, to_tick
from onceward_services.book.model.markets import DOLLARS, LISTING_MS, Markets
from onceward_services.book.model.state import Book, SignalState

NEAR_STOP = Decimal("0.005")
"""With the stop nearer than this part of the price, a second's move changes the risk too much."""


class _NeedsTheVenue(Exception):
    """What was read ahead will not do for this entry."""


def entry_for(plan: Plan, book: Book, signal_state: SignalState, position_read_at: Millis) -> list[Event]:
    """The entry's intent, last. Raises `Deny`, or `Wait` for a reading that it has asked for."""
    if _may_use_what_was_read_ahead(plan, book, signal_state):
        with suppress(Deny, _NeedsTheVenue):  # Only the present price and equity can deny a signal.
            return _entry_for(plan, book, signal_state, position_read_at, ahead=plan.context.readings.ahead)
    return _entry_for(plan, book, signal_state, position_read_at, ahead=None)


def _may_use_what_was_read_ahead(plan: Plan, book: Book, signal_state: SignalState) -> bool:
    """Not for a limit entry, nor where the signal is to be held against the price of this moment."""
    signal = signal_state.signal
    is_price_checked = signal.signal_price and plan.context.policy.max_price_move_percent
    return is_exclusive(plan.context, book) and not (signal.price or is_price_checked or signal_state.refusals)


def _entry_for(
    plan: Plan, book: Book, signal_state: SignalState, position_read_at: Millis, ahead: ReadAhead | None
) -> list[Event]:
    context, signal, policy = plan.context, signal_state.signal, plan.context.policy
    side, level = signal.side, signal.stop_loss or signal.trailing_stop or policy.default_stop_loss
    assert side is not None and level is not None
    markets, market = market_for(plan, signal_state)
    traits = context.traits
    checks.check_venue(signal, market, traits)
    # Asked for before the price, so that the requests travel together.
    leverage = isolated_leverage(plan, signal_state)
    equity = _equity(plan, signal_state, market, ahead)
    mark = price_of(plan, market, ahead)
    limit = signal.price and to_tick(signal.price, market, up=side is Side.SHORT)
    # A limit beyond the market fills at the market.
    better = min if side is Side.LONG else max
    price = mark if limit is None else better(limit, mark)

    checks.check_prices(signal, limit, mark, market, policy)
    stop = stop_at(level, side, price, market)
    checks.check_stop(stop, level, side, price, market)
    if ahead and abs(price - stop) < price * NEAR_STOP:
        raise _NeedsTheVenue
    quantity = _size(plan, signal_state, market, price, stop, equity)
    sellable = market.round_down(quantity * (1 - traits.base_fee_rate))
    checks.check_size(quantity, sellable, price, stop, market)
    targets, merged = fit_targets(signal.take_profit, side, sellable, price, market)
    checks.check_targets(targets, side, sellable, price, price, market)
    rate = dollars_per(plan, markets, market.quote, ahead)
    checks.check_limits(book, market, side, quantity, price, rate, policy, context.now)
    check_slots(book, market, traits, has_target=bool(signal.take_profit))
    attached = traits.attaches_stop == "always" or (traits.attaches_stop == "market" and limit is None)
    scope = signal_state.routed.scope
    stop_first = not attached and goes_first(context, book, scope, market, side, is_limit=limit is not None)
    if limit is not None and not (stop_first or traits.own_trade):
        checks.check_polling(context)
    if leverage is None:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's leverage could not be read.")
    checks.check_leverage(stop, side, price, leverage, market)

    entry_id = client_id(context.prefix, signal_state, "entry", len(signal_state.refusals))
    terms = Terms(
        market=market,
        traits=traits,
        hedged=bool(book.hedged),
        reference_price=price,
        stop=level,
        targets=targets,
        break_even=policy.break_even if signal.break_even is None else signal.break_even,
        cancel_at=context.now + ms(signal.expires_in_s) if signal.expires_in_s else None,
        attached_stop=stop if attached else None,
        stop_first=stop_first,
        first_stop_id=first_stop_id(entry_id),
        first_stop_deadline=plan.deadline + ms(policy.request_timeout_s),
        position_read_at=position_read_at,
        dollar_rate=rate,
        home=context.home,
        trail=signal.trailing_stop,
        multiplier=policy.multiplier_for(signal.strategy),
        isolated=policy.margin_mode == "isolated",
    )
    intent = Intent(
        client_id=entry_id,
        lot=signal_state.id,
        leg=Leg.ENTRY,
        side=side,
        quantity=quantity,
        price=limit,
        deadline=plan.deadline,
        terms=terms,
    )
    return [Noted(signal_id=signal.id, detail=merged), intent] if merged else [intent]


def market_for(plan: Plan, signal_state: SignalState) -> tuple[Markets, Market]:
    markets = _markets(plan, signal_state)
    return markets, _market(markets, signal_state)


def _markets(plan: Plan, signal_state: SignalState) -> Markets:
    markets = plan.context.markets
    tradable = markets and (market := markets.get(signal_state.symbol)) and market.active
    if markets is None or (not tradable and markets.read_at < signal_state.received_at - LISTING_MS):
        plan.reads.append((ReadRequest.MARKETS, ""))
        raise Wait(Reason.VENUE_UNREACHABLE, "The venue's markets could not be read.")
    return markets


def _market(markets: Markets, signal_state: SignalState) -> Market:
    spelling = signal_state.signal.symbol
    match markets.matching(signal_state.symbol, spelling):
        case []:
            raise Deny(Reason.UNKNOWN_SYMBOL, f"{spelling} is not among this account's markets.")
        case [market] if market.active:
            return market
        case [market]:
            raise Deny(Reason.MARKET_CLOSED, f"{market.symbol} is not trading.")
        case several:
            names = " or ".join(market.symbol for market in several)
            raise Deny(Reason.AMBIGUOUS_SYMBOL, f"{spelling} could mean {names}. Write one of those.")


def price_of(plan: Plan, market: Market, ahead: ReadAhead | None = None) -> Decimal:
    if ahead and not plan.context.readings.price(market.key) and (price := ahead.price(market.key)):
        return price
    if (price := plan.price(market.key)) is None:
        raise Wait(Reason.VENUE_UNREACHABLE, f"The price of {market.symbol} could not be read.")
    return price


def current_position_check(plan: Plan, book: Book, symbol: str) -> PositionCheck | None:
    """One that is no older than the book's last change to the symbol. None: it has been asked for."""
    check, symbol_state = plan.context.readings.position_check(symbol), book.symbols.get(symbol)
    if check is None or (symbol_state and check.basis < symbol_state.changed):
        plan.reads.append((ReadRequest.POSITION, symbol))
        return None
    return check


def dollars_per(plan: Plan, markets: Markets, asset: str, ahead: ReadAhead | None = None) -> Decimal:
    """Limits are in dollars, or a limit of 10,000 would let 10,000 BTC of ETH/BTC through."""
    if asset in DOLLARS:
        return Decimal(1)
    if (found := markets.dollar_rate(asset)) is None:
        raise Deny(Reason.MAX_ORDER_NOTIONAL, f"No market prices {asset} in dollars, so no limit could be checked.")
    price = price_of(plan, found[0], ahead)
    return 1 / price if found[1] else price


def is_sized_by_equity(signal: Signal) -> bool:
    return signal.amount is None and signal.notional is None


def _equity(plan: Plan, signal_state: SignalState, market: Market, ahead: ReadAhead | None) -> Decimal | None:
    """None: it is not needed, or has been asked for."""
    if signal_state.refusals or not is_sized_by_equity(signal_state.signal):
        return None
    if (equity := plan.context.readings.equity(market.key)) is None and ahead:
        equity = ahead.equity(market)
    if equity is None:
        plan.reads.append((ReadRequest.EQUITY, market.key))
    return equity


def _size(
    plan: Plan, signal_state: SignalState, market: Market, price: Decimal, stop: Decimal, equity: Decimal | None
) -> Decimal:
    signal = signal_state.signal
    if signal_state.refusals:
        return market.round_down(signal_state.refusals[-1][0].quantity)  # Another attempt is never a larger one.
    multiplier = plan.context.policy.multiplier_for(signal.strategy)
    if signal.amount is not None:
        return market.round_down(market.quantity_of(signal.amount * multiplier, price))
    one_contract = market.notional_of(Decimal(1), price)
    if signal.notional is not None:
        return market.round_down(signal.notional * multiplier / one_contract)
    if equity is None:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's equity could not be read.")
    if signal.equity_percent is not None:
        return market.round_down(equity * signal.equity_percent * multiplier / (100 * one_contract))
    assert signal.risk_percent is not None
    return market.round_down(
        equity * signal.risk_percent * multiplier * price / (100 * one_contract * abs(price - stop))
    )
