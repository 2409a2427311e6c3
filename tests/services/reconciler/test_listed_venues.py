"""The venues on the generic adapter's list, through real ccxt, against servers that answer as each documents."""

from contextlib import AsyncExitStack
from decimal import Decimal

import pytest
from aiohttp.test_utils import RawTestServer

from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.event import Intent, Leg, Terms
from onceward_schemas.policy import Policy
from onceward_services.book.model.priority import Priority
from onceward_services.operations.check.vetting import vet
from onceward_services.reconciler import account as reconciling
from onceward_services.venues.adapter import OrderRef, ReadFailed
from onceward_services.venues.generic import vetted
from tests.services.reconciler.conftest import Services
from tests.services.reconciler.exchanges.bitget import Bitget, refusal
from tests.services.reconciler.exchanges.exchange import now
from tests.services.reconciler.exchanges.gate import Gate
from tests.services.reconciler.exchanges.kucoin import Kucoin
from tests.services.reconciler.exchanges.limits import lift_limits

SOL = "SOLUSDT"
KEYS = {"api_key_env": "key-0123456789abcdef", "secret_env": "secret-0123456789abcdef", "passphrase_env": "hunter22"}
EXCHANGES = (Bitget, Gate, Kucoin)


def only(*kinds):
    def restrict(test):
        test.kinds = kinds
        return test

    return restrict


def pytest_generate_tests(metafunc):
    if "exchange" in metafunc.fixturenames:
        metafunc.parametrize("exchange", getattr(metafunc.function, "kinds", EXCHANGES), indirect=True)


@pytest.fixture
def exchange(request):
    return request.param()


@pytest.fixture
async def start(exchange, monkeypatch):
    for setting, value in KEYS.items():
        monkeypatch.setenv(setting, value)
    lift_limits(monkeypatch)
    async with AsyncExitStack() as exits:
        server = await exits.enter_async_context(RawTestServer(exchange.handle))

        async def start(*, synced=True, testnet=False, **policy):
            where = {"venue": exchange.id, "base_url": str(server.make_url("")), "testnet": testnet}
            policy = Policy(sweep_every_s=0.2, **policy)
            account = Account(name="ann", policy=policy, **where, **{setting: setting for setting in KEYS})
            services = Services(None, Settings(kafka=Kafka(partitions=1), accounts={"ann": account}))
            await services.start(exits)
            services.session = services.instances["placement"].venues.sessions["ann"]
            await services.until(
                lambda: services.session.endpoint.markets and (not synced or services.events("synced"))
            )
            services.venue = services.session.at(Priority.RESOLVE)
            services.market = services.session.endpoint.markets.get(SOL)
            return services

        yield start
    assert not [path for name, path, _ in exchange.requests if name == "unknown"]


def order_of(services, leg, quantity=1, price=None):
    entry = Intent(client_id="ow" + "a" * 30, lot="lot", leg=Leg.ENTRY, side="long", quantity=1, deadline=now() + 4_000)
    intent = entry.model_copy(
        update={"client_id": f"ow{len(leg):030}", "leg": leg, "quantity": Decimal(quantity), "price": price}
    )
    terms = Terms.model_construct(market=services.market, first_stop_id="none")
    return OrderRef(intent, terms, entry, None, frozenset())


async def placed(services, *order):
    order = order_of(services, *order)
    ack = await services.venue.place(order.intent, order.terms)
    return order._replace(venue_id=ack.report.venue_id)


def close(services):
    return services.send(action="close", amount=None, stop_loss=None)


def test_every_listed_venue_is_tested_here():
    assert {kind.id for kind in EXCHANGES} == set(vetted.LISTED)


