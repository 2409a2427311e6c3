"""Pages of the history. Each begins at a cursor in an index, so the last is as quick as the first."""

from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any, NamedTuple

import orjson

from onceward_infra.settings import Settings
from onceward_schemas.event import OutageReport
from onceward_schemas.message import Millis
from onceward_schemas.symbols import symbol_key
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.outages import OutagePeriod, OutageView, outage_views

PAGE_ROWS = 50
FEW_MATCHES = 5_000
OUTAGES_A_PAGE = 20
SPELLS_A_PAGE = 5_000
END = 2**62

_PREFIX = "signal_id >= :text AND signal_id < :text || char(1114111)"
_BY_CLUE = "SELECT id FROM clues JOIN signals USING (signal_id, account) WHERE clue = lower(:text)"
_MATCHES = f"""
    SELECT id FROM signals WHERE {_PREFIX}
    UNION ALL {_BY_CLUE}
    UNION ALL SELECT id FROM signals WHERE symbol_key = :text_as_symbol
"""
_COLUMNS = ("signal_id", "account", "action", "side", "symbol", "status")


class Page(NamedTuple):
    rows: list[Any]
    older: int | None
    """The cursor of the next page."""


class SignalQuery(NamedTuple):
    text: str = ""
    """The start of a signal's id, a symbol, or a whole trace id or client order id."""
    account: str = ""
    status: str = ""
    symbol: str = ""


def signals(database: Connection, search: SignalQuery, before: int | None = None) -> Page:
    """Those whose id is the very text come first, and otherwise the newest."""
    given = search._asdict() | {"symbol_key": symbol_key(search.symbol), "text_as_symbol": symbol_key(search.text)}
    filters = [name for name in ("account", "symbol_key", "status") if given[name]]
    terms = [f"{name} = :{name}" for name in filters]
    index = f"INDEXED BY signals_by_{filters[0].removesuffix('_key') if filters else 'time'}"
    cursor = database.execute("SELECT signal_id FROM signals WHERE id = ?", [before]).fetchone()
    is_past_the_exact, found = cursor is not None and cursor[0] != search.text, []
    if search.text and not is_past_the_exact:
        exact = "id IN (SELECT id FROM signals WHERE signal_id = :text)"
        found, before = _newest(database, "NOT INDEXED", [*terms, exact], given, before), None
    if search.text and _count(database, f"{_MATCHES} LIMIT {FEW_MATCHES}", given) < FEW_MATCHES:
        index = "NOT INDEXED"  # Few are quickest to fetch and sort. Many are soon met on the way back in time.
        terms.append(f"id IN ({_MATCHES})")
    elif search.text:
        terms.append(f"({_PREFIX} OR symbol_key = :text_as_symbol OR id IN ({_BY_CLUE}))")
    found += _newest(database, index, [*terms, "signal_id != :text"], given, before)
    rows = [
        {"at": moment(at), "result": _without_meta(result), **dict(zip(_COLUMNS, columns, strict=True))}
        for _, at, result, *columns in found[:PAGE_ROWS]
    ]
    return Page(rows, found[PAGE_ROWS - 1][0] if len(found) > PAGE_ROWS else None)


def _newest(database: Connection, index: str, terms: list[str], given: dict[str, Any], before: int | None) -> list[Any]:
    older = [] if before is None else ["(at, id) < (SELECT at, id FROM signals WHERE id = :before)"]
    return database.execute(
        f"""SELECT id, at, (SELECT value FROM results WHERE results.id = result), {", ".join(_COLUMNS)}
        FROM signals {index} WHERE {" AND ".join([*terms, *older])} ORDER BY at DESC, id DESC LIMIT {PAGE_ROWS + 1}""",
        given | {"before": before},
    ).fetchall()


def dead_letters(database: Connection, before: int | None = None) -> Page:
    query = "SELECT id, value FROM dead_letters WHERE id < ? ORDER BY id DESC LIMIT ?"
    found = database.execute(query, (before or END, PAGE_ROWS + 1)).fetchall()
    return Page(
        [orjson.loads(value) for _, value in found[:PAGE_ROWS]],
        found[PAGE_ROWS - 1][0] if len(found) > PAGE_ROWS else None,
    )


def outages(database: Connection, settings: Settings, now: Millis, before: Millis | None = None) -> Page:
    """Those that have ended, the newest first."""
    query = "SELECT account, report FROM outages WHERE since < ? ORDER BY since DESC LIMIT ?"
    found = database.execute(query, (before or END, SPELLS_A_PAGE)).fetchall()
    spells = (OutagePeriod(account, OutageReport.model_validate_json(report)) for account, report in found)
    views, more = outage_views(settings, spells, now)[::-1], len(found) == SPELLS_A_PAGE
    if more and len(views) > 1:
        views.pop()  # The limit may have cut it in two.
    count = OUTAGES_A_PAGE
    while count < len(views) and _began_after(views[count:], views[count - 1]):
        count += 1
    shown = views[:count]
    return Page(shown, round(shown[-1].since.timestamp() * 1000) if more or count < len(views) else None)


def _began_after(rest: Iterable[OutageView], last: OutageView) -> bool:
    """Whether a page that ended at `last` would leave part of another outage on neither page."""
    return any(each.since >= last.since for outage in rest for each in outage.accounts)


def _count(database: Connection, query: str, given: dict[str, Any]) -> int:
    return int(database.execute(f"SELECT count(*) FROM ({query})", given).fetchone()[0])


def _without_meta(result: bytes | None) -> dict[str, Any] | None:
    """It can be 64 KiB."""
    return orjson.loads(result) | {"meta": {}} if result else None
