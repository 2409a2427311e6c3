"""Where a signal's milliseconds go at 20 signals a second, from its spans and the ledger."""

from collections import defaultdict
from itertools import pairwise
from statistics import median

from rich.table import Table

from onceward_infra.tracing import SIGNAL_ID
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import Rig, rigged

STAGES = (
    "Published, until intake has it",
    "Dedup, and through `orders`, until placement has it",
    "The position is read, and the intents are made durable",
    "The entry travels to the venue",
    "The stop is confirmed, and that is made durable",
)


async def stages(broker, count):
    async with rigged(broker, 200) as rig:
        await rig.stack.start(*PIPELINE)
        await rig.status()
        await rig.play("onceward", Rig.burst, signals=400)
        rig.stack.collector.keeps = True
        rounds = [await rig.play("onceward", Rig.steady, rate=20) for _ in range(count)]
        await rig.judge()
        spans = rig.stack.collector.spans()
    traces, trace_of = defaultdict(dict), {}
    for span in spans:
        traces[span.trace_id].setdefault(span.name, span)
        if span.name == "process signals":
            trace_of[span.attributes[SIGNAL_ID]] = span.trace_id
    lengths = [_lengths(traces[trace_of[trade.signal_id]], trade) for round in rounds for trade in round.trades]
    table = Table("Stage", "median (ms)", box=None)
    for stage, times in zip(STAGES, zip(*lengths, strict=True), strict=True):
        table.add_row(stage, f"{median(times):.1f}")
    return [table]


def _lengths(trace, trade):
    times = [
        trade.published_at,
        *(1000 * trace[f"process {topic}"].start_s for topic in ("signals", "orders")),
        1000 * trace["place entry"].start_s,
        trade.entry_at,
        1000 * trace["result protected"].start_s,
    ]
    return [later - earlier for earlier, later in pairwise(times)]
