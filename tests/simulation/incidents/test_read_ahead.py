"""With the venue 50 ms away: how soon a position has its stop, and what a reading that was taken ahead may cost."""

from decimal import Decimal

import pytest

from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, SPOT, SYMBOL, USDM

ONE_WAY_MS = 25
SIZES = [{"amount": "1"}, {"notional": "500"}, {"equity_percent": "1"}, {"risk_percent": "0.05"}]


@pytest.fixture
def traded(new_scene):
    """An account that has had one lot, and is flat again."""

    def traded(venue=USDM, symbol=SYMBOL, exclusive=True, **policy):
        scene = new_scene(venue).with_policy(exclusive=exclusive, **policy)
        scene.sim.one_way_s = ONE_WAY_MS / 1000
        scene.start().hold("first", symbol=symbol, amount=None, equity_percent="1", stop_loss="2%")
        scene.close(symbol=symbol)
        scene.wait(5)
        return scene

    return traded


def trips_to_a_protected_position(scene, signal_id, **terms):
    """One-way trips to the venue, from the signal's publication. The rest is Kafka, which takes less than one here."""
    sent_at, before = scene.now_ms, scene.ledger()
    scene.hold(signal_id, **{"amount": None} | terms)
    ledger = scene.ledger()
    fill, stop = ledger.fills[len(before.fills)], ledger.conditionals[len(before.conditionals)]
    scene.close(f"close-{signal_id}", symbol=terms.get("symbol", SYMBOL))
    scene.wait(5)
    return (max(fill.time_ms, stop.created_ms) - sent_at) // (2 * ONE_WAY_MS) * 2 + 1


@pytest.mark.parametrize(("venue", "trips"), [(USDM, 1), (BYBIT, 1), (OKX, 1), (OANDA, 1), (SPOT, 3)])
def test_no_request_stands_before_the_entry_for_any_size_or_stop(traded, venue, trips):
    """On spot the stop can only follow the fill."""
    symbol, amount, price = ("EURUSD", "1000", "1.0") if venue == OANDA else (SYMBOL, "1", "95")
    scene = traded(venue, symbol)
    for number, size in enumerate([{"amount": amount}, *SIZES[1:]]):
        for kind, stop in enumerate((price, "2%")):
            terms = {"symbol": symbol, "stop_loss": stop} | size
            assert trips_to_a_protected_position(scene, f"s{number}{kind}", **terms) == trips, terms


def test_by_default_all_reads_travel_together(traded):
    scene = traded(exclusive=False)
    for number, size in enumerate(SIZES):
        assert trips_to_a_protected_position(scene, f"s{number}", stop_loss="2%", **size) == 3


def test_leverage_is_read_again_before_it_goes_stale(traded):
    scene = traded()
    scene.wait(620)
    assert trips_to_a_protected_position(scene, "s1", **SIZES[0]) == 1


def entered(scene):
    return scene.ledger().entries()[-1].quantity


@pytest.mark.parametrize("has_lost_the_venue", [False, True])
def test_no_entry_is_sized_by_a_price_older_than_its_bound(traded, has_lost_the_venue):
    scene = traded()
    fault = has_lost_the_venue and scene.faults.add(Rule(operation="price", times=None, reply="never"))
    scene.set_price(200)
    scene.wait(1.5)
    if fault:
        scene.faults.clear(fault)
    scene.hold(amount=None, notional="1000", stop_loss="2%")
    assert entered(scene) == 5


def test_a_price_that_is_moving_is_read_again(traded):
    scene = traded()
    for price in range(101, 130):
        scene.set_price(price)
        scene.wait(0.1)
    scene.set_price(200)
    scene.hold(amount=None, notional="1000", stop_loss="2%")
    assert entered(scene) == 5


def test_a_distance_ends_up_counted_from_the_fill(traded):
    scene = traded()
    scene.set_price(110)
    scene.hold(stop_loss="2%")
    assert scene.stops() == [(1, Decimal("107.8"))]
    assert scene.bare_s() == 0


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
def test_a_stop_that_the_price_has_just_passed_leaves_no_position(traded, venue):
    scene = traded(venue)
    scene.set_price(94)
    scene.open()
    scene.wait(3)
    ledger = scene.ledger()
    assert ledger.position(SYMBOL) - ledger.dust(SYMBOL) < Decimal("0.01")
    assert scene.open_orders() == []


def test_a_near_stop_is_sized_by_the_present_price(traded):
    scene = traded()
    equity = scene.ledger().balance
    scene.set_price("100.3")
    scene.hold(amount=None, risk_percent="0.01", stop_loss="99.9")
    assert entered(scene) * Decimal("0.4") <= equity / 10_000


def test_only_the_present_price_denies_a_signal(traded):
    scene = traded()
    scene.set_price(110)
    scene.hold(stop_loss="105")
    assert scene.stops() == [(1, 105)]


def test_the_signals_price_is_held_against_the_present_one(traded):
    scene = traded(max_price_move_percent=Decimal(1))
    scene.set_price(110)
    scene.open(signal_price="100")
    scene.wait(3)
    assert scene.outcome() == ("denied", "price_moved")


def test_equity_from_before_a_loss_sizes_no_entry(traded):
    scene = traded()
    scene.hold(amount=None, equity_percent="100", stop_loss="40%")
    scene.set_price(70)
    scene.close("out")
    scene.wait(0.6)
    equity = scene.ledger().balance
    scene.hold("s2", amount=None, equity_percent="10", stop_loss="2%")
    assert equity / 11 < entered(scene) * 70 <= equity / 10


def test_reading_ahead_keeps_to_its_share_of_the_limit(new_scene):
    names = [f"c{number}" for number in range(20)]
    scene = new_scene(accounts=names).with_policy(exclusive=True).start()
    scene.wait(60)
    scene.open(account=None, group="all", amount=None, equity_percent="1")
    scene.wait(60)
    since = scene.now_ms
    scene.wait(60)
    ledgers = [scene.ledger(name) for name in names]
    reads = [each for ledger in ledgers for each in ledger.requests_for("balance") if each.arrived_ms > since]
    assert all(ledger.open_stops() for ledger in ledgers)
    assert 0 < 5 * len(reads) <= 2_400 / 20 + 5


def test_a_new_owner_reads_ahead_for_the_trades_that_it_remembers(traded):
    scene = traded()
    scene.shut_down()
    scene.start()
    assert trips_to_a_protected_position(scene, "s1", equity_percent="1") == 1
