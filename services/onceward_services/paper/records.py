"""The engine's records. They are immutable, name no venue, and are timed by the true clock, never a skewed one."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

ZERO = Decimal(0)
OPENING_BALANCE = Decimal(1_000_000)
DEFAULT_LEVERAGE = Decimal(20)

VenueKind = Literal["usdm", "spot", "bybit", "okx", "oanda"]
Side = Literal["buy", "sell"]
PositionSide = Literal["both", "long", "short"]
Kind = Literal["market", "limit", "stop", "target"]
TimeInForce = Literal["gtc", "ioc", "fok", "post_only"]
Origin = Literal["api", "manual", "liquidation", "trigger"]
Status = Literal[
    "open",
    "filled",
    "cancelled",
    "expired",
    "triggered",  # A conditional order that created its real order.
    "rejected",  # A conditional order whose real order was refused.
    "vanished",  # Acknowledged, then lost by a fault. Only the ledger shows it.
]


@dataclass(frozen=True, slots=True)
class Attachment:
    """A stop or a target that the venue places once its entry has traded."""

    kind: Kind
    trigger_price: Decimal
    client_id: str = ""
    on_mark_price: bool = False
    whole_position: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class OrderRequest:
    """An order as it was asked for. `stop` and `target` are conditional: they become market orders on trigger."""

    symbol: str
    side: Side
    quantity: Decimal
    kind: Kind = "market"
    price: Decimal | None = None
    trigger_price: Decimal | None = None
    client_id: str = ""
    position_side: PositionSide = "both"
    reduce_only: bool = False
    close_position: bool = False
    on_mark_price: bool = False
    time_in_force: TimeInForce = "gtc"
    origin: Origin = "api"
    spot: bool = False
    attached: tuple[Attachment, ...] = ()
    # The entry that it was attached to, or the conditional order that sent it.
    parent_id: int | None = None
    ends_with_position: bool = False
    # The one forex trade that it reduces.
    trade_id: int | None = None
    # Terms that mean nothing to the engine, and that a wire repeats in its replies.
    echo: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def conditional(self) -> bool:
        return self.kind in ("stop", "target")

    @property
    def has_own_size(self) -> bool:
        """Of a conditional order. The others take all of a position, or of a forex trade."""
        return not self.close_position and self.trade_id is None

    @property
    def direction(self) -> int:
        return 1 if self.side == "buy" else -1

    @property
    def reduces(self) -> bool:
        """Whether it is an exit. On spot every sale is, though nothing holds it to the position."""
        return self.capped or (self.spot and self.side == "sell")

    @property
    def capped(self) -> bool:
        """Whether it can only shrink a position. In hedge mode the two sides say so without a flag."""
        against_its_side = (self.position_side, self.side) in (("long", "sell"), ("short", "buy"))
        return self.reduce_only or self.close_position or against_its_side


@dataclass(frozen=True, slots=True, kw_only=True)
class Order(OrderRequest):
    """An accepted order request, as it stood at `updated_ms`."""

    id: int
    account: str
    created_ms: int
    updated_ms: int
    status: Status = "open"
    filled: Decimal = ZERO
    cost: Decimal = ZERO
    actual_order_id: int | None = None
    # Two orders that cancel each other have consecutive ids, and both carry the first.
    pair_id: int | None = None
    # Why the venue ended it, where the status does not say.
    end_reason: str = ""
    # When its quantity changed, and what it had been until then.
    resized: tuple[tuple[int, Decimal], ...] = ()

    def quantity_at(self, time_ms: int) -> Decimal:
        return next((quantity for until_ms, quantity in self.resized if time_ms < until_ms), self.quantity)

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def ended_ms(self) -> int | None:
        return None if self.is_open else self.updated_ms

    @property
    def remaining(self) -> Decimal:
        return self.quantity - self.filled

    @property
    def average_price(self) -> Decimal:
        return self.cost / self.filled if self.filled else ZERO


@dataclass(frozen=True, slots=True)
class Position:
    """`quantity` is negative for a short. On spot, `dust` is the part of it that its purchases left unsellable."""

    symbol: str
    position_side: PositionSide
    quantity: Decimal = ZERO
    entry_price: Decimal = ZERO
    updated_ms: int = 0
    dust: Decimal = ZERO

    def profit_at(self, price: Decimal) -> Decimal:
        return self.quantity * (price - self.entry_price)

    def after(self, change: Decimal, price: Decimal, now_ms: int) -> tuple["Position", Decimal]:
        """The position after a signed trade, and the profit that the trade realises."""
        quantity = self.quantity + change
        if self.quantity * change >= 0:
            entry_price, realised = (self.quantity * self.entry_price + change * price) / quantity, ZERO
        elif self.quantity * quantity > 0:
            entry_price, realised = self.entry_price, -change * (price - self.entry_price)
        else:
            entry_price, realised = price if quantity else ZERO, self.profit_at(price)
        return Position(self.symbol, self.position_side, quantity, entry_price, now_ms), round(realised, 8)


@dataclass(frozen=True, slots=True)
class Reduction:
    """What one fill took from one forex trade."""

    trade_id: int
    quantity: Decimal
    realised: Decimal


@dataclass(frozen=True, slots=True, kw_only=True)
class Fill:
    """One trade, with the position that it left."""

    id: int
    account: str
    order_id: int
    client_id: str
    origin: Origin
    symbol: str
    side: Side
    quantity: Decimal
    price: Decimal
    fee: Decimal
    realised: Decimal
    maker: bool
    time_ms: int
    position: Position
    fee_asset: str = "USDT"
    # On spot, the change in each asset's balance.
    moves: dict[str, Decimal] = field(default_factory=dict, hash=False)
    # On forex, the trades that it reduced, and the size of the one that it opened, which takes the fill's id.
    reductions: tuple[Reduction, ...] = ()
    opened: Decimal = ZERO


@dataclass(frozen=True, slots=True, kw_only=True)
class Payment:
    """Funding on one perpetual position, or financing on one forex trade. A charge has a negative `amount`."""

    id: int
    account: str
    symbol: str
    quantity: Decimal
    price: Decimal
    amount: Decimal
    time_ms: int
    trade_id: int | None = None


@dataclass(frozen=True, slots=True)
class Profile:
    """What is set about an account, as against what it has traded."""

    name: str
    secret: str
    deposits: Decimal = OPENING_BALANCE
    hedge: bool = False
    kind: VenueKind | None = None
    can_withdraw: bool = False
    fee_in_bnb: bool = False
    # In place of the venue's usual rates. A negative one is a rebate.
    maker_fee: Decimal | None = None
    taker_fee: Decimal | None = None
    coin_deposits: dict[str, Decimal] = field(default_factory=dict, hash=False)
    # Whether a reducing stop or target is taken while there is nothing for it to reduce.
    early_stops: bool = True
    # Both hold for every symbol that has none of its own.
    leverage: Decimal = DEFAULT_LEVERAGE
    isolated: bool = False
    # On OKX it shows in the account's level. USD-M's endpoints refuse such an account's key.
    portfolio_margin: bool = False
    # API keys that open it besides its name.
    other_keys: tuple[str, ...] = ()
    leverage_by_symbol: dict[str, Decimal] = field(default_factory=dict, hash=False)
    isolated_by_symbol: dict[str, bool] = field(default_factory=dict, hash=False)

    def leverage_on(self, symbol: str) -> Decimal:
        return self.leverage_by_symbol.get(symbol, self.leverage)

    def is_isolated_on(self, symbol: str) -> bool:
        return self.isolated_by_symbol.get(symbol, self.isolated)

    @property
    def has_isolated(self) -> bool:
        return self.isolated or any(self.isolated_by_symbol.values())


@dataclass(frozen=True, slots=True)
class Rejection:
    """A refused request, on a venue that keeps those in the account's history."""

    account: str
    time_ms: int
    details: dict[str, Any]
