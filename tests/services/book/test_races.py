"""Word from the venue that comes in an awkward order."""

from decimal import Decimal

import pytest

from onceward_schemas.event import (
    Ack,
    Cancel,
    ClockStepped,
    Ending,
    Found,
    Leg,
    Presumed,
    Reached,
    Reject,
    Squared,
    Unknown,
)
from onceward_schemas.result import Reason
from onceward_schemas.venue import Fill, OrderReport, Position, Traits
from onceward_services.book.fold.apply import apply
from onceward_services.book.model.profit import exits_of
from onceward_services.book.reconcile.booking import match
from tests.services.book.table import Table

OWN_TRADES = Traits(own_trade=True, attaches_stop="always", enforces_deadline=False, one_target=True)


def report(intent, state, **fields):
    return OrderReport(**{"client_id": intent.client_id, "venue_id": intent.client_id, "state": state} | fields)


def found(table, intent, state, **fields):
    table.record(Found(report=report(intent, state, **fields), asked_at=table.now))


def refuse(table, intent, reason):
    table.record(Reject(client_id=intent.client_id, reason=reason, detail="Refused."))


def test_a_passed_target_is_not_sold_at_the_market_while_its_former_order_may_have_fired():
    table = Table()
    lot = table.open(take_profit=[{"price": "105", "percent": 50}])
    [target] = table.sent(Leg.TARGET)
    table.record(Reached(lot=lot, target=0, quantity=target.quantity))  # As when its resized order is refused.
    table.now += 100
    found(table, table.sent(Leg.STOP)[0], "open")
    table.now += 2_000
    table.record()
    assert table.sent(Leg.CLOSE) == []
    found(table, target, "ended")
    table.now += 2_000
    table.record()
    assert [close.quantity for close in table.sent(Leg.CLOSE)] == [target.quantity]


@pytest.mark.parametrize("trail", [{}, {"trailing_stop": "4%"}])
def test_an_early_stop_that_was_a_guess_and_is_refused_closes_nothing(trail):
    """The price fell by 5% as the entry left. 3% below its fill, the stop has not been passed."""
    table = Table()
    table.traits = Traits(takes_early_stop=True)
    table.send(stop_loss="3%", **trail)
    [entry], [early] = table.sent(Leg.ENTRY), table.sent(Leg.STOP)
    table.fill(entry, None)
    refuse(table, early, Reason.WOULD_TRIGGER)
    found(table, entry, "filled", filled=1, average_price=95)
    table.now += 500
    table.record()
    assert (table.sent(Leg.CLOSE), table.sent(Leg.STOP)[-1].price) == ([], Decimal("92.15"))


def test_a_trade_keeps_its_stop_while_more_of_it_may_be_held_than_was_presumed():
    table = Table()
    table.traits = OWN_TRADES
    lot = table.send()
    table.record(Unknown(client_id=table.sent(Leg.ENTRY)[0].client_id, reason=Reason.TIMEOUT, detail="Lost."))
    table.record(Presumed(lot=lot, quantity=Decimal("0.4")))
    table.record(Ack(report=report(table.sent(Leg.STOP)[0], "open")))
    table.record(Ending(lot=lot, reason=Reason.UNPROTECTED, detail="No stop."))
    table.fill(table.sent(Leg.CLOSE)[0])
    assert [stop.cancels for stop in table.book.lot(lot).legs(Leg.STOP)] == [0]


def test_a_lost_close_is_not_credited_with_the_fill_of_its_retry_after_the_lot_has_ended():
    table = Table()
    lot = table.open()
    table.send(action="close")
    found(table, table.sent(Leg.STOP)[0], "open")
    [lost] = table.sent(Leg.CLOSE)
    retry = lost.model_copy(update={"client_id": "retry"})
    for event in (retry, Cancel(client_id=table.sent(Leg.STOP)[0].client_id, deadline=0)):
        apply(table.book, event, table.now)
    table.fill(retry)
    found(table, table.sent(Leg.STOP)[0], "ended")
    found(table, lost, "ended")
    assert table.book.lots() == []
    found(table, lost, "filled", venue_id="retry", filled=1, average_price=100, inferred=True)
    assert (table.book.lot(lot).balance, table.book.restriction) == (0, None)


def test_a_move_is_not_rejected_because_its_lot_has_gone_unseen():
    table = Table()
    table.open()
    move = table.send(action="move_stop", stop_loss="97")
    for _ in range(4):
        refuse(table, table.sent(Leg.STOP)[-1], Reason.NOTHING_TO_REDUCE)
        table.now += 2_000
        table.record()
    assert table.outcome(move) is None
    found(table, table.sent(Leg.STOP)[0], "filled", filled=1, average_price=95)
    assert table.outcome(move) == ("closed", "stop_loss")


def test_the_exits_of_a_lot_count_in_the_venues_own_order_whatever_times_their_reports_bear():
    table = Table()
    lot = table.open(amount="2", take_profit=[{"price": "105", "percent": 50}])
    [stop], [target] = table.sent(Leg.STOP), table.sent(Leg.TARGET)
    found(table, stop, "filled", venue_id="10", filled=2, average_price=94, at=table.now - 20_000)
    found(table, target, "filled", venue_id="9", filled=1, average_price=105, at=table.now)
    assert sorted((each.quantity, each.price) for each in exits_of(table.book.lot(lot))) == [(1, 94), (1, 105)]


def test_what_the_second_copy_of_a_stop_sold_is_no_part_of_the_lots_profit():
    table = Table()
    lot = table.open()
    [stop] = table.sent(Leg.STOP)
    table.book.find(stop.client_id)[1].first_sent_at = table.now
    found(table, stop, "filled", venue_id="8", filled=2, average_price=92)
    copies = [
        Fill(id=name, venue_id=name, client_id=stop.client_id, quantity=-1, price=price, fee=0, at=at)
        for name, price, at in (("7", 94, 1), ("8", 90, 2))
    ]
    assert dict(match(table.book.signals[lot], copies)) == {stop.client_id: [(copies[0], 1)]}


def test_a_close_from_before_the_clock_stepped_back_counts_before_a_stop_from_after():
    table = Table()
    lot = table.open()
    table.send(action="close", percent=70)
    found(table, table.sent(Leg.STOP)[0], "open")
    [stop], [close] = table.sent(Leg.STOP)[:1], table.sent(Leg.CLOSE)
    closed_at, table.now = table.now, table.now - 90_000
    table.record(ClockStepped(by_ms=-93_000))
    found(table, close, "filled", filled=Decimal("0.7"), average_price=100, at=closed_at)
    found(table, stop, "filled", filled=1, average_price=94, at=table.now)
    assert {each.price: each.quantity for each in exits_of(table.book.lot(lot))}[100] == Decimal("0.7")


def test_no_watched_target_sells_what_is_only_presumed_beside_the_owners_position():
    table = Table()
    table.record(Squared(symbol="SOLUSDT", foreign=Position(long=5), fills_from=table.now))
    lot = table.send(take_profit="105")
    table.record(Unknown(client_id=table.sent(Leg.ENTRY)[0].client_id, reason=Reason.TIMEOUT, detail="Lost."))
    table.record(Presumed(lot=lot, quantity=1))
    found(table, table.sent(Leg.STOP)[0], "open")
    table.price = Decimal(106)
    table.now += 2_000
    table.record()
    assert table.book.lot(lot).watched == (0,)
    assert not table.book.lot(lot).reached
