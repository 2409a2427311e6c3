"""How long a signal is remembered, and how much of it. Readers of one journal must all forget alike."""

import heapq
from collections.abc import Container
from itertools import islice, takewhile

from onceward_schemas.finished import Finished
from onceward_schemas.message import DAY_MS, Millis
from onceward_schemas.precedence import is_older
from onceward_schemas.routing import Routed
from onceward_schemas.scope import Scope
from onceward_schemas.signal import Action, Side
from onceward_schemas.traces import trace_id_of
from onceward_services.book.fold import watermarks
from onceward_services.book.fold.apply import MEMORY_MS, update_activity
from onceward_services.book.model.reach import is_outgrown, lots_before, lots_of
from onceward_services.book.model.state import Book, Places, SignalState, time_of
from onceward_services.book.results import outcome_of

MOST_FINISHED = 10_000
"""On one account. Beyond that the oldest are forgotten before their hour is up."""
MOST_LOOKED_AT = 1_000
"""Of that surplus, at one heartbeat: more than can come between two. Some cannot be forgotten, and must not slow it."""
OVERTAKEN_MS = 7 * DAY_MS
"""How long what a close has overtaken can still come: the retention of the topics."""
BOOK_WITHIN_MS = 30 * DAY_MS
"""After that a lot whose fills could not be read is forgotten, and its profit stays unknown."""


def compact(book: Book, keep: Container[str]) -> None:
    """Reduce each signal that is over, and has left no lot, to its result. `keep` has those not yet published."""
    over = [each for each in book.signals.values() if each.id not in keep and _is_over(book, each)]
    for signal_state in over:
        book.finished[signal_state.id] = _finished(book, signal_state).pack()
        del book.signals[signal_state.id]
    if over:
        book.forget_at = sorted(entry for entry in book.forget_at if entry[1] in book.signals)
    surplus = max(0, len(book.finished) - MOST_FINISHED)
    for signal_id in list(islice(book.finished, min(surplus, MOST_LOOKED_AT))):
        _forget_finished(book, signal_id, book.time, book.crowded_out)


def _is_over(book: Book, signal_state: SignalState) -> bool:
    if signal_state.lot or signal_state.id in book.active or signal_state.abandoned:
        return False
    if signal_state.signal.action is Action.MOVE_STOP:
        return not any(move.signal_id == signal_state.id for lot in lots_of(book, signal_state) for move in lot.moves)
    return not signal_state.acts_on or signal_state.signal.action is Action.MOVE_TARGET


def _finished(book: Book, signal_state: SignalState) -> Finished:
    routed, signal = signal_state.routed, signal_state.signal
    return Finished(
        digest=routed.digest,
        action=signal.action,
        symbol_key=signal_state.symbol,
        side=signal.side,
        strategy=routed.scope.strategy,
        source=routed.source,
        lot=signal.lot,
        time=time_of(routed),
        sequence=signal_state.sequence,
        partition=routed.partition,
        appended_at=routed.appended_at,
        offset=routed.offset,
        remembered_until=max(signal_state.changed_at, signal_state.expires_at) + MEMORY_MS,
        version=signal_state.version,
        changed_at=signal_state.changed_at,
        trace_id=trace_id_of(signal_state.traceparent),
        outcome=outcome_of(book, signal_state),
    )


def age(book: Book, now: Millis, keep: Container[str], *, awaits_bookings: bool = False) -> None:
    """Stop watching, and then forget, whatever can no longer act."""
    for signal_state in book.active_signals():
        update_activity(book, signal_state, now)
    for symbol_state in book.symbols.values():
        since = symbol_state.fills_from - MEMORY_MS
        symbol_state.own_fills = {key: fill for key, fill in symbol_state.own_fills.items() if fill[1] > since}
    while book.forget_at and book.forget_at[0][0] <= now:
        signal_state = book.signals[heapq.heappop(book.forget_at)[1]]
        until = _needed_until(book, signal_state, now, keep)
        if awaits_bookings and _is_yet_to_be_booked(book, signal_state, now):
            until = max(until, now + MEMORY_MS)
        if until > now:
            heapq.heappush(book.forget_at, (until, signal_state.id))
        else:
            _forget(book, signal_state)
    due = takewhile(lambda item: Finished.unpack(item[1]).remembered_until <= now, book.finished.items())
    for signal_id, _ in list(due):
        _forget_finished(book, signal_id, now, book.forgotten)


def _needed_until(book: Book, signal_state: SignalState, now: Millis, keep: Container[str]) -> Millis:
    # A repost of a close or a move could act on any lot that is older than it, not only on those that it did.
    older = (
        []
        if signal_state.signal.action is Action.OPEN
        else lots_before(book, signal_state.routed, signal_state.signal.side)
    )
    related = [signal_state, *(book.signals[lot.id] for lot in (*lots_of(book, signal_state), *older))]
    last_act = max(now if other.id in book.active or other.id in keep else other.changed_at for other in related)
    return max(last_act + MEMORY_MS, signal_state.received_at + OVERTAKEN_MS if signal_state.overtaking else 0)


def _is_yet_to_be_booked(book: Book, signal_state: SignalState, now: Millis) -> bool:
    """Its own lot, or one that it has closed. That result is still to get its profit."""
    lots = (signal_state.id, *signal_state.acts_on)
    is_awaited = any(lot in book.unbooked or lot in book.unfunded for lot in lots)
    return is_awaited and now < signal_state.changed_at + BOOK_WITHIN_MS


def _forget(book: Book, signal_state: SignalState) -> None:
    del book.signals[signal_state.id]
    book.unbooked.pop(signal_state.id, None)
    book.unfunded.pop(signal_state.id, None)
    for order in signal_state.lot.orders() if signal_state.lot and not signal_state.abandoned else ():
        del book.lot_of_order[order.id]
    # Whatever is older than its watermark has expired, or may be taken for a repost.
    watermarks.unmark(book, signal_state.symbol, signal_state.sequence, time_of(signal_state.routed))
    _note(book.forgotten, signal_state.routed)


def _forget_finished(book: Book, signal_id: str, now: Millis, places: Places) -> None:
    """Unless a repost of it could act on a lot. It then goes to the back, to be looked at again."""
    signal = Finished.unpack(book.finished.pop(signal_id))
    if _could_act(book, signal):
        book.finished[signal_id] = signal._replace(remembered_until=now + MEMORY_MS).pack()
    else:
        watermarks.unmark(book, signal.symbol_key, signal.sequence, signal.time)
        _note(places, signal)


def _could_act(book: Book, signal: Finished) -> bool:
    if signal.action == Action.OPEN:
        return False
    for lot in book.lots(signal.symbol_key, Side(signal.side) if signal.side else None):
        opened = book.signals[lot.id].routed
        if signal.lot not in (None, lot.id) or opened.scope.is_apart_from(Scope(signal.strategy, signal.source)):
            continue
        is_newer = is_older(signal.time, min(time_of(opened), opened.appended_at))
        if lot.committed and not is_newer and not is_outgrown(book, lot, signal.action, signal.time):
            return True
    return False


def _note(places: Places, signal: Routed | Finished) -> None:
    place = signal.appended_at, signal.offset
    places[signal.partition] = max(places.get(signal.partition, place), place)
