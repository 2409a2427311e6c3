"""One account's session with its venue. Every request passes the bans and the budgets, and leaves a span."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from onceward_infra.request_spans import request_span
from onceward_infra.settings import Account
from onceward_schemas.event import Found, Home, Interrupted, Missing, Reject, Unknown
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_services.book.model.priority import Priority
from onceward_services.venues.adapter import (
    Adapter,
    KeyRefused,
    OrderRef,
    OtherHostBanned,
    Outcome,
    ReadFailed,
    T,
    Unlisted,
)
from onceward_services.venues.transport.budget import Budget
from onceward_services.venues.transport.endpoint import SERVICES_PER_ADDRESS, Endpoint
from onceward_services.venues.transport.failures import FailureStreak
from onceward_services.venues.transport.routes import Route, RouteBudgets
from onceward_services.venues.transport.shared_reads import SharedReads
from onceward_services.venues.transport.unreadable import UNREADABLE as UNREADABLE
from onceward_services.venues.transport.unreadable import field_at_fault, is_blocked_country, nothing_usable
from onceward_services.venues.transport.wire import NoResponse, Reply, Request, Wire

FIRST_READ_S = 2.0
"""A read's first try gives up early: a second one is more likely to be answered than one that is this late."""
READ_AGAIN_S = 0.2
SHORT_BAN_MS = 2_500
"""A read waits this out. Were it to fail, every account on the address would resync, just after being told to slow."""
BANNED = "The venue has told us to stop sending."


class VenueSession:
    def __init__(self, account: Account, endpoint: Endpoint, wire: Wire, home: Home) -> None:
        self.account, self.endpoint, self.wire, self.home = account, endpoint, wire, home
        self.has_key = True
        self.key_fault: str | None = None
        """Why the key that the config names cannot be used. One that was read earlier may still be in the wire."""
        self._orders = Budget(endpoint.key_limits)
        self._key_limits = endpoint.key_limits
        # Placement and the reconciler read with one key, unseen by each other. Only placement writes.
        self._read_routes = RouteBudgets(lambda: 1 / SERVICES_PER_ADDRESS, self.now)
        self._write_routes = RouteBudgets(lambda: 1, self.now)
        self.shared_reads = SharedReads()
        self.failures = FailureStreak()

    def at(self, priority: Priority, timeout_s: float | None = None) -> Adapter:
        """The venue's adapter, with every request that it makes counted at this priority."""
        return self.endpoint.kind(_Caller(self, priority, timeout_s or self.account.policy.request_timeout_s))

    def now(self) -> Millis:
        return self.endpoint.clock.now()

    @property
    def banned_until(self) -> Millis:
        return self.endpoint.banned_until(self.account.name)

    @property
    def orders(self) -> Budget:
        if self._key_limits is not self.endpoint.key_limits:
            self._key_limits = self.endpoint.key_limits
            self._orders.adopt(self._key_limits)
        return self._orders

    def affords(self, priority: Priority, weight: int = 1, orders: int = 0) -> bool:
        now = self.now()
        return (not weight or self.endpoint.budget.affords(weight, priority, now)) and (
            not orders or self.orders.affords(orders, priority, now)
        )

    def budgets_of(self, route: Route, method: str) -> RouteBudgets:
        if route.by_address:
            return self.endpoint.routes
        return self._read_routes if method == "GET" else self._write_routes

    def ban_left_ms(self, request: Request) -> int:
        return max(0, self.endpoint.banned_until(self.account.name, request.route) - self.now())

    def why_banned(self, request: Request) -> str:
        """A ban on a route is not among those that `status` lists, so its cause is given here."""
        endpoint, route = self.endpoint, request.route.name if request.route else None
        ban = endpoint.bans.on(endpoint.name, endpoint.egress, self.account.name, route)
        return f"The venue has told us to hold back on {ban.route}. {ban.cause}" if ban and ban.route else BANNED

    def reserve_write(self) -> None:
        """Reserve budget for a write that has been decided, until it leaves."""
        if self.endpoint.kind.write_weight:
            self.endpoint.budget.book(self.now())

    async def look_up(self, order: OrderRef, priority: Priority) -> Found | Missing:
        """Raises `ReadFailed` if the venue could not be asked, which is never the same as `Missing`."""
        asked_at = self.now()
        report = await self.at(priority).look_up(order)
        return (
            Found(report=report, asked_at=asked_at)
            if report
            else Missing(client_id=order.intent.client_id, asked_at=asked_at)
        )

    def outage(self) -> Interrupted | None:
        if not self.failures:
            return None
        return self.failures.outage(Reason.BANNED if self.now() < self.banned_until else Reason.VENUE_UNREACHABLE)

    async def exchange(self, request: Request, timeout_s: float) -> Reply | NoResponse:
        now, endpoint, began = self.now(), self.endpoint, self.endpoint.clock.ticks()
        endpoint.budget.spend(request.weight, now)
        if request.method != "GET":
            endpoint.budget.unbook()
        if request.orders:
            self.orders.spend(request.orders, now)
        if request.route:
            self.budgets_of(request.route, request.method).spend(request.route)
        with request_span(request.method, self.wire.locate(request)) as current:
            reply = await self.wire.send(request, timeout_s)
            endpoint.last_wait_ms = endpoint.clock.ticks() - began
            if isinstance(reply, NoResponse):
                current.failed(reply.reason.value)
                return reply
            current.answered(reply.status)
        endpoint.budget.observe(request.weight, now, reply.headers)
        if request.orders:
            self.orders.observe(request.orders, now, reply.headers)
        if pushback := endpoint.kind.pushback(reply, self.now()):
            endpoint.push_back(pushback, self.account.name, request)
        return reply


