"""When failed requests amount to an outage."""

from onceward_schemas.event import Interrupted
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason

OUTAGE_AFTER = 3


class FailureStreak:
    """Failures in a row. Three make an outage, which began with the first."""

    def __init__(self) -> None:
        self._count, self._since, self._detail = 0, 0, ""

    def __bool__(self) -> bool:
        return self._count > 0

    def add(self, began_at: Millis, detail: str) -> None:
        if not self._count:
            self._since = began_at
        self._count, self._detail = self._count + 1, detail

    def clear(self, as_of: Millis | None = None) -> None:
        """The venue has answered. An answer from before the first failure says nothing."""
        if as_of is None or as_of >= self._since:
            self._count = 0

    def outage(self, cause: Reason = Reason.VENUE_UNREACHABLE) -> Interrupted | None:
        if self._count < OUTAGE_AFTER:
            return None
        return Interrupted(cause=cause, detail=self._detail, since=self._since)
