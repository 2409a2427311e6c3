"""Several accounts' order streams on one connection."""

import copy
from functools import partial

import pytest

from onceward_services.paper.faults import Ban, DropStream, Rule
from onceward_services.venues import streams
from onceward_services.venues.transport.shared_streams import GATHER_S
from tests.simulation.incidents.scene import SPOT, USDM
from tests.simulation.sockets import Socket

NAMES = ("a", "b", "c")


@pytest.fixture
def sharing(new_scene, monkeypatch):
    """No sweep comes to help."""
    monkeypatch.setattr(streams, "OWN_CONNECTIONS", 0)

    def sharing(venue=USDM, *faults):
        scene = new_scene(venue, accounts=NAMES).with_policy(sweep_every_s=3_600).with_streams().start()
        for fault in faults:
            scene.faults.add(fault)
        scene.wait(GATHER_S + 3)
        scene.hold(account=None, group="all")
        return scene

    return sharing


def connections(scene, name):
    return {stream for stream in scene.sim.venue.streams._by_account[name] if not stream.is_closed}


def is_mended_at_once(scene, name):
    scene.engine.end(*scene.ledger(name).open_stops())
    scene.wait_until(partial(scene.stops, name), 2)


@pytest.mark.parametrize("venue", [USDM, SPOT])
def test_each_account_on_a_connection_hears_of_its_own_orders_and_no_others(sharing, venue):
    scene = sharing(venue)
    assert len({stream for name in NAMES for stream in connections(scene, name)}) == 1
    for name in NAMES:
        others = {other: len(scene.ledger(other).requests_for("open_orders")) for other in NAMES if other != name}
        is_mended_at_once(scene, name)
        scene.wait(3)
        assert others == {other: len(scene.ledger(other).requests_for("open_orders")) for other in others}
    assert scene.alerts_ever() == set()


@pytest.mark.parametrize("venue", [USDM, SPOT])
def test_every_account_has_a_stream_again_after_the_connection_drops(sharing, venue):
    scene = sharing(venue)
    scene.faults.add(DropStream(account="b"))
    scene.wait(5)
    for name in NAMES:
        is_mended_at_once(scene, name)


def test_an_account_that_gets_no_listen_key_costs_the_others_nothing(sharing):
    scene = sharing(USDM, Rule(account="b", operation="settings", times=None, executes=False, reply="drop"))
    assert not connections(scene, "b")
    assert connections(scene, "a") == connections(scene, "c") != set()
    is_mended_at_once(scene, "c")


@pytest.mark.parametrize("event", [{"e": "listenKeyExpired"}, {"e": "ALGO_UPDATE", "o": None}])
def test_a_key_that_expires_or_an_odd_update_ends_only_that_accounts_stream(sharing, event):
    scene = sharing()
    [shared] = connections(scene, "a")
    shared.send({"stream": shared.request.query.partition("&")[0].removeprefix("listenKey="), "data": event})
    scene.wait(5)
    assert not shared.is_closed
    assert sorted(len(connections(scene, name)) for name in NAMES) == [1, 1, 2]
    for name in NAMES:
        is_mended_at_once(scene, name)


def test_the_connection_closes_when_its_last_account_has_left(sharing):
    scene = sharing()
    [reconciler] = scene.sim.running("reconciler")
    for name in NAMES:
        assert connections(scene, "a")
        reconciler.process.call_soon(reconciler.instance.streams.close, name)
        scene.wait(0.2)
    assert not connections(scene, "a")


def test_no_account_counts_as_connected_while_another_ones_listen_key_is_awaited(new_scene, monkeypatch):
    monkeypatch.setattr(streams, "OWN_CONNECTIONS", 0)
    scene = new_scene(accounts=NAMES).with_policy(request_timeout_s=10).with_streams().start()
    scene.faults.add(Rule(account="b", operation="settings", times=None, delay_s=8))
    [reconciler] = scene.sim.running("reconciler")
    scene.wait_until(lambda: reconciler.instance.streams.is_up("a"), GATHER_S + 15)
    assert connections(scene, "a")


@pytest.fixture
def gathering(new_scene, monkeypatch):
    """The scene while its accounts wait for a connection, and the HTTP client of each connection that is made."""
    monkeypatch.setattr(streams, "OWN_CONNECTIONS", 0)
    made_by, connect = [], Socket.__init__
    monkeypatch.setattr(Socket, "__init__", lambda self, http, url: made_by.append(http) or connect(self, http, url))
    scene = new_scene(SPOT, accounts=NAMES).with_streams().start()
    assert not made_by
    return scene, made_by


def test_a_ban_that_comes_while_accounts_gather_is_kept(gathering):
    scene, made_by = gathering
    [reconciler] = scene.sim.running("reconciler")
    scene.faults.add(Ban(status=418, seconds=2 * GATHER_S))
    scene.open()
    scene.wait(GATHER_S)
    assert not made_by
    scene.wait_until(lambda: reconciler.instance.streams.is_up("a"), 4 * GATHER_S)


def test_accounts_that_gathered_before_their_egress_changed_connect_by_the_new_one(gathering):
    scene, made_by = gathering
    [reconciler] = scene.sim.running("reconciler")
    endpoint = reconciler.instance.venues.sessions["a"].endpoint
    endpoint.http = copy.copy(endpoint.http)
    for name in NAMES:
        reconciler.process.call_soon(reconciler.instance.streams.close, name)
    scene.hold(account=None, group="all")
    scene.wait(2 * GATHER_S)
    assert set(made_by) == {endpoint.http}
