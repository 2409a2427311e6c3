"""A queue for work that can wait, so that it never crowds out work that cannot."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple, Protocol

CLOSED_S = 0.25
LONGEST_HOLD_S = 2.0
PLACES_A_PARTY = 6
RUN = 32
"""Turns in a row for one partition. Its orders then share their appends to the journal."""


class Party(Protocol):
    """An account. Several askers can belong to one, and together they get `PLACES_A_PARTY`."""

    @property
    def needs_its_place(self) -> bool: ...

    @property
    def partition(self) -> int: ...


class _Waiting(NamedTuple):
    asker: Hashable
    admit: Callable[[], None]
    party: Party | None

    @property
    def partition(self) -> int | None:
        return self.party.partition if self.party else None


class _Place(NamedTuple):
    lapse: asyncio.TimerHandle
    party: Party | None


class _Lane:
    """Each partition's askers wait in order, and the partitions take runs of turns."""

    def __init__(self) -> None:
        self._partitions: dict[int | None, dict[Hashable, _Waiting]] = {}
        self._run = 0

    def __bool__(self) -> bool:
        return bool(self._partitions)

    def __contains__(self, waiting: _Waiting) -> bool:
        return waiting.asker in self._partitions.get(waiting.partition, ())

    def add(self, waiting: _Waiting) -> None:
        """One that is waiting already keeps its position."""
        self._partitions.setdefault(waiting.partition, {})[waiting.asker] = waiting

    def remove(self, waiting: _Waiting) -> None:
        if waiting in self:
            del self._partitions[waiting.partition][waiting.asker]
            if not self._partitions[waiting.partition]:
                del self._partitions[waiting.partition]

    def first(self, is_free: Callable[[_Waiting], bool]) -> _Waiting | None:
        return next((each for askers in self._partitions.values() for each in askers.values() if is_free(each)), None)

    def serve(self, waiting: _Waiting) -> None:
        self.remove(waiting)
        self._run = (self._run + 1) % RUN if waiting.partition in self._partitions else 0
        if not self._run and waiting.partition in self._partitions:
            self._partitions[waiting.partition] = self._partitions.pop(waiting.partition)


class AdmissionQueue:
    """Lets askers through in order, a few at a time.

    One that does not leave loses its place after `hold_s`. While its party needs it, it stays, up to `LONGEST_HOLD_S`.
    """

    def __init__(
        self, places: Callable[[int], int], hold_s: float, is_open: Callable[[], bool] = lambda: True, per_pass: int = 1
    ) -> None:
        """A lane waits while `places(lane)` are taken, by whichever lanes.

        Only `per_pass` are let through in one pass of the event loop. A busy loop thus takes on less, and stays quick
        for what it has begun.
        """
        self._places, self._hold_s, self._is_open, self._per_pass = places, hold_s, is_open, per_pass
        self._lanes: defaultdict[int, _Lane] = defaultdict(_Lane)
        self._given = self._given_in_this_pass = 0
        self._inside: dict[Hashable, _Place] = {}
        self._held_by: Counter[Party | None] = Counter()
        self._next: asyncio.Handle | None = None

    @property
    def is_crowded(self) -> bool:
        return any(self._lanes.values())

    def ask(self, asker: Hashable, admit: Callable[[], None], lane: int = 1, party: Party | None = None) -> bool:
        """Whether it is the asker's turn now. If not, `admit` is called when it is.

        Lower lanes go first, but lane n has every nth turn, if there is a place for it.
        """
        waiting = _Waiting(asker, admit, party)
        for number, other in self._lanes.items():
            if number != lane:
                other.remove(waiting)
        self._lanes[lane].add(waiting)
        return self._admit(asker)

    def leave(self, asker: Hashable) -> None:
        if place := self._inside.pop(asker, None):
            place.lapse.cancel()
            self._held_by[place.party] -= 1
            if not self._held_by[place.party]:
                del self._held_by[place.party]
            self._admit()

    def _admit(self, asking: Hashable = None) -> bool:
        loop, is_admitted = asyncio.get_running_loop(), False
        while self._given_in_this_pass < self._per_pass and (heads := self._heads()):
            if not self._is_open():
                self._given_in_this_pass = self._per_pass
                self._next = self._next or loop.call_later(CLOSED_S, self._go_on)
                break
            self._next = self._next or loop.call_soon(self._go_on)
            self._given, self._given_in_this_pass = self._given + 1, self._given_in_this_pass + 1
            lane = max((lane for lane in heads if self._given % lane == 0), default=min(heads))
            self._lanes[lane].serve(first := heads[lane])
            if first.asker not in self._inside:
                self._held_by[first.party] += 1
                self._hold(first.asker, first.party, loop.time() + LONGEST_HOLD_S)
            if first.asker == asking:
                is_admitted = True
            else:
                first.admit()
        return is_admitted

    def _heads(self) -> dict[int, _Waiting]:
        """The first asker of each lane for whom there is a place."""
        return {
            number: first
            for number, lane in self._lanes.items()
            if lane and len(self._inside) < self._places(number) and (first := lane.first(self._is_free))
        }

    def _is_free(self, waiting: _Waiting) -> bool:
        return waiting.party is None or self._held_by[waiting.party] < PLACES_A_PARTY

    def _hold(self, asker: Hashable, party: Party | None, at_most_until: float) -> None:
        def lapse() -> None:
            if party and party.needs_its_place and loop.time() < at_most_until:
                self._hold(asker, party, at_most_until)
            else:
                self.leave(asker)

        loop = asyncio.get_running_loop()
        self._inside[asker] = _Place(loop.call_later(self._hold_s, lapse), party)

    def _go_on(self) -> None:
        self._next, self._given_in_this_pass = None, 0
        self._admit()
