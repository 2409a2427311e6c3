"""What `onceward up` says when accounts stop taking entries."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Iterator

from onceward_infra.errors import Refusal
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.settings import Settings
from onceward_schemas.event import AlertCode
from onceward_services.cli.operating import MOST_NAMES, count, some
from onceward_services.cli.terminal import announce
from onceward_services.operations.views.restrictions import Change, follow_restrictions


def announce_restrictions(settings: Settings) -> None:
    """From a thread, so that a slow Kafka never keeps the supervisor from restarting a service."""
    threading.Thread(target=lambda: asyncio.run(_follow(settings)), daemon=True).start()


async def _follow(settings: Settings) -> None:
    try:
        async with KafkaLog(settings) as log:
            async for changes in follow_restrictions(log, settings):
                for line in notices(changes):
                    announce(line)
    except Refusal as refusal:
        announce(f"Cannot tell which accounts are halted or manage-only. {refusal}")


def notices(changes: list[Change]) -> Iterator[str]:
    latest = {(change.account, change.alert.code): change for change in changes}
    groups = defaultdict(list)
    for change in latest.values():
        groups[change.alert.firing, change.alert.code].append(change)
    for (firing, code), group in sorted(groups.items()):
        state, names = "halted" if code is AlertCode.HALTED else "manage-only", [change.account for change in group]
        if not firing:
            yield f"No longer {state}: {some(names)}."
        elif len(group) <= MOST_NAMES:
            yield from (f"{account} is {state}, and takes no entries. {alert.detail}" for account, alert in group)
        else:
            yield (
                f"{count(len(names), 'account')} are {state}, and take no entries: {some(names)}. `onceward status` "
                "says why. To trade again: onceward resume --all (or --account NAME)"
            )
