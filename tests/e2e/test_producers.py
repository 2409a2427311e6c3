"""Signals from producers that know nothing of onceward, and the trace and the logs that follow them."""

import asyncio
import json
import secrets
import subprocess

import pytest
from confluent_kafka import Producer

from onceward_infra.kafka.clients import topic_name
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from tests.e2e.scenario import Trader, scenario, sent_together

SERVICES = {"onceward-dedup", "onceward-placement", "onceward-reconciler"}


def signals_of(rig):
    settings = rig.stack.settings
    return settings.kafka.bootstrap_servers, topic_name(settings, Topic.SIGNALS)


def kcat(rig, value, *options):
    servers, topic = signals_of(rig)
    subprocess.run(["kcat", "-P", "-b", servers, "-t", topic, *options], input=value, check=True, timeout=60)


@scenario()
async def test_a_signal_behind_bad_records_is_traded(trader):
    def written(**changes):
        return to_json(trader.signal(**changes))

    bad = [
        (b"\xff\xfe garbage", "not_json"),
        (None, "empty"),
        (written(amount=["1"]), "bad_value"),
        (written(amount="NaN"), "bad_value"),
        (written(amount=-1), "bad_value"),
        (written(stoploss="95"), "unknown_field"),
        (written(account="nobody"), "unknown_account"),
        (written(meta={"padding": "x" * 70_000}), "too_large"),
    ]
    servers, topic = signals_of(trader.rig)
    offsets = []

    def publish():
        aborting = Producer({"bootstrap.servers": servers, "transactional.id": secrets.token_hex(8)})
        aborting.init_transactions(60)
        aborting.begin_transaction()
        aborting.produce(topic, written(amount="7"), partition=0)
        assert aborting.flush(60) == 0
        aborting.abort_transaction(60)
        producer = Producer({"bootstrap.servers": servers})
        for value in [*(value for value, _ in bad), written(id="behind-bad-records")]:
            producer.produce(topic, value, partition=0, on_delivery=lambda _, record: offsets.append(record.offset()))
        assert producer.flush(60) == 0

    async def causes():
        letters = {letter.offset: letter.reason for letter in await trader.rig.dead_letters() if letter.partition == 0}
        return letters.keys() >= set(offsets[:-1]) and [letters[offset] for offset in offsets[:-1]]

    await asyncio.to_thread(publish)
    await trader.rig.result("behind-bad-records", status="protected")
    assert await trader.rig.until(causes) == [reason for _, reason in bad]
    assert sent_together(await trader.holds(1, stops=[(1, 95)])) == ["entry", "stop"]


@scenario(dedup_window_s=0)
async def test_an_id_trades_once_whatever_comes_under_it(trader):
    signal = trader.signal()
    first = await trader.result(await trader.rig.client.publish(signal), "protected")
    repost = await trader.result(await trader.rig.client.publish(signal), "protected")
    assert repost.client_order_id == first.client_order_id

    reused = await trader.rig.client.publish(signal | {"amount": "2"})
    letter = await anext(reused.answers())
    assert (letter.reason, letter.signal_id) == ("id_reused", signal["id"])

    await trader.close()
    await trader.result(await trader.rig.client.publish(signal), "closed")
    assert [order.quantity for order in (await trader.flat()).entries()] == [1]


@scenario()
async def test_the_same_trade_under_a_new_id_is_a_duplicate(trader):
    first, second = await trader.rig.client.publish_all([trader.signal(), trader.signal(symbol="SOL/USDT:USDT")])
    await trader.result(first, "protected")
    assert first.signal.id in (await trader.result(second, "duplicate")).detail
    assert sent_together(await trader.holds(1, stops=[(1, 95)])) == ["entry", "stop"]


@pytest.mark.account(venue="binanceusdm")
async def test_one_trace_runs_from_kcat_through_every_service_and_its_logs(rig, account):
    trader, trace_id, publisher = Trader(rig, account), secrets.token_hex(16), secrets.token_hex(8)
    await trader.fault("entry", reply="drop")
    signal = trader.signal(take_profit="110")
    await asyncio.to_thread(kcat, rig, to_json(signal), "-H", f"traceparent=00-{trace_id}-{publisher}-01")
    await rig.result(signal["id"], status="protected")
    await trader.holds(1, stops=[(1, 95)], targets=[(1, 110)])
    assert {result.trace_id for result in await rig.results(signal["id"])} == {trace_id}

    def path_to_the_target():
        spans = {span.span_id: span for span in rig.stack.collector.spans(trace_id)}
        path = [span for span in spans.values() if span.name == "place target"][:1]
        while path and path[0].parent_id in spans:
            path.insert(0, spans[path[0].parent_id])
        return path and path[0].parent_id == publisher and path

    assert {span.service for span in await rig.until(path_to_the_target)} == SERVICES
    spans = rig.stack.collector.spans(trace_id)
    assert [span.failed for span in spans if span.name == "POST /fapi/v1/order"] == [True]

    logs = "".join(child.log.read_text() for child in rig.stack.running("dedup", "placement", "reconciler"))
    lines = [json.loads(line) for line in logs.splitlines(keepends=True) if line.endswith("\n")]
    about_it = [line for line in lines if line.get("signal_id") == signal["id"]]
    assert {line.get("trace_id") for line in about_it} == {trace_id}
    assert "onceward-placement" in {line["service"] for line in about_it}
    for secret in (f"paper-{account}", "signature="):
        assert secret not in logs + repr(spans)
