"""1,000 accounts on one address, under Binance USD-M's real limits. The first resync alone takes a quarter hour."""

import asyncio
import time
from statistics import median

import aiohttp
from rich.table import Table

from onceward_services.paper.limits import Limits
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import rigged
from tests.bench.speed.rounds import Round


async def limits(broker, count):
    real = Limits()
    async with rigged(broker, 1000, real) as rig:
        began = time.monotonic()
        await rig.stack.start(*PIPELINE)
        await rig.status(every_s=10)
        resync_s = time.monotonic() - began
        await _weight_of_this_minute(rig)  # in which the resync ended
        idle = [await _weight_of_this_minute(rig) for _ in range(count)]
        busy = [await _trade(rig, f"g{number % 5}") for number in range(count)]
        await rig.judge()
        ledger = await rig.paper.ledger()
    requests = [*ledger.public_requests, *(r for account in ledger.accounts.values() for r in account.requests)]
    table = Table(f"1,000 accounts, {real.weight_per_minute} weight a minute", "median", "worst", box=None)
    table.add_row("The first resync (s)", f"{resync_s:.0f}")
    for title, figures in (
        ("Weight a minute, all flat", idle),
        ("Weight in the minute of a signal to 200", busy),
        ("Its last stop (ms)", [1000 * round.last_stop_s for round in rig.rounds]),
    ):
        table.add_row(title, f"{median(figures):.0f}", f"{max(figures):.0f}")
    table.add_row("Replies of 429 or 418", str(sum(request.status in (429, 418) for request in requests)))
    return [table]


async def _trade(rig, group):
    """Opens halfway through a minute, and closes in the next."""
    await asyncio.sleep(30)
    rig.rounds.append(Round())
    await rig.open(rig.rounds[-1], group)
    weight = await _weight_of_this_minute(rig)
    await rig.publish("onceward", group=group, action="close")
    await _weight_of_this_minute(rig)
    return weight


async def _weight_of_this_minute(rig):
    """By the venue's own count, half a second before the end. Returns in the next minute."""
    await asyncio.sleep((59.5 - time.time()) % 60)
    async with aiohttp.request("GET", f"{rig.stack.paper_url}/fapi/v1/time") as reply:
        weight = int(reply.headers["x-mbx-used-weight-1m"])
    await asyncio.sleep(1)
    return weight
