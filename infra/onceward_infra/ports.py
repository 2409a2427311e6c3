"""Ports on loopback, and the origins at which an account reaches its venue."""

import ipaddress
import random
import socket
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit

from onceward_infra.errors import Refusal
from onceward_infra.settings import Account, Settings
from onceward_infra.venue_hosts import hosts_named, hosts_of

LOOPBACK = "127.0.0.1"

# Below the range that systems give to outgoing connections, one of which could take a port while its server restarts.
_PORTS = range(10_000, 32_768)
_handed_out: set[int] = set()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    """A port that nothing listens on, and that this process has not been given before."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise Refusal(f"Found no free port on {LOOPBACK}.")


def paper_port(settings: Settings) -> int:
    """Where paper accounts without a `base_url` find the paper venue. The first process to ask chooses it."""
    path = settings.data_dir / "paper" / "port"
    try:
        if not path.exists():
            _write_once(path, str(free_port()))
        return int(path.read_text())
    except OSError as error:
        raise Refusal(f"Cannot keep the paper venue's port in {path}: {error.strerror}.") from error
    except ValueError:
        raise Refusal(f"{path} does not hold a port number. Delete it, and a new port is chosen.") from None


def _write_once(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(text)
        draft.flush()
        path.hardlink_to(draft.name)  # unlike a rename, this fails if another process came first


def is_private_url(text: str) -> bool:
    """Whether a secret may be sent there: over TLS, or to this machine."""
    with suppress(ValueError):
        url = urlsplit(text)
        is_private = url.scheme == "https" or (url.scheme == "http" and is_loopback(url.hostname or ""))
        return bool(url.hostname) and url.port != 0 and is_private
    return False


def base_url_of(account: Account, settings: Settings) -> str | None:
    """None: the venue's usual hosts, of which there may be several."""
    if account.base_url:
        return account.base_url
    if account.venue == "paper":
        return f"http://{LOOPBACK}:{paper_port(settings)}"
    hosts = hosts_of(account) if account.region or account.demo else None
    return f"https://{hosts.rest}" if hosts else None


def stream_url_of(account: Account, settings: Settings) -> str | None:
    """None: there is no stream, and the account is only polled.

    A `base_url` that is not the venue's may serve no stream. Nor may the stream go round it, to the venue itself.
    """
    if account.stream_url:
        return account.stream_url
    rest = urlsplit(account.base_url or "").hostname
    if account.venue == "paper" or (rest and is_loopback(rest)):  # The paper venue serves both at one port.
        return str(base_url_of(account, settings)).replace("http", "ws", 1)
    hosts = hosts_named(account, rest) if rest else hosts_of(account)
    return f"wss://{hosts.stream}" if hosts and hosts.stream else None
