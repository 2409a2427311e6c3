"""Scenes in which many accounts want the same thing at once."""

import asyncio
from collections import Counter

import pytest

from onceward_schemas.policy import Policy
from onceward_services.paper.faults import Rule
from onceward_services.paper.limits import Limits
from onceward_services.placement.admission import TURNS_AT_ONCE
from onceward_services.reconciler.account import FLAT_APART_MS
from onceward_services.runtime.admission import LONGEST_HOLD_S
from tests.simulation.stage import events, send, stage, start
from tests.simulation.world import POLICY, Simulation

DEFAULTS = Policy()


def with_crowd(sim, size, policy=POLICY, url=None):
    url, names = url or sim.settings.accounts["a"].base_url, [f"c{number}" for number in range(size)]
    crowd = {name: sim.profile.account(name, url, groups=("crowd",), policy=policy) for name in names}
    sim.settings = sim.streams.settings = sim.settings.model_copy(update={"accounts": sim.settings.accounts | crowd})
    return names


async def start_with_a_lot_each(sim):
    sim.venue.limits = Limits.lifted()
    await start(sim)
    await asyncio.sleep(5)
    send(sim, account=None, group="crowd")
    await asyncio.sleep(3)


def test_an_account_with_a_position_is_swept_ahead_of_a_crowd_of_flat_ones():
    """At the venue's real limits, reading the crowd for the first time takes several minutes."""
    sim = Simulation(1, "binanceusdm")
    with_crowd(sim, 400)

    async def play():
        await start(sim)
        await asyncio.sleep(61 - sim.scheduler.wall_ms() % 60_000 / 1000)
        send(sim)
        await asyncio.sleep(5)
        sim.venue.engine.end(*sim.venue.account_ledger("a").open_stops())
        await asyncio.sleep(65)

    stage(sim, play)
    assert len(events(sim, "synced")) < 300
    assert len(sim.venue.account_ledger("a").open_stops()) == 1


def most_within(times, span_ms):
    return max(sum(at <= other < at + span_ms for other in times) for at in times)


@pytest.mark.parametrize(
    ("venue", "change", "first_request"),
    [
        ("binanceusdm", {"action": "close", "stop_loss": None}, "close"),
        ("binanceusdm", {"action": "move_stop", "stop_loss": "96"}, "stop"),
        ("binance", {"action": "close", "stop_loss": None}, "cancel"),
    ],
)
def test_a_crowd_of_closes_or_moves_takes_turns(venue, change, first_request):
    """All at once, they would time out, and hold up the stops of other accounts."""
    sim = Simulation(1, venue)
    names = with_crowd(sim, 4 * TURNS_AT_ONCE)

    async def play():
        await start_with_a_lot_each(sim)
        began = sim.scheduler.wall_ms()
        send(sim, "s2", account=None, group="crowd", amount=None, **change)
        await asyncio.sleep(3)
        return began

    began = stage(sim, play)
    requests = [request for name in names for request in sim.venue.account_ledger(name).requests]
    times = [r.arrived_ms for r in requests if r.operation == first_request and r.arrived_ms > began]
    assert len(times) == len(names)
    assert most_within(times, 50) < 2 * TURNS_AT_ONCE


def test_sweeps_of_flat_accounts_are_spread_out_however_large_the_budget():
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, 100)

    async def play():
        sim.venue.limits = Limits.lifted()
        await start(sim)
        await asyncio.sleep(2 * len(names) * FLAT_APART_MS / 1000)

    stage(sim, play)
    ledgers = [sim.venue.account_ledger(name).requests for name in names]
    sweeps = [[r.arrived_ms for r in requests if r.operation == "positions"][1:] for requests in ledgers]
    assert {len(times) for times in sweeps} == {1, 2}
    assert most_within([at for times in sweeps for at in times], 10 * FLAT_APART_MS) <= 25


