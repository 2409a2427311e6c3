"""The owner who trades by hand, and the verdict beside them."""

from collections import Counter
from decimal import Decimal

import pytest

from onceward_services.paper.records import OrderRequest
from onceward_services.paper.venue import PaperVenue
from onceward_services.tools.drill import load, owner
from onceward_services.tools.drill.evidence import Tick
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.venues import VENUES
from onceward_services.tools.drill.verdict import has_converged
from tests.services.tools.drill.account import STOP, SYMBOL

TARGET = Decimal(3100)


def details(ann):
    return [breach.detail for breach in ann.verdict().breaches["not_ours"]]


@pytest.mark.parametrize("venue", VENUES)
def test_the_venue_takes_all_that_the_owners_do_and_they_keep_half_of_each_position(venue):
    plan, paper = DrillPlan(venue=venue, signals=6000, accounts=4), PaperVenue(now_ms=lambda: 0)
    for account in plan.group_of:
        paper.engine.set_account(account, kind=plan.profile.kind, hedge=account in plan.hedged)
    moves = owner.moves(plan, load.price_path(plan))
    for order in owner.openings(plan) + [move.order for move in moves]:
        paper.engine.place(order.account, order.requested())

    traded = [ledger for ledger in paper.ledger().accounts.values() if ledger.orders]
    assert [ledger.name for ledger in traded] == plan.with_owner == ["a0", "a3"]
    for opening in owner.openings(plan):
        sign = 1 if opening.side == "buy" else -1
        fills = [fill for fill in paper.account_ledger(opening.account).fills if fill.symbol == opening.symbol]
        assert min(sign * fill.position.quantity for fill in fills) > opening.quantity * Decimal("0.49")
        assert {fill.side for fill in fills} == {"buy", "sell"}
    kinds = Counter(move.order.kind for move in moves)
    assert kinds.keys() == {"market", "limit"} | ({"stop"} if plan.profile.has_spare_stops else set())


def test_the_seed_decides_what_the_owners_do_and_the_baseline_has_none():
    def moves(plan):
        return owner.openings(plan), owner.moves(plan, load.price_path(plan))

    assert moves(DrillPlan(seed=3)) == moves(DrillPlan(seed=3)) != moves(DrillPlan(seed=4))
    assert moves(DrillPlan(owner=False)) == moves(DrillPlan(baseline=True)) == ([], [])


def test_whatever_the_owner_does_beside_a_lot_that_is_kept_as_promised_is_clean(ann):
    ann.by_hand("buy", "10")
    first = ann.trade("first", "1")
    ann.by_hand("buy", "2")
    ann.by_hand("sell", "5", reduce_only=True)
    ann.by_hand("buy", "1", kind="limit", price=Decimal(2000))
    ann.by_hand("sell", "3", kind="stop", trigger_price=Decimal(2950), reduce_only=True)
    ann.venue.engine.set_price(SYMBOL, Decimal(2950))
    ann.wait(60)
    assert (ann.broken(), has_converged(ann.case())) == (set(), True)
    ann.close(first)
    assert ann.broken() == set()


def test_a_second_stop_that_fires_sells_the_owners(ann):
    ann.by_hand("buy", "10")
    ann.trade("first", "1")
    ann.stop("0.4", client_id="again")
    ann.venue.engine.set_price(SYMBOL, STOP)
    assert details(ann) == ["again took 0.4 ETHUSDT of the owner's"]


def test_a_sale_too_many_counts_although_the_position_was_made_good(ann):
    ann.by_hand("buy", "10")
    ann.trade("first", "1")
    ann.sell("1.5", client_id="close")
    ann.by_hand("buy", "5")
    ann.buy("0.5")
    assert details(ann) == ["close took 0.5 ETHUSDT of the owner's"]


@pytest.mark.parametrize(("hedge", "breaches"), [(False, ["entry took 1 ETHUSDT of the owner's"]), (True, [])])
def test_an_entry_may_not_net_against_the_owners_short(ann, hedge, breaches):
    ann.on("usdm", hedge=hedge)
    ann.by_hand("sell", "10", position_side="short" if hedge else "both")
    ann.buy("1", client_id="entry", position_side="long" if hedge else "both")
    assert details(ann) == breaches


