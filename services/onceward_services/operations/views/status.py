"""Every account, the bans in force, and how far all that can be trusted."""

from collections.abc import Mapping
from datetime import datetime

from onceward_infra.settings import Settings
from onceward_schemas.control import Ban, Command
from onceward_schemas.message import Millis, Part
from onceward_services.book.model.state import Book
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.account import AccountView, account_view, moment, seconds

SILENT_MS = 15_000
"""An owner writes a heartbeat at least every ten seconds."""


class PartitionView(Part):
    partition: int
    owner: str | None
    """The last instance to claim it."""
    live: bool
    silent_s: float | None
    """Since the last heartbeat. Null: there has never been one."""
    left_cleanly: bool


class BanView(Part):
    endpoint: str
    egress: str | None
    account: str | None
    cause: str
    until: datetime
    left_s: float


class PendingCommand(Part):
    """Recorded on `control`, and not yet obeyed by these accounts."""

    command: Command
    accounts: tuple[str, ...]


class RefusedConfig(Part):
    """The service runs on an older config than the file's."""

    service: str
    detail: str
    since: datetime


class StatusView(Part):
    at: datetime
    partitions: tuple[PartitionView, ...]
    bans: tuple[BanView, ...]
    refused_configs: tuple[RefusedConfig, ...]
    pending_commands: tuple[PendingCommand, ...]
    accounts: tuple[AccountView, ...]


def is_live(fold: Fold, now: Millis) -> bool:
    return fold.heard_at is not None and not fold.left_cleanly and now < fold.heard_at + SILENT_MS


def status_view(
    settings: Settings,
    folds: Mapping[int, Fold],
    control: ControlFeed,
    now: Millis,
    only: str | None = None,
) -> StatusView:
    """Of the accounts on these partitions, or of `only` one."""
    in_force = sorted((ban for ban in control.bans if ban.until > now), key=lambda ban: -ban.until)
    books = {name: book for name, book in _books(settings, folds).items() if only in (None, name)}

    def view(book: Book) -> AccountView:
        if (account := settings.accounts.get(book.account)) is None:
            detail = (
                "It has open lots and is not in this config, so they may be unattended. Put it back, or abandon it."
            )
            return account_view(book, now, stale=True).model_copy(update={"detail": detail, "remedy": None})
        ban = control.bans.on(account.endpoint, settings.instance.egress, account.name)
        ban = ban if ban and ban.until > now else None
        return account_view(book, now, stale=not is_live(folds[settings.partition_of(account.name)], now), ban=ban)

    return StatusView(
        at=moment(now),
        partitions=tuple(_partition(partition, fold, now) for partition, fold in folds.items()),
        bans=tuple(_ban(ban, now) for ban in in_force),
        refused_configs=tuple(
            RefusedConfig(service=service, detail=notice.refusal or "", since=moment(notice.at))
            for service, notice in control.refused_configs.items()
        ),
        pending_commands=_pending(settings, books, control),
        accounts=tuple(map(view, books.values())),
    )


def _books(settings: Settings, folds: Mapping[int, Fold]) -> dict[str, Book]:
    configured = {
        name: folds[at].book(name) for name in settings.accounts if (at := settings.partition_of(name)) in folds
    }
    books = (book for fold in folds.values() for book in fold.books.values())
    return configured | {book.account: book for book in books if any(lot.committed for lot in book.lots())}


def _partition(partition: int, fold: Fold, now: Millis) -> PartitionView:
    return PartitionView(
        partition=partition,
        owner=fold.owner,
        live=is_live(fold, now),
        silent_s=None if fold.heard_at is None else seconds(fold.heard_at, now),
        left_cleanly=fold.left_cleanly,
    )


def _ban(ban: Ban, now: Millis) -> BanView:
    scope = ban.model_dump(include={"endpoint", "egress", "account", "cause"})
    return BanView(**scope, until=moment(ban.until), left_s=seconds(now, ban.until))


def _pending(settings: Settings, books: Mapping[str, Book], control: ControlFeed) -> tuple[PendingCommand, ...]:
    venues = {name: settings.accounts[name].venue for name in books if name in settings.accounts}

    def late_for(offset: int, command: Command) -> tuple[str, ...]:
        named = (name for name, venue in venues.items() if command.is_for(name, venue))
        return tuple(name for name in named if not books[name].has_obeyed(control.born, offset))

    return tuple(
        PendingCommand(command=command, accounts=late)
        for offset, command in control.commands
        if (late := late_for(offset, command))
    )
