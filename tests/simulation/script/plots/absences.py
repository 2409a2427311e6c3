"""onceward, or a part of it, is away for a while."""

import asyncio

from tests.simulation.script.sender import SETTLE_S
from tests.simulation.script.service_faults import READY_S, RELOAD_S, SHUT_DOWN_S
from tests.simulation.world import POLICY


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
        sim.world.call_later(at_s, script.market.move_against, position, random.choice([-6, -3.5, 2, 2, 6, 11]))
    if random.random() < 0.2:
        sim.world.call_later(random.uniform(0, 14), script.owner.act)
    await until_morning
    await script.start(random.choice([0.1, READY_S]))
    if seconds > POLICY.manage_only_after_s:
        sim.world.call_later(READY_S, sim.command, "resume")


async def shut_down_over_a_resting_entry(script):
    """On a venue that takes no stop early, so that a fill during the night would be bare."""
    sender, position = script.sender, script.sender.position()
    script.venue.refuse_early_stops(sender.accounts)
    await script.start(READY_S)
    sender.open(position, price=sender.away(position, -1), expires_in_s=30)
    await asyncio.sleep(SETTLE_S)
    await script.services.stop_all(SHUT_DOWN_S + 2, cleanly=True)
    await script.start(READY_S)


async def lose_the_reconciler(script):
    """A resting entry fills while no reconciler runs, which excuses no bare time."""
    sim, random, sender, position = script.sim, script.random, script.sender, script.sender.position()
    script.venue.refuse_early_stops(sender.accounts)
    await script.start(READY_S)
    sender.open(position, price=sender.away(position, -1), expires_in_s=30)
    await asyncio.sleep(SETTLE_S)
    [reconciler], now = sim.running("reconciler"), sim.scheduler.wall_ms()
    reconciler.process.dead = True
    sim.cluster.watch(reconciler.group)
    await asyncio.sleep(random.uniform(0, 5))
    script.market.move_against(position, 1.5)
    await asyncio.sleep(POLICY.protect_within_s + 2)
    sim.facts.delays.append((now, sim.scheduler.wall_ms()))
    sim.start("reconciler")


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
    signals.append(sender.close(position, percent=50))
    if random.random() < 0.8:
        signals.append(sender.close(position))
    await asyncio.sleep(12)  # For a heartbeat, which says that the results are published.
    await script.services.stop_all(random.uniform(3700, 9000), cleanly=random.random() < 0.5)
    await script.start(READY_S)
    sim.command("resume")
    await asyncio.sleep(11)  # For another, by which the books are aged.
    if random.random() < 0.5:
        sender.open(position)
    for signal in random.sample(signals, len(signals)):
        await asyncio.sleep(random.uniform(0, 1))
        sender.publish(signal)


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


async def lose_the_dedup_table(script):
    """Between a signal and its twin."""
    sender, position = script.sender, script.sender.position()
    await script.start(READY_S)
    first = sender.send(position, {"amount": script.market.size("1"), "stop_loss": "3%", "allow_repeat": False})
    await asyncio.sleep(SETTLE_S)
    script.sim.streams.lose_table()
    sender.publish(first | sender.stamp())
    await asyncio.sleep(SETTLE_S)
