"""`onceward export`"""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from onceward_infra.errors import Refusal
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config

FILES = {"rules": "prometheus/rules.yaml", "dashboard": "grafana/onceward.json"}


def command(
    what: Annotated[str, typer.Argument(help="rules (YAML, for Prometheus) or dashboard (JSON, for Grafana).")],
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this file. Default: print.")] = None,
    config: Config = DEFAULT_CONFIG,
) -> None:
    """They fit this release's metrics, so export them again after an upgrade. The config is not read."""
    path = FILES.get(what.strip().lower())
    if path is None:
        raise Refusal(f"There is no {what!r} to export. Choose {' or '.join(FILES)}.")
    content = files("onceward_infra").joinpath(path).read_bytes()
    if output:
        output.write_bytes(content)
    else:
        typer.echo(content, nl=False)
