"""A deployment on virtual time with the default policy. A test acts on it, lets time pass, and reads the ledger."""

from contextlib import ExitStack
from decimal import Decimal

from onceward_infra.log import Outgoing
from onceward_schemas.message import to_json
from onceward_schemas.parsing import signal_from
from onceward_schemas.policy import Policy
from onceward_schemas.result import Result
from onceward_schemas.topics import Topic
from onceward_services.gateway.tradingview import signal_fields
from onceward_services.paper.commands import ManualOrder
from tests.simulation.kafka import values
from tests.simulation.sockets import on_virtual_time
from tests.simulation.stage import events, send, unwind
from tests.simulation.world import Simulation

POLICY = Policy()
SYMBOL = "SOLUSDT"
URL = "http://127.0.0.1:1"
USDM, BYBIT, OKX, SPOT, OANDA = "binanceusdm", "bybit", "okx", "binance", "oanda"
PERPETUALS = (USDM, BYBIT, OKX)
SWEEP_S = POLICY.sweep_every_s + 5
"""A sweep has come, and what it found has been dealt with."""
SETTLED_S = POLICY.send_window_s + POLICY.absent_after_s + SWEEP_S
"""Any order that was unknown has been found, or judged absent."""
MARKETS_S = 330
"""By then the list of markets has been read again."""
SEED_BY_PARTITIONS = {1: 1, 2: 5}


