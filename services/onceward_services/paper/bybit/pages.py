"""Bybit's lists: what they must be asked for, and their cursors."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar
from urllib.parse import unquote

from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.params import BadParam
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.views import DAY_MS

T = TypeVar("T")

_WEEK_MS = 7 * DAY_MS


def page(
    context: Context, rows: Iterable[tuple[int, T]], shape: Callable[[T], Json], *, default: int = 20, most: int = 50
) -> Json:
    """`rows` come with falling keys. The cursor is a key, so a row that arrives meanwhile shifts nothing."""
    params = context.params
    size = params.page_size("limit", default, most)
    if "cursor" in params:
        below = unquote(params.text("cursor")).partition(":")[0]
        if not (below.isdecimal() and len(below) <= 20):
            raise BadParam("cursor")
        rows = (row for row in rows if row[0] < int(below))
    found = list(islice(rows, size))
    cursor = f"{found[-1][0]}%3A{size}" if found else ""  # The last page has one too.
    return {"category": "linear", "list": [shape(row) for _, row in found], "nextPageCursor": cursor}


def require_linear(context: Context) -> None:
    context.params.choice("category", {"linear": True})


def scope(context: Context, *, required: bool) -> Callable[[str], bool]:
    """Which symbols a list is asked for."""
    params = context.params
    if symbol := context.symbol_filter:
        return lambda each: each == symbol
    if "baseCoin" in params:
        return lambda each: each == params.text("baseCoin") + "USDT"
    if required and "settleCoin" not in params:
        raise ApiError(10001, "Missing some parameters that must be filled in, symbol or settleCoin or baseCoin")
    return lambda _: params.text("settleCoin", "USDT") == "USDT"


def span(context: Context) -> range:
    """The times asked for, on the true clock. A missing end is a week from the other."""
    params = context.params
    if "startTime" in params:
        end_ms = params.integer("endTime", params.integer("startTime") + _WEEK_MS)
    else:
        end_ms = params.integer("endTime", context.venue_ms)
    start_ms = params.integer("startTime", end_ms - _WEEK_MS)
    if not 0 <= end_ms - start_ms <= _WEEK_MS:
        raise ApiError(10001, "The time range between startTime and endTime cannot exceed 7 days")
    return range(start_ms - context.skew_ms, end_ms - context.skew_ms + 1)
