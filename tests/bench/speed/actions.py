"""Each action on each venue's wire, for one account and for a group, on default settings."""

import asyncio
from collections import defaultdict
from decimal import Decimal
from statistics import median

from rich.table import Table

from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import ANSWERED_WITHIN_S, FAILED, rigged
from tests.bench.speed.rounds import now_ms

GROUP = 25
MARKETS = dict.fromkeys(("binanceusdm", "bybit", "okx", "binance"), ("SOLUSDT", 2)) | {"oanda": ("EURUSD", 2000)}
"""A symbol and an amount."""
LOOK_EVERY_S = 1
"""Which also lets the limits that count by the second start afresh."""
BYBIT_WINDOW_S = 5


def life(amount, price):
    """Each step's name, its signal, and the status that ends it."""

    def at(percent):
        return str(round(price * percent / 100, 2))

    entry = {"amount": amount, "stop_loss": at(95), "allow_repeat": True}
    return [
        ("open", entry, "protected"),
        ("move_stop", {"action": "move_stop", "stop_loss": at(96)}, "protected"),
        ("move_target", {"action": "move_target", "take_profit": at(110)}, "protected"),
        ("close of half", {"action": "close", "percent": 50}, "closed"),
        ("close", {"action": "close"}, "closed"),
        ("limit open", entry | {"price": at(98)}, "resting"),
        ("cancel", {"action": "cancel"}, "cancelled"),
    ]


async def actions(broker, count):
    columns = {venue: await _time_each_action(broker, venue, count) for venue in MARKETS}
    table = Table("To the last order or cancel (ms)", "Accounts", *columns, box=None)
    for step, size in columns["binanceusdm"]:
        table.add_row(step, str(size), *(f"{median(times[step, size]):.0f}" for times in columns.values()))
    return [table]


async def _time_each_action(broker, venue, count):
    (symbol, amount), times = MARKETS[venue], defaultdict(list)
    async with rigged(broker, GROUP, venue=venue) as rig:
        await rig.stack.start(*PIPELINE)
        await rig.status()
        steps, everyone = life(amount, Decimal((await rig.paper.prices())[symbol])), list(rig.stack.settings.accounts)
        for whom, names in [({"group": "all"}, everyone), ({"account": "a0"}, ["a0"])] * count:
            for step, fields, status in steps:
                signal = rig.signal(symbol=symbol, **whom, **fields)
                times[step, len(names)].append(await _time(rig, signal, names, status))
                await asyncio.sleep(BYBIT_WINDOW_S if venue == "bybit" and len(names) > 1 else 0)
    return times


async def _time(rig, signal, names, status):
    published_at = now_ms()
    await rig.to_kafka(signal)
    async with asyncio.timeout(ANSWERED_WITHIN_S):
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            statuses = await rig.statuses()
            told = [statuses[name, signal["id"]] for name in names]
            assert not any(each.keys() & FAILED for each in told), (signal, told)
            if all(status in each for each in told):
                break
    requests = [request for name in names for request in (await rig.paper.account(name)).requests]
    writes = [each.arrived_ms for each in requests if each.method != "GET" and each.operation != "settings"]
    assert max(writes) > published_at, signal
    return max(writes) - published_at
