"""What a seed does to the pipeline: the signals, the market, the account's owner and the faults."""

import asyncio
from random import Random

from tests.simulation.script import plots
from tests.simulation.script.market import Market
from tests.simulation.script.owner import Owner
from tests.simulation.script.provider import Provider
from tests.simulation.script.sender import Sender
from tests.simulation.script.service_faults import ServiceFaults
from tests.simulation.script.venue_faults import VenueFaults
from tests.simulation.world import POLICY


class Script:
    def __init__(self, sim):
        # Apart from the latencies, so that a seed keeps its plot when a change to the services shifts their requests.
        self.sim, self.random = sim, Random(sim.random.random())
        self.market = Market(sim, self.random)
        self.sender = (Provider if sim.seed % 4 == 1 else Sender)(sim, self.random, self.market)
        self.owner = Owner(sim, self.random, self.market)
        self.venue = VenueFaults(sim, self.random)
        self.services = ServiceFaults(sim, self.random)

    async def play(self):
        random, troubles, plot = self.random, self._choose_troubles(), plots.deal(self.sim.seed, self.sim.profile.name)
        self._set_the_scene()
        if not plot and self.owner.act not in troubles and Random(f"exclusive {self.sim.seed}").random() < 0.5:
            self._mark_exclusive()
        if plot:
            self.sim.note(f"plot: {plot.__name__}")
            await plot(self)
        elif (chance := Random(f"trust {self.sim.seed}")).random() < 0.3:
            await self._lose_a_trusted_stream(chance)
        else:
            await self.start(random.choice([0.1, 0.8]))
        signals = random.randint(1, 4) if plot else random.randint(3, 7)
        for _ in range(signals * (2 if isinstance(self.sender, Provider) else 1)):
            for _ in range(random.choice([0, 1, 1, 2])):
                random.choice(troubles)()
            self.sender.signal()
            await asyncio.sleep(random.choice([0.002, 0.05, 0.3, random.uniform(0, 3)]))
            self.market.drift()

    def _choose_troubles(self):
        """Each seed switches on only some kinds, since all at once hide each other."""
        venue, services, random = self.venue, self.services, self.random
        common = [venue.bad_write, venue.bad_write, venue.bad_read, venue.refuse_stops, venue.lag, venue.go_down]
        common += [services.strike, services.strike, services.kafka_trouble, services.dedup_trouble, services.operate]
        common += [venue.step_clock, self.owner.act, self.market.strike, self.market.strike]
        rare = [venue.stream_trouble, services.step_clock, services.reload, services.rotate_key, self.owner.edit_a_stop]
        troubles = [kind for kind in common if random.random() < 0.35] + [k for k in rare if random.random() < 0.15]
        return troubles or [venue.bad_write]

    def _set_the_scene(self):
        sim, random = self.sim, self.random
        sim.has_sockets = random.random() < 0.35
        if sim.has_sockets and random.random() < 0.25:
            self.venue.silence_streams()
        if random.random() < 0.12:
            self.venue.refuse_early_stops(sim.settings.accounts)
        if random.random() < 0.04:
            self.venue.set_clock_far_off()
        if random.random() < 0.35:
            for account in sim.settings.accounts:
                self.owner.hold(account, self.sender.side)

    async def _lose_a_trusted_stream(self, random):
        """It is up before the first entry, tells of that one's stop, and falls silent at some time after."""
        self.sim.has_sockets = True
        await self.start(5)
        self.sender.signal()
        await asyncio.sleep(5)
        self.sim.world.call_later(random.uniform(0, 3), self.venue.silence_streams, random.choice([5, 30]))

    def _mark_exclusive(self):
        """The owner may hold a position from before, but trades no more."""
        self.sim.note("the accounts are exclusive")
        accounts, policy = self.sim.settings.accounts, POLICY.model_copy(update={"exclusive": True})
        self.sim.configure({name: account.model_copy(update={"policy": policy}) for name, account in accounts.items()})

    async def start(self, wait_s):
        self.sim.start_all()
        await asyncio.sleep(wait_s)

    def heal(self):
        for part in (self.market, self.venue, self.services):
            part.heal()
