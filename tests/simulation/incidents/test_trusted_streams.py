"""What a stream that has told of our stop is relied on for, and what happens when it is silent, dead or wrong."""

import os
from decimal import Decimal
from functools import partial
from itertools import pairwise

import pytest

from onceward_services.paper.faults import DropStream, Lag, Rule, SilentStream
from onceward_services.paper.limits import Limits
from onceward_services.reconciler import stretch
from tests.simulation.incidents.scene import BYBIT, OKX, SPOT, SWEEP_S, SYMBOL, USDM

STRETCHED_S = stretch.LONGEST_MS / 1000
REPORT_S = 6
"""Placement has heard what the reconciler thinks of the stream."""


@pytest.fixture
def trusted(new_scene):
    """Flat, with a stream that has told of one lot."""

    def trusted(venue=USDM, **policy):
        scene = new_scene(venue).with_policy(**policy).with_streams().start()
        scene.wait(3)
        scene.hold("first")
        scene.close()
        scene.wait(REPORT_S)
        return scene

    return trusted


@pytest.fixture
def stretched(trusted, monkeypatch):
    """With a lot, on an address that has as little room for sweeps as if a crowd were on it."""
    monkeypatch.setattr(stretch, "TRUSTED_SHARE", 1e-6)

    def stretched(venue=USDM, **policy):
        scene = trusted(venue, **policy)
        scene.hold()
        for _ in range(2):
            wait_for_a_sweep(scene, STRETCHED_S + 1)
        return scene

    return stretched


def sweeps(scene, account="a"):
    return sum(each.operation in ("positions", "balance") for each in scene.ledger(account).requests)


def wait_for_a_sweep(scene, within_s):
    before = sweeps(scene)
    scene.wait_until(lambda: sweeps(scene) > before, within_s)
    scene.wait(1)


def sweeps_in(scene, seconds):
    before = sweeps(scene)
    scene.wait(seconds)
    return sweeps(scene) - before


def cancel_the_stop(scene, account="a"):
    scene.engine.end(*scene.ledger(account).open_stops())


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
@pytest.mark.parametrize("stop", ["95", "2%"])
def test_a_plain_entry_costs_at_most_three_requests(trusted, venue, stop):
    scene = trusted(venue, exclusive=True, sweep_every_s=3_600)
    before = len(scene.ledger().requests)
    scene.hold(stop_loss=stop)
    scene.wait(10)
    assert scene.result().average_price == scene.ledger().fills[-1].price
    assert len(scene.stops()) == 1
    assert len(operations := [each.operation for each in scene.ledger().requests[before:]]) <= 3, operations
    assert scene.alerts_ever() == set()


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
def test_a_stream_that_tells_of_a_lots_whole_life_never_alerts(trusted, venue):
    scene = trusted(venue)
    scene.hold(amount="2", take_profit=[{"price": "105", "percent": 100 if venue == SPOT else 50}])
    scene.move_stop(96)
    scene.wait(REPORT_S + 3)
    scene.set_price(106)
    scene.wait(REPORT_S + 3)
    scene.rest("s2", allow_repeat=True)
    scene.cancel()
    scene.wait(REPORT_S + 3)
    scene.hold("s3", allow_repeat=True, stop_loss="80")
    scene.set_price(94)
    scene.wait(SWEEP_S)
    assert scene.outcome() == ("closed", "take_profit" if venue == SPOT else "stop_loss")
    assert scene.alerts_ever() == set()


@pytest.mark.parametrize("is_silent", [False, True])
def test_a_stop_that_the_venue_acknowledges_and_loses_is_replaced(trusted, is_silent):
    scene = trusted()
    if is_silent:
        scene.faults.add(SilentStream())
    scene.faults.add(Rule(operation="stop", vanish=True))
    scene.open()
    scene.wait(8)
    assert (scene.stops(), scene.outcome()) == ([(1, 95)], ("protected", None))


@pytest.mark.parametrize("lie", [{"L": "90"}, {"l": "0.5", "L": "99.9"}], ids=["price", "size"])
def test_a_fill_that_the_stream_gets_wrong_moves_no_stop(trusted, monkeypatch, lie):
    scene = trusted()
    [stream] = scene.sim.venue.streams._by_account["a"]
    send = stream.send
    monkeypatch.setattr(stream, "send", lambda frame: send(frame | {"o": frame["o"] | lie}))
    scene.hold(stop_loss="2%")
    assert (scene.stops(), scene.result().average_price) == ([(1, 98)], 100)


@pytest.mark.parametrize("venue", [USDM, BYBIT, SPOT])
def test_a_stream_that_misses_an_order_alerts_until_it_tells_of_a_stop_again(trusted, venue):
    scene = trusted(venue)
    fault = scene.faults.add(SilentStream())
    scene.hold()
    scene.wait_until(lambda: "stream_silent" in scene.alerts(), 3 + REPORT_S)
    scene.faults.clear(fault)
    scene.move_stop(96)
    scene.wait_until(lambda: scene.alerts().keys() <= {"clock_skew"}, 3 + REPORT_S)


def test_sweeps_do_not_stretch_while_the_budget_has_room(trusted):
    scene = trusted()
    scene.hold()
    assert sweeps_in(scene, 60) == 4


def test_a_stream_that_leaves_out_stops_is_never_relied_on(stretched):
    assert sweeps_in(stretched(OKX), 60) >= 3


@pytest.mark.parametrize("venue", [USDM, BYBIT, SPOT])
def test_between_stretched_sweeps_a_cancelled_stop_is_back_within_two_seconds(stretched, venue):
    scene = stretched(venue)
    assert sweeps_in(scene, 60) == 0
    cancel_the_stop(scene)
    scene.wait_until(scene.stops, 2)
    assert scene.alerts_ever() == set()


