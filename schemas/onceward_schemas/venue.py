"""What a venue says, in one vocabulary for all venues. Quantities are in the venue's contracts; times by its clock."""

from decimal import ROUND_FLOOR, Decimal
from typing import Literal

from onceward_schemas.message import Millis, Part, plain
from onceward_schemas.signal import Side


class Market(Part):
    key: str
    """`symbol_key` of any of its spellings."""
    symbol: str
    """ccxt's spelling."""
    id: str
    """The venue's spelling."""
    quote: str
    settle: str | None = None
    """The asset that margin is held in. Absent on spot."""
    step: Decimal
    tick: Decimal
    min_quantity: Decimal = Decimal(0)
    max_quantity: Decimal | None = None
    min_notional: Decimal = Decimal(0)
    min_price: Decimal = Decimal(0)
    max_price: Decimal | None = None
    contract_size: Decimal = Decimal(1)
    """In the base asset; for an inverse contract, in the quote currency."""
    inverse: bool = False
    active: bool = True
    takes_stops: bool = True
    pip: Decimal | None = None
    oco: bool = False
    """On spot: a stop and a target can share the same coins, as one order that cancels the other."""
    stop_slots: int | None = None
    """How many stops and targets an account may have on this symbol."""
    lowest_sale: Decimal | None = None
    highest_sale: Decimal | None = None
    """On spot: the band in which a stop or a target must lie when it is placed, as multiples of the price."""

    def round_down(self, quantity: Decimal) -> Decimal:
        return (quantity / self.step).to_integral_value(ROUND_FLOOR) * self.step

    def quantity_of(self, base: Decimal, price: Decimal) -> Decimal:
        return (base * price if self.inverse else base) / self.contract_size

    def base_of(self, quantity: Decimal, price: Decimal) -> Decimal:
        size = quantity * self.contract_size
        return round(size / price, 8) if self.inverse else size

    def notional_of(self, quantity: Decimal, price: Decimal) -> Decimal:
        size = quantity * self.contract_size
        return size if self.inverse else size * price

    def worth_of(self, quantity: Decimal, price: Decimal) -> Decimal:
        """In the quote currency, or for an inverse contract in the base asset. Profit is a difference of two."""
        size = quantity * self.contract_size
        return size / price if self.inverse else size * price

    def gain(self, side: Side, entry_worth: Decimal, exit_worth: Decimal) -> Decimal:
        """An inverse contract is worth fewer coins as the price rises."""
        return (exit_worth - entry_worth) * side.sign * (-1 if self.inverse else 1)


class Traits(Part):
    """The ways in which venues differ that the trading rules depend on."""

    enforces_deadline: bool = True
    """Without that, an order that cannot be found may still execute, so it is never called absent."""
    attaches_stop: Literal["never", "market", "always"] = "never"
    """Which entries can carry their stop with them."""
    takes_early_stop: bool = False
    """A reduce-only stop may be placed before there is a position for it to reduce."""
    refuses_id: Literal["never", "while_open", "always"] = "never"
    """When a stop is refused because an earlier one had its client id."""
    stop_slots: int | None = None
    """How many stops and targets an account may have on all symbols together."""
    spot: bool = False
    """No shorts and no reduce-only, and an open sale locks its coins."""
    base_fee_rate: Decimal = Decimal(0)
    """The most that a purchase loses to a fee taken from the base asset."""
    one_target: bool = False
    """A lot can have one target at most, for the whole of it."""
    own_trade: bool = False
    """Each lot is a trade of its own at the venue, named by its `first_stop_id`. Its exits can sell nothing else."""
    infers: bool = False
    """No refusal is known to be definite, and an order that bears no client id is recognised by what it looks like."""


class Margin(Part):
    """How an entry on one symbol would be margined. In a wish, what is absent is left as it is."""

    leverage: Decimal | None = None
    mode: Literal["cross", "isolated"] | None = None

    def meets(self, wish: "Margin") -> bool:
        return wish.leverage in (None, self.leverage) and wish.mode in (None, self.mode)

    def __str__(self) -> str:
        leverage = f"{plain(self.leverage)}x leverage" if self.leverage else None
        return " on ".join(filter(None, (leverage, self.mode and f"{self.mode} margin"))) or "no known leverage"


class OrderReport(Part):
    """One order, as the venue has it."""

    client_id: str
    venue_id: str
    """Once a stop has triggered, the id of the order that it sent."""
    state: Literal["open", "triggered", "filled", "ended"]
    """`ended`: cancelled or expired, perhaps after a partial fill."""
    quantity: Decimal | None = None
    trigger_price: Decimal | None = None
    filled: Decimal = Decimal(0)
    average_price: Decimal | None = None
    base_fee: Decimal = Decimal(0)
    """The part of `filled` that a fee took. While `average_price` is absent, it may be an upper bound."""
    at: Millis | None = None
    """When it last changed."""
    inferred: bool = False
    """The venue cannot look an order up by our id. This is the only one that fits."""


class Fill(Part):
    id: str
    venue_id: str
    """Of its order."""
    client_id: str | None = None
    """Absent when the venue cannot find the order: the fill may be ours."""
    quantity: Decimal
    """Positive for a purchase, negative for a sale; net of a fee taken from the base asset."""
    price: Decimal
    position: Side | None = None
    """Set in hedge mode."""
    trade: str | None = None
    """Where each lot is a trade of its own: the name of the one that this reduced."""
    at: Millis
    fee: Decimal | None = None
    """Negative for a rebate. Absent when the venue did not say."""
    fee_asset: str | None = None
    """Absent: the one that the market settles in."""
    base_fee: Decimal = Decimal(0)
    """On spot: the fee, if it was taken from the base asset."""
    realised: Decimal | None = None
    """Where each lot is a trade of its own: the profit that the venue credited, in the account's currency."""
    quote_rate: Decimal | None = None
    """There too: the worth of one unit of the quote currency in the account's."""

    @property
    def traded(self) -> Decimal:
        """Its size before any fee, as its order counts it."""
        return abs(self.quantity + self.base_fee)


class Funding(Part):
    """A perpetual's funding, or a currency pair's financing, for all that the account held of one symbol."""

    id: str
    symbol: str
    """Its key."""
    amount: Decimal
    """Negative when the account paid."""
    asset: str
    side: Side | None = None
    """Of the position, where the venue says."""
    trade: str | None = None
    """Where each lot is a trade of its own: the name of the one that this was for."""
    at: Millis


class Position(Part):
    """Both sides of one symbol, each at least zero."""

    long: Decimal = Decimal(0)
    short: Decimal = Decimal(0)

    def of(self, side: Side) -> Decimal:
        return self.long if side is Side.LONG else self.short
