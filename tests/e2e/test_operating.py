"""The operator's commands, and the sweeps that notice what happened behind our back."""

import asyncio
from decimal import Decimal

from onceward_infra.log import Outgoing
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.cli.operating import new_command
from onceward_services.operations.commands.issuing import issue
from onceward_services.paper.faults import Canned, NotFound
from tests.e2e.console import onceward, outage, running, state
from tests.e2e.scenario import PATIENCE_S, SOL, WATCHFUL, scenario, sent_together

STAYS_UNKNOWN = {"absent_after_s": 600, **WATCHFUL}


def named(*cases):
    return {case.__name__: case for case in cases}


async def halt_and_resume(trader):
    rig, account = trader.rig, trader.account
    await trader.open()
    resting = await trader.send(price="99", allow_repeat=True)
    await trader.result(resting, "resting")
    halted = await onceward(rig, "halt", "--account", f" {account.upper()}", "--note", "[red]CPI\x1b[2J")
    assert halted.status == 0
    await trader.result(resting, "cancelled", reason="halted")
    await trader.result(await trader.send(allow_repeat=True), "denied", reason="halted")
    shown = (await onceward(rig, "status", "--account", account)).out
    assert f"onceward resume --account {account}" in shown
    assert r"[red]CPI\x1b[2J" in shown
    assert "long 1 SOL/USDT:USDT at 100  stop 95" in shown
    assert [order.status for order in (await trader.holds(1, [(1, 95)])).entries()] == ["filled", "cancelled"]
    await onceward(rig, "resume", "--account", account)
    await state(trader, "trading")
    await trader.open(allow_repeat=True)
    await trader.holds(2, [(1, 95), (1, 95)])


async def flatten_leaves_what_is_not_ours(trader):
    await trader.paper.manual_order(trader.account, SOL, "buy", 3)
    await trader.paper.manual_order(trader.account, SOL, "buy", 1, kind="limit", price=90, client_id="theirs")
    sent = await trader.send(take_profit="110")
    await trader.result(sent, "protected", target_status="watched")
    [receipt] = (await onceward(trader.rig, "flatten", "--account", trader.account, "--json")).json
    assert receipt["obeyed"] + receipt["pending"] == [trader.account]
    await trader.result(sent, "closed", reason="flatten")
    assert [order.client_id for order in (await trader.holds(3, [])).open_orders()] == ["theirs"]
    await trader.result(await trader.send(allow_repeat=True), "denied", reason="halted")


async def explain_a_lost_reply(trader):
    await trader.fault("entry", reply="drop")
    sent = await trader.open(id=f'{trader.account} "[b]é')
    await trader.close()
    ledger = await trader.flat()
    [story] = (await onceward(trader.rig, "explain", sent.signal.id, "--json")).json
    assert (story["account"], story["result"]["status"]) == (trader.account, "closed")
    orders = [order.client_id for order in ledger.orders + ledger.conditionals]
    assert {step["client_id"] for step in story["steps"]} == {None, *orders}
    told = (await onceward(trader.rig, "explain", sent.signal.id, "--account", trader.account)).out
    phrases = ["Received", "Sending a market entry", "a stop", "entry is unknown", "entry as filled", "Result: closed"]
    assert [told.index(phrase) for phrase in phrases] == sorted(told.index(phrase) for phrase in phrases)


async def explain_an_invalid_signal(trader):
    rig, signal = trader.rig, trader.signal(stop_los="95")
    await rig.log.append(Topic.SIGNALS, 0, [Outgoing(to_json(signal))])
    await rig.result(signal["id"], status="invalid")
    told = (await onceward(rig, "explain", signal["id"])).out
    assert "invalid (unknown_field)" in told
    assert "went to dead letters" in told


@scenario(
    named(halt_and_resume, flatten_leaves_what_is_not_ours, explain_a_lost_reply, explain_an_invalid_signal),
    **WATCHFUL,
)
async def test_commands(trader, case):
    await case(trader)


async def trades_by_hand_beside_an_entry_that_never_arrived(trader):
    rig, account = trader.rig, trader.account
    await trader.fault("entry", executes=False, reply="drop")
    sent = await trader.send()
    await trader.result(sent, "unknown")
    await trader.paper.manual_order(account, SOL, "buy", 1)
    await trader.paper.manual_order(account, SOL, "buy", 1, kind="limit", price=90, client_id="theirs")
    view = await state(trader, where=lambda view: [(e.long, e.orders) for e in view.external] == [(1, ("theirs",))])
    assert (view.lots, [order.signal_id for order in view.unknown_orders]) == ((), [sent.signal.id])
    await trader.ledger(lambda ledger: ledger.read_ms > 1_000 * view.unknown_orders[0].deadline.timestamp() + 100)
    assert (await onceward(rig, "resolve", sent.signal.id, "--not-placed")).status == 0
    await trader.result(sent, "not_placed", reason="resolved")
    ledger = await trader.after_sweeps()
    assert (sent_together(ledger), ledger.position(SOL)) == (["cancel", "entry", "stop"], 1)
    assert [order.client_id for order in ledger.open_orders()] == ["theirs"]


