"""`onceward run`"""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from inspect import iscoroutinefunction
from pkgutil import resolve_name
from typing import Annotated

import typer

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.health import HEALTH
from onceward_infra.interpreter import tune_the_interpreter
from onceward_infra.monitoring import monitoring
from onceward_infra.reloads import Reloads
from onceward_infra.secrets import webhook_url
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_infra.telemetry import start_telemetry, stop_telemetry
from onceward_services.cli.main import SERVICES
from onceward_services.cli.serving import serve
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config, announce
from onceward_services.operations.paging.pager import Pager
from onceward_services.runtime.config_watch import ConfigWatch

PAGERS = ("reconciler", "gateway")
"""Not placement: its death is what most needs a page, and its loop has stops to place."""
HEALTH_TICK_S = 0.25
VETS = {
    "placement": "onceward_services.runtime.instance:check_venues",
    "reconciler": "onceward_services.runtime.instance:check_venues",
    "gateway": "onceward_services.gateway.ingress:Ingress",
}
"""What raises if a service could not run on a new config."""
ROUTE_AFTER_S = 2


def command(
    service: Annotated[str, typer.Argument(help=f"One of {', '.join(SERVICES)}.")], config: Config = DEFAULT_CONFIG
) -> None:
    """Start any number of each. SIGTERM or Ctrl-C drains and stops it; a second one ends it at once."""
    name = service.strip().lower()
    if name not in SERVICES:
        raise Refusal(f"There is no service {service!r}. Choose one of {', '.join(SERVICES)}.")
    settings = load_settings(config)
    run = resolve_name(SERVICES[name])

    def on_ready(address: str | None = None) -> None:
        HEALTH.not_serving = None
        announce(f"{name} is ready at {address}" if address else f"{name} is ready")

    start_telemetry(name)
    tune_the_interpreter()
    # Those that route signals wait, so that placement knows a new account before its first signal.
    vet, after_s = VETS.get(name), 0 if name in ("placement", "reconciler") else ROUTE_AFTER_S
    reloads = ConfigWatch(name, config, settings, resolve_name(vet) if vet else lambda _: None, after_s).start()
    try:
        with monitoring(name, settings.http):
            if iscoroutinefunction(run):
                serve(partial(_attended, name, settings, reloads, partial(run, settings, on_ready, reloads=reloads)))
            else:
                run(settings, on_ready, reloads)  # Faust needs its own loop, so dedup also sees to signals and health
    finally:
        stop_telemetry()


async def _attended(
    name: str,
    settings: Settings,
    reloads: Reloads,
    run: Callable[[asyncio.Event], Coroutine[None, None, None]],
    stop: asyncio.Event,
) -> None:
    url = webhook_url(settings.alerts) if name in PAGERS else None
    async with Tasks() as tasks:
        tasks.spawn(_show_life(stop))
        if url:
            pager = Pager(settings, url)
            tasks.spawn(pager.run())
            tasks.spawn(reloads.follow(pager.reconfigure))
        await run(stop)


async def _show_life(stop: asyncio.Event) -> None:
    while not stop.is_set():
        HEALTH.tick()
        await asyncio.sleep(HEALTH_TICK_S)
    HEALTH.not_serving = "It is shutting down."
