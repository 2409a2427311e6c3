import asyncio
import contextlib
import hmac
import json
from urllib.parse import urlencode, urlsplit

import ccxt.pro as ccxt
import pytest

from onceward_services.paper.client import PaperClient
from onceward_services.paper.messages import Request
from onceward_services.paper.server import serve_paper
from onceward_services.paper.venue import PaperVenue


@pytest.fixture
async def paper():
    ready = asyncio.get_running_loop().create_future()
    server = asyncio.create_task(serve_paper(0, None, moving=False, on_ready=ready.set_result))
    await asyncio.wait([ready, server], return_when=asyncio.FIRST_COMPLETED)
    async with PaperClient(f"http://127.0.0.1:{ready.result()}") as client:
        yield client
    server.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await server


def pointed_at(url, real):
    if isinstance(real, dict):
        return {name: pointed_at(url, each) for name, each in real.items()}
    return (url.replace("http", "ws") if real.startswith("ws") else url) + urlsplit(real).path


@pytest.fixture
async def connect():
    """Makes stock ccxt clients, with every URL pointed at a paper venue."""
    exchanges = []

    def connect(url, key="ann", secret=None, venue="binanceusdm"):
        settings = {"apiKey": key, "secret": secret or f"paper-{key}", "password": f"paper-{key}"}
        options = {"fetchCurrencies": False} if venue == "binanceusdm" else {}
        exchange = getattr(ccxt, venue)(settings | {"enableRateLimit": False, "options": options})
        exchange.urls["api"] = pointed_at(url, exchange.urls["api"])
        if venue == "binanceusdm":  # ccxt names no events, and would be told of none.
            unnamed = exchange.get_private_ws_url
            exchange.get_private_ws_url = lambda *of: f"{unnamed(*of)}&events=ORDER_TRADE_UPDATE/ALGO_UPDATE"
        exchange.timeout_on_exit = 0
        exchange.ssl_context = False  # Loading the certificates is most of a test's time, and loopback has no TLS.
        exchanges.append(exchange)
        return exchange

    yield connect
    for exchange in exchanges:
        await exchange.close()


@pytest.fixture
async def exchange(paper, connect):
    exchange = connect(paper.url)
    await exchange.load_markets()
    return exchange


class AccountContext:
    """A venue without a server, on a clock that the test moves."""

    def __init__(self, **settings):
        self.now_ms = 1_800_000_000_000
        self.venue = PaperVenue(now_ms=lambda: self.now_ms, **settings)

    def request(self, method, path, key="ann", **params):
        query = urlencode({"timestamp": self.now_ms, **params})
        signature = hmac.new(f"paper-{key}".encode(), query.encode(), "sha256").hexdigest()
        return Request(method, f"/fapi/{path}", f"{query}&signature={signature}", {"X-MBX-APIKEY": key})

    async def send(self, method, path, **params):
        return await self.venue.serve(self.request(method, path, **params))

    async def call(self, method, path, **params):
        return json.loads((await self.send(method, path, **params)).body)

    async def read(self, path, **params):
        return await self.call("GET", path, symbol="SOLUSDT", **params)

    async def order(self, **params):
        terms = {"symbol": "SOLUSDT", "side": "BUY", "type": "MARKET", "quantity": 1, "newOrderRespType": "RESULT"}
        return await self.call("POST", "v1/order", **terms | params)

    async def limit(self, price, **params):
        return await self.order(**{"type": "LIMIT", "timeInForce": "GTC", "price": price} | params)

    async def stop(self, **params):
        terms = {"symbol": "SOLUSDT", "side": "SELL", "type": "STOP_MARKET", "quantity": 1, "reduceOnly": "true"}
        return await self.call("POST", "v1/algoOrder", algoType="CONDITIONAL", **terms | {"triggerPrice": 95} | params)

    @property
    def ledger(self):
        return self.venue.account_ledger("ann")


@pytest.fixture
def make_oanda():
    return AccountContext


@pytest.fixture
def context():
    return AccountContext()
