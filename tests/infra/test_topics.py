import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import NodeNotReadyError, PolicyViolationError
from aiokafka.protocol.metadata import MetadataRequest

from onceward_infra.errors import Refusal
from onceward_infra.kafka.audit import unsafe_settings
from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topic_settings import ALL_TOPICS, CHANGELOG, ESSENTIAL, preferred
from onceward_infra.kafka.topics import ensure_topics
from onceward_schemas.control import Control, Layout
from onceward_schemas.topics import Topic
from tests.infra.support import everything, numbered, settings_for


async def config_of(admin, name):
    (reply,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
    return {key: value for key, value, *_ in reply.resources[0][4]}


async def test_racing_processes_create_one_set_of_topics(settings, admin):
    await asyncio.gather(*(ensure_topics(settings) for _ in range(6)))
    names = {topic_name(settings, topic): topic for topic in [*Topic, CHANGELOG]}
    counts = {names[t["topic"]]: len(t["partitions"]) for t in await admin.describe_topics(list(names))}
    assert counts == dict.fromkeys(names.values(), 4) | {Topic.CONTROL: 1, Topic.DEAD_LETTERS: 1}
    configs = {topic: (await config_of(admin, name)).items() for name, topic in names.items()}
    for topic in (Topic.EVENTS, Topic.CONTROL):
        assert {"retention.ms": "-1", "cleanup.policy": "delete", "flush.messages": "1"}.items() <= configs[topic]
    for topic in (Topic.SIGNALS, Topic.EVENTS):
        assert ("message.timestamp.type", "LogAppendTime") in configs[topic]
    assert ("retention.ms", "-1") in configs[Topic.CHECKPOINTS]
    assert {"cleanup.policy": "compact,delete", "retention.ms": "604800000"}.items() <= configs[CHANGELOG]
    async with KafkaLog(settings) as log:
        before = await everything(log, Topic.CONTROL, 0)
        await ensure_topics(settings)
        assert await everything(log, Topic.CONTROL, 0) == before
    assert {Control.decode(record.value).item for record in before} == {Layout(partitions=4)}


async def test_a_changed_count_in_the_config_is_refused(log, settings, broker):
    with pytest.raises(Refusal, match=r"kafka.partitions is 6.*Set it to 4"):
        await ensure_topics(settings_for(broker, topic_prefix=settings.kafka.topic_prefix, partitions=6))


async def test_a_topic_that_was_given_more_partitions_is_refused(settings, admin):
    orders = topic_name(settings, Topic.ORDERS)
    await ensure_topics(settings)
    await admin.create_partitions({orders: NewPartitions(5)})
    while len((await admin.describe_topics([orders]))[0]["partitions"]) < 5:
        await asyncio.sleep(0.02)
    with pytest.raises(Refusal, match=r"orders has 5 partitions, not 4.*topic_prefix"):
        await ensure_topics(settings)


async def test_signals_may_have_any_count(settings, admin):
    await admin.create_topics([NewTopic(topic_name(settings, Topic.SIGNALS), 7, 1)])
    await ensure_topics(settings)
    assert len((await admin.describe_topics([topic_name(settings, Topic.SIGNALS)]))[0]["partitions"]) == 7


async def test_a_compacted_journal_is_refused(settings, admin):
    events = NewTopic(topic_name(settings, Topic.EVENTS), 4, 1, topic_configs={"cleanup.policy": "compact,delete"})
    await admin.create_topics([events])
    with pytest.raises(Refusal, match="events is compacted"):
        await ensure_topics(settings)


async def test_a_cluster_that_never_answers_is_named():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Refusal, match=f"Cannot reach Kafka at {address}"):
            await ensure_topics(settings_for(SimpleNamespace(address=address)))


async def test_an_older_journal_comes_to_be_stamped_by_the_broker_and_keeps_its_other_settings(settings, admin):
    name, own = topic_name(settings, Topic.EVENTS), {"retention.ms": "-1", "segment.bytes": "77000000"}
    await admin.create_topics([NewTopic(name, 4, 1, topic_configs=own)])
    await ensure_topics(settings)
    async with KafkaLog(settings) as log, asyncio.timeout(30):
        while log.now() is None:
            await log.append(Topic.EVENTS, 0, numbered([0]))
    assert (own | {"message.timestamp.type": "LogAppendTime"}).items() <= (await config_of(admin, name)).items()


