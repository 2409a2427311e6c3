"""A venue as one address reaches it: that address's budget, bans and prices, and the clock and markets of all."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from random import Random
from typing import Any

from onceward_infra.tasks import Tasks
from onceward_schemas.control import Ban
from onceward_schemas.message import Millis
from onceward_schemas.venue import Market
from onceward_services.book.model.markets import Markets
from onceward_services.journal.bans import Bans
from onceward_services.venues.adapter import Adapter, Pushback, ReadFailed, Unlisted
from onceward_services.venues.transport.budget import Budget, Limit
from onceward_services.venues.transport.clock import VenueClock
from onceward_services.venues.transport.polls import Polls
from onceward_services.venues.transport.routes import Route, RouteBudgets
from onceward_services.venues.transport.wire import Request

FRESH_PRICE_MS = 500
"""An entry is checked against a price no older than this. One half as old is already being read again."""

FIRST_BAN_MS, LONGEST_BAN_MS = 1_000, 120_000
"""For a venue that does not say how long to stop."""
FIRST_READ_BAN_MS = 500
"""A lone refusal of a read is not worth a second of a close's time."""
LONGEST_ROUTE_BAN_WINDOWS = 2
"""A route's count has run out after one window of its limit."""
SERVICES_PER_ADDRESS = 2


@dataclass
class Site:
    """What is the same from every address. Whichever reads it does so for all, but none waits for another's read."""

    name: str
    kind: type[Adapter]
    clock: VenueClock
    address_limits: Sequence[Limit]
    key_limits: Sequence[Limit]
    markets: Markets | None = None
    endpoints: list["Endpoint"] = field(default_factory=list)
    refresher: "Endpoint | None" = None
    """The one that reads the markets again and again, until one of its reads fails."""


class Endpoint:
    def __init__(
        self,
        site: Site,
        egress: str,
        http: Any,
        share: Callable[[], float],
        bans: Bans,
        announce: Callable[[Ban], None],
        tasks: Tasks,
        random: Random,
    ) -> None:
        self.site, self.name, self.kind, self.clock = site, site.name, site.kind, site.clock
        self.egress, self.http, self.share, self.bans, self.random = egress, http, share, bans, random
        self.budget = Budget(site.address_limits, share)
        self.polls = Polls(self.budget, site.kind.look_up_weight, self.share_of_one_service)
        # What is read often on these is prices, and only placement reads those.
        self.routes = RouteBudgets(self.share_of_one_service, site.clock.now)
        self.accounts = 0
        self.last_wait_ms = 0
        """How long the request took that has ended last, with or without a reply."""
        self._announce, self._tasks = announce, tasks
        self._prices: dict[str, tuple[Decimal, int]] = {}
        self.price_asked_at: dict[str, Millis] = {}
        self._reading: dict[str, asyncio.Task[str | None]] = {}
        self._backoffs_ms: dict[tuple[str | None, str | None], int] = {}  # By the ban's account and route.
        site.endpoints.append(self)

    @property
    def markets(self) -> Markets | None:
        return self.site.markets

    @property
    def key_limits(self) -> Sequence[Limit]:
        return self.site.key_limits

    def share_of_one_service(self) -> float:
        """Of a limit that only placement spends, or only the reconciler."""
        return self.share() * SERVICES_PER_ADDRESS

    def push_back(self, pushback: Pushback, account: str, request: Request | None = None) -> None:
        """Stops this process at once, and tells the others. `request` is the one that was refused."""
        route = _route_covered(pushback, request)
        whole_address = pushback.whole_address or bool(route and route.by_address)
        scope = None if whole_address else account, route.name if route else None
        now, known = self.clock.now(), self.banned_until(account, route)
        if (until := pushback.until) is None:
            if now < known:
                return
            first_ms = FIRST_READ_BAN_MS if request and request.method == "GET" else FIRST_BAN_MS
            longest_ms = LONGEST_ROUTE_BAN_WINDOWS * route.limit.per_ms if route and route.limit else LONGEST_BAN_MS
            was_too_short = now < known + longest_ms
            last_ms = self._backoffs_ms.get(scope, 0) if was_too_short else 0
            self._backoffs_ms[scope] = min(longest_ms, max(first_ms, 2 * last_ms))
            until = now + self._backoffs_ms[scope]
        ban = Ban(
            endpoint=self.name,
            egress=self.egress if whole_address else None,
            account=scope[0],
            route=scope[1],
            since=now,
            # Jitter, so that what waited does not all arrive in the ban's last millisecond.
            until=until + self.random.randint(50, 250),
            cause=pushback.cause,
        )
        if self.bans.add(ban, by_ms=250):
            self._announce(ban)

    def price(self, symbol: str) -> Decimal | None:
        """If it is fresh."""
        return self._prices[symbol][0] if self._price_age_ms(symbol) <= FRESH_PRICE_MS else None

    def is_price_ageing(self, symbol: str) -> bool:
        return FRESH_PRICE_MS // 2 < self._price_age_ms(symbol) <= FRESH_PRICE_MS

    def _price_age_ms(self, symbol: str) -> float:
        return self.clock.ticks() - self._prices[symbol][1] if symbol in self._prices else math.inf

    async def read_price(self, market: Market, adapter: Adapter) -> None:
        async def read() -> None:
            asked_at = self.clock.now()
            self._prices[market.key] = await adapter.price(market), self.clock.ticks()
            self.price_asked_at[market.key] = asked_at

        await self._once(f"price {market.key}", read)

    async def read_clock(self, adapter: Adapter) -> None:
        async def read() -> None:
            asked, stepped_ms = self.clock.ticks(), self.clock.stepped_ms
            venue_ms = await adapter.server_time()
            if self.clock.stepped_ms != stepped_ms:
                return  # Another address has seen a step meanwhile, and this answer may be from before it.
            self.clock.observe(venue_ms, asked)
            if self.clock.stepped_ms != stepped_ms:
                self.bans.shift(self.name, self.clock.stepped_ms - stepped_ms)

        await self._once("clock", read)

    async def read_markets(self, adapter: Adapter) -> None:
        async def read() -> None:
            catalogue = await adapter.catalogue()
            kept = [market for market in self.markets or () if market.id in catalogue.unreadable]
            self.site.markets = Markets([*catalogue.markets, *kept], self.clock.now(), catalogue.unreadable)
            self.site.key_limits, self.site.address_limits = catalogue.key_limits, catalogue.address_limits
            for endpoint in self.site.endpoints:
                endpoint.budget.adopt(catalogue.address_limits)

        if not self.clock.measured:
            await self.read_clock(adapter)
        await self._once("markets", read)

    async def _once(self, what: str, read: Callable[[], Awaitable[None]]) -> None:
        """A thousand accounts that want the same thing at once cost one request."""

        async def attempt() -> str | None:
            try:
                await read()
            except (ReadFailed, Unlisted) as failure:
                return str(failure) or "The venue does not list the symbol."
            finally:
                del self._reading[what]
            return None

        if what not in self._reading:
            self._reading[what] = self._tasks.spawn(attempt(), inherit=True)
        if failure := await asyncio.shield(self._reading[what]):
            raise ReadFailed(failure)

    def banned_until(self, account: str, route: Route | None = None) -> Millis:
        if self.clock.measured:
            self.bans.begin_by(self.name, self.clock.now())
        return self.bans.until(self.name, self.egress, account, route.name if route else None)


def _route_covered(pushback: Pushback, request: Request | None) -> Route | None:
    """None: the ban covers every request."""
    route = request.route if request else None
    return route if route and (pushback.of_one_route or route.is_another_host) else None
