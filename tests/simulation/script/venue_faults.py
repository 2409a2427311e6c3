"""What goes wrong at the venue, and on the way there."""

from decimal import Decimal

from onceward_services.paper.faults import Ban, Canned, DropStream, Lag, Maintenance, NotFound, Rule, SilentStream, Skew
from tests.simulation.world import POLICY

JUNK = ("never", "never", "drop", "cut", "malformed", Canned.page(502), Canned.page(524), Canned(status=200))
WRITES = ("entry", "entry", "entry", "stop", "stop", "close", "target", "cancel")
READS = ("look_up", "look_up", "open_orders", "fills", "positions", "positions", "price", "read")
LONGEST_LAG_S = POLICY.absent_after_s - 0.5


class VenueFaults:
    def __init__(self, sim, random):
        self.sim, self.random, self.faults = sim, random, sim.venue.faults
        self.accounts = list(sim.settings.accounts)
        self._has_stepped = self._healed = False

    def inject(self, fault, seconds=None):
        self.sim.note(repr(fault.model_dump(exclude_defaults=True)) + f" {type(fault).__name__} {seconds or ''}")
        name = self.faults.add(fault)
        if seconds:
            self.sim.world.call_later(seconds, self.faults.clear, name)
        return name

    def lost_reply(self):
        return self.random.choice((*JUNK, *self.sim.profile.ambiguous))

    def bad_write(self):
        random, operation = self.random, self.random.choice(WRITES)
        lost = {"reply": self.lost_reply()}
        # Binance documents its second look at the deadline for plain orders only.
        late = {"ignore_deadline": operation in ("stop", "target") and random.random() < 0.5}
        late["late_s"] = random.uniform(0.1, POLICY.absent_after_s if late["ignore_deadline"] else 10)
        if random.random() < 0.4:
            late["late_s"] = POLICY.send_window_s * random.uniform(0.8, 1)  # Only just in time.
        effects = [lost, lost, lost | {"executes": False}, lost | late, late, {"delay_s": random.uniform(0.2, 4)}]
        if operation in ("entry", "close"):
            effects.append({"fill_fraction": Decimal("0.4")} | random.choice([{}, lost]))
        if operation == "stop":
            effects.append({"vanish": True})
        if operation == "entry" and self.sim.traits.attaches_stop != "never":
            effects.append({"lose_attached": True})
        rule = Rule(operation=operation, times=random.choice([1, 1, 2]), **random.choice(effects))
        name = self.inject(rule)
        if rule.lose_attached:
            self.sim.facts.lost_attachments.add(name)

    def bad_read(self):
        random = self.random
        effect = random.choice([{"reply": self.lost_reply()}, {"delay_s": random.uniform(0.1, 1.9)}])
        self.inject(Rule(operation=random.choice(READS), times=random.randint(1, 4), **effect))

    def refuse_stops(self):
        reply = self.random.choice([Canned.error(503, -1008), self.sim.profile.refusal, Canned.page(502), "never"])
        self.inject(Rule(operation="stop", times=None, executes=False, reply=reply), self.random.uniform(1, 9))

    def refuse_early_stops(self, accounts):
        self.sim.note("the venue takes no stop before there is a position")
        self.sim.facts.refuses_early_stops = True
        for name in accounts:
            self.sim.venue.engine.set_account(name, early_stops=False)

    def lag(self):
        random = self.random
        reads = tuple(read for read in ("look_up", "open_orders", "fills", "positions") if random.random() < 0.6)
        behind = Lag(reads=reads, seconds=random.uniform(0.1, LONGEST_LAG_S))
        self.hide(random.choice([behind, behind, NotFound()]), random.uniform(1, 8))

    def hide(self, fault, seconds):
        self.inject(fault, seconds)
        self.sim.facts.lagged = True
        self.sim.excuse(seconds)

    def go_down(self):
        random, seconds, account = self.random, self.random.uniform(0.5, 6), self.random.choice(self.accounts)
        ban = Ban(account=random.choice([None, account]), status=random.choice([418, 429]), seconds=seconds)
        if self.sim.profile.name == "bybit":  # Its ban of an address lasts ten minutes, which is longer than a run.
            ban = ban.model_copy(update={"account": account})
        self.inject(random.choice([ban, Maintenance(seconds=seconds)]))
        if self.sim.profile.name in ("okx", "oanda"):  # They do not say when a ban ends, so the waits double.
            seconds *= 2
        self.sim.excuse(seconds + 1.3)  # Retry-After is in whole seconds.

    def step_clock(self):
        """By a little or by a lot, either way, and mostly back again. Once in a seed."""
        random = self.random
        if not self._has_stepped:
            self._has_stepped = True
            step_s = random.choice([-1, 1]) * random.choice([random.uniform(0, 1.4), random.uniform(5, 120)])
            self.step_clock_by(step_s)
            if random.random() < 0.8:
                self.sim.world.call_later(random.uniform(1, 8), self.step_clock_by, -step_s)

    def step_clock_by(self, step_s):
        if not self._healed:
            self.sim.facts.clock_steps.append((self.sim.scheduler.wall_ms(), step_s * 1000))
            self._set_clock(self.faults.skew_ms / 1000 + step_s)

    def set_clock_far_off(self):
        """From the start, which is the same as all of our machines, the sender's too, being off."""
        self._set_clock(self.random.choice([-1, 1]) * self.random.uniform(20, 300))

    def _set_clock(self, ahead_s):
        self.inject(Skew(name="clock", ahead_s=ahead_s))

    def silence_streams(self, seconds=None):
        self.inject(SilentStream(), seconds)

    def stream_trouble(self):
        if self.random.random() < 0.5:
            self.silence_streams(self.random.uniform(1, 8))
        else:
            self.inject(DropStream(seconds=self.random.choice([0, 3])))

    def heal(self):
        """The venue's clock stays where it is: to put it right would be one more step."""
        self._healed, ahead_s = True, self.faults.skew_ms / 1000
        self.faults.clear()
        self.faults.add(Skew(name="clock", ahead_s=ahead_s))
