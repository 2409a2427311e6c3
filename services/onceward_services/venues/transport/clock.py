"""A venue's time."""

import asyncio
from collections.abc import Callable

from onceward_schemas.message import Millis
from onceward_services.book.model.state import STEP_MS

DRIFT_MS = 250


class VenueClock:
    """The earliest that it can be at the venue: the time it last gave, plus what has passed here since its reply.

    So a timestamp is never ahead of the venue's, and a deadline that this clock has passed has certainly passed.
    It runs on the monotonic clock, which nobody can set.
    """

    def __init__(self, wall_ms: Callable[[], Millis]) -> None:
        self._wall_ms = wall_ms
        self._elapsed_s = asyncio.get_running_loop().time
        self._offset_ms = wall_ms() - self.ticks()
        self.measured = False
        self.skew_ms = 0
        """How far the venue is certainly ahead of this machine, or behind it."""
        self.stepped_ms = 0
        """The sum of the steps that the venue's clock has made. Whoever keeps a time by it must follow them."""

    def ticks(self) -> int:
        return int(self._elapsed_s() * 1000)

    def now(self) -> Millis:
        return self.ticks() + self._offset_ms

    def observe(self, venue_ms: Millis, asked_ticks: int) -> None:
        least, most = venue_ms - self.ticks(), venue_ms - asked_ticks
        # A slow reply gives a poor bound. It is taken only if it proves the last one wrong.
        if not self.measured or most - least < DRIFT_MS or not least <= self._offset_ms <= most:
            certain_ms = min(max(self._offset_ms, least), most) - self._offset_ms
            if self.measured and abs(certain_ms) > STEP_MS:
                self.stepped_ms += least - self._offset_ms
            self._offset_ms = least
        wall = self._wall_ms() - self.ticks()
        self.measured, self.skew_ms = True, min(max(wall, least), most) - wall
