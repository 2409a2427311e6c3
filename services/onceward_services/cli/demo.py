"""`onceward demo`"""

import asyncio
import shlex
import shutil
import signal
import sys
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated

import typer
from rich.console import Console

from onceward_schemas.message import to_json
from onceward_services.cli.main import INTERRUPTED
from onceward_services.cli.terminal import DEFAULT_CONFIG, AsJson, exit_on_signal
from onceward_services.gateway.presence import find_gateway
from onceward_services.tools.demo.show import play, stage
from onceward_services.tools.local.stack import Stack


def command(
    keep: Annotated[bool, typer.Option("--keep", help="Leave it running afterwards, until Ctrl-C.")] = False,
    as_json: AsJson = False,
    config: Annotated[Path, typer.Option(metavar="FILE", help="Not read: the demo has its own.")] = DEFAULT_CONFIG,
) -> None:
    """It runs in a temporary folder, on free ports, and exits 0 only if every claim held."""
    console = Console(stderr=as_json, markup=False, highlight=False, emoji=False)
    folder = Path(mkdtemp(prefix="onceward-demo-"))
    exit_on_signal(INTERRUPTED)
    failed = True
    try:
        with stage(folder, console) as stack:
            claims = asyncio.run(play(stack, console))
            for claim in claims if as_json else ():
                typer.echo(to_json(claim._asdict()))
            failed = not all(claim.held for claim in claims)
            exit_on_signal(int(failed))
            if keep:
                _keep(stack, console)
    except SystemExit as stopped:
        failed = failed and stopped.code != INTERRUPTED
        raise
    finally:
        if failed and (folder / "logs").exists():
            console.print(f"The logs are kept in {folder / 'logs'}", soft_wrap=True)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    raise typer.Exit(int(failed))


def _keep(stack: Stack, console: Console) -> None:
    program = "onceward" if shutil.which("onceward") else shlex.quote(str(Path(sys.executable).with_name("onceward")))
    entry = "--account main --symbol SOLUSDT --side short --amount 5 --stop-loss 2% --wait"
    asyncio.run(stack.start("gateway"))
    console.print(f"\nIt keeps running until Ctrl-C. The dashboard: {find_gateway(stack.settings)}", soft_wrap=True)
    console.print("Send it a signal from another terminal:")
    console.print(f"  {program} send --config {shlex.quote(str(stack.config))} {entry}", soft_wrap=True)
    console.print(f"The venue's ledger: {stack.paper_url}/paper/ledger", soft_wrap=True)
    console.print(f"The services' logs: {stack.folder / 'logs'}", soft_wrap=True)
    while True:
        signal.pause()
