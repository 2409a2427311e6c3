"""Follows the topics, and knows how far behind them it is.

The books start from checkpoints and have a feed of their own, so what needs a person shows while history is rebuilt.
Once the history has caught up on a partition, that feed serves both, and the journal is folded once.
"""

import asyncio
from collections.abc import AsyncIterator, Container, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from aiokafka import TopicPartition

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import PARTITION_BYTES, topic_name
from onceward_infra.kafka.feed import Feed, Fetched
from onceward_infra.kafka.pulses import Pulses
from onceward_infra.kafka.topics import partition_count
from onceward_infra.log import Log, LogError, Record
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks, insist
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic
from onceward_services.gateway.model.instances import Groups, Place
from onceward_services.gateway.model.marks import MarkPrices
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.operations.history.file import birth_of
from onceward_services.operations.history.index import History
from onceward_services.operations.views.reading import load_folds, now_ms, read_signs
from onceward_services.operations.views.signs import Signs, SweepReport, alive_in, read_sweeps, reports_in

MEASURE_EVERY_S = 1
CURRENT_EVERY_S = 0.01
STALE_AFTER_MS = 8_000
FETCH_EVERY_MS = 200
"""Unless there is a backlog. A fetch and a transaction for each record would cost more than the record."""
RECORDS_AT_ONCE = 200
"""Once a step has this many it takes no further partition, since a page may be waiting."""

Step = list[tuple[Place, list[Record]]]


