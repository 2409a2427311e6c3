"""`onceward up`"""

import asyncio
from collections.abc import Iterator

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import connection
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.ports import paper_port
from onceward_infra.secrets import check_credentials
from onceward_infra.settings import Settings
from onceward_services.cli.broker import LOCAL_PORT
from onceward_services.cli.main import SERVICES
from onceward_services.cli.notices import announce_restrictions
from onceward_services.cli.terminal import DEFAULT_CONFIG, Config, announce, exit_on_signal
from onceward_services.tools.local.metrics import serving_metrics
from onceward_services.tools.local.supervisor import Gateway, Job, Server, Supervisor


def command(config: Config = DEFAULT_CONFIG) -> None:
    """Each is a process of its own, and is started again if it crashes. Several of these can run at once."""
    settings = load_settings(config)
    if not settings.accounts:
        raise Refusal(f'{config} has no accounts. Add a table [accounts.main] with venue = "paper".')
    check_credentials(settings)
    option = ["--config", str(config.absolute())]
    servers = [*_broker(settings), *_paper(settings, option)]
    gateway = Gateway(settings, ["run", "gateway", *option])
    services = [*(Job(name, ["run", name, *option]) for name in SERVICES if name != gateway.name), gateway]
    exit_on_signal()
    # Scripts wait for the word "ready". No earlier line holds it, or any text of the user's, which might.
    with serving_metrics(settings.http, services) as metrics_address, Supervisor(announce) as supervisor:
        supervisor.start_servers(servers)
        asyncio.run(ensure_topics(settings))
        supervisor.start_services(services)
        topic, address = f"{settings.kafka.topic_prefix}.signals", connection(settings)["bootstrap_servers"]
        announce(
            f"onceward is ready: publish to {topic} at {address}, or use `onceward send`. "
            f"The dashboard is at {gateway.address}. Ctrl-C stops it."
        )
        announce(f"All services' metrics are at {metrics_address}")
        announce_restrictions(settings)
        supervisor.watch_for_ever()


def _broker(settings: Settings) -> Iterator[Server]:
    if settings.kafka.bootstrap_servers:
        return
    folder = settings.data_dir / "broker"
    broker = Server("the local broker", ["broker", "--data-dir", str(folder)], LOCAL_PORT, folder / "broker.lock")
    if not broker.is_foreign:
        yield broker
    elif (folder / "topics" / f"{settings.kafka.topic_prefix}.events-0").exists():
        raise Refusal(
            f"This config's journal is in {folder}, but something else listens on port {LOCAL_PORT}. "
            "Stop it, or set kafka.bootstrap_servers to use it instead."
        )
    else:
        # If it goes away we wait for it. One that we started in its place would have an empty journal.
        announce(f"Using the broker that runs on port {LOCAL_PORT}, which keeps its data elsewhere.")


def _paper(settings: Settings, option: list[str]) -> Iterator[Server]:
    if not any(account.venue == "paper" and not account.base_url for account in settings.accounts.values()):
        return
    folder = settings.data_dir / "paper"
    paper = Server("the paper venue", ["paper", *option], paper_port(settings), folder / "paper-venue.jsonl")
    if paper.is_foreign:
        raise Refusal(
            f"Something else listens on port {paper.port}, which is the paper venue's. "
            f"Stop it, or delete {folder / 'port'} to have another port chosen."
        )
    yield paper
