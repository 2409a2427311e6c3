"""The venue's rules, without a server and on a clock that the test moves."""

import asyncio
import hmac
from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from onceward_services.paper.faults import Ban, Canned, Lag, Rule, Skew
from onceward_services.paper.limits import Limits
from onceward_services.paper.messages import Broken, Request

DAY_MS = 86_400_000
LIMIT = {"type": "LIMIT", "timeInForce": "GTC"}


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"symbol": "NOPEUSDT"}, -1121),
        ({"side": "UP"}, -1117),
        ({"quantity": ""}, -1102),
        ({"quantity": "NaN"}, -1100),
        ({"quantity": "1.001"}, -1111),
        ({"quantity": "0"}, -4003),
        ({"quantity": "2000000"}, -4005),
        ({"quantity": "0.04"}, -4164),
        ({"quantity": "900000"}, -2019),
        ({"price": "100"}, -1106),
        ({"positionSide": "LONG"}, -4061),
        ({"positionSide": "LONG", "reduceOnly": "true"}, -1106),
        ({"type": "STOP_MARKET", "stopPrice": "105"}, -4120),
        ({"newClientOrderId": "x" * 37}, -4015),
        ({"newClientOrderId": "a b"}, -1100),
        ({"timestamp": 1}, -1021),
        ({"recvWindow": 60_001}, -1131),
        (LIMIT | {"price": "99.001"}, -4014),
        (LIMIT | {"price": "106"}, -4016),
        (LIMIT | {"price": "101", "timeInForce": "GTX"}, -5022),
        (LIMIT | {"price": "99", "timeInForce": "FOK"}, -5021),
    ],
)
async def test_a_refused_order_leaves_only_its_request(context, params, code):
    assert (await context.order(**params))["code"] == code
    assert context.ledger.orders == []
    assert [(request.executed, request.refusal) for request in context.ledger.requests] == [(False, code)]


async def test_a_trade_through_zero_starts_a_new_position(context):
    await context.order()
    context.venue.engine.set_price("SOLUSDT", Decimal(110))
    await context.order()
    await context.order(side="SELL", quantity=3)
    [position] = context.ledger.positions
    assert (position.quantity, position.entry_price, context.ledger.fills[-1].realised) == (-1, 110, 10)


async def test_leftover_exits_never_open_a_position(context):
    await context.order(quantity=2)
    await context.limit(105, side="SELL", quantity=2, reduceOnly="true")
    await context.stop()
    await context.order(side="SELL", reduceOnly="true")
    for price in (106, 90):
        context.venue.engine.set_price("SOLUSDT", Decimal(price))
    ledger = context.ledger
    assert (ledger.orders[1].status, ledger.orders[1].filled) == ("expired", 1)
    assert (ledger.conditionals[0].status, ledger.positions) == ("rejected", [])
    assert [request.operation for request in ledger.requests] == ["entry", "target", "stop", "close"]


async def test_a_close_position_stop_takes_whatever_is_held(context):
    whole = {"closePosition": "true", "quantity": "", "reduceOnly": ""}
    assert (await context.stop(**whole))["code"] == -4509
    await context.order(quantity=2)
    await context.stop(**whole)
    assert (await context.stop(**whole))["code"] == -4130
    assert (await context.stop(positionSide="SHORT", **whole))["code"] == -1128
    await context.order(quantity=5)
    context.venue.engine.set_price("SOLUSDT", Decimal(95))
    assert [fill.quantity for fill in context.ledger.fills] == [2, 5, 7]


async def test_conditional_orders_are_capped(context):
    stops = [await context.stop() for _ in range(200)]
    assert (await context.stop())["code"] == -4045
    await context.call("DELETE", "v1/algoOrder", algoId=stops[0]["algoId"])
    assert (await context.stop())["algoStatus"] == "NEW"


@pytest.mark.parametrize(("ignore_deadline", "refusal"), [(False, -5028), (True, None)])
async def test_a_late_order_meets_its_deadline_again(context, ignore_deadline, refusal):
    context.venue.faults.add(Rule(late_s=0.001, ignore_deadline=ignore_deadline, reply=Canned.error(408, -1007)))
    assert (await context.order(recvWindow=500))["code"] == -1007
    context.now_ms += 501
    [request] = context.ledger.requests
    while not (request.executed or request.refusal):
        await asyncio.sleep(0)
    assert (request.refusal, len(context.ledger.fills)) == (refusal, int(ignore_deadline))


async def test_lagging_reads_show_the_past(context):
    await context.limit(99, newClientOrderId="a")
    context.venue.faults.add(Lag(account="ann", seconds=5))
    assert (await context.read("v1/order", origClientOrderId="a"))["code"] == -2013
    context.now_ms += 6000
    context.venue.engine.fill("ann", "a")

    async def view():
        order = await context.read("v1/order", origClientOrderId="a")
        [position] = await context.read("v3/positionRisk")
        lists = [len(await context.read(path)) for path in ("v1/openOrders", "v1/userTrades")]
        return order["status"], position["positionAmt"], *lists

    assert await view() == ("NEW", "0", 1, 0)
    context.now_ms += 5000
    assert await view() == ("FILLED", "1", 0, 1)


