"""Judges a run from the signals, the commands, the published results and the venue's ledger.

It shares no code with the book. Of the journal it takes only the alerts, the funding, and the labels that say
whose an order is.
"""

from tests.simulation.verdict import closes, first, follow_ups, money, moves, once, opens, ours, protected, settled
from tests.simulation.verdict.history import History
from tests.simulation.verdict.published import Published


class Verdict:
    def __init__(self, sim):
        self.sim, self.published = sim, Published(sim.cluster)
        self.histories = []

    def catch_up(self):
        self.published.catch_up()
        ledger = self.sim.venue.ledger()
        self.histories = [History(self.sim, self.published, account, ledger) for account in self.sim.settings.accounts]

    def safety(self):
        """What must have held at every moment. The ledger keeps its history, so this is judged once, at the end."""
        yield from ours.strangers_left_alone(self.sim, self.published)
        for history in self.histories:
            for rules in (once, ours, first, protected, opens, closes, moves, follow_ups):
                yield from rules.always(history)

    def convergence(self):
        """What must hold once everything has healed."""
        for history in self.histories:
            if unanswered := [*settled.answered(history)]:
                yield from unanswered
                continue
            for rules in (settled, ours, closes, moves, follow_ups):
                yield from rules.in_the_end(history)

    def money(self):
        """What must hold once the account is flat, and the reads that go last have had their turn."""
        for history in self.histories:
            yield from money.in_the_end(history)

    def flatness(self):
        for history in self.histories:
            yield from settled.flat(history)
