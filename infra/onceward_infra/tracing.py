"""Spans, their attribute names, and the W3C `traceparent` that carries a trace through Kafka and the journal.

Between two headers, a `tracestate` travels in the same string as its `traceparent`, after a space.
"""

import re
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import TracebackType
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode, TraceFlags, TraceState

SIGNAL_ID = "onceward.signal_id"
ACCOUNT = "onceward.account"
SYMBOL = "onceward.symbol"
CLIENT_ORDER_ID = "onceward.client_order_id"
LEG = "onceward.leg"
OUTCOME = "onceward.outcome"
REASON = "onceward.reason"
DIFFERENCES = "onceward.differences"

MAX_TRACESTATE = 512
"""Characters. The standard lets a longer one be dropped."""

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?")
_tracer = trace.get_tracer("onceward")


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
        linked = [Link(remote) for link in links if (remote := _parse(link))]
        start_ns = time.time_ns() - ago_ms * 1_000_000 if ago_ms else None
        self._span = _tracer.start_span(name, _context_of(parent), kind, attributes, linked, start_ns)

    def __enter__(self) -> Span:
        self._token = context.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if kind and issubclass(kind, Exception):
            mark_failed(self._span, kind.__name__)
        context.detach(self._token)
        self._span.end()


def traceparent() -> str | None:
    """That of the current span."""
    current = trace.get_current_span().get_span_context()
    if not current.is_valid:
        return None
    parent = f"00-{current.trace_id:032x}-{current.span_id:016x}-{current.trace_flags:02x}"
    return f"{parent} {current.trace_state.to_header()}" if current.trace_state else parent


def with_tracestate(traceparent: str | None, tracestate: str | None) -> str | None:
    if traceparent and tracestate and len(tracestate) <= MAX_TRACESTATE:
        return f"{traceparent.strip()} {tracestate}"
    return traceparent


def w3c_headers(traceparent: str | None) -> dict[str, str]:
    parts = (traceparent or "").strip().split(" ", 1)
    return {name: value for name, value in zip(("traceparent", "tracestate"), parts, strict=False) if value}


def trace_id_of(traceparent: str | None) -> str | None:
    found = _match(traceparent)
    return found[1] if found else None


def mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def messaging(operation: str, topic: str, partition: int | None = None, offset: int | None = None) -> dict[str, Any]:
    """The semantic conventions' attributes for a `send`, `receive` or `process` on Kafka."""
    attributes: dict[str, Any] = {
        "messaging.system": "kafka",
        "messaging.operation.name": operation,
        "messaging.operation.type": "send" if operation == "publish" else operation,
        "messaging.destination.name": str(topic),
    }
    if partition is not None:
        attributes["messaging.destination.partition.id"] = str(partition)
    if offset is not None:
        attributes["messaging.kafka.offset"] = offset
    return attributes


@lru_cache(256)
def http_request(method: str, url: str) -> Mapping[str, Any]:
    """The semantic conventions' attributes for a request that we send. `url` must have no query."""
    parts = urlsplit(url)
    return {
        "http.request.method": method,
        "server.address": parts.hostname or "",
        "server.port": parts.port or (443 if parts.scheme == "https" else 80),
        "url.full": url,
        "url.template": parts.path,
    }


@lru_cache(1024)
def _context_of(parent: str | None) -> context.Context | None:
    if parent is None:
        return None
    remote = _parse(parent)
    return trace.set_span_in_context(NonRecordingSpan(remote), context.Context()) if remote else context.Context()


def _parse(traceparent: str) -> SpanContext | None:
    found = _match(traceparent)
    if not found:
        return None
    state = TraceState.from_header([w3c_headers(traceparent).get("tracestate", "")])
    return SpanContext(int(found[1], 16), int(found[2], 16), True, TraceFlags(int(found[3], 16)), state)


def _match(traceparent: str | None) -> re.Match[str] | None:
    return _TRACEPARENT.fullmatch(traceparent.strip().partition(" ")[0].lower()) if traceparent else None
