"""Reasons not to send an entry. Each raises `Deny`. No limit is ever asked about a stop or a close."""

from decimal import Decimal

from onceward_schemas.message import DAY_MS, Millis, plain
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.signal import Level, Side, Signal, Target
from onceward_schemas.symbols import symbol_key
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market, Traits
from onceward_services.book.decide.context import Deny, PlanContext
from onceward_services.book.fold.watermarks import is_superseded
from onceward_services.book.model.lot import FARTHEST_STOP, is_past_liquidation, target_at, target_sizes, to_tick
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.reach import owner_of
from onceward_services.book.model.state import Book, SignalState, is_from_the_future

BAND_MARGIN = Decimal("0.01")
"""A band lies around the venue's average of the last few minutes, and we know only the last price."""

MAINTENANCE_MARGIN = Decimal("0.005")
"""Of a small position in a large coin. Where it is more, the liquidation price that the venue names will alert."""


def check_signal(book: Book, signal_state: SignalState, policy: Policy) -> None:
    """What can be decided without the venue."""
    routed, signal = signal_state.routed, signal_state.signal
    assert signal.side is not None
    if is_from_the_future(routed):
        ahead = (signal.created_at - routed.appended_at) / 1000
        raise Deny(Reason.FROM_THE_FUTURE, f"`created_at` is {ahead:.0f} s ahead. Check the sender's clock and zone.")
    if is_superseded(book, signal_state):
        raise Deny(Reason.SUPERSEDED, f"A later signal has closed, cancelled or reversed the {signal.side} side.")
    if not policy.multiplier_for(signal.strategy):
        raise Deny(Reason.STRATEGY_LEFT_OUT, f"This account's `size_multipliers` leave out strategy {signal.strategy}.")
    if book.objection and book.synced:  # After a restart the key may be another, so the resync has its say first.
        raise Deny(Reason.BAD_KEY, book.objection)
    if restriction := book.restriction:
        raise Deny(restriction.reason, f"{restriction.detail} To trade again: onceward resume --account {book.account}")
    if policy.allowed_symbols is not None and signal_state.symbol not in map(symbol_key, policy.allowed_symbols):
        raise Deny(Reason.SYMBOL_NOT_ALLOWED, f"{signal.symbol} is not in this account's `allowed_symbols`.")
    if not (signal.stop_loss or signal.trailing_stop or policy.default_stop_loss):
        raise Deny(Reason.NO_STOP, "The signal has no `stop_loss`, and the account no `default_stop_loss`.")


def check_other_strategies(book: Book, signal_state: SignalState) -> None:
    """In one-way mode the two sides net."""
    assert signal_state.signal.side is not None
    other = signal_state.signal.side.opposite
    for lot in book.lots_apart_from(signal_state.routed.scope, signal_state.symbol, other) if not book.hedged else ():
        if not (lot.ending or (lot.withdrawn and not lot.open)):
            detail = (
                f"In one-way mode the entry would close the {other} of {owner_of(book, lot)}, from signal {lot.id}."
            )
            raise Deny(Reason.OTHER_STRATEGY, detail)


def check_foreign(book: Book, signal_state: SignalState) -> None:
    assert signal_state.signal.side is not None
    other = signal_state.signal.side.opposite
    if not book.hedged and (size := book.foreign(signal_state.symbol).of(other)) > 0:
        held = book.unit(signal_state.symbol).size(size)
        raise Deny(Reason.FOREIGN_POSITION, f"The entry would close a {other} of {held} that is not ours.")


def check_venue(signal: Signal, market: Market, traits: Traits) -> None:
    """What this kind of venue cannot do at all."""
    if traits.spot and signal.side is Side.SHORT:
        raise Deny(Reason.UNSUPPORTED, "A spot account cannot hold a short.")
    if not market.takes_stops:
        raise Deny(Reason.STOP_ILLEGAL, f"The venue takes no stop-market order on {market.symbol}.")
    if signal.trailing_stop and traits.spot:
        raise Deny(
            Reason.UNSUPPORTED, "On spot a stop is cancelled before each move, so `trailing_stop` is not offered."
        )
    if signal.trailing_stop and signal.trailing_stop.in_pips and not market.pip:
        raise Deny(Reason.STOP_ILLEGAL, f"{market.symbol} is not quoted in pips.")
    check_kinds_of_targets(signal.take_profit, market, traits)


