"""The path of a request through Bybit, which answers nearly everything with HTTP 200 and a `retCode`."""

from collections import defaultdict
from collections.abc import Callable

from onceward_services.paper.bybit import holdings, orders, public
from onceward_services.paper.context import Context
from onceward_services.paper.engine import Engine
from onceward_services.paper.faults import Ban, Maintenance
from onceward_services.paper.injector import Injector
from onceward_services.paper.limits import Limits, RollingWindow
from onceward_services.paper.messages import Call, Code, Json, Operation, Request, Response
from onceward_services.paper.params import BadParam, Params, json_params
from onceward_services.paper.refusals import ApiError, Reason
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.wire import Endpoint, Wire, json_object, json_response

ENDPOINTS = {
    ("GET", "/v5/market/time"): Endpoint(public.time, "time", signed=False),
    ("GET", "/v5/market/instruments-info"): Endpoint(public.instruments, "markets", signed=False),
    ("GET", "/v5/market/tickers"): Endpoint(public.tickers, "price", signed=False),
    ("POST", "/v5/order/create"): Endpoint(orders.create, None, 10),
    ("POST", "/v5/order/cancel"): Endpoint(orders.cancel, "cancel", 10),
    ("GET", "/v5/order/realtime"): Endpoint(orders.realtime, "open_orders", 50),
    ("GET", "/v5/order/history"): Endpoint(orders.history, "look_up", 50),
    ("GET", "/v5/execution/list"): Endpoint(orders.executions, "fills", 50),
    ("GET", "/v5/position/list"): Endpoint(holdings.positions, "positions", 50),
    ("POST", "/v5/position/switch-mode"): Endpoint(holdings.switch_mode, "configure", 10),
    ("POST", "/v5/position/set-leverage"): Endpoint(holdings.set_leverage, "configure", 10),
    ("POST", "/v5/account/set-margin-mode"): Endpoint(holdings.set_margin_mode, "configure", 5),
    ("GET", "/v5/account/wallet-balance"): Endpoint(holdings.wallet, "balance", 50),
    ("GET", "/v5/account/info"): Endpoint(holdings.account_info, "leverage", 50),
    ("GET", "/v5/user/query-api"): Endpoint(holdings.key_info, "settings", 10),
    ("GET", "/v5/asset/coin/query-info"): Endpoint(lambda _: {"rows": []}, "markets", 5),
}
_NO_POSITION = (110017, "current position is zero, cannot fix reduce-only order qty")
REFUSALS = {
    Reason.UNKNOWN_SYMBOL: (10001, "params error: symbol invalid"),
    Reason.MARKET_CLOSED: (110074, "This contract is not live"),
    Reason.UNKNOWN_ORDER: (110001, "order not exists or too late to cancel"),
    Reason.WRONG_POSITION_SIDE: (10001, "position idx not match position mode"),
    Reason.DUPLICATE_CLIENT_ID: (110072, "OrderLinkedID is duplicate"),
    Reason.NOTHING_TO_REDUCE: _NO_POSITION,
    Reason.NO_POSITION_YET: _NO_POSITION,
    Reason.INSUFFICIENT_MARGIN: (110007, "ab not enough for new order"),
    Reason.TOO_MANY_CONDITIONALS: (110009, "The number of stop orders exceeds the maximum allowable limit"),
    Reason.ALREADY_CLOSING: (10001, "a conditional order already closes this position"),
    Reason.MODE_HELD_BY_ORDERS: (110028, "You have existing open orders, so the position mode cannot be switched."),
    Reason.MODE_HELD_BY_POSITION: (110024, "You have an existing position, so the position mode cannot be switched."),
}


