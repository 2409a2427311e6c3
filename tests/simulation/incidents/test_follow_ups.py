"""Closes by lot and amount, cancels, and moves of stops and targets."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import OANDA, PERPETUALS, SETTLED_S, SPOT, SWEEP_S, SYMBOL

CRYPTO = (*PERPETUALS, SPOT)
PROTECTED, CANCELLED = ("protected", None), ("cancelled", "signal")
EURO = {"symbol": "EUR_USD"}


def stop_prices(scene):
    return sorted(price for _, price in scene.stops())


@pytest.mark.parametrize("venue", CRYPTO)
def test_a_close_takes_the_lot_that_it_names_or_an_amount(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold("s1", amount="4")
    scene.hold("s2", amount="2", stop_loss="94", allow_repeat=True)
    scene.close("by lot", lot="s2", side=None)
    scene.close("by amount", amount="1.5")
    scene.close("twin", amount="1.5")
    scene.wait(5)
    assert (scene.outcome("s2"), scene.result("by amount").filled) == (("closed", "signal"), Decimal("1.5"))
    assert (scene.outcome("s1"), scene.outcome("twin"), stop_prices(scene)) == (
        PROTECTED,
        ("duplicate", "within_window"),
        [95],
    )


def test_a_close_of_one_lot_frees_and_supersedes_no_other(new_scene):
    scene = new_scene().start()
    earlier = scene.now_ms - 1500
    scene.close(lot="s1")
    scene.open("s1", created_at=earlier)
    scene.open("s2", created_at=earlier, allow_repeat=True)
    scene.wait(2)
    scene.close("again", lot="s1")
    scene.open("s3")
    scene.wait(2)
    assert [scene.outcome(each) for each in ("s1", "s2", "s3")] == [
        ("denied", "superseded"),
        PROTECTED,
        ("duplicate", "within_window"),
    ]


@pytest.mark.parametrize("venue", CRYPTO)
def test_a_cancel_takes_the_entry_that_it_names_and_keeps_what_has_filled(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest("s1", amount="4")
    scene.rest("s2", price="97", allow_repeat=True)
    scene.engine.fill("a", scene.result("s1").client_order_id, Decimal(1))
    scene.cancel(lot="s1", side=None)
    scene.wait(SWEEP_S)
    assert [scene.outcome(each) for each in ("s1", "s2", "cancel")] == [PROTECTED, ("resting", None), CANCELLED]
    scene.cancel("all")
    scene.cancel("none", side="short")
    scene.wait(SWEEP_S)
    assert [scene.outcome(each) for each in ("s2", "all", "none")] == [
        CANCELLED,
        CANCELLED,
        ("denied", "nothing_to_cancel"),
    ]
    assert (scene.open_orders(), scene.result().filled) == (["stop"], 1)


def test_a_cancel_ends_an_open_that_waits(new_scene):
    scene = new_scene().start("placement")
    scene.open()
    scene.cancel()
    scene.start("reconciler")
    assert (scene.outcome(), scene.outcome("cancel"), scene.writes()) == (CANCELLED, CANCELLED, [])


def test_an_entry_may_follow_a_cancel_at_once_but_only_in_place_of_one_that_has_not_filled(new_scene):
    scene = new_scene().start()
    scene.rest("s1")
    scene.cancel("c1")
    scene.open("s2")
    scene.wait(3)
    scene.cancel("c2")
    scene.open("s3")
    scene.wait(3)
    assert [scene.outcome(each) for each in ("s1", "s2", "s3")] == [
        CANCELLED,
        PROTECTED,
        ("duplicate", "within_window"),
    ]


def test_a_cancel_reaches_an_entry_whose_reply_was_lost(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", reply="never"))
    scene.open(price="98")
    scene.wait(0.5)
    scene.cancel()
    scene.wait(SETTLED_S)
    assert (scene.outcome(), scene.outcome("cancel"), scene.open_orders()) == (CANCELLED, CANCELLED, [])


def test_a_distance_counts_from_the_present_price_and_never_loosens(new_scene):
    """Incident 55."""
    scene = new_scene().start()
    scene.hold()
    scene.set_price(107)
    for signal_id, to in (("m1", 105), ("m2", "1%"), ("m3", "5%"), ("m4", "break_even")):
        scene.move_stop(to, signal_id)
        scene.wait(2)
    assert (scene.stops(), scene.result("m2").stop_price) == ([(1, Decimal("105.93"))], Decimal("105.93"))
    assert scene.outcome("m3") == scene.outcome("m4") == ("denied", "would_loosen")


def test_break_even_is_each_lots_own_fill_and_says_which_lot_could_not_move(new_scene):
    scene = new_scene().start()
    for signal_id, price in (("s1", 100), ("s2", 102), ("s3", 106)):
        scene.set_price(price)
        scene.hold(signal_id, allow_repeat=True)
    scene.set_price(104)
    scene.move_stop("Break-Even")
    scene.wait(3)
    assert (stop_prices(scene), scene.outcome("move"), "s3" in scene.detail("move")) == (
        [95, 100, 102],
        PROTECTED,
        True,
    )


def test_a_move_overrides_break_even(new_scene):
    """Incident 56."""
    scene = new_scene().start()
    scene.hold(amount="2", take_profit=["102", "110"], break_even=True)
    scene.set_price(103)
    scene.wait(SWEEP_S)
    assert scene.stops() == [(1, 100)]
    scene.move_stop(98)
    scene.wait(3)
    assert (scene.stops(), scene.outcome("move"), scene.result("move").stop_price) == ([(1, 98)], PROTECTED, 98)


def test_a_move_that_a_later_one_overtakes_says_where_the_stop_is(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.move_stop(96, "m1")
    scene.move_stop(97, "m2")
    scene.wait(3)
    assert ("is at 97" in scene.detail("m1"), scene.detail("m2")) == (True, None)


@pytest.mark.parametrize("venue", CRYPTO)
def test_a_resting_entrys_stop_and_target_can_move(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest(take_profit="104")
    scene.move_stop(99, "past the limit")
    scene.move_stop(96, "stop")
    scene.move_target("108", "target")
    scene.wait(3)
    assert scene.outcome("past the limit") == ("denied", "stop_wrong_side")
    assert scene.outcome("stop") == (PROTECTED if stop_prices(scene) == [96] else ("resting", None))
    scene.set_price("97.5")
    scene.wait(SWEEP_S)
    assert (stop_prices(scene), [price for _, price in scene.targets()]) == ([96], [108])


@pytest.mark.parametrize("venue", PERPETUALS)
def test_new_targets_replace_those_that_have_not_filled_and_share_what_is_left(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(amount="4", take_profit=["102", "110"])
    scene.set_price(103)
    scene.wait(SWEEP_S)
    scene.move_target("101", "passed")
    scene.move_target(["105", "6%"])
    scene.wait(3)
    assert (scene.targets(), scene.stops()) == ([(1, 105), (1, 106)], [(2, 95)])
    assert (scene.outcome("passed"), scene.result("move").target_status) == (("denied", "target_wrong_side"), "placed")
    scene.set_price(107)
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.result().target_status, scene.open_orders()) == (
        ("closed", "take_profit"),
        "filled",
        [],
    )


def test_a_new_target_waits_until_the_old_one_is_gone(new_scene):
    scene = new_scene().start()
    scene.hold(take_profit="102")
    scene.faults.add(Rule(operation="cancel", executes=False, reply="drop", times=3))
    scene.move_target("103")
    scene.wait(1)
    assert scene.targets() == [(1, 102)]
    scene.wait(SETTLED_S)
    assert scene.targets() == [(1, 103)]


def test_a_watched_target_can_move(new_scene):
    scene = new_scene().start()
    scene.owner_trades("buy", 3)
    scene.hold(take_profit="102")
    scene.move_target("105")
    scene.wait(2)
    for price, position in ((103, 4), (105, 3)):
        scene.set_price(price)
        scene.wait(3)
        assert (scene.position(), scene.result("move").target_status) == (position, "watched")


def test_follow_ups_on_forex(new_scene):
    scene = new_scene(OANDA).start()
    scene.hold(amount="10000", stop_loss="50 pips", take_profit="50 pips", **EURO)
    fill = scene.result().average_price
    scene.move_target("80 pips", **EURO)
    scene.move_target(["1%", "2%"], "two", **EURO)
    scene.close(amount="4000", **EURO)
    scene.open("limit", amount="10000", price=str(fill - Decimal("0.01")), stop_loss="1%", allow_repeat=True, **EURO)
    scene.wait(5)
    scene.cancel(**EURO)
    scene.wait(5)
    assert ([price for _, price in scene.targets()], scene.result().remaining) == ([fill + Decimal("0.008")], 6000)
    assert (scene.outcome("two"), scene.outcome("limit")) == (("denied", "target_illegal"), CANCELLED)


def test_a_lot_that_took_one_of_two_targets_is_partly_filled(new_scene):
    """Incident 57."""
    scene = new_scene().start()
    scene.hold(amount="2", take_profit=["102", "110"])
    for price in (103, 90):
        scene.set_price(price)
        scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.result().target_status) == (("closed", "stop_loss"), "partly_filled")


@pytest.mark.parametrize(
    ("amount", "placed"), [("1", [(1, 102)]), ("2", [(1, 102), (1, 104)]), ("3", [(1, 102), (1, 104), (1, 106)])]
)
def test_targets_are_merged_into_as_many_as_fit_nearest_first(new_scene, amount, placed):
    scene = new_scene()
    scene.engine.change_market(SYMBOL, step=Decimal(1), min_quantity=Decimal(1))
    scene.start().hold(amount=amount, take_profit=["106", "102", "104"])
    assert (scene.targets(), "merged" in (scene.detail() or "")) == (placed, amount != "3")


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_cancel_frees_no_window_for_an_entry_that_had_filled_unseen(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest()
    scene.set_price(98)
    scene.cancel()
    scene.open("replacement", price="97.9")
    scene.wait(3)
    scene.set_price(97)
    scene.wait(5)
    assert scene.position() == 1


def test_a_close_by_an_amount_that_is_all_frees_the_window(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.close(amount="1")
    scene.wait(2)
    scene.open("s2")
    scene.wait(3)
    assert (scene.outcome("s2"), scene.position()) == (PROTECTED, 1)
