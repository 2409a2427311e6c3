"""What months of journal cost a takeover, and the services' memory.

One real open and its close are copied, under new ids and times, into a journal whose last trade was two hours ago.
The first placement folds all of it, and leaves the checkpoints that the rounds then start from.
"""

import asyncio
import re
import time
from collections import defaultdict
from statistics import median

import orjson
from rich.table import Table

from onceward_infra.log import Outgoing
from onceward_schemas.event import Heartbeat, JournalRecord, Owner
from onceward_schemas.topics import Topic
from onceward_services.operations.views.reading import load_folds
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.speed.rig import PARTITIONS, Rig, rigged
from tests.bench.speed.rounds import Round

ACCOUNTS = 24
SIZES = (50_000, 500_000)
APART_MS = 30_000
"""Between one open and the next, which makes the longer history three months."""
BATCH = 20


async def history(broker, count):
    table = Table("Finished signals", "Takeover (s)", "Memory (MiB)", "Folding it all (s)", "(MiB)", box=None)
    pattern = await _one_real_trade(broker)
    for size in SIZES:
        async with rigged(broker, ACCOUNTS) as rig:
            await _write(rig, pattern, size // 2)
            began, first = time.monotonic(), rig.stack.launch("placement")
            while not first.ready:
                assert first.running, first.refusal
                await asyncio.sleep(0.2)
            folding = f"{time.monotonic() - began:.0f}", f"{rig.memory_mib(['placement']):.0f}"
            await _check_that_all_is_over(rig, size)
            await rig.stack.start("dedup", "reconciler")
            takeovers = [await _take_over(rig) for _ in range(count)]
            await rig.judge()
            seconds = median(
                max(trade.entry_at for trade in round.trades) / 1000 - ended_at for round, ended_at in takeovers
            )
            table.add_row(f"{size:,}", f"{seconds:.2f}", f"{rig.memory_mib():.0f}", *folding)
    return [table]


async def _check_that_all_is_over(rig, size):
    for partition in set(map(rig.stack.settings.partition_of, rig.stack.settings.accounts)):
        while not (await rig.log.bounds(Topic.CHECKPOINTS, partition))[1]:
            await asyncio.sleep(0.2)
    books = [book for fold in (await load_folds(rig.log, range(PARTITIONS))).values() for book in fold.books.values()]
    assert sum(book.version for book in books) > 10 * size
    assert not any(book.signals for book in books)


async def _take_over(rig):
    """From the SIGTERM of one of two instances, until the other has traded on every account."""
    [old] = rig.stack.running("placement")
    await rig.stack.start("placement")
    await rig.status(lambda status: len({partition.owner for partition in status.partitions}) == 2)
    await rig.quiet()
    round, ended_at = Round(), time.time()
    old.terminate()
    await asyncio.sleep(0.1)  # by when it takes no more entries
    await rig.open(round, "all")
    rig.rounds.append(round)
    await asyncio.sleep(3)
    wanted = ACCOUNTS * len(rig.rounds)
    while old.running or sum("protected" in told for told in (await rig.statuses()).values()) < wanted:
        await asyncio.sleep(0.5)
    return round, ended_at


async def _one_real_trade(broker):
    """Its events, as text."""
    async with rigged(broker, 1) as rig:
        await rig.stack.start(*PIPELINE)
        await rig.status()
        await rig.play("onceward", Rig.open)
        events = [event async for record in rig.records(Topic.EVENTS) for event in record.get("events", ())]
    return orjson.dumps(events[[event["kind"] for event in events].index("received") :]).decode()


async def _write(rig, pattern, trades):
    settings, log = rig.stack.settings, rig.log
    pieces = re.split(r"(?<=:)(\d{13})", pattern)
    first_ms = min(map(int, pieces[1::2]))
    at = round(time.time() * 1000) - 2 * 3_600_000 - trades * APART_MS
    waiting, written = defaultdict(list), dict.fromkeys(range(PARTITIONS), 0)

    async def flush(partition, *marks, leaving=False):
        beat = Heartbeat(published=written[partition] + len(waiting[partition]), venue_time=at, leaving=leaving)
        records = [*marks, *waiting.pop(partition), JournalRecord(epoch=0, at=at, mark=beat).encode()]
        written[partition] = (await log.append(Topic.EVENTS, partition, [*map(Outgoing, records)]))[-1] + 1

    for partition in written:
        await flush(partition, JournalRecord(at=at, mark=Owner(instance="history")).encode())
    places = [(account, settings.partition_of(account)) for account in settings.accounts]
    for number in range(trades):
        at, (account, partition) = at + APART_MS, places[number % ACCOUNTS]
        text = "".join(str(int(piece) - first_ms + at) if n % 2 else piece for n, piece in enumerate(pieces))
        text = re.sub(r'"ow\w{8}', f'"ow{number:08x}', text).replace('"venue_id":"', f'"venue_id":"{number}')
        text = re.sub(r'"b([01])"', rf'"h\1-{number}"', text).replace('"a0"', f'"{account}"')
        waiting[partition].append(f'{{"v":1,"epoch":0,"at":{at},"account":"{account}","events":{text}}}'.encode())
        if len(waiting[partition]) >= BATCH:
            await flush(partition)
    at += 3_660_000
    for partition in written:
        await flush(partition, leaving=True)
