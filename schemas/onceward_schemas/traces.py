"""A trace context as one string, as the journal keeps it: a W3C `traceparent`, and after a space its `tracestate`."""

from functools import lru_cache

from opentelemetry.context import Context
from opentelemetry.trace import format_trace_id, get_current_span
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

MAX_TRACESTATE = 512
"""Characters. The standard lets a longer one be dropped."""

_PROPAGATOR = TraceContextTextMapPropagator()


def with_tracestate(traceparent: str | None, tracestate: str | None) -> str | None:
    if traceparent and tracestate and len(tracestate) <= MAX_TRACESTATE:
        return f"{traceparent.strip()} {tracestate}"
    return traceparent


def w3c_headers(traceparent: str | None) -> dict[str, str]:
    parent, _, state = (traceparent or "").strip().partition(" ")
    return {name: value for name, value in (("traceparent", parent.lower()), ("tracestate", state)) if value}


def traceparent() -> str | None:
    """That of the current span."""
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return " ".join(headers.values()) or None


@lru_cache(1024)
def context_of(traceparent: str) -> Context:
    """An empty one if it is malformed."""
    return _PROPAGATOR.extract(w3c_headers(traceparent), Context())


def trace_id_of(traceparent: str | None) -> str | None:
    remote = get_current_span(context_of(traceparent or "")).get_span_context()
    return format_trace_id(remote.trace_id) if remote.is_valid else None
