"""What real venues send that the paper one does not: other people's odd rows, a proxy's refusals, rare codes."""

import json
from decimal import Decimal

import pytest

from onceward_infra.ports import free_port
from onceward_infra.secrets import Credentials
from onceward_schemas.event import Leg, Reject
from onceward_schemas.message import DAY_MS
from onceward_schemas.redaction import MARK
from onceward_services.paper.faults import Canned
from onceward_services.venues.adapter import ReadFailed
from onceward_services.venues.transport.wire import new_http_client
from tests.simulation.venues import VENUES, bybit_error, okx_error


def on(*names):
    return pytest.mark.parametrize("venue", [VENUES[name] for name in names], ids=names)


def bend(counter, change):
    """From now on `change` may edit each object in each reply."""
    send = counter.session.wire.send

    def walk(value):
        if isinstance(value, dict):
            change(value)
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            walk(each)

    async def bent(request, timeout_s):
        reply = await send(request, timeout_s)
        walk(reply.body)
        return reply

    counter.session.wire.send = bent


def replacing(field, value, where=lambda row: True):
    return lambda row: row.update({field: value}) if field in row and where(row) else None


# Rows that cannot be read

ORDER_FIELD = {"binanceusdm": "status", "binance": "status", "bybit": "orderStatus", "okx": "state", "oanda": "units"}
MARKET_FIELD = {
    "binanceusdm": "filters",
    "binance": "filters",
    "bybit": "settleCoin",
    "okx": "tickSz",
    "oanda": "pipLocation",
}
POSITION_FIELD = {"binanceusdm": "positionAmt", "bybit": "size", "okx": "pos"}
FILL_FIELD = {"binanceusdm": "price", "binance": "qty", "bybit": "execPrice", "okx": "fillPx", "oanda": "units"}


async def test_an_order_that_cannot_be_read_fails_the_list_only_if_it_is_ours(counter):
    field = ORDER_FIELD[counter.venue.name]
    theirs = counter.entry(at=97)
    await counter.placed(theirs._replace(intent=theirs.intent.model_copy(update={"client_id": "byhand"})))
    bend(counter, replacing(field, "UNHEARD_OF", lambda row: "byhand" in str(row)))
    ours = await counter.placed(counter.entry(at=98))
    listed = await counter.adapter.open_orders(counter.market)
    assert sorted((r.client_id == ours.intent.client_id, r.state) for r in listed) == [(False, "open"), (True, "open")]

    bend(counter, replacing(field, "UNHEARD_OF"))
    with pytest.raises(ReadFailed, match=f"`{field}`"):
        await counter.adapter.open_orders(counter.market)


async def test_a_market_that_cannot_be_read_is_left_out_unless_none_can(counter):
    field, everything = MARKET_FIELD[counter.venue.name], (await counter.adapter.catalogue()).markets
    bend(counter, lambda row: counter.market.id in row.values() and row.pop(field, None))
    assert (await counter.adapter.catalogue()).markets == [each for each in everything if each != counter.market]
    await counter.session.endpoint.read_markets(counter.adapter)
    assert counter.session.endpoint.markets.get(counter.symbol) == counter.market  # It does not look delisted.

    bend(counter, lambda row: row.pop(field, None))
    with pytest.raises(ReadFailed, match=f"`{field}`"):
        await counter.adapter.catalogue()


@on(*POSITION_FIELD)
async def test_a_position_that_cannot_be_read_fails_the_list_only_on_a_symbol_that_was_asked_about(counter):
    field = POSITION_FIELD[counter.venue.name]
    await counter.placed(counter.entry())
    bend(counter, replacing(field, "odd"))
    assert (await counter.adapter.positions([counter.session.endpoint.markets.get("ETHUSDT")])).held == {}
    with pytest.raises(ReadFailed, match=f"`{field}`"):
        await counter.adapter.positions([counter.market])


@on(*POSITION_FIELD)
async def test_a_position_that_names_no_symbol_may_be_ours(counter):
    await counter.placed(counter.entry())
    for name in ("symbol", "instId"):
        bend(counter, replacing(name, None))
    with pytest.raises(ReadFailed):
        await counter.adapter.positions([counter.market])


async def test_a_fill_that_cannot_be_read_fails_the_list(counter):
    field, since = FILL_FIELD[counter.venue.name], counter.session.now() - 5_000
    await counter.placed(counter.entry())
    bend(counter, replacing(field, "odd"))
    with pytest.raises(ReadFailed, match=f"`{field}`"):
        await counter.adapter.fills(counter.market, since)


