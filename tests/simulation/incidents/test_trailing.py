"""A trailing stop is always at the venue, and never loosens."""

from decimal import Decimal
from itertools import pairwise
from math import sin

import pytest

from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import OANDA, PERPETUALS, SPOT, SWEEP_S

TRAILING = {"stop_loss": None, "trailing_stop": "2%"}


def triggers(scene):
    """Of every stop that there has been, oldest first."""
    return [order.trigger_price for order in scene.ledger().conditionals if order.kind == "stop"]


@pytest.mark.parametrize(("side", "sign"), [("long", 1), ("short", -1)])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_it_follows_the_best_price_in_steps_and_ends_the_lot(new_scene, venue, side, sign):
    scene = new_scene(venue).start()
    scene.hold(side=side, **TRAILING)
    for gain in ("0.1", "5", "4", "10", "9"):
        scene.set_price(100 + sign * Decimal(gain))
        scene.wait(3)
    assert triggers(scene) == [(100 + sign * gain) * (1 - sign * Decimal("0.02")) for gain in (0, 5, 10)]
    scene.set_price(100)
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.open_orders(), scene.bare_s() < 0.05) == (("closed", "stop_loss"), [], True)


def test_it_trails_by_pips_on_forex_and_is_denied_by_name_on_spot(new_scene):
    forex, spot = new_scene(OANDA).start(), new_scene(SPOT).start()
    forex.hold(symbol="EUR_USD", amount="10000", stop_loss=None, trailing_stop="20 pips")
    [(_, first)] = forex.stops()
    forex.set_price(first + Decimal("0.01"), "EURUSD")
    forex.wait(3)
    assert [price for _, price in forex.stops()] == [first + Decimal("0.008")]
    spot.open(**TRAILING)
    spot.wait(3)
    assert (spot.outcome(), "trailing_stop" in spot.detail()) == (("denied", "unsupported"), True)


def test_neither_a_move_nor_a_better_fill_loosens_it(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="stop", then_price=Decimal("99.5")))
    scene.faults.add(Rule(operation="entry", late_s=0.05))
    scene.hold(**TRAILING)
    scene.move_stop(90)
    scene.wait(3)
    assert (scene.result().average_price, triggers(scene)) == (Decimal("99.5"), [98])
    assert scene.outcome("move") == ("denied", "would_loosen")


@pytest.mark.parametrize("after_s", [step / 100 for step in range(0, 12, 2)])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_it_is_never_absent_or_looser_across_a_sigkill_in_the_middle_of_a_move(new_scene, venue, after_s):
    scene = new_scene(venue).start()
    scene.hold(**TRAILING)
    bare_s = scene.bare_s()
    scene.set_price(105)
    scene.wait(1 - scene.now_ms % 1000 / 1000 + after_s)
    scene.kill()
    scene.set_price(104)
    scene.start().wait(SWEEP_S)
    scene.set_price(110)
    scene.wait(5)
    assert (scene.stops(), scene.bare_s()) == ([(1, Decimal("107.8"))], bare_s)
    assert all(earlier <= later for earlier, later in pairwise(triggers(scene)))


def test_two_hundred_accounts_trail_one_symbol_within_the_real_limits(new_scene):
    """For two minutes. `python -m tests.bench.trailing` runs this for ten."""
    scene = new_scene(accounts=[f"c{number}" for number in range(200)])
    worst, refused = trail_together(scene, seconds=120, percent_a_minute=1.5)
    assert (worst <= Decimal("0.25"), refused) == (True, 0)


def trail_together(scene, seconds, percent_a_minute):
    """The price gains in waves, against a distance of 2%.

    Returns the worst lag of any stop behind the best price of 5 s before, as a part of the distance, and how many
    requests were refused for the rate limit.
    """
    accounts = list(scene.sim.settings.accounts)
    scene.start().wait_until(lambda: all(scene.book(name).synced for name in accounts), 400)
    scene.wait(60 - scene.now_ms % 60_000 / 1000)
    scene.open(account=None, group="all", **TRAILING)
    scene.wait_until(lambda: all(scene.engine.account(name).open_conditionals for name in accounts), 60)
    scene.wait(5)
    best, worst = [Decimal(100)] * 5, Decimal(0)
    for second in range(seconds):
        price = round(Decimal(100 * (1 + percent_a_minute / 6000 * second + 0.002 * sin(second / 7))), 2)
        scene.set_price(price)
        scene.wait(1)
        best.append(max(best[-1], price))
        stops = (max(stop.trigger_price for stop in scene.engine.account(name).open.values()) for name in accounts)
        worst = max(worst, (best[-5] * Decimal("0.98") - min(stops)) / (best[-5] * Decimal("0.02")))
    ledger = scene.sim.venue.ledger()
    requests = [*ledger.public_requests, *(each for name in accounts for each in ledger.accounts[name].requests)]
    return worst, sum(request.status in (418, 429) for request in requests)


@pytest.mark.parametrize("venue", PERPETUALS)
def test_when_the_venue_refuses_its_moves_the_lot_is_closed_past_its_level(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(stop_loss=None, trailing_stop="5%")
    scene.faults.add(Rule(operation="stop", times=None, executes=False, reply=scene.sim.profile.refusal))
    scene.set_price(120)
    scene.wait(20)
    assert scene.stops() == [(1, 95)]
    scene.set_price(105)
    scene.wait(60)
    assert scene.position() == 0
