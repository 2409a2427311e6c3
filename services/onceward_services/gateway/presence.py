"""Where a gateway keeps its state, and how another process finds one that is running."""

import hashlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from onceward_infra import locks
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import connection
from onceward_infra.ports import LOOPBACK
from onceward_infra.settings import Settings
from onceward_services.operations.history.file import home_of

MARK_HEADER = "Onceward-Gateway"
MAX_SEATS = 64
PROBE_WITHIN_S = 2


def mark_of(settings: Settings) -> str:
    """Sent with every response. It tells whose gateway this is, but only to someone who has the config."""
    cluster = connection(settings)["bootstrap_servers"]
    return hashlib.sha256(f"{settings.kafka.topic_prefix} {cluster}".encode()).hexdigest()[:16]


def address_of(host: str, port: int) -> str:
    reachable = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"


@contextmanager
def take_seat(settings: Settings) -> Iterator[Path]:
    """The first folder that no running gateway has, so that several can share a `data_dir`."""
    for number in range(MAX_SEATS):
        seat = home_of(settings) / str(number)
        seat.mkdir(parents=True, exist_ok=True)
        with (seat / "lock").open("ab") as lock:
            if not locks.lock(lock):
                continue
            try:
                yield seat
            finally:
                (seat / "address").unlink(missing_ok=True)
            return
    raise Refusal(f"{MAX_SEATS} gateways run from {settings.data_dir}. Give this one another data_dir.")


def find_gateway(settings: Settings) -> str | None:
    """The address of one that serves this prefix: at the configured port or, if that is 0, from this `data_dir`."""
    if settings.http.port:
        addresses = [address_of(settings.http.host, settings.http.port)]
    else:
        addresses = []
        for file in sorted(home_of(settings).glob("*/address")):
            with suppress(FileNotFoundError):
                addresses.append(file.read_text())
    return next((address for address in addresses if address and _mark_at(address) == mark_of(settings)), None)


def _mark_at(address: str) -> str | None:
    try:
        with closing(HTTPConnection(urlsplit(address).netloc, timeout=PROBE_WITHIN_S)) as gateway:
            gateway.request("HEAD", "/signals")
            return gateway.getresponse().getheader(MARK_HEADER)
    except (OSError, HTTPException):
        return None
