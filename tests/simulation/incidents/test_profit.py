"""What a lot has made. Each figure is worked out by hand here, and the seeds check theirs against the ledger."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from onceward_schemas.topics import Topic
from onceward_services.journal.fold import Fold
from onceward_services.operations.history import trade_rows
from onceward_services.operations.history.file import connect
from onceward_services.operations.history.index import History
from onceward_services.operations.history.money import currencies, latest_trades, totals
from onceward_services.operations.history.selection import Selection
from onceward_services.paper.faults import Lag, Rule
from onceward_services.paper.records import OPENING_BALANCE
from tests.simulation.incidents.scene import BYBIT, OANDA, OKX, PERPETUALS, SETTLED_S, SPOT, SWEEP_S, USDM
from tests.simulation.stage import events

BOOKED_S = 6
FUNDED_S = 60
"""With `funding_every_s` at 20."""


def money(scene, signal_id="s1"):
    result = scene.result(signal_id)
    return result.exit_price, result.fees, result.pnl, result.settle


def figures(*numbers, settle="USDT"):
    return *(number and Decimal(number) for number in numbers), settle


def funding(scene):
    booked = {}
    for event in events(scene.sim, "funded"):
        booked[event.lot] = booked.get(event.lot, 0) + event.amount
    return booked


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_stopped_out_lot_gets_another_version_with_its_profit(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(amount="20", signal_price="99.5")
    scene.set_price(94)
    scene.wait(SWEEP_S + BOOKED_S)
    closed = [result for result in scene.results() if result.status == "closed"]
    assert [(result.exit_price, result.pnl) for result in closed] == [(94, None), (94, Decimal("-121.94"))]
    assert money(scene) == figures(94, "1.94", "-121.94")
    assert scene.result().slippage_percent == Decimal("0.502513")
    assert scene.ledger().balance - OPENING_BALANCE == Decimal("-121.94")
    assert [result.status for result in scene.results()].count("protected") == 1


def test_partial_exits_add_up_and_each_close_has_its_share(new_scene):
    scene = new_scene().start()
    scene.hold(amount="4", side="short", stop_loss="110")
    scene.set_price(98)
    scene.close("quarter", side="short", percent=25)
    scene.wait(BOOKED_S)
    assert (scene.result().status, *money(scene)) == ("protected", *figures(98, "0.249", "1.751"))
    scene.set_price(102)
    scene.close("rest", side="short")
    scene.wait(BOOKED_S)
    assert money(scene) == figures(101, "0.402", "-4.402")
    assert (money(scene, "quarter"), money(scene, "rest")) == (
        figures(98, "0.099", "1.901"),
        figures(102, "0.303", "-6.303"),
    )


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_rebate_is_a_negative_fee(new_scene, venue):
    scene = new_scene(venue)
    scene.engine.set_account("a", maker_fee=Decimal("-0.001"))
    scene.start().rest(amount="10")
    scene.set_price(98)
    scene.wait(5)
    scene.close()
    scene.wait(BOOKED_S)
    assert money(scene) == figures(98, "-0.49", "0.49")


@pytest.mark.parametrize(
    ("in_bnb", "other_fee", "made"),
    [
        (False, ("SOL", "0.01", 100), ("110", "2.0989", "97.8011")),
        (True, ("BNB", "0.002625", 600), ("110", "1.575", "98.425")),
    ],
)
def test_a_fee_in_another_asset_says_at_what_rate_it_counts(new_scene, in_bnb, other_fee, made):
    scene = new_scene(SPOT)
    scene.engine.set_account("a", fee_in_bnb=in_bnb, holdings={"BNB": Decimal(1)})
    scene.start().hold(amount="10")
    scene.set_price(110)
    scene.close()
    scene.wait(BOOKED_S)
    [fee] = scene.result().other_fees
    assert (fee.asset, str(fee.amount), fee.rate) == other_fee
    assert money(scene) == figures(*made)


def test_a_fee_that_has_no_price_leaves_the_profit_unknown(new_scene):
    scene = new_scene(SPOT)
    scene.engine.set_account("a", fee_in_bnb=True, holdings={"BNB": Decimal(1)})
    scene.engine.change_market("BNBUSDT", listed=False)
    scene.start().hold(amount="10")
    scene.close()
    scene.wait(BOOKED_S)
    assert money(scene) == figures(100, None, None)
    assert [(fee.asset, fee.amount, fee.rate) for fee in scene.result().other_fees] == [
        ("BNB", Decimal("0.0025"), None)
    ]


def test_forex_is_in_the_currency_of_the_account_with_its_commission_and_financing(new_scene):
    scene = new_scene(OANDA).with_policy(funding_every_s=20)
    scene.engine.set_account("a", taker_fee=Decimal("0.0001"))
    scene.start().hold(symbol="USDJPY", amount="10000", stop_loss="140")
    scene.engine.charge_funding(Decimal("0.0002"))
    scene.set_price(160, "USDJPY")
    scene.close(symbol="USDJPY")
    scene.wait(FUNDED_S)
    assert (money(scene), funding(scene)) == (figures(160, 2, 623, settle="USD"), {"s1": -2})
    assert scene.ledger().balance - OPENING_BALANCE == 621


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_manual_sale_counts_for_what_it_took_of_the_lot(new_scene, venue):
    scene = new_scene(venue).start()
    scene.owner_trades("buy", 10)
    scene.wait(SWEEP_S)
    scene.hold(amount="20")
    for price, quantity in ((104, 15), (108, 15)):
        scene.set_price(price)
        scene.owner_trades("sell", quantity)
    scene.wait(SWEEP_S + BOOKED_S)
    assert (scene.outcome(), money(scene)) == (("closed", "external"), figures(107, "2.07", "137.93"))


def test_a_manual_sale_that_a_close_overtakes_falls_to_the_next_lot(new_scene):
    scene = new_scene().start()
    scene.hold("s0", amount="9")
    scene.rest(amount="3", price="99", allow_repeat=True)
    scene.owner_trades("sell", 1)
    scene.wait(0.01)
    scene.set_price(99)
    scene.close(lot="s0")
    scene.wait(2 * SWEEP_S + BOOKED_S)
    assert money(scene, "s0") == figures(99, "0.8955", "-9.8955")
    assert (scene.result().remaining, scene.result().exit_price, scene.result().pnl is None) == (2, 100, False)


def test_a_lot_that_an_oversale_took_is_not_priced_by_the_owners_later_sale(new_scene):
    scene = new_scene().start()
    scene.hold("s0", amount="2", take_profit=[{"price": "105", "percent": 50}])
    scene.hold(allow_repeat=True, stop_loss="80")
    scene.kill()
    for price in (105, 94, 90):  # The target, and then the stop at its full size.
        scene.set_price(price)
        scene.wait(1)
    scene.owner_trades("sell", 1)
    scene.start().wait(2 * SWEEP_S + BOOKED_S)
    assert (scene.outcome(), scene.result().exit_price) == (("closed", "external"), 94)


def test_a_lot_that_an_oversale_took_is_booked_though_the_list_of_fills_lagged(new_scene):
    scene = new_scene().start()
    scene.hold("s0", amount="2", take_profit=[{"price": "105", "percent": 50}])
    scene.hold(allow_repeat=True, stop_loss="80")
    scene.kill()
    scene.faults.add(Lag(reads=("fills",), seconds=20))
    for price in (105, 94):
        scene.set_price(price)
        scene.wait(1)
    scene.start().wait(2 * SWEEP_S + 60)
    assert money(scene) == figures(94, "0.097", "-6.097")


@pytest.mark.parametrize("venue", PERPETUALS)
def test_a_liquidation_is_booked(new_scene, venue):
    scene = new_scene(venue).start()
    scene.hold(amount="10")
    scene.set_price(97)
    scene.engine.liquidate("a", "SOLUSDT")
    scene.wait(SWEEP_S + BOOKED_S)
    assert money(scene) == figures(97, "0.985", "-30.985")


@pytest.mark.parametrize("venue", PERPETUALS)
def test_funding_is_shared_by_size_once_and_the_owners_part_is_left_out(new_scene, venue):
    scene = new_scene(venue).with_policy(funding_every_s=20).start()
    scene.owner_trades("buy", 10)
    scene.wait(SWEEP_S)
    scene.engine.charge_funding(Decimal("0.01"))
    scene.wait(200)
    scene.hold("small", amount="10")
    scene.hold("large", amount="20", allow_repeat=True)
    scene.engine.charge_funding(Decimal("0.001"))
    scene.wait(FUNDED_S)
    scene.kill()
    scene.start().wait(FUNDED_S)
    assert funding(scene) == {"small": -1, "large": -2}


def test_a_lost_reply_a_lagging_list_and_a_night_switched_off_lose_nothing(new_scene):
    scene = new_scene().start()
    scene.faults.add(Rule(operation="entry", reply="drop"))
    scene.faults.add(Lag(reads=("fills",), seconds=600))
    scene.open(amount="20")
    scene.wait(SETTLED_S)
    scene.close()
    scene.wait(BOOKED_S)
    assert money(scene) == figures(100, None, None)
    scene.shut_down()
    scene.wait(10 * 3600)
    scene.start().wait(SWEEP_S)
    assert money(scene) == figures(100, 2, -2)
    assert len(events(scene.sim, "booked")) == 2


@pytest.mark.parametrize("venue", [USDM, BYBIT, OKX, SPOT])
def test_what_the_stream_has_told_is_not_read(new_scene, venue):
    scene = new_scene(venue)
    scene.sim.has_sockets = True
    scene.start().hold("first", amount="10")
    scene.close("end of the first")
    scene.wait(BOOKED_S)
    reads = len(scene.ledger().requests_for("fills"))
    scene.hold(amount="10")
    scene.close()
    scene.wait(BOOKED_S)
    assert scene.result().pnl == Decimal("-1.999" if venue == SPOT else -1)
    assert len(scene.ledger().requests_for("fills")) == reads


def test_books_that_cannot_be_read_hold_up_no_entry(new_scene):
    scene = new_scene().with_policy(funding_every_s=1).start()
    for operation in ("fills", "funding"):
        scene.faults.add(Rule(operation=operation, times=None, executes=False, reply="drop"))
    scene.hold()
    scene.wait(120)
    scene.hold("s2", allow_repeat=True)
    assert len(scene.ledger().requests_for("fills")) > 6
    assert (events(scene.sim, "interrupted"), scene.alerts_ever()) == ([], set())


def test_the_daily_loss_counts_fees(new_scene):
    scene = new_scene().with_policy(max_daily_loss=Decimal(2)).start()
    scene.hold(amount="20")
    scene.close()
    scene.wait(BOOKED_S)
    scene.open("s2")
    scene.wait(3)
    assert scene.outcome("s2") == ("denied", "max_daily_loss")


def test_an_account_that_leaves_at_once_still_gets_its_figures(new_scene):
    scene = new_scene(accounts=("a", "d")).start()
    scene.hold(amount="20")
    scene.engine.charge_funding(Decimal("0.001"))
    scene.close()
    scene.wait(1)
    scene.configure(scene.sim.settings.accounts["d"])
    scene.reload()
    scene.wait(SWEEP_S)
    assert (money(scene), funding(scene)) == (figures(100, 2, -2), {"s1": -2})


def test_the_index_has_each_trade_once_wherever_it_is_killed(new_scene, tmp_path, monkeypatch):
    monkeypatch.setattr(trade_rows, "SAVE_EVERY", 20)
    scene = new_scene().with_policy(funding_every_s=20).start()
    scene.hold(amount="20", strategy="trend")
    scene.engine.charge_funding(Decimal("0.001"))
    scene.set_price(103)
    scene.close()
    scene.wait(FUNDED_S)
    scene.hold("s2")
    scene.wait(200)
    journal = scene.sim.cluster.topics[Topic.EVENTS, 0]
    for end in range(3, len(journal) + 3, 3):
        with closing(connect(tmp_path / "index", "born")) as database:
            history = History(database)
            history.take(Topic.EVENTS, 0, journal[history.start_of((Topic.EVENTS, 0)) : end])
    with closing(sqlite3.connect(tmp_path / "index")) as database:
        rows = [row for _, row in latest_trades(database, Selection(), 9, None)]
        assert [(row["signal_id"], row["fees"], row["pnl"], bool(row["closed_at"])) for row in rows] == [
            ("s2", "0.0515", None, False),
            ("s1", "2.03", "57.97", True),
        ]
        lines = totals(database, Selection(strategy="TREND"), *currencies(database), "account")
        assert [(each.key, each.line, each.pnl) for each in lines] == [
            ("a", "trades", Decimal("57.97")),
            ("a", "funding", -2),
        ]
        assert History(database).start_of((Topic.EVENTS, 0)) > 0


def test_an_index_that_has_caught_up_feeds_the_books_own_fold(new_scene, tmp_path):
    scene = new_scene().start()
    scene.hold()
    so_far = len(journal := scene.sim.cluster.topics[Topic.EVENTS, 0])
    scene.close()
    scene.wait(BOOKED_S)
    books, alone = Fold(), Fold()
    for record in journal[:so_far]:
        books.take(record)
    with closing(connect(tmp_path / "index", "born")) as database:
        history = History(database)
        assert not history.share_fold(0, books)
        history.take(Topic.EVENTS, 0, journal[:so_far])
        assert history.share_fold(0, books)
        history.take(Topic.EVENTS, 0, journal[so_far:])
        [(_, row)] = latest_trades(database, Selection(), 9, None)
    for record in journal:
        alone.take(record)
    assert (books, row["pnl"]) == (alone, "-0.1")
