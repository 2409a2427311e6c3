"""Telemetry is set up once for a process, so each test runs one."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import (
    TraceServiceServicer,
    add_TraceServiceServicer_to_server,
)

from onceward_infra.kafka.clients import trace_headers, traceparent_in
from onceward_schemas.traces import trace_id_of

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"
IMPORTS = f"""
import decimal, logging
from onceward_infra.telemetry import start_telemetry
from onceward_infra.tracing import *
from onceward_schemas.traces import *
PARENT = {PARENT!r}
"""


def run(code, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "ONCEWARD_"))}
    done = subprocess.run([sys.executable, "-c", IMPORTS + code], env=env | variables, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return [json.loads(line) for line in done.stderr.splitlines()]


@pytest.fixture
def collector():
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def test_spans_are_exported_in_their_trace_without_exception_text(collector):
    endpoint, bodies = collector
    code = """
start_telemetry("placement")
try:
    with span("place", parent=PARENT, attributes={ACCOUNT: "main"}):
        with span("fresh", parent="garbage", links=[PARENT, "garbage"]): pass
        with span("call"): raise TimeoutError("signature=abc")
except TimeoutError: pass
"""
    assert run(code, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) == []
    resources = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
    spans = {span.name: span for each in resources for scope in each.scope_spans for span in scope.spans}
    assert "onceward-placement" in [item.value.string_value for item in resources[0].resource.attributes]
    assert spans["place"].trace_id.hex() == spans["call"].trace_id.hex() == TRACE != spans["fresh"].trace_id.hex()
    assert spans["call"].parent_span_id == spans["place"].span_id
    assert [link.trace_id.hex() for link in spans["fresh"].links] == [TRACE]
    assert [(a.key, a.value.string_value) for a in spans["call"].attributes] == [("error.type", "TimeoutError")]
    assert b"signature" not in b"".join(bodies)


def test_log_lines_are_json_with_a_trace_even_without_an_exporter():
    code = """
start_telemetry("dedup")
logging.getLogger("ccxt.base.exchange").debug("a signed request")
with span("work"):
    logging.getLogger("onceward").debug("two\\nlines", extra={"signal_id": "a", "size": decimal.Decimal("0.05")})
logging.getLogger("onceward").info("odd \\ud800", extra={"huge": 2**70})
"""
    line, odd = run(code, ONCEWARD_LOG_LEVEL="debug")
    wanted = {"level": "debug", "service": "onceward-dedup", "message": "two\nlines", "signal_id": "a", "size": "0.05"}
    assert wanted.items() <= line.items()
    assert (len(line["trace_id"]), len(line["span_id"]), line["time"][-1]) == (32, 16, "Z")
    assert odd["huge"] == 2**70


def test_a_collector_that_hangs_neither_floods_the_log_nor_holds_the_exit():
    code = 'start_telemetry("dedup")\nfor _ in range(3000):\n    with span("work"): pass'
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lines = run(
            code,
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}",
            OTEL_EXPORTER_OTLP_TIMEOUT="600000",
            OTEL_BSP_MAX_QUEUE_SIZE="512",
        )
    assert [line["message"] for line in lines] == ["Queue full, dropping Span."]


def test_a_trace_is_passed_on_without_telemetry():
    assert (
        run('with span("a"): assert not traceparent()\nwith span("b", parent=PARENT): assert traceparent() == PARENT')
        == []
    )


@pytest.mark.parametrize("bad", [None, "", "garbage", PARENT[:-1], PARENT.replace(TRACE, "0" * 32), "ff" + PARENT[2:]])
def test_a_malformed_traceparent_has_no_trace_id(bad):
    assert (trace_id_of(bad), trace_id_of(PARENT)) == (None, TRACE)


def test_a_log_that_is_not_read_drops_lines_and_says_how_many():
    code = "start_telemetry('x')\nfor n in range(60_000): logging.info(n)\nprint('done', flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", IMPORTS + code], **pipes) as process:
        assert process.stdout.readline() == b"done\n"
        messages = []
        while not messages or "dropped" not in messages[-1]:
            messages.append(json.loads(process.stderr.readline())["message"])
        process.communicate(b"\n")
    assert len(messages) - 1 + int(messages[-1].split()[0]) == 60_000


def test_spans_go_out_by_grpc_when_the_standard_variable_says_so():
    received = []

    class Collector(TraceServiceServicer):
        def Export(self, request, _):
            received.extend(span for each in request.resource_spans for span in each.scope_spans[0].spans)
            return ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    add_TraceServiceServicer_to_server(Collector(), server)
    address = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    code = """
from opentelemetry import trace
start_telemetry('x')
with span('one', parent=with_tracestate(PARENT, 'vendor=a, other=b')):
    logging.info(w3c_headers(traceparent())['tracestate'])
trace.get_tracer_provider().force_flush()
"""
    [line] = run(
        code, OTEL_EXPORTER_OTLP_PROTOCOL="grpc", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=address, no_proxy="127.0.0.1"
    )
    server.stop(0)
    assert (line["message"], [span.trace_id.hex() for span in received]) == ("vendor=a,other=b", [TRACE])


def test_a_tracestate_passes_through_kafkas_headers():
    headers = [("traceparent", PARENT.encode()), ("tracestate", b"vendor=a, other=b")]
    assert (trace_headers(traceparent_in(headers)), trace_id_of(traceparent_in(headers))) == (headers, TRACE)


@pytest.mark.parametrize("last", ["logging.warning('last')", "logging.info('last'); logging.root.handlers[0].flush()"])
def test_a_warning_or_a_flush_does_not_wait_for_more_lines(last):
    gathering = "import onceward_infra.log_queue as queue\nqueue.GATHER_S = 600\nstart_telemetry('x')\n"
    code = gathering + f"logging.info('first'); input()\nlogging.info('second'); {last}; input()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", IMPORTS + code], **pipes) as process:
        messages = [json.loads(process.stderr.readline())["message"]]
        process.stdin.write(b"\n")
        messages += [json.loads(process.stderr.readline())["message"] for _ in range(2)]
        process.communicate(b"\n")
    assert messages == ["first", "second", "last"]
