"""When one account was last swept, and how late its next sweep is."""

import asyncio

from onceward_schemas.correction import StreamState, Sweep
from onceward_schemas.message import ms


class Punctuality:
    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._swept_at: float | None = None
        self._counts_from = self._reported_at = self._clock()
        self._queued_s = 0.0

    def swept(self, took_ms: int) -> None:
        """A sweep's facts are as old as its first request."""
        self.count_from_now()
        self._swept_at = self._counts_from - max(0, took_ms) / 1000

    def count_from_now(self) -> None:
        """For an account that was flat, and so rarely swept. Its first lot does not make it late."""
        self._counts_from, self._queued_s = self._clock(), 0.0

    def report(self, every_ms: int, stream: StreamState | None, *, is_held_up: bool) -> Sweep:
        """A sweep that the rate budget holds up now is taken to have been so since the last report."""
        now = self._clock()
        if is_held_up:
            self._queued_s += now - max(self._reported_at, self._counts_from)
        self._reported_at = now
        age_ms = None if self._swept_at is None else ms(now - self._swept_at)
        late_ms = ms(now - self._counts_from) - every_ms
        return Sweep(age_ms=age_ms, late_ms=late_ms, queued_ms=ms(self._queued_s), stream=stream)
