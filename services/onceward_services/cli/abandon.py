"""`onceward abandon`"""

from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.log import Log
from onceward_schemas.message import plain, to_json
from onceward_schemas.units import coins_of_symbol
from onceward_services.cli.operating import NoteOption, new_command, on_kafka, print_receipt
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.operations.commands.abandoning import Leftovers, leftovers_of
from onceward_services.operations.commands.issuing import Receipt, issue


def command(
    account: Annotated[list[str], typer.Option("--account", metavar="NAME", help="It may have left the config.")],
    note: NoteOption = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """It is refused while the venue answers the key. Nothing is closed or cancelled: it lists what is left."""
    settings = load_settings(config)
    if len(account) != 1:
        raise Refusal("Give --account once.")

    async def abandon(log: Log) -> tuple[Receipt, Leftovers]:
        left = await leftovers_of(log, settings, account[0])
        return await issue(log, settings, new_command("abandon", note, account=left.account)), left

    receipt, left = on_kafka(settings, abandon)
    if as_json:
        typer.echo(to_json(receipt.model_dump() | {"left": left.model_dump()}))
    else:
        print_receipt(receipt)
        _print_leftovers(left)


def _print_leftovers(left: Leftovers) -> None:
    say(left.why)
    if not (left.lots or left.orders):
        say("Nothing of ours was left at the venue.")
        return
    say("Left at the venue, as last known. Tell the account's owner:", "yellow")
    for lot in left.lots:
        stop = f"its stop at {plain(lot.stop_price)}" if lot.stop_price else "no confirmed stop"
        say(f"  {lot.side} {coins_of_symbol(lot.quantity, lot.symbol)} of signal {lot.signal_id}, with {stop}")
    for order in left.orders:
        say(f"  the {order.leg} {order.client_id} on {order.symbol}")
