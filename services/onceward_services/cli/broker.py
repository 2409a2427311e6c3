"""`onceward broker`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from onceward_infra.broker import Broker
from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import LOCAL_BROKER
from onceward_infra.settings import Settings
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config, announce, exit_on_signal
from onceward_services.tools.local.tether import is_tethered

LOCAL_PORT = int(LOCAL_BROKER.rpartition(":")[2])


def command(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = LOCAL_PORT,
    data_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: broker, in the config's data_dir.")
    ] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """It needs Java 17 or later, and no config."""
    if data_dir is None:
        settings = load_settings(config) if config != DEFAULT_CONFIG or config.exists() else Settings()
        data_dir = settings.data_dir / "broker"
    exit_on_signal()
    with Broker(port, data_dir) as broker:
        announce(f"Kafka is ready at {broker.address}. Its data and log are in {broker.data_dir}.")
        while broker.running:
            time.sleep(0.1)
    if is_tethered():
        raise typer.Exit(1)  # a crash, which `up` answers with a restart
    raise Refusal(f"Kafka has stopped. See {broker.log_file}.")
