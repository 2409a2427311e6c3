"""What Binance's spot and futures have in common: how requests are signed, and how replies are read."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, ClassVar

from onceward_schemas.event import Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.venue import Fill, Market, OrderReport
from onceward_services.venues.adapter import (
    Adapter,
    Caller,
    Catalogue,
    Permissions,
    Pushback,
    ReportState,
    T,
    Unlisted,
    echoed,
    every_page,
    optional,
    reason_for,
)
from onceward_services.venues.rows import catalogue_of, read_markets
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.routes import Route
from onceward_services.venues.transport.unreadable import is_blocked_country, quote
from onceward_services.venues.transport.wire import Reply, Request

STATES: dict[str, ReportState] = {
    "PENDING_NEW": "open",
    "NEW": "open",
    "PARTIALLY_FILLED": "open",
    "FILLED": "filled",
    "CANCELED": "ended",
    "EXPIRED": "ended",
    "EXPIRED_IN_MATCH": "ended",
    "REJECTED": "ended",
}
ALGO_STATES: dict[str, ReportState] = STATES | {
    "TRIGGERING": "triggered",
    "TRIGGERED": "triggered",
    "FINISHED": "ended",
}

BAD_KEY_CODES = (-1002, -1022, -2008, -2014, -2015)
NO_SUCH_ORDER = (-2011, -2013)
NO_SUCH_SYMBOL = (-1121, -1122)
OVERLOADED = -1008
TOO_MANY_ORDERS = -1015
PAGE = 1000
INTERVAL_MS = {"SECOND": 1_000, "MINUTE": 60_000, "HOUR": 3_600_000, "DAY": 86_400_000}


def code_of(reply: Reply) -> int | None:
    code = reply.body.get("code") if isinstance(reply.body, dict) else None
    return code if isinstance(code, int) and code < 0 else None


def explain(reply: Reply) -> str:
    if (code := code_of(reply)) is None:
        return quote(reply)
    return f"The venue answered {code}: {str(reply.body.get('msg'))[:200]}"


def answer(reply: Reply) -> Any:
    if code_of(reply) in NO_SUCH_SYMBOL and reply.status < 500:
        raise Unlisted
    if reply.status != 200 or reply.body is None or code_of(reply) is not None:
        raise ValueError("not an answer")
    return reply.body


def rows(reply: Reply) -> list[dict[str, Any]]:
    if not isinstance(body := answer(reply), list):
        raise TypeError("not a list")
    return body


def is_not_found(reply: Reply) -> bool:
    return code_of(reply) in NO_SUCH_ORDER and reply.status < 500


def refusal(reply: Reply, client_id: str, table: Mapping[Reason, tuple[int, ...]]) -> Reject | None:
    """Binance calls any 5xx unknown, whatever its code, but for the one that says it shed the request."""
    code = code_of(reply)
    if code is None or (reply.status >= 500 and code != OVERLOADED):
        return None
    reason = reason_for(code, table)
    return Reject(client_id=client_id, reason=reason, detail=explain(reply), code=str(code)) if reason else None


def report(row: dict[str, Any], client_id: str | None = None) -> OrderReport:
    return OrderReport(
        client_id=echoed(row["clientOrderId"], client_id),
        venue_id=str(int(row["orderId"])),
        state=STATES[row["status"]],
        quantity=row.get("origQty"),
        filled=row["executedQty"],
        average_price=optional(row.get("avgPrice")),
        at=row.get("updateTime"),
    )


def blames_key(reply: Reply) -> bool:
    return code_of(reply) in BAD_KEY_CODES


def blames_clock(reply: Reply) -> bool:
    return code_of(reply) == -1021


def pushback(reply: Reply, now: Millis) -> Pushback | None:
    """403 is the firewall in front of the venue, and means the same as 429."""
    code = code_of(reply)
    if is_blocked_country(reply) or (reply.status not in (403, 418, 429) and code not in (-1003, TOO_MANY_ORDERS)):
        return None
    cause, until = explain(reply), reply.retry_at(now)
    # The wait in the header holds even if the venue's clock has stepped unseen. The time in the text does not.
    if (until or now) <= now and (stated := re.search(r"banned until (\d{13})", cause)):
        until = int(stated[1])
    return Pushback(code != TOO_MANY_ORDERS, until, cause, of_one_route=reply.status == 429)


async def permissions(caller: Caller, trading: str, *, is_another_host: bool) -> Permissions | None:
    """`trading` is the flag that allows this kind of market. Spot's host answers, under a limit of its own."""

    def request() -> Request:
        route = Route("sapi", is_another_host=is_another_host)
        stamp = {"timestamp": caller.now(), "recvWindow": 5000}
        return Request("GET", "sapi", "account/apiRestrictions", stamp, route=route)

    def parse(reply: Reply) -> Permissions | None:
        if reply.status in (400, 401, 404) and not blames_clock(reply):
            return None  # Such as a gateway in front of one market.
        if "enableWithdrawals" not in (flags := answer(reply)):
            return None
        return Permissions(trades=flags.get(trading) is not False, withdraws=flags["enableWithdrawals"] is not False)

    return await caller.read(request, parse) if caller.wire.reaches("sapi") else None