async def a_fill_that_no_read_shows(trader):
    rig, account = trader.rig, trader.account
    await trader.paper.inject(NotFound(account=account))
    await trader.fault("entry", reply="drop")
    await trader.fault("open_orders", executes=False, reply=Canned.page(), times=None)
    sent = await trader.send()
    await trader.result(sent, "unknown")
    too_much = await onceward(rig, "resolve", sent.signal.id, "--filled", "2", "--price", "100")
    assert (too_much.status, "cannot have filled 2" in too_much.err) == (2, True)
    assert (await onceward(rig, "resolve", sent.signal.id, "--filled", "1", "--price", "100")).status == 0
    await trader.result(sent, "protected", filled=1, average_price=100)
    assert len((await trader.holds(1, [(1, 95)])).entries()) == 1


async def a_lot_is_written_off_only_once_the_venue_has_lost_it(trader):
    rig, sent = trader.rig, await trader.open()
    refused = await onceward(rig, "resolve", sent.signal.id, "--gone")
    assert (refused.status, "would cancel its stop" in refused.err) == (2, True)
    await trader.holds(1, [(1, 95)])
    await trader.fault("fills", executes=False, reply=Canned(status=200, body="[]"), times=None)
    await trader.paper.manual_order(trader.account, SOL, "sell", 1)
    await rig.until(lambda: doubted(trader))
    assert (await onceward(rig, "resolve", sent.signal.id, "--gone")).status == 0
    await trader.result(sent, "closed", reason="external")
    assert not (await trader.flat()).closes()


async def doubted(trader):
    return any(event.kind == "doubted" and event.held for event in await trader.journal())


@scenario(
    named(
        trades_by_hand_beside_an_entry_that_never_arrived,
        a_fill_that_no_read_shows,
        a_lot_is_written_off_only_once_the_venue_has_lost_it,
    ),
    **STAYS_UNKNOWN,
)
async def test_resolve(trader, case):
    await case(trader)


async def a_missing_stop(trader):
    await trader.open()
    [stop] = (await trader.ledger()).open_stops()
    await trader.paper.manual_cancel(trader.account, stop.client_id)
    assert not (await trader.holds(1, [(1, 95)])).closes()


async def a_surplus_stop(trader):
    await trader.fault("stop", late_s=2, ignore_deadline=True, reply="drop")
    await trader.open()
    await trader.ledger(lambda ledger: len(ledger.conditionals) > 1)
    assert len((await trader.holds(1, [(1, 95)])).bare_spans()) == 1


async def a_stop_out(trader):
    sent = await trader.open(take_profit="110")
    [stop] = (await trader.ledger()).open_stops()
    await trader.paper.trigger(trader.account, stop.client_id)
    await trader.result(sent, "closed", reason="stop_loss")
    assert not (await trader.flat()).closes()


async def a_liquidation(trader):
    sent = await trader.open(take_profit="110")
    await trader.paper.liquidate(trader.account, SOL)
    assert "liquidated" in (await trader.result(sent, "closed", reason="external")).detail
    assert not (await trader.flat()).closes()


async def a_close_by_hand_leaves_a_stop_over(trader):
    sent = await trader.open()
    await trader.paper.manual_order(trader.account, SOL, "sell", "0.4")
    await trader.holds(Decimal("0.6"), [(Decimal("0.6"), 95)])
    await trader.paper.manual_order(trader.account, SOL, "sell", "0.6")
    await trader.result(sent, "closed", reason="external")
    ledger = await trader.flat()
    assert (len(ledger.entries()), ledger.closes()) == (1, [])


async def a_failed_read_is_not_a_flat_account(trader):
    sent = await trader.open()
    fault = await trader.fault("read", executes=False, reply=Canned.page(), times=None)
    view = await state(trader, "unreachable")
    assert [(lot.quantity, lot.stop_price) for lot in view.lots] == [(1, 95)]
    assert "ongoing" in (await onceward(trader.rig, "outages", "--account", trader.account)).out
    await trader.paper.clear(fault)
    report = await outage(trader, lambda outage: outage.until and outage.cause == "venue_unreachable")
    assert (report.accounts[0].differences, sent_together(await trader.after_sweeps())) == ((), ["entry", "stop"])
    assert (await trader.rig.results(sent.signal.id))[-1].status == "protected"


@scenario(
    named(
        a_missing_stop,
        a_surplus_stop,
        a_stop_out,
        a_liquidation,
        a_close_by_hand_leaves_a_stop_over,
        a_failed_read_is_not_a_flat_account,
    ),
    **WATCHFUL,
)
async def test_sweeps(trader, case):
    await case(trader)


async def test_up_says_which_accounts_take_no_entries(private_rig):
    rig = await private_rig({"before": {}, "after": {}}, services=())
    await issue(rig.log, rig.stack.settings, new_command("halt", None, account="before"), wait_s=0)

    async def says(phrase):
        async with asyncio.timeout(PATIENCE_S):
            while phrase not in (line := (await up.stdout.readline()).decode()):
                assert line, "It has ended"
        return line

    async with running(rig, "up", stderr=asyncio.subprocess.DEVNULL) as up:
        assert "onceward resume --account before" in await says("before is halted")
        await issue(rig.log, rig.stack.settings, new_command("halt", None, account="after"), wait_s=0)
        assert "onceward resume --account after" in await says("after is halted")
