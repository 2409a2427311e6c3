"""How far apart the sweeps of accounts with a trusted stream may be. They stretch only when the budget needs it."""

import asyncio

from onceward_services.venues.transport.endpoint import Endpoint

LONGEST_MS = 120_000
TRUSTED_SHARE = 0.45
"""A little less than sweeps may take, so that the read of a position before an entry still finds room."""
LISTS_A_SWEEP = 2
MAKE_WAY_S = 60


class Stretch:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._accounts: set[str] = set()
        self._waiting: set[str] = set()

    def count(self, account: str, *, is_relying: bool) -> None:
        if is_relying:
            self._accounts.add(account)
        else:
            self._accounts.discard(account)
            self._waiting.discard(account)

    def wait(self, account: str, *, is_waiting: bool) -> None:
        """Its sweep has been put off for as long as it may be, and has yet to get its turn."""
        if is_waiting and account in self._accounts:
            self._waiting.add(account)
        else:
            self._waiting.discard(account)

    async def make_way(self) -> None:
        """For bookkeeping. A crowd's funding comes due together, and would hold such sweeps up for minutes."""
        for _ in range(MAKE_WAY_S):
            if not self._waiting:
                return
            await asyncio.sleep(1)

    def period_ms(self, every_ms: int) -> int:
        """It doubles, so that each account keeps its place in the period while others come and go."""
        kind = self._endpoint.kind
        weight = len(self._accounts) * (kind.positions_weight + LISTS_A_SWEEP * kind.look_up_weight)
        needed_ms, period_ms = (
            min(LONGEST_MS, self._endpoint.polls.ms_to_afford(weight, TRUSTED_SHARE)),
            max(1, every_ms),
        )
        while period_ms < needed_ms:
            period_ms = min(LONGEST_MS, 2 * period_ms)
        return period_ms
