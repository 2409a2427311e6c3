"""Every account, the bans in force, and how far all that can be trusted."""

import shlex
from collections.abc import Mapping
from datetime import datetime

from onceward_infra.settings import Settings
from onceward_schemas.control import Ban, Command
from onceward_schemas.message import Millis, Part
from onceward_services.book.model.state import Book
from onceward_services.book.status import AccountState, Condition, conditions_of
from onceward_services.journal.control import ControlFeed
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.account import AccountView, account_view, moment, seconds
from onceward_services.operations.views.freshness import freshness_of
from onceward_services.operations.views.services import ServiceDown, is_live, owner_heard_at, services_down
from onceward_services.operations.views.signs import Signs

NOT_CONFIGURED = Condition(
    state=AccountState.NO_OWNER,
    detail="It has open lots and is not in this config, so they may be unattended. Put it back, or abandon it.",
)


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
    whom: str
    """What it stops, in words."""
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
    services_down: tuple[ServiceDown, ...]
    partitions: tuple[PartitionView, ...]
    bans: tuple[BanView, ...]
    refused_configs: tuple[RefusedConfig, ...]
    pending_commands: tuple[PendingCommand, ...]
    accounts: tuple[AccountView, ...]
    next_step: str | None
    """For a deployment that has no accounts, or has had no signal."""


def status_view(
    settings: Settings,
    folds: Mapping[int, Fold],
    control: ControlFeed,
    signs: Signs,
    now: Millis,
    only: str | None = None,
) -> StatusView:
    """Of the accounts on these partitions, or of `only` one."""
    in_force = sorted((ban for ban in control.bans if ban.until > now), key=lambda ban: -ban.until)
    books = {name: book for name, book in _books(settings, folds).items() if only in (None, name)}
    down = services_down(settings, folds, signs, now)
    unwatched = {partition for each in down if each.service == "reconciler" for partition in each.partitions}

    def view(book: Book) -> AccountView:
        partition, account = settings.partition_of(book.account), settings.accounts.get(book.account)
        has_owner = is_live(folds[partition], now)
        if account:
            ban = control.bans.on(account.endpoint, settings.egress_of(account), account.name)
            ban = ban if ban and ban.until > now else None
            conditions = [*conditions_of(book, has_owner=has_owner, has_reconciler=partition not in unwatched, ban=ban)]
        else:
            conditions = [NOT_CONFIGURED]
        unowned_since = None if has_owner else owner_heard_at(folds[partition], partition, signs)
        freshness = freshness_of(book, conditions, signs.sweeps.get(book.account), unowned_since, now)
        venue = account.venue if account else None
        return account_view(book, now, venue=venue, conditions=conditions, freshness=freshness)

    return StatusView(
        at=moment(now),
        services_down=down,
        partitions=tuple(_partition(partition, fold, now) for partition, fold in folds.items()),
        bans=tuple(_ban(ban, now) for ban in in_force),
        refused_configs=tuple(
            RefusedConfig(service=service, detail=notice.refusal or "", since=moment(notice.at))
            for service, notice in control.refused_configs.items()
        ),
        pending_commands=_pending(settings, books, control),
        accounts=tuple(map(view, books.values())),
        next_step=None if only else _next_step(settings, folds),
    )


def whom_it_stops(ban: Ban) -> str:
    """A ban with neither a key nor an address answered a request that had no key."""
    if ban.account:
        return f"the key of {ban.account}"
    return f'the address "{ban.egress}"' if ban.egress else "requests that need no key"


def _next_step(settings: Settings, folds: Mapping[int, Fold]) -> str | None:
    if not settings.accounts:
        return 'The config has no accounts. Add a table [accounts.main] with venue = "paper"; no restart is needed.'
    books = (book for fold in folds.values() for book in fold.books.values())
    if any(book.signals or book.finished or book.forgotten for book in books):
        return None
    # A command that is offered gets pasted, so it is never one that would trade real money.
    if paper := next((name for name, account in settings.accounts.items() if account.venue == "paper"), None):
        signal = "--symbol BTCUSDT --side long --amount 0.05 --stop-loss 2%"
        return f"No signal has reached an account yet. Try one: onceward send --account {shlex.quote(paper)} {signal}"
    return "No signal has reached an account yet. Check your sender's output with `onceward validate`, then send it."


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
    return BanView(**scope, whom=whom_it_stops(ban), until=moment(ban.until), left_s=seconds(now, ban.until))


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
