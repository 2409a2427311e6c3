"""A saved run holds no secret, and replays through the real adapters. Every file in saved/ is a fixture."""

import asyncio
import base64
import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qsl, quote
from zlib import crc32

import pytest
from yarl import URL

from onceward_infra.errors import Refusal
from onceward_services.paper.faults import Canned
from onceward_services.paper.messages import Response
from tests.services.operations.certify.bench import NOWHERE, Bench
from tests.services.operations.certify.replay import Replies, faults_in, replay
from tests.simulation.venues import VENUES

SAVED = sorted((Path(__file__).parent / "saved").glob("*.jsonl"))
FIRST = Path(__file__).parent / "saved/paper-binanceusdm.jsonl"
each_venue = pytest.mark.parametrize("venue", VENUES)


def saved(bench):
    return bench.certification.recording.encode(bench.run())


def edited(content, edit):
    heading, *calls = map(json.loads, content.splitlines())
    for call in calls:
        edit(call)
    return "\n".join(map(json.dumps, (heading, *calls))).encode()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.name)
def test_the_adapters_read_each_saved_run(path):
    assert faults_in(path.read_bytes()) == []


@each_venue
def test_a_run_with_faults_replays_to_the_same_results(venue):
    bench = Bench(venue)
    bench.rule("entry", reply="drop")
    bench.rule("close", reply="never")
    bench.rule("look_up", reply=Canned.page(502), times=3)
    content = saved(bench)
    assert faults_in(content) == []
    assert {each.call["call"] for each in replay(content)} >= {"catalogue", "place", "cancel", "look_up", "fills"}
    assert b"BNB" not in content.splitlines()[2], "The list of markets is cut down to the one that was traded."


def test_a_reply_that_the_adapter_cannot_read_or_reads_otherwise_is_a_fault():
    content = FIRST.read_bytes()
    assert any("ReadFailed" in fault for fault in faults_in(content.replace(b'"FILLED"', b'"DONE"')))
    assert any("fills" in fault for fault in faults_in(content.replace(b'"commission":', b'"renamed":')))


def test_replay_survives_other_parameters_another_order_and_a_request_that_is_no_longer_made():
    def as_an_older_adapter_asked(call):
        for exchange in call["exchanges"]:
            exchange["params"] = {"since_dropped": "1", **dict([*exchange["params"].items()][1:])}
        if call["exchanges"]:
            call["exchanges"].reverse()
            call["exchanges"].append({"method": "GET", "path": "/gone", "params": {}, "status": 200, "body": {}})

    assert faults_in(edited(FIRST.read_bytes(), as_an_older_adapter_asked)) == []


def made_up(name, length):
    return re.sub(r"\W", "", base64.b64encode(hashlib.sha512(name.encode()).digest()).decode())[:length]


HEX = hashlib.sha256(b"certify").hexdigest()
KEYS = {
    "binanceusdm": (made_up("usdm key", 64), made_up("usdm secret", 64)),
    "binance": (made_up("spot key", 64), made_up("spot secret", 64)),
    "bybit": (made_up("bybit key", 18), made_up("bybit secret", 36)),
    "okx": ("-".join((HEX[:8], HEX[8:12], HEX[12:16], HEX[16:20], HEX[20:32])), HEX[32:].upper()),
    "oanda": (f"{HEX[:32]}-{HEX[32:]}", ""),
}
"""Of each venue's shape."""
PASSPHRASE = "Tr0ub&d/r9!"
ACCOUNT_ID, ADDRESS, GATEWAY = "101-004-7654321-001", "203.0.113.77", "/through/s3cr3t-path"
IDS = {
    "uid": 354937868,
    "userID": 7654321,
    "createdByUserID": 7654321,
    "parentUid": "100406395",
    "mainUid": "44705892343619584",
    "accountAlias": "SgsRuXoCfW",
    "alias": "Anns-savings",
    "label": "anns-laptop",
    "ip": ADDRESS,
    "ips": [ADDRESS],
    "inviterID": 9911223,
    "mt4AccountID": 5566778,
    "subAcct": "annsub01",
}
"""The fields in which the venues' replies name an account, whether or not the paper venue's do."""


