"""Reads the gauges off a running placement or reconciler."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from onceward_infra import metrics
from onceward_infra.health import HEALTH
from onceward_infra.kafka.lag import Positions
from onceward_infra.settings import Settings
from onceward_schemas.event import AlertCode
from onceward_schemas.topics import Topic
from onceward_services.book.model.order import State
from onceward_services.book.model.state import Book
from onceward_services.book.status import AccountState, conditions_of, doubted_orders, state_of
from onceward_services.journal.fold import Fold
from onceward_services.venues.registry import Venues
from onceward_services.venues.transport.session import VenueSession

logger = logging.getLogger(__name__)

READ_EVERY_S = 2
BEAT_WITHIN_S = 12
"""An owner writes a heartbeat at least every ten seconds."""


class Measured(Protocol):
    settings: Settings
    venues: Venues
    accounts: dict[int, list[str]]
    workers: dict[int, Any]
    """Each has a `fold`, and an event `ready`."""


class Gauges:
    """Both services report ages, so that a bare lot ages on while placement is dead. Only the `owner` counts."""

    def __init__(self, instance: Measured, *, owner: bool) -> None:
        self._instance, self._owner = instance, owner
        self._clock = asyncio.get_running_loop().time
        self._unverified_at: dict[str, float] = {}
        self._beats: dict[tuple[int, int | None], float] = {}

    def positions(self) -> Positions:
        if self._owner:
            return {(Topic.ORDERS, partition): None for partition in self._instance.workers}
        return {(Topic.EVENTS, partition): fold.offset for partition, fold in self._folds().items()}

    def served(self) -> Iterator[int]:
        """The partitions that it has loaded, and on which an owner's heartbeats have not stopped."""
        now = self._clock()
        for partition, worker in self._instance.workers.items():
            first_seen_at = self._beats.get((partition, worker.fold.heard_at), now)
            if worker.ready.is_set() and now < first_seen_at + BEAT_WITHIN_S:
                yield partition

    async def run(self) -> None:
        while True:
            try:
                self.read()
            except Exception:
                logger.exception("Cannot read the gauges")  # which is no reason to stop trading
            await asyncio.sleep(READ_EVERY_S)

    def read(self) -> None:
        folds, sessions = self._folds(), self._instance.venues.sessions
        books = {
            name: fold.books.get(name) or Book(name)
            for partition, fold in folds.items()
            for name in self._instance.accounts[partition]
        }
        metrics.PARTITIONS.set(len(folds))
        self._read_ages(books, sessions)
        _read_venues(sessions)
        if self._owner:
            left_out = (book for fold in folds.values() for book in fold.books.values() if book.account not in books)
            _count([*books.values(), *(book for book in left_out if book.needs_its_venue)])
            self._read_heartbeats(folds)

    def _folds(self) -> dict[int, Fold]:
        return {partition: worker.fold for partition, worker in self._instance.workers.items()}

    def _read_ages(self, books: Mapping[str, Book], sessions: Mapping[str, VenueSession]) -> None:
        bare, unknown, unverified, seen_at = [0], [0], [0.0], {}
        for name, book in books.items():
            for lot in book.lots():
                now = sessions[name].now()
                bare += [now - lot.bare.since] if lot.bare else []
                unknown += [now - order.sent_at for order in doubted_orders(lot) if order.state is not State.SENT]
            if not (book.synced or book.abandoned):
                # An account that has never been read has no outage to count from.
                seen_at[name] = self._unverified_at.get(name, self._clock())
                unverified.append(self._clock() - seen_at[name])
                if outage := book.outage:
                    unverified.append((sessions[name].now() - outage.since - outage.excused_ms) / 1000)
        self._unverified_at = seen_at
        metrics.BARE_AGE.set(max(bare) / 1000)
        metrics.UNKNOWN_AGE.set(max(unknown) / 1000)
        metrics.UNVERIFIED_AGE.set(max(unverified))

    def _read_heartbeats(self, folds: Mapping[int, Fold]) -> None:
        """An owner's heartbeat comes from the loop that places its stops, so it shows that one alive."""
        now, beats = self._clock(), [(partition, fold.heard_at) for partition, fold in folds.items()]
        self._beats = {beat: self._beats.get(beat, now) for beat in beats}
        HEALTH.stalled("journal", now - min(self._beats.values(), default=now))


def _count(books: list[Book]) -> None:
    states = Counter(state_of(conditions_of(book)) for book in books)
    codes = Counter(alert.code for book in books for alert in book.alerts.values())
    metrics.ACCOUNTS.set_each({state: states[state] for state in AccountState if state is not AccountState.NO_OWNER})
    metrics.ALERTS.set_each({code: codes[code] for code in AlertCode})
    metrics.LOTS.set(sum(lot.open > 0 for book in books for lot in book.lots()))


def _read_venues(sessions: Mapping[str, VenueSession]) -> None:
    """A venue may have several endpoints, and has many keys. The worst stands for all."""
    used: dict[tuple[str, ...], float] = {}
    banned: dict[tuple[str, ...], float] = {}
    offsets: dict[str, float] = {}
    for venue, scope, share, ban_ms in _limits(sessions):
        used[venue, scope] = max(used.get((venue, scope), 0), share)
        banned[venue, scope] = max(banned.get((venue, scope), 0), ban_ms / 1000)
    for endpoint, venue in {session.endpoint: session.account.venue for session in sessions.values()}.items():
        offsets[venue] = max(offsets.get(venue, 0), endpoint.clock.skew_ms / 1000, key=abs)
    metrics.BUDGET_USED.set_all(used)
    metrics.BAN_LEFT.set_all(banned)
    metrics.CLOCK_OFFSET.set_each(offsets)


def _limits(sessions: Mapping[str, VenueSession]) -> Iterator[tuple[str, str, float, int]]:
    times = {}
    for name, session in sessions.items():
        endpoint, venue = session.endpoint, session.account.venue
        if endpoint not in times:
            now = times[endpoint] = session.now()
            yield venue, "address", endpoint.budget.used(now), endpoint.banned_until("") - now
        now = times[endpoint]
        yield venue, "key", session.orders.used(now), endpoint.bans.until(endpoint.name, "", name) - now