@pytest.mark.parametrize(("side", "sign", "isolated"), [("long", 1, False), ("short", -1, True)])
async def test_a_lot_gets_its_stop_and_target_and_a_close_leaves_nothing(start, exchange, side, sign, isolated):
    exchange.isolated = isolated
    services = await start()
    sent = services.send(side=side, amount="2", stop_loss=str(100 - 5 * sign), take_profit=str(100 + 10 * sign))
    result = await services.result(sent, "protected")
    await services.until(lambda: len(exchange.standing()) == 2)
    exits = {(order.trigger, order.on_fall, order.size, order.reduces) for order in exchange.standing()}
    assert exits == {(100 - 5 * sign, sign > 0, -2 * sign, True), (100 + 10 * sign, sign < 0, -2 * sign, True)}
    assert (result.filled, result.average_price, exchange.position) == (2, 100, 2 * sign)

    await services.result(services.send(action="close", side=side, amount=None, stop_loss=None), "closed")
    await services.until(lambda: not exchange.standing())
    assert (exchange.position, len(exchange.entries())) == (0, 1)
    headers = {f"{name}: {value}".lower() for _, _, sent in exchange.requests for name, value in sent.items()}
    assert not [header for header in headers if any(word in header for word in ("ccxt", "channel", "partner"))]


async def test_lost_replies_are_found_and_the_stop_sells_only_its_lot(start, exchange):
    exchange.add(None, 5)
    exchange.names_last_ms = 0
    services = await start()
    exchange.lose = {"order", "stop"}
    sent = services.send()
    await services.result(sent, "unknown")
    await services.result(sent, "protected")
    assert (len(exchange.entries()), len(exchange.standing()), exchange.lose) == (2, 1, set())

    exchange.move(94)
    assert (await services.result(sent, "closed")).reason == "stop_loss"
    assert exchange.position == 5
    assert not [event for event in services.events("found") if event.report.inferred]


async def test_a_stop_is_found_while_it_stands_and_after_it_has_fired(start, exchange):
    services = await start()
    assert await services.venue.look_up(order_of(services, Leg.ENTRY)) is None
    assert await services.venue.look_up(order_of(services, Leg.STOP, 3, Decimal(95))) is None
    exchange.add(None, 2)
    stop = await placed(services, Leg.STOP, 3, Decimal(95))
    by_name = stop._replace(venue_id=None)
    for order in (stop, by_name):
        report = await services.venue.look_up(order)
        assert (report.state, report.venue_id, report.quantity, report.trigger_price) == ("open", stop.venue_id, 3, 95)

    exchange.move(94)
    sale = exchange.trades[-1].order.id
    for order in (stop, by_name, stop._replace(venue_id=sale)):
        report = await services.venue.look_up(order)
        # Reduce-only has cut it short, so it is over without having filled.
        assert (report.state, report.venue_id, report.filled, report.average_price) == ("ended", sale, 2, 94)
    assert await services.venue.cancel(stop, now() + 4_000) is None
    assert await services.venue.client_id_of(services.market, sale) is None


async def test_a_resting_entry_and_a_stop_are_cancelled(start, exchange):
    services = await start()
    entry, stop = await placed(services, Leg.ENTRY, 1, Decimal(90)), await placed(services, Leg.STOP, 1, Decimal(80))
    listed = await services.venue.open_orders(services.market)
    assert {report.venue_id for report in listed} == {entry.venue_id, stop.venue_id}
    await services.venue.cancel(entry, now() + 4_000)
    assert (await services.venue.cancel(stop, now() + 4_000)).state == "ended"
    assert (await services.venue.look_up(entry)).state == "ended"
    assert [order.state for order in exchange.orders] == ["cancelled", "cancelled"]


async def test_fills_fees_positions_and_equity_are_read(start, exchange):
    services = await start()
    since = now()
    bought, sold = exchange.add(None, 2), exchange.add(None, -6)
    fills = await services.venue.fills(services.market, since)
    assert {(fill.id, fill.venue_id, fill.quantity, fill.price, fill.fee, fill.fee_asset) for fill in fills} == {
        (exchange.trades[0].id, bought.id, 2, 100, Decimal("0.1"), "USDT"),
        (exchange.trades[1].id, sold.id, -6, 100, Decimal("0.3"), "USDT"),
    }
    positions = await services.venue.positions([services.market])
    assert (positions.held[SOL].short, positions.liquidation_prices) == (4, {SOL: {"short": 50}})
    assert (await services.venue.equity(None), await services.venue.price(services.market)) == (10_000, 100)


