"""What follows at once from a signal."""

from collections.abc import Sequence
from functools import partial

from onceward_schemas import window
from onceward_schemas.event import Ending, Event, Received, Refused, Withdrawn
from onceward_schemas.message import ms
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import JudgedSignal, Routed
from onceward_schemas.signal import MOVES, Action, Side, Signal
from onceward_services.book.decide import limits
from onceward_services.book.decide.chaining import follow
from onceward_services.book.model.reach import is_outgrown, lots_before, reaches, reverses_all_the_same, whose_else
from onceward_services.book.model.state import Book, may_be_among, time_of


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
    return all(is_outgrown(book, lot, signal.action, time_of(routed)) for lot in lots)


def receive(
    book: Book, judged: JudgedSignal, policy: Policy, traceparent: str | None, *, overtook: bool = False
) -> list[Event]:
    """For a signal whose id is new to the book."""
    routed, chained, refusal = follow(book, judged.routed)
    signal, window_ms = routed.signal, ms(policy.dedup_window_s)
    received = Received(
        routed=routed,
        duplicate_of=None
        if refusal
        else _verdict_of_dedup(book, judged, signal) or duplicate_of(book, routed, window_ms),
        window_ms=window_ms,
        expires_at=judged.routed.signal.created_at + ms(policy.max_signal_age_s),
        traceparent=traceparent,
        overtook=overtook,
        is_idle=refusal is not None,
        unit=book.known_unit(routed.symbol_key),
    )
    return [received, *chained, *([refusal] if refusal else _at_once(book, routed, received.duplicate_of))]


def _verdict_of_dedup(book: Book, judged: JudgedSignal, traded: Signal) -> str | None:
    """Unless it is on an alert that is now traded as something else, or another route's open has since been refused."""
    written, first = judged.routed.signal, book.signals.get(judged.duplicate_of or "")
    if first and first.refused and first.routed.scope != judged.routed.scope:
        return None
    return judged.duplicate_of if (traded.action, traded.side) == (written.action, written.side) else None


def _at_once(book: Book, routed: Routed, duplicate_of: str | None) -> Sequence[Event]:
    signal = routed.signal
    if duplicate_of is not None:
        return _of_a_duplicate(book, routed, duplicate_of)
    if signal.action is Action.OPEN and signal.side:
        return _of_an_open(book, routed, signal.side.opposite)
    if signal.is_full_close:
        return _of_a_close(book, routed, signal.side)
    if signal.action is Action.CANCEL:
        return _of_a_cancel(book, routed)
    return limits.make_room_for_a_move(book, routed) if signal.action in MOVES else []


def _of_a_duplicate(book: Book, routed: Routed, first_id: str) -> list[Ending]:
    signal = routed.signal
    if not (signal.side and reverses_all_the_same(book, routed, first_id)):
        return []
    endings = _end(book, routed, signal.side.opposite, f"Reversed by signal {signal.id}.")
    return [ending for ending in endings if not book.lot(ending.lot).ending]


def _of_an_open(book: Book, routed: Routed, reversed_side: Side) -> list[Event]:
    detail = f"Reversed by signal {routed.signal.id}."
    endings, refusal = _end(book, routed, reversed_side, detail), limits.refuse_an_open(book, routed)
    if refusal:  # It still closes the other side, unless that is under way.
        endings = [ending for ending in endings if not book.lot(ending.lot).ending]
    return [*endings, *_end_if_found(book, routed, reversed_side, detail), *filter(None, [refusal])]


def _of_a_close(book: Book, routed: Routed, side: Side | None) -> list[Event]:
    detail = f"Closed by signal {routed.signal.id}."
    endings, if_found = _end(book, routed, side, detail), _end_if_found(book, routed, side, detail)
    if not endings:
        return [nothing_to_close(book, routed), *if_found]
    if repeat := limits.repeats_a_close(book, routed, [book.lot(ending.lot) for ending in endings]):
        return [repeat, *if_found]
    return [*endings, *if_found]


def _of_a_cancel(book: Book, routed: Routed) -> list[Event]:
    signal, detail = routed.signal, f"Cancelled by signal {routed.signal.id}."
    cancelled = partial(Refused, status=Status.CANCELLED, reason=Reason.SIGNAL)
    opens = (book.signals[signal_id].routed for signal_id in book.queues.get(Action.OPEN, ()))
    waiting = [
        each.signal.id
        for each in opens
        if each.symbol_key == routed.symbol_key and each.signal.side in signal.sides and reaches(routed, each)
    ]
    lots = [lot for lot in book.lots(routed.symbol_key, signal.side) if reaches(routed, book.signals[lot.id].routed)]
    resting = [lot for lot in lots if lot.is_resting or lot.refusal]
    events: list[Event] = [cancelled(signal_id=signal_id, detail=detail) for signal_id in waiting]
    events += [Withdrawn(lot=lot.id) for lot in lots if lot.may_turn_up and not lot.withdrawn]
    if resting and not all(lot.withdrawn and limits.is_crowded(book, lot, Action.CANCEL) for lot in resting):
        return [*events, *(Withdrawn(lot=lot.id, signal_id=signal.id) for lot in resting)]
    if waiting:
        return [
            *events,
            cancelled(signal_id=signal.id, detail=f"No entry is sent for signal {', '.join(waiting[:5])}."),
        ]
    detail = f"No such entry on {signal.symbol} is waiting, or resting and not yet being cancelled."
    refusal = partial(Refused, signal_id=signal.id, status=Status.DENIED, reason=Reason.NOTHING_TO_CANCEL)
    return [*events, refusal(detail=detail + whose_else(book, routed))]


def duplicate_of(book: Book, routed: Routed, window_ms: int) -> str | None:
    """Faust's table is not fenced against a paused worker. The book is, so the same rule is applied again here."""
    return window.judge(dict(book.claims), routed, window_ms)


def nothing_to_close(book: Book, routed: Routed) -> Refused:
    signal = routed.signal
    which = f"lot {signal.lot}" if signal.lot else f"{signal.side} lot"
    detail = f"We hold no {which} on {signal.symbol} whose signal was created at or before this one."
    detail += whose_else(book, routed)
    return Refused(signal_id=signal.id, status=Status.DENIED, reason=Reason.NOTHING_TO_CLOSE, detail=detail)


def _end(book: Book, routed: Routed, side: Side | None, detail: str) -> list[Ending]:
    lots = lots_before(book, routed, side)
    return [Ending(lot=lot.id, reason=Reason.SIGNAL, detail=detail, signal_id=routed.signal.id) for lot in lots]


def _end_if_found(book: Book, routed: Routed, side: Side | None, detail: str) -> list[Event]:
    """An entry that was judged absent can still show up, and is then closed."""
    absent = (lot for lot in book.lots(routed.symbol_key, side) if lot.may_turn_up)
    lots = (lot for lot in absent if reaches(routed, book.signals[lot.id].routed))
    return [Ending(lot=lot.id, reason=Reason.SIGNAL, detail=detail) for lot in lots]
