"""The user data stream, which is a signed subscription on the WebSocket API."""

from onceward_services.paper.account import Account
from onceward_services.paper.binance.errors import explain
from onceward_services.paper.binance.events import execution
from onceward_services.paper.binance.protocol import check_clock
from onceward_services.paper.params import BadParam, Params, flat_json
from onceward_services.paper.records import Fill, Order
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.spot import shapes
from onceward_services.paper.streams import Stream
from onceward_services.paper.views import as_one
from onceward_services.paper.wire import json_object

_LETTERS = {"P": "stopPrice", "g": "orderListId", "Z": "cummulativeQuoteQty", "O": "time", "w": "isWorking"}


class SpotStream(Stream):
    def answer(self, text: str) -> None:
        reply = {"id": json_object(text).get("id")}
        try:
            self._subscribe(Params(flat_json(text)))
        except (ApiError, BadParam) as raised:
            error = explain(raised) if isinstance(raised, BadParam) else raised
            self.send(reply | {"status": error.status or 400, "error": {"code": error.code, "msg": error.message}})
        else:
            self.send(reply | {"status": 200, "result": {"subscriptionId": len(self.accounts) - 1}})

    def report(self, account: Account, order: Order, fill: Fill | None) -> None:
        if order.status == "triggered":
            return  # The order that it sent has already been reported under its id.
        shown = as_one(account, order)
        shape = shapes.order(shown, self.faults.skew_ms)
        event = execution(shape, fill) | {letter: shape[name] for letter, name in _LETTERS.items()} | {"C": ""}
        if shown.status == "cancelled":
            event |= {"c": shapes.cancellation(shown, 0)["clientOrderId"], "C": shown.client_id}
        subscription = [each.name for each in self.accounts].index(account.name)
        self.send(
            {
                "subscriptionId": subscription,
                "event": {"e": "executionReport", "E": self.venue_ms, "r": "NONE", **event},
            }
        )

    def _subscribe(self, message: Params) -> None:
        """The signature covers the other parameters, in alphabetical order."""
        if message.text("method") != "userDataStream.subscribe.signature":
            raise ApiError(-1020, "This operation is not supported.")
        params = message.within("params")
        key = params.text("apiKey")
        signed = "&".join(f"{name}={value}" for name, value in sorted(params.values.items()) if name != "signature")
        if not is_signed(signed, self.engine.secret_of(key), params.text("signature"), rsa=True, ed25519=True):
            raise ApiError(-1022, "Signature for this request is not valid.")
        check_clock(params, self.venue_ms)
        name = self.engine.name_of(key)
        if not self.engine.claim(name, "spot"):
            raise ApiError(-2015, "Invalid API-key, IP, or permissions for action.", status=401)
        if any(each.name == name for each in self.accounts):
            raise ApiError(-2035, "User Data Stream subscription already active.")
        self.accounts.append(self.engine.account(name))
        self.is_subscribed = True
