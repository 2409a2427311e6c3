"""`onceward certify`, beside running services."""

import asyncio
import json
import signal
from asyncio.subprocess import PIPE

import pytest

from onceward_services.paper.faults import Rule
from tests.e2e.test_commands import ENV, ONCEWARD
from tests.services.operations.certify.replay import faults_in


async def start(rig, command, account, *options):
    arguments = [command, "--config", rig.stack.config, "--account", account, *options]
    return await asyncio.create_subprocess_exec(*ONCEWARD, *arguments, stdout=PIPE, stderr=PIPE, env=ENV)


async def finish(process):
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


@pytest.mark.account(venue="okx")
async def test_it_needs_a_halt_passes_and_ends_flat_after_repeated_signals(rig, account, tmp_path):
    await rig.result(await rig.send(account), status="protected")
    status, _, err = await finish(await start(rig, "certify", account))
    assert status == 2 and "onceward halt" in err
    await finish(await start(rig, "halt", account))

    status, out, err = await finish(await start(rig, "certify", account, "--save", tmp_path / "run.jsonl"))
    assert (status, "10 held, 0 failed, 0 not tried." in out) == (0, True), out + err
    assert "It sends up to 50 orders on ETH/USDT:USDT" in err
    assert await asyncio.to_thread(faults_in, (tmp_path / "run.jsonl").read_bytes()) == []

    # The reply to a close is held back, so that each signal finds the run with work to do.
    await rig.paper.inject(Rule(account=account, operation="close", hold=True, name=account))
    closes = len((await rig.paper.account(account)).closes())
    process = await start(rig, "certify", account, "--json")
    await rig.paper.wait_for(account, lambda ledger: len(ledger.closes()) > closes)
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
        process.send_signal(number)
        while b"ndoing the run's orders" not in (line := await process.stderr.readline()):
            assert line
    await rig.paper.release(account)
    status, out, _ = await finish(process)
    assert (status, json.loads(out)["left"]) == (130, [])

    ledger = await rig.paper.account(account)
    assert (ledger.position("ETHUSDT"), ledger.open_orders("ETHUSDT")) == (0, [])
    assert [stop.quantity for stop in ledger.open_stops("BTCUSDT")] == [ledger.position("BTCUSDT")]
