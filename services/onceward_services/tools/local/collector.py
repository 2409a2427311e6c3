"""An OTLP/HTTP receiver on loopback, which keeps the spans that it is sent."""

import threading
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.semconv.attributes.service_attributes import SERVICE_NAME

from onceward_infra.ports import LOOPBACK

MAX_SPANS = 200_000


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    span_id: str
    parent_id: str | None
    start_s: float
    end_s: float
    failed: bool
    attributes: dict[str, Any]


class Collector:
    """Serves from a thread while it is entered."""

    def __init__(self) -> None:
        self._spans: deque[Span] = deque(maxlen=MAX_SPANS)
        self.keeps = True
        """Otherwise it takes spans and drops them unread, which leaves the processor to what is being measured."""
        collector = self

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector._spans.extend(_spans_in(body) if collector.keeps and self.path == "/v1/traces" else ())
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any, **__: Any) -> None:
                pass

        self._server = _Server((LOOPBACK, 0), Receiver)
        self.url = f"http://{LOOPBACK}:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def spans(self, trace_id: str | None = None) -> list[Span]:
        """All, or one trace's, earliest first."""
        wanted = [span for span in self._spans.copy() if trace_id in (None, span.trace_id)]
        return sorted(wanted, key=lambda span: span.start_s)


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_: Any) -> None:
        """A service that is killed in mid-request is no news."""


def _spans_in(body: bytes) -> list[Span]:
    return [
        Span(
            service=_values(batch.resource.attributes)[SERVICE_NAME],
            name=span.name,
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex() or None,
            start_s=span.start_time_unix_nano / 1e9,
            end_s=span.end_time_unix_nano / 1e9,
            failed=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
            attributes=_values(span.attributes),
        )
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in batch.scope_spans
        for span in scope.spans
    ]


def _values(attributes: Any) -> dict[str, Any]:
    return {pair.key: getattr(pair.value, kind) for pair in attributes if (kind := pair.value.WhichOneof("value"))}
