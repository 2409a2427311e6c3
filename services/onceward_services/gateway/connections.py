"""Bounds the gateway's connections, so that idle ones never keep a sender out or use up the descriptors."""

import asyncio
import resource
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

MOST_CONNECTIONS = 2_048
FIRST_REQUEST_S = 10
IDLE_S = 75
"""Between requests. Longer than the minute for which load balancers keep a connection, so that they close it first."""


class Connections:
    def __init__(self) -> None:
        descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = (
            MOST_CONNECTIONS if descriptors == resource.RLIM_INFINITY else min(MOST_CONNECTIONS, descriptors // 2)
        )
        self._idle: dict[web.RequestHandler, asyncio.TimerHandle] = {}  # The longest idle first.
        self._busy = 0

    def admit(self, new: Callable[[], web.RequestHandler]) -> asyncio.BaseProtocol:
        """At the limit, the connection that has been idle for longest gives way."""
        if len(self._idle) + self._busy >= self._most:
            if not self._idle:
                return _HangUp()
            self._close(next(iter(self._idle)))
        self._rest(connection := new(), FIRST_REQUEST_S)
        return connection

    @web.middleware
    async def note_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if timer := self._idle.pop(request.protocol, None):
            timer.cancel()
        self._busy += 1
        try:
            return await handler(request)
        finally:
            self._busy -= 1
            self._rest(request.protocol, IDLE_S)

    def _rest(self, connection: web.RequestHandler, within_s: float) -> None:
        self._idle[connection] = asyncio.get_running_loop().call_later(within_s, self._close, connection)

    def _close(self, connection: web.RequestHandler) -> None:
        self._idle.pop(connection).cancel()
        # One that was accepted a moment ago gets its socket first.
        asyncio.get_running_loop().call_soon(connection.force_close)


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()
