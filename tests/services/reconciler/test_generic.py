"""The generic adapter with no corrections, on ccxt's `bybitid` and on its Binance USD-M code under made-up ids."""

from decimal import Decimal

import ccxt.async_support as ccxt
import pytest

from onceward_services.book.model.priority import Priority
from onceward_services.paper.faults import Ban, Canned, Rule
from onceward_services.paper.limits import Limits
from onceward_services.venues.adapter import Positions, ReadFailed
from onceward_services.venues.generic.adapter import Generic
from onceward_services.venues.generic.vetted import LISTED

SOL = "SOLUSDT"
JUNK = [
    Canned.page(200),
    Canned.page(524),
    Canned(status=524, body="[]"),
    Canned(status=200, body="{}"),
    Canned(status=200, body='{"message": "Bad gateway"}'),
    Canned(status=200, body='[{"message": "Bad gateway"}]'),
]


class Listing(ccxt.binanceusdm):
    """Shows client ids in its lists."""

    def describe(self):
        return super().describe() | {"rateLimit": 1}


class Asking(Listing):
    """Can be asked for an order by client id."""

    def describe(self):
        return self.deep_extend(super().describe(), {"has": {"fetchOrderWithClientOrderId": True}})


class Paging(Listing):
    def describe(self):
        return self.deep_extend(super().describe(), {"features": {"swap": {"linear": {"fetchMyTrades": {"limit": 4}}}}})


class Nameless(Listing):
    """Takes no client id, and shows none."""

    async def create_order(self, symbol, type, side, amount, price, params):
        return await super().create_order(symbol, type, side, amount, price, self.omit(params, "clientOrderId"))

    def parse_order(self, order, market=None):
        return super().parse_order(order, market) | {"clientOrderId": None}


@pytest.fixture(autouse=True)
async def exchanges(monkeypatch, paper):
    await paper.set_limits(Limits.lifted())
    kinds = {kind.__name__.lower(): kind for kind in (Listing, Asking, Paging, Nameless)}
    for name in (*kinds, "bybitid"):
        monkeypatch.setitem(LISTED, name, Generic)
    for name, kind in kinds.items():
        monkeypatch.setattr(ccxt, name, kind, raising=False)


async def lose_reply(paper, operation, **rule):
    await paper.inject(Rule(account="ann", operation=operation, **{"reply": "drop", **rule}))


async def synced_adapter(services):
    await services.until(lambda: services.events("synced"))
    line = services.instances["placement"].venues.sessions["ann"]
    await services.until(lambda: line.endpoint.markets)
    return line.at(Priority.RESOLVE), line.endpoint.markets.get(SOL)


@pytest.mark.parametrize("venue", ["asking", "listing", "nameless", "bybitid"])
async def test_a_fill_whose_reply_is_lost_is_found_protected_and_closed(start, paper, venue):
    await lose_reply(paper, "entry")
    services = await start(venue)
    sent = services.send(take_profit="110")
    await services.result(sent, "unknown")
    result = await services.result(sent, "protected")
    ledger = await services.ledger(lambda ledger: ledger.open_targets())
    assert [(stop.quantity, stop.trigger_price, stop.reduces) for stop in ledger.open_stops()] == [(1, 95, True)]
    assert (result.filled, result.average_price, ledger.position(SOL)) == (1, 100, 1)
    found = next(event.report for event in services.events("found") if event.report.filled)
    assert found.inferred == (venue == "nameless")

    await services.result(services.send(action="close", amount=None, stop_loss=None), "closed")
    ledger = await services.ledger(lambda ledger: not ledger.open_orders())
    assert (len(ledger.requests_for("entry")), ledger.position(SOL)) == (1, 0)


@pytest.mark.parametrize(("venue", "ours_arrives"), [("nameless", True), ("listing", False)])
async def test_an_entry_stays_unknown_when_two_orders_fit_or_the_one_is_named_otherwise(
    start, paper, venue, ours_arrives
):
    services = await start(venue, send_window_s=1, absent_after_s=0.5, sweep_every_s=0.5)
    await services.until(lambda: services.events("synced"))
    await lose_reply(paper, "entry", executes=ours_arrives, hold=True)
    await paper.inject(Rule(account="ann", operation="look_up", executes=False, reply="drop", hold=True, times=None))
    sent = services.send()
    await services.ledger(lambda ledger: ledger.requests_for("entry"))
    await paper.manual_order("ann", SOL, "buy", 1, client_id="by-hand")
    await paper.clear()

    await services.until(lambda: [alert for alert in services.events("alert") if alert.code == "unknown_order"])
    ledger = await services.after(4, "fills")
    assert not [event for event in services.events("found") if event.report.filled]
    assert not services.events("absent")
    assert len(ledger.requests_for("entry")) == 1
    if ours_arrives:
        assert [stop.quantity for stop in ledger.open_stops()] == [1]  # The growth is protected all the same.
    else:
        assert ({result.status for result in services.results(sent)}, ledger.open_stops()) == ({"unknown"}, [])


