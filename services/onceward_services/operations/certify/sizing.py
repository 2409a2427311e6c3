"""The prices and sizes of a run's orders."""

from decimal import Decimal

from onceward_schemas.venue import Market, Traits

RESTING_AT, STOP_AT, LOWER_STOP_AT, TARGET_AT = map(Decimal, ("0.98", "0.97", "0.965", "1.03"))
"""As multiples of the price: too far to be reached in seconds, and near enough for any venue's price band."""
HEADROOM = Decimal("1.03")
"""Over the least notional, so that a lot can still be sold after the price has slipped."""


def level(market: Market, price: Decimal, multiple: Decimal) -> Decimal:
    return price * multiple // market.tick * market.tick


def smallest(market: Market, traits: Traits, price: Decimal) -> Decimal:
    """The least to buy so that what the fee leaves is a legal order at this price."""
    for_notional = market.min_notional * HEADROOM / market.notional_of(Decimal(1), price)
    kept = _round_up(market, max(market.min_quantity, market.step, for_notional))
    return _round_up(market, kept / (1 - traits.base_fee_rate))


def is_sellable(market: Market, quantity: Decimal, price: Decimal) -> bool:
    """On spot, where the least notional binds a sale too."""
    whole = market.round_down(quantity)
    return whole >= max(market.min_quantity, market.step) and market.notional_of(whole, price) >= market.min_notional


def _round_up(market: Market, quantity: Decimal) -> Decimal:
    return -market.round_down(-quantity)
