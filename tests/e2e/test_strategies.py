"""Strategies, follow-ups and adoption, through each way in."""

import json
import subprocess
from decimal import Decimal

import pytest

from onceward_schemas.message import to_json
from onceward_services.client import stamped
from tests.e2e.test_commands import ENTRY, ENV, ONCEWARD, send
from tests.e2e.test_ingress import BEARER, alert, start_gateway

ETH = {"symbol": "ETHUSDT", "side": "long"}
FOLLOW_UPS = [
    ("o1", {"amount": 2, "trailing_stop": "5%", "leverage": 4}, "protected"),
    ("o2", {"amount": 1, "price": 2500, "stop_loss": "2%", "allow_repeat": "true"}, "resting"),
    ("c1", {"action": "cancel", "lot": "o2"}, "cancelled"),
    ("m1", {"action": "move_target", "take_profit": "9%"}, "protected"),
    ("m2", {"action": "move_stop", "stop_loss": "4%"}, "protected"),
    ("c2", {"action": "close", "lot": "o1", "amount": "0.5"}, "closed"),
]


def run(rig, *arguments):
    command = [*ONCEWARD, *arguments, "--config", rig.stack.config]
    return subprocess.run(command, capture_output=True, text=True, env=ENV, check=False)


async def test_every_follow_up_works_from_the_client_over_http_and_from_send(private_rig):
    rig = await private_rig({"main": {}, "client": {}, "shell": {}})
    post = await start_gateway(rig)

    async def over_http(fields):
        assert (await post("/signals", to_json(stamped(fields)), BEARER))[0] == 202

    async def from_the_client(fields):
        await rig.client.publish(**fields)

    async def from_send(fields):
        options = [f"--{name.replace('_', '-')}={value}".removesuffix("=true") for name, value in fields.items()]
        assert send(rig.stack.config, *options, "--wait")[0] == 0

    for account, publish in {"main": over_http, "client": from_the_client, "shell": from_send}.items():
        for name, fields, status in FOLLOW_UPS:
            lot = {"lot": f"{account}-{fields['lot']}"} if "lot" in fields else {}
            await publish(ETH | fields | lot | {"id": f"{account}-{name}", "account": account, "strategy": "trend"})
            assert (await rig.result(f"{account}-{name}", status=status)).strategy == "trend"
        ledger = await rig.paper.account(account)
        assert (ledger.position("ETHUSDT"), len(ledger.requests_for("configure"))) == (Decimal("1.5"), 1)
    assert "trend" in run(rig, "status").stdout and "trailing stop" in run(rig, "status").stdout

    # An exit overtakes its entry.
    exit, entry = alert("long 1 flat 0"), alert("flat 0 long 1")
    stamp = json.loads(exit)["created_at"]
    for body, reason in ((exit, "nothing_to_close"), (entry, "superseded")):
        fields = json.loads(body) | {"created_at": stamp, "symbol": "SOLUSDT"}
        receipt = (await post("/tradingview/tv", json.dumps(fields)))[1]
        assert (await rig.result(receipt["signal_id"], status="denied")).reason == reason
    assert (await rig.paper.account("main")).position("SOLUSDT") == 0


@pytest.mark.account(groups=["some-flat"])
@pytest.mark.account(groups=["some-flat"])
async def test_a_groups_close_succeeds_when_some_members_were_already_flat(rig, accounts):
    assert send(rig.stack.config, "--account", accounts[0], *ENTRY, "--wait")[0] == 0
    status, answers, _ = send(rig.stack.config, "--group", "some-flat", "--action", "close", *ENTRY[:4], "--wait")
    assert (status, {answer["status"] for answer in answers}) == (0, {"closed", "denied"})


async def test_adopt_gives_the_owners_position_a_stop_and_sends_no_entry(rig, account):
    position = ["adopt", "--account", account, "--symbol", "ethusdt", "--side", "long", "--stop-loss", "5%"]
    refused = run(rig, *position)
    assert (refused.returncode, "holds no long" in refused.stderr) == (2, True)
    await rig.paper.manual_order(account, "ETHUSDT", "buy", 3)
    adopted = run(rig, *position, "--amount", "2", "--json")
    result = json.loads(adopted.stdout)["result"]
    assert (adopted.returncode, result["status"], result["strategy"]) == (0, "protected", "adopted")
    ledger = await rig.paper.account(account)
    assert ([stop.quantity for stop in ledger.open_stops()], ledger.requests_for("entry")) == ([2], [])
    assert "is now the lot" in run(rig, "explain", result["signal_id"]).stdout
