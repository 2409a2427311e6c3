"""Publishes what follows from the journal, in order, without holding up the next decision."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from onceward_infra import metrics
from onceward_infra.log import Group, Log, LogError, Outgoing
from onceward_infra.tasks import insist
from onceward_schemas.finished import Finished
from onceward_schemas.result import DeadLetter, Reason, Result, Status
from onceward_schemas.routing import Keyed, Release
from onceward_schemas.signal import Signal
from onceward_schemas.topics import Topic
from onceward_services.book.fold.apply import release_of
from onceward_services.book.model.state import Book, SignalState
from onceward_services.book.results import result_again, result_of
from onceward_services.runtime import spans

logger = logging.getLogger(__name__)

COMMIT_EVERY_S = 1.0
FULL_BYTES = 1_000_000
REMEMBERED = 1_000
"""The last results, kept so as not to publish one again unchanged. That would do no harm."""


@dataclass(slots=True)
class _Parcel:
    releases: list[Outgoing] = field(default_factory=list)
    results: list[Outgoing] = field(default_factory=list)
    dead_letters: list[Outgoing] = field(default_factory=list)
    size: int = 0


class _Held(NamedTuple):
    book: Book
    until: float
    journal_offset: int
    """Of a record no later than the one that changed it."""


class Outbox:
    def __init__(
        self, log: Log, group: Group, partition: int, has_room_again: Callable[[], None], venue_of: Callable[[str], str]
    ) -> None:
        self._has_room_again, self._venue_of = has_room_again, venue_of
        self.published = 0
        """Kafka has the results of every journal record before this offset."""
        self._log, self._group, self._partition = log, group, partition
        self._parcel = _Parcel()
        self._said: dict[tuple[str, str], tuple[object, ...]] = {}
        self._held: dict[tuple[str, str], _Held] = {}  # By account and signal, oldest first.
        self._clock = asyncio.get_running_loop().time
        self._journal_offset = 0
        self._sealed: tuple[int, int | None] = (0, None)
        self._answered: int | None = None  # The next offset of `orders` whose record has no answer in Kafka.
        self._committed: int | None = None
        self._woken, self._idle = asyncio.Event(), asyncio.Event()

    @property
    def is_full(self) -> bool:
        """No more signals are taken until Kafka has these results."""
        return self._parcel.size > FULL_BYTES

    def add_repeat(self, book: Book, signal: Signal, traceparent: str | None) -> None:
        if packed := book.finished.get(signal.id):
            self._add(result_again(book.account, signal, Finished.unpack(packed)), traceparent)
        else:
            self.add_result(book, signal.id, asked_by=traceparent or "")

    def _add(self, result: Result, traceparent: str | None) -> None:
        value = result.encode()
        self._parcel.results.append(Outgoing(value, result.account, traceparent))
        self._parcel.size += len(value)

    def hold_result(self, book: Book, signal_id: str, at_most_s: float) -> None:
        """Until it is added. A new owner would publish it, since the seal stays behind it."""
        self._held.setdefault((book.account, signal_id), _Held(book, self._clock() + at_most_s, self._journal_offset))

    def _release_held(self, due_by: float) -> None:
        for (_, signal_id), held in [item for item in self._held.items() if item[1].until <= due_by]:
            self.add_result(held.book, signal_id)

    def add_result(self, book: Book, signal_id: str, *, asked_by: str | None = None) -> None:
        """Only if it has changed, or a repost has asked for it. That one's trace then goes in the header."""
        signal_state, key = book.signals[signal_id], (book.account, signal_id)
        self._held.pop(key, None)
        if (result := _result_despite_a_fault(book, signal_state)) is None:
            return
        gist, said = _gist(result), self._said.pop(key, None)
        self._said[key] = gist
        if len(self._said) > REMEMBERED:
            del self._said[next(iter(self._said))]
        if gist == said and asked_by is None:
            return
        if release := release_of(signal_state):
            self.add_release(release, signal_state.traceparent)
        self._add(result, asked_by or signal_state.traceparent)
        # A booking only follows a status, though that may no longer be remembered here.
        is_new_status = result.pnl is None if said is None else gist[0] != said[0]
        if is_new_status:
            about = {
                "account": book.account,
                "signal_id": signal_id,
                "trace_id": result.trace_id,
                "reason": result.reason,
            }
            logger.info("Signal is %s", result.status, extra=about)
            spans.reached(result, self._venue_of(book.account), asked_by or signal_state.traceparent)

    def add_release(self, release: Release, traceparent: str | None = None) -> None:
        self._parcel.releases.append(Outgoing(Keyed(item=release).encode(), release.account, traceparent))

    def add_dead_letter(self, letter: DeadLetter, traceparent: str | None) -> None:
        metrics.DEAD_LETTERS.add(1)
        self._parcel.dead_letters.append(Outgoing(value := letter.encode(), None, traceparent))
        self._parcel.size += len(value)

    def seal(self, journal_offset: int, orders_offset: int | None) -> None:
        """Everything up to these offsets has now been added, or is held. The books are not ahead of the journal."""
        self._release_held(self._clock())
        self._journal_offset, oldest = journal_offset, next(iter(self._held.values()), None)
        self._sealed = oldest.journal_offset if oldest else journal_offset, orders_offset
        self._idle.clear()
        self._woken.set()

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            parcel, sealed, self._parcel = self._parcel, self._sealed, _Parcel()
            if parcel.size > FULL_BYTES:
                self._has_room_again()
            # The release goes first, so that a sender who reads the result and sends again is not called a duplicate.
            await self._append(Topic.KEYED, self._partition, parcel.releases)
            await self._append(Topic.RESULTS, self._partition, parcel.results)
            await self._append(Topic.DEAD_LETTERS, 0, parcel.dead_letters)
            self.published, self._answered = sealed
            if not self._woken.is_set():
                self._idle.set()

    async def keep_committing(self) -> None:
        while True:
            await asyncio.sleep(COMMIT_EVERY_S)
            await self._commit()

    async def drain(self) -> None:
        self._release_held(math.inf)
        self.seal(self._journal_offset, self._sealed[1])
        await self._idle.wait()
        await self._commit()

    async def _commit(self) -> None:
        """A commit that fails only means that more is read again."""
        if (offset := self._answered) is not None and offset != self._committed:
            with suppress(LogError):
                await self._group.commit(Topic.ORDERS, {self._partition: offset})
                self._committed = offset

    async def _append(self, topic: Topic, partition: int, records: list[Outgoing]) -> None:
        if records:
            await insist(partial(self._log.append, topic, partition, records))


def _result_despite_a_fault(book: Book, signal_state: SignalState) -> Result | None:
    """Every new owner would meet the same fault, so it must not end the service."""
    try:
        return result_of(book, signal_state)
    except Exception as error:
        logger.exception("Cannot work out a result", extra={"account": book.account, "signal_id": signal_state.id})
        return Result(
            signal_id=signal_state.id,
            account=book.account,
            version=signal_state.version,
            status=Status.UNKNOWN,
            reason=Reason.INTERNAL_ERROR,
            detail=f"Its result could not be worked out ({type(error).__name__}). See `onceward status`.",
            at=datetime.fromtimestamp(signal_state.changed_at / 1000, UTC),
        )


def _gist(result: Result) -> tuple[object, ...]:
    return (
        *(result.status, result.reason, result.detail, result.filled, result.remaining, result.dust),
        *(result.average_price, result.stop_price, result.target_status),
        *(result.exit_price, result.fees, result.pnl, result.other_fees),
    )
