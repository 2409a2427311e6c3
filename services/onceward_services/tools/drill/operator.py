"""The person at a venue with no deadline, who looks at the account and resolves the orders that never arrived."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from onceward_infra.errors import Refusal
from onceward_infra.log import Log, LogError
from onceward_infra.settings import Settings
from onceward_schemas.control import Command
from onceward_schemas.result import Status
from onceward_services.operations.commands.issuing import issue
from onceward_services.operations.views.reading import now_ms
from onceward_services.tools.drill.bare import TRAVEL_S
from onceward_services.tools.drill.evidence import Case, SignalHistory
from onceward_services.tools.drill.faults import latest_execution_s
from onceward_services.tools.drill.rules import stale_results
from onceward_services.tools.drill.witness import Witness

LOOK_EVERY_S = 1


class Operator:
    def __init__(self, settings: Settings, log: Log, witness: Witness, say: Callable[[str], None]) -> None:
        self.healed = False
        """No process is frozen, and no request is still on its way."""
        self.resolved: set[tuple[str, str, int]] = set()
        """Account, signal, and the version of the result that was unknown."""
        self._settings, self._log, self._witness, self._say = settings, log, witness, say

    async def watch(self) -> None:
        """Until cancelled. An unknown entry blocks its symbol, so it cannot be left until the end."""
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with suppress(LogError):
                for case in await self._witness.cases(self._witness.in_doubt, []):
                    for story in list(never_placed(case, healed=self.healed)):
                        await self._resolve(case, story)

    async def _resolve(self, case: Case, story: SignalHistory) -> None:
        assert story.last
        account, signal = case.ledger.name, story.signal
        if (doubt := (account, signal.id, story.last.version)) in self.resolved:
            return
        # A close that is unknown on several lots is settled by their own ids.
        lots = [] if story.is_open else [each for each in case.opens if each.signal.symbol == signal.symbol]
        for signal_id in (each.signal.id for each in (story, *lots)):
            command = Command(
                verb="resolve", outcome="not_placed", account=account, signal_id=signal_id, by="the drill", at=now_ms()
            )
            with suppress(Refusal):  # too early, or settled meanwhile
                await issue(self._log, self._settings, command, wait_s=0)
                self.resolved.add(doubt)
                self._say(f"Resolved {signal_id} on {account} as not placed")
                return


def never_placed(case: Case, *, healed: bool) -> Iterator[SignalHistory]:
    """The unknown signals whose order, by the ledger, does not exist and no longer can."""
    unknown = [story for story in case.stories if story.last and story.last.status is Status.UNKNOWN]
    if entries := [story for story in unknown if story.is_open]:
        yield from (story for story in entries if not case.entries_of(story) and (healed or _was_lost(case, story)))
    elif healed and not any(stale_results(case)):  # A close bears no id. Had it sold, a position would differ.
        yield from unknown


def _was_lost(case: Case, story: SignalHistory) -> bool:
    """An entry that the venue has not seen at all may be inside a frozen process."""
    assert story.last
    before_ms = case.ledger.read_ms - (latest_execution_s(case.policy) + TRAVEL_S) * 1000
    requests = case.ledger.requests_for("entry")
    return any(each.client_id == story.last.client_order_id and each.arrived_ms < before_ms for each in requests)
