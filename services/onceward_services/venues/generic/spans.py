"""Reads a history whole. Exchanges page from either end, so a span whose page is full is read again in halves."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from onceward_schemas.message import DAY_MS, Millis
from onceward_schemas.venue import Fill, Funding
from onceward_services.venues.adapter import ReadFailed
from onceward_services.venues.generic.rows import understood

Item = TypeVar("Item", Fill, Funding)

MOST_SPANS = 50
AHEAD_MS = 60_000
"""Our reading of the venue's clock may be behind."""


def spans_of(since: Millis, end: Millis, days: int) -> list[tuple[Millis, Millis]]:
    longest = days * DAY_MS - 1_000
    return [(start, min(start + longest, end)) for start in range(since, end, longest)]


async def in_spans(
    page: Callable[[Millis, Millis | None], Awaitable[list[Item]]],
    since: Millis,
    now: Millis,
    most: int | None,
    days: int,
) -> list[Item]:
    """`page` takes a start and an end, which is None for the present. It gives up to `most`, of at most `days`."""
    end = now + AHEAD_MS
    spans = spans_of(_whole_second(since), end, days)
    items: dict[str, Item] = {}
    for _ in range(MOST_SPANS):
        if not spans:
            return sorted((item for item in items.values() if item.at >= since), key=lambda item: item.at)
        start, until = spans.pop()
        with understood():
            found = await page(start, None if until == end else until)
        items |= {item.id: item for item in found}
        if most and len(found) >= most:
            middle = _middle(start, until)
            spans += [(start, middle), (middle, until)]
    raise ReadFailed("The venue has too many recent fills or payments to read them all.")


def _whole_second(at: Millis) -> Millis:
    """Gate counts in seconds, and ccxt drops what is earlier than was asked. A full page would then not look full."""
    return at - at % 1_000


def _middle(start: Millis, until: Millis) -> Millis:
    middle = (start + until) // 2
    return _whole_second(middle) if _whole_second(middle) > start else middle
