"""What `onceward up` does: keep one child running for each service, and for each local server that they need."""

import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Self

from onceward_infra import locks
from onceward_infra.errors import Refusal
from onceward_infra.ports import is_free
from onceward_infra.settings import Settings
from onceward_services.gateway.presence import find_gateway
from onceward_services.operations.history.file import home_of
from onceward_services.tools.local.child import Child, stop_all

WATCH_EVERY_S = 0.05
FIRST_BACK_OFF_S = 0.5
LONGEST_BACK_OFF_S = 5
"""Short, since nobody places a stop while placement is down."""
STEADY_AFTER_S = 30
LOOK_AGAIN_S = 1

Say = Callable[[str], None]


class Job:
    """One command, started again whenever it ends."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name = name
        self.child: Child | None = None
        self.lifeline = subprocess.PIPE
        self.holds: list[int] = []
        self._arguments = arguments
        self._back_off_s = FIRST_BACK_OFF_S
        self._not_before = 0.0

    @property
    def ready(self) -> bool:
        return self.child is not None and self.child.ready

    @property
    def is_ours(self) -> bool:
        """It is this `up` that should be running it."""
        return True

    def tend(self, say: Say) -> None:
        if self.child and not self.child.running:
            self._bury(self.child, say)
        if not self.child and time.monotonic() >= self._not_before and self._may_start():
            say(f"Starting {self.name}.")
            self.child = Child(self.name, self._arguments, lifeline=self.lifeline, holds=self.holds)

    def _may_start(self) -> bool:
        return True

    def _bury(self, child: Child, say: Say) -> None:
        self.child = None
        child.kill()
        if child.refusal:
            raise Refusal(child.refusal)
        if time.monotonic() - child.started_at > STEADY_AFTER_S:
            self._back_off_s = FIRST_BACK_OFF_S
        say(f"Lost {self.name} (exit status {child.status}). It starts again in {self._back_off_s:g} s.")
        self._not_before = time.monotonic() + self._back_off_s
        self._back_off_s = min(2 * self._back_off_s, LONGEST_BACK_OFF_S)


class Server(Job):
    """A job that several `up`s share. The one that holds `up.lock` starts it, and the others stand by.

    `state_lock` is the file that the server itself locks, in the folder that holds its state.
    """

    def __init__(self, name: str, arguments: Sequence[str], port: int, state_lock: Path) -> None:
        super().__init__(name, arguments)
        self.port = port
        self._state_lock = state_lock
        self._turn: IO[bytes] | None = None

    @property
    def ready(self) -> bool:
        return super().ready if self.child else not is_free(self.port)

    @property
    def is_foreign(self) -> bool:
        """Whether the port is taken by something that does not work on our folder."""
        return not is_free(self.port) and not _is_locked(self._state_lock)

    def _may_start(self) -> bool:
        if self._turn is None:
            self._state_lock.parent.mkdir(parents=True, exist_ok=True)
            self._turn = self._state_lock.with_name("up.lock").open("ab")
        return locks.lock(self._turn) and is_free(self.port) and not _is_locked(self._state_lock)


class Gateway(Job):
    """Started only while no other gateway serves this prefix."""

    def __init__(self, settings: Settings, arguments: Sequence[str]) -> None:
        super().__init__("gateway", arguments)
        self.address: str | None = None
        self._settings = settings
        self._turn: IO[bytes] | None = None
        self._is_wanted = False

    @property
    def is_ours(self) -> bool:
        return self._is_wanted

    @property
    def ready(self) -> bool:
        if self.child and not self.child.ready:
            return False
        self.address = self.address or find_gateway(self._settings)
        return self.address is not None

    def _may_start(self) -> bool:
        if self._turn is None:
            home_of(self._settings).mkdir(parents=True, exist_ok=True)
            self._turn = (home_of(self._settings) / "up.lock").open("ab")
        self._is_wanted = locks.lock(self._turn) and find_gateway(self._settings) is None
        self._not_before = time.monotonic() + LOOK_AGAIN_S
        return self._is_wanted

    def _bury(self, child: Child, say: Say) -> None:
        try:
            super()._bury(child, say)
        except Refusal as refusal:
            # Another may have won the port. And once trading has begun, it must not end for want of a gateway.
            if self.address:
                say(f"The gateway cannot start again: {refusal}")
                self._not_before = time.monotonic() + LONGEST_BACK_OFF_S
            elif find_gateway(self._settings) is None:
                raise


class Supervisor:
    """Leaving it stops the services, and then the servers."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._servers: list[Job] = []
        self._services: list[Job] = []
        # The services hold this pipe open too, so the order is the same if we are killed.
        self._lifeline, self._held = os.pipe()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            stop_all(job.child for job in self._services if job.child)
        finally:
            stop_all(job.child for job in self._servers if job.child)
            os.close(self._lifeline)
            os.close(self._held)

    def start_servers(self, servers: Iterable[Server]) -> None:
        for server in servers:
            server.lifeline = self._lifeline
            self._servers.append(server)
            if server.ready:
                self._say(f"Using {server.name} that runs on port {server.port}.")
        self._watch(until=lambda: all(job.ready for job in self._servers))

    def start_services(self, services: Iterable[Job]) -> None:
        for service in services:
            service.holds = [self._held]
            self._services.append(service)
        self._watch(until=lambda: all(job.ready for job in self._servers + self._services))

    def watch_for_ever(self) -> None:
        self._watch(until=lambda: False)

    def _watch(self, until: Callable[[], bool]) -> None:
        while not until():
            for job in self._servers + self._services:
                job.tend(self._say)
            time.sleep(WATCH_EVERY_S)


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        return not locks.lock(file)
