"""All that the rules may know about one account."""

from functools import cached_property

from onceward_services.paper.messages import Read
from tests.simulation.verdict import holdings
from tests.simulation.verdict.lots import sort_into_lots
from tests.simulation.verdict.signals import (
    are_apart,
    ends_lots,
    is_cancel,
    is_open,
    is_target_move,
    may_reach,
    must_reach,
)
from tests.simulation.verdict.spans import during, longest_gap, overlaps
from tests.simulation.world import POLICY

TRAVEL_MS = 250
"""A few round trips to the venue and to Kafka."""
RETRY_MS = 1_000
REACT_MS = 1_500
"""From a read that shows a change, through the snapshot that explains it, to the cancel that it calls for."""
SWEEP_MS = POLICY.sweep_every_s * 1000
TIMEOUT_MS = POLICY.request_timeout_s * 1000
ABSENT_MS = (POLICY.send_window_s + POLICY.absent_after_s) * 1000 + 2_000
"""From an order's intent to the snapshot that may call it absent."""


class History:
    def __init__(self, sim, published, name, ledger):
        self.sim, self.facts, self.published, self.name = sim, sim.facts, published, name
        self.traits, self.markets = sim.traits, sim.venue.engine.markets
        self.ledger, self._public_requests = ledger.accounts[name], ledger.public_requests
        self.now, self.is_isolated = self.ledger.read_ms, sim.venue.engine.account(name).profile.isolated
        groups = sim.settings.accounts[name].groups
        self.signals = [s for s in sim.facts.signals.values() if s.get("account") == name or s.get("group") in groups]
        self.lots = sort_into_lots(self.ledger, filter(is_open, self.signals), published)

    # What was asked, and what was answered

    def posted(self, signal):
        return self.facts.posts[signal["id"]][0]

    def results(self, signal):
        return self.published.results[self.name, signal["id"]]

    def result(self, signal, by=None):
        """The highest version, of all or of those published by some time."""
        told = (result for at, result in self.results(signal) if by is None or at <= by)
        return max(told, key=lambda result: result.version, default=None)

    def told_remaining(self, lot, by):
        result = self.result(lot.signal, by)
        return result.remaining or 0 if result and result.filled else 0

    def was_unsettled(self, lot, by):
        """It was open, or its entry could still fill, as far as the results had told."""
        result = self.result(lot.signal, by)
        return not result or result.status in ("unknown", "resting", "filled", "protected")

    def commands(self, *verbs):
        return [command for command in self.facts.commands if command.verb in verbs and self._is_named(command)]

    def _is_named(self, command):
        return command.account in (None, self.name)

    def alerts(self, code):
        return self.published.alerts[self.name, code]

    def enders(self, lot):
        """The full closes and reversals that may have ended it."""
        signals = (signal for signal in self.signals if ends_lots(signal) and may_reach(signal, lot.signal))
        return [signal for signal in signals if not self.does_nothing(signal)]

    def cancels(self, lot):
        return [signal for signal in self.signals if is_cancel(signal) and may_reach(signal, lot.signal)]

    def target_moves(self, lot):
        return [signal for signal in self.signals if is_target_move(signal) and may_reach(signal, lot.signal)]

    def was_there_for(self, lot, move, at):
        """Known to be open before the move, still held at its result, and not on its way out."""
        known = must_reach(move, lot.signal) and self.told_remaining(lot, self.posted(move) - TRAVEL_MS)
        leaving = self.was_told_to_end(lot, at) or any(label.leg == "close" for label in lot.labels)
        leaving = leaving or self.published.given_up_at.get((self.name, lot.id), at + 1) <= at
        return known and not leaving and self.sellable(lot, self.at(at).surely_left(lot))

    def does_nothing(self, signal):
        """A duplicate, unless it is an open and only one of the two names a strategy: then it still reverses."""
        detail = next((result.detail for _, result in self.results(signal) if result.status == "duplicate"), None)
        if detail is None:
            return False
        first = next(each for each in self.facts.signals.values() if f"signal {each['id']} " in detail)
        return not is_open(signal) or first.get("strategy") == signal.get("strategy")

    def was_told_to_end(self, lot, by):
        flattened = any(command.at <= by for command in self.commands("flatten"))
        return flattened or any(self.posted(signal) <= by for signal in self.enders(lot))

    # What was held

    @cached_property
    def moments(self):
        return holdings.replay(self.ledger, self.lots, self.results, self.markets)

    def between(self, start, end):
        return during([(moment.at, moment) for moment in self.moments], start, end)

    def at(self, time):
        return self.between(time, time)[-1]

    def owner_held(self, position, start, end):
        return any(moment.owners(position) for moment in self.between(start, end))

    def others_held(self, lot, position, start, end):
        """Another strategy had a lot there, or an entry that might become one."""
        others = (
            each for each in self.lots.values() if each.position == position and are_apart(each.signal, lot.signal)
        )
        return any(each.labels and each.labels[0].at <= end and self.was_unsettled(each, start) for each in others)

    def foreign_held(self, lot, start, end):
        """To a lot, another strategy's are as foreign as the owner's position."""
        return self.owner_held(lot.position, start, end) or self.others_held(lot, lot.position, start, end)

    def edits(self, lot):
        return [self.facts.edits[stop.id] for stop in lot.stops if stop.id in self.facts.edits]

    def prices(self, symbol, start, end):
        return during(self.facts.prices[symbol], start, end)

    def sellable(self, lot, quantity):
        """Without what is too small for any order, which on spot goes by its worth at about the stop's price."""
        market = self.markets[lot.signal["symbol"]]
        quantity = quantity // market.step * market.step
        if self.traits.spot and lot.filled and quantity * lot.price * 9 / 10 < market.min_notional:
            return 0
        return quantity

    # What stood in the way

    @cached_property
    def outages(self):
        """When onceward could not see or act: something was down, reads lagged, or requests were turned away."""
        reads = (r for r in self._faulted if r.operation in Read.__args__)
        steps = [(at, at + RETRY_MS) for at, _ in self.facts.clock_steps]
        return self.facts.downtime + steps + [(r.arrived_ms, _given_up(r) + RETRY_MS) for r in reads]

    @cached_property
    def hindrances(self):
        """Outages, and what only delays: a write that went wrong, or a signal held up on its way."""
        writes = [r.arrived_ms for r in self._faulted if r.operation not in Read.__args__]
        # A service that stops can leave an order unknown, as a lost reply does.
        stops = [(start, start + back) for start, _ in self.facts.downtime if (back := self._set_back(start))]
        return self.outages + self.facts.delays + stops + [(at, self.absent_by(at)) for at in writes]

    def absent_by(self, intended):
        """When an order that never shows may be called absent."""
        return intended + ABSENT_MS + self._set_back(intended)

    def _set_back(self, signed):
        """A deadline is by the venue's clock. If that is set back, the venue takes the order for as much longer."""
        steps = (by_ms for at, by_ms in self.facts.clock_steps if signed - RETRY_MS <= at <= signed + ABSENT_MS)
        return sum(-by_ms for by_ms in steps if by_ms < 0)

    def lost_its_attachment(self, lot):
        return any(r.operation == "entry" and r.fault in self.facts.lost_attachments for r in lot.requests)

    def had_time_to_act(self, seen, by):
        """On what a read showed, with nothing in the way."""
        return longest_gap(seen, by, self.hindrances) > REACT_MS

    def was_hindered(self, start, end):
        return overlaps(start, end, self.hindrances)

    @cached_property
    def _faulted(self):
        return [request for request in self.ledger.requests + self._public_requests if request.fault]

    def first_read(self, operations, symbol, after):
        """When the venue had first answered such a read truly, and with everything up to take the answer."""
        for request in self.ledger.requests:
            if request.arrived_ms <= after or request.operation not in operations:
                continue
            answered = request.executed and not request.fault and request.symbol in (None, symbol)
            if answered and not overlaps(request.arrived_ms, request.arrived_ms + TRAVEL_MS, self.outages):
                return request.arrived_ms
        return self.now


def _given_up(request):
    return min(request.answered_ms or request.arrived_ms + TIMEOUT_MS, request.arrived_ms + TIMEOUT_MS)
