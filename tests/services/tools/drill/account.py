"""One account of a drill, whose ledger the paper venue's own engine writes."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

from onceward_schemas.parsing import signal_from
from onceward_schemas.policy import Policy
from onceward_schemas.result import Result
from onceward_services.paper.records import OrderRequest
from onceward_services.paper.requests import RequestRecord
from onceward_services.paper.venue import PaperVenue
from onceward_services.tools.drill.evidence import Case, Downtime, SignalHistory
from onceward_services.tools.drill.operator import never_placed
from onceward_services.tools.drill.verdict import judge

SYMBOL, STOP = "ETHUSDT", Decimal(2900)


class Account:
    def __init__(self):
        self.now_ms = 1_800_000_000_000
        self.venue = PaperVenue(now_ms=lambda: self.now_ms)
        self.stories, self.downtime, self.requests, self.labels = [], [], [], {}
        self.ticks = []

    def wait(self, seconds):
        self.now_ms += round(seconds * 1000)

    def signal(self, id, **fields):
        common = {"id": id, "created_at": self.now_ms, "account": "ann", "symbol": SYMBOL, "side": "long"}
        self.stories.append(SignalHistory(signal_from(common | fields), self.now_ms))
        return self.stories[-1]

    def answer(self, story, status, **fields):
        known = {"signal_id": story.signal.id, "account": "ann", "version": len(story.results) + 1}
        story.results.append(
            Result(**known | fields, status=status, at=datetime.fromtimestamp(self.now_ms / 1000, UTC))
        )

    def buy(self, amount, **terms):
        return self.venue.engine.place(
            "ann", OrderRequest(symbol=SYMBOL, side="buy", quantity=Decimal(amount), **terms)
        )

    def sell(self, amount, **terms):
        requested = OrderRequest(symbol=SYMBOL, side="sell", quantity=Decimal(amount), **terms)
        requested = replace(requested, reduce_only=not self.case().is_spot)
        return self.venue.engine.place("ann", requested)

    def stop(self, amount, **terms):
        return self.sell(amount, kind="stop", trigger_price=STOP, **terms)

    def by_hand(self, side, amount, **terms):
        requested = OrderRequest(symbol=SYMBOL, side=side, quantity=Decimal(amount), origin="manual", **terms)
        return self.venue.engine.place("ann", requested)

    def trade(self, id, amount, *, bare_s=0.1, **fields):
        """An open, handled as promised."""
        story = self.signal(id, amount=amount, **fields)
        self.buy(amount, client_id=f"entry-{id}")
        self.wait(bare_s)
        self.stop(amount)
        self.answer(story, "protected", **self.lot(story))
        return story

    def lot(self, story, **changes):
        amount = story.signal.amount
        fill = {"filled": amount, "average_price": 3000, "client_order_id": f"entry-{story.signal.id}"}
        return fill | {"remaining": amount, "stop_price": STOP} | changes

    def close(self, story):
        amount, close = story.signal.amount, self.signal(f"close-{story.signal.id}", action="close")
        self.sell(amount)
        self.venue.engine.end(self.case().ours.open_stops()[0])
        self.answer(story, "closed", **self.lot(story, remaining=0, stop_price=None), reason="signal")
        self.answer(close, "closed", reason="signal", filled=amount)

    def lose(self, operation, symbol=SYMBOL, client_id="lost", **params):
        call = {"operation": operation, "method": "POST", "path": "/order", "params": params, "symbol": symbol}
        who = {"number": 1, "address": "127.0.0.1", "account": "ann", "client_id": client_id}
        self.requests.append(RequestRecord(**call, **who, arrived_ms=self.now_ms, fault="lost request"))

    def on(self, kind, **settings):
        self.venue.engine.set_account("ann", kind=kind, **settings)

    def to_resolve(self, *, healed):
        return [story.signal.id for story in never_placed(self.case(), healed=healed)]

    def down(self, after_s, seconds, account=None):
        since = self.now_ms + after_s * 1000
        self.downtime.append(Downtime("kafka", since, since + seconds * 1000, account))

    def case(self):
        ledger = self.venue.account_ledger("ann")
        ledger.requests.extend(self.requests)
        return Case(ledger, self.stories, Policy(), self.downtime, self.labels, {SYMBOL: self.ticks})

    def verdict(self):
        return judge([self.case()])

    def broken(self):
        verdict = self.verdict()
        names = {name for name, breaches in verdict.breaches.items() if breaches}
        assert verdict.clean == (not names)
        return names
