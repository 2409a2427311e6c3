"""Streams make things known sooner, and nothing depends on them."""

import logging

import pytest

from onceward_services.paper.faults import Ban, DropStream, Lag, SilentStream

VENUES = {"binanceusdm": "1", "binance": "1", "bybit": "1", "okx": "10"}
NEVER_S = 3_600


async def streaming(services, **entry):
    """Sends an entry, and waits for its stream."""
    sent = services.send(amount=VENUES[services.settings.accounts["ann"].venue], **entry)
    await services.result(sent, "resting" if "price" in entry else "protected")
    return sent, await services.ledger(lambda ledger: ledger.streams)


@pytest.mark.parametrize("venue", VENUES)
async def test_a_stop_out_is_seen_with_no_sweep_also_after_a_drop(start, paper, venue, caplog):
    services = await start(venue, sweep_every_s=NEVER_S)
    sent, _ = await streaming(services)
    await paper.inject(DropStream(account="ann"))
    await services.until(lambda: "Stream lost" in caplog.text)
    await services.ledger(lambda ledger: ledger.streams)

    await paper.set_price("SOLUSDT", 94)
    assert (await services.result(sent, "closed")).reason == "stop_loss"
    assert len((await services.ledger()).requests_for("entry")) == 1


async def test_a_look_up_is_repeated_while_reads_lag_behind_the_stream(start, paper):
    services = await start("binanceusdm", sweep_every_s=NEVER_S)
    sent, ledger = await streaming(services)
    await services.ledger(lambda now: now.read_ms > ledger.read_ms + 500)  # The stop is now older than the lag.
    await paper.inject(Lag(account="ann", seconds=0.5))
    await paper.set_price("SOLUSDT", 94)
    assert (await services.result(sent, "closed")).reason == "stop_loss"


async def test_each_part_of_a_resting_entry_gets_its_stop(start, paper):
    services = await start("binanceusdm")
    _, ledger = await streaming(services, price="99")
    await paper.fill("ann", ledger.entries()[0].client_id, "0.4")
    await services.ledger(lambda ledger: ledger.open_stops())
    await paper.fill("ann", ledger.entries()[0].client_id)
    await services.ledger(lambda ledger: [stop.quantity for stop in ledger.open_stops()] == [1])


async def test_a_liquidation_starts_a_sweep(start, paper):
    services = await start("binanceusdm", sweep_every_s=NEVER_S)
    sent, _ = await streaming(services)
    await paper.liquidate("ann", "SOLUSDT")
    assert (await services.result(sent, "closed")).reason == "external"
    await services.ledger(lambda ledger: not ledger.open_orders())


@pytest.mark.parametrize("fault", [SilentStream(), DropStream(seconds=NEVER_S)], ids=["silent", "dropped"])
async def test_polling_alone_finds_the_fill_and_the_stop_out(start, paper, fault, caplog):
    caplog.set_level(logging.INFO)
    services = await start("binanceusdm", sweep_every_s=1)
    sent, ledger = await streaming(services, price="99")
    await paper.inject(fault)
    await paper.fill("ann", ledger.entries()[0].client_id)
    await services.result(sent, "protected")
    await paper.set_price("SOLUSDT", 94)
    assert (await services.result(sent, "closed")).reason == "stop_loss"
    ledger = await services.ledger()
    assert (len(ledger.requests_for("entry")), ledger.position("SOLUSDT")) == (1, 0)
    assert not services.events("interrupted")[1:]
    assert "listenKey" not in caplog.text


async def test_a_stream_is_open_before_the_first_entry_and_only_while_the_partition_is_ours(start):
    services = await start("binanceusdm", sweep_every_s=0.1)
    await services.ledger(lambda ledger: ledger.streams)
    _, ledger = await streaming(services)
    assert not [request for request in ledger.requests if "leverageBracket" in request.path]  # ccxt's own reads
    services.instances["reconciler"].assigned(frozenset())
    await services.ledger(lambda ledger: not ledger.streams)


async def test_a_lost_stream_waits_for_a_ban_to_end(start, paper):
    services = await start("binanceusdm", sweep_every_s=NEVER_S)
    await streaming(services)
    await paper.inject(Ban(seconds=3))
    await paper.inject(DropStream())
    await services.ledger(lambda ledger: ledger.streams)
    assert [request.status for request in (await paper.ledger()).requests].count(429) <= 1
