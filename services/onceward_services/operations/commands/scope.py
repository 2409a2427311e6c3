"""Which accounts a halt, a resume or a flatten is for."""

from collections.abc import Iterable

from onceward_infra.errors import Refusal


def scope_of(accounts: Iterable[object], venues: Iterable[object], everything: bool, choices: str) -> dict[str, object]:
    """As fields of a `Command`. One with neither field is for every account, so that has to be said.

    `choices` names the three as the caller's user writes them.
    """
    given = [*(("account", name) for name in accounts), *(("venue", name) for name in venues)]
    if len(given) + everything != 1:
        raise Refusal(f"Give exactly one of {choices}.")
    return dict(given)
