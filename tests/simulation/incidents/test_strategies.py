"""Several strategies and sources on one account and symbol."""

from decimal import Decimal
from random import Random

import pytest

from onceward_infra.settings import Source
from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import PERPETUALS, SETTLED_S, SPOT, SYMBOL, USDM

CLOSED, PROTECTED, DUPLICATE = ("closed", "signal"), ("protected", None), ("duplicate", "within_window")
SHORT = {"side": "short", "stop_loss": "105"}


@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_two_strategies_neither_drop_nor_close_each_others_trades(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold("a1", strategy="alpha")
    scene.hold("b1", strategy="beta", amount="2", stop_loss="94")
    scene.open("b2", strategy=" Beta ")
    scene.close(strategy="BETA")
    scene.wait(5)
    assert [scene.outcome(each) for each in ("a1", "b1", "b2")] == [PROTECTED, CLOSED, DUPLICATE]
    assert ([price for _, price in scene.stops()], scene.result("a1").strategy) == ([95], "alpha")


def test_a_close_ends_only_its_own_strategys_window_and_supersedes_only_its_opens(new_scene):
    scene = new_scene().start()
    scene.hold("a1", strategy="alpha")
    earlier = scene.now_ms - 1500
    scene.close(strategy="beta")
    scene.open("a2", strategy="alpha")
    scene.open("b1", strategy="beta", created_at=earlier)
    scene.open("c1", strategy="gamma", created_at=earlier)
    scene.wait(3)
    assert [scene.outcome(each) for each in ("a2", "b1", "c1")] == [DUPLICATE, ("denied", "superseded"), PROTECTED]
    assert scene.outcome("close") == ("denied", "nothing_to_close")
    assert "strategy alpha" in scene.detail("close")


def test_twenty_strategies_each_keep_their_window(new_scene):
    scene = new_scene().start()
    for turn in ("first", "twin"):
        for number in range(20):
            scene.open(f"{turn}{number}", strategy=f"s{number}")
    scene.wait(15)
    assert scene.position() == 20


def test_what_names_no_strategy_is_everyones(new_scene):
    scene = new_scene().start()
    scene.hold("plain")
    scene.close("c1", strategy="alpha")
    scene.hold("a1", strategy="alpha")
    scene.hold("b1", strategy="beta")
    scene.close("c2")
    scene.wait(5)
    assert ([scene.outcome(each) for each in ("plain", "a1", "b1")], scene.position()) == ([CLOSED] * 3, 0)


@pytest.mark.parametrize("pause_s", [1, 40], ids=["a duplicate", "traded"])
def test_one_sources_exit_leaves_anothers_lot(new_scene, pause_s):
    """Incident 51."""
    scene = new_scene().start()
    scene.alert(0, 1, scene.second, source="alpha")
    scene.wait(pause_s)
    entry = scene.alert(0, 2, scene.second, source="beta")
    scene.wait(3)
    assert scene.outcome(entry) == (DUPLICATE if pause_s == 1 else PROTECTED)
    scene.alert(2, 0, scene.second, source="beta")
    scene.wait(3)
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])


def test_a_sources_default_strategy_makes_its_opens_no_duplicates_and_is_no_part_of_an_id(new_scene):
    scene = new_scene()
    sources = {name: Source(accounts=("a",), strategy=name) for name in ("alpha", "beta")}
    scene.sim.settings = scene.sim.streams.settings = scene.sim.settings.model_copy(update={"sources": sources})
    created_at = scene.start().now_ms
    scene.open("a1", source="alpha", created_at=created_at)
    scene.open("b1", source="beta")
    scene.open("a1", source="beta", created_at=created_at)
    scene.wait(3)
    assert (scene.position(), scene.result("b1").strategy, len(scene.results("a1")) > 0) == (2, "beta", True)
    assert not scene.sim.cluster.topics["dead-letters", 0]


def test_an_open_that_repeats_another_sources_still_reverses_its_own(new_scene):
    scene = new_scene(hedge=True).start()
    scene.hold("b1", source="beta")
    scene.hold("a1", source="alpha", **SHORT)
    scene.open("b2", source="beta", **SHORT)
    scene.wait(3)
    assert (scene.outcome("b1"), scene.outcome("b2"), scene.position()) == (CLOSED, DUPLICATE, -1)


@pytest.mark.parametrize("venue", PERPETUALS)
@pytest.mark.parametrize("hedge", [False, True])
def test_an_open_against_another_strategy_stands_only_in_hedge_mode(new_scene, venue, hedge):
    scene = new_scene(venue, hedge=hedge).start()
    scene.hold("a1", strategy="alpha")
    scene.open("b1", strategy="beta", **SHORT)
    scene.wait(3)
    assert (scene.outcome("a1"), scene.outcome("b1")) == (
        PROTECTED,
        PROTECTED if hedge else ("denied", "other_strategy"),
    )
    assert hedge or "strategy alpha" in scene.detail("b1")


