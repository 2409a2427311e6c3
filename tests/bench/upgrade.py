"""Whether today's code carries on from what an older revision left in Kafka, judged by the venue's ledger.

    python -m tests.bench.upgrade [REVISION] [--overlap]

The older services are put into the states of `build_states` and killed. With `--overlap` they are left running beside
today's instead, and must stop by themselves. The exit status is 1 if any check fails.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
from contextlib import aclosing, asynccontextmanager, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path

import aiohttp
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import new_admin, topic_name
from onceward_infra.kafka.link import Link
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import Outgoing
from onceward_schemas.topics import Topic
from onceward_services.client import Client, stamped
from onceward_services.paper.client import PaperClient
from onceward_services.tools.local.stack import PIPELINE, Stack
from tests.bench.stack import PACKAGES, ROOT, own_broker, unpack

SERVICES = (*PIPELINE, "gateway")
PARTITIONS = 2
PATIENCE_S = 90
CHECKPOINT_EVERY = 300
FILLER = b'{"v":1,"epoch":-1,"at":0,"mark":{"kind":"heartbeat","published":0}}'
"""A record of no owner's: it counts for nothing, but brings the next checkpoint closer."""

SOL, EUR = "SOLUSDT", "EURUSD"
LONG = {"symbol": SOL, "side": "long", "amount": "1", "stop_loss": "95"}
TARGETS = [{"price": "110", "percent": 50}, {"price": "120", "percent": 50}]
OWNERS_OWN = 3

USDM = ("lots", "beside", "resting", "unknown", "lost", "halted", "late", "in-flight", "queued")
VENUES = dict.fromkeys(USDM, "binanceusdm") | {"spot": "binance", "bybit": "bybit", "okx": "okx", "oanda": "oanda"}
# With no dedup window and signals that stay fresh, only the journal stands between a repost and a second order.
POLICY = {"dedup_window_s": 0, "max_signal_age_s": 900, "manage_only_after_s": 900, "sweep_every_s": 2}

# Once all is settled: the position, and each stop as (quantity, trigger).
EXPECTED = {name: (1, [(1, 95)]) for name in VENUES} | {
    "lots": (Decimal("1.5"), [(Decimal("1.5"), 96)]),
    "beside": (1 + OWNERS_OWN, [(1, 95)]),
    "lost": (0, []),
    "spot": (Decimal("0.999"), [(Decimal("0.99"), 95)]),
    "oanda": (1000, [(1000, Decimal("1.09"))]),
}


class Failed(Exception):
    """A check did not hold."""


class Releases(Stack):
    """A stack whose next processes run the code under `source`."""

    source = ROOT

    @property
    def env(self):
        return super().env | {"PYTHONPATH": os.pathsep.join(str(self.source / name) for name in PACKAGES)}


class Deployment:
    def __init__(self, stack, client, paper, log):
        self.stack, self.client, self.paper, self.log = stack, client, paper, log
        self.signals = {}

    async def send(self, signal_id, account, status=None, **fields):
        self.signals[signal_id] = stamped({"id": signal_id, "account": account, **fields})
        await self.client.publish(self.signals[signal_id])
        if status:
            await self.reaches(signal_id, status=status)

    async def reaches(self, signal_id, **fields):
        async def has_them():
            results = await self.results(signal_id)
            return results and fields.items() <= results[-1].items()

        await until(has_them, f"the signal {signal_id} to have {fields}")

    async def first_result(self, signal_id):
        await self.reaches(signal_id)
        return (await self.results(signal_id))[0]

    async def results(self, signal_id=None):
        records = [record for partition in range(PARTITIONS) for record in await self.records(Topic.RESULTS, partition)]
        results = (json.loads(record.value) for record in records)
        return [result for result in results if signal_id in (None, result["signal_id"])]

    async def records(self, topic, partition):
        batches = self.log.read(topic, partition, *await self.log.bounds(topic, partition))
        return [record async for batch in batches for record in batch]

    async def order_the_venue(self, path, **body):
        """Not through today's client, which may send fields that an older paper venue refuses."""
        async with aiohttp.request("POST", f"{self.stack.paper_url}/paper/{path}", json=body) as reply:
            reply.raise_for_status()

    async def fault(self, account, operation, **rule):
        await self.order_the_venue("faults", kind="rule", account=account, operation=operation, **rule)

    async def command(self, *arguments):
        line = [sys.executable, "-P", "-m", "onceward_services.cli", *arguments, "--config", self.stack.config]
        await asyncio.to_thread(subprocess.run, line, env=self.stack.env, check=True, capture_output=True)

    async def ledgers(self):
        return {name: await self.paper.account(name) for name in VENUES}

    async def holds(self, account, position, stops):
        async def is_so():
            ledger = await self.paper.account(account)
            standing = sorted((stop.quantity, stop.trigger_price) for stop in ledger.open_stops())
            return (ledger.position(symbol_of(account)), standing) == (position, stops)

        await until(is_so, f"{account} to hold {position} with the stops {stops}")


