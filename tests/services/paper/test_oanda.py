import contextlib
import json
from decimal import Decimal

import aiohttp
import pytest

from onceward_services.paper.faults import Lag, Rule
from onceward_services.paper.messages import Request
from onceward_services.paper.store import Store

BUY = {"type": "MARKET", "instrument": "EUR_USD", "units": "1000"}
STOP = {"stopLossOnFill": {"price": "1.09000", "clientExtensions": {"id": "s"}}}
TOKEN = {"Authorization": "Bearer ann"}


@pytest.fixture
async def oanda(paper):
    async with aiohttp.ClientSession(headers=TOKEN) as session:

        async def call(method, path, status=200, **body):
            url = path if path.startswith(paper.url) else f"{paper.url}/v3/accounts/001/{path}"
            async with session.request(method, url, json=body or None) as response:
                assert response.status == status, await response.text()
                return await response.json()

        yield call


async def open_trade(oanda, **terms):
    return (await oanda("POST", "orders", 201, order=BUY | terms))["orderFillTransaction"]["tradeOpened"]["tradeID"]


async def test_a_second_token_opens_the_same_account(paper, oanda):
    await paper.add_key("bob", "ann")
    trade = await open_trade(oanda)
    await oanda("PUT", f"trades/{trade}/close", units="400")
    [ledger] = (await paper.ledger()).accounts.values()
    assert (ledger.name, ledger.position("EURUSD")) == ("bob", 600)


async def test_a_stop_on_fill_covers_its_trade_until_it_triggers(paper, oanda):
    trade = await open_trade(oanda, **STOP, takeProfitOnFill={"price": "1.2"}, clientExtensions={"id": "a"})
    assert (await oanda("GET", "orders/@a"))["order"]["tradeOpenedID"] == trade
    await oanda("PUT", f"trades/{trade}/close", units="400")
    assert (await oanda("GET", "openPositions"))["positions"][0]["long"]["units"] == "600"
    await paper.set_price("EURUSD", "1.08")
    log = (await oanda("GET", "transactions/sinceid?id=1"))["transactions"]
    assert [(each["type"], each["reason"]) for each in log] == [
        ("MARKET_ORDER", "CLIENT_ORDER"),
        ("ORDER_FILL", "MARKET_ORDER"),
        ("STOP_LOSS_ORDER", "ON_FILL"),
        ("TAKE_PROFIT_ORDER", "ON_FILL"),
        ("MARKET_ORDER", "TRADE_CLOSE"),
        ("ORDER_FILL", "MARKET_ORDER_TRADE_CLOSE"),
        ("ORDER_FILL", "STOP_LOSS_ORDER"),
        ("ORDER_CANCEL", "LINKED_TRADE_CLOSED"),
    ]
    assert (log[6]["orderID"], log[6]["units"], log[6]["pl"]) == (log[2]["id"], "-600", "-12.0000")
    assert (await oanda("GET", "orders/@s"))["order"]["tradeClosedIDs"] == [trade]
    assert (await oanda("GET", f"trades/{trade}"))["trade"]["state"] == "CLOSED"
    ledger = await paper.account("ann")
    assert (ledger.bare_spans(), len(ledger.entries()), len(ledger.closes())) == ([], 1, 1)
    assert ledger.requests_for("close")[0].symbol == "EURUSD"


async def test_a_trade_has_one_stop_which_is_replaced_without_a_gap(paper, oanda):
    trade = await open_trade(oanda, **STOP)
    refused = await oanda("POST", "orders", 400, order={"type": "STOP_LOSS", "tradeID": trade, "price": "1.08"})
    assert refused["orderRejectTransaction"]["rejectReason"] == "STOP_LOSS_ORDER_ALREADY_EXISTS"
    refused = await oanda("PUT", f"trades/{trade}/orders", 400, stopLoss={"price": "1.095001"})
    assert refused["errorCode"] == "PRICE_PRECISION_EXCEEDED"
    moved = await oanda("PUT", f"trades/{trade}/orders", stopLoss={"price": "1.095"})
    assert moved["stopLossOrderCancelTransaction"]["replacedByOrderID"] == moved["stopLossOrderTransaction"]["id"]
    assert (await oanda("GET", "openTrades"))["trades"][0]["stopLossOrder"]["price"] == "1.09500"
    assert (await paper.account("ann")).bare_spans() == []
    await oanda("PUT", f"trades/{trade}/orders", stopLoss=None)
    assert (await oanda("GET", "pendingOrders"))["orders"] == []
    assert "stopLossOrderFillTransaction" in await oanda("PUT", f"trades/{trade}/orders", stopLoss={"price": "1.2"})


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ({"stopLossOnFill": {"price": "1.2"}}, "STOP_LOSS_ON_FILL_LOSS"),
        ({"positionFill": "REDUCE_ONLY"}, "NO_POSITION_TO_REDUCE"),
        ({"units": "99000000"}, "INSUFFICIENT_MARGIN"),
        ({"priceBound": "1.0"}, "BOUNDS_VIOLATION"),
        ({"instrument": "USD_JPY"}, "MARKET_HALTED"),
    ],
)
async def test_an_order_can_be_created_and_then_cancelled(paper, oanda, terms, reason):
    await paper.change_market("USDJPY", halted=True)
    assert (await oanda("POST", "orders", 201, order=BUY | terms))["orderCancelTransaction"]["reason"] == reason
    prices = (await oanda("GET", "pricing?instruments=EUR_USD,USD_JPY"))["prices"]
    assert [price["tradeable"] for price in prices] == [True, False]
    assert (await paper.account("ann")).fills == []


