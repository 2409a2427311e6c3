"""One HTTP request and its raw reply. For a venue that ccxt knows, ccxt signs and sends it.

ccxt's own verdict on a reply is not used. It calls some orders failed that may have executed, turns a junk reply into
an empty list, and picks its table of errors by host name. The adapters judge the status and the body themselves.
"""

import asyncio
import copy
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, NoReturn, Self

import aiohttp
import ccxt.async_support as ccxt
import orjson
from yarl import URL

from onceward_infra.egress import ResolvedEgress
from onceward_infra.secrets import Credentials
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.venues.transport.connections import (
    PROXY_LOGIN_REFUSED,
    NotConnected,
    proxy_refusal,
    session_options,
)
from onceward_services.venues.transport.hosts import new_client
from onceward_services.venues.transport.redaction import redacted, redacted_text
from onceward_services.venues.transport.routes import Route

MAX_REPLY_BYTES = 32 * 2**20
"""Once decompressed. The longest true reply is a venue's list of markets."""
KEPT_CHARS = 4_000


class Request(NamedTuple):
    method: str
    api: str
    """ccxt's name for the group of endpoints."""
    path: str
    params: Mapping[str, Any] | list[dict[str, Any]]
    weight: int = 0
    """Against the address's limit."""
    orders: int = 0
    """Against the key's."""
    stamp: Millis | None = None
    window_ms: int | None = None
    """For a venue that takes the time of signing, and how long that is good for, in headers."""
    headers: Mapping[str, str] | None = None
    route: Route | None = None
    """Where the venue counts it apart. Never for an order: the planner would not know that it has to wait."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """With names in lower case."""
    body: Any
    """None unless it was JSON."""
    text: str = ""
    """The start of a body that was not."""

    @classmethod
    def of(cls, status: int, headers: Mapping[str, str], text: str) -> "Reply":
        named = {name.lower(): value for name, value in headers.items()}
        try:
            return cls(status, named, orjson.loads(text))
        except orjson.JSONDecodeError:
            return cls(status, named, None, text[:KEPT_CHARS])

    def retry_at(self, now: Millis) -> Millis | None:
        wait = self.headers.get("retry-after", "")
        return now + 1000 * int(wait) if wait.isdecimal() else None


class NoResponse(NamedTuple):
    """No whole reply came."""

    reason: Reason
    detail: str
    may_have_executed: bool = True


class _Replied(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class RawReplies:
    def on_rest_response(
        self, status: int, _: str, __: str, ___: str, headers: dict[str, str], text: str, *____: Any
    ) -> NoReturn:
        raise _Replied(Reply.of(status, headers, text))

    def __del__(self) -> None:
        """The HTTP client is shared, and not this client's to close."""


class _HttpClient:
    """What ccxt sees of the shared one."""

    def __init__(self, session: Any) -> None:
        self.headers: dict[str, str] = {}
        self.get, self.post, self.put, self.delete = (
            partial(_request, session, method) for method in ("GET", "POST", "PUT", "DELETE")
        )


def _request(session: Any, method: str, url: URL, **options: Any) -> Any:
    # A 307 would make aiohttp send the order a second time. `Wire.send` keeps the time, so ccxt's timers are waste.
    return session.request(method, url, **options | {"allow_redirects": False, "timeout": None})


class ReplyTooLarge(Exception):
    pass


class _BoundedResponse(aiohttp.ClientResponse):
    async def read(self) -> bytes:
        if self._body is None:
            try:
                await self.content.readexactly(MAX_REPLY_BYTES + 1)
            except asyncio.IncompleteReadError as whole:
                self._body = whole.partial
            else:
                self.close()
                raise ReplyTooLarge
        return self._body


def new_http_client(egress: ResolvedEgress | None = None) -> aiohttp.ClientSession:
    """For all accounts on one address. It takes no proxy from the environment."""
    return aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(), response_class=_BoundedResponse, **session_options(egress)
    )


@cache
def _client(exchange_id: str, base_url: str | None, testnet: bool) -> Any:
    """Building one takes tens of milliseconds and a megabyte, so accounts get shallow copies, which only sign."""
    kind = type(exchange_id, (RawReplies, getattr(ccxt, exchange_id)), {})
    return new_client(kind, base_url, testnet)


