"""With no faults, and judged after every step: lots never exceed the venue's position, each has exactly its stop and
targets, and a lot that is gone leaves no order behind."""

import pytest

from tests.simulation.run import run, until
from tests.simulation.script import Script

STEPS = 25


async def step_by_step(sim, verdict):
    script = Script(sim)
    sim.start_all()
    script.sender.open(script.sender.position())
    await until(verdict, verdict.convergence)
    for _ in range(STEPS):
        sim.random.choice([script.sender.signal] * 4 + [script.market.drift] * 3 + [script.owner.act])()
        if unmet := await until(verdict, verdict.convergence):
            return unmet
    sim.command("flatten")
    return await until(verdict, lambda: [*verdict.convergence()] or [*verdict.flatness()])


@pytest.mark.parametrize("seed", range(30))
def test_opens_adds_closes_reversals_price_moves_and_manual_trades(seed):
    result = run(seed, play=step_by_step)
    assert result.violations == []
    assert any(status.startswith("closed") for status in result.counts)
