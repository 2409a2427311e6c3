"""A position has a confirmed stop, or is closed; and when it ends, none of our orders remain."""

from decimal import Decimal

from onceward_services.paper.faults import Canned
from tests.e2e.scenario import WATCHFUL, Trader, scenario, together, writes

REFUSED = {"executes": False, "reply": Canned.error(400, -4045, "Reach max stop order limit.")}
STOP_FAULTS = {
    "refused": REFUSED,
    "gateway error": {"executes": False, "reply": Canned.page(502)},
    "no reply": {"executes": False, "reply": "never"},
    "acknowledged, then lost": {"vanish": True},
}


@scenario(STOP_FAULTS, protect_within_s=3)
async def test_a_stop_that_keeps_failing_closes_the_position(trader, fault):
    await trader.fault("stop", **fault, times=None)
    sent = await trader.send(take_profit="110")
    assert await trader.statuses(sent, "closed", reason="unprotected") == ["closed"]

    ledger = await trader.flat()
    [close] = ledger.closes()
    assert close.reduce_only
    assert close.created_ms - ledger.fills[0].time_ms > 2_900, "it gave up before `protect_within_s`"
    assert {request.params["triggerPrice"] for request in ledger.requests_for("stop")} == {"95"}
    await trader.alerted("closed_unprotected")


@scenario(STOP_FAULTS | {"placed, reply lost": {"reply": "drop"}})
async def test_a_stop_that_fails_once_ends_as_exactly_one_stop(trader, fault):
    await trader.fault("stop", **fault)
    await trader.open()
    assert not (await trader.holds(1, stops=[(1, 95)])).closes()


@scenario(protect_within_s=1, on_unprotected="alert")
async def test_an_account_may_choose_an_alert_and_more_tries_over_the_close(trader):
    failing = await trader.fault("stop", **REFUSED, times=None)
    sent = await trader.send()
    await trader.alerted("bare_position")
    await trader.paper.clear(failing)
    await trader.result(sent, "protected")
    assert not (await trader.holds(1, stops=[(1, 95)])).closes()


@scenario()
async def test_a_target_that_fails_never_closes_the_lot(trader):
    failing = await trader.fault("target", **REFUSED, times=None)
    sent = await trader.send(take_profit="110")
    await trader.result(sent, "protected", target_status="failed")
    await trader.paper.clear(failing)
    assert not (await trader.holds(1, stops=[(1, 95)], targets=[(1, 110)])).closes()


@scenario({"the rest expires": False, "the rest stays on the book": True}, **WATCHFUL)
async def test_a_stop_that_triggers_and_fills_only_in_part_is_finished_by_a_close(trader, rests):
    sent = await trader.open(take_profit="110")
    [stop] = (await trader.ledger()).open_stops()
    assert (stop.price, stop.reduce_only) == (None, True)
    await trader.paper.trigger(trader.account, stop.client_id, "0.1", rests=rests)

    await trader.result(sent, "closed", reason="stop_loss")
    ledger = await trader.flat()
    assert [order.quantity for order in ledger.closes()] == [Decimal("0.9")]
    assert [order.status for order in ledger.orders if order.origin == "trigger"] == [
        "cancelled" if rests else "expired"
    ]


async def test_when_the_price_moves(private_rig):
    rig = await private_rig({"stopped": {}, "taken": {}, "gapped": {}}, policy=WATCHFUL)
    await together(
        {
            "the stop fills": the_stop_fills_and_the_target_goes(Trader(rig, "stopped", "BTCUSDT")),
            "the target fills": the_target_fills_and_the_stop_goes(Trader(rig, "taken", "ETHUSDT")),
            "already past the stop": a_price_already_past_the_stop_closes_at_once(Trader(rig, "gapped")),
        }
    )


async def the_stop_fills_and_the_target_goes(trader):
    sent = await trader.open(stop_loss="58000", take_profit="64000")
    await trader.paper.set_price(trader.symbol, 57_900)
    await trader.result(sent, "closed", reason="stop_loss", target_status="cancelled")
    ledger = await trader.flat()
    assert {order.kind: order.status for order in ledger.conditionals} == {"stop": "triggered", "target": "cancelled"}
    assert not ledger.closes()


async def the_target_fills_and_the_stop_goes(trader):
    sent = await trader.open(side="short", stop_loss="3100", take_profit="2900")
    await trader.paper.set_price(trader.symbol, 2_890)
    await trader.result(sent, "closed", reason="take_profit", target_status="filled")
    ledger = await trader.flat()
    assert {order.kind: order.status for order in ledger.conditionals} == {"stop": "cancelled", "target": "triggered"}
    assert not ledger.closes()


async def a_price_already_past_the_stop_closes_at_once(trader):
    await trader.paper.set_account(trader.account, early_stops=False)
    await trader.fault("entry", then_price=94)
    result = await trader.result(await trader.send(), "closed", reason="unprotected")
    assert "passed the stop at 95" in result.detail
    ledger = await trader.flat()
    assert writes(ledger)[-1] == "close"
    assert ledger.closes()[0].reduce_only
