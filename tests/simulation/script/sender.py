"""The signals."""

from onceward_infra.log import Outgoing
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from tests.simulation.streams import SIGNAL_PARTITIONS
from tests.simulation.verdict.signals import SIGN

SETTLE_S = 0.8
"""With no fault, a signal has been carried out by then."""


class Sender:
    def __init__(self, sim, random, market):
        self.sim, self.random, self.market = sim, random, market
        self.accounts = list(sim.settings.accounts)
        self.side = "long" if sim.traits.spot else random.choice(["long", "short"])
        """The side that it last traded, and mostly keeps to."""
        self.last = None

    def signal(self):
        draw = self.random.random()
        if self.last and draw < 0.07:
            self.publish(self.last)
        elif self.last and draw < 0.17:
            self.publish(self.last | self.stamp())
        elif draw < 0.62 or not self.last:
            self.send(position := self._any_position(), self._any_open(position))
        else:
            self.send(position := self._any_position(), self._any_exit(position))

    def _any_position(self):
        random = self.random
        if random.random() < 0.2:
            self.side = random.choice(["long", "short"])
        if self.sim.traits.spot and random.random() < 0.9:
            self.side = "long"
        whose = {"group": "all"} if random.random() < 0.3 else {"account": random.choice(self.accounts)}
        return whose | {"symbol": self.market.symbol(), "side": self.side}

    def _any_open(self, position):
        random, size = self.random, self.market.size
        sizes = [{"amount": size("1")}, {"amount": size("2.5")}, {"notional": "900"}, {"risk_percent": "0.002"}]
        fields = random.choice(sizes) | {"stop_loss": random.choice(["3%", self.away(position, -4)])}
        if targets := self.any_targets(position):
            fields |= {"take_profit": targets, "break_even": random.random() < 0.4}
        if random.random() < 0.2:
            fields |= {"price": self.away(position, -0.5), "expires_in_s": random.choice([2, 6])}
        return fields | {"allow_repeat": random.random() < 0.45}

    def any_targets(self, position):
        several = [{"price": "2%", "percent": 40}, {"price": "5%", "percent": 60}]
        return self.random.choice([None, self.away(position, 3), "2%" if self.sim.traits.one_target else several])

    def _any_exit(self, position):
        random = self.random
        late = {"created_at": self.sim.scheduler.wall_ms() - random.randint(1, 3000)}
        return random.choice(
            [
                {"action": "close"},
                {"action": "close"} | random.choice([{}, late]),
                {"action": "close", "percent": random.choice([30, 50])},
                {"action": "move_stop", "stop_loss": self.away(position, -1)},
            ]
        )

    def away(self, position, percent):
        """A price that far into profit."""
        return self.market.level(position["symbol"], SIGN[position["side"]] * percent)

    def position(self):
        return {"account": self.random.choice(self.accounts), "symbol": self.market.main, "side": self.side}

    def open(self, position, amount="1", stop_percent=4, **fields):
        plain = {"amount": self.market.size(amount), "stop_loss": self.away(position, -stop_percent)}
        return self.send(position, plain | {"allow_repeat": True} | {k: v for k, v in fields.items() if v})

    def close(self, position, **fields):
        return self.send(position, {"action": "close"} | fields)

    def move(self, position, percent):
        return self.send(position, {"action": "move_stop", "stop_loss": self.away(position, -percent)})

    def send(self, position, fields):
        return self.publish(self.stamp() | position | fields)

    def stamp(self):
        return {"id": f"s{len(self.sim.facts.signals)}", "created_at": self.sim.scheduler.wall_ms()}

    def publish(self, signal):
        sim, self.last = self.sim, signal
        sim.facts.signals.setdefault(signal["id"], signal)
        sim.facts.posts[signal["id"]].append(sim.scheduler.wall_ms())
        sim.note(f"signal {signal}")
        sim.cluster.write(Topic.SIGNALS, self.random.randrange(SIGNAL_PARTITIONS), [Outgoing(to_json(signal))])
        return signal