class Follower:
    def __init__(self, settings: Settings, log: Log, groups: Groups, history: History, birth: str) -> None:
        self.folds: dict[int, Fold] = {}
        self.control = ControlFeed(log)
        self.has_reconciler: dict[int, int] = {}
        """How far the reconciler has read each partition of the journal. It commits no offsets."""
        self._sweeps: dict[str, SweepReport] = {}
        self.signs = Signs(0, {})
        self.complete_at: Millis = 0
        """The books have everything that Kafka had at this time."""
        self.marks = MarkPrices()
        self.backlog = 0
        """Records that the history has yet to take."""
        self._settings, self._log, self._groups, self._history, self._birth = settings, log, groups, history, birth
        self._partitions = range(settings.kafka.partitions)
        self._kept: list[Place] = [(topic, n) for topic in (Topic.EVENTS, Topic.RESULTS) for n in self._partitions]
        self._kept.append((Topic.DEAD_LETTERS, 0))
        self._shared: set[Place] = set()

    async def load(self) -> None:
        began = now_ms()
        await insist(self.control.catch_up)
        self.folds = await insist(partial(load_folds, self._log, self._partitions))
        self._sweeps |= await insist(partial(read_sweeps, self._log, self._partitions))
        async with Pulses(self._settings) as pulses:
            await insist(partial(self._read_signs, pulses, began))
        self.complete_at = began
        signals = await insist(partial(partition_count, self._settings, Topic.SIGNALS))
        self._kept += [(Topic.SIGNALS, partition) for partition in range(signals)]

    async def history_is_current(self, within_s: float) -> bool:
        """Whether it comes to have all that Kafka has now."""
        with suppress(LogError, TimeoutError):
            async with asyncio.timeout(within_s):
                ends = await self._groups.ends(self._kept)
                while any(self._history.positions.get(place, 0) < end for place, end in ends.items()):
                    await asyncio.sleep(CURRENT_EVERY_S)
                return True
        return False

    def as_of(self) -> tuple[Millis, bool]:
        """The time to judge the books by, and whether they are stale. Our silence must not read as an owner's."""
        now, known_at = now_ms(), min(self.complete_at, self.signs.at)
        return (known_at, True) if now > known_at + STALE_AFTER_MS else (now, False)

    async def follow_books(self) -> None:
        starts = await insist(partial(self._groups.ends, [(Topic.CORRECTIONS, n) for n in self._partitions]))
        starts |= {(Topic.EVENTS, partition): fold.offset for partition, fold in self.folds.items()}
        async with Tasks() as tasks:
            tasks.spawn(self.control.follow(lambda: None))
            tasks.spawn(self._follow_signs())
            await tasks.until(self._fold(starts))

    async def follow_history(self) -> None:
        starts = {place: self._history.start_of(place) for place in self._kept}
        async for step in self._steps(starts, given_up=self._shared):
            self._history.take_together([batch for batch in step if batch[0] not in self._shared])

    async def keep_measuring(self) -> None:
        while True:
            with suppress(LogError):
                await self._measure()
            await asyncio.sleep(MEASURE_EVERY_S)

    async def _fold(self, starts: Mapping[Place, int]) -> None:
        async for step in self._steps(starts):
            for place, records in step:
                if not self._is_shared(place, records):
                    for raw in records:
                        self._take(*place, raw)
            if shared := [batch for batch in step if batch[0] in self._shared]:
                self._history.take_together(shared)

    def _is_shared(self, place: Place, records: list[Record]) -> bool:
        topic, partition = place
        if topic is not Topic.EVENTS:
            return False
        if records[-1].offset >= self.folds[partition].offset + len(records):
            raise Refusal("Part of the journal is gone, so the dashboard's books are read again.")
        if place not in self._shared and self._history.share_fold(partition, self.folds[partition]):
            self._shared.add(place)
        return place in self._shared

    def _take(self, topic: Topic, partition: int, raw: Record) -> None:
        if topic is Topic.EVENTS:
            self.folds[partition].take(raw)
        elif alive := alive_in(raw):
            self.has_reconciler[partition] = alive.offset
            self._sweeps |= reports_in(alive, raw.timestamp)
        elif b'"kind":"marks"' in raw.value:
            self.marks.take(raw)

    async def _follow_signs(self) -> None:
        async with Pulses(self._settings) as pulses:
            while True:
                with suppress(LogError):
                    await self._read_signs(pulses, self.as_of()[0])
                await asyncio.sleep(MEASURE_EVERY_S)

    async def _read_signs(self, pulses: Pulses, as_of: Millis) -> None:
        signs = await read_signs(self._log, self._settings, pulses, self.folds, as_of)
        self.signs = replace(signs, sweeps=self._sweeps)

    async def _measure(self) -> None:
        asked_at, read = now_ms(), dict(self._history.positions)
        ends = await self._groups.ends(self._kept)
        self._check(await birth_of(self._log) == self._birth)
        self._check(all(read.get(place, 0) <= end for place, end in ends.items()))
        await asyncio.sleep(MEASURE_EVERY_S / 2)  # for the feeds to reach those ends
        self.backlog = sum(max(0, end - self._history.positions.get(place, 0)) for place, end in ends.items())
        if all(fold.offset >= ends[Topic.EVENTS, partition] for partition, fold in self.folds.items()):
            self.complete_at = asked_at

    def _check(self, same_topics: bool) -> None:
        if not same_topics:
            self._history.disown()
            raise Refusal("The topics are not those that the dashboard's history was read from. It is built again.")

    async def _steps(self, starts: Mapping[Place, int], given_up: Container[Place] = ()) -> AsyncIterator[Step]:
        """`given_up` may grow meanwhile."""
        places = {TopicPartition(topic_name(self._settings, place[0]), place[1]): place for place in starts}
        feed = Feed(self._settings, list(places), fetch_min_bytes=PARTITION_BYTES, fetch_max_wait_ms=FETCH_EVERY_MS)
        for name, place in places.items():
            feed.start_at(name, starts[place])
        async with aclosing(feed.replies()) as replies:
            async for reply in replies:
                step: Step = []
                for arrival in reply:
                    place = places[arrival.place]
                    if place in given_up:
                        feed.pause(arrival.place)
                    elif isinstance(arrival, Fetched):
                        step.append((place, arrival.records))
                    else:
                        feed.start_at(arrival.place, await self._after_a_gap(place, arrival.offset))
                    if sum(len(records) for _, records in step) >= RECORDS_AT_ONCE:
                        yield step
                        step = []
                        await asyncio.sleep(0)
                if step:
                    yield step

    async def _after_a_gap(self, place: Place, offset: int) -> int:
        """Retention has taken what came before."""
        first, end = await insist(partial(self._log.bounds, *place))
        self._check(offset <= end)
        if place in self._kept:
            self._history.positions[place] = max(first, self._history.positions.get(place, 0))
        return max(first, offset)
