"""A queue for work that can wait, so that it never crowds out work that cannot."""

import asyncio
from collections.abc import Callable, Hashable

CLOSED_S = 0.25


class Turns:
    """Lets askers through in order, a few at a time. One that hangs gives up its place after `hold_s`."""

    def __init__(self, places: int, hold_s: float, is_open: Callable[[], bool] = lambda: True) -> None:
        self._places, self._hold_s, self._is_open = places, hold_s, is_open
        self._lanes: dict[int, dict[Hashable, Callable[[], None]]] = {}
        self._given = 0
        self._inside: dict[Hashable, asyncio.TimerHandle] = {}
        self._next: asyncio.Handle | None = None

    def ask(self, asker: Hashable, admit: Callable[[], None], lane: int = 1) -> bool:
        """Whether it is the asker's turn now. If not, `admit` is called when it is.

        Lower lanes go first, but lane n has every nth turn, so that none starves.
        """
        for other, waiting in self._lanes.items():
            if other != lane:
                waiting.pop(asker, None)
        self._lanes.setdefault(lane, {})[asker] = admit
        return self._admit(asker)

    def leave(self, asker: Hashable) -> None:
        if timer := self._inside.pop(asker, None):
            timer.cancel()
            self._admit()

    def _admit(self, asking: Hashable = None) -> bool:
        """One in each pass of the event loop. A busy loop thus takes on less, and stays quick for what it has begun."""
        if self._next or len(self._inside) >= self._places:
            return False
        if not (lanes := [lane for lane, waiting in self._lanes.items() if waiting]):
            return False
        loop = asyncio.get_running_loop()
        if not self._is_open():
            self._next = loop.call_later(CLOSED_S, self._go_on)
            return False
        self._next, self._given = loop.call_soon(self._go_on), self._given + 1
        waiting = self._lanes[max((lane for lane in lanes if self._given % lane == 0), default=min(lanes))]
        admit = waiting.pop(first := next(iter(waiting)))
        if first not in self._inside:
            self._inside[first] = loop.call_later(self._hold_s, self.leave, first)
        if first != asking:
            admit()
        return first == asking

    def _go_on(self) -> None:
        self._next = None
        self._admit()
