"""The user data stream, which a listen key in the address opens. It carries only the events that are named there."""

import hmac
from collections.abc import Mapping
from itertools import zip_longest
from urllib.parse import parse_qs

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
    """At `/private/stream` it takes several listen keys, each followed by its events, and wraps each frame."""

    _events: Mapping[str, list[str]] = {}  # By account.

    def greet(self) -> None:
        query = parse_qs(self.request.query)
        keys = query.get("listenKey", [self.request.path.rpartition("/")[2]])
        events = dict(zip_longest(keys if self._is_combined else keys[:1], query.get("events", []), fillvalue=""))
        futures = (account for account in self.engine.accounts.values() if account.profile.kind == "usdm")
        self.accounts = [account for account in futures if _key_of(account) in events]
        self._events = {account.name: events[_key_of(account)].split("/") for account in self.accounts}
        self.is_subscribed = bool(self.accounts)
        if not self.accounts:
            self.close()

    @property
    def _is_combined(self) -> bool:
        return self.request.path.endswith("/stream")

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
        if name in self._events[account.name]:
            frame = {"e": name, "E": self.venue_ms, "T": self.venue_ms, "o": event}
            self.send({"stream": f"{_key_of(account)}@{name}", "data": frame} if self._is_combined else frame)
