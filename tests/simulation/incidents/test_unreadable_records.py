"""A record that cannot be read stops nothing, and one that may be real holds entries."""

import pytest

from onceward_infra.log import LogError
from onceward_schemas.topics import Topic
from onceward_services.paper.faults import Rule
from tests.simulation.incidents.scene import SETTLED_S, SWEEP_S
from tests.simulation.kafka import SimulatedLog, values

READ_BY_PLACEMENT = (Topic.EVENTS, Topic.ORDERS, Topic.CONTROL)
STRAYS = {"junk": b"\xff\x00junk", "a tombstone": b"", "a list": b"[1]", "a result": b'{"v":1,"signal_id":"x"}'}
NEWER = b'{"v":99,"epoch":0,"what":"else"}'
MAYBE_REAL = {"a newer version": NEWER, "cut short": b'{"v":1,"at":18000'}


@pytest.mark.parametrize("value", STRAYS.values(), ids=STRAYS)
@pytest.mark.parametrize("topic", [*READ_BY_PLACEMENT, Topic.CORRECTIONS])
def test_a_stray_record_is_set_aside_with_an_alert_that_ends_by_itself(new_scene, topic, value):
    scene = new_scene().start()
    offset = scene.write(topic, value)
    scene.hold()
    assert f"offset {offset} of partition 0 of `{topic}`" in scene.alerts()["unreadable_record"]
    scene.shut_down()
    scene.wait(3_700)
    scene.start()
    assert "unreadable_record" not in scene.alerts()


@pytest.mark.parametrize("value", MAYBE_REAL.values(), ids=MAYBE_REAL)
@pytest.mark.parametrize("topic", READ_BY_PLACEMENT)
@pytest.mark.parametrize("restarts", [False, True])
def test_what_may_be_real_holds_entries_until_a_resume(new_scene, topic, value, restarts):
    scene = new_scene().start()
    scene.hold()
    scene.write(topic, value)
    if restarts:
        scene.kill()
        scene.start()
    scene.open("held", symbol="ETHUSDT", stop_loss="2%")
    scene.close()
    scene.wait(SWEEP_S)
    assert (scene.outcome("held"), scene.outcome("close")) == (("denied", "manage_only"), ("closed", "signal"))
    assert (len(scene.ledger().entries()), scene.open_orders()) == (1, [])

    scene.command("resume")
    scene.wait(1)
    scene.kill()
    scene.start().hold("after")
    assert "unreadable_record" not in scene.alerts()


def test_a_close_waits_for_a_fresh_read_when_the_journal_may_hide_another(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.kill()
    scene.write(Topic.EVENTS, NEWER)
    scene.faults.add(Rule(name="blind", operation="fills", times=None, executes=False, reply="drop"))
    scene.start().close()
    scene.wait(SETTLED_S)
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])
    scene.faults.clear("blind")
    scene.wait(SWEEP_S)
    assert scene.position() == 0


def test_no_checkpoint_passes_such_a_record_until_a_person_has_resumed(new_scene):
    def send_many(name):
        for number in range(400):
            scene.close(f"{name}{number}")
        scene.wait(SWEEP_S)

    scene = new_scene().start()
    scene.write(Topic.EVENTS, NEWER)
    send_many("before")
    assert not values(scene.sim.cluster, Topic.CHECKPOINTS)
    scene.command("resume")
    send_many("after")
    assert values(scene.sim.cluster, Topic.CHECKPOINTS)


def test_a_flood_of_junk_leaves_one_alert(new_scene):
    scene = new_scene().start()
    for _ in range(500):
        scene.write(Topic.ORDERS, b"junk")
    scene.hold()
    assert len(scene.book().topic_faults) == 1


def test_every_account_is_held_although_the_append_that_tells_them_ends_part_way(new_scene, monkeypatch):
    async def append_in_part(log, topic, partition, records, append=SimulatedLog.append):
        if topic is Topic.EVENTS and len(records) > 1 and b"newer release" in records[0].value:
            monkeypatch.undo()
            log.cluster.write(topic, partition, records[:1])
            raise LogError("No answer")
        return await append(log, topic, partition, records)

    scene = new_scene(accounts=("a", "b")).start()
    monkeypatch.setattr(SimulatedLog, "append", append_in_part)
    scene.write(Topic.EVENTS, NEWER)
    scene.wait(20)
    for account in "ab":
        scene.open(account=account)
    scene.wait(3)
    assert {scene.outcome("s1", account) for account in "ab"} == {("denied", "manage_only")}


def test_thousands_of_stray_checkpoints_do_not_hold_up_a_takeover(new_scene):
    scene = new_scene().start()
    scene.hold()
    for _ in range(5_000):
        scene.write(Topic.CHECKPOINTS, b"junk")
    scene.kill()
    scene.close()
    scene.start()
    assert scene.position() == 0
