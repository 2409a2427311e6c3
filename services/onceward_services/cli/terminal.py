"""What the commands share: their common options, their way of printing, and their way of stopping."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from onceward_schemas.values import printable
from onceward_services.tools.local.tether import is_tethered

DEFAULT_CONFIG = Path("onceward.toml")
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

Config = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]


def say(line: str, colour: str | None = None) -> None:
    typer.secho(printable(line), fg=colour)


def announce(line: str) -> None:
    """For a command that must go on running when nobody reads its output any more."""
    with suppress(OSError):
        say(line)


def end_at_next_signal() -> None:
    """A child's parent decides that. A service manager may signal both, and the child would get two."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN if is_tethered() else signal.SIG_DFL)


def exit_on_signal(status: int = 0) -> None:
    """Make a signal unwind the stack, so that what was started is stopped."""

    def unwind(*_: object) -> None:
        end_at_next_signal()
        raise SystemExit(status)

    for number in STOP_SIGNALS:
        signal.signal(number, unwind)