@each_venue
def test_no_key_signature_or_id_is_saved(venue, monkeypatch):
    key, secret = KEYS[venue]
    bench, hidden, quoted = (
        Bench(venue, url=NOWHERE + GATEWAY),
        {key, secret, PASSPHRASE, ACCOUNT_ID, ADDRESS, GATEWAY},
        [],
    )
    hidden |= {str(each) for each in IDS.values() if not isinstance(each, list)} | {str(crc32(key.encode()))}
    bench.engine.set_account(key, kind=bench.profile.kind, secret=secret or f"paper-{key}")
    for source, value in (("api_key", key), ("secret", secret), ("passphrase", PASSPHRASE)):
        monkeypatch.setenv(f"PAPER_{source}_ann", value)
    if venue == "oanda":
        settings = bench.certification.settings
        account = settings.accounts["ann"].model_copy(update={"account_id": ACCOUNT_ID})
        bench.certification.settings = settings.model_copy(update={"accounts": {"ann": account}})
    serve, connect = bench.paper.serve, bench.streams.connect

    async def indiscreet(request):
        headers = {name: f"paper-{key}" if value == PASSPHRASE else value for name, value in request.headers.items()}
        reply = await serve(replace(request, path=request.path.removeprefix(GATEWAY), headers=headers))
        signed = [*request.headers.items(), *parse_qsl(request.query), *parse_qsl(request.body)]
        hidden.update(value for name, value in signed if re.search("sign|key|passphrase|authorization", name, re.I))
        hidden.update(re.findall(r'"listenKey": ?"(\w+)"', reply.body))
        if request.method == "GET" and bench.told[-1:] == ["Trying stop."] and len(quoted) < 4:
            echo = f"request ip: {ADDRESS}, origin_string[17{key}5000] {request.query} {dict(request.headers)}"
            echo += f" user 7654321 of {ACCOUNT_ID} sent {secret} and {quote(PASSPHRASE, safe='') * (venue == 'okx')}"
            quoted.append(echo)
            return Response(500, json.dumps({"data": [{"sMsg": echo}]}) if len(quoted) % 2 else f"<p>{echo}</p>")
        body = json.loads(reply.body)
        body = body | {"about": IDS} if isinstance(body, dict) else body
        return Response(reply.status, json.dumps(body), reply.headers | {"Set-Cookie": key, "X-Account": ACCOUNT_ID})

    bench.paper.serve = indiscreet
    bench.streams.connect = lambda request: connect(replace(request, path=request.path.removeprefix(GATEWAY)))
    bench.at_trial["stream"] = lambda: bench.process.call_later(1, bench.certification.stop.set)
    content = saved(bench)
    assert len(quoted) == 4 and b"origin_string" in content
    assert bench.beliefs("failed") == set() and "look_up" in bench.beliefs("held")
    assert venue != "binanceusdm" or b"listenKey" in content
    text = content.decode()
    assert [each for each in hidden if each and (each in text or quote(each, safe="") in text)] == []
    assert faults_in(content) == []


async def test_a_signature_of_any_shape_is_removed_where_an_error_quotes_its_header():
    bench, signature = Bench("bybit"), base64.b64encode(hashlib.shake_128(b"RSA").digest(256)).decode()
    await asyncio.to_thread(bench.run)
    exchange = {"method": "GET", "path": "/v5/x", "params": {}, "status": 401, "body": {"retMsg": f"Bad {signature}"}}
    call, recording = {"at": 0, "exchanges": [exchange]}, bench.certification.recording
    async with recording.tap(Replies([call], call)).get(URL(f"{NOWHERE}/v5/x"), headers={"X-BAPI-SIGN": signature}):
        pass
    assert b'"retMsg":"Bad [redacted]"' in recording.encode(None)


def test_a_run_that_is_refused_for_a_reply_is_saved_too():
    bench = Bench("bybit")
    bench.rule("positions", reply=Canned(status=200, body='{"retCode":0,"result":{"list":[{}]}}'), times=None)
    with pytest.raises(Refusal, match="could not be read"):
        bench.run()
    [fault] = faults_in(bench.certification.recording.encode(None))
    assert "positions" in fault
