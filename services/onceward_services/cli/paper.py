"""`onceward paper`"""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.ports import LOOPBACK, is_free, paper_port
from onceward_services.cli.serving import serve
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config, announce
from onceward_services.paper.server import serve_paper
from onceward_services.paper.store import StoreError


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Listen here, and read no config. 0 picks a free port.")
    ] = None,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep state here. With --port alone, none is kept.")
    ] = None,
    moving: Annotated[bool, typer.Option("--moving/--still", help="Whether prices move by themselves.")] = True,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """By default it listens where the config's paper accounts look for it, and keeps its state in data_dir."""
    if port is None:
        settings = load_settings(config)
        port, data_dir = paper_port(settings), data_dir or settings.data_dir / "paper"
    if not is_free(port):
        raise Refusal(f"Port {port} is in use or not allowed. Is the paper venue running? If not, pass another --port.")
    try:
        # uvloop accepts one connection per turn of its loop. Under load, new ones would wait for many seconds.
        serve(partial(_serve, port, data_dir, moving), asyncio.run)
    except StoreError as error:
        raise Refusal(f"The paper venue cannot start: {error}.") from None


async def _serve(port: int, data_dir: Path | None, moving: bool, stop: asyncio.Event) -> None:
    def on_ready(port: int) -> None:
        announce(f"The paper venue is ready at http://{LOOPBACK}:{port}")

    serving = asyncio.create_task(serve_paper(port, data_dir, moving=moving, on_ready=on_ready))
    serving.add_done_callback(lambda _: stop.set())
    await stop.wait()
    serving.cancel()
    with suppress(asyncio.CancelledError):
        await serving
