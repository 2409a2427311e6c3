"""What an endpoint has to work with."""

from dataclasses import dataclass, replace

from onceward_services.paper.account import Account
from onceward_services.paper.candles import Candle
from onceward_services.paper.engine import Engine
from onceward_services.paper.faults import LaggingRead, Rule
from onceward_services.paper.funds import Funds
from onceward_services.paper.injector import Injector
from onceward_services.paper.limits import Limits
from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Call
from onceward_services.paper.params import Params
from onceward_services.paper.records import Order, OrderRequest
from onceward_services.paper.refusals import Reason, Refused


@dataclass(frozen=True, slots=True)
class Context:
    engine: Engine
    faults: Injector
    limits: Limits
    rule: Rule
    params: Params
    call: Call
    skew_ms: int

    @property
    def symbol(self) -> str | None:
        """The one that the request names, as the ledger spells it."""
        return self.call.symbol

    @property
    def account(self) -> Account:
        assert self.call.account is not None, "only signed endpoints have an account"
        return self.engine.account(self.call.account)

    @property
    def venue_ms(self) -> int:
        return self.engine.now_ms() + self.skew_ms

    @property
    def market(self) -> Market:
        """A crypto market."""
        market = self.engine.market(self.symbol or self.params.text("symbol"))
        if market.forex:
            raise Refused(Reason.UNKNOWN_SYMBOL)
        return market

    @property
    def funds(self) -> Funds:
        return self.engine.funds(self.account)

    @property
    def symbol_filter(self) -> str | None:
        """For the endpoints where `symbol` is optional."""
        return self.market.symbol if self.symbol else None

    def candles(self, symbol: str, most: int) -> list[Candle]:
        """Newest first."""
        return self.engine.histories[symbol].candles(most, self.engine.now_ms(), self.skew_ms)

    def seen_at_ms(self, read: LaggingRead) -> int | None:
        return self.faults.seen_at_ms(self.account.name, read)

    def hides(self, order: Order) -> bool:
        """Whether a fault keeps it from a look-up."""
        return not order.conditional and self.faults.hides_orders(self.account.name)

    def place(self, requested: OrderRequest) -> Order:
        """As the rule in force has it."""
        requested = replace(requested, attached=()) if self.rule.lose_attached else requested
        order = self.engine.place(self.account.name, requested, fill_fraction=self.rule.fill_fraction)
        if self.rule.vanish and order.is_open and not order.filled:
            self.engine.end(order, "vanished")
        return order

    def place_pair(self, first: OrderRequest, second: OrderRequest) -> list[Order]:
        orders = self.engine.place_pair(self.account.name, first, second)
        if self.rule.vanish:
            self.engine.end(orders[0], "vanished")
        return orders
