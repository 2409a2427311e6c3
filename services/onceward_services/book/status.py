"""An account's state in a word, for `status` and for metrics alike."""

import shlex
from collections.abc import Iterable, Iterator
from enum import StrEnum

from onceward_schemas.control import Ban
from onceward_schemas.event import AlertCode
from onceward_schemas.message import Part
from onceward_schemas.result import Reason
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order
from onceward_services.book.model.state import Book

TAKES_OUT = (AlertCode.NO_KEY, AlertCode.INTERNAL_ERROR)


class AccountState(StrEnum):
    """The most pressing first."""

    NO_OWNER = "no_owner"
    MANAGE_ONLY = "manage_only"
    HALTED = "halted"
    UNREACHABLE = "unreachable"
    RESYNCING = "resyncing"
    TRADING = "trading"


RESTRICTIONS = (AccountState.MANAGE_ONLY, AccountState.HALTED)


class Condition(Part):
    """One reason why an account does not trade. It can have several, and none hides another."""

    state: AccountState
    detail: str
    remedy: str | None = None
    """The command that ends it, where one does."""


UNOWNED = Condition(
    state=AccountState.NO_OWNER,
    detail="Nothing is traded, and no stop is placed or repaired.",
    remedy="onceward run placement",
)
UNWATCHED = Condition(
    state=AccountState.UNREACHABLE, detail="No reconciler is running.", remedy="onceward run reconciler"
)
RESYNCING = Condition(state=AccountState.RESYNCING, detail="Entries wait until the reconciler has read the account.")


def resume_command(account: str) -> str:
    return f"onceward resume --account {shlex.quote(account)}"


def doubted_orders(lot: Lot) -> list[Order]:
    """The entries and closes that may have traded without our knowing."""
    return [order for order in lot.orders() if lot.awaits_word_on(order)]


def state_of(conditions: Iterable[Condition]) -> AccountState:
    return next((each.state for each in conditions), AccountState.TRADING)


def conditions_of(
    book: Book, *, has_owner: bool = True, has_reconciler: bool = True, ban: Ban | None = None
) -> Iterator[Condition]:
    """A restriction comes first, since it outlasts the others."""
    if restriction := book.restriction:
        state = AccountState(restriction.reason.value)
        yield Condition(state=state, detail=restriction.detail, remedy=resume_command(book.account))
    obstacles = [] if has_owner else [UNOWNED]
    if cause := _why_unreachable(book, ban):
        obstacles.append(Condition(state=AccountState.UNREACHABLE, detail=cause))
    # Only an owner can record that the reconciler is back.
    if not has_reconciler or (has_owner and book.is_out_for(Reason.NO_RECONCILER)):
        obstacles.append(UNWATCHED)
    yield from obstacles or ([] if book.synced else [RESYNCING])


def _why_unreachable(book: Book, ban: Ban | None) -> str | None:
    if out := next((alert for alert in book.alerts.values() if alert.code in TAKES_OUT), None):
        return out.detail
    if ban:
        return f"The venue has told us to stop sending. {ban.cause}"
    if book.outage and book.has_a_lasting_outage and not book.is_out_for(Reason.NO_RECONCILER):
        return book.outage.detail
    return None
