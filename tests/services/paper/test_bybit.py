from decimal import Decimal

import ccxt
import pytest

from onceward_services.paper.faults import Rule
from onceward_services.paper.limits import Limits

SOL = {"category": "linear", "symbol": "SOLUSDT"}
STOP = {"side": "Sell", "triggerPrice": "95", "triggerDirection": 2, "reduceOnly": True}


@pytest.fixture
async def bybit(paper, connect):
    await paper.set_limits(Limits.lifted())
    return connect(paper.url, venue="bybit")


async def create(bybit, **terms):
    reply = await bybit.privatePostV5OrderCreate(SOL | {"side": "Buy", "orderType": "Market", "qty": "1"} | terms)
    return reply["result"]


async def realtime(bybit, **query):
    return (await bybit.privateGetV5OrderRealtime(SOL | query))["result"]


async def test_the_ack_has_no_fill_and_an_id_is_never_free_again(bybit):
    assert set(await create(bybit, orderLinkId="a")) == {"orderId", "orderLinkId"}
    with pytest.raises(ccxt.InvalidOrder, match="110072"):
        await create(bybit, orderLinkId="a", **STOP)
    assert (await realtime(bybit))["list"] == []
    assert (await realtime(bybit, orderLinkId="a"))["list"][0]["orderStatus"] == "Filled"
    assert len((await bybit.privateGetV5OrderHistory(SOL | {"orderLinkId": "a"}))["result"]["list"]) == 1


async def test_an_attached_stop_covers_each_fill_and_ends_with_the_position(paper, bybit):
    await create(bybit, orderLinkId="a", orderType="Limit", price="99", stopLoss="95", tpslMode="Partial")
    await paper.fill("ann", "a", "0.4")
    [child] = (await realtime(bybit, orderFilter="StopOrder"))["list"]
    assert (child["parentOrderLinkId"], child["orderLinkId"], child["qty"]) == ("a", "", "0.4")
    await paper.fill("ann", "a")
    await create(bybit, side="Sell", reduceOnly=True)
    ledger = await paper.account("ann")
    assert (ledger.bare_spans(), ledger.open_orders()) == ([], [])
    assert [stop.quantity for stop in ledger.conditionals] == [Decimal("0.4"), Decimal("0.6")]


async def test_an_attached_stop_can_be_lost(paper, bybit):
    await paper.inject(Rule(operation="entry", lose_attached=True))
    await create(bybit, stopLoss="95")
    assert (await paper.account("ann")).bare_spans()[0].ongoing


async def test_ten_conditionals_a_symbol_which_keep_their_ids_on_trigger(paper, bybit):
    await create(bybit)
    first, *_ = [await create(bybit, **STOP) for _ in range(10)]
    with pytest.raises(ccxt.InvalidOrder, match="110009"):
        await create(bybit, **STOP)
    await paper.set_price("SOLUSDT", 94)
    [stop] = (await realtime(bybit, orderId=first["orderId"]))["list"]
    assert (stop["orderStatus"], stop["avgPrice"]) == ("Filled", "94")
    assert (await bybit.privateGetV5ExecutionList(SOL))["result"]["list"][0]["orderId"] == first["orderId"]


async def test_a_page_holds_twenty(bybit):
    ids = [(await create(bybit, orderType="Limit", price="90"))["orderId"] for _ in range(21)]
    first = await realtime(bybit)
    second = await realtime(bybit, cursor=first["nextPageCursor"])
    past_the_end = await realtime(bybit, cursor=second["nextPageCursor"])
    assert (len(first["list"]), past_the_end["list"], past_the_end["nextPageCursor"]) == (20, [], "")
    assert [order["orderId"] for order in first["list"] + second["list"]] == ids[::-1]


async def test_hedge_mode_needs_a_position_index(paper, bybit):
    await paper.set_account("ann", hedge=True, can_withdraw=True)
    with pytest.raises(ccxt.BadRequest, match="position idx"):
        await create(bybit)
    await create(bybit, side="Sell", positionIdx=2)
    rows = (await bybit.privateGetV5PositionList(SOL))["result"]["list"]
    assert [(int(row["positionIdx"]), row["size"]) for row in rows] == [(1, "0"), (2, "1")]
    assert (await bybit.privateGetV5UserQueryApi())["result"]["permissions"]["Wallet"] == ["Withdraw"]


async def test_too_many_requests_ban_the_address(paper, bybit):
    await paper.set_limits(Limits(bybit_requests_per_5s=1))
    with pytest.raises(ccxt.RateLimitExceeded, match="403"):
        for _ in range(100):
            await realtime(bybit)
    await paper.set_limits(Limits())
    with pytest.raises(ccxt.RateLimitExceeded, match="403"):
        await realtime(bybit)
