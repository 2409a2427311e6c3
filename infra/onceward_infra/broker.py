"""Real Apache Kafka on loopback, as a child process that never outlives its parent."""

import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Self

from onceward_infra import locks
from onceward_infra.errors import Refusal
from onceward_infra.jars import kafka_jars
from onceward_infra.ports import LOOPBACK, free_port, is_free

START_TIMEOUT_S = 120
STOP_TIMEOUT_S = 15
CLUSTER_ID = "oncewardLocalKafka000w"

# The optimising compiler and a concurrent collector would take more of a small machine than they give back.
JVM_FLAGS = (
    "-Xms128m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)

# Standard input is a pipe from the parent, so it ends however the parent does. A subshell waits for that, and then
# kills the process group. Java takes over the shell's process id.
TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&- </dev/null'


class Broker:
    """One node. Alone by default; `controllers` maps each node id of a cluster to its controller's port."""

    def __init__(
        self,
        port: int,
        data_dir: Path,
        *,
        node_id: int = 1,
        controllers: Mapping[int, int] | None = None,
        properties: Mapping[str, object] | None = None,
    ) -> None:
        self.port = port or free_port()
        self.data_dir = data_dir.absolute()
        self.node_id = node_id
        self.log_file = self.data_dir / "broker.log"
        self._controllers = controllers
        self._overrides = properties or {}
        self._process: subprocess.Popen[bytes] | None = None
        self._held = ExitStack()

    @property
    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    @property
    def pid(self) -> int:
        assert self._process, "the broker has not been started"
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once it serves."""
        if self.running:
            return
        self.kill()
        try:
            self.launch()
            self.wait_until_serving()
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, which makes the next start quicker."""
        try:
            if self._process:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(STOP_TIMEOUT_S)
        finally:
            self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._held.close()

    def launch(self) -> None:
        """The first half of `start`. No node of a cluster serves until most of them have been launched."""
        self._claim()
        java = [find_java(), *JVM_FLAGS, "-cp", str(kafka_jars() / "*")]
        (self.data_dir / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in self._properties().items()))
        if self.log_file.exists():
            self.log_file.replace(self.log_file.with_suffix(".previous.log"))
        if not (self.data_dir / "topics" / "meta.properties").exists():
            with self._spawn(*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c") as formatter:
                if formatter.wait():
                    raise self._failure("could not prepare its storage")
        self._process = self._held.enter_context(self._spawn(*java, "kafka.Kafka"))

    def wait_until_serving(self) -> None:
        """The second half of `start`. Kafka opens its port last."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline:
            if not self.running:
                raise self._failure("stopped while starting")
            with suppress(OSError), socket.create_connection((LOOPBACK, self.port), timeout=1):
                return
            time.sleep(0.05)
        raise self._failure(f"did not start within {START_TIMEOUT_S} s")

    def _claim(self) -> None:
        if not 0 < self.port < 65536:
            raise Refusal(f"{self.port} is not a port. Choose one from 1 to 65535.")
        try:
            self.data_dir.mkdir(parents=True, exist_ok=True)
            if not locks.lock(self._held.enter_context((self.data_dir / "broker.lock").open("w"))):
                raise Refusal(f"Another broker is using {self.data_dir}. Stop it, or choose another folder.")
        except OSError as error:
            raise Refusal(f"Cannot keep the broker's data in {self.data_dir}: {error.strerror}.") from error
        if not is_free(self.port):
            raise Refusal(f"Port {self.port} is in use or not allowed. Stop what listens there, or choose another.")

    def _spawn(self, *command: str) -> subprocess.Popen[bytes]:
        with self.log_file.open("ab") as log:
            return subprocess.Popen(
                ["/bin/sh", "-c", TETHER, "sh", *command, "server.properties"],
                cwd=self.data_dir,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C must not stop Kafka before the services that are still writing to it
            )

    def _properties(self) -> dict[str, object]:
        controllers = self._controllers or {self.node_id: free_port()}
        replicas = min(3, len(controllers))
        in_sync = min(2, replicas)
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{LOOPBACK}:{controllers[self.node_id]}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{node}@{LOOPBACK}:{port}" for node, port in controllers.items()),
            "log.dirs": "topics",  # relative, so that no character of the user's path needs escaping
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 1,
            "offsets.retention.minutes": 10 * 365 * 24 * 60,  # by default a week's break would lose them
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": in_sync,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 8 * 2**20,
            # A killed node is replaced as leader, and let back in, only once its session has run out.
            "broker.heartbeat.interval.ms": 250,
            "broker.session.timeout.ms": 3000,
            **self._overrides,
        }

    def _failure(self, what: str) -> Refusal:
        causes = re.findall(r"\w(?:Exception|Error): (.+)", self.log_file.read_text(errors="replace"))
        return Refusal(f"Kafka {what}{': ' + causes[-1].rstrip('.') if causes else ''}. See {self.log_file}.")


class Cluster:
    """Several nodes on loopback. Each of `brokers` can be killed and started again by itself."""

    def __init__(self, data_dir: Path, size: int = 3, properties: Mapping[str, object] | None = None) -> None:
        controllers = {node: free_port() for node in range(1, size + 1)}
        self.brokers = [
            Broker(free_port(), data_dir / f"node-{node}", node_id=node, controllers=controllers, properties=properties)
            for node in controllers
        ]

    @property
    def address(self) -> str:
        return ",".join(broker.address for broker in self.brokers)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        try:
            for broker in self.brokers:
                broker.launch()
            for broker in self.brokers:
                broker.wait_until_serving()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Kill them, since the last node would wait in vain for a quorum to approve a clean shutdown."""
        for broker in self.brokers:
            broker.kill()


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    for java in filter(None, [home and shutil.which("java", path=Path(home, "bin")), shutil.which("java")]):
        if _major_version(java) >= 17:
            return str(Path(java).absolute())
    raise Refusal(
        "The local Kafka broker needs Java 17 or later, and neither JAVA_HOME nor PATH has it. "
        "Install it, or set kafka.bootstrap_servers to a cluster of your own."
    )


@cache
def _major_version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(\d+)', banner)
    return int(found[1]) if found else 0
