"""A position's whole life: adds, closes, reversals, limit entries, targets and moved stops."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from onceward_services.paper.faults import Canned
from tests.e2e.scenario import SOL, SOON_ABSENT, WATCHFUL, scenario, sent_together, writes

SHORT = {"side": "short", "stop_loss": "105"}


def has_asked_thrice_about_the_close(ledger):
    closes = {request.client_id for request in ledger.requests_for("close")}
    return sum(request.client_id in closes for request in ledger.requests_for("look_up")) >= 3


@scenario()
async def test_adds_are_lots_of_their_own_and_closes_take_the_oldest_first(trader):
    first = await trader.open(take_profit="110")
    second = await trader.open(amount="3", stop_loss="90", allow_repeat=True)
    await trader.holds(4, stops=[(1, 95), (3, 90)], targets=[(1, 110)])

    assert (await trader.close(percent=50)).filled == 2
    await trader.result(first, "closed", reason="signal")
    await trader.holds(2, stops=[(2, 90)])

    assert (await trader.close()).filled == 2
    await trader.result(second, "closed", reason="signal")
    ledger = await trader.flat()
    assert all(order.reduce_only for order in ledger.closes())
    assert len(ledger.bare_spans()) <= 2, "a stop was resized with a gap"


@scenario()
async def test_a_close_takes_only_our_own_earlier_lots(trader):
    await trader.paper.manual_order(trader.account, SOL, "buy", 5)
    await trader.open()
    for mistaken in ({"side": "short"}, {"created_at": datetime.now(UTC) - timedelta(minutes=5)}):
        await trader.result(await trader.send(action="close", **mistaken), "denied", reason="nothing_to_close")
    await trader.close()
    assert [order.quantity for order in (await trader.holds(5, stops=[])).closes()] == [1]


@scenario({"it filled": True, "it never arrived": False}, **SOON_ABSENT)
async def test_a_partial_close_whose_reply_is_lost_sells_once(trader, executes):
    await trader.open(amount="4")
    blindfold = await trader.blindfold()
    await trader.fault("close", executes=executes, reply=Canned.page(502))
    close = await trader.send(action="close", percent=25)
    assert len((await trader.ledger(has_asked_thrice_about_the_close)).requests_for("close")) == 1
    await trader.paper.clear(blindfold)

    assert (await trader.result(close, "closed")).filled == 1
    assert [order.quantity for order in (await trader.holds(3, stops=[(3, 95)])).closes()] == [1]


@scenario({"it filled": True, "it never arrived": False}, **SOON_ABSENT)
async def test_a_close_also_ends_an_entry_that_is_in_doubt(trader, executes):
    blindfold = await trader.blindfold()
    await trader.fault("entry", executes=executes, reply="drop")
    await trader.result(await trader.send(), "unknown")
    close = await trader.send(action="close")
    await trader.result(close, "unknown")
    await trader.paper.clear(blindfold)

    await trader.result(close, "closed", filled=int(executes))
    assert len((await trader.flat()).requests_for("entry")) == 1


@scenario({"close, open": ("close", "open"), "open, close": ("open", "close"), "the open alone": ("open",)})
async def test_a_reversal_waits_until_its_close_is_certain(trader, order):
    long = await trader.open(take_profit="110")
    blindfold = await trader.blindfold()
    await trader.fault("close", reply="never")
    now = datetime.now(UTC)
    signals = {"close": trader.signal(action="close", created_at=now), "open": trader.signal(**SHORT, created_at=now)}
    sent = dict(zip(order, await trader.rig.client.publish_all(signals[name] for name in order), strict=True))

    assert len((await trader.ledger(has_asked_thrice_about_the_close)).requests_for("entry")) == 1
    await trader.paper.clear(blindfold)

    assert long.signal.id in (await trader.result(sent["open"], "protected")).detail
    await trader.result(long, "closed", reason="signal")
    ledger = await trader.holds(-1, stops=[(1, 105)])
    assert [stop.side for stop in ledger.open_stops()] == ["buy"]
    assert [fill.position.quantity for fill in ledger.fills] == [1, 0, -1]


@scenario()
async def test_a_reversal_closes_even_if_its_open_is_denied(trader):
    long = await trader.open()
    denied = await trader.result(await trader.send(side="short", stop_loss="95"), "denied", reason="stop_wrong_side")
    assert long.signal.id in denied.detail
    assert len((await trader.flat()).entries()) == 1


@scenario()
async def test_the_stop_of_a_limit_entry_covers_all_that_may_fill(trader):
    sent = await trader.send(amount="10", price="99", take_profit="110")
    entry = await trader.result(sent, "resting")
    await trader.paper.fill(trader.account, entry.client_order_id, 4)
    assert (await trader.holds(4, stops=[(10, 95)], targets=[(4, 110)])).entries()[0].is_open

    await trader.paper.fill(trader.account, entry.client_order_id, 3)
    await trader.holds(7, stops=[(10, 95)], targets=[(7, 110)])
    await trader.result(sent, "protected", filled=7, average_price=99)

    assert (await trader.close()).filled == 7
    assert [order.status for order in (await trader.flat()).entries()] == ["cancelled"]


@scenario({"unfilled": 0, "partly filled": "0.4"})
async def test_what_is_left_of_a_limit_entry_expires(trader, fraction):
    filled = 10 * Decimal(fraction)
    await trader.fault("entry", fill_fraction=fraction)
    sent = await trader.send(amount="10", price="100", expires_in_s=1)
    await trader.ledger(lambda ledger: [order.status for order in ledger.entries()] == ["cancelled"])
    await trader.holds(filled, stops=[(filled, 95)] if filled else [])
    await trader.result(sent, "protected" if filled else "cancelled", reason=None if filled else "expired")


@scenario()
async def test_a_market_entry_that_fills_in_part_is_protected_and_not_topped_up(trader):
    await trader.fault("entry", fill_fraction="0.4")
    await trader.result(await trader.send(amount="10"), "protected", filled=4)
    assert sent_together(await trader.holds(4, stops=[(4, 95)])) == ["cancel", "entry", "stop", "stop"]


@scenario({"the stop stays": (False, 95), "break-even": (True, 99)}, **WATCHFUL)
async def test_the_stop_shrinks_as_the_targets_fill(trader, case):
    async def reach(price):
        [target] = [order for order in (await trader.ledger()).open_targets() if order.trigger_price == price]
        await trader.paper.trigger(trader.account, target.client_id)

    break_even, stop = case
    targets = [{"price": 105, "percent": 50}, {"price": 110, "percent": 30}, {"price": 120, "percent": 20}]
    # Bought at 99, so that a stop at the entry price lies below the market.
    sent = await trader.send(amount="10", price="99", take_profit=targets, break_even=break_even)
    await trader.paper.fill(trader.account, (await trader.result(sent, "resting")).client_order_id)
    await trader.holds(10, stops=[(10, 95)], targets=[(5, 105), (3, 110), (2, 120)])
    await reach(105)
    await trader.holds(5, stops=[(5, stop)], targets=[(3, 110), (2, 120)])
    await reach(110)
    await trader.holds(2, stops=[(2, stop)], targets=[(2, 120)])
    await reach(120)

    await trader.result(sent, "closed", reason="take_profit")
    assert len((await trader.flat()).bare_spans()) <= 1


@scenario()
async def test_a_stop_moves_with_no_gap_and_an_unchanged_one_causes_no_writes(trader):
    lot = await trader.open()
    await trader.open(amount="2", stop_loss="90", allow_repeat=True)
    before = await trader.ledger()
    move = {"action": "move_stop", "stop_loss": "98", "lot": lot.signal.id}
    await trader.result(await trader.send(**move), "protected", stop_price=98)
    moved = await trader.holds(3, stops=[(1, 98), (2, 90)])
    assert writes(moved) == [*writes(before), "stop", "cancel"]
    assert moved.bare_spans() == before.bare_spans()

    await trader.result(await trader.send(**move), "protected", stop_price=98)
    assert writes(await trader.ledger()) == writes(moved)


@scenario()
async def test_the_old_stop_stays_when_the_new_one_is_refused(trader):
    await trader.open()
    before = await trader.ledger()
    await trader.fault("stop", executes=False, reply=Canned.error(400, -4045), times=None)
    await trader.result(await trader.send(action="move_stop", stop_loss="98"), "rejected", reason="venue_refused")
    after = await trader.ledger()
    assert (after.position(SOL), after.open_stops()) == (1, before.open_stops())


@scenario()
async def test_the_old_stop_fills_while_it_is_being_replaced(trader):
    sent = await trader.open(take_profit="110")
    [old] = (await trader.ledger()).open_stops()
    blindfold = await trader.blindfold()
    await trader.send(action="move_stop", stop_loss="98")
    await trader.ledger(lambda ledger: len(ledger.open_stops()) >= 2)
    await trader.paper.trigger(trader.account, old.client_id)
    await trader.paper.clear(blindfold)

    await trader.result(sent, "closed", reason="stop_loss")
    assert [fill.position.quantity for fill in (await trader.flat()).fills] == [1, 0]
