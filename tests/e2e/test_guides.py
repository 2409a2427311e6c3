"""The tutorial and the guides, typed in as they are written. Every venue that they name is the paper one."""

import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from onceward_infra.config import load_settings
from onceward_infra.ports import LOOPBACK, free_port, paper_port
from tests.e2e.test_commands import ENV, Up, until

DOCS = Path(__file__).parents[2] / "docs"
SECRETS = {"LIVE_KEY": "live", "LIVE_SECRET": "paper-live", "ALPHA_TOKEN": "a" * 16, "BETA_TOKEN": "b" * 16}
KEY_FILES = {"c15.key": "c15", "c15.secret": "paper-c15"}
PATIENT = 'onceward() { command onceward "$@" || [ "$1 $?" = "flatten 3" ]; }; '
"""On a busy machine `flatten` may still be closing when its wait ends."""


def blocks(page, *kinds):
    return re.findall(rf"```({'|'.join(kinds)})\n(.*?)```", (DOCS / page).read_text(), re.S)


class Reader:
    def __init__(self, folder, broker):
        self.folder, self.config, prefix, port = folder, folder / "onceward.toml", secrets.token_hex(4), free_port()
        self.ours = {"127.0.0.1:9092": broker.address, ":8080": f":{port}", "-t onceward.": f"-t {prefix}."}
        assert blocks("tutorial.md", "sh")[0][1] == "onceward init\nonceward up\n"
        self.type("onceward init")
        kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{prefix}"\npartitions = 2\n'
        self.config.write_text(self.config.read_text().replace("[kafka]\n", f"[http]\nport = {port}\n{kafka}"))
        (folder / "keys").mkdir()
        for name, text in KEY_FILES.items():
            (folder / "keys" / name).write_text(text)
        self.add_tables("guides/going-live.md", "guides/sending.md", "guides/customers.md")

    def add_tables(self, *pages):
        paper = f'base_url = "http://{LOOPBACK}:{paper_port(load_settings(self.config))}"'
        tables = "".join(text for page in pages for _, text in blocks(page, "toml"))
        tables = re.sub(r"^venue = .*$", rf"\g<0>\n{paper}", tables, flags=re.M)
        self.config.write_text(self.config.read_text() + tables)

    def type(self, script):
        for shown, ours in self.ours.items():
            script = script.replace(shown, ours)
        return self.run(["bash", "-euo", "pipefail", "-c", PATIENT + script])

    def run(self, command):
        env = ENV | SECRETS | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        ran = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, (command, ran.stdout, ran.stderr)
        return ran.stdout

    def follow(self, page, start=0, end=None):
        for kind, text in blocks(page, "sh", "python")[start:end]:
            self.type(text) if kind == "sh" else self.run([sys.executable, "-c", text])

    def outcome(self, signal_id):
        ran = self.type(f"onceward explain {signal_id} --json || true")
        result = ran and json.loads(ran)["result"]
        return result and (result["status"], result["reason"])


@pytest.fixture(scope="module")
def reader(broker, tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("guides"), broker)
    up = Up(reader.config, reader.folder / "up", SECRETS)
    try:
        up.ready()
        yield reader
    finally:
        up.process.terminate()
        up.process.wait()


def test_the_tutorial_ends_with_a_stop_out_and_the_other_guides_follow_on(reader):
    reader.follow("tutorial.md", start=1)
    until(lambda: reader.outcome("first") == ("closed", "stop_loss"))
    reader.type("onceward send --account main --symbol BTCUSDT --side long --action close")  # Ends the dedup window.

    reader.follow("guides/sending.md")
    for signal_id in ("k-1", "c-1"):
        until(lambda signal_id=signal_id: reader.outcome(signal_id) == ("protected", None))

    reader.follow("guides/operating.md")
    until(lambda: reader.outcome("k-1") == ("closed", "flatten"))


def test_going_live(reader):
    reader.follow("guides/going-live.md")
    until(lambda: reader.outcome("trial") == ("closed", "flatten"))


def test_a_customers_life(reader):
    """But for `abandon`, which is refused while the key works. test_contained.py has that."""
    *steps, abandon, dispute = (text for _, text in blocks("guides/customers.md", "sh"))
    entry = "--symbol SOLUSDT --side long --amount 1 --stop-loss 2%"
    reader.type(f"onceward send --id beta-8841 --account c15 {entry} --wait")
    for step in steps:
        reader.type(step)
    assert "still answers" in reader.type(f"! {abandon.strip()} 2>&1")
    until(lambda: "closed (flatten)" in reader.type(dispute))
