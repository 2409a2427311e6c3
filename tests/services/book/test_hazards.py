"""Rare orders of events that could sell the customer's position, bare a lot, or give a false result."""

from decimal import Decimal

import pytest

from onceward_schemas.control import Command
from onceward_schemas.correction import AccountSnapshot, SymbolSnapshot
from onceward_schemas.event import Absent, ClockStepped, Found, Heartbeat, Leg, Missing, Reject, Squared
from onceward_schemas.result import Reason
from onceward_schemas.venue import Fill, OrderReport, Position
from onceward_services.book.decide.commands import obey
from onceward_services.book.decide.receive import is_forgotten
from onceward_services.book.fold.apply import MEMORY_MS, apply
from onceward_services.book.memory import age
from onceward_services.book.model.markets import Markets
from onceward_services.book.reconcile.review import review
from onceward_services.book.results import result_of
from onceward_services.journal.fold import Fold
from tests.services.book.table import NOON, Table, market


@pytest.fixture
def table():
    return Table()


def wait(table, seconds):
    for _ in range(seconds):
        table.now += 1000
        table.record()


def take(table, events):
    for event in events:
        apply(table.book, event, table.now)
    table.record()


def snapshot(table, long):
    times = {"basis": table.book.version, "wanted_at": table.now, "asked_at": table.now}
    seen = AccountSnapshot(
        **times, symbols={"SOLUSDT": SymbolSnapshot(fills=())}, positions={"SOLUSDT": Position(long=long)}
    )
    take(table, review(table.book, seen, table.policy))


def presume(table, position=1, **fields):
    """An entry with no reply, and a position that grows by its size."""
    lot = table.send(**fields)
    wait(table, 2)
    snapshot(table, position)
    table.confirm()
    assert table.book.lot(lot).unproven == 1
    return lot


def refilter(table, **filters):
    table.markets = Markets([market("SOL/USDT:USDT", **filters)], read_at=2 * NOON)
    table.record()


def cancelled(table, lot):
    return [order.leg for order in table.book.lot(lot).orders() if order.cancels]


@pytest.mark.parametrize("close", [{}, {"percent": 50}])
def test_no_signal_sells_what_is_only_presumed(table, close):
    presume(table)
    table.send(action="close", **close)
    wait(table, 10)
    table.confirm()
    assert table.sent(Leg.CLOSE) == []


def test_what_a_person_has_ruled_out_is_not_presumed_again(table):
    lot = presume(table)
    wait(table, 10)
    command = Command(verb="resolve", signal_id=lot, outcome="not_placed", by="test", at=table.now)
    take(table, obey(table.book, command, 0, table.now))
    snapshot(table, 1)
    assert table.outcome(lot) == ("not_placed", "resolved")
    assert cancelled(table, lot) == [Leg.STOP]


def test_a_short_that_does_not_show_yet_is_not_the_fill_of_an_absent_long(table):
    lost = table.send()
    wait(table, 2)
    entry = table.book.lot(lost).entry.id
    table.record(Absent(client_id=entry), Missing(client_id=entry, asked_at=table.now))
    short = table.send(side="short", stop_loss="105")
    table.fill(table.sent(Leg.ENTRY)[-1])
    [stop] = table.sent(Leg.STOP)
    table.record(Found(report=OrderReport(client_id=stop.client_id, venue_id="9", state="open"), asked_at=table.now))
    snapshot(table, 0)
    assert (table.outcome(short), cancelled(table, short)) == (("protected", None), [])


def test_a_presumed_lots_target_goes_when_its_stop_fires(table):
    lot = presume(table, take_profit="110")
    [stop] = table.sent(Leg.STOP)
    report = OrderReport(client_id=stop.client_id, venue_id="9", state="filled", filled=1, average_price=95)
    table.record(Found(report=report, asked_at=table.now))
    assert cancelled(table, lot) == [Leg.TARGET]


def test_an_unknown_close_is_not_repeated_beside_a_presumed_lot(table):
    table.open()
    presume(table, position=2)
    table.send(action="close")
    table.confirm()
    wait(table, 10)
    table.confirm()
    wait(table, 10)
    assert len(table.sent(Leg.CLOSE)) == 1


