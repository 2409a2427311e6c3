"""One stack with known secrets is put through failures. The tests then search all that it gave out."""

import asyncio
import json
import re
import threading
from contextlib import AsyncExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.topic_settings import CHANGELOG
from onceward_infra.log import Outgoing
from onceward_infra.ports import LOOPBACK, free_port
from onceward_schemas.topics import Topic
from onceward_services.gateway.presence import find_gateway
from onceward_services.paper.faults import Ban, Canned, Rule
from onceward_services.tools.local.stack import PIPELINE, Stack
from tests.e2e.conftest import connect, start
from tests.e2e.scenario import together
from tests.services.operations.paging.chat import chat_server

INFRA = Path(__file__).parents[2] / "infra"
SERVICES = (*PIPELINE, "gateway")
ACCOUNTS = ("acct-silent", "acct-junk", "acct-echo", "acct-locked")
KEYS = {name: f"KeyCanary{number}Zq7vLw2xT9pRf4" for number, name in enumerate(ACCOUNTS)}
SECRET, WRONG_SECRET = "SecretCanary8Hd3mN6bYc1Js5", "SecretCanary0Wrong2Gu7Ek4"
SOURCE_TOKEN, DASHBOARD_TOKEN, HOOK = "SourceCanary5Vb8nQ1zXa6", "BoardCanary3Kt9wD2yLm7", "HookCanary4Pe6sF0hUo8"
SIGNATURE = re.compile("[0-9a-f]{64}")  # Nothing of ours has the shape of an HMAC-SHA256.
POLICY = {"request_timeout_s": 2, "protect_within_s": 50, "max_signal_age_s": 300}


class Exported(BaseHTTPRequestHandler):
    """Keeps what OTLP sends as it came. Protobuf leaves text readable."""

    def do_POST(self):
        self.server.bodies.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class WatchedStack(Stack):
    def __init__(self, folder, broker, otlp_url, webhook_url):
        tables = {
            name: {"venue": "binanceusdm", "api_key_env": f"KEY{n}", "secret_env": "WRONG" if n == 3 else "SECRET"}
            for n, name in enumerate(ACCOUNTS)
        }
        super().__init__(folder, broker.address, tables, policy=POLICY)
        self.variables = {f"KEY{n}": key for n, key in enumerate(KEYS.values())} | {
            "SECRET": SECRET,
            "WRONG": WRONG_SECRET,
            "SOURCE": SOURCE_TOKEN,
            "BOARD": DASHBOARD_TOKEN,
            "WEBHOOK": webhook_url,
            "OTEL_EXPORTER_OTLP_ENDPOINT": otlp_url,
            "ONCEWARD_LOG_LEVEL": "debug",
            "OTEL_METRIC_EXPORT_INTERVAL": "2000",
        }
        http = f'[http]\ntoken_env = "BOARD"\nmetrics_port = {free_port()}\n'
        more = f'[alerts]\nwebhook_url_env = "WEBHOOK"\n[sources.desk]\ntoken_env = "SOURCE"\naccounts = {[*ACCOUNTS]}'
        self.config.write_text(self.config.read_text().replace("[http]\n", http) + more)

    @property
    def env(self):
        return super().env | self.variables

    def monitor_of(self, service):
        [child] = self.running(service)
        port = re.search(r'"Serving metrics and health".*"port":(\d+)', child.log.read_text())[1]
        return f"http://{LOOPBACK}:{port}"


