"""The paper venue's memory of its prices."""

import json
from decimal import Decimal

from onceward_services.paper.candles import MAX_MOVES
from onceward_services.paper.faults import Skew
from onceward_services.paper.messages import Request


def move(context, after_s, price):
    context.now_ms += round(after_s * 1000)
    context.venue.engine.set_price("SOLUSDT", Decimal(price))


async def candles(context, limit, **params):
    return [row[:5] for row in await context.read("v1/markPriceKlines", interval="1m", limit=limit, **params)]


async def test_a_candle_opens_where_the_last_one_closed(context):
    start = context.now_ms
    for after_s, price in ((10, 104), (10, 97), (10, 99), (100, 101)):
        move(context, after_s, price)
    expected = [
        [start, "100", "104", "97", "99"],
        [start + 60_000, "99", "99", "99", "99"],
        [start + 120_000, "99", "101", "99", "101"],
    ]
    assert await candles(context, 3) == expected
    assert await candles(context, 2, startTime=start) == expected[:2]

    reply = await context.venue.serve(
        Request("GET", "/api/v5/market/mark-price-candles", "instId=SOL-USDT-SWAP&limit=2")
    )
    assert json.loads(reply.body)["data"] == [
        [str(start + 120_000), "99", "101", "99", "101", "0"],
        [str(start + 60_000), "99", "99", "99", "99", "1"],
    ]
    assert {request.operation for request in context.venue.ledger().requests} == {"price"}


async def test_minutes_are_those_of_the_venues_clock(context):
    start = context.now_ms
    move(context, 10, 90)
    move(context, 30, 95)
    context.venue.faults.add(Skew(ahead_s=90))
    assert await candles(context, 2) == [
        [start + 60_000, "100", "100", "90", "90"],
        [start + 120_000, "90", "95", "90", "95"],
    ]


async def test_a_minute_that_is_partly_forgotten_is_not_served(context):
    start = context.now_ms
    for number in range(MAX_MOVES + 1):
        move(context, 0.01, 101 + number % 2)
    assert [row[0] for row in await candles(context, 10)] == [start + 60_000]


async def test_a_stop_that_is_fired_on_command_leaves_a_spike(context):
    await context.order()
    await context.stop(clientAlgoId="stop")
    context.venue.engine.trigger("ann", "stop")
    assert await candles(context, 1) == [[context.now_ms, "100", "100", "95", "100"]]


async def test_more_candles_weigh_more(context):
    used = []
    for limit in (99, 100, 500, 1001):
        reply = await context.send("GET", "v1/markPriceKlines", symbol="SOLUSDT", interval="1m", limit=limit)
        used += [int(value) for name, value in reply.headers.items() if name.lower() == "x-mbx-used-weight-1m"]
    assert used == [1, 3, 8, 18]