def test_a_stop_that_outlives_its_target_overnight_cannot_sell_another_strategys_lot(new_scene):
    scene = new_scene().start()
    scene.hold("a1", strategy="alpha", take_profit="103")
    scene.hold("b1", strategy="beta", stop_loss="80")
    scene.kill()
    for price in (104, 90):
        scene.set_price(price)
    assert (scene.position(), scene.stops()) == (1, [(1, 80)])


def test_sizes_are_by_customer_and_strategy_and_a_closes_amount_is_scaled_alike(new_scene):
    multipliers = {"alpha": Decimal(4), "beta": Decimal(0)}
    scene = new_scene().with_policy(size_multiplier=Decimal(2), size_multipliers=multipliers).start()
    for strategy in ("Alpha", "beta", "gamma"):
        scene.open(strategy, strategy=strategy)
    scene.wait(3)
    scene.close(strategy="alpha", amount="0.25")
    scene.wait(5)
    assert scene.outcome("beta") == ("denied", "strategy_left_out")
    assert (scene.result("Alpha").remaining, scene.result("gamma").remaining, scene.position()) == (3, 2, 5)


def any_signal(random, side, own_lots):
    stop = {"long": "60", "short": "140"}[side]
    follow_up = {"amount": None, "stop_loss": None, "lot": random.choice([None, *own_lots])}
    return random.choice(
        [
            *[{"amount": random.choice("123"), "stop_loss": stop, "allow_repeat": True}] * 3,
            {"stop_loss": stop, "price": {"long": "90", "short": "110"}[side], "allow_repeat": True},
            follow_up | {"action": "close"},
            follow_up | {"action": "close", "percent": 50},
            follow_up | {"action": "close", "amount": "0.5"},
            follow_up | {"action": "cancel"},
            follow_up | {"action": "move_stop", "stop_loss": f"{random.randint(15, 30)}%"},
            follow_up | {"action": "move_target", "take_profit": "20%"},
        ]
    )


@pytest.mark.parametrize("hedge", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_strategys_signal_changes_anothers_lots_or_the_owners_position(new_scene, seed, hedge):
    """Each lot's fills are read from the ledger, by the client ids that the journal gives that lot."""
    scene, random, strategy_of = new_scene(USDM, hedge=hedge).start(), Random(seed), {}
    scene.owner_trades("buy", 7)

    def others(strategy):
        lots = [lot for lot in scene.book().lots() if strategy_of[lot.id] != strategy and lot.committed]
        orders, ledger = {order.id for lot in lots for order in lot.orders()}, scene.ledger()
        standing = [order for order in ledger.open_orders() if order.client_id in orders and order.kind != "target"]
        fills = [fill.id for fill in ledger.fills if fill.client_id in orders]
        return fills, sorted((order.kind, order.quantity, order.trigger_price or 0) for order in standing)

    for number in range(30):
        strategy, side = random.choice(["alpha", "beta", "gamma"]), random.choice(["long", "long", "short"])
        before, strategy_of[f"s{number}"] = others(strategy), strategy
        is_lost = random.random() < 0.15
        if is_lost:
            scene.faults.add(Rule(operation=random.choice(["entry", "close", "stop", "cancel"]), reply="drop"))
        scene.open(f"s{number}", side=side, strategy=strategy, **any_signal(random, side, list(strategy_of)[-4:]))
        scene.wait(SETTLED_S if is_lost else 2)
        scene.faults.clear()
        fills, standing = others(strategy)
        # An entry that rests gives up its early stop once another strategy holds its side.
        assert (fills, [each for each in before[1] if each in standing]) == (before[0], standing)
        held = [lot for lot in scene.book().lots() if lot.open]
        assert all(lot.stop for lot in held)
        assert scene.position(symbol=SYMBOL) == 7 + sum(lot.open * lot.side.sign for lot in held)
    assert len({strategy_of[lot.id] for lot in scene.book().lots()}) > 1 or len(scene.ledger().closes()) > 2


def test_two_routes_that_reverse_at_once_reverse_the_lot(new_scene):
    scene = new_scene().start()
    scene.alert(0, 1, scene.second, source="alpha")
    scene.wait(60)
    for source in ("beta", "alpha"):
        scene.alert(1, -1, scene.second, source=source)
    scene.wait(5)
    assert scene.position() == -1


def test_a_reversal_that_is_a_duplicate_still_supersedes_its_sources_older_open(new_scene):
    scene = new_scene(hedge=True).start()
    earlier = scene.now_ms
    for source in ("alpha", "beta"):
        scene.wait(1)
        scene.open(f"{source} short", source=source, **SHORT)
    scene.wait(1)
    scene.open("late", source="beta", created_at=earlier)
    scene.wait(3)
    assert (scene.outcome("beta short"), scene.outcome("late")) == (DUPLICATE, ("denied", "superseded"))


def test_a_reversal_that_is_a_duplicate_still_ends_its_sources_open_that_waits(new_scene):
    scene = new_scene().start("placement")
    scene.open("long", source="beta")
    for source in ("alpha", "beta"):
        scene.wait(0.2)
        scene.open(f"{source} short", source=source, **SHORT)
    scene.wait(0.2)
    scene.start("reconciler").wait(5)
    assert scene.position() == -1
