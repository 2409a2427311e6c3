"""An entry whose reply is lost is never sent again, and what became of it is found out."""

import re
from decimal import Decimal

from onceward_services.paper.faults import Canned, Lag, NotFound
from tests.e2e.scenario import SOL, SOON_ABSENT, scenario, sent_together


@scenario({"no reply": "never", "connection dropped": "drop", "gateway error": Canned.page(502)})
async def test_a_fill_whose_reply_is_lost_ends_as_one_protected_position(trader, reply):
    blindfold = await trader.blindfold()
    await trader.fault("entry", reply=reply)
    sent = await trader.send(take_profit="110")
    assert await trader.statuses(sent, "unknown") == ["unknown"]
    await trader.paper.clear(blindfold)

    result = await trader.result(sent, "protected", target_status="placed")
    assert await trader.statuses(sent, "protected") == ["unknown", "protected"]
    [fill] = (await trader.holds(1, stops=[(1, 95)], targets=[(1, 110)])).fills
    assert (result.filled, result.average_price, result.client_order_id) == (1, fill.price, fill.client_id)

    await trader.close()
    assert len((await trader.flat()).requests_for("entry")) == 1


@scenario({"no reply": "never", "gateway error": Canned.page(502)}, **SOON_ABSENT)
async def test_an_entry_that_never_arrived_is_not_placed_only_after_its_deadline(trader, reply):
    await trader.fault("entry", executes=False, reply=reply)
    sent = await trader.send()
    assert await trader.statuses(sent, "not_placed") == ["unknown", "not_placed"]

    result, ledger = await trader.result(sent, "not_placed", reason="timeout"), await trader.flat()
    [request] = ledger.requests_for("entry")
    deadline_ms = int(request.params["timestamp"]) + int(request.params["recvWindow"])
    assert result.at.timestamp() * 1000 > deadline_ms
    assert ledger.requests_for("look_up")[-1].arrived_ms > deadline_ms
    assert sent_together(ledger) == ["cancel", "entry", "stop"]

    await trader.open()  # A deliberate resend, well inside the dedup window.
    assert len((await trader.holds(1, stops=[(1, 95)])).entries()) == 1


@scenario({"in time": (1.5, False), "after it was judged absent": (7, True)}, **SOON_ABSENT)
async def test_an_entry_that_executes_after_not_found_is_protected(trader, case):
    late_s, is_judged_absent = case
    await trader.fault("entry", reply=Canned.page(504), late_s=late_s, ignore_deadline=True)
    sent = await trader.send()
    if is_judged_absent:
        await trader.ledger(lambda ledger: ledger.fills)
        # The next entry on the symbol looks for the absent one first, and so counts it.
        await trader.send(allow_repeat=True, amount="2", stop_loss="94")
        await trader.result(sent, "protected")
        await trader.holds(3, stops=[(1, 95), (2, 94)])
    else:
        assert "not_placed" not in await trader.statuses(sent, "protected")
        assert len((await trader.holds(1, stops=[(1, 95)])).requests_for("entry")) == 1


@scenario(**SOON_ABSENT, max_signal_age_s=5)
async def test_not_found_is_no_reason_to_send_again_when_the_position_has_grown(trader):
    hidden = await trader.paper.inject(NotFound(account=trader.account))
    await trader.fault("entry", reply="drop")
    await trader.paper.inject(Lag(account=trader.account, reads=("fills",), seconds=600))
    sent = await trader.send()
    await trader.holds(1, stops=[(1, 95)])
    await trader.alerted("unexplained_position")

    await trader.result(await trader.send(allow_repeat=True), "expired", reason="unknown_order")
    await trader.alerted("unknown_order")

    await trader.paper.clear(hidden)
    assert await trader.statuses(sent, "protected") == ["unknown", "protected"]
    assert sent_together(await trader.holds(1, stops=[(1, 95)])) == ["entry", "stop"]


@scenario(**SOON_ABSENT)
async def test_a_trade_by_hand_is_not_taken_for_the_unknown_entry(trader):
    await trader.fault("entry", executes=False, reply="drop")
    sent = await trader.send()
    await trader.result(sent, "unknown")
    await trader.paper.manual_order(trader.account, SOL, "buy", 1)
    resting = await trader.paper.manual_order(trader.account, SOL, "buy", 1, kind="limit", price=90)

    await trader.result(sent, "not_placed", filled=0)
    await trader.result(await trader.send(action="close"), "denied", reason="nothing_to_close")
    ledger = await trader.holds(1, stops=[])
    assert (ledger.open_orders(), sent_together(ledger)) == ([resting], ["cancel", "entry", "stop"])


@scenario()
async def test_any_signal_id_gives_each_leg_a_legal_client_id(trader):
    signal_id = 'alpha/β #1: "BTC & co" <100%>?'.ljust(90, "!")
    targets = [{"price": "105", "percent": 50}, {"price": "110", "percent": 50}]
    sent = await trader.open(id=signal_id, take_profit=targets)
    await trader.close(percent=50)

    ledger = await trader.ledger()
    ids = [order.client_id for order in ledger.orders + ledger.conditionals]
    assert len(set(ids)) == len(ids) >= 5
    assert all(re.fullmatch(r"[A-Za-z0-9]{1,32}", client_id) for client_id in ids)
    assert (await trader.result(sent, "protected")).signal_id == signal_id
    assert ledger.position(SOL) == Decimal("0.5")
