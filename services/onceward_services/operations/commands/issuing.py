"""Issues a person's commands: checks one, records it on `control`, and watches the journal for it to be obeyed."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from difflib import get_close_matches

from onceward_infra.errors import Refusal
from onceward_infra.log import Log, LogError, Outgoing
from onceward_infra.settings import Settings
from onceward_schemas.control import Command, Control
from onceward_schemas.finished import Finished
from onceward_schemas.message import Millis, Part
from onceward_schemas.result import Result, Status
from onceward_schemas.topics import Topic
from onceward_schemas.values import shown
from onceward_services.book.model.state import Book
from onceward_services.book.results import result_again, result_of
from onceward_services.journal import checkpoints
from onceward_services.journal.control import birth_of
from onceward_services.journal.fold import Fold
from onceward_services.operations.commands.resolving import check_resolve
from onceward_services.operations.views.reading import load_folds, partitions_of

RECEIPT_WITHIN_S = 5.0
READ_RECEIPT_EVERY_S = 0.1
MAX_NOTE = 500


class Receipt(Part):
    """The command is durable, whoever has obeyed it so far."""

    command: Command
    offset: int
    obeyed: tuple[str, ...]
    pending: tuple[str, ...]
    not_flat: tuple[str, ...] = ()
    """After `flatten`: the accounts that have obeyed, and still have a lot of ours."""
    still_halted: tuple[str, ...] = ()
    """After a `resume` of many: the accounts that have a halt of their own."""
    result: Result | None = None
    """After `resolve` or `adopt`: the signal's result."""

    @property
    def is_complete(self) -> bool:
        is_adopting = self.result is None or self.result.status is Status.FILLED
        return not (self.pending or self.not_flat or (self.command.verb == "adopt" and is_adopting))


def account_named(settings: Settings, name: str) -> str:
    return _one_of(settings.accounts, name, "No account in the config is named")


async def account_on_record(log: Log, settings: Settings, name: str) -> str:
    """In the config, or in the journal: it may have left."""
    name = name.strip()
    if name not in settings.accounts and name in (await checkpoints.load(log, settings.partition_of(name))).books:
        return name
    return account_named(settings, name)


def venue_named(settings: Settings, name: str) -> str:
    return _one_of({account.venue for account in settings.accounts.values()}, name, "No account in the config is on")


def _one_of(names: Collection[str], given: str, complaint: str) -> str:
    folded = {name.casefold(): name for name in names}
    if found := folded.get(wanted := given.strip().casefold()):
        return found
    close = get_close_matches(wanted[:100], folded, n=1)
    raise Refusal(f"{complaint} {shown(given)}." + (f" Did you mean {folded[close[0]]}?" if close else ""))


async def issue(log: Log, settings: Settings, command: Command, wait_s: float = RECEIPT_WITHIN_S) -> Receipt:
    """A `resolve` need not name its account if only one has something to settle. Raises `Refusal`."""
    command = await _checked(log, settings, command)
    if not (accounts := _accounts_for(settings, command)):
        raise Refusal("The config has no accounts.")
    try:
        [offset] = await log.append(Topic.CONTROL, 0, [Outgoing(Control.of(command).encode())])
    except LogError as error:
        raise Refusal(f"Kafka did not confirm, so it may or may not be recorded. Give it again. {error}.") from None
    receipt = Receipt(command=command, offset=offset, obeyed=(), pending=tuple(accounts))
    # It is recorded, and the caller must hear that even if the journal cannot be read.
    with suppress(LogError, Refusal):
        folds = await load_folds(log, {settings.partition_of(name) for name in accounts})
        born = await birth_of(log)
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while True:
                    receipt = receipt_of(settings, folds, command, born, offset)
                    if receipt.is_complete:
                        break
                    await _read_on(log, folds)
    return receipt


def _accounts_for(settings: Settings, command: Command) -> list[str]:
    if command.verb == "abandon" and command.account:
        return [command.account]  # It may have left the config.
    return [name for name, account in settings.accounts.items() if command.is_for(name, account.venue)]


async def _checked(log: Log, settings: Settings, command: Command) -> Command:
    if len(command.note or "") > MAX_NOTE:
        raise Refusal(f"A note can have at most {MAX_NOTE} characters.")
    if command.verb == "abandon":
        return command  # Its account was checked with the venue.
    account = None if command.account is None else account_named(settings, command.account)
    venue = None if command.venue is None else venue_named(settings, command.venue)
    if command.verb == "resolve":
        folds = await load_folds(log, partitions_of(settings, account))
        account = check_resolve(_books(settings, folds, [account] if account else settings.accounts), command)
    return command.model_copy(update={"account": account, "venue": venue})


def _books(settings: Settings, folds: dict[int, Fold], accounts: Collection[str]) -> list[Book]:
    return [folds[settings.partition_of(name)].book(name) for name in accounts]


async def _read_on(log: Log, folds: dict[int, Fold]) -> None:
    await asyncio.sleep(READ_RECEIPT_EVERY_S)
    for partition, fold in folds.items():
        await fold.catch_up(log, partition, (await log.bounds(Topic.EVENTS, partition))[1])


def receipt_of(
    settings: Settings, folds: dict[int, Fold], command: Command, born: Millis | None, offset: int
) -> Receipt:
    """As things stand in these folds. `born` and `offset` are the command's place on `control`."""
    books = _books(settings, folds, _accounts_for(settings, command))
    obeyed = [book for book in books if book.has_obeyed(born, offset)]
    return Receipt(
        command=command,
        offset=offset,
        obeyed=tuple(book.account for book in obeyed),
        pending=tuple(book.account for book in books if not book.has_obeyed(born, offset)),
        still_halted=tuple(book.account for book in obeyed if command.verb == "resume" and book.own_halt),
        not_flat=tuple(book.account for book in obeyed if command.verb == "flatten" and _is_closing(book)),
        result=_result(obeyed[0], command) if obeyed else None,
    )


def _result(book: Book, command: Command) -> Result | None:
    if command.adoption and (packed := book.finished.get(command.adoption.id)):
        return result_again(book.account, command.adoption, Finished.unpack(packed))
    signal_state = book.signals.get(command.signal_id or "")
    return result_of(book, signal_state) if signal_state else None


def _is_closing(book: Book) -> bool:
    """A lot that is not ending was opened after a later `resume`."""
    return any(lot.ending and lot.committed and not lot.is_dust for lot in book.lots())
