"""Where an account's requests and its stream would go. Nothing here connects."""

import asyncio
from contextlib import AsyncExitStack
from random import Random
from urllib.parse import urlsplit

import pytest

from onceward_infra.errors import Refusal
from onceward_infra.tasks import Tasks
from onceward_services.journal.bans import Bans
from onceward_services.runtime.instance import wall_ms
from onceward_services.venues.registry import Venues
from onceward_services.venues.streams import Streams
from onceward_services.venues.transport.wire import Request
from tests.services.venues.test_setup import NETWORKS, PAIR, load  # noqa: F401

STREAM_URL = {
    "binance": lambda client: asyncio.sleep(0, client.urls["api"]["ws"]["ws-api"]["spot"]),
    "binanceusdm": lambda client: asyncio.sleep(0, client.get_private_ws_url("linear", "KEY")),
    "bybit": lambda client: client.get_url_by_market_type(None, True),
    "okx": lambda client: asyncio.sleep(0, client.get_url("orders", "private")),
}


def table(venue, lines=""):
    keys = NETWORKS[venue][0] if venue in NETWORKS else PAIR
    return f'venue = "{venue}"\n{keys}' + lines.replace("; ", "\n") + "\n"


@pytest.fixture
async def connect():
    async with AsyncExitStack() as exits:
        tasks = await exits.enter_async_context(Tasks())

        def connect(settings):
            """With no HTTP client at all."""
            venues = Venues(settings, None, tasks, Bans(), None, wall_ms, Random())
            return venues, Streams(settings, venues, tasks, enabled=True)

        yield connect


async def stream_of(streams, session):
    client = streams._template_for(session)
    return client and await STREAM_URL[session.account.venue](client)


@pytest.mark.parametrize(
    ("venue", "lines", "rest", "stream"),
    [
        ("okx", "", "www.okx.com", "wss://ws.okx.com/ws/v5/private"),
        ("okx", "demo = true", "www.okx.com", "wss://wspap.okx.com/ws/v5/private"),
        ("okx", 'region = " EEA "', "eea.okx.com", "wss://wseea.okx.com/ws/v5/private"),
        ("okx", 'region = "eu"; testnet = true', "eea.okx.com", "wss://wseeapap.okx.com/ws/v5/private"),
        ("okx", 'region = "us"', "us.okx.com", "wss://wsus.okx.com/ws/v5/private"),
        ("okx", 'base_url = "https://us.okx.com"; demo = true', "us.okx.com", "wss://wsuspap.okx.com/ws/v5/private"),
        ("bybit", "", "api.bybit.com", "wss://stream.bybit.com/v5/private"),
        ("bybit", "testnet = true", "api-testnet.bybit.com", "wss://stream-testnet.bybit.com/v5/private"),
        ("bybit", "demo = true", "api-demo.bybit.com", "wss://stream-demo.bybit.com/v5/private"),
        ("bybit", 'region = "ge"', "api.bybitgeorgia.ge", "wss://stream.bybitgeorgia.ge/v5/private"),
        ("bybit", 'region = "jp"; testnet = true', "api-testnet.manepa.jp", None),
        ("bybit", 'base_url = "https://api.bytick.com"', "api.bytick.com", "wss://stream.bybit.com/v5/private"),
        ("bybit", 'base_url = "https://relay.example"', "relay.example", None),
        ("bybit", 'base_url = "https://relay.example"; region = "tr"', "relay.example", None),
        ("bybit", 'base_url = "http://127.0.0.1:1"', "127.0.0.1", "ws://127.0.0.1:1/v5/private"),
        ("bybit", 'stream_url = "wss://HTTP.example:444/"', "api.bybit.com", "wss://http.example:444/v5/private"),
        ("binance", "", "api.binance.com", "wss://ws-api.binance.com/ws-api/v3"),
        ("binance", "demo = true", "demo-api.binance.com", "wss://demo-ws-api.binance.com/ws-api/v3"),
        ("binanceusdm", "", "fapi.binance.com", "wss://fstream.binance.com/private/ws"),
        ("binanceusdm", "demo = true", "demo-fapi.binance.com", "wss://fstream.binancefuture.com/private/ws"),
        ("oanda", "demo = true", "api-fxpractice.oanda.com", None),
    ],
)
async def test_requests_and_the_stream_each_go_to_their_host(load, connect, venue, lines, rest, stream):  # noqa: F811
    venues, streams = connect(load(table(venue, lines)))
    session = venues.sessions["main"]
    assert urlsplit(session.wire.locate(Request("GET", NETWORKS[venue][1], "path", {}))).hostname == rest
    url = await stream_of(streams, session)
    assert (url and url.partition("?")[0]) == stream
    if venue == "okx":
        assert ("x-simulated-trading" in session.wire._client.headers) == ("true" in lines)


