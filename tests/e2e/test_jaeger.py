"""Runs only when ONCEWARD_JAEGER names a Jaeger v2 binary. CONTRIBUTING.md says how to build one."""

import json
import os
import subprocess

import aiohttp
import pytest

from onceward_infra.ports import LOOPBACK, free_port, is_free
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.scenario import Trader

BINARY = os.environ.get("ONCEWARD_JAEGER")
STORY = [
    *("process signals", "process orders", "entry unanswered", "result unknown"),
    *("interrupted by owner_changed", "process corrections", "place stop", "result protected"),
]


@pytest.fixture
def jaeger(tmp_path):
    """The ports of OTLP and of the query API."""
    otlp, query, unused = (free_port() for _ in range(3))
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": f"{LOOPBACK}:{otlp}"}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "memory"}},
        "extensions": {
            "jaeger_storage": {"backends": {"memory": {"memory": {"max_traces": 10_000}}}},
            "jaeger_query": {
                "storage": {"traces": "memory"},
                "http": {"endpoint": f"{LOOPBACK}:{query}"},
                "grpc": {"endpoint": f"{LOOPBACK}:{unused}"},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    (tmp_path / "jaeger.yaml").write_text(json.dumps(config))
    with subprocess.Popen([BINARY, "--config", tmp_path / "jaeger.yaml"]) as process:
        yield otlp, query
        process.kill()


@pytest.mark.skipif(not BINARY, reason="ONCEWARD_JAEGER does not name a Jaeger binary")
async def test_a_lost_reply_across_a_restart_is_one_whole_trace(jaeger, private_rig):
    otlp, query = jaeger
    rig = await private_rig(services=(), policy={"protect_within_s": 50, "request_timeout_s": 50})
    await rig.until(lambda: not is_free(otlp) and not is_free(query))
    rig.stack.collector.url = f"http://{LOOPBACK}:{otlp}"
    await rig.stack.start(*PIPELINE)
    trader = Trader(rig, "main")

    async def trace_where(path, condition):
        async def ask():
            async with aiohttp.request("GET", f"http://{LOOPBACK}:{query}/api/{path}") as reply:
                return next(filter(condition, (await reply.json(content_type=None))["data"] or ()), None)

        return await rig.until(ask)

    await trader.blindfold()
    await trader.fault("entry", hold=True)
    sent = await trader.send()
    await trace_where(f"traces/{sent.trace_id}", lambda trace: is_whole(trace, STORY[:5]))
    rig.stack.kill("placement")
    await rig.stack.start("placement")
    await rig.paper.clear()
    await trader.result(sent, "protected")
    trace = await trace_where(f"traces/{sent.trace_id}", lambda trace: is_whole(trace, STORY))

    spans = sorted(trace["spans"], key=lambda span: span["startTime"])
    first = {span["operationName"]: span for span in reversed(spans)}
    # "entry unanswered" is backdated to its intent, by a clock of whole milliseconds.
    ends = {name: span["startTime"] + span["duration"] * (name == "entry unanswered") for name, span in first.items()}
    assert sorted(STORY, key=ends.get) == STORY
    processes = {(p["serviceName"], tags(p)["service.instance.id"]) for p in trace["processes"].values()}
    assert sorted(name for name, _ in processes) == [f"onceward-{name}" for name in sorted([*PIPELINE, "placement"])]
    assert tags(first["entry unanswered"])["error"] is True
    assert "error" not in tags(first["place stop"])

    for service, name in (("placement", "outage"), ("reconciler", "resync")):
        await trace_where(
            f"traces?service=onceward-{service}&operation={name}",
            lambda other: any(link["traceID"] == sent.trace_id for s in other["spans"] for link in s["references"]),
        )


def is_whole(trace, names):
    """It has these spans, and no orphan. The first span's parent is the sender's, and this test exports none."""
    by_id = {span["spanID"]: span["operationName"] for span in trace["spans"]}
    orphans = [span["operationName"] for span in trace["spans"] if parent_of(span) not in by_id]
    return set(by_id.values()) >= set(names) and orphans == ["process signals"]


def tags(of):
    return {tag["key"]: tag["value"] for tag in of["tags"]}


def parent_of(span):
    own = (link for link in span["references"] if link["traceID"] == span["traceID"])
    return next((link["spanID"] for link in own if link["refType"] == "CHILD_OF"), None)