class Scene:
    """Unless a test says otherwise: the account "a" in one-way mode, SOL at 100, and "long 1, stop 95"."""

    def __init__(self, venue=USDM, *, accounts=("a",), partitions=1, hedge=False, early_stops=True):
        self.sim = Simulation(SEED_BY_PARTITIONS[partitions], venue)
        assert self.sim.cluster.partitions == partitions
        self._exits = ExitStack()
        self.engine, self.faults, self.hedge = self.sim.venue.engine, self.sim.venue.faults, hedge
        for name in accounts:
            self.engine.set_account(name, hedge=hedge, kind=self.sim.profile.kind)
            if not early_stops:
                self.engine.set_account(name, early_stops=False)
        self.configure(*(self.sim.profile.account(name, URL, groups=("all",), policy=POLICY) for name in accounts))

    def configure(self, *accounts):
        """For the services that start from now on."""
        settings = self.sim.settings.model_copy(update={"accounts": {account.name: account for account in accounts}})
        self.sim.settings = self.sim.streams.settings = settings

    def with_policy(self, **changes):
        policy = POLICY.model_copy(update=changes)
        self.configure(*(each.model_copy(update={"policy": policy}) for each in self.sim.settings.accounts.values()))
        return self

    def with_streams(self):
        self.sim.has_sockets = True
        self._exits.enter_context(on_virtual_time(self.sim.scheduler))
        return self

    def end(self):
        unwind(self.sim)
        self._exits.close()

    # Time

    @property
    def now_ms(self):
        return self.sim.scheduler.wall_ms()

    @property
    def second(self):
        """The present time, in whole seconds."""
        return self.now_ms // 1000 * 1000

    def wait(self, seconds):
        over = []
        self.sim.world.call_later(seconds, over.append, True)
        self.sim.scheduler.run(lambda: over)
        assert [*self.sim.crashes, *self.sim.scheduler.errors] == []

    def wait_until(self, holds, within_s):
        for _ in range(round(within_s * 10)):
            if holds():
                return
            self.wait(0.1)
        assert holds(), f"not within {within_s} s"

    # The services

    def start(self, *kinds):
        for kind in kinds or ("placement", "reconciler"):
            self.sim.start(kind)
        self.wait(5)
        return self

    def running(self):
        return self.sim.running("placement") + self.sim.running("reconciler")

    def kill(self, *services):
        for service in services or self.running():
            service.process.dead = True
            self.sim.cluster.watch(service.group)

    def shut_down(self, *services):
        services = services or self.running()
        for service in services:
            service.process.call_soon(service.stop.set)
        self.wait_until(lambda: all(service.process.dead for service in services), 20)

    def go_down(self, how):
        {"killed": self.kill, "shut down": self.shut_down}[how]()

    def reload(self):
        for service in self.running():
            service.process.call_soon(service.instance.reconfigure, self.sim.settings)

    # The sender and the operator

    def open(self, signal_id="s1", **changes):
        send(self.sim, signal_id, **changes)

    def close(self, signal_id="close", **changes):
        self._follow_up("close", signal_id, changes)

    def cancel(self, signal_id="cancel", **changes):
        self._follow_up("cancel", signal_id, changes)

    def move_target(self, to, signal_id="move", **changes):
        self._follow_up("move_target", signal_id, changes | {"take_profit": to})

    def move_stop(self, to, signal_id="move", **changes):
        self._follow_up("move_stop", signal_id, changes | {"stop_loss": str(to)})

    def _follow_up(self, action, signal_id, changes):
        send(self.sim, signal_id, **{"action": action, "amount": None, "stop_loss": None} | changes)

    def alert(self, before, after, created_at, source="tv", **changes):
        """A TradingView strategy's, as the gateway publishes it. Returns its id."""
        alert = {"created_at": created_at, "account": "a", "symbol": SYMBOL, "stop_loss": "5%"}
        for name, position in (("prev_market_position", Decimal(before)), ("market_position", Decimal(after))):
            alert |= {name: "long" if position > 0 else "short" if position else "flat", f"{name}_size": abs(position)}
        fields = signal_fields(source, alert | changes)
        self.sim.cluster.write(Topic.SIGNALS, 0, [Outgoing(to_json(fields), source=source)])
        return signal_from(fields).id

    def hold(self, signal_id="s1", **changes):
        """Opens a lot, and waits for its stop and targets."""
        self.open(signal_id, **changes)
        self.wait(3)
        assert self.outcome(signal_id) == ("protected", None)

    def rest(self, signal_id="s1", **changes):
        """Leaves a limit entry resting at 98."""
        self.open(signal_id, **{"price": "98"} | changes)
        self.wait(3)
        assert self.outcome(signal_id, changes.get("account", "a")) == ("resting", None)

    def command(self, verb, **fields):
        self.sim.command(verb, **fields)

    def write(self, topic, value):
        """A record that is not onceward's. Returns its offset."""
        return self.sim.cluster.write(topic, 0, [Outgoing(value)])[0]

    def book(self, account="a"):
        [placement] = self.sim.running("placement")
        return placement.instance.workers[self.sim.settings.partition_of(account)].book(account)

    # The market and the account's owner

    def set_price(self, price, symbol=SYMBOL):
        self.engine.set_price(symbol, Decimal(str(price)))

    def owner_trades(self, side, quantity, account="a", **terms):
        if self.hedge:
            terms.setdefault("position_side", "long" if side == "buy" else "short")
        order = ManualOrder(account=account, side=side, quantity=quantity, **{"symbol": SYMBOL} | terms)
        return self.engine.place(account, order.requested())

    # What the venue saw

    def ledger(self, account="a"):
        return self.sim.venue.account_ledger(account)

    def position(self, account="a", symbol=SYMBOL):
        return self.ledger(account).position(symbol)

    def stops(self, account="a"):
        """The size and trigger of each that stands."""
        return sorted((stop.quantity, stop.trigger_price) for stop in self.ledger(account).open_stops())

    def targets(self, account="a"):
        return sorted((each.quantity, each.trigger_price or each.price) for each in self.ledger(account).open_targets())

    def open_orders(self, account="a"):
        return sorted(order.kind for order in self.ledger(account).open_orders() if order.origin != "manual")

    def writes(self, account="a"):
        return [request.operation for request in self.ledger(account).requests if request.method != "GET"]

    def bare_s(self, account="a"):
        """The longest that the account's position has been larger than its stops."""
        return max((span.seconds for span in self.ledger(account).bare_spans()), default=0)

    # What was published

    def results(self, signal_id="s1", account="a"):
        results = (Result.decode(record.value) for record in values(self.sim.cluster, Topic.RESULTS))
        own = (result for result in results if (result.signal_id, result.account) == (signal_id, account))
        return sorted(own, key=lambda result: result.version)

    def result(self, signal_id="s1", account="a"):
        return self.results(signal_id, account)[-1]

    def detail(self, signal_id="s1"):
        return self.result(signal_id).detail

    def outcome(self, signal_id="s1", account="a"):
        return self.outcomes().get((account, signal_id))

    def outcomes(self):
        """Of every signal, by account and id."""
        results = (Result.decode(record.value) for record in values(self.sim.cluster, Topic.RESULTS))
        in_order = sorted(results, key=lambda result: result.version)
        return {(result.account, result.signal_id): (result.status, result.reason) for result in in_order}

    def alerts(self):
        """The text of each alert that is firing, by its code."""
        latest = {(alert.code, alert.subject): alert for alert in events(self.sim, "alert")}
        return {alert.code: alert.detail for alert in latest.values() if alert.firing}

    def alerts_ever(self):
        """But for the clock's: the simulation sets each machine's a few seconds wrong."""
        return {alert.code for alert in events(self.sim, "alert")} - {"clock_skew"}
