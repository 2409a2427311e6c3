"""An account on which a promise would not hold takes no entries."""

from tests.simulation.incidents.scene import OKX, SWEEP_S


def test_portfolio_margin_on_okx_takes_no_entry_until_it_is_switched_off(new_scene):
    scene = new_scene(OKX)
    scene.engine.set_account("a", portfolio_margin=True)
    scene.start().open()
    scene.wait(3)
    assert (scene.outcome(), scene.writes()) == (("denied", "bad_key"), [])
    assert "reduce-only does not hold" in scene.detail()

    scene.engine.set_account("a", portfolio_margin=False)
    scene.wait(2 * SWEEP_S)
    scene.hold("s2")
