"""Timers depend on no wall clock, and a signal's age is judged on the broker's."""

import pytest

from onceward_services.paper.faults import Ban, Canned, Maintenance, Rule, Skew
from onceward_services.venues.binance import common as binance
from onceward_services.venues.bybit import replies as bybit
from onceward_services.venues.transport.wire import Reply
from tests.simulation.incidents.scene import BYBIT, OKX, POLICY, SETTLED_S, SPOT, SWEEP_S, USDM

STEPS = [120, -120]
READ_S = 35
"""By then the venue's clock has been read again, even if no request was refused for it."""


def step_and_step_back(scene, ahead_s, for_s=10):
    scene.faults.add(Skew(name="step", ahead_s=ahead_s))
    scene.wait(for_s)
    scene.faults.clear("step")


@pytest.mark.parametrize("ahead_s", STEPS)
@pytest.mark.parametrize("venue", [USDM, BYBIT, SPOT])
def test_a_resting_entry_is_still_followed_after_the_venues_clock_has_stepped_and_come_back(new_scene, venue, ahead_s):
    """Incident 27."""
    scene = new_scene(venue, early_stops=False).start()
    scene.rest()
    step_and_step_back(scene, ahead_s)
    scene.wait(READ_S)
    scene.set_price(97)
    scene.wait(POLICY.protect_within_s)
    assert scene.bare_s() < 4
    assert scene.outcome() == ("protected", None)


@pytest.mark.parametrize("fills_after_s", [0, 5, 40])
@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_resting_entry_is_still_followed_when_the_venues_clock_stays_wrong(new_scene, ahead_s, fills_after_s):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.wait(fills_after_s)
    scene.set_price(97)
    scene.wait(2 * POLICY.protect_within_s)
    assert scene.bare_s() < POLICY.protect_within_s
    assert (scene.position(), scene.outcome()) == (1, ("protected", None))


@pytest.mark.parametrize("ahead_s", STEPS)
def test_timers_keep_their_length_when_the_venues_clock_steps_while_we_are_down(new_scene, ahead_s):
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.kill()
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.start()
    scene.faults.add(Rule(operation="stop", times=3, executes=False, reply=scene.sim.profile.refusal))
    scene.set_price(97)
    scene.wait(POLICY.protect_within_s)
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_close_that_was_failing_goes_on_at_the_restart_after_a_step_of_the_venues_clock(new_scene, ahead_s):
    scene = new_scene().start()
    scene.hold()
    scene.faults.add(Rule(name="closes", operation="close", times=None, executes=False, reply=Canned.error(400, -2019)))
    scene.close()
    scene.wait(3)
    scene.kill()
    scene.faults.clear("closes")
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.start().wait(POLICY.protect_within_s)
    assert (scene.position(), scene.open_orders(), scene.outcome()) == (0, [], ("closed", "signal"))


@pytest.mark.parametrize("ahead_s", STEPS)
@pytest.mark.parametrize("venue", [USDM, OKX])
def test_sweeps_go_on_after_the_venues_clock_has_stepped_and_come_back(new_scene, venue, ahead_s):
    scene = new_scene(venue).start()
    scene.hold()
    step_and_step_back(scene, ahead_s, READ_S)
    scene.wait(READ_S)
    scene.engine.end(*scene.ledger().open_stops())
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])


@pytest.mark.parametrize("ahead_s", STEPS)
def test_an_entry_rests_for_as_long_as_it_was_told_to_whatever_the_venues_clock_does(new_scene, ahead_s):
    scene = new_scene().start()
    scene.rest(expires_in_s=60)
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.wait(70)
    [entry] = scene.ledger().entries()
    assert (entry.status, scene.outcome()) == ("cancelled", ("cancelled", "expired"))
    assert entry.ended_ms - entry.created_ms == pytest.approx(60_000, abs=2_000)


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_stop_that_is_being_retried_keeps_its_time_when_the_venues_clock_steps(new_scene, ahead_s):
    scene = new_scene().start()
    scene.faults.add(Rule(name="stops", operation="stop", times=None, executes=False, reply=scene.sim.profile.refusal))
    scene.open()
    scene.wait(1)
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.wait(4)
    scene.faults.clear("stops")
    scene.wait(4)
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_lost_entry_is_settled_in_the_usual_time_when_the_venues_clock_steps(new_scene, ahead_s):
    """After a step back its deadline has not passed at the venue, so it cannot be called absent before it has."""
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", late_s=4, reply="drop"))
    scene.open()
    scene.wait(1)
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.wait(SETTLED_S + max(0, -ahead_s))
    statuses = {result.status for result in scene.results()}
    if scene.position():
        assert ("not_placed" in statuses, scene.stops()) == (False, [(1, 95)])
    else:
        assert (scene.result().status, scene.open_orders()) == ("not_placed", [])


