"""Checks existing topics for what safety depends on. It puts right what it can, and refuses the rest."""

import logging
from collections.abc import Mapping
from typing import Any

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAuthorizationFailedError, for_code

from onceward_infra.errors import Refusal
from onceward_infra.kafka.alter import set_topic_config
from onceward_infra.kafka.clients import connection, topic_name
from onceward_infra.kafka.link import KafkaRefusal, Link, log_error
from onceward_infra.kafka.topic_settings import ESSENTIAL, HOUR_MS, NEVER_FORGOTTEN, REBUILT, durability
from onceward_infra.settings import Settings

logger = logging.getLogger(__name__)

LEAST_RETENTION_MS = 24 * HOUR_MS
"""For a topic that may forget: long enough for a service to be off for a night."""
LEAST_RETENTION_BYTES = 64 * 2**20

Config = Mapping[str, str]


async def audit(settings: Settings, link: Link, replicas: Mapping[str, int]) -> None:
    """`replicas` has the fewest of any partition, by topic."""
    topics = {topic_name(settings, topic): topic for topic in replicas if topic not in REBUILT}
    async with link.use("the topics' settings") as admin:
        brokers = len((await admin.describe_cluster())["brokers"])
        for name, config in (await _configs(admin, list(topics))).items():
            topic = topics[name]
            _check_beyond_repair(name, topic, config, replicas[topic], brokers)
            if changes := unsafe_settings(topic, config, replicas[topic]):
                await _mend(settings, admin, name, config, changes)


def unsafe_settings(topic: str, config: Config, replicas: int) -> dict[str, str]:
    """With the values that they need. One that a managed cluster does not show is the cluster's own affair."""
    wanted = ESSENTIAL[topic] | durability(topic, replicas)
    if replicas == 1:
        wanted["unclean.leader.election.enable"] = "false"  # For when it is given more.
    return {key: value for key, value in wanted.items() if not _is_safe(topic, key, config.get(key) or value, value)}


def _is_safe(topic: str, key: str, found: str, wanted: str) -> bool:
    if found == wanted:
        return True
    match key:
        case "retention.ms":
            return found == "-1" or (wanted != "-1" and int(found) >= LEAST_RETENTION_MS)
        case "retention.bytes":
            return found == "-1" or (topic not in NEVER_FORGOTTEN and int(found) >= LEAST_RETENTION_BYTES)
        case "min.insync.replicas":
            return int(found) >= int(wanted)
    return False


async def _configs(admin: Any, names: list[str]) -> dict[str, Config]:
    (reply,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    configs: dict[str, Config] = {}
    for code, _, _, name, entries in reply.resources:
        if for_code(code) is TopicAuthorizationFailedError:
            raise Refusal(f"This client needs the right DescribeConfigs on the topic {name}. See docs/guides/kafka.md.")
        if code:
            raise log_error(for_code(code)(), f"the config of {name}")
        configs[name] = {key: value for key, value, *_ in entries}
    return configs


def _check_beyond_repair(name: str, topic: str, config: Config, replicas: int, brokers: int) -> None:
    if topic in NEVER_FORGOTTEN and "compact" in config.get("cleanup.policy", ""):
        raise Refusal(f"The topic {name} is compacted, which erases its history. Set its cleanup.policy to delete.")
    if replicas == 1 < brokers:
        raise Refusal(
            f"The topic {name} has a replication factor of 1 on a cluster of {brokers} brokers, so one broker could "
            "lose what it has acknowledged. Give it three with kafka-reassign-partitions.sh: see docs/guides/kafka.md."
        )


async def _mend(settings: Settings, admin: Any, name: str, config: Config, changes: Config) -> None:
    found = ", ".join(f"{key}={config[key]}" for key in changes)
    wanted = ",".join(f"{key}={value}" for key, value in changes.items())
    code, message = await set_topic_config(admin, name, changes)
    if not code:
        logger.warning("The topic %s had %s, which is not safe. It now has %s.", name, found, wanted)
        return
    if not isinstance(error := log_error(for_code(code)(), f"the config of {name}"), KafkaRefusal):
        raise error
    cause = "this client lacks the right AlterConfigs" if error.kind is TopicAuthorizationFailedError else message
    raise Refusal(
        f"The topic {name} has {found}, which is not safe, and Kafka would not change that "
        f"({(cause or error.kind.__name__).rstrip('.')}). Run: kafka-configs.sh --bootstrap-server "
        f"{connection(settings)['bootstrap_servers']} --alter --topic {name} --add-config {wanted}"
    )