# Refusals

REFUSALS = {
    "binanceusdm": [Canned.error(400, code) for code in (-4411, -4088, -4210, -4211, -2017, -1109)],
    "binance": [
        Canned.error(400, -2010, text)
        for text in ("Symbol not whitelisted for API key.", "Rest API trading is not enabled.")
    ],
    "bybit": [
        *map(bybit_error, (110085, 110086, 110089, 110118, 110120, 110121, 110123, 110124, 110125, 110132, 3400139))
    ],
    "okx": [
        *map(okx_error, (50033, 50051, 50067, 50120, 50121, 50122, 51101, 51185, 51186, 51187, 51203)),
        *map(okx_error, (54024, 54030, 54031, 54072)),
    ],
}
BLOCKED = {
    "binanceusdm": Canned(status=451, body='{"code":0,"msg":"Service unavailable from a restricted location."}'),
    "bybit": Canned(status=403, body="{\n error:The distribution is configured to block access from your country\n}"),
}


@on(*REFUSALS)
async def test_a_definite_refusal_is_not_unknown(counter):
    for reply in REFUSALS[counter.venue.name]:
        await counter.fault("entry", executes=False, reply=reply)
        outcome = await counter.place(counter.entry())
        assert isinstance(outcome, Reject) and outcome.code in reply.body, reply


@on(*BLOCKED)
async def test_a_blocked_country_is_named_and_is_no_ban(counter):
    await counter.fault("all", times=None, executes=False, reply=BLOCKED[counter.venue.name])
    outcome = await counter.place(counter.entry())
    assert (outcome.kind, "does not serve the country" in outcome.detail) == ("reject", True)
    with pytest.raises(ReadFailed, match=r"restricted location|from your country"):
        await counter.adapter.equity(None)
    assert counter.bans == []


async def test_the_venues_words_are_shown_without_a_code_of_its_own_and_with_no_signature(counter):
    words = f"Closed for an upgrade. signature={'f' * 64}"
    for body in (json.dumps({"code": 0, "msg": words}), words):
        await counter.fault("entry", executes=False, reply=Canned(status=400, body=body))
        outcome = await counter.place(counter.entry())
        assert (outcome.kind, "for an upgrade" in outcome.detail, "fff" in outcome.detail) == ("unknown", True, False)


@on("okx")
@pytest.mark.parametrize(
    "echo",
    [
        "OK-ACCESS-PASSPHRASE: paper-ann",
        json.dumps({"error": "passphrase=paper-ann"}),
        json.dumps({"code": "1", "msg": "", "data": [{"sCode": "59999", "sMsg": "Bad header paper-ann"}]}),
        "Bad signature " + "Zm9vYmFy+/" * 34 + "AB==",
        "Bad signature " + "Zm9vYmFy%2B%2F" * 9 + "AB%3D%3D",
    ],
)
async def test_a_reply_that_echoes_the_request_shows_no_passphrase_and_no_part_of_a_signature(counter, echo):
    await counter.fault("entry", executes=False, reply=Canned(status=400, body=echo))
    detail = (await counter.place(counter.entry())).detail
    assert (MARK in detail, "paper-ann" in detail, "Zm9v" in detail) == (True, False, False)


async def test_an_order_for_which_no_connection_was_made_is_not_unknown(counter):
    kind, entry = counter.session.endpoint.kind, counter.entry()
    async with new_http_client() as http:
        keys = Credentials("ann", "paper-ann", passphrase="paper-ann", account_id="ann")
        counter.session.wire = kind.wire.open(kind.exchange_id, f"http://127.0.0.1:{free_port()}", http, keys)
        outcomes = [await counter.place(order) for order in (entry, counter.exit(entry, Leg.CLOSE, 10))]
    assert [(outcome.kind, outcome.reason) for outcome in outcomes] == [("reject", "venue_unreachable")] * 2
    assert counter.session.failures


# Binance USD-M


@on("binanceusdm")
@pytest.mark.parametrize(("days", "fills", "state"), [(2, 0, None), (4, 0, "ended"), (4, 4, None), (91, 0, None)])
async def test_an_order_that_usdm_has_forgotten_after_three_days_has_ended_unfilled(counter, days, fills, state):
    entry = await counter.placed(counter.entry(at=98))
    if fills:
        await counter.paper.fill("ann", entry.intent.client_id, fills)
    cancelled = await counter.adapter.cancel(entry, counter.session.now() + 5_000)
    await counter.fault("look_up", times=None, executes=False, reply=Canned.error(400, -2013))
    aged = entry.intent.model_copy(update={"deadline": entry.intent.deadline - days * DAY_MS})
    report = await counter.adapter.look_up(entry._replace(intent=aged, venue_id=cancelled.venue_id))
    assert (report and report.state) == state


