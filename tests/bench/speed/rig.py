"""onceward as real processes, under load, with every time taken from the paper venue's ledger."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count

import orjson
import psutil
from aiokafka import AIOKafkaProducer

from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_schemas.topics import Topic
from onceward_services.operations.views.reading import read_status
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.stack import running

PARTITIONS = 12
TOPICS = {"onceward": Topic.SIGNALS, "relay": "relay", "floor": "floor"}
STEADY_S = 5
QUIET_S, QUIET_SHARE = 0.25, 0.3


@dataclass
class Round:
    system: str = "onceward"
    published: dict = field(default_factory=dict)
    """The id and time of each signal, by account and size, which tell its orders in the ledger."""
    cpu_s: Counter = field(default_factory=Counter)
    entry_ms: list = field(default_factory=list)
    stop_ms: list = field(default_factory=list)
    last_entry_ms: float = 0
    last_stop_s: float = 0
    closed_ms: float = 0
    last_close_s: float = 0

    def cpu_ms(self, *names):
        """Per signal and account."""
        return 1000 * sum(self.cpu_s[name] for name in names) / len(self.published)


class Rig:
    def __init__(self, broker, stack, producer, paper, log):
        self.stack, self.paper, self.log, self.rounds = stack, paper, log, []
        self.others = {"broker": broker.pid}
        self._producer, self._sizes, self._ids, self._turns = producer, Counter(), count(), count()

    def _processes(self):
        pids = [*self.others.items(), *((child.name, child.pid) for child in self.stack.running("paper", *PIPELINE))]
        return [(name, psutil.Process(pid)) for name, pid in pids]

    def cpu_s(self):
        return sum((Counter({name: sum(process.cpu_times()[:2])}) for name, process in self._processes()), Counter())

    def memory_mib(self, names=PIPELINE):
        return sum(process.memory_info().rss for name, process in self._processes() if name in names) / 2**20

    async def quiet(self):
        """Asking the venue how far things are would load it, so the end is read off the processor."""
        calm = 0
        while calm < 3:
            before = self.cpu_s()
            await asyncio.sleep(QUIET_S)
            calm = calm + 1 if max((self.cpu_s() - before).values(), default=0) < QUIET_S * QUIET_SHARE else 0

    async def status(self, holds=lambda status: True, every_s=0.5):
        """Once every account is trading."""
        while True:
            status = await read_status(self.log, self.stack.settings)
            if all(account.state == "trading" for account in status.accounts) and holds(status):
                return status
            await asyncio.sleep(every_s)

    async def publish(self, system, **fields):
        signal = {"id": f"b{next(self._ids)}", "created_at": time.time(), "symbol": "SOLUSDT", "side": "long", **fields}
        topic, key = topic_name(self.stack.settings, TOPICS[system]), fields.get("account", "").encode() or None
        await self._producer.send(topic, orjson.dumps(signal), key)
        return signal["id"]

    async def open(self, round, group=None):
        """For a group, or for the account whose turn it is."""
        settings = self.stack.settings
        names = settings.groups[group] if group else [f"a{next(self._turns) % len(settings.accounts)}"]
        names = [name.replace("a", "r") for name in names] if round.system != "onceward" else names
        size = max(self._sizes[name] for name in names) + 1
        amount, now_ms = 1 + Decimal(size) / 100, time.time() * 1000
        whom = {"group": group} if group else {"account": names[0]}
        signal_id = await self.publish(round.system, **whom, amount=str(amount), stop_loss="95", allow_repeat=True)
        for name in names:
            self._sizes[name], round.published[name, amount] = size, (signal_id, now_ms)

    async def steady(self, round, rate):
        """On a schedule, whether or not earlier signals have been answered."""
        start = time.monotonic()
        for number in range(rate * STEADY_S):
            await asyncio.sleep(start + number / rate - time.monotonic())
            await self.open(round)

    async def burst(self, round, signals):
        for _ in range(signals):
            await self.open(round)

    async def play(self, system, load, **options):
        round, before = Round(system), self.cpu_s()
        await load(self, round, **options)
        while True:
            await self.quiet()
            round.cpu_s = self.cpu_s() - before
            if system != "onceward" or await self._is_answered(round):
                break
        self.rounds.append(round)
        if system == "onceward":  # Or its sweeps of these lots would weigh on the next round.
            await self.close(round)
        return round

    async def _is_answered(self, round):
        """A pause can pass for the end, and a close would then supersede the signals that are still waiting."""
        statuses = await self.statuses()
        return all(statuses[name, signal_id] for (name, _), (signal_id, _) in round.published.items())

    async def close(self, round):
        """All its lots at once."""
        round.closed_ms = time.time() * 1000
        for name in dict.fromkeys(name for name, _ in round.published):
            await self.publish("onceward", account=name, action="close")
        await self.quiet()

    async def records(self, topic):
        for partition in range(PARTITIONS):
            async for records in self.log.read(topic, partition, *await self.log.bounds(topic, partition)):
                for record in records:
                    yield orjson.loads(record.value)

    async def statuses(self):
        """By account and signal: each status that it has had, with its reason."""
        statuses = defaultdict(dict)
        async for result in self.records(Topic.RESULTS):
            statuses[result["account"], result["signal_id"]][result["status"]] = result.get("reason")
        return statuses

    async def judge(self):
        """Fills in the times. Each signal must have one entry and one stop; ours must be `protected`, and sold once."""
        arrivals, statuses = defaultdict(list), await self.statuses()
        for name in self._sizes:
            for request in (await self.paper.account(name)).requests:
                if request.operation in ("entry", "stop", "close") and request.executed:
                    arrivals[name, Decimal(request.params["quantity"]), request.operation].append(request.arrived_ms)
        for round in self.rounds:
            began_ms = min(at for _, at in round.published.values())
            for (name, amount), (signal_id, published_ms) in round.published.items():
                entries, stops = arrivals[name, amount, "entry"], arrivals[name, amount, "stop"]
                told = statuses[name, signal_id]
                assert len(entries) == len(stops) == 1, f"{name} {signal_id}: {entries=}, {stops=}, {told}"
                assert round.system != "onceward" or "protected" in told, f"{name} {signal_id}: {told}"
                round.entry_ms.append(entries[0] - published_ms)
                round.stop_ms.append(stops[0] - entries[0])
                round.last_entry_ms = max(round.last_entry_ms, entries[0])
                round.last_stop_s = max(round.last_stop_s, (stops[0] - began_ms) / 1000)
                if round.closed_ms:
                    [close_ms] = arrivals[name, amount, "close"]
                    round.last_close_s = max(round.last_close_s, (close_ms - round.closed_ms) / 1000)


@asynccontextmanager
async def rigged(broker, accounts, limits=None):
    """The venue and the topics, with no service yet. Besides `all`, each 200 accounts are a group: g0, g1, ..."""
    tables = {f"a{number}": {"groups": ["all", f"g{number // 200}"]} for number in range(accounts)}
    async with AsyncExitStack() as exits:
        venue = running(broker, tables, partitions=PARTITIONS, services=(), limits=limits)
        stack, paper = await exits.enter_async_context(venue)
        stack.collector.keeps = False
        await ensure_topics(stack.settings)
        producer = await exits.enter_async_context(AIOKafkaProducer(bootstrap_servers=broker.address))
        yield Rig(broker, stack, producer, paper, await exits.enter_async_context(KafkaLog(stack.settings)))
