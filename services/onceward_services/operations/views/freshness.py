"""How old an account's figures are, and whether they can be taken as current."""

from collections.abc import Sequence
from typing import NamedTuple

from onceward_schemas.event import AlertCode
from onceward_schemas.message import Millis
from onceward_services.book.model.state import Book
from onceward_services.book.status import AccountState, Condition
from onceward_services.operations.views.signs import SweepReport

OVERDUE_MS = 15_000
"""Past a sweep's time. It allows for the sweep itself, and for the five seconds between the reconciler's reports."""

DOUBTS = {
    AccountState.NO_OWNER: "No placement takes in what happens at the venue.",
    AccountState.UNREACHABLE: "The venue is not being read.",
    AccountState.RESYNCING: "The venue has yet to be read again.",
}


class Freshness(NamedTuple):
    read_at: Millis | None = None
    """The book has nothing of a later sweep. None: it is not known when the last was."""
    doubt: str | None = None
    """Why the figures may be out of date."""
    is_overdue: bool = False


NOT_KNOWN = Freshness()


def freshness_of(
    book: Book, conditions: Sequence[Condition], report: SweepReport | None, unowned_since: Millis | None, now: Millis
) -> Freshness:
    doubt = next((DOUBTS[each.state] for each in conditions if each.state in DOUBTS), None)
    if any(alert.code is AlertCode.WRONG_ACCOUNT for alert in book.alerts.values()):
        doubt = doubt or "Its lots are not in the account that is being read."
    is_overdue = report is not None and now > report.at - report.sweep.late_ms + OVERDUE_MS
    if report and is_overdue:
        is_stretched = report.sweep.queued_ms > report.sweep.late_ms / 2 > 0
        doubt = doubt or ("Its sweep waits for the venue's rate budget." if is_stretched else "Its sweep is overdue.")
    return Freshness(min(filter(None, [_swept_at(book, report), unowned_since]), default=None), doubt, is_overdue)


def _swept_at(book: Book, report: SweepReport | None) -> Millis | None:
    """A reconciler knows only of its own sweeps. In an outage, any other's was before that began."""
    if report and report.sweep.age_ms is not None:
        return report.at - report.sweep.age_ms
    return book.outage.since if book.outage and not book.synced else None
