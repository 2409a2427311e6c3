"""Beside a position that is not ours, reduce-only is no cap. Nothing that we send may sell the owner's part."""

import pytest

from onceward_services.paper.faults import Lag, Rule
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, PERPETUALS, POLICY, SETTLED_S, SPOT, SWEEP_S, USDM

ORDER_READS = ("look_up", "open_orders")
EVERY_READ = (*ORDER_READS, "fills", "positions")


def beside_the_owner(scene):
    scene.owner_trades("buy", 10)
    return scene.start()


def assert_only_the_owners_is_left(scene):
    assert (scene.position(), scene.open_orders()) == (10, [])
    assert min(fill.position.quantity for fill in scene.ledger().fills) == 10


# A stop and a target


@pytest.mark.parametrize("how", ["killed", "shut down"])
@pytest.mark.parametrize("owner_buys", ["before", "after"])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_price_that_passes_target_and_stop_while_we_are_down_sells_the_lot_once(new_scene, venue, owner_buys, how):
    """Incident 21."""
    scene = new_scene(venue)
    if owner_buys == "before":
        scene.owner_trades("buy", 10)
    scene.start().hold(amount="10", take_profit="105")
    if owner_buys == "after":
        scene.owner_trades("buy", 10)
        scene.wait(SWEEP_S)
    scene.go_down(how)
    scene.set_price(106)
    scene.set_price(94)
    assert scene.position() == 10

    scene.start().wait(SWEEP_S)
    assert_only_the_owners_is_left(scene)
    assert scene.outcome() == ("closed", "stop_loss")
    assert "oversold" not in scene.alerts_ever()


@pytest.mark.parametrize("hedge", [False, True])
def test_the_owners_short_is_as_safe_as_a_long(new_scene, hedge):
    scene = new_scene(hedge=hedge)
    scene.owner_trades("sell", 10)
    scene.start().hold(side="short", amount="10", stop_loss="105", take_profit="95")
    scene.kill()
    scene.set_price(94)
    scene.set_price(106)
    assert scene.position() == -10


@pytest.mark.parametrize("owner_buys", ["before", "after"])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_watched_target_is_taken_while_we_are_up(new_scene, venue, owner_buys):
    scene = new_scene(venue)
    if owner_buys == "before":
        scene.owner_trades("buy", 10)
    scene.start().hold(amount="10", take_profit="105")
    if owner_buys == "after":
        scene.owner_trades("buy", 10)
        scene.wait(SWEEP_S)
    assert (scene.open_orders(), scene.result().target_status) == (["stop"], "watched")

    scene.set_price(106)
    scene.wait(3)
    assert (scene.position(), scene.open_orders()) == (10, [])
    assert (scene.outcome(), scene.result().target_status) == (("closed", "take_profit"), "filled")


