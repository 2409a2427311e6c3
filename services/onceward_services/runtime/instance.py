"""One running instance of placement or the reconciler: its connections, and a worker for each partition it is given."""

import asyncio
import gc
import logging
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any, Generic, Protocol, TypeVar

from onceward_infra.egress import check_egresses
from onceward_infra.kafka.group import KafkaGroup
from onceward_infra.kafka.lag import LagProbe
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.pulses import keep_pulsing
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.kafka.watch import watch_topics
from onceward_infra.log import Group, Log, Record
from onceward_infra.reloads import Reloads
from onceward_infra.secrets import check_credentials
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks, insist
from onceward_schemas.control import Ban
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic
from onceward_services.journal.control import ControlFeed
from onceward_services.runtime.metrics import Gauges
from onceward_services.venues.registry import Venues, adapter_of
from onceward_services.venues.transport.wire import new_http_client

logger = logging.getLogger(__name__)

DRAIN_WITHIN_S = 5.0
"""Reached only when Kafka does not answer."""


@dataclass(frozen=True)
class World:
    """Everything that an instance touches. The simulation gives it another."""

    settings: Settings
    name: str
    log: Log
    group: Group
    http: Any
    wall_ms: Callable[[], Millis]
    random: Random
    has_sockets: bool = False
    """Whether the HTTP client can open WebSockets. Without them the reconciler only polls."""


class Worker(Protocol):
    ready: asyncio.Event

    async def run(self) -> None: ...

    def deliver(self, topic: Topic, records: list[Record]) -> None: ...

    def control_changed(self) -> None: ...

    def accounts_changed(self, rekeyed: set[str]) -> None: ...

    def topic_replaced(self, topic: str) -> None: ...

    def lost(self, topic: Topic, offset: int) -> None:
        """The next offset to deliver is not in the topic."""

    def retire(self, *, leaving: bool) -> None:
        """`run` is to return soon: the partition has gone to another instance, or this one is shutting down."""


W = TypeVar("W", bound=Worker)


class Instance(Generic[W]):
    def __init__(self, world: World) -> None:
        self.world, self.settings = world, world.settings
        self.tasks = Tasks()
        self.control = ControlFeed(world.log)
        self.venues = Venues(
            world.settings, world.http, self.tasks, self.control.bans, self._announce, world.wall_ms, world.random
        )
        self.workers: dict[int, W] = {}
        self.accounts = _by_partition(world.settings)
        self.is_ready = False
        self._running: dict[int, asyncio.Task[None]] = {}
        self._joined = asyncio.Event()
        self._membership: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._leaving = False

    def new_worker(self, partition: int) -> W:
        raise NotImplementedError

    async def run(self, on_ready: Callable[[], None], stop: asyncio.Event) -> None:
        async with self.tasks:
            self.tasks.spawn(self._start(on_ready))
            await self.tasks.until(stop.wait())
            await self.tasks.until(self._drain())
            if self._membership:
                self._membership.cancel()
            await self.tasks.until(self.after_leaving())

    async def after_leaving(self) -> None:
        """What is left to do once the other instances have been told that this one is gone."""

    async def _start(self, on_ready: Callable[[], None]) -> None:
        # Bans outlive restarts, so they are read before the first request.
        await insist(self.control.catch_up)
        self._follow_control()
        await self.venues.start()
        self._membership = self.tasks.spawn(self.world.group.run(self))
        await self._joined.wait()
        while waiting := [worker for worker in self.workers.values() if not worker.ready.is_set()]:
            await waiting[0].ready.wait()
        self.is_ready = True
        on_ready()

    def reconfigure(self, settings: Settings) -> None:
        rekeyed = self.venues.configure(settings)
        self.settings, self.accounts = settings, _by_partition(settings)
        for worker in self.workers.values():
            worker.accounts_changed(rekeyed)

    async def _drain(self) -> None:
        self._leaving = True
        for worker in self.workers.values():
            worker.retire(leaving=True)
        if self._running:
            await asyncio.wait(self._running.values(), timeout=DRAIN_WITHIN_S)

    def assigned(self, partitions: frozenset[int]) -> None:
        """Partitions that come straight back keep their workers, and so their books."""
        if self._leaving:
            return  # Its workers finish as they are. The instance that was given their partitions may be leaving too.
        for partition in sorted(self.workers.keys() - partitions):
            del self._running[partition]
            worker = self.workers.pop(partition)
            worker.retire(leaving=False)
            worker.ready.set()
        for partition in sorted(partitions - self.workers.keys()):
            self.workers[partition] = self.new_worker(partition)
            self._running[partition] = self.tasks.spawn(self.workers[partition].run())
        self.venues.assign(partitions)
        logger.info("Assigned partitions", extra={"partitions": sorted(partitions)})
        self._joined.set()

    def deliver(self, topic: Topic, partition: int, records: list[Record]) -> None:
        if worker := self.workers.get(partition):
            worker.deliver(topic, records)

    def lost(self, topic: Topic, partition: int, offset: int) -> None:
        if worker := self.workers.get(partition):
            worker.lost(topic, offset)

    def watch_kafka(self) -> None:
        """Starts what needs more of Kafka than `Log` and `Group`."""
        self.tasks.spawn(watch_topics(self.settings, self.topics_replaced))

    def topics_replaced(self, topics: set[str]) -> None:
        if Topic.CONTROL in topics and self._following:
            self._following.cancel()
            self.control.rewind()
            self._follow_control()
        for worker, topic in product(self.workers.values(), sorted(topics)):
            worker.topic_replaced(topic)

    def _follow_control(self) -> None:
        self._following = self.tasks.spawn(self.control.follow(self._control_changed))

    def _control_changed(self) -> None:
        for worker in self.workers.values():
            worker.control_changed()

    def _announce(self, ban: Ban) -> None:
        seconds = round((ban.until - ban.since) / 1000, 1)
        extra = {"endpoint": ban.endpoint, "egress": ban.egress, "account": ban.account, "seconds": seconds}
        if ban.route:
            logger.warning("Told to slow down", extra=extra | {"route": ban.route})
        else:
            logger.error("Told to stop sending", extra=extra)
        self.tasks.spawn(self.control.publish(ban))