def test_the_owners_orders_are_not_ours_to_cancel(ann):
    ann.trade("first", "1")
    ann.venue.engine.end(ann.by_hand("buy", "1", kind="limit", price=Decimal(2000)))
    assert ann.broken() == {"not_ours"}


@pytest.mark.parametrize(("owner_holds", "broken"), [(True, {"not_ours"}), (False, set())])
def test_a_target_may_rest_with_a_stop_only_where_the_owner_holds_nothing(ann, owner_holds, broken):
    if owner_holds:
        ann.by_hand("buy", "10")
    ann.trade("first", "1")
    ann.sell("1", kind="target", trigger_price=TARGET)
    assert (ann.broken(), has_converged(ann.case())) == (broken, not broken)


def test_on_spot_a_pair_may_rest_beside_coins_that_the_owner_bought(ann):
    ann.on("spot")
    ann.by_hand("buy", "10")
    story = ann.signal("first", amount="1.5")
    ann.buy("1.5", client_id="entry-first")
    exits = (("stop", STOP), ("target", TARGET))
    sale = {"symbol": SYMBOL, "side": "sell", "quantity": Decimal("1.498")}
    ann.venue.engine.place_pair("ann", *(OrderRequest(**sale, kind=kind, trigger_price=price) for kind, price in exits))
    ann.answer(story, "protected", **ann.lot(story, remaining="1.4985"))
    ann.wait(60)
    assert ann.broken() == set()


def test_exits_are_measured_against_our_part_of_the_position(ann):
    ann.by_hand("buy", "10")
    ann.trade("first", "1")
    ann.stop("1")
    assert ann.broken() == {"leftover_orders"}


def test_a_partial_close_takes_its_share_of_our_part_only(ann):
    ann.by_hand("buy", "10")
    ann.trade("first", "4")
    ann.wait(1)
    quarter = ann.signal("quarter", action="close", percent=25)
    ann.sell("3.5")
    ann.answer(quarter, "closed", filled="3.5")
    assert len(ann.verdict().breaches["doubled_closes"]) == 1


@pytest.mark.parametrize(("owners_side", "broken"), [("sell", set()), ("buy", {"contradicted_results"})])
def test_a_denial_for_a_foreign_position_needs_one_on_the_other_side(ann, owners_side, broken):
    ann.close(ann.trade("first", "1"))
    ann.by_hand(owners_side, "10")
    ann.answer(ann.signal("second", amount="2"), "denied", reason="foreign_position")
    assert ann.broken() == broken


def test_neither_the_owners_trading_nor_their_stop_excuses_our_bare_lot(ann):
    ann.by_hand("buy", "10")
    ann.by_hand("sell", "20", kind="stop", trigger_price=Decimal(2000), reduce_only=True)
    ann.trade("first", "1", bare_s=12)
    assert ann.broken() == {"overdue_stops"}


@pytest.mark.parametrize(
    ("kind", "owners_side", "price", "touched_after_s", "broken"),
    [
        ("usdm", "buy", STOP, 1, set()),
        ("okx", "buy", STOP, 1, set()),
        ("usdm", "buy", STOP, -20, set()),
        ("usdm", "buy", STOP, -40, {"overdue_stops"}),
        ("usdm", "buy", STOP, 15, {"overdue_stops"}),
        ("usdm", "buy", STOP + 1, 1, {"overdue_stops"}),
        ("usdm", None, STOP, 1, {"overdue_stops"}),
        ("bybit", "buy", STOP, 1, {"overdue_stops"}),
    ],
)
def test_a_lost_stop_is_an_excuse_only_beside_the_owner_and_once_it_may_have_fired(
    ann, kind, owners_side, price, touched_after_s, broken
):
    ann.on(kind)
    if owners_side:
        ann.by_hand(owners_side, "10")
    ann.wait(30)  # Into the minute.
    ann.lose("stop", side="SELL", **{"slTriggerPx" if kind == "okx" else "triggerPrice": str(STOP)})
    ann.ticks.append(Tick(ann.now_ms + touched_after_s * 1000, price))
    ann.trade("first", "1", bare_s=20)
    assert ann.broken() == broken
