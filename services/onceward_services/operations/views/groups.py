"""One row for each cause, however many accounts it strikes. No account is listed under another's words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onceward_schemas.event import AlertCode
from onceward_services.book.status import RESTRICTIONS, AccountState, Condition
from onceward_services.operations.views.account import AccountView

TOLD_AS_CONDITIONS = (AlertCode.HALTED, AlertCode.MANAGE_ONLY, AlertCode.UNREACHABLE, AlertCode.NO_RECONCILER)
OF_A_VENUE = (AccountState.UNREACHABLE, AccountState.MANAGE_ONLY)


class Stopped(NamedTuple):
    state: AccountState
    venue: str | None
    detail: str
    remedy: str | None
    accounts: list[str]


class Alerted(NamedTuple):
    code: AlertCode
    subject: str
    detail: str
    venue: str | None
    accounts: list[str]


class Doubted(NamedTuple):
    doubt: str
    venue: str | None
    read_s: float | None
    """The age of the oldest figures."""
    accounts: list[str]


def not_trading(accounts: Sequence[AccountView]) -> list[Stopped]:
    """The most pressing first. An account is in a row for each of its conditions."""
    groups: dict[tuple[AccountState, str | None, str], dict[str, Condition]] = defaultdict(dict)
    for account in accounts:
        for each in account.conditions:
            venue = account.venue if each.state in OF_A_VENUE else None
            # Outages differ in length from account to account, and are still one cause.
            detail = "" if each.state is AccountState.MANAGE_ONLY else each.detail
            groups[each.state, venue, detail][account.account] = each
    rows = [_stopped(venue, group, len(accounts)) for (_, venue, _), group in groups.items()]
    return sorted(rows, key=lambda row: list(AccountState).index(row.state))


def _stopped(venue: str | None, group: dict[str, Condition], total: int) -> Stopped:
    name, first = next(iter(group.items()))
    detail, remedy = first.detail, first.remedy
    if any(each.detail != detail for each in group.values()):
        detail = f"Each has its own reason. That of {name}: {detail}"
    if any(each.remedy != remedy for each in group.values()):
        remedy = "onceward resume --all" if len(group) == total else "onceward resume --account NAME"
    return Stopped(first.state, venue, detail, remedy, list(group))


def alerted(accounts: Iterable[AccountView]) -> list[Alerted]:
    groups = defaultdict(list)
    for account in accounts:
        for alert in account.alerts:
            if alert.code not in TOLD_AS_CONDITIONS:
                groups[alert.code, alert.subject, alert.detail, account.venue].append(account.account)
    return [Alerted(*cause, names) for cause, names in groups.items()]


def overdue(accounts: Iterable[AccountView]) -> list[Doubted]:
    """Those that hold lots and whose sweep is late, where no condition says why."""
    groups = defaultdict(list)
    for account in accounts:
        is_explained = any(each.state not in RESTRICTIONS for each in account.conditions)
        if account.overdue and account.doubt and account.lots and not is_explained:
            groups[account.doubt, account.venue].append(account)
    return [
        Doubted(*cause, max(filter(None, (each.read_s for each in group)), default=None), [e.account for e in group])
        for cause, group in groups.items()
    ]