class Wire:
    sent_once: ClassVar[tuple[str, ...]] = ("POST",)
    """aiohttp tries other methods again on a new connection, so a failure to connect may follow a try that arrived."""
    egress: ResolvedEgress | None = None
    """That of its HTTP client."""

    def __init__(self, client: Any) -> None:
        self._client = client

    @classmethod
    def open(cls, exchange_id: str, base_url: str | None, session: Any, credentials: Credentials) -> Self:
        return cls._copying(_client(exchange_id, base_url, credentials.testnet), session, credentials)

    @classmethod
    def _copying(cls, template: Any, session: Any, credentials: Credentials) -> Self:
        client = copy.copy(template)
        client.session, client.asyncio_loop = _HttpClient(session), asyncio.get_running_loop()
        client.apiKey, client.secret, client.password = credentials.key, credentials.secret, credentials.passphrase
        return cls(client)

    def reaches(self, api: str) -> bool:
        """A test network lacks some groups of endpoints."""
        return api in self._client.urls["api"]

    def locate(self, request: Request) -> str:
        """The URL without its query, which holds the signature and is never shown."""
        urls = self._client.urls["api"]
        return f"{self._client.implode_hostname(urls.get(request.api) or urls['rest'])}/{request.path}"

    @property
    def _secrets(self) -> tuple[str, ...]:
        return self._client.apiKey, self._client.secret, self._client.password or ""

    async def send(self, request: Request, timeout_s: float) -> Reply | NoResponse:
        try:
            async with asyncio.timeout(timeout_s):
                reply = await self._fetch(request)
            secrets = self._secrets
            if self.egress and self.egress.proxy:
                secrets += self.egress.secrets
                # Without TLS there is no tunnel, and the proxy answers the request itself.
                if reply.status == PROXY_LOGIN_REFUSED and self.locate(request).startswith("http:"):
                    raise NotConnected(self.egress, proxy_refusal(reply.status))
            return reply._replace(body=redacted(reply.body, secrets), text=redacted_text(reply.text, secrets))
        except (TimeoutError, ccxt.RequestTimeout):
            return NoResponse(Reason.TIMEOUT, f"The venue did not answer within {timeout_s:g} s.")
        except ReplyTooLarge:
            return NoResponse(Reason.AMBIGUOUS_REPLY, f"The reply was cut off at {MAX_REPLY_BYTES // 2**20} MiB.")
        except Exception as error:
            # Only the type: ccxt's text holds the signed URL.
            cause = error if isinstance(error, aiohttp.ClientConnectorError) else error.__cause__ or error
            if isinstance(cause, NotConnected):
                if request.method in self.sent_once:
                    return NoResponse(Reason.VENUE_UNREACHABLE, f"{cause} Nothing was sent.", may_have_executed=False)
                return NoResponse(Reason.CONNECTION_LOST, str(cause))
            if isinstance(cause, aiohttp.ClientConnectorError) and request.method in self.sent_once:
                detail = f"No connection could be made ({type(cause).__name__}), so nothing was sent."
                return NoResponse(Reason.VENUE_UNREACHABLE, detail, may_have_executed=False)
            return NoResponse(Reason.CONNECTION_LOST, f"The connection failed ({type(cause).__name__}).")

    async def _fetch(self, request: Request) -> Reply:
        try:
            await self._transmit(request)
        except _Replied as replied:
            return replied.reply
        raise AssertionError("ccxt returned without a reply")

    async def _transmit(self, request: Request) -> None:
        client = self._client
        # ccxt takes these from the client, not the request. Nothing is awaited between here and the signature.
        if request.stamp is not None:
            client.nonce = lambda: request.stamp
        if request.window_ms is not None:
            client.options["recvWindow"] = request.window_ms
        signed = client.sign(request.path, [request.api], request.method, copy.copy(request.params))
        headers = {**(signed["headers"] or {}), **(request.headers or {})}
        headers.pop("Referer", None)  # On Bybit it would credit each order to ccxt, as its broker.
        await client.fetch(signed["url"], signed["method"], headers, signed["body"])
