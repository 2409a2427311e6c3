"""The production services, wired to simulated Kafka and the paper venue."""

import asyncio
from decimal import Decimal
from functools import partial
from random import Random

from onceward_infra.log import Outgoing
from onceward_infra.settings import Kafka, Settings
from onceward_schemas.control import Command, Control
from onceward_schemas.policy import Policy
from onceward_schemas.topics import Topic
from onceward_services.paper.markets import Quote
from onceward_services.paper.venue import PaperVenue
from onceward_services.placement import service as placement
from onceward_services.placement.express import LOOK_BACK
from onceward_services.reconciler import service as reconciler
from onceward_services.runtime.instance import World
from onceward_services.venues.registry import ADAPTERS
from tests.simulation.facts import Facts
from tests.simulation.kafka import SESSION_S, Cluster, SimulatedGroup, SimulatedLog
from tests.simulation.network import Session
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.streams import SIGNAL_PARTITIONS, Streams
from tests.simulation.venues import VENUES

# The defaults, shrunk about threefold. Idle seconds cost as much to simulate as busy ones.
POLICY = Policy(
    dedup_window_s=6,
    max_signal_age_s=12,
    request_timeout_s=3,
    send_window_s=2,
    absent_after_s=4,
    protect_within_s=5,
    sweep_every_s=3,
    funding_every_s=8,
)
SERVICES = {
    "placement": (placement.Placement, placement.PLACEMENT_TOPICS),
    "reconciler": (reconciler.Reconciler, reconciler.RECONCILER_TOPICS),
}
ACCOUNTS = ("a", "d")  # On different partitions of two.
COINS = Decimal(50)
TAKEOVER_S = 0.8


class Service:
    def __init__(self, sim, kind):
        self.kind, self.stop = kind, asyncio.Event()
        self.process = Process(sim.scheduler, f"{kind}-{len(sim.services)}")
        build, topics = SERVICES[kind]
        self.group = SimulatedGroup(sim.cluster, self.process, kind, topics)
        self.skew_ms = sim.random.choice([0, 0, sim.random.randint(-3000, 3000)])
        world = World(
            sim.settings,
            self.process.name,
            SimulatedLog(sim.cluster, self.process),
            self.group,
            Session(sim.venue, sim.world, self.process, sim.random, sim.one_way_s),
            lambda: sim.scheduler.wall_ms() + self.skew_ms,
            Random(sim.random.random()),
            has_sockets=sim.has_sockets,
        )

        async def run():
            self.instance = build(world)
            if kind == "placement":
                self._feed_the_express_lane(sim.cluster)
            try:
                await self.instance.run(lambda: None, self.stop)
            except Exception as error:
                if not self.process.dead:
                    sim.crashes.append(error)
            self.process.dead = True

        self.task = self.process.start(run())

    def _feed_the_express_lane(self, cluster):
        def follow(partition):
            log = cluster.topics[Topic.SIGNALS, partition]
            position = len(log)
            self.process.call_soon(partial(self.instance.express.take, partition, log[-LOOK_BACK:], are_old=True))

            def take():
                nonlocal position
                if not cluster.down:
                    self.instance.express.take(partition, log[position:])
                position = len(log)

            cluster.readers[Topic.SIGNALS, partition].append(lambda: self.process.call_later(0.1, take))

        for partition in range(SIGNAL_PARTITIONS):
            follow(partition)


