"""When a signal may skip `keyed`: it is already on its account's partition, and would overtake nothing."""

import asyncio
from typing import Any

from onceward_infra.kafka.clients import topic_name
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic
from onceward_streams.output import Output
from onceward_streams.overrides import App


class Shortcut:
    def __init__(self, app: App, settings: Settings) -> None:
        self._app, self._partitions = app, settings.kafka.partitions
        self._signals, self._keyed = topic_name(settings, Topic.SIGNALS), topic_name(settings, Topic.KEYED)
        self._last: dict[int, tuple[Topic, asyncio.Future[Any]]] = {}

    def is_open(self, partition: int) -> bool:
        """Dedup has passed on all that `keyed` holds, and all that intake has sent there."""
        # Faust refuses a write to the table from a topic with another number of partitions.
        if self._app.partitions_of(self._signals) != self._partitions:
            return False
        topic, delivery = self._last.get(partition, (None, None))
        if topic is not Topic.KEYED or delivery is None:
            return self._app.has_handled(self._keyed, partition, 0)
        return delivery.done() and self._app.has_handled(self._keyed, partition, delivery.result().offset + 1)

    async def keep_order(self, partition: int, output: Output) -> None:
        """Before intake sends. In a crash, a record for `keyed` could otherwise outlive the one that skipped it."""
        topic, delivery = self._last.get(partition, (None, None))
        if delivery and topic is Topic.ORDERS and (output.topic, output.partition) == (Topic.KEYED, partition):
            await delivery

    def note(self, partition: int, output: Output, delivery: asyncio.Future[Any]) -> None:
        if output.partition == partition and output.topic in (Topic.KEYED, Topic.ORDERS):
            self._last[partition] = output.topic, delivery
