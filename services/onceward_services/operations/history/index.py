"""Feeds the index from the topics."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from onceward_infra.log import Record
from onceward_schemas.event import Intent, JournalRecord, OutageReport, Received
from onceward_schemas.parsing import Invalid, digest, parse_signal
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.symbols import symbol_key
from onceward_schemas.topics import Topic
from onceward_schemas.traces import trace_id_of
from onceward_services.journal.fold import Fold
from onceward_services.operations.history.trade_rows import TradeWriter
from onceward_services.operations.views.outcomes import outcome_of

Answer = TypeVar("Answer", Result, DeadLetter)
Place = tuple[Topic, int]

MAX_COPIED_BYTES = 4 * 2**30
"""Beyond this the oldest copies of records go. What finds them in Kafka stays, and so does every trade."""

# The journal and the results are read side by side, so either may be first with a signal.
_RECEIVED = """
INSERT INTO signals (signal_id, account, at, action, side, symbol, symbol_key, received, source, digest)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET at = excluded.at, action = excluded.action, side = excluded.side, symbol = excluded.symbol,
    symbol_key = excluded.symbol_key, received = coalesce(received, excluded.received), source = excluded.source,
    digest = excluded.digest
"""
_ANSWERED = """
INSERT INTO signals (
    signal_id, account, at, action, side, symbol, symbol_key,
    status, reason, version, result, changed_at, price, filled_at
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET status = excluded.status, reason = excluded.reason, version = excluded.version,
    result = excluded.result, changed_at = excluded.changed_at, price = excluded.price,
    filled_at = coalesce(filled_at, excluded.filled_at) WHERE excluded.version >= version
"""


def positions_in(database: sqlite3.Connection) -> dict[Place, int]:
    """The next offset that the index needs, of each partition that it has begun."""
    return {(Topic(topic), part): offset for topic, part, offset in database.execute("SELECT * FROM positions")}


class History:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._trades = database, TradeWriter(database)
        self.positions = positions_in(database)
        self._copied_bytes = 0  # In this transaction.

    def start_of(self, place: Place) -> int:
        """Where to read from. The journal is folded, and its last fold may have been saved a little earlier."""
        return self._trades.start_of(place[1]) if place[0] is Topic.EVENTS else self.positions.get(place, 0)

    def share_fold(self, partition: int, fold: Fold) -> bool:
        """If it has come as far as this fold, it feeds that from now on, and no longer keeps one of its own."""
        if is_level := self._trades.start_of(partition) == fold.offset:
            self._trades.share(partition, fold)
        return is_level

    def disown(self) -> None:
        """The next `connect` starts afresh."""
        with self._database:
            self._database.execute("UPDATE origin SET mark = NULL")

    def save_folds(self) -> None:
        """Before a clean end, so that the next start need not read anything again."""
        with self._database:
            self._trades.save_all()

    def take(self, topic: Topic, partition: int, records: Sequence[Record]) -> None:
        self.take_together([((topic, partition), records)])

    def take_together(self, batches: Sequence[tuple[Place, Sequence[Record]]]) -> None:
        """One batch of each place. Rows and positions share a transaction, so no kill makes a record count twice."""
        positions = {place: max(self.positions.get(place, 0), records[-1].offset + 1) for place, records in batches}
        self._copied_bytes = 0
        with self._database:
            for (topic, partition), records in batches:
                self._take_batch(topic, partition, records)
            rows = [(topic.value, partition, position) for (topic, partition), position in positions.items()]
            self._database.executemany("REPLACE INTO positions VALUES (?, ?, ?)", rows)
            counting = "UPDATE origin SET copied_bytes = copied_bytes + ? RETURNING copied_bytes"
            [(copied_bytes,)] = self._database.execute(counting, [self._copied_bytes])
            if copied_bytes > MAX_COPIED_BYTES:
                self._drop_the_oldest()
        self.positions |= positions

    def _take_batch(self, topic: Topic, partition: int, records: Sequence[Record]) -> None:
        if topic is Topic.EVENTS:
            self._take_journal(partition, records)
        elif topic is Topic.RESULTS:
            for raw, result in _readable(Result, records):
                with suppress(OverflowError):  # A number that is too large for SQLite is not one of ours.
                    self._add_result(raw, result)
        elif topic is Topic.DEAD_LETTERS:
            for raw, letter in _readable(DeadLetter, records):
                self._add_dead_letter(raw, letter)
        else:
            self._take_signals(partition, records)

    def _copy(self, statement: str, row: tuple[object, ...], value: bytes) -> int | None:
        cursor = self._database.execute(statement, (*row, value))
        self._copied_bytes += len(value) * cursor.rowcount
        return cursor.lastrowid

    def _drop_the_oldest(self) -> None:
        """A hundredth of each table, in the order in which its rows came. New rows then take the freed pages."""
        for table in ("results", "journal", "dead_letters"):
            count = f"SELECT ((SELECT max(rowid) FROM {table}) - (SELECT min(rowid) FROM {table})) / 100 + 1"
            oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT coalesce(({count}), 0)"
            gone = self._database.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest}) RETURNING length(value)")
            self._database.execute("UPDATE origin SET copied_bytes = copied_bytes - ?", [sum(size for (size,) in gone)])

    def _take_journal(self, partition: int, records: Sequence[Record]) -> None:
        indexed_to = self.positions.get((Topic.EVENTS, partition), 0)
        for raw in records:
            is_new = raw.offset >= indexed_to
            if (record := self._trades.take(partition, raw, is_new=is_new)) and is_new and record.events:
                self._add_events(raw, record)
        self._trades.write_trades()
        self._trades.save_if_due(partition)

    def _add_events(self, raw: Record, record: JournalRecord) -> None:
        write, account = self._database.execute, record.account
        self._copy("INSERT INTO journal VALUES (?, ?, ?, ?)", (account, raw.offset, record.at), raw.value)
        for event in record.events:
            if isinstance(event, Received):
                routed, signal = event.routed, event.routed.signal
                what = (signal.action, signal.side, signal.symbol, routed.symbol_key)
                whence = (raw.offset, routed.source, routed.digest)
                write(_RECEIVED, (signal.id, account, routed.appended_at, *what, *whence))
                self._add_clue(trace_id_of(event.traceparent), signal.id, account)
            elif isinstance(event, Intent):
                self._add_client_ids(event, account)
            elif isinstance(event, OutageReport):
                write("INSERT INTO outages VALUES (?, ?, ?)", (account, event.since, event.model_dump_json()))

    def _add_client_ids(self, intent: Intent, account: str | None) -> None:
        for signal_id in filter(None, (intent.lot, intent.signal_id)):
            self._add_clue(intent.client_id, signal_id, account)
        if intent.terms:
            self._add_clue(intent.terms.first_stop_id, intent.lot, account)
        if intent.partner:
            self._add_client_ids(intent.partner, account)

    def _add_clue(self, clue: str | None, signal_id: str, account: str | None) -> None:
        if clue:
            self._database.execute("INSERT OR IGNORE INTO clues VALUES (?, ?, ?)", (clue, signal_id, account))

    def _add_result(self, raw: Record, result: Result) -> None:
        whose, at = (result.signal_id, result.account or ""), round(result.at.timestamp() * 1000)
        row = self._copy("INSERT INTO results VALUES (NULL, ?, ?, ?)", whose, raw.value)
        what = (result.action, result.side, result.symbol, result.symbol and symbol_key(result.symbol))
        fill = (str(result.average_price), at) if result.average_price else (None, None)
        state = (outcome_of(result), result.reason, result.version, row, at)
        self._database.execute(_ANSWERED, (*whose, at, *what, *state, *fill))
        # The answer to a repost travels in the repost's trace.
        for clue in {result.trace_id, trace_id_of(raw.traceparent), result.client_order_id}:
            self._add_clue(clue, *whose)

    def _add_dead_letter(self, raw: Record, letter: DeadLetter) -> None:
        """A replay, or each account of a group, may report one record of `signals` again."""
        row = (letter.signal_id, f"{letter.partition} {letter.offset}")
        self._copy("INSERT OR IGNORE INTO dead_letters VALUES (NULL, ?, ?, ?)", row, raw.value)

    def _take_signals(self, partition: int, records: Sequence[Record]) -> None:
        for raw in records:
            if raw.source:
                with suppress(Invalid):
                    signal = parse_signal(raw.value)
                    row = (raw.source, signal.id, f"{partition} {raw.offset}", digest(signal))
                    self._database.execute("INSERT OR IGNORE INTO sent VALUES (?, ?, ?, ?)", row)


def _readable(kind: type[Answer], records: Sequence[Record]) -> Iterator[tuple[Record, Answer]]:
    for record in records:
        with suppress(ValueError):  # not a message of onceward's
            yield record, kind.decode(record.value)
