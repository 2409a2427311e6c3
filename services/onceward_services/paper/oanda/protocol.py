"""The path of a request through OANDA: a bearer token, no signature and no deadline."""

import re
from collections import defaultdict
from collections.abc import Callable

from onceward_services.paper.context import Context
from onceward_services.paper.engine import Change, Engine
from onceward_services.paper.faults import Ban, Maintenance
from onceward_services.paper.injector import Injector
from onceward_services.paper.limits import Limits, RollingWindow
from onceward_services.paper.messages import Call, Code, Json, Operation, Request, Response
from onceward_services.paper.oanda import errors, history, reads, writes
from onceward_services.paper.oanda.account_view import AccountView, find_order, find_trade
from onceward_services.paper.oanda.log import TransactionLog
from onceward_services.paper.params import BadParam, json_params
from onceward_services.paper.records import Fill, Order, Payment, Rejection
from onceward_services.paper.refusals import ApiError, Refused
from onceward_services.paper.wire import Endpoint, Wire, json_object, json_response

# Under /v3/accounts/{accountID}. A star is the specifier of an order, trade, position or transaction.
ENDPOINTS = {
    ("GET", ""): Endpoint(reads.details, "positions"),
    ("GET", "/summary"): Endpoint(reads.summary, "balance"),
    ("GET", "/instruments"): Endpoint(reads.instruments, "markets"),
    ("GET", "/pricing"): Endpoint(reads.pricing, "price"),
    ("POST", "/orders"): Endpoint(writes.create_order, None),
    ("GET", "/orders"): Endpoint(reads.orders, "open_orders"),
    ("GET", "/pendingOrders"): Endpoint(reads.pending_orders, "open_orders"),
    ("GET", "/orders/*"): Endpoint(reads.order, "look_up"),
    ("PUT", "/orders/*"): Endpoint(writes.replace_order, None),
    ("PUT", "/orders/*/cancel"): Endpoint(writes.cancel_order, "cancel"),
    ("GET", "/trades"): Endpoint(reads.trades, "positions"),
    ("GET", "/openTrades"): Endpoint(reads.open_trades, "positions"),
    ("GET", "/trades/*"): Endpoint(reads.trade, "look_up"),
    ("PUT", "/trades/*/close"): Endpoint(writes.close_trade, "close"),
    ("PUT", "/trades/*/orders"): Endpoint(writes.set_trade_orders, None),
    ("GET", "/positions"): Endpoint(reads.positions, "positions"),
    ("GET", "/openPositions"): Endpoint(reads.open_positions, "positions"),
    ("GET", "/positions/*"): Endpoint(reads.position, "positions"),
    ("PUT", "/positions/*/close"): Endpoint(writes.close_position, "close"),
    ("GET", "/transactions"): Endpoint(history.pages, "fills"),
    ("GET", "/transactions/sinceid"): Endpoint(history.since_id, "fills"),
    ("GET", "/transactions/idrange"): Endpoint(history.id_range, "fills"),
    ("GET", "/transactions/*"): Endpoint(history.one, "fills"),
}
_ACCOUNTS = Endpoint(reads.accounts, "settings")
_PATH = re.compile(r"/v3/accounts/(?P<accountID>[^/]+)(?P<list>/\w+|)(?:/(?P<specifier>[^/]+))?(?P<action>/\w+|)")
_CLIENT_IDS = tuple(f"{name}.clientExtensions.id" for name in ("order", "stopLoss", "takeProfit"))


