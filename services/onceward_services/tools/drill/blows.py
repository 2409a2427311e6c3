"""Kills and freezes the services and Kafka, brings them back, and notes what was down when."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from itertools import cycle, islice
from random import Random

from onceward_infra.broker import Broker
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import new_admin, topic_name
from onceward_infra.kafka.link import Link, Unavailable, persist
from onceward_infra.kafka.log import KafkaLog
from onceward_schemas.topics import Topic
from onceward_services.tools.drill.evidence import Downtime
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.stage import Stage
from onceward_services.tools.local.child import Child
from onceward_services.tools.local.stack import READY_WITHIN_S

TAKEOVER_S = 3
"""What a takeover may need once the group knows that a member has gone."""
DEAD_S = 1
BROKER_DEAD_S = {"alone": 2, "leader": 10}
FREEZES = {"short": 0.4, "long": 1.6}
"""In session timeouts."""
AIM_EVERY_S = 0.1

Blow = Callable[[], Awaitable[None]]


class Blows:
    def __init__(self, stage: Stage, plan: DrillPlan, log: KafkaLog, say: Callable[[str], None]) -> None:
        self.dealt: Counter[str] = Counter()
        self.downtime: list[Downtime] = []
        self.crashes: list[str] = []
        self._stage, self._plan, self._log, self._say = stage, plan, log, say
        self._random = Random(f"blows {plan.seed}")
        self._session_s = stage.settings.kafka.session_timeout_s
        self._well = [child for child in stage.children if child.name in plan.instances]
        self._one_broker_at_a_time = asyncio.Lock()

    def schedule(self) -> list[tuple[float, Blow]]:
        """Evenly over the load, in an order that the seed picks. The services take turns."""
        plan = self._plan
        blows: list[Blow] = [partial(self._kill, name) for name in islice(cycle(plan.instances), plan.kills)]
        freezes = zip(cycle(plan.instances), cycle(("long", "short")))
        blows += [partial(self._freeze, name, length) for name, length in islice(freezes, plan.stops)]
        blows += [self._restart_broker] * plan.broker_restarts
        self._random.shuffle(blows)
        return [(plan.seconds * (turn + 0.5) / (len(blows) + 0.5), blow) for turn, blow in enumerate(blows)]

    async def replace_the_crashed(self) -> None:
        """Until cancelled. An instance that ends by itself fails the drill, which goes on to see what else does."""
        while True:
            for child in [child for child in self._well if not child.running]:
                self._well.remove(child)
                self._note_crash(child)
                self._well.append(self._stage.launch(child.name))
            await asyncio.sleep(AIM_EVERY_S)

    async def _kill(self, name: str) -> None:
        victim, since = await self._victim(name), time.time()
        covered = self._has_working(name)
        victim.kill()
        self._count("SIGKILL", f"SIGKILL to {name} (pid {victim.pid})")
        await asyncio.sleep(DEAD_S)
        self._well.append(self._stage.launch(name))
        await self._until(lambda: self._has_working(name))
        until = since + self._session_s + TAKEOVER_S
        self._was_down(name, since, until if covered else max(until, time.time()))

    async def _freeze(self, name: str, length: str) -> None:
        victim, since = await self._victim(name), time.time()
        seconds = FREEZES[length] * self._session_s
        down_s = min(seconds, self._session_s) if self._has_working(name) else seconds
        victim.freeze()
        self._count("SIGSTOP", f"SIGSTOP to {name} (pid {victim.pid}) for {seconds:.1f} s")
        await asyncio.sleep(seconds)
        victim.thaw()
        self._well.append(victim)
        self._was_down(name, since, since + down_s + (TAKEOVER_S if length == "long" else 0))

    async def _restart_broker(self) -> None:
        async with self._one_broker_at_a_time:
            role = "alone" if self._plan.brokers == 1 else "leader"
            broker, since = await persist(self._journal_leader, READY_WITHIN_S), time.time()
            broker.kill()
            which = "the only broker" if role == "alone" else f"broker {broker.node_id}, a journal partition's leader"
            self._count("broker SIGKILL", f"SIGKILL to {which}")
            await asyncio.gather(self._revive(broker, BROKER_DEAD_S[role]), self._await_journal(since))

    async def _revive(self, broker: Broker, after_s: float) -> None:
        await asyncio.sleep(after_s)
        await asyncio.to_thread(broker.start)
        self._say(f"Broker {broker.node_id} is back")

    async def _await_journal(self, since: float) -> None:
        for partition in range(self._stage.settings.kafka.partitions):
            await persist(partial(self._log.bounds, Topic.EVENTS, partition), READY_WITHIN_S)
        self._was_down("kafka", since, time.time() + TAKEOVER_S)

    async def _journal_leader(self) -> Broker:
        settings, brokers = self._stage.settings, self._stage.cluster.brokers
        async with aclosing(Link(partial(new_admin, settings))) as link, link.use("the journal's leaders") as admin:
            (topic,) = await admin.describe_topics([topic_name(settings, Topic.EVENTS)])
        leading = {partition["leader"] for partition in topic["partitions"]}
        if not (leaders := [broker for broker in brokers if broker.node_id in leading]):
            raise Unavailable("The journal has no leader")
        return self._random.choice(leaders)

    async def _victim(self, name: str) -> Child:
        """An instance that is working. The blow waits for one."""
        await self._until(lambda: self._has_working(name))
        victim = self._random.choice([child for child in self._well if child.name == name and child.ready])
        self._well.remove(victim)
        return victim

    def _has_working(self, name: str) -> bool:
        return any(child.name == name and child.ready for child in self._well)

    async def until_all_ready(self) -> None:
        await self._until(lambda: all(child.ready for child in self._well))

    async def _until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + READY_WITHIN_S
        while not condition():
            if time.monotonic() > deadline:
                raise Refusal(f"An instance did not come back. See the logs in {self._stage.folder / 'logs'}.")
            await asyncio.sleep(AIM_EVERY_S)

    def _was_down(self, what: str, since: float, until: float) -> None:
        if what != "dedup":  # no stop depends on it
            self.downtime.append(Downtime(what, round(since * 1000), round(until * 1000)))

    def _note_crash(self, child: Child) -> None:
        self.crashes.append(f"{child.name} ended with status {child.status}. See {child.log}.")
        self._say(self.crashes[-1])

    def _count(self, kind: str, line: str) -> None:
        self.dealt[kind] += 1
        self._say(line)
