"""Creates the topics, and refuses a cluster on which the promises would not hold."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from functools import partial

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAlreadyExistsError, for_code

from onceward_infra.errors import Refusal
from onceward_infra.kafka.alter import set_topic_config
from onceward_infra.kafka.clients import MAX_RECORD_BYTES, connection, new_admin, topic_name
from onceward_infra.kafka.link import Link, Refused, Unavailable, log_error, persist
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.security import check_access
from onceward_infra.log import LogError, Outgoing, Topic
from onceward_infra.settings import Settings
from onceward_schemas.control import Control, Layout

logger = logging.getLogger(__name__)

CHANGELOG = "dedup-changelog"
REACH_WITHIN_S = 5
CREATE_WITHIN_S = 30

_HOUR_MS = 3_600_000
_WEEK = {"retention.ms": 7 * 24 * _HOUR_MS}
_FOR_EVER = {"retention.ms": -1, "retention.bytes": -1}
TIMESTAMP_TYPE, BY_THE_BROKER = "message.timestamp.type", "LogAppendTime"
CONFIGS: dict[str, Mapping[str, object]] = {
    Topic.SIGNALS: {**_WEEK, TIMESTAMP_TYPE: BY_THE_BROKER},
    Topic.KEYED: _WEEK,
    Topic.ORDERS: _WEEK,
    Topic.EVENTS: {**_FOR_EVER, TIMESTAMP_TYPE: BY_THE_BROKER},  # Placement reads the broker's clock from it.
    Topic.CORRECTIONS: {"retention.ms": _HOUR_MS, "segment.ms": _HOUR_MS // 4},
    # By size alone: an idle partition's last checkpoint must stay, however old it is.
    Topic.CHECKPOINTS: {"retention.ms": -1, "retention.bytes": 64 * 2**20, "segment.bytes": 32 * 2**20},
    Topic.RESULTS: _WEEK,
    Topic.DEAD_LETTERS: _WEEK,
    Topic.CONTROL: _FOR_EVER,
    # Dedup writes no tombstones, so compaction alone would keep a row for every symbol ever traded.
    CHANGELOG: {**_WEEK, "cleanup.policy": "compact,delete", "segment.bytes": 16 * 2**20, "segment.ms": 24 * _HOUR_MS},
}
SINGLE_PARTITION = (Topic.CONTROL, Topic.DEAD_LETTERS)
NEVER_FORGOTTEN = (Topic.EVENTS, Topic.CONTROL)


async def ensure_topics(settings: Settings, *, wait: bool = False) -> None:
    """Safe to run in many processes at once. With `wait`, it outlasts a cluster that is not up yet."""
    address = connection(settings)["bootstrap_servers"]
    suspects = "Check kafka.bootstrap_servers and kafka.security_protocol."
    advice = suspects if settings.kafka.bootstrap_servers else "Run `onceward up`."
    warned = False
    while True:
        try:
            return await _ensure(settings)
        except Refused as error:
            raise Refusal(f"{error}, at {address}. Check this client's rights on the cluster.") from None
        except Unavailable as error:
            if not wait:
                raise Refusal(f"Cannot reach Kafka at {address}. {advice} {error}.") from None
            if not warned:
                logger.warning("Waiting for Kafka at %s. %s %s", address, advice, error)
            warned = True
        await asyncio.sleep(0.1)


async def partition_count(settings: Settings, topic: Topic) -> int:
    """Of a topic that should be there already."""
    await check_access(connection(settings))
    async with aclosing(Link(partial(new_admin, settings))) as admin:
        return (await persist(partial(_counts_of, settings, admin, [topic]), REACH_WITHIN_S))[topic]


async def _ensure(settings: Settings) -> None:
    await check_access(connection(settings))
    async with aclosing(Link(partial(new_admin, settings))) as admin, KafkaLog(settings) as log:
        counts = await persist(partial(_partition_counts, settings, admin), REACH_WITHIN_S)
        # Check before creating, so that a wrong config leaves nothing behind, and after, in case of a race.
        layout = await _layout(log) if Topic.CONTROL in counts else None
        _check_counts(settings, counts, layout)
        if missing := [topic for topic in CONFIGS if topic not in counts]:
            await persist(partial(_create, settings, missing), CREATE_WITHIN_S)
            _check_counts(settings, await persist(partial(_counts_of, settings, admin, CONFIGS)), layout)
        configs = await persist(partial(_configs_of, settings, admin, NEVER_FORGOTTEN))
        _check_not_compacted(settings, configs)
        if configs[Topic.EVENTS].get(TIMESTAMP_TYPE) != BY_THE_BROKER:
            await _have_the_journal_stamped(settings, admin)
        if layout is None and await _layout(log) is None:
            record = Control(item=Layout(partitions=settings.kafka.partitions))
            await log.append(Topic.CONTROL, 0, [Outgoing(record.encode())])


async def _partition_counts(settings: Settings, link: Link) -> dict[str, int]:
    """Of the topics that exist. Asking for one by name would make some clusters create it, with their defaults."""
    topics = {topic_name(settings, topic): topic for topic in CONFIGS}
    counts = {}
    async with link.use("the list of topics") as admin:
        for found in await admin.describe_topics():
            if found["topic"] in topics:
                _check(found["error_code"], found["topic"])
                counts[topics[found["topic"]]] = len(found["partitions"])
    return counts


async def _counts_of(settings: Settings, link: Link, wanted: Iterable[str]) -> dict[str, int]:
    counts = await _partition_counts(settings, link)
    if missing := [topic for topic in wanted if topic not in counts]:
        raise Unavailable(f"Kafka does not list {topic_name(settings, missing[0])}")
    return counts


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


def _check_counts(settings: Settings, counts: Mapping[str, int], layout: Layout | None) -> None:
    afresh = "close every position and start afresh under a new kafka.topic_prefix"
    if layout and layout.partitions != settings.kafka.partitions:
        raise Refusal(
            f"kafka.partitions is {settings.kafka.partitions}, but the topics of '{settings.kafka.topic_prefix}' were "
            f"created with {layout.partitions}, and accounts are placed by that count. "
            f"Set it to {layout.partitions}, or {afresh}."
        )
    for topic, count in counts.items():
        wanted = _wanted_count(settings, topic)
        if count != wanted and topic != Topic.SIGNALS:
            remedy = f"Kafka cannot take partitions away: {afresh}" if layout else "Create it with that many"
            raise Refusal(f"The topic {topic_name(settings, topic)} has {count} partitions, not {wanted}. {remedy}.")


def _config(topic: str, replicas: int) -> dict[str, str]:
    config: dict[str, object] = {
        "cleanup.policy": "delete",
        "min.insync.replicas": min(2, replicas),
        "unclean.leader.election.enable": "false",
    }
    if topic != Topic.SIGNALS:
        config["max.message.bytes"] = MAX_RECORD_BYTES
    if replicas == 1 and topic in NEVER_FORGOTTEN:
        config["flush.messages"] = 1  # Kafka trusts replicas instead of the disk, and a power cut would forget intents
    return {key: str(value) for key, value in {**config, **CONFIGS[topic]}.items()}


async def _create(settings: Settings, topics: list[str]) -> None:
    link = Link(partial(new_admin, settings, CREATE_WITHIN_S))
    async with aclosing(link), link.use("new topics", CREATE_WITHIN_S) as admin:
        replicas = min(3, len((await admin.describe_cluster())["brokers"]))
        reply = await admin.create_topics(
            [
                NewTopic(topic_name(settings, t), _wanted_count(settings, t), replicas, None, _config(t, replicas))
                for t in topics
            ]
        )
    for name, code, message in reply.topic_errors:
        try:
            _check(code, name)
        except Refused as refused:
            if refused.kind is not TopicAlreadyExistsError:
                raise Refusal(f"Kafka would not create {name}: {message or refused.kind.__name__}") from None


async def _configs_of(settings: Settings, link: Link, topics: Iterable[Topic]) -> dict[Topic, dict[str, str]]:
    names = {topic_name(settings, topic): topic for topic in topics}
    keys = dict.fromkeys(["cleanup.policy", TIMESTAMP_TYPE])
    async with link.use("the topics' settings") as admin:
        (reply,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, n, keys) for n in names])
    configs = {}
    for code, _, _, name, entries in reply.resources:
        _check(code, f"the config of {name}")
        configs[names[name]] = {key: value for key, value, *_ in entries}
    return configs


def _check_not_compacted(settings: Settings, configs: Mapping[Topic, Mapping[str, str]]) -> None:
    for topic, config in configs.items():
        if "compact" in config.get("cleanup.policy", ""):
            name = topic_name(settings, topic)
            raise Refusal(f"The topic {name} is compacted, which erases its history. Set its cleanup.policy to delete.")


async def _have_the_journal_stamped(settings: Settings, link: Link) -> None:
    """For a journal that an older release or a person created. Trading is safe without it, so it stops nothing."""
    name = topic_name(settings, Topic.EVENTS)
    try:
        async with link.use(f"the config of {name}") as admin:
            _check(await set_topic_config(admin, name, TIMESTAMP_TYPE, BY_THE_BROKER), f"the config of {name}")
    except LogError as error:
        logger.warning(
            "%s. Until the broker stamps that topic, a signal's age is not judged by the broker's clock. Run: "
            "kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config %s=%s",
            *(error, connection(settings)["bootstrap_servers"], name, TIMESTAMP_TYPE, BY_THE_BROKER),
        )
