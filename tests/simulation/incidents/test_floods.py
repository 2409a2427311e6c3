"""Whatever is sent to one account has a bound, and holds up no other."""

import pytest

from onceward_schemas.result import DeadLetter
from onceward_schemas.topics import Topic
from onceward_services.book import memory
from onceward_services.book.decide import limits
from onceward_services.paper.faults import Canned, Rule
from tests.simulation.incidents.scene import SWEEP_S
from tests.simulation.kafka import values


def revoke_key(scene, account="a"):
    refusal = Canned.error(401, -2015)
    for operation in ("read", "close", "stop", "cancel"):
        scene.faults.add(Rule(account=account, operation=operation, times=None, executes=False, reply=refusal))
    scene.wait(2 * SWEEP_S)


def stall_dedup(scene, seconds):
    streams = scene.sim.streams
    streams.stalled_until.update(dict.fromkeys(streams.places, scene.sim.world.time() + seconds))


def test_opens_past_the_limit_are_denied_at_once_and_a_close_is_not(new_scene):
    scene = new_scene().start()
    scene.hold()
    revoke_key(scene)
    for number in range(limits.MOST_WAITING + 10):
        scene.open(f"o{number}", symbol="ETHUSDT", stop_loss="2%", allow_repeat=True)
    scene.close()
    scene.wait(1)
    assert list(scene.outcomes().values()).count(("denied", "too_many_waiting")) == 10
    scene.faults.clear()
    scene.command("halt", account="a")
    scene.wait(SWEEP_S)
    assert (scene.outcome("close"), scene.position()) == (("closed", "signal"), 0)


def test_a_flood_of_closes_is_answered_and_closes_once(new_scene):
    scene = new_scene().start()
    scene.hold()
    revoke_key(scene)
    for number in range(100):
        scene.close(f"c{number}")
    scene.wait(1)
    assert len(scene.book().active) == 1 + limits.MOST_UNDER_WAY
    scene.faults.clear()
    scene.wait(SWEEP_S)
    assert (scene.position(), len(scene.ledger().closes())) == (0, 1)
    assert {scene.outcomes()["a", f"c{number}"][0] for number in range(100)} == {"closed", "duplicate"}


def test_a_lot_keeps_only_its_latest_moves(new_scene):
    scene = new_scene().start()
    scene.hold()
    for number in range(60):
        scene.move_stop(f"{95.01 + number / 100:.2f}", f"m{number}")
        scene.wait(0.4)
    scene.wait(SWEEP_S)
    lot = scene.book().lot("s1")
    assert (len(lot.exits) <= 18, len(lot.moves), len(scene.book().signals)) == (True, 16, 17)
    assert [float(trigger) for _, trigger in scene.stops()] == [95.6]


def test_in_a_flood_of_moves_the_last_one_counts(new_scene):
    scene = new_scene().start()
    scene.hold()
    for number in range(700):
        scene.move_stop(f"{90 + number / 100:.2f}", f"m{number}")
    scene.wait(60)
    assert ([float(trigger) for _, trigger in scene.stops()], len(scene.outcomes())) == ([96.99], 701)


@pytest.mark.parametrize("what", ["duplicate", "denied", "move"])
def test_the_repost_of_a_signal_that_was_boiled_down_gets_the_same_result(new_scene, what):
    scene, meta = new_scene().start(), {"note": "x" * 1_000}
    scene.hold()
    signal = {"duplicate": {}, "denied": {"symbol": "NOSUCH"}, "move": {"action": "move_stop", "amount": None}}[what]
    signal |= {"created_at": scene.now_ms, "meta": meta, "stop_loss": "96"}
    scene.open("it", **signal)
    for number in range(17):
        scene.wait(0.5)
        scene.move_stop(f"{95.01 + number / 100:.2f}", f"m{number}")
    scene.wait(2 * SWEEP_S)
    assert "xxx" not in scene.book().finished["it"]
    scene.open("it", **signal)
    scene.open("it", **signal | {"meta": {}})
    scene.wait(1)
    first, again = scene.results("it")
    assert (again.model_copy(update={"version": first.version, "at": first.at}), again.meta) == (first, meta)
    assert [DeadLetter.decode(r.value).reason for r in values(scene.sim.cluster, Topic.DEAD_LETTERS)] == ["id_reused"]


