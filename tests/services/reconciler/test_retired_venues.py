"""An account on an exchange that has left the generic adapter's list takes no entries, and keeps its lots."""

from contextlib import AsyncExitStack
from decimal import Decimal
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from onceward_infra.errors import Refusal
from onceward_infra.secrets import Credentials
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.event import Intent, Leg, Terms
from onceward_schemas.policy import Policy
from onceward_services.operations.check.vetting import vet
from onceward_services.paper.limits import Limits
from onceward_services.venues.adapter import OrderRef
from onceward_services.venues.generic import vetted
from onceward_services.venues.generic.adapter import Generic
from onceward_services.venues.registry import adapter_of
from onceward_services.venues.transport.wire import new_http_client
from tests.services.reconciler.conftest import Services
from tests.services.reconciler.exchanges.limits import lift_limits

SOL = "SOLUSDT"
AT, ISO = 1_798_761_600_000, "2027-01-01T00:00:00.000Z"


async def test_after_the_upgrade_entries_are_denied_and_the_lot_is_looked_after(paper, monkeypatch):
    await paper.set_limits(Limits.lifted())
    lift_limits(monkeypatch)
    monkeypatch.setenv("key", "ann")
    monkeypatch.setenv("secret", "paper-ann")
    where = {"venue": "bybitid", "base_url": paper.url, "api_key_env": "key", "secret_env": "secret"}
    account = Account(name="ann", policy=Policy(sweep_every_s=0.3, absent_after_s=0.5), **where)
    services = Services(paper, Settings(kafka=Kafka(partitions=1), accounts={"ann": account}))
    async with AsyncExitStack() as exits:
        exits.enter_context(monkeypatch.context()).setitem(vetted.LISTED, "bybitid", Generic)
        await services.start(exits)
        await services.result(services.send(), "protected")

    async with AsyncExitStack() as exits:
        await services.start(exits)
        await services.until(lambda: [event for event in services.events("vetted") if event.objection])
        denial = await services.result(services.send(symbol="ETHUSDT"), "denied")
        assert "takes no entries on bybitid" in denial.detail
        findings = (await vet(services.instances["placement"].venues.sessions["ann"])).findings
        assert [each.detail for each in findings if each.verdict == "refused"] == [denial.detail]

        [stop] = (await services.ledger()).open_stops()
        await paper.manual_cancel("ann", stop.client_id)
        await services.ledger(lambda ledger: [each for each in ledger.open_stops() if each.id != stop.id])
        await services.result(services.send(action="close", amount=None, stop_loss=None), "closed")
    ledger = await services.ledger()
    assert (ledger.position(SOL), len(ledger.requests_for("entry"))) == (0, 1)


@pytest.fixture
async def answering():
    """An adapter whose venue gives each path, by its last part, a fixed reply."""
    async with AsyncExitStack() as exits:

        async def answering(venue, replies, seen):
            async def handle(request):
                seen.extend(request.headers.values())
                return web.json_response(replies[request.path.rpartition("/")[2]])

            async def read(request, parse):
                return parse(await wire.send(request(), 5))

            server = await exits.enter_async_context(RawTestServer(handle))
            http, kind = await exits.enter_async_context(new_http_client()), adapter_of(Account(name="a", venue=venue))
            wire = kind.wire.open(venue, str(server.make_url("")), http, Credentials("key", "c2VjcmV0"))
            adapter = kind(SimpleNamespace(wire=wire, now=lambda: AT + 10_000, window_ms=5_000, read=read))
            market = (await adapter.catalogue()).markets[0]
            return adapter, market

        yield answering


async def test_bingx_fills_are_told_apart_though_they_have_no_ids(answering):
    contract = {"symbol": "SOL-USDT", "currency": "USDT", "quantityPrecision": 0, "pricePrecision": 2, "status": 1}
    fill = {"symbol": "SOL-USDT", "orderId": "7", "side": "BUY", "volume": "1", "price": "100", "filledTm": ISO}
    replies = {
        "contracts": {"code": 0, "data": [contract]},
        "symbols": {"code": 0, "data": {"symbols": []}},
        "allFillOrders": {"code": 0, "data": {"fill_orders": [fill, fill]}},
    }
    adapter, market = await answering("bingx", replies, headers := [])
    fills = await adapter.fills(market, AT)
    assert (len({fill.id for fill in fills}), fills) == (2, await adapter.fills(market, AT))
    assert "key" in headers
    assert "CCXT" not in headers
    assert "stops take no client id" in (await adapter.permissions()).objection


async def test_a_kraken_order_that_is_no_longer_shown_is_known_by_its_fills(answering):
    contract = {"symbol": "PF_SOLUSD", "type": "flexible_futures", "tickSize": 0.01, "contractSize": 1}
    contract |= {"contractValueTradePrecision": 0, "tradeable": True}
    fill = {"symbol": "PF_SOLUSD", "side": "sell", "size": 1, "fillTime": ISO, "fillType": "taker", "order_id": "ours"}
    fills = [fill | {"fill_id": "a", "price": 100}, fill | {"fill_id": "b", "price": 98}]
    fills.append(fill | {"fill_id": "c", "price": 50, "order_id": "theirs"})
    replies = {"instruments": {"instruments": [contract]}, "status": {"orders": []}, "fills": {"fills": fills}}
    adapter, market = await answering("krakenfutures", replies, [])
    close = Intent(client_id="ow" + "a" * 30, lot="lot", leg=Leg.CLOSE, side="long", quantity=2, deadline=AT + 1_000)
    terms = Terms.model_construct(market=market, first_stop_id="none")
    report = await adapter.look_up(OrderRef(close, terms, close, "ours", frozenset()))
    assert (report.state, report.filled, report.average_price) == ("filled", 2, Decimal(99))
    assert {fill.fee for fill in await adapter.fills(market, AT)} == {None}
    assert "only 5 s" in (await adapter.permissions()).objection


@pytest.mark.parametrize(
    "venue", ["binancecoinm", "bingx", "btse", "bybitid", "deepcoin", "gate", "krakenfutures", "weex", "xt"]
)
def test_every_id_that_may_hold_lots_still_starts(venue):
    assert adapter_of(Account(name="ann", venue=venue, passphrase_env="phrase")).exchange_id == venue


@pytest.mark.parametrize("venue", ["htx", "kucoin", "hyperliquid", "x"])
def test_any_other_id_is_refused_with_the_venues_that_work(venue):
    works = "'binance', 'binanceusdm', 'bitget', 'bybit', 'gate', 'kucoinfutures', 'oanda', 'okx', 'paper'."
    with pytest.raises(Refusal, match=f"does not trade. It can be {works}"):
        adapter_of(Account(name="ann", venue=venue))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "needs passphrase"), ({"passphrase_env": "phrase", "testnet": True}, "no test network")],
)
def test_a_setting_that_the_venue_needs_or_lacks_is_named(settings, cause):
    with pytest.raises(Refusal, match=cause):
        adapter_of(Account(name="ann", venue="kucoinfutures", **settings))
