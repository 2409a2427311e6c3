"""`Log` on Kafka."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple, Self

from aiokafka import TopicPartition
from aiokafka.errors import DuplicateSequenceNumber, UnknownTopicOrPartitionError

from onceward_infra.kafka.clients import (
    REPLY_TIMEOUT_S,
    hold,
    new_consumer,
    new_producer,
    records_of,
    source_header,
    topic_name,
    trace_headers,
)
from onceward_infra.kafka.feed import Feed, Fetched
from onceward_infra.kafka.link import PATIENCE_S, RETRY_AFTER_S, Link, persist
from onceward_infra.log import LogError, Outgoing, Record
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

BATCH_BYTES = 1_000_000  # what a topic with Kafka's default limit accepts
JOURNAL_LANES = 4
FOLLOW_WAIT_MS = 2000
READ_POLL_MS = 100
LOG_APPEND_TIME = 1  # Kafka's number for a timestamp that the broker set


class Stamp(NamedTuple):
    """A reading of the broker's clock."""

    broker_ms: int
    sent_at: float  # By the monotonic clock: when the append that got it was sent.


class KafkaLog:
    """Connects on first use, and again after any failure."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        producer = partial(
            new_producer, settings, max_batch_size=BATCH_BYTES, request_timeout_ms=REPLY_TIMEOUT_S * 1000
        )
        self._producers: dict[tuple[Topic, int], Link] = defaultdict(partial(Link, producer))
        self._readers = {t: Link(partial(new_consumer, settings, topic_name(settings, t)), hold) for t in Topic}
        self._writing: dict[TopicPartition, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._reading: dict[TopicPartition, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stamp: Stamp | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(link.aclose() for link in [*self._producers.values(), *self._readers.values()]))

    async def append(self, topic: Topic, partition: int, records: Sequence[Outgoing]) -> list[int]:
        place, deadline = self._place(topic, partition), time.monotonic() + PATIENCE_S
        # A producer has one request in flight to a broker. So each topic has its own, and the journal, whose appends
        # wait for disks or replicas, has several.
        link = self._producers[topic, partition % JOURNAL_LANES if topic is Topic.EVENTS else 0]
        offsets: list[int] = []
        async with self._writing[place]:
            if link.client is None:
                await persist(link.connect, max(0, deadline - time.monotonic()))
            async with link.use(_name(place), deadline - time.monotonic()) as producer:
                while len(offsets) < len(records):
                    written, stamp = await _write_batch(producer, place, records[len(offsets) :])
                    offsets += written
                    if topic is Topic.EVENTS:
                        self._stamp = stamp
        return offsets

    def now(self) -> int | None:
        if self._stamp is None:
            return None
        return self._stamp.broker_ms + math.ceil((time.monotonic() - self._stamp.sent_at) * 1000)

    async def bounds(self, topic: Topic, partition: int) -> tuple[int, int]:
        place = self._place(topic, partition)

        async def ask() -> tuple[int, int]:
            async with self._readers[topic].use(_name(place), REPLY_TIMEOUT_S) as consumer:
                return (await consumer.beginning_offsets([place]))[place], (await consumer.end_offsets([place]))[place]

        return await persist(ask)

    async def read(self, topic: Topic, partition: int, start: int, end: int) -> AsyncIterator[list[Record]]:
        while start < end:
            records, start = await persist(partial(self._fetch, topic, partition, start))
            if wanted := [record for record in records if record.offset < end]:
                yield wanted

    async def follow(self, topic: Topic, partition: int, start: int) -> AsyncIterator[list[Record]]:
        place = self._place(topic, partition)
        feed = Feed(self._settings, [place], fetch_max_wait_ms=FOLLOW_WAIT_MS)
        feed.start_at(place, start)
        async with aclosing(feed.arrivals()) as arrivals:
            async for arrival in arrivals:
                if isinstance(arrival, Fetched):
                    yield arrival.records
                else:
                    feed.start_at(place, await self._nearest(topic, partition, arrival.offset))

    def _place(self, topic: Topic, partition: int) -> TopicPartition:
        return TopicPartition(topic_name(self._settings, topic), partition)

    async def _fetch(self, topic: Topic, partition: int, offset: int) -> tuple[list[Record], int]:
        """One reply's records, and the offset to fetch next, which is past any transaction's marker."""
        place = self._place(topic, partition)
        async with self._reading[place], self._readers[topic].use(_name(place), REPLY_TIMEOUT_S) as consumer:
            consumer.seek(place, offset)
            consumer.resume(place)
            try:
                while True:
                    fetched = await consumer.getmany(place, timeout_ms=READ_POLL_MS)
                    if (following := await consumer.position(place)) > offset:
                        return records_of(fetched.get(place, ())), following
            finally:
                consumer.pause(place)  # or its next fetch would wait at the end, and hold up the other partitions

    async def _nearest(self, topic: Topic, partition: int, offset: int) -> int:
        with suppress(LogError):
            first, end = await self.bounds(topic, partition)
            nearest = offset if first <= offset <= end else first  # Past the end, the topic has been made again.
            name = _name(self._place(topic, partition))
            logger.warning("%s does not have offset %d. Reading on from %d.", name, offset, nearest)
            return nearest
        await asyncio.sleep(RETRY_AFTER_S)
        return offset  # which is lost again, once Kafka answers


def _name(place: TopicPartition) -> str:
    return f"{place.topic}[{place.partition}]"


async def _write_batch(producer: Any, place: TopicPartition, rest: Sequence[Outgoing]) -> tuple[range, Stamp | None]:
    """Write as many of `rest` as fit one batch. Returns their offsets, and the broker's stamp if the topic has one."""
    if place.partition not in await producer.partitions_for(place.topic):
        raise UnknownTopicOrPartitionError
    batch = producer.create_batch()
    for value, key, traceparent, source in rest:
        encoded, headers = None if key is None else key.encode(), trace_headers(traceparent) + source_header(source)
        if batch.append(timestamp=None, key=encoded, value=value, headers=headers) is None:
            break
    sent_at = time.monotonic()
    reply = await (await producer.send_batch(batch, place.topic, partition=place.partition))
    if reply.offset < 0:  # Kafka knew a resent batch, but no longer where it had put it
        raise DuplicateSequenceNumber
    stamp = Stamp(reply.timestamp, sent_at) if reply.timestamp_type == LOG_APPEND_TIME else None
    return range(reply.offset, reply.offset + batch.record_count()), stamp
