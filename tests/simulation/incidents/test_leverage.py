"""Leverage and margin mode are set and read back before an entry, and never changed under a position."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import BYBIT, OKX, PERPETUALS, SPOT, SYMBOL, USDM

NOT_SET = ("denied", "margin_not_set")


def margin(scene):
    profile = scene.engine.account("a").profile
    return profile.leverage_on(SYMBOL), profile.is_isolated_on(SYMBOL)


@pytest.mark.parametrize("hedge", [False, True])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_they_are_set_before_the_entry_and_again_only_once_it_is_flat(new_scene, venue, hedge):
    scene = new_scene(venue, hedge=hedge).with_policy(leverage=Decimal(3), margin_mode="isolated").start()
    scene.hold("s1", leverage="5x")
    assert (margin(scene), scene.writes()[0]) == ((5, True), "configure")
    configured = scene.writes().count("configure")
    scene.hold("s2", leverage=5, allow_repeat=True)
    scene.open("s3", allow_repeat=True)
    scene.wait(3)
    assert (scene.outcome("s3"), scene.writes().count("configure")) == (NOT_SET, configured)
    assert "Signal s1" in scene.detail("s3")
    scene.open("reversal", side="short", stop_loss="105")
    scene.wait(6)
    assert (margin(scene), scene.position()) == ((3, True), -1)
    modes = {request.params["tdMode"] for request in scene.ledger().requests if "tdMode" in request.params}
    assert modes == ({"isolated"} if venue == OKX else set())


@pytest.mark.parametrize("terms", [{}, {"kind": "limit", "price": 50}], ids=["a position", "an order"])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_they_are_never_changed_under_what_the_owner_has(new_scene, venue, terms):
    scene = new_scene(venue).start()
    scene.owner_trades("buy", 1, **terms)
    scene.open(leverage=5)
    scene.wait(10)
    assert (scene.outcome(), scene.writes()) == (NOT_SET, [])


@pytest.mark.parametrize("terms", [{}, {"kind": "limit", "price": 2000}], ids=["a position", "an order"])
@pytest.mark.parametrize(("venue", "outcome"), [(BYBIT, NOT_SET), (USDM, ("protected", None))])
def test_on_bybit_the_margin_mode_bears_on_every_symbol(new_scene, venue, outcome, terms):
    scene = new_scene(venue).with_policy(margin_mode="isolated", leverage=Decimal(2)).start()
    scene.owner_trades("buy", 1, symbol="ETHUSDT", **terms)
    scene.open()
    scene.wait(10)
    assert (scene.outcome(), scene.engine.account("a").profile.is_isolated_on("ETHUSDT")) == (outcome, False)


@pytest.mark.parametrize("venue", PERPETUALS)
def test_the_venues_refusal_denies_the_entry_in_its_words(new_scene, venue):
    scene = new_scene(venue).start()
    scene.open(leverage=500)
    scene.wait(3)
    assert (scene.outcome(), "The venue answered" in scene.detail(), scene.position()) == (NOT_SET, True, 0)


@pytest.mark.parametrize(
    ("venue", "fields", "reason"),
    [
        (USDM, {"leverage": 51}, "max_leverage"),
        (USDM, {"leverage": 50}, "stop_past_liquidation"),
        (SPOT, {}, "unsupported"),
    ],
)
def test_an_entry_that_is_denied_changes_neither(new_scene, venue, fields, reason):
    scene = new_scene(venue).with_policy(margin_mode="isolated", max_leverage=Decimal(50)).start()
    scene.open(**fields)
    scene.wait(3)
    assert (scene.outcome(), scene.writes()) == (("denied", reason), [])


def test_a_change_whose_reply_is_lost_is_read_back(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="configure", reply="drop"))
    scene.open(leverage=5)
    scene.wait(10)
    assert (scene.outcome(), margin(scene), scene.writes().count("configure")) == (("protected", None), (5, False), 1)


def test_no_entry_leaves_while_a_change_can_still_land(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="configure", late_s=3, reply="drop"))
    scene.open("s1", leverage=5)
    scene.wait(0.5)
    scene.cancel()
    scene.open("s2")
    scene.wait(2)
    assert (margin(scene), scene.position()) == ((20, False), 0)
    scene.wait(6)
    assert scene.position() == 1
