"""How long a signal is remembered, and how much of it. Readers of one journal must all forget alike."""

import heapq
from collections.abc import Container
from itertools import islice, takewhile

from onceward_infra.tracing import trace_id_of
from onceward_schemas import window
from onceward_schemas.finished import Finished
from onceward_schemas.message import Millis
from onceward_schemas.order import Routed
from onceward_schemas.signal import Action, Side
from onceward_services.book.apply import DAY_MS, MEMORY_MS, lots_of, update_activity
from onceward_services.book.receive import is_outgrown, lots_before
from onceward_services.book.results import outcome_of
from onceward_services.book.state import Book, Places, Ticket, time_of

MOST_FINISHED = 10_000
"""On one account. Beyond that the oldest are forgotten before their hour is up."""
OVERTAKEN_MS = 7 * DAY_MS
"""How long what a close has overtaken can still come: the retention of the topics."""


def compact(book: Book, keep: Container[str]) -> None:
    """Boils down the signals that are over and have left no lot. `keep` has those whose result may be unpublished."""
    over = [ticket for ticket in book.tickets.values() if ticket.id not in keep and _is_over(book, ticket)]
    for ticket in over:
        book.finished[ticket.id] = _finished(book, ticket).pack()
        del book.tickets[ticket.id]
    if over:
        book.forget_at = sorted(entry for entry in book.forget_at if entry[1] in book.tickets)
    for signal_id in list(islice(book.finished, max(0, len(book.finished) - MOST_FINISHED))):
        _forget_finished(book, signal_id, book.time, book.crowded_out)


def _is_over(book: Book, ticket: Ticket) -> bool:
    if ticket.lot or ticket.id in book.active or ticket.abandoned:
        return False
    if ticket.signal.action is Action.MOVE_STOP:
        return not any(move.signal_id == ticket.id for lot in lots_of(book, ticket) for move in lot.moves)
    return not ticket.acts_on


def _finished(book: Book, ticket: Ticket) -> Finished:
    routed, signal = ticket.routed, ticket.signal
    return Finished(
        digest=routed.digest,
        action=signal.action,
        symbol_key=ticket.symbol,
        side=signal.side,
        time=time_of(routed),
        sequence=ticket.sequence,
        partition=routed.partition,
        appended_at=routed.appended_at,
        offset=routed.offset,
        remembered_until=max(ticket.changed_at, ticket.expires_at) + MEMORY_MS,
        version=ticket.version,
        changed_at=ticket.changed_at,
        trace_id=trace_id_of(ticket.traceparent),
        outcome=outcome_of(book, ticket),
    )


def age(book: Book, now: Millis, keep: Container[str]) -> None:
    """Stop watching, and then forget, whatever can no longer act."""
    for ticket in book.active_tickets():
        update_activity(book, ticket, now)
    for holding in book.holdings.values():
        since = holding.fills_from - MEMORY_MS
        holding.own_fills = {key: fill for key, fill in holding.own_fills.items() if fill[1] > since}
    while book.forget_at and book.forget_at[0][0] <= now:
        ticket = book.tickets[heapq.heappop(book.forget_at)[1]]
        if (until := _needed_until(book, ticket, now, keep)) > now:
            heapq.heappush(book.forget_at, (until, ticket.id))
        else:
            _forget(book, ticket)
    due = takewhile(lambda item: Finished.unpack(item[1]).remembered_until <= now, book.finished.items())
    for signal_id, _ in list(due):
        _forget_finished(book, signal_id, now, book.forgotten)


def _needed_until(book: Book, ticket: Ticket, now: Millis, keep: Container[str]) -> Millis:
    # A repost of a close or a move could act on any lot that is older than it, not only on those that it did.
    older = [] if ticket.signal.action is Action.OPEN else lots_before(book, ticket.routed, ticket.signal.side)
    related = [ticket, *(book.tickets[lot.id] for lot in (*lots_of(book, ticket), *older))]
    last_act = max(now if other.id in book.active or other.id in keep else other.changed_at for other in related)
    return max(last_act + MEMORY_MS, ticket.received_at + OVERTAKEN_MS if ticket.overtaking else 0)


def _forget(book: Book, ticket: Ticket) -> None:
    del book.tickets[ticket.id]
    for order in ticket.lot.orders() if ticket.lot and not ticket.abandoned else ():
        del book.lot_of_order[order.id]
    _drop_watermarks(book, ticket.symbol, ticket.sequence)
    _note(book.forgotten, ticket.routed)


def _forget_finished(book: Book, signal_id: str, now: Millis, places: Places) -> None:
    """Unless a repost of it could act on a lot. It then goes to the back, to be looked at again."""
    signal = Finished.unpack(book.finished.pop(signal_id))
    if _could_act(book, signal):
        book.finished[signal_id] = signal._replace(remembered_until=now + MEMORY_MS).pack()
    else:
        _drop_watermarks(book, signal.symbol_key, signal.sequence)
        _note(places, signal)


def _could_act(book: Book, signal: Finished) -> bool:
    if signal.action == Action.OPEN:
        return False
    for lot in book.lots(signal.symbol_key, Side(signal.side) if signal.side else None):
        opened = book.tickets[lot.id].routed
        is_older = min(time_of(opened), opened.appended_at) <= signal.time
        is_too_late = signal.action == Action.MOVE_STOP and is_outgrown(book, lot, signal.time)
        if lot.committed and is_older and not is_too_late:
            return True
    return False


def _drop_watermarks(book: Book, symbol: str, sequence: int) -> None:
    for side in Side:
        key = window.window_key(symbol, side)
        if key in book.watermarks and book.watermarks[key][1] == sequence:
            del book.watermarks[key]  # Whatever is older has expired, or may be taken for a repost.


def _note(places: Places, signal: Routed | Finished) -> None:
    place = signal.appended_at, signal.offset
    places[signal.partition] = max(places.get(signal.partition, place), place)
