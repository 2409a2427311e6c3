"""The services' instances, their partitions and their lag, as Kafka's consumer groups have them."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

from aiokafka import TopicPartition
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment

from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, new_admin, new_consumer, topic_name
from onceward_infra.kafka.link import Link
from onceward_infra.kafka.topics import partition_count
from onceward_infra.settings import Settings
from onceward_schemas.message import Part
from onceward_schemas.topics import Topic
from onceward_services.journal.fold import Fold

Place = tuple[Topic, int]

INPUTS = {"dedup": (Topic.SIGNALS, Topic.KEYED), "placement": (Topic.ORDERS,), "reconciler": (Topic.EVENTS,)}


class InstanceView(Part):
    name: str
    host: str
    partitions: tuple[int, ...]
    lag: int | None


class ServiceView(Part):
    service: str
    state: str
    """Kafka's word for the group's."""
    lag: int | None
    """In records, whether or not an instance has the partition. Null: not known."""
    instances: tuple[InstanceView, ...]


class Groups:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin = Link(partial(new_admin, settings, REPLY_TIMEOUT_S))
        self._consumer = Link(partial(new_consumer, settings))
        self._counts: dict[Topic, int] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._admin.aclose()
        await self._consumer.aclose()

    async def ends(self, places: Iterable[Place]) -> dict[Place, int]:
        named = {self._named(place): place for place in places}
        async with self._consumer.use("the ends of the topics", REPLY_TIMEOUT_S) as consumer:
            return {named[name]: end for name, end in (await consumer.end_offsets(list(named))).items()}

    async def describe(self, service: str, folds: Mapping[int, Fold], has_reconciler: Mapping[int, int]) -> ServiceView:
        group = topic_name(self._settings, service)
        async with self._admin.use(group, REPLY_TIMEOUT_S) as admin:
            (reply,) = await admin.describe_consumer_groups([group])
            committed = await admin.list_consumer_group_offsets(group)
        _, _, state, _, _, members, *_ = reply.groups[0]
        shares = [_share(member[-1]) for member in members]
        places = [(topic, partition) for topic in INPUTS[service] for partition in range(await self._count(topic))]
        lags: dict[TopicPartition, int | None] = {}
        for place, end in (await self.ends(places)).items():
            name = self._named(place)
            read = has_reconciler.get(place[1]) if service == "reconciler" else _offset(committed.get(name))
            lags[name] = None if read is None else max(0, end - read)
        instances = [_instance(service, *pair, lags, folds) for pair in zip(members, shares, strict=True)]
        instances.sort(key=lambda instance: instance.partitions)
        return ServiceView(service=service, state=state, lag=_total(lags.values()), instances=tuple(instances))

    async def _count(self, topic: Topic) -> int:
        """`signals` may have any number of partitions."""
        if topic not in self._counts:
            self._counts[topic] = await partition_count(self._settings, topic)
        return self._counts[topic]

    def _named(self, place: Place) -> TopicPartition:
        return TopicPartition(topic_name(self._settings, place[0]), place[1])


def _share(assignment: bytes) -> list[TopicPartition]:
    """Empty during a rebalance."""
    return ConsumerProtocolMemberAssignment.decode(assignment).partitions() if assignment else []


def _offset(committed: Any) -> int:
    return max(0, committed.offset) if committed else 0


def _total(lags: Iterable[int | None]) -> int | None:
    known = list(lags)
    return None if None in known else sum(filter(None, known))


def _instance(
    service: str,
    member: Any,
    share: list[TopicPartition],
    lags: Mapping[TopicPartition, int | None],
    folds: Mapping[int, Fold],
) -> InstanceView:
    member_id, _, host, *_ = member
    partitions = sorted({place.partition for place in share})
    owner = folds[partitions[0]].owner if service == "placement" and partitions else None
    lag = _total(lags[place] for place in share if place in lags)
    name = owner or f"{service}-{member_id[-8:]}"
    return InstanceView(name=name, host=host.lstrip("/"), partitions=tuple(partitions), lag=lag)
