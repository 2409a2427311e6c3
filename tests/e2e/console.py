"""An operator's side of a stack: its commands, and a load whose every signal can be told apart in the ledger."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from decimal import Decimal
from itertools import count
from typing import NamedTuple

from onceward_infra.log import LogError
from onceward_infra.settings import Kafka, Settings
from onceward_schemas.result import Status
from onceward_services.client import is_settled
from onceward_services.operations.views.reading import read_outages, read_status
from onceward_services.paper.faults import Canned
from tests.e2e.scenario import PATIENCE_S, SOL, Trader

_AMOUNTS = (Decimal(number) / 100 for number in count(100))


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


@asynccontextmanager
async def running(rig, *arguments, config=None, stderr=asyncio.subprocess.PIPE):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "onceward_services.cli", *arguments, "--config", config or rig.stack.config),
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
        env=rig.stack.env,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
            await process.wait()


async def onceward(rig, *arguments, config=None):
    async with running(rig, *arguments, config=config) as process:
        out, err = await asyncio.wait_for(process.communicate(), PATIENCE_S)
    return Ran(process.returncode, out.decode(), err.decode())


async def status(rig, where=lambda status: True, account=None):
    """The view that `onceward status` prints, once it satisfies `where`."""

    async def satisfying():
        view = await read_status(rig.log, rig.stack.settings, account)
        return view if where(view) else await asyncio.sleep(0.15)

    return await rig.until(satisfying)


async def state(trader, wanted=None, where=lambda account: True):
    def holds(view):
        return wanted in (None, view.accounts[0].state) and where(view.accounts[0])

    return (await status(trader.rig, holds, trader.account)).accounts[0]


async def owners(rig, instances):
    """Wait until this many instances of placement share the partitions, and every account trades."""

    def shared(view):
        pids = {int(partition.owner.rpartition(":")[2]) for partition in view.partitions if partition.owner}
        alive = {child.pid for child in rig.stack.running("placement")}
        return len(pids) == instances and pids <= alive and all(account.state == "trading" for account in view.accounts)

    await status(rig, shared)


async def owner_of(rig, account):
    [partition] = (await status(rig, account=account)).partitions
    return next(child for child in rig.stack.children if partition.owner.endswith(f":{child.pid}"))


async def outage(trader, where):
    """The account's first outage that satisfies `where`."""

    async def found():
        outages = await read_outages(trader.rig.log, trader.rig.stack.settings, trader.account)
        return next(filter(where, outages), None) or await asyncio.sleep(0.15)

    return await trader.rig.until(found)


def stop_sending(status, seconds):
    """Only the one request that gets this reply is told. The venue would go on serving the rest."""
    reply = Canned.error(status, -1003, "Too many requests.")
    return reply.model_copy(update={"headers": reply.headers | {"Retry-After": str(seconds)}})


def accounts_on_each_partition(partitions, each):
    settings, taken, names = Settings(kafka=Kafka(partitions=partitions)), Counter(), {}
    for name in (f"a{number}" for number in range(100 * partitions * each)):
        taken[settings.partition_of(name)] += 1
        if taken[settings.partition_of(name)] <= each:
            names[name] = {}
    return names


class Load:
    """Entries on every account in turn, each of an amount of its own."""

    def __init__(self, rig, accounts, every_s=0.2):
        self.rig, self.every_s = rig, every_s
        self.traders = [Trader(rig, account) for account in accounts]
        self.sent = []
        self._running = False

    async def __aenter__(self):
        self._running = True
        self._task = asyncio.create_task(self._keep_sending())
        return self

    async def __aexit__(self, *_):
        self._running = False
        await self._task

    async def _keep_sending(self):
        while self._running:
            await self.send(self.traders[len(self.sent) % len(self.traders)])
            await asyncio.sleep(self.every_s)

    async def send(self, trader):
        """As a sender should: the same signal again, until Kafka confirms it. Returns its amount."""
        signal = trader.signal(amount=next(_AMOUNTS), allow_repeat=True)
        async with asyncio.timeout(2 * PATIENCE_S):
            while True:
                with suppress(LogError):
                    self.sent.append((await self.rig.client.publish(signal)).signal)
                    return signal["amount"]

    async def close_all(self):
        await asyncio.gather(*(trader.close() for trader in self.traders))
        await asyncio.gather(*(trader.flat() for trader in self.traders))

    async def flows(self):
        """Wait until every account has a protected entry from a signal that is sent from now on."""
        before = len(self.sent)

        async def all_traded():
            fresh = {signal.id for signal in self.sent[before:]}
            traded = {r.account for r in await self.rig.results() if r.signal_id in fresh and r.status == "protected"}
            return len(traded) == len(self.traders) or await asyncio.sleep(0.2)

        await self.rig.until(all_traded)

    async def verdict(self):
        """Each signal is answered and traded at most once, the ledger bears out its result, and no lot is bare."""

        async def answered():
            latest = {r.signal_id: r for r in sorted(await self.rig.results(), key=lambda result: result.version)}
            done = all(signal.id in latest and is_settled(latest[signal.id]) for signal in self.sent)
            return latest if done else await asyncio.sleep(0.2)

        results = await self.rig.until(answered)
        for trader in self.traders:
            mine = [(signal.amount, results[signal.id]) for signal in self.sent if signal.account == trader.account]
            first = min(signal.amount for signal in self.sent)
            entered = sorted(
                order.quantity for order in (await trader.ledger()).entries(SOL) if order.quantity >= first
            )
            assert entered == sorted(amount for amount, result in mine if result.filled)
            held = [amount for amount, result in mine if result.status is Status.PROTECTED]
            await trader.holds(sum(held), [(amount, 95) for amount in held])
