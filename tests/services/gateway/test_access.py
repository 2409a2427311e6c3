"""Who reaches the dashboard. Its read model is not running here, so a request that is let through gets 503."""

import base64
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from onceward_infra.errors import Refusal
from onceward_infra.settings import Http, Settings, Source
from onceward_services.gateway.access import Guard
from onceward_services.gateway.dashboard import dashboard_routes
from onceward_services.gateway.model.commands import command_from
from onceward_services.gateway.refusals import Refusals
from onceward_services.gateway.relay import Relay

TOKEN = "the-token-of-the-dashboard"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
BASIC = {"Authorization": "Basic " + base64.b64encode(f"anyone:{TOKEN}".encode()).decode()}
LET_THROUGH = 503


@pytest.fixture
async def dashboard(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    async with AsyncExitStack() as exits:

        async def start(version=aiohttp.HttpVersion11, **http):
            settings, app = Settings(http=Http(**http)), web.Application()
            relay = await exits.enter_async_context(Relay(settings, tmp_path))
            app.add_routes(dashboard_routes(Guard(settings), relay, Refusals()))
            return await exits.enter_async_context(TestClient(TestServer(app), version=version))

        yield start


async def change(client, headers):
    return (await client.post("/api/commands", json={}, headers=headers)).status


async def test_without_a_token_only_this_machines_own_page_changes_anything(dashboard):
    client = await dashboard()
    page, own = await client.get("/"), f"http://127.0.0.1:{client.port}"
    assert (page.status, "default-src 'none'" in page.headers["Content-Security-Policy"]) == (200, True)
    assert await change(client, {"Origin": own}) == LET_THROUGH
    for origin in ("http://other.example", "http://127.0.0.1:1", f"{own}.other.example", "null"):
        assert await change(client, {"Origin": origin}) == 403
    assert await change(client, {"Origin": own, "Sec-Fetch-Site": "same-site"}) == 403
    assert await change(client, {}) == 403


async def test_without_a_token_other_names_and_proxies_are_refused(dashboard):
    client = await dashboard()
    for host in ("localhost:8080", "[::1]:8080"):
        assert (await client.get("/", headers={"Host": host})).status == 200
    for host in ("other.example", "127.0.0.1.other.example", "["):
        assert (await client.get("/api/overview", headers={"Host": host})).status == 403
        assert await change(client, {"Host": host, "Origin": f"http://{host}"}) == 403
    assert (await client.get("/", headers={"X-Forwarded-For": "192.0.2.1"})).status == 403
    assert (await (await dashboard(aiohttp.HttpVersion10)).get("/")).status == 403


async def test_with_a_token_everything_needs_it(dashboard):
    client = await dashboard(token_env="TOKEN")
    for path in ("/", "/app.js", "/api/overview"):
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic ?"}):
            refused = await client.get(path, headers=headers)
            assert (refused.status, refused.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert (await client.get("/", headers=BASIC | {"Host": "desk.example"})).status == 200
    assert await change(client, {"Sec-Fetch-Site": "same-origin"}) == 401
    assert await change(client, BEARER) == LET_THROUGH
    assert await change(client, BASIC | {"Sec-Fetch-Site": "same-origin"}) == LET_THROUGH
    # A browser adds the password to any site's request.
    assert await change(client, BASIC | {"Origin": "http://other.example"}) == 403


def test_it_does_not_start_open_to_others(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    with pytest.raises(Refusal, match=r"Set http\.token_env"):
        Guard(Settings(http=Http(host="0.0.0.0")))
    with pytest.raises(Refusal, match="has the dashboard's token"):
        Guard(Settings(http=Http(token_env="TOKEN"), sources={"tv": Source(token_env="TOKEN", accounts=())}))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"verb": "flatten"}, "exactly one"),
        ({"verb": "flatten", "all": False, "account": None}, "exactly one"),
        ({"verb": "flatten", "all": True, "account": "main"}, "exactly one"),
        ({"verb": "flatten", "acount": "main"}, "'acount' is unknown"),
        ({"verb": "flatten", "account": " "}, "account is empty"),
        ({"verb": "halt", "all": True, "by": None}, "by is missing"),
        ({"verb": "resolve", "signal_id": "a", "outcome": "filled"}, "needs the average price"),
        ({"verb": "resolve", "signal_id": "a", "outcome": "not_placed", "price": "1"}, "a price only with"),
    ],
)
def test_a_command_is_never_wider_than_was_asked(fields, cause):
    with pytest.raises(Refusal, match=cause):
        command_from({"by": "on call"} | fields, "127.0.0.1", 0)
