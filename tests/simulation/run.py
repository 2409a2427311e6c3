"""One seed, from start to verdict."""

import asyncio
import hashlib
import logging
import traceback
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from random import Random

from onceward_schemas.topics import Topic
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from tests.simulation.kafka import SimulatedLog, values
from tests.simulation.script import Script
from tests.simulation.sockets import on_virtual_time
from tests.simulation.story import tell_story
from tests.simulation.verdict import Verdict, protected
from tests.simulation.world import POLICY, Simulation

CONVERGE_S = 60
RESOLVE_ROUNDS = 3
BOOKING_ROUNDS = 60
LATE_S = 10  # The longest that the script delays a request or freezes a process.


@dataclass
class Run:
    seed: int
    violations: list
    fingerprint: str
    counts: Counter
    """Of the final results."""
    opens: Counter
    longest_bare_ms: int
    """Of one lot, without what is excused."""
    bare_while_down_ms: int
    story: list


class Faults(logging.Handler):
    """A fault that a service logs and survives still fails the seed."""

    def __init__(self, errors):
        super().__init__()
        self.errors = errors

    def emit(self, record):
        if record.exc_info:
            self.errors.append("".join(traceback.format_exception(record.exc_info[1])))


def run(seed, venue="binanceusdm", *, tell=False, play=None):
    sim = Simulation(seed, venue)
    verdict, logger = Verdict(sim), logging.getLogger("onceward_services")
    logger.handlers, logger.propagate = [Faults(sim.scheduler.errors)], False
    task = sim.world.start((play or _play)(sim, verdict))
    try:
        with on_virtual_time(sim.scheduler):
            sim.scheduler.run(lambda: task.done() or sim.crashes or sim.scheduler.errors)
    finally:
        logging.disable()  # Spans that are closed out of their context complain.
        sim.scheduler.unwind()
        logging.disable(logging.NOTSET)
        logger.handlers, logger.propagate = [], True
    verdict.catch_up()
    crashes = ["".join(traceback.format_exception(error)) for error in sim.crashes] + sim.scheduler.errors
    violations = [f"crash: {crash}" for crash in crashes] or [*verdict.safety(), *task.result()]
    journal = b"".join(record.value for record in values(sim.cluster, Topic.EVENTS))
    story = tell_story(sim, verdict) if tell else []
    return Run(seed, violations, hashlib.sha256(journal).hexdigest(), *_figures(verdict), story)


def _figures(verdict):
    counts, opens, bare = Counter(), Counter(), [protected.measure(history) for history in verdict.histories]
    for history in verdict.histories:
        results = filter(None, map(history.result, history.signals))
        counts.update(f"{result.status} {result.reason or ''}".strip() for result in results)
        opens.update("traded" if lot.entries else "untraded" for lot in history.lots.values())
    return counts, opens, max(longest for longest, _ in bare), sum(while_down for _, while_down in bare)


async def _play(sim, verdict):
    script = Script(sim)
    _charge_funding(sim)
    await script.play()
    await asyncio.sleep(sim.random.choice([0.1, 2, 6]))
    script.heal()
    sim.note("healed")
    if not sim.traits.enforces_deadline:
        await _resolve(sim, verdict)
    unmet = await until(verdict, verdict.convergence)
    if unmet and (unsettled := [*_left_to_a_person(sim, verdict)]):
        for account, signal_id, outcome in unsettled:
            sim.command("resolve", account=account, signal_id=signal_id, outcome=outcome)
        unmet = await until(verdict, verdict.convergence)
    if unmet:
        return unmet
    sim.note("flatten")
    sim.command("flatten")
    await until(verdict, lambda: [*verdict.convergence()] or [*verdict.flatness()])
    # Whatever is still on its way must have had the time to do harm.
    while sim.venue._late or any(service.process.frozen is not None for service in sim.services):
        await asyncio.sleep(0.5)
    unmet = await until(verdict, lambda: [*verdict.convergence()] or [*verdict.flatness()])
    return unmet or await _books_agree(verdict) or await _refolds(sim)


