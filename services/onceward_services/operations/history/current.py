"""Gives a command the index, with all that Kafka had when it asked. No service needs to be running."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path

from onceward_infra import locks
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic
from onceward_services.operations.history.file import FILE, LOCK, birth_of, connect, home_of, is_from, open_to_read
from onceward_services.operations.history.index import History, Place, positions_in

LOOK_EVERY_S = 0.02
NOTABLE_BACKLOG = 10_000

Bounds = dict[Place, tuple[int, int]]


def places_of(partitions: Iterable[int], *, with_answers: bool) -> list[Place]:
    topics = (Topic.EVENTS, Topic.RESULTS) if with_answers else (Topic.EVENTS,)
    letters = [(Topic.DEAD_LETTERS, 0)] if with_answers else []
    return [*letters, *((topic, partition) for partition in partitions for topic in topics)]


async def current_index(
    log: Log, settings: Settings, places: list[Place], say_behind: Callable[[int], None]
) -> sqlite3.Connection:
    """A gateway on this machine keeps it up to date. With none, this call does."""
    seat = home_of(settings) / "0"
    seat.mkdir(parents=True, exist_ok=True)
    birth, found = await asyncio.gather(birth_of(log), asyncio.gather(*(log.bounds(*place) for place in places)))
    bounds = dict(zip(places, found, strict=True))
    if (backlog := _backlog(seat / FILE, birth, bounds) or 0) > NOTABLE_BACKLOG:
        say_behind(backlog)
    with (seat / LOCK).open("ab") as lock:
        while _backlog(seat / FILE, birth, bounds) is not None:
            if locks.lock(lock):
                await _catch_up(log, seat / FILE, birth, places)
                break
            await asyncio.sleep(LOOK_EVERY_S)
    return open_to_read(seat / FILE)


def _backlog(path: Path, birth: str, bounds: Bounds) -> int | None:
    """How many records the index lacks. None: it is there, and lacks none."""
    positions = None
    with suppress(sqlite3.OperationalError), closing(open_to_read(path)) as database:
        positions = positions_in(database) if is_from(database, birth) else None
    lacking = sum(max(0, end - max(first, (positions or {}).get(place, 0))) for place, (first, end) in bounds.items())
    return lacking if lacking or positions is None else None


async def _catch_up(log: Log, path: Path, birth: str, places: list[Place]) -> None:
    with closing(connect(path, birth)) as database:
        history = History(database)

        async def read(place: Place) -> None:
            first, end = await log.bounds(*place)
            async for records in log.read(*place, max(first, history.start_of(place)), end):
                history.take(*place, records)

        await asyncio.gather(*map(read, places))
        history.save_folds()