def limits(info: dict[str, Any], kind: str, header: str) -> list[Limit]:
    return [
        Limit(
            most=int(row["limit"]),
            per_ms=INTERVAL_MS[row["interval"]] * row["intervalNum"],
            header=f"{header}-{row['intervalNum']}{row['interval'][0].lower()}",
        )
        for row in info.get("rateLimits", ())
        if row.get("rateLimitType") == kind and row.get("interval") in INTERVAL_MS
    ]


class Binance(Adapter):
    public_api: ClassVar[str]
    private_api: ClassVar[str]

    pushback = staticmethod(pushback)
    blames_clock = staticmethod(blames_clock)
    blames_key = staticmethod(blames_key)
    explain = staticmethod(explain)

    async def server_time(self) -> Millis:
        return await self._public("time", {}, 1, lambda reply: int(answer(reply)["serverTime"]))

    def _catalogue(self, reply: Reply, market: Callable[[dict[str, Any]], Market]) -> Catalogue:
        info = answer(reply)
        return catalogue_of(
            read_markets(info["symbols"], market, "symbol"),
            limits(info, "REQUEST_WEIGHT", "x-mbx-used-weight") or self.address_limits,
            limits(info, "ORDERS", "x-mbx-order-count") or self.key_limits,
        )

    async def _trades(
        self, read: Callable[[dict[str, int]], Awaitable[list[Fill]]], since: Millis, span_ms: int
    ) -> list[Fill]:
        """A query by time covers `span_ms` at most. Paging by id takes no times, and runs on to the present."""

        async def page(cursor: str) -> tuple[list[Fill], str]:
            field, _, value = (cursor or f"startTime={since}").partition("=")
            end = {"endTime": int(value) + span_ms - 1} if field == "startTime" else {}
            fills = await read({"limit": PAGE, field: int(value), **end})
            if len(fills) == PAGE:
                return fills, f"fromId={max(int(fill.id) for fill in fills) + 1}"
            return fills, f"startTime={end['endTime'] + 1}" if end and end["endTime"] < self.caller.now() else ""

        return await every_page(page)

    def _pin(self, deadline: Millis) -> dict[str, Any]:
        """The venue refuses a request after timestamp + recvWindow, however long the sender was paused."""
        return {"timestamp": deadline - self.caller.window_ms, "recvWindow": self.caller.window_ms}

    async def _public(self, path: str, params: dict[str, Any], weight: int, parse: Callable[[Reply], T]) -> T:
        return await self.caller.read(lambda: Request("GET", self.public_api, path, params, weight), parse)

    async def _private(
        self, path: str, params: dict[str, Any], weight: int, parse: Callable[[Reply], T], api: str | None = None
    ) -> T:
        def request() -> Request:
            stamp = {"timestamp": self.caller.now(), "recvWindow": 5000}
            return Request("GET", api or self.private_api, path, params | stamp, weight)

        return await self.caller.read(request, parse)