def test_a_close_beside_the_customers_position_waits_until_its_stop_is_gone(table):
    table.open()
    table.record(Squared(symbol="SOLUSDT", foreign=Position(long=2), fills_from=table.now))
    wait(table, 1)
    table.send(action="close")
    wait(table, 10)
    table.confirm()
    assert table.sent(Leg.CLOSE) == []
    [stop] = table.sent(Leg.STOP)
    table.record(Found(report=OrderReport(client_id=stop.client_id, venue_id="1", state="ended"), asked_at=table.now))
    assert len(table.sent(Leg.CLOSE)) == 1


def test_a_close_that_found_nothing_to_reduce_waits_for_a_snapshot(table):
    table.open()
    table.send(action="close")
    [close] = table.sent(Leg.CLOSE)
    table.record(Reject(client_id=close.client_id, reason=Reason.NOTHING_TO_REDUCE, detail="", code="-2022"))
    wait(table, 10)
    assert table.sent(Leg.CLOSE) == [close]
    snapshot(table, 1)
    assert len(table.sent(Leg.CLOSE)) == 2


def test_a_raised_minimum_does_not_cost_a_lot_its_stop(table):
    lot = table.open(amount="0.9")
    refilter(table, step=1)
    assert (cancelled(table, lot), table.outcome(lot)) == ([], ("protected", None))


def test_a_partial_close_leaves_nothing_too_small_for_a_stop(table):
    refilter(table, step="0.1", min_quantity=1)
    table.open(amount="2")
    table.send(action="close", percent=60)
    assert [close.quantity for close in table.sent(Leg.CLOSE)] == [Decimal(2)]


def test_a_partial_close_is_sized_after_a_target_that_filled_unseen(table):
    table.open(amount="2", take_profit=[{"price": "105", "percent": 50}])
    wait(table, 1)
    table.send(action="close", percent=50)
    [target] = table.sent(Leg.TARGET)
    report = OrderReport(client_id=target.client_id, venue_id="9", state="filled", filled=1, average_price=105)
    table.record(Found(report=report, asked_at=table.now))
    table.confirm()
    assert [close.quantity for close in table.sent(Leg.CLOSE)] == [Decimal("0.5")]


def test_a_partial_close_is_sized_after_a_stop_that_fired_unseen(table):
    table.open(stop_loss="90")
    table.open(stop_loss="97")
    wait(table, 1)
    table.send(action="close", percent=50)
    stop = table.sent(Leg.STOP)[1]
    report = OrderReport(client_id=stop.client_id, venue_id="9", state="filled", filled=1, average_price=97)
    table.record(Found(report=report, asked_at=table.now))
    table.confirm()
    assert [close.quantity for close in table.sent(Leg.CLOSE)] == [Decimal("0.5")]


def filled(intent, quantity, state="filled", **more):
    return OrderReport(
        client_id=intent.client_id, venue_id=intent.client_id, state=state, filled=quantity, average_price=99, **more
    )


def test_exits_that_oversell_a_lot_whose_entry_still_rests_are_charged_when_it_ends(table):
    table.send(amount="2", price="99", take_profit="105")
    [entry] = table.sent(Leg.ENTRY)
    table.record(Found(report=filled(entry, 1, "open"), asked_at=table.now))
    table.confirm()
    exits = [*table.sent(Leg.STOP), *table.sent(Leg.TARGET)]
    table.record(*(Found(report=filled(order, 1), asked_at=table.now) for order in exits))
    table.record(Found(report=filled(entry, 1, "ended"), asked_at=table.now))
    assert table.book.expected("SOLUSDT").long == -1


def test_a_stop_that_fires_during_a_snapshot_leaves_the_position_unjudged(table):
    table.open()
    wait(table, 20)
    seen = SymbolSnapshot(orders=(filled(table.sent(Leg.STOP)[0], 1, at=table.now + 5),), fills=())
    times = {"basis": table.book.version, "wanted_at": table.now, "asked_at": table.now}
    during = AccountSnapshot(**times, symbols={"SOLUSDT": seen}, positions={"SOLUSDT": Position(long=1)})
    take(table, review(table.book, during, table.policy))
    assert (table.book.expected("SOLUSDT"), table.book.symbols["SOLUSDT"].doubted) == (Position(), False)


