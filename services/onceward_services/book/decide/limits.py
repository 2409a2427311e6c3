"""How many signals may wait on one account, so that a flood there costs the others nothing. No close is refused."""

from onceward_schemas.event import Refused
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Action
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book, may_be_among, queue_of

MOST_WAITING = 500
"""Opens; and likewise moves of one symbol's stops, or of its targets."""
MOST_UNDER_WAY = 16
"""Moves, or closes, that have been decided for one lot and are not yet done."""


def refuse_an_open(book: Book, routed: Routed) -> Refused | None:
    if may_be_among(routed, book.crowded_out):
        detail = "It came with a flood of signals, too many for the account to tell whether it is a repost."
        return _too_many(routed.signal.id, detail)
    if len(book.queues.get(queue_of(routed), ())) < MOST_WAITING:
        return None
    return _too_many(routed.signal.id, f"{MOST_WAITING} opens are waiting on this account already.")


def make_room_for_a_move(book: Book, routed: Routed) -> list[Refused]:
    """The oldest gives way, since the newest says where the order should be."""
    if len(moves := book.queues.get(queue_of(routed), {})) < MOST_WAITING:
        return []
    return [_too_many(next(iter(moves)), f"{MOST_WAITING} later moves were waiting on this symbol.")]


def repeats_a_close(book: Book, routed: Routed, lots: list[Lot]) -> Refused | None:
    """Past the limit, a close of lots that are all being closed is answered at once. They are closed all the same."""
    if not all(lot.ending and is_crowded(book, lot, Action.CLOSE) for lot in lots):
        return None
    detail = f"{MOST_UNDER_WAY} earlier signals are closing the same lots."
    return Refused(signal_id=routed.signal.id, status=Status.DUPLICATE, reason=Reason.CLOSE_PENDING, detail=detail)


def is_crowded(book: Book, lot: Lot, action: Action) -> bool:
    if len(book.active) < MOST_UNDER_WAY:
        return False
    acting = (each for each in book.active_signals() if lot.id in each.acts_on)
    return sum(each.signal.action is action for each in acting) >= MOST_UNDER_WAY


def _too_many(signal_id: str, detail: str) -> Refused:
    return Refused(signal_id=signal_id, status=Status.DENIED, reason=Reason.TOO_MANY_WAITING, detail=detail)
