"""One partition of the journal, folded into its accounts' books. Every reader uses this one fold."""

from dataclasses import dataclass, field

from onceward_infra.errors import Refusal
from onceward_infra.log import Log, Record, Topic
from onceward_schemas.event import Event, Heartbeat, JournalRecord, Owner
from onceward_schemas.message import Millis, NewerFormat
from onceward_services.book.apply import age, apply
from onceward_services.book.state import Book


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

    def book(self, account: str) -> Book:
        return self.books.get(account) or self.books.setdefault(account, Book(account))

    def take(self, raw: Record) -> JournalRecord | None:
        """A record counts only if its epoch is that of the last `owner` mark before it. Returns it if it does."""
        record = decode(raw)
        self.offset = raw.offset + 1
        if isinstance(record.mark, Owner):
            self.epoch, self.owner = raw.offset, record.mark.instance
        elif record.epoch != self.epoch:
            return None
        elif record.mark:
            self.beat(record.mark, record.at)
        for event in record.events:
            assert record.account is not None
            self.apply(record.account, event, record.at, raw.offset)
        return record

    def apply(self, account: str, event: Event, at: Millis, offset: int) -> list[str]:
        touched = apply(self.book(account), event, at)
        if touched:
            self.unpublished.setdefault(account, {}).update(dict.fromkeys(touched, offset))
        return touched

    def beat(self, heartbeat: Heartbeat, at: Millis) -> None:
        self.heard_at, self.left_cleanly = at, heartbeat.leaving
        self.unpublished = {
            account: still
            for account, changes in self.unpublished.items()
            if (still := {signal_id: offset for signal_id, offset in changes.items() if offset >= heartbeat.published})
        }
        if heartbeat.venue_time is None:
            return
        for book in self.books.values():
            age(book, heartbeat.venue_time, keep=self.unpublished.get(book.account, ()))

    async def catch_up(self, log: Log, partition: int, end: int) -> None:
        async for records in log.read(Topic.EVENTS, partition, self.offset, end):
            for record in records:
                self.take(record)


def decode(raw: Record) -> JournalRecord:
    try:
        return JournalRecord.decode(raw.value)
    except NewerFormat as newer:
        raise too_new(f"The journal's record at offset {raw.offset}", newer) from None
    except (ValueError, TypeError):
        raise Refusal(
            f"The journal's record at offset {raw.offset} is not one that this release can read. "
            "Run the newest release that has written to this cluster, and let nothing else write to `events`."
        ) from None


def too_new(what: str, newer: NewerFormat) -> Refusal:
    return Refusal(
        f"{what} was written by a newer release: {newer}. "
        "Run the newest release that has written to this cluster. See docs/upgrading.md."
    )
