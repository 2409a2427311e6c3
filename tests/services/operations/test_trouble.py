"""The view that the page, `status` and the webhook share never says that all is well when it is not."""

from dataclasses import replace

import pytest

from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas import event as e
from onceward_schemas.control import Ban
from onceward_schemas.correction import Sweep
from onceward_services.cli.status import print_status
from onceward_services.gateway.model import overview
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.services import services_down
from onceward_services.operations.views.signs import Backlog, Signs, SweepReport

HALT = e.Restricted(reason="halted", detail="Halted by me.")


def printed(status, capsys):
    print_status(status)
    return capsys.readouterr().out


@pytest.mark.parametrize("service", ["dedup", "placement", "reconciler", "gateway"])
def test_a_silent_service_is_named_although_every_account_is_halted(script, service, capsys):
    for account in "ab":
        script.write(account, HALT)
    assert not script.status(later_ms=10_000, silent=[service]).services_down, "A takeover can last this long"
    if service != "placement":
        script.append(mark=e.Heartbeat(published=0), at=script.now + 10_000)
    status = script.status(later_ms=15_000, silent=[service])
    [down] = status.services_down
    assert (down.service, down.since) == (service, moment(script.now))
    assert overview.overview(status)["services"]["rows"] == [down.model_dump()]
    out = printed(status, capsys)
    assert down.title in out.splitlines()[0]
    assert all(words in out for words in ("at 2027-01-15 08:00:00 UTC", f"onceward run {service}", "halted: a, b"))


def test_one_partition_without_an_instance_is_named_and_a_gateway_that_never_ran_is_not():
    now, settings = 1_800_000_000_000, Settings(kafka=Kafka(partitions=3))
    pulses = {(service, partition): now for service in ("dedup", "reconciler") for partition in range(3)}
    signs = Signs(now, pulses | {("dedup", 1): now - 60_000}, {"dedup": Backlog(signals=3, closes=1)})
    folds = {partition: Fold(heard_at=now) for partition in range(3)}
    [down] = services_down(settings, folds, signs, now)
    assert "at 2027-01-15 07:59:00 UTC on partition 1." in down.detail
    assert down.detail.endswith("Signals that wait for it: 3 (closes: 1).")
    never = services_down(settings, folds, replace(signs, pulses={}), now)
    assert [(each.service, each.since) for each in never] == [("dedup", None), ("reconciler", None)]


@pytest.mark.parametrize("trouble", ["no owner", "no reconciler", "ban", "outage"])
def test_a_halt_hides_nothing(script, trouble, capsys):
    script.filled("a", "s")
    script.write("a", HALT)
    bans, silent, later_ms, state, words = [], [], 0, "unreachable", "It did not answer."
    if trouble == "no owner":
        script.append(mark=e.Heartbeat(published=0, leaving=True))
        state, words = "no_owner", "no stop is placed"
    elif trouble == "no reconciler":
        silent, later_ms, words = ["reconciler"], 14_000, "No reconciler"
    elif trouble == "ban":
        bans = [Ban(endpoint="paper", account="a", since=script.now, until=script.now + 9_000, cause=words)]
    else:
        script.write("a", e.Interrupted(cause="venue_unreachable", detail=words, since=script.now))
    status = script.status(bans, later_ms=later_ms, silent=silent)
    assert [each.state for each in status.accounts[0].conditions] == ["halted", state]
    shown = overview.overview(status)
    rows = {row["state"]: row["detail"] for row in shown["stopped"]["rows"] if "a" in row["accounts"]}
    assert (rows.keys(), words in rows[state]) == ({"halted", state}, True)
    assert (shown["stale_lots"], overview.positions(status, "", 0)["rows"][0]["stale"]) == (1, True)
    assert overview.accounts(status, script.settings, "", state, 0)["rows"]
    out = printed(status, capsys)
    assert all(each in out for each in ("Halted by me.", words, "(stale)"))


