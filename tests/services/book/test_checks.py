"""Each check before an entry has its reason code, and none of them stands in the way of a stop or a close."""

import pytest

from onceward_schemas.event import Leg, Restricted, Unknown
from onceward_schemas.message import DAY_MS
from tests.services.book.table import NOON, Table

SHORT = {"side": "short", "stop_loss": "105"}


@pytest.mark.parametrize(
    ("reason", "policy", "denied", "allowed"),
    [
        ("from_the_future", {}, {"created_at": NOON + 5_001}, {"created_at": NOON + 5_000}),
        ("unknown_symbol", {}, {"symbol": "SOL/USDT:USDC"}, {"symbol": "SOL/USDT:USDT"}),
        ("ambiguous_symbol", {}, {"symbol": "TWOUSDT"}, {"symbol": "TWOUSDT.P"}),
        ("market_closed", {}, {"symbol": "OLDUSDT"}, {}),
        ("symbol_not_allowed", {"allowed_symbols": ["SOL/USDT:USDT"]}, {"symbol": "FINEUSDT"}, {}),
        ("no_stop", {}, {"stop_loss": None}, {}),
        ("stop_wrong_side", {}, {"stop_loss": "100"}, {"stop_loss": "99.99"}),
        ("stop_wrong_side", {}, {"side": "short"}, SHORT),
        ("stop_wrong_side", {}, {"price": "94"}, {"price": "96"}),
        ("stop_too_far", {}, {"stop_loss": "2"}, {"stop_loss": "2%"}),
        ("stop_too_far", {}, SHORT | {"stop_loss": "151"}, SHORT | {"stop_loss": "150"}),
        ("stop_illegal", {}, {"stop_loss": "59"}, {"stop_loss": "60"}),
        ("stop_illegal", {}, {"symbol": "FINEUSDT", "amount": "0.051"}, {"symbol": "FINEUSDT", "amount": "0.053"}),
        ("target_wrong_side", {}, {"take_profit": "100"}, {"take_profit": "100.01"}),
        ("target_wrong_side", {}, SHORT | {"take_profit": "110"}, SHORT | {"take_profit": "90"}),
        ("target_illegal", {}, {"take_profit": "201"}, {"take_profit": "200"}),
        ("price_illegal", {}, {"price": "201"}, {"price": "200"}),
        ("price_moved", {"max_price_move_percent": 25}, {"signal_price": "79.9"}, {"signal_price": "80"}),
        ("below_minimum", {}, SHORT | {"amount": "0.049"}, SHORT | {"amount": "0.05"}),
        ("above_maximum", {}, {"amount": "10000.01"}, {"amount": "10000"}),
        ("max_order_notional", {"max_order_notional": 100}, {"amount": "1.01"}, {}),
        ("max_order_notional", {"max_order_notional": 100, "size_multiplier": 2}, {}, {"amount": "0.5"}),
        ("max_order_notional", {"max_order_notional": 9_999}, {"symbol": "ETH/SOL:SOL"}, {}),
        ("max_position_notional", {"max_position_notional": 100}, {"amount": "1.01"}, {}),
    ],
)
def test_a_check_denies_just_past_its_limit(reason, policy, denied, allowed):
    table = Table(**policy)
    assert table.outcome(table.send(**denied)) == ("denied", reason)
    assert not table.intents

    table = Table(**policy)
    table.send(**allowed)
    assert len(table.sent(Leg.ENTRY)) == 1


def test_an_old_entry_expires():
    table = Table()
    assert table.outcome(table.send(created_at=NOON - 60_001)) == ("expired", "too_old")


def test_an_open_that_arrives_behind_its_own_close_is_superseded():
    table = Table()
    table.send(action="close")
    assert table.outcome(table.send(created_at=NOON - 1)) == ("denied", "superseded")


def test_a_resting_entry_counts_toward_the_position():
    table = Table(max_position_notional=150)
    table.send(price="99")
    table.confirm()
    assert table.outcome(table.send()) == ("denied", "max_position_notional")


def test_an_unknown_entry_blocks_its_symbol_and_counts_as_a_lot():
    table = Table(max_open_lots=1)
    table.send()
    table.record(Unknown(client_id=table.intents[0].client_id, reason="timeout", detail=""))
    assert table.outcome(table.send(symbol="FINEUSDT")) == ("denied", "max_open_lots")

    waiting = table.send()
    table.now += 60_000
    table.record()
    assert table.outcome(waiting) == ("expired", "unknown_order")
    assert len(table.intents) == 1


@pytest.mark.parametrize(
    ("reason", "limit", "ends_after_ms"), [("max_entries_per_minute", 1, 60_000), ("max_daily_loss", 5, DAY_MS)]
)
def test_a_limit_on_a_period_ends_with_it(reason, limit, ends_after_ms):
    table = Table(**{reason: limit})
    table.open()
    table.fill(table.sent(Leg.STOP)[0], 95)
    assert table.outcome(table.send()) == ("denied", reason)

    table.now += ends_after_ms
    table.send()
    assert len(table.sent(Leg.ENTRY)) == 2


@pytest.mark.parametrize(
    ("reason", "limit"),
    [
        ("max_order_notional", {"max_order_notional": 1}),
        ("max_position_notional", {"max_position_notional": 1}),
        ("max_open_lots", {"max_open_lots": 1}),
        ("max_entries_per_minute", {"max_entries_per_minute": 1}),
        ("max_daily_loss", {"max_daily_loss": 1}),
        ("symbol_not_allowed", {"allowed_symbols": ()}),
        ("price_moved", {"max_price_move_percent": 1}),
        ("halted", {}),
        ("manage_only", {}),
    ],
)
def test_no_check_blocks_a_stop_or_a_close(reason, limit):
    table = Table()
    table.open(symbol="FINEUSDT")
    table.fill(table.sent(Leg.STOP)[0], 95)
    table.open()
    table.policy = table.policy.model_copy(update=limit)
    if not limit:
        table.record(Restricted(reason=reason, detail=""))
    assert table.outcome(table.send(signal_price="50")) == ("denied", reason)

    move = table.send(action="move_stop", stop_loss="98")
    table.confirm()
    assert (table.outcome(move), table.sent(Leg.STOP)[-1].price) == (("protected", None), 98)
    close = table.send(action="close")
    table.fill(*table.sent(Leg.CLOSE))
    assert table.outcome(close) == ("closed", "signal")


@pytest.mark.parametrize(
    ("signal", "reason"),
    [
        ({"action": "move_stop", "stop_loss": "101"}, "stop_wrong_side"),
        ({"action": "move_stop", "stop_loss": "2"}, "stop_too_far"),
        ({"action": "move_stop", "stop_loss": "98", "lot": "another"}, "nothing_to_move"),
        ({"action": "close", "side": "short"}, "nothing_to_close"),
        ({"action": "close", "percent": "0.5"}, "below_minimum"),
    ],
    ids=str,
)
def test_a_mistaken_move_or_close_leaves_the_lot_alone(signal, reason):
    table = Table()
    lot = table.open()
    assert table.outcome(table.send(**signal)) == ("denied", reason)
    assert (table.outcome(lot), len(table.intents)) == (("protected", None), 2)
