"""A resting entry is followed with no reconciler, and within the rate budget."""

from collections import Counter
from decimal import Decimal

import pytest

from tests.simulation.incidents.scene import BYBIT, OKX, POLICY, SPOT, USDM

CROWD = [f"c{number}" for number in range(40)]
SIGNALS = ("s0", "s1", "s2")


@pytest.mark.parametrize("down_for_s", [1, 60])
@pytest.mark.parametrize(
    ("venue", "early_stops"), [(USDM, True), (USDM, False), (BYBIT, True), (BYBIT, False), (OKX, False), (SPOT, False)]
)
def test_a_resting_entry_that_fills_while_the_reconciler_is_down_is_protected(
    new_scene, venue, early_stops, down_for_s
):
    """Incident 25. It fills in two parts, since OKX attaches a stop only to a whole fill."""
    scene = new_scene(venue, early_stops=early_stops).start()
    scene.rest(amount="10")
    scene.kill(*scene.sim.running("reconciler"))
    scene.wait(down_for_s)
    [entry] = scene.ledger().entries()
    for part, filled in ((4, 4), (6, 10)):
        scene.engine.fill("a", entry.client_id, Decimal(part))
        scene.wait(2 * POLICY.protect_within_s)
        assert (scene.result().status, scene.result().filled) == ("protected", filled)
    assert scene.bare_s() <= (0 if early_stops else POLICY.protect_within_s)


@pytest.mark.parametrize("early_stops", [True, False])
def test_a_resting_entry_is_followed_by_a_placement_that_starts_with_no_reconciler(new_scene, early_stops):
    scene = new_scene(early_stops=early_stops).start()
    scene.rest()
    scene.kill()
    scene.start("placement").wait(10)
    scene.set_price(97)
    scene.wait(2 * POLICY.protect_within_s)
    assert (scene.stops(), scene.outcome()) == ([(1, 95)], ("protected", None))
    assert scene.bare_s() <= POLICY.protect_within_s


def test_an_entry_that_the_owner_cancels_while_the_reconciler_is_down_takes_its_stop_with_it(new_scene):
    scene = new_scene().start()
    scene.rest()
    scene.kill(*scene.sim.running("reconciler"))
    scene.engine.end(*scene.ledger().entries())
    scene.wait(30)
    assert (scene.open_orders(), scene.outcome()) == ([], ("cancelled", "external"))


@pytest.mark.parametrize(("venue", "early_stops"), [(USDM, True), (USDM, False), (SPOT, False)])
def test_no_fill_in_a_crowd_of_resting_entries_is_bare_for_long(new_scene, venue, early_stops):
    """Incident 26. The venue's limits are the real ones, and no stream tells of a fill."""
    scene = new_scene(venue, accounts=CROWD, early_stops=early_stops).start()
    scene.wait(60)
    for signal_id in SIGNALS:
        scene.open(signal_id, account=None, group="all", price="98", allow_repeat=True)
        scene.wait(20)
    scene.wait(45)
    outcomes = Counter(scene.outcomes().values())
    assert outcomes.total() == len(CROWD) * len(SIGNALS)
    assert outcomes.keys() <= {("resting", None), ("denied", "rate_limit")}
    assert outcomes["resting", None] >= (outcomes.total() if early_stops else 20)

    # For over a minute, so that some fills come when the minute's budget is nearly spent.
    resting = [entry for name in CROWD for entry in scene.ledger(name).entries()]
    for entry in resting[:: len(resting) // 13]:
        scene.engine.fill(entry.account, entry.client_id)
        scene.wait(5)
    assert max(map(scene.bare_s, CROWD)) < 4
    assert not any(request.status in (418, 429) for request in scene.sim.venue.ledger().requests)
