"""One read that serves all who asked for it before it began."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, cast

from onceward_services.venues.adapter import ReadFailed, T


class SharedReads:
    """Nobody gets an answer that is older than their question, so this is no cache."""

    def __init__(self) -> None:
        self._tickets = count()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._latest: dict[str, tuple[int, Any]] = {}

    async def read(self, name: str, read: Callable[[], Awaitable[T]]) -> T | None:
        """None if it failed."""
        asked = next(self._tickets)
        async with self._turns[name]:
            if name not in self._latest or self._latest[name][0] < asked:
                began = next(self._tickets)
                try:
                    self._latest[name] = began, await read()
                except ReadFailed:
                    self._latest[name] = began, None
            return cast(T | None, self._latest[name][1])
