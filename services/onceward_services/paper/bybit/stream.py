"""The private stream, with its `order` and `execution` topics."""

from onceward_services.paper.account import Account
from onceward_services.paper.bybit import shapes
from onceward_services.paper.messages import Json
from onceward_services.paper.params import BadParam, Params, flat_json
from onceward_services.paper.records import Fill, Order
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.streams import Stream
from onceward_services.paper.views import as_one


class BybitStream(Stream):
    _topics: frozenset[str] = frozenset()

    def answer(self, text: str) -> None:
        message = Params(flat_json(text))
        operation, arguments = message.text("op", ""), message.within("args")
        reply = {"req_id": message.text("req_id", ""), "op": operation, "conn_id": "paper"}
        if operation == "ping":
            self.send(reply | {"op": "pong", "args": [str(self.venue_ms)]})
            return
        succeeds = self._log_in(arguments) if operation == "auth" else operation == "subscribe" and bool(self.accounts)
        if succeeds and operation == "subscribe":
            self._topics |= set(arguments.values.values())
            self.is_subscribed = True
        self.send(reply | {"success": succeeds, "ret_msg": "" if succeeds else "Request not authorized"})

    def report(self, account: Account, order: Order, fill: Fill | None) -> None:
        if fill:
            self._push("execution", shapes.execution(account, fill, self.faults.skew_ms))
        # The order that a trigger sent has already been reported under its id.
        if order.status != "triggered":
            self._push("order", shapes.order(account, as_one(account, order), self.faults.skew_ms))

    def _push(self, subject: str, row: Json) -> None:
        for topic in self._topics & {subject, f"{subject}.linear"}:
            self.send({"topic": topic, "creationTime": self.venue_ms, "data": [row | {"category": "linear"}]})

    def _log_in(self, arguments: Params) -> bool:
        try:
            key, expires_ms, signature = arguments.text("0"), arguments.integer("1"), arguments.text("2")
        except BadParam:
            return False
        is_genuine = is_signed(f"GET/realtime{expires_ms}", self.engine.secret_of(key), signature, rsa=True)
        name = self.engine.name_of(key)
        if self.accounts or not is_genuine or expires_ms <= self.venue_ms or not self.engine.claim(name, "bybit"):
            return False
        self.accounts.append(self.engine.account(name))
        return True
