"""Fills the views from Kafka. No service needs to be running."""

import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from onceward_infra.log import Log, Topic
from onceward_infra.settings import Settings
from onceward_schemas.event import JournalRecord, OutageReport, Owner
from onceward_schemas.message import Message, Millis, to_json
from onceward_schemas.result import DeadLetter, Result
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold, readable
from onceward_services.reports.outages import OutageView, Spell, ongoing, outage_views
from onceward_services.reports.status import StatusView, status_view
from onceward_services.reports.story import Story, Teller
from onceward_services.runtime.control import ControlFeed

M = TypeVar("M", bound=Message)


def now_ms() -> Millis:
    return time.time_ns() // 1_000_000


class Skimmer:
    """Reads one partition of the journal without folding it, and decodes only the records that may be wanted.

    So it can start anywhere. Which records count is the fold's rule: those of the newest epoch so far.
    """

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
                self._epoch = max(self._epoch, raw.offset if isinstance(record.mark, Owner) else record.epoch or 0)
                if record.epoch == self._epoch:
                    yield record


async def load_folds(log: Log, partitions: Iterable[int]) -> dict[int, Fold]:
    return {partition: await checkpoints.load(log, partition) for partition in partitions}


def partitions_of(settings: Settings, account: str | None) -> Iterable[int]:
    return range(settings.kafka.partitions) if account is None else [settings.partition_of(account)]


async def read_status(log: Log, settings: Settings, account: str | None = None) -> StatusView:
    now, control = now_ms(), ControlFeed(log)
    await control.catch_up()
    folds = await load_folds(log, partitions_of(settings, account))
    return status_view(settings, folds, control, now, account)


async def read_outages(log: Log, settings: Settings, account: str | None = None) -> list[OutageView]:
    now = now_ms()
    folds = await load_folds(log, partitions_of(settings, account))
    spells = list(ongoing(settings, folds, now))
    for partition, fold in folds.items():
        async for record in Skimmer(log, partition).read(lambda value: b'"outage_report"' in value, fold.offset):
            spells += [Spell(record.account or "", e) for e in record.events if isinstance(e, OutageReport)]
    return outage_views(settings, (spell for spell in spells if account in (None, spell.account)), now)


async def read_stories(log: Log, settings: Settings, signal_id: str, account: str | None = None) -> list[Story]:
    """One for each account that the signal reached, and one for what did not reach any."""
    quoted = to_json(signal_id)
    letters = [letter async for letter in _holding(log, DeadLetter, Topic.DEAD_LETTERS, [0], quoted)]
    # Results first: they derive from the journal, so the events of each are there to be read afterwards.
    partitions = partitions_of(settings, account)
    results = [result async for result in _holding(log, Result, Topic.RESULTS, partitions, quoted)]
    teller = Teller(signal_id)
    for partition in partitions:
        await _tell(teller, Skimmer(log, partition))
    stories = teller.stories(
        (result for result in results if result.signal_id == signal_id),
        (letter for letter in letters if letter.signal_id == signal_id),
    )
    return [story for story in stories if account is None or story.account in (None, account)]


async def _tell(teller: Teller, skimmer: Skimmer) -> None:
    clues = {to_json(teller.signal_id)}
    async for record in skimmer.read(lambda value: any(clue in value for clue in clues)):
        teller.take(record)
        if record.account and teller.has_begun_on(record.account):
            clues.add(b'"account":' + to_json(record.account))


async def _holding(log: Log, kind: type[M], topic: Topic, partitions: Iterable[int], clue: bytes) -> AsyncIterator[M]:
    for partition in partitions:
        async for batch in log.read(topic, partition, *await log.bounds(topic, partition)):
            for record in batch:
                if clue in record.value:
                    with suppress(ValueError):  # Not a message of onceward's.
                        yield kind.decode(record.value)
