"""onceward against the bare relay and the floor, in alternating rounds on one broker and one venue."""

import asyncio
import sys
from contextlib import asynccontextmanager
from statistics import median, quantiles

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from rich.table import Table

from onceward_infra.kafka.clients import topic_name
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import PARTITIONS, TOPICS, Rig, rigged


def p99(times):
    return quantiles(times, n=100)[98]


STEADY = {
    "Signal to entry, median (ms)": lambda round: median(round.entry_ms),
    "Signal to entry, 99th percentile (ms)": lambda round: p99(round.entry_ms),
    "Fill to stop, median (ms)": lambda round: median(round.stop_ms),
}
CROWD = {
    "Signals a second": lambda round: len(round.published) / round.last_stop_s,
    "Time to the last stop (s)": lambda round: round.last_stop_s,
    "Fill to stop, median (ms)": lambda round: median(round.stop_ms),
    "Fill to stop, 99th percentile (ms)": lambda round: p99(round.stop_ms),
}
RACES = {
    "20/s": (200, Rig.steady, {"rate": 20}, STEADY),
    "100/s": (200, Rig.steady, {"rate": 100}, STEADY),
    "burst": (200, Rig.burst, {"signals": 3000}, CROWD),
    "group": (1000, Rig.open, {"group": "all"}, CROWD),
}


@asynccontextmanager
async def running(rig, system, *inner_topics):
    settings = rig.stack.settings
    servers = settings.kafka.bootstrap_servers
    admin = AIOKafkaAdminClient(bootstrap_servers=servers)
    await admin.start()
    await admin.create_topics([NewTopic(topic_name(settings, name), PARTITIONS, 1) for name in (system, *inner_topics)])
    await admin.close()
    arguments = (servers, settings.kafka.topic_prefix, rig.stack.paper_url, str(len(settings.accounts)))
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", f"tests.bench.speed.{system}", *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await process.stdout.readline() == b"ready\n"
        rig.others[system] = process.pid
        yield
    finally:
        process.kill()
        await process.wait()


async def race(name, broker, count, curves):
    """Adds to `curves` every latency of a steady load."""
    accounts, load, options, figures = RACES[name]
    systems, inner = [*TOPICS], ("floor-orders", "floor-events", "floor-results")
    async with rigged(broker, accounts) as rig, running(rig, "relay"), running(rig, "floor", *inner):
        await rig.stack.start(*PIPELINE)
        await rig.status()
        for system in systems:  # Warms the connections and the JVM, and is not counted.
            await rig.play(system, Rig.burst, signals=400)
        rounds = [await rig.play(system, load, **options) for _ in range(count) for system in systems]
        memory_mib = rig.memory_mib()
        await rig.judge()
    sides = {system: [round for round in rounds if round.system == system] for system in systems}
    if figures is STEADY:
        curves |= {(system, name): [ms for round in sides[system] for ms in round.entry_ms] for system in systems}
    table = Table(f"{name}, {accounts} accounts", *systems, "onceward / relay", "floor / relay", box=None)
    for title, figure in figures.items():
        medians = [median(map(figure, rounds)) for rounds in sides.values()]
        table.add_row(title, *(f"{each:.2f}" for each in (*medians, medians[0] / medians[1], medians[2] / medians[1])))
    for process in (*PIPELINE, "relay", "floor", "paper", "broker"):
        costs = (median(round.cpu_ms(process) for round in rounds) for rounds in sides.values())
        table.add_row(f"CPU per signal, {process} (ms)", *(f"{ms:.2f}" for ms in costs))
    table.add_row("Closing them all at once (s)", f"{median(round.last_close_s for round in sides['onceward']):.2f}")
    table.add_row("Memory of the three services (MiB)", f"{memory_mib:.0f}")
    return table