@pytest.mark.parametrize(
    ("sweep", "doubt"),
    [
        (Sweep(age_ms=20_000, late_ms=5_000), None),
        (Sweep(age_ms=40_000, late_ms=25_000), "Its sweep is overdue."),
        (Sweep(age_ms=40_000, late_ms=25_000, queued_ms=25_000), "Its sweep waits for the venue's rate budget."),
    ],
)
def test_a_lot_says_how_old_it_is_and_why(script, sweep, doubt, capsys):
    script.filled("a", "s")
    status = script.status(later_ms=2_000, sweeps={"a": SweepReport(script.now, sweep)})
    [lot], age_s = overview.positions(status, "", 0)["rows"], sweep.age_ms / 1000 + 2
    assert (lot["read_s"], lot["doubt"], lot["stale"], lot["overdue"]) == (age_s, doubt, bool(doubt), bool(doubt))
    assert [row["doubt"] for row in overview.overview(status)["overdue"]["rows"]] == [doubt] * bool(doubt)
    assert f"{'(stale) ' * bool(doubt)}read {age_s} s ago" in printed(status, capsys)


def test_a_sweep_that_no_placement_took_in_does_not_count(script):
    later = {"a": SweepReport(script.now + 60_000, Sweep(age_ms=0, late_ms=-15_000))}
    assert script.status(later_ms=60_000, silent=["placement"], sweeps=later).accounts[0].read_s == 60


def test_no_account_is_listed_under_another_venues_error(script, capsys):
    venues = {"a": "bybit", "b": "okx"}
    accounts = {name: Account(name=name, venue=venue) for name, venue in venues.items()}
    script.settings = script.settings.model_copy(update={"accounts": accounts})
    for name, venue in venues.items():
        script.write(
            name,
            e.Restricted(reason="manage_only", detail=f"Said by {venue}."),
            e.Interrupted(cause="venue_unreachable", detail=f"Said by {venue}.", since=script.now),
            *(e.Alert(code=code, detail=f"Said by {venue}.") for code in ("unreachable", "clock_skew")),
        )
    shown = overview.overview(script.status())
    rows = [(row["accounts"], row["detail"]) for row in shown["stopped"]["rows"] + shown["alerts"]["rows"]]
    assert rows == [(["a"], "Said by bybit."), (["b"], "Said by okx.")] * 3
    out = printed(script.status(), capsys)
    assert ("a, b" in out, "unreachable on okx: b. Said by okx." in out) == (False, True)


def test_a_ban_says_what_it_stops(script, capsys):
    ban = {"endpoint": "paper", "since": script.now, "until": script.now + 9_000, "cause": "429"}
    status = script.status([Ban(account="a", **ban), Ban(egress="eu", **ban), Ban(account="", **ban)])
    whom = ["the key of a", 'the address "eu"', "requests that need no key"]
    assert [row["whom"] for row in overview.overview(status)["bans"]["rows"]] == whom
    assert "None" not in printed(status, capsys)


def test_a_waiting_signal_says_what_it_waits_for(script):
    def waits():
        return [row["waits_for"] for row in overview.overview(script.status())["waiting"]["rows"]]

    script.unknown("a", "first")
    script.write("a", script.received("a", "second", amount=1), script.received("a", "third", amount=1))
    assert waits() == [
        "It waits for the outcome of the entry of signal first, which is unknown.",
        "It waits behind signal second, on the same symbol.",
    ]
    script.write("a", e.Interrupted(cause="venue_unreachable", detail="HTTP 503.", since=script.now))
    assert waits() == ["It waits until the account can be read. HTTP 503."] * 2
    script.append(mark=e.Heartbeat(published=0, leaving=True))
    assert waits() == ["It waits for placement, which is not running."] * 2
    assert script.status().services_down[0].waiting == 2


def test_an_empty_deployment_is_given_a_next_step(new_script, script):
    assert "[accounts.main]" in overview.overview(new_script().status())["next_step"]
    assert "onceward send --account a " in script.status().next_step
    script.settings = script.settings.model_copy(update={"accounts": {"a": Account(name="a", venue="okx")}})
    assert "onceward send" not in script.status().next_step
    script.filled("a", "s")
    assert script.status().next_step is None
