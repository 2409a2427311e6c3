"""The one way to put a quantity into words. The books count in the venue's contracts, and people in coins."""

from decimal import Decimal
from typing import Self

from onceward_schemas.message import Part, plain
from onceward_schemas.venue import Market, Position


class Unit(Part):
    """What one contract of a market is."""

    symbol: str
    """ccxt's spelling."""
    asset: str
    """The base asset. For an inverse contract it is the quote currency, in which the size is the same at any price."""
    per_contract: Decimal = Decimal(1)

    @classmethod
    def of(cls, market: Market) -> Self:
        asset = market.quote if market.inverse else base_asset(market.symbol)
        return cls(symbol=market.symbol, asset=asset, per_contract=market.contract_size)

    @classmethod
    def unknown(cls, symbol: str) -> Self:
        """For a market that is not on record. Nobody takes its contracts for coins."""
        return cls(symbol=symbol, asset="contracts")

    def amount(self, quantity: Decimal) -> Decimal:
        return quantity * self.per_contract

    def size(self, quantity: Decimal) -> str:
        """`0.05 BTC`"""
        return f"{plain(self.amount(quantity))} {self.asset}"

    def size_on_symbol(self, quantity: Decimal) -> str:
        """`0.05 BTC on BTC/USDT:USDT`"""
        return f"{self.size(quantity)} on {self.symbol}" if self.symbol else self.size(quantity)

    def position(self, position: Position) -> str:
        """`long 0.05 BTC`"""
        sides = (("long", position.long), ("short", position.short))
        return " and ".join(f"{side} {self.size(quantity)}" for side, quantity in sides if quantity) or "flat"


def base_asset(symbol: str) -> str:
    """Of a symbol in ccxt's spelling."""
    return symbol.partition("/")[0]


def coins(amount: Decimal, symbol: str) -> str:
    """For what is in the base asset already, as in signals, results and views: `0.05 BTC`."""
    return f"{plain(amount)} {base_asset(symbol)}"


def coins_of_symbol(amount: Decimal, symbol: str) -> str:
    """The same in a list's short form, where the symbol begins with the unit: `0.05 BTC/USDT:USDT`."""
    return f"{plain(amount)} {symbol}"
