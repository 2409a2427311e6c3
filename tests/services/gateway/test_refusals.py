"""A gateway that cannot reach Kafka: what it refuses by itself, and that openapi.yaml says so."""

import asyncio
import json
from importlib.metadata import version
from pathlib import Path

import aiohttp
import jsonschema
import pytest
import yaml

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.ports import free_port
from onceward_services.gateway.ingress import Ingress
from onceward_services.gateway.presence import find_gateway
from onceward_services.gateway.service import run_gateway

SCHEMAS = Path(__file__).parents[3] / "schemas"
API = yaml.safe_load((SCHEMAS / "openapi.yaml").read_text())
SIGNAL, ALERT = (
    path["post"]["requestBody"]["content"]["application/json"]["example"]
    for path in API["paths"].values()
    if "post" in path
)
TOKEN, OTHER_TOKEN = ALERT["token"], "the-token-of-the-other"
CONFIG = """
[accounts.main]
venue = "paper"
groups = ["ours", "all"]
[accounts.theirs]
venue = "paper"
groups = ["all"]
[sources.tv]
token_env = "TV_TOKEN"
accounts = ["Main"]
[sources.other]
token_file = "token"
accounts = ["theirs"]
"""


@pytest.fixture
def configure(tmp_path, monkeypatch):
    def configure(text=CONFIG, port=0):
        kafka = f'[kafka]\nbootstrap_servers = "127.0.0.1:{free_port()}"\n[http]\nport = {port}\n'
        (tmp_path / "onceward.toml").write_text(kafka + text)
        return load_settings(tmp_path / "onceward.toml")

    monkeypatch.setenv("TV_TOKEN", TOKEN)
    (tmp_path / "token").write_text(OTHER_TOKEN + "\r\n")
    return configure


@pytest.fixture
async def address(configure, caplog):
    settings, stop = configure(), asyncio.Event()
    running = asyncio.create_task(run_gateway(settings, print, stop))
    while not (found := await asyncio.to_thread(find_gateway, settings)):
        assert not running.done(), running.result()
    yield found
    stop.set()
    await running
    assert TOKEN not in str([vars(record) for record in caplog.get_records("call")])


async def post(address, path, body, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"} if token and path == "/signals" else {}
    data = json.dumps(body) if isinstance(body, dict) else body
    async with aiohttp.request("POST", address + path, data=data, headers=headers) as response:
        answer = await response.json()
    described = API["paths"]["/signals" if path == "/signals" else "/tradingview/{source}"]["post"]["responses"]
    schema = described[str(response.status)]["content"]["application/json"]["schema"]
    jsonschema.validate(answer, schema | {"components": API["components"]})
    return response.status, answer["detail"]


def nested(fields, depth):
    return json.dumps(fields)[:-1] + ', "meta": ' + '{"":' * depth + "1" + "}" * depth + "}"


@pytest.mark.parametrize(("path", "valid"), [("/signals", SIGNAL), ("/tradingview/tv", ALERT)])
async def test_each_refusal_names_its_cause(address, path, valid):
    for body, status, cause in [
        (valid, 503, "Send the same again"),
        (valid | {"account": None, "group": "ours"}, 503, "Send the same again"),
        (valid | {"account": "theirs"}, 403, "may not trade account 'theirs'"),
        (valid | {"account": "nobody"}, 403, "may not trade account 'nobody'"),
        (valid | {"account": None, "group": "all"}, 503, "Send the same again"),
        (valid | {"account": None, "group": "nobody's"}, 403, "any account of group"),
        (valid | {"stop_loss": "0,05"}, 422, "has a comma"),
        (valid | {"created_at": None}, 422, "created_at is missing"),
        (valid | {"meta": {"auth": TOKEN}}, 422, "holds the token"),
        (valid | {"symbol": TOKEN.upper()}, 422, "holds the token"),
        (valid | {"meta": {"pad": "x" * 70_000}}, 413, "64 KiB"),
        (json.dumps(valid)[:-1] + ', "account": "theirs"}', 422, "given twice"),
        *((nested(valid, depth), 422, "deep") for depth in (20, 900, 1400, 12_000)),
        ("BTCUSDT crossed 60000", 400, "Not JSON"),
        ("", 400, "empty"),
    ]:
        answer = await post(address, path, body)
        assert (answer[0], cause in answer[1]) == (status, True), answer


async def test_a_token_opens_only_its_own_source(address):
    for token in (None, "wrong", TOKEN[:-1], TOKEN + "x", "é"):
        assert (await post(address, "/signals", SIGNAL, token))[0] == 401
    for token in (None, "", OTHER_TOKEN, [TOKEN], 1, "\ud800"):
        assert (await post(address, "/tradingview/tv", ALERT | {"token": token}))[0] == 401
    assert (await post(address, "/tradingview/unknown", ALERT))[0] == 401
    assert (await post(address, "/signals", SIGNAL, OTHER_TOKEN))[0] == 403


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("Content-Length: 1000000000\r\n\r\n", b"413"),
        ("Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + " " * 70_000, b"413"),
        (f"Authorization Bearer {TOKEN}\r\n\r\n", b"400"),
    ],
    ids=["declared", "chunked", "malformed"],
)
async def test_a_request_is_refused_before_its_end(address, rest, status):
    reader, writer = await asyncio.open_connection(*address.removeprefix("http://").split(":"))
    writer.write(f"POST /tradingview/tv HTTP/1.1\r\nHost: gateway\r\n{rest}".encode())
    assert (await reader.readline()).split()[1] == status
    writer.close()


async def test_another_clusters_gateway_is_not_taken_for_ours(address, configure):
    theirs = configure(port=address.rpartition(":")[2])
    assert await asyncio.to_thread(find_gateway, theirs) is None
    with pytest.raises(Refusal, match="Address already in use"):
        await run_gateway(theirs, print, asyncio.Event())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('token_file = "token"', 'token_env = "TV_TOKEN"', "the same token"),
        ('token_file = "token"', 'token_env = "SHORT_TOKEN"', "under 16 characters"),
        ('token_file = "token"', 'token = "x"', "Use token_env or token_file"),
        ('token_file = "token"', "", "token_env or token_file is required"),
        ('accounts = ["theirs"]', "", "sources.other.accounts is required"),
        ('["theirs"]', '["all"]', "'all', which is not an account"),
    ],
)
def test_a_bad_source_stops_the_start(configure, monkeypatch, old, new, cause):
    monkeypatch.setenv("SHORT_TOKEN", "secret")
    with pytest.raises(Refusal, match=cause):
        Ingress(configure(CONFIG.replace(old, new)))


def test_openapi_has_every_route_and_valid_examples(configure):
    described = {(method.upper(), path) for path, methods in API["paths"].items() for method in methods}
    assert described == {(route.method, route.path.replace(":.+", "")) for route in Ingress(configure()).routes(None)}
    assert API["info"]["version"] == version("onceward")
    jsonschema.validate(SIGNAL, json.loads((SCHEMAS / "json/signal.json").read_text()))
    jsonschema.validate(ALERT, API["components"]["schemas"]["Alert"])
