"""One drill: load and faults together, then healing, convergence and the verdict."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from onceward_infra.kafka.link import persist
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import LogError
from onceward_infra.tasks import Tasks
from onceward_services.client import Client
from onceward_services.paper.client import PaperClient
from onceward_services.paper.faults import Ban
from onceward_services.tools.drill import faults, load, owner
from onceward_services.tools.drill.bare import covered_s
from onceward_services.tools.drill.blows import Blow, Blows
from onceward_services.tools.drill.evidence import Case, Downtime
from onceward_services.tools.drill.operator import Operator
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.stage import Stage
from onceward_services.tools.drill.verdict import Verdict, has_converged, judge
from onceward_services.tools.drill.witness import KAFKA_WITHIN_S, Witness

CONVERGE_WITHIN_S = 120
LOOK_EVERY_S = 1
FUNDING = {0.4: "0.0003", 0.8: "-0.0001"}
"""By how far through the signals it is charged."""
BACKLOG_SHARE = 0.1
"""The share of signals that may still be waiting when the venue is healed."""
PROGRESS_EVERY_S = 10
RETRY_AFTER_ROUNDING_S = 1


@dataclass(frozen=True)
class Outcome:
    plan: DrillPlan
    verdict: Verdict
    blows: dict[str, int]
    faults_s: float
    down_s: float
    """How much of `faults_s` the venue, Kafka, placement or a reconciler counted as down."""
    converged_s: float | None
    resolved: int
    """How many `resolve` commands the drill gave, as the operator."""


async def run_drill(stage: Stage, plan: DrillPlan, say: Callable[[str], None]) -> Outcome:
    async with (
        KafkaLog(stage.settings) as log,
        PaperClient(stage.paper_url) as paper,
        Client.from_config(stage.settings, listen=False) as client,
        Tasks() as tasks,
    ):
        return await tasks.until(_Drill(stage, plan, log, paper, client, say).run(tasks))


class _Drill:
    def __init__(
        self,
        stage: Stage,
        plan: DrillPlan,
        log: KafkaLog,
        paper: PaperClient,
        client: Client,
        say: Callable[[str], None],
    ) -> None:
        self._stage, self._plan, self._paper, self._client, self._print = stage, plan, paper, client, say
        self._policy = stage.settings.policy
        self._path = load.price_path(plan)
        self._cues = load.cues(plan, self._path)
        self._witness = Witness(stage.settings, log, paper, keeps_books=not plan.baseline)
        self._blows = Blows(stage, plan, log, self._say)
        self._operator = Operator(stage.settings, log, self._witness, self._say)
        self._downtime = self._blows.downtime
        self._started = time.time()

    async def run(self, tasks: Tasks) -> Outcome:
        tasks.spawn(self._blows.replace_the_crashed())
        if not self._plan.profile.enforces_deadline:
            tasks.spawn(self._operator.watch())
        await self._suffer(tasks)
        await self._paper.clear()
        faults_s = self._elapsed_s
        self._say("Everything is healed, and prices stand still. Waiting for convergence")
        converged = await self._converge()
        converged_s = round(self._elapsed_s - faults_s, 1) if converged else None
        cases = await self._cases()
        verdict = judge(cases, self._blows.crashes)
        if not verdict.clean:
            accused = [case for case in cases if case.ledger.name in verdict.accused]
            self._witness.save(accused, self._stage.folder / "evidence")
        down = [(each.since_ms, each.until_ms) for each in self._downtime if each.account is None]
        down_s = covered_s((self._started * 1000, (self._started + faults_s) * 1000), down)
        dealt, resolved = dict(self._blows.dealt), len(self._operator.resolved)
        return Outcome(self._plan, verdict, dealt, round(faults_s, 1), round(down_s, 1), converged_s, resolved)

    async def _suffer(self, tasks: Tasks) -> None:
        for rule in faults.rules(self._plan.faulty_percent, self._policy, self._plan.profile):
            await self._paper.inject(rule)
        progress = tasks.spawn(self._show_progress())
        parts = [self._send(), self._move_prices(), self._trade_by_hand(), self._cast_spells(), self._charge_funding()]
        parts += [self._strike(at_s, blow) for at_s, blow in self._blows.schedule()]
        await asyncio.gather(*map(tasks.spawn, parts))
        await self._work_off_the_backlog()
        progress.cancel()

    async def _work_off_the_backlog(self) -> None:
        """Signals that queued behind the last blow must meet the venue's faults, too."""
        deadline = time.monotonic() + self._policy.max_signal_age_s
        while time.monotonic() < deadline:
            await self._witness.catch_up()
            if self._witness.waiting <= BACKLOG_SHARE * self._plan.signals:
                return
            await asyncio.sleep(LOOK_EVERY_S)

    async def _send(self) -> None:
        """Like a careful sender, it posts again whatever Kafka did not confirm."""
        times, sent = [cue.send_s for cue in self._cues], 0
        while sent < len(times):
            await self._sleep_until(times[sent])
            due = self._cues[sent : max(sent + 1, bisect_right(times, self._elapsed_s))]
            batch = [cue.fields | {"created_at": round((self._started + cue.created_s) * 1000)} for cue in due]
            await persist(partial(self._client.publish_all, batch), KAFKA_WITHIN_S)
            sent += len(due)

    async def _move_prices(self) -> None:
        for step, prices in enumerate(self._path):
            await self._sleep_until(step * load.PRICE_EVERY_S)
            for symbol, price in prices.items():
                await self._paper.set_price(symbol, price)
                self._witness.note_price(symbol, price)

    async def _charge_funding(self) -> None:
        for share, rate in FUNDING.items():
            await self._sleep_until(share * self._plan.seconds)
            await self._paper.charge_funding(rate)

    async def _trade_by_hand(self) -> None:
        for at_s, order in owner.moves(self._plan, self._path):
            await self._sleep_until(at_s)
            await owner.place(self._paper, order)

    async def _cast_spells(self) -> None:
        for at_s, fault in faults.spells(self._plan, self._policy):
            await self._sleep_until(at_s)
            since_ms = round(time.time() * 1000)
            await self._paper.inject(fault)
            if isinstance(fault, Ban):
                away_s = fault.seconds * self._plan.profile.ban_stretch + RETRY_AFTER_ROUNDING_S
                until_ms = round((time.time() + away_s) * 1000)
                self._downtime.append(Downtime("venue", since_ms, until_ms, fault.account))
            await self._sleep_until(min(at_s + faults.SPELL_S, self._plan.seconds))
            await self._paper.clear(fault.name)

    async def _strike(self, at_s: float, blow: Blow) -> None:
        await self._sleep_until(at_s)
        await blow()

    async def _show_progress(self) -> None:
        while True:
            await asyncio.sleep(PROGRESS_EVERY_S)
            with suppress(LogError):
                await self._witness.catch_up()
                sent, waiting = self._witness.sent, self._witness.waiting
                self._say(f"{sent:,} of {self._plan.signals:,} signals sent, {waiting:,} awaiting a first result")

    async def _converge(self) -> bool:
        """The baseline mends nothing, so it is only given the time to answer."""
        deadline = time.monotonic() + CONVERGE_WITHIN_S
        await asyncio.sleep(faults.latest_execution_s(self._policy))  # a late request may still be on its way
        await self._blows.until_all_ready()
        self._operator.healed = True
        is_done = _is_answered if self._plan.baseline else has_converged
        waiting = list(self._stage.settings.accounts)
        while time.monotonic() < deadline:
            cases = await self._witness.cases(waiting, self._downtime)
            if not (waiting := [case.ledger.name for case in cases if not is_done(case)]):
                return True
            await asyncio.sleep(LOOK_EVERY_S)
        return False

    async def _cases(self) -> list[Case]:
        return await self._witness.cases(self._stage.settings.accounts, self._downtime)

    @property
    def _elapsed_s(self) -> float:
        return time.time() - self._started

    async def _sleep_until(self, at_s: float) -> None:
        await asyncio.sleep(at_s - self._elapsed_s)

    def _say(self, line: str) -> None:
        self._print(f"{self._elapsed_s:6.1f} s  {line}")


def _is_answered(case: Case) -> bool:
    return all(story.results for story in case.stories)
