"""Turns a checkpoint of an older format into one of the next.

Format 1 was a dump of the classes of revision 59b8302. This works on JSON alone and imports nothing of ours, so that no
later change to the books can alter what it means. Any field that it does not name passes through, to be checked by
the newest format's schema.
"""

from typing import Any

Json = dict[str, Any]

# The fields that format 1 lacks, and their values for anything that it held.
_NEW_IN_ORDER: Json = {"first_sent_at": None, "loosened": False, "twin_seen_at": 0}
_NEW_IN_LOT: Json = {
    "early": False,
    "early_stop_ended": False,
    "refusal": None,
    "cancel_reason": None,
    "watched": [],
    "tightened": None,
    "oversold_told": "0",
    "withdrawn": False,
    "first_target": 0,
    "targets_moved_at": 0,
    "best_price": None,
    "trailed": None,
}
_NEW_IN_SIGNAL: Json = {
    "stop_awaits_a_fill": False,
    "target_status": None,
    "notes": [],
    "overtaking": False,
    "abandoned": False,
}
_NEW_IN_SYMBOL: Json = {"foreign_stops": 0, "liquidation_prices": {}}
_NEW_IN_ACCOUNT: Json = {
    "time": 0,
    "early_stop_refused_at": None,
    "oversold": {},
    "finished": {},
    "crowded_out": {},
    "own_halt": None,
    "abandoned": False,
    "control_births": [],
    "topic_faults": [],
    "chains": {},
}


def from_format_1(fold: Json) -> Json:
    """Takes its argument apart. Raises `KeyError` for a missing field."""
    accounts = [_account(book) for book in fold.pop("books").values()]
    return fold | {"accounts": accounts, "meta": {}}


def from_format_2(checkpoint: Json) -> Json:
    """Changes its argument. Nothing was booked then, and no unit, repair or intrusion was noted."""
    for account in checkpoint["accounts"]:
        account |= {"funding_read_at": 0, "funding_counted": {}, "units": {}, "intrusion": None}
        if outage := account["outage"]:
            outage["repairs"] = []
        for lot in filter(None, (signal["lot"] for signal in account["signals"])):
            lot |= {"bookings": {}, "is_funded": False}
    return checkpoint


STEPS = {1: from_format_1, 2: from_format_2}
"""By the format that each starts from."""


def _account(book: Json) -> Json:
    del book["lot_of_order"]
    changed = {
        "signals": [_signal(each) for each in book.pop("tickets").values()],
        "symbols": {symbol: each | _NEW_IN_SYMBOL for symbol, each in book.pop("holdings").items()},
        "watermarks": {key: [[*mark, [None, None], None]] for key, mark in book.pop("watermarks").items()},
        "active": list(book.pop("active")),
        "remembered_until": {signal_id: at for at, signal_id in book.pop("forget_at")},
    }
    return book | changed | _NEW_IN_ACCOUNT


def _signal(signal_state: Json) -> Json:
    lot = None if signal_state["lot"] is None else _lot(signal_state["lot"])
    return signal_state | {"lot": lot} | _NEW_IN_SIGNAL


def _lot(lot: Json) -> Json:
    exits = [_order(order) for order in lot["exits"].values()]
    return lot | {"entry": _order(lot["entry"]), "exits": exits} | _NEW_IN_LOT


def _order(order: Json) -> Json:
    return order | _NEW_IN_ORDER
