"""When a late sweep needs a person."""

from onceward_schemas.correction import Sweep
from onceward_schemas.message import ms
from onceward_schemas.policy import Policy
from onceward_services.book.model.state import Book

TIMEOUTS_ALLOWED = 4
"""After three the account is unreachable, which has an alert of its own."""
LONGEST_STRETCH_MS = 300_000
"""The rate budget may hold up the sweep of an account with lots for this long, which the views show meanwhile."""

UNNOTICED = "A stop that is cancelled or fires may go unnoticed."


def overdue_sweep(book: Book, sweep: Sweep, policy: Policy) -> str | None:
    """What to tell a person. It has no figure, which would be out of date while the alert stands."""
    if not book.synced:
        return None
    if sweep.late_ms - sweep.queued_ms > TIMEOUTS_ALLOWED * ms(policy.request_timeout_s):
        return f"The account's sweep is long overdue, although a reconciler is running. {UNNOTICED}"
    if sweep.late_ms > LONGEST_STRETCH_MS and any(lot.open for lot in book.lots()):
        return f"The account's sweep has waited over five minutes for the venue's rate budget. {UNNOTICED}"
    return None
