"""OANDA is not in ccxt. Its requests are JSON under a bearer token, with nothing to sign."""

from typing import Any, Self
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from onceward_infra.secrets import Credentials
from onceward_services.venues.transport.wire import Reply, Request, Wire

LIVE = "https://api-fxtrade.oanda.com"
PRACTICE = "https://api-fxpractice.oanda.com"


class OandaWire(Wire):
    """A request's `path` is under the account. Its `api` is the order or trade that stands for `{id}` there."""

    sent_once = ("POST", "PUT")

    def __init__(self, origin: str, session: Any, token: str, account_id: str) -> None:
        self._origin, self._session = origin, session
        self._account = f"{origin}/v3/accounts/{quote(account_id, safe='')}"
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    @classmethod
    def open(cls, exchange_id: str, base_url: str | None, session: Any, credentials: Credentials) -> Self:
        origin = base_url or (PRACTICE if credentials.testnet else LIVE)
        return cls(origin, session, credentials.key, credentials.account_id)

    def locate(self, request: Request) -> str:
        return f"{self._origin}/v3/accounts/{{account}}/{request.path}"

    @property
    def _secrets(self) -> tuple[str, ...]:
        return (self._headers["Authorization"].removeprefix("Bearer "),)

    async def _fetch(self, request: Request) -> Reply:
        url, body = f"{self._account}/{request.path.format(id=quote(request.api, safe='@'))}", None
        if request.params and request.method == "GET":
            url += f"?{urlencode(dict(request.params))}"  # type: ignore[arg-type]
        elif request.params:
            body = orjson.dumps(request.params)
        send = getattr(self._session, request.method.lower())
        options = {"allow_redirects": False, "middlewares": () if request.method == "GET" else (_only_once,)}
        async with send(URL(url, encoded=True), data=body, headers=self._headers, **options) as response:
            return Reply.of(response.status, response.headers, await response.text(errors="replace"))


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT again after these two errors. A partial close is a PUT, and would sell twice."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientError from error
