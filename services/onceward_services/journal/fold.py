"""One partition of the journal, folded into its accounts' books. Every reader uses this one fold."""

from contextlib import suppress
from dataclasses import dataclass, field

from onceward_infra.log import Log, Record
from onceward_schemas.event import Event, Heartbeat, JournalRecord, Owner, Restricted, TopicFault
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.topics import Topic
from onceward_services.book.fold.apply import apply
from onceward_services.book.fold.restrictions import is_alike
from onceward_services.book.memory import age, compact
from onceward_services.book.model.state import Book
from onceward_services.journal.epochs import judge
from onceward_services.journal.unreadable import set_aside


class NotApplied(Exception):
    """An event has failed part-way. Every reader fails there alike, so their books still agree."""


@dataclass(slots=True)
class Fold:
    offset: int = 0  # Of the next record.
    epoch: int | None = None
    owner: str | None = None
    heard_at: Millis | None = None  # The last heartbeat, by Kafka's clock.
    left_cleanly: bool = False
    books: dict[str, Book] = field(default_factory=dict)
    # By account and signal: the offset of a change whose result may not have reached `results`.
    unpublished: dict[str, dict[str, int]] = field(default_factory=dict)
    partition: int = field(default=0, compare=False)
    # The records that could not be read, until the owner has told the books. No checkpoint is written meanwhile.
    faults: list[TopicFault] = field(default_factory=list)
    # Those that it has begun to tell. An append can end part-way, so only its next heartbeat shows that all were told.
    faults_told: list[TopicFault] = field(default_factory=list, compare=False)

    def book(self, account: str) -> Book:
        return self.books.get(account) or self.books.setdefault(account, Book(account))

    def take(self, raw: Record) -> JournalRecord | None:
        """Apply the next record of the partition. Returns it, unless it does not count or cannot be read."""
        self.offset = raw.offset + 1
        try:
            return self.take_decoded(JournalRecord.decode(raw.value), raw.offset)
        except Exception as error:  # Whatever is wrong with it would be wrong again after every restart.
            self.set_aside(raw, error)
            return None

    def set_aside(self, raw: Record, error: Exception) -> None:
        fault = set_aside(Topic.EVENTS, self.partition, raw, error)
        self.faults = [*(known for known in self.faults if not is_alike(known, fault)), fault]

    def take_decoded(self, record: JournalRecord, offset: int) -> JournalRecord | None:
        counts, self.epoch = judge(record, offset, self.epoch)
        if not counts:
            return None
        if isinstance(record.mark, Owner):
            self.owner, self.faults_told = record.mark.instance, []
        elif record.mark:
            self.beat(record.mark, record.at)
        for event in record.events:
            assert record.account is not None
            with suppress(NotApplied):
                self.apply(record.account, event, record.at, offset)
        return record

    def apply(self, account: str, event: Event, at: Millis, offset: int) -> list[str]:
        """Raises `NotApplied`, and then that account takes no entries until a person resumes it."""
        if isinstance(event, TopicFault):
            self.faults_told.append(event)
        book = self.book(account)
        try:
            touched = apply(book, event, at)
        except Exception as error:
            detail = f"An event of the journal, `{event.kind}`, could not be applied ({type(error).__name__})."
            book.restriction = book.restriction or Restricted(reason=Reason.MANAGE_ONLY, detail=detail)
            raise NotApplied(event.kind) from error
        if touched:
            self.unpublished.setdefault(account, {}).update(dict.fromkeys(touched, offset))
        return touched

    def beat(self, heartbeat: Heartbeat, at: Millis) -> None:
        """A heartbeat says which results are published and what time it is, so every reader forgets alike."""
        told, self.faults_told = self.faults_told, []
        self.faults = [fault for fault in self.faults if not any(_is_covered(fault, by=each) for each in told)]
        self.heard_at, self.left_cleanly, changed = at, heartbeat.leaving, list(self.unpublished)
        self.unpublished = {
            account: still
            for account, changes in self.unpublished.items()
            if (still := {signal_id: offset for signal_id, offset in changes.items() if offset >= heartbeat.published})
        }
        for account in changed:
            compact(self.books[account], keep=self.unpublished.get(account, ()))
        if heartbeat.venue_time is None:
            return
        for book in self.books.values():
            keep = self.unpublished.get(book.account, ())
            age(book, heartbeat.venue_time, keep, awaits_bookings=heartbeat.awaits_bookings)

    async def catch_up(self, log: Log, partition: int, end: int) -> None:
        async for records in log.read(Topic.EVENTS, partition, self.offset, end):
            for record in records:
                self.take(record)


def _is_covered(fault: TopicFault, *, by: TopicFault) -> bool:
    """By its place alone, since another release may word it otherwise."""
    return is_alike(fault, by) and (fault.offset or 0) <= (by.offset or 0)
