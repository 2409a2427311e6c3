"""What the commands that read the index of history have in common."""

import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from onceward_infra.errors import Refusal
from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.values import printable
from onceward_services.cli.operating import on_kafka, read_as
from onceward_services.operations.commands.issuing import account_named
from onceward_services.operations.history.current import current_index, places_of
from onceward_services.operations.history.selection import Selection, period
from onceward_services.operations.views.reading import partitions_of

Given = list[str] | None
"""A list, so that an option given twice is refused, instead of the last one winning."""
StrategyOption = Annotated[Given, typer.Option("--strategy", metavar="NAME", help="Only this strategy.")]
SinceOption = Annotated[Given, typer.Option("--since", metavar="TIME", help="From this time, or day: 2026-12-01Z.")]
UntilOption = Annotated[Given, typer.Option("--until", metavar="TIME", help="Up to this time, or this day's end.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")]


async def open_index(log: Log, settings: Settings, account: str | None, *, with_answers: bool) -> sqlite3.Connection:
    """Up to date for this account. One that the config does not spell so could be on any partition."""
    partitions = partitions_of(settings, account if account in settings.accounts else None)
    return await current_index(log, settings, places_of(partitions, with_answers=with_answers), _say_behind)


def _say_behind(records: int) -> None:
    typer.echo(f"Indexing {records:,} records first. Later commands go on from there.", err=True)


def account_in(database: sqlite3.Connection, settings: Settings, name: str | None) -> str | None:
    """In the config, or in the index: it may have left."""
    if name is None or name in settings.accounts:
        return name
    query = "SELECT 1 FROM signals WHERE account = ? LIMIT 1"
    return name if database.execute(query, [name]).fetchone() else account_named(settings, name)


def once(given: Given, option: str) -> str | None:
    texts = {printable(text.strip()) for text in given or ()}
    if len(texts) > 1:
        raise Refusal(f"Give {option} once.")
    if "" in texts:
        raise Refusal(f"{option} is empty.")
    return texts.pop() if texts else None


@contextmanager
def selected(
    settings: Settings, account: Given, strategy: Given, since: Given, until: Given
) -> Iterator[tuple[sqlite3.Connection, Selection]]:
    name, of_strategy = once(account, "--account"), once(strategy, "--strategy")
    of_strategy = of_strategy and str(read_as("strategy", of_strategy, "--strategy"))
    start, end = period(once(since, "--since"), once(until, "--until"), ("--since", "--until"))
    with closing(on_kafka(settings, lambda log: open_index(log, settings, name, with_answers=False))) as database:
        database.execute("BEGIN")  # So that all of a report is of one moment.
        yield database, Selection(account_in(database, settings, name), of_strategy, start, end)


def one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise Refusal("Give --csv or --json, not both.")


def write_out(pieces: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # Whoever reads has had enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def table_lines(titles: Sequence[str], rows: Sequence[Sequence[str]], first_figure: int) -> Iterator[str]:
    """Columns from `first_figure` on are set to the right."""
    cells = [titles, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.ljust(widths[n]) if n < first_figure else cell.rjust(widths[n]) for n, cell in enumerate(row))
        yield "  ".join(padded).rstrip()
