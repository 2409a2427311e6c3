"""Whom a ban stops, and whom it must not."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from onceward_services.paper.faults import Ban
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import onceward, owners, state, status, stop_sending
from tests.e2e.scenario import WATCHFUL, Trader, together, writes


async def expires_banned(trader):
    async def tried():
        created_at = datetime.now(UTC) - timedelta(seconds=58.5)
        result = await (await trader.send(created_at=created_at, allow_repeat=True)).result()
        assert result.status == "expired"
        return result.reason == "banned"  # and not `too_old`, as on a busy machine

    await trader.rig.until(tried)


@pytest.mark.account(**WATCHFUL)
@pytest.mark.account(**WATCHFUL)
@pytest.mark.account()
@pytest.mark.account()
@pytest.mark.account()
async def test_a_banned_key_or_a_hanging_account_holds_up_no_other(rig, accounts):
    banned, hanging, *others = (Trader(rig, account) for account in accounts)
    await rig.paper.inject(Ban(account=banned.account, seconds=600))
    await hanging.fault("write", hold=True, times=None)
    await status(rig, lambda view: [ban for ban in view.bans if ban.account == banned.account], banned.account)
    await state(hanging, "trading")
    await hanging.send()
    await banned.send()
    await hanging.ledger(lambda ledger: ledger.entries())
    await together({trader.account: trader.open() for trader in others})
    assert (await hanging.ledger()).requests_for("entry")[0].answered_ms is None
    assert not writes(await banned.ledger())


async def test_fifty_accounts_on_one_address(private_rig):
    accounts = {f"a{number}": {} for number in range(50)} | {"a0": WATCHFUL}
    rig = await private_rig(accounts, services=(*PIPELINE, "placement"))
    await owners(rig, 2)
    traders = [Trader(rig, account) for account in accounts]
    await a_short_ban_is_waited_out(rig, traders)
    await a_long_ban_outlives_a_restart(rig, traders)


async def a_short_ban_is_waited_out(rig, traders):
    first = traders[0]
    await first.open(stop_loss="94")  # So that the next lot's stop follows its fill.
    await first.fault("stop", executes=False, reply=stop_sending(429, 4))
    bare = await first.send(allow_repeat=True)
    await first.ledger(lambda ledger: ledger.requests_for("stop")[1:])
    await status(rig, lambda view: view.bans or any(lot.stop_price == 95 for lot in view.accounts[0].lots))
    await together({trader.account: trader.open(amount="2", allow_repeat=True) for trader in traders})
    await first.result(bare, "protected")
    ledger = await first.holds(4, [(1, 94), (1, 95), (2, 95)])
    assert writes(ledger)[2:] == ["entry", "stop", "stop", "entry", "stop"]
    told_at = ledger.requests_for("stop")[1].arrived_ms
    later = [r for r in (await rig.paper.ledger()).requests if r.operation == "entry" and r.arrived_ms > told_at]
    assert len(later) == len(traders)
    assert min(request.arrived_ms for request in later) >= told_at + 4_000


async def a_long_ban_outlives_a_restart(rig, traders):
    one_on_each = {rig.stack.settings.partition_of(trader.account): trader for trader in traders}
    await traders[0].fault("positions", executes=False, reply=stop_sending(418, 600))
    await status(rig, lambda view: any(ban.left_s > 60 for ban in view.bans))
    await together({trader.account: expires_banned(trader) for trader in one_on_each.values()})
    requests = len((await rig.paper.ledger()).requests)
    await rig.stack.stop("placement", "reconciler")
    await rig.stack.start("placement", "reconciler")
    await together({trader.account: expires_banned(trader) for trader in one_on_each.values()})
    shown = (await onceward(rig, "status")).out
    assert re.search(r'the address "default" +\d+ min left', shown), shown
    assert len((await rig.paper.ledger()).requests) == requests
