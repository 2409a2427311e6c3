"""The server as a process: what it keeps, and whom it answers."""

import asyncio
import contextlib
import shutil
import socket
import sys
import time
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from onceward_services.paper.client import PaperClient
from onceward_services.paper.records import OrderRequest
from onceward_services.paper.store import Store, StoreError

SERVE = """
import asyncio, pathlib, sys
from onceward_services.paper.server import serve_paper
asyncio.run(serve_paper(0, pathlib.Path(sys.argv[1]), moving=False, on_ready=lambda port: print(port, flush=True)))
"""
BUY = OrderRequest(symbol="SOLUSDT", side="buy", quantity=Decimal(1))


@contextlib.asynccontextmanager
async def killed_afterwards(data_dir):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SERVE, data_dir, stdout=asyncio.subprocess.PIPE
    )
    try:
        async with PaperClient(f"http://127.0.0.1:{int(await process.stdout.readline())}") as paper:
            yield paper
    finally:
        process.kill()
        await process.wait()


async def test_trading_goes_on_after_sigkill(tmp_path, connect):
    async with killed_afterwards(tmp_path) as paper:
        exchange = connect(paper.url)
        await exchange.create_order("SOL/USDT:USDT", "market", "buy", 1)
        await exchange.create_order("SOL/USDT:USDT", "market", "sell", 1, None, {"stopLossPrice": 95})
        await paper.set_price("SOLUSDT", 97)
        before = await paper.account("ann")
    async with killed_afterwards(tmp_path) as paper:
        after = await paper.account("ann")
        for kept in ("balance", "orders", "conditionals", "fills", "positions"):
            assert getattr(after, kept) == getattr(before, kept)
        assert (await paper.prices())["SOLUSDT"] == 97
        await paper.set_price("SOLUSDT", 94)
        ledger = await paper.account("ann")
        assert (ledger.positions, len({order.id for order in ledger.orders + ledger.conditionals})) == ([], 3)


def test_a_write_cut_short_is_dropped_whole(tmp_path, make_oanda):
    def buy_once_more():
        context = make_oanda()
        with contextlib.closing(Store(tmp_path, context.venue.engine)):
            context.venue.engine.place("ann", BUY)
        return len(context.ledger.orders), context.ledger.position("SOLUSDT")

    assert [buy_once_more(), buy_once_more()] == [(1, 1), (2, 2)]
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-10])
    assert [buy_once_more(), buy_once_more()] == [(2, 2), (3, 3)]


async def test_what_an_earlier_version_stored_still_opens(tmp_path, context):
    """The file holds a changed market, a long of 2 with its stop at 95, and a price of 97."""
    shutil.copy(Path(__file__).parent / "stored" / "59b8302.jsonl", tmp_path / "paper-venue.jsonl")
    engine = context.venue.engine
    with contextlib.closing(Store(tmp_path, engine)):
        [row] = await context.read("v3/positionRisk")
        assert (row["positionAmt"], row["markPrice"], row["liquidationPrice"]) == ("2", "97", "0")
        assert (engine.markets["SOLUSDT"].min_notional, engine.accounts["ann"].profile.early_stops) == (10, True)
        assert await context.read("v1/markPriceKlines", interval="1m") == [], "past prices are not stored"
        engine.set_price("SOLUSDT", Decimal(94))
    assert (context.ledger.positions, context.ledger.bare_spans()) == ([], [])


@pytest.mark.parametrize(("price", "origins"), [(93, ["api"]), (92, ["api", "trigger"])])
def test_an_edited_stop_and_isolated_margin_are_kept(tmp_path, make_oanda, price, origins):
    stop = OrderRequest(symbol="SOLUSDT", side="sell", quantity=Decimal(1), kind="stop", trigger_price=Decimal(95))
    engine = make_oanda().venue.engine
    with contextlib.closing(Store(tmp_path, engine)):
        engine.set_account("bob", leverage=Decimal(50), isolated=True)
        engine.place("bob", BUY)
        engine.place("ann", BUY)
        engine.amend("ann", engine.place("ann", stop).client_id, trigger_price=Decimal(92))
    venue = make_oanda().venue
    with contextlib.closing(Store(tmp_path, venue.engine)):
        venue.engine.set_price("SOLUSDT", Decimal(price))
    assert [fill.origin for fill in venue.account_ledger("ann").fills] == origins
    assert [fill.origin for fill in venue.account_ledger("bob").fills] == ["api", "liquidation"]


def test_a_directory_that_cannot_be_used_is_refused(tmp_path, context):
    with (
        contextlib.closing(Store(tmp_path, context.venue.engine)),
        pytest.raises(StoreError, match="another paper venue"),
    ):
        Store(tmp_path, context.venue.engine)
    [path] = tmp_path.iterdir()
    header = path.read_text()
    for text, problem in ((header + "junk\n", "damaged at line 2"), (header.replace("1", "2"), "not in a format")):
        path.write_text(text)
        with pytest.raises(StoreError, match=problem):
            Store(tmp_path, context.venue.engine)


async def test_an_order_executes_though_its_sender_is_gone_before_it_is_read(paper, context):
    context.now_ms = int(time.time() * 1000)
    body = context.request("POST", "", symbol="SOLUSDT", side="BUY", type="MARKET", quantity=1, recvWindow=60_000).query
    head = f"POST /fapi/v1/order HTTP/1.1\r\nHost: localhost\r\nX-MBX-APIKEY: ann\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", urlsplit(paper.url).port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
    assert (await paper.wait_for("ann", lambda ledger: ledger.fills, timeout_s=5)).position("SOLUSDT") == 1


async def test_prices_move_once_switched_on(paper):
    still = await paper.prices()
    await paper.set_moving(True)
    while (moved := await paper.prices()) == still:
        await asyncio.sleep(0.02)
    assert all(abs(moved[symbol] / price - 1) < 0.01 for symbol, price in still.items())


@pytest.mark.parametrize(
    ("headers", "price", "status"),
    [
        ({"Origin": "http://page.example"}, "1", 403),
        ({"Sec-Fetch-Site": "cross-site"}, "1", 403),
        ({"Host": "page.example"}, "1", 403),
        ({}, "-1", 400),
    ],
)
async def test_the_control_api_refuses_web_pages_and_bad_input(paper, headers, price, status):
    async with aiohttp.ClientSession(headers=headers) as session:
        response = await session.post(f"{paper.url}/paper/prices", json={"symbol": "SOLUSDT", "price": price})
    assert response.status == status
    assert (await paper.prices())["SOLUSDT"] == 100
    assert await paper.healthy()
