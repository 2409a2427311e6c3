"""Trades and their totals, from the index. Each total is in one currency, and no two currencies are added."""

from collections.abc import Iterator
from decimal import Decimal
from sqlite3 import Connection
from typing import Any, Literal

import orjson

from onceward_schemas.message import Part
from onceward_services.book.model.profit import MONEY_PLACES
from onceward_services.book.results import SLIPPAGE_PLACES
from onceward_services.operations.history.selection import Selection

Row = dict[str, Any]
"""A `Trade`, as JSON has it."""
Grouping = Literal["account", "strategy", "symbol", "day"]

AT_A_TIME = 500
_KEYS = {None: "NULL", "day": "date(at / 1000, 'unixepoch')"}
_SUMS = "count(*), count(pnl), sum(fees), sum(pnl), avg(slippage), count(slippage)"
_EVERY = """
WITH RECURSIVE found(name) AS (
    SELECT min({key}) FROM trades
    UNION ALL SELECT (SELECT min({key}) FROM trades WHERE {key} > name) FROM found WHERE name IS NOT NULL
) SELECT name FROM found
"""
"""Given each account or strategy by name, SQLite adds them up in the order of their index, and need not sort."""


class Total(Part):
    key: str | None = None
    """The account, strategy, symbol or day."""
    line: Literal["trades", "funding"]
    settle: str | None
    lots: int | None = None
    """Those of which any part has been closed."""
    not_known: int | None = None
    """So many of them have no profit yet, or never will. They are in neither figure."""
    fees: Decimal | None = None
    pnl: Decimal | None
    slippage_percent: Decimal | None = None
    """The mean, over the lots whose signal had a `signal_price`."""
    with_slippage: int | None = None
    """How many those are."""


def every_trade(database: Connection, selection: Selection) -> Iterator[list[bytes]]:
    """As JSON, oldest first, a few at a time."""
    query = f"SELECT value FROM trades WHERE {selection.condition} ORDER BY at, id"
    cursor = database.execute(query, selection._asdict())
    while rows := cursor.fetchmany(AT_A_TIME):
        yield [value for (value,) in rows]


def latest_trades(database: Connection, selection: Selection, most: int, before: int | None) -> list[tuple[int, Row]]:
    """Newest first, each with the cursor of those that follow it."""
    older = "" if before is None else "AND (at, id) < (SELECT at, id FROM trades WHERE id = :before)"
    query = f"SELECT id, value FROM trades WHERE {selection.condition} {older} ORDER BY at DESC, id DESC LIMIT :most"
    found = database.execute(query, selection._asdict() | {"before": before, "most": most})
    return [(number, orjson.loads(value)) for number, value in found]


def currencies(database: Connection) -> list[str]:
    """An empty one stands for forex lots of which nothing has been booked."""
    return [settle for (settle,) in database.execute("SELECT settle FROM currencies ORDER BY settle")]


def totals(database: Connection, selection: Selection, settle: str, by: Grouping | None = None) -> list[Total]:
    """For each key that has any: a line for its trades, and one for its funding."""
    key, given = _KEYS.get(by) or by, selection._asdict() | {"settle": settle}
    where, group = f"WHERE {selection.condition} AND settle = :settle", f"GROUP BY {key}" if by else ""
    is_of_all = by in ("account", "strategy") and not (selection.account or selection.strategy)
    each = f"AND {key} IN ({_EVERY.format(key=key)})" if is_of_all else ""
    trades = database.execute(f"SELECT {key}, {_SUMS} FROM trades {where} AND has_exit {each} {group}", given)
    lines = [
        Total(
            key=name or None,
            line="trades",
            settle=settle or None,
            lots=lots,
            not_known=lots - known,
            fees=_money(fees),
            pnl=_money(pnl),
            slippage_percent=None if slippage is None else round(Decimal(slippage), SLIPPAGE_PLACES) + 0,
            with_slippage=slipped,
        )
        for name, lots, known, fees, pnl, slippage, slipped in trades
        if lots
    ]
    for name, pnl in database.execute(f"SELECT {key}, sum(pnl) FROM funding {where} {group}", given):
        if pnl is not None:
            lines.append(Total(key=name or None, line="funding", settle=settle, pnl=_money(pnl)))
    return sorted(lines, key=lambda total: (total.key or "").casefold())


def net(database: Connection, selection: Selection, settle: str) -> Decimal:
    """The profit with funding. This is what the lines of `totals` add up to, at a fraction of their cost."""
    where, given = f"WHERE {selection.condition} AND settle = :settle", selection._asdict() | {"settle": settle}
    sums = (f"SELECT sum(pnl) FROM trades {where} AND has_exit", f"SELECT sum(pnl) FROM funding {where}")
    return sum(filter(None, (_money(database.execute(query, given).fetchone()[0]) for query in sums)), Decimal(0))


def net_of(lines: list[Total]) -> Decimal:
    return sum(filter(None, (total.pnl for total in lines)), Decimal(0))


def _money(units: int | None) -> Decimal | None:
    return None if units is None else Decimal(units).scaleb(-MONEY_PLACES)
