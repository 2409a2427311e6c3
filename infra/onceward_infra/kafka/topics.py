"""Creates the topics, and refuses a cluster on which the promises would not hold."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, NamedTuple

from aiokafka.admin import NewTopic
from aiokafka.errors import (
    InvalidConfigurationError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from onceward_infra.errors import Refusal, lost_journal
from onceward_infra.kafka.audit import audit
from onceward_infra.kafka.clients import connection, new_admin, topic_name
from onceward_infra.kafka.link import KafkaRefusal, Link, Unavailable, log_error, persist
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.security import check_access
from onceward_infra.kafka.topic_settings import ALL_TOPICS, ESSENTIAL, preferred
from onceward_infra.log import LogError, Outgoing
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist
from onceward_schemas.control import Control, Layout
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

REACH_WITHIN_S = 5
CREATE_WITHIN_S = 30

SINGLE_PARTITION = (Topic.CONTROL, Topic.DEAD_LETTERS)
REFUSED_SETTINGS = (PolicyViolationError, InvalidConfigurationError)


async def ensure_topics(settings: Settings, *, wait: bool = False) -> None:
    """Safe to run in many processes at once. With `wait`, it outlasts a cluster that is not up yet."""
    address = connection(settings)["bootstrap_servers"]
    suspects = "Check kafka.bootstrap_servers and kafka.security_protocol."
    advice = suspects if settings.kafka.bootstrap_servers else "Run `onceward up`."

    def wait_or_refuse(error: LogError, failures: int) -> None:
        if not wait:
            raise Refusal(f"Cannot reach Kafka at {address}. {advice} {error}.") from None
        if failures == 1:
            logger.warning("Waiting for Kafka at %s. %s %s", address, advice, error)

    try:
        await insist(partial(_ensure, settings), despite=Unavailable, every_s=0.1, on_failure=wait_or_refuse)
    except KafkaRefusal as error:
        raise Refusal(f"{error}, at {address}. Check this client's rights: see docs/guides/kafka.md.") from None


async def partition_count(settings: Settings, topic: Topic) -> int:
    """Of a topic that should be there already."""
    await check_access(connection(settings))
    async with aclosing(Link(partial(new_admin, settings))) as admin:
        return (await persist(partial(_shapes_of, settings, admin, [topic]), REACH_WITHIN_S))[topic].partitions


async def _ensure(settings: Settings) -> None:
    await check_access(connection(settings))
    async with aclosing(Link(partial(new_admin, settings))) as admin, KafkaLog(settings) as log:
        shapes = await persist(partial(_shapes, settings, admin), REACH_WITHIN_S)
        # Check before creating, so that a wrong config leaves nothing behind, and after, in case of a race.
        layout = await _layout(log) if Topic.CONTROL in shapes else None
        _check_counts(settings, shapes, layout)
        if layout and Topic.EVENTS not in await persist(partial(_shapes, settings, admin)):
            raise lost_journal(f"The topic {topic_name(settings, Topic.EVENTS)} has been deleted.")
        if missing := [topic for topic in ALL_TOPICS if topic not in shapes]:
            await persist(partial(_create, settings, missing), CREATE_WITHIN_S)
            shapes = await persist(partial(_shapes_of, settings, admin, ALL_TOPICS))
            _check_counts(settings, shapes, layout)
        await persist(partial(audit, settings, admin, {topic: shape.replicas for topic, shape in shapes.items()}))
        if layout is None and await _layout(log) is None:
            record = Control(item=Layout(partitions=settings.kafka.partitions))
            await log.append(Topic.CONTROL, 0, [Outgoing(record.encode())])


class _Shape(NamedTuple):
    partitions: int
    replicas: int


async def _shapes(settings: Settings, link: Link) -> dict[str, _Shape]:
    """Of the topics that exist. Asking for one by name would make some clusters create it, with their defaults."""
    topics = {topic_name(settings, topic): topic for topic in ALL_TOPICS}
    shapes = {}
    async with link.use("the list of topics") as admin:
        for found in await admin.describe_topics():
            if found["topic"] in topics:
                _check(found["error_code"], found["topic"])
                replicas = [len(partition["replicas"]) for partition in found["partitions"]]
                shapes[topics[found["topic"]]] = _Shape(len(replicas), min(replicas))
    return shapes


async def _shapes_of(settings: Settings, link: Link, wanted: Iterable[str]) -> dict[str, _Shape]:
    shapes = await _shapes(settings, link)
    if missing := [topic for topic in wanted if topic not in shapes]:
        raise Unavailable(f"Kafka does not list {topic_name(settings, missing[0])}")
    return shapes


def _check(code: int, subject: str) -> None:
    if code:
        raise log_error(for_code(code)(), subject)


async def _layout(log: KafkaLog) -> Layout | None:
    async for records in log.read(Topic.CONTROL, 0, *await log.bounds(Topic.CONTROL, 0)):
        for record in records:
            with suppress(ValueError):  # whatever else was written there is for its readers to report
                if isinstance(item := Control.decode(record.value).item, Layout):
                    return item
    return None


def _wanted_count(settings: Settings, topic: str) -> int:
    return 1 if topic in SINGLE_PARTITION else settings.kafka.partitions


def _check_counts(settings: Settings, shapes: Mapping[str, _Shape], layout: Layout | None) -> None:
    afresh = "close every position and start afresh under a new kafka.topic_prefix"
    if layout and layout.partitions != settings.kafka.partitions:
        raise Refusal(
            f"kafka.partitions is {settings.kafka.partitions}, but the topics of '{settings.kafka.topic_prefix}' were "
            f"created with {layout.partitions}, and accounts are placed by that count. "
            f"Set it to {layout.partitions}, or {afresh}."
        )
    for topic, (count, _) in shapes.items():
        wanted = _wanted_count(settings, topic)
        if count != wanted and topic != Topic.SIGNALS:
            remedy = f"Kafka cannot take partitions away: {afresh}" if layout else "Create it with that many"
            raise Refusal(f"The topic {topic_name(settings, topic)} has {count} partitions, not {wanted}. {remedy}.")


async def _create(settings: Settings, topics: list[str]) -> None:
    """A managed cluster refuses some settings. Such a topic is made with the essential ones, and then audited."""
    link = Link(partial(new_admin, settings, CREATE_WITHIN_S))
    async with aclosing(link), link.use("new topics", CREATE_WITHIN_S) as admin:
        replicas = min(3, len((await admin.describe_cluster())["brokers"]))
        refusals = await _create_with(settings, admin, replicas, {t: preferred(t, replicas) for t in topics})
        if fussy := [topic for topic, (kind, _) in refusals.items() if kind in REFUSED_SETTINGS]:
            logger.info("Kafka refuses a setting, so topics get only the essential ones: %s", refusals[fussy[0]][1])
            again = await _create_with(settings, admin, replicas, {topic: ESSENTIAL[topic] for topic in fussy})
            refusals = {topic: refusal for topic, refusal in refusals.items() if topic not in fussy} | again
    for topic, (kind, message) in refusals.items():
        right = (
            " This client needs the rights Create and Describe on it." if kind is TopicAuthorizationFailedError else ""
        )
        raise Refusal(f"Kafka would not create {topic_name(settings, topic)}: {message.rstrip('.')}.{right}")


async def _create_with(
    settings: Settings, admin: Any, replicas: int, configs: Mapping[str, Mapping[str, str]]
) -> dict[str, tuple[type, str]]:
    """Returns Kafka's error, and its words, for each topic that it refused."""
    topics = {topic_name(settings, topic): topic for topic in configs}
    new = [NewTopic(name, _wanted_count(settings, t), replicas, None, dict(configs[t])) for name, t in topics.items()]
    refusals = {}
    for name, code, message in (await admin.create_topics(new)).topic_errors:
        try:
            _check(code, name)
        except KafkaRefusal as refused:
            if refused.kind is not TopicAlreadyExistsError:
                refusals[topics[name]] = refused.kind, message or refused.kind.__name__
    return refusals
