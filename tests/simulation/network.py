"""What ccxt takes for an aiohttp session. It carries each request to the paper venue, in the same process."""

import asyncio
from contextlib import asynccontextmanager
from functools import partialmethod

import aiohttp

from onceward_services.paper.messages import Broken, Request
from tests.simulation.sockets import Socket

ERRORS = {
    Broken.DROPPED: aiohttp.ServerDisconnectedError,
    Broken.CUT: aiohttp.ClientPayloadError,
    Broken.MALFORMED: aiohttp.ClientError,
}


class Answer:
    reason = ""

    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.body

    async def text(self, errors):
        return self.body


class Session:
    def __init__(self, venue, world, process, random, one_way_s=None):
        self.venue, self.world, self.process, self.random = venue, world, process, random
        self.serving, self.one_way_s = set(), one_way_s

    def travel_s(self):
        return self.one_way_s or self.random.uniform(0.002, 0.03)

    @asynccontextmanager
    async def request(self, method, url, *, data, headers, **_):
        await asyncio.sleep(0)  # The request is signed by now, and the process can still be frozen.
        request = Request(method, url.raw_path, url.raw_query_string, headers, (data or b"").decode())
        answer = self.process.create_future()

        async def serve():
            await asyncio.sleep(self.travel_s())
            reply = await self.venue.serve(request)
            outcome = ERRORS[reply]() if isinstance(reply, Broken) else Answer(reply)
            self.process.settle(answer, self.travel_s(), outcome)

        self.serving.add(self.world.start(serve()))
        yield await answer

    def ws_connect(self, url, **_):
        return Socket(self, url)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    delete = partialmethod(request, "DELETE")
