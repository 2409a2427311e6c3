"""The path of a request through OKX. A write is refused item by item, in `sCode`."""

from collections import defaultdict
from datetime import datetime
from functools import cached_property, partial

from onceward_services.paper.context import Context
from onceward_services.paper.faults import Ban, Maintenance
from onceward_services.paper.limits import RollingWindow
from onceward_services.paper.messages import Call, Code, Json, Operation, Request, Response
from onceward_services.paper.okx import errors, holdings, lists, public, writes
from onceward_services.paper.okx.contracts import symbol_of
from onceward_services.paper.params import BadParam, Params, json_params
from onceward_services.paper.refusals import ApiError, Refused
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.wire import Endpoint, Wire, json_object, json_response

ENDPOINTS = {
    ("GET", "/api/v5/public/time"): Endpoint(public.time, "time", 10, signed=False),
    ("GET", "/api/v5/public/instruments"): Endpoint(public.instruments, "markets", 20, signed=False),
    ("GET", "/api/v5/public/mark-price"): Endpoint(public.mark_prices, "price", 10, signed=False),
    ("GET", "/api/v5/market/mark-price-candles"): Endpoint(public.mark_price_candles, "price", 20, signed=False),
    ("GET", "/api/v5/market/ticker"): Endpoint(public.tickers, "price", 20, signed=False),
    ("GET", "/api/v5/market/tickers"): Endpoint(public.tickers, "price", 20, signed=False),
    ("POST", "/api/v5/trade/order"): Endpoint(writes.place, None, 60),
    ("POST", "/api/v5/trade/batch-orders"): Endpoint(writes.place, None, 60),
    ("POST", "/api/v5/trade/order-algo"): Endpoint(writes.place_algo, None, 20),
    ("POST", "/api/v5/trade/cancel-order"): Endpoint(writes.cancel, "cancel", 60),
    ("POST", "/api/v5/trade/cancel-batch-orders"): Endpoint(writes.cancel, "cancel", 60),
    ("POST", "/api/v5/trade/cancel-algos"): Endpoint(writes.cancel_algo, "cancel", 20),
    ("GET", "/api/v5/trade/order"): Endpoint(lists.order, "look_up", 60),
    ("GET", "/api/v5/trade/order-algo"): Endpoint(lists.algo, "look_up", 20),
    ("GET", "/api/v5/trade/orders-pending"): Endpoint(lists.pending, "open_orders", 60),
    ("GET", "/api/v5/trade/orders-algo-pending"): Endpoint(lists.pending_algos, "open_orders", 20),
    ("GET", "/api/v5/trade/orders-history"): Endpoint(lists.history, "look_up", 40),
    ("GET", "/api/v5/trade/orders-algo-history"): Endpoint(lists.algo_history, "look_up", 20),
    ("GET", "/api/v5/trade/fills"): Endpoint(lists.recent_fills, "fills", 60),
    ("GET", "/api/v5/trade/fills-history"): Endpoint(lists.fills, "fills", 10),
    ("GET", "/api/v5/account/bills"): Endpoint(partial(lists.bills, days=7), "funding", 10),
    ("GET", "/api/v5/account/bills-archive"): Endpoint(partial(lists.bills, days=90), "funding", 5),
    ("GET", "/api/v5/account/positions"): Endpoint(holdings.positions, "positions", 10),
    ("GET", "/api/v5/account/balance"): Endpoint(holdings.balance, "balance", 10),
    ("GET", "/api/v5/account/config"): Endpoint(holdings.config, "settings", 5),
    ("POST", "/api/v5/account/set-position-mode"): Endpoint(holdings.set_position_mode, "configure", 5),
    ("GET", "/api/v5/account/leverage-info"): Endpoint(holdings.leverage_info, "leverage", 20),
    ("POST", "/api/v5/account/set-leverage"): Endpoint(holdings.set_leverage, "configure", 20),
    ("GET", "/api/v5/asset/currencies"): Endpoint(lambda _: [], "markets", 12),
}
MAX_SIGNATURE_AGE_S = 30
_COUNTED_PER_INSTRUMENT = (
    writes.place,
    writes.place_algo,
    writes.cancel,
    writes.cancel_algo,
    lists.order,
    public.mark_prices,
)
_ORDERS_PER_ACCOUNT = 1000
_MAX_BATCH = 20


