"""Writes what has happened into SQLite. It is only a cache of the topics, and is thrown away when in doubt."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from onceward_infra.log import Record
from onceward_schemas.event import JournalRecord, OutageReport, Received
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.symbols import symbol_key
from onceward_schemas.topics import Topic
from onceward_services.journal.epochs import judge_midway
from onceward_services.journal.scan import readable

logger = logging.getLogger(__name__)
Answer = TypeVar("Answer", Result, DeadLetter)

VERSION = 1
"""Raise it when the tables, or what goes into them, change."""

MAX_FILE_BYTES = 4 * 2**30
"""Beyond this the oldest rows go. `explain` still has them from the journal."""
_SIZES = ("page_count", "freelist_count", "page_size")

SCHEMA = """
CREATE TABLE origin (mark TEXT);
CREATE TABLE positions (topic TEXT, part INTEGER, next INTEGER, epoch INTEGER, PRIMARY KEY (topic, part));

-- One row for each signal and account. The account is '' where intake could not read one.
CREATE TABLE signals (
    id INTEGER PRIMARY KEY, signal_id TEXT, account TEXT, at INTEGER, action TEXT, side TEXT, symbol TEXT,
    symbol_key TEXT, received INTEGER, status TEXT DEFAULT 'pending', version INTEGER DEFAULT -1, result INTEGER,
    trace_id TEXT, client_order_id TEXT, UNIQUE (signal_id, account)
);
CREATE INDEX signals_by_time ON signals (at, id, signal_id);
CREATE INDEX signals_by_account ON signals (account, at);
CREATE INDEX signals_by_status ON signals (status, at);
CREATE INDEX signals_by_symbol ON signals (symbol_key, at);
CREATE INDEX signals_by_trace ON signals (trace_id);
CREATE INDEX signals_by_order ON signals (client_order_id);

CREATE TABLE results (id INTEGER PRIMARY KEY, signal_id TEXT, account TEXT, value BLOB);
CREATE INDEX results_by_signal ON results (signal_id, account);
CREATE TABLE journal (account TEXT, position INTEGER, at INTEGER, value BLOB, UNIQUE (account, position));
CREATE TABLE outages (account TEXT, since INTEGER, report TEXT);
CREATE INDEX outages_by_time ON outages (since);
CREATE TABLE dead_letters (id INTEGER PRIMARY KEY, signal_id TEXT, source TEXT UNIQUE, value BLOB);
CREATE INDEX dead_letters_by_signal ON dead_letters (signal_id);
"""

# The journal and the results are read side by side, so either may be first with a signal.
_RECEIVED = """
INSERT INTO signals (signal_id, account, at, action, side, symbol, symbol_key, received) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET at = excluded.at, action = excluded.action, side = excluded.side, symbol = excluded.symbol,
    symbol_key = excluded.symbol_key, received = coalesce(received, excluded.received)
