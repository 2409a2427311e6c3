"""A queue for work that can wait, so that it never crowds out work that cannot."""

import asyncio
from collections.abc import Callable

CLOSED_S = 0.25


class Turns:
    """Lets accounts through in order, a few at a time. One that hangs gives up its place after `hold_s`."""

    def __init__(self, places: int, hold_s: float, is_open: Callable[[], bool] = lambda: True) -> None:
        self._places, self._hold_s, self._is_open = places, hold_s, is_open
        self._lanes: dict[int, dict[str, Callable[[], None]]] = {}
        self._given = 0
        self._inside: dict[str, asyncio.TimerHandle] = {}
        self._next: asyncio.Handle | None = None

    def ask(self, account: str, admit: Callable[[], None], lane: int = 1) -> None:
        """Calls `admit` when it is the account's turn, which may be at once.

        Lower lanes go first, but lane n has every nth turn, so that none starves.
        """
        for other, waiting in self._lanes.items():
            if other != lane:
                waiting.pop(account, None)
        self._lanes.setdefault(lane, {})[account] = admit
        self._admit()

    def leave(self, account: str) -> None:
        if timer := self._inside.pop(account, None):
            timer.cancel()
            self._admit()

    def _admit(self) -> None:
        """One in each pass of the event loop. A busy loop thus takes on less, and stays quick for what it has begun."""
        lanes = [lane for lane, waiting in self._lanes.items() if waiting]
        if self._next or not lanes or len(self._inside) >= self._places:
            return
        loop = asyncio.get_running_loop()
        if not self._is_open():
            self._next = loop.call_later(CLOSED_S, self._go_on)
            return
        self._next, self._given = loop.call_soon(self._go_on), self._given + 1
        waiting = self._lanes[max((lane for lane in lanes if self._given % lane == 0), default=min(lanes))]
        account = next(iter(waiting))
        if account not in self._inside:
            self._inside[account] = loop.call_later(self._hold_s, self.leave, account)
        waiting.pop(account)()

    def _go_on(self) -> None:
        self._next = None
        self._admit()
