"""Notices a topic that has been deleted, or deleted and made again, under a running service.

A consumer cannot: if the new topic has reached its offset, it reads on, and skips all before that. Only a topic's id
tells the two apart. aiokafka does not ask for ids, so this has its own version of Kafka's Metadata request.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema, TaggedFields

from onceward_infra.errors import lost_journal
from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, new_admin, topic_name
from onceward_infra.kafka.link import Link
from onceward_infra.kafka.topic_settings import ALL_TOPICS
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic

logger = logging.getLogger(__name__)

READ_IDS_EVERY_S = 1.0

TopicId = tuple[int, int]


async def watch_topics(settings: Settings, made_again: Callable[[set[str]], None]) -> None:
    """Makes missing topics again, and reports each that is new. The journal cannot be, so its loss is a `Refusal`."""
    known: dict[str, TopicId] = {}
    was_missing: set[str] = set()
    async with aclosing(Link(partial(new_admin, settings))) as link:
        while True:
            with suppress(LogError):
                ids = await _ids(settings, link)
                # Twice in a row, since one broker may not have heard of a topic yet.
                missing, was_missing = was_missing - ids.keys(), set(ALL_TOPICS) - ids.keys()
                changed = {topic for topic in ids if known.get(topic, ids[topic]) != ids[topic]}
                known |= ids
                if Topic.EVENTS in missing | changed:
                    raise lost_journal(f"The topic {topic_name(settings, Topic.EVENTS)} has been deleted.")
                for topic in sorted(changed):
                    logger.error("The topic %s was deleted and made again", topic_name(settings, topic))
                if missing or changed:
                    await ensure_topics(settings, wait=True)  # Whoever made it again may have used Kafka's defaults.
                if changed:
                    made_again(changed)
            await asyncio.sleep(READ_IDS_EVERY_S)


async def _ids(settings: Settings, link: Link) -> dict[str, TopicId]:
    topics = {topic_name(settings, topic): topic for topic in ALL_TOPICS}
    async with link.use("the topics' ids", REPLY_TIMEOUT_S) as admin:
        reply = await admin._send_request(_Metadata(list(topics)))
    return {topics[name]: (high, low) for _, name, high, low, *_ in reply.topics if high or low}


_TEXT, _TAGS, _NODES = CompactString("utf-8"), ("tags", TaggedFields), CompactArray(Int32)
_ID = ("id_high", Int64), ("id_low", Int64)


class _Reply(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    _BROKERS = CompactArray(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)
    _PARTITIONS = CompactArray(
        *(("error", Int16), ("index", Int32), ("leader", Int32), ("epoch", Int32)),
        *(("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES), _TAGS),
    )
    _TOPICS = CompactArray(
        *(("error", Int16), ("name", _TEXT), *_ID, ("internal", Boolean)),
        *(("partitions", _PARTITIONS), ("rights", Int32), _TAGS),
    )
    SCHEMA = Schema(
        *(("throttle_ms", Int32), ("brokers", _BROKERS), ("cluster", _TEXT), ("controller", Int32)),
        *(("topics", _TOPICS), ("rights", Int32), _TAGS),
    )


class _Version10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _Reply
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("name", _TEXT), _TAGS)),
        *(("create", Boolean), ("cluster_rights", Boolean), ("topic_rights", Boolean), _TAGS),
    )


class _Metadata(Request[_Version10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: list[str]) -> None:
        self._names = names

    def build(self, version: type[_Version10]) -> _Version10:
        return version([(0, 0, name, {}) for name in self._names], False, False, False, {})
