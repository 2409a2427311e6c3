"""Where a stop cannot be attached to its entry, it goes first."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Canned, Lag, Rule, SilentStream, Skew
from onceward_services.paper.records import Fill
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, PERPETUALS, POLICY, SETTLED_S, SWEEP_S, USDM

EARLY = (USDM, BYBIT)
"""They take a stop before a limit entry. Before a market entry only USD-M needs to."""
LOST_REPLIES = {"hangs": "never", "resets": "drop", "502": Canned.page(502)}
TRAVEL_S = 0.03
"""The most by which one simulated request overtakes another."""


def kill_at_the_first_fill(scene):
    def watch(change):
        if isinstance(change, Fill):
            scene.engine.watchers.remove(watch)
            scene.kill()

    scene.engine.watchers.append(watch)


def stop_came_after_the_fill(scene):
    ledger = scene.ledger()
    return ledger.requests_for("stop")[-1].arrived_ms > ledger.requests_for("entry")[-1].answered_ms


# The stop is there when the fill is


@pytest.mark.parametrize("reply", LOST_REPLIES)
def test_a_market_entry_whose_reply_is_lost_has_its_stop_at_once(new_scene, reply):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", reply=LOST_REPLIES[reply]))
    scene.open()
    scene.wait(SWEEP_S)
    assert scene.bare_s() <= TRAVEL_S
    assert (sorted(scene.writes()), scene.outcome()) == (["entry", "stop"], ("protected", None))


@pytest.mark.parametrize("hedge", [False, True])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_kill_as_the_entry_fills_leaves_a_stop(new_scene, venue, hedge):
    """Incident 24."""
    scene = new_scene(venue, hedge=hedge).start()
    kill_at_the_first_fill(scene)
    scene.open()
    scene.wait(60)
    assert (scene.running(), scene.position(), scene.stops()) == ([], 1, [(1, 95)])

    scene.start().wait(SWEEP_S)
    assert (scene.stops(), len(scene.ledger().conditionals), scene.outcome()) == ([(1, 95)], 1, ("protected", None))


def test_a_kill_as_the_entry_fills_is_made_good_at_the_restart_where_no_stop_goes_early(new_scene):
    """Incident 24."""
    scene = new_scene(early_stops=False).start()
    kill_at_the_first_fill(scene)
    scene.open()
    scene.wait(60)
    assert (scene.position(), scene.stops()) == (1, [])

    scene.start()
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))


@pytest.mark.parametrize(
    ("venue", "how"), [(USDM, "killed"), (USDM, "shut down"), (BYBIT, "killed"), (BYBIT, "shut down"), (OKX, "killed")]
)
def test_a_resting_entry_that_fills_while_we_are_down_has_its_stop(new_scene, venue, how):
    """Incident 24."""
    scene = new_scene(venue).start()
    scene.rest()
    scene.go_down(how)
    scene.set_price(97)
    scene.wait(60)
    assert (scene.position(), scene.stops(), scene.bare_s()) == (1, [(1, 95)], 0)

    scene.start().wait(SWEEP_S)
    assert (scene.stops(), len(scene.ledger().conditionals), scene.outcome()) == ([(1, 95)], 1, ("protected", None))


@pytest.mark.parametrize("venue", EARLY)
def test_a_resting_entry_that_fills_and_is_stopped_out_while_we_are_down_is_told_so(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest()
    scene.kill()
    scene.set_price(97)
    scene.set_price(94)
    assert scene.position() == 0

    scene.start().wait(SWEEP_S)
    assert (scene.outcome(), scene.result().filled, scene.open_orders()) == (("closed", "stop_loss"), 1, [])
    assert "oversold" not in scene.alerts_ever()


@pytest.mark.parametrize("venue", EARLY)
def test_a_limit_entry_leaves_only_once_its_stop_is_confirmed(new_scene, venue):
    scene = new_scene(venue).start()
    scene.faults.add(Rule(operation="stop", late_s=2))
    scene.open(price="98")
    scene.wait(1.9)
    assert "entry" not in scene.writes()

    scene.wait(POLICY.protect_within_s)
    assert (scene.open_orders(), scene.outcome()) == (["limit", "stop"], ("resting", None))


@pytest.mark.parametrize("venue", EARLY)
def test_a_limit_entry_whose_stop_never_arrives_never_rests_alone(new_scene, venue):
    scene = new_scene(venue).start()
    scene.faults.add(Rule(operation="stop", times=None, executes=False, reply="drop"))
    scene.open(price="98")
    scene.wait(POLICY.max_signal_age_s + SETTLED_S)
    assert "entry" not in scene.writes()
    assert scene.result().status in ("expired", "cancelled", "denied", "not_placed")


@pytest.mark.parametrize("venue", EARLY)
def test_a_kill_between_a_stop_and_its_limit_entry_leaves_both_or_neither(new_scene, venue):
    scene = new_scene(venue).start()
    scene.faults.add(Rule(operation="stop", reply="never"))
    scene.faults.add(Lag(seconds=1))
    scene.open(price="98")
    scene.wait_until(scene.stops, 1)
    scene.kill()
    scene.start().wait(SETTLED_S)
    assert scene.open_orders() == (["limit", "stop"] if scene.result().status == "resting" else [])
    assert scene.result().status != "unknown"
    assert len(scene.ledger().entries()) <= 1


# A stop with no fill behind it has nothing else to sell


@pytest.mark.parametrize("holder", ["we", "the owner"])
def test_a_market_entrys_stop_waits_for_the_fill_when_that_side_is_held(new_scene, holder):
    scene = new_scene()
    if holder == "the owner":
        scene.owner_trades("buy", 10)
    scene.start()
    if holder == "we":
        scene.hold("first", stop_loss="90")
    scene.hold(allow_repeat=True)
    assert stop_came_after_the_fill(scene)


def test_a_market_entrys_stop_waits_for_the_fill_beside_a_position_that_no_sweep_has_seen_yet(new_scene):
    scene = new_scene().start()
    scene.owner_trades("buy", 10)
    scene.open()
    scene.wait(SWEEP_S)
    assert scene.outcome() == ("protected", None)
    assert stop_came_after_the_fill(scene)


@pytest.mark.parametrize("venue", EARLY)
def test_a_limit_entrys_stop_goes_first_beside_our_own_lot(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold("first", stop_loss="90")
    scene.rest(allow_repeat=True)
    assert scene.stops() == [(1, 90), (1, 95)]

    scene.set_price(94)
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.stops()) == (1, [(1, 90)])
    assert (scene.outcome("first"), scene.outcome()) == (("protected", None), ("closed", "stop_loss"))


@pytest.mark.parametrize("owner_buys", ["before", "after"])
@pytest.mark.parametrize("venue", EARLY)
def test_no_stop_stands_for_a_resting_entry_beside_the_owners_position(new_scene, venue, owner_buys):
    scene = new_scene(venue)
    if owner_buys == "before":
        scene.owner_trades("buy", 10)
    scene.start().rest()
    if owner_buys == "after":
        scene.owner_trades("buy", 10)
        scene.wait(SWEEP_S)
    assert scene.open_orders() == ["limit"]

    scene.set_price(97)
    scene.wait(4)
    assert (scene.position(), scene.stops(), scene.outcome()) == (11, [(1, 95)], ("protected", None))


# A stop given as a distance


@pytest.mark.parametrize(
    ("fills_at", "triggers"), [("100.2", ["95"]), ("102", ["95", "96.9"]), ("98", ["95", "93.1"])], ids=str
)
def test_a_distance_starts_from_the_sizing_price_and_follows_the_fill_with_no_gap(new_scene, fills_at, triggers):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", late_s=0.3))
    scene.open(stop_loss="5%")
    scene.wait_until(lambda: "entry" in scene.writes(), 1)
    scene.set_price(fills_at)
    scene.wait(5)
    assert [stop.trigger_price for stop in scene.ledger().conditionals] == [*map(Decimal, triggers)]
    assert (scene.stops(), scene.bare_s()) == ([(1, Decimal(triggers[-1]))], 0)
    assert scene.result().stop_price == Decimal(triggers[-1])


def test_a_limit_entrys_distance_starts_from_its_limit(new_scene):
    scene = new_scene().start()
    scene.rest(price="90", stop_loss="10%")
    assert scene.stops() == [(1, 81)]


# The entry and its stop end together


@pytest.mark.parametrize("price", [None, "98"], ids=["market", "limit"])
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (Rule(operation="entry", executes=False, reply=Canned.error(400, -2019)), "rejected"),
        (Rule(operation="entry", executes=False, reply="drop"), "not_placed"),
        (Rule(operation="entry", executes=False, reply="never"), "not_placed"),
    ],
    ids=["refused", "reset", "hung"],
)
def test_an_entry_that_is_refused_or_lost_leaves_no_order_behind(new_scene, fault, status, price):
    scene = new_scene().start()
    scene.faults.add(fault)
    scene.open(price=price)
    scene.wait(SETTLED_S)
    assert [stop.status for stop in scene.ledger().conditionals] == ["cancelled"]
    assert (scene.open_orders(), scene.result().status, scene.writes().count("entry")) == ([], status, 1)


def test_a_market_entry_that_finds_no_seller_leaves_no_order_behind(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", fill_fraction=0))
    scene.open()
    scene.wait(3)
    assert [stop.status for stop in scene.ledger().conditionals] == ["cancelled"]
    assert scene.result().status == "cancelled"


def test_a_stop_that_arrives_after_its_entry_was_refused_is_cancelled(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", executes=False, reply=Canned.error(400, -2019)))
    scene.faults.add(Rule(operation="stop", late_s=3, reply="drop"))
    scene.open()
    scene.wait(SETTLED_S)
    assert [stop.status for stop in scene.ledger().conditionals] == ["cancelled"]


@pytest.mark.parametrize("cause", ["expired", "signal", "flatten", "halted", "external"])
@pytest.mark.parametrize("venue", EARLY)
def test_a_resting_entry_that_is_cancelled_takes_its_stop_with_it(new_scene, venue, cause):
    scene = new_scene(venue).start()
    scene.rest(expires_in_s=10 if cause == "expired" else None)
    assert scene.open_orders() == ["limit", "stop"]
    match cause:
        case "signal":
            scene.close()
        case "flatten":
            scene.command("flatten")
        case "halted":
            scene.command("halt")
        case "external":
            scene.engine.end(*scene.ledger().entries())
    scene.wait(SWEEP_S)
    assert (scene.open_orders(), scene.outcome()) == ([], ("cancelled", cause))
    [entry], [stop] = scene.ledger().entries(), scene.ledger().conditionals
    assert entry.ended_ms <= stop.ended_ms


@pytest.mark.parametrize("venue", EARLY)
def test_an_early_stop_that_is_cancelled_takes_its_entry_with_it(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest()
    assert scene.open_orders() == ["limit", "stop"]
    scene.engine.end(*scene.ledger().open_stops())
    scene.wait(SWEEP_S)
    assert (scene.open_orders(), scene.result().status) == ([], "cancelled")


def test_a_market_entry_that_fills_after_its_early_stop_has_fired_is_closed(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", late_s=1))
    scene.faults.add(Rule(operation="stop", then_price=94))
    scene.open()
    scene.wait(POLICY.protect_within_s)
    assert (scene.position(), scene.open_orders(), scene.result().status) == (0, [], "closed")


def test_the_stop_stays_while_its_entry_is_unknown(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", late_s=4, reply="drop"))
    scene.faults.add(Lag(seconds=8))
    scene.open()
    scene.wait(3.5)
    assert (scene.position(), scene.result().status, scene.stops()) == (0, "unknown", [(1, 95)])

    scene.wait(SETTLED_S)
    assert (scene.position(), scene.stops(), scene.bare_s()) == (1, [(1, 95)], 0)


def test_a_market_entry_that_fills_in_part_has_its_stop_resized_with_no_gap(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", late_s=0.1, fill_fraction="0.4"))
    scene.hold(amount="10")
    assert (scene.position(), scene.stops(), scene.bare_s()) == (4, [(4, 95)], 0)


@pytest.mark.parametrize("venue", EARLY)
def test_a_resting_entry_that_fills_in_part_has_its_stop_resized_when_it_ends(new_scene, venue):
    scene = new_scene(venue).start()
    scene.rest(amount="10", expires_in_s=30)
    scene.engine.fill("a", scene.ledger().entries()[0].client_id, Decimal(4))
    scene.wait(SWEEP_S)
    assert (scene.stops(), scene.result().status, scene.result().filled) == ([(10, 95)], "protected", 4)

    scene.wait(SWEEP_S)
    assert (scene.open_orders(), scene.stops(), scene.bare_s()) == (["stop"], [(4, 95)], 0)


@pytest.mark.parametrize("price", [None, "98"], ids=["market", "limit"])
@pytest.mark.parametrize("refused", ["the entry", "both"])
def test_an_entry_that_is_refused_for_the_clock_is_tried_again_with_one_stop(new_scene, refused, price):
    scene = new_scene().start()
    if refused == "both":
        scene.faults.add(Rule(operation="stop", executes=False, reply=Canned.error(400, -1021)))
    scene.faults.add(Rule(operation="entry", executes=False, reply=Canned.error(400, -1021)))
    scene.open(price=price)
    scene.wait(POLICY.protect_within_s)
    assert scene.stops() == [(1, 95)]

    scene.set_price(97)
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))
    assert scene.bare_s() <= TRAVEL_S


def test_an_entry_is_traded_once_when_the_venues_clock_has_just_stepped(new_scene):
    scene = new_scene().start()
    scene.faults.add(Skew(ahead_s=20))
    scene.open()
    scene.wait(POLICY.protect_within_s)
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))


# A venue that refuses the early stop


@pytest.mark.parametrize(("venue", "price"), [(USDM, None), (USDM, "98"), (BYBIT, "98")])
def test_a_refused_early_stop_follows_the_fill_is_not_tried_again_and_is_no_failure(new_scene, venue, price):
    scene = new_scene(venue, early_stops=False).start()
    for number in range(3):
        scene.set_price(100)
        scene.faults.add(Rule(operation="entry", late_s=0.1))  # Or it may overtake the stop, which is then taken.
        scene.open(f"s{number}", price=price)
        scene.wait(3)
        scene.set_price(97)
        scene.wait(4)
        assert (scene.stops(), scene.outcome(f"s{number}")) == ([(1, 95)], ("protected", None))
        scene.close(f"close{number}")
        scene.wait(3)
    assert [request.executed for request in scene.ledger().requests_for("stop")] == [False, True, True, True]
    assert scene.bare_s() < (4 if price else 0.2)
    assert scene.alerts_ever() == set()


def test_a_forex_entry_needs_no_early_stop(new_scene):
    scene = new_scene(OANDA).start()
    scene.rest(symbol="EURUSD", amount="1000", price="1.09", stop_loss="1.05")
    scene.shut_down()
    scene.set_price("1.08", "EURUSD")
    assert (scene.writes(), scene.stops(), scene.bare_s()) == (["entry"], [(1000, Decimal("1.05"))], 0)


@pytest.mark.parametrize("what", ["cut", "move"])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_partial_close_or_a_move_waits_for_a_limit_entry_that_is_on_its_way(new_scene, venue, what):
    scene = new_scene(venue).start()
    scene.open(amount="2", price="100.5")
    scene.wait(0.02)
    if what == "cut":
        scene.close(percent=50)
    else:
        scene.move_stop(97)
    scene.wait(SWEEP_S)
    assert scene.stops() == ([(1, 95)] if what == "cut" else [(2, 97)])


def test_the_close_of_a_held_entry_whose_stop_was_refused_is_answered(new_scene):
    scene = new_scene(early_stops=False).start()
    scene.faults.add(Rule(operation="stop", delay_s=0.7))
    scene.open(price="98")
    scene.wait_until(lambda: "stop" in scene.writes(), 2)
    scene.faults.add(Rule(operation="read", times=None, delay_s=0.4))
    scene.wait(0.75)
    scene.close()
    scene.wait(2)
    scene.faults.clear()
    scene.wait(120)
    assert scene.outcome("close") == ("closed", "signal")


def test_a_fill_that_no_read_shows_is_not_called_foreign_and_keeps_its_stop(new_scene):
    scene = new_scene().start()
    scene.rest()
    scene.wait(100)
    scene.faults.add(SilentStream())
    scene.faults.add(Lag(reads=("look_up", "open_orders", "fills"), seconds=60))
    scene.set_price(97)
    scene.wait(100)
    assert scene.bare_s() < 1


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("venue", [USDM, BYBIT])
def test_the_refusal_of_an_early_stop_is_learnt_from_a_second_try(new_scene, venue, lost):
    scene = new_scene(venue, early_stops=False).start()
    if lost:
        scene.faults.add(Rule(operation="stop", reply="drop"))
    scene.open(price="98")
    scene.wait(SETTLED_S)
    assert scene.outcome() == ("resting", None)


def test_the_rest_of_an_entry_is_cancelled_once_its_stop_has_moved_past_its_price(new_scene):
    scene = new_scene().start()
    scene.rest(price="99", amount="2")
    [entry] = scene.ledger().entries()
    scene.engine.fill("a", entry.client_id, Decimal(1))
    scene.wait(SWEEP_S)
    scene.move_stop("99.5")
    scene.wait(2)
    assert (scene.ledger().entries()[0].is_open, scene.stops()) == (False, [(1, Decimal("99.5"))])
