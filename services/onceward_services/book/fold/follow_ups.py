"""How a close, a cancel or a move changes a lot, and when that signal has been carried out."""

from onceward_schemas import event as e
from onceward_schemas import window
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.routing import Release, Routed
from onceward_schemas.signal import Action
from onceward_services.book.model.lot import Lot, exit_name, stop_at
from onceward_services.book.model.reach import lots_before, lots_of
from onceward_services.book.model.state import Book, SignalState, time_of

KEPT_MOVES = 16
"""Of one lot. A move that the venue refuses goes back to the one before."""

FollowUp = e.Ending | e.Cut | e.Withdrawn | e.StopMoved | e.TargetsMoved


def change_lot(book: Book, lot: Lot, event: FollowUp, at: Millis) -> None:
    match event:
        case e.Ending():
            if not lot.ending or (lot.unproven and event.reason is not Reason.SIGNAL):
                lot.ending, lot.close_asked_at = event, at
                book.unprotected_lots += event.reason is Reason.UNPROTECTED and not lot.stop_passed
        case e.Cut():
            lot.cuts.append(event)
            lot.close_asked_at = at
            _free_the_window_if_flat(book, book.signals[event.signal_id].routed)
        case e.Withdrawn():
            lot.withdrawn = True
            if not lot.entered:  # A new entry in its place waits, and is a duplicate only if this one fills first.
                claim = Release(account=book.account, symbol_key=lot.market.key, side=lot.side, signal_id=lot.id)
                window.release(book.claims, claim)
        case e.StopMoved():
            lot.moves = [*lot.moves[1 - KEPT_MOVES :], event]
            lot.stop_passed, lot.tightened = False, None
            lot.tries_at(e.Leg.STOP).failures = 0
        case e.TargetsMoved():
            for index in lot.targets:
                lot.tries.pop(exit_name(e.Leg.TARGET, index), None)
            lot.first_target += len(lot.targets)
            lot.terms = lot.terms.model_copy(update={"targets": event.targets})
            lot.targets_moved_at = time_of(book.signals[event.signal_id].routed)
            lot.watched, lot.pair_passed = (), False


def _free_the_window_if_flat(book: Book, close: Routed) -> None:
    """An amount that takes all there is ends the window, as a full close does."""
    lots = lots_before(book, close, close.signal.side) if close.signal.amount else []
    if lots and all(lot.market.round_down(lot.committed) <= sum(lot.left_of_cuts().values()) for lot in lots):
        window.free(book.claims, close, close.signal.sides)


def check_done(book: Book, signal_state: SignalState) -> None:
    lots, signal = lots_of(book, signal_state), signal_state.signal
    if signal.action is Action.MOVE_STOP:
        _check_stops(signal_state, lots)
    elif signal.action is Action.MOVE_TARGET:
        _check_targets(signal_state, lots)
    elif signal.action is Action.CANCEL:
        signal_state.done = all(lot.entry.settled for lot in lots)
    elif signal.is_full_close:
        signal_state.done = all(_is_gone(lot) for lot in lots)
    else:
        signal_state.done = not any(signal_state.id in lot.left_of_cuts() for lot in lots)


def _is_gone(lot: Lot) -> bool:
    return not (lot.committed or lot.unproven) or (lot.is_dust and lot.entry.settled)


def _still_there(lots: list[Lot]) -> list[Lot]:
    """Those that are open first, and then those whose entry only rests."""
    resting = [lot for lot in lots if lot.is_resting and not (lot.entered or lot.ending)]
    return [*(lot for lot in lots if lot.open), *resting]


def _check_stops(signal_state: SignalState, lots: list[Lot]) -> None:
    lots = _still_there(lots)
    signal_state.done = all(map(_has_its_stop, lots))
    if not (signal_state.done and lots):
        return
    signal_state.stop_price = lots[0].stop_price()
    signal_state.stop_awaits_a_fill = not lots[0].open and lots[0].stop_for(lots[0].committed) is None
    for lot in lots:
        own = (move.level for move in lot.moves if move.signal_id == signal_state.id)
        if (level := next(own, None)) is None or stop_at(level, lot.side, lot.price, lot.market) != lot.stop_price():
            where = f"The stop of signal {lot.id} is at {plain(lot.stop_price())}"
            signal_state.note(f"{where}: a later move, its trail or break-even has taken it there.")
            return


def _has_its_stop(lot: Lot) -> bool:
    """An entry that rests may have none yet. If it has, that is at the new price."""
    if lot.open:
        return lot.stop is not None and lot.stop.intent.price == lot.stop_price()
    return all(stop.standing and stop.intent.price == lot.stop_price() for stop in lot.conditionals())


def _check_targets(signal_state: SignalState, lots: list[Lot]) -> None:
    lots = [lot for lot in _still_there(lots) if not (lot.ending or lot.is_dust)]
    held = [lot for lot in lots if lot.open]
    signal_state.done = all(lot.stop and lot.target_status != "pending" and not lot.has_old_targets for lot in held)
    if signal_state.done and lots:
        statuses = [lot.target_status or "pending" for lot in lots]
        signal_state.target_status = "failed" if "failed" in statuses else statuses[0]
        signal_state.stop_price, signal_state.stop_awaits_a_fill = lots[0].stop_price(), not held
