from onceward_schemas.event import Found, Leg
from onceward_schemas.venue import OrderReport
from onceward_services.book.decide.context import ReadRequest
from onceward_services.book.decide.plan import make_plan
from onceward_services.book.decide.receive import is_forgotten
from onceward_services.book.fold.apply import MEMORY_MS
from onceward_services.book.memory import age
from onceward_services.book.model.markets import LISTING_MS, Markets
from tests.services.book.table import Table


def later(table, ms):
    table.now += ms
    age(table.book, table.now, keep=())


def finish(table, lot):
    """The stop fills, and whatever else the lot had at the venue is gone."""
    stop = table.book.lot(lot).stop.intent
    for order in table.book.lot(lot).exits.values():
        state = {"state": "filled", "filled": stop.quantity, "average_price": 95} if order.intent is stop else {}
        if not order.settled:
            report = OrderReport(client_id=order.id, venue_id=order.id, **{"state": "ended"} | state)
            table.record(Found(report=report, asked_at=table.now))


def test_a_signal_is_remembered_while_its_lot_lives_and_for_an_hour_after():
    table = Table()
    opened = table.open()
    cut = table.send(action="close", percent=50)
    table.record()
    table.confirm()
    table.fill(table.sent(Leg.CLOSE)[-1])
    table.confirm()
    assert table.outcome(cut) == ("closed", "signal")

    later(table, 5 * MEMORY_MS)
    assert list(table.book.signals) == [opened, cut]  # A replay of the cut would halve the lot again.
    finish(table, opened)
    later(table, MEMORY_MS - 1)
    assert list(table.book.signals) == [opened, cut]
    later(table, 2)
    book = table.book
    assert (book.signals, book.active, book.lot_of_order, book.watermarks, book.forget_at) == ({}, {}, {}, {}, [])


def test_a_replay_of_a_forgotten_signal_is_known_by_its_append_time():
    table = Table()
    routed = table.book.signals[table.send(stop_loss=None)].routed
    later(table, 2 * MEMORY_MS)
    assert is_forgotten(table.book, routed)
    assert not is_forgotten(table.book, routed.model_copy(update={"appended_at": routed.appended_at + 1}))
    assert not is_forgotten(table.book, routed.model_copy(update={"partition": 1}))


def test_an_unknown_symbol_is_denied_only_by_markets_that_were_just_read():
    table = Table()
    table.markets = Markets([], read_at=table.now - LISTING_MS - 1)
    signal = table.send()
    assert table.outcome(signal) is None
    assert (ReadRequest.MARKETS, "") in make_plan(table.book, table).reads
    table.markets = Markets([], read_at=table.now)
    table.record()
    assert table.outcome(signal) == ("denied", "unknown_symbol")
