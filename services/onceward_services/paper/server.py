"""The paper venue over HTTP, on loopback."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from aiohttp import WSMsgType, web
from aiohttp.typedefs import Handler, Middleware

from onceward_services.paper.control import Control
from onceward_services.paper.messages import Broken, Request
from onceward_services.paper.settlement import FUNDING_EVERY_MS
from onceward_services.paper.store import Store
from onceward_services.paper.streams import Stream
from onceward_services.paper.venue import PaperVenue

_STEP_S = 0.25
_LAST_BYTES = {
    Broken.DROPPED: b"",
    Broken.CUT: b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 400\r\n\r\n{"symbol":"',
    Broken.MALFORMED: b"HTTP/1.1 two hundred\r\nnot a header\r\n\r\n",
}


async def serve_paper(
    port: int, data_dir: Path | None, *, moving: bool = True, on_ready: Callable[[int], None]
) -> None:
    """Runs until cancelled. `on_ready` gets the port, which the system picks if `port` is 0."""
    venue = PaperVenue(now_ms=lambda: time.time() * 1000)
    control = Control(venue, moving=moving)
    async with AsyncExitStack() as stack:
        store = Store(data_dir, venue.engine) if data_dir else None
        if store:
            stack.callback(store.close)
        stack.callback(venue.close)
        # A handler is cancelled when its client hangs up, or the replies that never come would pile up.
        runner = web.AppRunner(
            _application(venue, control, store), access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
        on_ready(runner.addresses[0][1])
        while True:
            period = venue.engine.now_ms() // FUNDING_EVERY_MS
            await asyncio.sleep(_STEP_S)
            if control.moving:
                venue.engine.walk()
                if venue.engine.now_ms() // FUNDING_EVERY_MS > period:
                    venue.engine.charge_funding()
            if store:
                store.save()


def _application(venue: PaperVenue, control: Control, store: Store | None) -> web.Application:
    app = web.Application(middlewares=[_saving(store)] if store else [])
    app.add_subapp("/paper", control.application())
    app.router.add_route("*", "/{path:.*}", partial(_relay, venue, store))
    return app


def _saving(store: Store) -> Middleware:
    """Nobody is told of a change that a kill could still undo."""

    @web.middleware
    async def save_before_replying(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        finally:
            store.save(prices=request.path == "/paper/prices" and request.method == "POST")

    return save_before_replying


async def _relay(venue: PaperVenue, store: Store | None, request: web.Request) -> web.StreamResponse:
    query = request.raw_path.partition("?")[2]
    body = (await request.read()).decode(errors="replace")
    plain = Request(request.method, request.path, query, request.headers, body, request.remote or "")
    if plain.header("Upgrade").lower() == "websocket" and (stream := venue.streams.connect(plain)):
        return await _stream(venue, store, stream, request)
    reply = await venue.serve(plain)
    if not isinstance(reply, Broken):
        return web.Response(status=reply.status, body=reply.body.encode(), headers=reply.headers)
    if request.transport:
        request.transport.write(_LAST_BYTES[reply])
        request.transport.close()
    # aiohttp wants a response, and finds the connection closed when it tries to send this one.
    return web.Response()


async def _stream(venue: PaperVenue, store: Store | None, stream: Stream, request: web.Request) -> web.StreamResponse:
    socket = web.WebSocketResponse(max_msg_size=65_536)
    try:
        await socket.prepare(request)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_send(stream, socket, store))
            async for message in socket:
                if message.type is WSMsgType.TEXT:
                    venue.streams.receive(stream, message.data)
            stream.close()
    finally:
        venue.streams.disconnect(stream)
    return socket


async def _send(stream: Stream, socket: web.WebSocketResponse, store: Store | None) -> None:
    with suppress(ConnectionError):  # The client has gone, which ends the reading side too.
        while (frame := await stream.outbox.get()) is not None:
            if store:
                store.save()
            await socket.send_str(frame)
    await socket.close()
