"""What the journal cannot tell: which services are alive, what waits for the others, and when each venue was read."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from onceward_infra.kafka.pulses import STAMPED_ON, Post, Pulses
from onceward_infra.kafka.topics import partition_count
from onceward_infra.log import Log, Record
from onceward_infra.settings import Settings
from onceward_schemas.correction import Alive, Correction, Sweep
from onceward_schemas.message import Millis, ms
from onceward_schemas.parsing import Invalid, parse_signal
from onceward_schemas.routing import JudgedSignal, Keyed, Routed
from onceward_schemas.signal import Action, Signal
from onceward_schemas.topics import Topic

TAKEOVER_S = 8
"""On top of the session timeout: for the rebalance, and for the next instance to load the partition."""
MOST_COUNTED = 1_000
FIRST_LOOK_BACK, LONGEST_LOOK_BACK = 32, 4_096


class Backlog(NamedTuple):
    """The signals in Kafka that a service has not taken."""

    signals: int = 0
    closes: int = 0
    is_cut_short: bool = False


class SweepReport(NamedTuple):
    at: Millis
    sweep: Sweep


@dataclass(frozen=True)
class Signs:
    at: Millis
    """When the pulses were asked for. Silence is measured up to then, and so never includes our own."""
    pulses: Mapping[Post, Millis]
    backlogs: Mapping[str, Backlog] = field(default_factory=dict)
    """By service."""
    sweeps: Mapping[str, SweepReport] = field(default_factory=dict)
    """By account."""


def down_after_ms(settings: Settings) -> int:
    """The silence that neither a takeover nor a restart explains."""
    return ms(settings.kafka.session_timeout_s + TAKEOVER_S)


def posts(settings: Settings, pulses: Mapping[Post, Millis]) -> list[Post]:
    """All that must be served. A deployment needs no gateway, so one is missed only where one has run."""
    pipeline = [(name, n) for name in STAMPED_ON if name != "gateway" for n in range(settings.kafka.partitions)]
    return pipeline + [post for post in pulses if post[0] == "gateway"]


def silent_posts(settings: Settings, pulses: Mapping[Post, Millis], now: Millis) -> list[Post]:
    return [post for post in posts(settings, pulses) if now >= pulses.get(post, 0) + down_after_ms(settings)]


async def read_backlog(log: Log, settings: Settings, pulses: Pulses, service: str) -> Backlog:
    signals = closes = records = 0
    for topic, signal_in in INPUTS.get(service, {}).items():
        count = await partition_count(settings, topic) if topic is Topic.SIGNALS else settings.kafka.partitions
        async for record in _not_taken(log, topic, count, await pulses.progress(service, topic)):
            if records == MOST_COUNTED:
                return Backlog(signals, closes, is_cut_short=True)
            records += 1
            with suppress(Invalid, ValueError):  # It will be a dead letter.
                if signal := signal_in(record.value):
                    signals, closes = signals + 1, closes + (signal.action is Action.CLOSE)
    return Backlog(signals, closes)


async def _not_taken(log: Log, topic: Topic, partitions: int, committed: Mapping[int, int]) -> AsyncIterator[Record]:
    for partition in range(partitions):
        first, end = await log.bounds(topic, partition)
        async for records in log.read(topic, partition, max(first, committed.get(partition, 0)), end):
            for record in records:
                yield record


def _keyed_signal(value: bytes) -> Signal | None:
    item = Keyed.decode(value).item
    return item.signal if isinstance(item, Routed) else None


INPUTS: Mapping[str, Mapping[Topic, Callable[[bytes], Signal | None]]] = {
    "dedup": {Topic.SIGNALS: parse_signal, Topic.KEYED: _keyed_signal},
    "placement": {Topic.ORDERS: lambda value: JudgedSignal.decode(value).routed.signal},
}


def alive_in(record: Record) -> Alive | None:
    if b'"kind":"alive"' in record.value:
        with suppress(ValueError):  # Placement alerts on it.
            if isinstance(fact := Correction.decode(record.value).fact, Alive):
                return fact
    return None


def reports_in(alive: Alive, at: Millis) -> dict[str, SweepReport]:
    return {account: SweepReport(at, sweep) for account, sweep in (alive.sweeps or {}).items()}


async def read_sweeps(log: Log, partitions: Iterable[int]) -> dict[str, SweepReport]:
    reports: dict[str, SweepReport] = {}
    for partition in partitions:
        reports |= await _latest_reports(log, partition)
    return reports


async def _latest_reports(log: Log, partition: int) -> dict[str, SweepReport]:
    """Reads backwards. They are near the end even of a dead reconciler's partition, since little else writes there."""
    first, end = await log.bounds(Topic.CORRECTIONS, partition)
    block = FIRST_LOOK_BACK
    while end > first and block <= LONGEST_LOOK_BACK:
        batches = log.read(Topic.CORRECTIONS, partition, max(first, end - block), end)
        for record in reversed([record async for batch in batches for record in batch]):
            if (alive := alive_in(record)) and alive.sweeps is not None:
                return reports_in(alive, record.timestamp)
        end, block = end - block, 2 * block
    return {}
