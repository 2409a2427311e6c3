"""Which accounts need attention, now or at a set time."""

import asyncio


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, None] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    def add(self, account: str) -> None:
        self._due[account] = None
        self._woken.set()

    def add_in(self, account: str, delay_ms: int | None) -> None:
        """Replaces the account's timer, if it has one."""
        if timer := self._timers.pop(account, None):
            timer.cancel()
        if delay_ms is not None:
            self._timers[account] = self._loop.call_later(max(1, delay_ms) / 1000, self.add, account)

    async def wait(self) -> None:
        await self._woken.wait()
        self._woken.clear()

    def take(self) -> list[str]:
        due, self._due = list(self._due), {}
        return due

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()


def next_beat(after: float, period: float, phase: float) -> float:
    """The first later time that is this fraction of the way through a period."""
    return period * (phase + 1 + (after - phase * period) // period)
