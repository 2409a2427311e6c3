"""The gateway service."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from onceward_infra.errors import Refusal
from onceward_infra.kafka.pulses import keep_pulsing
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_services.client import Client
from onceward_services.gateway.access import Guard
from onceward_services.gateway.connections import Connections
from onceward_services.gateway.dashboard import dashboard_routes
from onceward_services.gateway.ingress import APPEND_WITHIN_S, Ingress
from onceward_services.gateway.presence import MARK_HEADER, address_of, mark_of, take_seat
from onceward_services.gateway.relay import Relay

logger = logging.getLogger(__name__)
# aiohttp quotes the line of a request that it cannot parse, and that line may hold a token.
logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


async def run_gateway(
    settings: Settings, on_ready: Callable[[str], None], stop: asyncio.Event, reloads: Reloads | None = None
) -> None:
    """`on_ready` gets the address. Until Kafka has been reached it listens already, and answers signals with 503."""
    ingress, guard, app = Ingress(settings), Guard(settings), web.Application()
    with take_seat(settings) as seat:
        # In this order, so that the requests in hand are answered before their connection to Kafka closes.
        async with AsyncExitStack() as needed, Tasks() as tasks:
            relay = await needed.enter_async_context(Relay(settings, seat))
            app.add_routes([*ingress.routes(relay), *dashboard_routes(guard, relay, ingress.refusals)])
            app.on_shutdown.append(ingress.waiting_room.dismiss)
            tasks.spawn(relay.keep_running())

            def reconfigure(new: Settings) -> None:
                ingress.reconfigure(new)
                relay.reconfigure(new)

            tasks.spawn((reloads or Reloads()).follow(reconfigure))

            async def connect(address: str) -> None:
                await ensure_topics(settings, wait=True)
                ingress.client = await needed.enter_async_context(Client.from_config(ingress.settings, listen=False))
                tasks.spawn(keep_pulsing(settings, "gateway", lambda: [0]))
                on_ready(address)

            async with _listening(settings, app) as address:
                (seat / "address").write_text(address)
                tasks.spawn(connect(address))
                await tasks.until(stop.wait())


@asynccontextmanager
async def _listening(settings: Settings, app: web.Application) -> AsyncIterator[str]:
    host, port, mark = settings.http.host, settings.http.port, mark_of(settings)

    async def add_mark(_: web.Request, response: web.StreamResponse) -> None:
        response.headers[MARK_HEADER] = mark

    connections = Connections()
    app.middlewares.append(connections.note_request)
    app.on_response_prepare.append(add_mark)
    runner = web.AppRunner(
        app, access_log=None, logger=logger, auto_decompress=False, shutdown_timeout=APPEND_WITHIN_S + 0.5
    )
    await runner.setup()
    try:
        try:
            assert runner.server is not None
            server = await asyncio.get_running_loop().create_server(
                partial(connections.admit, runner.server), host, port
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise Refusal(
                f"The gateway cannot listen on {host}, port {port}: {cause}. "
                "Change http.host or http.port; port 0 picks a free one."
            ) from None
        with closing(server):
            yield address_of(host, server.sockets[0].getsockname()[1])
    finally:
        await runner.cleanup()
