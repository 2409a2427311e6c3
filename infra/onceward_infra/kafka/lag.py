"""How far a consumer is behind, asked on connections of its own, since a stuck consumer believes itself idle."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Self

from aiokafka import TopicPartition

from onceward_infra import metrics
from onceward_infra.health import HEALTH
from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, new_admin, topic_name
from onceward_infra.kafka.link import Link, persist
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

PROBE_EVERY_S = 5

Place = tuple[Topic, int]
Positions = Mapping[Place, int | None]
"""The next offset to handle, in each place that this instance owns. None: the one that its group has committed."""


class LagProbe:
    def __init__(self, settings: Settings, group: str, positions: Callable[[], Positions]) -> None:
        self._settings, self._group, self._positions = settings, topic_name(settings, group), positions
        self._log, self._admin = KafkaLog(settings), Link(partial(new_admin, settings))
        self._waiting: dict[tuple[Place, int], float] = {}  # Since when a record has been seen waiting.
        self._topics: set[Topic] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(self._log.__aexit__(), self._admin.aclose())

    async def run(self) -> None:
        async with self:
            while True:
                try:
                    await self.probe()
                    HEALTH.kafka(answers=True)
                except LogError:
                    HEALTH.kafka(answers=False)
                except Exception:
                    logger.exception("Cannot measure lag")  # which is no reason to stop trading
                await asyncio.sleep(PROBE_EVERY_S)

    async def probe(self) -> dict[str, float]:
        """The lag in seconds, by topic."""
        committed, positions = await persist(self._committed), self._positions()
        self._topics |= {topic for topic, _ in positions}
        lags: dict[str, float] = dict.fromkeys(self._topics, 0)
        waiting, now = {}, time.monotonic()
        for place, known in positions.items():
            topic, partition = place
            name = TopicPartition(topic_name(self._settings, topic), partition)
            offset = committed.get(name, 0) if known is None else known
            if (age_s := await self._age_s(place, offset)) is not None:
                lags[topic] = max(lags[topic], age_s)
                waiting[place, offset] = self._waiting.get((place, offset), now)
        self._waiting = waiting
        metrics.LAG.set_each(lags)
        HEALTH.stalled("consumer", now - min(waiting.values(), default=now))
        return lags

    async def _committed(self) -> dict[TopicPartition, int]:
        async with self._admin.use(self._group, REPLY_TIMEOUT_S) as admin:
            offsets = await admin.list_consumer_group_offsets(self._group)
        return {place: int(commit.offset) for place, commit in offsets.items()}

    async def _age_s(self, place: Place, offset: int) -> float | None:
        """Of the next record, if there is one. Offsets alone cannot tell: a transaction's marker takes one too."""
        first, end = await self._log.bounds(*place)
        records = await anext(self._log.read(*place, max(first, offset), end), None)
        return max(0, time.time() - records[0].timestamp / 1000) if records else None
