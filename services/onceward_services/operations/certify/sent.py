"""One order of the run's, and what is known of it."""

import asyncio
import re
from dataclasses import dataclass
from decimal import Decimal

from onceward_schemas.event import Ack, Intent, Leg, Reject, Terms, Unknown
from onceward_schemas.message import Millis
from onceward_schemas.units import Unit
from onceward_schemas.venue import OrderReport
from onceward_services.venues.adapter import Outcome, buys

OVER = ("filled", "ended")
DUPLICATE = re.compile(r"duplicat|already exist|repeat", re.IGNORECASE)
"""The adapters call this reply unknown, like a server's error. Only the venue's words tell the two apart."""


@dataclass(slots=True, eq=False)
class Sent:
    intent: Intent
    terms: Terms
    entry: Intent
    """Of its lot."""
    at: Millis
    carrier: "Sent | None" = None
    """The order in whose request it travelled: an attached stop's entry, or a target's stop."""
    writing: asyncio.Task[None] | None = None
    outcome: Outcome | None = None
    report: OrderReport | None = None
    listed_at: Millis | None = None
    """When the list of open orders last showed it."""
    is_absent: bool = False
    """The venue has been read for long enough to say that it does not stand, and will not."""

    def __str__(self) -> str:
        return f"the {self.intent.leg} {self.id} for {Unit.of(self.terms.market).size(self.intent.quantity)}"

    @property
    def id(self) -> str:
        return self.intent.client_id

    @property
    def venue_id(self) -> str | None:
        return self.report.venue_id or None if self.report else None

    @property
    def is_conditional(self) -> bool:
        return self.intent.leg in (Leg.STOP, Leg.TARGET)

    @property
    def is_unanswered_retry(self) -> bool:
        """What a read shows under its id may be the first try."""
        return self.intent.again and self.report is None

    @property
    def is_duplicate(self) -> bool:
        """A second try that the venue has turned away for its id."""
        outcome = self.outcome
        return self.intent.again and isinstance(outcome, Reject | Unknown) and bool(DUPLICATE.search(outcome.detail))

    @property
    def rests(self) -> bool:
        return self.intent.price is not None

    @property
    def filled(self) -> Decimal:
        return self.report.filled if self.report else Decimal(0)

    @property
    def bought(self) -> Decimal:
        """Negative for a sale, and net of a fee in the base asset."""
        fee = self.report.base_fee if self.report else 0
        return self.filled - fee if buys(self.intent) else -self.filled

    @property
    def is_over(self) -> bool:
        if self.report and self.report.state in OVER:
            return True
        if self.carrier and not self.report and self.carrier.came_to_nothing:
            return True
        return self.is_absent or self.is_duplicate or isinstance(self.outcome, Reject)

    @property
    def came_to_nothing(self) -> bool:
        """So nothing that travelled with it exists either."""
        is_unfilled_entry = self.intent.leg is Leg.ENTRY and not self.filled
        return self.is_over and (is_unfilled_entry or self.report is None)

    def answer(self, outcome: Outcome) -> None:
        self.outcome = outcome
        if isinstance(outcome, Ack):
            self.learn(outcome.report)

    def learn(self, report: OrderReport) -> None:
        """Reads lag, so a report never takes an order back to an earlier state."""
        if self.report is None or _progress(report) >= _progress(self.report):
            self.report, self.is_absent = report, False


def _progress(report: OrderReport) -> tuple[Decimal, bool]:
    return report.filled, report.state in OVER
