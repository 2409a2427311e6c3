"""`onceward adopt`"""

from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_schemas.parsing import Invalid, signal_from
from onceward_schemas.result import Status
from onceward_schemas.signal import Signal
from onceward_services.cli.fields import Given, field, fields_in
from onceward_services.cli.operating import NoteOption, new_command, on_kafka, print_json
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.client import stamped
from onceward_services.operations.commands.issuing import issue
from onceward_services.operations.views.wording import describe_answer

DEFAULT_STRATEGY = "adopted"
WAIT_S = 20
NOT_YET = 3


def command(
    context: typer.Context,
    account: Annotated[list[str], field("The account that holds the position.")],
    symbol: Annotated[list[str], field("Such as BTC/USDT:USDT or BTCUSDT.")],
    side: Annotated[list[str], field("The position's side: long or short.")],
    stop_loss: Annotated[list[str], field("A price, or a distance from the present one such as 2%.")],
    take_profit: Annotated[Given, field("The same. Repeat it for equal shares, or give a JSON list.")] = None,
    amount: Annotated[Given, field("How much, in the base asset. Default: all that is foreign.")] = None,
    strategy: Annotated[Given, field(f"Whose signals may act on it. Default: {DEFAULT_STRATEGY}.")] = None,
    note: NoteOption = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """No entry is sent. From then on it is a lot like any other: if it cannot be given its stop, it is closed."""
    settings, adoption = load_settings(config), _adoption(fields_in(context))
    adopt = new_command("adopt", note, account=adoption.account, signal_id=adoption.id, adoption=adoption)
    receipt = on_kafka(settings, lambda log: issue(log, settings, adopt, WAIT_S))
    result = receipt.result
    if result and result.status in (Status.DENIED, Status.EXPIRED):
        raise Refusal(f"Nothing was adopted ({result.reason}). {result.detail}")
    is_protected = result is not None and result.status is Status.PROTECTED
    if as_json:
        print_json(receipt)
    elif result:
        say(f"{adoption.id} on {result.account}: {describe_answer(result)}", "green" if is_protected else "yellow")
    else:
        say(f"Not adopted yet. It lapses a minute after it was given: see `onceward explain {adoption.id}`.", "yellow")
    if not is_protected:
        raise typer.Exit(1 if receipt.is_complete else NOT_YET)


def _adoption(fields: dict[str, object]) -> Signal:
    """It is read as an open. That needs a size, so one stands in where all is to be adopted."""
    try:
        signal = signal_from(stamped({"strategy": DEFAULT_STRATEGY, "amount": 1} | fields))
    except Invalid as invalid:
        raise Refusal(f"Nothing was adopted. {invalid}") from None
    return signal if "amount" in fields else signal.model_copy(update={"amount": None})
