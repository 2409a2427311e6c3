"""What the commands that report and steer have in common."""

import asyncio
import getpass
import socket
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Annotated, TypeVar

import typer

from onceward_infra.errors import Refusal
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.control import Command
from onceward_schemas.message import Part, to_json
from onceward_schemas.parsing import READERS
from onceward_schemas.values import printable
from onceward_services.cli.terminal import say
from onceward_services.operations.commands.issuing import Receipt, account_named, account_on_record, issue
from onceward_services.operations.commands.scope import scope_of
from onceward_services.operations.views.reading import now_ms
from onceward_services.operations.views.wording import describe_answer

T = TypeVar("T")

NOT_FLAT = 3
MOST_NAMES = 5

# Lists, so that an option given twice is refused, instead of the last one winning.
AccountOption = Annotated[list[str] | None, typer.Option("--account", metavar="NAME", help="Only this account.")]
VenueOption = Annotated[list[str] | None, typer.Option("--venue", metavar="NAME", help="Every account on this venue.")]
AllOption = Annotated[bool, typer.Option("--all", help="Every account.")]
NoteOption = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="Why. It is kept in the journal.")]
SignalId = Annotated[str, typer.Argument(metavar="SIGNAL_ID", help="The signal's id.")]

DONE = {
    "halt": "Halted",
    "resume": "Resumed",
    "flatten": "Halted and flattened",
    "resolve": "Resolved on",
    "abandon": "Abandoned",
}


def on_kafka(settings: Settings, work: Callable[[Log], Awaitable[T]]) -> T:
    async def connected() -> T:
        await ensure_topics(settings)
        async with KafkaLog(settings) as log:
            return await work(log)

    return asyncio.run(connected())


def one_account(settings: Settings, given: list[str] | None) -> str | None:
    names = {account_named(settings, name) for name in given or ()}
    if len(names) > 1:
        raise Refusal("Give --account once.")
    return names.pop() if names else None


def one_account_on_record(settings: Settings, given: list[str] | None) -> str | None:
    """For a command that tells of the past, so the account may have left the config."""
    if given and len(given) == 1 and given[0] not in settings.accounts:
        return on_kafka(settings, lambda log: account_on_record(log, settings, given[0]))
    return one_account(settings, given)


def read_as(field: str, text: str, name: str) -> object:
    """As that field of a signal would be read."""
    try:
        return READERS[field](text)
    except ValueError as error:
        raise Refusal(f"{name} {error}.") from None


def print_json(view: Part) -> None:
    typer.echo(to_json(view.model_dump()))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def length(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def clock(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def new_command(verb: str, note: str | None, **fields: object) -> Command:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "someone"
    signed = {"by": f"{user}@{socket.gethostname()}", "at": now_ms(), "note": printable((note or "").strip()) or None}
    return Command.model_validate({"verb": verb, **signed, **fields})


def scope(accounts: list[str] | None, venues: list[str] | None, everything: bool) -> dict[str, object]:
    return scope_of(accounts or (), venues or (), everything, "--account NAME, --venue NAME and --all")


def give(settings: Settings, command: Command, as_json: bool) -> None:
    receipt = on_kafka(settings, lambda log: issue(log, settings, command))
    (print_json if as_json else print_receipt)(receipt)
    if command.verb == "flatten" and (receipt.pending or receipt.not_flat):
        raise typer.Exit(NOT_FLAT)


def print_receipt(receipt: Receipt) -> None:
    verb, closing = receipt.command.verb, set(receipt.not_flat)
    if done := [account for account in receipt.obeyed if account not in closing | set(receipt.still_halted)]:
        say(f"{DONE[verb]} {some(done)}.", "green")
    if receipt.result:
        say(f"{receipt.result.signal_id}: {describe_answer(receipt.result)}")
    if closing:
        say(f"Halted, and still closing: {some(receipt.not_flat)}. It goes on; see `onceward status`.", "yellow")
    if receipt.still_halted:
        halted = ", ".join(receipt.still_halted)
        say(f"Still halted, each by a halt of its own: {halted}. Resume one with --account NAME.", "yellow")
    if receipt.pending:
        waiting = some(receipt.pending)
        say(f"The {verb} is recorded, but not yet obeyed for {waiting}. It will be when placement runs.", "yellow")
