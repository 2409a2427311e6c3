"""How long a market entry's fill goes without its stop on USD-M, under default settings, by the venue's ledger.

python tests/bench/stop_first.py
"""

import asyncio
import os
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from onceward_infra.broker import Broker
from onceward_infra.ports import free_port
from onceward_services.client import Client
from onceward_services.local.stack import PIPELINE, Stack
from onceward_services.paper.client import PaperClient
from onceward_services.paper.faults import Canned, Rule
from onceward_services.paper.limits import Limits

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


async def measure(stack):
    await stack.start("paper")
    async with PaperClient(stack.paper_url) as paper:
        await paper.set_limits(Limits.lifted())  # The runs' accounts share one address.
        await stack.start(*PIPELINE)
        accounts = iter(stack.settings.accounts)
        async with Client.from_config(stack.settings) as client:
            return {
                name: [await bare_ms(client, paper, next(accounts), *case) for _ in range(RUNS)]
                for name, case in CASES.items()
            }


def main():
    with TemporaryDirectory() as folder:
        broker = Broker(free_port(), Path(folder, "broker"))
        broker.start()
        try:
            accounts = {f"run{number}": {} for number in range(RUNS * len(CASES))}
            with Stack(Path(folder), broker.address, accounts, kafka={"partitions": 12}) as stack:
                measured = asyncio.run(measure(stack))
        finally:
            broker.kill()
    print(f"Milliseconds from the fill to the stop, in {RUNS} runs each. With 0, the stop was there first.")
    for name, times in measured.items():
        print(f"{name}: median {statistics.median(times):.0f}, worst {max(times)}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
