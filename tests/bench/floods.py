"""What a flood on one account costs, and how long another account's close takes meanwhile.

    python -m tests.bench.floods [PART ...]

Real Kafka, every service and the paper venue. Except in `meta`, all accounts share one partition.
"""

import argparse
import asyncio
import time
from contextlib import asynccontextmanager
from itertools import count

import psutil

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import Outgoing
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.client import Client, stamped
from onceward_services.paper.faults import Canned, Rule
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.stack import own_broker, running

SERVICES = (*PIPELINE, "gateway")
LONG = {"symbol": "SOLUSDT", "side": "long", "amount": "1", "stop_loss": "95"}
OTHERS = [f"other{number}" for number in range(8)]
NEIGHBOURS = {name: {} for name in ("main", *OTHERS)}
THOUSAND, MIB = 1_000, 2**20


class Site:
    def __init__(self, stack, paper, log):
        self.stack, self.paper, self.log = stack, paper, log

    def cpu_s(self):
        return sum(psutil.Process(self.stack.running("placement")[0].pid).cpu_times()[:2])

    def memory(self):
        """Of every service, and the dashboard's read model."""
        parents = [psutil.Process(child.pid) for child in self.stack.running(*SERVICES)]
        return sum(process.memory_info().rss for parent in parents for process in (parent, *parent.children()))

    async def results(self):
        partitions = range(self.stack.settings.kafka.partitions)
        return sum([(await self.log.bounds(Topic.RESULTS, partition))[1] for partition in partitions])

    async def publish(self, signals):
        await self.log.append(Topic.SIGNALS, 0, [Outgoing(to_json(stamped(signal))) for signal in signals])

    async def hold(self, *accounts):
        await self.publish({"account": account, **LONG} for account in accounts)
        for account in accounts:
            await self.paper.wait_for(account, lambda ledger: ledger.open_stops() and ledger.fills, timeout_s=60)

    async def flood(self, signals, answers):
        """All at once. Returns placement's milliseconds of processor time a result, for the first and last thousand."""
        before, samples = await self.results(), [(0, self.cpu_s())]
        await self.publish(signals)
        while samples[-1][0] < answers:
            await asyncio.sleep(0.1)
            samples.append((await self.results() - before, self.cpu_s()))
        first = next(sample for sample in samples if sample[0] >= THOUSAND)
        last = next(sample for sample in reversed(samples) if sample[0] <= samples[-1][0] - THOUSAND)
        return [1000 * (b[1] - a[1]) / (b[0] - a[0]) for a, b in ((samples[0], first), (last, samples[-1]))]

    @asynccontextmanager
    async def closing_others(self, every_s):
        """One after the other while the flood lasts. Each is done when its account is flat, with no order left."""
        seconds = []

        async def close_each():
            for account in OTHERS:
                await asyncio.sleep(every_s)
                began = time.monotonic()
                await self.publish([{"account": account, "symbol": "SOLUSDT", "side": "long", "action": "close"}])
                await self.paper.wait_for(account, lambda now: not (now.positions or now.open_orders()), timeout_s=120)
                seconds.append(time.monotonic() - began)

        await self.hold(*OTHERS)
        closing = asyncio.create_task(close_each())
        yield
        closing.cancel()
        print(f"  {len(seconds)} closes of other accounts meanwhile: worst {max(seconds):.2f} s")


@asynccontextmanager
async def site_with(broker, accounts, partitions=1):
    async with (
        running(broker, accounts, partitions=partitions, services=SERVICES) as (stack, paper),
        KafkaLog(stack.settings) as log,
    ):
        yield Site(stack, paper, log)


def say_cost(first, last):
    print(f"  placement: {first:.2f} ms a decision in the first thousand, {last:.2f} in the last ({last / first:.2f}x)")


def move(number):
    return {
        "account": "main",
        "symbol": "SOLUSDT",
        "action": "move_stop",
        "stop_loss": f"{90 + number % 500 / 100:.2f}",
    }


async def moves(broker):
    print("20,000 moves of one stop, each sent when the last is done")
    async with site_with(broker, NEIGHBOURS) as site:
        await site.hold("main")
        async with Client.from_config(site.stack.settings) as client, site.closing_others(20):
            costs = []
            for start in range(0, 20 * THOUSAND, THOUSAND):
                before = site.cpu_s()
                for number in range(start, start + THOUSAND):
                    assert (await (await client.publish(**move(number))).result()).status == "protected"
                costs.append(site.cpu_s() - before)
            say_cost(costs[0], costs[-1])


async def burst_of_moves(broker):
    print("20,000 moves of one stop, all at once")
    async with site_with(broker, NEIGHBOURS) as site:
        await site.hold("main")
        async with site.closing_others(1):
            say_cost(*await site.flood(map(move, range(20 * THOUSAND)), 20 * THOUSAND))


async def opens(broker):
    print("30,000 opens at once, to an account whose key is revoked")
    async with site_with(broker, NEIGHBOURS) as site:
        await site.paper.inject(Rule(account="main", times=None, executes=False, reply=Canned.error(401, -2015)))
        site.stack.kill("placement")  # So that the account has to be read again, and cannot.
        await site.stack.start("placement")
        async with site.closing_others(1):
            await asyncio.sleep(0.5)
            before, signal = site.memory(), {"account": "main", "allow_repeat": True, **LONG}
            say_cost(*await site.flood([signal] * 30 * THOUSAND, 29_500))
        await asyncio.sleep(12)
        print(f"  memory of all services: {(site.memory() - before) / 30 / THOUSAND:.0f} bytes more a signal")


async def duplicates(broker):
    print("Duplicates, 40,000 at a time")
    async with site_with(broker, NEIGHBOURS) as site:
        await site.publish([{"account": "main", **LONG}])
        await asyncio.sleep(3)
        before = site.memory()
        for times in count(1):
            await site.flood([{"account": "main", **LONG}] * 40 * THOUSAND, 40 * THOUSAND)
            print(f"  after {40 * times},000: {(site.memory() - before) / MIB:.0f} MiB more", flush=True)
            if times == 10:
                return


async def meta(broker):
    print("One signal to 1,000 accounts")
    grown = {}
    for size in (0, 60_000):
        async with site_with(broker, {f"a{number}": {"groups": ["all"]} for number in range(THOUSAND)}, 12) as site:
            await asyncio.sleep(5)
            before = peak = site.memory()
            await site.publish([{"group": "all", **LONG, "meta": {"note": "x" * size} if size else None}])
            while await site.results() < THOUSAND:
                await asyncio.sleep(0.5)
            for _ in range(30):  # For two heartbeats, and the read model.
                await asyncio.sleep(0.5)
                peak = max(peak, site.memory())
            grown[size] = (peak - before) / MIB
            print(f"  with {size:,} bytes of meta: {grown[size]:.0f} MiB more", flush=True)
    print(f"  the meta adds {grown[60_000] - grown[0]:.0f} MiB")


PARTS = {part.__name__: part for part in (moves, burst_of_moves, opens, duplicates, meta)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parts = [PARTS[name] for name in parser.parse_args().parts]
    with own_broker() as broker:
        for part in parts:
            asyncio.run(part(broker))


if __name__ == "__main__":
    main()
