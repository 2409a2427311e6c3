"""Kafka as lists, with its failures: ambiguous and late appends, outages, and members that do not know they are out."""

import asyncio
import math
from collections import defaultdict

from onceward_infra.kafka.log import Stamp
from onceward_infra.log import LogError, Record
from onceward_schemas.topics import Topic

SESSION_S = 2.0
GIVE_UP_S = 1.5


class Cluster:
    def __init__(self, world, random, partitions, downtime):
        self.world, self.random, self.partitions, self.downtime = world, random, partitions, downtime
        self.topics = defaultdict(list)
        self.readers = defaultdict(list)
        self.committed = {}
        self.kept_from = defaultdict(int)  # By topic and partition. The records before it count as deleted.
        self.members = defaultdict(list)
        self.down_until = 0
        self.failure_rate = self.slow_rate = 0
        self.skew_ms = 0  # How far the broker's clock is ahead.

    def clock_ms(self):
        return self.world.scheduler.wall_ms() + self.skew_ms

    @property
    def down(self):
        return self.world.time() < self.down_until

    def latency(self):
        if self.random.random() < self.slow_rate:
            delay = self.random.uniform(0.1, 1.5)
            self.downtime(delay)
            return delay
        return self.random.uniform(0.0005, 0.004)

    def write(self, topic, partition, records):
        log = self.topics[topic, partition]
        # The verdict reads the other topics' timestamps as the true time.
        first, now = len(log), self.clock_ms() if topic is Topic.SIGNALS else self.world.scheduler.wall_ms()
        log += [
            Record(first + index, record.value, record.traceparent, now, record.source)
            for index, record in enumerate(records)
        ]
        for wake in self.readers[topic, partition]:
            wake()
        return list(range(first, len(log)))

    def rebalance(self, name):
        """Waits for every member that has not timed out, as the eager protocol does."""
        members = self.members[name]
        if any(member.process.dead or member.process.frozen is not None for member in members):
            self.world.call_later(0.1, self.rebalance, name)
            return
        self.random.shuffle(members)
        for index, member in enumerate(members):
            member.share = frozenset(range(index, self.partitions, len(members)))
            member.process.call_later(self.random.uniform(0.001, 0.2), member.assign, member.share)

    def watch(self, member):
        """Expels a member that has been silent for the session timeout."""

        def check(since):
            if member in self.members[member.name] and member.silent_since == since:
                self.members[member.name].remove(member)
                member.share = None
                self.rebalance(member.name)

        member.silent_since = self.world.time()
        self.world.call_later(SESSION_S, check, member.silent_since)


class SimulatedLog:
    def __init__(self, cluster, process):
        self.cluster, self.process = cluster, process
        self.stamp = None

    def now(self):
        if self.stamp is None:
            return None
        return self.stamp.broker_ms + math.ceil((self.process.time() - self.stamp.sent_at) * 1000)

    async def append(self, topic, partition, records):
        cluster, random, answer = self.cluster, self.cluster.random, self.process.create_future()
        sent_at, stamp = self.process.time(), None

        def arrive():
            nonlocal stamp
            if not cluster.down and random.random() >= cluster.failure_rate:
                stamp = Stamp(cluster.clock_ms(), sent_at)
                self.process.settle(answer, random.uniform(0.0005, 0.002), cluster.write(topic, partition, records))
                return
            # It may be written whole or in part, now or after its writer has been told that it failed.
            written = records[: random.choice([0, len(records), random.randint(0, len(records))])]
            wait = random.uniform(0, GIVE_UP_S)
            cluster.world.call_later(random.choice([0, 2 * wait]), cluster.write, topic, partition, written)
            cluster.downtime(2 * wait + 0.5)
            self.process.settle(answer, wait, LogError("the append timed out"))

        if not self.process.dead:
            cluster.world.call_later(cluster.latency(), arrive)
        offsets = await answer
        if topic is Topic.EVENTS:
            self.stamp = stamp
        return offsets

    async def reach(self):
        await asyncio.sleep(self.cluster.random.uniform(0.001, 0.01))
        if self.cluster.down:
            await asyncio.sleep(0.5)
            raise LogError("Kafka is down")

    async def bounds(self, topic, partition):
        await self.reach()
        return self.cluster.kept_from[topic, partition], len(self.cluster.topics[topic, partition])

    async def read(self, topic, partition, start, end):
        if start < end:
            await self.reach()
            if start < self.cluster.kept_from[topic, partition]:
                raise LogError("those records have been deleted")
            yield self.cluster.topics[topic, partition][start:end]

    async def follow(self, topic, partition, start):
        log, woken = self.cluster.topics[topic, partition], asyncio.Event()
        self.cluster.readers[topic, partition].append(lambda: self.process.call_later(0.002, woken.set))
        while True:
            if start < len(log):
                records, start = log[start:], len(log)
                yield records
            else:
                await woken.wait()
                woken.clear()


class SimulatedGroup:
    def __init__(self, cluster, process, name, topics):
        self.cluster, self.process, self.name = cluster, process, name
        self.log = SimulatedLog(cluster, process)
        self.share = None  # What the coordinator says. `owned` is what the member believes.
        self.owned, self.positions, self.fetching = frozenset(), {}, set()
        self.member = self.silent_since = None
        for place in ((topic, partition) for topic in topics for partition in range(cluster.partitions)):
            cluster.readers[place].append(lambda place=place: self.fetch(place))

    async def run(self, member):
        self.member = member
        self.join()
        try:
            await asyncio.Event().wait()
        finally:
            if not self.process.dead:
                self.member, self.positions = None, {}
            if not self.process.dead and self in self.cluster.members[self.name]:
                self.cluster.members[self.name].remove(self)
                self.cluster.rebalance(self.name)

    def join(self):
        if self.member and self not in self.cluster.members[self.name]:
            self.cluster.members[self.name].append(self)
            self.cluster.rebalance(self.name)

    def assign(self, share):
        if self.member and share is self.share:
            self.owned = share
            self.positions = {place: offset for place, offset in self.positions.items() if place[1] in share}
            self.member.assigned(share)

    def start_at(self, topic, partition, offset):
        if partition in self.owned:
            self.positions[topic, partition] = offset
            self.fetch((topic, partition))

    def pause(self, topic, partition):
        self.positions.pop((topic, partition), None)

    def fetch(self, place):
        if place in self.positions and place not in self.fetching:
            self.fetching.add(place)
            delay = max(self.cluster.down_until - self.process.time(), 0) + self.cluster.latency()
            self.process.call_later(delay, self.deliver, place)

    def deliver(self, place):
        self.fetching.discard(place)
        log = self.cluster.topics[place]
        if (start := self.positions.get(place, len(log))) < len(log):
            self.positions[place] = len(log)
            self.member.deliver(*place, log[start:])

    async def committed(self, topic, partition):
        await self.log.reach()
        return self.cluster.committed.get((topic, partition))

    async def commit(self, topic, offsets):
        await self.log.reach()
        if self.share is None:
            raise LogError("not a member")
        self.cluster.committed |= {(topic, part): offset for part, offset in offsets.items() if part in self.share}

    async def confirm(self, partition):
        confirmed = not self.cluster.down and partition in (self.share or ())
        await asyncio.sleep(0.002)
        return confirmed


def values(cluster, topic: Topic):
    return [record for (name, _), log in list(cluster.topics.items()) if name is topic for record in log]
