"""Which spans a request leaves, and that they are encoded as the SDK would."""

import asyncio

import pytest
from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, Status, StatusCode

from onceward_infra import request_spans, tracing
from onceward_infra.request_spans import request_span, step
from onceward_infra.span_encoding import encode_spans
from onceward_infra.tracing import mark_failed, span

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
VENUE = "http://127.0.0.1:1"


@pytest.fixture
def ended(monkeypatch):
    """Gives the spans that have ended. The process's own provider can be set only once, so it is left alone."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(span_limits=SpanLimits(max_span_attributes=8), shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("onceward")
    for module in (tracing, request_spans):
        monkeypatch.setattr(module, "tracer", tracer)
    monkeypatch.setattr(request_spans, "AT_ONCE_NS", 10**12)
    return exporter.get_finished_spans


def ask(path, status=200):
    with request_span("GET", VENUE + path) as request:
        request.answered(status)


def tree(spans):
    """Each span's parent, status of the reply and error, by name."""
    names = {each.context.span_id: each.name for each in spans}
    assert len(set(names.values())) == len(spans)
    return {
        each.name: (
            each.parent and names[each.parent.span_id],
            *map(each.attributes.get, ("http.response.status_code", "error.type")),
        )
        for each in spans
    }


def test_a_step_stands_for_its_one_good_request(ended):
    with step("read position", attributes={tracing.ACCOUNT: "main"}):
        ask("/position")
    [only] = ended()
    assert (only.name, only.kind) == ("read position", SpanKind.CLIENT)
    wanted = {tracing.ACCOUNT: "main", "url.full": f"{VENUE}/position", "http.response.status_code": 200}
    assert wanted.items() <= only.attributes.items()


@pytest.mark.parametrize("statuses", [(200, 200), (503, 200), (200, 400), (429,)])
def test_several_requests_or_a_failed_one_have_spans_of_their_own(ended, statuses):
    with step("read"):
        for number, status in enumerate(statuses):
            ask(f"/{number}", status)
    requests = {f"GET /{n}": ("read", each, None if each == 200 else str(each)) for n, each in enumerate(statuses)}
    assert tree(ended()) == {"read": (None, None, None), **requests}
    times = [time for each in ended()[:-1] for time in (each.start_time, each.end_time)]
    assert times == sorted(times)


def test_a_request_that_had_to_wait_or_has_no_step_has_its_own(ended, monkeypatch):
    with step("outer"), span("sweep"):
        ask("/swept")
    monkeypatch.setattr(request_spans, "AT_ONCE_NS", 0)
    with step("read"):
        ask("/late")
    found = tree(ended())
    assert (found["GET /swept"], found["GET /late"]) == (("sweep", 200, None), ("read", 200, None))


@pytest.mark.parametrize(("error", "named"), [(asyncio.CancelledError, None), (KeyError, "KeyError")])
def test_a_request_that_is_cut_short_has_its_own(ended, error, named):
    with pytest.raises(error), step("read"), request_span("GET", f"{VENUE}/cut"):
        raise error
    assert tree(ended()) == {"read": (None, None, named), "GET /cut": ("read", None, named)}


async def test_a_request_that_outlives_its_step_is_not_lost(ended):
    async def later():
        ask("/later")

    with step("read"):
        ask("/first")
        task = asyncio.create_task(later())
    await task
    assert tree(ended()) == {"read": (None, 200, None), "GET /later": ("read", 200, None)}


def test_spans_are_encoded_as_the_sdk_encodes_them(ended):
    values = ["text", "", "é", 0, 1, True, False, 1.0, -(2**63), 2**70, "\ud800", ["a", "b"], b"bytes"]
    for number, value in enumerate(values):
        kind = [*SpanKind][number % len(SpanKind)]
        with span("remote", parent=PARENT, kind=kind, attributes={"a": value, "b": 2}), span("local") as local:
            mark_failed(local, "timeout")
    with span("root"), span("state", parent=f"{PARENT} vendor=a"), span("linked", parent="", links=[PARENT]):
        pass
    with span("full", attributes=dict.fromkeys("abcdefghij", 1)), span("event") as event, span("said") as said:
        event.add_event("something")
        said.set_status(Status(StatusCode.ERROR, "why"))
    foreign = TracerProvider(shutdown_on_exit=False).get_tracer("library").start_span("foreign")
    foreign.end()

    def flat(request):
        return {
            one.span_id: (each.resource, scope.scope, one)
            for each in request.resource_spans
            for scope in each.scope_spans
            for one in scope.spans
        }

    spans = [*ended(), foreign]
    assert flat(encode_spans(spans)) == flat(trace_encoder.encode_spans(spans))
    assert len(flat(encode_spans(spans))) == len(spans)
    assert not encode_spans([]).resource_spans
