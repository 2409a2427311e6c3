"""What can be traded, and under which filters."""

from dataclasses import dataclass
from decimal import Decimal

MAX_PRICE = Decimal(10_000_000)
MAX_LEVERAGE = 125
WIDE_BAND = (Decimal("0.2"), Decimal(5))


@dataclass(frozen=True, slots=True)
class Market:
    """One unit of quantity is one unit of the base asset. Every crypto venue lists the same markets."""

    symbol: str
    base: str
    step: Decimal
    tick: Decimal
    min_quantity: Decimal
    max_quantity: Decimal
    min_notional: Decimal
    quote: str = "USDT"
    listed: bool = True
    halted: bool = False
    oco_allowed: bool = True
    forex: bool = False
    # On spot, where a sale's price or trigger must lie when it is placed, as multiples of the market's price.
    band_down: Decimal = WIDE_BAND[0]
    band_up: Decimal = WIDE_BAND[1]

    def in_dollars(self, amount: Decimal, price: Decimal) -> Decimal:
        """From the quote currency to the account's."""
        return amount / price if self.base == "USD" else amount


@dataclass(frozen=True, slots=True)
class Quote:
    """A market's one price. Bid, ask, last and mark are all equal to it."""

    symbol: str
    price: Decimal


def _listing(base: str, price: str, step: str, tick: str, most: int, min_notional: int) -> tuple[Market, Quote]:
    symbol, lot = f"{base}USDT", Decimal(step)
    market = Market(symbol, base, lot, Decimal(tick), lot, Decimal(most), Decimal(min_notional))
    return market, Quote(symbol, Decimal(price))


def _currency_pair(base: str, quote: str, price: str, tick: str) -> tuple[Market, Quote]:
    unit = Decimal(1)
    market = Market(base + quote, base, unit, Decimal(tick), unit, Decimal(100_000_000), Decimal(0), quote, forex=True)
    return market, Quote(market.symbol, Decimal(price))


DEFAULT_LISTINGS = (
    _listing("BTC", price="60000", step="0.001", tick="0.1", most=1_000, min_notional=100),
    _listing("ETH", price="3000", step="0.001", tick="0.01", most=10_000, min_notional=20),
    _listing("SOL", price="100", step="0.01", tick="0.01", most=1_000_000, min_notional=5),
    _listing("1000SHIB", price="0.02", step="1", tick="0.000001", most=100_000_000, min_notional=5),
    _listing("1INCH", price="0.4", step="1", tick="0.0001", most=10_000_000, min_notional=5),
    _listing("BNB", price="600", step="0.01", tick="0.01", most=100_000, min_notional=5),
)
FOREX_LISTINGS = (
    _currency_pair("EUR", "USD", price="1.1", tick="0.00001"),
    _currency_pair("USD", "JPY", price="150", tick="0.001"),
)
