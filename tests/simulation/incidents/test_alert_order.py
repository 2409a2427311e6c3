"""Stamps in whole seconds, and a TradingView strategy's alerts in any order."""

from decimal import Decimal
from random import Random

import pytest

from tests.simulation.incidents.scene import SYMBOL


@pytest.mark.parametrize("late_s", [0.05, 15])
def test_an_exit_that_overtakes_its_entry_leaves_the_account_flat(new_scene, late_s):
    """Incident 52."""
    scene = new_scene().start()
    second = scene.second
    exit = scene.alert(1, 0, second)
    scene.wait(late_s)
    entry = scene.alert(0, 1, second)
    scene.wait(2)
    assert (scene.outcome(exit), scene.outcome(entry)) == (("denied", "nothing_to_close"), ("denied", "superseded"))
    assert scene.writes() == []


def test_an_entry_that_overtakes_the_exit_before_it_is_not_closed_by_that(new_scene):
    scene = new_scene().start()
    scene.alert(0, 1, scene.second)
    scene.wait(5)
    scene.alert(0, 2, scene.second)
    scene.alert(1, 0, scene.second)
    scene.wait(3)
    assert scene.position() == 2


def test_the_chain_outlives_its_owner(new_scene):
    scene = new_scene().start()
    second = scene.second
    scene.alert(1, 0, second)
    scene.wait(1)
    scene.kill()
    scene.start().wait(8)
    scene.alert(0, 1, second)
    scene.wait(5)
    assert scene.writes() == []


def test_a_repeat_of_an_entry_doubles_nothing_in_its_second_or_later(new_scene):
    scene = new_scene().start()
    assert scene.alert(0, 1, scene.second) == scene.alert(0, 1, scene.second)
    scene.wait(40)
    again = scene.alert(0, 1, scene.second)
    scene.wait(3)
    assert (scene.position(), scene.outcome(again)) == (1, ("duplicate", "already_held"))


def test_an_entry_after_our_stop_has_filled_is_traded_though_the_exit_was_lost(new_scene):
    scene = new_scene().start()
    scene.alert(0, 1, scene.second)
    scene.wait(3)
    scene.set_price(90)
    scene.wait(40)
    scene.alert(0, 1, scene.second)
    scene.wait(3)
    assert (len(scene.ledger().entries()), scene.position()) == (2, 1)


def test_while_an_alert_is_missing_none_opens_more_than_its_own_order(new_scene):
    scene = new_scene().start()
    first = scene.second
    scene.wait(2)
    scene.alert(1, 3, scene.second, notional="1000")
    scene.wait(3)
    assert scene.position() == 10
    scene.alert(0, 1, first, notional="1000")
    scene.wait(3)
    assert scene.position() == 20


@pytest.mark.parametrize(("first", "second", "position"), [("open", "close", 0), ("close", "open", 1)])
def test_within_a_whole_seconds_stamp_arrival_decides(new_scene, first, second, position):
    """Incident 53."""
    scene = new_scene().start()
    getattr(scene, first)(created_at=scene.second + 50)
    stamp = scene.second
    scene.wait(0.3)
    getattr(scene, second)(created_at=stamp)
    scene.wait(3)
    assert (scene.position(), len(scene.ledger().entries())) == (position, 1)


def test_float_noise_is_no_difference(new_scene):
    """Incident 54."""
    scene = new_scene().start()
    for before, after, amount in [("0", "0.1", 0.1), ("0.1", "0.30000000000000004", 0.2)]:
        scene.alert(before, after, scene.second, amount=amount)
        scene.wait(2)
    scene.alert("0.30000000000000004", "0.5", scene.second)
    scene.wait(2)
    assert scene.position() == Decimal("0.5")
    scene.alert("0.5", "5.551115123125783e-17", scene.second)
    scene.wait(3)
    assert scene.position() == 0


