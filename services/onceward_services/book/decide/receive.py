"""What follows at once from a signal or a command."""

from collections.abc import Iterator

from onceward_schemas import window
from onceward_schemas.control import Command
from onceward_schemas.event import Absent, Commanded, Ending, Event, Found, Received, Refused, Shrunk
from onceward_schemas.message import Millis, ms
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import JudgedSignal, Routed
from onceward_schemas.signal import Action, Side
from onceward_schemas.venue import OrderReport
from onceward_services.book.decide import limits
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import State
from onceward_services.book.model.state import (
    FUTURE_MS,
    Book,
    _precedes,
    lots_before,
    may_be_among,
    time_of,
)


def is_forgotten(book: Book, routed: Routed) -> bool:
    """A replay of a record that was answered so long ago that its id is no longer held."""
    lasts = (places.get(routed.partition, (-1, -1)) for places in (book.forgotten, book.crowded_out))
    # Time alone would not do if the broker's clock stepped back, nor the offset if the topic was made again.
    is_before = any(routed.appended_at <= at and routed.offset <= offset for at, offset in lasts)
    return is_before and not book.remembers(routed.signal.id)


def may_be_forgotten(book: Book, routed: Routed) -> bool:
    """It may be a repost of a signal that was traded long ago, whose true result a new one would contradict.

    It cannot be one if there is a lot that it could act on: the original would have ended that lot, or still be known.
    """
    signal = routed.signal
    if not may_be_among(routed, book.forgotten):
        return False
    reversed_side = signal.side.opposite if signal.action is Action.OPEN and signal.side else None
    lots = lots_before(book, routed, reversed_side or signal.side)
    is_move = signal.action is Action.MOVE_STOP
    can_act_on = [lot for lot in lots if not (is_move and is_outgrown(book, lot, time_of(routed)))]
    return not can_act_on


def is_outgrown(book: Book, lot: Lot, time: Millis) -> bool:
    """A move of that time is older than every one that the lot keeps, so it can never act on the lot again."""
    return len(lot.moves) > 1 and all(time_of(book.signals[move.signal_id].routed) > time for move in lot.moves)


def receive(
    book: Book, judged: JudgedSignal, policy: Policy, traceparent: str | None, *, overtook: bool = False
) -> list[Event]:
    """For a signal whose id is new to the book."""
    routed, signal = judged.routed, judged.routed.signal
    window_ms = ms(policy.dedup_window_s)
    received = Received(
        routed=routed,
        duplicate_of=judged.duplicate_of or duplicate_of(book, routed, window_ms),
        window_ms=window_ms,
        expires_at=signal.created_at + ms(policy.max_signal_age_s),
        traceparent=traceparent,
        overtook=overtook,
    )
    if received.duplicate_of is not None:
        return [received]
    if signal.action is Action.OPEN and signal.side:
        return [received, *_of_an_open(book, routed, signal.side.opposite)]
    if signal.is_full_close and signal.side:
        return [received, *_of_a_close(book, routed, signal.side)]
    return [received, *(limits.make_room_for_a_move(book, routed) if signal.action is Action.MOVE_STOP else ())]


def _of_an_open(book: Book, routed: Routed, reversed_side: Side) -> list[Event]:
    detail = f"Reversed by signal {routed.signal.id}."
    endings, refusal = _end(book, routed, reversed_side, detail), limits.refuse_an_open(book, routed)
    if refusal:  # It still closes the other side, unless that is under way.
        endings = [ending for ending in endings if not book.lot(ending.lot).ending]
    return [*endings, *_end_if_found(book, routed, reversed_side, detail), *filter(None, [refusal])]


def _of_a_close(book: Book, routed: Routed, side: Side) -> list[Event]:
    detail = f"Closed by signal {routed.signal.id}."
    endings, if_found = _end(book, routed, side, detail), _end_if_found(book, routed, side, detail)
    if not endings:
        return [nothing_to_close(routed), *if_found]
    if repeat := limits.repeats_a_close(book, routed, [book.lot(ending.lot) for ending in endings]):
        return [repeat, *if_found]
    return [*endings, *if_found]


def duplicate_of(book: Book, routed: Routed, window_ms: int) -> str | None:
    """Faust's table is not fenced against a paused worker. The book is, so the same rule is applied again here."""
    return window.judge(dict(book.claims), routed, window_ms)


def nothing_to_close(routed: Routed) -> Refused:
    signal = routed.signal
    detail = f"We hold no {signal.side} lot on {signal.symbol} whose signal was created at or before this one."
    return Refused(signal_id=signal.id, status=Status.DENIED, reason=Reason.NOTHING_TO_CLOSE, detail=detail)


def _end(book: Book, routed: Routed, side: Side, detail: str) -> list[Ending]:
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
    spares_own_halt = command.verb == "resume" and command.account is None and book.own_halt is not None
    yield Commanded(command=command, offset=offset, spares_own_halt=spares_own_halt)
    if command.verb == "abandon":
        yield from [alert.model_copy(update={"firing": False}) for alert in book.alerts.values()]
    if command.verb == "flatten":
        for lot in book.lots():
            if lot.committed or _is_absent(lot):
                yield Ending(lot=lot.id, reason=Reason.FLATTEN, detail=f"Flattened by {command.by}.")
    signal_state = book.signals.get(command.signal_id or "")
    if command.verb == "resolve" and signal_state and not signal_state.abandoned:
        for lot in (
            [signal_state.lot] if signal_state.lot else [lot for lot in book.lots() if lot.id in signal_state.acts_on]
        ):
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
        report = OrderReport(
            client_id=order.id,
            venue_id=order.venue_id or "",
            state="filled" if filled == order.intent.quantity else "ended",
            filled=filled,
            average_price=command.price,
        )
        yield Found(report=report, asked_at=now)
