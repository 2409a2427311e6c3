"""`onceward demo`, as a user runs it, and its claims against a ledger that contradicts them."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit
from urllib.request import urlopen

from onceward_infra.ports import is_free
from onceward_services.tools.demo.claims import protected
from onceward_services.tools.demo.story import Exchange
from onceward_services.tools.local.collector import Collector


def test_the_demo_holds_keeps_running_and_leaves_nothing_behind(tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    home.mkdir()
    temporary.mkdir()
    (home / "onceward.toml").write_text("not even TOML")
    with Collector() as users_collector:
        env = os.environ | {"TMPDIR": str(temporary), "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": users_collector.url}
        command = [sys.executable, "-m", "onceward_services.cli", "demo", "--keep"]
        with subprocess.Popen(command, cwd=home, env=env, stdout=subprocess.PIPE, text=True) as demo:
            try:
                story = ""
                while "services' logs" not in story and (line := demo.stdout.readline()):
                    story += line
                print(story)
                assert re.search(r"All \d+ claims held", story)
                assert not users_collector.spans()
                with urlopen(re.search(r"The dashboard: (\S+)", story)[1]) as page:
                    assert b"<title>onceward" in page.read()
                send = shlex.split(re.search(r"^ +(.*onceward'? send .*)$", story, re.MULTILINE)[1])
                assert subprocess.run(send, cwd=home, env=env, check=False).returncode == 0
            finally:
                demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    for told in ("duplicate", "unknown", "protected", "not_placed (timeout)", "closed (unprotected)", "reconciler"):
        assert told in story
    assert is_free(urlsplit(re.search(r"http://\S+/paper/ledger", story)[0]).port)
    assert [path.name for path in (*home.iterdir(), *temporary.iterdir())] == ["onceward.toml"]


async def test_a_claim_fails_when_the_ledger_contradicts_it(rig, account):
    sent = await rig.client.publish(rig.signal(account))
    result = await sent.result(lambda result: result.target_status == "placed" and result.average_price)
    exchange = Exchange(sent.signal, sent.trace_id, time.time(), [(time.time(), result)])

    async def verdict():
        return [claim.held for claim in protected(exchange, await rig.paper.account(account), within_s=60)]

    assert await verdict() == [True, True, True]
    await rig.result(await rig.send(account, allow_repeat=True), status="protected")
    assert await verdict() == [False, False, False]
