"""Keeps a private order stream open for as many accounts as the venue allows, first for those at risk."""

import asyncio
import copy
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp

from onceward_infra.ports import stream_url_of
from onceward_infra.secrets import Credentials
from onceward_infra.settings import Account, Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.message import Millis
from onceward_services.book.model.priority import Priority
from onceward_services.venues.registry import Venues
from onceward_services.venues.transport.budget import CEILING, Budget
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.hosts import new_client
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.shared_streams import MOST_ACCOUNTS, SHARED, SharedConnection
from onceward_services.venues.transport.stream_clients import CLIENTS, Update
from onceward_services.venues.transport.wire import Reply, Request

logger = logging.getLogger(__name__)

MOST_CONNECTIONS = 600
"""With a priority's ceiling, this leaves nearly half of the usual 1,024 file descriptors to requests."""
OWN_CONNECTIONS = 50
"""Beyond so many, flat accounts share theirs where the venue allows. Others do when they cannot have their own."""
CONNECT_WEIGHT = 4
PING_MS = 18_000
KEEP_OPEN_S = 60
"""An account that has gone flat often trades again soon, and connections are rationed."""
STREAM_WAIT_S = 1.0
FIRST_RETRY_S, LAST_RETRY_S = 0.5, 120
CLOSE_S = 1.0


@dataclass(slots=True, eq=False)
class _Stream:
    session: VenueSession
    priority: Priority
    on_update: Callable[[Update], None]
    task: asyncio.Task[None] | None = None
    closing: asyncio.TimerHandle | None = None
    connected_at: Millis = 0


class Streams:
    def __init__(self, settings: Settings, venues: Venues, tasks: Tasks, *, enabled: bool) -> None:
        self._venues, self._tasks = venues, tasks
        self._streams: dict[str, _Stream] = {}
        self._connected: set[_Stream] = set()
        self._cannot_share: set[str] = set()
        self._open: set[_Stream | SharedConnection] = set()  # Those that have a socket, or are about to.
        self._gathering: dict[tuple[Endpoint, str | None], SharedConnection] = {}  # By `stream_url` too.
        self._settings, self._enabled = settings, enabled
        self._templates: dict[tuple[str, str | None], Any] = {}
        self._connections: dict[Endpoint, Budget] = {}
        for session in venues.sessions.values():
            self._template_for(session)  # Builds it now, before there are stops to hold up.

    def _template_for(self, session: VenueSession) -> Any:
        """None if the account has no stream. Accounts of one endpoint may each have a `stream_url` of their own."""
        account, kind = session.account, CLIENTS.get(session.endpoint.kind.exchange_id)
        if not (self._enabled and kind):
            return None
        if (place := (account.endpoint, account.stream_url)) not in self._templates:
            self._templates[place] = _template(kind, account, self._settings)
        if session.endpoint not in self._connections:
            self._connections[session.endpoint] = Budget([kind.connections], session.endpoint.share_of_one_service)
        return self._templates[place]

    def want(self, account: str, priority: Priority | None, on_update: Callable[[Update], None]) -> None:
        """With no priority, the account has no more need of a stream. At the lowest it makes way for others."""
        stream, session = self._streams.get(account), self._venues.sessions[account]
        can_share = session.endpoint.kind.exchange_id in SHARED
        others = 0 if can_share else len(self._cannot_share) - bool(stream)
        if priority is None or (priority >= Priority.SWEEP and others >= MOST_CONNECTIONS * CEILING[priority]):
            if stream and not stream.closing:
                stream.closing = asyncio.get_running_loop().call_later(KEEP_OPEN_S, self.close, account)
        elif stream:
            if stream.closing:
                stream.closing.cancel()
            stream.priority, stream.closing = priority, None
        elif self._template_for(session):
            stream = self._streams[account] = _Stream(session, priority, on_update)
            stream.task = self._tasks.spawn(self._keep_open(stream))
            if not can_share:
                self._cannot_share.add(account)

    def is_up(self, account: str) -> bool:
        return self._streams.get(account) in self._connected

    def tells_of_stops_since(self, account: str) -> Millis | None:
        """When its present connection was made. None: it has none, or one that leaves stops out."""
        if (stream := self._streams.get(account)) is None or stream not in self._connected:
            return None
        return stream.connected_at if CLIENTS[stream.session.endpoint.kind.exchange_id].tells_of_stops else None

    def close(self, account: str) -> None:
        self._cannot_share.discard(account)
        if stream := self._streams.pop(account, None):
            for pending in (stream.task, stream.closing):
                if pending:
                    pending.cancel()

    async def _keep_open(self, stream: _Stream) -> None:
        session, retry_s = stream.session, FIRST_RETRY_S
        while True:
            while not (listen := self._way_to_listen(stream)):
                await asyncio.sleep(STREAM_WAIT_S * session.endpoint.random.uniform(0.5, 1.5))
            began = session.now()
            cause = await listen(stream)
            if session.now() > began + 1000 * LAST_RETRY_S:
                retry_s = FIRST_RETRY_S
            # Only the type: ccxt's text can hold the listen key.
            logger.warning("Stream lost; polling goes on", extra={"account": session.account.name, "cause": cause})
            await asyncio.sleep(retry_s * session.endpoint.random.uniform(0.5, 1.5))
            retry_s = min(2 * retry_s, LAST_RETRY_S)

    def _way_to_listen(self, stream: _Stream) -> Callable[[_Stream], Awaitable[str]] | None:
        """None: not yet."""
        session = stream.session
        is_ready = session.has_key and not stream.closing and self._template_for(session) is not None
        if not (
            is_ready and session.now() >= session.banned_until and session.affords(stream.priority, CONNECT_WEIGHT)
        ):
            return None
        may_open = self._may_open(stream)
        is_one_of_many = stream.priority >= Priority.SWEEP and len(self._open) >= OWN_CONNECTIONS
        if session.endpoint.kind.exchange_id not in SHARED or (may_open and not is_one_of_many):
            return self._listen_alone if may_open else None
        return self._listen_with_others if may_open or self._gathering_for(session) else None

    def _may_open(self, stream: _Stream) -> bool:
        has_room = len(self._open) < MOST_CONNECTIONS * CEILING[stream.priority]
        return has_room and self._connections[stream.session.endpoint].affords(1, stream.priority, stream.session.now())

    def _gathering_for(self, session: VenueSession) -> SharedConnection | None:
        shared = self._gathering.get((session.endpoint, session.account.stream_url))
        # A reload may have given the egress another address or proxy meanwhile.
        is_open = shared and not shared.is_complete.is_set() and shared.carrier.session is session.endpoint.http
        return shared if is_open else None

    def _new_client(self, stream: _Stream) -> Any:
        session = stream.session
        return _client(
            self._template_for(session), stream, session.endpoint.http, self._venues.keys[session.account.name]
        )

    def _count_as_open(self, connection: _Stream | SharedConnection, session: VenueSession) -> None:
        self._connections[session.endpoint].spend(1, session.now())
        self._open.add(connection)

    async def _listen_alone(self, stream: _Stream) -> str:
        self._count_as_open(stream, stream.session)
        client = self._new_client(stream)
        try:
            # A task of its own, since ccxt ends some waits by cancelling them. No update is left to end this one.
            return await self._listen(stream, client, asyncio.ensure_future(client.watch_orders()), client.has_socket)
        finally:
            self._open.discard(stream)

    async def _listen_with_others(self, stream: _Stream) -> str:
        session, client = stream.session, self._new_client(stream)
        if (shared := self._gathering_for(session)) is None:
            shared = SHARED[session.endpoint.kind.exchange_id](self._new_client(stream))
            self._gathering[session.endpoint, session.account.stream_url] = shared
            self._count_as_open(shared, session)
            self._tasks.spawn(self._carry(shared))
        return await self._listen(stream, client, shared.join(client), shared.carrier.has_socket)

    async def _carry(self, shared: SharedConnection) -> None:
        try:
            await shared.run()
        finally:
            self._open.discard(shared)
            await _retire(shared.carrier)

    async def _listen(
        self, stream: _Stream, client: Any, watching: asyncio.Future[Any], has_socket: asyncio.Future[None]
    ) -> str:
        """Until the stream ends. Returns the name of the error that ended it."""
        try:
            await asyncio.wait([watching, has_socket], return_when=asyncio.FIRST_COMPLETED)
            if not watching.done():
                self._connected.add(stream)
                stream.connected_at = stream.session.now()
                await asyncio.wait([watching])
        finally:
            self._connected.discard(stream)
            watching.cancel()
            await _retire(client)
        error = None if watching.cancelled() else watching.exception()
        if error and error.args and isinstance(handshake := error.args[0], aiohttp.WSServerHandshakeError):
            headers = {name.lower(): value for name, value in (handshake.headers or {}).items()}
            _heed(stream.session, Reply(handshake.status, headers, None))
        return type(error).__name__ if error else "closed"