async def break_things(rig, chat):
    silent, junk, echo, locked = ACCOUNTS
    quoted = f"Bad signature {'5e' * 32} for the key {KEYS[echo]}."
    faults = {silent: {"reply": "never"}, junk: {"reply": "malformed"}}
    faults[echo] = {"executes": False, "reply": Canned.error(400, -1022, quoted)}
    for name, fault in faults.items():
        await rig.paper.set_account(KEYS[name], secret=SECRET)
        await rig.paper.inject(Rule(account=KEYS[name], operation="entry", **fault))
    await rig.paper.inject(Rule(account=KEYS[junk], operation="look_up", reply=Canned.page()))
    ids = {name: await rig.send(name) for name in ACCOUNTS}
    await together({name: rig.result(ids[name], status="protected") for name in (silent, junk)})
    await rig.result(ids[echo], lambda result: "Bad signature" in (result.detail or ""))
    bad = [rig.signal(locked, token=SOURCE_TOKEN), rig.signal(locked, side=SOURCE_TOKEN)]
    await rig.log.append(Topic.SIGNALS, 0, [Outgoing(json.dumps(signal, default=str).encode()) for signal in bad])

    async def has_told_of_the_wrong_key():
        return any(b"-1022" in record.value for record in await rig.records(Topic.CORRECTIONS))

    await rig.until(has_told_of_the_wrong_key)
    await rig.paper.inject(Ban(status=418, seconds=600))
    await chat.hears("told us to stop sending")
    return ids


async def use_the_gateway(rig, session, ids):
    address, pages = await asyncio.to_thread(find_gateway, rig.stack.settings), {}
    signal = json.dumps(rig.signal(ACCOUNTS[0], meta={"note": SOURCE_TOKEN}), default=str)
    for path, token in (("signals", SOURCE_TOKEN), ("signals", DASHBOARD_TOKEN), ("tradingview/desk", SOURCE_TOKEN)):
        async with session.post(f"{address}/{path}?token={token}", data=signal, headers=bearer(token)) as reply:
            assert 400 <= reply.status < 500
            pages[f"refusal {len(pages)}"] = await reply.text()

    async def show(path, text):
        async with session.get(address + path, headers=bearer(DASHBOARD_TOKEN)) as reply:
            pages[path] = await reply.text()
            return reply.status == 200 and text in pages[path]

    for path, text in pages_of(ids).items():
        await rig.until(lambda path=path, text=text: show(path, text))
    return {f"page {path}": page for path, page in pages.items()}


