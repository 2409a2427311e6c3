"""What every adapter must do, judged from the paper venue's ledger. `tests/e2e/test_venues.py` has the rest."""

import asyncio
from decimal import Decimal

import pytest

from onceward_schemas.event import Ack, Leg, Reject, Unknown
from onceward_services.paper.faults import Ban, Canned, Lag
from onceward_services.venues.adapter import ReadFailed
from tests.simulation.venues import bybit_error, oanda_error, okx_error

JUNK = {
    "status 507": Canned(status=507),
    "status 523": Canned.page(523),
    "status 524": Canned.page(524),
    "an empty 200": Canned(status=200),
    "an HTML 200": Canned.page(200),
    "an empty object": Canned(status=200, body="{}"),
    "a proxy's 404": Canned.page(404),
    "a proxy's JSON": Canned(status=502, body='{"message": "Bad gateway"}'),
    "a cut body": "cut",
    "malformed HTTP": "malformed",
    "a dropped connection": "drop",
}
BINANCE = {
    "-1006": Canned.error(400, -1006),
    "-1007": Canned.error(408, -1007),
    "-1000 under 503": Canned.error(503, -1000),
    "an unheard-of code under 500": Canned.error(500, -9876),
    "a refusal's code under 503": Canned.error(503, -1013),
    "duplicate id -2010": Canned.error(400, -2010, "Duplicate order sent."),
    "duplicate id -4116": Canned.error(400, -4116),
}
DANGEROUS = {
    "binanceusdm": BINANCE,
    "binance": BINANCE,
    "bybit": {
        **{str(code): bybit_error(code) for code in (10000, 10016, 3400214, 170146, 110072)},
        "a refusal's code under 502": bybit_error(110007, 502),
        "success with no order": bybit_error(0),
    },
    "okx": {
        **{str(code): okx_error(code) for code in (51149, 50004, 50026, 51016, 51065)},
        "51149 under code 2": okx_error(51149, outer=2),
        "a refusal's code under 502": okx_error(51008, 502),
        "success with no order": okx_error(0, outer=0),
    },
    "oanda": {
        "duplicate id": oanda_error("CLIENT_ORDER_ID_ALREADY_EXISTS"),
        "an internal error": oanda_error("INTERNAL_SERVER_ERROR"),
        "a refusal's code under 500": oanda_error("INSUFFICIENT_MARGIN", 500),
        "created, with no order": Canned(status=201, body='{"lastTransactionID": "7"}'),
    },
}
PAST_A_PAGE = {"bybit": 101, "okx": 101}


@pytest.mark.parametrize("executes", [True, False], ids=["filled", "never arrived"])
async def test_a_dangerous_reply_is_unknown_and_a_look_up_tells_the_truth(counter, executes):
    replies = JUNK | DANGEROUS[counter.venue.name] | {"a redirect": Canned(status=307, headers={"Location": "?"})}
    for name, reply in replies.items():
        entry = counter.entry()
        await counter.fault("entry", executes=executes, reply=reply)
        assert isinstance(await counter.place(entry), Unknown), name
        report = await counter.adapter.look_up(entry)
        truth = ("filled", entry.intent.quantity, counter.price) if executes else None
        assert (report and (report.state, report.filled, report.average_price)) == truth, name
    ledger = await counter.ledger()
    assert (len(ledger.requests_for("entry")), len(ledger.entries())) == (len(replies), len(replies) * executes)


async def test_the_venues_own_word_that_an_id_is_in_use_is_no_refusal(counter):
    entry = await counter.placed(counter.entry(at=99))
    assert isinstance(await counter.place(entry), Unknown)
    assert len((await counter.ledger()).open_orders()) == 1


async def test_a_definite_refusal_is_told_with_its_reason(counter):
    await counter.paper.set_account("ann", balance="0.0001")
    outcome = await counter.place(counter.entry())
    assert (type(outcome), outcome.reason, (await counter.ledger()).fills) == (Reject, "insufficient_funds", [])


async def test_a_request_that_leaves_after_its_deadline_is_refused_where_the_venue_can(counter):
    outcome = await counter.place(counter.entry(deadline=counter.session.now() - 100))
    filled = bool((await counter.ledger()).fills)
    if counter.adapter.traits.enforces_deadline:
        assert (type(outcome), outcome.reason, filled) == (Reject, "clock", False)
    else:
        assert (type(outcome), filled) == (Ack, True)


async def test_a_cancel_whose_reply_is_lost_is_settled_by_a_look_up(counter):
    entry = await counter.placed(counter.entry(at=99))
    await counter.fault("cancel", reply="drop")
    report = await counter.adapter.cancel(entry, counter.session.now() + 5_000) or await counter.adapter.look_up(entry)
    assert (report.state, report.filled) == ("ended", 0)
    assert [order.status for order in (await counter.ledger()).entries()] == ["cancelled"]


