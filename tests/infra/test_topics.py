import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import CHANGELOG, ensure_topics
from onceward_infra.log import Topic
from onceward_schemas.control import Control, Layout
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


async def test_a_cluster_that_will_not_change_the_journal_gets_a_warning(settings, admin, monkeypatch, caplog):
    name = topic_name(settings, Topic.EVENTS)
    await admin.create_topics([NewTopic(name, 4, 1)])
    monkeypatch.setattr("onceward_infra.kafka.topics.BY_THE_BROKER", "Sundial")  # This broker has no rights to lack.
    await ensure_topics(settings)
    assert "Kafka answered InvalidConfigurationError" in caplog.text
    assert f"--alter --topic {name} --add-config message.timestamp.type=" in caplog.text
    assert (await config_of(admin, name))["message.timestamp.type"] == "CreateTime"
