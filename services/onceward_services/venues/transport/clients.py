"""One HTTP client for each address that this process sends from."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onceward_infra.egress import ResolvedEgress, read_egresses
from onceward_infra.settings import Account, Settings
from onceward_infra.tasks import Tasks
from onceward_services.venues.transport.wire import new_http_client


class HttpClients:
    """One that a reload replaces stays open for its requests in flight, and its idle connections lapse."""

    def __init__(self, own: Any, tasks: Tasks, tap: Callable[[Any], Any]) -> None:
        self._tasks, self._tap = tasks, tap
        self._egresses: dict[str, ResolvedEgress] = {}
        self._clients: dict[ResolvedEgress | None, Any] = {None: tap(own)}

    def configure(self, settings: Settings) -> dict[str | None, str | None]:
        """Returns, by egress, why its accounts must take no entries."""
        found = read_egresses(settings)
        for name, egress in found.items():
            known = self._egresses.get(name)
            if egress.is_usable:
                self._egresses[name] = replace(egress, fault=None)
            # A proxy's file that goes missing leaves the open lots with the URL that was read from it.
            elif known is None or not known.is_usable:
                self._egresses[name] = egress
        return {name: egress.fault for name, egress in found.items()}

    def egress_of(self, account: Account) -> ResolvedEgress | None:
        return None if account.egress is None else self._egresses[account.egress]

    def of(self, account: Account) -> Any:
        if (egress := self.egress_of(account)) not in self._clients:
            client = new_http_client(egress)
            self._tasks.at_exit.push_async_callback(client.close)
            self._clients[egress] = self._tap(client)
        return self._clients[egress]
