"""The range of a price since some moment, read from a venue's latest one-minute candles."""

from collections.abc import Iterable
from typing import Any

from onceward_schemas.message import Millis
from onceward_services.book.decide.context import PriceRange
from onceward_services.venues.adapter import positive

MINUTE_MS = 60_000
CLOCK_ERROR_MS = 1_000
"""How far our reading of the venue's clock may be off."""


def candles_needed(since: Millis, now: Millis) -> int:
    """With one to spare, for a minute that begins while the request is on its way."""
    return max(0, now // MINUTE_MS - (since - CLOCK_ERROR_MS) // MINUTE_MS) + 2


def range_of(rows: Iterable[Any], since: Millis, asked_at: Millis) -> PriceRange | None:
    """Each row begins with its start, open, high and low, as on Binance and OKX.

    None unless every minute from `since` to `asked_at` has its candle: the price may have gone anywhere in the others.
    """
    first_minute = (min(since, asked_at) - CLOCK_ERROR_MS) // MINUTE_MS
    by_minute = {int(row[0]) // MINUTE_MS: row for row in rows}
    if any(minute not in by_minute for minute in range(first_minute, asked_at // MINUTE_MS + 1)):
        return None
    recent = [row for minute, row in by_minute.items() if minute >= first_minute]
    return PriceRange(low=min(positive(row[3]) for row in recent), high=max(positive(row[2]) for row in recent))
