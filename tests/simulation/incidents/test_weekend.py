"""A regular weekend on OANDA needs no person on Monday."""

from datetime import datetime
from decimal import Decimal

import pytest

from onceward_services.book.model.weekend import shut_ms
from onceward_services.paper.faults import Canned, Maintenance, Rule
from tests.simulation.incidents.scene import BYBIT, OANDA, SWEEP_S
from tests.simulation.scheduler import EPOCH_MS

HOUR_S = 3_600
PAIR = "EURUSD"
LOT = {"symbol": PAIR, "amount": "1000", "stop_loss": "2%"}
THURSDAY, SHUTS, SATURDAY, OPENS = "2027-01-21T15:00Z", "2027-01-22T22:00Z", "2027-01-23T12:00Z", "2027-01-24T22:00Z"


def at(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.fixture
def holding(new_scene):
    def holding(when, before_s=0, venue=OANDA):
        scene = new_scene(venue)
        scene.sim.scheduler.now = (at(when) - EPOCH_MS) / 1000 - before_s
        scene.start().hold(**LOT if venue == OANDA else {})
        return scene

    return holding


def shut(scene, *, halted=True):
    scene.engine.change_market(PAIR, halted=halted)


def wait_for(scene, when):
    scene.wait((at(when) - scene.now_ms) / 1000)


def tries(scene):
    return len(scene.ledger().requests_for("close"))


def go_down(scene, seconds):
    scene.faults.add(Maintenance(seconds=seconds))


@pytest.mark.parametrize("late_s", [0, 300])
def test_a_close_is_tried_seldom_at_the_weekend_and_goes_through_at_the_opening(holding, late_s):
    scene = holding(OPENS, before_s=HOUR_S)
    shut(scene)
    scene.close(symbol=PAIR)
    wait_for(scene, OPENS)
    assert (tries(scene) < 60, len(scene.stops())) == (True, 1)
    scene.wait(late_s)
    shut(scene, halted=False)
    scene.wait(11)
    assert (scene.position(symbol=PAIR), scene.outcome()) == (0, ("closed", "signal"))


def test_on_a_holiday_a_close_is_tried_less_and_less_but_every_minute(holding):
    scene = holding(THURSDAY)
    shut(scene)
    scene.close(symbol=PAIR)
    scene.wait(HOUR_S + 200)
    assert tries(scene) < 200
    shut(scene, halted=False)
    scene.wait(61)
    assert scene.position(symbol=PAIR) == 0


def test_a_partial_close_asked_for_while_the_api_is_down_is_made_once_at_the_opening(holding):
    scene = holding(OPENS, before_s=900)
    shut(scene)
    go_down(scene, 600)
    scene.wait(60)
    scene.close(symbol=PAIR, percent="50")
    wait_for(scene, OPENS)
    shut(scene, halted=False)
    scene.wait(SWEEP_S)
    assert (scene.position(symbol=PAIR), scene.alerts().keys() - {"clock_skew"}) == (500, set())


@pytest.mark.parametrize("outage", ["begins with the close", "hits only writes"])
def test_a_partial_close_is_not_lost_in_an_outage_that_nobody_has_noticed(holding, outage):
    scene = holding(OPENS, before_s=900)
    shut(scene)
    scene.close(symbol=PAIR, percent="50")
    if outage == "begins with the close":
        scene.faults.add(Rule(times=None, executes=False, reply="never"))
    else:
        scene.wait(5)
        scene.faults.add(Rule(operation="write", times=None, executes=False, reply=Canned.page(503)))
    scene.wait(700)
    scene.faults.clear()
    wait_for(scene, OPENS)
    shut(scene, halted=False)
    scene.wait(SWEEP_S)
    assert (scene.position(symbol=PAIR), scene.alerts().keys() - {"clock_skew"}) == (500, set())


@pytest.mark.parametrize(
    ("when", "before_s", "outcome"),
    [
        (SATURDAY, 0, ("protected", None)),
        (SHUTS, 120, ("protected", None)),
        (OPENS, 500, ("protected", None)),
        (SHUTS, 400, ("denied", "manage_only")),
        (OPENS, 200, ("denied", "manage_only")),
        (THURSDAY, 0, ("denied", "manage_only")),
    ],
)
def test_an_outage_counts_only_for_its_time_in_trading_hours(holding, when, before_s, outcome):
    scene = holding(when, before_s)
    go_down(scene, 600)
    scene.wait(660)
    scene.open("monday", **LOT)
    scene.wait(3)
    assert scene.outcome("monday") == outcome


def test_a_flat_account_has_its_weekend_too(holding):
    scene = holding(SATURDAY)
    scene.close(symbol=PAIR)
    scene.wait(3)
    go_down(scene, 900)
    scene.wait(960)
    assert (scene.book().synced, scene.book().restriction) == (True, None)


def test_a_surprise_after_a_weekends_outage_still_needs_a_person(holding):
    scene = holding(SATURDAY)
    go_down(scene, 600)
    scene.wait(300)
    scene.owner_trades("sell", Decimal(400), symbol=PAIR)
    scene.wait(360)
    assert "manage_only" in scene.alerts()


def test_crypto_has_no_weekend(holding):
    scene = holding(SATURDAY, venue=BYBIT)
    go_down(scene, 400)
    scene.wait(460)
    assert "manage_only" in scene.alerts()


@pytest.mark.parametrize(
    ("since", "until", "hours"),
    [
        ("2027-01-22T21:00Z", "2027-01-22T23:00Z", 1),
        ("2027-07-23T20:00Z", "2027-07-23T23:00Z", 2),  # Summer time.
        ("2027-03-11T00:00Z", "2027-03-16T00:00Z", 47),  # The clocks go forward,
        ("2027-11-04T00:00Z", "2027-11-09T00:00Z", 49),  # and back.
        ("2027-01-21T00:00Z", "2027-02-02T00:00Z", 96),
        ("2027-01-25T00:00Z", "2027-01-29T21:00Z", 0),
    ],
)
def test_the_weekend_is_new_yorks(since, until, hours):
    assert shut_ms(at(since), at(until)) == hours * HOUR_S * 1000
