"""An account's transactions, written as the engine changes, so that replaying the engine rebuilds them.

An order is known by the id of the transaction that created it, and a trade by that of the fill that opened it.
"""

from bisect import bisect_right
from dataclasses import dataclass
from decimal import Decimal

from onceward_services.paper.account import Account
from onceward_services.paper.engine import POSITION_CLOSED
from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.terms import extensions, instrument_of, is_dependent, money, quoted, terms, type_of
from onceward_services.paper.records import Fill, Order, Payment
from onceward_services.paper.refusals import Reason
from onceward_services.paper.views import as_one, number, order_of

REPLACED = "CLIENT_REQUEST_REPLACED"
_CANCEL_REASONS: dict[str, str] = {
    POSITION_CLOSED: "LINKED_TRADE_CLOSED",
    Reason.MARKET_CLOSED: "MARKET_HALTED",
    Reason.INSUFFICIENT_MARGIN: "INSUFFICIENT_MARGIN",
    Reason.NOTHING_TO_REDUCE: "NO_POSITION_TO_REDUCE",
}


@dataclass(frozen=True, slots=True)
class Transaction:
    id: int
    time_ms: int
    details: Json
    # The engine's id of the order that it is about, and of the fill that it reports.
    order_id: int | None = None
    fill_id: int | None = None


class TransactionLog:
    def __init__(self, account: Account) -> None:
        self.transactions = [Transaction(1, 0, {"type": "CREATE", "homeCurrency": "USD"})]
        # By the engine's ids.
        self.creations: dict[int, Transaction] = {}
        self.cancels: dict[int, Transaction] = {}
        self.fills: dict[int, Transaction] = {}
        self._account = account

    def last_id(self, at_ms: int | None = None) -> int:
        if at_ms is None:
            return len(self.transactions)
        return bisect_right(self.transactions, at_ms, key=lambda transaction: transaction.time_ms)

    def numbered(self, text: str) -> Transaction | None:
        is_known = text.isdecimal() and len(text) <= 20 and 1 <= int(text) <= len(self.transactions)
        return self.transactions[int(text) - 1] if is_known else None

    def order_id(self, order: Order) -> str:
        return str(self.creations[order.id].id)

    def trade_id(self, fill_id: int) -> str:
        return str(self.fills[fill_id].id)

    def terms(self, order: Order, market: Market) -> Json:
        replaces = {"replacesOrderID": order.echo["replaces"]} if "replaces" in order.echo else {}
        return terms(order, market, self.trade_id(order.trade_id) if order.trade_id else None) | replaces

    def add(self, time_ms: int, details: Json, order_id: int | None = None, fill_id: int | None = None) -> Transaction:
        self.transactions.append(Transaction(len(self.transactions) + 1, time_ms, details, order_id, fill_id))
        return self.transactions[-1]

    def note_order(self, order: Order, market: Market) -> None:
        """A triggered order fills under its own id, so the order that it sends is not created anew."""
        if order.origin != "trigger" and order.id not in self.creations:
            details = {"type": f"{type_of(order)}_ORDER", "reason": _origin(order), **self.terms(order, market)}
            self.creations[order.id] = self.add(order.created_ms, details, order.id)
        if order.status in ("cancelled", "expired", "rejected"):
            shown = as_one(self._account, order)
            details = {"type": "ORDER_CANCEL", "reason": _cancel_reason(order), **self._about(shown)}
            if order.end_reason == REPLACED:
                details["replacedByOrderID"] = str(len(self.transactions) + 2)
            self.cancels[shown.id] = self.add(order.updated_ms, details, shown.id)

    def note_fill(self, fill: Fill, market: Market) -> None:
        order, price = as_one(self._account, order_of(self._account, fill)), quoted(market, fill.price)
        cause = _origin(order) if order.kind == "market" else "CLIENT_ORDER"
        details: Json = self._about(order) | {
            "type": "ORDER_FILL",
            "reason": f"{type_of(order)}_ORDER" + ("" if cause in ("CLIENT_ORDER", "REPLACEMENT") else f"_{cause}"),
            "instrument": instrument_of(fill.symbol),
            "units": number(order.direction * fill.quantity),
            "price": price,
            "fullVWAP": price,
            "pl": money(fill.realised),
            "financing": "0.0000",
            "commission": money(fill.fee),
            "accountBalance": money(self._account.balance),
            "homeConversionFactors": {"lossQuoteHome": {"factor": number(market.in_dollars(Decimal(1), fill.price))}},
        }
        for share in fill.reductions:
            units, profit = number(order.direction * share.quantity), money(share.realised)
            reduced = {"tradeID": self.trade_id(share.trade_id), "units": units, "price": price, "realizedPL": profit}
            if share.trade_id in self._account.open_trades:
                details["tradeReduced"] = reduced
            else:
                details.setdefault("tradesClosed", []).append(reduced)
        self.fills[fill.id] = self.add(fill.time_ms, details, order.id, fill.id)
        if fill.opened:
            named = {"clientExtensions": sent} if (sent := extensions(order, "tradeClientExtensions")) else {}
            units = number(order.direction * fill.opened)
            details["tradeOpened"] = {"tradeID": self.trade_id(fill.id), "units": units, "price": price, **named}

    def note_financing(self, payment: Payment, trade_id: int) -> None:
        amount = {"financing": money(payment.amount)}
        trades = [{"tradeID": self.trade_id(trade_id), **amount}]
        position = {"instrument": instrument_of(payment.symbol), "openTradeFinancings": trades, **amount}
        self.add(payment.time_ms, {"type": "DAILY_FINANCING", "positionFinancings": [position], **amount})

    def _about(self, order: Order) -> Json:
        client_id = extensions(order, "clientExtensions").get("id")
        return {"orderID": self.order_id(order)} | ({"clientOrderID": client_id} if client_id else {})


def _origin(order: Order) -> str:
    if order.origin == "liquidation":
        return "MARGIN_CLOSEOUT"
    if is_dependent(order) and order.parent_id:
        return "ON_FILL"
    return "REPLACEMENT" if "replaces" in order.echo else order.echo.get("reason", "CLIENT_ORDER")


def _cancel_reason(order: Order) -> str:
    if order.end_reason:
        return _CANCEL_REASONS.get(order.end_reason, order.end_reason)
    if order.status == "cancelled":
        return "CLIENT_REQUEST"
    return "INSUFFICIENT_LIQUIDITY" if order.kind == "market" else "TIME_IN_FORCE_EXPIRED"
