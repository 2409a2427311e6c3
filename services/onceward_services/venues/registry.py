"""This process's sessions with the venues of all configured accounts."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any

from onceward_infra.ports import base_url_of
from onceward_infra.secrets import Credentials, read_keyring
from onceward_infra.settings import Account, Settings
from onceward_infra.tasks import Tasks
from onceward_infra.tracing import span
from onceward_schemas.control import Ban
from onceward_schemas.event import Home
from onceward_schemas.message import Millis
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.venues.adapter import Adapter, ReadFailed
from onceward_services.venues.binance.spot import BinanceSpot
from onceward_services.venues.binance.usdm import BinanceUsdm
from onceward_services.venues.bybit.adapter import Bybit
from onceward_services.venues.generic.vetted import generic_adapter
from onceward_services.venues.oanda.adapter import Oanda
from onceward_services.venues.okx.adapter import Okx
from onceward_services.venues.transport.clock import VenueClock
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.wire import Wire

ADAPTERS: dict[str, type[Adapter]] = {
    "binance": BinanceSpot,
    "binanceusdm": BinanceUsdm,
    "bybit": Bybit,
    "oanda": Oanda,
    "okx": Okx,
    "paper": BinanceUsdm,
}

CLOCK_EVERY_S = 30
"""Often enough to keep a connection warm, too."""
MARKETS_EVERY = 10
START_S = 1.0


def adapter_of(account: Account) -> type[Adapter]:
    return ADAPTERS.get(account.venue) or generic_adapter(account, ADAPTERS)


def _home_of(account: Account, keys: Credentials) -> Home:
    digest = hashlib.sha256(f"{keys.key} {keys.account_id}".encode()).hexdigest()
    return Home(endpoint=account.endpoint, key=digest[:16])


class Venues:
    def __init__(
        self,
        settings: Settings,
        http: Any,
        tasks: Tasks,
        bans: Bans,
        announce: Callable[[Ban], None],
        wall_ms: Callable[[], Millis],
        random: Random,
    ) -> None:
        self.share = 0.0
        """The part of an address's budget that is this process's."""
        self.endpoints: dict[str, Endpoint] = {}
        self.sessions: dict[str, VenueSession] = {}
        self.keys: dict[str, Credentials] = {}
        self._tasks, self._http = tasks, http
        self._new_endpoint: Callable[[str, type[Adapter]], Endpoint] = lambda name, kind: Endpoint(
            name, kind, settings.instance.egress, VenueClock(wall_ms), lambda: self.share, bans, announce, tasks, random
        )
        self._public: dict[str, VenueSession] = {}
        self._started = False
        self.configure(settings)

    def configure(self, settings: Settings) -> set[str]:
        """Returns the accounts that are new, or have another key or host. A removed one's session stays usable."""
        kinds, keyring = (
            {name: adapter_of(account) for name, account in settings.accounts.items()},
            read_keyring(settings),
        )
        rekeyed = set()
        for endpoint in self.endpoints.values():
            endpoint.accounts = 0
        for name, account in settings.accounts.items():
            session = self.sessions.get(name)
            is_at_hand = session is not None and session.endpoint.name == account.endpoint
            # A key file that goes missing leaves the open lots with the key that was read from it.
            keys = keyring.keys.get(name) or (
                self.keys[name] if is_at_hand else Credentials("", "", testnet=account.testnet)
            )
            if session is None or not is_at_hand or self.keys[name] != keys:
                session = self._connect(account, kinds[name], base_url_of(account, settings), keys)
                rekeyed.add(name)
            elif session.account.stream_url != account.stream_url:
                rekeyed.add(name)
            session.account, session.key_fault = account, keyring.faults.get(name)
            session.endpoint.accounts += 1
        return rekeyed

    def _connect(self, account: Account, kind: type[Adapter], base_url: str | None, keys: Credentials) -> VenueSession:
        wire, home = kind.wire.open(kind.exchange_id, base_url, self._http, keys), _home_of(account, keys)
        endpoint, session = self._endpoint_of(account, kind, wire, home), self.sessions.get(account.name)
        if session is None or session.endpoint is not endpoint:
            session = self.sessions[account.name] = VenueSession(account, endpoint, wire, home)
        session.wire, session.home, session.has_key, self.keys[account.name] = wire, home, bool(keys.key), keys
        if session.has_key:
            self._public[endpoint.name].wire = wire  # Some venues ask for a key even for their markets.
        return session

    def _endpoint_of(self, account: Account, kind: type[Adapter], wire: Wire, home: Home) -> Endpoint:
        if (name := account.endpoint) not in self.endpoints:
            self.endpoints[name] = self._new_endpoint(name, kind)
            # Under no account's name, so that a ban on one key does not stop the clock.
            self._public[name] = VenueSession(account.model_copy(update={"name": ""}), self.endpoints[name], wire, home)
            if self._started:
                self._tasks.spawn(self._keep_current(self._public[name], asyncio.Event()))
        return self.endpoints[name]

    async def start(self) -> None:
        """Returns once every venue has answered or failed to, or after a second. A venue that is down stops nobody."""
        self._started, tried = True, [asyncio.Event() for _ in self._public]
        for session, event in zip(self._public.values(), tried, strict=True):
            self._tasks.spawn(self._keep_current(session, event))
        with suppress(TimeoutError):
            async with asyncio.timeout(START_S):
                for event in tried:
                    await event.wait()

    async def _keep_current(self, session: VenueSession, tried: asyncio.Event) -> None:
        endpoint, rounds, failures = session.endpoint, 0, 0
        while True:
            try:
                with span("refresh venue"):
                    await endpoint.read_clock(session.at(Priority.RESOLVE))
                    if rounds % MARKETS_EVERY == 0:
                        await endpoint.read_markets(session.at(Priority.RESOLVE))
                rounds, failures = rounds + 1, 0
            except ReadFailed:
                failures += 1
                self._borrow_another_key(session)
            tried.set()
            await asyncio.sleep(min(failures, CLOCK_EVERY_S) or CLOCK_EVERY_S)

    def _borrow_another_key(self, public: VenueSession) -> None:
        """The last may have been revoked, which must not cost the other accounts their clock and markets."""
        wires = [
            session.wire
            for session in self.sessions.values()
            if session.endpoint is public.endpoint and session.has_key
        ]
        if wires:
            public.wire = wires[wires.index(public.wire) - 1 if public.wire in wires else 0]
