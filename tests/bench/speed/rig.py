"""onceward as real processes, under load, with every time taken from the paper venue's ledger."""

import asyncio
import math
import os
import sys
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from decimal import Decimal
from itertools import count, pairwise
from urllib.parse import urlsplit

import orjson
import psutil
from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.ports import LOOPBACK, free_port
from onceward_schemas.topics import Topic
from onceward_services.operations.views.reading import load_folds, read_status
from onceward_services.reconciler.bookkeeper import AFTER_A_FILL_S
from onceward_services.tools.local.child import Child
from onceward_services.tools.local.stack import PIPELINE, ready
from tests.bench.speed.rounds import Round, Trade, now_ms
from tests.bench.stack import PACKAGES, running

PARTITIONS = 12
TOPICS = {"onceward": Topic.SIGNALS, "relay": "relay"}
UP = (*PIPELINE, "gateway", "read model", "up")
STEADY_S = 5
QUIET_S, QUIET_SHARE = 0.25, 0.3
ANSWERED_WITHIN_S = 180
FAILED = {"invalid", "duplicate", "expired", "denied", "rejected", "not_placed"}


class Rig:
    def __init__(self, broker, stack, producer, paper, log, exits):
        self.stack, self.paper, self.log, self.rounds = stack, paper, log, []
        self.others = {"broker": broker.pid}
        self._producer, self._exits, self._sizes, self._ids, self._turns = producer, exits, Counter(), count(), count()
        self._statuses, self._read_to, self._closed = defaultdict(dict), Counter(), set()

    async def up(self, source=None):
        """`onceward up`, from the packages in `source` if given. Returns once every account is trading."""
        stack = self.stack
        older = {"PYTHONPATH": os.pathsep.join(str(source / each) for each in PACKAGES)} if source else {}
        log = stack.folder / "logs" / "up.log"
        stack.children.append(Child("up", ["up", "--config", str(stack.config)], log=log, env=stack.env | older))
        self._exits.callback(self._kill_up)
        await ready(stack.children[-1])
        async with asyncio.timeout(ANSWERED_WITHIN_S):
            await (self._resynced() if source else self.status())

    async def _resynced(self):
        """Today's `status` may take another commit's services for dead, so this asks the journal alone."""
        while True:
            folds = await load_folds(self.log, range(PARTITIONS))
            synced = sum(bool(book.synced) for fold in folds.values() for book in fold.books.values())
            if synced == len(self.stack.settings.accounts):
                return
            await asyncio.sleep(0.5)

    def _kill_up(self):
        """Left to themselves its children would drain, beside whatever is timed next."""
        for child in self.stack.running("up"):
            its_children = psutil.Process(child.pid).children(recursive=True)
            child.kill()
            for process in its_children:
                with suppress(psutil.NoSuchProcess):
                    process.kill()

    async def start_relay(self):
        settings = self.stack.settings
        servers = settings.kafka.bootstrap_servers
        admin = AIOKafkaAdminClient(bootstrap_servers=servers)
        await admin.start()
        await admin.create_topics([NewTopic(topic_name(settings, "relay"), PARTITIONS, 1)])
        await admin.close()
        venue = settings.accounts["a0"].base_url
        await self.start_program("relay", servers, settings.kafka.topic_prefix, venue, len(settings.accounts))

    async def start_program(self, name, *arguments):
        """A module of this folder."""
        command = [sys.executable, "-m", f"tests.bench.speed.{name}", *map(str, arguments)]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        self._exits.push_async_callback(process.wait)
        self._exits.callback(process.kill)
        assert await process.stdout.readline() == b"ready\n"
        self.others[name] = process.pid

    def _processes(self):
        found = [(name, psutil.Process(pid)) for name, pid in self.others.items()]
        for child in self.stack.running("paper", *UP):
            found.append((child.name, process := psutil.Process(child.pid)))
            if child.name == "up":
                found += [(_name_of(each), each) for each in process.children(recursive=True)]
        return found

    def cpu_s(self, processes=None):
        times = ({name: sum(process.cpu_times()[:2])} for name, process in processes or self._processes())
        return sum(map(Counter, times), Counter())

    def memory_mib(self, names=UP):
        return sum(process.memory_info().rss for name, process in self._processes() if name in names) / 2**20

    async def quiet(self):
        """Asking the venue how far things are would load it, so the end is read off the processor."""
        calm, processes = 0, self._processes()
        while calm < 3:
            before = self.cpu_s(processes)
            await asyncio.sleep(QUIET_S)
            busiest_s = max((self.cpu_s(processes) - before).values(), default=0)
            calm = calm + 1 if busiest_s < QUIET_S * QUIET_SHARE else 0

    async def status(self, holds=lambda status: True, every_s=0.5):
        """Once every account is trading."""
        while True:
            status = await read_status(self.log, self.stack.settings)
            if all(account.state == "trading" for account in status.accounts) and holds(status):
                return status
            await asyncio.sleep(every_s)

    def signal(self, **fields):
        return {"id": f"b{next(self._ids)}", "created_at": time.time(), "symbol": "SOLUSDT", "side": "long", **fields}

    async def to_kafka(self, signal, system="onceward"):
        key = signal.get("account", "").encode() or None
        await self._producer.send(topic_name(self.stack.settings, TOPICS[system]), orjson.dumps(signal), key)

    async def publish(self, system, **fields):
        await self.to_kafka(self.signal(**fields), system)

    async def open(self, round, group=None, *, case="", terms=None, send=None):
        """For a group, or for the account whose turn it is. `terms` are its size and stop, and `send` its way in."""
        settings = self.stack.settings
        names = settings.groups[group] if group else [f"a{next(self._turns) % len(settings.accounts)}"]
        names = [name.replace("a", "r") for name in names] if round.system == "relay" else names
        size = max(self._sizes[name] for name in names) + 1
        terms = terms or {"amount": str(1 + Decimal(size) / 100), "stop_loss": "95"}
        signal = self.signal(**{"group": group} if group else {"account": names[0]}, **terms, allow_repeat=True)
        published_at = now_ms()
        await (send(signal) if send else self.to_kafka(signal, round.system))
        for name in names:
            self._sizes[name] = size
            round.trades.append(Trade(name, signal["id"], published_at, case))

    async def steady(self, round, rate, seconds=STEADY_S, cases=None):
        """On a schedule, whether or not earlier signals have been answered. `cases` are terms that take turns."""
        start, cases = time.monotonic(), [*(cases or {"": None}).items()]
        for number in range(rate * seconds):
            await asyncio.sleep(start + number / rate - time.monotonic())
            case, terms = cases[number % len(cases)]
            await self.open(round, case=case, terms=terms)

    async def burst(self, round, signals):
        for _ in range(signals):
            await self.open(round)

    async def play(self, system, load, *, closing=True, **options):
        """Unless `closing` is off, its lots are then closed, or their sweeps would weigh on the next round."""
        before, round = self.cpu_s(), Round(system)
        await load(self, round, **options)
        await self._until_all_are("protected", round)
        if system == "onceward":  # Its fees are booked a little later, and that work counts too.
            await asyncio.sleep(AFTER_A_FILL_S)
            await self.quiet()
        round.cpu_s, round.ended_at = self.cpu_s() - before, now_ms()
        round.memory_mib = self.memory_mib()
        self.rounds.append(round)
        if system == "onceward" and closing:
            for name in dict.fromkeys(trade.account for trade in round.trades):
                await self.publish(system, account=name, action="close")
            await self._until_all_are("closed", round)
            self._closed.add(round.began_at)
        return round

    async def _until_all_are(self, status, round):
        """And until all is quiet. That alone would not do, since a pause can pass for the end."""
        async with asyncio.timeout(ANSWERED_WITHIN_S):
            while True:
                await self.quiet()
                if round.system == "relay":
                    return
                statuses = await self.statuses()
                told = [statuses[trade.account, trade.signal_id] for trade in round.trades]
                assert not (failed := [each for each in told if each.keys() & FAILED]), failed[:5]
                if all(status in each for each in told):
                    return

    async def records(self, topic, read_to=None):
        """`read_to` has the offset to go on from in each partition, and is kept up to date."""
        read_to = Counter() if read_to is None else read_to
        for partition in range(PARTITIONS):
            first, end = await self.log.bounds(topic, partition)
            async for records in self.log.read(topic, partition, max(first, read_to[partition]), end):
                for record in records:
                    yield orjson.loads(record.value)
            read_to[partition] = end

    async def statuses(self):
        """By account and signal: each status that it has had, with its reason."""
        async for result in self.records(Topic.RESULTS, self._read_to):
            self._statuses[result["account"], result["signal_id"]][result["status"]] = result.get("reason")
        return self._statuses

    async def judge(self):
        """Fills in the times. Each signal must have one entry and one stop; ours must be `protected`, and sold once."""
        statuses = await self.statuses()
        requests_of = {name: (await self.paper.account(name)).requests for name in self._sizes}
        for round, following in pairwise([*self.rounds, Round(began_at=math.inf)]):
            round.judge(requests_of, following.began_at, is_closed=round.began_at in self._closed)
            for trade in round.trades if round.system == "onceward" else ():
                assert "protected" in (told := statuses[trade.account, trade.signal_id]), f"{trade}: {told}"


def _name_of(child_of_up):
    words = child_of_up.cmdline()
    return words[words.index("run") + 1] if "run" in words else "read model"


@asynccontextmanager
async def rigged(broker, accounts, limits=None, *, policy=None, away_ms=0, venue="paper"):
    """The venue and the topics, with no service yet. Besides `all`, each 200 accounts are a group: g0, g1, ..."""
    port = free_port()
    where = {"base_url": f"http://{LOOPBACK}:{port}"} if away_ms else {}
    tables = {
        f"a{number}": {"venue": venue, "groups": ["all", f"g{number // 200}"], **where} for number in range(accounts)
    }
    async with AsyncExitStack() as exits:
        started = running(broker, tables, partitions=PARTITIONS, services=(), limits=limits, policy=policy)
        stack, paper = await exits.enter_async_context(started)
        stack.collector.keeps = False
        await ensure_topics(stack.settings)
        producer = await exits.enter_async_context(AIOKafkaProducer(bootstrap_servers=broker.address))
        rig = Rig(broker, stack, producer, paper, await exits.enter_async_context(KafkaLog(stack.settings)), exits)
        if away_ms:
            await rig.start_program("distance", port, urlsplit(stack.paper_url).port, away_ms)
        yield rig
