"""A lot lives on one account at one venue. A config that points elsewhere must not make us write there."""

import pytest

from onceward_schemas.control import Command
from onceward_services.operations.commands.resolving import check_resolve
from onceward_services.paper.faults import Maintenance, Rule
from tests.simulation.incidents.scene import BYBIT, OKX, PERPETUALS, POLICY, SETTLED_S, SPOT, SWEEP_S, URL, USDM
from tests.simulation.venues import VENUES


def point_at(scene, key, venue, how, url=URL):
    """Our account "a" takes this key, at this venue."""
    scene.configure(VENUES[venue].account(key, url, policy=POLICY).model_copy(update={"name": "a"}))
    if how == "reload":
        scene.reload()
        scene.wait(5)
    else:
        scene.shut_down()
        scene.start()


def with_a_stranger_who_holds_five(scene, venue):
    scene.engine.set_account("stranger", kind=VENUES[venue].kind)
    scene.owner_trades("buy", 5, account="stranger")
    return scene.position("stranger")


ELSEWHERE = [
    *((venue, venue, "restart") for venue in (*PERPETUALS, SPOT)),
    (USDM, USDM, "reload"),
    (BYBIT, BYBIT, "reload"),
    (USDM, BYBIT, "restart"),
    (OKX, USDM, "restart"),
    (USDM, SPOT, "restart"),
]


@pytest.mark.parametrize(("venue", "other_venue", "how"), ELSEWHERE)
def test_nothing_is_written_to_an_account_where_our_lot_is_not(new_scene, venue, other_venue, how):
    """Incident 23."""
    scene = new_scene(venue).start()
    scene.hold(take_profit="105")
    held = with_a_stranger_who_holds_five(scene, other_venue)
    point_at(scene, "stranger", other_venue, how)
    scene.wait(SETTLED_S)
    scene.open("elsewhere", symbol="ETHUSDT", stop_loss="2900")
    scene.move_stop(96)
    scene.wait(5)
    scene.close()
    scene.wait(POLICY.max_signal_age_s + 5)
    assert (scene.writes("stranger"), scene.position("stranger")) == ([], held)
    assert "wrong_account" in scene.alerts()
    assert scene.result("elsewhere").status in ("denied", "expired")
    assert scene.result().status == "protected"

    point_at(scene, "a", venue, how)
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.open_orders()) == (("closed", "signal"), [])
    assert "wrong_account" not in scene.alerts()


def test_neither_a_flatten_nor_the_last_shutdown_writes_to_an_account_where_our_entry_is_not(new_scene):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    with_a_stranger_who_holds_five(scene, USDM)
    point_at(scene, "stranger", USDM, "reload")
    scene.wait(SETTLED_S)
    scene.command("flatten")
    scene.wait(SETTLED_S)
    scene.shut_down()
    assert (scene.writes("stranger"), scene.outcome()) == ([], ("resting", None))


def rotate_the_key(scene, key="rotated"):
    scene.engine.add_key("a", key)
    scene.engine.set_account("a", secret="revoked")
    return key


@pytest.mark.parametrize("how", ["restart", "reload"])
@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_a_rotated_key_of_the_same_account_carries_on_unaided(new_scene, venue, how):
    scene = new_scene(venue).start()
    scene.hold()
    point_at(scene, rotate_the_key(scene), venue, how)
    scene.move_stop(96)
    scene.wait(3)
    assert [trigger for _, trigger in scene.stops()] == [96]

    scene.hold("second", allow_repeat=True)
    assert scene.alerts_ever() == set()


