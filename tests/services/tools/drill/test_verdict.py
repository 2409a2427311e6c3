"""The verdict, on ledgers that the paper venue's own engine writes, each breaking one rule."""

from decimal import Decimal

import pytest

from onceward_services.paper.records import OrderRequest
from onceward_services.tools.drill.verdict import has_converged, judge
from tests.services.tools.drill.account import STOP, SYMBOL


def test_promises_kept_are_clean(ann):
    first = ann.trade("first", "1")
    ann.answer(ann.signal("twin", amount="1.1"), "duplicate", reason="within_window")
    ann.trade("add", "1.2", allow_repeat=True)
    ann.close(first)
    assert ann.broken() == set()
    assert has_converged(ann.case())
    assert ann.verdict().statuses == {"closed": {"signal": 2}, "duplicate": {"within_window": 1}, "protected": {"": 1}}


@pytest.mark.parametrize(
    ("amount", "client_id", "detail"),
    [
        ("1", "entry-first", "first has 2 entries"),
        ("1", "another-id", "first has 2 entries"),
        ("0.4", "entry-first", "first has 2 entries"),
        ("0.4", "another-id", "no signal accounts for the entry another-id"),
    ],
)
def test_a_second_entry_is_found_whatever_its_id_and_size(ann, amount, client_id, detail):
    ann.trade("first", "1")
    ann.buy(amount, client_id=client_id)
    assert [breach.detail for breach in ann.verdict().breaches["doubled_entries"]] == [detail]
    assert ann.verdict().accused == ["ann"]


@pytest.mark.parametrize(
    ("client_ids", "reported", "doubled"),
    [(["one"], "0.25", 0), (["one", "one"], "0.25", 1), (["one", "two"], "0.5", 1)],
)
def test_a_partial_close_sells_its_share_once(ann, client_ids, reported, doubled):
    ann.trade("first", "1")
    quarter = ann.signal("quarter", action="close", percent=25)
    for client_id in client_ids:
        ann.sell("0.25", client_id=client_id)
    ann.answer(quarter, "closed", filled=reported)
    assert len(ann.verdict().breaches["doubled_closes"]) == doubled


@pytest.mark.parametrize(("apart_s", "broken"), [(29, {"traded_twins"}), (30, set())])
def test_twins_may_both_trade_only_outside_the_window(ann, apart_s, broken):
    ann.trade("first", "1")
    ann.wait(apart_s)
    ann.trade("second", "2")
    assert ann.broken() == broken


def test_a_close_frees_the_window_only_if_it_comes_between(ann):
    ann.close(ann.trade("first", "1"))
    ann.wait(1)
    second = ann.trade("second", "2")
    assert ann.broken() == set()
    ann.trade("third", "3")
    ann.close(second)
    assert ann.broken() == {"traded_twins"}


@pytest.mark.parametrize("status", [None, "unknown", "resting", "filled"])
def test_a_signal_needs_a_final_result(ann, status):
    ann.trade("first", "1")
    story = ann.signal("second", amount="2", allow_repeat=True)
    if status:
        ann.answer(story, status)
    assert ann.broken() == {"unanswered_signals"}
    assert not has_converged(ann.case())


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        ("not_placed", {"filled": 0}),
        ("rejected", {"filled": 0}),
        ("protected", {"filled": 2}),
        ("protected", {"stop_price": 2950}),
        ("closed", {"reason": "stop_loss"}),
        ("protected", {"version": 1, "remaining": "0.5"}),
    ],
)
def test_a_false_result_counts_although_a_true_one_followed(ann, status, changes):
    story = ann.trade("first", "1")
    ann.answer(story, status, **ann.lot(story, **changes))
    ann.answer(story, "protected", **ann.lot(story))
    assert ann.broken() == {"contradicted_results"}


@pytest.mark.parametrize("changes", [{"filled": "0.5"}, {"average_price": 3001}, {"remaining": "0.5"}])
def test_the_last_result_must_match_the_ledger(ann, changes):
    story = ann.trade("first", "1")
    ann.answer(story, "protected", **ann.lot(story, **changes))
    assert ann.broken() == {"contradicted_results"}
    assert not has_converged(ann.case())


def test_a_stop_out_must_be_reported(ann):
    story = ann.trade("first", "1")
    ann.venue.engine.set_price(SYMBOL, STOP)
    assert ann.broken() == {"contradicted_results"}
    ann.answer(story, "closed", **ann.lot(story, remaining=0), reason="stop_loss")
    assert ann.broken() == set()


def test_a_duplicate_needs_a_twin(ann):
    ann.trade("first", "1")
    ann.wait(31)
    ann.answer(ann.signal("second", amount="2"), "duplicate")
    assert ann.broken() == {"contradicted_results"}


def test_an_open_is_superseded_only_by_a_later_close_or_reversal(ann):
    ann.trade("first", "1")
    ann.answer(ann.signal("short", amount="2", side="short"), "denied", reason="superseded")
    assert ann.broken() == {"contradicted_results"}
    ann.wait(1)
    ann.answer(ann.signal("close", action="close", side="short"), "denied", reason="nothing_to_close")
    assert ann.broken() == set()


def test_a_close_cannot_report_what_was_not_sold(ann):
    ann.trade("first", "1")
    ann.answer(ann.signal("half", action="close", percent=50), "closed", filled="0.5")
    assert ann.broken() == {"contradicted_results"}


@pytest.mark.parametrize(("bare_s", "broken"), [(10, set()), (11.1, {"overdue_stops"})])
def test_a_stop_must_come_in_time(ann, bare_s, broken):
    ann.trade("first", "1", bare_s=bare_s)
    assert ann.broken() == broken


