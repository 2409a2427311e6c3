from unittest.mock import patch

import pytest

from onceward_services.book.decide.plan import make_plan
from tests.simulation.guards import WITHOUT, without
from tests.simulation.run import run

USDM = "binanceusdm"
QUICK_SEEDS = {USDM: 200, "bybit": 50, "okx": 50, "binance": 50, "oanda": 50}

HARMS = {
    # By guard: a seed that has shown the harm, the harm, and the venue if that is not USD-M.
    "opens": (0, "untraded"),
    "full-closes": (0, "not closed"),
    "partial-close-share": (2, "more than its share"),
    "unknown-close-wait": (4, "sold the owner's"),
    "look-at-the-stop": (46, "oversold"),
    "offset-check": (44, "doubled entry"),
    "pinned-deadline": (50, "was not_placed, and has an order"),
    "window-check": (28, "within the window"),
    "wait-before-not-placed": (4, "sold the owner's"),
    "stale-correction-check": (120, "no final result"),
    "close-of-a-late-find": (128, "not closed"),
    "forgotten-repost-check": (24, "was expired, and has an order"),
    "stop-first": (0, "the stop did not go first"),
    "early-stop-only-from-flat": (6, "oversold"),
    "early-stop-makes-way": (54, "sold the owner's"),
    "held-limit-entry": (20, "came to rest before it had one"),
    "early-stop-cancels-entry": (154, "the stop did not go first"),
    "entry-takes-its-stop": (0, "has an open stop"),
    "last-shutdown": (42, "left behind"),
    "same-stop-id": (12, "sold the owner's"),
    "untouched-trigger": (156, "sold the owner's"),
    "close-waits-for-stop": (2, "sold the owner's"),
    "watched-targets": (14, "sold the owner's"),
    "oversold-alert": (100, "no oversold alert"),
    "home-check": (22, "wrong account"),
    "strategies-apart": (1, "sold for no reason"),
    "reconciler-stand-in": (20, "bare"),
    "polling-budget": (40, "bare"),
    "clock-steps": (38, "was cancelled, expired"),
    "broker-clock": (74, "was expired, too_old"),
    "stop-read-back": (16, "bare"),
    "split-orders": (30, "not closed"),
    "stop-slots": (34, "was rejected", "bybit"),
    "price-band": (36, "sold for no reason", "binance"),
    "liquidation-check": (32, "liquidated before its stop"),
}


@pytest.mark.parametrize(("venue", "first"), [(v, n) for v, count in QUICK_SEEDS.items() for n in range(0, count, 50)])
def test_the_promises_hold(venue, first):
    assert {seed: found for seed in range(first, first + 50) if (found := run(seed, venue).violations)} == {}


def test_skipping_lots_at_rest_changes_no_decision():
    skipping = [run(seed).fingerprint for seed in range(20)]
    with patch("onceward_services.book.decide.plan._depends_on_nothing_else", return_value=False):
        assert [run(seed).fingerprint for seed in range(20)] == skipping


def test_planning_changes_nothing_by_itself():
    """A plan that is made and thrown away takes no turn, starts no request, and leaves the next one the same."""

    def plan_twice(book, context):
        discarded, plan = make_plan(book, context), make_plan(book, context)
        assert discarded == plan
        return plan

    once = [run(seed).fingerprint for seed in range(10)]
    with patch("onceward_services.placement.batch.make_plan", plan_twice):
        assert [run(seed).fingerprint for seed in range(10)] == once


def test_a_trailing_lot_keeps_a_first_stop_that_a_new_owner_sent_before_it_knew_the_fills_price():
    assert run(333).violations == []


def test_a_lot_that_is_sold_by_hand_before_the_rest_of_its_entry_is_cancelled_gets_its_profit():
    assert run(259).violations == []


def test_a_lot_that_an_ended_lots_stop_has_sold_gets_its_profit():
    assert run(218).violations == []


def test_a_seed_replays_exactly():
    first, other, again = run(3), run(4), run(3)
    assert first.fingerprint == again.fingerprint != other.fingerprint


@pytest.mark.parametrize("guard", WITHOUT)
def test_the_quick_seeds_fail_without_a_guard(guard):
    """The search goes on through all of them, since a change to the services' timing can spoil any one seed."""
    likely, harm, venue = (*HARMS[guard], USDM)[:3]
    seeds = sorted(range(QUICK_SEEDS[venue]), key=lambda seed: seed != likely)
    with without(guard):
        assert any(harm in found for seed in seeds for found in run(seed, venue).violations)
