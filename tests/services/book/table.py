"""A book with a standing clock and fixed readings. The price is 100, and the signal "long 1, stop 95"."""

from decimal import Decimal

from onceward_schemas.event import Ack, Found, Home, Intent, Leg, Synced
from onceward_schemas.parsing import signal_from
from onceward_schemas.policy import Policy
from onceward_schemas.routing import JudgedSignal, Routed
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Market, OrderReport, Traits
from onceward_services.book.decide.context import PositionCheck
from onceward_services.book.decide.plan import make_plan
from onceward_services.book.decide.receive import receive
from onceward_services.book.fold.apply import apply
from onceward_services.book.model.markets import Markets
from onceward_services.book.model.state import Book
from onceward_services.book.results import result_of

NOON = 1_800_014_400_000


def market(symbol, **filters):
    quote, _, settle = symbol.split("/")[1].partition(":")
    usual = {"step": "0.01", "tick": "0.01", "min_notional": 5}
    return Market(
        key=symbol_key(symbol), symbol=symbol, id=symbol, quote=quote, settle=settle or None, **usual | filters
    )


MARKETS = Markets(
    [
        market("SOL/USDT:USDT", max_quantity=10_000, min_price=60, max_price=200),
        market("FINE/USDT:USDT", step="0.001"),
        market("TEN/USDT:USDT", step=1, contract_size=10),
        market("SOL/USD:SOL", step=1, contract_size=10, inverse=True),
        market("ETH/SOL:SOL"),
        market("OLD/USDT:USDT", active=False),
        market("TWO/USDT:USDT"),
        market("TWO/USDT"),
    ],
    read_at=2 * NOON,
)


class Table:
    """Its own `PlanContext`. Signals and the venue's replies go in, and intents and results come out."""

    prefix, markets, has_reconciler, banned_until, clock_skew_ms = "test", MARKETS, True, 0, 0
    traits, turn_since, has_budget = Traits(), 0, True
    home, finds_lots_here, broker_behind_ms = Home(endpoint="table", key=""), None, 0
    takes_entries, closing_down, can_poll_another = True, False, True
    has_key, key_fault, sets_margin, is_setting_margin = True, None, False, False
    overdue_sweep = stream = None
    is_entry_queued = False

    def __init__(self, **policy):
        self.policy, self.now, self.book, self.intents = Policy(**policy), NOON, Book("main"), []
        self.readings, self.at_rest = self, {}
        self.record(Synced(hedged=False))

    def turn(self, lot):
        return self.turn_since

    def margin_check(self, signal_id):
        return None

    def is_price_ageing(self, symbol):
        return False

    def affords(self, priority, planned):
        return self.has_budget

    def price(self, symbol):
        return Decimal(100)

    def price_since(self, symbol, since):
        return self.price(symbol)

    def equity(self, symbol):
        return Decimal(20_000)

    def position_check(self, symbol):
        return PositionCheck(self.book.expected(symbol), self.now, self.book.version)

    def isolated_leverage(self, symbol):
        return Decimal(0)

    def record(self, *events):
        """Apply these, and then whatever is planned, until nothing more is."""
        for _ in range(20):
            for event in events:
                apply(self.book, event, self.now)
            self.intents += [event for event in events if isinstance(event, Intent)]
            plan = make_plan(self.book, self)
            if not all(turn.is_wanted for turn in plan.turns):
                self.turn_since = None
            if not (events := plan.events):
                return
        raise AssertionError(f"The plan never comes to rest: {events}")

    def send(self, overtook=False, **changes):
        """Returns the signal's id. A field set to None is left out."""
        number = len(self.book.signals)
        fields = {"id": f"s{number}", "created_at": self.now, "account": "main", "symbol": "SOLUSDT", "side": "long"}
        if "action" not in changes:
            fields |= {"amount": "1", "stop_loss": "95", "allow_repeat": True}
        signal = signal_from({name: value for name, value in (fields | changes).items() if value is not None})
        place = {"appended_at": self.now, "partition": 0, "offset": number}
        routed = Routed(account="main", signal=signal, symbol_key=symbol_key(signal.symbol), digest=signal.id, **place)
        self.record(*receive(self.book, JudgedSignal(routed=routed), self.policy, None, overtook=overtook))
        return signal.id

    def open(self, price=100, **changes):
        """An entry that fills at this price, and whose stop and targets are confirmed."""
        signal_id = self.send(**changes)
        self.fill(self.sent(Leg.ENTRY)[-1], price)
        self.confirm()
        return signal_id

    def fill(self, intent, price=100):
        self.record(Ack(report=_report(intent, "filled", filled=intent.quantity, average_price=price)))

    def confirm(self):
        """The venue has every order that waits for a price."""
        waiting = [intent for intent in self.intents if intent.price]
        self.record(*(Found(report=_report(intent, "open"), asked_at=self.now) for intent in waiting))

    def sent(self, leg):
        return [intent for intent in self.intents if intent.leg is leg]

    def outcome(self, signal_id):
        result = result_of(self.book, self.book.signals[signal_id])
        return result and (result.status, result.reason)


def _report(intent, state, **fill):
    return OrderReport(client_id=intent.client_id, venue_id=intent.client_id, state=state, **fill)
