"""What goes wrong with one account takes out that account, and no other."""

from contextlib import nullcontext

import pytest

from onceward_infra.errors import Refusal
from onceward_schemas.event import Intent, StopMoved
from onceward_schemas.topics import Topic
from onceward_services.journal import fold
from onceward_services.operations.commands import abandoning
from onceward_services.paper.faults import Canned, Rule
from onceward_services.placement import batch, corrections, outbox, signals
from onceward_services.reconciler.account import AccountReconciler
from tests.simulation.incidents.scene import OANDA, SWEEP_S
from tests.simulation.incidents.test_floods import revoke_key
from tests.simulation.kafka import SimulatedLog, values
from tests.simulation.network import Session

BOTH = ("a", "b")


def trade(scene, account, signal_id, **changes):
    scene.open(signal_id, account=account, **{"allow_repeat": True} | changes)
    scene.wait(3)
    return scene.outcome(signal_id, account)


def with_key_in(scene, file):
    a, b = scene.sim.settings.accounts.values()
    scene.configure(a.model_copy(update={"api_key_env": None, "api_key_file": file}), b)


def test_a_key_that_goes_missing_stops_entries_and_still_serves_the_lots(new_scene, tmp_path):
    scene, file = new_scene(accounts=BOTH), tmp_path / "key"
    file.write_text("a")
    with_key_in(scene, file)
    scene.start().hold()
    file.unlink()
    scene.reload()
    assert trade(scene, "a", "denied") == ("denied", "bad_key")
    assert "cannot be read" in scene.alerts()["no_key"]
    scene.close()
    assert (trade(scene, "b", "other"), scene.position()) == (("protected", None), 0)


def test_after_a_restart_without_its_key_an_accounts_close_waits_for_the_key(new_scene, tmp_path):
    scene, file = new_scene(accounts=BOTH), tmp_path / "key"
    file.write_text("a")
    with_key_in(scene, file)
    scene.start().hold()
    scene.kill()
    file.unlink()
    requests = len(scene.ledger().requests)
    scene.start().close()
    assert (trade(scene, "b", "other"), trade(scene, "a", "denied")) == (("protected", None), ("denied", "bad_key"))
    scene.wait(SWEEP_S)
    assert (len(scene.ledger().requests), scene.alerts().keys() - {"clock_skew"}) == (requests, {"no_key"})
    file.write_text("a")
    scene.reload()
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.open_orders(), "no_key" in scene.alerts()) == (0, [], False)


@pytest.mark.parametrize("revoked", BOTH)
def test_a_revoked_key_does_not_cost_the_others_their_markets(new_scene, revoked):
    scene, [other] = new_scene(OANDA, accounts=BOTH), set(BOTH) - {revoked}
    revoke_key(scene, revoked)
    scene.start().wait(5)
    assert trade(scene, other, "s1", symbol="EURUSD", amount="1000", stop_loss="2%") == ("protected", None)


def failing_for_a(monkeypatch, owner, name, account_of):
    original = getattr(owner, name)

    def broken(first, *rest):
        return 1 / 0 if account_of(first) == "a" else original(first, *rest)

    monkeypatch.setattr(owner, name, broken)


@pytest.mark.parametrize(
    ("owner", "name", "account_of", "alert"),
    [
        (batch, "make_plan", lambda book: book.account, "internal_error"),
        (corrections, "review", lambda book: book.account, "internal_error"),
        (AccountReconciler, "_markets", lambda account_reconciler: account_reconciler._account, "unreachable"),
    ],
)
def test_a_fault_of_ours_on_one_account_alerts_and_spares_the_rest(
    new_scene, monkeypatch, caplog, owner, name, account_of, alert
):
    scene = new_scene(accounts=BOTH).start()
    scene.hold()
    failing_for_a(monkeypatch, owner, name, account_of)
    scene.move_stop(96)
    scene.wait(2 * SWEEP_S)
    assert (alert in scene.alerts_ever(), trade(scene, "b", "other")) == (True, ("protected", None))
    monkeypatch.undo()
    scene.wait(SWEEP_S)
    assert (scene.stops(), alert in scene.alerts()) == ([(1, 96)], False)
    caplog.clear()


def test_an_open_is_answered_while_planning_fails(new_scene, monkeypatch, caplog):
    scene = new_scene(accounts=BOTH).start()
    failing_for_a(monkeypatch, batch, "make_plan", lambda book: book.account)
    assert trade(scene, "a", "s1") == ("denied", "internal_error")
    caplog.clear()


def test_a_signal_that_cannot_even_be_received_is_a_dead_letter(new_scene, monkeypatch, caplog):
    scene = new_scene(accounts=BOTH).start()
    failing_for_a(monkeypatch, signals, "receive", lambda book: book.account)
    scene.open()
    assert trade(scene, "b", "other") == ("protected", None)
    assert [b"internal_error" in letter.value for letter in values(scene.sim.cluster, Topic.DEAD_LETTERS)] == [True]
    caplog.clear()