def symbol_of(account):
    return EUR if account == "oanda" else SOL


async def until(condition, what):
    deadline = asyncio.get_running_loop().time() + PATIENCE_S
    while not await condition():
        if asyncio.get_running_loop().time() > deadline:
            raise Failed(f"Waited {PATIENCE_S} s for {what}")
        await asyncio.sleep(0.2)


def check(holds, claim):
    if not holds:
        raise Failed(f"Not true: {claim}")
    print(f"ok  {claim}", flush=True)


@contextmanager
def older_stack(revision, folder):
    source = folder / "older"
    source.mkdir()
    unpack(revision, source)
    accounts = {name: {"venue": venue} for name, venue in VENUES.items()}
    kafka = {"partitions": PARTITIONS, "topic_prefix": "onceward"}
    with own_broker() as broker, Releases(folder, broker.address, accounts, policy=POLICY, kafka=kafka) as stack:
        stack.source = source
        yield stack


@asynccontextmanager
async def started(stack):
    await stack.start("paper")
    await stack.start(*SERVICES)
    settings = stack.settings
    async with (
        Client.from_config(settings, listen=False) as client,
        PaperClient(stack.paper_url) as paper,
        KafkaLog(settings) as log,
    ):
        yield Deployment(stack, client, paper, log)


async def build_states(site):
    """Returns each partition's journal from before its checkpoint, which is deleted from Kafka."""
    await site.order_the_venue("manual/order", account="beside", symbol=SOL, side="buy", quantity=OWNERS_OWN)
    await site.send("lots", "lots", **LONG | {"amount": "2", "take_profit": TARGETS})
    for name in ("beside", "spot", "bybit", "okx"):
        await site.send(name, name, **LONG, take_profit="110")
    await site.send("oanda", "oanda", symbol=EUR, side="long", amount="1000", stop_loss="1.09", take_profit="1.12")
    for name in ("lots", "beside", "spot", "bybit", "okx", "oanda"):
        is_watched = name == "beside" and "strategy" in await site.first_result(name)  # As it is after 0.1.0.
        await site.reaches(name, status="protected", target_status="watched" if is_watched else "placed")
    await site.send("move", "lots", "protected", symbol=SOL, action="move_stop", stop_loss="96")
    await site.send("cut", "lots", "closed", symbol=SOL, action="close", side="long", percent=25)
    await site.send("resting", "resting", "resting", **LONG, price="98", expires_in_s=3600)
    await site.send("halted", "halted", "protected", **LONG)
    await site.command("halt", "--account", "halted", "--note", "For the upgrade")
    for name, executes in (("unknown", True), ("lost", False)):
        await site.fault(name, "look_up", executes=False, reply="drop", times=None)
        await site.fault(name, "entry", executes=executes, reply="drop")
        await site.send(name, name, "unknown", **LONG)
    await site.holds("lots", *EXPECTED["lots"])
    deleted = await asyncio.gather(*(cut_at_a_checkpoint(site, partition) for partition in range(PARTITIONS)))

    await site.send("late", "late", "protected", **LONG)
    await site.fault("in-flight", "look_up", executes=False, reply="drop", times=None)
    await site.fault("in-flight", "entry", hold=True)
    await site.send("in-flight", "in-flight", **LONG)
    await site.paper.wait_for("in-flight", lambda ledger: ledger.fills, timeout_s=PATIENCE_S)
    return deleted


async def cut_at_a_checkpoint(site, partition):
    filled_to = (await site.log.append(Topic.EVENTS, partition, [Outgoing(FILLER)] * CHECKPOINT_EVERY))[-1]

    async def saved_at():
        chunks = await site.records(Topic.CHECKPOINTS, partition)
        return json.loads(chunks[-1].value)["offset"] if chunks else 0

    async def is_saved():
        return await saved_at() > filled_to

    await until(is_saved, f"a checkpoint of partition {partition}")
    offset, settings = await saved_at(), site.stack.settings

    async def is_read():
        facts = (json.loads(record.value)["fact"] for record in await site.records(Topic.CORRECTIONS, partition))
        return any(fact["kind"] == "alive" and fact["offset"] >= offset for fact in facts)

    await until(is_read, f"the reconciler to pass the checkpoint of partition {partition}")
    deleted = [record for record in await site.records(Topic.EVENTS, partition) if record.offset < offset]
    place = TopicPartition(topic_name(settings, Topic.EVENTS), partition)
    async with aclosing(Link(partial(new_admin, settings, PATIENCE_S))) as link, link.use(place) as admin:
        await admin.delete_records({place: RecordsToDelete(offset)})
    return deleted


