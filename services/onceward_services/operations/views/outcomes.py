"""The one word in which people are told how a signal stands."""

from onceward_schemas.result import Result, Status
from onceward_schemas.signal import MOVES

MOVED = "moved"


def outcome_of(result: Result) -> str:
    """A move's last status is `protected`, or `resting`, and stays so whatever then becomes of the lot."""
    return MOVED if result.action in MOVES and result.status in (Status.PROTECTED, Status.RESTING) else result.status
