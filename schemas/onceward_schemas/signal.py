"""A signal as onceward understands it: one spelling for everything that senders may write in several."""

from decimal import Decimal
from enum import StrEnum
from typing import Any

from onceward_schemas.message import Millis, Part


class Side(StrEnum):
    """The side of a position."""

    LONG = "long"
    SHORT = "short"

    @property
    def opposite(self) -> "Side":
        return Side.SHORT if self is Side.LONG else Side.LONG

    @property
    def sign(self) -> int:
        return 1 if self is Side.LONG else -1


class Action(StrEnum):
    OPEN = "open"
    CLOSE = "close"
    CANCEL = "cancel"
    MOVE_STOP = "move_stop"
    MOVE_TARGET = "move_target"


MOVES = (Action.MOVE_STOP, Action.MOVE_TARGET)


class Level(Part):
    """Where a stop or a target stands."""

    value: Decimal
    relative: bool = False
    """True: `value` is a distance, in percent. False: it is a price."""
    in_pips: bool = False
    """The distance is in pips, not in percent."""


BREAK_EVEN = Level(value=Decimal(0), relative=True)
"""In `move_stop`: each lot's own fill price."""


class Target(Part):
    level: Level
    percent: Decimal = Decimal(100)
    """The share of the lot that this target takes."""


class Signal(Part):
    id: str
    created_at: Millis
    account: str | None = None
    group: str | None = None
    symbol: str
    """As the sender spelt it, in upper case."""
    action: Action = Action.OPEN
    side: Side | None = None
    """A move may leave it out, and so may a signal that names a `lot`."""
    strategy: str | None = None
    amount: Decimal | None = None
    notional: Decimal | None = None
    equity_percent: Decimal | None = None
    risk_percent: Decimal | None = None
    percent: Decimal = Decimal(100)
    price: Decimal | None = None
    expires_in_s: float | None = None
    signal_price: Decimal | None = None
    stop_loss: Level | None = None
    trailing_stop: Level | None = None
    take_profit: tuple[Target, ...] = ()
    leverage: Decimal | None = None
    break_even: bool | None = None
    """Move the stop to the entry price once the first target has filled. Absent: the account's policy."""
    lot: str | None = None
    allow_repeat: bool = False
    meta: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    @property
    def is_full_close(self) -> bool:
        """It ends whole lots: all that it may act on, or the one that it names."""
        return self.action is Action.CLOSE and self.percent == 100 and self.amount is None

    @property
    def sides(self) -> tuple[Side, ...]:
        return (self.side,) if self.side else tuple(Side)