def _by_partition(settings: Settings) -> dict[int, list[str]]:
    accounts: dict[int, list[str]] = {partition: [] for partition in range(settings.kafka.partitions)}
    for account in settings.accounts:
        accounts[settings.partition_of(account)].append(account)
    return accounts


def check_venues(settings: Settings) -> None:
    for account in settings.accounts.values():
        adapter_of(account)


async def serve(
    kind: Callable[[World], Instance[Any]],
    group: str,
    topics: list[Topic],
    settings: Settings,
    on_ready: Callable[[], None],
    stop: asyncio.Event,
    reloads: Reloads | None,
) -> None:
    """Run an instance on real Kafka and real HTTP."""
    check_credentials(settings)
    check_egresses(settings)
    check_venues(settings)
    async with Tasks() as waiting:
        either = [waiting.spawn(ensure_topics(settings, wait=True)), waiting.spawn(stop.wait())]
        await waiting.until(asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED))
    if stop.is_set():
        return
    name = f"{socket.gethostname()}:{os.getpid()}"
    async with KafkaLog(settings) as log, new_http_client() as http:
        owner = Topic.ORDERS in topics
        # A reconciler that woke at each intent would take the processor just as the order is leaving.
        membership = KafkaGroup(settings, group, topics, in_batches=not owner)
        instance = kind(World(settings, name, log, membership, http, wall_ms, Random(), has_sockets=True))
        gc.freeze()  # A full collection over ccxt's tables would hold up a stop for hundreds of milliseconds.
        gauges = Gauges(instance, owner=owner)
        instance.watch_kafka()
        instance.tasks.spawn(gauges.run())
        instance.tasks.spawn(keep_pulsing(settings, group, lambda: () if stop.is_set() else gauges.served()))
        instance.tasks.spawn(LagProbe(settings, group, gauges.positions).run())
        instance.tasks.spawn((reloads or Reloads()).follow(instance.reconfigure))
        await instance.run(on_ready, stop)


def wall_ms() -> Millis:
    return time.time_ns() // 1_000_000
