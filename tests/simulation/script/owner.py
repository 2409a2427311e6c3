"""The account's owner, who trades by hand beside us."""

from contextlib import suppress

from onceward_services.paper.records import OrderRequest
from onceward_services.paper.refusals import Refused
from tests.simulation.facts import Edit


class Owner:
    def __init__(self, sim, random, market):
        self.sim, self.random, self.market, self.engine = sim, random, market, sim.venue.engine
        self.accounts = list(sim.settings.accounts)

    def hold(self, account, side, size=None):
        size = self.market.size(size or self.random.choice(["0.4", "3", "10"]))
        self._place(account, "buy" if side == "long" else "sell", side, quantity=size)

    def act(self):
        random, account, deed = self.random, self.random.choice(self.accounts), self.random.random()
        side, position_side = random.choice(["buy", "sell"]), random.choice(["long", "short"])
        with suppress(Refused):
            if deed < 0.6:
                self._place(account, side, position_side, quantity=self.market.size(random.choice(["0.4", "1", "3"])))
            elif deed < 0.7:
                price = self.market.level(self.market.main, -90 if side == "buy" else 900)
                self._place(account, side, position_side, quantity=self.market.size("1"), kind="limit", price=price)
            elif deed < 0.8 and not self.sim.traits.spot:
                self._be_liquidated(account)
            elif ours := self._our_orders(account):
                self.cancel(random.choice(ours))

    def _place(self, account, side, position_side, **terms):
        hedge, spot = self.engine.account(account).profile.hedge, self.sim.traits.spot
        terms |= {"position_side": position_side if hedge else "both", "spot": spot, "origin": "manual"}
        self.engine.place(account, OrderRequest(symbol=self.market.main, side=side, **terms))

    def _be_liquidated(self, account):
        self.sim.note(f"{account} is liquidated")
        orders = [order for order in self._our_orders(account) if order.symbol == self.market.main]
        self.engine.liquidate(account, self.market.main)
        self.sim.facts.liquidations.add(self.sim.scheduler.wall_ms())
        self.sim.facts.tampered += [(self.sim.scheduler.wall_ms(), order) for order in orders]

    def _our_orders(self, account):
        return [order for order in self.engine.account(account).open.values() if order.origin == "api"]

    def cancel_all(self, account, kind):
        for order in self._our_orders(account):
            if order.kind == kind:
                self.cancel(order)

    def cancel(self, order):
        self.sim.note(f"the owner cancels {order.client_id}")
        partner = self.engine.account(order.account).partner(order)
        self.engine.end(order)
        self.sim.facts.tampered += [(self.sim.scheduler.wall_ms(), each) for each in (order, partner) if each]

    def edit_a_stop(self):
        """Makes one smaller, looser or tighter. Under a narrow band the venue might take no repair."""
        random, facts, now = self.random, self.sim.facts, self.sim.scheduler.wall_ms()
        untouched = (order for order in self._our_orders(random.choice(self.accounts)) if order.id not in facts.edits)
        if facts.banded or not (stops := [order for order in untouched if order.kind == "stop"]):
            return
        stop = random.choice(stops)
        market, distance = self.engine.markets[stop.symbol], stop.trigger_price - self.sim.price(stop.symbol)
        edit = random.choice(
            [
                {"quantity": stop.quantity / 5 // market.step * market.step},
                {"trigger_price": (stop.trigger_price + 5 * distance).quantize(market.tick)},
                {"trigger_price": (stop.trigger_price - distance / 2).quantize(market.tick)},
            ]
        )
        with suppress(Refused):
            edited = self.engine.amend(stop.account, stop.client_id, **edit)
            self.sim.note(f"the owner edits {stop.client_id}: {edit}")
            facts.edits[stop.id] = Edit(now, stop, edited)
            facts.tampered.append((now, stop))
