"""Intake and dedup's own decisions, with what Faust adds to them: overtaking, redelivery and an unfenced table."""

from collections import defaultdict

from onceward_infra.log import Outgoing
from onceward_schemas.routing import Keyed
from onceward_schemas.topics import Topic
from onceward_streams.dedup import decide, decide_at_once
from onceward_streams.intake import Arrival, route

SIGNAL_PARTITIONS = 2


class Streams:
    def __init__(self, cluster, settings, random):
        self.cluster, self.settings, self.random = cluster, settings, random
        self.table = defaultdict(dict)
        self.positions = defaultdict(int)
        self.stalled_until = defaultdict(float)
        self.places = [(Topic.SIGNALS, partition) for partition in range(SIGNAL_PARTITIONS)]
        self.places += [(Topic.KEYED, partition) for partition in range(cluster.partitions)]
        for place in self.places:
            cluster.readers[place].append(lambda place=place: self.wake(place))

    def wake(self, place):
        world = self.cluster.world
        world.call_at(max(world.time() + 0.003, self.stalled_until[place], self.cluster.down_until), self.read, place)

    def read(self, place):
        log = self.cluster.topics[place]
        records, self.positions[place] = log[self.positions[place] :], len(log)
        for record in records:
            if place[0] is Topic.SIGNALS:
                arrival = Arrival(record.value, place[1], record.offset, record.timestamp, record.source)
                outputs = route(self.settings, arrival)
                keyed = Topic.KEYED, place[1]
                if keyed in self.places and self.positions[keyed] == len(self.cluster.topics[keyed]):
                    outputs = decide_at_once(self.settings, self.table.__getitem__, place[1], outputs)
            else:
                outputs = decide(self.settings, self.table.__getitem__, Keyed.decode(record.value))
            for output in outputs:
                self.cluster.write(output.topic, output.partition, [Outgoing(output.message.encode(), output.key)])

    def stall(self, seconds):
        self.stalled_until[self.random.choice(self.places)] = self.cluster.world.time() + seconds

    def rewind(self):
        place = self.random.choice(self.places)
        self.positions[place] = self.random.randint(0, self.positions[place])
        self.wake(place)

    def lose_table(self):
        """A paused worker's changelog writes are not fenced, so the table can come back with old rows."""
        self.table.clear()
