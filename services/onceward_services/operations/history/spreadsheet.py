"""Trades and totals as CSV that a spreadsheet opens rightly: figures as numbers, times as times, and text as text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import orjson

from onceward_services.operations.views.trade import Trade

BOM = "\ufeff"
"""Without it Excel does not take the file for UTF-8."""
TIMES = ("opened_at", "closed_at")
TEXTS = ("account", "strategy", "signal_id", "symbol", "settle", "other_fees")
"""The columns that a sender, a config or a venue has written."""
_NOT_TAKEN_AS_TEXT = re.compile(r"\s*[=+\-@'].*|[\t\r].*|[\s.,$(]*\d[\d\s.,:/%e+\-)]*|true|false", re.I | re.S)
"""A formula, or an id that would lose its zeros and digits as a number or a date."""


def header(columns: Iterable[str]) -> bytes:
    names = (f"{name}_utc" if name in TIMES else name for name in columns)
    return f"{BOM}{','.join(names)}\r\n".encode()


def lines(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Of rows as JSON has them. All is quoted, so that no semicolon begins a cell where that is the separator."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([_cell(name, row[name]) for name in columns] for row in rows)
    return text.getvalue().encode()


def trades_as_csv(batches: Iterable[list[bytes]]) -> Iterator[bytes]:
    columns = list(Trade.model_fields)
    yield header(columns)
    for batch in batches:
        yield lines(columns, map(orjson.loads, batch))


def _cell(name: str, value: Any) -> object:
    if value in (None, []):
        return ""
    if name in TIMES:
        return f"{value[:10]} {value[11:19]}"
    if name == "other_fees":
        value = ", ".join(f"{fee['amount']} {fee['asset']} at {fee['rate'] or 'no known rate'}" for fee in value)
    return f"'{value}" if name in TEXTS and _NOT_TAKEN_AS_TEXT.fullmatch(value) else value
