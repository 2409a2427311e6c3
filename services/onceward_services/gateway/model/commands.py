"""From what a person entered on the page to a command."""

from collections.abc import Callable, Mapping

from onceward_infra.errors import Refusal
from onceward_schemas import values
from onceward_schemas.control import Command
from onceward_schemas.message import Millis
from onceward_schemas.values import printable
from onceward_services.operations.commands.scope import scope_of

Readers = dict[str, Callable[[object], object]]

COMMON: Readers = {
    "verb": lambda value: values.keyword(value, "halt", "resume", "flatten", "resolve"),
    "by": lambda value: printable(values.name(value)),
    "note": lambda value: printable(str(value).strip()),
    "account": values.name,
}
OF_A_SCOPE: Readers = {"venue": values.name, "all": values.flag}
OF_A_RESOLVE: Readers = {
    "signal_id": values.identifier,
    "outcome": lambda value: values.keyword(value, "filled", "not_placed", "gone"),
    "filled": values.positive,
    "price": values.positive,
}


def command_from(document: object, peer: str, now: Millis) -> Command:
    """Raises `Refusal`."""
    if not isinstance(document, Mapping):
        raise Refusal("A command must be a JSON object.")
    given = values.by_name(document)
    is_resolve = str(given.get("verb")).strip().lower() == "resolve"
    fields = _read(given, COMMON | (OF_A_RESOLVE if is_resolve else OF_A_SCOPE))
    for name in ("verb", "by", *(("signal_id", "outcome") if is_resolve else ())):
        if name not in fields:
            raise Refusal(f"{name} is missing.")
    if not is_resolve:
        accounts, venues = ([fields[name]] if name in fields else [] for name in ("account", "venue"))
        fields |= scope_of(accounts, venues, bool(fields.get("all")), "account, venue and all")
    outcome = fields.get("outcome")
    if ("filled" in fields and outcome != "filled") or ("price" in fields and outcome == "not_placed"):
        raise Refusal("An amount goes only with a fill, and a price only with a fill or a lot that is gone.")
    if outcome == "filled" and "price" not in fields:
        raise Refusal("A fill needs the average price that the venue shows.")
    return Command.model_validate(fields | {"by": f"{fields['by']} on the dashboard from {peer}", "at": now})


def _read(given: Mapping[str, object], readers: Readers) -> dict[str, object]:
    fields = {}
    for name, value in given.items():
        if name not in readers or value is values.CONFLICT:
            raise Refusal(f"The field {values.shown(name)} is unknown, given twice, or not for this command.")
        try:
            fields[name] = readers[name](value)
        except ValueError as error:
            raise Refusal(f"{name} {error}.") from None
    return fields
