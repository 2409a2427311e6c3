"""The services against what a real venue or network does and the paper one does not."""

import json
from decimal import Decimal
from unittest.mock import Mock

import aiohttp
import pytest

from onceward_services.paper.messages import Response
from tests.simulation.incidents.scene import BYBIT, OKX, PERPETUALS, SETTLED_S, SWEEP_S, SYMBOL, USDM
from tests.simulation.network import Session

SOL_IDS = (SYMBOL, "SOL-USDT-SWAP")


def bend(scene, change):
    """From now on `change` may edit each list in each reply. Returns what ends that."""
    venue, serve = scene.sim.venue, scene.sim.venue.serve

    def walk(path, value):
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            walk(path, each)
        if isinstance(value, list) and all(isinstance(row, dict) for row in value):
            change(path, value)

    async def bent(request):
        reply = await serve(request)
        walk(request.path, body := json.loads(reply.body))
        return Response(reply.status, json.dumps(body), reply.headers)

    venue.serve = bent
    return lambda: setattr(venue, "serve", serve)


def spoil(field):
    """In the rows about SOL."""

    def change(_, rows):
        for row in rows:
            if field in row and (row.get("symbol") or row.get("instId")) in SOL_IDS:
                row[field] = "odd"

    return change


@pytest.fixture
def unconnectable(monkeypatch):
    """While the list holds anything, no POST gets a connection. Reads still have theirs."""
    is_on, request = [], Session.request

    def refusing(self, method, *arguments, **options):
        if is_on and method == "POST":
            raise aiohttp.ClientConnectorError(Mock(), ConnectionRefusedError())
        return request(self, method, *arguments, **options)

    monkeypatch.setattr(Session, "request", refusing)
    return is_on


@pytest.mark.parametrize("venue", PERPETUALS)
def test_an_entry_that_never_got_a_connection_is_denied_and_blocks_nothing(new_scene, unconnectable, venue):
    scene = new_scene(venue).start()
    unconnectable.append(True)
    scene.open()
    scene.wait(SWEEP_S)
    unconnectable.clear()
    assert (scene.outcome(), scene.writes()) == (("denied", "venue_unreachable"), [])
    scene.wait(SWEEP_S)
    scene.hold("s2")
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])


def test_a_stop_is_moved_once_a_connection_can_be_made_again(new_scene, unconnectable):
    scene = new_scene(USDM).start()
    scene.hold()
    unconnectable.append(True)
    scene.move_stop(98)
    scene.wait(6)
    assert scene.stops() == [(1, 95)]
    unconnectable.clear()
    scene.wait(SWEEP_S)
    assert scene.stops() == [(1, 98)]


@pytest.mark.parametrize(("venue", "field"), [(USDM, "filters"), (BYBIT, "priceFilter"), (OKX, "tickSz")])
def test_a_lot_is_looked_after_though_its_market_cannot_be_read_after_a_restart(new_scene, venue, field):
    scene = new_scene(venue).start()
    scene.hold()
    scene.kill()
    bend(scene, spoil(field))
    scene.start().wait(SETTLED_S)
    [stop] = [order for order in scene.engine.accounts["a"].open_orders() if order.conditional]
    scene.engine.end(stop)
    scene.wait(SWEEP_S)
    assert (scene.stops(), "delisted" in scene.alerts_ever()) == ([(1, 95)], False)
    scene.close()
    scene.wait(3)
    assert (scene.position(), scene.open_orders()) == (0, [])


@pytest.mark.parametrize(("venue", "field"), [(USDM, "positionAmt"), (BYBIT, "size"), (OKX, "pos")])
def test_an_owners_position_that_cannot_be_read_is_not_taken_for_flat(new_scene, venue, field):
    scene = new_scene(venue)
    scene.owner_trades("sell", 3)
    bend(scene, spoil(field))
    scene.start().open()
    scene.open("other", symbol="ETHUSDT", amount="0.1", stop_loss="5%")
    scene.wait(2 * SETTLED_S)
    assert (scene.position(), scene.outcome()) == (-3, ("expired", "venue_unreachable"))
    assert scene.outcome("other") == ("protected", None)


def test_an_isolated_short_of_the_owners_neither_blinds_the_account_nor_shrinks_our_cross_long(new_scene):
    """On OKX the two are separate even in one-way mode, and a fill does not say which it belongs to."""
    scene = new_scene(OKX).start()
    scene.hold()
    [stop] = scene.stops()
    trades = [("sell", scene.now_ms)]

    def add_the_short(path, rows):
        if path.endswith("account/positions") and rows and len(trades) == 1:
            rows.append(rows[0] | {"mgnMode": "isolated", "pos": str(-Decimal(rows[0]["pos"])), "liqPx": ""})
        if path.endswith("trade/fills"):
            rows[:0] = [
                ours | {"billId": f"9{at}", "ordId": f"9{at}", "clOrdId": "h" * 32, "side": side, "fillTime": str(at)}
                for side, at in reversed(trades)
            ]

    sizes = {"fillSz": str(scene.book().ours(SYMBOL).long), "fillPx": "100"}
    ours = {"instId": SOL_IDS[1], "posSide": "net", **sizes}
    bend(scene, add_the_short)
    scene.wait(SETTLED_S)
    assert (scene.book().synced, scene.book().foreign(SYMBOL).short > 0, scene.stops()) == (True, True, [stop])
    scene.hold("other", symbol="ETHUSDT", amount="0.1", stop_loss="5%")

    trades.append(("buy", scene.now_ms))
    scene.wait(SETTLED_S)
    assert (stop in scene.stops(), scene.outcome(), scene.alerts_ever()) == (True, ("protected", None), set())
    assert scene.book().foreign(SYMBOL).short == 0
