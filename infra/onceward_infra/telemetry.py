"""A process's trace exporter and its JSON log."""

import atexit
import json
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import import_module
from typing import Any, Literal

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.semconv.attributes.service_attributes import SERVICE_INSTANCE_ID, SERVICE_NAME

from onceward_infra.errors import Refusal
from onceward_infra.log_queue import LogQueue

BATCH_DELAY_MS = 200
QUEUED_SPANS = 16_384
FLUSH_TIMEOUT_S = 1
REPEAT_AFTER_S = 60
PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
EXPORTERS = {"TRACES": ("trace_exporter", "OTLPSpanExporter"), "METRICS": ("metric_exporter", "OTLPMetricExporter")}

# The least that each library may log. ccxt's debug lines hold keys and signed requests.
LIBRARY_LEVELS = {
    "aiokafka": logging.ERROR,
    "asyncio": logging.WARNING,
    "aiohttp.access": logging.WARNING,
    "ccxt": logging.WARNING,
    "faust": logging.ERROR,
    "mode": logging.ERROR,
    "opentelemetry": logging.WARNING,
    "urllib3": logging.ERROR,
}
_RETRYING_LIBRARIES = ("aiokafka", "opentelemetry")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}
# Not orjson, which refuses some strings and integers that a sender can put in a signal.
_to_json = json.JSONEncoder(default=str, separators=(",", ":")).encode


def start_telemetry(service: str) -> None:
    """Call once, when the process starts."""
    _start_logging(f"onceward-{service}")
    if not isinstance(trace.get_tracer_provider(), TracerProvider):
        trace.set_tracer_provider(_provider(service))
        atexit.register(stop_telemetry)


def stop_telemetry() -> None:
    """Send the last spans, unless the collector makes us wait."""
    atexit.unregister(stop_telemetry)
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        briefly(provider.shutdown)


def briefly(flush: Callable[[], object]) -> None:
    thread = threading.Thread(target=flush, daemon=True)
    thread.start()
    thread.join(FLUSH_TIMEOUT_S)


def resource(service: str) -> Resource:
    instance = f"{socket.gethostname()}:{os.getpid()}"  # as in the journal's `owner` marks
    return Resource.create({SERVICE_NAME: f"onceward-{service}", SERVICE_INSTANCE_ID: instance})


def exports(kind: Literal["TRACES", "METRICS"]) -> bool:
    """Whether the standard variables ask for these by OTLP."""
    env = os.environ.get
    endpoint = env(f"OTEL_EXPORTER_OTLP_{kind}_ENDPOINT") or env("OTEL_EXPORTER_OTLP_ENDPOINT")
    return bool(endpoint) and env(f"OTEL_{kind}_EXPORTER", "").strip().lower() != "none"


def otlp_exporter(kind: Literal["TRACES", "METRICS"]) -> Any:
    """Imported only when it is wanted, since that is slow."""
    env = os.environ.get
    protocol = env(f"OTEL_EXPORTER_OTLP_{kind}_PROTOCOL") or env("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    if (package := PROTOCOLS.get(protocol.strip().lower())) is None:
        raise Refusal(f"The OTLP protocol {protocol!r} is not supported. Use {' or '.join(PROTOCOLS)}.")
    module_name, class_name = EXPORTERS[kind]
    module: Any = import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module_name}")
    if kind == "TRACES":  # An exporter cannot be given an encoder. One that no longer used this name would still work.
        module.encode_spans = import_module("onceward_infra.span_encoding").encode_spans
    return getattr(module, class_name)()


def _provider(service: str) -> TracerProvider:
    provider = TracerProvider(resource=resource(service), shutdown_on_exit=False)
    env = os.environ.get
    if exports("TRACES"):
        try:
            processor = BatchSpanProcessor(
                otlp_exporter("TRACES"),
                schedule_delay_millis=None if env("OTEL_BSP_SCHEDULE_DELAY") else BATCH_DELAY_MS,
                max_queue_size=None if env("OTEL_BSP_MAX_QUEUE_SIZE") else QUEUED_SPANS,
            )
        except ValueError as error:
            raise Refusal(f"An OTEL_* variable cannot be used: {error}") from error
        provider.add_span_processor(processor)
    return provider


def _start_logging(service: str) -> None:
    wanted = os.environ.get("ONCEWARD_LOG_LEVEL", "").strip() or "info"
    level = logging.getLevelNamesMapping().get(wanted.upper())
    if not level:
        raise Refusal(f"ONCEWARD_LOG_LEVEL is {wanted!r}. Use debug, info, warning or error.")
    handler = LogQueue(sys.stderr.fileno())
    handler.setFormatter(JsonLines(service))
    handler.addFilter(NoRepeats())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library, least in LIBRARY_LEVELS.items():
        logging.getLogger(library).setLevel(max(level, least))


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds")[:26] + "Z",
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
        }
        current = trace.get_current_span().get_span_context()
        if current.is_valid:
            line |= {"trace_id": f"{current.trace_id:032x}", "span_id": f"{current.span_id:016x}"}
        line |= {key: value for key, value in vars(record).items() if key not in _NOT_EXTRA}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return _to_json(line)


class NoRepeats(logging.Filter):
    """During an outage these libraries log every retry and every dropped span. Let each line through once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith(_RETRYING_LIBRARIES):
            return True
        if "GroupCoordinatorNotAvailable" in record.getMessage():
            return False  # A new cluster says this while it creates its offsets topic.
        source, now = (record.pathname, record.lineno), time.monotonic()
        if now < self._quiet_until.get(source, 0):
            return False
        self._quiet_until[source] = now + REPEAT_AFTER_S
        return True
