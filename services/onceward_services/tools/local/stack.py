"""A throwaway onceward: a config in a folder, and real processes that can be killed, frozen and started again."""

import asyncio
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self
from urllib.parse import quote

from onceward_infra.config import load_settings
from onceward_infra.config.tables import SECRETS_BY_VENUE
from onceward_infra.errors import Refusal
from onceward_infra.ports import LOOPBACK, free_port
from onceward_services.tools.local.child import Child, stop_all
from onceward_services.tools.local.collector import Collector

PIPELINE = ("dedup", "placement", "reconciler")
READY_WITHIN_S = 120

Table = Mapping[str, object]


class Stack:
    """`accounts`, `policy` and `kafka` are those tables of the config.

    Whatever its `venue`, an account trades on this stack's paper venue, whose ledger has it under the same name.
    Nothing runs until `start`; leaving the stack kills what still does.
    """

    def __init__(
        self,
        folder: Path,
        bootstrap_servers: str,
        accounts: Mapping[str, Table],
        *,
        policy: Table | None = None,
        kafka: Table | None = None,
        moving: bool = False,
    ) -> None:
        self.folder = folder.absolute()
        self.config = self.folder / "onceward.toml"
        self.collector = Collector()
        self.children: list[Child] = []
        """Every process that was started, living or not."""
        self._paper_port = free_port()
        self._moving = moving
        self.paper_url = f"http://{LOOPBACK}:{self._paper_port}"
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        cluster = {"bootstrap_servers": bootstrap_servers, "topic_prefix": f"s{secrets.token_hex(4)}", "partitions": 2}
        limits = {"max_order_notional": 1_000_000, **(policy or {})}  # required of every venue but paper
        tables: dict[str, Table] = {"kafka": {**cluster, **(kafka or {})}, "http": {"port": 0}, "policy": limits}
        tables |= {f"accounts.{_toml(name)}": self._account(name, table) for name, table in accounts.items()}
        self.config.write_text("\n".join(_lines(tables)), encoding="utf-8")
        self.settings = load_settings(self.config)

    def __enter__(self) -> Self:
        self.collector.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            child.kill()
        self.collector.__exit__()

    @property
    def env(self) -> dict[str, str]:
        """Ours, but with traces going to `collector` and nowhere else."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        return env | {"OTEL_EXPORTER_OTLP_ENDPOINT": self.collector.url, "no_proxy": LOOPBACK}

    def launch(self, name: str) -> Child:
        """Start one more `paper` or service, and do not wait for it."""
        arguments = ["run", name]
        if name == "paper":
            arguments = ["paper", "--port", str(self._paper_port), "--data-dir", str(self.folder / "paper")]
            arguments.append("--moving" if self._moving else "--still")
        log = self.folder / "logs" / f"{name}-{sum(child.name == name for child in self.children) + 1}.log"
        self.children.append(Child(name, [*arguments, "--config", str(self.config)], log=log, env=self.env))
        return self.children[-1]

    async def start(self, *names: str) -> list[Child]:
        """Launch these side by side, and return once all are ready. A name may be given several times."""
        return await ready(*map(self.launch, names))

    def running(self, *names: str) -> list[Child]:
        return [child for child in self.children if child.name in names and child.running]

    def kill(self, *names: str) -> None:
        """SIGKILL every process with one of these names."""
        for child in self.running(*names):
            child.kill()

    async def stop(self, *names: str) -> None:
        """SIGTERM every process with one of these names, and wait for them to end."""
        await asyncio.to_thread(stop_all, self.running(*names))

    def _account(self, name: str, table: Table) -> Table:
        account: dict[str, object] = {"venue": "paper", "base_url": self.paper_url}
        if table.get("venue", "paper") != "paper" and not {"api_key_env", "api_key_file"} & table.keys():
            key = quote(name, safe="")
            (self.folder / "keys").mkdir(exist_ok=True)
            for source in SECRETS_BY_VENUE.get(str(table["venue"]), ("api_key", "secret")):
                account[f"{source}_file"] = file = f"keys/{key}.{source}"
                (self.folder / file).write_text(key if source == "api_key" else f"paper-{key}")
            account["account_id"] = key if table["venue"] == "oanda" else None
        return {**account, **table}


async def ready(*children: Child) -> list[Child]:
    """Return once all are ready. Raises `Refusal` if one ends first, or takes too long."""
    deadline = asyncio.get_running_loop().time() + READY_WITHIN_S
    while waiting := [child for child in children if not child.ready]:
        for child in waiting:
            if not child.running or asyncio.get_running_loop().time() > deadline:
                raise Refusal(child.refusal or f"{child.name} did not start. See {child.log}.")
        await asyncio.sleep(0.02)
    return list(children)


def _lines(tables: Mapping[str, Table]) -> Iterator[str]:
    for header, table in tables.items():
        yield f"[{header}]"
        yield from (f"{key} = {_toml(value)}" for key, value in table.items() if value is not None)
        yield ""


def _toml(value: object) -> str:
    """For text, numbers, booleans and lists of them, JSON is TOML."""
    return json.dumps(value, default=str, ensure_ascii=False)
