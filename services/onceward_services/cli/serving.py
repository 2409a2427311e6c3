"""Running a coroutine as a process's whole job."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import uvloop

from onceward_services.cli.terminal import STOP_SIGNALS, end_at_next_signal


def serve(service: Callable[[asyncio.Event], Awaitable[None]], run: Callable[[Any], None] = uvloop.run) -> None:
    """The event is set on SIGTERM or SIGINT. A second signal ends the process at once."""

    async def until_stopped() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(*_: object) -> None:
            end_at_next_signal()
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)

        # Not the loop's own handlers, which a busy or stuck loop would never run.
        for number in STOP_SIGNALS:
            signal.signal(number, on_signal)
        await service(stop)

    run(until_stopped())
