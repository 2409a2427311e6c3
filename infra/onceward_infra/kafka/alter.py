"""Kafka's IncrementalAlterConfigs request, which aiokafka lacks.

Its `alter_configs` replaces all of a topic's settings, so any that it left out, such as the journal's endless
retention, would go back to the cluster's default.
"""

from collections.abc import Mapping
from typing import Any

from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import AlterConfigsResponse_v0
from aiokafka.protocol.api import Request, RequestStruct
from aiokafka.protocol.types import Array, Boolean, Int8, Schema, String

_API_KEY = 44
_SET = 0
_TEXT = String("utf-8")


class _Reply(AlterConfigsResponse_v0):  # type: ignore[misc]
    API_KEY = _API_KEY


class _Version0(RequestStruct):  # type: ignore[misc]
    API_KEY = _API_KEY
    API_VERSION = 0
    RESPONSE_TYPE = _Reply
    _CHANGES = Array(("name", _TEXT), ("operation", Int8), ("value", _TEXT))
    SCHEMA = Schema(
        ("resources", Array(("resource_type", Int8), ("resource_name", _TEXT), ("configs", _CHANGES))),
        ("validate_only", Boolean),
    )


class _SetConfig(Request[_Version0]):  # type: ignore[misc]
    API_KEY = _API_KEY

    def __init__(self, topic: str, changes: Mapping[str, str]) -> None:
        self._resource = (ConfigResourceType.TOPIC, topic, [(key, _SET, value) for key, value in changes.items()])

    def build(self, version: type[_Version0]) -> _Version0:
        return version(resources=[self._resource], validate_only=False)


async def set_topic_config(admin: Any, topic: str, changes: Mapping[str, str]) -> tuple[int, str | None]:
    """Change these settings and leave the others. Returns Kafka's error code, zero if it did, and its message."""
    reply = await admin._send_request(_SetConfig(topic, changes))
    [(code, message, *_)] = reply.resources
    return int(code), message
