"""One real broker for the whole run, and a guard that keeps every test on loopback."""

import sys

import pytest

from onceward_infra.broker import Broker
from onceward_infra.jars import kafka_jars
from onceward_infra.ports import free_port, is_loopback


class LoopbackGuard:
    """An audit hook. ccxt's default URLs are real venues, so one that was not replaced must fail, not connect."""

    def __init__(self):
        self.armed = False
        self.refused = []

    def __call__(self, event, args):
        if event == "socket.getaddrinfo":
            host = args[0].decode() if isinstance(args[0], bytes) else args[0]
        elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
            host = args[1][0]
        else:
            return
        if self.armed and host and not is_loopback(host):
            self.refused.append(host)
            raise ConnectionRefusedError(f"Tests may only connect to loopback, not to {host}")


GUARD = LoopbackGuard()
sys.addaudithook(GUARD)


@pytest.fixture(scope="session", autouse=True)
def loopback_guard():
    kafka_jars()  # the one download, before the guard is armed
    GUARD.armed = True
    yield GUARD
    GUARD.armed = False


@pytest.fixture(autouse=True)
def no_connection_left_loopback(loopback_guard):
    """Fail the test even if the code under test took the refusal for an outage."""
    yield
    refused, loopback_guard.refused = loopback_guard.refused, []
    assert not refused, f"The test tried to reach {refused}"


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Shared by every test: use a topic prefix of your own, and start another broker if you need to kill one."""
    started = Broker(free_port(), tmp_path_factory.mktemp("broker"))
    started.start()
    yield started
    started.kill()


def pytest_collection_modifyitems(items):
    """The files that take minutes go first, so that no worker is left alone with one at the end."""
    slow = ("simulation", "e2e")
    items.sort(key=lambda item: slow.index(folder) if (folder := item.path.parent.name) in slow else len(slow))