async def replace_the_venue(site):
    """Its faults end with its process. From here on, every process that starts runs today's code."""
    before = await site.ledgers()
    site.stack.kill("paper")
    site.stack.source = ROOT
    await site.stack.start("paper")
    after = await site.ledgers()
    kept = all(before[name].fills == after[name].fills for name in VENUES)
    check(kept, "today's paper venue opens the older one's store, and has every fill")
    return before


async def kill_and_upgrade(site):
    site.stack.kill(*SERVICES)
    before = await replace_the_venue(site)
    await site.send("queued", "queued", **LONG)
    await site.stack.start(*SERVICES)
    return before


async def overlap_and_upgrade(site):
    stack = site.stack
    older = {name: stack.running(name)[0] for name in SERVICES}
    before = await replace_the_venue(site)
    [placement, _, _] = await stack.start("placement", "reconciler", "dedup")
    await site.send("queued", "queued", "protected", **LONG)
    check(older["placement"].running, "the two placements trade side by side, each on its own partition")
    placement.kill()  # which hands a partition back to the older one
    await has_refused(older["placement"])
    await stack.start("placement")
    await has_refused(older["reconciler"])
    check(older["dedup"].running and older["gateway"].running, "the older dedup and gateway go on running")
    for child in older.values():
        child.kill()
    await stack.start("gateway")
    return before


async def has_refused(child):
    await asyncio.to_thread(child.wait, PATIENCE_S)
    # 59b8302 refuses a newer journal record in words, and ends with a traceback on a newer checkpoint.
    refused = "newest release" in (child.refusal or "") or "error for CheckpointChunk" in child.log.read_text()
    check(not child.running and refused, f"the older {child.name} stops at the newer format (status {child.status})")


async def judge(site, before):
    await site.reaches("lost", status="not_placed")
    await site.reaches("resting", status="resting")
    [resting] = (await site.paper.account("resting")).entries()
    check(resting.is_open, "the resting entry still rests")
    await site.paper.fill("resting", resting.client_id)
    for name, (position, stops) in EXPECTED.items():
        await site.holds(name, position, stops)
        await site.reaches(name, status="protected" if position else "not_placed")
    print("ok  every account holds what it should, with its stop, and every unknown order is settled")
    after = await site.ledgers()
    check(set() < stop_ids(before) <= stop_ids(after), "every stop that stood before the upgrade still stands")
    check(len(after["lots"].open_targets()) == 2, "both targets of the lot that has two still stand")

    for signal in list(site.signals.values()):
        await site.client.publish(signal)
    await site.send("during-halt", "halted", **LONG)
    await site.reaches("during-halt", status="denied", reason="halted")
    print("ok  the halt holds")
    for name, (position, _) in EXPECTED.items():  # Each close travels behind its account's reposts.
        close = {"symbol": symbol_of(name), "action": "close", "side": "long"}
        await site.send(f"close-{name}", name, "closed" if position else "denied", **close)
    for name in VENUES:
        await site.holds(name, {"beside": OWNERS_OWN, "spot": Decimal("0.009")}.get(name, 0), [])

    async def no_order_is_left():
        return not any(ledger.open_orders() for ledger in (await site.ledgers()).values())

    await until(no_order_is_left, "the last orders to be cancelled")
    print("ok  every lot closes and leaves no order, and the owner's own position is whole")
    entries = {name: len(ledger.entries()) for name, ledger in (await site.ledgers()).items()}
    check(entries == dict.fromkeys(VENUES, 1) | {"lost": 0}, "no entry was sent twice, though all were reposted")
    check(versions_agree(await site.results()), "no result goes back a version, or reuses one for another status")
    check(len(site.stack.running(*SERVICES)) == len(SERVICES), "every service is still running")


def stop_ids(ledgers):
    return {(name, stop.id) for name, ledger in ledgers.items() for stop in ledger.open_stops()}


def versions_agree(results):
    latest = {}
    for result in results:
        version, status = latest.get(result["signal_id"], (0, None))
        if result["version"] < version or (result["version"] == version and result["status"] != status):
            return False
        latest[result["signal_id"]] = result["version"], result["status"]
    return True


async def upgrade(stack, overlap):
    async with started(stack) as site:
        await build_states(site)
        print("ok  the older revision holds every state, and the journal before its checkpoints is gone", flush=True)
        await judge(site, await (overlap_and_upgrade if overlap else kill_and_upgrade)(site))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision", nargs="?", default="59b8302")
    parser.add_argument("--overlap", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, older_stack(options.revision, Path(folder)) as stack:
        try:
            asyncio.run(upgrade(stack, options.overlap))
        except (Failed, Refusal) as failure:
            for child in stack.children:
                print(f"--- {child.log.name}", *child.log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
            sys.exit(f"FAILED: {failure}")
    print(f"PASSED: today's code carries on from {options.revision}.")


if __name__ == "__main__":
    main()
