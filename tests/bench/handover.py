"""How soon an address ban silences every instance, and how soon a lost owner's accounts trade again.

Three placement instances and a reconciler, twelve partitions, default settings, ten signals a second over 24 accounts.
Every figure is from the venue's ledger.

python -m tests.bench.handover [ROUNDS]
"""

import asyncio
import statistics
import sys
import time
from contextlib import AsyncExitStack

from onceward_services.paper.faults import Rule
from onceward_services.tools.local.stack import PIPELINE
from tests.bench.stack import own_broker, running
from tests.e2e.conftest import connect
from tests.e2e.console import Load, accounts_on_each_partition, owners, status, stop_sending

PARTITIONS, INSTANCES, BAN_S = 12, 3, 3
ACCOUNTS = accounts_on_each_partition(PARTITIONS, each=2)


async def last_request_after_a_ban(rig, load):
    """One reply alone carries the ban, so the other instances can only learn of it through Kafka."""
    name = await rig.paper.inject(Rule(operation="positions", executes=False, reply=stop_sending(418, BAN_S)))
    async with asyncio.timeout(60):
        while await rig.paper.faults():  # until a request has drawn it
            await asyncio.sleep(0.1)
    await asyncio.sleep(BAN_S)
    await load.flows()
    requests = (await rig.paper.ledger()).requests
    told_at = next(request.answered_ms for request in requests if request.fault == name)
    return max([0, *(r.arrived_ms - told_at for r in requests if r.arrived_ms < told_at + 1000 * BAN_S)]) / 1000


async def until_another_trades(rig, load, end):
    """Until the last of the lost instance's partitions has sent an entry that was not the lost instance's."""
    settings, view = rig.stack.settings, await status(rig)
    victim = rig.stack.running("placement")[0]
    lost = {each.partition for each in view.partitions if each.owner.endswith(f":{victim.pid}")}
    ended_at = time.time() * 1000
    end(victim)
    # A signal for each lost partition, so that the figure does not include a wait for the load to come round.
    probes = {settings.partition_of(t.account): t for t in load.traders if settings.partition_of(t.account) in lost}
    await asyncio.sleep(0.1)  # by when it takes no more entries
    amounts = [await load.send(trader) for trader in probes.values()]
    await load.flows()
    entries = [order for account in (await rig.paper.ledger()).accounts.values() for order in account.entries()]
    traded_at = {order.quantity: order.created_ms for order in entries}
    await rig.stack.start("placement")
    return (max(traded_at[amount] for amount in amounts) - ended_at) / 1000


async def measure(broker, rounds):
    measures = {
        "Last request after an address ban": last_request_after_a_ban,
        "Trading again after SIGKILL": lambda rig, load: until_another_trades(rig, load, lambda child: child.kill()),
        "Trading again after SIGTERM": lambda rig, load: until_another_trades(rig, load, lambda c: c.terminate()),
    }
    services = (*PIPELINE, *["placement"] * (INSTANCES - 1))
    async with (
        running(broker, ACCOUNTS, partitions=PARTITIONS, services=services) as (stack, _),
        AsyncExitStack() as exits,
    ):
        rig = await connect(stack, exits)
        for title, one_round in measures.items():
            seconds = []
            for _ in range(rounds):
                await owners(rig, INSTANCES)
                async with Load(rig, ACCOUNTS, every_s=0.1) as load:
                    await load.flows()
                    seconds.append(await one_round(rig, load))
                await load.verdict()
                await load.close_all()
            each = " ".join(f"{figure:.3f}" for figure in seconds)
            print(
                f"{title}: median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s ({each})", flush=True
            )


def main(rounds=5):
    with own_broker() as broker:
        asyncio.run(measure(broker, rounds))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
