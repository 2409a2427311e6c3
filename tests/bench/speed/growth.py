"""What twice the accounts cost, and what more instances of placement do.

All sizes run side by side and take turns, so that a change in the machine's speed weighs on each alike.
"""

from collections import Counter
from contextlib import AsyncExitStack
from statistics import median

from rich.table import Table

from onceward_services.local.stack import PIPELINE
from tests.bench.speed.rig import Rig, rigged


async def accounts(broker, count):
    table = Table("Accounts", "CPU for one signal to all (s)", "Memory (MiB)", box=None)
    async with AsyncExitStack() as exits:
        rigs = {size: await exits.enter_async_context(rigged(broker, size)) for size in (500, 1000)}
        for rig in rigs.values():
            await rig.stack.start(*PIPELINE)
            await rig.status()
        for rig in [*rigs.values()] * count:
            await rig.play("onceward", Rig.open, group="all")
        for size, rig in rigs.items():
            cpu_s = median(round.cpu_ms(*PIPELINE) for round in rig.rounds) * size / 1000
            table.add_row(str(size), f"{cpu_s:.2f}", f"{rig.memory_mib():.0f}")
            await rig.judge()
    return table


async def instances(broker, count):
    table = Table("Placement instances", "Accounts on each", "CPU per signal at 100/s (ms)", "placement's", box=None)
    async with AsyncExitStack() as exits:
        rigs = {size: await exits.enter_async_context(rigged(broker, 200)) for size in (1, 2, 4)}
        shares = {size: await _share_out(rig, size) for size, rig in rigs.items()}
        for rig in rigs.values():  # Warms the connections, and is not counted.
            await rig.play("onceward", Rig.steady, rate=20)
        for rig in [*rigs.values()] * count:
            await rig.play("onceward", Rig.steady, rate=100)
        for size, rig in rigs.items():
            costs = (median(round.cpu_ms(*names) for round in rig.rounds[1:]) for names in (PIPELINE, ["placement"]))
            table.add_row(str(size), ", ".join(map(str, shares[size])), *(f"{ms:.2f}" for ms in costs))
            await rig.judge()
    return table


async def _share_out(rig, size):
    """Starts this many placements, and returns how many accounts each has."""
    settings = rig.stack.settings
    await rig.stack.start("dedup", "reconciler", *["placement"] * size)
    status = await rig.status(lambda status: len({partition.owner for partition in status.partitions}) == size)
    owners = {each.partition: each.owner for each in status.partitions}
    return sorted(Counter(owners[settings.partition_of(account)] for account in settings.accounts).values())
