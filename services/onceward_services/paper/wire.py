"""What every wire protocol does with a request, and what each must say for itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from onceward_services.paper.context import Context
from onceward_services.paper.engine import Engine
from onceward_services.paper.faults import Ban, Maintenance, Rule
from onceward_services.paper.injector import Injector
from onceward_services.paper.limits import Limits
from onceward_services.paper.messages import Call, Code, Json, Operation, Request, Response
from onceward_services.paper.params import BadParam, Params
from onceward_services.paper.records import VenueKind
from onceward_services.paper.refusals import ApiError, Reason, Refused


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`operation` is None where it places an order, whose parameters say what it is for.

    `weight` is what a call costs on Binance. On Bybit and OKX it is how many calls one window allows.
    """

    handle: Callable[..., Any]
    operation: Operation | None
    weight: int = 1
    weight_without_symbol: int | None = None
    signed: bool = True

    @property
    def places_order(self) -> bool:
        return self.operation is None

    def weight_for(self, symbol: str | None) -> int:
        return self.weight if symbol else self.weight_without_symbol or self.weight


@dataclass(frozen=True, slots=True)
class Admitted:
    """`headers` go on the reply: they report the usage as it stood on arrival."""

    headers: dict[str, str]


class Wire(ABC):
    kind: VenueKind
    prefixes: tuple[str, ...]
    endpoints: Mapping[tuple[str, str], Endpoint]
    refusals: Mapping[Reason, tuple[Code, str]]
    any_case = False

    def __init__(self, engine: Engine, faults: Injector, limits: Callable[[], Limits]) -> None:
        self.engine = engine
        self.faults = faults
        self.limits = limits

    @abstractmethod
    def parse(self, request: Request) -> Call:
        """Never fails: a request that makes no sense is still logged."""

    @abstractmethod
    def turn_away(self, call: Call, outage: Maintenance | Ban, until_ms: int) -> Response:
        """The reply during an injected maintenance or ban."""

    @abstractmethod
    def check(self, call: Call, headers: dict[str, str]) -> None:
        """The checks made on arrival: limits, signature and clock. It writes the usage into `headers`."""

    @abstractmethod
    def check_deadline(self, call: Call) -> None:
        """The check made on an order that reaches the matching engine late."""

    @abstractmethod
    def explain(self, bad: BadParam) -> ApiError: ...

    @abstractmethod
    def failure(self, error: ApiError) -> Response: ...

    @abstractmethod
    def code_of(self, response: Response) -> Code | None:
        """The venue's error code, if the response carries one."""

    @property
    def venue_ms(self) -> int:
        return self.engine.now_ms() + self.faults.skew_ms

    def account_of(self, key: str | None) -> str | None:
        return key and self.engine.name_of(key)

    def endpoint(self, request: Request) -> Endpoint | None:
        return self.endpoints.get((request.method, request.path))

    def respond(self, endpoint: Endpoint, context: Context) -> Response:
        return json_response(200, endpoint.handle(context))

    def admit(self, call: Call) -> Admitted | Response:
        headers: dict[str, str] = {}
        try:
            self.check(call, headers)
        except (ApiError, BadParam) as error:
            response = self.failure(self.in_own_words(error))
            response.headers.update(headers)
            return response
        return Admitted(headers)

    def execute(self, call: Call, rule: Rule) -> Response:
        """Carries out an admitted call, or refuses it."""
        endpoint, params = self.endpoint(call.request), Params(call.params, any_case=self.any_case)
        assert endpoint is not None, "only a known path is admitted"
        context = Context(self.engine, self.faults, self.limits(), rule, params, call, self.faults.skew_ms)
        try:
            if endpoint.places_order and rule.late_s and not rule.ignore_deadline:
                self.check_deadline(call)
            with self.engine.instant():
                return self.respond(endpoint, context)
        except (ApiError, BadParam, Refused) as error:
            return self.failure(self.in_own_words(error))

    def in_own_words(self, error: ApiError | BadParam | Refused) -> ApiError:
        if isinstance(error, Refused):
            return ApiError(*self.refusals[error.reason])
        return self.explain(error) if isinstance(error, BadParam) else error


def json_response(status: int, body: object) -> Response:
    return Response(status, orjson.dumps(body).decode(), {"Content-Type": "application/json"})


def json_object(text: str) -> Json:
    """Empty if it is anything else, as an injected reply may be."""
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
