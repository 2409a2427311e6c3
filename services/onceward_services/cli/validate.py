"""`onceward validate`"""

from pathlib import Path
from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_schemas.message import to_json
from onceward_schemas.parsing import Invalid
from onceward_services.cli.reading import Entry, read_signals
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.views.wording import describe_signal


def command(
    file: Annotated[Path, typer.Argument(help="JSON, a JSON array or JSON Lines; - for standard input.")],
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """It needs no broker. If there is a config, accounts and groups are checked too. Exits 1 if any is invalid."""
    settings = load_settings(config) if config != DEFAULT_CONFIG or config.exists() else None
    entries = read_signals(file, settings)
    for entry in entries:
        (_print_json if as_json else _print_text)(entry)
    if invalid := sum(isinstance(entry.verdict, Invalid) for entry in entries):
        typer.echo(f"onceward: {invalid} of {len(entries)} signals cannot be used.", err=True)
        raise typer.Exit(1)


def _print_text(entry: Entry) -> None:
    if isinstance(verdict := entry.verdict, Invalid):
        say(f"line {entry.line}: invalid ({verdict.reason}). {verdict.detail}", "red")
    else:
        say(f"line {entry.line}: {verdict.id}: {describe_signal(verdict)}")


def _print_json(entry: Entry) -> None:
    if isinstance(verdict := entry.verdict, Invalid):
        fields = {"valid": False, "signal_id": verdict.signal_id, "reason": verdict.reason, "detail": verdict.detail}
        typer.echo(to_json({"line": entry.line, **fields}))
    else:
        typer.echo(to_json({"line": entry.line, "valid": True, "signal": verdict.model_dump(exclude_none=True)}))
