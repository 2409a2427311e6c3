"""Vets accounts a few at a time, at the priority of a sweep, so that services on this address keep their budget."""

import asyncio
from collections.abc import AsyncIterator
from random import Random

from onceward_infra.errors import Refusal
from onceward_infra.secrets import credentials, read_keyring
from onceward_infra.settings import Account, Settings
from onceward_services.check.capacity import Capacity, capacity
from onceward_services.check.vetting import Finding, Vetting, vet
from onceward_services.runtime.instance import wall_ms
from onceward_services.runtime.tasks import Tasks
from onceward_services.venues.adapter import ReadFailed, Unlisted
from onceward_services.venues.bans import Bans
from onceward_services.venues.line import Line
from onceward_services.venues.registry import Venues, adapter_of
from onceward_services.venues.wire import new_session

AT_ONCE = 4


async def check(settings: Settings, only: str | None) -> AsyncIterator[Vetting | Capacity]:
    """Each account in the config's order, and then each venue address that has one which passed."""
    accounts = [account for account in settings.accounts.values() if only in (None, account.name)]
    faults = {account.name: fault for account in accounts if (fault := _fault_in_config(account))}
    usable = settings.model_copy(update={"accounts": {a.name: a for a in accounts if a.name not in faults}})
    for shared_key in read_keyring(usable).faults.values():
        raise Refusal(shared_key)
    async with new_session() as session, Tasks() as tasks:
        venues = Venues(usable, session, tasks, Bans(), lambda _: None, wall_ms, Random())
        venues.share, places = 1, asyncio.Semaphore(AT_ONCE)

        async def in_turn(line: Line) -> Vetting:
            async with places:
                return await vet(line)

        running = {name: tasks.spawn(in_turn(line)) for name, line in venues.lines.items()}
        passed: dict[str, Line] = {}
        for account in accounts:
            yield (vetting := faults.get(account.name) or await running[account.name])
            if not vetting.refused:
                passed.setdefault(account.endpoint, venues.lines[account.name])
        for endpoint, line in passed.items():
            try:
                yield await capacity(line, [a for a in settings.accounts.values() if a.endpoint == endpoint])
            except (ReadFailed, Unlisted) as failure:
                raise Refusal(f"The account {line.account.name!r} could not be surveyed. {failure}") from None


def _fault_in_config(account: Account) -> Vetting | None:
    try:
        adapter_of(account)
        credentials(account)
    except Refusal as refusal:
        finding = Finding(test="config", verdict="refused", detail=str(refusal))
        return Vetting(account=account.name, venue=account.venue, refused=True, findings=(finding,), guarantees={})
    return None
