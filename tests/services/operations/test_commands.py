import subprocess
import sys

import pytest

from onceward_infra.errors import Refusal
from onceward_infra.ports import free_port
from onceward_schemas.control import Command
from onceward_services.operations.commands.issuing import account_named, venue_named
from onceward_services.operations.commands.resolving import check_resolve


def check(script, signal_id, outcome, later_ms=0, **fields):
    at = script.now + later_ms
    command = Command(verb="resolve", by="me", at=at, signal_id=signal_id, outcome=outcome, **fields)
    return check_resolve(script.fold.books.values(), command)


def test_not_placed_is_refused_until_the_deadline_has_passed(script):
    script.unknown("b", "s")
    with pytest.raises(Refusal, match="may still take"):
        check(script, "s", "not_placed", later_ms=5_000)
    assert check(script, "s", "not_placed", later_ms=5_001) == "b"


@pytest.mark.parametrize(
    ("signal_id", "outcome", "fields", "complaint"),
    [
        ("never sent", "gone", {}, "nothing to settle"),
        ("known", "not_placed", {}, "no unknown order"),
        ("known", "filled", {"price": 100}, "no unknown order"),
        ("known", "gone", {}, "would cancel its stop"),
        ("unknown", "gone", {}, "no open lot"),
        ("unknown", "filled", {}, "needs --price"),
        ("unknown", "filled", {"price": 10}, "over 50%"),
        ("unknown", "filled", {"price": 100, "filled": 100}, "cannot have filled 100"),
        ("on both", "filled", {"price": 100}, "Name one with --account"),
    ],
)
def test_a_resolve_that_cannot_be_meant_is_refused(script, signal_id, outcome, fields, complaint):
    script.filled("a", "known")
    for account, unknown in (("a", "unknown"), ("a", "on both"), ("b", "on both")):
        script.unknown(account, unknown)
    with pytest.raises(Refusal, match=complaint):
        check(script, signal_id, outcome, later_ms=60_000, **fields)


def test_names_are_checked_against_the_config(new_script):
    settings = new_script("Main").settings
    assert (account_named(settings, " main "), venue_named(settings, "PAPER")) == ("Main", "paper")
    with pytest.raises(Refusal, match="Did you mean Main"):
        account_named(settings, "mian")
    with pytest.raises(Refusal, match="No account in the config is named ''"):
        account_named(settings, "")


@pytest.mark.parametrize(
    "arguments", [["flatten"], ["halt", "--account", "a", "--account", "b"], ["resolve", "s", "--gone", "--filled"]]
)
def test_a_command_must_say_exactly_one_thing(tmp_path, arguments):
    (tmp_path / "onceward.toml").write_text(f'[kafka]\nbootstrap_servers = "127.0.0.1:{free_port()}"\n')
    command = [sys.executable, "-m", "onceward_services.cli", *arguments]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ran.returncode, "exactly one of" in ran.stderr) == (2, True)


def test_a_refusal_names_a_tradingview_id_and_never_what_may_be_a_pasted_secret(script):
    derived = "5d41402abc4b2a76b9719d911017c592"
    script.filled("a", derived)
    for outcome in ("not_placed", "gone"):
        with pytest.raises(Refusal, match=derived):
            check(script, derived, outcome)
    with pytest.raises(Refusal, match=r"remembers a signal with that id\.$"):
        check(script, derived[::-1], "gone")
