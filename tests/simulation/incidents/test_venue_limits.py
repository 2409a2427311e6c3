"""A stop is checked against what the venue really has, and what it allows."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Lag, Rule
from tests.simulation.incidents.scene import BYBIT, MARKETS_S, OKX, PERPETUALS, SETTLED_S, SPOT, SWEEP_S, SYMBOL, USDM

BYBIT_SLOTS = 10


# What the owner has edited


def edit_our_stop(scene, **changes):
    [stop] = scene.ledger().open_stops()
    scene.engine.amend("a", stop.client_id, **{field: Decimal(value) for field, value in changes.items()})


@pytest.mark.parametrize("edit", [{"quantity": "0.2"}, {"quantity": "3"}, {"trigger_price": "60"}], ids=str)
@pytest.mark.parametrize(("venue", "price"), [(BYBIT, None), (BYBIT, "100"), (OKX, None), (USDM, None)])
def test_a_stop_that_was_loosened_or_resized_by_hand_is_repaired(new_scene, venue, price, edit):
    """Incident 29. On Bybit a market entry's stop is attached, and a limit entry's is an order of its own."""
    scene = new_scene(venue).start()
    scene.hold(price=price)
    edit_our_stop(scene, **edit)
    scene.wait(SWEEP_S)
    assert (scene.stops(), scene.outcome(), scene.result().stop_price) == ([(1, 95)], ("protected", None), 95)


@pytest.mark.parametrize(("side", "stop", "tighter"), [("long", "95", 97), ("short", "105", 103)])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_stop_that_was_tightened_by_hand_is_kept_and_reported(new_scene, venue, side, stop, tighter):
    """Incident 29."""
    scene = new_scene(venue).start()
    scene.hold(side=side, stop_loss=stop)
    before = scene.writes()
    edit_our_stop(scene, trigger_price=tighter)
    scene.wait(2 * SWEEP_S)
    assert (scene.stops(), scene.result().stop_price, scene.writes()) == ([(1, tighter)], tighter, before)

    scene.set_price(tighter)
    scene.wait(SWEEP_S)
    assert scene.outcome() == ("closed", "stop_loss")


def test_a_shorts_stop_that_was_raised_by_hand_is_repaired(new_scene):
    scene = new_scene(BYBIT).start()
    scene.hold(side="short", stop_loss="105")
    edit_our_stop(scene, trigger_price=140)
    scene.wait(SWEEP_S)
    assert scene.stops() == [(1, 105)]


def test_a_move_replaces_a_stop_that_was_tightened_by_hand(new_scene):
    scene = new_scene(BYBIT).start()
    scene.hold()
    edit_our_stop(scene, trigger_price=97)
    scene.wait(SWEEP_S)
    scene.move_stop(98)
    scene.wait(3)
    assert (scene.stops(), scene.result().stop_price, scene.bare_s()) == ([(1, 98)], 98, 0)


# The most that one order may sell


def hold_eight_as_the_maximum_drops_to_five(scene, **changes):
    scene.start().hold(amount="8", **changes)
    scene.engine.change_market(SYMBOL, max_quantity=Decimal(5))


@pytest.mark.parametrize("percent", [100, 75])
@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_a_close_above_the_maximum_goes_in_parts(new_scene, venue, percent):
    """Incident 30."""
    scene = new_scene(venue)
    hold_eight_as_the_maximum_drops_to_five(scene)
    scene.close(percent=percent)
    scene.wait(SWEEP_S)
    left = pytest.approx(8 * (100 - percent) // 100, abs=Decimal("0.02"))  # On spot, less the fee and the dust.
    assert (scene.position(), sum(size for size, _ in scene.stops())) == (left, left)
    assert (scene.outcome("close"), len(scene.ledger().closes())) == (("closed", "signal"), 2)
    assert not any(span.ongoing for span in scene.ledger().bare_spans())


@pytest.mark.parametrize("cause", ["a move", "time"])
@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_a_stop_above_the_maximum_is_split(new_scene, venue, cause):
    """Incident 30. Left whole, it would be refused when it fires."""
    scene = new_scene(venue)
    hold_eight_as_the_maximum_drops_to_five(scene)
    if cause == "a move":
        scene.move_stop(96)
    scene.wait(SWEEP_S if cause == "a move" else MARKETS_S)
    assert [trigger for _, trigger in scene.stops()] == [96 if cause == "a move" else 95] * 2
    assert scene.outcome() == ("protected", None)
    assert scene.bare_s() < (2 if venue == SPOT else 0.05)

    scene.kill()
    scene.set_price(94)
    assert scene.position() == scene.ledger().dust(SYMBOL)

    scene.start()
    assert scene.outcome() == ("closed", "stop_loss")
    assert "oversold" not in scene.alerts_ever()


def test_a_target_above_the_maximum_is_still_taken(new_scene):
    scene = new_scene()
    hold_eight_as_the_maximum_drops_to_five(scene, take_profit="105")
    scene.wait(MARKETS_S)
    scene.set_price(106)
    assert scene.position() == 0

    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.open_orders()) == (("closed", "take_profit"), [])


def test_split_stops_beside_the_owners_position_sell_the_lot_and_no_more(new_scene):
    scene = new_scene()
    scene.owner_trades("buy", 10)
    hold_eight_as_the_maximum_drops_to_five(scene)
    scene.move_stop(96)
    scene.wait(SWEEP_S)
    scene.set_price(94)
    assert scene.position() == 10


# The liquidation price


def at_fifty_times(scene, *, isolated=True):
    """A long from 100 is then liquidated near 98.4."""
    scene.engine.set_account("a", isolated=isolated, leverage=Decimal(50))
    return scene


@pytest.mark.parametrize(
    "signal", [{}, {"side": "short", "stop_loss": "105"}, {"stop_loss": "5%"}, {"price": "98"}], ids=str
)
@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_an_entry_whose_stop_lies_past_its_liquidation_price_is_denied(new_scene, venue, signal):
    """Incident 31."""
    scene = at_fifty_times(new_scene(venue)).start()
    scene.open(**signal)
    scene.wait(3)
    assert (scene.outcome(), scene.writes()) == (("denied", "stop_past_liquidation"), [])


@pytest.mark.parametrize(("isolated", "stop"), [(True, "99"), (False, "95")])
@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_an_entry_whose_stop_comes_before_any_liquidation_is_traded(new_scene, venue, isolated, stop):
    scene = at_fifty_times(new_scene(venue), isolated=isolated).start()
    scene.hold(stop_loss=stop)
    scene.wait(SWEEP_S)
    scene.set_price(94)
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.alerts_ever()) == (("closed", "stop_loss"), set())


@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_a_liquidation_price_that_later_passes_the_stop_raises_an_alert_until_the_stop_is_moved(new_scene, venue):
    """Incident 31."""
    scene = new_scene(venue).start()
    scene.hold()
    at_fifty_times(scene).wait(SWEEP_S)
    assert "liquidation_first" in scene.alerts()

    scene.move_stop(99)
    scene.wait(SWEEP_S)
    assert (scene.stops(), "liquidation_first" in scene.alerts()) == ([(1, 99)], False)


def test_a_move_past_the_liquidation_price_is_denied_or_raises_the_alert(new_scene):
    scene = at_fifty_times(new_scene()).start()
    scene.hold(stop_loss="99")
    scene.move_stop(95)
    scene.wait(SWEEP_S)
    denied = scene.outcome("move") == ("denied", "stop_past_liquidation")
    assert (scene.stops(), "liquidation_first" in scene.alerts()) == ([(1, 99 if denied else 95)], not denied)


# Slots


def three_lots_with_three_targets_each(scene):
    targets = [{"price": price, "percent": percent} for price, percent in ((105, 50), (106, 25), (107, 25))]
    for number in range(3):
        scene.rest(f"s{number}", amount="4", take_profit=targets, allow_repeat=True)
    scene.set_price(97)
    scene.wait(5)
    assert scene.position() == 12


@pytest.mark.parametrize("early_stops", [True, False])
def test_targets_leave_slots_for_a_move_and_give_way_to_a_new_lots_stop(new_scene, early_stops):
    """Incident 32."""
    scene = new_scene(BYBIT, early_stops=early_stops).start()
    three_lots_with_three_targets_each(scene)
    scene.move_stop(96)
    scene.wait(5)
    assert (scene.outcome("move"), scene.stops()) == (("protected", None), [(4, 96)] * 3)

    scene.rest("fourth", price="96.5", allow_repeat=True)
    scene.set_price("96.4")
    scene.wait(SWEEP_S)
    assert (scene.outcome("fourth"), scene.stops()) == (("protected", None), [(1, 95), *[(4, 96)] * 3])
    assert ("close" in scene.writes(), scene.alerts_ever()) == (False, set())


def test_a_target_that_has_no_slot_is_still_taken(new_scene):
    scene = new_scene(BYBIT).start()
    three_lots_with_three_targets_each(scene)
    for price, left in ((105, 6), (106, 3), (107, 0)):
        scene.set_price(price)
        scene.wait(SWEEP_S)
        assert (scene.position(), sum(size for size, _ in scene.stops())) == (left, left)
    assert (scene.open_orders(), set(scene.outcomes().values())) == ([], {("closed", "take_profit")})


@pytest.mark.parametrize("owners", [0, 4])
@pytest.mark.parametrize("early_stops", [True, False])
def test_an_entry_whose_stop_would_take_the_last_slot_is_denied(new_scene, early_stops, owners):
    """Incident 32. The owner's own conditional orders take slots too."""
    scene = new_scene(BYBIT, early_stops=early_stops)
    for _ in range(owners):
        scene.owner_trades("buy", 1, kind="stop", price=150)
    scene.start()
    room = BYBIT_SLOTS - 1 - owners
    for number in range(room + 1):
        scene.open(f"s{number}", price="98", allow_repeat=True)
        scene.wait(SWEEP_S if number == 0 else 1)
    assert (len(scene.ledger().entries()), scene.outcome(f"s{room}")) == (room, ("denied", "no_stop_slot"))

    scene.set_price(97)
    scene.wait(5)
    scene.move_stop(96)
    scene.wait(SWEEP_S)
    assert scene.outcome("move") == ("protected", None)
    assert [stop for stop in scene.stops() if stop != (1, 150)] == [(1, 96)] * room


