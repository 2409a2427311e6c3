"""Private keys sign requests and streams, through real ccxt. And USD-M's stream tells only what it is asked for."""

import sys
from contextlib import ExitStack

import pytest

from onceward_services.paper.messages import Request
from onceward_services.paper.usdm.stream import _key_of
from tests.infra.test_private_keys import pem, public
from tests.simulation.incidents.scene import BYBIT, SPOT, USDM
from tests.simulation.sockets import on_virtual_time

KEYS = [(USDM, "Ed25519"), (USDM, "RSA"), (SPOT, "Ed25519"), (SPOT, "RSA"), (BYBIT, "RSA")]
NEVER_S = 3_600


@pytest.fixture
def keyed(new_scene, monkeypatch):
    def keyed(venue, kind, secret):
        scene = new_scene(venue).with_policy(sweep_every_s=NEVER_S)
        scene.sim.has_sockets = True
        exits.enter_context(on_virtual_time(scene.sim.scheduler))
        scene.engine.set_account("a", secret=public(kind))
        monkeypatch.setenv("PAPER_secret_a", secret)
        return scene

    with ExitStack() as exits:
        yield keyed


@pytest.mark.parametrize(("venue", "kind"), KEYS)
def test_a_private_key_trades_and_its_stream_tells_of_the_stop_out(keyed, monkeypatch, venue, kind):
    """Incident 58."""
    if kind == "RSA":  # ccxt would parse it for each request, which holds up every account.
        monkeypatch.delattr(sys.modules["ccxt.base.exchange"], "load_pem_private_key")
    scene = keyed(venue, kind, pem(kind).replace("\n", "\r\n")).start()
    scene.hold()
    scene.wait(5)
    assert (len(scene.stops()), scene.ledger().streams) == (1, 1)
    scene.set_price(94)
    scene.wait(3)
    assert scene.outcome() == ("closed", "stop_loss")


@pytest.mark.parametrize(("venue", "kind"), KEYS)
def test_the_paper_venue_refuses_another_private_key(keyed, venue, kind):
    scene = keyed(venue, kind, pem(kind, owner="bob")).start()
    scene.open()
    scene.wait(3)
    assert scene.writes() == []
    assert {-1022, 10004} & {request.code for request in scene.ledger().requests}


@pytest.mark.parametrize(("events", "is_told"), [("", False), ("ALGO_UPDATE", False), ("A/ORDER_TRADE_UPDATE", True)])
def test_usdm_on_paper_streams_only_the_events_that_are_named(new_scene, events, is_told):
    scene = new_scene(USDM)
    query = f"listenKey={_key_of(scene.engine.accounts['a'])}" + (events and f"&events={events}")
    stream = scene.sim.venue.streams.connect(Request("GET", "/private/ws", query, {}, ""))
    scene.owner_trades("buy", 1)
    assert (stream.is_closed, stream.outbox.qsize() > 0) == (False, is_told)
