"""Vets accounts a few at a time, at the priority of a sweep, so that services on this address keep their budget."""

import asyncio
from collections.abc import AsyncIterator
from random import Random

from onceward_infra.egress import ResolvedEgress, read_egresses
from onceward_infra.errors import Refusal
from onceward_infra.secrets import credentials, read_keyring
from onceward_infra.settings import Account, Settings
from onceward_infra.tasks import Tasks
from onceward_services.journal.bans import Bans
from onceward_services.operations.check.capacity import Capacity, capacity
from onceward_services.operations.check.vetting import Finding, Vetting, vet
from onceward_services.runtime.instance import wall_ms
from onceward_services.venues.adapter import ReadFailed, Unlisted
from onceward_services.venues.registry import Place, Venues, adapter_of
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.wire import new_http_client

AT_ONCE = 4


async def check(settings: Settings, only: str | None) -> AsyncIterator[Vetting | Capacity]:
    """Each account in the config's order, and then each venue address that has one which passed."""
    accounts = [account for account in settings.accounts.values() if only in (None, account.name)]
    egresses = read_egresses(settings)
    faults = {account.name: fault for account in accounts if (fault := _fault_in_config(account, egresses))}
    usable = settings.model_copy(update={"accounts": {a.name: a for a in accounts if a.name not in faults}})
    for shared_key in read_keyring(usable).faults.values():
        raise Refusal(shared_key)
    async with new_http_client() as http, Tasks() as tasks:
        venues = Venues(usable, http, tasks, Bans(), lambda _: None, wall_ms, Random())
        venues.share, places = 1, asyncio.Semaphore(AT_ONCE)

        async def in_turn(session: VenueSession) -> Vetting:
            async with places:
                return await vet(session)

        running = {name: tasks.spawn(in_turn(session)) for name, session in venues.sessions.items()}
        passed: dict[Place, VenueSession] = {}
        for account in accounts:
            yield (vetting := faults.get(account.name) or await running[account.name])
            if not vetting.refused:
                passed.setdefault(Place(account.endpoint, account.egress), venues.sessions[account.name])
        for place, session in passed.items():
            try:
                yield await capacity(
                    session, [a for a in settings.accounts.values() if Place(a.endpoint, a.egress) == place]
                )
            except (ReadFailed, Unlisted) as failure:
                raise Refusal(f"The account {session.account.name!r} could not be read. {failure}") from None


def _fault_in_config(account: Account, egresses: dict[str, ResolvedEgress]) -> Vetting | None:
    try:
        adapter_of(account)
        credentials(account)
        if account.egress and (fault := egresses[account.egress].fault):
            raise Refusal(fault)
    except Refusal as refusal:
        finding = Finding(test="config", verdict="refused", detail=str(refusal))
        return Vetting(account=account.name, venue=account.venue, refused=True, findings=(finding,), guarantees={})
    return None