@pytest.mark.parametrize(
    ("topic", "unsafe", "mended"),
    [
        (Topic.SIGNALS, {"message.timestamp.type": "CreateTime"}, "LogAppendTime"),
        (Topic.EVENTS, {"retention.ms": "604800000"}, "-1"),
        (Topic.EVENTS, {"retention.bytes": "1000000000"}, "-1"),
        (Topic.EVENTS, {"unclean.leader.election.enable": "true"}, "false"),
        (Topic.ORDERS, {"cleanup.policy": "compact"}, "delete"),
        (Topic.KEYED, {"retention.ms": "60000"}, "604800000"),
        (Topic.SIGNALS, {"flush.messages": "1000"}, "1"),
        (Topic.RESULTS, {"retention.ms": "172800000"}, "172800000"),
    ],
)
async def test_an_unsafe_setting_is_put_right(settings, admin, topic, unsafe, mended):
    name, [key] = topic_name(settings, topic), unsafe
    await admin.create_topics([NewTopic(name, 4, 1, topic_configs=unsafe)])
    await ensure_topics(settings)
    async with asyncio.timeout(30):
        while (await config_of(admin, name))[key] != mended:
            await asyncio.sleep(0.02)


def test_replicas_need_a_quorum_and_clean_elections():
    msk = ESSENTIAL[Topic.EVENTS] | {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    assert unsafe_settings(Topic.EVENTS, msk, 3) == {
        "unclean.leader.election.enable": "false",
        "min.insync.replicas": "2",
    }
    assert unsafe_settings(Topic.EVENTS, ESSENTIAL[Topic.EVENTS], 3) == {}  # A serverless cluster shows neither.


async def test_one_replica_on_a_cluster_is_refused(settings, monkeypatch):
    await ensure_topics(settings)
    describe = AIOKafkaAdminClient.describe_cluster

    async def three_brokers(admin):
        return {"brokers": (await describe(admin))["brokers"] * 3}

    monkeypatch.setattr(AIOKafkaAdminClient, "describe_cluster", three_brokers)
    with pytest.raises(Refusal, match=r"replication factor of 1 on a cluster of 3 .*kafka-reassign-partitions"):
        await ensure_topics(settings)


def with_a_policy(monkeypatch, objection):
    """A broker's policy for new topics is a Java class, so its answer is put in on the way back."""
    create = AIOKafkaAdminClient.create_topics

    async def policed(admin, topics):
        refused = [(t.name, PolicyViolationError.errno, words) for t in topics if (words := objection(t.topic_configs))]
        allowed = [topic for topic in topics if not objection(topic.topic_configs)]
        return SimpleNamespace(topic_errors=refused + ((await create(admin, allowed)).topic_errors if allowed else []))

    monkeypatch.setattr(AIOKafkaAdminClient, "create_topics", policed)


async def test_topics_are_made_on_a_cluster_that_refuses_their_tuning(settings, admin, monkeypatch):
    def objection(config):
        if value := config.get("segment.bytes"):
            least = "the minimum allowed value of 104857600"
            return f"Config property 'segment.bytes' with value '{value}' is lower than {least}."
        return None

    with_a_policy(monkeypatch, objection)
    await ensure_topics(settings)
    assert (await config_of(admin, topic_name(settings, Topic.CHECKPOINTS)))["retention.ms"] == "-1"
    assert (await config_of(admin, topic_name(settings, CHANGELOG)))["cleanup.policy"] == "compact,delete"


async def test_a_refusal_of_what_is_essential_is_passed_on_in_the_clusters_words(settings, monkeypatch):
    words = "Config property 'retention.ms' with value '-1' is lower than the minimum allowed value of 1."
    with_a_policy(monkeypatch, lambda config: config["retention.ms"] == "-1" and words)
    with pytest.raises(Refusal, match=r"would not create \w+\.events: Config property 'retention.ms'"):
        await ensure_topics(settings)


def test_no_setting_is_outside_confluent_clouds_bounds():
    for config in (preferred(topic, 3) for topic in ALL_TOPICS):
        assert int(config.get("segment.bytes", 52_428_800)) >= 52_428_800
        assert int(config.get("max.message.bytes", 0)) <= 8_388_608


async def test_a_journal_that_was_deleted_is_never_made_again(settings, admin):
    await ensure_topics(settings)
    await admin.delete_topics([name := topic_name(settings, Topic.EVENTS)])
    while name in await admin.list_topics():
        await asyncio.sleep(0.02)
    with pytest.raises(Refusal, match=r"events has been deleted.*sent twice"):
        await ensure_topics(settings)


async def test_a_lost_connection_or_controller_inside_aiokafka_is_an_outage(admin, monkeypatch):
    async def is_ready(*_, **__):
        return True

    async def do_nothing():
        pass

    monkeypatch.setattr(admin._client, "ready", is_ready)
    with pytest.raises(NodeNotReadyError):
        await admin._client.send(404, MetadataRequest([]))
    monkeypatch.setattr(admin._client, "force_metadata_update", do_nothing)
    monkeypatch.setattr(admin._client.cluster, "controller", None)
    with pytest.raises(NodeNotReadyError):
        await admin.create_topics([NewTopic("any", 1, 1)])
