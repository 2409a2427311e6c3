"""A record that cannot be read is set aside. One that may be real holds entries as well."""

from contextlib import suppress

import orjson

from onceward_infra.log import Record
from onceward_schemas.event import TopicFault
from onceward_schemas.message import NewerFormat
from onceward_schemas.topics import Topic

OWN_FIELDS = {Topic.EVENTS: {"epoch", "mark"}, Topic.ORDERS: {"routed"}, Topic.CONTROL: {"item"}}
"""What marks a record as meant for the topic. The other topics hold nothing that cannot be had again."""
OUR_OPENING = b'{"v":'


def set_aside(topic: Topic, partition: int, raw: Record, error: Exception) -> TopicFault:
    """Its content is never quoted, since it may be anyone's."""
    where = f"The record at offset {raw.offset} of partition {partition} of `{topic}`"
    holds = topic in OWN_FIELDS and (isinstance(error, NewerFormat) or _looks_like_ours(topic, raw.value))
    if isinstance(error, NewerFormat):
        detail = f"{where} was written by a newer release: {error}."
    elif holds:
        detail = f"{where} looks like one of ours, and cannot be read."
    else:
        detail = f"{where} is not one of ours, and is skipped."
    return TopicFault(topic=topic, partition=partition, offset=raw.offset, detail=detail, holds=holds)


def _looks_like_ours(topic: Topic, value: bytes) -> bool:
    with suppress(orjson.JSONDecodeError):
        fields = orjson.loads(value)
        return isinstance(fields, dict) and not OWN_FIELDS[topic].isdisjoint(fields)
    return value.startswith(OUR_OPENING)