"""
_ANSWERED = """
INSERT INTO signals (
    signal_id, account, at, action, side, symbol, symbol_key, status, version, result, trace_id, client_order_id
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET status = excluded.status, version = excluded.version, result = excluded.result,
    trace_id = excluded.trace_id, client_order_id = excluded.client_order_id WHERE excluded.version >= version
"""


def connect(path: Path, birth: str) -> sqlite3.Connection:
    """Empty, unless the file is of this version and was filled from the topics that have this `birth`."""
    mark = f"{VERSION} {birth}"
    database = sqlite3.connect(path)
    try:
        is_ours = database.execute("SELECT mark FROM origin").fetchall() == [(mark,)]
    except sqlite3.DatabaseError:
        is_ours = False
    if not is_ours:
        logger.info("Building the dashboard's history from the topics")
        database.close()
        for suffix in ("-wal", "-shm", ""):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
        database = sqlite3.connect(path)
        database.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} COMMIT;")
        with database:
            database.execute("INSERT INTO origin VALUES (?)", [mark])
    database.executescript("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -4096;")
    return database


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        rows = database.execute("SELECT topic, part, next, epoch FROM positions").fetchall()
        self.positions: dict[tuple[Topic, int], int] = {(Topic(row[0]), row[1]): row[2] for row in rows}
        self._epochs: dict[int, int] = {row[1]: row[3] for row in rows if row[0] == Topic.EVENTS}

    def disown(self) -> None:
        """The next `connect` starts afresh."""
        with self._database:
            self._database.execute("DELETE FROM origin")

    def take(self, topic: Topic, partition: int, records: Sequence[Record]) -> None:
        """The rows and the position go in one transaction, so each record is taken once, whenever we are killed."""
        with self._database:
            if topic is Topic.EVENTS:
                for raw, record in self._counting(partition, records):
                    self._add_events(raw, record)
            elif topic is Topic.RESULTS:
                for value, result in _readable(Result, records):
                    with suppress(OverflowError):  # A number that is too large for SQLite is not one of ours.
                        self._add_result(value, result)
            else:
                for value, letter in _readable(DeadLetter, records):
                    self._add_dead_letter(value, letter)
            row = (topic.value, partition, records[-1].offset + 1, self._epochs.get(partition, 0))
            self._database.execute("REPLACE INTO positions VALUES (?, ?, ?, ?)", row)
        self.positions[topic, partition] = records[-1].offset + 1
        if self._bytes_in_use() > MAX_FILE_BYTES:
            self._drop_the_oldest()

    def _bytes_in_use(self) -> int:
        pages, free, size = (self._database.execute(f"PRAGMA {name}").fetchone()[0] for name in _SIZES)
        return int((pages - free) * size)

    def _drop_the_oldest(self) -> None:
        """A hundredth of each table, in the order in which its rows came. New rows then take the freed pages."""
        with self._database:
            for table in ("results", "journal", "outages", "dead_letters"):
                count = f"SELECT (max(rowid) - min(rowid)) / 100 + 1 FROM {table}"
                oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT coalesce(({count}), 0)"
                self._database.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})")
            self._database.execute("DELETE FROM signals WHERE result < (SELECT min(id) FROM results)")

    def _counting(self, partition: int, records: Sequence[Record]) -> Iterator[tuple[Record, JournalRecord]]:
        for raw in records:
            if (record := readable(raw)) is None:
                continue
            counts, self._epochs[partition] = judge_midway(record, raw.offset, self._epochs.get(partition, 0))
            if counts and record.events:
                yield raw, record

    def _add_events(self, raw: Record, record: JournalRecord) -> None:
        write, account = self._database.execute, record.account
        write("INSERT INTO journal VALUES (?, ?, ?, ?)", (account, raw.offset, record.at, raw.value))
        for event in record.events:
            if isinstance(event, Received):
                routed, signal = event.routed, event.routed.signal
                what = (signal.action, signal.side, signal.symbol, routed.symbol_key)
                write(_RECEIVED, (signal.id, account, routed.appended_at, *what, raw.offset))
            elif isinstance(event, OutageReport):
                write("INSERT INTO outages VALUES (?, ?, ?)", (account, event.since, event.model_dump_json()))

    def _add_result(self, value: bytes, result: Result) -> None:
        whose = (result.signal_id, result.account or "")
        row = self._database.execute("INSERT INTO results VALUES (NULL, ?, ?, ?)", (*whose, value)).lastrowid
        what = (result.action, result.side, result.symbol, result.symbol and symbol_key(result.symbol))
        state = (result.status, result.version, row, result.trace_id, result.client_order_id)
        self._database.execute(_ANSWERED, (*whose, round(result.at.timestamp() * 1000), *what, *state))

    def _add_dead_letter(self, value: bytes, letter: DeadLetter) -> None:
        """A replay, or each account of a group, may report one record of `signals` again."""
        row = (letter.signal_id, f"{letter.partition} {letter.offset}", value)
        self._database.execute("INSERT OR IGNORE INTO dead_letters VALUES (NULL, ?, ?, ?)", row)


def _readable(kind: type[Answer], records: Sequence[Record]) -> Iterator[tuple[bytes, Answer]]:
    for record in records:
        with suppress(ValueError):  # not a message of onceward's
            yield record.value, kind.decode(record.value)
