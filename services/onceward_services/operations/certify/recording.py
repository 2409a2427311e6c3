"""What `--save` writes: each call of the adapter, its requests and their replies, and what it made of them.

The file is JSON, one object a line. The first describes the run, and each of the others is a call.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import orjson
from pydantic_core import to_jsonable_python

from onceward_infra.secrets import Credentials
from onceward_schemas.message import to_json
from onceward_schemas.venue import Market
from onceward_services.operations.certify.certificate import Certificate
from onceward_services.operations.certify.scrubbing import Scrubber
from onceward_services.venues.adapter import Adapter
from onceward_services.venues.transport.session import VenueSession

Json = dict[str, Any]

FORMAT = 1
MARKET, TRAITS = "$market", "$traits"
"""Stand for what the first line holds, and nearly every call would repeat."""
KEPT_HEADERS = ("retry-after", "x-mbx-used-weight", "x-mbx-order-count", "x-bapi-limit")
"""Of a reply, by how they begin. None of a request's is kept."""
LONGEST_TEXT = 2_000

_EXCHANGES: ContextVar[list[Json] | None] = ContextVar("exchanges", default=None)
"""Of the call that is under way."""


class Recording:
    def __init__(self) -> None:
        self.market: Market | None = None
        self._calls: list[Json] = []
        self._scrubber = Scrubber()
        self._session: VenueSession | None = None

    def begin(self, session: VenueSession, keys: Credentials) -> None:
        self._session = session
        self._scrubber.learn(keys.key, keys.secret, keys.passphrase, keys.account_id)
        if session.wire.egress:
            self._scrubber.learn(*session.wire.egress.secrets)

    def tap(self, http: Any) -> Any:
        return _Tap(http, partial(self._exchange, http))

    def of(self, adapter: Adapter) -> Adapter:
        return cast(Adapter, _Recorded(adapter, self._call))

    def encode(self, certificate: Certificate | None) -> bytes:
        """Empty if the venue was never asked."""
        if self._session is None:
            return b""
        account, traits = self._session.account, _jsonable(self._session.endpoint.kind.traits)
        market = _jsonable(self.market)
        heading = {
            "format": FORMAT,
            "versions": {name: version(name) for name in ("onceward", "ccxt")},
            "venue": account.venue,
            "testnet": account.testnet,
            "send_window_s": account.policy.send_window_s,
            "market": market,
            "traits": traits,
            "findings": _jsonable(certificate.findings if certificate else ()),
            "left": list(certificate.left) if certificate else [],
        }
        calls = [_abridged(self._trimmed(call), [(MARKET, market), (TRAITS, traits)]) for call in self._calls]
        return b"".join(to_json(self._scrubber.without_values(line)) + b"\n" for line in (heading, *calls))

    def _trimmed(self, call: Json) -> Json:
        """A venue's list of markets runs to megabytes."""
        if call["call"] != "catalogue" or self.market is None:
            return call
        return call | {"exchanges": [{k: _only(v, self.market.id) for k, v in e.items()} for e in call["exchanges"]]}

    def _new_call(self, name: str) -> Json:
        assert self._session is not None
        self._calls.append(call := {"call": name, "at": self._session.now(), "exchanges": []})
        return call

    async def _call(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        call = self._new_call(name)
        call["arguments"] = _jsonable(arguments)
        outer = _EXCHANGES.set(call["exchanges"])
        try:
            result = await method(*arguments)
        except BaseException as error:
            call["failure"] = f"{type(error).__name__}: {error}"
            raise
        finally:
            _EXCHANGES.reset(outer)
        if name != "catalogue":
            call["result"] = _jsonable(result)
        return result

    @asynccontextmanager
    async def _exchange(self, http: Any, method: str, url: Any, **options: Any) -> AsyncIterator[Any]:
        assert self._session is not None
        scrub, parts = self._scrubber.without_fields, urlsplit(str(url))
        scrub(dict(options.get("headers") or {}))  # To learn the signature.
        # A gateway's `base_url` may have a path, and a secret in that.
        gateway = urlsplit(self._session.account.base_url or "").path.rstrip("/")
        exchange: Json = {"method": method, "path": parts.path.removeprefix(gateway)}
        exchange["params"] = scrub(params_of(parts.query, options.get("data")))
        exchanges = _EXCHANGES.get()
        (self._new_call("stream")["exchanges"] if exchanges is None else exchanges).append(exchange)
        try:
            async with http.request(method, url, **options) as response:
                text = await response.text(errors="replace")
                headers = {name.lower(): value for name, value in response.headers.items()}
                exchange["status"] = response.status
                exchange["headers"] = {name: value for name, value in headers.items() if name.startswith(KEPT_HEADERS)}
                try:
                    exchange["body"] = scrub(orjson.loads(text))
                except orjson.JSONDecodeError:
                    exchange["text"] = self._scrubber.without_values(text)[:LONGEST_TEXT]
                yield response
        except (Exception, asyncio.CancelledError) as error:
            if "status" not in exchange:
                exchange["error"] = type(error).__name__  # Only the type: the text can hold the signed URL.
            raise


class _Tap:
    """Stands in for the HTTP client. A stream's frames pass it by."""

    def __init__(self, http: Any, request: Callable[..., Any]) -> None:
        self._http, self.request = http, request
        self.get, self.post, self.put, self.delete = (partial(request, m) for m in ("GET", "POST", "PUT", "DELETE"))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._http, name)


class _Recorded:
    """Stands in for an adapter."""

    def __init__(self, adapter: Adapter, call: Callable[..., Any]) -> None:
        self._adapter, self._call = adapter, call

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._adapter, name)
        return partial(self._call, name, found) if inspect.iscoroutinefunction(found) else found


def params_of(query: str, data: bytes | str | None) -> Json:
    """Those of the query and of the body, whether that is a form or JSON."""
    text = data.decode(errors="replace") if isinstance(data, bytes) else data or ""
    try:
        body = orjson.loads(text)
    except orjson.JSONDecodeError:
        body = dict(parse_qsl(text))
    return dict(parse_qsl(query)) | (body if isinstance(body, dict) else {"body": body})


def _jsonable(value: Any) -> Any:
    return to_jsonable_python(value, exclude_none=True)


def _abridged(value: Any, names: list[tuple[str, Any]]) -> Any:
    if isinstance(value, dict):
        name = next((name for name, whole in names if value == whole), None)
        return name or {key: _abridged(each, names) for key, each in value.items()}
    return [_abridged(each, names) for each in value] if isinstance(value, list) else value


def _only(value: Any, market_id: str) -> Any:
    """Of a list that names the market, that row alone."""
    if isinstance(value, dict):
        return {key: _only(each, market_id) for key, each in value.items()}
    if isinstance(value, list):
        return [row for row in value if isinstance(row, dict) and market_id in row.values()] or value
    return value
