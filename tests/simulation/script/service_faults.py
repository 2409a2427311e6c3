"""What happens on our own side: to the services, to Kafka, to the config, and at an operator's hands."""

import asyncio

from tests.simulation.kafka import SESSION_S

READY_S = 2
"""From the start until the services trade, and no longer excuse anything."""
RELOAD_S = 1.0
SHUT_DOWN_S = 8
"""By then a clean shutdown is over, and whatever was on its way has arrived or been refused."""


class ServiceFaults:
    def __init__(self, sim, random):
        self.sim, self.random = sim, random
        self.accounts = list(sim.settings.accounts)

    def strike(self):
        """Counts steps from the next signal on, so that the blow can land at any await on that signal's way."""
        sim, random = self.sim, self.random
        if not (candidates := sim.running(random.choice(["placement", "placement", "placement", "reconciler"]))):
            return
        owners = [service for service in candidates if service.group.owned]
        service = random.choice(owners or candidates)
        seconds = random.choice([random.uniform(0.1, SESSION_S), random.uniform(SESSION_S, 9)])
        blows = [lambda: sim.kill(service), lambda: sim.terminate(service), *[lambda: sim.freeze(service, seconds)] * 2]
        service.process.after_steps(random.choice([random.randint(1, 12), random.randint(1, 90)]), random.choice(blows))

    def stop_all(self, seconds, *, cleanly):
        """Returns a coroutine that waits until it is time to start again."""
        sim, now = self.sim, self.sim.scheduler.wall_ms()
        for service in sim.running("placement") + sim.running("reconciler"):
            (sim.terminate if cleanly else sim.kill)(service, restart=False)
        sim.excuse(seconds)
        if cleanly:
            sim.facts.nights.append((now + SHUT_DOWN_S * 1000, now + seconds * 1000))
        return asyncio.sleep(seconds)

    def kafka_trouble(self):
        cluster, random = self.sim.cluster, self.random
        draw = random.random()
        self.sim.note(f"Kafka trouble {draw:.2f}")
        if draw < 0.25:
            seconds = random.uniform(0.2, 5)
            cluster.down_until = max(cluster.down_until, self.sim.world.time() + random.uniform(0, 0.1) + seconds)
            self.sim.excuse(seconds + 1)
        elif draw < 0.5:
            cluster.failure_rate = random.choice([0, 0.05])
        elif draw < 0.75:
            cluster.slow_rate = random.choice([0, 0.1])
        elif draw < 0.9:
            cluster.rebalance(random.choice(["placement", "reconciler"]))
            self.sim.excuse(0.8)
        else:
            cluster.committed.clear()

    def dedup_trouble(self):
        streams = self.sim.streams
        self.random.choice([self._stall, streams.rewind, streams.lose_table, streams.lose_table])()

    def _stall(self):
        seconds, now = self.random.uniform(0.1, 3), self.sim.scheduler.wall_ms()
        self.sim.streams.stall(seconds)
        self.sim.facts.delays.append((now, now + seconds * 1000))

    def step_clock(self):
        """One machine's. It excuses nothing, since no timer may depend on it."""
        if services := self.sim.running(self.random.choice(["placement", "reconciler"])):
            service, step_s = self.random.choice(services), self.random.choice([-7200, -120, -10, 10, 120, 7200])
            self.sim.note(f"the clock of {service.process.name} steps {step_s} s")
            service.skew_ms += step_s * 1000

    def operate(self):
        verb = self.random.choice(["halt", "flatten", "resume"])
        self.sim.note(verb)
        self.sim.command(verb, account=self.random.choice(self.accounts))
        self.sim.world.call_later(self.random.uniform(0, 2), self.sim.command, "resume")

    def reload(self):
        """A change that leaves the keys alone, and so must disturb nothing."""
        sim, account = self.sim, self.sim.settings.accounts[self.random.choice(self.accounts)]
        policy = account.policy.model_copy(update={"max_open_lots": self.random.randint(100, 200)})
        sim.note(f"the config of {account.name} is reloaded")
        sim.configure({account.name: account.model_copy(update={"policy": policy})})
        sim.reload()

    def rotate_key(self):
        """Another key to the same account. Nothing is written with it until the open lots have been found there."""
        sim, name = self.sim, self.random.choice(self.accounts)
        key = f"{name}-key{len(sim.venue.engine.account(name).profile.other_keys)}"
        sim.note(f"{name} is given the new key {key}")
        sim.venue.engine.add_key(name, key)
        sim.facts.new_keys.append((name, sim.scheduler.wall_ms()))
        self.give_key(name, key=key)
        sim.reload()
        sim.excuse(RELOAD_S + 1)

    def give_key(self, name, **key):
        old = self.sim.settings.accounts[name]
        new = self.sim.profile.account(name, old.base_url, groups=old.groups, policy=old.policy, **key)
        self.sim.configure({name: new})

    def heal(self):
        self.sim.cluster.failure_rate = self.sim.cluster.slow_rate = 0
        for service in self.sim.services:
            service.process.ambush = None
