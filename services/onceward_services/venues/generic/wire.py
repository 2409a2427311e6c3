"""A wire whose ccxt client also makes unified calls. Their requests are diverted to the session, and come back here."""

import copy
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

import ccxt.async_support as ccxt

from onceward_infra.secrets import Credentials
from onceward_schemas.message import Millis
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.hosts import new_client
from onceward_services.venues.transport.wire import RawReplies, Request, Wire

WINDOW_MS = 10_000
UNPARSED = "beyond what ccxt can parse"
OPTIONS = {
    "defaultType": "swap",
    "defaultSubType": "linear",
    "fetchCurrencies": False,
    "builderFee": False,
}
BROKER_HEADERS = frozenset(
    {
        "BROKER-ID",
        "KC-API-PARTNER",
        "KC-API-PARTNER-SIGN",
        "KC-API-PARTNER-VERIFY",
        "Referer",
        "X-CHANNEL-API-CODE",
        "X-Gate-Channel-Id",
        "X-SOURCE-KEY",
    }
)
"""With these ccxt claims a share of the account's fees. They are not sent."""

DIVERTED: ContextVar[Callable[[Request, float], Awaitable[Any]] | None] = ContextVar("diverted", default=None)
"""Takes each request of the unified call that is under way, and its cost."""


class _Diverting(RawReplies):
    calculate_rate_limiter_cost: Callable[..., float]
    safe_string_n: Callable[..., str | None]
    markets_by_id: dict[str, list[dict[str, Any]]] | None

    def parse_order(self, order: Any, *more: Any) -> Any:
        return self._parse_row("parse_order", order, *more)

    def parse_position(self, position: Any, *more: Any) -> Any:
        return self._parse_row("parse_position", position, *more)

    def _parse_row(self, parser: str, row: Any, *more: Any) -> Any:
        """ccxt gives up a whole list for one row that it cannot parse. Here that row stays, with only its names."""
        try:
            return getattr(super(), parser)(row, *more)
        except Exception:
            markets = self.markets_by_id or {}
            ids = (value for value in row.values() if isinstance(value, str) and value in markets)
            return {
                "info": row,
                "id": self.safe_string_n(row, ["id", "orderId", "order_id"]),
                "clientOrderId": self.safe_string_n(row.get("initial", row), ["text", "clientOid", "clientOrderId"]),
                "symbol": next((markets[market_id][0]["symbol"] for market_id in ids), None),
                "timestamp": None,
                "status": UNPARSED,
            }

    async def fetch2(self, path: str, api: list[str], method: str, params: Any, config: Any) -> Any:
        if (divert := DIVERTED.get()) is None:
            raise ccxt.NotSupported("a request outside any call")
        cost = self.calculate_rate_limiter_cost(api, method, path, params, config)
        return await divert(Request(method, " ".join(api), path, params), cost)


@cache
def template(exchange_id: str, base_url: str | None = None, testnet: bool = False) -> Any:
    """Accounts get shallow copies of it. It holds the markets for all of them."""
    kind = type(exchange_id, (_Diverting, getattr(ccxt, exchange_id)), {})
    client = new_client(kind, base_url, testnet, OPTIONS)
    client.markets = {}  # Or a call would load them for itself.
    client.headers = _without_brokers(client.headers)
    return client


def _without_brokers(headers: dict[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in (headers or {}).items() if name not in BROKER_HEADERS}


def feature(client: Any, *path: str) -> Any:
    """What ccxt's `features` say of the exchange's linear swaps."""
    found = client.features
    for name in ("swap", "linear", *path):
        found = (found or {}).get(name)
    return found


def limit_of(client: Any) -> Limit:
    """`rateLimit` is the milliseconds that a cost of one takes."""
    return Limit(int(WINDOW_MS / client.rateLimit), WINDOW_MS)


class UnifiedWire(Wire):
    exchange_id: str
    margin_modes: dict[str, str]
    """The account's, by symbol, as last read."""
    _template: Any

    @classmethod
    def open(cls, exchange_id: str, base_url: str | None, session: Any, credentials: Credentials) -> Self:
        wire = cls._copying(shared := template(exchange_id, base_url, credentials.testnet), session, credentials)
        wire._client.options = dict(shared.options)  # ccxt keeps what it learns of an account there.
        wire.exchange_id, wire.margin_modes, wire._template = exchange_id, {}, shared
        return wire

    def client(self, now: Callable[[], Millis]) -> Any:
        """With the latest markets, and signing with the venue's time."""
        if self._client.markets is not self._template.markets:
            self._client.set_markets_from_exchange(self._template)
        self._client.milliseconds, self._client.seconds = now, lambda: now() // 1000
        return self._client

    def share_markets(self, rows: list[dict[str, Any]]) -> None:
        self._client.set_markets(rows)
        self._template.set_markets_from_exchange(self._client)

    def locate(self, request: Request) -> str:
        urls = self._client.urls["api"]
        for name in request.api.split():
            urls = urls.get(name, urls) if isinstance(urls, dict) else urls
        origin = self._client.implode_hostname(urls) if isinstance(urls, str) else f"https://{self.exchange_id}"
        return f"{origin}/{request.path}"

    async def _transmit(self, request: Request) -> None:
        signed = self._client.sign(request.path, request.api.split(), request.method, copy.copy(request.params))
        await self._client.fetch(signed["url"], signed["method"], _without_brokers(signed["headers"]), signed["body"])
