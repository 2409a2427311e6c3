"""Which accounts need attention, now or at a set time."""

import asyncio


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, None] = {}
        self._timers: dict[str, tuple[float, asyncio.TimerHandle]] = {}  # Each with its time.
        self._loop = asyncio.get_running_loop()
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    def add(self, account: str) -> None:
        self._due[account] = None
        self._woken.set()

    def add_in(self, account: str, delay_ms: int | None) -> None:
        """Replaces the account's timer, if it has one."""
        if known := self._timers.pop(account, None):
            known[1].cancel()
        if delay_ms is not None:
            delay_s = max(1, delay_ms) / 1000
            self._timers[account] = self._loop.time() + delay_s, self._loop.call_later(delay_s, self._ring, account)

    def add_within(self, account: str, delay_ms: int) -> None:
        """Unless its timer is due sooner."""
        if account not in self._timers or self._timers[account][0] > self._loop.time() + delay_ms / 1000:
            self.add_in(account, delay_ms)

    def _ring(self, account: str) -> None:
        del self._timers[account]
        self.add(account)

    async def wait(self) -> None:
        await self._woken.wait()
        self._woken.clear()

    def take(self) -> list[str]:
        due, self._due = list(self._due), {}
        return due

    def close(self) -> None:
        for _, timer in self._timers.values():
            timer.cancel()


def next_beat(after: float, period: float, phase: float) -> float:
    """The first later time that is this fraction of the way through a period."""
    return period * (phase + 1 + (after - phase * period) // period)
