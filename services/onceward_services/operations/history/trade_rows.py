"""Keeps the index's trades and funding, by folding the whole journal as placement did. `results` lasts only days."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal

from onceward_infra.log import Record
from onceward_schemas import event as e
from onceward_schemas.booking import Booked, Funded
from onceward_schemas.message import to_json
from onceward_services.book.model.profit import MONEY_PLACES, exits_of, opened_at
from onceward_services.book.model.state import Book, SignalState
from onceward_services.journal import checkpoints
from onceward_services.journal.epochs import judge_midway
from onceward_services.journal.fold import Fold
from onceward_services.journal.scan import readable
from onceward_services.operations.views.trade import trade_of

logger = logging.getLogger(__name__)

SAVE_EVERY = 1_000
"""Records. Larger books cost more to save, and are saved less often."""
LARGEST = 2**63

_TRADE = """
INSERT INTO trades VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET opened_at = excluded.opened_at, at = excluded.at, settle = excluded.settle,
    has_exit = excluded.has_exit, pnl = excluded.pnl, fees = excluded.fees, slippage = excluded.slippage,
    value = excluded.value
"""
_FUNDING = "INSERT INTO funding VALUES (?, ?, ?, ?, ?, ?, ?, ?)"


class TradeWriter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._saved_at: dict[int, int] = dict(database.execute("SELECT part, next FROM folds"))
        self._folds: dict[int, Fold] = {}
        self._shared: set[int] = set()
        self._changed: dict[tuple[str, str], Book] = {}  # By account and lot.

    def start_of(self, partition: int) -> int:
        return self._folds[partition].offset if partition in self._folds else self._saved_at.get(partition, 0)

    def share(self, partition: int, fold: Fold) -> None:
        """From now on this one is fed. It must stand where ours does."""
        assert fold.offset == self.start_of(partition)
        self._folds[partition] = fold
        self._shared.add(partition)

    def take(self, partition: int, raw: Record, *, is_new: bool) -> e.JournalRecord | None:
        """The record, if it counts. One that the index has had before is only folded. Call `write_trades` soon."""
        fold = self._fold(partition)
        if b'"kind":"heartbeat"' in raw.value:
            self.write_trades()  # Before their lots can be forgotten.
        record = fold.take(raw) if partition in self._shared else _take_midway(fold, raw)
        if record and record.account and is_new:
            with _left_out_if_unknown():
                self._note(fold.book(record.account), record, raw.offset)
        return record

    def write_trades(self) -> None:
        """Each lot that has changed, once."""
        changed, self._changed = self._changed, {}
        for (_, lot_id), book in changed.items():
            if opener := book.signals.get(lot_id):
                with _left_out_if_unknown():
                    self._write_trade(book, opener)

    def save_if_due(self, partition: int) -> None:
        fold = self._fold(partition)
        if (unsaved := fold.offset - self._saved_at.get(partition, 0)) >= SAVE_EVERY and unsaved >= _size(fold):
            self._save(partition)

    def save_all(self) -> None:
        for partition in self._folds:
            self._save(partition)

    def _save(self, partition: int) -> None:
        fold = self._folds[partition]
        self._database.execute("REPLACE INTO folds VALUES (?, ?, ?)", (partition, fold.offset, checkpoints.pack(fold)))
        self._saved_at[partition] = fold.offset

    def _fold(self, partition: int) -> Fold:
        if partition not in self._folds:
            saved = self._database.execute("SELECT packed FROM folds WHERE part = ?", [partition]).fetchone()
            self._folds[partition] = checkpoints.unpack(saved[0]) if saved else Fold()
        return self._folds[partition]

    def _note(self, book: Book, record: e.JournalRecord, offset: int) -> None:
        for lot_id in _lots_changed(book, record):
            self._changed[book.account, lot_id] = book
        for event in record.events:
            if isinstance(event, Funded):
                lot, strategy = book.lot(event.lot), book.signals[event.lot].signal.strategy
                row = (lot.id, book.account, offset, strategy or "", lot.market.symbol, event.at, event.asset)
                self._database.execute(_FUNDING, (*row, _units(event.amount)))
                self._note_currency(event.asset)

    def _write_trade(self, book: Book, opener: SignalState) -> None:
        """A lot counts at the time of its latest exit."""
        if (trade := trade_of(book, opener)) is None or opener.lot is None:
            return
        exits, opened, pnl = exits_of(opener.lot), opened_at(opener.lot), _units(trade.pnl)
        key = (trade.signal_id, trade.account, opener.signal.created_at, trade.strategy or "", trade.symbol)
        times = (opened, exits[-1].at if exits else opened)
        slippage = None if trade.slippage_percent is None else float(trade.slippage_percent)
        sums = (trade.settle or "", bool(exits), pnl, None if pnl is None else _units(trade.fees), slippage)
        self._database.execute(_TRADE, (*key, *times, *sums, to_json(trade.model_dump())))
        self._note_currency(trade.settle or "")

    def _note_currency(self, settle: str) -> None:
        self._database.execute("INSERT OR IGNORE INTO currencies VALUES (?)", [settle])


def _take_midway(fold: Fold, raw: Record) -> e.JournalRecord | None:
    fold.offset = raw.offset + 1
    if (record := readable(raw)) is None:
        return None
    counts, fold.epoch = judge_midway(record, raw.offset, fold.epoch or 0)
    if counts:
        with _left_out_if_unknown():
            fold.take_decoded(record, raw.offset)
    return record if counts else None


@contextmanager
def _left_out_if_unknown() -> Iterator[None]:
    """The journal's beginning may have been deleted."""
    try:
        yield
    except (LookupError, AssertionError, ArithmeticError):
        logger.warning("A record is left out of the trades")


def _lots_changed(book: Book, record: e.JournalRecord) -> Iterator[str]:
    for event in record.events:
        if isinstance(event, Booked | e.Shrunk | e.Dusted | e.Adopted):
            yield event.lot
        elif isinstance(event, e.Ack | e.Found) and event.report.filled:
            yield book.lot_of_order.get(event.report.client_id, "")
        elif isinstance(event, e.Commanded) and event.command.verb == "abandon":
            yield from (each.id for each in book.signals.values() if each.abandoned)


def _size(fold: Fold) -> int:
    return 4 * sum(len(book.signals) + len(book.finished) for book in fold.books.values())


def _units(amount: Decimal | None) -> int | None:
    """What SQLite could not hold counts as unknown in totals."""
    units = None if amount is None else round(amount.scaleb(MONEY_PLACES))
    return units if units is not None and abs(units) < LARGEST else None
