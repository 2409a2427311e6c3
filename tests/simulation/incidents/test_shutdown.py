"""The last placement to shut down cancels each resting entry that would fill with no stop."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Maintenance, Rule
from tests.simulation.incidents.scene import BYBIT, OKX, PERPETUALS, SPOT, SWEEP_S, USDM

ACCOUNTS = ("a", "d")  # On different partitions of two.


def two_instances_with_a_resting_entry_each(new_scene):
    scene = new_scene(accounts=ACCOUNTS, partitions=2, early_stops=False).start("placement", "placement", "reconciler")
    assert [len(service.instance.workers) for service in scene.sim.running("placement")] == [1, 1]
    for name in ACCOUNTS:
        scene.rest(account=name)
    return scene


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
def test_the_last_shutdown_cancels_a_resting_entry_that_has_no_stop(new_scene, venue):
    """Incident 24."""
    scene = new_scene(venue, early_stops=False).start()
    scene.rest()
    scene.shut_down()
    assert (scene.open_orders(), scene.outcome()) == ([], ("cancelled", "shutdown"))

    scene.set_price(97)
    scene.start().wait(SWEEP_S)
    assert (scene.position(), scene.open_orders(), scene.outcome()) == (0, [], ("cancelled", "shutdown"))


def test_the_last_shutdown_cancels_only_the_entries_without_a_stop(new_scene):
    scene = new_scene()
    scene.owner_trades("buy", 1, symbol="ETHUSDT")
    owners = scene.owner_trades("buy", 1, kind="limit", price=90)
    scene.start().rest("beside the owner", symbol="ETHUSDT", price="2950", stop_loss="2900")
    scene.rest()
    scene.shut_down()
    assert (scene.outcome("beside the owner"), scene.outcome()) == (("cancelled", "shutdown"), ("resting", None))
    assert (scene.open_orders(), scene.stops()) == (["limit", "stop"], [(1, 95)])
    assert owners in scene.ledger().open_orders()


def test_the_last_shutdown_keeps_the_stop_of_what_has_filled(new_scene):
    scene = new_scene(early_stops=False).start()
    scene.rest(amount="10")
    scene.engine.fill("a", scene.ledger().entries()[0].client_id, Decimal(4))
    scene.wait(4)
    scene.shut_down()
    assert (scene.position(), scene.open_orders(), scene.stops()) == (4, ["stop"], [(4, 95)])


@pytest.mark.parametrize("after_s", [0, 1, 2, 3, 3.9])
def test_an_entry_that_fills_during_the_last_shutdown_gets_its_stop(new_scene, after_s):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.sim.world.call_later(after_s, scene.set_price, 97)
    scene.shut_down()
    scene.wait(4)
    assert (scene.position(), scene.stops(), scene.open_orders()) in [(1, [(1, 95)], ["stop"]), (0, [], [])]


def test_the_last_shutdown_tries_again_a_cancel_that_was_lost(new_scene):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.faults.add(Rule(operation="cancel", executes=False, reply="drop"))
    scene.shut_down()
    assert scene.open_orders() == []


def test_the_last_shutdown_ends_and_claims_no_cancel_when_the_venue_is_down(new_scene):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.faults.add(Maintenance(seconds=600))
    scene.shut_down()
    assert (scene.open_orders(), scene.result().status) == (["limit"], "resting")


@pytest.mark.parametrize("apart_s", [0, 0.1, 1, 3])
def test_two_instances_that_stop_together_cancel_the_entries_of_both(new_scene, apart_s):
    scene = two_instances_with_a_resting_entry_each(new_scene)
    first, second = scene.sim.running("placement")
    first.process.call_soon(first.stop.set)
    scene.wait(apart_s)
    scene.shut_down(second)
    scene.wait_until(lambda: first.process.dead, 20)
    assert [scene.open_orders(name) for name in ACCOUNTS] == [[], []]
    assert {scene.outcome(account=name) for name in ACCOUNTS} == {("cancelled", "shutdown")}


@pytest.mark.parametrize("new_one_starts", ["before", "after"])
def test_a_rolling_restart_cancels_nothing(new_scene, new_one_starts):
    scene = two_instances_with_a_resting_entry_each(new_scene)
    for old in scene.running():
        if new_one_starts == "before":
            scene.start(old.kind)
        scene.shut_down(old)
        if new_one_starts == "after":
            scene.start(old.kind)
    assert [scene.open_orders(name) for name in ACCOUNTS] == [["limit"], ["limit"]]

    scene.set_price(97)
    scene.wait(4)
    assert [scene.stops(name) for name in ACCOUNTS] == [[(1, 95)], [(1, 95)]]
    assert not any("cancel" in scene.writes(name) for name in ACCOUNTS)


@pytest.mark.parametrize("delay", [0.7, 1.5])
@pytest.mark.parametrize("venue", [USDM, SPOT])
def test_the_last_shutdown_does_not_end_between_a_slow_cancel_and_its_sale(new_scene, venue, delay):
    scene = new_scene(venue)
    scene.owner_trades("buy", 10)
    scene.start().hold(amount="2")
    scene.faults.add(Rule(operation="all", times=None, delay_s=delay))
    scene.close(percent=50)
    scene.wait_until(lambda: not scene.stops(), 10)
    scene.shut_down()
    scene.wait(60)
    assert scene.stops()


@pytest.mark.parametrize("venue", PERPETUALS)
def test_the_last_shutdown_protects_a_fill_whose_reply_was_lost(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold("b", stop_loss="80")
    scene.faults.add(Rule(operation="entry", reply="never"))
    scene.open(allow_repeat=True)
    scene.wait_until(lambda: scene.position() == 2, 2)
    scene.wait(0.9)
    scene.shut_down()
    scene.wait(30)
    assert len(scene.stops()) == 2