def test_a_price_that_comes_after_the_next_close_still_gets_a_version_of_its_own(table):
    table.open(amount="4")
    first = table.book.signals[table.send(action="close", percent=25)]
    table.confirm()
    [close] = table.sent(Leg.CLOSE)
    table.fill(close, price=None)
    table.send(action="close", percent=50)
    table.confirm()
    before = result_of(table.book, first)
    touched = apply(table.book, Found(report=filled(close, 1), asked_at=table.now), table.now)
    after = result_of(table.book, first)
    assert (before.average_price, after.average_price) == (None, 99)
    assert (after.version > before.version, first.id in touched) == (True, True)


def test_a_close_that_never_shows_does_not_keep_a_mismatch_open_for_ever(table):
    """A lagging read hid the customer's short, and our long only reduced it. Each doubt could wait for the other."""
    lot = table.open()
    by_hand = Fill(id="1", venue_id="m", client_id="manual", quantity=-4, price=100, at=table.now - 500)
    close = table.send(action="close")
    wait(table, 2)
    for _ in range(3):
        missing = tuple(intent.client_id for intent in table.sent(Leg.CLOSE))
        times = {"basis": table.book.version, "wanted_at": table.now, "asked_at": table.now}
        seen = {"SOLUSDT": SymbolSnapshot(missing=missing, fills=(by_hand,))}
        latest = AccountSnapshot(**times, symbols=seen, positions={"SOLUSDT": Position(short=3)})
        take(table, review(table.book, latest, table.policy))
        wait(table, 25)
    assert (table.outcome(lot), table.outcome(close)) == (("closed", "external"), ("closed", "signal"))


def test_a_purchase_that_a_lagging_read_hid_is_not_presumed_ours_for_ever(table):
    by_hand = Fill(id="1", venue_id="m", client_id="manual", quantity=3, price=100, at=table.now - 500)
    lot = table.send()
    wait(table, 2)
    seen = {"SOLUSDT": SymbolSnapshot(missing=(table.sent(Leg.ENTRY)[0].client_id,), fills=(by_hand,))}
    for _ in range(3):
        times = {"basis": table.book.version, "wanted_at": table.now, "asked_at": table.now}
        latest = AccountSnapshot(**times, symbols=seen, positions={"SOLUSDT": Position(long=3)})
        take(table, review(table.book, latest, table.policy))
        table.confirm()
        wait(table, 25)
    assert (table.outcome(lot), table.book.foreign("SOLUSDT").long) == (("not_placed", "timeout"), 3)


def test_a_sale_from_before_the_clock_stepped_back_is_not_taken_for_the_fill_of_a_lost_entry(table):
    """The foreign position was read after that sale. Counted once more, it would leave growth unexplained."""
    by_hand = Fill(id="1", venue_id="m", client_id="manual", quantity=-1, price=100, at=table.now - 500)
    table.record(Squared(symbol="SOLUSDT", foreign=Position(long=4), fills_from=table.now))
    lot = table.send()
    wait(table, 2)
    table.record(ClockStepped(by_ms=-1_800))
    wait(table, 25)
    times = {"basis": table.book.version, "wanted_at": table.now, "asked_at": table.now}
    seen = {"SOLUSDT": SymbolSnapshot(fills=(by_hand,))}
    latest = AccountSnapshot(**times, symbols=seen, positions={"SOLUSDT": Position(long=4)})
    take(table, review(table.book, latest, table.policy))
    assert table.book.lot(lot).presumed == 0


@pytest.mark.parametrize("absent", [False, True])
def test_a_read_that_lags_behind_our_own_sale_is_not_growth(table, absent):
    """Taken for the lost entry's fill and then closed, it would be sold out of the other lot."""
    table.open(amount="4", take_profit=[{"price": "105", "percent": 25}])
    lost = table.send()
    wait(table, 12)
    if absent:
        table.record(Absent(client_id=table.sent(Leg.ENTRY)[-1].client_id))
    table.record(Found(report=filled(table.sent(Leg.TARGET)[0], 1), asked_at=table.now))
    table.confirm()
    snapshot(table, 4)
    wait(table, 5)
    assert (table.book.lot(lost).presumed, table.sent(Leg.CLOSE)) == (0, [])
    wait(table, 11)
    snapshot(table, 4)
    assert table.book.lot(lost).presumed == 1  # No read lags for so long.


