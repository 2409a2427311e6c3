"""Bare time is judged lot by lot."""

from decimal import Decimal

import pytest

from onceward_services.paper.records import Attachment, OrderRequest
from onceward_services.tools.drill.bare import bare_times
from tests.services.tools.drill.account import STOP, SYMBOL


def named(ann, lot, leg):
    ann.labels[f"{leg}-{lot}"] = lot
    return {"client_id": f"{leg}-{lot}"}


def bare(ann):
    return [(time.lot, time.answerable_s) for time in bare_times(ann.case())]


def test_a_stop_that_goes_first_leaves_no_bare_time(ann):
    ann.stop("1", **named(ann, "first", "stop"))
    ann.wait(1)
    ann.buy("1", **named(ann, "first", "entry"))
    ann.wait(60)
    assert bare(ann) == []


def test_the_early_stop_of_a_resting_entry_covers_no_other_lot(ann):
    ann.stop("2", **named(ann, "resting", "stop"))
    ann.buy("2", kind="limit", price=Decimal(2950), **named(ann, "resting", "entry"))
    ann.buy("1", **named(ann, "filled", "entry"))
    ann.wait(12)
    assert bare(ann) == [("filled", 12)]
    assert ann.verdict().breaches["overdue_stops"][0].detail.startswith("filled on ETHUSDT was bare for 12.0 s")


def test_a_lots_surplus_stop_covers_no_other_lot(ann):
    ann.buy("1", **named(ann, "moved", "entry"))
    ann.stop("1", **named(ann, "moved", "stop"))
    ann.stop("1", **named(ann, "moved", "new stop"))
    ann.buy("1", **named(ann, "second", "entry"))
    ann.wait(12)
    assert bare(ann) == [("second", 12)]


def test_each_lot_has_a_clock_of_its_own(ann):
    ann.buy("1", **named(ann, "first", "entry"))
    ann.wait(6)
    ann.buy("2", **named(ann, "second", "entry"))
    ann.wait(1)
    ann.stop("1", **named(ann, "first", "stop"))
    ann.wait(6)
    ann.stop("2", **named(ann, "second", "stop"))
    assert bare(ann) == [("first", 7), ("second", 7)]


def test_a_stop_that_is_sent_again_under_its_id_counts_from_when_it_stands(ann):
    ann.buy("1", **named(ann, "first", "entry"))
    ann.venue.engine.end(ann.stop("1", **named(ann, "first", "stop")), "vanished")
    ann.wait(3)
    ann.stop("1", **named(ann, "first", "stop"))
    ann.wait(60)
    assert bare(ann) == [("first", 3)]


def test_a_sale_that_cancels_its_stop_first_is_bare_until_the_rest_has_one(ann):
    ann.buy("2", **named(ann, "first", "entry"))
    stop = ann.stop("2", **named(ann, "first", "stop"))
    ann.wait(5)
    ann.venue.engine.end(stop)
    ann.wait(1)
    ann.sell("1", **named(ann, "first", "close"))
    ann.wait(1)
    ann.stop("1", **named(ann, "first", "new stop"))
    ann.wait(60)
    assert bare(ann) == [("first", 2)]


@pytest.mark.parametrize(("closed", "answerable_s"), [("first", 4), ("another", 25)])
def test_a_lost_close_excuses_only_its_own_lot(ann, closed, answerable_s):
    ann.lose("close", **named(ann, closed, "close"))
    ann.buy("1", **named(ann, "first", "entry"))
    ann.wait(25)
    assert bare(ann) == [("first", answerable_s)]


def test_what_another_lots_exit_has_sold_needs_no_stop_and_the_rest_still_does(ann):
    ann.buy("1", **named(ann, "first", "entry"))
    ann.buy("3", **named(ann, "second", "entry"))
    ann.sell("2", **named(ann, "first", "close"))
    stop = ann.stop("2", **named(ann, "second", "stop"))
    ann.wait(60)
    assert bare(ann) == []
    ann.venue.engine.end(stop)
    ann.wait(12)
    assert bare(ann) == [("second", 12)]


def test_an_attached_stop_and_its_fill_belong_to_their_entrys_lot(ann):
    ann.on("bybit")
    ann.buy("1", attached=(Attachment("stop", STOP),), **named(ann, "first", "entry"))
    ann.wait(30)
    ann.buy("2", **named(ann, "second", "entry"))
    ann.venue.engine.set_price(SYMBOL, STOP)
    ann.wait(5)
    assert bare(ann) == [("second", 5)]


def test_a_forex_close_belongs_to_the_lot_whose_trade_it_names(ann):
    def trade(side, **terms):
        ann.venue.engine.place("ann", OrderRequest(symbol="EURUSD", side=side, quantity=Decimal(1000), **terms))

    trade("buy", **named(ann, "first", "entry"))
    trade("buy", **named(ann, "second", "entry"))
    ann.wait(3)
    trade("sell", reduce_only=True, trade_id=ann.case().ledger.fills[1].id, echo={"units": "ALL"})
    ann.wait(4)
    assert bare(ann) == [("second", 3), ("first", 7)]
