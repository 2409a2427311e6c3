"""Spans for requests to a venue. A step that is one good request has one span, where two would say the same."""

import time
from types import TracebackType
from typing import Any, Self, cast

from opentelemetry import context, trace
from opentelemetry.semconv._incubating.attributes.url_attributes import URL_TEMPLATE
from opentelemetry.semconv.attributes.http_attributes import HTTP_REQUEST_METHOD, HTTP_RESPONSE_STATUS_CODE
from opentelemetry.trace import SpanKind

from onceward_infra.tracing import http_request, mark_failed, span, tracer

AT_ONCE_NS = 50_000_000
"""A request that starts later than this into its step has waited for something, which its own span shows."""

_STEP = context.create_key("step")


class step(span):
    """A span that takes on the attributes of its request, if it has only one, and that went at once and went well."""

    __slots__ = ("_began_ns", "_is_over", "_only", "_requests")

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, kind=SpanKind.CLIENT, **options)
        self._began_ns, self._requests, self._is_over = time.time_ns(), 0, False
        self._only: request_span | None = None

    def _context(self) -> context.Context:
        return context.set_value(_STEP, self, super()._context())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._is_over = True  # A task that began inside it may go on.
        if self._only:
            self._span.set_attributes(self._only.attributes)
        super().__exit__(kind, error, traceback)

    def note_request(self) -> None:
        self._requests += 1
        if self._only and not self._is_over:
            self._only.write()
            self._only = None

    def stands_for(self, request: "request_span") -> bool:
        is_alone = self._requests == 1 and not self._is_over and request.parent is self._span
        if is_alone and request.began_ns < self._began_ns + AT_ONCE_NS:
            self._only = request
        return self._only is request


class request_span:
    """Around one request, whose `url` has no query. Its span is written once it is known to be needed."""

    __slots__ = ("_ended_ns", "_failure", "_step", "attributes", "began_ns", "parent")

    def __init__(self, method: str, url: str) -> None:
        self.attributes = dict(http_request(method, url))
        self._failure: str | None = None

    def __enter__(self) -> Self:
        self.parent, self.began_ns = trace.get_current_span(), time.time_ns()
        self._step = cast("step | None", context.get_value(_STEP))
        if self._step:
            self._step.note_request()
        return self

    def answered(self, status: int) -> None:
        self.attributes[HTTP_RESPONSE_STATUS_CODE] = status
        if status >= 300:
            self.failed(str(status))

    def failed(self, error_type: str) -> None:
        self._failure = error_type

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        self._ended_ns = time.time_ns()
        if kind and issubclass(kind, Exception):
            self.failed(kind.__name__)
        if kind or self._failure or not (self._step and self._step.stands_for(self)):
            self.write()

    def write(self) -> None:
        name = f"{self.attributes[HTTP_REQUEST_METHOD]} {self.attributes[URL_TEMPLATE]}"
        within = trace.set_span_in_context(self.parent)
        written = tracer.start_span(name, within, SpanKind.CLIENT, self.attributes, start_time=self.began_ns)
        if self._failure:
            mark_failed(written, self._failure)
        written.end(self._ended_ns)