def test_a_move_is_done_only_when_every_lots_stop_has_moved(table):
    table.open(stop_loss="97")
    table.open(stop_loss="90")
    move = table.send(action="move_stop", stop_loss="97")
    assert table.outcome(move) is None
    table.confirm()
    assert table.outcome(move) == ("protected", None)


def test_a_refused_partial_close_is_remembered_while_it_could_act(table):
    table.open()
    cut = table.send(action="close", percent="0.1")
    assert table.outcome(cut) == ("denied", "below_minimum")
    age(table.book, table.now + 3 * MEMORY_MS, keep=())
    assert cut in table.book.signals


def test_the_rest_of_a_batch_is_not_taken_for_forgotten(table):
    routed = table.book.signals[table.send(stop_loss=None)].routed
    age(table.book, table.now + 2 * MEMORY_MS, keep=())
    assert not is_forgotten(table.book, routed.model_copy(update={"offset": routed.offset + 1}))


def test_a_fast_clock_does_not_make_the_book_forget(table):
    signal = table.send(stop_loss=None)
    Fold(books={"main": table.book}).beat(Heartbeat(published=0, venue_time=table.now), table.now + 2 * MEMORY_MS)
    assert signal in table.book.signals


def test_only_a_lot_with_a_stop_waits_for_its_turn_to_be_closed(table):
    protected, bare = table.open(), table.send()
    table.fill(table.sent(Leg.ENTRY)[-1])
    table.turn_since = None
    table.send(action="close")
    table.now += 60_000
    table.record()
    assert [close.lot for close in table.sent(Leg.CLOSE)] == [bare]

    table.turn_since = table.now
    table.record()
    assert len(table.sent(Leg.CLOSE)) == 1, "The stop may have fired during the wait."
    table.confirm()
    assert [close.lot for close in table.sent(Leg.CLOSE)] == [bare, protected]


def test_a_close_that_waited_for_the_rate_limit_looks_at_its_stop_again(table):
    table.now += 1  # A stamp in whole seconds would cover both opens.
    first = table.open()
    table.now += 1
    table.open()
    table.now += 1
    table.send(action="close", created_at=table.book.signals[first].signal.created_at)
    table.has_budget = False
    table.confirm()
    table.now += 10_000
    table.has_budget = True
    table.record()
    assert table.sent(Leg.CLOSE) == []

    table.turn_since = table.now
    table.confirm()
    assert [close.lot for close in table.sent(Leg.CLOSE)] == [first]


def test_a_move_does_not_wait_for_a_turn_while_its_lot_is_bare(table):
    table.send()
    table.fill(table.sent(Leg.ENTRY)[-1])
    table.record(Reject(client_id=table.sent(Leg.STOP)[-1].client_id, reason=Reason.VENUE_REFUSED, detail="No."))
    table.turn_since = None
    table.send(action="move_stop", stop_loss="94")
    assert table.sent(Leg.STOP)[-1].price == 94


def test_a_lot_whose_moved_stop_was_passed_does_not_wait_for_a_turn(table):
    table.open()
    table.send(action="move_stop", stop_loss="99")
    table.turn_since = None
    table.record(Reject(client_id=table.sent(Leg.STOP)[-1].client_id, reason=Reason.WOULD_TRIGGER, detail="No."))
    assert len(table.sent(Leg.CLOSE)) == 1


def test_an_absurd_fill_price_still_gives_a_result():
    table = Table()
    signal = table.send()
    table.fill(table.sent(Leg.ENTRY)[-1], price=10**16)
    assert table.outcome(signal) == ("filled", None)


def test_an_open_with_the_stamp_of_a_close_that_overtook_it_is_superseded():
    table = Table()
    table.send(action="close", overtook=True)
    assert table.outcome(table.send()) == ("denied", "superseded")
