"""A service's `/metrics`, `/healthz` and `/readyz`. Threads serve them, so that a wedged event loop can be reported."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation, set_meter_provider
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from onceward_infra import metrics
from onceward_infra.errors import Refusal
from onceward_infra.health import HEALTH
from onceward_infra.settings import Http
from onceward_infra.telemetry import briefly, exports, otlp_exporter, resource
from onceward_schemas.result import Status

logger = logging.getLogger(__name__)

PORTS_TRIED = 64
MAX_CONNECTIONS = 32
PROBES = {"/healthz": HEALTH.why_unhealthy, "/readyz": HEALTH.why_unready}
TELL_PORT = "ONCEWARD_TELL_METRICS_PORT"
"""While this variable is set, a service prints `PORT_LINE` and its port, for its parent to read."""
PORT_LINE = "Metrics are on port "


class Pages(NamedTuple):
    metrics: Callable[[], bytes]
    probes: Mapping[str, Callable[[], str | None]]
    """By path: why it fails, if it does."""


@contextmanager
def monitoring(service: str, http: Http) -> Iterator[None]:
    """Enter once, for the life of the process."""
    provider = MeterProvider(_readers(), resource(service), AlwaysOffExemplarFilter(), shutdown_on_exit=False)
    set_meter_provider(provider)
    _declare(service)
    port = _serve(http, Pages(generate_latest, PROBES)).server_address[1]
    logger.info("Serving metrics and health", extra={"host": http.host, "port": port})
    if TELL_PORT in os.environ:
        print(f"{PORT_LINE}{port}", flush=True)
    try:
        yield
    finally:
        briefly(provider.shutdown)


@contextmanager
def serving(http: Http, pages: Pages) -> Iterator[int]:
    """Yields the port."""
    with _serve(http, pages) as server:
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def _serve(http: Http, pages: Pages) -> "_Server":
    server = _listen(http, pages)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def _readers() -> list[MetricReader]:
    readers: list[MetricReader] = [PrometheusMetricReader(scope_info_enabled=False)]
    if exports("METRICS"):
        try:
            readers.append(PeriodicExportingMetricReader(otlp_exporter("METRICS")))
        except ValueError as error:
            raise Refusal(f"An OTEL_* variable cannot be used: {error}") from error
    return readers


def _declare(service: str) -> None:
    def observe(objection: Callable[[], str | None], _: CallbackOptions) -> list[Observation]:
        return [Observation(int(objection() is None), {"service": service})]

    for name, path in (("healthy", "/healthz"), ("ready", "/readyz")):
        metrics.meter.create_observable_gauge(
            f"onceward.{name}", [partial(observe, PROBES[path])], description=f"1 while {path} passes."
        )
    # Prometheus sees no increase in a counter that first shows up at 1.
    metrics.DEAD_LETTERS.add(0)
    metrics.DROPPED_LOG_LINES.add(0)
    metrics.CONFIG_REFUSED.set(0)
    for status in Status:
        metrics.RESULTS.add(0, {"status": status.value})
    for reason in ("forbidden", "members_skipped", "unavailable", "bad_value") if service == "gateway" else ():
        metrics.GATEWAY_REFUSALS.add(0, {"reason": reason})
    for outcome in ("delivered", "failed"):
        metrics.PAGES.add(0, {"outcome": outcome})


def _listen(http: Http, pages: Pages) -> "_Server":
    """Services on one machine share a config, so each takes the first free port from `metrics_port` up."""
    first, cause = http.metrics_port, None
    for port in range(first, min(first + PORTS_TRIED, 65_536)) if first else [0]:
        try:
            if port == 0 or port != http.port:
                return _Server(http.host, port, pages)
        except OSError as error:
            cause = error.strerror
            if error.errno != errno.EADDRINUSE:
                break
    raise Refusal(f"Cannot serve metrics on {http.host}, port {first}: {cause}. Change http.host or http.metrics_port.")


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, host: str, port: int, pages: Pages) -> None:
        self.pages = pages
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._connections: list[Any] = []

    def process_request(self, request: Any, client_address: Any) -> None:
        """Each takes a thread and a descriptor of the service's. The oldest gives way, since a probe is quick."""
        self._connections = [each for each in self._connections if each.fileno() >= 0] + [request]
        if len(self._connections) > MAX_CONNECTIONS:
            with suppress(OSError):
                self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def handle_error(self, *_: Any) -> None:
        logger.debug("A request for metrics or health failed", exc_info=True)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5
    _collecting = threading.Lock()  # Two scrapes at once would take each other's samples.

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        pages = self.server.pages
        if path == "/metrics":
            with self._collecting:
                body = pages.metrics()
            self._reply(200, body, CONTENT_TYPE_PLAIN_0_0_4)
        elif path in pages.probes:
            objection = pages.probes[path]()
            self._reply(503 if objection else 200, f"{objection or 'ok'}\n".encode())
        else:
            self._reply(404, b"There are /metrics, /healthz and /readyz.\n")

    def _reply(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any, **__: Any) -> None:
        pass