def most_streams(exchange_id: str) -> int:
    """How many flat accounts one reconciler can listen to."""
    return int(MOST_CONNECTIONS * CEILING[Priority.SWEEP]) * (MOST_ACCOUNTS if exchange_id in SHARED else 1)


def _template(kind: Any, account: Account, settings: Settings) -> Any:
    if (origin := stream_url_of(account, settings)) is None:
        logger.warning("No stream is known here; polling only. Set stream_url", extra={"endpoint": account.endpoint})
        return None
    client = new_client(kind, origin, account.testnet, kind.presets)
    client.markets, client.streaming = {}, client.streaming | {"keepAlive": PING_MS}
    return client


def _client(template: Any, stream: _Stream, http: Any, keys: Credentials) -> Any:
    session, client = stream.session, copy.copy(template)
    client.options, client.clients, client.timers = dict(template.options), {}, []
    client.balance, client.positionsByType = {}, {}
    client.session, client.asyncio_loop = http, asyncio.get_running_loop()
    client.apiKey, client.secret, client.password = keys.key, keys.secret, keys.passphrase
    client.milliseconds, client.seconds = session.now, lambda: session.now() // 1000
    client.fetch2, client.on_refusal = partial(_ask, session), partial(_heed, session)
    client.on_update, client.has_socket = stream.on_update, client.asyncio_loop.create_future()
    client.is_banned = lambda: session.now() < session.banned_until
    return client


async def _ask(session: VenueSession, path: str, api: list[str], method: str, params: Any, config: Any) -> Any:
    """A listen key is had and renewed over the session, like any request. A failure here is no outage."""
    if session.now() < session.banned_until:
        raise ConnectionRefusedError
    reply = await session.exchange(
        Request(method, api[0], path, {}, weight=1), session.account.policy.request_timeout_s
    )
    if not isinstance(reply, Reply) or reply.status != 200:
        raise ConnectionRefusedError
    return reply.body


def _heed(session: VenueSession, reply: Reply) -> None:
    # A 403 on a stream is as likely a proxy that takes no WebSockets, and must not stop the orders.
    if reply.status in (418, 429) and (pushback := session.endpoint.kind.pushback(reply, session.now())):
        session.endpoint.push_back(pushback, session.account.name)


async def _retire(client: Any) -> None:
    client.retired = True
    for timer in client.timers:
        timer.cancel()
    with suppress(TimeoutError):
        async with asyncio.timeout(CLOSE_S):
            await client.close_ws_clients()
