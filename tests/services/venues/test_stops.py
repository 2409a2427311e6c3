"""What every adapter must tell of a stop, and of what the venue allows one. Judged from the paper venue's ledger."""

from decimal import Decimal

import pytest

from onceward_schemas.event import Ack, Leg, Reject, Unknown
from onceward_schemas.signal import Side
from onceward_services.paper.faults import Canned, Skew
from onceward_services.venues.adapter import Positions, ReadFailed
from tests.simulation.venues import VENUES

PERPETUALS = ("binanceusdm", "bybit", "okx")
CRYPTO = (*PERPETUALS, "binance")


def on(*names):
    return pytest.mark.parametrize("venue", [VENUES[name] for name in names], ids=names)


async def bought_bare(counter, size=10):
    """A filled entry with no stop attached, but on OANDA, where the adapter sends none without."""
    entry = counter.entry(size)
    if not counter.adapter.traits.own_trade:
        entry = entry._replace(terms=entry.terms.model_copy(update={"attached_stop": None}))
    return await counter.placed(entry)


async def fresh_market(counter):
    [market] = (each for each in (await counter.adapter.catalogue()).markets if each.key == counter.market.key)
    return market


@on("binanceusdm", "bybit")
async def test_a_stop_placed_before_its_entry_covers_the_fill(counter):
    assert counter.adapter.traits.takes_early_stop
    entry = counter.entry(at=99)
    stop = await counter.placed(counter.exit(entry, Leg.STOP, 10, at=95))
    await counter.placed(entry)
    await counter.paper.set_price(counter.symbol, 98)
    assert (await counter.adapter.look_up(stop)).state == "open"
    await counter.paper.set_price(counter.symbol, 94)
    assert (await counter.adapter.look_up(stop)).filled == 10
    assert (await counter.ledger()).bare_spans() == []


@on(*PERPETUALS)
async def test_a_refused_early_stop_is_a_definite_refusal_and_is_taken_after_the_fill(counter):
    await counter.paper.set_account("ann", early_stops=False)
    outcome = await counter.place(counter.exit(counter.entry(), Leg.STOP, 10, at=95))
    code = {"binanceusdm": "-4509", "bybit": "110017", "okx": "51169"}[counter.venue.name]
    assert (type(outcome), outcome.reason, outcome.code) == (Reject, "nothing_to_reduce", code)
    await counter.placed(counter.exit(await bought_bare(counter), Leg.STOP, 10, at=95))
    assert len((await counter.ledger()).open_stops()) == 1


@on(*CRYPTO)
async def test_a_second_stop_under_one_id_is_refused_for_as_long_as_the_traits_say(counter):
    stop = await counter.placed(counter.exit(await bought_bare(counter), Leg.STOP, 4, at=95))
    assert isinstance(await counter.place(stop), Unknown)
    ledger = await counter.ledger()
    code = {"binanceusdm": -4116, "bybit": 110072, "okx": 51065, "binance": -2010}[counter.venue.name]
    assert (len(ledger.open_stops()), ledger.requests_for("stop")[-1].refusal) == (1, code)

    await counter.paper.trigger("ann", stop.intent.client_id)
    once_fired = {"while_open": Ack, "always": Unknown}[counter.adapter.traits.refuses_id]
    assert isinstance(await counter.place(stop), once_fired)


@on(*CRYPTO)
async def test_the_venue_takes_as_many_stops_as_it_has_slots(counter):
    entry = await bought_bare(counter)
    slots = counter.market.stop_slots or counter.adapter.traits.stop_slots
    for _ in range(slots - 1):
        await counter.paper.manual_order("ann", counter.symbol, "sell", 1, kind="stop", price=90)
    await counter.placed(counter.exit(entry, Leg.STOP, 1, at=95))
    assert isinstance(await counter.place(counter.exit(entry, Leg.STOP, 1, at=95)), Reject)


async def test_a_stop_that_its_owner_has_edited_is_reported_as_it_now_is(counter):
    stop = await counter.placed(counter.exit(await bought_bare(counter), Leg.STOP, 9, at=95))
    # On OANDA a stop is always for the whole of its trade.
    size = 10 if counter.adapter.traits.own_trade else 2
    await counter.paper.amend("ann", stop.intent.client_id, quantity=size, trigger_price=counter.at(60))
    for report in (await counter.adapter.look_up(stop), *await counter.adapter.open_orders(counter.market)):
        assert (report.client_id, report.state) == (stop.intent.client_id, "open")
        assert (report.quantity, report.trigger_price) == (counter.contracts(size), counter.at(60))
    assert len((await counter.ledger()).open_stops()) == 1


@on("bybit", "okx")
async def test_an_attached_stop_that_its_owner_has_edited_is_reported_as_it_now_is(counter):
    await counter.placed(counter.entry())
    [attached] = (await counter.ledger()).open_stops()
    await counter.paper.amend("ann", attached.client_id, quantity=2, trigger_price=60)
    [report] = await counter.adapter.open_orders(counter.market)
    assert (report.quantity, report.trigger_price) == (counter.contracts(2), 60)


