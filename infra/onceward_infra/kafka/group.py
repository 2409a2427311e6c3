"""`Group` on Kafka: one consumer for the membership, and another for the records.

So delivery goes on while a rebalance waits for a frozen member. It is the journal that fences an old owner, and a
stop cannot wait that long.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from functools import partial
from itertools import product

from aiokafka import TopicPartition
from aiokafka.errors import TopicAuthorizationFailedError

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import PARTITION_BYTES, topic_name
from onceward_infra.kafka.feed import Feed, Fetched
from onceward_infra.kafka.link import KafkaRefusal
from onceward_infra.kafka.membership import Membership
from onceward_infra.log import Member
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic


class KafkaGroup:
    def __init__(self, settings: Settings, name: str, topics: Sequence[Topic], *, in_batches: bool = False) -> None:
        """With `in_batches`, records come ten times a second, and not each as it is written."""
        self._names = {topic: topic_name(settings, topic) for topic in topics}
        self._topics = {full: topic for topic, full in self._names.items()}
        self._membership = Membership(settings, topic_name(settings, name), list(self._topics))
        places = [self._place(*each) for each in product(topics, range(settings.kafka.partitions))]
        least = PARTITION_BYTES if in_batches else 1
        self._feed = Feed(settings, places, fatal=[TopicAuthorizationFailedError], fetch_min_bytes=least)
        self._owned: frozenset[int] = frozenset()

    async def run(self, member: Member) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._membership.keep())
                tasks.create_task(self._membership.announce(partial(self._assigned, member)))
                tasks.create_task(self._deliver(member))
        except ExceptionGroup as failures:
            failure = failures.exceptions[0]
            raise failure from failure.__cause__
        finally:
            self._keep_only(frozenset())

    def start_at(self, topic: Topic, partition: int, offset: int) -> None:
        if partition in self._owned:
            self._feed.start_at(self._place(topic, partition), offset)

    def pause(self, topic: Topic, partition: int) -> None:
        self._feed.pause(self._place(topic, partition))

    async def committed(self, topic: Topic, partition: int) -> int | None:
        return await self._membership.committed(self._place(topic, partition))

    async def commit(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        await self._membership.commit({self._place(topic, partition): offset for partition, offset in offsets.items()})

    async def confirm(self, partition: int) -> bool:
        return await self._membership.confirm(partition)

    def _place(self, topic: Topic, partition: int) -> TopicPartition:
        return TopicPartition(self._names[topic], partition)

    def _assigned(self, member: Member, partitions: frozenset[int]) -> None:
        self._keep_only(partitions)
        member.assigned(partitions)

    def _keep_only(self, partitions: frozenset[int]) -> None:
        for topic, partition in product(self._names, self._owned - partitions):
            self.pause(topic, partition)
        self._owned = partitions

    async def _deliver(self, member: Member) -> None:
        try:
            async with aclosing(self._feed.arrivals()) as arrivals:
                async for arrival in arrivals:
                    topic, partition = self._topics[arrival.place.topic], arrival.place.partition
                    if isinstance(arrival, Fetched):
                        member.deliver(topic, partition, arrival.records)
                    else:
                        member.lost(topic, partition, arrival.offset)
        except KafkaRefusal as refused:
            raise Refusal(f"{refused}, so this service cannot read it.") from None
