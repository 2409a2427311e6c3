"""What follows at once from a signal or a command."""

from collections.abc import Iterator

from onceward_infra.settings import Policy
from onceward_schemas import window
from onceward_schemas.control import Command
from onceward_schemas.event import Absent, Commanded, Ending, Event, Found, Received, Refused, Shrunk
from onceward_schemas.message import Millis
from onceward_schemas.order import Order, Routed
from onceward_schemas.result import Reason, Status
from onceward_schemas.signal import Action, Side
from onceward_schemas.venue import Report
from onceward_services.book.lot import Lot
from onceward_services.book.order import State
from onceward_services.book.sight import ms
from onceward_services.book.state import FUTURE_MS, Book, is_from_the_future, time_of


def is_forgotten(book: Book, routed: Routed) -> bool:
    """A replay of a record that was answered so long ago that its id is no longer held."""
    last = book.forgotten.get(routed.partition, (-1, -1))
    return routed.signal.id not in book.tickets and (routed.appended_at, routed.offset) <= last


def may_be_forgotten(book: Book, routed: Routed) -> bool:
    """It may be a repost of a signal that was traded long ago, whose true result a new one would contradict.

    A signal that has a lot to act on is none: it would have ended that lot, or been remembered for as long.
    """
    signal = routed.signal
    if not any(signal.created_at <= appended_at + FUTURE_MS for appended_at, _ in book.forgotten.values()):
        return False
    reversed_side = signal.side.opposite if signal.action is Action.OPEN and signal.side else None
    return not lots_before(book, routed, reversed_side or signal.side)


def receive(book: Book, order: Order, policy: Policy, traceparent: str | None) -> list[Event]:
    """For a signal whose id is new to the book."""
    routed, signal = order.routed, order.routed.signal
    window_ms = ms(policy.dedup_window_s)
    received = Received(
        routed=routed,
        duplicate_of=order.duplicate_of or duplicate_of(book, routed, window_ms),
        window_ms=window_ms,
        expires_at=signal.created_at + ms(policy.max_signal_age_s),
        traceparent=traceparent,
    )
    if received.duplicate_of is not None:
        return [received]
    if signal.action is Action.OPEN and signal.side:
        side, detail = signal.side.opposite, f"Reversed by signal {signal.id}."
        return [received, *_end(book, routed, side, detail), *_end_if_found(book, routed, side, detail)]
    if signal.is_full_close and signal.side:
        side, detail = signal.side, f"Closed by signal {signal.id}."
        endings = _end(book, routed, side, detail) or [nothing_to_close(routed)]
        return [received, *endings, *_end_if_found(book, routed, side, detail)]
    return [received]


def duplicate_of(book: Book, routed: Routed, window_ms: int) -> str | None:
    """Faust's table is not fenced against a paused worker. The book is, so the same rule is applied again here."""
    return window.judge(dict(book.claims), routed, window_ms)


def lots_before(book: Book, routed: Routed, side: Side | None) -> list[Lot]:
    """The lots that a close or a move may act on: those whose signals were created at or before it."""
    return [lot for lot in book.lots(routed.symbol_key, side) if lot.committed and _precedes(book, lot, routed)]


def _precedes(book: Book, lot: Lot, routed: Routed) -> bool:
    opened = book.tickets[lot.id].routed
    if is_from_the_future(routed):
        return min(time_of(opened), opened.appended_at) <= routed.appended_at
    return time_of(opened) <= routed.signal.created_at


def nothing_to_close(routed: Routed) -> Refused:
    signal = routed.signal
    detail = f"We hold no {signal.side} lot on {signal.symbol} whose signal was created at or before this one."
    return Refused(signal_id=signal.id, status=Status.DENIED, reason=Reason.NOTHING_TO_CLOSE, detail=detail)


def _end(book: Book, routed: Routed, side: Side, detail: str) -> list[Event]:
    lots = lots_before(book, routed, side)
    return [Ending(lot=lot.id, reason=Reason.SIGNAL, detail=detail, signal_id=routed.signal.id) for lot in lots]


def _end_if_found(book: Book, routed: Routed, side: Side, detail: str) -> list[Event]:
    """An entry that was judged absent can still show up, and is then closed."""
    lots = (lot for lot in book.lots(routed.symbol_key, side) if _is_absent(lot) and _precedes(book, lot, routed))
    return [Ending(lot=lot.id, reason=Reason.SIGNAL, detail=detail) for lot in lots]


def _is_absent(lot: Lot) -> bool:
    return lot.entry.state is State.ABSENT and not (lot.committed or lot.ending)


def obey(book: Book, command: Command, offset: int, now: Millis, venue_ahead_ms: int = 0) -> Iterator[Event]:
    """`venue_ahead_ms` turns the command's time into the venue's."""
    yield Commanded(command=command, offset=offset)
    if command.verb == "flatten":
        for lot in book.lots():
            if lot.committed or _is_absent(lot):
                yield Ending(lot=lot.id, reason=Reason.FLATTEN, detail=f"Flattened by {command.by}.")
    ticket = book.tickets.get(command.signal_id or "")
    if command.verb == "resolve" and ticket:
        for lot in [ticket.lot] if ticket.lot else [lot for lot in book.lots() if lot.id in ticket.acts_on]:
            yield from _resolve(lot, command, command.at + venue_ahead_ms, now)


def _resolve(lot: Lot, command: Command, given_at: Millis, now: Millis) -> Iterator[Event]:
    """A person's word is on the orders that they could see: none that can still execute, or was sent since."""
    seen = [order for order in lot.orders() if order.intent.deadline < min(now, given_at + FUTURE_MS)]
    if command.outcome == "gone":
        if lot.open:
            yield Shrunk(lot=lot.id, quantity=lot.open, price=command.price, detail=f"Resolved by {command.by}.")
        if (lot.unproven or not lot.entry.settled) and lot.entry in seen:
            yield Absent(client_id=lot.entry.id, reason=Reason.RESOLVED)
        return
    orders = seen if command.outcome == "not_placed" else lot.orders()
    doubted = [order for order in orders if lot.awaits_word_on(order)]
    if command.outcome == "not_placed":
        yield from (Absent(client_id=order.id, reason=Reason.RESOLVED) for order in doubted)
    elif doubted:
        order = doubted[0]
        filled = order.intent.quantity
        if command.filled is not None:
            filled = min(filled, lot.market.quantity_of(command.filled, command.price or lot.price))
        report = Report(
            client_id=order.id,
            venue_id=order.venue_id or "",
            state="filled" if filled == order.intent.quantity else "ended",
            filled=filled,
            average_price=command.price,
        )
        yield Found(report=report, asked_at=now)
