"""Tells the webhook of each signal's open and close, in one message however many accounts traded it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.message import plain
from onceward_schemas.topics import Topic
from onceward_schemas.units import coins
from onceward_services.book.model.state import Book, SignalState
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.reading import load_folds, partitions_of
from onceward_services.operations.views.trade import Trade, trade_of

QUIET_S = 3.0
"""A group's signal reaches its accounts one after another, so a message waits until none has joined for so long."""
PATIENCE_S = 120.0
"""And for so long where another account has yet to follow, or a fee to be booked. Latecomers get a second message."""
MOST_UNSENT = 1_000


class Subject(NamedTuple):
    """Of one message."""

    signal_id: str
    is_close: bool


@dataclass(slots=True)
class _Draft:
    joined_at: float
    trades: dict[str, Trade] = field(default_factory=dict)  # By account.


class Announcer:
    """It tells only of what happens after its first look, so one that takes over repeats nothing."""

    def __init__(self, settings: Settings, log: Log) -> None:
        self._log, self._partitions = log, partitions_of(settings, None)
        self._folds: dict[int, Fold] = {}
        self._seen: dict[str, tuple[int, set[Subject]]] = {}  # By account, with its book's version then.
        self._drafts: dict[Subject, _Draft] = {}
        self._awaited: set[Subject | None] = set()

    async def look(self, now: float) -> None:
        is_first = not self._folds
        self._folds = self._folds or await load_folds(self._log, self._partitions)
        for partition, fold in self._folds.items() if not is_first else ():
            await fold.catch_up(self._log, partition, (await self._log.bounds(Topic.EVENTS, partition))[1])
        books = [book for fold in self._folds.values() for book in fold.books.values()]
        for book in books:
            version, seen = self._seen.get(book.account, (0, set()))
            if book.version != version:
                happened = [*_happened(book)]
                self._seen[book.account] = book.version, set(happened)
                for subject in happened if not is_first else ():
                    self._note(book, subject, now, is_new=subject not in seen)
        self._awaited = {_awaited(each) for book in books for each in book.active_signals()}
        while len(self._drafts) > MOST_UNSENT:
            del self._drafts[next(iter(self._drafts))]

    def _note(self, book: Book, subject: Subject, now: float, *, is_new: bool) -> None:
        """A row that is already in a draft is renewed, since its profit comes later."""
        if is_new:
            self._drafts.setdefault(subject, _Draft(now)).joined_at = now
        draft = self._drafts.get(subject)
        is_in_draft = draft is not None and (is_new or book.account in draft.trades)
        if draft and is_in_draft and (trade := trade_of(book, book.signals[subject.signal_id])):
            draft.trades[book.account] = trade

    def due(self, now: float) -> list[tuple[Subject, str]]:
        """Each stays due until it is `delivered`."""
        messages = []
        for subject, draft in self._drafts.items():
            trades = [*draft.trades.values()]
            is_unbooked = subject.is_close and any(trade.pnl is None for trade in trades)
            wait_s = PATIENCE_S if is_unbooked or subject in self._awaited else QUIET_S
            if trades and now >= draft.joined_at + wait_s:
                messages.append((subject, _text(subject, trades)))
        return messages

    def delivered(self, subject: Subject) -> None:
        del self._drafts[subject]


def _happened(book: Book) -> Iterator[Subject]:
    for opener in book.signals.values():
        if (lot := opener.lot) and lot.entry.filled:
            yield Subject(opener.id, is_close=False)
            if lot.entry.settled and (not lot.open or lot.is_dust) and lot.entered - lot.dust > lot.open:
                yield Subject(opener.id, is_close=True)


def _awaited(opener: SignalState) -> Subject | None:
    """The message that this account may yet join."""
    lot = opener.lot
    if opener.is_waiting_open or (lot and not lot.entry.filled and not lot.entry.settled):
        return Subject(opener.id, is_close=False)
    return Subject(opener.id, is_close=True) if lot and lot.open else None


def _text(subject: Subject, trades: list[Trade]) -> str:
    first, where = trades[0], trades[0].account if len(trades) == 1 else f"{len(trades):,} accounts"
    size = coins(sum((trade.size for trade in trades), Decimal(0)), first.symbol)
    prices = sorted(filter(None, (trade.exit_price if subject.is_close else trade.entry_price for trade in trades)))
    at = " at " + " to ".join(dict.fromkeys(map(plain, (prices[0], prices[-1])))) if prices else ""
    lines = [f"{'CLOSED' if subject.is_close else 'OPENED'}: {first.side} {size} ({first.symbol}){at}, on {where}."]
    lines.append(f"Signal: {subject.signal_id}" + (f", of strategy {first.strategy}" if first.strategy else ""))
    lines += _outcome(trades) if subject.is_close else ()
    return "\n".join(" ".join(line.split()) for line in lines)  # A sender's text cannot start a line of its own.


def _outcome(trades: list[Trade]) -> list[str]:
    profits: defaultdict[str | None, Decimal] = defaultdict(Decimal)
    for trade in trades:
        if trade.pnl is not None:
            profits[trade.settle] += trade.pnl
    figures = [f"{plain(pnl)} {settle}" for settle, pnl in profits.items()]
    if unknown := sum(trade.pnl is None for trade in trades):
        figures.append(f"not known yet for {unknown:,} of {len(trades):,}")
    reasons = Counter(trade.reason for trade in trades if trade.reason)
    named = [f"{reason} ({count:,})" if len(reasons) > 1 else reason for reason, count in reasons.most_common()]
    return [f"Reason: {', '.join(named)}", f"Profit after fees: {', '.join(figures)}"]
