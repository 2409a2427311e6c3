"""The commands that need no broker, and the refusals that come before one is needed."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from onceward_infra.config import load_settings
from onceward_infra.ports import free_port
from onceward_infra.settings import Kafka
from onceward_schemas.parsing import READERS
from onceward_schemas.policy import Policy
from onceward_services.cli.main import COMMANDS, main

SIGNAL = {"created_at": 1_800_000_000, "account": "main", "symbol": "btcusdt", "side": "buy", "amount": "0.05"}
ENTRY = ["--account", "main", "--symbol", "BTCUSDT", "--side", "long"]
LIVE = '[accounts.live]\nvenue = "binanceusdm"\nbase_url = "http://127.0.0.1:{port}"\nmax_order_notional = 1\n'


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def onceward(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["onceward", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return Ran(exit.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def config(onceward):
    """Nothing listens at its broker's address."""
    path = Path("onceward.toml")
    path.write_text(f'[kafka]\nbootstrap_servers = "127.0.0.1:{free_port()}"\n[accounts.main]\nvenue = "paper"\n')
    return path


def write(name, *signals):
    Path(name).write_text("".join(json.dumps(signal) + "\n" for signal in signals))
    return name


def assert_refused(ran, cause):
    assert (ran.status, ran.out) == (2, "")
    assert len(ran.err.splitlines()) == 1
    assert cause in ran.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_takes_a_config_and_is_documented(onceward, command):
    ran = onceward(command, "--help")
    assert ran.status == 0
    assert "-config" in ran.out
    assert f"`{command}" in (Path(__file__).parents[3] / "docs/reference/commands.md").read_text()


def test_send_has_an_option_for_every_field(onceward):
    text = onceward("send", "--help").out
    assert [field for field in READERS if field.replace("_", "-") not in re.sub(r"\x1b\[[\d;]*m", "", text)] == []


@pytest.mark.parametrize("arguments", [["--help"], ["send", "--help"], ["validate", "--help"]])
def test_quick_commands_do_not_import_the_slow_libraries(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "onceward_services.cli", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert not re.findall(r"\| +(ccxt|faust|aiohttp)$", imports, re.MULTILINE)


def test_init_writes_a_paper_account_and_never_overwrites(onceward):
    assert onceward("init").status == 0
    assert load_settings(Path("onceward.toml")).accounts["main"].venue == "paper"
    Path("onceward.toml").write_text("# mine")
    assert_refused(onceward("init"), "onceward.toml exists")
    assert Path("onceward.toml").read_text() == "# mine"


def test_the_starter_config_shows_real_keys_and_the_true_defaults(onceward):
    onceward("init", "--config", "new folder/a.toml")
    path = Path("new folder/a.toml")
    path.write_text(re.sub(r"^# (\w+ = |\[)", r"\1", path.read_text(), flags=re.MULTILINE))
    settings = load_settings(path)
    examples = dict.fromkeys(["default_stop_loss", "max_position_notional"])
    assert settings.policy.model_copy(update=examples) == Policy()
    assert settings.kafka.model_copy(update={"bootstrap_servers": None}) == Kafka()
    assert list(settings.accounts) == ["main", "live"]


def test_validate_judges_each_line_and_needs_no_config(onceward):
    file = write("s.jsonl", SIGNAL | {"id": "a"}, SIGNAL | {"stoploss": 1}, SIGNAL | {"id": "a", "amount": 1})
    ran = onceward("validate", file, "--json")
    good, misspelt, reused = map(json.loads, ran.out.splitlines())
    assert ran.status == 1
    assert (good["signal"]["side"], good["signal"]["symbol"]) == ("long", "BTCUSDT")
    assert (misspelt["line"], misspelt["reason"], reused["reason"]) == (2, "unknown_field", "id_reused")


def test_validate_checks_accounts_when_there_is_a_config(onceward, config):
    assert "unknown_account" in onceward("validate", write("s.json", SIGNAL | {"account": "mian"})).out


def test_a_senders_text_stays_text(onceward):
    ran = onceward("validate", write("s.json", SIGNAL | {"id": "[/red]\x1b[2J\nx"}))
    assert ran.status == 0
    assert ran.out.startswith(r"line 1: [/red]\x1b[2J\nx: open long BTCUSDT")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["launch"], "No such command"),
        (["send", "--amont", "1"], "--amount"),
        (["send"], "either a FILE"),
        (["send", "s.json", "--amount", "1"], "either a FILE"),
        (["send", *ENTRY, "--amount", "0,05"], "comma"),
        (["send", *ENTRY, "--amount", "1", "--amount", "2"], "--amount is given twice"),
        (["send", *ENTRY, "--amount", "1", "--meta", "{"], "--meta: Not JSON"),
        (["send", *ENTRY, "--amount", "1", "--timeout", "0"], "--timeout"),
        (["send", *ENTRY[2:], "--group", "nobody", "--amount", "1"], "in group 'nobody'"),
        (["validate", "missing.json"], "missing.json: No such file"),
        (["validate", "."], "Is a directory"),
        (["run", "everything"], "dedup, placement"),
        (["up", "--config", "missing.toml"], "no config at missing.toml"),
        (["broker", "--port", "70000"], "--port"),
    ],
)
def test_a_users_error_is_one_line(onceward, config, arguments, cause):
    assert_refused(onceward(*arguments), cause)


def test_an_empty_or_huge_file_is_refused(onceward):
    assert_refused(onceward("validate", write("empty.json")), "no signal in empty.json")
    Path("huge.json").write_bytes(b" " * (16 * 2**20 + 1))
    assert_refused(onceward("validate", "huge.json"), "16 MiB")


def test_up_starts_nothing_if_no_account_has_its_key(onceward, config):
    keys = 'api_key_env = "ONCEWARD_TEST_UNSET"\nsecret_env = "ONCEWARD_TEST_UNSET"\n'
    config.write_text(config.read_text().partition("[accounts.")[0] + LIVE.format(port=free_port()) + keys)
    assert_refused(onceward("up"), "ONCEWARD_TEST_UNSET")


def test_a_port_in_use_is_refused(onceward, config):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert_refused(onceward("paper", "--port", port), f"Port {port} is in use")
        Path(".onceward/paper").mkdir(parents=True)
        Path(".onceward/paper/port").write_text(port)
        assert_refused(onceward("up"), f"Something else listens on port {port}")
