"""What an account has to trade with at today's prices: margin, or on spot its free coins."""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from onceward_services.paper.account import Account
from onceward_services.paper.levels import level_of
from onceward_services.paper.markets import Market
from onceward_services.paper.records import ZERO, OrderRequest, Position

MAINTENANCE_MARGIN = Decimal("0.004")


@dataclass(frozen=True, slots=True)
class Funds:
    account: Account
    markets: Mapping[str, Market]
    prices: Mapping[str, Decimal]

    def profit(self, held: Position) -> Decimal:
        price = self.prices[held.symbol]
        return self.markets[held.symbol].in_dollars(held.profit_at(price), price)

    def margin(self, symbol: str, quantity: Decimal, price: Decimal | None = None) -> Decimal:
        price = price or self.prices[symbol]
        return self.markets[symbol].in_dollars(abs(quantity) * price, price) / self.account.profile.leverage_on(symbol)

    def liquidation_price(self, held: Position) -> Decimal | None:
        """Where an isolated position has only its maintenance margin left. No price liquidates any other."""
        profile = self.account.profile
        is_perpetual = not self.account.house.spot and not self.markets[held.symbol].forex
        if not (profile.is_isolated_on(held.symbol) and is_perpetual and held.quantity):
            return None
        room = held.entry_price * (1 / profile.leverage_on(held.symbol) - MAINTENANCE_MARGIN)
        return round(held.entry_price - room if held.quantity > 0 else held.entry_price + room, 8)

    @property
    def unrealised(self) -> Decimal:
        return sum(map(self.profit, self.account.positions()), ZERO)

    @property
    def position_margin(self) -> Decimal:
        return sum((self.margin(held.symbol, held.quantity) for held in self.account.positions()), ZERO)

    @property
    def order_margin(self) -> Decimal:
        resting = (order for order in self.account.open.values() if order.kind == "limit" and not order.reduces)
        return sum((self.margin(order.symbol, order.remaining, order.price) for order in resting), ZERO)

    @property
    def equity(self) -> Decimal:
        return self.account.balance + self.unrealised

    @property
    def available(self) -> Decimal:
        return self.equity - self.position_margin - self.order_margin

    def spends(self, requested: OrderRequest, quantity: Decimal) -> tuple[str, Decimal]:
        """The asset that a spot order gives up, and how much."""
        market = self.markets[requested.symbol]
        price = self.prices[requested.symbol] if requested.kind == "market" else level_of(requested)
        return (market.base, quantity) if requested.side == "sell" else (market.quote, quantity * price)

    def locked(self, asset: str, at_ms: int | None = None) -> Decimal:
        """Two orders that cancel each other lock the coins once."""
        locks: dict[int, Decimal] = {}
        for order in self.account.open_orders(at_ms):
            spent, amount = self.spends(order, order.remaining)
            if spent == asset:
                holder = order.pair_id or order.id
                locks[holder] = max(amount, locks.get(holder, ZERO))
        return sum(locks.values(), ZERO)

    def free(self, asset: str) -> Decimal:
        return self.account.holdings().get(asset, ZERO) - self.locked(asset)
