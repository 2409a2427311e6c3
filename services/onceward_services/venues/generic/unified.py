"""ccxt's unified calls, with every request that they make sent over the account's session.

ccxt builds the requests and parses the answers. Whether a reply is an answer at all is decided here.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import ccxt.async_support as ccxt

from onceward_schemas.event import Ack, Reject, Unknown
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.venues.adapter import Caller, Outcome, ReadFailed
from onceward_services.venues.generic.replies import code_of, explain, verdict
from onceward_services.venues.generic.rows import BadField, Row
from onceward_services.venues.generic.wire import DIVERTED, UNPARSED, UnifiedWire, feature, limit_of
from onceward_services.venues.transport.session import UNREADABLE
from onceward_services.venues.transport.wire import Reply, Request

HEAVIEST = 0.4
"""The most of a limit that one request is charged. A heavier one could never be afforded."""


class UnsupportedCall(ReadFailed):
    """ccxt cannot make this call here. No request left."""


class _Stopped(Exception):
    """Unwinds a unified call. Since ccxt may catch it, the cause is kept beside the call."""


def _is_whole(reply: Reply) -> bool:
    return 200 <= reply.status < 300 and (isinstance(reply.body, list) or bool(reply.body))


def _leaves(body: Any) -> Iterator[Any]:
    if body and isinstance(body, dict | list):
        for part in body.values() if isinstance(body, dict) else body:
            yield from _leaves(part)
    else:
        yield body


@dataclass(slots=True)
class _Call:
    may_miss: bool = False
    """That there is no such order is an answer to it."""
    asked: bool = False
    body: Any = None
    failure: Any = None


class Unified:
    def __init__(
        self, caller: Caller, options: Mapping[str, Any], no_such_order: Collection[str], mend: Callable[[Row], Row]
    ) -> None:
        """`mend` corrects ccxt's reading of each order."""
        assert isinstance(caller.wire, UnifiedWire)
        self._caller, self._wire = caller, caller.wire
        self._client, self._exchange_id = self._wire.client(caller.now), self._wire.exchange_id
        self._client.options.update(options)
        self._no_such_order, self._mend = no_such_order, mend
        self.margin_modes = self._wire.margin_modes

    def has(self, method: str) -> bool:
        return bool(self._client.has.get(method))

    def feature(self, *path: str) -> Any:
        return feature(self._client, *path)

    def trigger(self, method: str, conditional: bool) -> dict[str, bool]:
        """The parameter that asks for conditional orders, where they are kept apart."""
        return {"trigger": True} if conditional and self.feature(method, "trigger") else {}

    def lists(self, symbol: str) -> bool:
        return symbol in self._client.markets

    def symbol_of(self, market_id: str) -> str | None:
        markets = (self._client.markets_by_id or {}).get(market_id)
        return markets[0]["symbol"] if markets else None

    def share_markets(self, rows: list[dict[str, Any]]) -> None:
        self._wire.share_markets(rows)

    def parse_each(self, parser: str, rows: list[Any], *arguments: Any) -> list[Row]:
        """Leaves out the rows that ccxt cannot parse."""
        parsed = []
        for row in rows:
            with suppress(ccxt.BaseError, *UNREADABLE):
                parsed.append(getattr(self._client, parser)(row, *arguments))
        return list(filter(None, parsed))

    async def replay(self, method: str, body: Any) -> list[Row]:
        """The rows that a call makes of this reply, with no request. There are none if it cannot parse it."""

        async def send(_: Request) -> Any:
            return body

        rows = await self._run(method, (), send)
        return [] if isinstance(rows, Exception) else rows

    async def read(self, method: str, *arguments: Any) -> Any:
        self._require(method)
        return await self._ask(method, arguments, _Call())

    async def call(self, endpoint: str, params: Mapping[str, Any]) -> Any:
        """The reply of one of the venue's own endpoints, by ccxt's name for it."""
        return await self._ask(endpoint, (dict(params),), _Call())

    async def orders(self, method: str, *arguments: Any, by_name: bool = False) -> list[Row]:
        """A list that is asked for `by_name` may be answered with "no such order"."""
        self._require(method)
        rows = await self._ask(method, arguments, _Call(may_miss=by_name)) or []
        if rows and not any(row["id"] for row in rows):
            raise BadField("order", "id", None)
        return [*map(self._mended, rows)]

    async def order(self, method: str, *arguments: Any) -> Row | None:
        """None: the venue answered that it has no such order."""
        self._require(method)
        call = _Call(may_miss=True)
        row = await self._ask(method, arguments, call)
        if row is None or (not row["id"] and isinstance(call.body, dict) and call.body.get("data", ()) is None):
            return None
        return self._mended(row)

    async def order_by_id(self, venue_id: str, symbol: str, params: Mapping[str, Any] | None = None) -> Row | None:
        row = await self.order("fetchOrder", venue_id, symbol, dict(params or {}))
        if row and row["id"] != venue_id:
            raise BadField("order", "id", row["id"])
        return row

    def _mended(self, row: Row) -> Row:
        return row if row.get("status") == UNPARSED else self._mend(row)

    def _require(self, method: str) -> None:
        if not self.has(method):
            raise UnsupportedCall(f"ccxt has no {method} for this venue.")

    async def _ask(self, method: str, arguments: tuple[Any, ...], call: _Call) -> Any:
        answer = await self._run(method, arguments, partial(self._read, call))
        if call.failure:
            raise call.failure
        if answer is call.body and isinstance(answer, ccxt.OrderNotFound):
            return None
        if isinstance(answer, Exception) and not isinstance(answer, ccxt.OrderNotFound):
            raise (ReadFailed if call.asked else UnsupportedCall)(f"ccxt's {method} failed ({type(answer).__name__}).")
        if answer and not isinstance(answer, Exception):
            return answer
        if not self._shows_nothing(call.body):
            raise ReadFailed("The venue's answer held neither a list nor anything about a market.")
        return None if isinstance(answer, Exception) else answer

    def _shows_nothing(self, body: Any) -> bool:
        """ccxt makes an empty list of any JSON. A true one comes from an empty list, or from rows that it left out."""
        ids = self._client.markets_by_id or ()
        leaves = _leaves(body) if isinstance(body, dict | list) else ()
        return any(leaf in ([], None) or (isinstance(leaf, str) and leaf in ids) for leaf in leaves)

    async def _read(self, call: _Call, request: Request) -> Any:
        def parse(reply: Reply) -> Any:
            error = verdict(self._exchange_id, reply)
            is_missing = isinstance(error, ccxt.OrderNotFound) or code_of(reply) in self._no_such_order
            if call.may_miss and is_missing and reply.body and reply.status < 500:
                return ccxt.OrderNotFound()
            if error or not _is_whole(reply):
                raise ValueError("not an answer")
            return reply.body

        call.asked = True
        try:
            call.body = await self._caller.read(lambda: request, parse)
        except ReadFailed as failure:
            call.failure = failure
            raise _Stopped from None
        if isinstance(call.body, Exception):
            raise call.body
        return call.body

    async def write(
        self,
        method: str,
        arguments: tuple[Any, ...],
        client_id: str,
        deadline: Millis,
        acknowledge: Callable[[Row], Ack],
    ) -> Outcome:
        call = _Call()
        answer = await self._run(method, arguments, partial(self._write, call, client_id, deadline, method))
        if not call.asked:
            detail = f"ccxt would not send it ({type(answer).__name__})."
            refusal: Reject = call.failure or Reject(client_id=client_id, reason=Reason.VENUE_REFUSED, detail=detail)
            return refusal
        if isinstance(call.failure, Unknown):
            return call.failure
        detail = call.failure.detail if call.failure else "The venue's answer named no order."
        if not call.failure and not isinstance(answer, Exception):
            try:
                return acknowledge(self._mended(answer))
            except UNREADABLE as error:
                detail = str(error) if isinstance(error, BadField) else detail
        return Unknown(client_id=client_id, reason=Reason.AMBIGUOUS_REPLY, detail=detail)

    async def _write(self, call: _Call, client_id: str, deadline: Millis, method: str, request: Request) -> Any:
        """Any request of the call may be the order, so each is sent once, and none after one has failed."""
        answered = Unknown(client_id=client_id, reason=Reason.AMBIGUOUS_REPLY, detail="")

        def judge(reply: Reply) -> Outcome:
            error = verdict(self._exchange_id, reply)
            if error and reply.body and reply.status < 500:
                return answered.model_copy(update={"detail": explain(self._exchange_id, reply)})
            if error or not _is_whole(reply):
                raise ValueError("not an answer")
            call.body = reply.body
            return answered

        if not call.failure and self._caller.now() >= deadline:
            call.failure = Reject(client_id=client_id, reason=Reason.CLOCK, detail="Its deadline had passed.")
        if method == "createOrder" and request.method != "POST" and client_id[-20:] in str(request.params):
            detail = f"The venue takes orders by {request.method}, which the HTTP client may repeat."
            call.failure = Reject(client_id=client_id, reason=Reason.VENUE_REFUSED, detail=detail)
        if call.failure:
            raise _Stopped
        outcome = await self._caller.write(request, client_id, judge)
        call.asked |= not isinstance(outcome, Reject)
        if outcome is not answered:
            call.failure = outcome
            raise _Stopped
        return call.body

    async def _run(self, method: str, arguments: tuple[Any, ...], send: Callable[[Request], Any]) -> Any:
        """The call's result, or what it raised."""
        most = limit_of(self._client).most * HEAVIEST
        token = DIVERTED.set(lambda request, cost: send(request._replace(weight=ceil(min(cost, most)))))
        try:
            return await getattr(self._client, method)(*arguments)
        except Exception as error:
            return error
        finally:
            DIVERTED.reset(token)
