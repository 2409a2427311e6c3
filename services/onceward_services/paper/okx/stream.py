"""The private `orders` channel, and `orders-algo`, which is on the business address."""

from onceward_services.paper.account import Account
from onceward_services.paper.okx import shapes
from onceward_services.paper.okx.contracts import is_wanted
from onceward_services.paper.okx.protocol import MAX_SIGNATURE_AGE_S
from onceward_services.paper.params import BadParam, Params, flat_json
from onceward_services.paper.records import Fill, Order
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.streams import Stream
from onceward_services.paper.views import number

_NO_FILL = {"fillPx": "", "fillSz": "0", "tradeId": "", "fillTime": "", "fillFee": "0"}


class OkxStream(Stream):
    _subscriptions: tuple[Params, ...] = ()

    def answer(self, text: str) -> None:
        if text == "ping":
            self.send("pong")
            return
        message = Params(flat_json(text))
        try:
            act = message.choice("op", {"login": self._log_in, "subscribe": self._subscribe})
            for index in dict.fromkeys(name.partition(".")[0] for name in message.within("args").values):
                act(message.within(f"args.{index}"))
        except BadParam:
            self.send({"event": "error", "code": "60012", "msg": "Invalid request", "connId": "paper"})
        except ApiError as error:
            self.send({"event": "error", "code": str(error.code), "msg": error.message, "connId": "paper"})

    def report(self, account: Account, order: Order, fill: Fill | None) -> None:
        if order.conditional != (self._channel == "orders-algo"):
            return
        if order.conditional:
            head = account.order(order.pair_id or order.id) or order
            row = shapes.algo(account, head, self.faults.skew_ms)
        else:
            traded = {"fillFee": number(-fill.fee), "fillFeeCcy": fill.fee_asset} if fill else _NO_FILL
            row = shapes.order(account, order, self.faults.skew_ms) | traded
        for subscription in self._subscriptions:
            if is_wanted(subscription, order.symbol):
                self.send({"arg": dict(subscription.values), "data": [row]})

    @property
    def _channel(self) -> str:
        return "orders-algo" if self.request.path.endswith("/business") else "orders"

    def _log_in(self, sent: Params) -> None:
        key, signed = sent.text("apiKey"), sent.text("timestamp") + "GET/users/self/verify"
        if sent.text("passphrase") != f"paper-{key}":
            raise ApiError(60024, "Wrong passphrase")
        if abs(self.venue_ms // 1000 - sent.decimal("timestamp")) > MAX_SIGNATURE_AGE_S:
            raise ApiError(60006, "Timestamp request expired")
        if not is_signed(signed, self.engine.secret_of(key), sent.text("sign"), base64=True):
            raise ApiError(60007, "Invalid sign")
        name = self.engine.name_of(key)
        if self.accounts or not self.engine.claim(name, "okx"):
            raise ApiError(60009, "Login failed.")
        self.accounts.append(self.engine.account(name))
        self.send({"event": "login", "code": "0", "msg": "", "connId": "paper"})

    def _subscribe(self, sent: Params) -> None:
        if not self.accounts:
            raise ApiError(60011, "Please log in")
        if sent.text("channel") != self._channel:
            raise ApiError(60018, "Wrong URL or channel doesn't exist.")
        self._subscriptions = (*(each for each in self._subscriptions if each.values != sent.values), sent)
        self.is_subscribed = True
        self.send({"event": "subscribe", "arg": dict(sent.values), "connId": "paper"})
