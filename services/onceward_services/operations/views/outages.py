"""Outage reports. Each account has its own; those with one cause that overlap in time are one outage."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from onceward_infra.settings import Settings
from onceward_schemas.event import OutageReport
from onceward_schemas.message import Millis, Part
from onceward_schemas.result import Reason
from onceward_services.book.model.state import Outage
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.account import moment, seconds
from onceward_services.operations.views.repairs import RepairView, repair_views
from onceward_services.operations.views.services import is_live

OURS = (Reason.OWNER_CHANGED, Reason.NO_RECONCILER)
"""These strike accounts whatever their venue."""


class AccountOutage(Part):
    account: str
    since: datetime
    until: datetime | None
    differences: tuple[str, ...]
    repairs: tuple[RepairView, ...]
    """Every order and cancel, the oldest first."""
    orders: tuple[RepairView, ...]
    """The same, without the cancels."""
    cancels: tuple[str, ...]
    """The client ids alone."""
    manage_only: bool


class OutageView(Part):
    cause: Reason
    detail: str
    endpoint: str | None
    """Null in an outage of ours."""
    since: datetime
    until: datetime | None
    """Null while it goes on for any account."""
    length_s: float
    accounts: tuple[AccountOutage, ...]


class OutagePeriod(NamedTuple):
    """One account's outage: reported, or still in its book."""

    account: str
    outage: OutageReport | Outage


def ongoing(settings: Settings, folds: Mapping[int, Fold], now: Millis) -> Iterator[OutagePeriod]:
    """Also the outage that nobody is there to record."""
    for fold in folds.values():
        for book in fold.books.values():
            if book.account not in settings.accounts:
                continue
            if book.outage:
                yield OutagePeriod(book.account, book.outage)
            elif fold.heard_at and not is_live(fold, now):
                detail = "Placement is shut down." if fold.left_cleanly else "Placement has gone silent."
                yield OutagePeriod(book.account, Outage(Reason.OWNER_CHANGED, detail, fold.heard_at))


def outage_views(settings: Settings, spells: Iterable[OutagePeriod], now: Millis) -> list[OutageView]:
    """The oldest first."""
    groups: list[tuple[str | None, dict[str, OutagePeriod]]] = []
    latest: dict[tuple[Reason, str | None], tuple[dict[str, OutagePeriod], Millis]] = {}
    for spell in sorted(spells, key=lambda spell: spell.outage.since):
        outage, account = spell.outage, settings.accounts.get(spell.account)
        endpoint = account.endpoint if account and outage.cause not in OURS else None
        group, until = latest.get((outage.cause, endpoint), ({}, -1))
        if outage.since > until or spell.account in group:
            group, until = {}, 0
            groups.append((endpoint, group))
        group[spell.account] = spell
        latest[outage.cause, endpoint] = group, max(until, outage.until or now)
    return [_view(endpoint, list(group.values()), now) for endpoint, group in groups]


def _view(endpoint: str | None, spells: list[OutagePeriod], now: Millis) -> OutageView:
    first, ends = spells[0].outage, [spell.outage.until for spell in spells]
    until = max(end or now for end in ends)
    return OutageView(
        cause=first.cause,
        detail=first.detail,
        endpoint=endpoint,
        since=moment(first.since),
        until=moment(until) if all(ends) else None,
        length_s=seconds(first.since, until),
        accounts=tuple(_of_account(*spell) for spell in sorted(spells, key=lambda spell: spell.account)),
    )


def _of_account(account: str, outage: OutageReport | Outage) -> AccountOutage:
    repairs = repair_views(outage)
    return AccountOutage(
        account=account,
        since=moment(outage.since),
        until=moment(outage.until) if outage.until else None,
        differences=tuple(outage.differences),
        repairs=repairs,
        orders=tuple(repair for repair in repairs if not repair.is_cancel),
        cancels=tuple(outage.cancels),
        manage_only=outage.manage_only,
    )