def test_between_stretched_sweeps_a_stop_that_is_loosened_by_hand_is_replaced(stretched):
    scene = stretched(BYBIT)
    [stop] = scene.ledger().open_stops()
    scene.engine.amend("a", stop.client_id, trigger_price=Decimal(80))
    scene.wait_until(lambda: scene.stops() == [(1, 95)], 3)


def test_a_stream_that_falls_silent_is_found_out_by_the_stretched_sweep(stretched):
    scene = stretched()
    scene.faults.add(SilentStream())
    cancel_the_stop(scene)
    scene.wait_until(scene.stops, STRETCHED_S + 1)
    scene.wait_until(lambda: "stream_silent" in scene.alerts(), 3 + REPORT_S)
    assert sweeps_in(scene, 60) == 4
    assert "sweep_overdue" not in scene.alerts_ever()


def test_a_trade_that_the_stream_did_not_tell_of_ends_the_stretch(stretched):
    scene = stretched()
    scene.faults.add(SilentStream())
    scene.owner_trades("buy", 1)
    scene.wait(STRETCHED_S + 1)
    assert sweeps_in(scene, 60) >= 4


@pytest.mark.parametrize("down_s", [0, 3_600])
def test_a_stream_that_drops_ends_the_stretch_and_alerts_if_it_stays_down(stretched, down_s):
    scene = stretched()
    scene.wait(80)
    scene.faults.add(DropStream(seconds=down_s))
    cancel_the_stop(scene)
    scene.wait_until(scene.stops, REPORT_S + 1)
    assert sweeps_in(scene, 75) >= 4
    assert scene.alerts_ever() == ({"stream_silent"} if down_s else set())


def test_what_the_stream_tells_and_reads_do_not_show_yet_is_swept_on_time(stretched):
    scene = stretched()
    scene.faults.add(Lag(seconds=2))
    scene.wait(3)
    cancel_the_stop(scene)
    scene.wait_until(scene.stops, SWEEP_S)


def test_a_trade_by_hand_that_reads_do_not_show_yet_is_swept_on_time(stretched):
    scene = stretched()
    scene.faults.add(Lag(seconds=5))
    scene.wait(6)
    scene.owner_trades("sell", 1)
    scene.wait_until(lambda: scene.outcome() == ("closed", "external"), SWEEP_S + 5)


@pytest.mark.parametrize("order", [{"kind": "limit", "price": "90"}, {}], ids=["resting", "filled"])
def test_the_stream_of_a_flat_exclusive_account_tells_of_a_foreign_order(trusted, order):
    scene = trusted(exclusive=True, sweep_every_s=3_600)
    scene.owner_trades("buy", 1, **order)
    scene.wait_until(lambda: "not_exclusive" in scene.alerts(), 3)
    assert SYMBOL in scene.alerts()["not_exclusive"]


def crowd(new_scene, **policy):
    """300 accounts have USD-M's real limit. That takes long, so by default both are a tenth of it."""
    names = [f"c{number}" for number in range(int(os.environ.get("ONCEWARD_CROWD", "30")))]
    scene = new_scene(accounts=names).with_policy(exclusive=True, **policy).with_streams()
    scene.sim.venue.limits = Limits(weight_per_minute=2_400 * len(names) // 300)
    scene.start()
    scene.wait_until(lambda: all(map(scene.sim.venue.streams.count, names)), 1_200)  # Connections are rationed.
    scene.wait(5)
    for name in names:
        scene.open(account=name)
        scene.wait(150 / len(names))
    return scene, names


def longest_between_sweeps_s(scene, names, over_s):
    since, gaps = scene.now_ms, []
    scene.wait(over_s)
    for name in names:
        swept_at = [each.arrived_ms for each in scene.ledger(name).requests_for("positions") if each.arrived_ms > since]
        gaps += [later - earlier for earlier, later in pairwise([since, *swept_at, scene.now_ms])]
    return max(gaps) / 1000


def test_bookkeeping_makes_way_for_stretched_sweeps(new_scene, monkeypatch):
    monkeypatch.setattr(
        stretch, "MAKE_WAY_S", 10 * stretch.MAKE_WAY_S
    )  # Here a read is ten times as much of the limit.
    scene, names = crowd(new_scene, funding_every_s=400)
    scene.wait(150)
    assert longest_between_sweeps_s(scene, names, 500) < STRETCHED_S + 60
    for _ in range(stretch.MAKE_WAY_S // 60):  # But not for ever.
        scene.wait(0 if has_read_funding(scene) else 60)
    assert has_read_funding(scene)


def has_read_funding(scene):
    return any("income" in each.path for each in scene.sim.venue.ledger().requests)


def test_an_address_carries_a_crowd_and_falls_back_when_every_stream_is_silent(new_scene):
    scene, names = crowd(new_scene)
    scene.wait(300)
    assert all(scene.stops(name) == [(1, 95)] for name in names)

    # One that finds the minute's budget spent waits for the next.
    assert longest_between_sweeps_s(scene, names, 300) < STRETCHED_S + 60
    for name in names[::10]:
        cancel_the_stop(scene, name)
        scene.wait_until(partial(scene.stops, name), 2)
    assert scene.alerts_ever() == set()

    scene.faults.add(SilentStream())
    for name in names:
        cancel_the_stop(scene, name)
    scene.wait(240)
    assert all(scene.stops(name) == [(1, 95)] for name in names)
    assert all(any(alert.code == "stream_silent" for alert in scene.book(name).alerts.values()) for name in names)
    assert not [each for each in scene.sim.venue.ledger().requests if each.status in (418, 429)]