def pages_of(ids):
    """Each with a text that shows it to be up to date."""
    lists = {f"/api/{view}": "" for view in ("accounts", "positions", "signals", "outages", "instances", "commands")}
    signals = {f"/api/signal?id={signal_id}&account={name}": signal_id for name, signal_id in ids.items()}
    return {"/api/overview": "banned until", "/api/dead-letters": "bad_value", **signals, **lists, "/": "onceward"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def scrape(rig, session):
    found = {}

    async def shows_the_ban():
        for service in SERVICES:
            for path in ("metrics", "healthz", "readyz"):
                async with session.get(f"{rig.stack.monitor_of(service)}/{path}") as reply:
                    found[f"{path} {service}"] = await reply.text()
        return value(found, "placement", "onceward_ban_remaining_seconds", scope="address") and all(
            "onceward_lag_seconds" in found[f"metrics {service}"] for service in PIPELINE
        )

    await rig.until(shows_the_ban)
    return found


async def read_topics(rig):
    found = {}
    for topic in Topic:
        records = await rig.records(topic)
        # The two bad signals are the sender's own records.
        ours = [r for r in records if topic is not Topic.SIGNALS or r.traceparent]
        found[f"topic {topic}"] = "\n".join(f"{r.traceparent} {r.value.decode()}" for r in ours)
    changelog = topic_name(rig.stack.settings, CHANGELOG)
    command = ["kcat", "-C", "-e", "-b", rig.stack.settings.kafka.bootstrap_servers, "-t", changelog, "-K", " "]
    kcat = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    return found | {"topic changelog": (await kcat.communicate())[0].decode()}


async def run(folder, broker, otlp):
    async with AsyncExitStack() as exits:
        chat = await exits.enter_async_context(chat_server(HOOK, refusals=1))
        stack = exits.enter_context(WatchedStack(folder, broker, f"http://{LOOPBACK}:{otlp.server_port}", chat.url))
        await start(stack, SERVICES)
        rig, session = await connect(stack, exits), await exits.enter_async_context(aiohttp.ClientSession())
        ids = await break_things(rig, chat)
        given_out = await use_the_gateway(rig, session, ids) | await scrape(rig, session)
        await stack.stop(*SERVICES)
        given_out |= await read_topics(rig) | {"webhook": "\n".join(chat.said)}
        given_out |= {f"log {name}": (folder / "logs" / f"{name}-1.log").read_text() for name in SERVICES}
        for path in ("/v1/traces", "/v1/metrics"):
            given_out[path] = b"".join(body for at, body in otlp.bodies if at == path).decode("latin-1")
        return given_out, ids


@pytest.fixture(scope="module")
def played(broker, tmp_path_factory):
    with ThreadingHTTPServer((LOOPBACK, 0), Exported) as otlp:
        otlp.bodies = []
        threading.Thread(target=otlp.serve_forever, daemon=True).start()
        yield asyncio.run(run(tmp_path_factory.mktemp("watched"), broker, otlp))
        otlp.shutdown()


def samples(given_out, service):
    families = text_string_to_metric_families(given_out[f"metrics {service}"])
    return [sample for family in families for sample in family.samples]


def value(given_out, service, name, **labels):
    return sum(s.value for s in samples(given_out, service) if s.name == name and labels.items() <= s.labels.items())


def test_no_secret_and_no_signature_is_given_out(played):
    given_out, ids = played
    secrets = {*KEYS.values(), SECRET, WRONG_SECRET, SOURCE_TOKEN, DASHBOARD_TOKEN, HOOK, "signature="}
    texts = {where: text.casefold() for where, text in given_out.items()}
    assert [(where, each) for where, text in texts.items() for each in secrets if each.casefold() in text] == []
    assert [where for where, text in texts.items() if SIGNATURE.search(text)] == []
    # The search had something to look through.
    assert all(ids["acct-junk"] in given_out[where] for where in ("/v1/traces", "topic events", "log placement"))
    assert given_out["topic dead-letters"].count('"payload"') == 2
    assert "-1022" in given_out["topic corrections"]
    assert "HTTP 500" in given_out["log reconciler"] + given_out["log gateway"]


def test_every_metric_that_the_rules_the_dashboard_and_the_docs_name_is_in_a_scrape(played):
    scraped = {sample.name for service in SERVICES for sample in samples(played[0], service)}
    rules = yaml.safe_load((INFRA / "onceward_infra/prometheus/rules.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((INFRA / "onceward_infra/grafana/onceward.json").read_text())["panels"]
    queries = [each["expr"] for each in rules + [target for panel in panels for target in panel.get("targets", ())]]
    named = {name for query in queries for name in re.findall(r"onceward_\w+", query)}
    assert len(named) > 15
    assert named <= scraped
    documented = set(re.findall(r"onceward_\w+", (INFRA.parent / "docs/guides/monitoring.md").read_text()))
    assert documented == {re.sub("_(bucket|count|sum)$", "", name) for name in scraped if name.startswith("onceward")}
    assert "onceward.fill_to_stop" in played[0]["/v1/metrics"]


def test_the_metrics_tell_what_happened_and_name_nobody(played):
    given_out, ids = played
    assert value(given_out, "placement", "onceward_results_total", status="protected") == 2
    assert value(given_out, "placement", "onceward_fill_to_stop_seconds_count") == 2
    assert value(given_out, "placement", "onceward_signal_to_venue_seconds_count") == 3
    assert value(given_out, "placement", "onceward_accounts") == len(ACCOUNTS)
    assert value(given_out, "placement", "onceward_unverified_account_age_seconds") > 0
    assert value(given_out, "dedup", "onceward_dead_letters_total") == 2
    metrics = "".join(given_out[f"metrics {service}"] for service in SERVICES) + given_out["/v1/metrics"]
    assert not [name for name in (*ACCOUNTS, *ids.values()) if name in metrics]


def test_a_ban_and_a_bad_key_fail_no_probe_and_the_ban_is_one_page(played):
    assert {played[0][f"{probe} {service}"] for probe in ("healthz", "readyz") for service in SERVICES} == {"ok\n"}
    assert played[0]["webhook"].count("FIRING: The venue has told us to stop sending on binanceusdm") == 1
