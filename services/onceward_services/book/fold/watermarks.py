"""The newest signals that have closed, reversed or cancelled each side. An open that is older comes too late."""

from onceward_schemas.precedence import Watermark, is_whole_second
from onceward_schemas.signal import Action, Side, Signal
from onceward_schemas.window import window_key
from onceward_services.book.model.state import Book, SignalState, time_of

MOST_WATERMARKS = 256
"""For one symbol and side. Each strategy has its own, and so has each lot that a signal has named."""


def mark(book: Book, signal_state: SignalState) -> None:
    routed, signal = signal_state.routed, signal_state.signal
    new = Watermark(time_of(routed), signal_state.sequence, routed.scope, signal.lot)
    for side in _sides_ended_by(signal):
        key = window_key(signal_state.symbol, side)
        marks = book.watermarks.get(key, [])
        newest = max([new, *(each for each in marks if _is_alike(each, new))])
        marks = book.watermarks[key] = [*(each for each in marks if not _is_alike(each, new)), newest]
        if len(marks) > MOST_WATERMARKS:
            marks.remove(next((each for each in marks if each.lot), marks[0]))


def unmark(book: Book, symbol: str, sequence: int, time: int) -> None:
    for key in (window_key(symbol, side) for side in Side):
        if kept := [each for each in book.watermarks.get(key, ()) if (each.time, each.sequence) != (time, sequence)]:
            book.watermarks[key] = kept
        else:
            book.watermarks.pop(key, None)


def is_superseded(book: Book, opening: SignalState) -> bool:
    assert opening.signal.side is not None
    time, scope = time_of(opening.routed), opening.routed.scope
    return any(
        each.follows(time, opening.sequence) and each.lot in (None, opening.id) and not each.scope.is_apart_from(scope)
        for each in book.watermarks.get(window_key(opening.symbol, opening.signal.side), ())
    )


def _sides_ended_by(signal: Signal) -> tuple[Side, ...]:
    if signal.action is Action.OPEN and signal.side:
        return (signal.side.opposite,)
    return signal.sides if signal.is_full_close or signal.action is Action.CANCEL else ()


def _is_alike(one: Watermark, other: Watermark) -> bool:
    """Then the newer covers every open that the older does."""
    return (one.scope, one.lot, is_whole_second(one.time)) == (other.scope, other.lot, is_whole_second(other.time))