def test_flat_accounts_take_under_a_quarter_of_the_limit_as_soon_as_they_are_synced():
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, 400, DEFAULTS)

    async def play():
        await start(sim)
        await asyncio.sleep(8 * 60)

    stage(sim, play)
    requests = [request for name in names for request in sim.venue.account_ledger(name).requests]
    synced_at = max(min(r.arrived_ms for r in sim.venue.account_ledger(name).requests) for name in names)
    sweeps = [r.arrived_ms for r in requests if r.operation == "positions" and r.arrived_ms > synced_at]
    assert 0 < 5 * most_within(sweeps, 60_000) < Limits().weight_per_minute / 4


def test_a_shutdown_amid_a_crowd_of_spot_closes_leaves_no_lot_bare():
    sim = Simulation(1, "binance")
    names = with_crowd(sim, 4 * TURNS_AT_ONCE)

    async def play():
        sim.venue.limits = Limits.lifted()
        await start(sim)
        await asyncio.sleep(5)
        for number in range(4):
            send(sim, f"s{number}", account=None, group="crowd", allow_repeat=True)
        await asyncio.sleep(8)
        send(sim, "close", account=None, group="crowd", action="close", amount=None, stop_loss=None)
        await asyncio.sleep(0.3)
        [placement] = sim.running("placement")
        placement.process.call_soon(placement.stop.set)
        await asyncio.sleep(5)

    stage(sim, play)
    ledgers = [sim.venue.account_ledger(name) for name in names]
    sold = sum(request.operation == "close" for ledger in ledgers for request in ledger.requests)
    assert 0 < sold < 4 * len(names)
    assert sum(len(ledger.open_stops()) for ledger in ledgers) == 4 * len(names) - sold


def test_a_key_that_was_made_safe_does_not_wait_for_the_sweep_of_a_crowd():
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, 100)[:10]

    async def play():
        sim.venue.limits = Limits.lifted()
        for name in names:
            sim.venue.engine.set_account(name, can_withdraw=True)
        await start(sim)
        await asyncio.sleep(3)
        for name in names:
            sim.venue.engine.set_account(name, can_withdraw=False)
        await asyncio.sleep(2 * POLICY.sweep_every_s)

    stage(sim, play)
    firing = Counter(alert.firing for alert in events(sim, "alert") if alert.code == "unsafe_key")
    assert firing == {True: len(names), False: len(names)}


def serve_in_single_file(venue, per_s):
    serve, counter = venue.serve, asyncio.Lock()

    async def queued(request):
        async with counter:
            await asyncio.sleep(1 / per_s)
        return await serve(request)

    venue.serve = queued


def test_a_crowd_of_entries_goes_at_the_pace_of_a_slow_venue():
    """Any faster, and their stops would time out in the venue's own queue."""
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, 200, DEFAULTS)

    async def play():
        sim.venue.limits = Limits.lifted()
        await start(sim)
        await asyncio.sleep(10)
        serve_in_single_file(sim.venue, per_s=75)
        send(sim, account=None, group="crowd")
        await asyncio.sleep(25)

    stage(sim, play)
    ledgers = [sim.venue.account_ledger(name) for name in names]
    assert Counter((len(ledger.entries()), len(ledger.open_stops())) for ledger in ledgers) == {(1, 1): len(names)}
    assert max(span.seconds for ledger in ledgers for span in ledger.bare_spans()) < 2


def test_a_crowd_of_spot_closes_goes_at_the_pace_of_a_slow_venue():
    """Each lot is bare from the cancel of its stop until its sale."""
    sim = Simulation(1, "binance")
    names = with_crowd(sim, 4 * TURNS_AT_ONCE, DEFAULTS)

    async def play():
        await start_with_a_lot_each(sim)
        serve_in_single_file(sim.venue, per_s=100)
        send(sim, "s2", account=None, group="crowd", action="close", amount=None, stop_loss=None)
        await asyncio.sleep(8)

    stage(sim, play)
    spans = [span for name in names for span in sim.venue.account_ledger(name).bare_spans()]
    assert Counter(span.ongoing for span in spans) == {False: 2 * len(names)}
    assert max(span.seconds for span in spans) < 0.8


