"""Keeps the book's timers true when the venue's clock steps.

The book is stamped by the venue's clock, the only one that all processes share. When that steps, every stamp that a
timer runs from steps with it, so a wait is as long as it would have been on the monotonic clock.
"""

from collections.abc import Callable

from onceward_schemas.message import Millis
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order
from onceward_services.book.model.state import Book

Shift = Callable[[Millis], Millis]


def shift(book: Book, by_ms: int, now: Millis) -> None:
    def past(stamp: Millis) -> Millis:
        """Zero means never."""
        return stamp and min(stamp + by_ms, now)

    for signal_state in book.active_signals():
        signal_state.received_at = past(signal_state.received_at)
        if signal_state.lot:
            _shift_lot(signal_state.lot, past, by_ms)
    for symbol_state in book.symbols.values():
        symbol_state.changed_at, symbol_state.doubted_at = past(symbol_state.changed_at), past(symbol_state.doubted_at)
        symbol_state.mismatch_since = past(symbol_state.mismatch_since)
        symbol_state.own_fills = {key: (name, past(at)) for key, (name, at) in symbol_state.own_fills.items()}
        if by_ms < 0:  # Fills keep the times that the venue gave them.
            symbol_state.sure_from = max(symbol_state.sure_from, symbol_state.fills_from)
            symbol_state.fills_from += by_ms
    if outage := book.outage:
        outage.since, outage.until = past(outage.since), outage.until and past(outage.until)
    book.entered_at = [past(at) for at in book.entered_at]
    book.forget_at = [(at + by_ms, signal_id) for at, signal_id in book.forget_at]


def _shift_lot(lot: Lot, past: Shift, by_ms: int) -> None:
    for order in lot.orders():
        _shift_order(order, past)
    for tries in lot.tries.values():
        tries.first_failed_at, tries.failed_at = past(tries.first_failed_at), past(tries.failed_at)
    if bare := lot.bare:
        bare.since, bare.tried_at = past(bare.since), bare.tried_at and past(bare.tried_at)
    lot.close_asked_at, lot.found_late_at = past(lot.close_asked_at), lot.found_late_at and past(lot.found_late_at)
    cancel_at, read_at = lot.terms.cancel_at and lot.terms.cancel_at + by_ms, past(lot.terms.position_read_at)
    lot.terms = lot.terms.model_copy(update={"cancel_at": cancel_at, "position_read_at": read_at})


def _shift_order(order: Order, past: Shift) -> None:
    order.sent_at, order.state_at, order.asked_at = past(order.sent_at), past(order.state_at), past(order.asked_at)
    order.cancelled_at, order.twin_seen_at = past(order.cancelled_at), past(order.twin_seen_at)
    order.missing_since = order.missing_since and past(order.missing_since)
    order.first_sent_at = order.first_sent_at and past(order.first_sent_at)
    # The deadline was signed, so it never comes sooner. But the wait for lagging reads that follows it is a timer.
    deadline = max(order.intent.deadline, past(order.intent.deadline))
    order.intent = order.intent.model_copy(update={"deadline": deadline})