async def test_a_stop_waits_out_a_closed_market_and_yen_become_dollars(paper, oanda):
    await open_trade(oanda, instrument="USD_JPY", stopLossOnFill={"distance": "1"})
    await paper.change_market("USDJPY", halted=True)
    await paper.set_price("USDJPY", 125)
    assert (await oanda("GET", "summary"))["account"]["unrealizedPL"] == "-200.0000"
    pricing = await oanda("GET", "pricing?instruments=USD_JPY&includeHomeConversions=true")
    assert [(each["currency"], each["positionValue"]) for each in pricing["homeConversions"]] == [
        ("USD", "1"),
        ("JPY", "0.008"),
    ]
    await paper.change_market("USDJPY", halted=False)
    assert (await paper.account("ann")).balance == 999_800


@pytest.mark.parametrize(("hedge", "left"), [(False, ["500"]), (True, ["-1500", "1000", "1000"])])
async def test_an_opposite_order_reduces_the_oldest_trades_unless_hedging(paper, oanda, hedge, left):
    await paper.set_account("ann", hedge=hedge)
    for units in ("1000", "1000", "-1500"):
        await oanda("POST", "orders", 201, order=BUY | {"units": units})
    assert [trade["currentUnits"] for trade in (await oanda("GET", "trades"))["trades"]] == left
    assert "longOrderFillTransaction" in await oanda("PUT", "positions/EUR_USD/close", longUnits="ALL")
    assert (await oanda("GET", "positions/EUR_USD"))["position"]["long"]["units"] == "0"


async def test_a_resting_order_is_replaced_cancelled_and_paged_through_the_log(paper, oanda):
    limit = BUY | {"type": "LIMIT", "price": "1.05", "clientExtensions": {"id": "a"}}
    await oanda("POST", "orders", 201, order=limit)
    assert (await oanda("POST", "orders", 400, order=limit))["errorCode"] == "CLIENT_ORDER_ID_ALREADY_EXISTS"
    await oanda("PUT", "orders/@a", 201, order=limit | {"price": "1.06"})
    await oanda("PUT", "orders/@a/cancel")
    await oanda("PUT", "orders/@a/cancel", 404)
    assert [order["state"] for order in (await oanda("GET", "orders?state=ALL"))["orders"]] == ["CANCELLED"] * 2
    pages = [await oanda("GET", page) for page in (await oanda("GET", "transactions?pageSize=4"))["pages"]]
    assert [len(page["transactions"]) for page in pages] == [4, 3]


async def test_a_late_order_executes_and_a_lag_hides_it(paper, oanda):
    await paper.inject(Rule(operation="entry", late_s=0.01, fill_fraction=Decimal("0.5")))
    await paper.inject(Lag(seconds=60))
    await open_trade(oanda, timeInForce="IOC", clientExtensions={"id": "a"})
    await oanda("GET", "orders/@a", 404)
    assert await oanda("GET", "transactions/sinceid?id=1") == {"transactions": [], "lastTransactionID": "1"}
    assert (await paper.account("ann")).position("EURUSD") == 500


async def test_the_log_survives_a_restart(make_oanda, tmp_path):
    logs = []
    for orders in ([BUY | STOP, BUY | {"units": "0.5"}, BUY | {"units": "-400"}], []):
        venue = make_oanda().venue
        with contextlib.closing(Store(tmp_path, venue.engine)):
            for order in orders:
                await venue.serve(Request("POST", "/v3/accounts/1/orders", "", TOKEN, json.dumps({"order": order})))
            logs.append((await venue.serve(Request("GET", "/v3/accounts/1/transactions/sinceid", "id=0", TOKEN))).body)
    assert logs[0] == logs[1]
    assert len(json.loads(logs[1])["transactions"]) == 7
