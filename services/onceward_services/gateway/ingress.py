"""Signals over HTTP, for senders that cannot speak Kafka."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from opentelemetry import trace
from opentelemetry.semconv.attributes.http_attributes import HTTP_REQUEST_METHOD, HTTP_RESPONSE_STATUS_CODE, HTTP_ROUTE
from opentelemetry.semconv.attributes.url_attributes import URL_SCHEME

from onceward_infra import tracing
from onceward_infra.errors import Refusal
from onceward_infra.log import LogError
from onceward_infra.secrets import read_token
from onceward_infra.settings import Settings
from onceward_schemas import traces
from onceward_schemas.parsing import Invalid, parse_signal, read_json, signal_from
from onceward_schemas.result import Reason
from onceward_schemas.signal import Signal
from onceward_schemas.values import shown
from onceward_services.client import Client, Sent
from onceward_services.gateway.refusals import Refusals
from onceward_services.gateway.relay import Relay
from onceward_services.gateway.replies import Declined, body_of, reply
from onceward_services.gateway.tokens import Token, bearer
from onceward_services.gateway.tradingview import signal_fields, split_token
from onceward_services.gateway.waiting import WaitingRoom, wait_asked_for
from onceward_streams.intake import accounts_of, allowed_to

logger = logging.getLogger(__name__)

APPEND_WITHIN_S = 2
"""TradingView hangs up after 3 s, and sends an alert again only if it was told of a failure."""
MAX_WAITING = 1024
SOURCE_NAME = web.RequestKey("source", str)
"""The name of the source whose token a request has shown."""
_STATUSES = {
    Reason.EMPTY: HTTPStatus.BAD_REQUEST,
    Reason.NOT_JSON: HTTPStatus.BAD_REQUEST,
    Reason.TOO_LARGE: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
}


class Sender(NamedTuple):
    name: str
    token: Token


class Accepted(NamedTuple):
    sent: Sent
    skipped: list[str]
    """The members of its group that the source may not trade."""
    answers: Mapping[str, object] = {}
    """For a sender that has waited."""


class Ingress:
    def __init__(self, settings: Settings) -> None:
        self.client: Client | None = None
        """Set once Kafka has been reached."""
        self.refusals = Refusals()
        self.waiting_room = WaitingRoom()
        self._waiting = 0
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._senders = {sender.name.casefold(): sender for sender in _senders(settings)}
        self.settings = settings
        if self.client:
            self.client.config = settings

    def routes(self, relay: Relay) -> list[web.RouteDef]:
        routes = {"/signals": self._signal, "/tradingview/{source}": self._alert}
        posts = [web.post(path, _traced(path, accept, self.refusals)) for path, accept in routes.items()]
        return [*posts, web.get("/signals/{id:.+}", partial(self._look_up, relay))]

    def _sender_of(self, request: web.Request) -> Sender:
        senders = [sender for sender in self._senders.values() if sender.token.matches(bearer(request))]
        if not senders:
            raise _unauthorized("Send a source's token in the header `Authorization: Bearer TOKEN`.")
        return senders[0]

    async def _signal(self, request: web.Request) -> Accepted:
        sender = self._sender_of(request)
        request[SOURCE_NAME] = sender.name
        wait_s, body = wait_asked_for(request), await body_of(request)
        _check_for_token(sender, read_json(body))
        accepted = await self._publish(sender, body, listen=wait_s is not None)
        if wait_s is None:
            return accepted
        return accepted._replace(answers=await self.waiting_room.results_of(sender.name, accepted.sent, wait_s))

    async def _look_up(self, relay: Relay, request: web.Request) -> web.Response:
        try:
            source = self._sender_of(request).name
            with self.waiting_room.place_for(source) as has_place:
                if not has_place:
                    raise Declined(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", "Too many requests are waiting.")
                response = await relay.answers(source, request.match_info["id"].strip())
        except Declined as declined:
            response = declined.response()
        response.headers["Cache-Control"] = "no-store"
        return response

    async def _alert(self, request: web.Request) -> Accepted:
        token, alert = split_token(read_json(await body_of(request)))
        sender = self._senders.get(request.match_info["source"].casefold())
        if sender is None or not sender.token.matches(token):
            raise _unauthorized('The alert must be a JSON object with "token": the token of the source in the URL.')
        request[SOURCE_NAME] = sender.name
        _check_for_token(sender, alert)
        fields = signal_fields(sender.name, alert)
        signal = signal_from(fields)  # before encoding, which would hide a key that was given twice
        accepted = await self._publish(sender, json.dumps(fields, default=str).encode())
        if fault := signal.meta["tradingview"].get("entry_refused"):
            detail = f"Only the exit half of a reversal was taken. {fault}"
            logger.warning("Refused an entry", extra={"signal_id": signal.id, "detail": detail})
            self.refusals.add(sender.name, "entry_refused", detail)
        return accepted

    async def _publish(self, sender: Sender, value: bytes, *, listen: bool = False) -> Accepted:
        signal = parse_signal(value)
        trace.get_current_span().set_attributes({"onceward.source": sender.name, tracing.SIGNAL_ID: signal.id})
        skipped = self._not_allowed(sender, signal)
        if self.client and self._waiting < MAX_WAITING:
            self._waiting += 1
            try:
                with suppress(LogError, Refusal, TimeoutError):
                    async with asyncio.timeout(APPEND_WITHIN_S):
                        if listen:  # Only a gateway that has been asked to wait reads the results.
                            await self.client.listen()
                        return Accepted(await self.client.publish_for(sender.name, value), skipped)
            finally:
                self._waiting -= 1
        detail = "Kafka has not confirmed the signal, but may have it. Send the same again: it trades at most once."
        raise Declined(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", detail)

    def _not_allowed(self, sender: Sender, signal: Signal) -> list[str]:
        """Declines if that is all. A name that does not exist gets the same answer, so none can be guessed."""
        with suppress(Invalid):
            accounts = accounts_of(self.settings, signal)
            if allowed := set(allowed_to(self.settings, sender.name, accounts)):
                return [account for account in accounts if account not in allowed]
        what = f"account {shown(signal.account)}" if signal.account else f"any account of group {shown(signal.group)}"
        detail = f"The source {sender.name} may not trade {what}. See sources.{sender.name}.accounts, or its groups."
        raise Declined(HTTPStatus.FORBIDDEN, "forbidden", detail)


def _senders(settings: Settings) -> Iterator[Sender]:
    holders: dict[str, str] = {}
    for name, source in settings.sources.items():
        secret = read_token(f"sources.{name}", source.token_env, source.token_file)
        if holders.setdefault(secret, name) != name:
            raise Refusal(f"The sources {holders[secret]} and {name} have the same token. Give each its own.")
        yield Sender(name, Token(secret))


def _traced(route: str, accept: Callable[[web.Request], Awaitable[Accepted]], refusals: Refusals) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        attributes = {HTTP_REQUEST_METHOD: "POST", HTTP_ROUTE: route, URL_SCHEME: request.scheme}
        parent = traces.with_tracestate(request.headers.get("traceparent"), request.headers.get("tracestate")) or ""
        with tracing.span(f"POST {route}", parent=parent, kind=trace.SpanKind.SERVER, attributes=attributes) as span:
            try:
                response = _accept(await accept(request), request.get(SOURCE_NAME), refusals)
            except Invalid as invalid:
                status = _STATUSES.get(invalid.reason, HTTPStatus.UNPROCESSABLE_ENTITY)
                response = _refuse(
                    route, Declined(status, invalid.reason, invalid.detail), request.get(SOURCE_NAME), refusals
                )
            except Declined as declined:
                response = _refuse(route, declined, request.get(SOURCE_NAME), refusals)
            span.set_attribute(HTTP_RESPONSE_STATUS_CODE, response.status)
            return response

    return handle


def _accept(accepted: Accepted, source: str | None, refusals: Refusals) -> web.Response:
    sent, skipped, answers = accepted
    receipt = {
        "signal_id": sent.signal.id,
        "trace_id": sent.trace_id,
        "partition": sent.partition,
        "offset": sent.offset,
        **answers,
    }
    if not skipped:
        return reply(receipt, HTTPStatus.ACCEPTED)
    detail = f"The source may not trade {len(skipped)} of group {shown(sent.signal.group)}, such as {skipped[0]}."
    logger.warning("Skipped members of a group", extra={"signal_id": sent.signal.id, "detail": detail})
    refusals.add(source, "members_skipped", detail)
    return reply(receipt | {"skipped": skipped}, HTTPStatus.ACCEPTED)


def _refuse(route: str, declined: Declined, source: str | None, refusals: Refusals) -> web.Response:
    """The cause is logged and counted too, since TradingView shows its user only the status."""
    refusals.add(source, str(declined.reason), declined.detail)
    logger.warning("Refused a signal", extra={"route": route, "reason": declined.reason, "detail": declined.detail})
    trace.get_current_span().set_attribute(tracing.REASON, str(declined.reason))
    if declined.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        tracing.mark_failed(trace.get_current_span(), str(declined.status.value))
    return declined.response()


def _unauthorized(advice: str) -> Declined:
    return Declined(HTTPStatus.UNAUTHORIZED, "unauthorized", f"The token is missing or wrong. {advice}")


def _check_for_token(sender: Sender, document: object) -> None:
    """Before anything quotes a value: an id or `meta` goes to Kafka, and an error's detail to the log."""
    try:
        text = json.dumps(document, default=str)
    except RecursionError:
        raise Invalid(Reason.BAD_VALUE, "The signal is nested too deep.") from None
    if sender.token.is_in(text):
        raise Invalid(Reason.BAD_VALUE, "The signal itself holds the token, which would be stored. Take it out.")
