"""The account's owner holds the same position as we do, or changes our orders."""

import asyncio

from onceward_services.paper.faults import Lag, Rule
from tests.simulation.script.sender import SETTLE_S
from tests.simulation.script.service_faults import READY_S, SHUT_DOWN_S
from tests.simulation.script.venue_faults import LONGEST_LAG_S
from tests.simulation.world import POLICY


async def start_beside_the_owner(script, position):
    """Returns once their position has been read with everything up, so that nothing excuses a sale of it."""
    script.owner.hold(position["account"], position["side"], "10")
    await script.start(READY_S + POLICY.sweep_every_s + SETTLE_S)


async def lose_every_stop(script):
    """Every stop stands unseen, and then the price falls through them."""
    random, position, seconds = script.random, script.sender.position(), script.random.uniform(4, 8)
    await start_beside_the_owner(script, position)
    script.venue.inject(Rule(operation="entry", lose_attached=True, name="lose-attached"))
    script.sim.facts.lost_attachments.add("lose-attached")
    script.venue.inject(Rule(operation="stop", times=None, reply=random.choice(["drop", "cut"])), seconds)
    script.venue.hide(Lag(reads=("look_up", "open_orders"), seconds=LONGEST_LAG_S), seconds + 2)
    script.sender.open(position)
    await asyncio.sleep(random.uniform(0.5, 2.5))
    script.market.move_against(position, 6)
    await asyncio.sleep(random.uniform(0, 0.2))
    if random.random() < 0.8:  # Back, so that another try is taken, and down again.
        script.market.move_against(position, -7)
        await asyncio.sleep(random.uniform(1, 2.5))
        script.market.move_against(position, 6)


async def pass_target_and_stop_overnight(script):
    """With everything off, the price reaches the target and then the stop. The owner buys before that, or between."""
    position, sender = script.sender.position(), script.sender
    if is_known := script.random.random() < 0.5:
        await start_beside_the_owner(script, position)
    else:
        await script.start(READY_S)
    sender.open(position, take_profit=sender.away(position, 3))
    await asyncio.sleep(SETTLE_S)
    await script.services.stop_all(SHUT_DOWN_S, cleanly=script.random.random() < 0.5)
    script.market.move_against(position, -5)
    if not is_known:
        script.owner.hold(position["account"], position["side"], "10")
    script.market.move_against(position, 11)
    await script.start(READY_S)


async def edit_a_standing_stop(script):
    await script.start(READY_S)
    for account in script.sender.accounts:
        script.sender.open(script.sender.position() | {"account": account})
    await asyncio.sleep(SETTLE_S)
    script.owner.edit_a_stop()
    await asyncio.sleep(POLICY.sweep_every_s + POLICY.protect_within_s + 1)
