"""Lets a close overtake a queue, so that a flood on one account does not hold up another's.

Signals pass through dedup and `orders` in order, behind whatever shares their partition. So placement also reads the
newest of `signals` itself, and looks only at full closes, which dedup never refuses. One that has a lot to close, and
has not come the usual way in time, is taken at once.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from aiokafka import TopicPartition

from onceward_infra.kafka.clients import PARTITION_BYTES, topic_name
from onceward_infra.kafka.feed import Feed, Fetched
from onceward_infra.kafka.topics import partition_count
from onceward_infra.log import Log, Record
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist
from onceward_schemas.parsing import Invalid, parse_signal
from onceward_schemas.routing import Routed
from onceward_schemas.topics import Topic
from onceward_streams.intake import Arrival, routed_for

OVERDUE_S = 0.4
KEEP_OFFERING_S = 90
"""Long enough for a takeover, or for an open that is ahead of the close to be sent or expire."""
MOST_KEPT = 20_000
LOOK_BACK = 1_000
"""Records of each partition that are read at a start, for the closes that came while no instance ran."""
FETCH_EVERY_MS = 200
_MAY_BE_A_CLOSE = re.compile(rb'"\s*close\s*"', re.IGNORECASE)


class _Kept(NamedTuple):
    routed: Routed
    traceparent: str | None
    until: float


class Express:
    def __init__(self, settings: Callable[[], Settings], offer: Callable[[Routed, str | None], bool]) -> None:
        """`offer` says whether the account has had the close, by either way."""
        self._settings, self._offer = settings, offer
        self._kept: dict[tuple[object, ...], _Kept] = {}  # The newest close of each position.
        self._next_offer: asyncio.TimerHandle | None = None

    def take(self, partition: int, records: list[Record], *, are_old: bool = False) -> None:
        if closes := [record for record in records if _MAY_BE_A_CLOSE.search(record.value)]:
            asyncio.get_running_loop().call_later(OVERDUE_S, self._offer_first, partition, closes, are_old)

    def _offer_first(self, partition: int, records: list[Record], are_old: bool) -> None:
        for raw in records:
            with suppress(Invalid):  # Intake answers it.
                signal = parse_signal(raw.value)
                # A group may have had other members when an old close was sent.
                if signal.is_full_close and not (are_old and signal.group):
                    arrival = Arrival(raw.value, partition, raw.offset, raw.timestamp, raw.source)
                    first, accounts = routed_for(self._settings(), arrival, signal)
                    for routed in map(first.to, accounts):
                        if not self._offer(routed, raw.traceparent):
                            self._keep(routed, raw.traceparent)

    def _keep(self, routed: Routed, traceparent: str | None) -> None:
        """Its partition may be changing hands, or its lot may be about to be opened."""
        loop = asyncio.get_running_loop()
        position = routed.account, routed.symbol_key, routed.signal.side, routed.signal.lot, routed.scope
        self._kept[position] = _Kept(routed, traceparent, loop.time() + KEEP_OFFERING_S)
        if len(self._kept) > MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        self._next_offer = self._next_offer or loop.call_later(OVERDUE_S, self._offer_again)

    def _offer_again(self) -> None:
        loop = asyncio.get_running_loop()
        for position, (routed, traceparent, until) in list(self._kept.items()):
            if loop.time() > until or self._offer(routed, traceparent):
                del self._kept[position]
        self._next_offer = loop.call_later(OVERDUE_S, self._offer_again) if self._kept else None

    async def follow(self, log: Log) -> None:
        """From the end of each partition, in batches, so that it does not wake for every entry."""
        settings = self._settings()
        count = await insist(partial(partition_count, settings, Topic.SIGNALS))
        places = [TopicPartition(topic_name(settings, Topic.SIGNALS), partition) for partition in range(count)]
        feed = Feed(settings, places, fetch_min_bytes=PARTITION_BYTES, fetch_max_wait_ms=FETCH_EVERY_MS)

        async def start_at_the_end(place: TopicPartition) -> None:
            first, end = await log.bounds(Topic.SIGNALS, place.partition)
            async for records in log.read(Topic.SIGNALS, place.partition, max(first, end - LOOK_BACK), end):
                self.take(place.partition, records, are_old=True)
            feed.start_at(place, end)

        for place in places:
            await insist(partial(start_at_the_end, place))
        async with aclosing(feed.arrivals()) as arrivals:
            async for arrival in arrivals:
                if isinstance(arrival, Fetched):
                    self.take(arrival.place.partition, arrival.records)
                else:
                    await insist(partial(start_at_the_end, arrival.place))
