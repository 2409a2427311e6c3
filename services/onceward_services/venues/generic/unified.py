"""ccxt's unified calls, with every request that they make sent over the account's session.

ccxt builds the requests and parses the answers. Whether a reply is an answer at all is decided here.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import ccxt.async_support as ccxt
import orjson

from onceward_schemas.event import Ack, Reject, Unknown
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.venues.adapter import Caller, Outcome, ReadFailed
from onceward_services.venues.generic.wire import DIVERTED, UnifiedWire, feature, limit_of, template
from onceward_services.venues.transport.session import UNREADABLE
from onceward_services.venues.transport.wire import Reply, Request

HEAVIEST = 0.4
"""The most of a limit that one request is charged. A heavier one could never be afforded."""


class UnsupportedCall(ReadFailed):
    """ccxt cannot make this call here. No request left."""


class _Stopped(Exception):
    """Unwinds a unified call. Since ccxt may catch it, the cause is kept beside the call."""


def verdict(exchange_id: str, reply: Reply) -> Exception | None:
    """The error that ccxt finds in a reply's body. Only its type may be shown."""
    text = orjson.dumps(reply.body).decode()
    try:
        template(exchange_id).handle_errors(reply.status, "", "", "GET", reply.headers, text, reply.body, {}, None)
    except Exception as error:
        return error
    return None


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
    asked: bool = False
    body: Any = None
    failure: Any = None


class Unified:
    def __init__(self, caller: Caller) -> None:
        assert isinstance(caller.wire, UnifiedWire)
        self._caller, self._wire = caller, caller.wire
        self._client, self._exchange_id = self._wire.client(caller.now), self._wire.exchange_id

    def has(self, method: str) -> bool:
        return bool(self._client.has.get(method))

    def feature(self, *path: str) -> Any:
        return feature(self._client, *path)

    def trigger(self, method: str, conditional: bool) -> dict[str, bool]:
        """The parameter that asks for conditional orders, where they are kept apart."""
        return {"trigger": True} if conditional and self.feature(method, "trigger") else {}

    def lists(self, symbol: str) -> bool:
        return symbol in self._client.markets

    def share_markets(self, rows: list[dict[str, Any]]) -> None:
        self._wire.share_markets(rows)

    async def read(self, method: str, *arguments: Any) -> Any:
        """None: the venue answered that it has no such order."""
        if not self.has(method):
            raise UnsupportedCall(f"ccxt has no {method} for this venue.")
        call = _Call()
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
            if isinstance(error, ccxt.OrderNotFound) and reply.body and reply.status < 500:
                return error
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
        acknowledge: Callable[[Any], Ack],
    ) -> Outcome:
        call = _Call()
        answer = await self._run(method, arguments, partial(self._write, call, client_id, deadline, method))
        if not call.asked:
            detail = f"ccxt would not send it ({type(answer).__name__})."
            refusal: Reject = call.failure or Reject(client_id=client_id, reason=Reason.VENUE_REFUSED, detail=detail)
            return refusal
        if isinstance(call.failure, Unknown):
            return call.failure
        if not call.failure and not isinstance(answer, Exception):
            with suppress(*UNREADABLE):
                return acknowledge(answer)
        detail = call.failure.detail if call.failure else "The venue's answer named no order."
        return Unknown(client_id=client_id, reason=Reason.AMBIGUOUS_REPLY, detail=detail)

    async def _write(self, call: _Call, client_id: str, deadline: Millis, method: str, request: Request) -> Any:
        """Any request of the call may be the order, so each is sent once, and none after one has failed."""
        answered = Unknown(client_id=client_id, reason=Reason.AMBIGUOUS_REPLY, detail="")

        def judge(reply: Reply) -> Outcome:
            error = verdict(self._exchange_id, reply)
            if error and reply.body and reply.status < 500:
                detail = f"The venue answered HTTP {reply.status}, which ccxt reads as {type(error).__name__}."
                return answered.model_copy(update={"detail": detail})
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
