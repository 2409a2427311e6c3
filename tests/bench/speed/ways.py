"""What each way in adds to a signal's time, and how long the commands take to start."""

import asyncio
import sys
import time
from statistics import median
from subprocess import DEVNULL, PIPE

import aiohttp
import orjson
from rich.table import Table

from onceward_services.client import Client
from onceward_services.gateway.presence import find_gateway
from tests.bench.speed.rig import Rig, rigged

ACCOUNTS = 20
TOKEN = "a-token-for-the-benchmark-alone"
APART_S = 0.05


async def ways(broker, count):
    async with rigged(broker, ACCOUNTS) as rig:
        (rig.stack.folder / "token").write_text(TOKEN)
        with rig.stack.config.open("a") as config:
            config.write('\n[sources.bench]\ntoken_file = "token"\ngroups = ["all"]\n')
        began = time.monotonic()
        await rig.up()
        starts = {f"up, until {ACCOUNTS} accounts trade": time.monotonic() - began}
        await rig.play("onceward", Rig.open, group="all")
        rounds = await _each_way(rig, count)
        await rig.judge()
        for command in ("--help", "send --help", "status", "trades", "explain b0"):
            starts[command] = median([await _run(rig, *command.split()) for _ in range(count)])
    entries, commands = Table("Way in", "To the entry (ms)", box=None), Table("Command", "Seconds", box=None)
    for way in dict.fromkeys(trade.case for trade in rounds[0].trades):
        times = (trade.entry_ms for round in rounds for trade in round.trades if trade.case == way)
        entries.add_row(way, f"{median(times):.1f}")
    for command, seconds in starts.items():
        commands.add_row(f"onceward {command}", f"{seconds:.2f}")
    return [entries, commands]


async def _each_way(rig, count):
    """From the call, on a connection that is open. `send` is a new process each time, so it is tried less often."""
    gateway, bearer = find_gateway(rig.stack.settings), {"Authorization": f"Bearer {TOKEN}"}
    async with (
        aiohttp.ClientSession(gateway, headers=bearer, raise_for_status=True) as http,
        Client.from_config(rig.stack.settings) as client,
    ):

        async def post(signal):
            async with http.post("/signals", data=orjson.dumps(signal)) as reply:
                await reply.read()

        async def send(signal):
            await _run(rig, "send", "-", stdin=orjson.dumps(signal))

        async def load(rig, round):
            kept_open = {"Kafka": rig.to_kafka, "HTTP": post, "The client": client.publish}
            for way, publish in [*[*kept_open.items()] * 6, *[("onceward send", send)] * 2]:
                await rig.open(round, case=way, send=publish)
                await asyncio.sleep(APART_S)

        return [await rig.play("onceward", load) for _ in range(count)]


async def _run(rig, *words, stdin=b""):
    """Returns the seconds that it took."""
    began, command = time.monotonic(), [sys.executable, "-P", "-m", "onceward_services.cli", *words]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=DEVNULL, stderr=PIPE, cwd=rig.stack.folder, env=rig.stack.env
    )
    _, errors = await process.communicate(stdin)
    assert process.returncode == 0, f"{words}: {errors.decode()}"
    return time.monotonic() - began
