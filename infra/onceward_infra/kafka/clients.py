"""What every Kafka client here has in common."""

import logging
from collections.abc import Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient

from onceward_infra.kafka.internals import notice_broken_sockets, survive_lost_nodes
from onceward_infra.kafka.security import security_options
from onceward_infra.log import Record
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic
from onceward_schemas.traces import w3c_headers, with_tracestate

Headers = list[tuple[str, bytes]]

LOCAL_BROKER = "127.0.0.1:9092"
MAX_RECORD_BYTES = 8 * 2**20
SOURCE = "onceward-source"
REPLY_TIMEOUT_S = 5
LOOKUP_TIMEOUT_S = 2
GROUP_METADATA_MS = 5_000
"""How often a member asks for its topics. A leader whose one request was lost shares out nothing until the next."""
# Small enough that folding one reply does not hold up the event loop. Kafka still returns a larger record whole.
PARTITION_BYTES = 256 * 1024

# aiokafka logs every failed try. In a program that has set up no logging, Python would print them all.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
notice_broken_sockets()
survive_lost_nodes()


def topic_name(settings: Settings, topic: Topic | str) -> str:
    return f"{settings.kafka.topic_prefix}.{topic}"


def connection(settings: Settings) -> dict[str, Any]:
    """The keyword arguments that any aiokafka client needs to reach the cluster."""
    return {"bootstrap_servers": settings.kafka.bootstrap_servers or LOCAL_BROKER, **security_options(settings.kafka)}


def new_producer(settings: Settings, **options: Any) -> AIOKafkaProducer:
    """Not yet started, like those below. Call it inside the event loop that will use it."""
    return AIOKafkaProducer(
        **connection(settings),
        acks="all",
        enable_idempotence=True,
        linger_ms=0,
        max_request_size=MAX_RECORD_BYTES,
        **options,
    )


def new_consumer(settings: Settings, *topics: str, **options: Any) -> AIOKafkaConsumer:
    """It neither commits nor moves to another offset by itself."""
    defaults = {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "isolation_level": "read_committed",
        "max_partition_fetch_bytes": PARTITION_BYTES,
        "fetch_max_bytes": MAX_RECORD_BYTES,
        "fetch_max_wait_ms": 100,  # a partition that is resumed during a fetch waits for the next
        "request_timeout_ms": REPLY_TIMEOUT_S * 1000,
        "consumer_timeout_ms": REPLY_TIMEOUT_S * 1000,  # how often it wakes with nothing to do
    }
    return AIOKafkaConsumer(*topics, **connection(settings), **defaults | options)


def new_admin(settings: Settings, timeout_s: int = LOOKUP_TIMEOUT_S) -> AIOKafkaAdminClient:
    return AIOKafkaAdminClient(**connection(settings), request_timeout_ms=timeout_s * 1000)


def hold(consumer: AIOKafkaConsumer) -> None:
    """Fetch nothing until resumed. A partition without a position would be an error even while paused."""
    for place in consumer.assignment():
        consumer.seek(place, 0)
        consumer.pause(place)


def records_of(fetched: Iterable[Any]) -> list[Record]:
    return [
        Record(each.offset, each.value or b"", traceparent_in(each.headers), each.timestamp, source_in(each.headers))
        for each in fetched
    ]


def trace_headers(traceparent: str | None) -> Headers:
    return [(name, value.encode()) for name, value in w3c_headers(traceparent).items()]


def source_header(source: str | None) -> Headers:
    return [(SOURCE, source.encode())] if source else []


def traceparent_in(headers: Iterable[tuple[str, bytes | None]] | None) -> str | None:
    found = _texts(headers)
    return with_tracestate(found.get("traceparent"), found.get("tracestate"))


def source_in(headers: Iterable[tuple[str, bytes | None]] | None) -> str | None:
    return _texts(headers).get(SOURCE)


def _texts(headers: Iterable[tuple[str, bytes | None]] | None) -> dict[str, str]:
    """The last of each name, which is Kafka's rule. They come from any producer, so they may be garbage."""
    return {name.lower(): value.decode("ascii", "replace") for name, value in headers or () if value}
