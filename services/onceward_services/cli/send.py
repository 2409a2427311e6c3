"""`onceward send`"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_infra.telemetry import start_telemetry
from onceward_schemas.message import to_json
from onceward_schemas.parsing import Invalid, parse_signal, signal_from
from onceward_schemas.result import Reason, Result, Status
from onceward_schemas.signal import Action
from onceward_schemas.values import printable
from onceward_services.cli.fields import Given, field, fields_in
from onceward_services.cli.reading import name_of, read_signals
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, Config, say
from onceward_services.client import Answer, Client, Sent, is_settled, stamped
from onceward_services.operations.views.wording import created_at, describe_answer, describe_signal
from onceward_streams.intake import accounts_of

FAILED, TIMED_OUT = 1, 3
ALREADY_SO = (Reason.NOTHING_TO_CLOSE, Reason.NOTHING_TO_CANCEL)
MAX_TIMEOUT_S = 86_400


def command(
    context: typer.Context,
    file: Annotated[
        Path | None, typer.Argument(help="JSON, a JSON array or JSON Lines; - for standard input. Or use options.")
    ] = None,
    account: Annotated[Given, field("The account to trade on.")] = None,
    group: Annotated[Given, field("Or every account in this group.")] = None,
    symbol: Annotated[Given, field("Such as BTC/USDT:USDT or BTCUSDT.")] = None,
    action: Annotated[Given, field("open (the default), close, cancel, move_stop or move_target.")] = None,
    side: Annotated[Given, field("The position's side: long or short.")] = None,
    strategy: Annotated[Given, field("Keeps it apart from the lots of other strategies.")] = None,
    amount: Annotated[Given, field("The size to open or close, in the base asset.")] = None,
    notional: Annotated[Given, field("Or in the quote currency.")] = None,
    equity_percent: Annotated[Given, field("Or as a percentage of equity.")] = None,
    risk_percent: Annotated[Given, field("Or as the percentage of equity lost at the stop.")] = None,
    stop_loss: Annotated[Given, field("A price, or a distance such as 2%. In a move, also break_even.")] = None,
    trailing_stop: Annotated[Given, field("The distance at which the stop follows the best price.")] = None,
    leverage: Annotated[Given, field("Set at the venue before the entry.")] = None,
    take_profit: Annotated[
        Given, field("A price or a distance. Repeat it for equal shares, or give a JSON list.")
    ] = None,
    price: Annotated[Given, field("Makes it a limit entry.")] = None,
    expires_in_s: Annotated[Given, field("When to cancel what is left of a limit entry.")] = None,
    signal_price: Annotated[Given, field("The price that the sender saw.")] = None,
    percent: Annotated[Given, field("How much of the position a close takes. Default: 100.")] = None,
    lot: Annotated[Given, field("The id of the signal that opened the lot to act on.")] = None,
    break_even: Annotated[Given, field("true or false: move the stop to the entry after the first target.")] = None,
    allow_repeat: Annotated[bool | None, field("A deliberate add: skip the dedup window.", "--allow-repeat")] = None,
    meta: Annotated[Given, field("A JSON object, echoed in results.")] = None,
    id: Annotated[Given, field("Default: a new one.")] = None,
    created_at: Annotated[Given, field("ISO 8601 with a zone, or epoch time. Default: now.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Print the results until each is settled.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="How long --wait waits.")] = 90,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """Nothing is published unless all are valid.

    With --wait it exits 0 if each ended protected, resting, closed or cancelled as asked; 1 if not; 3 on a timeout.
    """
    fields = fields_in(context)
    if bool(fields) == (file is not None):
        raise Refusal("Give either a FILE (- for standard input) or a signal's options. See `onceward send --help`.")
    if not 0 < timeout <= MAX_TIMEOUT_S:
        raise Refusal(f"--timeout must be above 0, and at most {MAX_TIMEOUT_S} seconds.")
    settings = load_settings(config)
    values = _from_file(file, settings) if file else [_from_options(fields, settings)]
    start_telemetry("send")
    raise typer.Exit(asyncio.run(_send(settings, values, timeout if wait else None, as_json)))


def _from_file(file: Path, settings: Settings) -> list[bytes]:
    entries = read_signals(file, settings)
    if faults := [(entry.line, entry.verdict) for entry in entries if isinstance(entry.verdict, Invalid)]:
        others = f" `onceward validate` lists all {len(faults)} faults." if len(faults) > 1 else ""
        raise Refusal(f"Nothing was sent. Line {faults[0][0]} of {name_of(file)}: {faults[0][1]}{others}")
    return [entry.value for entry in entries]


def _from_options(options: Mapping[str, Any], settings: Settings) -> bytes:
    try:
        fields = stamped(options)
        signal = signal_from(fields)
        value = to_json(fields | {"meta": signal.meta} if signal.meta else fields)
        accounts_of(settings, parse_signal(value))
    except Invalid as invalid:
        raise Refusal(f"Nothing was sent. {invalid}") from None
    return value


async def _send(settings: Settings, values: list[bytes], timeout_s: float | None, as_json: bool) -> int:
    await ensure_topics(settings)
    async with Client.from_config(settings, listen=timeout_s is not None) as client:
        try:
            published = await client.publish_all(values)
        except LogError as error:
            first = parse_signal(values[0])
            raise Refusal(
                f"Kafka did not confirm, so signals may or may not have been published. {error}. It is safe to send "
                f"them again with the same id and created_at (the first has {first.id!r} and {created_at(first)})."
            ) from None
        for sent in published:
            if not as_json:
                say(f"{sent.signal.id}: sent. {describe_signal(sent.signal)}")
            elif timeout_s is None:
                place = {"partition": sent.partition, "offset": sent.offset}
                typer.echo(to_json({"signal_id": sent.signal.id, "trace_id": sent.trace_id, **place}))
        return 0 if timeout_s is None else await _wait(published, timeout_s, as_json)


async def _wait(published: list[Sent], timeout_s: float, as_json: bool) -> int:
    waits = [asyncio.create_task(_follow(sent, as_json)) for sent in published]
    await asyncio.wait(waits, timeout=timeout_s)
    if late := [sent.signal.id for sent, wait in zip(published, waits, strict=True) if wait.cancel()]:
        which = printable(late[0]) + (f" and {len(late) - 1} more" if len(late) > 1 else "")
        typer.echo(
            f"onceward: No settled result for {which} after {timeout_s:g} s. It was published and may still be "
            "traded, so do not send it again under a new id. Are the services running?",
            err=True,
        )
        return TIMED_OUT
    return 0 if all(wait.result() for wait in waits) else FAILED


async def _follow(sent: Sent, as_json: bool) -> bool:
    """Whether it succeeded on every account. A member of a group that had nothing to close or cancel is no failure."""
    latest: dict[str | None, Answer] = {}
    async for answer in sent.settling():
        account = answer.account if isinstance(answer, Result) else None
        latest[account] = answer
        if as_json:
            typer.echo(answer.encode())
        else:
            where = f" on {account}" if account else ""
            say(f"{sent.signal.id}{where}: {describe_answer(answer)}", _colour(answer))
    acted = [answer for answer in latest.values() if answer.reason not in ALREADY_SO]
    return bool(acted) and all(map(_succeeded, acted))


def _succeeded(answer: Answer) -> bool:
    if not isinstance(answer, Result):
        return False
    if (answer.action, answer.status) in ((Action.CLOSE, Status.CLOSED), (Action.CANCEL, Status.CANCELLED)):
        return True
    is_failed_move = answer.action is Action.MOVE_TARGET and answer.target_status == "failed"
    return answer.status in (Status.PROTECTED, Status.RESTING) and not is_failed_move


def _colour(answer: Answer) -> str:
    if isinstance(answer, Result) and not is_settled(answer):
        return "yellow"
    return "green" if _succeeded(answer) else "red"
