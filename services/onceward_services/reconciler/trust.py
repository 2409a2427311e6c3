"""Whether one account's order stream may be relied on. A stream that has died looks like a quiet one, so it has to
earn that by telling of a stop of ours, and it is held against all that the book learns by other means.
"""

from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.correction import StreamState
from onceward_schemas.event import Leg
from onceward_schemas.message import Millis
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book
from onceward_services.venues.transport.stream_clients import Update

SUBSCRIBE_MS = 3_000
"""Nothing says when a stream has logged in and subscribed, and it replays nothing."""
AGREE_MS = 3_000
"""How long the stream may be behind the book, or the book behind the stream."""
DOWN_MS = 60_000
"""A stream that was trusted, and has been gone for this long, needs a person."""
STEADY_MS = 20_000
"""Longer than an attempt to connect can hang."""
MOST_TOLD, TOLD_MS = 2_000, 300_000


class _News(NamedTuple):
    order: str
    """Its client id, or the venue's."""
    is_accepted: bool
    """Otherwise it has traded, triggered or ended."""


class _Standing(NamedTuple):
    state: State
    filled: Decimal
    venue_id: str | None


class StreamTrust:
    def __init__(self) -> None:
        self.is_trusted = False
        self.up_since: Millis | None = None
        """By the venue's clock."""
        self._connected_at: Millis | None = None
        self._has_missed = False
        self._lost_at: Millis | None = None
        self._told: dict[_News, Millis] = {}
        self._followed: dict[str, Order] = {}
        self._awaited: dict[_News, Millis] = {}  # Since when the book has shown it.
        self._judged: set[_News] = set()
        self._agreed: dict[str, _Standing] = {}  # The orders that need no comparing until either side has news.

    def state(self, now: Millis) -> StreamState | None:
        if self.is_trusted:
            return "trusted"
        is_down = self._lost_at is not None and now > self._lost_at + DOWN_MS
        return "silent" if self._has_missed or is_down else None

    def distrust(self) -> None:
        """Until it tells of another stop."""
        self.is_trusted = False

    def _start_again(self, up_since: Millis | None) -> None:
        self.is_trusted, self.up_since, self._followed, self._awaited, self._told = False, up_since, {}, {}, {}
        self._agreed, self._judged = {}, set()

    def follow_the_clock(self, step_ms: int, now: Millis) -> None:
        """It counts as connected from a time that is after every order so far, by the old clock and the new."""
        self._lost_at = self._lost_at and self._lost_at + step_ms
        self._start_again(self.up_since and now + max(0, -step_ms))

    def connected(self, connected_at: Millis | None, now: Millis) -> None:
        if connected_at != self._connected_at:
            self._connected_at, self._lost_at = connected_at, now if self.is_trusted else self._lost_at
            self._start_again(connected_at)
        if self.up_since is not None and now > self.up_since + STEADY_MS:
            self._lost_at = None

    def hear(self, update: Update, now: Millis) -> None:
        self._agreed.pop(update.client_id, None)
        for key in [key for key, standing in self._agreed.items() if standing.venue_id == update.venue_id]:
            del self._agreed[key]
        for name in filter(None, (update.client_id, update.venue_id)):
            self._told.setdefault(_News(name, update.accepted is not None), now)
        while len(self._told) > MOST_TOLD or next(iter(self._told.values()), now) < now - TOLD_MS:
            del self._told[next(iter(self._told))]

    def compare(self, book: Book, now: Millis) -> Millis | None:
        """Holds what it has told against the book. Returns when to do so again."""
        if self.up_since is None:
            return None
        active = {order.id: order for lot in book.lots() for order in lot.orders()}
        for key, order in active.items():
            if self._agreed.get(key) == (order.state, order.filled, order.venue_id):
                continue
            if order.sent_at >= self.up_since + SUBSCRIBE_MS:
                self._followed[key] = order
            elif self.is_trusted and order.standing:
                self._followed[key] = order
                self._judged.add(_News(key, is_accepted=True))  # That was before it connected.
        times = []
        for key, order in list(self._followed.items()):
            if self._agreed.get(key) != (order.state, order.filled, order.venue_id):
                if due := self._compare(order, now):
                    times.append(due)
                elif order.settled or self._told_at(order, is_accepted=False) is None:
                    self._agreed[key] = _Standing(order.state, order.filled, order.venue_id)
        self._forget(self._followed.keys() - active.keys() - {news.order for news in self._awaited})
        return min(times, default=None)

    def _forget(self, orders: set[str]) -> None:
        for key in orders:
            del self._followed[key]
            self._agreed.pop(key, None)
            self._judged -= {_News(key, is_accepted=True), _News(key, is_accepted=False)}

    def _compare(self, order: Order, now: Millis) -> Millis | None:
        is_conditional = order.leg in (Leg.STOP, Leg.TARGET)
        if order.venue_id and (order.filled or order.state in (State.TRIGGERED, State.FILLED, State.ENDED)):
            self._awaited.pop(_News(order.id, is_accepted=True), None)
            return self._expect(order, now, is_accepted=False)
        if is_conditional and (ended_at := self._told_at(order, is_accepted=False)) is not None:
            if now < ended_at + AGREE_MS:
                return ended_at + AGREE_MS
            self.distrust()  # It is wrong, or reads lag. Either way the next sweep must not wait.
        elif is_conditional and order.state is State.OPEN:
            return self._expect(order, now, is_accepted=True)
        self._awaited.pop(_News(order.id, is_accepted=True), None)
        return None

    def _expect(self, order: Order, now: Millis, *, is_accepted: bool) -> Millis | None:
        if (news := _News(order.id, is_accepted)) in self._judged:
            return None
        due = self._awaited.setdefault(news, now) + AGREE_MS
        told_at = self._told_at(order, is_accepted=is_accepted)
        if told_at is None and now < due:
            return due
        if told_at is None or told_at > due:
            self.is_trusted, self._has_missed = False, True
        elif order.leg is Leg.STOP and is_accepted:
            self.is_trusted, self._has_missed = True, False
        del self._awaited[news]
        self._judged.add(news)
        return None

    def _told_at(self, order: Order, *, is_accepted: bool) -> Millis | None:
        told = (self._told.get(_News(name, is_accepted)) for name in (order.id, order.venue_id) if name)
        return next(filter(None, told), None)
