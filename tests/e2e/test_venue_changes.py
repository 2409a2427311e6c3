"""The venue changes under a running onceward: filters, listings, position modes, bans and maintenance."""

import time
from decimal import Decimal

from onceward_infra.log import Outgoing
from onceward_schemas.control import Command, Control
from onceward_schemas.topics import Topic
from onceward_services.paper.faults import Ban, Maintenance
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.scenario import SOL, WATCHFUL, Trader, scenario, together, writes

ACCOUNTS = {
    "stepped": {},
    "delisted": {},
    "one-way": {"groups": ["both"]},
    "hedged": {"groups": ["both"]},
    "closing": {},
    "entering": {"max_signal_age_s": 3},
}


async def test_changes_to_the_whole_venue(private_rig):
    rig = await private_rig(ACCOUNTS, services=(), policy=WATCHFUL)
    await rig.paper.set_account("hedged", hedge=True)
    await rig.paper.manual_order("hedged", SOL, "sell", 3, position_side="short")
    await rig.stack.start(*PIPELINE)
    await together(
        {
            "step size": a_new_step_gets_one_more_try_rounded_down(Trader(rig, "stepped", "ETHUSDT")),
            "delisting": a_delisted_symbol_stalls_no_other(Trader(rig, "delisted")),
            "hedge mode": one_signal_trades_in_both_modes(Trader(rig, "one-way"), Trader(rig, "hedged")),
        }
    )
    await maintenance_expires_entries_and_keeps_closes(Trader(rig, "closing"), Trader(rig, "entering"))


async def a_new_step_gets_one_more_try_rounded_down(trader):
    await trader.open(symbol=SOL)  # By now the old filters have been read.
    await trader.paper.change_market(trader.symbol, step="0.1")
    await trader.open(amount="1.26", stop_loss="2900")
    ledger = await trader.ledger()
    tries = [(request.params["quantity"], request.executed) for request in ledger.requests_for("entry")[1:]]
    assert tries == [("1.26", False), ("1.2", True)]
    assert [stop.quantity for stop in ledger.open_stops(trader.symbol)] == [Decimal("1.2")]


async def a_delisted_symbol_stalls_no_other(trader):
    doomed = {"symbol": "1INCHUSDT", "amount": "100", "stop_loss": "5%"}
    stranded = await trader.open(**doomed)
    await trader.open()
    await trader.paper.delist("1INCHUSDT")
    await trader.alerted("delisted")

    waiting = await trader.send(action="close", symbol="1INCHUSDT")
    await trader.close()
    ledger = await trader.ledger(lambda ledger: not ledger.open_orders(SOL))
    assert (ledger.position(SOL), ledger.position("1INCHUSDT")) == (0, 100)
    await trader.after_sweeps()

    gone = {"verb": "resolve", "outcome": "gone", "account": trader.account, "signal_id": stranded.signal.id}
    command = Command(**gone, by="test", at=time.time_ns() // 1_000_000)
    await trader.rig.log.append(Topic.CONTROL, 0, [Outgoing(Control(item=command).encode())])
    await trader.result(stranded, "closed", reason="external")
    await trader.result(waiting, "closed", filled=0)
    await trader.open()
    assert len(await trader.alerts("delisted")) == 1


async def one_signal_trades_in_both_modes(one_way, hedged):
    async def sides():
        ledger = await hedged.ledger()
        return ledger.position(SOL, "long"), ledger.position(SOL, "short")

    async def to_both(status, **signal):
        sent = await one_way.send(account=None, group="both", **signal)
        await together({trader.account: trader.result(sent, status) for trader in (one_way, hedged)})

    await to_both("protected")
    await one_way.holds(1, stops=[(1, 95)])
    assert [stop.position_side for stop in (await hedged.after_sweeps()).open_stops()] == ["long"]
    assert await sides() == (1, -3)

    await to_both("protected", side="short", stop_loss="105")
    await one_way.holds(-1, stops=[(1, 105)])
    await hedged.holds(-4, stops=[(1, 105)])
    assert await sides() == (0, -4)

    await to_both("closed", action="close", side="short")
    await one_way.flat()
    ledger = await hedged.holds(-3, stops=[])
    assert "configure" not in writes(ledger)
    assert all(request.executed for request in ledger.requests_for("entry"))


async def maintenance_expires_entries_and_keeps_closes(closing, entering):
    await closing.open(take_profit="110")
    maintenance = await closing.paper.inject(Maintenance(seconds=1200))
    for trader in (closing, entering):
        await trader.rig.until(trader.is_cut_off)
    close = await closing.send(action="close")
    await entering.result(await entering.send(), "expired")
    await closing.paper.clear(maintenance)

    await closing.result(close, "closed", filled=1)
    assert [order.quantity for order in (await closing.flat()).closes()] == [1]
    assert not writes(await entering.after_sweeps(1))


@scenario()
async def test_a_close_waits_out_a_ban_and_is_then_honoured(trader):
    await trader.open()
    ban = await trader.paper.inject(Ban(account=trader.account, seconds=3))
    assert (await trader.close()).filled == 1
    ledger = await trader.flat()
    assert len(ledger.closes()) == 1
    assert sum(request.fault == ban for request in ledger.requests_for("close")) <= 1


@scenario()
async def test_a_switch_to_hedge_mode_by_hand_is_followed_and_never_undone(trader):
    await trader.open()
    await trader.close()
    await trader.flat()
    await trader.paper.set_account(trader.account, hedge=True)

    await trader.open()
    ledger = await trader.holds(1, stops=[(1, 95)])
    assert (ledger.hedge, ledger.position(SOL, "long"), len(ledger.entries())) == (True, 1, 2)
    assert "configure" not in writes(ledger)
