"""Fills the views from Kafka. No service needs to be running."""

import time
from collections.abc import Iterable

from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import OutageReport
from onceward_schemas.message import Millis
from onceward_services.journal import checkpoints
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.views.outages import OutagePeriod, OutageView, ongoing, outage_views
from onceward_services.operations.views.status import StatusView, status_view


def now_ms() -> Millis:
    return time.time_ns() // 1_000_000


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
        async for record in JournalScan(log, partition).read(lambda value: b'"outage_report"' in value, fold.offset):
            spells += [OutagePeriod(record.account or "", e) for e in record.events if isinstance(e, OutageReport)]
    return outage_views(settings, (spell for spell in spells if account in (None, spell.account)), now)
