"""Which accounts take no entries: at first, and then as it changes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onceward_infra.log import Log, LogError
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist
from onceward_schemas.event import Alert, AlertCode
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.views.reading import load_folds, partitions_of

LOOK_EVERY_S = 1.0
CODES = (AlertCode.HALTED, AlertCode.MANAGE_ONLY)


class Change(NamedTuple):
    account: str
    alert: Alert
    """Its detail names the command that ends it."""


async def follow_restrictions(log: Log, settings: Settings) -> AsyncIterator[list[Change]]:
    """For ever, through Kafka's outages. Each account's alert stands for as long as its restriction does."""
    folds = await insist(partial(load_folds, log, partitions_of(settings, None)))
    skimmers = [JournalScan(log, partition, fold.offset, fold.epoch) for partition, fold in folds.items()]
    changes = [
        Change(book.account, alert)
        for fold in folds.values()
        for book in fold.books.values()
        for alert in book.alerts.values()
    ]
    del folds
    while True:
        if news := [change for change in changes if change.alert.code in CODES and change.account in settings.accounts]:
            yield news
        await asyncio.sleep(LOOK_EVERY_S)
        changes = []
        with suppress(LogError):
            for scan in skimmers:
                async for record in scan.read(lambda value: b'"kind":"alert"' in value):
                    changes += [Change(record.account or "", e) for e in record.events if isinstance(e, Alert)]
