"""Each service's sign of life: every second, an instance stamps the partitions that it serves with the time.

The stamps are the offsets of a consumer group that has no members. Kafka keeps the latest of each, for a week by
default, and gives them all in one reply, however long ago a service stopped. As an offset, a time is past the end of
any topic, so no monitor of lag takes this group for one that is behind.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Self

from aiokafka.errors import for_code
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, new_admin, topic_name
from onceward_infra.kafka.link import KafkaRefusal, Link, persist
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

GROUP = "pulses"
PULSE_EVERY_S = 1.0
LOOK_EVERY_S = 0.2
"""A partition that has just been taken over is stamped this soon."""
AFTER_REFUSAL_S = 5
STAMPED_ON = {"dedup": Topic.KEYED, "placement": Topic.ORDERS, "reconciler": Topic.EVENTS, "gateway": Topic.CONTROL}

Post = tuple[str, int]
"""A service, and a partition that it must serve. Gateways have only partition 0."""


class Pulses:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin = Link(partial(new_admin, settings))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._admin.aclose()

    async def latest(self) -> dict[Post, Millis]:
        """By the clock of the machine that served each post."""
        services = {topic_name(self._settings, topic): service for service, topic in STAMPED_ON.items()}
        offsets = await self._offsets(GROUP)
        return {(services[topic], partition): at for (topic, partition), at in offsets.items() if topic in services}

    async def progress(self, service: str, topic: Topic) -> dict[int, int]:
        """By partition, the offset that a service has committed."""
        offsets, wanted = await self._offsets(service), topic_name(self._settings, topic)
        return {partition: offset for (name, partition), offset in offsets.items() if name == wanted}

    async def stamp(self, service: str, partitions: Iterable[int]) -> None:
        group, now = topic_name(self._settings, GROUP), time.time_ns() // 1_000_000
        stamps = [(topic_name(self._settings, STAMPED_ON[service]), [(each, now, "") for each in partitions])]
        no_generation, no_member, default_retention = -1, "", -1
        request = OffsetCommitRequest(group, no_generation, no_member, default_retention, stamps)
        async with self._admin.use(group, REPLY_TIMEOUT_S) as admin:
            reply = await _ask_coordinator(admin, group, request)
            _check(code for _, outcomes in reply.topics for _, code in outcomes)

    async def _offsets(self, name: str) -> dict[tuple[str, int], int]:
        """Not by aiokafka's own call, to which an error that concerns the whole group is an empty answer."""
        group = topic_name(self._settings, name)

        async def ask() -> dict[tuple[str, int], int]:
            async with self._admin.use(group, REPLY_TIMEOUT_S) as admin:
                reply = await _ask_coordinator(admin, group, OffsetFetchRequest(group, None))
                _check([reply.error_code, *(code for _, rows in reply.topics for *_, code in rows)])
            return {(topic, partition): offset for topic, rows in reply.topics for partition, offset, *_ in rows}

        return await persist(ask)


async def keep_pulsing(settings: Settings, service: str, served: Callable[[], Iterable[int]]) -> None:
    """Run it on the loop that does the service's work, so that it stands still when that does."""
    stamped: set[int] = set()
    due_at = 0.0
    async with Pulses(settings) as pulses:
        while True:
            partitions = set(served())
            if partitions and (partitions - stamped or time.monotonic() >= due_at):
                try:
                    await pulses.stamp(service, partitions)
                except KafkaRefusal as refusal:
                    logger.warning("%s, so this service will be taken for down. See docs/guides/kafka.md.", refusal)
                    await asyncio.sleep(AFTER_REFUSAL_S)
                except LogError as error:
                    logger.debug("No sign of life was written: %s", error)
                else:
                    stamped, due_at = partitions, time.monotonic() + PULSE_EVERY_S
            await asyncio.sleep(LOOK_EVERY_S)


async def _ask_coordinator(admin: Any, group: str, request: object) -> Any:
    return await admin._send_request(request, await admin.find_coordinator(group))


def _check(codes: Iterable[int]) -> None:
    for code in filter(None, codes):
        raise for_code(code)()
