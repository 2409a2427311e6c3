"""What twice the accounts cost, and what more instances of placement do."""

from collections import Counter
from contextlib import AsyncExitStack
from statistics import median

from rich.table import Table

from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import Rig, rigged


async def accounts(broker, count):
    """The sizes take turns, so that a change in the machine's speed weighs on each alike."""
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
    return [table]


async def instances(broker, count):
    table = Table("Placement instances", "Accounts on each", "CPU per signal at 100/s (ms)", "placement's", box=None)
    async with rigged(broker, 200) as rig:
        settings = rig.stack.settings
        await rig.stack.start("dedup", "reconciler")
        for size in (1, 2, 4):
            await rig.stack.start(*["placement"] * (size - len(rig.stack.running("placement"))))
            status = await rig.status(lambda status, size=size: len({p.owner for p in status.partitions}) == size)
            owners = {each.partition: each.owner for each in status.partitions}
            shares = Counter(owners[settings.partition_of(account)] for account in settings.accounts)
            await rig.play("onceward", Rig.burst, signals=400)
            rounds = [await rig.play("onceward", Rig.steady, rate=100) for _ in range(count)]
            costs = (median(round.cpu_ms(*names) for round in rounds) for names in (PIPELINE, ["placement"]))
            table.add_row(str(size), ", ".join(map(str, sorted(shares.values()))), *(f"{ms:.2f}" for ms in costs))
        await rig.judge()
    return [table]