@on("binanceusdm")
async def test_portfolio_margin_is_named_as_a_cause_of_a_refused_key(counter):
    await counter.paper.set_account("ann", portfolio_margin=True)
    with pytest.raises(ReadFailed, match=r"-2015.*Portfolio Margin"):
        await counter.adapter.equity(None)


@on("binanceusdm")
async def test_on_multi_asset_margin_all_collateral_backs_a_usdc_market(counter):
    usdc = counter.market.model_copy(update={"settle": "USDC"})
    assert await counter.adapter.equity(usdc) == 0
    bend(counter, replacing("multiAssetsMargin", True))
    assert await counter.adapter.equity(usdc) == await counter.adapter.equity(None) > 0


# Bybit


@on("bybit")
@pytest.mark.parametrize("isolated", [False, True])
async def test_coins_that_are_not_collateral_are_no_equity(counter, isolated):
    equity = await counter.adapter.equity(counter.market)
    bend(counter, replacing("totalEquity", str(equity * 9)))
    if isolated:
        bend(counter, replacing("totalMarginBalance", ""))
    assert await counter.adapter.equity(counter.market) == equity


@on("bybit")
async def test_a_short_page_is_the_last_though_it_has_a_cursor(counter):
    await counter.placed(counter.entry())
    assert await counter.adapter.open_orders(counter.market)
    assert (await counter.adapter.positions([counter.market])).held
    ledger = await counter.ledger()
    assert [len(ledger.requests_for(read)) for read in ("open_orders", "positions")] == [1, 1]


@on("bybit")
async def test_a_cancel_takes_every_stop_that_the_fills_of_one_entry_brought(counter):
    entry = counter.entry(at=98)
    entry = await counter.placed(entry._replace(terms=entry.terms.model_copy(update={"attached_stop": counter.at(95)})))
    for size in (4, 6):
        await counter.paper.fill("ann", entry.intent.client_id, size)
    assert len((await counter.ledger()).open_stops()) == 2
    stop = counter.exit(entry, Leg.STOP, 0, 95)
    stop = stop._replace(intent=stop.intent.model_copy(update={"client_id": entry.terms.first_stop_id}))
    found = await counter.adapter.look_up(stop)
    await counter.adapter.cancel(stop._replace(venue_id=found.venue_id), counter.session.now() + 5_000)
    assert (await counter.ledger()).open_stops() == []


@on("bybit")
async def test_a_usdc_entry_in_hedge_mode_is_refused_without_doubting_the_mode(counter):
    entry, usdc = counter.entry(), counter.market.model_copy(update={"settle": "USDC"})
    outcome = await counter.adapter.place(entry.intent, entry.terms.model_copy(update={"market": usdc, "hedged": True}))
    assert (outcome.reason, (await counter.ledger()).requests_for("entry")) == ("venue_refused", [])


@on("bybit")
async def test_demo_trading_need_not_tell_a_keys_permissions(counter):
    await counter.fault("settings", executes=False, reply=bybit_error(10032))
    assert await counter.adapter.permissions() is None


@on("bybit")
async def test_no_broker_is_named(counter):
    client = counter.session.wire._client
    post, sent = client.session.post, []
    client.session.post = lambda url, **options: sent.append(options["headers"]) or post(url, **options)
    await counter.placed(counter.entry())
    assert ["referer" in map(str.lower, headers) for headers in sent] == [False]


# OKX


@on("okx")
@pytest.mark.parametrize(("level", "words"), [("1", "Spot mode"), ("2", ""), ("3", ""), ("4", "reduce-only")])
async def test_an_account_level_without_reduce_only_swaps_is_objected_to(counter, level, words):
    bend(counter, replacing("acctLv", level))
    objection = (await counter.adapter.permissions()).objection
    assert words in objection if words else objection is None


@on("okx")
async def test_an_isolated_short_is_not_netted_against_our_cross_long(counter):
    await counter.placed(counter.entry())

    def add_a_short(body):
        if (rows := body.get("data")) and "pos" in rows[0]:
            rows.append(rows[0] | {"mgnMode": "isolated", "pos": str(-Decimal(rows[0]["pos"]))})

    bend(counter, add_a_short)
    position = (await counter.adapter.positions([counter.market])).held[counter.market.key]
    assert position.long == position.short > 0
