"""The path of a request through Binance, spot or futures: limits, signature, clock, then the endpoint."""

import re
from abc import abstractmethod
from functools import cached_property
from urllib.parse import parse_qsl, unquote_plus

from onceward_services.paper.binance.errors import explain, missing
from onceward_services.paper.binance.meter import Allowance, Meter, banned, too_many_orders, too_much_weight
from onceward_services.paper.faults import Ban, Maintenance
from onceward_services.paper.messages import Call, Code, Operation, Request, Response
from onceward_services.paper.params import BadParam, Params
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.signatures import is_signed
from onceward_services.paper.wire import Wire, json_response

_SIGNATURE = re.compile(r"(?:^|&)signature=([^&]*)")
_ERROR_CODE = re.compile(r'\{\s*"code"\s*:\s*(-\d+)')
_CLIENT_IDS = ("origClientOrderId", "newClientOrderId", "clientAlgoId", "listClientOrderId")
_MAX_AHEAD_MS = 1000
_DEFAULT_WINDOW_MS = 5000
_MAX_WINDOW_MS = 60_000


class BinanceWire(Wire):
    any_case = True
    # The refusal of an order whose receive window ran out on its way to the matching engine.
    too_late: tuple[int, str]

    @property
    @abstractmethod
    def allowance(self) -> Allowance: ...

    @abstractmethod
    def purpose(self, params: dict[str, str]) -> Operation:
        """What an order is for, read leniently because it may yet be refused."""

    @cached_property
    def _meter(self) -> Meter:
        return Meter()

    def parse(self, request: Request) -> Call:
        # Where both carry a parameter, the query's wins.
        params = dict(parse_qsl(request.body) + parse_qsl(request.query))
        params.pop("signature", None)
        endpoint, key = self.endpoint(request), request.header("X-MBX-APIKEY") or None
        return Call(
            request=request,
            venue=self.kind,
            key=key,
            account=self.account_of(key),
            operation=(endpoint.operation or self.purpose(params)) if endpoint else "unknown",
            symbol=params.get("symbol"),
            client_id=next((params[name] for name in _CLIENT_IDS if name in params), None),
            params=params,
        )

    def turn_away(self, call: Call, outage: Maintenance | Ban, until_ms: int) -> Response:
        until_ms, now_ms = until_ms + self.faults.skew_ms, self.venue_ms
        if isinstance(outage, Maintenance):
            error = ApiError(-1001, "Internal error; unable to process your request. Please try again.", status=503)
        elif outage.account is not None:
            error = too_many_orders(self.allowance.orders_per_10s, "TEN_SECONDS", until_ms, now_ms)
        elif outage.status == 429:
            error = too_much_weight(self.allowance.weight_per_minute, until_ms, now_ms)
        else:
            error = banned(until_ms, now_ms)
        return self.failure(error)

    def code_of(self, response: Response) -> Code | None:
        found = _ERROR_CODE.match(response.body)
        return int(found[1]) if found else None

    def check(self, call: Call, headers: dict[str, str]) -> None:
        request, now_ms = call.request, self.venue_ms
        endpoint = self.endpoint(request)
        if endpoint is None:
            raise ApiError(-5000, f"Path {request.path}, Method {request.method} is invalid", status=404)
        self._meter.count_weight(request.address, self.weight(call), self.allowance, now_ms, headers)
        if not endpoint.signed:
            return
        if call.key is None or call.account is None:
            raise ApiError(-2014, "API-key format invalid.", status=401)
        if not request.path.endswith("/listenKey"):  # Which needs the key, and no signature.
            _check_signature(request, self.engine.secret_of(call.key))
            check_clock(Params(call.params), now_ms)
        # The wallet's endpoints serve spot and futures keys alike.
        if not request.path.startswith("/sapi/") and not self.engine.claim(call.account, self.kind):
            raise ApiError(-2015, "Invalid API-key, IP, or permissions for action.", status=401)
        if endpoint.places_order:
            self._meter.count_order(call.account, self.allowance, now_ms, headers)

    def weight(self, call: Call) -> int:
        return self.endpoints[call.request.method, call.request.path].weight_for(call.symbol)

    def check_deadline(self, call: Call) -> None:
        if _is_overdue(Params(call.params), self.venue_ms):
            raise ApiError(*self.too_late)

    def explain(self, bad: BadParam) -> ApiError:
        return explain(bad)

    def failure(self, error: ApiError) -> Response:
        response = json_response(error.status or 400, {"code": error.code, "msg": error.message})
        if error.retry_after_s is not None:
            response.headers["Retry-After"] = str(error.retry_after_s)
        return response


def check_clock(params: Params, now_ms: int) -> None:
    if params.integer("recvWindow", _DEFAULT_WINDOW_MS) > _MAX_WINDOW_MS:
        raise ApiError(-1131, "recvWindow must be less than 60000")
    if params.integer("timestamp") >= now_ms + _MAX_AHEAD_MS:
        raise ApiError(-1021, "Timestamp for this request was 1000ms ahead of the server's time.")
    if _is_overdue(params, now_ms):
        raise ApiError(-1021, "Timestamp for this request is outside of the recvWindow.")


def _is_overdue(params: Params, now_ms: int) -> bool:
    return now_ms - params.integer("timestamp") > params.integer("recvWindow", _DEFAULT_WINDOW_MS)


def _check_signature(request: Request, secret: str) -> None:
    """The signature covers the query followed by the body, with nothing between them."""
    given = _SIGNATURE.search(request.query) or _SIGNATURE.search(request.body)
    if given is None:
        raise missing("signature")
    signed = _SIGNATURE.sub("", request.query) + _SIGNATURE.sub("", request.body)
    if not is_signed(signed, secret, unquote_plus(given[1]), rsa=True, ed25519=True):
        raise ApiError(-1022, "Signature for this request is not valid.")
