"""This process's sessions with the venues of all configured accounts."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, NamedTuple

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
from onceward_services.venues.transport.clients import HttpClients
from onceward_services.venues.transport.clock import VenueClock
from onceward_services.venues.transport.endpoint import SERVICES_PER_ADDRESS, Endpoint, Site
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


class Place(NamedTuple):
    """What has a rate budget of its own."""

    endpoint: str
    egress: str | None


def adapter_of(account: Account) -> type[Adapter]:
    return ADAPTERS.get(account.venue) or generic_adapter(account, ADAPTERS)


def _home_of(account: Account, keys: Credentials) -> Home:
    digest = hashlib.sha256(f"{keys.key} {keys.account_id}".encode()).hexdigest()
    return Home(endpoint=account.endpoint, key=digest[:16])


def _stop_refreshing(endpoint: Endpoint) -> None:
    if endpoint.site.refresher is endpoint:
        endpoint.site.refresher = None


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
        tap: Callable[[Any], Any] = lambda http: http,
    ) -> None:
        """`http` sends from the machine's own address. `tap` wraps it, and the client of each egress."""
        self.share = 0.0
        """The part of an address's budget that is this process's, unless `assign` has given it another."""
        self.endpoints: dict[Place, Endpoint] = {}
        self.sessions: dict[str, VenueSession] = {}
        self.keys: dict[str, Credentials] = {}
        self._settings, self._tasks, self._wall_ms = settings, tasks, wall_ms
        self._clients = HttpClients(http, tasks, tap)
        self._new_endpoint = partial(Endpoint, bans=bans, announce=announce, tasks=tasks, random=random)
        self._sites: dict[str, Site] = {}
        self._public: dict[Endpoint, VenueSession] = {}
        self._partitions: frozenset[int] | None = None
        self._shares: dict[Place, float] = {}
        self._started = False
        self.configure(settings)

    def configure(self, settings: Settings) -> set[str]:
        """Returns the accounts that are new, or have another key, host or egress. A removed one's session stays."""
        kinds, keyring = (
            {name: adapter_of(account) for name, account in settings.accounts.items()},
            read_keyring(settings),
        )
        egress_faults = self._clients.configure(settings)
        self._settings, rekeyed = settings, set()
        for endpoint in self.endpoints.values():
            endpoint.accounts = 0
        for name, account in settings.accounts.items():
            session = self.sessions.get(name)
            is_at_hand = session is not None and session.endpoint.name == account.endpoint
            # A key file that goes missing leaves the open lots with the key that was read from it.
            keys = keyring.keys.get(name) or (
                self.keys[name] if is_at_hand else Credentials("", "", testnet=account.testnet)
            )
            egress = self._clients.egress_of(account)
            if session is None or not is_at_hand or self.keys[name] != keys or session.wire.egress != egress:
                session = self._connect(account, kinds[name], base_url_of(account, settings), keys)
                rekeyed.add(name)
            elif session.account.stream_url != account.stream_url:
                rekeyed.add(name)
            session.account, session.key_fault = account, keyring.faults.get(name) or egress_faults.get(account.egress)
            session.endpoint.accounts += 1
        self._share_egresses()
        return rekeyed

    def assign(self, partitions: frozenset[int]) -> None:
        """This process now serves the accounts of these partitions, and other instances the rest."""
        for place, endpoint in self.endpoints.items():
            if place.egress is None:
                endpoint.budget.share_changed(self.share, endpoint.clock.now())
        self._partitions = partitions
        self.share = len(partitions) / self._settings.kafka.partitions / SERVICES_PER_ADDRESS
        self._share_egresses()

    def _share_egresses(self) -> None:
        """Every instance can use every egress, so each has the part of its budget that it has of its accounts."""
        if self._partitions is None:
            return
        served = Counter(
            Place(account.endpoint, account.egress)
            for name, account in self._settings.accounts.items()
            if account.egress and self._settings.partition_of(name) in self._partitions
        )
        for place, endpoint in self.endpoints.items():
            if place.egress:
                endpoint.budget.share_changed(self._shares.get(place, 0), endpoint.clock.now())
                self._shares[place] = served[place] / max(1, endpoint.accounts) / SERVICES_PER_ADDRESS

    def _connect(self, account: Account, kind: type[Adapter], base_url: str | None, keys: Credentials) -> VenueSession:
        http, egress = self._clients.of(account), self._clients.egress_of(account)
        wire, home = kind.wire.open(kind.exchange_id, base_url, http, keys), _home_of(account, keys)
        wire.egress = egress
        endpoint, session = self._endpoint_of(account, kind, wire, home), self.sessions.get(account.name)
        if session is None or session.endpoint.site is not endpoint.site:
            session = self.sessions[account.name] = VenueSession(account, endpoint, wire, home)
        elif session.endpoint is not endpoint:
            # The session stays, with its key's budget and its requests in flight. Only its address changes.
            session.endpoint.polls.count(account.name)
            session.endpoint = endpoint
        session.wire, session.home, self.keys[account.name] = wire, home, keys
        session.has_key = bool(keys.key) and (egress is None or egress.is_usable)
        # Some venues ask for a key even for their markets.
        if session.has_key or endpoint.http is not http:
            self._public[endpoint].wire, endpoint.http = wire, http
        return session

    def _endpoint_of(self, account: Account, kind: type[Adapter], wire: Wire, home: Home) -> Endpoint:
        if (name := account.endpoint) not in self._sites:
            self._sites[name] = Site(name, kind, VenueClock(self._wall_ms), kind.address_limits, kind.key_limits)
        if (place := Place(name, account.egress)) not in self.endpoints:
            endpoint = self.endpoints[place] = self._new_endpoint(
                self._sites[name],
                self._settings.egress_of(account),
                self._clients.of(account),
                lambda: self._shares.get(place, self.share),
            )
            # Under no account's name, so that a ban on one key does not stop the clock.
            self._public[endpoint] = VenueSession(account.model_copy(update={"name": ""}), endpoint, wire, home)
            if self._started:
                self._tasks.spawn(self._keep_current(self._public[endpoint], asyncio.Event()))
        return self.endpoints[place]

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
        endpoint, site, rounds, failures = session.endpoint, session.endpoint.site, 0, 0
        while True:
            # An address that its accounts have left is no longer used, as long as another keeps the clock.
            while not endpoint.accounts and any(other.accounts for other in site.endpoints):
                _stop_refreshing(endpoint)
                await asyncio.sleep(CLOCK_EVERY_S)
            try:
                with span("refresh venue"):
                    await endpoint.read_clock(session.at(Priority.RESOLVE))
                    site.refresher = site.refresher or endpoint
                    if site.refresher is endpoint:
                        if rounds % MARKETS_EVERY == 0:
                            await endpoint.read_markets(session.at(Priority.RESOLVE))
                        rounds += 1
                failures = 0
            except ReadFailed:
                failures += 1
                _stop_refreshing(endpoint)
                self._borrow_another_key(session)
            tried.set()
            await asyncio.sleep(min(failures, CLOCK_EVERY_S) or CLOCK_EVERY_S)

    def _borrow_another_key(self, public: VenueSession) -> None:
        """The last may have been revoked, which must not cost the other accounts their clock and markets."""
        wires = [
            session.wire
            for session in self.sessions.values()
            if session.endpoint is public.endpoint and session.has_key and session.wire.egress == public.wire.egress
        ]
        if wires:
            public.wire = wires[wires.index(public.wire) - 1 if public.wire in wires else 0]
