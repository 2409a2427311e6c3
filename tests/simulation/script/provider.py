"""A signal provider: three strategies on the same symbols, and every follow-up."""

from tests.simulation.script.sender import Sender
from tests.simulation.verdict.signals import is_open, position_of

STRATEGIES = ("alpha", "alpha", "alpha", "beta", "beta", "gamma", None)


class Provider(Sender):
    def _any_position(self):
        strategy = self.random.choice(STRATEGIES)
        return super()._any_position() | ({"strategy": strategy} if strategy else {})

    def _any_open(self, position):
        fields = super()._any_open(position)
        if self.random.random() < 0.3:
            fields["trailing_stop"] = self.random.choice(["1.5%", "3%"])
        if self.random.random() < 0.15:
            fields |= {"price": self.away(position, -0.5), "expires_in_s": 6}
        return fields | ({"leverage": self.random.choice([5, 20])} if self.random.random() < 0.15 else {})

    def _any_exit(self, position):
        random, signals = self.random, self.sim.facts.signals.values()
        lots = [each["id"] for each in signals if is_open(each) and position_of(each) == position_of(position)]
        fields = random.choice(
            [
                super()._any_exit(position),
                {"action": "close"},
                {"action": "close", "amount": self.market.size("0.4")},
                {"action": "cancel"},
                {"action": "move_stop", "stop_loss": random.choice(["1%", "5%", "break_even"])},
                {"action": "move_target", "take_profit": self.any_targets(position) or "4%"},
            ]
        )
        return fields | ({"lot": random.choice(lots)} if lots and random.random() < 0.4 else {})
