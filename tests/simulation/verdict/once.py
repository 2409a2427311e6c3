"""A signal opens at most one order, and no order leaves without its intent."""

from itertools import combinations

from tests.simulation.verdict.history import TRAVEL_MS
from tests.simulation.verdict.lots import order_id_in
from tests.simulation.verdict.signals import are_apart, ends_lots, may_reach
from tests.simulation.world import POLICY


def always(history):
    for lot in history.lots.values():
        if len(lot.entries) > 1:
            yield f"doubled entry: {history.name} {lot.id}"
    yield from _kept_the_window(history)
    for request in history.ledger.requests:
        places = request.method == "POST" and request.operation in ("entry", "stop", "target", "close")
        if places and order_id_in(request) not in history.published.lot_of:
            yield f"no durable intent: {request.client_id}"


def _kept_the_window(history):
    for first, second in combinations([lot for lot in history.lots.values() if lot.filled], 2):
        if first.position != second.position or first.signal["allow_repeat"] or second.signal["allow_repeat"]:
            continue
        if are_apart(first.signal, second.signal):
            continue
        apart_ms = history.posted(second.signal) - history.posted(first.signal)
        earlier = (signal for signal in history.signals if history.posted(signal) <= second.entries[0].created_ms)
        freed = any(ends_lots(signal) and may_reach(signal, first.signal) for signal in earlier)
        # So does a cancel that found the entry resting, though it then filled.
        freed = freed or ("price" in first.signal and bool(history.cancels(first)))
        if apart_ms < POLICY.dedup_window_s * 1000 - TRAVEL_MS and not freed:
            yield f"doubled entry: {history.name} {second.id} repeats {first.id} within the window"
