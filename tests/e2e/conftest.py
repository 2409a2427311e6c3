"""Real service processes, on the real broker, trading on the paper venue through ccxt.

Most tests of a module share one running stack, and each has an account of its own on it:

    @pytest.mark.account(venue="binanceusdm", protect_within_s=2)  # optional: any keys of an account's table
    async def test_something(rig, account):
        await rig.paper.inject(Rule(account=account, operation="entry", reply="drop"))
        await rig.result(await rig.send(account), status="protected")
        assert len((await rig.paper.account(account)).entries()) == 1

Repeat the marker and ask for `accounts` to get several. On the shared stack, name the account in every fault. A test
that kills a process, moves a price, or bans or skews the whole venue starts a stack of its own with `private_rig`.
"""

import asyncio
import inspect
import time
from collections import defaultdict
from contextlib import AsyncExitStack

import pytest

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import SINGLE_PARTITION, ensure_topics
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.topics import Topic
from onceward_services.client import Client, stamped
from onceward_services.paper.client import PaperClient
from onceward_services.paper.limits import Limits
from onceward_services.tools.local.stack import PIPELINE, Stack, ready

PATIENCE_S = 60
ENTRY = {"symbol": "BTC/USDT:USDT", "side": "long", "amount": "0.05", "stop_loss": "58000", "take_profit": "64000"}
LOG_LINES_SHOWN = 60
STACKS = pytest.StashKey[list]()


class Rig:
    """One test's view of a stack. `stack` has the processes and `stack.collector` the spans; `paper` is the venue."""

    def __init__(self, stack, client, paper, log):
        self.stack, self.client, self.paper, self.log = stack, client, paper, log
        self._records = defaultdict(list)
        self._reading = asyncio.Lock()

    def signal(self, account, **changes):
        """A new 0.05 BTC long with a stop and a target. A field set to None is left out."""
        entry = ENTRY if changes.get("action", "open") == "open" else {"symbol": ENTRY["symbol"], "side": "long"}
        return stamped({"account": account, **entry, **changes})

    async def send(self, account, **changes):
        """Publish `signal(...)`, and return its id."""
        return (await self.client.publish(self.signal(account, **changes))).signal.id

    async def result(self, signal_id, where=lambda result: True, **fields):
        """Wait for the signal's first result that has these fields and satisfies `where`."""

        async def found():
            having = (r for r in await self.results(signal_id) if all(getattr(r, k) == v for k, v in fields.items()))
            return next(filter(where, having), None)

        try:
            return await self.until(found)
        except TimeoutError:
            seen = [(r.account, str(r.status), r.reason, r.detail) for r in await self.results(signal_id)]
            pytest.fail(f"{signal_id} got no such result ({fields}), only {seen}")

    async def results(self, signal_id=None, *, account=None):
        """Those published so far, in each account's order."""
        results = (Result.decode(record.value) for record in await self.records(Topic.RESULTS))
        return [r for r in results if signal_id in (None, r.signal_id) and account in (None, r.account)]

    async def dead_letters(self):
        return [DeadLetter.decode(record.value) for record in await self.records(Topic.DEAD_LETTERS)]

    async def records(self, topic):
        """All that a topic holds, partition after partition."""
        partitions = range(1 if topic in SINGLE_PARTITION else self.stack.settings.kafka.partitions)
        async with self._reading:
            for partition in partitions:
                seen = self._records[topic, partition]
                first, end = await self.log.bounds(topic, partition)
                async for batch in self.log.read(topic, partition, seen[-1].offset + 1 if seen else first, end):
                    seen += batch
        return [record for partition in partitions for record in self._records[topic, partition]]

    async def until(self, condition, timeout_s=PATIENCE_S):
        """Poll a function, async or not, and return its first true value."""
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.05)
        raise TimeoutError(f"The condition did not hold within {timeout_s} s")


async def start(stack, services):
    """The venue comes first, so that the services read the raised limits."""
    await stack.start("paper")
    async with PaperClient(stack.paper_url) as paper:
        await paper.set_limits(Limits.lifted())
    children = [stack.launch(name) for name in services]
    await ensure_topics(stack.settings)
    await ready(*children)


async def connect(stack, exits):
    client = await exits.enter_async_context(Client.from_config(stack.settings))
    paper = await exits.enter_async_context(PaperClient(stack.paper_url))
    return Rig(stack, client, paper, await exits.enter_async_context(KafkaLog(stack.settings)))


@pytest.fixture(scope="module")
def accounts_by_test(request):
    """They go into the config beforehand, since a change to it takes seconds to be noticed."""
    return {
        test.nodeid: {
            f"t{number}-{index}": table
            for index, table in enumerate([mark.kwargs for mark in test.iter_markers("account")][::-1] or [{}])
        }
        for number, test in enumerate(request.session.items)
        if "accounts" in test.fixturenames and test.module is request.module
    }


@pytest.fixture(scope="module")
def shared_stack(broker, accounts_by_test, tmp_path_factory):
    """For one module only: its sweeps of the lots that tests leave behind would slow down all the others."""
    tables = {name: table for accounts in accounts_by_test.values() for name, table in accounts.items()}
    with Stack(tmp_path_factory.mktemp("stack"), broker.address, tables or {"main": {}}) as stack:
        try:
            asyncio.run(start(stack, PIPELINE))
        except Exception as error:
            error.add_note("\n".join(f"{title}\n{text}" for title, text in logs_of(stack)))
            raise
        yield stack


@pytest.fixture
def accounts(request, accounts_by_test):
    """Names on the shared stack that no other test uses: one for each `account` marker, from the top."""
    return list(accounts_by_test[request.node.nodeid])


@pytest.fixture
def account(accounts):
    return accounts[0]


@pytest.fixture
async def rig(shared_stack, request):
    request.node.stash.setdefault(STACKS, []).append(shared_stack)
    async with AsyncExitStack() as exits:
        rig = await connect(shared_stack, exits)
        yield rig
        await rig.paper.clear()
    assert all(child.running for child in shared_stack.children), "A process of the shared stack has ended"


@pytest.fixture
async def private_rig(broker, tmp_path_factory, request):
    """`await private_rig()` has the account "main". It takes `Stack`'s options, and the services to start."""
    async with AsyncExitStack() as exits:

        async def new(accounts=None, *, services=PIPELINE, bootstrap_servers=broker.address, **options):
            stack = Stack(tmp_path_factory.mktemp("stack"), bootstrap_servers, accounts or {"main": {}}, **options)
            request.node.stash.setdefault(STACKS, []).append(exits.enter_context(stack))
            await start(stack, services)
            return await connect(stack, exits)

        yield new


def logs_of(stack):
    for child in stack.children:
        if lines := child.log.read_text().splitlines():
            yield f"{child.log} (exit status {child.status})", "\n".join(lines[-LOG_LINES_SHOWN:])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [section for stack in item.stash.get(STACKS, []) for section in logs_of(stack)]
    return report
