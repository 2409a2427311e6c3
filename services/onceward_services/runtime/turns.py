"""A queue for work that can wait, so that it never crowds out work that cannot."""

import asyncio
from collections.abc import Callable, Hashable
from typing import NamedTuple

CLOSED_S = 0.25
LONGEST_HOLD_S = 2.0


class _Asker(NamedTuple):
    admit: Callable[[], None]
    is_busy: Callable[[], bool]


class Turns:
    """Lets askers through in order, a few at a time.

    One that does not leave loses its place after `hold_s`. While it is busy it keeps the place, up to `LONGEST_HOLD_S`.
    """

    def __init__(self, places: Callable[[int], int], hold_s: float, is_open: Callable[[], bool] = lambda: True) -> None:
        """`places` says of a lane how many may be inside, of all lanes, once one of its own has been let in."""
        self._places, self._hold_s, self._is_open = places, hold_s, is_open
        self._lanes: dict[int, dict[Hashable, _Asker]] = {}
        self._given = 0
        self._inside: dict[Hashable, asyncio.TimerHandle] = {}
        self._next: asyncio.Handle | None = None

    def ask(
        self, asker: Hashable, admit: Callable[[], None], lane: int = 1, is_busy: Callable[[], bool] = lambda: False
    ) -> bool:
        """Whether it is the asker's turn now. If not, `admit` is called when it is.

        Lower lanes go first, but lane n has every nth turn, so that none starves.
        """
        for other, waiting in self._lanes.items():
            if other != lane:
                waiting.pop(asker, None)
        self._lanes.setdefault(lane, {})[asker] = _Asker(admit, is_busy)
        return self._admit(asker)

    def leave(self, asker: Hashable) -> None:
        if timer := self._inside.pop(asker, None):
            timer.cancel()
            self._admit()

    def _admit(self, asking: Hashable = None) -> bool:
        """One in each pass of the event loop. A busy loop thus takes on less, and stays quick for what it has begun."""
        if self._next:
            return False
        lanes = [lane for lane, waiting in self._lanes.items() if waiting and len(self._inside) < self._places(lane)]
        if not lanes:
            return False
        loop = asyncio.get_running_loop()
        if not self._is_open():
            self._next = loop.call_later(CLOSED_S, self._go_on)
            return False
        self._next, self._given = loop.call_soon(self._go_on), self._given + 1
        waiting = self._lanes[max((lane for lane in lanes if self._given % lane == 0), default=min(lanes))]
        admit, is_busy = waiting.pop(first := next(iter(waiting)))
        if first not in self._inside:
            self._hold(first, is_busy, loop.time() + LONGEST_HOLD_S)
        if first != asking:
            admit()
        return first == asking

    def _hold(self, asker: Hashable, is_busy: Callable[[], bool], at_most_until: float) -> None:
        def lapse() -> None:
            if is_busy() and loop.time() < at_most_until:
                self._hold(asker, is_busy, at_most_until)
            else:
                self.leave(asker)

        loop = asyncio.get_running_loop()
        self._inside[asker] = loop.call_later(self._hold_s, lapse)

    def _go_on(self) -> None:
        self._next = None
        self._admit()