async def test_a_partial_close_whose_connection_drops_is_sent_once_and_found(counter):
    entry = await counter.placed(counter.entry())
    before, close = (await counter.ledger()).position(counter.symbol), counter.exit(entry, Leg.CLOSE, 3)
    await counter.fault("close", reply="drop")
    assert isinstance(await counter.place(close), Unknown)
    assert (await counter.ledger()).position(counter.symbol) == before - 3
    assert (await counter.adapter.look_up(close)).filled == counter.contracts(3)


async def test_junk_in_reply_to_a_read_is_a_failure_and_never_an_empty_answer(counter):
    entry, adapter, market = await counter.placed(counter.entry()), counter.adapter, counter.market
    orders = [entry, counter.exit(entry, Leg.STOP, 9, at=95), counter.exit(entry, Leg.CLOSE, 9)]
    for name, reply in JUNK.items():
        await counter.fault("read", reply=reply, times=None)
        reads = [adapter.open_orders(market), adapter.fills(market, counter.session.now()), adapter.positions([market])]
        reads += [adapter.equity(market), *map(adapter.look_up, orders)]
        answers = await asyncio.gather(*reads, return_exceptions=True)
        assert {type(answer) for answer in answers} == {ReadFailed}, (name, answers)
        await counter.paper.clear()


async def test_a_lagging_look_up_finds_nothing_and_then_the_order(counter):
    lag = await counter.paper.inject(Lag(account="ann", seconds=600))
    entry = await counter.placed(counter.entry())
    assert await counter.adapter.look_up(entry) is None
    await counter.paper.clear(lag)
    assert (await counter.adapter.look_up(entry)).state == "filled"


async def test_open_orders_are_read_past_the_first_page(counter):
    ours = await counter.placed(counter.entry(at=99))
    for _ in range(101):
        await counter.paper.manual_order("ann", counter.symbol, "buy", 1, kind="limit", price=counter.at(90))
    reports = await counter.adapter.open_orders(counter.market)
    assert len({report.client_id for report in reports}) == len((await counter.ledger()).open_orders()) == 102
    assert ours.intent.client_id in {report.client_id for report in reports}


async def test_fills_are_read_past_the_first_page_and_the_first_week(counter):
    for _ in range(number := PAST_A_PAGE.get(counter.venue.name, 1001)):
        await counter.paper.manual_order("ann", counter.symbol, "buy", 1)
    fills = await counter.adapter.fills(counter.market, counter.session.now() - 8 * 86_400_000)
    held = counter.contracts((await counter.ledger()).position(counter.symbol))
    assert (len({fill.id for fill in fills}), sum(fill.quantity for fill in fills)) == (number, held)
    assert (await counter.adapter.positions([counter.market])).held[counter.symbol].long == held


@pytest.mark.parametrize("account", ["ann", None], ids=["of the key", "of the address"])
async def test_after_a_ban_nothing_more_is_sent(counter, account):
    await counter.paper.inject(Ban(account=account, seconds=600))
    assert not isinstance(await counter.place(counter.entry()), Ack)
    [ban] = counter.bans
    assert ban.until > ban.since

    # A venue that names no end is tried again after a second, which a slow machine could outlast.
    counter.session.endpoint.bans.add(ban.model_copy(update={"until": ban.until + 600_000}))
    seen = len((await counter.ledger()).requests)
    assert (await counter.place(counter.entry())).reason == "banned"
    with pytest.raises(ReadFailed):
        await counter.adapter.positions([counter.market])
    assert len((await counter.ledger()).requests) == seen


async def test_equity_is_in_the_quote_currency(counter):
    market = counter.session.endpoint.markets.get(counter.venue.symbols[1])
    rate = await counter.adapter.price(market) if market.quote == "JPY" else 1
    assert await counter.adapter.equity(market) == pytest.approx(1_000_000 * Decimal(rate), rel=Decimal("1e-4"))


async def test_a_key_that_can_withdraw_is_told(counter):
    await counter.paper.set_account("ann", can_withdraw=True)
    assert await counter.adapter.permissions() == (None if counter.venue.name == "oanda" else (True, True, None))


async def test_a_reply_that_is_too_long_is_cut_off_and_leaves_the_order_unknown(counter, monkeypatch):
    monkeypatch.setattr("onceward_services.venues.transport.wire.MAX_REPLY_BYTES", 100_000)
    await counter.fault("entry", reply=Canned(status=200, body=" " * 1_000_000))
    outcome = await counter.place(counter.entry())
    assert (outcome.kind, "cut off" in outcome.detail) == ("unknown", True)
    assert await counter.adapter.price(counter.market)
