"""A rate limit, spent so that the most urgent requests still have room."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_services.book.model.priority import Priority

CEILING = {
    Priority.PROTECT: 0.98,
    Priority.CLOSE: 0.95,
    Priority.RESOLVE: 0.9,
    Priority.ENTER: 0.8,
    Priority.SWEEP: 0.5,
    Priority.BOOKKEEPING: 0.3,
}
"""The part of a limit that may be used up before a priority has to wait."""

EDGE_MS = 250
"""A request sent this soon after a window began may have been counted in the one before."""

BOOKING_MS = 1_000
"""A place that was held for a write lapses after this long: its append has failed."""

JITTER_MS = 50
"""Two requests may arrive this much closer together than they left."""

HANDOVER_RESERVE = 0.1
"""The part of a strict limit that is kept for whoever takes partitions over."""
INHERITED = 1 / 6
"""For one window, a process spends only so much of a share that it has gained: the last owner may have spent it all.
Even if both services are handed over with their shares spent, this fits in the reserve and what the ceilings leave.
"""


class Limit(NamedTuple):
    most: int
    per_ms: int
    header: str | None = None
    """The reply header in which the venue gives its own count."""
    is_strict: bool = False
    """One request too many earns a long ban, and no reply warns of it."""

    @property
    def usable(self) -> float:
        return self.most * (1 - HANDOVER_RESERVE) if self.is_strict else self.most


@dataclass(slots=True)
class _Window:
    limit: Limit
    start: Millis = 0
    counted: int = 0  # The venue's figure, which covers every instance.
    unseen: int = 0  # What this process has spent that the figure may not include.

    def roll(self, now: Millis) -> None:
        if (start := now - now % self.limit.per_ms) != self.start:
            self.start, self.counted, self.unseen = start, 0, 0

    def spend(self, cost: int, now: Millis) -> None:
        self.unseen += cost


@dataclass(slots=True)
class _SlidingWindow(_Window):
    """Where the venue gives no count. It may count over any stretch of that length, so we do."""

    spent: deque[tuple[Millis, int]] = field(default_factory=deque)

    def roll(self, now: Millis) -> None:
        self.start = now
        while self.spent and not now - self.limit.per_ms - JITTER_MS < self.spent[0][0] <= now + EDGE_MS:
            self.unseen -= self.spent.popleft()[1]

    def spend(self, cost: int, now: Millis) -> None:
        self.unseen += cost
        self.spent.append((now, cost))


def _window(limit: Limit) -> _Window:
    return _Window(limit) if limit.header else _SlidingWindow(limit)


class Budget:
    """Of what the venue last said was left, this process may spend its share. Each reply says what is left now."""

    def __init__(self, limits: Sequence[Limit], share: Callable[[], float] = lambda: 1) -> None:
        self._windows = [_window(limit) for limit in limits]
        self._share = share
        self._booked: deque[Millis] = deque()
        self._former_shares: deque[tuple[Millis, float]] = deque(maxlen=64)  # Each with the time at which it ended.
        self.reserved_per_ms = 0.0
        """What resting entries and trailing stops will spend. Entries and sweeps leave that until the window ends."""

    @property
    def limits(self) -> list[Limit]:
        return [window.limit for window in self._windows]

    def adopt(self, limits: Sequence[Limit]) -> None:
        known = {window.limit.per_ms: window for window in self._windows}
        self._windows = [known.get(limit.per_ms) or _window(limit) for limit in limits]
        for window, limit in zip(self._windows, limits, strict=True):
            window.limit = limit

    def affords(self, cost: int, priority: Priority, now: Millis) -> bool:
        while self._booked and abs(now - self._booked[0]) > BOOKING_MS:
            self._booked.popleft()
        for window in self._windows:
            window.roll(now)
            room, taken = self._ceiling(window, priority, now) - window.counted, window.unseen + len(self._booked)
            if taken + cost > (room * self._share_of(window.limit, now) if taken else room):
                return False
        return True

    def share_changed(self, was: float, now: Millis) -> None:
        self._former_shares.append((now, was))

    def _share_of(self, limit: Limit, now: Millis) -> float:
        share = self._share()
        if not limit.is_strict:
            return share
        recent = (was for until, was in self._former_shares if abs(now - until) <= limit.per_ms + EDGE_MS)
        held_throughout = min([share, *recent])
        return held_throughout + (share - held_throughout) * INHERITED

    def book(self, now: Millis) -> None:
        """Holds a place for a write that has been decided, or one batch could decide more than the limit."""
        self._booked.append(now)

    def unbook(self) -> None:
        if self._booked:
            self._booked.popleft()

    def _ceiling(self, window: _Window, priority: Priority, now: Millis) -> float:
        ceiling = window.limit.usable * CEILING[priority]
        if priority < Priority.ENTER:
            return ceiling
        reserved = self.reserved_per_ms * (window.start + window.limit.per_ms - now)
        return min(ceiling, window.limit.usable * CEILING[Priority.RESOLVE] - reserved)

    def spend(self, cost: int, now: Millis) -> None:
        for window in self._windows:
            window.roll(now)
            window.spend(cost, now)

    def observe(self, cost: int, spent_at: Millis, headers: Mapping[str, str]) -> None:
        for window in self._windows:
            figure = headers.get(window.limit.header or "", "")
            if figure.isdecimal() and spent_at >= window.start:
                window.unseen = max(0, window.unseen - cost)
                fits = spent_at >= window.start + EDGE_MS or int(figure) < window.limit.most * CEILING[Priority.SWEEP]
                window.counted = max(window.counted, int(figure)) if fits else window.counted + cost

    def used(self, now: Millis) -> float:
        """The fullest window, from 0 to 1."""
        for window in self._windows:
            window.roll(now)
        return max(((w.counted + w.unseen) / w.limit.most for w in self._windows), default=0)
