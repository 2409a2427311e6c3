"""What travels between intake, dedup and placement."""

from typing import Annotated, Literal

from pydantic import Field

from onceward_schemas.message import Message, Millis, Part
from onceward_schemas.signal import Side, Signal


class Routed(Part):
    """One signal for one account."""

    kind: Literal["signal"] = "signal"
    account: str
    signal: Signal
    symbol_key: str
    """The same for every spelling of the symbol."""
    digest: str
    """A hash of the signal's content, which tells a repost from a reused id."""
    appended_at: Millis
    """When the broker appended it to `signals`."""
    partition: int
    offset: int
    """Its place on `signals`."""


class Release(Part):
    """An entry ended without a position, so its claim on the dedup window ends too."""

    kind: Literal["release"] = "release"
    account: str
    symbol_key: str
    side: Side
    signal_id: str


class Keyed(Message):
    """A record on `keyed`."""

    item: Annotated[Routed | Release, Field(discriminator="kind")]


class JudgedSignal(Message):
    """A record on `orders`: a signal with dedup's verdict."""

    routed: Routed
    duplicate_of: str | None = None
    """The id of the signal that holds the window. Absent: accepted."""
