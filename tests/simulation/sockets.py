"""What ccxt takes for a WebSocket. It carries an order stream of the paper venue, in the same process."""

import asyncio
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

from aiohttp import WSMessage, WSMsgType
from ccxt import Exchange
from yarl import URL

from onceward_services.paper.messages import Request
from onceward_services.venues import streams
from onceward_services.venues.transport import wire


class Socket:
    _conn = None  # ccxt looks here for aiohttp's buffer.

    def __init__(self, session, url):
        self.session, self.url = session, URL(url)
        self.closed, self.inbox = False, asyncio.Queue()
        self.latency_s = session.travel_s()  # One for all frames, which keeps them in order.

    async def __aenter__(self):
        await asyncio.sleep(2 * self.latency_s)
        request = Request("GET", self.url.path, self.url.raw_query_string, {}, "")
        self.stream = self.session.venue.streams.connect(request)
        self.session.world.start(self._relay())
        return self

    async def _relay(self):
        while (frame := await self.stream.outbox.get()) is not None:
            self._deliver(WSMsgType.TEXT, frame)
        self.session.venue.streams.disconnect(self.stream)
        self._deliver(WSMsgType.CLOSE, 1000)

    def _deliver(self, kind, data):
        self.session.process.call_later(self.latency_s, self.inbox.put_nowait, WSMessage(kind, data, None))

    async def receive(self):
        return await self.inbox.get()

    async def send_str(self, text):
        self.session.world.call_later(self.latency_s, self.session.venue.streams.receive, self.stream, text)

    async def ping(self):
        self._deliver(WSMsgType.PONG, b"")

    async def close(self):
        self.closed = True
        self.stream.close()


@cache
def _template(kind, base_url, testnet):
    """It takes longer to build than a seed to run, and each connection works on a copy."""
    return wire.new_client(kind, base_url, testnet, kind.presets)


@contextmanager
def on_virtual_time(scheduler):
    """ccxt times its pings by this machine's clock, and a seed must not depend on that."""

    class Clock(Exchange):
        milliseconds = staticmethod(scheduler.wall_ms)

    with (
        patch("ccxt.async_support.base.ws.client.Exchange", Clock),
        patch.object(streams, "new_client", lambda kind, base_url, testnet, _: _template(kind, base_url, testnet)),
    ):
        yield
