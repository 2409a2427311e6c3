"""When the forex market is shut: from 17:00 on Friday to 17:00 on Sunday, in New York."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from onceward_schemas.event import Home
from onceward_schemas.message import Millis

NEW_YORK = ZoneInfo("America/New_York")
FRIDAY, SHUTS_AT_HOUR = 4, 17


class Weekend(NamedTuple):
    shuts: Millis
    opens: Millis


def has_weekends(home: Home) -> bool:
    return home.endpoint.partition(" ")[0] == "oanda"


def latest_weekend(at: Millis) -> Weekend:
    """The one that is under way, or else the last that has ended."""
    return next(_weekends_before(at))


def shut_ms(since: Millis, until: Millis) -> int:
    """How much of this time fell on weekends."""
    total = 0
    for weekend in _weekends_before(until):
        if weekend.opens <= since:
            break
        total += min(until, weekend.opens) - max(since, weekend.shuts)
    return max(0, total)


def _weekends_before(at: Millis) -> Iterator[Weekend]:
    """Newest first. Days are added by the wall clock, so a change to or from summer time is allowed for."""
    now = datetime.fromtimestamp(at / 1000, NEW_YORK)
    friday = now.replace(hour=SHUTS_AT_HOUR, minute=0, second=0, microsecond=0) + timedelta(FRIDAY - now.weekday())
    while True:
        if friday <= now:
            yield Weekend(int(friday.timestamp()) * 1000, int((friday + timedelta(days=2)).timestamp()) * 1000)
        friday -= timedelta(weeks=1)
