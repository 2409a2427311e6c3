"""The user data stream, which a listen key in the address opens. It carries only the events that are named there."""

import hmac
from urllib.parse import parse_qsl

from onceward_services.paper.account import Account
from onceward_services.paper.binance.events import execution
from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.records import Fill, Order
from onceward_services.paper.streams import Stream
from onceward_services.paper.usdm import shapes
from onceward_services.paper.views import number

_ORDER_LETTERS = {"ap": "avgPrice", "sp": "stopPrice", "ot": "origType"}
_SHARED_LETTERS = {"ps": "positionSide", "R": "reduceOnly", "cp": "closePosition", "wt": "workingType"}
_ALGO_LETTERS = {
    "caid": "clientAlgoId",
    "aid": "algoId",
    "at": "algoType",
    "o": "orderType",
    "s": "symbol",
    "S": "side",
    "f": "timeInForce",
    "q": "quantity",
    "X": "algoStatus",
    "ai": "actualOrderId",
    "tp": "triggerPrice",
    "p": "price",
}


def listen_key(context: Context) -> Json:
    return {"listenKey": _key_of(context.account)}


def _key_of(account: Account) -> str:
    return hmac.new(account.profile.secret.encode(), account.name.encode(), "sha256").hexdigest()


class UsdmStream(Stream):
    _events: frozenset[str] = frozenset()

    def greet(self) -> None:
        query = dict(parse_qsl(self.request.query))
        self._events = frozenset(query.get("events", "").split("/"))
        key = query.get("listenKey") or self.request.path.rpartition("/")[2]
        futures = (account for account in self.engine.accounts.values() if account.profile.kind == "usdm")
        self.account = next((account for account in futures if _key_of(account) == key), None)
        self.is_subscribed = self.account is not None
        if self.account is None:
            self.close()

    def answer(self, text: str) -> None:
        """There is nothing to ask for."""

    def report(self, account: Account, order: Order, fill: Fill | None) -> None:
        skew_ms = self.faults.skew_ms
        if order.conditional:
            actual = account.order(order.actual_order_id) if order.actual_order_id else None
            name, shape, letters = "ALGO_UPDATE", shapes.algo_order(order, actual, skew_ms), _ALGO_LETTERS
            event = {}
        else:
            name, shape, letters = "ORDER_TRADE_UPDATE", shapes.plain_order(order, skew_ms), _ORDER_LETTERS
            event = execution(shape, fill) | {"rp": number(fill.realised if fill else None)}
        event |= {letter: shape[field] for letter, field in (letters | _SHARED_LETTERS).items()}
        if name in self._events:
            self.send({"e": name, "E": self.venue_ms, "T": self.venue_ms, "o": event})
