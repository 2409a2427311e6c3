"""A close that comes at an awkward moment still closes, and a repost contradicts nothing."""

import pytest

from onceward_schemas.result import DeadLetter
from onceward_schemas.topics import Topic
from onceward_services.paper.faults import Lag, Rule
from tests.simulation.incidents.scene import MARKETS_S, PERPETUALS, SETTLED_S, SPOT, SWEEP_S, SYMBOL, USDM
from tests.simulation.kafka import values

CRYPTO = (*PERPETUALS, SPOT)
FORGOTTEN_S = 2 * 3600


def sellable(scene):
    return scene.position() - scene.ledger().dust(SYMBOL)


@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "not yet noticed"])
@pytest.mark.parametrize("venue", CRYPTO)
def test_a_close_that_comes_while_the_symbol_is_unlisted_is_carried_out_when_it_is_back(new_scene, venue, noticed):
    """Incident 34."""
    scene = new_scene(venue).start()
    scene.hold()
    scene.engine.change_market(SYMBOL, listed=False)
    if noticed:
        scene.wait_until(lambda: "delisted" in scene.alerts(), MARKETS_S)
    scene.close()
    scene.wait(SWEEP_S)
    scene.engine.change_market(SYMBOL, listed=True)
    scene.wait(60)
    assert (scene.outcome("close"), scene.outcome()) == (("closed", "signal"), ("closed", "signal"))
    assert (sellable(scene), scene.open_orders()) == (0, [])


def test_a_partial_close_that_comes_while_the_symbol_is_unlisted_is_carried_out_when_it_is_back(new_scene):
    scene = new_scene().start()
    scene.hold(amount="4")
    scene.engine.change_market(SYMBOL, listed=False)
    scene.wait_until(lambda: "delisted" in scene.alerts(), MARKETS_S)
    scene.close(percent=50)
    scene.wait(SWEEP_S)
    scene.engine.change_market(SYMBOL, listed=True)
    scene.wait(60)
    assert (scene.position(), scene.stops(), scene.result("close").filled) == (2, [(2, 95)], 2)


def open_what_shows_only_after_it_was_judged_absent(scene, cause):
    if cause == "it executes late":
        scene.faults.add(Rule(operation="entry", late_s=45, ignore_deadline=True, reply="drop"))
    else:
        scene.faults.add(Rule(operation="entry", reply="drop"))
        scene.faults.add(Lag(seconds=45))
    scene.open()
    scene.wait_until(lambda: scene.outcome() == ("not_placed", "timeout"), SETTLED_S)


@pytest.mark.parametrize("cause", ["it executes late", "reads lag"])
@pytest.mark.parametrize("venue", CRYPTO)
def test_a_close_between_not_placed_and_a_late_find_closes_the_lot(new_scene, venue, cause):
    """Incident 34."""
    scene = new_scene(venue).start()
    open_what_shows_only_after_it_was_judged_absent(scene, cause)
    scene.close()
    scene.wait(10)
    scene.faults.clear()
    scene.wait(90)
    assert (len(scene.ledger().entries()), sellable(scene), scene.open_orders()) == (1, 0, [])
    assert (scene.outcome(), scene.result().filled) == (("closed", "signal"), 1)


def test_a_reversal_between_not_placed_and_a_late_find_closes_the_lot(new_scene):
    scene = new_scene(hedge=True).start()
    open_what_shows_only_after_it_was_judged_absent(scene, "it executes late")
    scene.open("reversal", side="short", stop_loss="105")
    scene.wait(90)
    assert (scene.position(), scene.stops(), scene.outcome()) == (-1, [(1, 105)], ("closed", "signal"))


def test_a_close_that_is_older_than_the_entry_does_not_close_a_late_find(new_scene):
    scene = new_scene().start()
    before = scene.now_ms - 1000
    open_what_shows_only_after_it_was_judged_absent(scene, "it executes late")
    scene.close(created_at=before)
    scene.wait(90)
    assert (scene.position(), scene.stops(), scene.outcome()) == (1, [(1, 95)], ("protected", None))


def trade_and_forget(scene):
    """Returns when the open and the close were created."""
    opened_at = scene.now_ms
    scene.hold()
    closed_at = scene.now_ms
    scene.close()
    scene.wait(3)
    for _ in range(2):  # The lot is kept until its funding has been read, which is after the first.
        scene.shut_down()
        scene.wait(FORGOTTEN_S)
        scene.start().wait(60)
    return opened_at, closed_at


@pytest.mark.parametrize("restarted", [False, True])
def test_a_repost_of_a_forgotten_trade_gets_no_result_that_contradicts_it(new_scene, restarted):
    """Incident 35."""
    scene = new_scene(USDM).start()
    opened_at, closed_at = trade_and_forget(scene)
    if restarted:
        scene.shut_down()
        scene.start()
    scene.open(created_at=opened_at)
    scene.close(created_at=closed_at)
    scene.wait(5)
    for signal_id in ("s1", "close"):
        assert (scene.outcome(signal_id), scene.result(signal_id).filled) == (("closed", "signal"), 1)
    letters = [DeadLetter.decode(record.value) for record in values(scene.sim.cluster, Topic.DEAD_LETTERS)]
    assert [(letter.signal_id, letter.reason) for letter in letters] == [("s1", "too_old"), ("close", "too_old")]
    assert len(scene.ledger().entries()) == 1


def test_a_stale_signal_that_cannot_be_a_forgotten_one_still_gets_its_result(new_scene):
    scene = new_scene().start()
    trade_and_forget(scene)
    scene.open("stale", created_at=scene.now_ms - 600_000)
    scene.wait(3)
    assert scene.outcome("stale") == ("expired", "too_old")