class Simulation:
    def __init__(self, seed, venue):
        self.profile, self.traits = VENUES[venue], ADAPTERS[venue].traits
        self.seed, self.random, self.scheduler = seed, Random(seed), Scheduler()
        self.world = Process(self.scheduler, "world")
        names = ACCOUNTS[: self.random.choice([1, 1, 2])]
        self.settings = Settings(
            kafka=Kafka(partitions=len(names), session_timeout_s=SESSION_S),
            accounts={
                name: self.profile.account(name, "http://127.0.0.1:1", groups=("all",), policy=POLICY) for name in names
            },
        )
        self.venue = PaperVenue(now_ms=self.scheduler.wall_ms, seed=seed)
        for name in names:
            self.open_account(name, hedge=self.random.random() < 0.2 and not self.traits.spot)
        self.cluster = Cluster(self.world, self.random, len(names), self.excuse)
        self.streams = Streams(self.cluster, self.settings, self.random)
        self.services, self.crashes, self.diary = [], [], []
        self.has_sockets = False
        """Whether the reconcilers that start from now on open order streams."""
        self.one_way_s = None
        """How far the venue is from the services that start from now on. None: another time for each request."""
        self.facts = Facts()
        for symbol, price in self.venue.engine.prices.items():
            self._note_price(Quote(symbol, price))
        self.venue.engine.watchers.append(self._note_price)

    def _note_price(self, change):
        if isinstance(change, Quote):
            self.facts.prices[change.symbol].append((self.scheduler.wall_ms(), change.price))

    def open_account(self, name, *, hedge=False):
        # On spot the owner has coins of their own, which a sale too many would take.
        coins = {"SOL": COINS, "ETH": COINS} if self.traits.spot else None
        self.venue.engine.set_account(name, hedge=hedge, kind=self.profile.kind, holdings=coins)

    def configure(self, accounts):
        """Adds or replaces accounts, for the services that start from now on."""
        settings = {name: getattr(self.settings, name) for name in Settings.model_fields}
        self.settings = self.streams.settings = Settings(**settings | {"accounts": self.settings.accounts | accounts})

    def reload(self):
        """Each service takes the config by itself, within a second."""

        def take(service):
            service.instance.reconfigure(self.settings)

        for service in self.services:
            service.process.call_later(self.random.uniform(0, 1), take, service)

    def note(self, text):
        self.diary.append((self.scheduler.wall_ms(), text))

    def excuse(self, seconds):
        now = self.scheduler.wall_ms()
        self.facts.downtime.append((now, now + int(seconds * 1000)))

    def price(self, symbol):
        return self.venue.engine.prices[symbol]

    def move_price(self, symbol, percent):
        self.venue.engine.set_price(symbol, self.price(symbol) * Decimal(f"{1 + percent / 100:.5f}"))

    def command(self, verb, **fields):
        command = Command(verb=verb, by="the simulation", at=self.scheduler.wall_ms(), **fields)
        self.facts.commands.append(command)
        self.cluster.write(Topic.CONTROL, 0, [Outgoing(Control.of(command).encode())])

    def running(self, kind):
        return [s for s in self.services if s.kind == kind and not s.process.dead and not s.stop.is_set()]

    def start(self, kind):
        self.services.append(Service(self, kind))
        self.excuse(TAKEOVER_S + 1)

    def start_all(self):
        for kind in ("placement", "placement", "reconciler"):
            self.start(kind)

    def kill(self, service, *, restart=True):
        self.note(f"SIGKILL {service.process.name}")
        service.process.dead = True
        self.cluster.watch(service.group)
        self.excuse(SESSION_S + TAKEOVER_S)
        if restart:
            self.world.call_later(self.random.uniform(0, SESSION_S), self.start, service.kind)

    def terminate(self, service, *, restart=True):
        self.note(f"SIGTERM {service.process.name}")
        service.process.call_soon(service.stop.set)
        self.excuse(2 + TAKEOVER_S)
        if service.kind == "placement":
            self.facts.shutdowns.append(self.scheduler.wall_ms())
        if restart:
            self.world.call_later(self.random.uniform(0, 2), self.start, service.kind)

    def freeze(self, service, seconds):
        self.note(f"SIGSTOP {service.process.name} for {seconds:.2f} s")
        service.process.freeze()
        self.cluster.watch(service.group)
        self.excuse(seconds + 0.5 + TAKEOVER_S)

        def thaw():
            service.process.thaw()
            if not service.process.dead:
                service.group.silent_since = None
                # It learns that it is out only at its next heartbeat.
                service.process.call_later(self.random.uniform(0, 0.5), service.group.join)

        self.world.call_later(seconds, thaw)
