"""The owner's side of the journal. Kafka cannot fence a paused producer, so the records' own offsets do.

1. A new owner appends an `owner` mark, whose offset is its epoch, and replays up to it.
2. It applies events to its books as it decides them, and appends them as a batch.
3. If they land at the offsets it expected, nobody else has written, and their intents may be sent.
4. If not, it reads the gap. Records of a former owner do not count, and do no harm. A newer `owner` mark does.
5. After that, or after an append that failed, its books are worthless, and nothing of that batch is sent.
"""

from typing import Self

from onceward_infra.errors import lost_journal
from onceward_infra.log import Log, Outgoing
from onceward_schemas.event import Event, Heartbeat, JournalRecord, Owner
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold


class Fenced(Exception):
    """Another process has claimed the partition."""


class Journal:
    def __init__(self, log: Log, partition: int, fold: Fold, epoch: int) -> None:
        self.fold, self.epoch = fold, epoch
        self._log, self._partition = log, partition
        self._batch: dict[str, list[tuple[Millis, list[Event]]]] = {}

    @classmethod
    async def claim(cls, log: Log, partition: int, instance: str, at: Millis) -> Self:
        fold = await checkpoints.load(log, partition)
        # In format 1 for ever, so that a former owner of any release can read that it has been replaced.
        mark = JournalRecord(v=1, at=at, mark=Owner(instance=instance))
        [epoch] = await log.append(Topic.EVENTS, partition, [Outgoing(mark.encode())])
        await fold.catch_up(log, partition, epoch + 1)
        return cls(log, partition, fold, epoch)

    def record(self, account: str, event: Event, at: Millis) -> list[str]:
        """Apply an event now. Nothing may be done about it until `flush` has returned."""
        records = self._batch.setdefault(account, [])
        if not records or records[-1][0] != at:
            records.append((at, []))
        records[-1][1].append(event)
        return self.fold.apply(account, event, at, self.fold.offset)

    async def flush(self) -> None:
        """Raises `Fenced` or `LogError`, after which this journal must be dropped."""
        batch, self._batch = self._batch, {}
        await self._append(
            [
                JournalRecord(epoch=self.epoch, at=at, account=account, events=tuple(events))
                for account, records in batch.items()
                for at, events in records
            ]
        )

    async def beat(self, heartbeat: Heartbeat, at: Millis) -> None:
        assert not self._batch
        await self._append([JournalRecord(epoch=self.epoch, at=at, mark=heartbeat)])
        self.fold.beat(heartbeat, at)

    async def _append(self, records: list[JournalRecord]) -> None:
        if not records:
            return
        outgoing = [Outgoing(record.encode(), record.account) for record in records]
        offsets = await self._log.append(Topic.EVENTS, self._partition, outgoing)
        await self._check_offsets(offsets)
        self.fold.offset = offsets[-1] + 1

    async def _check_offsets(self, offsets: list[int]) -> None:
        if offsets[-1] == self.fold.offset + len(offsets) - 1:
            return
        if offsets[0] < self.fold.offset:
            raise lost_journal(f"Partition {self._partition} of the journal has been cut short, or made again.")
        async for gap in self._log.read(Topic.EVENTS, self._partition, self.fold.offset, offsets[-1]):
            for raw in gap:
                try:
                    record = JournalRecord.decode(raw.value)
                except ValueError as error:
                    self.fold.set_aside(raw, error)
                    continue
                # Our own epoch at another offset is a record written twice, which others would fold twice.
                if isinstance(record.mark, Owner) or (record.epoch == self.epoch and raw.offset not in offsets):
                    raise Fenced
