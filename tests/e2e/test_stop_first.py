"""On USD-M the stop leaves with its entry, so that it depends on no reply and on no process staying alive."""

from onceward_services.paper.faults import Canned
from tests.e2e.scenario import SOON_ABSENT, WATCHFUL, Trader, scenario, sent_together, together


def decided_at(ledger, operation):
    """A request's timestamp is fixed by its intent, so it orders the two with no race between their connections."""
    return int(ledger.requests_for(operation)[0].params["timestamp"])


@scenario({"hangs": "never", "resets": "drop", "is a 502": Canned.page(502)})
async def test_the_stop_has_left_with_an_entry_whose_reply_is_lost(trader, reply):
    await trader.fault("entry", reply=reply)
    await trader.open()
    ledger = await trader.holds(1, stops=[(1, 95)])
    assert sent_together(ledger) == ["entry", "stop"]
    assert decided_at(ledger, "stop") <= decided_at(ledger, "entry")


@scenario(
    {"refused": (Canned.error(400, -2019), "rejected"), "lost": ("drop", "not_placed")}, **SOON_ABSENT, **WATCHFUL
)
async def test_an_entry_that_is_refused_or_lost_leaves_no_order_behind(trader, case):
    reply, status = case
    await trader.fault("entry", executes=False, reply=reply)
    await trader.result(await trader.send(), status)
    await trader.ledger(lambda ledger: ledger.conditionals and not ledger.open_orders())
    ledger = await trader.after_sweeps()
    assert ([stop.status for stop in ledger.conditionals], ledger.orders) == (["cancelled"], [])


async def test_the_stop_stands_when_placement_is_killed_before_it_hears_of_the_fill(private_rig):
    rig = await private_rig()
    trader = Trader(rig, "main")
    await trader.blindfold()
    await trader.fault("entry", hold=True)
    sent = await trader.send()
    await trader.ledger(lambda ledger: ledger.fills)
    rig.stack.kill("placement")
    await trader.holds(1, stops=[(1, 95)])
    assert not any(result.filled for result in await rig.results(sent.signal.id))

    await rig.paper.set_price(trader.symbol, 94)
    assert (await trader.flat()).conditionals[0].status == "triggered"


async def test_the_last_placements_sigterm_cancels_only_the_resting_entry_that_has_no_stop(private_rig):
    rig = await private_rig({"bare": {}, "covered": {}})
    bare, covered = Trader(rig, "bare"), Trader(rig, "covered")
    await rig.paper.set_account("bare", early_stops=False)
    sent = {trader: await trader.send(price="98") for trader in (bare, covered)}
    await together({trader.account: trader.result(sent[trader], "resting") for trader in sent})

    await rig.stack.stop("placement")
    assert (await bare.ledger()).open_orders() == []
    assert sorted(order.kind for order in (await covered.ledger()).open_orders()) == ["limit", "stop"]
    await bare.result(sent[bare], "cancelled", reason="shutdown")
