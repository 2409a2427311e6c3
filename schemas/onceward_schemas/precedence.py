"""Which of two signals came first in their sender's story."""

from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_schemas.scope import Scope


def is_whole_second(stamp: Millis) -> bool:
    return stamp % 1000 == 0


def is_older(stamp: Millis, other: Millis) -> bool:
    """A stamp in whole seconds covers that whole second. Where neither is the older, arrival decides."""
    return other > stamp + (999 if is_whole_second(stamp) else 0)


class Watermark(NamedTuple):
    """A signal that closed, reversed or cancelled one side of a symbol. An open that it covers comes too late."""

    time: Millis
    sequence: int
    scope: Scope
    lot: str | None
    """The only open that it covers, if it named one."""

    def follows(self, time: Millis, sequence: int) -> bool:
        return is_older(time, self.time) or (sequence < self.sequence and not is_older(self.time, time))
