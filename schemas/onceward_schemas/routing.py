"""What travels between intake, dedup and placement."""

from typing import Annotated, Literal

from pydantic import Field

from onceward_schemas.chain import Step
from onceward_schemas.message import Message, Millis, Part
from onceward_schemas.scope import Scope
from onceward_schemas.signal import BREAK_EVEN, Action, Side, Signal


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
    source: str | None = None
    """Of a signal that came over HTTP. If that has a default strategy, `signal` has it, and `digest` does not."""
    step: Step | None = None
    """Of a TradingView strategy's alert."""
    adopts: bool = False
    """An open that `onceward adopt` made. Its lot is taken from a foreign position, and no entry is sent."""

    def to(self, account: str) -> "Routed":
        """The same signal, for another account of its group."""
        return self.model_copy(update={"account": account})

    @property
    def scope(self) -> Scope:
        strategy = self.signal.strategy
        return Scope(strategy and strategy.casefold(), self.source)

    @property
    def format(self) -> Literal[1, 2]:
        """2 where a reader of format 1 would pass over a field, and so trade something else than was asked."""
        signal = self.signal
        closes_a_part = signal.action is Action.CLOSE and (signal.lot or signal.amount)
        has_new_terms = signal.strategy or signal.trailing_stop or signal.leverage or signal.stop_loss == BREAK_EVEN
        is_new_action = signal.action in (Action.CANCEL, Action.MOVE_TARGET)
        return 2 if closes_a_part or has_new_terms or is_new_action else 1


class Release(Part):
    """An entry ended without a position, so its claim on the dedup window ends too."""

    kind: Literal["release"] = "release"
    account: str
    symbol_key: str
    side: Side
    signal_id: str


class Keyed(Message):
    """A record on `keyed`."""

    v: Literal[1, 2, 3] = 1  # type: ignore[assignment]
    """Format version. 2 adds fields and actions to a signal, and 3 adds `also`. The oldest that will do is written."""
    item: Annotated[Routed | Release, Field(discriminator="kind")]
    also: tuple[str, ...] | None = None
    """Further accounts of this partition that the signal is for, in order."""


class JudgedSignal(Message):
    """A record on `orders`: a signal with dedup's verdict."""

    v: Literal[1, 2, 3] = 1  # type: ignore[assignment]
    """Format version. 2 adds fields and actions to a signal, and 3 adds `also`. The oldest that will do is written."""
    routed: Routed
    duplicate_of: str | None = None
    """The id of the signal that holds the window. Absent: accepted."""
    also: dict[str, str | None] | None = None
    """Further accounts of this partition that the signal is for, in order, each with its own `duplicate_of`."""

    def for_each_account(self) -> list["JudgedSignal"]:
        others = (self.also or {}).items()
        return [self, *(JudgedSignal(routed=self.routed.to(name), duplicate_of=first) for name, first in others)]