class BybitWire(Wire):
    kind = "bybit"
    prefixes = ("/v5/",)
    endpoints = ENDPOINTS
    refusals = REFUSALS

    def __init__(self, engine: Engine, faults: Injector, limits: Callable[[], Limits]) -> None:
        super().__init__(engine, faults, limits)
        self._by_address: defaultdict[str, RollingWindow] = defaultdict(lambda: RollingWindow(5000))
        self._by_key: defaultdict[tuple[str, str], RollingWindow] = defaultdict(lambda: RollingWindow(1000))
        self._banned_until_ms: dict[str, int] = {}

    def parse(self, request: Request) -> Call:
        params, endpoint = json_params(request), self.endpoint(request)
        operation = (endpoint.operation or _purpose(params)) if endpoint else "unknown"
        if operation == "open_orders" and orders.names_an_order(Params(params)):
            operation = "look_up"
        key, symbol = request.header("X-BAPI-API-KEY") or None, params.get("symbol")
        name = self.account_of(key)
        # Bybit has no endpoint for the leverage, which shows in one symbol's row. It matters on isolated margin.
        account = self.engine.accounts.get(name or "")
        if operation == "positions" and symbol and account and account.profile.isolated:
            operation = "leverage"
        return Call(request, name, operation, symbol, params.get("orderLinkId"), params, self.kind, key)

    def turn_away(self, call: Call, outage: Maintenance | Ban, until_ms: int) -> Response:
        if isinstance(outage, Maintenance):
            return self.failure(ApiError(10016, "Service is restarting.", status=503))
        if outage.account is None:
            return self.failure(_too_frequent())
        response, endpoint = self.failure(_too_many_visits()), self.endpoint(call.request)
        response.headers.update(_usage(endpoint.weight if endpoint else 0, 0, until_ms + self.faults.skew_ms))
        return response

    def check(self, call: Call, headers: dict[str, str]) -> None:
        request, endpoint = call.request, self.endpoint(call.request)
        self._count_address(request.address)
        if endpoint is None:
            raise ApiError(10017, "Route not found.", status=404)
        if not endpoint.signed:
            return
        if call.key is None or call.account is None:
            raise ApiError(10003, "API key is invalid.", status=401)
        stamp, window = request.header("X-BAPI-TIMESTAMP"), request.header("X-BAPI-RECV-WINDOW")
        signed = stamp + call.key + window + (request.query if request.method == "GET" else request.body)
        if not is_signed(signed, self.engine.secret_of(call.key), request.header("X-BAPI-SIGN"), rsa=True):
            raise ApiError(10004, "Error sign, please check your signature generation algorithm.")
        self.check_deadline(call)
        if not self.engine.claim(call.account, self.kind):
            raise ApiError(10003, "API key is invalid.")
        self._count_key(self._by_key[call.account, request.path], endpoint.weight, headers)

    def check_deadline(self, call: Call) -> None:
        sent = Params({name: call.request.header(f"X-BAPI-{name}") for name in ("TIMESTAMP", "RECV-WINDOW")})
        stamp_ms, window_ms, now_ms = sent.integer("TIMESTAMP"), sent.integer("RECV-WINDOW", 5000), self.venue_ms
        if not now_ms - window_ms <= stamp_ms < now_ms + 1000:
            times = f"req_timestamp[{stamp_ms}],server_timestamp[{now_ms}],recv_window[{window_ms}]"
            raise ApiError(10002, f"invalid request, please check your server timestamp or recv_window param. {times}")

    def respond(self, endpoint: Endpoint, context: Context) -> Response:
        return self._envelope(200, 0, "OK", endpoint.handle(context))

    def explain(self, bad: BadParam) -> ApiError:
        if bad.problem == "too_large":
            return ApiError(10001, "The number of contracts exceeds maximum limit allowed: too large")
        return ApiError(10001, f"{bad.name.capitalize()} invalid" if bad.problem == "step" else f"params error: {bad}")

    def failure(self, error: ApiError) -> Response:
        if error.status == 403:
            return Response(403, error.message, {"Content-Type": "text/plain"})
        return self._envelope(error.status or 200, error.code, error.message, {})

    def code_of(self, response: Response) -> Code | None:
        return 403 if response.status == 403 else json_object(response.body).get("retCode") or None

    def _envelope(self, status: int, code: Code, message: str, result: Json) -> Response:
        body = {"retCode": code, "retMsg": message, "result": result, "retExtInfo": {}, "time": self.venue_ms}
        return json_response(status, body)

    def _count_address(self, address: str) -> None:
        limits, now_ms = self.limits(), self.engine.now_ms()
        if now_ms < self._banned_until_ms.get(address, 0):
            raise _too_frequent()
        if not self._by_address[address].admits(limits.bybit_requests_per_5s, now_ms):
            self._banned_until_ms[address] = now_ms + limits.bybit_ban_s * 1000
            raise _too_frequent()

    def _count_key(self, window: RollingWindow, allowed: int, headers: dict[str, str]) -> None:
        limit = allowed * self.limits().endpoint_scale
        if not window.admits(limit, self.engine.now_ms()):
            headers.update(_usage(limit, 0, window.times_ms[0] + window.length_ms + self.faults.skew_ms))
            raise _too_many_visits()
        headers.update(_usage(limit, limit - len(window.times_ms), self.venue_ms))


def _too_frequent() -> ApiError:
    return ApiError(403, "403, access too frequent", status=403)


def _too_many_visits() -> ApiError:
    return ApiError(10006, "Too many visits!")


def _usage(limit: int, left: int, reset_ms: int) -> dict[str, str]:
    return {"X-Bapi-Limit": str(limit), "X-Bapi-Limit-Status": str(left), "X-Bapi-Limit-Reset-Timestamp": str(reset_ms)}


def _purpose(params: dict[str, str]) -> Operation:
    """What an order is for, read leniently because it may yet be refused."""
    side = params.get("side")
    if params.get("triggerPrice"):
        return "stop" if (side == "Sell") == (params.get("triggerDirection") == "2") else "target"
    flagged = "true" in (params.get("reduceOnly"), params.get("closeOnTrigger"))
    if flagged or (params.get("positionIdx"), side) in (("1", "Sell"), ("2", "Buy")):
        rests = params.get("orderType") == "Limit" and params.get("timeInForce") not in ("IOC", "FOK")
        return "target" if rests else "close"
    return "entry"
