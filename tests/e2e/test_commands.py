"""`send` and `up`, as a user runs them."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import closing
from decimal import Decimal
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from onceward_infra.ports import free_port, is_free
from onceward_schemas.message import to_json
from onceward_services.cli.broker import LOCAL_PORT
from onceward_services.cli.main import SERVICES
from onceward_services.paper.faults import Rule

ONCEWARD = [sys.executable, "-m", "onceward_services.cli"]
ENTRY = ["--symbol", "BTCUSDT", "--side", "long", "--amount", "0.05", "--stop-loss", "2%"]
ENV = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}


def send(config, *arguments, stdin=b""):
    """The exit status, the answers and standard error."""
    command = [*ONCEWARD, "send", "--config", config, "--json", *arguments]
    ran = subprocess.run(command, input=stdin, capture_output=True, env=ENV, check=False)
    return ran.returncode, [json.loads(line) for line in ran.stdout.splitlines()], ran.stderr.decode()


async def test_send_waits_through_a_lost_reply(rig, account):
    await rig.paper.inject(Rule(account=account, operation="entry", reply="drop"))
    status, answers, _ = send(rig.stack.config, "--account", account, *ENTRY, "--meta", '{"n": 1}', "--wait")
    assert (status, answers[0]["status"], answers[-1]["status"]) == (0, "unknown", "protected")
    assert answers[-1]["meta"] == {"n": 1}
    ledger = await rig.paper.account(account)
    assert [stop.quantity for stop in ledger.open_stops()] == [ledger.position("BTCUSDT")] == [Decimal("0.05")]


async def test_send_tells_a_repost_from_a_reused_id(rig, account):
    signal = rig.signal(account)
    await (await rig.client.publish(signal)).result(lambda result: result.target_status == "placed")
    status, answers, _ = send(rig.stack.config, "-", "--wait", stdin=to_json(signal))
    assert (status, [answer["status"] for answer in answers]) == (0, ["protected"])
    status, answers, _ = send(rig.stack.config, "-", "--wait", stdin=to_json(signal | {"amount": 1}))
    assert (status, [answer["reason"] for answer in answers]) == (1, ["id_reused"])
    assert len((await rig.paper.account(account)).entries()) == 1


@pytest.mark.account(groups=["send-test"])
@pytest.mark.account(groups=["send-test"], max_order_notional=200)
async def test_send_to_a_group_fails_if_any_account_does(rig, accounts):
    status, answers, _ = send(rig.stack.config, "--group", "send-test", *ENTRY, "--wait")
    assert status == 1
    assert {answer["account"]: answer["status"] for answer in answers} == {
        accounts[0]: "protected",
        accounts[1]: "denied",
    }


async def test_send_succeeds_on_a_close_that_is_done(rig, account):
    await rig.result(await rig.send(account), status="protected")
    status, answers, _ = send(rig.stack.config, "--account", account, "--action", "close", *ENTRY[:4], "--wait")
    assert (status, answers[-1]["status"]) == (0, "closed")
    assert (await rig.paper.account(account)).position("BTCUSDT") == 0


async def test_send_publishes_nothing_from_a_file_with_one_bad_line(rig, account):
    lines = [rig.signal(account, id="first-of-a-bad-file"), rig.signal("nobody")]
    status, _, error = send(rig.stack.config, "-", stdin=b"\n".join(map(to_json, lines)))
    assert (status, "Line 2 of standard input: No account" in error) == (2, True)
    assert not [record for record in await rig.records("signals") if b"first-of-a-bad-file" in record.value]


def write_config(folder, bootstrap_servers=None, account='venue = "paper"'):
    cluster = f'bootstrap_servers = "{bootstrap_servers}"' if bootstrap_servers else ""
    kafka = f'[kafka]\n{cluster}\ntopic_prefix = "u{secrets.token_hex(4)}"\npartitions = 2\n'
    (folder / "onceward.toml").write_text(f"{kafka}[http]\nport = 0\n[accounts.main]\n{account}\n")
    return folder / "onceward.toml"


def test_send_says_that_a_signal_still_stands_when_time_runs_out(broker, tmp_path):
    config = write_config(tmp_path, broker.address)
    status, _, error = send(config, "--account", "main", *ENTRY, "--wait", "--timeout", "0.1")
    assert (status, "may still be traded" in error) == (3, True)


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never held"
        time.sleep(0.05)
    return found


def processes():
    """The parent and the command of each that is alive."""
    listing = subprocess.run(["ps", "-Awwo", "pid=,ppid=,stat=,args="], capture_output=True, text=True, check=True)
    rows = (line.split(None, 3) for line in listing.stdout.splitlines())
    return {int(pid): (int(parent), command) for pid, parent, state, command in rows if state[0] != "Z"}


class Up:
    def __init__(self, config, stem, variables=None):
        self.out, self.err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self.out.open("w") as out, self.err.open("w") as err:
            command, env = [*ONCEWARD, "up", "--config", config], ENV | (variables or {})
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=env)

    def ready(self):
        until(lambda: "ready" in self.out.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.err.read_text()
        return self

    def children(self):
        """Process ids, by the name of the service or the server."""
        return {
            command.partition("onceward_services.cli ")[2].removeprefix("run ").partition(" ")[0]: pid
            for pid, (parent, command) in processes().items()
            if parent == self.process.pid
        }


@pytest.fixture
def up(tmp_path):
    started = []

    def start(config):
        started.append(Up(config, tmp_path / f"up-{len(started)}"))
        return started[-1]

    yield start
    for each in reversed(started):
        each.process.terminate()
        each.process.wait()
        print(each.out.read_text(), each.err.read_text()[-5000:])


def test_up_restarts_what_crashes_and_takes_its_children_along_when_killed(up, broker, tmp_path):
    config = write_config(tmp_path, broker.address)
    running = up(config).ready()
    before = running.children()
    assert before.keys() == {"paper", *SERVICES}
    os.kill(before["paper"], signal.SIGKILL)
    until(lambda: running.children().get("paper") not in (None, before["paper"]))
    assert send(config, "--account", "main", *ENTRY, "--wait")[0] == 0
    children = running.children().values()
    running.process.kill()
    until(lambda: not processes().keys() & children)
    assert running.out.read_text().count("ready") == 1


def test_up_serves_every_services_metrics_at_one_port_and_tells_which_is_frozen(up, broker, tmp_path):
    config, port = write_config(tmp_path, broker.address), free_port()
    config.write_text(config.read_text().replace("[http]\n", f"[http]\nmetrics_port = {port}\n"))
    running = up(config).ready()
    until(lambda: f"metrics are at http://127.0.0.1:{port}/metrics" in running.out.read_text())

    def get(path):
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def series():
        return [sample for family in text_string_to_metric_families(get("/metrics")[1]) for sample in family.samples]

    assert send(config, "--account", "main", *ENTRY, "--wait")[0] == 0
    until(lambda: get("/readyz")[0] == 200)
    scraped = series()
    assert {each.labels["service"] for each in scraped} == SERVICES.keys()
    # To Prometheus an empty label is no label, and it drops a series that comes twice.
    names = [(each.name, *sorted(pair for pair in each.labels.items() if pair[1])) for each in scraped]
    assert len(names) == len(set(names))
    assert ("onceward_results_total", ("service", "placement"), ("status", "protected"), ("venue", "paper")) in names
    assert ("onceward_fill_to_stop_seconds_count", ("service", "placement"), ("venue", "paper")) in names

    dedup = running.children()["dedup"]
    os.kill(dedup, signal.SIGSTOP)
    try:
        scraped, probe = series(), get("/readyz")
    finally:
        os.kill(dedup, signal.SIGCONT)
    assert [(each.name, each.value) for each in scraped if each.labels["service"] == "dedup"] == [("onceward_ready", 0)]
    assert probe == (503, "Not ready: dedup.\n")


def test_up_ends_with_the_message_of_a_child_that_refuses(up, broker, tmp_path):
    config = write_config(tmp_path, broker.address)
    (tmp_path / ".onceward/paper").mkdir(parents=True)
    (tmp_path / ".onceward/paper/paper-venue.jsonl").write_text("something else\n")
    refused = up(config)
    assert refused.process.wait(120) == 2
    assert "ready" not in refused.out.read_text()
    (line,) = refused.err.read_text().splitlines()
    assert line.startswith("onceward: The paper venue cannot start")


def test_a_second_up_shares_the_broker_and_the_venue_and_then_takes_them_over(up, tmp_path):
    if not is_free(LOCAL_PORT):
        pytest.skip(f"the local broker's port, {LOCAL_PORT}, is in use")
    config = write_config(tmp_path)
    first = up(config).ready()
    second = up(config).ready()
    assert first.children().keys() == {"broker", "paper", *SERVICES}
    assert second.children().keys() == SERVICES.keys() - {"gateway"}
    assert send(config, "--account", "main", *ENTRY, "--wait")[0] == 0

    first.process.send_signal(signal.SIGINT)
    assert first.process.wait(120) == 0
    until(lambda: second.children().keys() >= {"paper", "gateway"} and not is_free(LOCAL_PORT))
    status, answers, _ = send(config, "--account", "main", "--action", "close", *ENTRY[:4], "--wait")
    assert (status, answers[-1]["filled"]) == (0, "0.05")

    children = second.children()
    second.process.terminate()
    until(lambda: is_free(LOCAL_PORT))
    assert not processes().keys() & {children[name] for name in SERVICES}
    assert second.process.wait(120) == 0
