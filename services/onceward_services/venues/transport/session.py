"""One account's session with its venue. Every request passes the bans and the budgets, and leaves a span."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry.semconv._incubating.attributes.url_attributes import URL_TEMPLATE
from opentelemetry.semconv.attributes.http_attributes import HTTP_RESPONSE_STATUS_CODE
from opentelemetry.trace import SpanKind

from onceward_infra.settings import Account
from onceward_infra.tracing import http_request, mark_failed, span
from onceward_schemas.event import Found, Home, Interrupted, Missing, Reject, Unknown
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_services.book.model.priority import Priority
from onceward_services.venues.adapter import Adapter, KeyRefused, OrderRef, Outcome, ReadFailed, T, Unlisted
from onceward_services.venues.transport.budget import Budget
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.failures import FailureStreak
from onceward_services.venues.transport.wire import NoResponse, Reply, Request, Wire

UNREADABLE = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)
"""What reading a reply of the wrong shape can raise."""

FIRST_READ_S = 2.0
"""A read's first try gives up early: a second one is more likely to be answered than one that is this late."""
READ_AGAIN_S = 0.2
SHORT_BAN_MS = 2_500
"""A read waits this out. Were it to fail, every account on the address would resync, just after being told to slow."""
CAREFUL_MS, CAREFUL_SHARE = 120_000, 0.45
"""Placement and the reconciler read with one key, unseen by each other. After a ban each keeps to its half."""


class VenueSession:
    def __init__(self, account: Account, endpoint: Endpoint, wire: Wire, home: Home) -> None:
        self.account, self.endpoint, self.wire, self.home = account, endpoint, wire, home
        self.has_key = True
        self.key_fault: str | None = None
        """Why the key that the config names cannot be used. One that was read earlier may still be in the wire."""
        self._orders = Budget(endpoint.key_limits)
        self._key_limits = endpoint.key_limits
        self._reads: dict[str, Budget] = {}  # By path.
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

    def own_budget(self, request: Request) -> Budget | None:
        if request.own_limit and request.path not in self._reads:
            self._reads[request.path] = Budget([request.own_limit], self._share_of_reads)
        return self._reads[request.path] if request.own_limit else None

    def _share_of_reads(self) -> float:
        return CAREFUL_SHARE if self.now() < self.banned_until + CAREFUL_MS else 1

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
        if budget := self.own_budget(request):
            budget.spend(1, now)
        attributes = http_request(request.method, self.wire.locate(request))
        with span(
            f"{request.method} {attributes[URL_TEMPLATE]}", kind=SpanKind.CLIENT, attributes=attributes
        ) as current:
            reply = await self.wire.send(request, timeout_s)
            endpoint.last_wait_ms = endpoint.clock.ticks() - began
            if isinstance(reply, NoResponse):
                mark_failed(current, reply.reason.value)
                return reply
            current.set_attribute(HTTP_RESPONSE_STATUS_CODE, reply.status)
            if reply.status >= 300:
                mark_failed(current, str(reply.status))
        endpoint.budget.observe(request.weight, now, reply.headers)
        if request.orders:
            self.orders.observe(request.orders, now, reply.headers)
        if pushback := endpoint.kind.pushback(reply, self.now()):
            endpoint.push_back(pushback, self.account.name)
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

    async def _try(self, request: Callable[[], Request], parse: Callable[[Reply], T], timeout_s: float) -> T:
        session, kind, ready = self.session, self.session.endpoint.kind, request()
        while self._must_wait(ready):
            await asyncio.sleep(READ_AGAIN_S * session.endpoint.random.uniform(0.5, 1.5))
            ready = request()
        asked_at, failure = session.now(), ReadFailed
        # Trading does not need what bookkeeping reads, so how those reads fare says nothing about an outage.
        failures = FailureStreak() if self.priority is Priority.BOOKKEEPING else session.failures
        if not session.has_key:
            detail = session.key_fault or ""
        elif asked_at < session.banned_until:
            detail = "The venue has told us to stop sending."
        elif isinstance(reply := await session.exchange(ready, timeout_s), NoResponse):
            detail = reply.detail
        else:
            with suppress(*UNREADABLE):
                answer = parse(reply)
                failures.clear()
                return answer
            detail, failure = kind.explain(reply), KeyRefused if kind.blames_key(reply) else ReadFailed
            await self._mend_clock(reply)
        failures.add(asked_at, detail)
        raise failure(detail)

    def _must_wait(self, request: Request) -> bool:
        session = self.session
        if (banned_ms := session.banned_until - session.now()) > 0:
            return banned_ms <= SHORT_BAN_MS
        if (budget := session.own_budget(request)) and not budget.affords(1, self.priority, session.now()):
            return True
        # The limits come with the markets. Judged by the usual ones, a busy address with higher limits could never ask.
        return session.endpoint.markets is not None and not session.affords(self.priority, request.weight)

    async def write(self, request: Request, client_id: str, judge: Callable[[Reply], Outcome]) -> Outcome:
        """Send once. Whatever is not a definite answer is `Unknown`, and nothing here tries again."""
        session, sent_at = self.session, self.session.now()
        if sent_at < session.banned_until:
            return Reject(client_id=client_id, reason=Reason.BANNED, detail="The venue had told us to stop sending.")
        reply = await session.exchange(request, self.timeout_s)
        if isinstance(reply, Reply):
            await self._mend_clock(reply)
            with suppress(Unlisted, *UNREADABLE):
                outcome = judge(reply)
                session.failures.clear()
                return outcome
            reply = NoResponse(Reason.AMBIGUOUS_REPLY, session.endpoint.kind.explain(reply))
        session.failures.add(sent_at, reply.detail)
        return Unknown(client_id=client_id, reason=reply.reason, detail=reply.detail)

    async def configure(self, request: Request, check: Callable[[Reply], object]) -> str | None:
        session, kind = self.session, self.session.endpoint.kind
        if session.now() < session.banned_until:
            raise ReadFailed("The venue has told us to stop sending.")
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
