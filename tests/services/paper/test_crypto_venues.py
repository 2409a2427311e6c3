"""What stock ccxt and the ledger see alike on every crypto venue."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import ccxt
import pytest

from onceward_services.paper.client import PaperError
from onceward_services.paper.faults import Ban, DropStream, Lag, Maintenance, Rule, SilentStream, Skew


@dataclass
class Venue:
    name: str
    kind: str
    symbol: str
    one_coin: float
    reducing: dict


VENUES = [
    Venue("binanceusdm", "usdm", "SOL/USDT:USDT", 1, {"reduceOnly": True}),
    Venue("binance", "spot", "SOL/USDT", 1, {}),
    Venue("bybit", "bybit", "SOL/USDT:USDT", 1, {"reduceOnly": True}),
    Venue("okx", "okx", "SOL/USDT:USDT", 0.1, {"reduceOnly": True}),
]


# A ban of the address and of the key, maintenance, a skewed clock, a wrong secret, and another venue's key.
REFUSALS = {
    "usdm": [-1003, -1015, -1001, -1021, -1022, -2015],
    "spot": [-1003, -1015, -1001, -1021, -1022, -2015],
    "bybit": [403, 10006, 10016, 10002, 10004, 10003],
    "okx": [50011, 50011, 50001, 50102, 50113, 50111],
}


@pytest.fixture(params=VENUES, ids=lambda venue: venue.kind)
def venue(request):
    return request.param


@pytest.fixture
async def exchange(paper, connect, venue):
    await paper.set_account("ann", fee_in_bnb=True, holdings={"BNB": 1})
    exchange = connect(paper.url, venue=venue.name)
    exchange.options["fetchOrder"] = {"acknowledged": True}
    await exchange.load_markets()
    return exchange


async def test_a_round_trip_through_the_unified_calls(paper, exchange, venue):
    symbol, amount = venue.symbol, venue.one_coin
    assert (await exchange.fetch_ticker(symbol))["last"] == 100
    placed = await exchange.create_order(symbol, "market", "buy", amount, None, {"clientOrderId": "entry1"})
    found = await exchange.fetch_order(placed["id"], symbol)
    assert (found["status"], found["filled"], found["average"]) == ("closed", amount, 100)
    assert found["clientOrderId"] == "entry1"
    [trade] = await exchange.fetch_my_trades(symbol)
    assert (trade["order"], trade["amount"], trade["price"]) == (placed["id"], amount, 100)
    if venue.kind != "spot":
        [held] = await exchange.fetch_positions([symbol])
        assert (held["side"], held["contracts"] * held["contractSize"]) == ("long", 1)
    assert 999_000 < (await exchange.fetch_balance())["USDT"]["total"] < 1_000_000

    target = await exchange.create_order(symbol, "limit", "sell", amount, 104, venue.reducing)
    assert [order["id"] for order in await exchange.fetch_open_orders(symbol)] == [target["id"]]
    await exchange.cancel_order(target["id"], symbol)
    with pytest.raises(ccxt.OrderNotFound):
        await exchange.cancel_order(target["id"], symbol)
    await exchange.create_order(symbol, "market", "sell", amount, None, venue.reducing)

    ledger = await paper.account("ann")
    assert (ledger.kind, len(ledger.entries()), len(ledger.closes()), ledger.positions) == (venue.kind, 1, 2, [])
    writes = [each.operation for each in ledger.requests if each.method != "GET"]
    assert writes == ["entry", "target", "cancel", "cancel", "close"]
    assert [each.executed for each in ledger.requests_for("cancel")] == [True, False]
    assert (ledger.requests_for("entry")[0].symbol, ledger.requests_for("entry")[0].client_id) == ("SOLUSDT", "entry1")


async def test_a_stop_covers_the_position_and_closes_it(paper, exchange, venue):
    await exchange.create_order(venue.symbol, "market", "buy", venue.one_coin)
    stop = {"stopLossPrice": 95} | venue.reducing
    await exchange.create_order(venue.symbol, "market", "sell", venue.one_coin, None, stop)
    with pytest.raises(ccxt.ExchangeError):
        await exchange.create_order(venue.symbol, "market", "sell", venue.one_coin, None, stop | {"stopLossPrice": 101})
    ledger = await paper.account("ann")
    assert [(each.quantity, each.trigger_price) for each in ledger.open_stops()] == [(1, 95)]
    assert [each.executed for each in ledger.requests_for("stop")] == [True, False]
    assert not any(span.ongoing for span in ledger.bare_spans())
    await paper.set_price("SOLUSDT", 94)
    assert sorted(trade["price"] for trade in await exchange.fetch_my_trades(venue.symbol)) == [94, 100]
    assert (await paper.account("ann")).position("SOLUSDT") == 0


async def test_a_lost_reply_fills_and_a_lag_hides_it(paper, exchange, venue):
    await paper.inject(Rule(operation="entry", reply="drop", fill_fraction=Decimal("0.4")))
    await paper.inject(Lag(seconds=60))
    with pytest.raises(ccxt.NetworkError):
        await exchange.create_order(venue.symbol, "market", "buy", venue.one_coin)
    assert await exchange.fetch_my_trades(venue.symbol) == []
    assert (await paper.account("ann")).position("SOLUSDT") == Decimal("0.4")


async def test_outages_and_bad_keys_turn_an_order_away(paper, exchange, venue):
    async def refusal():
        with pytest.raises(ccxt.BaseError):
            await exchange.create_order(venue.symbol, "market", "buy", venue.one_coin)
        return (await paper.account("ann")).requests_for("entry")[-1].refusal

    await exchange.fetch_balance()
    codes = []
    for fault in (Ban(seconds=60), Ban(account="ann", seconds=60), Maintenance(seconds=60), Skew(ahead_s=60)):
        await paper.inject(fault)
        codes.append(await refusal())
        await paper.clear()
    for settings in ({"secret": "another"}, {"secret": "paper-ann", "kind": "oanda"}):
        await paper.set_account("ann", **settings)
        codes.append(await refusal())
    assert codes == REFUSALS[venue.kind]
    assert (await paper.account("ann")).orders == []


async def watch(paper, exchange, venue):
    """Returns once the stream is subscribed, with a task that gives the first order to have ended."""

    async def first_ended():
        while True:
            for order in await exchange.watch_orders(venue.symbol):
                if order["status"] != "open":
                    return order

    await paper.wait_for("ann", lambda ledger: not ledger.streams)
    watching = asyncio.create_task(asyncio.wait_for(first_ended(), 30))
    await paper.wait_for("ann", lambda ledger: ledger.streams or watching.done())
    return watching


async def test_the_stream_reports_a_fill_unless_silent_and_can_be_dropped(paper, exchange, venue):
    watching = await watch(paper, exchange, venue)
    await paper.inject(SilentStream(account="ann"))
    await exchange.create_order(venue.symbol, "market", "buy", venue.one_coin, None, {"clientOrderId": "unheard"})
    await paper.clear()
    await exchange.create_order(venue.symbol, "limit", "buy", venue.one_coin, 99, {"clientOrderId": "heard"})
    await paper.fill("ann", "heard")
    order = await watching
    assert (order["clientOrderId"], order["filled"], order["average"]) == ("heard", venue.one_coin, 99)

    waiting = asyncio.create_task(exchange.watch_orders(venue.symbol))
    await paper.inject(DropStream(account="ann"))
    with pytest.raises(ccxt.NetworkError):
        await waiting

    stop = {"stopLossPrice": 95} | venue.reducing
    await exchange.create_order(venue.symbol, "market", "sell", venue.one_coin, None, stop)
    watching = await watch(paper, exchange, venue)
    await paper.set_price("SOLUSDT", 94)
    order = await watching
    assert (order["side"], order["status"]) == ("sell", "closed")


async def test_a_second_key_opens_the_same_account(paper, connect, venue):
    await paper.add_key("ann", "rotated")
    exchange = connect(paper.url, "rotated", venue=venue.name)
    await exchange.load_markets()
    watching = await watch(paper, exchange, venue)
    await exchange.create_order(venue.symbol, "market", "buy", venue.one_coin, None, {"clientOrderId": "second"})
    assert (await watching)["clientOrderId"] == "second"
    [ledger] = (await paper.ledger()).accounts.values()
    assert (ledger.name, [order.client_id for order in ledger.entries()]) == ("ann", ["second"])
    with pytest.raises(PaperError, match="already opens an account"):
        await paper.add_key("bob", "rotated")


async def test_the_stream_reports_a_stop_that_was_edited(paper, exchange, venue):
    await paper.manual_order("ann", "SOLUSDT", "buy", 3)
    await paper.manual_order("ann", "SOLUSDT", "sell", 2, kind="stop", price=95, client_id="stop")
    params = {"trigger": True} if venue.kind == "okx" else {}
    watching = asyncio.create_task(asyncio.wait_for(exchange.watch_orders(venue.symbol, params=params), 30))
    await paper.wait_for("ann", lambda ledger: ledger.streams or watching.done())
    await paper.amend("ann", "stop", quantity=1, trigger_price=60)
    [order] = await watching
    assert (order["amount"], order["triggerPrice"] or order["stopLossPrice"]) == (venue.one_coin, 60)


async def test_a_stream_needs_the_right_secret(paper, exchange, venue):
    await paper.set_account("ann", secret="another", kind="oanda" if venue.kind == "usdm" else None)
    # On spot, ccxt raises a KeyError while it handles its own AuthenticationError.
    with pytest.raises((ccxt.BaseError, KeyError)):
        await asyncio.wait_for(exchange.watch_orders(venue.symbol), 30)
    assert (await paper.account("ann")).streams == 0
