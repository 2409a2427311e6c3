"""What is kept of a signal that is over and has left no lot: little more than its result."""

from typing import NamedTuple

import orjson

from onceward_schemas.message import Millis


class Finished(NamedTuple):
    """Part of the checkpoint's format, by position. The rest of its result comes with a repost, `meta` included."""

    digest: str
    action: str
    symbol_key: str
    side: str | None
    strategy: str | None
    source: str | None
    """Its scope."""
    lot: str | None
    time: Millis
    """Its place in its sender's story."""
    sequence: int
    partition: int
    appended_at: Millis
    offset: int
    """Its place on `signals`."""
    remembered_until: Millis
    version: int
    changed_at: Millis
    trace_id: str | None
    outcome: dict[str, str]
    """The result's status, and whichever of its other fields the signal alone does not give."""

    def pack(self) -> str:
        """A flood leaves thousands, and one string takes a third of the memory of these fields."""
        return orjson.dumps(tuple(self)).decode()

    @classmethod
    def unpack(cls, packed: str) -> "Finished":
        return cls(*orjson.loads(packed))