async def test_trades_are_paged(context):
    start_ms = context.now_ms
    for _ in range(5):
        await context.order()
        context.now_ms += 1000
    ids = [fill.id for fill in context.ledger.fills]

    async def page(**params):
        return [trade["id"] for trade in await context.read("v1/userTrades", **params)]

    assert await page(limit=2) == ids[3:]
    assert await page(limit=2, startTime=start_ms + 1000) == ids[1:3]
    assert await page(endTime=start_ms + 1000) == ids[:2]
    assert await page(orderId=context.ledger.orders[2].id) == ids[2:3]
    assert (await context.read("v1/userTrades", fromId=1, startTime=1))["code"] == -1128
    assert (await context.read("v1/userTrades", startTime=1, endTime=8 * DAY_MS))["code"] == -4165
    context.now_ms += 8 * DAY_MS
    assert (await page(), await page(fromId=ids[2])) == ([], ids[2:])


async def test_too_much_weight_is_refused_and_then_banned(context):
    context.venue.limits = Limits(weight_per_minute=50, refusals_before_ban=1)
    replies = [await context.send("GET", "v1/openOrders", key=key) for key in ("ann", "bob", "cat")]
    assert replies[0].headers["X-MBX-USED-WEIGHT-1M"] == "40"
    assert [(reply.status, reply.headers.get("Retry-After")) for reply in replies[1:]] == [(429, "60"), (418, "120")]
    context.now_ms += 119_000
    assert (await context.send("GET", "v1/time")).status == 418
    context.now_ms += 1000
    assert (await context.call("GET", "v1/exchangeInfo"))["rateLimits"][0]["limit"] == 50


async def test_order_counts_and_key_bans_touch_one_key(context):
    context.venue.limits = Limits(orders_per_10s=1)
    context.venue.faults.add(Ban(account="cat", seconds=10))
    assert [(await context.order(key=key)).get("code") for key in ("ann", "ann", "bob", "cat")] == [
        None,
        -1015,
        None,
        -1015,
    ]
    context.now_ms += 10_000
    assert [(await context.order(key=key))["status"] for key in ("ann", "cat")] == ["FILLED", "FILLED"]


async def test_skew_shows_on_the_wire_but_not_in_the_ledger(context):
    context.venue.faults.add(Skew(ahead_s=2))
    assert (await context.call("GET", "v1/time"))["serverTime"] == context.now_ms + 2000
    assert (await context.order())["updateTime"] == context.now_ms + 2000
    assert len(await context.read("v1/userTrades", startTime=context.now_ms + 2000)) == 1
    assert context.ledger.fills[0].time_ms == context.now_ms


async def test_bare_time_runs_until_stops_cover_the_whole_position(context):
    await context.order(quantity=2)
    for _ in range(2):
        context.now_ms += 1000
        stop = await context.stop()
    context.now_ms += 5000
    await context.call("DELETE", "v1/algoOrder", algoId=stop["algoId"])
    context.now_ms += 500
    assert [(span.seconds, span.ongoing) for span in context.ledger.bare_spans()] == [(2, False), (0.5, True)]


async def test_a_seed_fixes_prices_and_faults(make_oanda):
    async def run(seed):
        context = make_oanda(seed=seed)
        context.venue.faults.add(Rule(operation="read", times=None, probability=0.5, reply="drop"))
        context.venue.engine.walk()
        return context.venue.engine.prices, [await context.send("GET", "v1/ping") is Broken.DROPPED for _ in range(20)]

    assert await run(1) == await run(1) != await run(2)


async def test_the_request_log_keeps_only_the_latest(make_oanda):
    context = make_oanda(max_requests=2)
    for key in ("ann", "bob", "ann", "cat"):
        await context.order(key=key)
    ledger = context.venue.ledger()
    assert ([request.number for request in ledger.requests], ledger.dropped_requests) == ([3, 4], 2)


def test_a_rule_that_does_not_execute_needs_a_reply():
    with pytest.raises(ValueError, match="no normal reply"):
        Rule(executes=False)


@pytest.mark.parametrize("ignore_deadline", [False, True])
async def test_okx_drops_an_order_that_reaches_the_engine_past_its_exp_time(context, ignore_deadline):
    body = '{"instId":"SOL-USDT-SWAP","tdMode":"cross","side":"buy","ordType":"market","sz":"1"}'
    stamp, path = datetime.fromtimestamp(context.now_ms / 1000, UTC).isoformat(), "/api/v5/trade/order"
    signature = b64encode(hmac.digest(b"paper-ann", f"{stamp}POST{path}{body}".encode(), "sha256")).decode()
    sent = {"KEY": "ann", "PASSPHRASE": "paper-ann", "TIMESTAMP": stamp, "SIGN": signature}
    headers = {f"OK-ACCESS-{name}": value for name, value in sent.items()} | {"expTime": str(context.now_ms)}
    context.venue.faults.add(Rule(late_s=0.001, ignore_deadline=ignore_deadline))
    serving = asyncio.create_task(context.venue.serve(Request("POST", path, "", headers, body)))
    await asyncio.sleep(0)
    context.now_ms += 1
    await serving
    assert (context.ledger.requests[0].refusal, len(context.ledger.fills)) == (
        (None, 1) if ignore_deadline else (50037, 0)
    )