def test_a_spot_entry_is_denied_when_its_stop_would_have_no_slot(new_scene):
    scene = new_scene(SPOT).start()
    for number in range(6):
        scene.open(f"s{number}", allow_repeat=True)
        scene.wait(1)
    scene.wait(SWEEP_S)
    assert set(scene.outcomes().values()) == {("protected", None), ("denied", "no_stop_slot")}
    assert "close" not in scene.writes()


# Price bands on spot


def with_a_band(scene):
    scene.engine.change_market(SYMBOL, band_down=Decimal("0.9"), band_up=Decimal("1.1"))
    return scene.start()


@pytest.mark.parametrize(
    ("signal", "reason"),
    [
        ({"stop_loss": "12%"}, "stop_illegal"),
        ({"stop_loss": "88"}, "stop_illegal"),
        ({"take_profit": "115"}, "target_illegal"),
    ],
    ids=str,
)
def test_a_spot_entry_whose_exit_lies_outside_the_band_is_denied(new_scene, signal, reason):
    """Incident 33."""
    scene = with_a_band(new_scene(SPOT))
    scene.open(**signal)
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.writes()) == (("denied", reason), [])


@pytest.mark.parametrize("change", ["a partial close", "a move"])
def test_a_good_spot_stop_is_not_cancelled_for_one_that_the_band_would_refuse(new_scene, change):
    """Incident 33."""
    scene = with_a_band(new_scene(SPOT))
    scene.hold(amount="2", stop_loss="5%")
    before = scene.writes()
    scene.set_price(108)
    scene.wait(1)
    if change == "a move":
        scene.move_stop(96, "change")
    else:
        scene.close("change", percent=50)
    scene.wait(SWEEP_S)
    assert (scene.outcome("change"), scene.writes()) == (("denied", "stop_illegal"), before)
    assert (scene.outcome(), scene.stops()) == (("protected", None), [(Decimal("1.99"), 95)])


