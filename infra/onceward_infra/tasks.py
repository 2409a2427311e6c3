"""Background tasks whose failure ends the service instead of passing unnoticed, and the one retry loop for Kafka."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from contextvars import Context
from typing import Any, Self, TypeVar

from onceward_infra.log import LogError

T = TypeVar("T")

RETRY_S = 0.25


class Tasks:
    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.at_exit = AsyncExitStack()
        """What the tasks use. It is closed once they have all ended."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        while running := list(self._running):
            for task in running:
                task.cancel()
            await asyncio.wait(running)
        await self.at_exit.aclose()

    def spawn(self, work: Coroutine[Any, Any, T], *, inherit: bool = False) -> asyncio.Task[T]:
        """Unless it inherits, a task starts outside any trace, so that it does not join whichever one woke it."""
        task = asyncio.get_running_loop().create_task(work, context=None if inherit else Context())
        self._running[task] = None
        task.add_done_callback(self._done)
        return task

    async def until(self, work: Coroutine[Any, Any, T]) -> T:
        """Await something, unless a task fails first."""
        task = self.spawn(work)
        first: list[asyncio.Future[Any]] = [task, self._failure]
        await asyncio.wait(first, return_when=asyncio.FIRST_COMPLETED)
        if self._failure.done():
            self._failure.result()
        return task.result()

    def _done(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            self._failure.set_exception(error)


async def insist(
    attempt: Callable[[], Awaitable[T]],
    *,
    despite: type[LogError] = LogError,
    every_s: float = RETRY_S,
    on_failure: Callable[[LogError, int], None] = lambda *_: None,
) -> T:
    """Try until Kafka answers. Only for what is harmless to do twice.

    `on_failure` is given each error and its number, from 1. It may raise, which ends the tries.
    """
    failures = 0
    while True:
        try:
            return await attempt()
        except despite as error:
            failures += 1
            on_failure(error, failures)
        await asyncio.sleep(every_s)
