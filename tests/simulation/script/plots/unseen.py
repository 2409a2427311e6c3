"""An order's fate is hidden just when it matters."""

import asyncio

from onceward_services.paper.faults import Lag, Rule
from tests.simulation.script.plots.beside import start_beside_the_owner
from tests.simulation.script.sender import SETTLE_S
from tests.simulation.script.service_faults import READY_S
from tests.simulation.script.venue_faults import LONGEST_LAG_S
from tests.simulation.verdict.signals import OPPOSITE
from tests.simulation.world import POLICY


async def outrun_a_snapshot(script):
    """A lot is opened and closed, and another entry lost, while one slow snapshot is under way."""
    sender, venue, position = script.sender, script.venue, script.sender.position()
    await script.start(script.random.choice([0.1, 0.8]))
    venue.inject(Rule(operation="entry", reply="drop"))
    venue.inject(Rule(operation="look_up", delay_s=1.8))
    venue.inject(Rule(operation="fills", delay_s=1.9))
    sender.open(position)
    await asyncio.sleep(script.random.uniform(2, 3))
    sender.close(position)
    venue.inject(Rule(operation="entry", reply="drop", executes=False))
    sender.open(position)
    await asyncio.sleep(script.random.uniform(0, 2))


async def close_after_a_stop(script):
    """A lot's stop has fired unseen when its close arrives, and there is more on that side to sell."""
    position = script.sender.position()
    script.venue.silence_streams(10)
    late = await _open_two_lots(script, position)
    script.market.move_against(position, 3)
    await asyncio.sleep(script.random.uniform(0.2, 0.8))
    script.sender.close(position, **late)
    await asyncio.sleep(SETTLE_S)


async def lose_a_close(script):
    """A close fills, and for a while nothing says so."""
    random, position = script.random, script.sender.position()
    late = await _open_two_lots(script, position)
    script.venue.inject(Rule(operation="close", reply=script.venue.lost_reply()))
    script.venue.hide(Lag(seconds=random.uniform(2, LONGEST_LAG_S)), random.uniform(3, 6))
    script.sender.close(position, **random.choice([late, {"percent": 20}]))
    await asyncio.sleep(random.uniform(1, 4))


async def _open_two_lots(script, position):
    """The older has the nearer stop. Returns the stamp of a close that leaves the newer one alone."""
    await script.start(READY_S)
    older = script.sender.open(position, stop_percent=2)
    await asyncio.sleep(0.05)
    script.sender.open(position, "2.5", stop_percent=8)
    await asyncio.sleep(script.random.uniform(SETTLE_S, 3))
    return {"created_at": older["created_at"] + 1}


async def lose_an_entry(script):
    """It comes too late or never. The price then passes its stop, beside the owner's position or a lot of ours."""
    random, position = script.random, script.sender.position()
    if random.random() < 0.5:
        await script.start(READY_S)
        script.sender.open(position, "2.5", stop_percent=12)
        await asyncio.sleep(SETTLE_S)
    else:
        await start_beside_the_owner(script, position)
    fate = random.choice([{"executes": False}, {"late_s": 10}])
    script.venue.inject(Rule(operation="entry", reply=script.venue.lost_reply(), **fate))
    script.sender.open(position)
    await asyncio.sleep(random.uniform(0.5, 4))
    script.market.move_against(position, 6)


async def find_an_entry_late(script):
    """Reads lag for longer than an order is waited for. A close comes between `not_placed` and the find."""
    sim, position, seconds = script.sim, script.sender.position(), script.random.uniform(11, 13)
    await script.start(READY_S + SETTLE_S)
    script.venue.inject(Rule(operation="entry", reply="drop"))
    script.venue.hide(Lag(seconds=seconds), seconds)
    sim.facts.hidden.add(script.sender.open(position)["id"])
    await asyncio.sleep(seconds - 1)
    script.sender.close(position)
    sim.excuse(POLICY.absent_after_s + POLICY.sweep_every_s)  # An absent order is looked for at each sweep only.
    await asyncio.sleep(POLICY.absent_after_s + POLICY.sweep_every_s)


async def meddle_with_a_resting_entry(script):
    """The owner cancels its early stop, or takes a position beside or against it. Then the price comes."""
    random, sender, owner, position = script.random, script.sender, script.owner, script.sender.position()
    account, side = position["account"], position["side"]
    await script.start(READY_S)
    sender.open(position, price=sender.away(position, -1), expires_in_s=15)
    await asyncio.sleep(SETTLE_S)
    deed = random.choice(["cancel the stop", "join", "oppose"])
    if deed == "cancel the stop":
        owner.cancel_all(account, "stop")
    else:
        owner.hold(account, side if deed == "join" else OPPOSITE[side], "3")
    await asyncio.sleep(random.uniform(5, 7))
    if deed == "join":
        owner.cancel_all(account, "limit")
    script.market.move_against(position, 6 if deed == "join" else 1.5)
    await asyncio.sleep(random.uniform(0, 2))
