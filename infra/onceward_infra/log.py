"""What the services ask of Kafka. `kafka/` answers it with aiokafka, and the simulation with lists."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from onceward_schemas.topics import Topic


class Outgoing(NamedTuple):
    value: bytes
    key: str | None = None
    traceparent: str | None = None
    source: str | None = None
    """Of a signal that came over HTTP. To a group, it goes only to the members that this source may trade."""


class Record(NamedTuple):
    offset: int
    value: bytes
    traceparent: str | None = None
    timestamp: int = 0
    source: str | None = None


class LogError(Exception):
    """Kafka did not answer. An append that ends this way may still have been written, in whole or in part."""


class Log(Protocol):
    async def append(self, topic: Topic, partition: int, records: Sequence[Outgoing]) -> list[int]:
        """Write in order, with `acks=all`, and return each record's offset."""

    async def bounds(self, topic: Topic, partition: int) -> tuple[int, int]:
        """The first offset that is still kept, and the offset that the next record will get."""

    def read(self, topic: Topic, partition: int, start: int, end: int) -> AsyncIterator[list[Record]]:
        """The records from `start` up to but not including `end`, in batches."""

    def follow(self, topic: Topic, partition: int, start: int) -> AsyncIterator[list[Record]]:
        """The records from `start` on, for ever. It rides out Kafka's outages, and never raises `LogError`."""

    def now(self) -> int | None:
        """The broker's clock in milliseconds, or None until it has stamped an append of this process to `events`.

        It is the latest stamp plus the time since that append was sent, so it errs late, by one round trip at most.
        """


class Member(Protocol):
    """The service's side of a consumer group. Its methods return at once, and an exception in one ends `Group.run`."""

    def assigned(self, partitions: frozenset[int]) -> None:
        """A rebalance has ended, and this is everything that the member now owns."""

    def deliver(self, topic: Topic, partition: int, records: list[Record]) -> None:
        """Records in order, with no gap or repeat, from where `Group.start_at` asked."""

    def lost(self, topic: Topic, partition: int, offset: int) -> None:
        """The next offset to deliver is no longer in the topic."""


class Group(Protocol):
    """Membership of a consumer group, in which partition N of every topic goes to the same member."""

    async def run(self, member: Member) -> None:
        """Join, and feed the member until cancelled; then leave, so that the others need not wait for a timeout."""

    def start_at(self, topic: Topic, partition: int, offset: int) -> None:
        """Deliver from here. Nothing is delivered before this call; the position outlasts a rebalance that keeps
        the partition, and is forgotten in one that takes it away."""

    def pause(self, topic: Topic, partition: int) -> None:
        """Deliver nothing more until the next `start_at`."""

    async def committed(self, topic: Topic, partition: int) -> int | None: ...

    async def commit(self, topic: Topic, offsets: Mapping[int, int]) -> None:
        """Raises `LogError` during a rebalance, too."""

    async def confirm(self, partition: int) -> bool:
        """Ask the coordinator, now, whether this member is in the current generation and owns the partition."""