class OandaWire(Wire):
    kind = "oanda"
    prefixes = ("/v3/",)
    endpoints = ENDPOINTS
    refusals = errors.REFUSALS

    def __init__(self, engine: Engine, faults: Injector, limits: Callable[[], Limits]) -> None:
        super().__init__(engine, faults, limits)
        self._logs: dict[str, TransactionLog] = {}
        self._by_address: defaultdict[str, RollingWindow] = defaultdict(lambda: RollingWindow(1000))
        engine.watchers.append(self._note)

    def endpoint(self, request: Request) -> Endpoint | None:
        path = _PATH.fullmatch(request.path)
        if path is None:
            return _ACCOUNTS if (request.method, request.path) == ("GET", "/v3/accounts") else None
        if path["specifier"] is None:
            return ENDPOINTS.get((request.method, path["list"]))
        named = ENDPOINTS.get((request.method, f"{path['list']}/{path['specifier']}{path['action']}"))
        return named or ENDPOINTS.get((request.method, f"{path['list']}/*{path['action']}"))

    def parse(self, request: Request) -> Call:
        params, endpoint, path = json_params(request), self.endpoint(request), _PATH.fullmatch(request.path)
        params |= {name: path[name] for name in ("accountID", "specifier") if path and path[name]}
        scheme, _, token = request.header("Authorization").partition(" ")
        key = token if token and scheme == "Bearer" else None
        operation = (endpoint.operation or _purpose(params)) if endpoint else "unknown"
        if operation == "open_orders" and params.get("state", "PENDING") != "PENDING":
            operation = "look_up"
        specifier = params.get("specifier", "")
        named = specifier[1:] if specifier.startswith("@") else None
        client_id = next((params[name] for name in _CLIENT_IDS if name in params), named)
        symbol = self._symbol(self.account_of(key), path["list"] if path else "", params)
        return Call(request, self.account_of(key), operation, symbol, client_id, params, self.kind, key)

    def turn_away(self, call: Call, outage: Maintenance | Ban, until_ms: int) -> Response:
        if isinstance(outage, Maintenance):
            return self.failure(ApiError(503, "System under maintenance, please try again later.", status=503))
        return self.failure(_too_many_requests())

    def check(self, call: Call, headers: dict[str, str]) -> None:
        if not self._by_address[call.request.address].admits(self.limits().oanda_requests_per_s, self.engine.now_ms()):
            raise _too_many_requests()
        if self.endpoint(call.request) is None:
            raise ApiError(404, "Unrecognized endpoint", status=404)
        # There is no secret to get wrong, so changing the account's secret revokes its token.
        key = call.key
        if (
            key is None
            or self.engine.secret_of(key) != f"paper-{key}"
            or not self.engine.claim(self.engine.name_of(key), self.kind)
        ):
            raise ApiError(401, "Insufficient authorization to perform request.", status=401)

    def check_deadline(self, call: Call) -> None:
        """OANDA has none: an order executes however late it is."""

    def respond(self, endpoint: Endpoint, context: Context) -> Response:
        view = AccountView(context, self._log(context.account.name))
        if context.call.request.method == "GET":
            return json_response(200, endpoint.handle(view))
        since = view.log.last_id()
        try:
            body = endpoint.handle(view)
            status = 201 if endpoint.handle in (writes.create_order, writes.replace_order) else 200
        except (ApiError, BadParam, Refused) as error:
            refusal = self.in_own_words(error)
            body, status = self._reject(view, refusal), refusal.status or 400
        related = [str(each.id) for each in view.log.transactions[since:]]
        return json_response(status, view.reply(body | {"relatedTransactionIDs": related}))

    def explain(self, bad: BadParam) -> ApiError:
        return errors.explain(bad)

    def failure(self, error: ApiError) -> Response:
        return json_response(error.status or 400, _error(error))

    def code_of(self, response: Response) -> Code | None:
        """The status stands in where an error has no code."""
        body = json_object(response.body) if response.status >= 400 else {}
        return body.get("errorCode") or (response.status if "errorMessage" in body else None)

    def _log(self, name: str) -> TransactionLog:
        if name not in self._logs:
            self._logs[name] = TransactionLog(self.engine.accounts[name])
        return self._logs[name]

    def _note(self, change: Change) -> None:
        if isinstance(change, Rejection):
            self._log(change.account).add(change.time_ms, change.details)
        elif isinstance(change, Order) and (market := self.engine.markets[change.symbol]).forex:
            self._log(change.account).note_order(change, market)
        elif isinstance(change, Fill) and (market := self.engine.markets[change.symbol]).forex:
            self._log(change.account).note_fill(change, market)
        elif isinstance(change, Payment) and change.trade_id:
            self._log(change.account).note_financing(change, change.trade_id)

    def _reject(self, view: AccountView, refusal: ApiError) -> Json:
        """A rejection is a transaction too."""
        call = view.context.call
        name, kind = _rejected(call)
        details: Json = {"type": f"{kind}_REJECT", "rejectReason": refusal.code}
        details |= {
            field: call.params[f"order.{field}"] for field in ("instrument", "units") if f"order.{field}" in call.params
        }
        if call.client_id and call.operation != "cancel":
            details["clientExtensions"] = {"id": call.client_id}
        self.engine.apply(Rejection(view.account.name, self.engine.now_ms(), details))
        return {f"{name}RejectTransaction": view.transaction(view.log.transactions[-1])} | _error(refusal)

    def _symbol(self, name: str | None, of: str, params: dict[str, str]) -> str | None:
        """A request that names a trade or an order is about that one's instrument."""
        specifier = params.get("specifier", "")
        instrument = specifier if of == "/positions" else params.get("order.instrument") or params.get("instrument")
        if named := instrument or params.get("instruments"):
            return None if "," in named else named.replace("_", "")
        if name not in self._logs:
            return None
        account, log = self.engine.accounts[name], self._logs[name]
        if of == "/orders" and specifier:
            order = find_order(account, log, specifier)
            return order.symbol if order else None
        if of == "/orders":
            specifier = params.get("order.tradeID") or "@" + params.get("order.clientTradeID", "")
        trade = find_trade(account, log, specifier) if of in ("/orders", "/trades") else None
        return trade.opening.symbol if trade else None


def _error(error: ApiError) -> Json:
    return {"errorMessage": error.message} | ({"errorCode": error.code} if isinstance(error.code, str) else {})


def _too_many_requests() -> ApiError:
    return ApiError(429, "Requests per second exceeded", status=429)


def _rejected(call: Call) -> tuple[str, str]:
    """What the reply calls the rejection, and the type of the transaction that was refused."""
    if call.operation == "cancel":
        return "orderCancel", "ORDER_CANCEL"
    if "/trades/" in call.request.path and call.operation != "close":
        return (
            ("stopLossOrder", "STOP_LOSS_ORDER")
            if call.operation == "stop"
            else ("takeProfitOrder", "TAKE_PROFIT_ORDER")
        )
    if "/positions/" in call.request.path:
        return "shortOrder" if call.params.get("longUnits", "NONE") == "NONE" else "longOrder", "MARKET_ORDER"
    return "order", call.params.get("order.type", "MARKET") + "_ORDER"


def _purpose(params: dict[str, str]) -> Operation:
    """What an order is for, read leniently because it may yet be refused."""
    kind = params.get("order.type")
    if kind in ("STOP_LOSS", "STOP") or any(name.startswith("stopLoss.") for name in params):
        return "stop"
    if kind == "TAKE_PROFIT" or any(name.startswith("takeProfit.") for name in params):
        return "target"
    if "stopLoss" in params or "takeProfit" in params:
        return "cancel"
    if params.get("order.positionFill") == "REDUCE_ONLY":
        return "target" if kind == "LIMIT" and params.get("order.timeInForce", "GTC") == "GTC" else "close"
    return "entry"