class OkxWire(Wire):
    kind = "okx"
    prefixes = ("/api/v5/",)
    endpoints = ENDPOINTS
    refusals = errors.REFUSALS

    @cached_property
    def _windows(self) -> defaultdict[tuple[str | None, ...], RollingWindow]:
        return defaultdict(lambda: RollingWindow(2000))

    def parse(self, request: Request) -> Call:
        # The first item of a batch is logged as if it had been sent alone.
        params = {name.removeprefix("0."): value for name, value in json_params(request).items()}
        endpoint, key = self.endpoint(request), request.header("OK-ACCESS-KEY") or None
        operation = (endpoint.operation or _purpose(params)) if endpoint else "unknown"
        client_id = params.get("algoClOrdId" if "algo" in request.path else "clOrdId")
        symbol = symbol_of(params.get("instId", ""))
        return Call(request, self.account_of(key), operation, symbol, client_id, params, self.kind, key)

    def turn_away(self, call: Call, outage: Maintenance | Ban, until_ms: int) -> Response:
        if isinstance(outage, Maintenance):
            return self.failure(ApiError(50001, "Service temporarily unavailable. Please try again later.", status=503))
        return self.failure(_too_many_requests())

    def check(self, call: Call, headers: dict[str, str]) -> None:
        request, endpoint = call.request, self.endpoint(call.request)
        if endpoint is None:
            raise ApiError(404, "Not Found", status=404)
        if endpoint.signed:
            self._authenticate(call)
        instrument = call.symbol if endpoint.handle in _COUNTED_PER_INSTRUMENT else None
        caller = call.account if endpoint.signed else request.address
        if not self._admits(endpoint.weight, caller, request.method, request.path, instrument):
            raise _too_many_requests()
        if endpoint.handle is writes.place and not self._admits(_ORDERS_PER_ACCOUNT, caller):
            raise ApiError(50061, "You've reached the maximum order rate limit for this account.")
        if self._has_expired(call):
            raise ApiError(50036, "The expTime can't be earlier than the current system time.")

    def check_deadline(self, call: Call) -> None:
        if self._has_expired(call):
            raise ApiError(50037, "Order expired.")

    def respond(self, endpoint: Endpoint, context: Context) -> Response:
        if endpoint.operation not in (None, "cancel"):
            return json_response(200, {"code": "0", "msg": "", "data": endpoint.handle(context)})
        later = (context.params.within(str(index)) for index in range(1, _MAX_BATCH))
        data = [self._write(endpoint, context, item) for item in (context.params, *filter(None, later))]
        failed = sum(item["sCode"] != "0" for item in data)
        if failed == len(data):
            return json_response(200, {"code": "1", "msg": "All operations failed", "data": data})
        code, message = ("2", "Bulk operation partially succeeded.") if failed else ("0", "")
        return json_response(200, {"code": code, "msg": message, "data": data})

    def explain(self, bad: BadParam) -> ApiError:
        return errors.explain(bad)

    def failure(self, error: ApiError) -> Response:
        return json_response(error.status or 200, {"code": str(error.code), "msg": error.message, "data": []})

    def code_of(self, response: Response) -> Code | None:
        match json_object(response.body):
            case {"code": "1", "data": [{"sCode": code}, *_]} | {"code": "2", "data": [{"sCode": code}]}:
                return int(code) if str(code).isdecimal() else None
            case {"code": str(code)} if code.isdecimal() and code not in ("0", "2"):
                return int(code)
        return None

    def _write(self, endpoint: Endpoint, context: Context, item: Params) -> Json:
        try:
            ids, code, message = endpoint.handle(context, item), "0", ""
        except (ApiError, BadParam, Refused) as error:
            refusal = self.in_own_words(error)
            ids = {name: item.text(name, "") for name in ("ordId", "clOrdId", "algoId", "algoClOrdId")}
            code, message = str(refusal.code), refusal.message
        return {**ids, "tag": item.text("tag", ""), "ts": str(context.venue_ms), "sCode": code, "sMsg": message}

    def _admits(self, allowed: int, *counter: str | None) -> bool:
        return self._windows[counter].admits(allowed * self.limits().endpoint_scale, self.engine.now_ms())

    def _has_expired(self, call: Call) -> bool:
        """`expTime` does not cover algo orders."""
        endpoint, sent = self.endpoint(call.request), Params({"expTime": call.request.header("expTime")})
        is_covered = endpoint is not None and endpoint.handle is writes.place and "expTime" in sent
        return is_covered and self.venue_ms > sent.integer("expTime")

    def _authenticate(self, call: Call) -> None:
        request, stamp = call.request, call.request.header("OK-ACCESS-TIMESTAMP")
        if call.key is None or call.account is None:
            raise ApiError(50103, 'Request header "OK-ACCESS-KEY" cannot be empty.', status=401)
        if request.header("OK-ACCESS-PASSPHRASE") != f"paper-{call.key}":
            raise ApiError(50105, 'Request header "OK-ACCESS-PASSPHRASE" incorrect.', status=401)
        try:
            age_s = self.venue_ms / 1000 - datetime.fromisoformat(stamp).timestamp()
        except ValueError:
            raise ApiError(50112, "Invalid OK-ACCESS-TIMESTAMP.", status=401) from None
        if abs(age_s) > MAX_SIGNATURE_AGE_S:
            raise ApiError(50102, "Timestamp request expired.", status=401)
        signed = stamp + request.method + request.path + (request.query and f"?{request.query}") + request.body
        if not is_signed(signed, self.engine.secret_of(call.key), request.header("OK-ACCESS-SIGN"), base64=True):
            raise ApiError(50113, "Invalid signature.", status=401)
        if not self.engine.claim(call.account, self.kind):
            raise ApiError(50111, "Invalid OK-ACCESS-KEY.", status=401)


def _too_many_requests() -> ApiError:
    return ApiError(50011, "Too Many Requests", status=429)


def _purpose(params: dict[str, str]) -> Operation:
    """What an order is for, read leniently because it may yet be refused."""
    kind = params.get("ordType")
    if kind in ("conditional", "oco", "trigger"):
        return "target" if params.get("tpTriggerPx") and not params.get("slTriggerPx") else "stop"
    against_its_side = (params.get("posSide"), params.get("side")) in (("long", "sell"), ("short", "buy"))
    if against_its_side or params.get("reduceOnly") == "true":
        return "target" if kind in ("limit", "post_only") else "close"
    return "entry"