def test_downtime_is_reported_apart_and_counted_once(ann):
    ann.down(2, 15)
    ann.down(10, 12)
    ann.trade("first", "1", bare_s=25)
    assert ann.broken() == set()
    longest = {name: time.longest_s for name, time in ann.verdict().bare.items()}
    assert longest == {"all_up": 5, "something_down": 20, "being_closed": 0, "whole": 25}


@pytest.mark.parametrize(("seconds", "account"), [(4, None), (12, "bob")])
def test_downtime_excuses_only_its_own_length_and_account(ann, seconds, account):
    ann.down(8, seconds, account)
    ann.trade("first", "1", bare_s=20)
    assert ann.broken() == {"overdue_stops"}


@pytest.mark.parametrize(
    ("symbol", "bare_s", "broken"),
    [(SYMBOL, 25, set()), ("BTCUSDT", 25, {"overdue_stops"}), (SYMBOL, 40, {"overdue_stops"})],
)
def test_a_lost_close_excuses_its_symbol_until_it_is_known_to_be_absent(ann, symbol, bare_s, broken):
    ann.lose("close", symbol)
    ann.trade("first", "1", bare_s=bare_s)
    assert ann.broken() == broken


@pytest.mark.parametrize(
    "leave",
    [
        lambda ann: ann.stop("1"),
        lambda ann: ann.sell("2", kind="target", trigger_price=Decimal(3100)),
        lambda ann: ann.buy("1", kind="stop", trigger_price=Decimal(3100), reduce_only=True),
    ],
)
def test_exits_beyond_the_position_are_leftovers(ann, leave):
    ann.trade("first", "1")
    leave(ann)
    assert ann.broken() == {"leftover_orders"}


def test_an_entry_left_resting_is_a_leftover(ann):
    story = ann.signal("limit", amount="1", price=2950)
    ann.buy("1", kind="limit", price=Decimal(2950))
    ann.answer(story, "cancelled")
    assert ann.broken() == {"leftover_orders"}


def test_a_drill_in_which_most_signals_expired_is_not_clean(ann):
    ann.trade("first", "1")
    for amount in "23":
        ann.answer(ann.signal(amount, amount=amount, allow_repeat=True), "expired", reason="no_reconciler")
    verdict = ann.verdict()
    assert (verdict.traded, verdict.opens, verdict.accused, verdict.clean) == (1, 3, [], False)


def test_a_crash_is_not_clean(ann):
    ann.trade("first", "1")
    assert not judge([ann.case()], ["placement ended with status 1."]).clean


@pytest.mark.parametrize(("kind", "broken"), [("spot", set()), ("usdm", {"overdue_stops"})])
def test_a_lost_stop_is_an_excuse_only_on_spot(ann, kind, broken):
    ann.on(kind, fee_in_bnb=True, holdings={"BNB": Decimal(1)})
    ann.lose("stop")
    ann.trade("first", "1", bare_s=25)
    assert ann.broken() == broken


@pytest.mark.parametrize(("params", "excused"), [({"positionIdx": "0"}, True), ({"posSide": "long"}, False)])
def test_a_lost_close_excuses_only_its_side_however_the_venue_names_it(ann, params, excused):
    ann.lose("close", **params)
    ann.trade("first", "1", bare_s=25)
    assert ann.verdict().clean == excused


def test_on_spot_the_fee_leaves_dust_and_the_customers_coins_are_not_ours_to_sell(ann):
    ann.on("spot", holdings={"ETH": Decimal(50)})
    story = ann.signal("first", amount="1.5")
    ann.buy("1.5", client_id="entry-first")
    ann.stop("1.498")
    ann.answer(story, "protected", **ann.lot(story, remaining="1.4985"))
    assert ann.broken() == set()
    ann.venue.engine.set_price(SYMBOL, STOP)
    ann.answer(story, "closed", **ann.lot(story, remaining=0), reason="stop_loss")
    assert ann.broken() == {"contradicted_results"}
    ann.answer(story, "closed", **ann.lot(story, remaining=0), reason="stop_loss", dust="0.0005")
    assert ann.broken() == set()
    ann.sell("1.498")
    assert "doubled_closes" in ann.broken()


@pytest.mark.parametrize(("kind", "contradicted"), [("oanda", False), ("usdm", True)])
def test_only_oanda_refuses_an_order_by_cancelling_it(ann, kind, contradicted):
    ann.on(kind)
    ann.answer(ann.signal("first", amount="1"), "rejected")
    ann.venue.engine.place_cancelled(
        "ann", OrderRequest(symbol=SYMBOL, side="buy", quantity=Decimal(1)), "BOUNDS_VIOLATION"
    )
    assert bool(ann.verdict().breaches["contradicted_results"]) == contradicted


def test_the_operator_resolves_only_an_entry_that_can_no_longer_arrive(ann):
    for id, amount in (("lost", "1"), ("unseen", "2"), ("filled", "3")):
        ann.answer(ann.signal(id, amount=amount), "unknown", client_order_id=id)
    ann.lose("entry")
    ann.buy("3", client_id="filled")
    assert ann.to_resolve(healed=False) == []
    ann.wait(8)
    assert ann.to_resolve(healed=False) == ["lost"]
    assert ann.to_resolve(healed=True) == ["lost", "unseen"]


def test_the_operator_resolves_only_a_close_that_sold_nothing(ann):
    ann.trade("first", "1")
    ann.answer(ann.signal("half", action="close", percent=50), "unknown")
    assert (ann.to_resolve(healed=False), ann.to_resolve(healed=True)) == ([], ["half"])
    ann.sell("0.5")
    assert ann.to_resolve(healed=True) == []