def test_a_rotated_key_carries_on_when_the_stop_fired_meanwhile(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.kill()
    scene.set_price(94)
    point_at(scene, rotate_the_key(scene), USDM, "restart")
    assert scene.outcome() == ("closed", "stop_loss")

    scene.hold("second", stop_loss="90", allow_repeat=True)


def test_another_host_of_the_same_venue_carries_on_unaided(new_scene):
    scene = new_scene().start()
    scene.hold()
    point_at(scene, "a", USDM, "restart", url="http://127.0.0.1:2")
    scene.close()
    scene.wait(3)
    assert (scene.position(), scene.open_orders(), scene.alerts_ever()) == (0, [], set())


@pytest.mark.parametrize("other_venue", [USDM, BYBIT])
def test_an_account_with_no_lot_may_be_pointed_anywhere(new_scene, other_venue):
    scene = new_scene().start()
    scene.hold()
    scene.close()
    scene.wait(3)
    with_a_stranger_who_holds_five(scene, other_venue)
    point_at(scene, "stranger", other_venue, "restart")
    scene.hold("second")
    assert (scene.position("stranger"), scene.stops("stranger")) == (6, [(1, 95)])


def test_a_key_that_once_found_other_lots_proves_nothing_about_this_one(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.engine.add_key("a", "rotated")
    point_at(scene, "rotated", USDM, "reload")
    scene.close()
    scene.wait(3)
    scene.owner_trades("buy", 5)
    scene.engine.set_account("other", kind=scene.sim.profile.kind)
    point_at(scene, "other", USDM, "reload")
    scene.hold("second", allow_repeat=True)
    before = len(scene.writes())
    point_at(scene, "rotated", USDM, "reload")
    scene.wait(SETTLED_S)
    scene.close("c2")
    scene.wait(SETTLED_S)
    assert (scene.writes()[before:], scene.position()) == ([], 5)


@pytest.mark.parametrize("outcome", ["gone", "not_placed"])
def test_resolve_frees_an_account_whose_resting_entry_is_elsewhere(new_scene, outcome):
    scene = new_scene().start()
    scene.rest()
    scene.engine.set_account("other", kind=scene.sim.profile.kind)
    point_at(scene, "other", USDM, "restart")
    scene.wait(SETTLED_S)
    scene.command("resolve", account="a", signal_id="s1", outcome=outcome)
    scene.wait(5)
    scene.command("resolve", account="a", signal_id="s1", outcome="gone")
    scene.wait(700)
    assert "wrong_account" not in scene.alerts()


def test_resolve_frees_an_account_whose_key_was_rotated_during_a_lost_entry(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="write", times=None, executes=False, reply="never"))
    scene.open()
    scene.wait(1)
    scene.kill()
    scene.faults.clear()
    point_at(scene, rotate_the_key(scene), USDM, "restart")
    scene.wait(120)
    scene.command("resolve", account="a", signal_id="s1", outcome="not_placed")
    scene.wait(5)
    scene.command("resolve", account="a", signal_id="s1", outcome="gone")
    scene.wait(120)
    assert "wrong_account" not in scene.alerts()


def test_resolve_frees_an_account_whose_key_was_rotated_while_an_early_stop_was_lost(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="stop", times=None, executes=False, reply="never"))
    scene.open(price="98")
    scene.wait(1)
    point_at(scene, rotate_the_key(scene), USDM, "reload")
    scene.wait(120)
    assert (scene.outcome()[0], "wrong_account" in scene.alerts()) == ("expired", True)
    command = Command(verb="resolve", account="a", signal_id="s1", outcome="gone", by="ann", at=scene.now_ms)
    assert check_resolve([scene.book()], command) == "a"
    scene.command("resolve", account="a", signal_id="s1", outcome="gone")
    scene.wait(5)
    assert "wrong_account" not in scene.alerts()


def test_a_lot_that_has_ended_vouches_for_a_lost_entry_through_two_changes_of_key(new_scene):
    scene = new_scene().start()
    scene.hold("s0")
    scene.close()
    scene.wait(1)
    scene.faults.add(Rule(operation="entry", executes=False, reply="drop"))
    scene.faults.add(Rule(operation="stop", executes=False, reply="drop", times=None))
    scene.open(allow_repeat=True)
    for key in ("second", "third"):
        scene.wait(1)
        point_at(scene, rotate_the_key(scene, key), USDM, "reload")
    scene.wait(30)
    assert (scene.outcome()[0], "wrong_account" in scene.alerts()) == ("not_placed", False)


def test_a_venue_that_is_down_is_not_taken_for_another_account(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.faults.add(Maintenance(seconds=20))
    point_at(scene, rotate_the_key(scene), USDM, "reload")
    scene.wait(60)
    assert "wrong_account" not in scene.alerts_ever()
