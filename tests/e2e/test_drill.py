"""`onceward drill`, as a user runs it."""

import json
import os
import subprocess
import sys

import pytest

SHORT = "--short-timers --json --accounts 8 --rate 20 --placements 1 --stops 0 --broker-restarts 0"


@pytest.fixture
def drill(tmp_path):
    (tmp_path / "onceward.toml").write_text("not even TOML")

    def drill(options):
        command = [sys.executable, "-m", "onceward_services.cli", "drill", *options.split()]
        env = os.environ | {"TMPDIR": str(tmp_path)}
        ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        print(ran.stderr)
        return ran

    return drill


def test_onceward_comes_out_clean_and_leaves_nothing_behind(drill, tmp_path):
    ran = drill(f"{SHORT} --signals 100 --kills 1")
    outcome = json.loads(ran.stdout)
    assert (ran.returncode, outcome["clean"], outcome["blows"]) == (0, True, {"SIGKILL": 1})
    assert outcome["verdict"]["venue"]["faulty"] > 0
    assert outcome["verdict"]["venue"]["by_hand"] > 0
    assert [path.name for path in tmp_path.iterdir()] == ["onceward.toml"]


def test_a_bot_that_retries_is_convicted(drill, tmp_path):
    ran = drill(f"{SHORT} --signals 60 --kills 0 --faulty-percent 30 --baseline")
    outcome = json.loads(ran.stdout)
    assert (ran.returncode, outcome["clean"]) == (1, False)
    doubled = outcome["verdict"]["breaches"]["doubled_entries"]
    assert doubled
    assert not outcome["verdict"]["breaches"]["crashes"]
    assert list(tmp_path.glob(f"onceward-drill-*/evidence/{doubled[0]['account']}.json"))


@pytest.mark.parametrize(("options", "cause"), [("--brokers 2", "1 or 3"), ("--signals 9000 --rate 1", "over an hour")])
def test_a_drill_that_cannot_be_run_is_refused(drill, options, cause):
    ran = drill(options)
    assert ran.returncode == 2
    assert cause in ran.stderr
