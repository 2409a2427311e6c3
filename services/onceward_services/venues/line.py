"""One account's line to its venue. Every request passes the bans and the budgets, and leaves a span."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from opentelemetry.trace import SpanKind

from onceward_infra.settings import Account
from onceward_infra.tracing import http_request, mark_failed, span
from onceward_schemas.event import Found, Home, Interrupted, Missing, Reject, Unknown
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.book.sight import Priority, ms
from onceward_services.venues.adapter import Adapter, Outcome, ReadFailed, Sought, T, Unlisted
from onceward_services.venues.budget import Budget
from onceward_services.venues.endpoint import Endpoint
from onceward_services.venues.wire import Reply, Request, Silence, Wire

UNREADABLE = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)
"""What reading a reply of the wrong shape can raise."""

OUTAGE_AFTER = 3
FIRST_READ_S = 2.0
"""A read's first try gives up early: a second one is more likely to be answered than one that is this late."""
READ_AGAIN_S = 0.2
SHORT_BAN_MS = 2_500
"""A read waits this out. Were it to fail, every account on the address would resync, just after being told to slow."""


class Line:
    def __init__(self, account: Account, endpoint: Endpoint, wire: Wire, home: Home) -> None:
        self.account, self.endpoint, self.wire, self.home = account, endpoint, wire, home
        self.has_key = True
        self.key_fault: str | None = None
        """Why the key that the config names cannot be used. One that was read earlier may still be in the wire."""
        self._orders = Budget(endpoint.key_limits)
        self._key_limits = endpoint.key_limits
        self._failures, self._failing_since, self._failure = 0, 0, ""

    def at(self, priority: Priority, timeout_s: float | None = None) -> Adapter:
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

    def book_write(self) -> None:
        if self.endpoint.kind.write_weight:
            self.endpoint.budget.book(self.now())

    async def look_up(self, order: Sought, priority: Priority) -> Found | Missing:
        """The third result, could not ask, is `ReadFailed`."""
        asked_at = self.now()
        report = await self.at(priority).look_up(order)
        return (
            Found(report=report, asked_at=asked_at)
            if report
            else Missing(client_id=order.intent.client_id, asked_at=asked_at)
        )

    def answered(self, at: Millis | None = None) -> None:
        if at is None or at >= self._failing_since:
            self._failures = 0

    def failed(self, since: Millis, detail: str) -> None:
        if not self._failures:
            self._failing_since = since
        self._failures, self._failure = self._failures + 1, detail

    def outage(self) -> Interrupted | None:
        """After three failed requests in a row, an outage that began with the first."""
        if self._failures < OUTAGE_AFTER:
            return None
        cause = Reason.BANNED if self.now() < self.banned_until else Reason.VENUE_UNREACHABLE
        return Interrupted(cause=cause, detail=self._failure, since=self._failing_since)

    async def exchange(self, request: Request, timeout_s: float) -> Reply | Silence:
        now, endpoint, began = self.now(), self.endpoint, self.endpoint.clock.ticks()
        endpoint.budget.spend(request.weight, now)
        if request.method != "GET":
            endpoint.budget.unbook()
        if request.orders:
            self.orders.spend(request.orders, now)
        attributes = http_request(request.method, self.wire.locate(request))
        with span(
            f"{request.method} {attributes['url.template']}", kind=SpanKind.CLIENT, attributes=attributes
        ) as current:
            reply = await self.wire.send(request, timeout_s)
            endpoint.last_wait_ms = endpoint.clock.ticks() - began
            if isinstance(reply, Silence):
                mark_failed(current, reply.reason.value)
                return reply
            current.set_attribute("http.response.status_code", reply.status)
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
    line: Line
    priority: Priority
    timeout_s: float

    def now(self) -> Millis:
        return self.line.now()

    @property
    def wire(self) -> Wire:
        return self.line.wire

    @property
    def window_ms(self) -> int:
        return ms(self.line.account.policy.send_window_s)

    async def read(self, request: Callable[[], Request], parse: Callable[[Reply], T]) -> T:
        """A read changes nothing, so it gets a second try. What still fails is left to the caller's next round."""
        try:
            return await self._try(request, parse, min(FIRST_READ_S, self.timeout_s))
        except ReadFailed:
            await asyncio.sleep(READ_AGAIN_S * self.line.endpoint.random.uniform(0.5, 1.5))
        return await self._try(request, parse, self.timeout_s)

    async def _try(self, request: Callable[[], Request], parse: Callable[[Reply], T], timeout_s: float) -> T:
        line, kind, ready = self.line, self.line.endpoint.kind, request()
        while self._must_wait(ready):
            await asyncio.sleep(READ_AGAIN_S * line.endpoint.random.uniform(0.5, 1.5))
            ready = request()
        asked_at = line.now()
        if not line.has_key:
            detail = line.key_fault or ""
        elif asked_at < line.banned_until:
            detail = "The venue has told us to stop sending."
        elif isinstance(reply := await line.exchange(ready, timeout_s), Silence):
            detail = reply.detail
        else:
            with suppress(*UNREADABLE):
                answer = parse(reply)
                line.answered()
                return answer
            detail = kind.explain(reply)
            await self._mend_clock(reply)
        line.failed(asked_at, detail)
        raise ReadFailed(detail)

    def _must_wait(self, request: Request) -> bool:
        line = self.line
        if (banned_ms := line.banned_until - line.now()) > 0:
            return banned_ms <= SHORT_BAN_MS
        # The limits come with the markets. Judged by the usual ones, a busy address with higher limits could never ask.
        return line.endpoint.markets is not None and not line.affords(self.priority, request.weight)

    async def write(self, request: Request, client_id: str, judge: Callable[[Reply], Outcome]) -> Outcome:
        line, sent_at = self.line, self.line.now()
        if sent_at < line.banned_until:
            return Reject(client_id=client_id, reason=Reason.BANNED, detail="The venue had told us to stop sending.")
        reply = await line.exchange(request, self.timeout_s)
        if isinstance(reply, Reply):
            await self._mend_clock(reply)
            with suppress(Unlisted, *UNREADABLE):
                outcome = judge(reply)
                line.answered()
                return outcome
            reply = Silence(Reason.AMBIGUOUS_REPLY, line.endpoint.kind.explain(reply))
        line.failed(sent_at, reply.detail)
        return Unknown(client_id=client_id, reason=reply.reason, detail=reply.detail)

    async def _mend_clock(self, reply: Reply) -> None:
        """The cure for a refused timestamp is the right time, never a wider window."""
        if self.line.endpoint.kind.blames_clock(reply):
            with suppress(ReadFailed, TimeoutError):
                async with asyncio.timeout(FIRST_READ_S):
                    await self.line.endpoint.read_clock(self.line.at(Priority.PROTECT))