@pytest.mark.parametrize("venue", PERPETUALS)
def test_the_first_of_two_watched_targets_leaves_a_stop_for_the_rest(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold(amount="10", take_profit=["105", "110"], break_even=True)
    scene.set_price(106)
    scene.wait(4)
    assert (scene.position(), scene.stops(), scene.open_orders()) == (15, [(5, 100)], ["stop"])

    scene.kill()
    scene.set_price(111)
    scene.set_price(94)
    assert_only_the_owners_is_left(scene)


@pytest.mark.parametrize("after_s", [0.2, 0.5, 0.8, 1.1])
def test_a_price_that_falls_to_the_stop_as_a_watched_target_is_taken_sells_the_lot_once(new_scene, after_s):
    scene = beside_the_owner(new_scene())
    scene.hold(amount="10", take_profit="105")
    scene.faults.add(Rule(operation="write", times=None, late_s=0.4))
    scene.set_price(106)
    scene.wait(after_s)
    scene.set_price(94)
    scene.wait(SWEEP_S)
    assert_only_the_owners_is_left(scene)
    assert scene.result().status == "closed"


def test_a_watched_target_that_was_passed_while_we_were_down_is_taken_at_the_restart(new_scene):
    scene = beside_the_owner(new_scene())
    scene.hold(take_profit="105")
    scene.kill()
    scene.set_price(106)
    assert scene.position() == 11

    scene.start().wait(3)
    assert_only_the_owners_is_left(scene)
    assert scene.outcome() == ("closed", "take_profit")


def test_a_target_rests_again_once_the_owner_has_sold_out(new_scene):
    scene = beside_the_owner(new_scene())
    scene.hold(take_profit="105")
    assert scene.open_orders() == ["stop"]

    scene.owner_trades("sell", 10, reduce_only=True)
    scene.wait(SWEEP_S)
    assert (scene.open_orders(), scene.result().target_status) == (["stop", "target"], "placed")


def test_a_target_rests_when_the_owner_holds_only_the_other_side(new_scene):
    scene = new_scene(hedge=True)
    scene.owner_trades("sell", 10)
    scene.start().hold(take_profit="105")
    assert scene.open_orders() == ["stop", "target"]


@pytest.mark.parametrize(
    ("venue", "symbol", "stop", "target"), [(SPOT, "SOLUSDT", "95", "105"), (OANDA, "EURUSD", "1.05", "1.15")]
)
def test_a_target_rests_beside_the_owner_where_its_fill_ends_the_stop(new_scene, venue, symbol, stop, target):
    scene = new_scene(venue)
    scene.owner_trades("buy", 10, symbol=symbol)
    owners = scene.position(symbol=symbol)
    scene.start().hold(symbol=symbol, amount="10", stop_loss=stop, take_profit=target)
    assert scene.open_orders() == ["stop", "target"]

    scene.kill()
    scene.set_price(target, symbol)
    scene.set_price(stop, symbol)
    assert (scene.position(symbol=symbol), scene.open_orders()) == (owners, [])


# A stop whose fate is unknown


def lose_every_stops_reply(scene, *, attached="kept", reads=ORDER_READS, reply="drop"):
    scene.faults.add(Rule(operation="stop", times=None, reply=reply))
    scene.faults.add(Lag(reads=reads, seconds=8))
    if attached == "lost":
        scene.faults.add(Rule(operation="entry", lose_attached=True))


EVERY_FIRST_STOP = [(USDM, "kept"), *((venue, fate) for venue in PERPETUALS[1:] for fate in ("kept", "lost"))]


@pytest.mark.parametrize("falls_after_s", [7, 12])
@pytest.mark.parametrize("reply", ["drop", "never"])
@pytest.mark.parametrize(("venue", "attached"), EVERY_FIRST_STOP)
def test_stops_whose_replies_are_lost_sell_the_lot_once(new_scene, venue, attached, reply, falls_after_s):
    """Incident 22."""
    scene = beside_the_owner(new_scene(venue))
    lose_every_stops_reply(scene, attached=attached, reply=reply)
    scene.open()
    scene.wait(falls_after_s)
    assert len(scene.stops()) <= 1

    scene.set_price(94)
    scene.wait(SETTLED_S)
    assert_only_the_owners_is_left(scene)
    assert scene.result().status == "closed"
    if any(stop.status == "triggered" for stop in scene.ledger().conditionals):
        assert "close" not in scene.writes()


@pytest.mark.parametrize("reads", [ORDER_READS, EVERY_READ], ids=["orders lag", "everything lags"])
@pytest.mark.parametrize("price", ["stays", "falls first", "falls later"])
@pytest.mark.parametrize(("venue", "attached"), EVERY_FIRST_STOP)
def test_a_close_waits_for_the_stops_that_are_unknown(new_scene, venue, attached, price, reads):
    """Incident 22."""
    scene = beside_the_owner(new_scene(venue))
    scene.wait(10)  # Reads that lag must already show the owner's position.
    lose_every_stops_reply(scene, attached=attached, reads=reads)
    scene.open()
    scene.wait(3)
    if price == "falls first":
        scene.set_price(94)
    scene.close()
    scene.wait(4)
    if price == "falls later":
        scene.set_price(94)
    scene.wait(SETTLED_S)
    assert_only_the_owners_is_left(scene)
    assert scene.result().status == "closed"


@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_a_stop_that_never_arrived_is_sent_again_under_its_id(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold()
    before = len(scene.ledger().requests_for("stop"))
    scene.faults.add(Rule(operation="stop", times=2, executes=False, reply="drop"))
    scene.move_stop(96)
    scene.wait(POLICY.protect_within_s)
    tries = scene.ledger().requests_for("stop")[before:]
    assert (len(tries), len({request.client_id for request in tries})) == (3, 1)
    assert (scene.stops(), scene.outcome("move")) == ([(1, 96)], ("protected", None))


def test_a_first_stop_that_never_arrived_is_sent_again_in_time(new_scene):
    scene = beside_the_owner(new_scene())
    scene.faults.add(Rule(operation="stop", times=2, executes=False, reply="drop"))
    scene.open()
    scene.wait(POLICY.protect_within_s)
    assert len({request.client_id for request in scene.ledger().requests_for("stop")}) == 1
    assert (scene.position(), scene.stops(), scene.outcome()) == (11, [(1, 95)], ("protected", None))


@pytest.mark.parametrize("venue", [BYBIT, OKX])
def test_an_attached_stop_that_the_venue_never_made_is_awaited_with_an_alert(new_scene, venue):
    """It cannot be sent again under its id, and one under another could stand beside it."""
    scene = beside_the_owner(new_scene(venue))
    scene.faults.add(Rule(operation="entry", lose_attached=True))
    scene.open()
    scene.wait(POLICY.protect_within_s + 1)
    assert (scene.writes(), "bare_position" in scene.alerts()) == (["entry"], True)

    scene.wait(POLICY.send_window_s + POLICY.absent_after_s - POLICY.protect_within_s + 2)
    assert (scene.position(), scene.stops()) in [(11, [(1, 95)]), (10, [])]


@pytest.mark.parametrize("reply", ["drop", "never"])
@pytest.mark.parametrize("percent", [50, 100])
def test_a_waiting_close_does_not_keep_a_lost_stop_from_being_sent_again(new_scene, percent, reply):
    scene = beside_the_owner(new_scene())
    scene.faults.add(Rule(operation="stop", executes=False, reply=reply))
    scene.open(amount="2")
    scene.wait_until(lambda: "stop" in scene.writes(), 1)
    scene.close(percent=percent)
    scene.wait(POLICY.protect_within_s)
    assert sum(size for size, _ in scene.stops()) == scene.position() - 10

    scene.wait(SETTLED_S)
    assert (scene.position(), scene.stops()) == ((11, [(1, 95)]) if percent == 50 else (10, []))


@pytest.mark.parametrize("lost", [1, 2])
@pytest.mark.parametrize("found_after_s", [7, 20])
def test_a_lot_that_is_found_late_is_not_left_bare_by_a_lost_stop(new_scene, found_after_s, lost):
    """Its close would have to wait until that stop is absent. The stop itself can be sent again at once."""
    scene = beside_the_owner(new_scene())
    scene.faults.add(Rule(operation="entry", reply="never"))
    scene.faults.add(Rule(operation="stop", times=lost, executes=False, reply="never"))
    scene.open()
    scene.wait_until(lambda: "entry" in scene.writes(), 1)
    scene.faults.add(Rule(name="reads", operation="read", times=None, executes=False, reply="drop"))
    scene.wait(found_after_s)
    scene.faults.clear("reads")
    scene.wait_until(lambda: "stop" in scene.writes(), SWEEP_S)
    scene.wait(POLICY.protect_within_s)
    assert (scene.position(), scene.stops()) in [(11, [(1, 95)]), (10, [])]


@pytest.mark.parametrize("fault", ["lost", "reply lost"])
@pytest.mark.parametrize("operation", ["cancel", "close", "stop"])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_one_lost_request_of_a_partial_close_leaves_the_rest_with_its_stop(new_scene, venue, operation, fault):
    scene = beside_the_owner(new_scene(venue))
    scene.hold(amount="2")
    scene.faults.add(Rule(operation=operation, executes=fault == "reply lost", reply="never"))
    scene.close(percent=50)
    scene.wait(POLICY.protect_within_s)
    assert scene.stops() in ([(1, 95)], [(2, 95)])

    scene.wait(SETTLED_S)
    assert (scene.position(), scene.stops(), scene.outcome()) == (11, [(1, 95)], ("protected", None))


@pytest.mark.parametrize("how", ["killed", "shut down"])
def test_going_down_between_a_stops_cancel_and_its_sale_loses_neither(new_scene, how):
    """A shutdown waits for the sale. After a kill the lot is bare until the restart."""
    scene = beside_the_owner(new_scene())
    scene.hold(amount="2")
    scene.faults.add(Rule(operation="cancel", delay_s=0.15))
    scene.close(percent=50)
    scene.wait_until(lambda: not scene.stops(), 1)
    scene.go_down(how)
    if how == "killed":
        scene.start().wait(SETTLED_S)
    assert (scene.position(), scene.stops()) == (11, [(1, 95)])


def test_the_refusal_of_a_used_id_is_not_taken_for_a_stop_that_stands(new_scene):
    """Bybit refuses the id of a stop for ever, also after the owner has cancelled it."""
    scene = beside_the_owner(new_scene(BYBIT))
    scene.hold()
    scene.faults.add(Rule(operation="stop", reply="drop"))
    scene.faults.add(Lag(reads=ORDER_READS, seconds=3))
    scene.move_stop(96)
    scene.wait_until(lambda: (1, 96) in scene.stops(), 2)
    scene.engine.end(scene.ledger().open_stops()[-1])
    for _ in range(round(SETTLED_S * 2)):
        scene.wait(0.5)
        assert scene.stops()
    assert (scene.stops(), scene.result().stop_price) == ([(1, 96)], 96)


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_stop_that_fired_unseen_is_not_sent_again_when_the_price_is_back(new_scene, venue):
    """Its id is free again, so the venue would take it."""
    scene = beside_the_owner(new_scene(venue))
    scene.wait(10)
    scene.faults.add(Rule(operation="entry", lose_attached=True))
    scene.faults.add(Rule(operation="stop", reply="drop", then_price=94))
    scene.faults.add(Lag(seconds=8))
    scene.open()
    scene.wait_until(lambda: scene.ledger().conditionals, SETTLED_S)
    scene.set_price(100)
    scene.wait(6)
    scene.set_price(94)
    scene.wait(SETTLED_S)
    assert_only_the_owners_is_left(scene)
    assert scene.outcome() == ("closed", "stop_loss")


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_stop_that_fires_while_a_close_is_on_its_way_sells_the_lot_once(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold()
    scene.faults.add(Rule(operation="close", late_s=1))
    scene.close()
    scene.wait_until(lambda: "close" in scene.writes(), 3)
    scene.set_price(94)
    scene.wait(SWEEP_S)
    assert_only_the_owners_is_left(scene)


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_partial_close_never_leaves_a_stop_that_is_larger_than_the_lot(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold(amount="4")
    scene.faults.add(Rule(operation="close", then_price=94))
    scene.close(percent=50)
    scene.wait(SWEEP_S)
    assert_only_the_owners_is_left(scene)


# The two stated limits


def overlap_two_stops(scene):
    """A move, whose cancel of the old stop goes nowhere."""
    scene.faults.add(Rule(name="cancels", operation="cancel", times=None, executes=False, reply="never"))
    scene.move_stop(96)
    scene.wait_until(lambda: "cancel" in scene.writes(), 3)
    assert scene.stops() == [(1, 95), (1, 96)]


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_new_owner_first_removes_the_surplus_stop_of_a_move(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold()
    overlap_two_stops(scene)
    scene.kill()
    scene.faults.clear()
    before = len(scene.writes())
    scene.open("waiting", allow_repeat=True)
    scene.start()
    assert scene.writes()[before] == "cancel"
    assert (1, 96) in scene.stops()

    scene.wait(SWEEP_S)
    scene.set_price(94)
    assert_only_the_owners_is_left(scene)


def assert_manage_only_until_resumed(scene):
    assert "oversold" in scene.alerts()
    scene.set_price(100)
    scene.open("denied", allow_repeat=True)
    scene.wait(SWEEP_S)
    assert (scene.outcome("denied"), len(scene.ledger().entries())) == (("denied", "manage_only"), 1)

    scene.command("resume", account="a")
    scene.wait(1)
    scene.hold("resumed", allow_repeat=True)
    assert not {"oversold", "manage_only"} & scene.alerts().keys()


@pytest.mark.parametrize("venue", PERPETUALS)
def test_two_stops_that_fire_during_a_move_raise_the_oversold_alert(new_scene, venue):
    scene = beside_the_owner(new_scene(venue))
    scene.hold()
    overlap_two_stops(scene)
    scene.set_price(94)
    scene.faults.clear()
    scene.wait(SWEEP_S)
    assert scene.position() == 9
    assert_manage_only_until_resumed(scene)


@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_a_position_that_was_opened_and_sold_while_we_were_down_raises_the_oversold_alert(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(take_profit="105")
    scene.shut_down()
    scene.owner_trades("buy", 10)
    scene.set_price(106)
    scene.set_price(94)
    scene.start().wait(SWEEP_S)
    assert scene.position() == 9
    assert_manage_only_until_resumed(scene)


def test_a_stop_that_finds_nothing_left_to_sell_is_not_oversold(new_scene):
    scene = new_scene().start()
    scene.hold(take_profit="105")
    scene.shut_down()
    scene.set_price(106)
    scene.set_price(94)
    scene.start().wait(SWEEP_S)
    assert (scene.position(), scene.outcome(), scene.alerts_ever()) == (0, ("closed", "take_profit"), set())


@pytest.mark.parametrize("venue", [USDM, BYBIT])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_move_that_is_refused_after_a_lost_try_is_answered(new_scene, venue, lost):
    scene = new_scene(venue).start()
    scene.hold()
    if lost:
        scene.faults.add(Rule(operation="stop", executes=False, reply="drop"))
    scene.faults.add(Rule(operation="stop", times=None, executes=False, reply=scene.sim.profile.refusal))
    scene.move_stop(96)
    scene.wait(300)
    assert (scene.outcome("move")[0], scene.stops()) == ("rejected", [(1, 95)])


@pytest.mark.parametrize("venue", PERPETUALS)
def test_the_old_stop_goes_when_its_unseen_replacement_may_have_fired(new_scene, venue):
    scene = new_scene(venue)
    scene.owner_trades("buy", 10)
    scene.start().hold()
    scene.faults.add(Rule(operation="stop", reply="drop", then_price=97))
    scene.faults.add(Lag(seconds=8))
    scene.move_stop(98)
    scene.wait(5)
    scene.set_price(94)
    scene.wait(SETTLED_S)
    assert scene.position() == 10


@pytest.mark.parametrize("venue", PERPETUALS)
def test_what_the_owner_buys_after_our_lot_has_gone_is_theirs(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(amount="2")
    scene.kill()
    scene.owner_trades("sell", 1, reduce_only=True)
    scene.set_price(94)
    scene.set_price(100)
    scene.owner_trades("buy", 5)
    scene.start().wait(SETTLED_S)
    assert scene.position() == 5


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_stop_that_the_position_capped_has_oversold_nothing(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(amount="2")
    scene.kill()
    scene.owner_trades("sell", 1, reduce_only=True)
    scene.set_price(94)
    scene.start().wait(SETTLED_S)
    assert "oversold" not in scene.alerts_ever()
