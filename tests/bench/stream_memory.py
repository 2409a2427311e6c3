"""What 200 open order streams add to a process's memory, with the paper venue in another process. Linux only.

python -m tests.bench.stream_memory
"""

import asyncio
import os
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from onceward_infra.tasks import Tasks
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.paper.client import PaperClient
from onceward_services.runtime.instance import wall_ms
from onceward_services.tools.local.stack import Stack
from onceward_services.venues.registry import Venues
from onceward_services.venues.streams import Streams
from onceward_services.venues.transport.wire import new_http_client

ACCOUNTS = 200


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def measure(stack):
    await stack.start("paper")
    async with new_http_client() as session, Tasks() as tasks, PaperClient(stack.paper_url) as paper:
        venues = Venues(stack.settings, session, tasks, Bans(), print, wall_ms, Random())
        venues.share = 1
        streams = Streams(stack.settings, venues, tasks, enabled=True)
        before = resident_mib()
        for account in venues.sessions:
            streams.want(account, Priority.ENTER, print)
        for account in venues.sessions:
            await paper.wait_for(account, lambda ledger: ledger.streams)
        print(f"{before:.0f} MiB before, and {resident_mib() - before:.1f} MiB more with {ACCOUNTS} streams")


if __name__ == "__main__":
    accounts = {f"a{number}": {"venue": "binanceusdm"} for number in range(ACCOUNTS)}
    with TemporaryDirectory() as folder, Stack(Path(folder), "127.0.0.1:1", accounts) as stack:
        asyncio.run(measure(stack))
