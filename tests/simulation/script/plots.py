"""Hazards that chance alone almost never lines up. A seed may begin with one, and draws its details."""

import asyncio
from decimal import Decimal

from onceward_services.paper.faults import Lag, Rule
from tests.simulation.script.service_faults import RELOAD_S, SHUT_DOWN_S
from tests.simulation.script.venue_faults import LONGEST_LAG_S
from tests.simulation.verdict.signals import SIGN
from tests.simulation.world import POLICY

READY_S = 2
"""From the start until the services trade, and no longer excuse anything."""
SETTLE_S = 0.8


def choose(random, sim):
    """The costly ones are rare."""
    shares = {
        outrun_a_survey: 4,
        close_after_a_stop: 5,
        lose_a_close: 5,
        lose_every_stop: 4,
        switch_off: 6,
        give_a_strangers_key: 2,
        repost_what_is_forgotten: 1.5,
        shrink_the_largest_order: 3,
        lose_the_reconciler: 2,
        unlist_the_symbol: 1.5,
        crowd_the_rate_limit: 0.6,
        trade_on_thin_margin: 2 * (sim.profile.name in ("binanceusdm", "bybit")),  # OKX trades on cross margin.
        take_every_slot: 8 * (sim.profile.stop_slots <= 10),
        narrow_the_price_band: 8 * sim.traits.spot,
    }
    return random.choices([*shares, None], [*shares.values(), 100 - sum(shares.values())])[0]


async def outrun_a_survey(script):
    """A lot is opened and closed, and another entry lost, while one slow survey is under way."""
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


async def _open_two_lots(script, position):
    """The older has the nearer stop. Returns the stamp of a close that leaves the newer one alone."""
    await script.start(READY_S)
    older = script.sender.open(position, stop_percent=2)
    await asyncio.sleep(0.05)
    script.sender.open(position, "2.5", stop_percent=8)
    await asyncio.sleep(script.random.uniform(SETTLE_S, 3))
    return {"created_at": older["created_at"] + 1}


def _move_against(script, position, percent):
    script.sim.move_price(position["symbol"], -SIGN[position["side"]] * percent)


async def close_after_a_stop(script):
    """A lot's stop has fired unseen when its close arrives, and there is more on that side to sell."""
    position = script.sender.position()
    script.venue.silence_streams(10)
    late = await _open_two_lots(script, position)
    _move_against(script, position, 3)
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


async def lose_every_stop(script):
    """Beside the owner's position every stop stands unseen, and then the price falls through them."""
    random, position, seconds = script.random, script.sender.position(), script.random.uniform(3, 8)
    script.owner.hold(position["account"], position["side"], "10")
    await script.start(READY_S)
    script.venue.inject(Rule(operation="entry", lose_attached=True, name="lose-attached"))
    script.sim.facts.lost_attachments.add("lose-attached")
    script.venue.inject(Rule(operation="stop", times=None, reply=random.choice(["drop", "cut"])), seconds)
    script.venue.hide(Lag(reads=("look_up", "open_orders"), seconds=LONGEST_LAG_S), seconds + 2)
    script.sender.open(position)
    await asyncio.sleep(random.uniform(0.5, seconds))
    _move_against(script, position, 6)
    await asyncio.sleep(random.uniform(0, 1.5))
    _move_against(script, position, random.choice([0, -7]))


async def switch_off(script):
    """Everything stops, for seconds or for a night, while the price passes targets, resting entries and stops."""
    sim, random, sender, position = script.sim, script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    for _ in range(random.randint(1, 2)):
        limit = random.choice([{}, {}, {"price": sender.away(position, -1), "expires_in_s": 15}])
        sender.open(position, take_profit=sender.any_targets(position), **limit)
    await asyncio.sleep(random.choice([random.uniform(0, 0.15), SETTLE_S, SETTLE_S]))
    seconds = random.choice([15, 60, 30_000])
    until_morning = script.services.stop_all(seconds, cleanly=random.random() < 0.5)
    for at_s in sorted(random.uniform(0, 14) for _ in range(3)):
        sim.world.call_later(at_s, _move_against, script, position, random.choice([-6, -3.5, 2, 2, 6, 11]))
    if random.random() < 0.2:
        sim.world.call_later(random.uniform(0, 14), script.owner.act)
    await until_morning
    await script.start(random.choice([0.1, READY_S]))
    if seconds > POLICY.manage_only_after_s:
        sim.world.call_later(READY_S, sim.command, "resume")


async def give_a_strangers_key(script):
    """With a lot open, at a reload or a restart. The stranger holds what our stops and closes would sell."""
    sim, random, position = script.sim, script.random, script.sender.position()
    account, by_reload = position["account"], random.random() < 0.5
    sim.open_account("stranger", hedge=sim.venue.engine.account(account).profile.hedge)
    script.owner.hold("stranger", position["side"], "5")
    await script.start(READY_S)
    script.sender.open(position)
    await asyncio.sleep(SETTLE_S)
    if not sim.venue.account_ledger(account).open_stops():
        return
    sim.note(f"{account} is given a stranger's key")
    sim.facts.wrong_keys.append((account, "stranger"))
    script.services.give_key(account, key="stranger", owner="stranger")
    if by_reload:
        sim.reload()
    else:
        await script.services.stop_all(SHUT_DOWN_S, cleanly=random.random() < 0.5)
        sim.start_all()
    seconds = random.uniform(8, 14)
    sim.excuse(RELOAD_S + seconds + RELOAD_S + READY_S)
    await asyncio.sleep(RELOAD_S)
    random.choice([script.sender.close, script.sender.open, lambda position: script.sender.move(position, 1)])(position)
    await asyncio.sleep(seconds)
    script.services.give_key(account)
    sim.reload()
    await asyncio.sleep(RELOAD_S)