@pytest.mark.parametrize("fault", [{"stop_loss": "NaN"}, {"amount": 7}, {"notional": ""}, {"stoploss": "2%"}])
def test_nothing_unusable_in_a_reversals_entry_costs_its_exit(new_scene, fault):
    """Incident 54."""
    scene = new_scene().start()
    scene.alert(0, 1, scene.second, take_profit="NaN")
    scene.wait(2)
    assert scene.position() == 1
    reversal = scene.alert(1, -1, scene.second, **fault)
    scene.wait(3)
    assert (scene.position(), next(iter(fault)) in scene.detail(reversal)) == (0, True)


def alerts_of_a_strategy(random):
    """Each with its second. Two that are alike within one second would count as one, so there are none."""
    position = 0
    for second in sorted(random.sample(range(8), 4)):
        steps = set()
        for after in random.choices([0, 0, 0, 1, 2, 3, -1, -2], k=random.randint(1, 5)):
            if after != position and (position, after) not in steps:
                steps.add((position, after))
                yield second, position, after
                position = after


@pytest.mark.parametrize("seeds", [range(first, first + 20) for first in range(0, 60, 20)], ids=str)
def test_after_any_order_of_arrival_the_account_holds_what_the_strategy_holds(new_scene, seeds):
    for seed in seeds:
        scene, random = new_scene(hedge=seed % 3 == 0).start(), Random(seed)
        alerts, start = list(alerts_of_a_strategy(random)), scene.second
        for second, before, after in alerts:
            # TradingView sends again after a failure, which may have come after Kafka had the alert.
            for late_s in random.choices([[0], [5], [15], [0, 5], [0, 10]], [12, 2, 1, 1, 1])[0]:
                arrival_s = second + late_s + random.random()
                scene.sim.world.call_later(arrival_s, scene.alert, before, after, start + 1000 * second)
        scene.wait(28)
        held = [each.quantity for each in scene.ledger().positions if each.symbol == SYMBOL]
        assert (seed, held) == (seed, [alerts[-1][2]] if alerts[-1][2] else [])
        assert sum(size for size, _ in scene.stops()) == abs(alerts[-1][2])


@pytest.mark.parametrize(("then", "held"), [(5, Decimal("0.84")), (7, 2)], ids=["an exit of a sixth", "an entry"])
def test_an_alert_in_order_after_a_gap_does_not_buy_what_the_gap_hides(new_scene, then, held):
    scene = new_scene().start()
    scene.alert(5, 6, scene.second)
    scene.wait(90)
    scene.alert(6, then, scene.second)
    scene.wait(3)
    assert scene.position() == held


def test_two_alerts_swapped_long_after_a_gap_open_no_more_than_their_orders(new_scene):
    scene = new_scene().start()
    for before, after in ((5, 6), (6, 5)):
        scene.alert(before, after, scene.second)
        scene.wait(30)
    scene.set_price(90)
    scene.wait(5)
    second = scene.second
    scene.alert(6, 7, second + 1000)
    scene.wait(2)
    scene.alert(5, 6, second)
    scene.wait(3)
    assert scene.position() == 2


def test_a_reduction_after_our_stop_has_filled_takes_its_share_of_what_is_left(new_scene):
    scene = new_scene().start()
    scene.alert(0, 2, scene.second)
    scene.wait(3)
    scene.set_price(90)
    scene.wait(40)
    for before, after in ((2, 4), (4, 2)):
        scene.alert(before, after, scene.second)
        scene.wait(3)
    assert scene.position() == 1


def test_a_lot_that_is_not_the_chains_does_not_make_its_entry_already_held(new_scene):
    scene = new_scene().start()
    first = scene.alert(0, 1, scene.second)
    scene.wait(3)
    scene.hold("other", allow_repeat=True, amount="5")
    scene.close(lot=first, side=None)
    scene.wait(40)
    scene.alert(0, 1, scene.second)
    scene.wait(3)
    assert scene.position() == 6
