"""How long a resting entry's fill goes without its stop where none goes early, with the stream up.

python -m tests.bench.resting_fill
"""

import asyncio
import os
import random
import statistics

from onceward_services.client import Client
from onceward_services.paper.limits import Limits
from tests.bench.stack import own_broker, running

RUNS = 20
POLL_S = 2


async def bare_seconds(client, paper, account):
    await paper.set_account(account, early_stops=False)
    await client.publish(account=account, symbol="SOLUSDT", side="long", amount="1", price="99", stop_loss="95")
    ledger = await paper.wait_for(account, lambda ledger: ledger.entries() and ledger.streams, timeout_s=60)
    await asyncio.sleep(random.uniform(0.5, 0.5 + POLL_S))  # So that the fill falls anywhere between two polls.
    await paper.fill(account, ledger.entries()[0].client_id)
    ledger = await paper.wait_for(account, lambda ledger: ledger.open_stops())
    [span] = ledger.bare_spans()
    return span.seconds


async def measure(broker):
    accounts = {f"run{number}": {"venue": "binanceusdm"} for number in range(RUNS)}
    async with (
        running(broker, accounts, partitions=12, limits=Limits()) as (stack, paper),
        Client.from_config(stack.settings) as client,
    ):
        return [await bare_seconds(client, paper, account) for account in accounts]


def main():
    with own_broker() as broker:
        seconds = asyncio.run(measure(broker))
    print("Milliseconds from the fill to the stop:", *(f"{1000 * each:.0f}" for each in seconds))
    print(f"Median {1000 * statistics.median(seconds):.0f}, worst {1000 * max(seconds):.0f}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
