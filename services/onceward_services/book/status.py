"""An account's state in a word, for `status` and for metrics alike."""

import shlex
from enum import StrEnum

from onceward_schemas.control import Ban
from onceward_schemas.event import AlertCode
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


def resume_command(account: str) -> str:
    return f"onceward resume --account {shlex.quote(account)}"


def doubted_orders(lot: Lot) -> list[Order]:
    """The entries and closes that may have traded without our knowing."""
    return [order for order in lot.orders() if lot.awaits_word_on(order)]


def state_of(book: Book, stale: bool = False, ban: Ban | None = None) -> tuple[AccountState, str | None, str | None]:
    if restriction := book.restriction:
        return AccountState(restriction.reason.value), restriction.detail, resume_command(book.account)
    if stale:
        return AccountState.NO_OWNER, "Nothing is traded, and no stop is placed or repaired.", "onceward up"
    if out := next((alert for alert in book.alerts.values() if alert.code in TAKES_OUT), None):
        return AccountState.UNREACHABLE, out.detail, None
    if ban:
        return AccountState.UNREACHABLE, f"The venue has told us to stop sending. {ban.cause}", None
    if book.synced:
        return AccountState.TRADING, None, None
    if not book.outage or book.outage.cause is Reason.OWNER_CHANGED:
        return AccountState.RESYNCING, "Entries wait until the reconciler has read the account.", None
    remedy = "onceward run reconciler" if book.outage.cause is Reason.NO_RECONCILER else None
    return AccountState.UNREACHABLE, book.outage.detail, remedy
