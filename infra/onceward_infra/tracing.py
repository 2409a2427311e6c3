"""Spans, and the names of their attributes: our own, and those of OpenTelemetry's semantic conventions."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import TracebackType
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.semconv._incubating.attributes.messaging_attributes import (
    MESSAGING_DESTINATION_NAME,
    MESSAGING_DESTINATION_PARTITION_ID,
    MESSAGING_KAFKA_OFFSET,
    MESSAGING_OPERATION_NAME,
    MESSAGING_OPERATION_TYPE,
    MESSAGING_SYSTEM,
)
from opentelemetry.semconv._incubating.attributes.url_attributes import URL_TEMPLATE
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from opentelemetry.semconv.attributes.http_attributes import HTTP_REQUEST_METHOD
from opentelemetry.semconv.attributes.server_attributes import SERVER_ADDRESS, SERVER_PORT
from opentelemetry.semconv.attributes.url_attributes import URL_FULL
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from onceward_schemas.traces import context_of

SIGNAL_ID = "onceward.signal_id"
ACCOUNT = "onceward.account"
SYMBOL = "onceward.symbol"
STRATEGY = "onceward.strategy"
CLIENT_ORDER_ID = "onceward.client_order_id"
LEG = "onceward.leg"
OUTCOME = "onceward.outcome"
REASON = "onceward.reason"
DIFFERENCES = "onceward.differences"


tracer = trace.get_tracer("onceward")


class span:
    """A context manager for a span that is current inside it.

    `parent` and `links` are traceparents. With no parent the span joins the current one, and with a malformed one it
    starts a new trace. Of an exception only the type is recorded, since its text may hold a signed URL.
    `ago_ms` backdates its start.
    """

    __slots__ = ("_span", "_token")

    def __init__(
        self,
        name: str,
        *,
        parent: str | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Mapping[str, Any] | None = None,
        links: Sequence[str] = (),
        ago_ms: int = 0,
    ) -> None:
        remotes = (trace.get_current_span(context_of(link)).get_span_context() for link in links)
        linked = [Link(remote) for remote in remotes if remote.is_valid]
        start_ns = time.time_ns() - ago_ms * 1_000_000 if ago_ms else None
        within = None if parent is None else context_of(parent)
        self._span = tracer.start_span(name, within, kind, attributes, linked, start_ns)

    def __enter__(self) -> Span:
        self._token = context.attach(self._context())
        return self._span

    def _context(self) -> context.Context:
        return trace.set_span_in_context(self._span)

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if kind and issubclass(kind, Exception):
            mark_failed(self._span, kind.__name__)
        context.detach(self._token)
        self._span.end()


def mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute(ERROR_TYPE, error_type)
    span.set_status(StatusCode.ERROR)


def messaging(operation: str, topic: str, partition: int | None = None, offset: int | None = None) -> dict[str, Any]:
    """The semantic conventions' attributes for a `send`, `receive` or `process` on Kafka."""
    attributes: dict[str, Any] = {
        MESSAGING_SYSTEM: "kafka",
        MESSAGING_OPERATION_NAME: operation,
        MESSAGING_OPERATION_TYPE: "send" if operation == "publish" else operation,
        MESSAGING_DESTINATION_NAME: str(topic),
    }
    if partition is not None:
        attributes[MESSAGING_DESTINATION_PARTITION_ID] = str(partition)
    if offset is not None:
        attributes[MESSAGING_KAFKA_OFFSET] = offset
    return attributes


@lru_cache(256)
def http_request(method: str, url: str) -> Mapping[str, Any]:
    """The semantic conventions' attributes for a request that we send. `url` must have no query."""
    parts = urlsplit(url)
    return {
        HTTP_REQUEST_METHOD: method,
        SERVER_ADDRESS: parts.hostname or "",
        SERVER_PORT: parts.port or (443 if parts.scheme == "https" else 80),
        URL_FULL: url,
        URL_TEMPLATE: parts.path,
    }