@pytest.mark.parametrize(("url", "within_s"), [(None, LONGEST_HOLD_S + 0.5), ("http://127.0.0.1:2", 0.5)])
def test_accounts_that_hang_delay_their_own_venue_briefly_and_no_other(url, within_s):
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, TURNS_AT_ONCE, DEFAULTS, url)

    async def play():
        sim.venue.limits = Limits.lifted()
        for name in names:
            sim.venue.faults.add(Rule(account=name, operation="entry", executes=False, reply="never"))
        await start(sim)
        await asyncio.sleep(3)
        send(sim, account=None, group="crowd")
        await asyncio.sleep(0.5)
        send(sim, "s2")
        await asyncio.sleep(within_s)

    stage(sim, play)
    assert len(sim.venue.account_ledger("a").entries()) == 1


def test_an_account_that_hangs_with_many_lots_to_close_delays_no_other():
    sim = Simulation(1, "binanceusdm")
    [hung] = with_crowd(sim, 1, DEFAULTS)

    async def play():
        sim.venue.limits = Limits.lifted()
        await start(sim)
        send(sim)
        for number in range(TURNS_AT_ONCE):
            send(sim, f"h{number}", account=hung, allow_repeat=True)
        await asyncio.sleep(8)
        assert len(sim.venue.account_ledger(hung).open_stops()) == TURNS_AT_ONCE
        sim.venue.faults.add(Rule(account=hung, times=None, executes=False, reply="never"))
        send(sim, "all", account=hung, action="close", amount=None, stop_loss=None)
        await asyncio.sleep(0.3)
        send(sim, "close", action="close", amount=None, stop_loss=None)
        await asyncio.sleep(0.6)

    stage(sim, play)
    assert [request.operation for request in sim.venue.account_ledger("a").requests].count("close") == 1


@pytest.mark.parametrize(
    ("change", "stops"),
    [
        ({"action": "move_stop", "stop_loss": "96"}, [(1, 96), (1, 96)]),
        ({"action": "close", "percent": 50, "stop_loss": None}, [(1, 95)]),
    ],
)
def test_a_move_or_a_partial_close_waits_for_the_entries_that_are_queued_before_it(change, stops):
    sim = Simulation(1, "binanceusdm")
    names = with_crowd(sim, TURNS_AT_ONCE, DEFAULTS)

    async def play():
        sim.venue.limits = Limits.lifted()
        for name in names:
            sim.venue.faults.add(Rule(account=name, operation="entry", times=2, executes=False, reply="never"))
        await start(sim)
        await asyncio.sleep(3)
        send(sim, account=None, group="crowd")
        await asyncio.sleep(0.3)
        send(sim, "s2")
        send(sim, "s3", allow_repeat=True)
        await asyncio.sleep(0.1)
        send(sim, "s4", amount=None, **change)
        send(sim, "s5", account=None, group="crowd", symbol="ETHUSDT", stop_loss="2900")  # between its two entries
        await asyncio.sleep(8)

    stage(sim, play)
    assert [(each.quantity, each.trigger_price) for each in sim.venue.account_ledger("a").open_stops()] == stops


def test_moves_on_another_symbol_do_not_send_an_entry_to_the_back_of_the_queue():
    sim = Simulation(1, "binanceusdm")
    with_crowd(sim, 4 * TURNS_AT_ONCE, DEFAULTS)

    async def play():
        sim.venue.limits = Limits.lifted()
        await start(sim)
        await asyncio.sleep(5)
        sim.venue.faults.add(Rule(operation="positions", times=None, delay_s=0.4))
        send(sim)
        await asyncio.sleep(0.1)
        send(sim, "s2", account=None, group="crowd")
        await asyncio.sleep(0.1)
        send(sim, "s3", symbol="ETHUSDT", action="move_stop", amount=None, stop_loss="2900")
        await asyncio.sleep(0.8)

    stage(sim, play)
    assert len(sim.venue.account_ledger("a").entries()) == 1