@dataclass(slots=True)
class _Caller:
    session: VenueSession
    priority: Priority
    timeout_s: float

    def now(self) -> Millis:
        return self.session.now()

    @property
    def wire(self) -> Wire:
        return self.session.wire

    @property
    def window_ms(self) -> int:
        return ms(self.session.account.policy.send_window_s)

    async def read(self, request: Callable[[], Request], parse: Callable[[Reply], T]) -> T:
        """A read changes nothing, so it gets a second try. What still fails is left to the caller."""
        try:
            return await self._try(request, parse, min(FIRST_READ_S, self.timeout_s))
        except ReadFailed:
            await asyncio.sleep(READ_AGAIN_S * self.session.endpoint.random.uniform(0.5, 1.5))
        return await self._try(request, parse, self.timeout_s)

    def has_room(self, route: Route) -> bool:
        return self.session.budgets_of(route, "GET").has_room(route, self.priority)

    async def read_shared(self, name: str, read: Callable[[], Awaitable[T]]) -> T | None:
        return await self.session.shared_reads.read(name, read)

    async def _try(self, request: Callable[[], Request], parse: Callable[[Reply], T], timeout_s: float) -> T:
        session, kind = self.session, self.session.endpoint.kind
        await self._wait_to_read(request())
        ready, asked_at, failure = request(), session.now(), ReadFailed
        # Trading needs neither what bookkeeping reads nor another host, so how those fare says nothing of an outage.
        is_another_host = bool(ready.route and ready.route.is_another_host)
        failures = FailureStreak() if self.priority is Priority.BOOKKEEPING or is_another_host else session.failures
        if not session.has_key:
            detail = session.key_fault or ""
        elif session.ban_left_ms(ready):
            detail = session.why_banned(ready)
        elif isinstance(reply := await session.exchange(ready, timeout_s), NoResponse):
            detail = reply.detail
        else:
            with suppress(*UNREADABLE):
                answer = parse(reply)
                failures.clear()
                return answer
            detail, failure = self._explain(reply, parse), KeyRefused if kind.blames_key(reply) else ReadFailed
            await self._mend_clock(reply)
        failures.add(asked_at, detail)
        raise OtherHostBanned(detail) if is_another_host and session.ban_left_ms(ready) else failure(detail)

    def _explain(self, reply: Reply, read: Callable[[Reply], object]) -> str:
        explanation = self.session.endpoint.kind.explain(reply)
        if reply.status < 300 and explanation == nothing_usable(reply):
            with suppress(Unlisted, RecursionError):
                if name := field_at_fault(lambda body: read(reply._replace(body=body)), reply.body):
                    return f"The venue's answer cannot be read: `{name}` is missing, or not as documented."
        return explanation

    async def _wait_to_read(self, request: Request) -> None:
        while True:
            if not self._must_wait(request):
                await self._wait_for_route(request)
                if not self._must_wait(request):
                    return
            await asyncio.sleep(READ_AGAIN_S * self.session.endpoint.random.uniform(0.5, 1.5))

    async def _wait_for_route(self, request: Request) -> None:
        if request.route:
            await self.session.budgets_of(request.route, request.method).wait_for_room(request.route, self.priority)

    def _must_wait(self, request: Request) -> bool:
        session = self.session
        if banned_ms := session.ban_left_ms(request):
            return banned_ms <= SHORT_BAN_MS
        # The limits come with the markets. Judged by the usual ones, a busy address with higher limits could never ask.
        return session.endpoint.markets is not None and not session.affords(self.priority, request.weight)

    async def write(self, request: Request, client_id: str, judge: Callable[[Reply], Outcome]) -> Outcome:
        """Send once. Whatever is not a definite answer is `Unknown`, and nothing here tries again."""
        session = self.session
        if request.route and not await self._finds_room(request):
            return Reject(client_id=client_id, reason=Reason.RATE_LIMIT, detail="The rate limit had no room for it.")
        sent_at = session.now()
        if session.ban_left_ms(request):
            return Reject(client_id=client_id, reason=Reason.BANNED, detail="The venue had told us to stop sending.")
        reply = await session.exchange(request, self.timeout_s)
        if isinstance(reply, Reply) and is_blocked_country(reply):
            reply = NoResponse(Reason.VENUE_UNREACHABLE, session.endpoint.kind.explain(reply), may_have_executed=False)
        if isinstance(reply, Reply):
            await self._mend_clock(reply)
            with suppress(Unlisted, *UNREADABLE):
                outcome = judge(reply)
                session.failures.clear()
                return outcome
            reply = NoResponse(Reason.AMBIGUOUS_REPLY, self._explain(reply, judge))
        session.failures.add(sent_at, reply.detail)
        verdict = Unknown if reply.may_have_executed else Reject
        return verdict(client_id=client_id, reason=reply.reason, detail=reply.detail)

    async def _finds_room(self, cancel: Request) -> bool:
        """The wait is short, since the planner repeats a cancel that has not worked."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.timeout_s):
                await self._wait_for_route(cancel)
                return True
        return False

    async def configure(self, request: Request, check: Callable[[Reply], object]) -> str | None:
        session, kind = self.session, self.session.endpoint.kind
        if session.now() < session.banned_until:
            raise ReadFailed(BANNED)
        reply = await session.exchange(request, self.timeout_s)
        if isinstance(reply, NoResponse):
            raise ReadFailed(reply.detail)
        with suppress(Unlisted, *UNREADABLE):
            check(reply)
            return None
        await self._mend_clock(reply)
        if reply.status >= 500 or kind.blames_clock(reply) or kind.pushback(reply, session.now()):
            raise ReadFailed(kind.explain(reply))
        return kind.explain(reply)

    async def _mend_clock(self, reply: Reply) -> None:
        """The cure for a refused timestamp is the right time, never a wider window."""
        if self.session.endpoint.kind.blames_clock(reply):
            with suppress(ReadFailed, TimeoutError):
                async with asyncio.timeout(FIRST_READ_S):
                    await self.session.endpoint.read_clock(self.session.at(Priority.PROTECT))
