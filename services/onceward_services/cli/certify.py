"""`onceward certify`"""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.message import plain
from onceward_schemas.units import coins
from onceward_schemas.values import printable
from onceward_schemas.venue import Market
from onceward_services.cli.main import INTERRUPTED
from onceward_services.cli.operating import NOT_FLAT, one_account, print_json
from onceward_services.cli.terminal import DEFAULT_CONFIG, STOP_SIGNALS, AsJson, Config, say
from onceward_services.journal.control import ControlFeed
from onceward_services.operations.certify.certificate import Certificate, Cost
from onceward_services.operations.certify.readiness import check_journal, has_no_kafka
from onceward_services.operations.certify.run import Certification
from onceward_services.operations.views.reading import now_ms
from onceward_services.venues.transport.wire import new_http_client

FAILED, INCONCLUSIVE = 1, 4
COLOURS = {"held": "green", "failed": "red", "not_tried": "yellow"}
SECOND_THOUGHTS_S = 5
PUBLISH_S = 5


def command(
    account: Annotated[list[str], typer.Option("--account", metavar="NAME", help="Halted, or not in service.")],
    symbol: Annotated[
        str | None, typer.Option("--symbol", metavar="SYMBOL", help="One that is flat. Default: ETHUSDT or EUR_USD.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Accept the stated cost on an account with real money.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the requests and replies, without keys or account ids.")
    ] = None,
    as_json: AsJson = False,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """It undoes its own orders, also after Ctrl-C. Exits 1 if a belief failed, and 3 if something is left."""
    settings = load_settings(config)
    name = one_account(settings, account)
    assert name is not None
    if save:
        _check_target(save)
    raise typer.Exit(asyncio.run(_certify(settings, name, symbol, save, live=live, as_json=as_json)))


async def _certify(
    settings: Settings, name: str, symbol: str | None, save: Path | None, *, live: bool, as_json: bool
) -> int:
    stop, certificate = asyncio.Event(), None
    async with AsyncExitStack() as exits:
        certification = Certification(
            settings=settings,
            account=name,
            symbol=symbol,
            http=await exits.enter_async_context(new_http_client()),
            wall_ms=now_ms,
            check_idle=partial(_check_no_kafka, settings),
            agree=partial(_agree, live, stop),
            tell=_tell,
            stop=stop,
        )
        if not await has_no_kafka(settings):
            await _join_the_services(certification, exits)
        for number in (*STOP_SIGNALS, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, _interrupt, stop)
        # The report is made while the signals are still caught: a late Ctrl-C must not hide what is left.
        try:
            certificate = await certification.run()
            (print_json if as_json else _print_table)(certificate)
        finally:
            if save:
                _save(save, certification.recording.encode(certificate))
    return _status_of(certificate, was_stopped=stop.is_set())


async def _join_the_services(certification: Certification, exits: AsyncExitStack) -> None:
    """Reads their journal, obeys their bans, and tells them of ours."""
    settings = certification.settings
    publishing: list[asyncio.Task[None]] = []
    await ensure_topics(settings)
    log = await exits.enter_async_context(KafkaLog(settings))
    tasks, control = await exits.enter_async_context(Tasks()), ControlFeed(log)
    await control.catch_up()

    async def follow() -> None:
        with suppress(LogError):  # The next read of the journal ends the trials.
            await control.follow(lambda: None)

    async def finish_publishing() -> None:
        if publishing:
            await asyncio.wait(publishing, timeout=PUBLISH_S)

    tasks.spawn(follow())
    exits.push_async_callback(finish_publishing)
    certification.check_idle = partial(check_journal, log, settings, certification.account)
    certification.bans = control.bans
    certification.announce = lambda ban: publishing.append(tasks.spawn(control.publish(ban)))


async def _check_no_kafka(settings: Settings, _: Market) -> None:
    if not await has_no_kafka(settings):
        raise Refusal("Kafka has started since the run began, so the services may be trading.")


async def _agree(live: bool, stop: asyncio.Event, cost: Cost) -> None:
    traded = f"{plain(cost.notional)} {cost.currency}"
    stated = (
        f"It sends up to {cost.orders} orders on {cost.symbol}, which buy and sell up to {traded} in all, "
        f"for about {plain(cost.fees)} {cost.currency} in fees, and the spread."
    )
    if cost.live and not live:
        raise Refusal(f"This account has real money. {stated} To accept that, add --live.")
    _tell(stated)
    if cost.live:
        _tell(f"This is real money. It starts in {SECOND_THOUGHTS_S} s, unless you press Ctrl-C.")
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), SECOND_THOUGHTS_S)


def _interrupt(stop: asyncio.Event) -> None:
    again = "Still undoing the run's orders. Killing this process would leave them at the venue."
    _tell(again if stop.is_set() else "Interrupted. Undoing the run's orders first.")
    stop.set()


def _tell(line: str) -> None:
    """The run must go on to its end when nobody reads its output any more."""
    with suppress(OSError):
        typer.echo(printable(line), err=True)


def _check_target(path: Path) -> None:
    """Before any order is sent."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise Refusal(f"Cannot write {path}. Give --save a file in a folder that exists.")
    if path.is_file() and path.stat().st_size and not path.read_bytes().startswith(b'{"format":'):
        raise Refusal(f"{path} holds something other than a saved run. Give --save another file.")


def _save(path: Path, content: bytes) -> None:
    try:
        if content:
            path.write_bytes(content)
            _tell(f"Saved to {path}. It has no key or account id, but may show balances and other positions.")
    except OSError as error:  # The exit status still has to say what is left.
        _tell(f"Cannot write {path}: {error.strerror}.")


def _print_table(certificate: Certificate) -> None:
    findings, symbol = certificate.findings, certificate.cost.symbol
    width = max(len(finding.belief) for finding in findings)
    say(f"{certificate.account} ({certificate.venue}), on {symbol}")
    for finding in findings:
        verdict = finding.verdict.replace("_", " ")
        say(f"  {finding.belief:<{width}}  {verdict:<9}  {finding.claim}", COLOURS[finding.verdict])
        say(f"  {'':<{width}}  {'':<9}  {finding.detail}")
    counts = (f"{sum(each.verdict == verdict for each in findings)} {verdict}" for verdict in COLOURS)
    say(f"{', '.join(counts).replace('_', ' ')}.")
    if certificate.left:
        say("The run could not make sure that it left nothing. See to this at the venue:", "red")
        for line in certificate.left:
            say(f"  {line}")
    else:
        dust = f" Fees left {coins(certificate.dust, symbol)}, too little to sell." if certificate.dust else ""
        say(f"Nothing that the run opened or placed on {symbol} is left.{dust}")


def _status_of(certificate: Certificate, *, was_stopped: bool) -> int:
    if certificate.left:
        return NOT_FLAT
    if any(finding.verdict == "failed" for finding in certificate.findings):
        return FAILED
    if was_stopped:
        return INTERRUPTED
    return INCONCLUSIVE if any(finding.inconclusive for finding in certificate.findings) else 0