@pytest.mark.parametrize("is_held", [True, False])
async def test_funding_is_read_whole_and_is_negative_when_paid(start, exchange, is_held):
    services = await start()
    exchange.add(None, 1)
    exchange.add(None, 1 if is_held else -1)
    exchange.trades[-1].at -= 1_000
    hours = range(150, 0, -1)
    exchange.payments = [
        (next(exchange.ids), "-0.25" if hour % 2 else "0.5", now() - hour * 3_600_000) for hour in hours
    ]
    found = await services.venue.funding(exchange.payments[1][2])
    assert [(each.id, str(each.amount), each.at) for each in found] == exchange.payments[1:]
    assert {(each.symbol, each.asset) for each in found} == {(SOL, "USDT")}


async def test_an_account_in_hedge_mode_is_refused(start, exchange):
    exchange.hedged = True
    services = await start(synced=False, max_signal_age_s=1)
    await services.result(services.send(), "expired")
    refused = {each.test: each.detail for each in (await vet(services.session)).findings if each.verdict == "refused"}
    assert ("hedge mode" in refused["position mode"], exchange.orders) == (True, [])


async def test_a_later_switch_to_hedge_mode_denies_entries_until_it_is_undone(start, exchange, monkeypatch):
    monkeypatch.setattr(reconciling, "VET_EVERY_MS", 0)
    services = await start()
    assert not (await vet(services.session)).refused
    await services.result(services.send(), "protected")
    exchange.hedged = True
    await services.until(lambda: [event for event in services.events("vetted") if event.objection])
    assert "hedge mode" in (await services.result(services.send(symbol="ETHUSDT"), "denied")).detail
    assert len(exchange.entries()) == 1
    exchange.hedged = False
    await services.until(lambda: services.events("vetted")[-1].objection is None)
    await services.result(services.send(allow_repeat=True), "protected")


async def test_rows_that_are_not_ours_never_fail_a_list(start, exchange):
    exchange.odd_markets, exchange.odd_positions = [exchange.odd_market, "junk"], [exchange.odd_position]
    exchange.add("t-theirs", 1, limit=Decimal(50)).odd = {"status": "paused"}
    exchange.add("t-worse", 1, limit=Decimal(50)).odd = {"size": "many", "left": "?", "baseVolume": "?"}
    exchange.add(None, -1, trigger=Decimal(10), on_fall=True).odd = {"status": "inactive"}
    services = await start()
    sent = services.send()
    await services.result(sent, "protected")
    assert {"t-theirs", "t-worse"} <= {report.client_id for report in await services.venue.open_orders(services.market)}
    exchange.standing()[-1].state = "cancelled"
    await services.until(lambda: [stop for stop in exchange.standing() if stop.trigger == 95])


async def test_a_position_that_cannot_be_read_is_not_called_flat(start, exchange):
    services = await start()
    exchange.odd_positions = [exchange.odd_position]
    assert (await services.venue.positions([services.market])).unreadable == {"ETHUSDT"}


@only(Gate)
async def test_a_market_whose_terms_cannot_be_read_is_not_called_delisted(start, exchange):
    services = await start()
    exchange.odd_markets = [exchange.odd_market | {"name": "ODD_USDT", "order_price_round": "0"}]
    assert (await services.venue.catalogue()).unreadable == {"ODD_USDT"}


async def test_what_is_ours_and_cannot_be_read_fails_by_its_field(start, exchange):
    services = await start()
    entry = await placed(services, Leg.ENTRY, 1, Decimal(90))
    exchange.orders[0].odd = {"status": "paused"}
    for read in (services.venue.open_orders(services.market), services.venue.look_up(entry)):
        with pytest.raises(ReadFailed, match="order cannot be read: `status` is 'paused'"):
            await read
    exchange.odd_positions = [exchange.odd_position]
    with pytest.raises(ReadFailed, match=r"position cannot be read: `(contracts|side)`"):
        await services.venue.positions([services.session.endpoint.markets.get("ETHUSDT")])


async def test_junk_is_never_an_empty_list(start, exchange):
    services = await start()
    venue, market = services.venue, services.market
    for junk in ({"message": "Bad gateway"}, [{"message": "Bad gateway"}]):
        exchange.canned = dict.fromkeys(("listed", "fills", "positions"), (200, junk))
        for read in (venue.open_orders(market), venue.fills(market, now()), venue.positions([market])):
            with pytest.raises(ReadFailed):
                await read