def test_a_result_that_cannot_be_worked_out_is_unknown(new_scene, monkeypatch, caplog):
    scene = new_scene(accounts=BOTH).start()
    failing_for_a(monkeypatch, outbox, "result_of", lambda book: book.account)
    assert (trade(scene, "a", "s1"), trade(scene, "b", "s1")) == (("unknown", "internal_error"), ("protected", None))
    assert scene.stops() == [(1, 95)]
    caplog.clear()


def fail_to_apply(monkeypatch, fails, apply=fold.apply):
    def broken(book, event, at):
        return 1 / 0 if book.account == "a" and fails(event) else apply(book, event, at)

    monkeypatch.setattr(fold, "apply", broken)


def test_an_event_that_cannot_be_applied_holds_its_own_account_for_every_reader(new_scene, monkeypatch, caplog):
    scene = new_scene(accounts=BOTH).start()
    scene.hold()
    fail_to_apply(monkeypatch, lambda event: isinstance(event, StopMoved))
    scene.move_stop(96)
    scene.wait(5)
    assert "internal_error" in scene.alerts()
    scene.kill()
    scene.start()
    assert (trade(scene, "a", "s2")[0], trade(scene, "b", "s2")) == ("denied", ("protected", None))
    assert scene.stops() == [(1, 95)]
    caplog.clear()


def test_an_entry_stays_back_if_its_early_stop_cannot_be_booked(new_scene, monkeypatch, caplog):
    scene = new_scene().start()
    fail_to_apply(monkeypatch, lambda event: isinstance(event, Intent) and event.leg == "stop")
    assert (trade(scene, "a", "s1"), scene.ledger().entries()) == (("denied", "internal_error"), [])
    caplog.clear()


@pytest.mark.parametrize(
    ("reply", "after_s", "says"),
    [
        (Canned.error(401, -2015), 0, "still answers"),
        (Canned.page(502), SWEEP_S, "did not say"),
        (Canned.error(401, -2015), SWEEP_S, "-2015"),
    ],
)
def test_an_account_is_abandoned_only_once_its_key_is_refused_to_everyone(new_scene, monkeypatch, reply, after_s, says):
    scene = new_scene().start()
    scene.hold()
    sim = scene.sim
    scene.faults.add(Rule(account="a", operation="read", times=None, executes=False, reply=reply))
    scene.wait(2 * after_s)
    http = Session(sim.venue, sim.world, sim.world, sim.random)
    monkeypatch.setattr(abandoning, "new_http_client", lambda: nullcontext(http))
    monkeypatch.setattr(abandoning, "now_ms", sim.scheduler.wall_ms)

    async def ask():
        try:
            return (await abandoning.leftovers_of(SimulatedLog(sim.cluster, sim.world), sim.settings, "a")).why
        except Refusal as refusal:
            return str(refusal)

    asking = sim.world.start(ask())
    sim.scheduler.run(asking.done)
    assert says in asking.result()


@pytest.mark.parametrize("wide", [{}, {"venue": "binanceusdm"}])
@pytest.mark.parametrize("own_first", [True, False])
def test_a_resume_of_many_leaves_a_halt_of_one(new_scene, wide, own_first):
    scene = new_scene(accounts=BOTH).start()
    for scope in [{"account": "a"}, wide][:: 1 if own_first else -1]:
        scene.command("halt", **scope)
    scene.command("resume", **wide)
    assert (trade(scene, "a", "s1"), trade(scene, "b", "s1")) == (("denied", "halted"), ("protected", None))
    scene.command("resume", account="a")
    assert trade(scene, "a", "s2") == ("protected", None)


def test_an_abandoned_account_is_left_alone_and_its_lot_is_foreign_if_it_comes_back(new_scene):
    scene = new_scene(accounts=BOTH).start()
    scene.hold()
    revoke_key(scene)
    scene.close()
    scene.wait(1)
    scene.command("abandon", account="a")
    scene.wait(SWEEP_S)
    assert scene.outcome() == scene.outcome("close") == ("unknown", "abandoned")
    assert (scene.result().remaining, scene.alerts().keys() - {"clock_skew"}) == (1, set())

    scene.faults.clear()
    requests = len(scene.ledger().requests)
    scene.kill()
    scene.start().command("resume")
    assert (trade(scene, "a", "denied"), len(scene.ledger().requests)) == (("denied", "halted"), requests)

    scene.command("resume", account="a")
    assert trade(scene, "a", "again", amount="2", stop_loss="94") == ("protected", None)
    scene.close("last")
    scene.wait(SWEEP_S)
    assert (scene.position(), scene.stops()) == (1, [(1, 95)])
