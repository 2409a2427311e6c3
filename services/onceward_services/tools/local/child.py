"""An `onceward` command as a child process that never outlives its parent."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile

from onceward_infra.monitoring import PORT_LINE, TELL_PORT
from onceward_services.tools.local import tether


class Child:
    """Started on creation. Its log goes to `log`, or to our standard error.

    It stops when the pipe `lifeline` ends, which by default is when this process does. It keeps `holds` open.
    """

    def __init__(
        self,
        name: str,
        arguments: Sequence[str],
        *,
        log: Path | None = None,
        env: Mapping[str, str] = os.environ,
        lifeline: int = subprocess.PIPE,
        holds: Sequence[int] = (),
    ) -> None:
        self.name = name
        self.log = log
        self.started_at = time.monotonic()
        self._said = ""
        self._stdout = TemporaryFile()  # noqa: SIM115 (closed by `kill`)
        with ExitStack() as files:
            self._process = subprocess.Popen(
                # -P, or a signal.py in the user's folder would be imported in place of Python's.
                [sys.executable, "-P", "-m", "onceward_services.cli", *arguments],
                stdin=lifeline,
                stdout=self._stdout,
                stderr=files.enter_context(log.open("ab")) if log else None,
                env={**env, tether.VARIABLE: "1", TELL_PORT: "1"},
                pass_fds=holds,
                process_group=0,  # Ctrl-C reaches only the parent, which knows the order to stop in
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def status(self) -> int | None:
        """None while it runs, and minus the signal's number if one ended it."""
        return self._process.poll()

    @property
    def running(self) -> bool:
        return self.status is None

    @property
    def ready(self) -> bool:
        return self.running and " is ready" in self._output()

    @property
    def metrics_port(self) -> int | None:
        told = re.search(rf"^{PORT_LINE}(\d+)\n", self._output(), re.MULTILINE)
        return int(told[1]) if told else None

    @property
    def refusal(self) -> str | None:
        """Its message, if it ended on a user's error."""
        lines = self._output().splitlines() if self.status == tether.REFUSED else []
        return lines[-1] if lines else None

    def signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def terminate(self) -> None:
        """Ask it to stop, and do not wait."""
        self.signal(signal.SIGTERM)
        self.thaw()

    def wait(self, timeout_s: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(timeout_s, 0))
        return self.status

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output()
        self._stdout.close()
        if self._process.stdin:
            self._process.stdin.close()

    def _output(self) -> str:
        with suppress(ValueError, OSError):  # It has been closed, perhaps by another thread.
            self._said = os.pread(self._stdout.fileno(), 65_536, 0).decode(errors="replace")
        return self._said


def stop_all(children: Iterable[Child]) -> None:
    """Side by side, and by force if need be."""
    children, deadline = list(children), time.monotonic() + tether.STOP_WITHIN_S
    try:
        for child in children:
            child.terminate()
        for child in children:
            child.wait(deadline - time.monotonic())
    finally:
        for child in children:
            child.kill()