async def test_the_venues_words_reach_the_user_without_secrets(start, exchange):
    services = await start()
    exchange.canned = {"place": exchange.no_margin}
    entry = order_of(services, Leg.ENTRY)
    outcome = await services.venue.place(entry.intent, entry.terms)
    assert outcome.kind == "unknown"
    assert all(words in outcome.detail for words in exchange.no_margin[1].values() if isinstance(words, str))
    exchange.canned = {"positions": exchange.error("Closed in your region\n" + ",".join(KEYS.values()))}
    with pytest.raises(ReadFailed, match="Closed in your region") as failure:
        await services.venue.positions([])
    assert not [text for text in (*KEYS.values(), "\n") if text in str(failure.value)]


@only(Bitget, Kucoin)
async def test_an_order_is_not_sent_with_a_guess_at_the_margin_mode(start, exchange):
    services = await start()
    exchange.canned = dict.fromkeys(("account", "margin"), exchange.error("Try later"))
    order = order_of(services, Leg.ENTRY)
    outcome = await services.venue.place(order.intent, order.terms)
    assert (outcome.kind, "Try later" in outcome.detail, exchange.orders) == ("reject", True, [])

    exchange.isolated = True
    exchange.add(None, 1)
    await services.venue.positions([services.market])
    await placed(services, Leg.CLOSE)
    assert exchange.position == 0


@only(Gate)
async def test_a_gate_stop_that_does_not_show_our_id_is_known_by_its_terms(start, exchange):
    exchange.echoes_stop_text = False
    services = await start()
    exchange.add(None, -1, trigger=Decimal(95), on_fall=True)  # The same terms, but from the website.
    stop = await placed(services, Leg.STOP, 1, Decimal(95))
    report = await services.venue.look_up(stop._replace(venue_id=None))
    assert (report.venue_id, report.inferred) == (stop.venue_id, True)


@only(Gate)
@pytest.mark.parametrize("finish_as", ["position_closed", "stp", "reduce_out", "liquidated"])
async def test_a_gate_order_has_ended_whatever_it_finished_as(start, exchange, finish_as):
    services = await start()
    entry = await placed(services, Leg.ENTRY, 1, Decimal(90))
    exchange.orders[0].state, exchange.orders[0].odd = "cancelled", {"finish_as": finish_as}
    report = await services.venue.look_up(entry)
    assert (report.state, report.filled) == ("ended", 0)


@only(Gate)
async def test_a_unified_gate_account_has_its_equity_elsewhere(start, exchange):
    exchange.margin_mode = 1
    assert await (await start()).venue.equity(None) == 500


@only(Bitget)
async def test_a_bitget_fee_that_was_paid_in_bgb_is_positive_too(start, exchange):
    services, exchange.fee_coin, since = await start(), "BGB", now()
    exchange.add(None, 2)
    [fill] = await services.venue.fills(services.market, since)
    assert (fill.fee, fill.fee_asset) == (Decimal("0.1"), "BGB")


@only(Bitget)
async def test_a_bitget_plan_may_be_missing_by_a_code_but_a_list_may_not(start, exchange):
    services = await start()
    exchange.canned = {"plans": refusal("40109", "The data of the order cannot be found")}
    assert await services.venue.look_up(order_of(services, Leg.STOP, 1, Decimal(95))) is None
    with pytest.raises(ReadFailed, match="40109"):
        await services.venue.open_orders(services.market)


@only(Bitget)
async def test_bitget_demo_keys_are_marked_as_such(start, exchange):
    await start(testnet=True)
    assert {headers.get("PAPTRADING") for name, _, headers in exchange.requests if name != "time"} == {"1"}


@only(Bitget, Kucoin)
async def test_a_unified_account_is_refused(start, exchange):
    exchange.account_mode = "UNIFIED"
    if exchange.id == "bitget":
        exchange.canned = dict.fromkeys(("balance", "account"), refusal("40085", "You are in Unified Account mode"))
    findings = (await vet((await start(synced=False)).session)).findings
    assert [each for each in findings if each.verdict == "refused" and "unified account" in each.detail.lower()]
