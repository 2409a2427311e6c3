"""`onceward check`"""

import asyncio

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.settings import Settings
from onceward_services.cli.operating import AccountOption, count, length, one_account, print_json, some
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.check.capacity import Capacity, Load
from onceward_services.operations.check.run import check
from onceward_services.operations.check.vetting import Vetting

VERDICT_COLOURS = {"ok": None, "note": "yellow", "refused": "red"}


def command(account: AccountOption = None, as_json: AsJson = False, config: Config = DEFAULT_CONFIG) -> None:
    """It needs no broker and sends no order. It also sizes each venue address. Exits 1 if any account is refused."""
    settings = load_settings(config)
    if not settings.accounts:
        raise Refusal(f"{config} has no account to check.")
    if refused := asyncio.run(_report(settings, one_account(settings, account), as_json)):
        typer.echo(f"onceward: Refused {count(len(refused), 'account')}: {some(refused)}.", err=True)
        raise typer.Exit(1)


async def _report(settings: Settings, only: str | None, as_json: bool) -> list[str]:
    refused: list[str] = []
    async for view in check(settings, only):
        if isinstance(view, Vetting) and view.refused:
            refused.append(view.account)
        if as_json:
            print_json(view)
        elif isinstance(view, Vetting):
            _print_vetting(view, in_full=only is not None)
        else:
            _print_capacity(view)
    if not (as_json or only):
        say("")
        say("For all that was found on an account, and its guarantees: onceward check --account NAME")
    return refused


def _print_vetting(vetting: Vetting, *, in_full: bool) -> None:
    """In short, a healthy account is one line, and any other has a line more for each refusal and note."""
    verdict, colour = ("refused", "red") if vetting.refused else ("ok", "green")
    say(f"{vetting.account} ({vetting.venue}): {verdict}", colour)
    for finding in vetting.findings:
        if in_full or finding.verdict != "ok":
            say(f"  {finding.test:<14} {finding.verdict:<8} {finding.detail}", VERDICT_COLOURS[finding.verdict])
    if in_full and vetting.guarantees:
        say("  Guarantees:")
        for name, promise in vetting.guarantees.items():
            say(f"    {name.replace('_', ' '):<12} {promise}")


def _print_capacity(capacity: Capacity) -> None:
    accounts, carries = capacity.accounts, capacity.carries
    say("")
    through = f" through the egress {capacity.egress}" if capacity.egress else ""
    say(f"{capacity.endpoint}{through}: {count(accounts, 'account')} configured")
    if carries is None:
        say("  The venue limits each key, not the address, so one address carries them all.")
    else:
        say(f"  An address may spend a weight of {' and '.join(capacity.limits)}.")
        fit = f"{carries:,} of them" if carries < accounts else f"them all, and up to {carries:,}"
        say(f"  With a position each, it carries {fit}.", "yellow" if carries < accounts else None)
        if capacity.carries_with_streams and carries < accounts:
            say(f"  While their order streams are trusted, it carries {capacity.carries_with_streams:,}.")
    _print_load("All flat", capacity.flat)
    if capacity.exposed:
        _print_load("All with a position", capacity.exposed)


def _print_load(name: str, load: Load) -> None:
    say(
        f"  {name}: each is swept every {length(load.sweep_every_s)} (weight {load.sweep_weight}), "
        f"and a full resync takes {length(load.resync_s)} (weight {load.resync_weight} each)."
    )
