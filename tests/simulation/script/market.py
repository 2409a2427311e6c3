"""Prices, and the fills of resting entries."""

from decimal import Decimal

from onceward_services.paper.records import Order
from tests.simulation.verdict.signals import SIGN


class Market:
    def __init__(self, sim, random):
        self.sim, self.random, self.engine = sim, random, sim.venue.engine
        self.main, self.other = sim.profile.symbols
        self._ambush = None
        self._healed = False
        self.engine.watchers.append(self._watch)

    def symbol(self):
        return self.random.choice((*[self.main] * 4, self.other))

    def level(self, symbol, percent):
        price = self.sim.price(symbol) * Decimal(f"{1 + percent / 100:.4f}")
        return price.quantize(self.engine.markets[symbol].tick)

    def size(self, text):
        return Decimal(text) * self.sim.profile.unit

    def move_against(self, position, percent):
        self.sim.move_price(position["symbol"], -SIGN[position["side"]] * percent)

    def drift(self):
        random = self.random
        if random.random() < 0.35:
            self.sim.move_price(self.symbol(), random.choice([-5, -2.5, -0.7, 0.7, 2.5, 5]))
        for name in self.sim.settings.accounts:
            for order in list(self.engine.account(name).open.values()):
                if order.kind == "limit" and order.origin == "api" and random.random() < 0.5:
                    self._fill_part(order)

    def _fill_part(self, order):
        part = self.engine.markets[order.symbol].step * int(order.remaining * 40 / self.sim.profile.unit)
        order = self.engine.fill(order.account, order.client_id, min(order.remaining, part) or None)
        if order.is_open and self.sim.traits.own_trade:
            # OANDA cancels an order whose next fill would open a second trade of the same name.
            self.engine.end(order, reason="CLIENT_TRADE_ID_ALREADY_EXISTS")

    def strike(self):
        """The price jumps past stops or targets at an awkward moment, and may then jump past the others."""
        random = self.random
        first = random.choice([-6, -6, 6, 6, -3.5, 3.5, -1.5, 1.5])
        jumps = [(random.choice([0, random.uniform(0, 0.1)]), first)]
        if random.random() < 0.4:
            jumps.append((jumps[0][0] + random.choice([0.01, 0.3, 2]), -10 if first > 0 else 11))
        if kind := random.choice([None, "market", "market", "stop", "stop", "cancelled"]):
            self._ambush = kind, jumps
        else:
            self._jump(jumps)  # While the next signal is on its way.

    def _watch(self, change):
        if self._ambush and isinstance(change, Order) and change.origin == "api":
            kind, jumps = self._ambush
            if kind == (change.kind if change.is_open else change.status):
                self._ambush = None
                self._jump(jumps)

    def _jump(self, jumps):
        for after_s, percent in jumps:
            self.sim.world.call_later(after_s, self._move, percent)

    def _move(self, percent):
        if not self._healed:
            self.sim.move_price(self.main, percent)

    def cap_orders(self, most):
        self.sim.note(f"one order on {self.main} may now be {most} at most")
        self.sim.facts.capped.add(self.main)
        self.engine.change_market(self.main, max_quantity=most)

    def heal(self):
        self._healed = True
