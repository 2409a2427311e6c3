"""`onceward adopt`"""

from decimal import Decimal

import pytest

from onceward_schemas.signal import Level, Signal, Target
from onceward_services.paper.faults import Lag, Rule
from tests.simulation.incidents.scene import OANDA, PERPETUALS, SETTLED_S, SPOT, SWEEP_S, SYMBOL


def adopt(scene, **changes):
    fields = {"id": "ad", "created_at": scene.now_ms, "account": "a", "symbol": SYMBOL, "side": "long"}
    adoption = Signal(**fields | {"strategy": "adopted", "stop_loss": Level(value=95)} | changes)
    scene.command("adopt", account="a", signal_id=adoption.id, adoption=adoption)


@pytest.mark.parametrize("hedge", [False, True])
@pytest.mark.parametrize("venue", PERPETUALS)
def test_part_of_a_foreign_position_becomes_a_lot_and_the_rest_stays_the_owners(new_scene, venue, hedge):
    scene = new_scene(venue, hedge=hedge).start()
    scene.owner_trades("buy", 5)
    scene.command("halt")
    adopt(scene, amount=Decimal(2))
    scene.wait(SWEEP_S)
    assert (scene.outcome("ad"), scene.stops(), scene.writes()) == (("protected", None), [(2, 95)], ["stop"])
    scene.close("another's", strategy="alpha")
    scene.kill()
    scene.start().wait(SETTLED_S)
    assert (scene.position(), scene.stops()) == (5, [(2, 95)])
    scene.close(strategy="adopted")
    scene.wait(SETTLED_S)
    assert (scene.position(), scene.open_orders(), scene.alerts_ever()) == (3, [], {"halted"})


@pytest.mark.parametrize("venue", [*PERPETUALS, SPOT])
def test_all_of_it_is_adopted_by_default_with_its_target(new_scene, venue):
    scene = new_scene(venue).start()
    size = 50 if venue == SPOT else 5
    if venue != SPOT:
        scene.owner_trades("buy", size)
    adopt(scene, take_profit=(Target(level=Level(value=10, relative=True)),))
    scene.wait(SWEEP_S)
    assert (scene.stops(), scene.targets()) == ([(size, 95)], [(size, 110)])
    scene.set_price(94)
    scene.wait(SETTLED_S)
    assert (scene.outcome("ad"), scene.open_orders(), scene.alerts_ever()) == (("closed", "stop_loss"), [], set())


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"amount": Decimal(3)}, "nothing_to_adopt"), ({"stop_loss": Level(value=101)}, "stop_wrong_side")],
)
def test_what_cannot_be_adopted_is_left_alone(new_scene, changes, reason):
    scene = new_scene().start()
    scene.hold(amount="4")
    scene.owner_trades("buy", 2)
    adopt(scene, **changes)
    scene.wait(SWEEP_S)
    assert (scene.outcome("ad"), scene.stops()) == (("denied", reason), [(4, 95)])


def test_it_is_refused_while_an_order_on_the_symbol_is_unknown(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", reply="drop"))
    scene.faults.add(Lag(seconds=10))
    scene.open()
    scene.wait(2)
    adopt(scene)
    scene.wait(1)
    assert scene.outcome("ad") == ("denied", "unknown_order")


def test_it_lapses_if_placement_is_down(new_scene):
    scene = new_scene()
    scene.owner_trades("buy", 5)
    adopt(scene)
    scene.wait(90)
    scene.start().wait(SWEEP_S)
    assert (scene.outcome("ad"), scene.writes()) == (("expired", "too_old"), [])


def test_it_is_denied_by_name_on_oanda(new_scene):
    scene = new_scene(OANDA).start()
    adopt(scene, symbol="EUR_USD")
    scene.wait(3)
    assert scene.outcome("ad") == ("denied", "unsupported")
