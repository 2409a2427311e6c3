"""The settings that the topics are created with, and those of them on which the promises depend."""

from collections.abc import Mapping

from onceward_infra.kafka.clients import MAX_RECORD_BYTES
from onceward_schemas.topics import Topic

CHANGELOG = "dedup-changelog"

HOUR_MS = 3_600_000
_WEEK = {"cleanup.policy": "delete", "retention.ms": str(7 * 24 * HOUR_MS), "retention.bytes": "-1"}
_FOR_EVER = _WEEK | {"retention.ms": "-1"}
_STAMPED = {"message.timestamp.type": "LogAppendTime"}
_SEGMENT_BYTES = 50 * 2**20  # The least that Confluent Cloud allows.

ESSENTIAL: dict[str, dict[str, str]] = {
    Topic.SIGNALS: _WEEK | _STAMPED,  # The dedup window runs on these stamps, and senders' clocks differ.
    Topic.KEYED: _WEEK,
    Topic.ORDERS: _WEEK,
    Topic.EVENTS: _FOR_EVER | _STAMPED,  # Placement reads the broker's clock from it.
    Topic.CORRECTIONS: _WEEK | {"retention.ms": str(HOUR_MS)},
    # By size alone: an idle partition's last checkpoint must stay, however old it is.
    Topic.CHECKPOINTS: _FOR_EVER | {"retention.bytes": str(64 * 2**20)},
    Topic.RESULTS: _WEEK,
    Topic.DEAD_LETTERS: _WEEK,
    Topic.CONTROL: _FOR_EVER,
    # Dedup writes no tombstones, so compaction alone would keep a row for every symbol ever traded.
    CHANGELOG: _WEEK | {"cleanup.policy": "compact,delete"},
}
ALL_TOPICS = tuple(ESSENTIAL)
NEVER_FORGOTTEN = (Topic.EVENTS, Topic.CONTROL)
REBUILT = (Topic.CORRECTIONS, CHANGELOG)
"""What these lose is read again from the venue, or judged again by the book."""

_TUNING: Mapping[str, Mapping[str, int]] = {
    Topic.CORRECTIONS: {"segment.ms": HOUR_MS // 4},
    Topic.CHECKPOINTS: {"segment.bytes": _SEGMENT_BYTES},
    CHANGELOG: {"segment.bytes": _SEGMENT_BYTES, "segment.ms": 24 * HOUR_MS},
}


def durability(topic: str, replicas: int) -> dict[str, str]:
    """What keeps a record that Kafka has acknowledged."""
    if replicas > 1:
        return {"min.insync.replicas": "2", "unclean.leader.election.enable": "false"}
    # Kafka trusts replicas instead of the disk, so with one a power cut would forget signals and intents.
    return {} if topic in (*REBUILT, Topic.CHECKPOINTS) else {"flush.messages": "1"}


def preferred(topic: str, replicas: int) -> dict[str, str]:
    size = {} if topic == Topic.SIGNALS else {"max.message.bytes": MAX_RECORD_BYTES}
    tuning = {key: str(value) for key, value in {**size, **_TUNING.get(topic, {})}.items()}
    return {"unclean.leader.election.enable": "false"} | ESSENTIAL[topic] | durability(topic, replicas) | tuning
