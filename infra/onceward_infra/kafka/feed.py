"""Partitions read from given offsets, for ever, through any outage.

The positions here are the ones that count. A new consumer starts from them, and a batch is passed on only if its
position has not moved since the fetch, so no seek and no failure can skip or repeat a record.
"""

import logging
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, hold, new_consumer, records_of
from onceward_infra.kafka.link import RETRY_AFTER_S, KafkaRefusal, Link
from onceward_infra.log import LogError, Record
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist

logger = logging.getLogger(__name__)


class Fetched(NamedTuple):
    place: TopicPartition
    records: list[Record]


class Lost(NamedTuple):
    """The topic does not have this offset. The partition is paused."""

    place: TopicPartition
    offset: int


class Feed:
    def __init__(
        self, settings: Settings, places: Sequence[TopicPartition], fatal: Sequence[type] = (), **options: Any
    ) -> None:
        """`fatal` are the answers of Kafka's that end the feed with `KafkaRefusal`."""
        self._places = places
        self._fatal = fatal
        self._subject = ", ".join(sorted({place.topic for place in places}))
        self._link = Link(partial(new_consumer, settings, **options), self._prepare)
        self._positions: dict[TopicPartition, int] = {}
        self._last_replies: list[int | None] = []

    def start_at(self, place: TopicPartition, offset: int) -> None:
        self._positions[place] = offset
        if consumer := self._link.client:
            consumer.seek(place, offset)
            consumer.resume(place)

    def pause(self, place: TopicPartition) -> None:
        if self._positions.pop(place, None) is not None and self._link.client:
            self._link.client.pause(place)

    async def arrivals(self) -> AsyncGenerator[Fetched | Lost, None]:
        async with aclosing(self.replies()) as replies:
            async for reply in replies:
                for arrival in reply:
                    yield arrival

    async def replies(self) -> AsyncGenerator[Iterable[Fetched | Lost], None]:
        """The arrivals of each fetch. A position moves only as its batch is taken from them."""
        async with aclosing(self._link):
            while True:
                try:
                    fetched = await insist(self._fetch, every_s=2 * RETRY_AFTER_S, on_failure=self._note_failure)
                except _OutOfRange as error:
                    if (offset := self._positions.get(error.place)) is not None:
                        self.pause(error.place)
                        yield [Lost(error.place, offset)]
                    continue
                yield self._batches(fetched)

    def _batches(self, fetched: dict[TopicPartition, list[Any]]) -> Iterator[Fetched]:
        # Whoever takes one batch may move the position of the next.
        for place, asked in [(place, self._positions.get(place)) for place in fetched]:
            if asked is None or asked != self._positions.get(place):
                continue
            if records := records_of(each for each in fetched[place] if each.offset >= asked):
                self._positions[place] = records[-1].offset + 1
                yield Fetched(place, records)

    def _prepare(self, consumer: Any) -> None:
        consumer.assign(self._places)
        hold(consumer)
        self._last_replies = []
        for place, offset in self._positions.items():
            consumer.seek(place, offset)
            consumer.resume(place)

    def _note_failure(self, error: LogError, failures: int) -> None:
        if isinstance(error, KafkaRefusal) and error.kind in self._fatal:
            raise error
        if failures == 1:
            logger.warning("Cannot read %s, and will keep trying: %s", self._subject, error)

    async def _fetch(self) -> dict[TopicPartition, list[Any]]:
        async with self._link.use(self._subject, within_s=None) as consumer:
            try:
                fetched: dict[TopicPartition, list[Any]] = await consumer.getmany(timeout_ms=REPLY_TIMEOUT_S * 1000)
            except OffsetOutOfRangeError as error:
                raise _OutOfRange(*error.args[0]) from None
            if not fetched:
                # Even an idle partition gets empty replies. A consumer that has had none since last time is stuck.
                replies = [consumer.last_poll_timestamp(place) for place in self._positions]
                if replies and replies == self._last_replies:
                    raise TimeoutError
                self._last_replies = replies
            return fetched


class _OutOfRange(Exception):
    def __init__(self, place: TopicPartition) -> None:
        self.place = place
