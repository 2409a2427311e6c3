"""How often resting entries are looked up, and what an address's rate limit keeps for them and for trailing stops."""

from collections.abc import Callable

from onceward_services.book.model.priority import RESTING_MS, SLOWEST_POLL_MS
from onceward_services.venues.transport.budget import Budget

UNCOVERED_SHARE, COVERED_SHARE = 0.4, 0.1
"""The parts of the limit for entries that have no stop standing, and for those that have."""
TRAILING_SHARE = 0.7
"""The most that is kept for trailing stops."""
TRAIL_EVERY_MS = 15_000
REQUESTS_A_MOVE = 2
"""So much is kept for each: a read-back and a cancel, this often."""


class Polls:
    def __init__(self, budget: Budget, weight: int, share: Callable[[], float]) -> None:
        """`share` is the part of all accounts that this process has. Others are taken to have as many entries."""
        self._budget, self._weight, self._share = budget, weight, share
        self._by_account: dict[str, tuple[int, int, int]] = {}
        self._uncovered = self._covered = self._trailing = 0

    def count(self, account: str, uncovered: int = 0, covered: int = 0, trailing: int = 0) -> None:
        was = self._by_account.get(account, (0, 0, 0))
        if was == (uncovered, covered, trailing):
            return
        self._by_account[account] = uncovered, covered, trailing
        self._uncovered += uncovered - was[0]
        self._covered += covered - was[1]
        self._trailing += trailing - was[2]
        per_ms = self._uncovered / self.every_ms(covered=False) + self._covered / self.every_ms(covered=True)
        requests = self._trailing * REQUESTS_A_MOVE
        per_ms += requests / max(TRAIL_EVERY_MS, self._round_ms(requests, TRAILING_SHARE))
        self._budget.reserved_per_ms = per_ms * self._weight / (self._share() or 1)

    @property
    def has_room(self) -> bool:
        return self._round_ms(self._uncovered + 1, UNCOVERED_SHARE) <= SLOWEST_POLL_MS

    def every_ms(self, *, covered: bool) -> int:
        if covered:
            return max(RESTING_MS, self._round_ms(self._covered, COVERED_SHARE))
        return max(RESTING_MS, self._round_ms(self._uncovered, UNCOVERED_SHARE))

    def _round_ms(self, entries: int, part: float) -> int:
        """How long it takes to afford one look at each."""
        return round(self.ms_to_afford(entries * self._weight, part))

    def ms_to_afford(self, weight: int, part: float) -> float:
        """With this process's share of that part of the limit."""
        ms_per_weight = max((limit.per_ms / limit.most for limit in self._budget.limits), default=0)
        return weight * ms_per_weight / (part * (self._share() or 1))