@on(*CRYPTO)
async def test_no_order_sells_more_than_the_markets_maximum(counter):
    entry = await bought_bare(counter, 20)
    standing = await counter.placed(counter.exit(entry, Leg.STOP, 8, at=95))
    await counter.paper.change_market(counter.symbol, max_quantity=5)
    assert (await fresh_market(counter)).max_quantity == counter.contracts(5)

    code = {"binanceusdm": "-4005", "bybit": "10001", "okx": "51202", "binance": "-1013"}[counter.venue.name]
    for order in (counter.exit(entry, Leg.CLOSE, 8), counter.exit(entry, Leg.STOP, 8, at=90)):
        outcome = await counter.place(order)
        assert (type(outcome), outcome.reason, outcome.code) == (Reject, "stale_filters", code)

    await counter.paper.set_price(counter.symbol, 94)
    report = await counter.adapter.look_up(standing)
    assert (report.state, report.filled) == ("ended", 0)
    await counter.placed(counter.exit(entry, Leg.CLOSE, 5))
    assert [fill.quantity for fill in (await counter.ledger()).fills] == [20, 5]


@on(*PERPETUALS)
@pytest.mark.parametrize(("order", "side", "price"), [("buy", Side.LONG, "98.4"), ("sell", Side.SHORT, "101.6")])
async def test_an_isolated_position_has_a_liquidation_price(counter, order, side, price):
    await counter.paper.manual_order("ann", counter.symbol, order, 10)
    assert (await counter.adapter.positions([counter.market])).liquidation_prices == {}
    await counter.paper.set_account("ann", leverage=50, isolated=True)
    positions = await counter.adapter.positions([counter.market])
    assert positions.liquidation_prices == {counter.symbol: {side: Decimal(price)}}
    await counter.paper.set_price(counter.symbol, price)
    assert await counter.adapter.positions([counter.market]) == Positions({}, {})


async def test_the_leverage_is_told_on_isolated_margin_only(counter):
    assert await counter.adapter.isolated_leverage(counter.market) is None
    await counter.paper.set_account("ann", leverage=50, isolated=True)
    tells = counter.venue.name in ("binanceusdm", "bybit")
    assert await counter.adapter.isolated_leverage(counter.market) == (50 if tells else None)
    ledger = await counter.ledger()
    assert (counter.adapter.leverage_weight is not None, bool(ledger.requests_for("leverage"))) == (tells, tells)
    assert ledger.requests_for("positions") == []


@on("binanceusdm", "bybit")
async def test_junk_is_never_read_as_cross_margin(counter):
    await counter.fault("leverage", reply=Canned(status=200, body="{}"), times=None)
    with pytest.raises(ReadFailed):
        await counter.adapter.isolated_leverage(counter.market)


@on("binanceusdm", "okx")
@pytest.mark.parametrize("ahead_s", [0, 4321.5, -4321.5])
async def test_a_price_range_holds_a_spike_that_has_passed(counter, ahead_s):
    await counter.paper.inject(Skew(ahead_s=ahead_s))
    since = await counter.adapter.server_time()
    await counter.session.endpoint.read_clock(counter.adapter)
    assert await counter.adapter.price_range(counter.market, since) == (100, 100)
    for price in (94, 103, 100):
        await counter.paper.set_price(counter.symbol, price)
    assert await counter.adapter.price_range(counter.market, since) == (94, 103)
    assert await counter.adapter.price_range(counter.market, since - 90 * 60_000) == (94, 103)
    assert await counter.adapter.price_range(counter.market, since - 120 * 60_000) is None


@on("binance")
async def test_on_spot_a_stop_must_lie_in_the_markets_band(counter):
    assert (counter.market.lowest_sale, counter.market.highest_sale) == (Decimal("0.2"), 5)
    await counter.paper.change_market(counter.symbol, band_down="0.9", band_up="1.1")
    market = await fresh_market(counter)
    assert (market.lowest_sale, market.highest_sale) == (Decimal("0.9"), Decimal("1.1"))

    entry = await bought_bare(counter)
    stop, target = counter.exit(entry, Leg.STOP, 9, at=90), counter.exit(entry, Leg.TARGET, 9, at=111)
    pair = stop._replace(intent=stop.intent.model_copy(update={"partner": target.intent}))
    for order in (counter.exit(entry, Leg.STOP, 9, at=88), pair):
        outcome = await counter.place(order)
        assert (type(outcome), "PERCENT_PRICE_BY_SIDE" in outcome.detail) == (Reject, True)
    await counter.placed(stop)


@on("binance")
async def test_on_spot_a_filter_failure_is_definite_under_the_engines_code_too(counter):
    entry = await bought_bare(counter)
    await counter.fault("stop", executes=False, reply=Canned.error(400, -2010, "Filter failure: MAX_NUM_ALGO_ORDERS"))
    assert isinstance(await counter.place(counter.exit(entry, Leg.STOP, 9, at=95)), Reject)