async def repost_what_is_forgotten(script):
    """An id is held for an hour after its lot. The hours pass with everything off, which costs nothing to run."""
    sim, random, sender, position = script.sim, script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    signals = [sender.open(position)]
    await asyncio.sleep(SETTLE_S)
    signals.append(sender.close(position, **random.choice([{}, {}, {"percent": 50}])))
    await asyncio.sleep(12)  # For a heartbeat, which says that the results are published.
    await script.services.stop_all(random.uniform(3700, 9000), cleanly=random.random() < 0.5)
    await script.start(READY_S)
    sim.command("resume")
    await asyncio.sleep(11)  # For another, by which the books are aged.
    if random.random() < 0.5:
        sender.open(position)
    for signal in random.sample(signals, 2):
        await asyncio.sleep(random.uniform(0, 1))
        sender.publish(signal)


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


async def lose_the_reconciler(script):
    """A resting entry fills while no reconciler runs, which excuses no bare time."""
    sim, random, sender, position = script.sim, script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    sender.open(position, price=sender.away(position, -1), expires_in_s=30)
    await asyncio.sleep(SETTLE_S)
    [reconciler], now = sim.running("reconciler"), sim.scheduler.wall_ms()
    reconciler.process.dead = True
    sim.cluster.watch(reconciler.group)
    await asyncio.sleep(random.uniform(0, 5))
    _move_against(script, position, 1.5)
    await asyncio.sleep(POLICY.protect_within_s + 2)
    sim.facts.delays.append((now, sim.scheduler.wall_ms()))
    sim.start("reconciler")


async def unlist_the_symbol(script):
    """Briefly, as a new owner reads the markets, and a close comes meanwhile."""
    sim, random, position, engine = script.sim, script.random, script.sender.position(), script.sim.venue.engine
    await script.start(READY_S)
    script.sender.open(position)
    await asyncio.sleep(SETTLE_S)
    await script.services.stop_all(SHUT_DOWN_S, cleanly=True)
    sim.facts.unlisted = True
    engine.change_market(position["symbol"], listed=False)
    await script.start(random.uniform(READY_S, 4))
    script.sender.close(position)
    await asyncio.sleep(random.uniform(0.5, 2))
    engine.change_market(position["symbol"], listed=True)
    sim.facts.downtime.append((sim.facts.shutdowns[0], sim.scheduler.wall_ms()))
    await script.services.stop_all(SHUT_DOWN_S, cleanly=True)  # Or the markets are next read in five minutes.
    await script.start(READY_S)


async def trade_on_thin_margin(script):
    """At isolated 50x a position is liquidated 1.6% away, before most stops."""
    random, position = script.random, script.sender.position()
    script.sim.venue.engine.set_account(position["account"], leverage=Decimal(50), isolated=True)
    await script.start(READY_S)
    script.sender.open(position, stop_percent=random.choice([1, 4, 4]))
    await asyncio.sleep(random.uniform(SETTLE_S, 4))
    _move_against(script, position, 2.5)


async def take_every_slot(script):
    """Lots with targets use up the stops that a symbol may have, and then a stop is moved and another lot opened."""
    random, sender, position = script.random, script.sender, script.sender.position()
    await script.start(READY_S)
    targets = [{"price": f"{percent}%"} for percent in (6, 7, 8)] if not script.sim.traits.one_target else "6%"
    for _ in range(random.randint(3, 4)):
        sender.open(position, "3", price=sender.away(position, -1), expires_in_s=6, take_profit=targets)
    await asyncio.sleep(random.uniform(1, 2))
    _move_against(script, position, 1.5)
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
    sender.open(position, "2.5", stop_percent=random.choice([5, 5, 12]))
    await asyncio.sleep(SETTLE_S)
    _move_against(script, position, -8)
    await asyncio.sleep(random.uniform(0.6, 2))
    random.choice([lambda: sender.close(position, percent=50), lambda: sender.move(position, 11)])()
    await asyncio.sleep(POLICY.protect_within_s + 1)
    # The price must not carry a stop out of the band later, when a fault would force its replacement.
    sim.venue.engine.change_market(position["symbol"], band_down=Decimal("0.2"))


async def crowd_the_rate_limit(script):
    """More accounts rest entries than the venue's real limits can poll, and then the price reaches them."""
    sim, random, sender = script.sim, script.random, script.sender
    url, names = sim.settings.accounts["a"].base_url, [f"c{number}" for number in range(random.randint(12, 24))]
    for name in names:
        sim.open_account(name)
    sim.configure({name: sim.profile.account(name, url, groups=("crowd",), policy=POLICY) for name in names})
    sim.facts.is_crowded = True
    await script.start(READY_S + 1)
    position = {"group": "crowd", "symbol": script.market.main, "side": sender.side}
    for _ in range(random.randint(2, 3)):
        sender.open(position, price=sender.away(position, -1), expires_in_s=25)
    await asyncio.sleep(random.uniform(8, 20))
    _move_against(script, position, 1.5)
    await asyncio.sleep(POLICY.protect_within_s)
    sender.last = None
