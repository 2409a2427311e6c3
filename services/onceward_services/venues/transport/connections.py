"""Connections to venues: from the machine's own address, or through an egress and no other way."""

import asyncio
import os
import ssl
from functools import cache
from typing import Any

import aiohttp
import certifi
from aiohttp.connector import Connection

from onceward_infra.egress import ResolvedEgress, family_of, missing_address
from onceward_infra.ports import is_loopback

KEEP_ALIVE_S = 45
CONNECT_WITHIN_S = 5.0
"""Less than a request's usual timeout, so an order at a proxy that hangs is known not to have left."""
PROXY_LOGIN_REFUSED = 407


class NotConnected(aiohttp.ClientError):
    """An egress gave no connection, so no byte of this try reached the venue. Its text holds no secret."""

    def __init__(self, egress: ResolvedEgress, cause: str) -> None:
        super().__init__(f"The egress {egress.name!r} gave no connection. {cause}")


def proxy_refusal(status: int) -> str:
    if status == PROXY_LOGIN_REFUSED:
        return f"Its proxy refused the user name or password (HTTP {status})."
    return f"Its proxy would not connect to the venue (HTTP {status})."


@cache
def tls_context() -> ssl.SSLContext:
    """One for all addresses: each takes tens of milliseconds to load."""
    return ssl.create_default_context(cafile=certifi.where())


def session_options(egress: ResolvedEgress | None) -> dict[str, Any]:
    """For a `ClientSession`. Connections are not limited, since a wait would come after the deadline was signed."""
    pool: dict[str, Any] = {"ssl": tls_context(), "limit": 0, "keepalive_timeout": KEEP_ALIVE_S}
    if egress is None:
        return {"connector": aiohttp.TCPConnector(**pool)}
    return {"connector": _EgressConnector(egress, **pool), "proxy": egress.proxy, "middlewares": (_forget_login,)}


class _EgressConnector(aiohttp.TCPConnector):
    def __init__(self, egress: ResolvedEgress, **options: Any) -> None:
        source = (egress.local_address, 0) if egress.local_address else None
        super().__init__(local_addr=source, family=family_of(egress), **options)
        self._egress = egress

    async def connect(self, req: aiohttp.ClientRequest, traces: list[Any], timeout: Any) -> Connection:
        """The tunnel and its TLS are made in here, and the request is written only afterwards."""
        egress = self._egress
        if not egress.is_usable:
            raise NotConnected(egress, egress.fault or "")
        if egress.proxy and not req.is_ssl() and not is_loopback(egress.proxy.host or ""):
            raise NotConnected(egress, "Its proxy is on another machine, and would be sent the API key unencrypted.")
        try:
            async with asyncio.timeout(CONNECT_WITHIN_S):
                return await super().connect(req, traces, timeout)
        except Exception as error:
            cause = self._explain(error)
        # Outside the handler, so that it is not chained to aiohttp's error, whose `repr` has the proxy's password.
        raise NotConnected(egress, cause)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return proxy_refusal(error.status)
        if missing := missing_address(self._egress):
            return missing
        if isinstance(error, TimeoutError):
            return f"None was made within {CONNECT_WITHIN_S:g} s."
        if isinstance(error, aiohttp.ClientProxyConnectionError):
            return "Its proxy cannot be reached" + (f": {os.strerror(error.errno)}." if error.errno else ".")
        if isinstance(error, aiohttp.ClientConnectorDNSError) and self._egress.proxy:
            return "Its proxy's host name was not found."
        return f"The attempt failed ({type(error).__name__})."


async def _forget_login(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """The error of a stream's failed handshake holds the request's headers, and ccxt may leave it to be logged."""
    try:
        return await send(request)
    finally:
        request.headers.popall(aiohttp.hdrs.PROXY_AUTHORIZATION, None)