@pytest.mark.parametrize("clock", ["steps during it", "steps back during it"])
@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_ban_lasts_as_long_as_the_venue_said_whatever_its_clock_does(new_scene, ahead_s, clock):
    """Incident 27."""
    scene = new_scene(early_stops=False).start()
    scene.rest()
    if clock == "steps back during it":
        scene.faults.add(Skew(name="step", ahead_s=ahead_s))
        scene.wait(READ_S)
    scene.faults.add(Ban(status=418, seconds=30))
    scene.wait(10)
    scene.faults.clear("step")
    if clock == "steps during it":
        scene.faults.add(Skew(ahead_s=ahead_s))
    scene.set_price(97)
    scene.wait(20 + POLICY.protect_within_s)
    refused = [request.arrived_ms for request in scene.sim.venue.ledger().requests if request.status == 418]
    assert max(refused) - min(refused) < 100
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])

    scene.hold("later", allow_repeat=True)


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_ban_on_one_key_is_not_cut_short_or_drawn_out_by_a_step_of_the_venues_clock(new_scene, ahead_s):
    """The clock goes on being read, since that needs no key."""
    scene = new_scene(early_stops=False).start()
    scene.rest()
    scene.faults.add(Ban(account="a", seconds=60))
    scene.wait(5)
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.set_price(97)
    scene.wait(55 + POLICY.protect_within_s)
    refused = [request.arrived_ms for request in scene.ledger().requests if request.status == 429]
    assert max(refused) - min(refused) < 100
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
def test_a_fresh_signal_is_traded_on_a_machine_that_is_two_minutes_behind_the_venue(new_scene, venue):
    """Incident 28. The sender and the broker run on that machine too."""
    scene = new_scene(venue)
    scene.faults.add(Skew(ahead_s=120))
    scene.start().hold()
    assert "behind" in scene.alerts()["clock_skew"]

    scene.close()
    scene.wait(3)
    assert scene.outcome() == ("closed", "signal")


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_fresh_signal_is_traded_when_only_the_sender_and_the_broker_agree(new_scene, ahead_s):
    scene = new_scene()
    scene.sim.cluster.skew_ms = ahead_s * 1000
    scene.start().hold(created_at=scene.now_ms + ahead_s * 1000)
    assert scene.position() == 1


@pytest.mark.parametrize("ahead_s", STEPS)
def test_age_is_judged_rightly_just_after_the_brokers_clock_has_stepped(new_scene, ahead_s):
    scene = new_scene().start()
    scene.sim.cluster.skew_ms = ahead_s * 1000
    now_ms = scene.now_ms + ahead_s * 1000
    scene.open("stale", symbol="ETHUSDT", stop_loss="2900", created_at=now_ms - 65_000)
    scene.hold(created_at=now_ms)
    assert scene.outcome("stale") == ("expired", "too_old")


@pytest.mark.parametrize("stale", ["when it is sent", "from waiting in Kafka", "from waiting for the venue"])
@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_stale_signal_expires_whatever_the_venues_clock_says(new_scene, ahead_s, stale):
    """Incident 28."""
    scene, too_long_s = new_scene(), POLICY.max_signal_age_s + 5
    scene.faults.add(Skew(ahead_s=ahead_s))
    match stale:
        case "when it is sent":
            scene.start().open(created_at=scene.now_ms - int(too_long_s * 1000))
        case "from waiting in Kafka":
            scene.open()
            scene.wait(too_long_s)
            scene.start()
        case "from waiting for the venue":
            scene.start().faults.add(Maintenance(seconds=too_long_s))
            scene.open()
            scene.wait(too_long_s)
    scene.wait(SWEEP_S)
    assert (scene.result().status, scene.writes()) == ("expired", [])


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_waiting_signal_does_not_age_when_the_venues_clock_steps(new_scene, ahead_s):
    scene = new_scene().start()
    scene.faults.add(Maintenance(seconds=10))
    scene.open()
    scene.wait(5)
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.wait(5 + SWEEP_S)
    assert (scene.position(), scene.outcome()) == (1, ("protected", None))


@pytest.mark.parametrize("ahead_s", STEPS)
def test_a_restart_on_a_wrong_clock_before_the_venue_answers_moves_no_expiry(new_scene, ahead_s):
    scene = new_scene()
    scene.faults.add(Skew(ahead_s=ahead_s))
    scene.start()
    scene.rest(expires_in_s=200)
    scene.wait(5)
    scene.kill()
    scene.faults.add(Maintenance(seconds=20))
    scene.start()
    scene.wait(300)
    [entry] = scene.ledger().entries()
    assert entry.ended_ms - entry.created_ms == pytest.approx(200_000, abs=5000)
    assert "manage_only" not in scene.alerts_ever()


def test_a_limit_that_is_met_just_after_a_step_lasts_only_as_long_as_the_venue_says():
    """Bybit names the end by its own clock, which is here 200 s ahead of what we believe."""
    reply = Reply(200, {"x-bapi-limit-reset-timestamp": "1203000"}, {"retCode": 10006, "time": 1_200_000})
    assert bybit.pushback(reply, 1_000_000).until == 1_003_000


@pytest.mark.parametrize(("wait", "until"), [("3", 1_800_000_003_000), ("0", 1_800_000_203_000)])
def test_a_ban_by_binance_lasts_for_the_wait_that_it_names_if_it_names_one(wait, until):
    reply = Reply(418, {"retry-after": wait}, {"code": -1003, "msg": "IP banned until 1800000203000."})
    assert binance.pushback(reply, 1_800_000_000_000).until == until
