"""The venue will not take all that is asked of it."""

import asyncio
from decimal import Decimal

from tests.simulation.script.sender import SETTLE_S
from tests.simulation.script.service_faults import READY_S
from tests.simulation.world import POLICY


async def shrink_the_largest_order(script):
    """The venue no longer takes an order as large as the lot, which then has to be moved or sold."""
    random, sender, position = script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    sender.open(position, "8", take_profit=sender.any_targets(position))
    await asyncio.sleep(SETTLE_S)
    script.market.cap_orders(script.market.size(random.choice(["3", "5"])))
    await asyncio.sleep(random.uniform(0, 2))
    random.choice([sender.close, lambda p: sender.close(p, percent=70), lambda p: sender.move(p, 1)])(position)
    await asyncio.sleep(random.uniform(0, 3))


async def trade_on_thin_margin(script):
    """At isolated 50x a position is liquidated 1.6% away, before most stops."""
    random, position = script.random, script.sender.position()
    script.sim.venue.engine.set_account(position["account"], leverage=Decimal(50), isolated=True)
    await script.start(READY_S)
    script.sender.open(position, stop_percent=random.choice([1, 4, 4]))
    await asyncio.sleep(random.choice([SETTLE_S, SETTLE_S, 4]))
    script.market.move_against(position, 2.5)


async def take_every_slot(script):
    """Lots with targets use up the stops that a symbol may have, and then a stop is moved and another lot opened."""
    random, sender, position = script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    targets = [{"price": f"{percent}%"} for percent in (6, 7, 8)] if not script.sim.traits.one_target else "6%"
    for _ in range(4):
        sender.open(position, "3", price=sender.away(position, -1), expires_in_s=6, take_profit=targets)
    await asyncio.sleep(random.uniform(1, 2))
    script.market.move_against(position, 1.5)
    await asyncio.sleep(random.uniform(3, 5))
    sender.move(position, 2)
    await asyncio.sleep(random.uniform(1, 3))
    sender.open(position, price=sender.away(position, 1), expires_in_s=6)
    await asyncio.sleep(random.uniform(0, POLICY.protect_within_s + 2))


async def narrow_the_price_band(script):
    """No stop may be placed over 10% below the market: one is too far at once, another after the price has risen."""
    sim, random, sender, position = script.sim, script.random, script.sender, script.sender.position()
    sim.facts.banded = True
    sim.venue.engine.change_market(position["symbol"], band_down=Decimal("0.9"))
    await script.start(READY_S)
    sender.open(position, stop_percent=random.uniform(11, 15))
    sender.open(position, "2.5", stop_percent=5)
    await asyncio.sleep(SETTLE_S)
    script.market.move_against(position, -8)
    await asyncio.sleep(random.uniform(0.6, 2))
    random.choice([lambda: sender.close(position, percent=50), lambda: sender.move(position, 11)])()
    await asyncio.sleep(POLICY.protect_within_s + 1)
    # The price must not carry a stop out of the band later, when a fault would force its replacement.
    sim.venue.engine.change_market(position["symbol"], band_down=Decimal("0.2"))


async def crowd_the_rate_limit(script):
    """More accounts rest entries than the venue's real limits can poll, and then the price reaches them."""
    sim, random, sender = script.sim, script.random, script.sender
    url, names = sim.settings.accounts["a"].base_url, [f"c{number}" for number in range(random.randint(30, 40))]
    for name in names:
        sim.open_account(name)
    script.venue.refuse_early_stops(names)
    script.venue.silence_streams()
    sim.configure({name: sim.profile.account(name, url, groups=("crowd",), policy=POLICY) for name in names})
    sim.facts.is_crowded = True
    await script.start(READY_S + 1)
    position = {"group": "crowd", "symbol": script.market.main, "side": sender.side}
    for _ in range(3):
        sender.open(position, price=sender.away(position, -1), expires_in_s=60)
    await asyncio.sleep(random.uniform(38, 44))  # Late in the minute by which the limit counts.
    script.market.move_against(position, 1.5)
    await asyncio.sleep(POLICY.protect_within_s + 1)
    sender.last = None


async def step_the_clock_under_a_resting_entry(script):
    """The venue's clock is two minutes fast for a while. The entry must neither expire early, nor fill unseen."""
    random, sender, position = script.random, script.sender, script.sender.position()
    script.venue.refuse_early_stops(sender.accounts)
    await script.start(READY_S)
    sender.open(position, price=sender.away(position, -1), expires_in_s=30)
    await asyncio.sleep(SETTLE_S)
    for step_s in (120, -120):
        script.venue.step_clock_by(step_s)
        await asyncio.sleep(random.uniform(3, 5))
    script.market.move_against(position, 1.5)
    await asyncio.sleep(POLICY.protect_within_s + 1)