async def _books_agree(verdict):
    """A crowd's fills and funding are read with a third of the rate limit, which takes minutes."""
    every_s = 20 if verdict.sim.facts.is_crowded else 2
    for _ in range(BOOKING_ROUNDS):
        if not (unmet := [*verdict.money()]):
            break
        await asyncio.sleep(every_s)
        verdict.catch_up()
    return unmet


def _charge_funding(sim):
    """With chance of its own, so that it changes nothing else that a seed does."""
    random = Random(f"funding {sim.seed}")
    for _ in range(2):
        rate = Decimal(random.randint(-30, 30)) / 100_000
        sim.world.call_later(random.uniform(1, 15), sim.venue.engine.charge_funding, rate)


async def _resolve(sim, verdict):
    """Where absence cannot be proven, a person looks at the account and settles what never arrived."""
    await asyncio.sleep(2 * LATE_S + POLICY.max_signal_age_s + _set_back_s(sim.facts))
    for _ in range(RESOLVE_ROUNDS):
        verdict.catch_up()
        if not (unsettled := [*_never_arrived(verdict)]):
            return
        for account, signal_id in unsettled:
            sim.note(f"resolve {account} {signal_id}")
            sim.command("resolve", account=account, signal_id=signal_id, outcome="not_placed")
        await asyncio.sleep(POLICY.sweep_every_s)


def _never_arrived(verdict):
    """The signals whose entry or close is still unknown, and that the venue has no trace of."""
    for history in verdict.histories:
        for signal in history.signals:
            result, lot = history.result(signal), history.lots.get(signal["id"])
            if result and result.status == "unknown" and not (lot and lot.entries):
                yield history.name, signal["id"]


def _left_to_a_person(sim, verdict):
    """The two cases in which an order that never arrived rightly stays unknown."""
    for history in verdict.histories:
        for lot in history.lots.values():
            result = history.result(lot.signal)
            if not result or not lot.labels or lot.entries:
                continue
            # While the venue could not name its order, the owner's purchase was protected as our fill, and sold.
            sold_the_owners = sim.facts.lagged and lot.sales
            # The key has changed, and we have never had an order there by which to know the account again.
            is_unprovable = history.alerts("wrong_account") and not any(o.filled for o in history.lots.values())
            if result.status == "unknown" and (sold_the_owners or is_unprovable):
                yield history.name, lot.id, "not_placed"
            elif is_unprovable:  # Its entry never left, and its early stop is unknown.
                yield history.name, lot.id, "gone"


def _set_back_s(facts):
    """A deadline is by the venue's clock, so it comes that much later."""
    return sum(-by_ms / 1000 for _, by_ms in facts.clock_steps if by_ms < 0)


async def until(verdict, unmet):
    facts = verdict.sim.facts
    longer_s = 120 * facts.is_crowded + _set_back_s(facts)  # A rate budget comes back with the next minute.
    for _ in range(CONVERGE_S + int(longer_s)):
        await asyncio.sleep(1)
        verdict.catch_up()
        if not (left := list(unmet())):
            break
    return left


async def _refolds(sim):
    """A checkpoint, taken anywhere, leads to the same books as the whole journal."""
    if sim.random.random() > 0.2:  # It is slow, and need not be shown on every seed.
        return []
    records = list(sim.cluster.topics[Topic.EVENTS, 0])
    whole, cut = Fold(), sim.random.randint(0, len(records))
    for record in records[:cut]:
        whole.take(record)
    sim.cluster.down_until = 0
    sim.cluster.write(Topic.CHECKPOINTS, 0, checkpoints.dump(whole))
    resumed = await checkpoints.load(SimulatedLog(sim.cluster, sim.world), 0)
    for record in sim.cluster.topics[Topic.EVENTS, 0][cut : resumed.offset]:
        whole.take(record)
    return [] if resumed == whole else ["checkpoint: it folds to other books than the journal"]
