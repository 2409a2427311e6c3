"""Placement and the reconciler in the test's own process, over HTTP to the paper venue, on the simulation's Kafka."""

import asyncio
from contextlib import AsyncExitStack
from random import Random

import pytest

from onceward_infra.log import Outgoing
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.event import JournalRecord
from onceward_schemas.message import to_json
from onceward_schemas.policy import Policy
from onceward_schemas.result import Result
from onceward_schemas.topics import Topic
from onceward_services.client import stamped
from onceward_services.runtime.instance import World, wall_ms
from onceward_services.venues.transport.wire import new_http_client
from tests.services.paper.conftest import paper  # noqa: F401
from tests.simulation.kafka import Cluster, SimulatedGroup, SimulatedLog, values
from tests.simulation.scheduler import Process
from tests.simulation.streams import Streams
from tests.simulation.world import SERVICES

PATIENCE_S = 60
ENTRY = {"account": "ann", "symbol": "SOLUSDT", "side": "long", "amount": "1", "stop_loss": "95"}


class RealTime:
    """What the simulated Kafka takes for a process and its scheduler."""

    dead, frozen = False, None
    settle = Process.settle
    wall_ms = staticmethod(wall_ms)

    def __init__(self):
        self.loop, self.scheduler = asyncio.get_running_loop(), self

    def __getattr__(self, name):
        return getattr(self.loop, name)


class Services:
    """They trade the account "ann"."""

    def __init__(self, paper, settings):  # noqa: F811
        self.paper, self.settings, self.instances = paper, settings, {}
        self.cluster = Cluster(RealTime(), Random(), 1, lambda seconds: None)
        Streams(self.cluster, settings, Random())

    async def start(self, exits):
        session, stop, process = await exits.enter_async_context(new_http_client()), asyncio.Event(), self.cluster.world
        tasks = []
        for name, (kind, topics) in SERVICES.items():
            log, group = SimulatedLog(self.cluster, process), SimulatedGroup(self.cluster, process, name, topics)
            self.instances[name] = kind(World(self.settings, name, log, group, session, wall_ms, Random(), True))
            tasks.append(asyncio.create_task(self.instances[name].run(lambda: None, stop)))
        exits.push_async_callback(asyncio.gather, *tasks)
        exits.callback(stop.set)

    def send(self, **changes):
        signal = stamped(ENTRY | changes)
        self.cluster.write(Topic.SIGNALS, 0, [Outgoing(to_json(signal))])
        return signal["id"]

    def results(self, signal_id):
        results = (Result.decode(record.value) for record in values(self.cluster, Topic.RESULTS))
        return [result for result in results if result.signal_id == signal_id]

    def events(self, kind):
        records = (JournalRecord.decode(record.value) for record in values(self.cluster, Topic.EVENTS))
        return [event for record in records for event in record.events if event.kind == kind]

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while not (value := condition()):
                await asyncio.sleep(0.02)
        return value

    async def result(self, signal_id, status):
        try:
            return await self.until(lambda: next((r for r in self.results(signal_id) if r.status == status), None))
        except TimeoutError:
            pytest.fail(f"Never {status}, only {[(str(r.status), r.detail) for r in self.results(signal_id)]}")

    async def ledger(self, condition=lambda ledger: True):
        return await self.paper.wait_for("ann", condition, timeout_s=PATIENCE_S)

    async def after(self, count, operation):
        """The ledger, once this many more such reads have been made."""
        enough = len((await self.ledger()).requests_for(operation)) + count
        return await self.ledger(lambda ledger: len(ledger.requests_for(operation)) >= enough)


@pytest.fixture
async def start(paper, monkeypatch):  # noqa: F811
    keys = {"api_key_env": "ann", "secret_env": "paper-ann", "passphrase_env": "paper-ann"}
    for setting, value in keys.items():
        monkeypatch.setenv(setting, value)
    async with AsyncExitStack() as exits:

        async def start(venue, **policy):
            sources = {setting: setting for setting in keys}
            account = Account(name="ann", venue=venue, base_url=paper.url, policy=Policy(**policy), **sources)
            services = Services(paper, Settings(kafka=Kafka(partitions=1), accounts={"ann": account}))
            await services.start(exits)
            return services

        yield start
