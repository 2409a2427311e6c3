"""Puts the venue a round trip away: a TCP proxy on loopback that holds all it carries, streams too, for half of one."""

import asyncio
import sys
from collections import deque
from functools import partial

from onceward_infra.ports import LOOPBACK


class _End(asyncio.Protocol):
    """What it receives leaves by the other end, in order."""

    def __init__(self, one_way_s, other=None):
        self._one_way_s, self.other = one_way_s, other
        self._on_the_way = deque()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._on_the_way.append(data)
        asyncio.get_running_loop().call_later(self._one_way_s, self._deliver)

    def connection_lost(self, _):
        self.data_received(None)

    def _deliver(self):
        if (data := self._on_the_way.popleft()) is None:
            self.other.transport.close()
        else:
            self.other.transport.write(data)


class _Caller(_End):
    def __init__(self, one_way_s, venue_port):
        super().__init__(one_way_s)
        self._venue_port = venue_port

    def connection_made(self, transport):
        super().connection_made(transport)
        transport.pause_reading()
        self._connecting = asyncio.create_task(self._connect())

    async def _connect(self):
        venue = partial(_End, self._one_way_s, self)
        _, self.other = await asyncio.get_running_loop().create_connection(venue, LOOPBACK, self._venue_port)
        self.transport.resume_reading()


async def carry(port, venue_port, round_trip_ms):
    caller = partial(_Caller, round_trip_ms / 2000, venue_port)
    server = await asyncio.get_running_loop().create_server(caller, LOOPBACK, port, backlog=1024)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(carry(*map(int, sys.argv[1:])))  # Not uvloop, whose timers can fire a millisecond early.
