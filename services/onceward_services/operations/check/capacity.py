"""How many accounts one address can carry. The weights are those of the reconciler's own snapshots, run once here."""

from math import ceil

from onceward_infra.settings import Account
from onceward_schemas.message import Part, ms
from onceward_schemas.venue import Market
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import FLAT, Book, SymbolState
from onceward_services.reconciler.account import flat_every_ms
from onceward_services.reconciler.service import SWEEPS_AT_ONCE
from onceward_services.reconciler.snapshot import SnapshotReader
from onceward_services.reconciler.stretch import LONGEST_MS, TRUSTED_SHARE
from onceward_services.venues.streams import most_streams
from onceward_services.venues.transport.budget import CEILING, Limit
from onceward_services.venues.transport.endpoint import SERVICES_PER_ADDRESS
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.stream_clients import CLIENTS
from onceward_services.venues.transport.wire import NoResponse, Reply, Request


class Load(Part):
    """With every account flat, or with every account holding one symbol."""

    sweep_weight: int
    sweep_every_s: float
    resync_weight: int
    resync_s: float
    """For all configured accounts, with the address's budget unspent."""


class Capacity(Part):
    endpoint: str
    egress: str | None
    """Absent: the machine's own address."""
    accounts: int
    limits: tuple[str, ...]
    carries: int | None
    """How many accounts can hold a symbol each and still be swept on time. Absent: the venue limits keys only."""
    carries_with_streams: int | None = None
    """The same while their streams are trusted, if that is more."""
    flat: Load
    exposed: Load | None


class _Scale(VenueSession):
    weight = 0

    async def exchange(self, request: Request, timeout_s: float) -> Reply | NoResponse:
        self.weight += request.weight
        return await super().exchange(request, timeout_s)


async def capacity(session: VenueSession, accounts: list[Account]) -> Capacity:
    """`accounts` are all that are configured on the session's endpoint and egress."""
    endpoint, limits = session.endpoint, session.endpoint.budget.limits
    assert endpoint.markets is not None
    endpoint.accounts = len(accounts)
    every_ms = min(ms(account.policy.sweep_every_s) for account in accounts)
    exposed, carries, with_streams = None, None, 0
    if limits:  # Otherwise there is nothing to learn, and a key's own limits are low.
        exposed = await _load(session, next(m for m in endpoint.markets if m.active), every_ms, Priority.RESOLVE)
        room = min(_room(limit, Priority.SWEEP) * every_ms / limit.per_ms for limit in limits)
        carries = int(room / exposed.sweep_weight)
        if (client := CLIENTS.get(endpoint.kind.exchange_id)) and client.tells_of_stops:
            stretched = room * LONGEST_MS / every_ms * TRUSTED_SHARE / CEILING[Priority.SWEEP]
            with_streams = int(min(stretched / exposed.sweep_weight, most_streams(endpoint.kind.exchange_id)))
    return Capacity(
        endpoint=endpoint.name,
        egress=session.account.egress,
        accounts=len(accounts),
        limits=tuple(f"{limit.most:,} per {limit.per_ms / 1000:g} s" for limit in limits),
        carries=carries,
        carries_with_streams=with_streams if with_streams > (carries or 0) else None,
        flat=await _load(session, None, max(every_ms, flat_every_ms(endpoint)), Priority.SWEEP),
        exposed=exposed,
    )


async def _load(session: VenueSession, market: Market | None, every_ms: int, resync_at: Priority) -> Load:
    """A resync takes as long as the budget allows or, if that is shorter, as its round trips do."""
    book, accounts, limits = Book(session.account.name), session.endpoint.accounts, session.endpoint.budget.limits
    if market:
        held = (await session.at(Priority.SWEEP).positions([market])).held.get(market.key, FLAT)
        book.symbols[market.key] = SymbolState(fills_from=session.now(), foreign=held)
    resync, took_ms = await _weigh(session, book, market)
    book.synced = True
    sweep, _ = await _weigh(session, book, market)
    rounds = ceil(accounts / SWEEPS_AT_ONCE) if resync_at is Priority.SWEEP else 1
    waits = (_wait_ms(accounts * resync, limit, resync_at) for limit in limits)
    slowest = (accounts * sweep * limit.per_ms / _room(limit, Priority.SWEEP) for limit in limits)
    return Load(
        sweep_weight=sweep,
        sweep_every_s=round(max([every_ms, *slowest]) / 1000, 1),
        resync_weight=resync,
        resync_s=round(max([rounds * took_ms, *waits]) / 1000, 1),
    )


def _room(limit: Limit, priority: Priority) -> float:
    """Where the venue does not report its count, reconcilers cannot know what placement has left of its share."""
    return limit.usable * CEILING[priority] / (1 if limit.header else SERVICES_PER_ADDRESS)


def _wait_ms(weight: int, limit: Limit, priority: Priority) -> int:
    """Until the window begins in which the last of it fits."""
    return max(0, ceil(weight / _room(limit, priority)) - 1) * limit.per_ms


async def _weigh(session: VenueSession, book: Book, market: Market | None) -> tuple[int, int]:
    """The weight of one snapshot, and how long it took."""
    scale, began = _Scale(session.account, session.endpoint, session.wire, session.home), session.now()
    reader = SnapshotReader(book, {market.key: (market, True)} if market else {}, set(), {}, lag_ms=0)
    await reader.snapshot(scale.at(Priority.SWEEP), began, vet=not book.synced)
    return scale.weight, session.now() - began
