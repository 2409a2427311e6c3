"""A signal's fields, given as a command's options."""

from typing import Any

import typer

from onceward_infra.errors import Refusal
from onceward_schemas.parsing import READERS, Invalid, read_json

# Lists, so that an option given twice is seen, and refused, instead of the last one winning.
Given = list[str] | None


def field(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="The signal's fields", metavar=None if names else "VALUE")


def fields_in(context: typer.Context) -> dict[str, object]:
    options = {name: given for name, given in context.params.items() if name in READERS}
    return {name: _value(name, given) for name, given in options.items() if given not in (None, (), [])}


def _value(name: str, given: Any) -> object:
    if isinstance(given, bool):
        return given
    if len(given) > 1 and name == "take_profit":
        return list(given)
    option = f"--{name.replace('_', '-')}"
    if len(set(given)) > 1:
        raise Refusal(f"Nothing was sent. {option} is given twice, with different values.")
    if name == "meta" or (name == "take_profit" and given[0].lstrip().startswith(("[", "{"))):
        try:
            return read_json(given[0].encode(errors="surrogateescape"))
        except Invalid as invalid:
            raise Refusal(f"Nothing was sent. {option}: {invalid}") from None
    return given[0]