def test_within_the_band_a_spot_lot_is_moved_cut_and_closed_as_ever(new_scene):
    scene = with_a_band(new_scene(SPOT))
    scene.hold(amount="2", stop_loss="5%")
    scene.set_price(108)
    scene.move_stop(100)
    scene.wait(3)
    scene.close("half", percent=50)
    scene.wait(3)
    assert scene.stops() == [(1, 100)]

    scene.set_price(130)
    scene.close()
    scene.wait(3)
    assert (scene.outcome(), scene.open_orders()) == (("closed", "signal"), [])


def test_a_refused_move_keeps_the_stop_that_the_owner_had_tightened(new_scene):
    scene = new_scene(BYBIT).start()
    scene.hold()
    edit_our_stop(scene, trigger_price=97)
    scene.wait(SWEEP_S)
    scene.faults.add(Rule(operation="stop", times=3, executes=False, reply=scene.sim.profile.refusal))
    scene.move_stop(98)
    scene.wait(SWEEP_S)
    assert scene.stops() == [(1, 97)]


@pytest.mark.parametrize("beside", ["owner", "lot"])
@pytest.mark.parametrize("lag", [0, 3])
@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_a_split_stop_sells_its_lot_and_no_more(new_scene, venue, beside, lag):
    scene = new_scene(venue)
    if beside == "owner":
        scene.owner_trades("buy", 10)
    scene.start()
    if beside == "lot":
        scene.hold("b", amount="3", stop_loss="80")
    others = scene.position()
    scene.hold(amount="8", allow_repeat=True)
    scene.engine.change_market(SYMBOL, max_quantity=Decimal(3))
    scene.wait(MARKETS_S)
    if lag:
        scene.faults.add(Lag(seconds=lag))
    scene.set_price(94)
    scene.wait(SETTLED_S)
    assert scene.position() == pytest.approx(others, abs=Decimal("0.02"))  # On spot, with the dust.
    assert scene.alerts_ever() == set()
