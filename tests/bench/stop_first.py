"""How long a market entry's fill goes without its stop on USD-M, under default settings, by the venue's ledger.

python -m tests.bench.stop_first
"""

import asyncio
import os
import statistics

from onceward_services.client import Client
from onceward_services.paper.faults import Canned, Rule
from tests.bench.stack import own_broker, running

RUNS = 20
CASES = {
    "From flat, a normal reply": ("normal", True),
    "From flat, the reply hangs": ("never", True),
    "From flat, the connection resets": ("drop", True),
    "From flat, a 502": (Canned.page(502), True),
    "Beside a lot, so that the stop follows the fill, the reply hangs": ("never", False),
}


async def open_a_lot(client, account):
    entry = {"symbol": "BTCUSDT", "side": "long", "amount": "0.05", "stop_loss": "58000", "allow_repeat": True}
    sent = await client.publish(account=account, **entry)
    async with asyncio.timeout(60):
        assert (await sent.result()).status == "protected"


async def bare_ms(client, paper, account, reply, from_flat):
    if not from_flat:
        await open_a_lot(client, account)
    await paper.inject(Rule(account=account, operation="entry", reply=reply))
    await open_a_lot(client, account)
    ledger = await paper.account(account)
    assert len(ledger.requests_for("entry")) == len(ledger.open_stops()) == (1 if from_flat else 2)
    return sum(span.end_ms - span.start_ms for span in ledger.bare_spans() if span.end_ms > ledger.fills[-1].time_ms)


async def measure(broker):
    accounts = {f"run{number}": {} for number in range(RUNS * len(CASES))}
    async with running(broker, accounts, partitions=12) as (stack, paper), Client.from_config(stack.settings) as client:
        unused = iter(accounts)
        return {
            name: [await bare_ms(client, paper, next(unused), *case) for _ in range(RUNS)]
            for name, case in CASES.items()
        }


def main():
    with own_broker() as broker:
        measured = asyncio.run(measure(broker))
    print(f"Milliseconds from the fill to the stop, in {RUNS} runs each. With 0, the stop was there first.")
    for name, times in measured.items():
        print(f"{name}: median {statistics.median(times):.0f}, worst {max(times)}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