def check_kinds_of_targets(targets: tuple[Target, ...], market: Market, traits: Traits) -> None:
    if traits.spot and targets and not market.oco:
        detail = (
            f"{market.symbol} has no one-cancels-other order, so a target would take the coins that the stop needs."
        )
        raise Deny(Reason.TARGET_ILLEGAL, detail)
    if traits.one_target and targets and targets[0].percent != 100:
        raise Deny(Reason.TARGET_ILLEGAL, "On this venue a lot can have only one target, for the whole of it.")
    if not market.pip and any(target.level.in_pips for target in targets):
        raise Deny(Reason.TARGET_ILLEGAL, f"{market.symbol} is not quoted in pips.")


def check_prices(signal: Signal, limit: Decimal | None, mark: Decimal, market: Market, policy: Policy) -> None:
    if limit is not None and not _is_quotable(limit, market):
        raise Deny(Reason.PRICE_ILLEGAL, f"The venue takes no order on {market.symbol} at {plain(limit)}.")
    if signal.signal_price and policy.max_price_move_percent:
        moved = abs(mark - signal.signal_price) * 100 / signal.signal_price
        if moved > policy.max_price_move_percent:
            raise Deny(Reason.PRICE_MOVED, f"The price is {plain(mark)}, {moved:.2f}% from the signal's.")


def check_stop(stop: Decimal, level: Level, side: Side, price: Decimal, market: Market) -> None:
    if level.in_pips and not market.pip:
        raise Deny(Reason.STOP_ILLEGAL, f"{market.symbol} is not quoted in pips.")
    # Before the side: 2 on a short is not so much a stop below the market as a missing percent sign.
    if not level.relative and abs(stop - price) > price * FARTHEST_STOP:
        hint = f' For a distance, write "{plain(level.value)}%".' if level.value < 100 else ""
        raise Deny(Reason.STOP_TOO_FAR, f"The stop at {plain(level.value)} is over 50% from {plain(price)}.{hint}")
    check_side_of_stop(stop, side, price)
    if not _is_quotable(stop, market):
        raise Deny(Reason.STOP_ILLEGAL, f"The venue takes no stop on {market.symbol} at {plain(stop)}.")
    check_band(stop, price, market)


def check_side_of_stop(stop: Decimal, side: Side, price: Decimal) -> None:
    if (price - stop) * side.sign <= 0:
        where = "below" if side is Side.LONG else "above"
        raise Deny(Reason.STOP_WRONG_SIDE, f"A {side}'s stop must be {where} {plain(price)}, not at {plain(stop)}.")


def check_band(stop: Decimal, price: Decimal, market: Market) -> None:
    if not is_in_band(stop, price, market):
        detail = f"With the price at {plain(price)}, the venue takes no new stop as far away as {plain(stop)}."
        raise Deny(Reason.STOP_ILLEGAL, detail)


def is_in_band(level: Decimal, price: Decimal, market: Market) -> bool:
    too_low = market.lowest_sale and level < price * market.lowest_sale * (1 + BAND_MARGIN)
    too_high = market.highest_sale and level > price * market.highest_sale * (1 - BAND_MARGIN)
    return not (too_low or too_high)


def check_leverage(stop: Decimal, side: Side, price: Decimal, leverage: Decimal, market: Market) -> None:
    """On isolated margin the position is liquidated once it has lost all but its maintenance margin."""
    if leverage:
        distance = max(1 / leverage - MAINTENANCE_MARGIN, 1 / (2 * leverage))
        check_liquidation(stop, side, to_tick(price * (1 - side.sign * distance), market, up=side is Side.LONG))


def check_liquidation(stop: Decimal, side: Side, liquidation: Decimal | None) -> None:
    if is_past_liquidation(stop, side, liquidation):
        assert liquidation is not None
        detail = (
            f"The venue would liquidate the position at about {plain(liquidation)}, before the stop at {plain(stop)}."
        )
        raise Deny(Reason.STOP_PAST_LIQUIDATION, f"{detail} Lower the leverage, or tighten the stop.")


def check_polling(context: PlanContext) -> None:
    """For a limit entry whose fill will have no stop until we see it."""
    if not context.can_poll_another:
        detail = "The venue's rate limit has no room to watch another resting entry that has no stop."
        raise Deny(Reason.RATE_LIMIT, detail)


