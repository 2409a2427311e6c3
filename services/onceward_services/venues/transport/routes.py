"""Requests that a venue counts apart from the rest: those to one endpoint, or to another host."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_services.book.model.priority import Priority
from onceward_services.venues.transport.budget import Budget, Limit

LOOK_AGAIN_S = 0.05


class Route(NamedTuple):
    name: str
    """Requests with the same name are counted together, and a ban on the route holds only those."""
    limit: Limit | None = None
    by_address: bool = False
    """Otherwise it is counted by key."""
    is_another_host: bool = False
    """Then no ban that it earns, of whatever kind, covers the venue's main host."""


class RouteBudgets:
    """The routes of one key, or of one address."""

    def __init__(self, share: Callable[[], float], now: Callable[[], Millis]) -> None:
        self._share, self._now = share, now
        self._budgets: dict[str, Budget] = {}
        self._queues: defaultdict[tuple[str, Priority], asyncio.Lock] = defaultdict(asyncio.Lock)

    def spend(self, route: Route) -> None:
        self._budget(route).spend(1, self._now())

    def has_room(self, route: Route, priority: Priority) -> bool:
        lane = _lane(priority)
        return not self._queues[route.name, lane].locked() and self._budget(route).affords(1, lane, self._now())

    async def wait_for_room(self, route: Route, priority: Priority) -> None:
        """First come, first served, or a stream of look-ups would starve the snapshot that can settle them."""
        budget, lane = self._budget(route), _lane(priority)
        async with self._queues[route.name, lane]:
            while not budget.affords(1, lane, self._now()):
                await asyncio.sleep(LOOK_AGAIN_S)

    def _budget(self, route: Route) -> Budget:
        if route.name not in self._budgets:
            self._budgets[route.name] = Budget([route.limit] if route.limit else [], self._share)
        return self._budgets[route.name]


def _lane(priority: Priority) -> Priority:
    """What a stop or a close waits for goes first, and bookkeeping last. All the rest take turns."""
    if priority <= Priority.CLOSE:
        return Priority.PROTECT
    return priority if priority is Priority.BOOKKEEPING else Priority.ENTER
