"""Reads the journal without folding it, for those who only tell its story."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from onceward_infra.log import Log, Record
from onceward_schemas.event import JournalRecord, Owner
from onceward_schemas.topics import Topic
from onceward_services.journal.epochs import judge_midway


class JournalScan:
    """Reads one partition from any offset, and decodes only the records that may be wanted."""

    def __init__(self, log: Log, partition: int, offset: int = 0, epoch: int | None = None) -> None:
        self._log, self._partition = log, partition
        self._offset, self._epoch = offset, epoch or 0

    async def read(self, wanted: Callable[[bytes], bool], end: int | None = None) -> AsyncIterator[JournalRecord]:
        """From where the last call ended."""
        first, last = await self._log.bounds(Topic.EVENTS, self._partition)
        start = max(first, self._offset)
        async for batch in self._log.read(Topic.EVENTS, self._partition, start, last if end is None else end):
            for raw in batch:
                self._offset = raw.offset + 1
                if b'"kind":"owner"' not in raw.value and not wanted(raw.value):
                    continue
                if (record := readable(raw)) is None:
                    continue
                counts, self._epoch = judge_midway(record, raw.offset, self._epoch)
                if counts and not isinstance(record.mark, Owner):
                    yield record


def readable(raw: Record) -> JournalRecord | None:
    """For those who only tell the journal's story. The fold reports what cannot be read."""
    with suppress(ValueError):
        return JournalRecord.decode(raw.value)
    return None