def check_size(quantity: Decimal, sellable: Decimal, price: Decimal, stop: Decimal, market: Market) -> None:
    if not is_large_enough(quantity, price, market):
        raise Deny(Reason.BELOW_MINIMUM, f"Rounded down, the order is {_too_small(quantity, price, market)}.")
    if not is_large_enough(sellable, stop, market):
        raise Deny(Reason.STOP_ILLEGAL, f"At its price, the stop would be {_too_small(sellable, stop, market)}.")


def check_cut(sold: Decimal, kept: Decimal, stop: Decimal, market: Market) -> None:
    """On spot, a partial close must be a legal sale, and leave enough for a stop."""
    for part in (sold, kept):
        if part and not is_large_enough(part, stop, market):
            raise Deny(Reason.BELOW_MINIMUM, f"It would split the lot into a part of {_too_small(part, stop, market)}.")


def check_targets(
    targets: tuple[Target, ...], side: Side, quantity: Decimal, fill: Decimal, price: Decimal, market: Market
) -> None:
    """A distance counts from `fill`. `price` is the market's."""
    for target, size in zip(targets, target_sizes(targets, quantity, market), strict=True):
        at = target_at(target.level, side, fill, market)
        if (at - price) * side.sign <= 0:
            where = "above" if side is Side.LONG else "below"
            raise Deny(
                Reason.TARGET_WRONG_SIDE, f"A {side}'s target must be {where} {plain(price)}, not at {plain(at)}."
            )
        if not (_is_quotable(at, market) and is_in_band(at, price, market)):
            raise Deny(Reason.TARGET_ILLEGAL, f"The venue takes no target on {market.symbol} at {plain(at)}.")
        if not is_large_enough(size, at, market):
            raise Deny(Reason.TARGET_ILLEGAL, f"The target at {plain(at)} would be {_too_small(size, at, market)}.")


def check_limits(
    book: Book,
    market: Market,
    side: Side,
    quantity: Decimal,
    price: Decimal,
    rate: Decimal,
    policy: Policy,
    now: Millis,
) -> None:
    """`rate` is dollars per unit of the quote currency."""
    worth = market.notional_of(quantity, price) * rate
    if (limit := policy.max_order_notional) and worth > limit:
        raise Deny(Reason.MAX_ORDER_NOTIONAL, f"The order is worth {worth:.2f}; the limit is {plain(limit)}.")
    if market.max_quantity and quantity > market.max_quantity:
        largest = Unit.of(market).size(market.max_quantity)
        raise Deny(Reason.ABOVE_MAXIMUM, f"The venue takes at most {largest} in one order.")
    if limit := policy.max_position_notional:
        held = sum(lot.committed for lot in book.lots(market.key, side)) + book.foreign(market.key).of(side)
        if (total := worth + market.notional_of(held, price) * rate) > limit:
            raise Deny(
                Reason.MAX_POSITION_NOTIONAL, f"The position would be worth {total:.2f}; the limit is {plain(limit)}."
            )
    if (most := policy.max_open_lots) and sum(lot.committed > 0 and not lot.is_dust for lot in book.lots()) >= most:
        raise Deny(Reason.MAX_OPEN_LOTS, f"The account is at its limit of {most} open lots.")
    if (most := policy.max_entries_per_minute) and sum(at > now - 60_000 for at in book.entered_at) >= most:
        raise Deny(Reason.MAX_ENTRIES_PER_MINUTE, f"The account has sent its {most} entries in the last minute.")
    if (
        (limit := policy.max_daily_loss)
        and book.day >= now // DAY_MS
        and (lost := -sum(book.realised.values(), ZERO)) >= limit
    ):
        raise Deny(
            Reason.MAX_DAILY_LOSS, f"The account has lost {lost:.2f} since 00:00 UTC; the limit is {plain(limit)}."
        )


def _is_quotable(price: Decimal, market: Market) -> bool:
    return price > 0 and price >= market.min_price and (not market.max_price or price <= market.max_price)


def is_large_enough(quantity: Decimal, price: Decimal, market: Market) -> bool:
    return (
        quantity > 0 and quantity >= market.min_quantity and market.notional_of(quantity, price) >= market.min_notional
    )


def _too_small(quantity: Decimal, price: Decimal, market: Market) -> str:
    unit = Unit.of(market)
    least = f"{unit.size(max(market.min_quantity, market.step))}, worth {plain(market.min_notional)}"
    worth = market.notional_of(quantity, price)
    return f"{unit.size(quantity)}, worth {worth:.2f}; the venue's minimum is {least}"
