"""A sweep that is late is told of, and one that is on time leaves nothing in the journal."""

from onceward_schemas.correction import Sweep
from onceward_schemas.topics import Topic
from onceward_services.book.decide.sweeps import LONGEST_STRETCH_MS, overdue_sweep
from onceward_services.operations.views.freshness import OVERDUE_MS
from onceward_services.operations.views.signs import alive_in
from onceward_services.paper.faults import Rule
from onceward_services.paper.limits import Limits
from tests.simulation.incidents.scene import POLICY
from tests.simulation.kafka import values


def sweeps(scene):
    reports = (alive_in(record) for record in values(scene.sim.cluster, Topic.CORRECTIONS))
    return [sweep for alive in reports if alive and alive.sweeps for sweep in alive.sweeps.values()]


def test_a_venue_that_answers_too_slowly_for_a_sweep_to_end_alerts(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.hold("s2", symbol="ETHUSDT", stop_loss="2900")
    scene.hold("s3", symbol="BTCUSDT", stop_loss="58000", amount="0.01")
    version = scene.book().version
    scene.wait(60)
    assert scene.book().version == version
    assert max(sweep.late_ms for sweep in sweeps(scene)) < OVERDUE_MS / 3

    scene.faults.add(Rule(operation="read", times=None, delay_s=POLICY.request_timeout_s - 1))
    scene.wait_until(lambda: "sweep_overdue" in scene.alerts(), 120)
    scene.faults.clear()
    scene.wait_until(lambda: "sweep_overdue" not in scene.alerts(), 30)
    assert scene.alerts_ever() == {"sweep_overdue"}


def test_sweeps_that_the_budget_stretches_say_so_and_alert_only_after_five_minutes(new_scene):
    names = [f"a{number}" for number in range(12)]
    scene = new_scene(accounts=names)
    scene.sim.venue.limits = Limits(weight_per_minute=240)
    scene.with_policy(max_signal_age_s=600).start()
    for name in names:
        scene.open(name, account=name)
    scene.wait_until(lambda: all(scene.stops(name) for name in names), 600)
    before = len(sweeps(scene))
    scene.wait(180)
    late = [sweep for sweep in sweeps(scene)[before:] if sweep.late_ms > OVERDUE_MS]
    assert late
    assert all(sweep.queued_ms > sweep.late_ms / 2 for sweep in late)
    assert "sweep_overdue" not in scene.alerts_ever()

    starved = Sweep(late_ms=LONGEST_STRETCH_MS + 1, queued_ms=LONGEST_STRETCH_MS)
    assert "rate budget" in overdue_sweep(scene.book("a0"), starved, POLICY)