def test_a_duplicate_that_a_flood_has_pushed_out_is_never_traded(new_scene, monkeypatch):
    monkeypatch.setattr(memory, "MOST_FINISHED", 5)
    scene = new_scene().start()
    scene.hold(amount="4")
    sent_at = scene.now_ms
    for name in ("cut", "twin of the cut"):
        scene.close(name, percent=50, created_at=sent_at)
    for number in range(20):
        scene.open(f"d{number}", created_at=sent_at)
    scene.wait(35)
    assert len(scene.book().finished) <= 6
    scene.open("d0", created_at=sent_at)
    scene.open("never seen", created_at=sent_at, allow_repeat=True)
    scene.close("twin of the cut", percent=50, created_at=sent_at)
    scene.wait(5)
    assert scene.position() == 2
    assert scene.outcome("d0") == scene.outcome("never seen") == ("denied", "too_many_waiting")


def test_a_close_overtakes_a_queue_and_is_answered_once(new_scene):
    scene = new_scene().start()
    scene.hold()
    stall_dedup(scene, 10)
    scene.close()
    scene.wait(2)
    assert (scene.position(), scene.outcome("close")) == (0, ("closed", "signal"))
    scene.wait(SWEEP_S)
    assert (scene.outcome("close"), len(scene.ledger().closes())) == (("closed", "signal"), 1)


@pytest.mark.parametrize("same_stamp", [False, True])
def test_a_close_that_overtakes_leaves_what_the_order_of_the_signals_would(new_scene, same_stamp):
    scene = new_scene().start()
    scene.hold()
    stall_dedup(scene, 5)
    stamp = {"created_at": scene.now_ms} if same_stamp else {}
    scene.open("before", amount="2", allow_repeat=True, **stamp)
    scene.wait(0.01)
    scene.close(**stamp)
    scene.wait(0.01)
    scene.open("after", amount="3", **stamp)
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.stops(), scene.outcome("before")) == (3, [(3, 95)], ("denied", "superseded"))


def test_a_close_overtakes_although_it_came_while_placement_was_down(new_scene):
    scene = new_scene().start()
    scene.hold()
    scene.kill(*scene.sim.running("placement"))
    stall_dedup(scene, 60)
    scene.close()
    scene.wait(1)
    scene.start("placement").wait(5)
    assert scene.position() == 0


def test_a_close_overtakes_once_the_open_ahead_of_it_has_its_lot(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="positions", delay_s=0.9))
    scene.open()
    scene.wait(0.05)
    stall_dedup(scene, 60)
    scene.close()
    scene.wait(3)
    assert (len(scene.ledger().entries()), scene.position()) == (1, 0)


def test_partial_closes_are_decided_a_few_at_a_time_and_none_is_refused(new_scene):
    scene = new_scene().start()
    scene.hold(amount="50")
    revoke_key(scene)
    for number in range(40):
        scene.close(f"p{number}", percent=1, allow_repeat=True)
    scene.wait(1)
    assert len(scene.book().lot("s1").cuts) == limits.MOST_UNDER_WAY
    scene.faults.clear()
    scene.wait(60)
    assert {scene.outcome(f"p{number}") for number in range(40)} == {("closed", "signal")}


def test_a_step_back_of_the_brokers_clock_after_a_flood_loses_no_signal(new_scene, monkeypatch):
    monkeypatch.setattr(memory, "MOST_FINISHED", 5)
    scene = new_scene().start()
    scene.hold()
    for number in range(250):
        scene.open(f"d{number}")
    scene.wait(11)
    scene.sim.cluster.skew_ms = -12_000
    scene.close(created_at=scene.now_ms)
    scene.wait(SWEEP_S)
    assert scene.outcome("close") == ("closed", "signal")


def test_the_repost_of_a_close_whose_lot_is_forgotten_is_a_dead_letter(new_scene):
    scene = new_scene().start()
    scene.hold("s1", stop_loss="97")
    scene.hold("s2", stop_loss="90", allow_repeat=True)
    close = {"percent": 25, "created_at": scene.now_ms}
    scene.close(**close)
    scene.wait(3)
    scene.set_price(96)
    scene.wait(20)
    for _ in range(2):  # The lot is kept until its funding has been read, which is after the first.
        scene.shut_down()
        scene.wait(3_800)
        scene.start().wait(25)
    scene.close(**close)
    scene.wait(3)
    assert [DeadLetter.decode(r.value).reason for r in values(scene.sim.cluster, Topic.DEAD_LETTERS)] == ["too_old"]
    assert scene.position() == 1
