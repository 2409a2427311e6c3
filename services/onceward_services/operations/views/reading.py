"""Fills the views from Kafka. No service needs to be running."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from onceward_infra.kafka.pulses import Pulses
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import OutageReport
from onceward_schemas.message import Millis
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.views.outages import OutagePeriod, OutageView, ongoing, outage_views
from onceward_services.operations.views.services import unserved
from onceward_services.operations.views.signs import Signs, read_backlog, read_sweeps
from onceward_services.operations.views.status import StatusView, status_view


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