@pytest.mark.parametrize(
    ("venue", "lines", "endpoint"),
    [
        ("okx", "", "okx"),
        ("okx", 'region = "global"; demo = false; stream_url = "wss://a.example"', "okx"),
        ("okx", 'testnet = true; base_url = "https://eea.okx.com"', "okx testnet https://eea.okx.com"),
        ("okx", "demo = true", "okx testnet"),
        ("okx", 'region = "eea"', "okx eea"),
        ("bybit", "testnet = true", "bybit testnet"),
        ("bybit", "demo = true", "bybit demo"),
    ],
)
def test_the_endpoint_that_lots_record_changes_only_with_the_place(load, venue, lines, endpoint):  # noqa: F811
    assert load(table(venue, lines)).accounts["main"].endpoint == endpoint


async def test_two_regions_share_no_endpoint(load, connect):  # noqa: F811
    venues, _ = connect(load(table("okx") + "[accounts.other]\n" + table("okx", 'region = "eea"')))
    main, other = (session.endpoint for session in venues.sessions.values())
    assert (main.name, other.name) == ("okx", "okx eea")
    assert main.clock is not other.clock
    assert main.budget is not other.budget


async def test_a_stream_url_is_one_accounts_own_and_a_reload_changes_it(load, connect):  # noqa: F811
    both = table("bybit") + "[accounts.other]\n" + table("bybit")
    venues, streams = connect(load(both))
    assert venues.configure(load(both + 'stream_url = "wss://a.example"')) == {"other"}
    urls = [await stream_of(streams, session) for session in venues.sessions.values()]
    assert urls == ["wss://stream.bybit.com/v5/private", "wss://a.example/v5/private"]


@pytest.mark.parametrize(
    ("venue", "lines", "fault"),
    [
        ("okx", 'region = "germany"', 'main.region must be one of "global", "eea", "us" on okx'),
        ("okx", "region = 1", "region must be text"),
        ("binance", 'region = "us"', 'region is for "bybit", "okx", and venue is "binance"'),
        ("bybit", 'region = "tr"; testnet = true', 'testnet on bybit exists only where region is "global", "eea"'),
        ("bybit", 'region = "tr"; demo = true', 'demo on bybit exists only where region is "global"'),
        ("bybit", "demo = true; testnet = true", "Keep the one"),
        ("okx", "demo = true; testnet = false", "Keep the one"),
        ("bybit", 'demo = "yes"', "demo must be true or false"),
        ("bitget", "demo = true", "set testnet"),
        ("paper", "demo = true", "no test network"),
        ("oanda", 'stream_url = "wss://a.example"', "only polled"),
        ("okx", 'stream_url = "https://a.example"', 'such as "wss://'),
        ("okx", 'stream_url = "ws://a.example"', "unencrypted"),
        ("okx", 'stream_url = "wss://ws.okx.com:8443/ws/v5/private"', "Take out what follows"),
    ],
)
def test_a_wrong_place_is_refused_with_the_choices(load, venue, lines, fault):  # noqa: F811
    with pytest.raises(Refusal, match=fault):
        load(table(venue, lines))
