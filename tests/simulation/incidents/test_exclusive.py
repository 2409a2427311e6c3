"""The read of the position before an entry: kept by default, and left out on an account that nothing else trades."""

import pytest

from onceward_services.paper.faults import SilentStream
from tests.simulation.incidents.scene import OANDA, PERPETUALS, SPOT, SWEEP_S, SYMBOL, USDM

VENUES = (*PERPETUALS, SPOT, OANDA)
FOREX = {"symbol": "EURUSD", "amount": "1000", "stop_loss": "2%"}


def terms(venue):
    return FOREX if venue == OANDA else {}


def reads_before_the_entry(scene, signal_id, **changes):
    """Of the account. The signal is sent just after a sweep, so that none comes between."""

    def count():
        return len(scene.ledger().requests)

    before = count()
    scene.wait_until(lambda: count() > before, SWEEP_S)
    scene.wait(1)
    before = count()
    scene.hold(signal_id, allow_repeat=True, **changes)
    operations = [request.operation for request in scene.ledger().requests[before:]]
    return {*operations[: operations.index("entry")]} & {"positions", "balance"}


@pytest.mark.parametrize("venue", VENUES)
@pytest.mark.parametrize("exclusive", [False, True])
def test_only_an_exclusive_account_enters_without_a_read(new_scene, venue, exclusive):
    scene = new_scene(venue).with_policy(exclusive=exclusive).start()
    scene.hold(**terms(venue))
    scene.close(symbol=terms(venue).get("symbol", SYMBOL))
    scene.wait(SWEEP_S)
    assert bool(reads_before_the_entry(scene, "s2", **terms(venue))) != exclusive
    scene.wait(2 * SWEEP_S)
    assert scene.alerts_ever() == set()


@pytest.mark.parametrize("venue", [*PERPETUALS, OANDA])
@pytest.mark.parametrize("is_silent", [False, True])
def test_by_default_a_position_opened_by_hand_just_before_denies_the_opposite_signal(new_scene, venue, is_silent):
    scene = new_scene(venue).with_streams().start()
    symbol, size = terms(venue).get("symbol", SYMBOL), scene.sim.profile.unit
    scene.hold(**terms(venue))
    scene.close(symbol=symbol)
    scene.wait(SWEEP_S)
    if is_silent:
        scene.faults.add(SilentStream())
    scene.owner_trades("sell", 3 * size, symbol=symbol)
    scene.wait(0.3)
    scene.open("s2", **terms(venue))
    scene.wait(5)
    assert scene.outcome("s2") == ("denied", "foreign_position")
    assert scene.position(symbol=symbol) == -3 * size


@pytest.mark.parametrize("venue", [*PERPETUALS, OANDA])
def test_a_foreign_position_alerts_and_brings_the_read_back_until_a_resume(new_scene, venue):
    scene = new_scene(venue).with_policy(exclusive=True).start()
    symbol, size = terms(venue).get("symbol", SYMBOL), scene.sim.profile.unit
    scene.owner_trades("buy", size, symbol=symbol)
    scene.wait_until(lambda: "not_exclusive" in scene.alerts(), SWEEP_S)
    scene.owner_trades("sell", size, symbol=symbol)
    scene.shut_down()
    scene.start().wait(SWEEP_S)

    scene.owner_trades("sell", 3 * size, symbol=symbol)
    scene.open(**terms(venue))
    scene.wait(5)
    assert scene.outcome() == ("denied", "foreign_position")
    assert scene.position(symbol=symbol) == -3 * size

    scene.owner_trades("buy", 3 * size, symbol=symbol)
    scene.wait(SWEEP_S)
    scene.command("resume", account="a")
    assert not reads_before_the_entry(scene, "s2", **terms(venue))
    assert "not_exclusive" not in scene.alerts()


@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
@pytest.mark.parametrize("order", [{"kind": "limit", "price": "90"}, {}], ids=["resting", "filled"])
def test_a_foreign_order_beside_a_lot_alerts_and_brings_the_read_back(new_scene, venue, order):
    scene = new_scene(venue).with_policy(exclusive=True).start()
    scene.hold(amount="3")
    scene.owner_trades("buy" if order or venue == SPOT else "sell", 1, **order)
    scene.wait_until(lambda: "not_exclusive" in scene.alerts(), 2 * SWEEP_S)
    scene.wait(3)
    assert reads_before_the_entry(scene, "s2")


def test_coins_that_lie_in_an_exclusive_spot_account_are_known_before_the_first_entry(new_scene):
    scene = new_scene(SPOT).with_policy(exclusive=True)
    scene.sim.open_account("a")
    scene.start().hold()
    assert scene.book().foreign(SYMBOL).long == 50
    scene.wait(2 * SWEEP_S)
    assert scene.alerts_ever() == set()


def test_an_account_that_is_marked_exclusive_beside_a_foreign_position_does_not_net_it(new_scene):
    scene = new_scene(USDM)
    scene.owner_trades("sell", 3)
    scene.start().with_policy(exclusive=True).reload()
    scene.open()
    scene.wait(SWEEP_S)
    assert (scene.outcome(), scene.position()) == (("denied", "foreign_position"), -3)
    assert "not_exclusive" in scene.alerts()
