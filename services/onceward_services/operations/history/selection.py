"""Which trades a report is about."""

import re
from typing import NamedTuple

from onceward_infra.errors import Refusal
from onceward_schemas import values
from onceward_schemas.message import DAY_MS, Millis
from onceward_services.operations.views.account import moment

_DAY = re.compile(r"(\d{4}-\d\d-\d\d) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?", re.IGNORECASE)


class Selection(NamedTuple):
    account: str | None = None
    strategy: str | None = None
    since: Millis = 0
    until: Millis = values.LATEST_MS
    """The first moment that is left out."""

    @property
    def condition(self) -> str:
        """In SQL, with the fields as its parameters."""
        named = [f"{name} = :{name}" for name in ("account", "strategy") if getattr(self, name)]
        return " AND ".join([*named, "at >= :since AND at < :until"])


def period(since: str | None, until: str | None, names: tuple[str, str]) -> tuple[Millis, Millis]:
    """Its start and its end. `names` are the two as the user writes them. Raises `Refusal`."""
    start = _time(since, names[0], into_the_day_ms=0) if since else 0
    end = _time(until, names[1], into_the_day_ms=DAY_MS) if until else values.LATEST_MS
    if start >= end:
        raise Refusal(
            f"The range is empty: {names[0]} is {moment(start):%Y-%m-%d %H:%M:%S} UTC, "
            f"which is not before {names[1]}, {moment(end):%Y-%m-%d %H:%M:%S} UTC."
        )
    return start, end


def _time(text: str, name: str, into_the_day_ms: int) -> Millis:
    """A whole day begins or ends the range, and belongs to it."""
    day = _DAY.fullmatch(text.strip())
    if day and not day[2]:
        raise Refusal(f"{name} has no time zone. Write {day[1]}Z for that day in UTC, or {day[1]}+01:00.")
    try:
        return values.moment(f"{day[1]}T00:00{day[2]}") + into_the_day_ms if day else values.moment(text)
    except ValueError as error:
        raise Refusal(f"{name} {error}.") from None
