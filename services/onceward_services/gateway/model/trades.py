"""The Trades page: cumulative profit in one currency, its totals, and the latest lots."""

from decimal import Decimal
from sqlite3 import Connection
from typing import Any

from onceward_schemas.message import DAY_MS, Millis
from onceward_services.gateway.model.queries import PAGE_ROWS
from onceward_services.operations.history.money import Grouping, Total, currencies, latest_trades, net, net_of, totals
from onceward_services.operations.history.selection import Selection
from onceward_services.operations.views.account import moment

MOST_POINTS = 120
STEPS_MS = (1_000, 10_000, 60_000, 600_000, 3_600_000, 6 * 3_600_000, DAY_MS, 7 * DAY_MS, 30 * DAY_MS, 365 * DAY_MS)
MOST_GROUPS = 10

Row = dict[str, Any]


def trades_page(database: Connection, selection: Selection, settle: str, by: Grouping, before: int | None) -> Row:
    """Without `settle`, the currency is that of the latest lot."""
    found = latest_trades(database, selection, PAGE_ROWS + 1, before)
    known = [each for each in currencies(database) if each]
    if settle not in known:
        newest = (row["settle"] for _, row in latest_trades(database, selection, PAGE_ROWS, None))
        settle = next(filter(None, newest), known[0] if known else "")
    lines = totals(database, selection, settle, by)
    groups = _groups(lines)
    return {
        "settle": settle,
        "currencies": known,
        "points": _curve(database, selection, settle) if lines else [],
        "sums": _summed(lines),
        "groups": {"by": by, "rows": _best_and_worst(groups), "total": len(groups)},
        "rows": [row for _, row in found[:PAGE_ROWS]],
        "older": found[PAGE_ROWS - 1][0] if len(found) > PAGE_ROWS else None,
    }


def _curve(database: Connection, selection: Selection, settle: str) -> list[Row]:
    """The running total at the end of each step of time, from zero."""
    if (span := _span(database, selection)) is None:
        return []
    first, last = span
    step = next(step for step in STEPS_MS if last - first < step * MOST_POINTS or step == STEPS_MS[-1])
    start, so_far = first - first % step, Decimal(0)
    points: list[Row] = [{"at": moment(start), "pnl": so_far}]
    for since in range(start, last + 1, step):
        part = selection._replace(since=max(since, selection.since), until=min(since + step, selection.until))
        so_far += net(database, part, settle)
        points.append({"at": moment(min(since + step, last + 1)), "pnl": so_far})
    return points


def _span(database: Connection, selection: Selection) -> tuple[Millis, Millis] | None:
    """From the first to the last of the trades and funding."""
    ends = (f"{end}(at) FROM {table}" for table in ("trades", "funding") for end in ("min", "max"))
    found = (database.execute(f"SELECT {end} WHERE {selection.condition}", selection._asdict()) for end in ends)
    times = [at for rows in found for (at,) in rows if at is not None]
    return (min(times), max(times)) if times else None


def _summed(lines: list[Total]) -> Row:
    trades = [total for total in lines if total.line == "trades"]
    slipped = sum(total.with_slippage or 0 for total in trades)
    slippage = sum((total.slippage_percent or 0) * (total.with_slippage or 0) for total in trades)
    return {
        "lots": sum(total.lots or 0 for total in trades),
        "not_known": sum(total.not_known or 0 for total in trades),
        "fees": sum((total.fees or 0 for total in trades), Decimal(0)),
        "funding": net_of(lines) - net_of(trades),
        "net": net_of(lines),
        "slippage_percent": round(slippage / slipped, 4) if slipped else None,
    }


def _groups(lines: list[Total]) -> list[Row]:
    by_key: dict[str, list[Total]] = {}
    for total in lines:
        by_key.setdefault((total.key or "").casefold(), []).append(total)
    return sorted(({"key": own[0].key, **_summed(own)} for own in by_key.values()), key=lambda row: -row["net"])


def _best_and_worst(groups: list[Row]) -> list[Row]:
    return groups if len(groups) <= MOST_GROUPS else [*groups[: MOST_GROUPS // 2], *groups[-MOST_GROUPS // 2 :]]
