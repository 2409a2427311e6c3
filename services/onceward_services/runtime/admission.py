"""A queue for work that can wait, so that it never crowds out work that cannot."""

import asyncio
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

CLOSED_S = 0.25
LONGEST_HOLD_S = 2.0
PLACES_A_PARTY = 6


class Party(Protocol):
    """An account. Several askers can belong to one, and together they get `PLACES_A_PARTY`."""

    @property
    def is_busy(self) -> bool: ...


class _Waiting(NamedTuple):
    admit: Callable[[], None]
    party: Party | None


class _Place(NamedTuple):
    lapse: asyncio.TimerHandle
    party: Party | None


class AdmissionQueue:
    """Lets askers through in order, a few at a time.

    One that does not leave loses its place after `hold_s`. While its party is busy it stays, up to `LONGEST_HOLD_S`.
    """

    def __init__(self, places: Callable[[int], int], hold_s: float, is_open: Callable[[], bool] = lambda: True) -> None:
        """A lane waits while `places(lane)` are taken, by whichever lanes."""
        self._places, self._hold_s, self._is_open = places, hold_s, is_open
        self._lanes: dict[int, dict[Hashable, _Waiting]] = {}
        self._given = 0
        self._inside: dict[Hashable, _Place] = {}
        self._next: asyncio.Handle | None = None

    def ask(self, asker: Hashable, admit: Callable[[], None], lane: int = 1, party: Party | None = None) -> bool:
        """Whether it is the asker's turn now. If not, `admit` is called when it is.

        Lower lanes go first, but lane n has every nth turn, if there is a place for it.
        """
        for other, waiting in self._lanes.items():
            if other != lane:
                waiting.pop(asker, None)
        self._lanes.setdefault(lane, {})[asker] = _Waiting(admit, party)
        return self._admit(asker)

    def leave(self, asker: Hashable) -> None:
        if place := self._inside.pop(asker, None):
            place.lapse.cancel()
            self._admit()

    def _admit(self, asking: Hashable = None) -> bool:
        """One in each pass of the event loop. A busy loop thus takes on less, and stays quick for what it has begun."""
        if self._next or not (heads := self._heads()):
            return False
        loop = asyncio.get_running_loop()
        if not self._is_open():
            self._next = loop.call_later(CLOSED_S, self._go_on)
            return False
        self._next, self._given = loop.call_soon(self._go_on), self._given + 1
        lane = max((lane for lane in heads if self._given % lane == 0), default=min(heads))
        admit, party = self._lanes[lane].pop(first := heads[lane])
        if first not in self._inside:
            self._hold(first, party, loop.time() + LONGEST_HOLD_S)
        if first != asking:
            admit()
        return first == asking

    def _heads(self) -> dict[int, Hashable]:
        """The first asker of each lane for whom there is a place."""
        heads: dict[int, Hashable] = {}
        for lane, waiting in self._lanes.items():
            if waiting and len(self._inside) < self._places(lane):
                taken = Counter(place.party for place in self._inside.values() if place.party)
                free = (asker for asker, (_, party) in waiting.items() if not party or taken[party] < PLACES_A_PARTY)
                if first := next(free, None):
                    heads[lane] = first
        return heads

    def _hold(self, asker: Hashable, party: Party | None, at_most_until: float) -> None:
        def lapse() -> None:
            if party and party.is_busy and loop.time() < at_most_until:
                self._hold(asker, party, at_most_until)
            else:
                self.leave(asker)

        loop = asyncio.get_running_loop()
        self._inside[asker] = _Place(loop.call_later(self._hold_s, lapse), party)

    def _go_on(self) -> None:
        self._next = None
        self._admit()