async def test_orders_with_no_client_id_are_told_apart_by_venue_id(start, paper):
    await lose_reply(paper, "stop")
    theirs = await paper.manual_order("ann", SOL, "buy", 1, kind="limit", price=50)
    services = await start("nameless", sweep_every_s=0.2)
    sent = services.send()
    await services.result(sent, "protected")
    ledger = await services.after(3, "positions")
    assert services.events("squared")[-1].foreign_orders == (f"#{theirs.id}",)
    assert len(ledger.open_stops()) == 1

    await paper.set_price(SOL, 94)
    assert (await services.result(sent, "closed")).reason == "stop_loss"
    ledger = await services.ledger()
    assert (ledger.position(SOL), [order.id for order in ledger.open_orders()]) == (0, [theirs.id])


async def test_a_lost_stop_is_not_inferred_from_its_own_retry(start, paper):
    """Or the one stop would count as two, and be cancelled as the surplus."""
    await lose_reply(paper, "stop", executes=False)
    await paper.inject(Rule(account="ann", operation="stop", delay_s=1.5))
    services = await start("nameless", sweep_every_s=0.2)
    await services.result(services.send(), "protected")
    ledger = await services.after(5, "positions")
    assert (len(ledger.open_stops()), ledger.requests_for("cancel")) == (1, [])


async def test_a_full_page_of_fills_is_read_again_in_halves(start, paper):
    adapter, market = await synced_adapter(await start("paging"))
    since = adapter.caller.now() - 1_000
    for _ in range(7):
        order = await paper.manual_order("ann", SOL, "buy", 1)
        await paper.wait_for("ann", lambda ledger, order=order: ledger.read_ms > order.created_ms + 1)
    assert len(await adapter.fills(market, since)) == 7


@pytest.mark.parametrize("venue", ["listing", "bybitid"])
async def test_the_liquidation_price_and_an_edited_stop_are_read(start, paper, venue):
    adapter, market = await synced_adapter(await start(venue))
    await paper.set_account("ann", leverage=50, isolated=True)
    await paper.manual_order("ann", SOL, "buy", 3)
    await paper.manual_order("ann", SOL, "sell", 3, kind="stop", price=99, reduce_only=True, client_id="stop")
    await paper.amend("ann", "stop", quantity=2, trigger_price=60)
    assert (await adapter.positions([market])).liquidation_prices == {SOL: {"long": Decimal("98.4")}}
    assert {(stop.quantity, stop.trigger_price) for stop in await adapter.open_orders(market)} == {(2, 60)}


async def test_junk_is_never_an_empty_list(start, paper):
    adapter, market = await synced_adapter(await start("listing"))
    reads = {
        "open_orders": lambda: adapter.open_orders(market),
        "fills": lambda: adapter.fills(market, adapter.caller.now()),
        "positions": lambda: adapter.positions([market]),
    }
    for operation, read in reads.items():
        assert await read() in ([], Positions({}, {}))
        for junk in JUNK:
            await lose_reply(paper, operation, reply=junk, times=None)
            with pytest.raises(ReadFailed) as failure:
                await read()
            assert "signature" not in str(failure.value)
            await paper.clear()


@pytest.mark.parametrize(
    "reply", [JUNK[0], JUNK[4], Canned.error(400, -2019), Canned(status=307, headers={"Location": "/fapi/v1/order"})]
)
async def test_a_reply_that_is_no_ack_leaves_the_entry_unknown_and_sent_once(start, paper, reply):
    await lose_reply(paper, "entry", reply=reply, executes=False)
    services = await start("listing")
    sent = services.send()
    assert "http" not in (await services.result(sent, "unknown")).detail
    ledger = await services.after(2, "look_up")
    assert (len(ledger.requests_for("entry")), ledger.entries(), services.events("ack")) == (1, [], [])


async def test_a_ban_stops_every_request(start, paper):
    adapter, market = await synced_adapter(await start("listing"))
    await paper.inject(Ban(seconds=300))
    for _ in range(3):
        with pytest.raises(ReadFailed, match="stop sending"):
            await adapter.open_orders(market)
    assert [request.status for request in (await paper.ledger()).requests].count(429) == 1


async def test_an_account_in_hedge_mode_gets_no_order(start, paper):
    await paper.set_account("ann", hedge=True)
    services = await start("listing", max_signal_age_s=2)
    await services.result(services.send(), "expired")
    assert not (await services.ledger()).requests_for("entry")
