"""The entry point. Only the module of the command that was asked for is imported."""

import sys
from importlib import import_module
from typing import NoReturn

import typer

from onceward_infra.errors import Refusal
from onceward_infra.log import LogError
from onceward_schemas.values import printable
from onceward_services.tools.local import tether

COMMANDS = {
    "demo": "Play a short story of faults on real Kafka, and check it against the paper venue's ledger.",
    "drill": "Kill, freeze and mislead real services under load, and judge them from the paper venue's ledger.",
    "init": "Write a commented config with a paper account.",
    "check": "Test each account's key, mode, clock and positions, and show which guarantees it gets.",
    "certify": "Try what onceward believes of a venue on one account, with the smallest legal orders.",
    "up": "Run every service, with the local broker and the paper venue if they are needed.",
    "run": "Run one service in this process.",
    "send": "Publish a signal from options, or signals from a file.",
    "validate": "Show how each signal in a file is understood. Sends nothing.",
    "status": "Show accounts, positions, unknown orders and bans.",
    "explain": "Tell one signal's whole story.",
    "trades": "List each lot with its prices, fees and profit, or export them as CSV.",
    "pnl": "Add up profit, fees and funding, by account, strategy, symbol or day.",
    "outages": "Show each outage: its length, what differed, and the orders sent about it.",
    "halt": "Stop taking entries.",
    "resume": "Take entries again, after a halt or manage-only.",
    "flatten": "Halt, and close every lot of ours at the market.",
    "resolve": "Settle an unknown order, or a lot that no longer exists, by hand.",
    "adopt": "Give a position that onceward did not open a stop, and look after it from now on.",
    "abandon": "Stop looking after an account whose key no longer works, so that it can leave the config.",
    "export": "Print the Prometheus alert rules, or the Grafana dashboard.",
    "broker": "Run single-node Apache Kafka on loopback.",
    "paper": "Run the paper venue on loopback.",
    "price": "Show or move a price on the paper venue.",
}
SERVICES = {
    "dedup": "onceward_streams.service:run_dedup",
    "placement": "onceward_services.placement.service:run_placement",
    "reconciler": "onceward_services.reconciler.service:run_reconciler",
    "gateway": "onceward_services.gateway.service:run_gateway",
}
INTERRUPTED = 130


def main() -> NoReturn:
    if tether.is_tethered():
        tether.stop_with_parent()
    arguments = sys.argv[1:] or ["--help"]
    try:
        sys.exit(_application(arguments[0])(arguments, prog_name="onceward", standalone_mode=False))
    except typer.TyperException as error:
        usage = f"onceward {arguments[0]}" if arguments[0] in COMMANDS else "onceward"
        _refuse(f"{error.format_message().rstrip('.')}. See `{usage} --help`.".replace("?.", "?"))
    except (Refusal, LogError) as error:
        _refuse(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        _refuse(f"Cannot use {error.filename}: {error.strerror}.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _application(wanted: str) -> typer.Typer:
    app = typer.Typer(
        help="Order execution on Kafka: each signal trades at most once, and no position is left without a stop.",
        add_completion=False,
        pretty_exceptions_enable=False,  # they can show locals, and so secrets
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_options)
    for name, summary in COMMANDS.items():
        command = import_module(f"onceward_services.cli.{name}").command if name == wanted else lambda: None
        app.command(name, help=f"{summary}\n\n{command.__doc__ or ''}")(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"onceward {version('onceward')}")
        raise typer.Exit


def _options(
    _: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def _refuse(message: str) -> NoReturn:
    line = printable(" ".join(part.strip() for part in message.splitlines()))
    if tether.is_tethered():
        print(line)  # for the parent to report, once, however many of its children have the same complaint
    else:
        print(f"onceward: {line}", file=sys.stderr)
    sys.exit(tether.REFUSED)
