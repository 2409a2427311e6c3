"""When one account was last swept, and how late its next sweep is."""

import asyncio

from onceward_schemas.correction import Sweep
from onceward_schemas.message import ms


class Punctuality:
    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._swept_at: float | None = None
        self._counts_from = self._clock()

    def swept(self, took_ms: int) -> None:
        """A sweep's facts are as old as its first request."""
        self._counts_from = self._clock()
        self._swept_at = self._counts_from - max(0, took_ms) / 1000

    def count_from_now(self) -> None:
        """For an account that was flat, and so rarely swept. Its first lot does not make it late."""
        self._counts_from = self._clock()

    def report(self, every_ms: int, queued_ms: int) -> Sweep:
        now = self._clock()
        age_ms = None if self._swept_at is None else ms(now - self._swept_at)
        return Sweep(age_ms=age_ms, late_ms=ms(now - self._counts_from) - every_ms, queued_ms=queued_ms)
