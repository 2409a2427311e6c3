"""In a crowd, the orders that wait go before prices, results and fees. None of those is lost for it."""

import pytest

from onceward_schemas.topics import Topic
from onceward_services.paper.faults import Rule
from onceward_services.paper.limits import Limits
from onceward_services.placement import admission
from onceward_services.placement.admission import TURNS_AT_ONCE
from onceward_services.placement.dispatch import PRICE_IN_A_CROWD_S
from tests.simulation.kafka import values

NAMES = [f"c{number}" for number in range(4 * TURNS_AT_ONCE)]


@pytest.fixture
def crowd(new_scene):
    def crowd(entry_takes_s, **signal):
        scene = new_scene(accounts=NAMES).with_policy(exclusive=True)
        scene.sim.venue.limits = Limits.lifted()
        scene.start()
        scene.faults.add(Rule(operation="entry", times=None, delay_s=entry_takes_s))
        scene.open(account=None, group="all", **signal)
        return scene

    return crowd


def arrivals(scene, is_wanted):
    return sorted(request.arrived_ms for request in scene.sim.venue.ledger().requests if is_wanted(request))


def reads_a_price(request):
    return request.method == "GET" and request.path.endswith("/order")


def last_entry_at(scene):
    return arrivals(scene, lambda request: request.operation == "entry")[-1]


def test_prices_follow_the_last_entry_and_each_account_gets_one_result(crowd):
    scene = crowd(0.45)
    scene.wait(10)
    assert min(arrivals(scene, reads_a_price)) > last_entry_at(scene)
    assert len(arrivals(scene, reads_a_price)) == len(NAMES)
    assert {tuple((r.status, r.average_price) for r in scene.results(account=name)) for name in NAMES[:40]} == {
        (("protected", 100),)
    }


def test_no_stop_waits_for_its_read_back_nor_a_target_for_its_price(crowd):
    scene = crowd(0.45, take_profit="5%")
    scene.wait(1)
    assert len(arrivals(scene, lambda request: request.operation == "entry")) < len(NAMES)
    assert sum(scene.targets(name) == [(1, 105)] for name in NAMES) >= TURNS_AT_ONCE
    assert sum(outcome == ("protected", None) for outcome in scene.outcomes().values()) >= TURNS_AT_ONCE


@pytest.fixture
def long_crowd(crowd, monkeypatch):
    monkeypatch.setattr(admission, "TURNS_AT_ONCE", 8)
    return crowd(0.9)


def test_fees_wait_for_a_crowd(long_crowd):
    scene = long_crowd
    scene.wait(40)
    assert min(arrivals(scene, lambda request: request.operation == "fills")) > last_entry_at(scene) - 5_000
    assert all(scene.book(name).lot("s1").bookings for name in NAMES)


def test_a_result_is_held_only_so_long(long_crowd):
    scene = long_crowd
    scene.wait(PRICE_IN_A_CROWD_S + 2)
    assert len(arrivals(scene, lambda request: request.operation == "entry")) < len(NAMES)
    assert sum(outcome == ("protected", None) for outcome in scene.outcomes().values()) >= TURNS_AT_ONCE


def test_results_that_were_held_outlive_a_crash(new_scene):
    """A heartbeat, which says what has been published, comes while they are held. No price ever does."""
    scene = new_scene(accounts=NAMES).with_policy(exclusive=True, manage_only_after_s=15)
    scene.sim.venue.limits = Limits.lifted()
    scene.start()
    scene.faults.add(Rule(operation="entry", times=None, delay_s=0.9))
    scene.open(account=None, group="all")
    scene.wait(2.5)
    protected = [name for name in NAMES if (lots := scene.book(name).lots()) and lots[0].stop and lots[0].open]
    assert protected
    assert not any(result.status == "protected" for name in protected for result in scene.results(account=name))
    scene.kill()
    scene.faults.add(Rule(operation="look_up", times=None, executes=False, reply="never"))
    scene.start("placement").wait(5)
    assert {scene.results(account=name)[0].average_price for name in protected} == {None}


def test_a_slow_append_lets_no_more_orders_in(new_scene):
    scene = new_scene(accounts=NAMES).with_policy(exclusive=True)
    scene.sim.venue.limits = Limits.lifted()
    scene.start().open("first", account=None, group="all")  # So that the next entries have nothing to read.
    scene.wait(5)
    scene.open(account=None, group="all", allow_repeat=True)
    scene.sim.cluster.latency = lambda: 0.5
    scene.wait(8)
    times = [
        record.timestamp for record in values(scene.sim.cluster, Topic.EVENTS) if b'"s1","leg":"entry"' in record.value
    ]
    assert len(times) > TURNS_AT_ONCE
    assert max(map(times.count, times)) <= TURNS_AT_ONCE


def test_a_stop_given_as_a_distance_does_not_wait_for_the_crowd_to_get_its_price(crowd):
    scene = crowd(0.45, stop_loss="3%")
    scene.wait(10)
    assert min(arrivals(scene, reads_a_price)) < last_entry_at(scene) - 500
