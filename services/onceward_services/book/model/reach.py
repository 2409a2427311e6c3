"""Which lots a signal may act on: those that are no newer than it, and are not another strategy's or source's."""

from onceward_schemas.message import Millis
from onceward_schemas.precedence import is_older
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Action, Side
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book, SignalState, is_from_the_future, time_of


def lots_before(book: Book, routed: Routed, side: Side | None) -> list[Lot]:
    """Of the lots that are open or may yet fill, those that this signal may act on."""
    lots = book.lots(routed.symbol_key, side)
    return [lot for lot in lots if lot.committed and reaches(routed, book.signals[lot.id].routed)]


def reaches(routed: Routed, opened: Routed) -> bool:
    if routed.signal.lot not in (None, opened.signal.id) or routed.scope.is_apart_from(opened.scope):
        return False
    if is_from_the_future(routed):
        return min(time_of(opened), opened.appended_at) <= routed.appended_at
    return not is_older(routed.signal.created_at, time_of(opened))


def reverses_all_the_same(book: Book, duplicate: Routed, first_id: str) -> bool:
    """An open that repeats one of another scope still reverses, since the first may not have reached its lots."""
    first = book.signals.get(first_id)
    return duplicate.signal.action is Action.OPEN and first is not None and first.routed.scope != duplicate.scope


def lots_of(book: Book, signal_state: SignalState) -> list[Lot]:
    """Those that it has acted on, as far as they are remembered."""
    return [lot for lot_id in signal_state.acts_on if (opener := book.signals.get(lot_id)) and (lot := opener.lot)]


def is_outgrown(book: Book, lot: Lot, action: str, time: Millis) -> bool:
    """A signal of that action and time can never act on the lot again, so it may be forgotten."""
    match action:
        case Action.MOVE_STOP:
            kept = [time_of(book.signals[move.signal_id].routed) for move in lot.moves]
            return len(kept) > 1 and all(is_older(time, each) for each in kept)
        case Action.MOVE_TARGET:
            return is_older(time, lot.targets_moved_at)
        case Action.CANCEL:
            return not lot.is_resting
    return False


def owner_of(book: Book, lot: Lot) -> str:
    """For a sentence about a lot that is apart from some signal."""
    routed = book.signals[lot.id].routed
    return f"strategy {routed.signal.strategy}" if routed.signal.strategy else f"source {routed.source}"


def whose_else(book: Book, routed: Routed) -> str:
    """A sentence that names those whose lots the signal would have acted on, were they not apart. It may be empty."""
    apart = book.lots_apart_from(routed.scope, routed.symbol_key, routed.signal.side)
    owners = sorted({owner_of(book, lot) for lot in apart if routed.signal.lot in (None, lot.id)})
    return f" What is held there belongs to {' and '.join(owners[:5])}." if owners else ""
