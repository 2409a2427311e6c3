"""One request's view of an account: finds what a specifier names, and shows it as OANDA's JSON."""

from dataclasses import dataclass
from datetime import UTC, datetime

from onceward_services.paper.account import Account, Trade
from onceward_services.paper.context import Context
from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.log import Transaction, TransactionLog
from onceward_services.paper.oanda.terms import ON_FILL, extensions, instrument_of, money, quoted, type_of
from onceward_services.paper.params import Params
from onceward_services.paper.records import ZERO, Kind, Order
from onceward_services.paper.refusals import Reason, Refused
from onceward_services.paper.views import as_one, fills_of, number, order_of


def find_order(account: Account, log: TransactionLog, specifier: str, at_ms: int | None = None) -> Order | None:
    """By its id, or by `@` and its client id."""
    if specifier.startswith("@"):
        order = next(iter(account.namesakes(specifier[1:], at_ms)), None)
    else:
        made = log.numbered(specifier)
        if made is None or made.order_id is None or log.creations[made.order_id] is not made:
            return None
        order = account.order(made.order_id, at_ms)
    return order and as_one(account, order, at_ms)


def find_trade(account: Account, log: TransactionLog, specifier: str) -> Trade | None:
    if specifier.startswith("@"):
        trades = reversed(account.trades.values())
        return next((trade for trade in trades if trade_extensions(account, trade).get("id") == specifier[1:]), None)
    opened = log.numbered(specifier)
    return account.trades.get(opened.fill_id) if opened and opened.fill_id else None


def trade_extensions(account: Account, trade: Trade) -> Json:
    return extensions(order_of(account, trade.opening), "tradeClientExtensions")


@dataclass(frozen=True, slots=True)
class AccountView:
    context: Context
    log: TransactionLog

    @property
    def account(self) -> Account:
        return self.context.account

    @property
    def params(self) -> Params:
        return self.context.params

    def market(self, instrument: str) -> Market:
        market = self.context.engine.market(instrument.replace("_", ""))
        if not market.forex or instrument != instrument_of(market.symbol):
            raise Refused(Reason.UNKNOWN_SYMBOL)
        return market

    def dependent(self, trade: Trade, kind: Kind, at_ms: int | None = None) -> Order | None:
        own = (order for order in self.account.open_orders(at_ms) if order.trade_id == trade.opening.id)
        return next((order for order in own if order.kind == kind), None)

    def trades(self, at_ms: int | None) -> list[Trade]:
        """Those that were open, newest first."""
        known = self.account.open_trades if at_ms is None else self.account.trades
        begun = (trade for trade in reversed(known.values()) if at_ms is None or trade.opening.time_ms <= at_ms)
        return [trade for trade in begun if trade.left(at_ms)]

    def time(self, true_ms: int) -> str:
        seconds, milliseconds = divmod(true_ms + self.context.skew_ms, 1000)
        if self.context.call.request.header("Accept-Datetime-Format") == "UNIX":
            return f"{seconds}.{milliseconds:03}000000"
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{milliseconds:03}000000Z"

    def reply(self, body: Json, at_ms: int | None = None) -> Json:
        return body | {"lastTransactionID": str(self.log.last_id(at_ms))}

    def transaction(self, shown: Transaction) -> Json:
        heading = {"id": str(shown.id), "time": self.time(shown.time_ms), "accountID": self.params.text("accountID")}
        return heading | shown.details

    def order(self, shown: Order) -> Json:
        state = "PENDING" if shown.is_open else "FILLED" if shown.filled else "CANCELLED"
        shape = {"id": self.log.order_id(shown), "type": type_of(shown), "state": state}
        shape |= self.log.terms(shown, self.context.engine.markets[shown.symbol])
        shape["createTime"] = self.time(shown.created_ms)
        if state == "CANCELLED" and (cancel := self.log.cancels.get(shown.id)):
            shape |= {"cancellingTransactionID": str(cancel.id), "cancelledTime": self.time(cancel.time_ms)}
        if state == "FILLED":
            shape |= self._filling(self.log.fills[fills_of(self.account, shown)[-1].id])
        return shape

    def trade(self, shown: Trade, at_ms: int | None) -> Json:
        opening, left, engine = shown.opening, shown.left(at_ms), self.context.engine
        market, price = engine.markets[opening.symbol], engine.prices[opening.symbol]
        direction, closings = 1 if opening.side == "buy" else -1, shown.closings_by(at_ms)
        shape: Json = {
            "id": self.log.trade_id(opening.id),
            "instrument": instrument_of(opening.symbol),
            "price": quoted(market, opening.price),
            "openTime": self.time(opening.time_ms),
            "state": "OPEN" if left else "CLOSED",
            "initialUnits": number(direction * opening.opened),
            "currentUnits": number(direction * left),
            "realizedPL": money(sum((share.realised for _, share in closings), ZERO)),
            "unrealizedPL": money(market.in_dollars(direction * left * (price - opening.price), price)),
        }
        if named := trade_extensions(self.account, shown):
            shape["clientExtensions"] = named
        if closings:
            proceeds = sum(fill.price * share.quantity for fill, share in closings)
            shape["averageClosePrice"] = quoted(market, proceeds / (opening.opened - left))
            shape["closingTransactionIDs"] = [str(self.log.fills[fill.id].id) for fill, _ in closings]
        if not left:
            shape["closeTime"] = self.time(closings[-1][0].time_ms)
        for kind, name in ON_FILL.items():
            if order := self.dependent(shown, kind, at_ms):
                shape[f"{name}Order"] = self.order(order)
        return shape

    def _filling(self, fill: Transaction) -> Json:
        shape: Json = {"fillingTransactionID": str(fill.id), "filledTime": self.time(fill.time_ms)}
        shape |= {
            f"{name}ID": fill.details[name]["tradeID"]
            for name in ("tradeOpened", "tradeReduced")
            if name in fill.details
        }
        if closed := fill.details.get("tradesClosed"):
            shape["tradeClosedIDs"] = [each["tradeID"] for each in closed]
        return shape
