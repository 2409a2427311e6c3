"""`onceward outages`"""

from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_services.cli.operating import (
    AccountOption,
    clock,
    count,
    length,
    on_kafka,
    one_account_on_record,
    print_json,
    some,
)
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.views.outages import AccountOutage, OutageView
from onceward_services.operations.views.reading import read_outages
from onceward_services.operations.views.repairs import RepairView


def command(
    account: AccountOption = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="How many ended outages to show.")] = 20,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """The oldest first, and those that go on at the end. Every restart and handover of placement is one."""
    settings = load_settings(config)
    only = one_account_on_record(settings, account)
    outages = on_kafka(settings, lambda log: read_outages(log, settings, only))
    ended = [outage for outage in outages if outage.until]
    if not as_json and not outages:
        say("There has been no outage.")
    if not as_json and len(ended) > last:
        say(f"Not shown: {count(len(ended) - last, 'earlier outage')}. See --last.")
    for outage in (*ended[-last:], *(outage for outage in outages if not outage.until)):
        (print_json if as_json else _print_outage)(outage)


def _print_outage(outage: OutageView) -> None:
    lasted = length(outage.length_s) if outage.until else f"ongoing for {length(outage.length_s)}"
    where = f" at {outage.endpoint}" if outage.endpoint else ""
    say(f"{clock(outage.since)}, {lasted}: {outage.cause}{where}. {outage.detail}", None if outage.until else "red")
    say(f"  {count(len(outage.accounts), 'account')}: {some([each.account for each in outage.accounts])}")
    if restricted := [each.account for each in outage.accounts if each.manage_only]:
        say(f"  Left manage-only: {some(restricted)}", "yellow")
    lines = [f"  {each.account}: {line}" for each in outage.accounts for line in _lines(each)]
    for line in lines or [f"  No difference was found{'' if outage.until else ' so far'}, and no order was sent."]:
        say(line)
    say("")


def _lines(outage: AccountOutage) -> list[str]:
    return [*outage.differences, *map(_line, outage.repairs)]


def _line(repair: RepairView) -> str:
    when = f"{repair.at.time().isoformat('milliseconds')}  " if repair.at else ""
    return f"{when}{repair.text}" + (f" (For signal {repair.lot}, as {repair.client_id}.)" if repair.lot else "")
