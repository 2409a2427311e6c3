"""Signals over HTTP, from the gateway's process to the venue's ledger."""

import asyncio
import json
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import aiohttp
import jsonschema
import yaml

from onceward_infra.broker import Broker
from onceward_infra.ports import free_port
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.gateway.presence import find_gateway
from onceward_services.gateway.tradingview import POSITION_FIELDS

ROOT = Path(__file__).parents[2]
TOKEN = "correct-horse-battery-staple"
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


async def start_gateway(rig):
    (rig.stack.folder / "token").write_text(TOKEN)
    with rig.stack.config.open("a") as config:
        config.write('\n[sources.tv]\ntoken_file = "token"\naccounts = ["main"]\n')
    await rig.stack.start("gateway")
    address = find_gateway(rig.stack.settings)

    async def post(path, body, headers=None):
        async with aiohttp.request("POST", address + path, data=body, headers=headers) as response:
            return response.status, await response.json()

    return post


def alert(move):
    """The manual's message, filled in as TradingView would. aiohttp sends text as text/plain."""
    message = re.search(r'```json\n(\{"token".*?)```', (ROOT / "docs/guides/sending.md").read_text(), re.S)[1]
    filled = {f"strategy.{name}": value for name, value in zip(POSITION_FIELDS, move.split(), strict=True)}
    filled |= {"timenow": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", "ticker": "ETHUSDT.P", "strategy.order.id": "Long"}
    return re.sub(r"\{\{(.*?)\}\}", lambda found: filled[found[1]], message).replace("YOUR-TOKEN", TOKEN)


async def test_signals_and_alerts_trade_once_and_refusals_reach_no_topic(private_rig):
    rig = await private_rig({"main": {}, "theirs": {}})
    post = await start_gateway(rig)

    assert (await post("/signals", to_json(rig.signal("main"))))[0] == 401
    assert (await post("/signals", to_json(rig.signal("theirs")), BEARER))[0] == 403
    assert (await post("/signals", to_json(rig.signal("main", meta={"a": " " * 70_000})), BEARER))[0] == 413
    assert (await post("/signals", "[" * 50_000, BEARER))[0] == 422
    assert (await post("/tradingview/tv", alert("flat 0 long 1").replace(TOKEN, "wrong")))[0] == 401
    assert not await rig.records(Topic.SIGNALS)

    for move, status, held in [
        ("flat 0 long 1", "protected", 1),
        ("long 1 long 3", "protected", 3),
        ("long 3 long 2", "closed", 2),
        ("long 2 short 1", "protected", -1),
        ("short 1 flat 0", "closed", 0),
    ]:
        body = alert(move)
        (_, first), (_, again) = await post("/tradingview/tv", body), await post("/tradingview/tv", body)
        assert first["signal_id"] == again["signal_id"]
        await rig.result(first["signal_id"], status=status)
        fills = (await rig.paper.account("main")).fills
        assert sum(fill.quantity * (1 if fill.side.lower() == "buy" else -1) for fill in fills) == Decimal(held)

    traced = BEARER | {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
    status, receipt = await post("/signals", to_json(rig.signal("main")), traced)
    api = yaml.safe_load((ROOT / "schemas/openapi.yaml").read_text())
    jsonschema.validate(receipt, api["components"]["schemas"]["Receipt"])
    result = await rig.result(receipt["signal_id"], status="protected")
    assert (status, receipt["trace_id"], result.trace_id) == (202, TRACE_ID, TRACE_ID)
    assert len((await rig.paper.account("main")).entries()) == 4

    await rig.stack.stop("gateway")
    spans = [span for span in rig.stack.collector.spans() if span.service == "onceward-gateway"]
    logs = [child.log.read_text() for child in rig.stack.children]
    assert spans and TOKEN not in str([spans, logs, [await rig.records(topic) for topic in Topic]])


async def test_the_answer_is_503_while_kafka_is_down(private_rig, tmp_path):
    broker = Broker(free_port(), tmp_path)
    await asyncio.to_thread(broker.start)
    try:
        rig = await private_rig(services=(), bootstrap_servers=broker.address)
        post, body = await start_gateway(rig), alert("flat 0 long 1")
        broker.kill()
        assert (await post("/tradingview/tv", body))[0] == 503
        await asyncio.to_thread(broker.start)

        async def accepted():
            return (await post("/tradingview/tv", body))[0] == 202

        await rig.until(accepted)
        assert json.loads((await rig.records(Topic.SIGNALS))[0].value)["side"] == "long"
    finally:
        broker.kill()
