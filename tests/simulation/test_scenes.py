"""Single scenes on virtual time, which random seeds are too coarse to judge."""

import asyncio
from collections import Counter
from decimal import Decimal

import pytest

from onceward_schemas.event import JournalRecord
from onceward_schemas.topics import Topic
from onceward_services.book.model.priority import Priority
from onceward_services.paper.faults import Ban, Rule
from onceward_services.paper.limits import Limits
from onceward_services.placement.owner import LINGER_S
from tests.simulation.stage import events, send, stage, start
from tests.simulation.world import POLICY, Simulation


def assert_protected_in_time(sim):
    [span] = sim.venue.account_ledger("a").bare_spans()
    assert (span.ongoing, span.seconds < POLICY.protect_within_s) == (False, True)


def test_a_new_instance_works_at_once_on_an_address_whose_limit_was_raised():
    """The venue's count is then far above the usual limit, which is all that the instance knows at first."""
    sim = Simulation(1, "binanceusdm")

    async def play():
        sim.venue.limits = Limits.lifted()
        sim.venue.engine.set_account("a", early_stops=False)
        sim.venue.faults.add(Rule(operation="entry", reply="drop"))
        await start(sim)
        await asyncio.sleep(61 - sim.scheduler.wall_ms() % 60_000 / 1000)
        [placement] = sim.running("placement")
        for _ in range(500):  # Five weight each.
            placement.process.start(placement.instance.venues.sessions["a"].at(Priority.PROTECT).equity(None))
        await asyncio.sleep(1)
        sim.terminate(sim.running("reconciler")[0])
        await asyncio.sleep(5)
        send(sim)
        await asyncio.sleep(8)

    stage(sim, play)
    assert_protected_in_time(sim)


def test_a_short_ban_is_waited_out_and_is_no_outage():
    sim = Simulation(1, "binanceusdm")

    async def play():
        await start(sim)
        for number in range(4):
            send(sim, f"s{number}", price="90", stop_loss="85", allow_repeat=True)
        await asyncio.sleep(3)
        for _ in range(5):
            sim.venue.faults.add(Ban(status=429, seconds=1))
            await asyncio.sleep(4.5)

    stage(sim, play)
    assert any(request.status == 429 for request in sim.venue.account_ledger("a").requests)
    assert events(sim, "interrupted") == []


def test_placement_finds_a_lost_fill_itself_when_the_reconciler_has_died():
    sim = Simulation(1, "binanceusdm")

    async def play():
        sim.venue.engine.set_account("a", early_stops=False)
        await start(sim)
        sim.venue.faults.add(Rule(operation="entry", reply="never"))
        sim.running("reconciler")[0].process.dead = True
        send(sim)
        await asyncio.sleep(10)

    stage(sim, play)
    assert_protected_in_time(sim)


def test_one_read_of_the_position_serves_only_the_signals_that_came_before_it():
    sim = Simulation(1, "binanceusdm")

    async def play():
        await start(sim)
        for number in range(3):
            send(sim, f"s{number}", allow_repeat=True)
        await asyncio.sleep(1)
        send(sim, "later", allow_repeat=True)
        await asyncio.sleep(1)

    stage(sim, play)
    read_at = [intent.terms.position_read_at for intent in events(sim, "intent") if intent.terms]
    assert read_at[0] == read_at[1] == read_at[2] < read_at[3] - 500


def test_an_unknown_entry_has_only_its_own_symbol_read_between_sweeps():
    sim = Simulation(1, "binanceusdm")

    async def play():
        await start(sim)
        send(sim, "held", symbol="ETHUSDT", stop_loss="2900")
        await asyncio.sleep(1)
        sim.venue.faults.add(Rule(operation="entry", executes=False, reply="drop"))
        send(sim)
        await asyncio.sleep(3 * POLICY.sweep_every_s)

    stage(sim, play)
    reads = Counter(r.symbol for r in sim.venue.account_ledger("a").requests if r.path.endswith("/openOrders"))
    assert 3 <= reads["ETHUSDT"] <= 4 < reads["SOLUSDT"]


@pytest.mark.parametrize("seed", range(20))
def test_slow_replies_never_cost_a_forex_trade_its_stop(seed):
    """A trade has one stop. Slow replies can show the one that was replaced as still standing."""
    sim = Simulation(seed, "oanda")

    async def play():
        await start(sim)
        sim.venue.faults.add(Rule(times=None, probability=0.4, delay_s=sim.random.uniform(0, 1.9)))
        send(sim, symbol="EURUSD", amount="10", stop_loss="1.045", take_profit="1.21")
        await asyncio.sleep(sim.random.uniform(4, 9))
        send(sim, "s2", symbol="EURUSD", action="move_stop", amount=None, stop_loss="1.078")
        await asyncio.sleep(sim.random.uniform(4, 9))

    stage(sim, play)
    ledger = sim.venue.account_ledger("a")
    assert (len(ledger.entries()), ledger.bare_spans()) == (1, [])
    assert [stop.trigger_price for stop in ledger.open_stops()] == [Decimal("1.078")]


@pytest.mark.parametrize("after_s", [0, 0.15, 0.3])  # The owner's tick may happen to do it.
def test_a_fill_is_journalled_while_its_stop_awaits_a_reply(after_s):
    sim = Simulation(1, "binanceusdm")

    async def play():
        await start(sim)
        await asyncio.sleep(after_s)
        sim.venue.faults.add(Rule(operation="stop", reply="never"))
        send(sim)
        while not sim.venue.account_ledger("a").open_stops():
            await asyncio.sleep(0.005)
        await asyncio.sleep(2 * LINGER_S)

    stage(sim, play)
    assert [ack.report.filled for ack in events(sim, "ack")] == [1]


def test_a_shutdown_waits_for_the_sale_of_a_spot_lot_whose_stop_it_has_cancelled():
    sim = Simulation(1, "binance")

    async def play():
        await start(sim)
        send(sim)
        await asyncio.sleep(2)
        sim.venue.faults.add(Rule(operation="cancel", delay_s=0.3))
        send(sim, "s2", action="close", amount=None, stop_loss=None)
        await asyncio.sleep(0.15)
        [placement] = sim.running("placement")
        placement.process.call_soon(placement.stop.set)
        await asyncio.sleep(5)

    stage(sim, play)
    assert [span.ongoing for span in sim.venue.account_ledger("a").bare_spans()] == [False, False]


def test_partitions_beat_and_so_save_their_checkpoints_at_different_moments():
    sim = Simulation(5, "binanceusdm")

    async def play():
        await start(sim)
        await asyncio.sleep(30)

    stage(sim, play)
    journals = ([JournalRecord.decode(raw.value) for raw in sim.cluster.topics[Topic.EVENTS, n]] for n in (0, 1))
    first, second = ([record.at for record in records if record.mark][2:] for records in journals)
    assert min(len(first), len(second)) >= 3
    assert min(abs(one - other) for one in first for other in second) > 4_000
