"""Fills the views from Kafka. No service needs to be running."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from onceward_infra.kafka.pulses import Pulses
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import OutageReport
from onceward_schemas.message import Message, Millis, to_json
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.topics import Topic
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.views.outages import OutagePeriod, OutageView, ongoing, outage_views
from onceward_services.operations.views.services import unserved
from onceward_services.operations.views.signs import Signs, read_backlog, read_sweeps
from onceward_services.operations.views.status import StatusView, status_view
from onceward_services.operations.views.story import Story, Teller

M = TypeVar("M", bound=Message)


def now_ms() -> Millis:
    return time.time_ns() // 1_000_000


async def load_folds(log: Log, partitions: Iterable[int]) -> dict[int, Fold]:
    return {partition: await checkpoints.load(log, partition) for partition in partitions}


def partitions_of(settings: Settings, account: str | None) -> Iterable[int]:
    return range(settings.kafka.partitions) if account is None else [settings.partition_of(account)]


async def read_status(log: Log, settings: Settings, account: str | None = None) -> StatusView:
    now, control, partitions = now_ms(), ControlFeed(log), partitions_of(settings, account)
    await control.catch_up()
    folds, sweeps = await asyncio.gather(load_folds(log, partitions), read_sweeps(log, partitions))
    async with Pulses(settings) as pulses:
        signs = await read_signs(log, settings, pulses, folds, now)
    return status_view(settings, folds, control, replace(signs, sweeps=sweeps), now, account)


async def read_signs(log: Log, settings: Settings, pulses: Pulses, folds: Mapping[int, Fold], now: Millis) -> Signs:
    """The pulses, and the backlog of each service that is down. `now` is the time to judge the folds by."""
    signs = Signs(now_ms(), await pulses.latest())
    down = unserved(settings, folds, signs, now)
    return replace(signs, backlogs={service: await read_backlog(log, settings, pulses, service) for service in down})


async def read_outages(log: Log, settings: Settings, account: str | None = None) -> list[OutageView]:
    now = now_ms()
    folds = await load_folds(log, partitions_of(settings, account))
    spells = list(ongoing(settings, folds, now))
    for partition, fold in folds.items():
        async for record in JournalScan(log, partition).read(lambda value: b'"outage_report"' in value, fold.offset):
            spells += [OutagePeriod(record.account or "", e) for e in record.events if isinstance(e, OutageReport)]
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
        await _tell(teller, JournalScan(log, partition))
    stories = teller.stories(
        (result for result in results if result.signal_id == signal_id),
        (letter for letter in letters if letter.signal_id == signal_id),
    )
    return [story for story in stories if account is None or story.account in (None, account)]


async def _tell(teller: Teller, scan: JournalScan) -> None:
    clues = {to_json(teller.signal_id)}
    async for record in scan.read(lambda value: any(clue in value for clue in clues)):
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
