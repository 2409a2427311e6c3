"""Lets a close overtake a queue, so that a flood on one account does not hold up another's.

Signals pass through dedup and `orders` in order, behind whatever shares their partition. So placement also reads the
newest of `signals` itself, and looks only at full closes, which dedup never refuses. One that has a lot to close, and
has not come the usual way in time, is taken at once.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial

from aiokafka import TopicPartition

from onceward_infra.kafka.clients import PARTITION_BYTES, topic_name
from onceward_infra.kafka.feed import Feed, Fetched
from onceward_infra.kafka.topics import partition_count
from onceward_infra.log import Log, Record
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist
from onceward_schemas.parsing import Invalid, parse_signal
from onceward_schemas.routing import Routed
from onceward_schemas.topics import Topic
from onceward_streams.intake import Arrival, routed_for

OVERDUE_S = 0.4
FETCH_EVERY_MS = 200
_MAY_BE_A_CLOSE = re.compile(rb'"\s*close\s*"', re.IGNORECASE)


class Express:
    def __init__(self, settings: Callable[[], Settings], deliver: Callable[[Routed, str | None], None]) -> None:
        self._settings, self._deliver = settings, deliver

    def take(self, partition: int, records: list[Record]) -> None:
        if closes := [record for record in records if _MAY_BE_A_CLOSE.search(record.value)]:
            asyncio.get_running_loop().call_later(OVERDUE_S, self._offer, partition, closes)

    def _offer(self, partition: int, records: list[Record]) -> None:
        for raw in records:
            with suppress(Invalid):  # Intake answers it.
                if (signal := parse_signal(raw.value)).is_full_close:
                    arrival = Arrival(raw.value, partition, raw.offset, raw.timestamp, raw.source)
                    for routed in routed_for(self._settings(), arrival, signal):
                        self._deliver(routed, raw.traceparent)

    async def follow(self, log: Log) -> None:
        """From the end of each partition, in batches, so that it does not wake for every entry."""
        settings = self._settings()
        count = await insist(partial(partition_count, settings, Topic.SIGNALS))
        places = [TopicPartition(topic_name(settings, Topic.SIGNALS), partition) for partition in range(count)]
        feed = Feed(settings, places, fetch_min_bytes=PARTITION_BYTES, fetch_max_wait_ms=FETCH_EVERY_MS)

        async def start_at_the_end(place: TopicPartition) -> None:
            feed.start_at(place, (await insist(partial(log.bounds, Topic.SIGNALS, place.partition)))[1])

        for place in places:
            await start_at_the_end(place)
        async with aclosing(feed.arrivals()) as arrivals:
            async for arrival in arrivals:
                if isinstance(arrival, Fetched):
                    self.take(arrival.place.partition, arrival.records)
                else:
                    await start_at_the_end(arrival.place)
