"""A signal's result, read off the book."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Leg
from onceward_schemas.finished import Finished
from onceward_schemas.message import plain
from onceward_schemas.result import Reason, Result, Status
from onceward_schemas.signal import MOVES, Action, Signal
from onceward_schemas.traces import trace_id_of
from onceward_schemas.units import Unit
from onceward_services.book.decide.resting import why_cancelled
from onceward_services.book.fold.evidence import MOVE_REFUSALS
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, Order, State
from onceward_services.book.model.profit import profit_of_close, profit_of_lot, rounded
from onceward_services.book.model.reach import lots_of
from onceward_services.book.model.state import Book, SignalState

SLIPPAGE_PLACES = 6


Fields = dict[str, Any]


def result_of(book: Book, signal_state: SignalState) -> Result | None:
    """None while there is nothing to say: the signal is waiting, or its request has only just left."""
    if (fields := _fields(book, signal_state)) is None:
        return None
    signal, fields = signal_state.signal, _with_notes(fields, signal_state)
    return Result(
        signal_id=signal.id,
        account=book.account,
        version=signal_state.version,
        action=signal.action,
        strategy=signal.strategy,
        trace_id=trace_id_of(signal_state.traceparent),
        at=datetime.fromtimestamp(signal_state.changed_at / 1000, UTC),
        meta=signal.meta,
        **{"symbol": signal.symbol, "side": signal.side, **fields},
    )


def outcome_of(book: Book, signal_state: SignalState) -> dict[str, str]:
    """Of a signal that is over and has left no lot: the fields of its result that the signal does not give."""
    fields = _fields(book, signal_state) or _of_move(signal_state) or {}  # The second, if its lots have been forgotten.
    fields = _with_notes(fields, signal_state)
    return {name: plain(value) if isinstance(value, Decimal) else str(value) for name, value in fields.items() if value}


def result_again(account: str, signal: Signal, finished: Finished) -> Result:
    """For a repost, which has the same content."""
    at = datetime.fromtimestamp(finished.changed_at / 1000, UTC)
    own = signal.model_dump(include={"symbol", "strategy", "meta"}) | {"action": finished.action, "side": finished.side}
    about = {"signal_id": signal.id, "account": account, "version": finished.version, "trace_id": finished.trace_id}
    return Result.model_validate(own | about | {"at": at} | finished.outcome)


def _with_notes(fields: Fields, signal_state: SignalState) -> Fields:
    sentences = [fields.get("detail"), *signal_state.notes]
    if signal_state.signal.action is Action.OPEN and signal_state.acts_on:
        sentences.append(f"It reverses, and so closes, the lot of signal {', '.join(signal_state.acts_on)}.")
    return fields | {"detail": " ".join(filter(None, sentences)) or None}


def _fields(book: Book, signal_state: SignalState) -> Fields | None:
    if signal_state.abandoned and (fields := _of_abandoned(signal_state)):
        return fields
    if refused := signal_state.refused:
        return _status(refused.status, refused.reason, refused.detail)
    if signal_state.awaits_another_attempt:
        return None
    if lot := signal_state.lot:
        status = _of_position(lot) if lot.entry.filled else _of_entry(lot)
        return status and status | _of_lot(lot) | _of_money(signal_state, lot)
    lots = lots_of(book, signal_state)
    if signal_state.signal.action is Action.OPEN or not lots:
        return None
    if signal_state.signal.action in MOVES:
        status = _of_move(signal_state)
    else:
        status = (_of_close if signal_state.signal.action is Action.CLOSE else _of_cancel)(signal_state, lots)
    if status and signal_state.signal.action is Action.CLOSE:
        status |= profit_of_close(signal_state.id, (book.signals[lot.id] for lot in lots))._asdict()
    return status and status | {"symbol": lots[0].market.symbol, "side": lots[0].side}


def _status(status: Status, reason: Reason | None = None, detail: str | None = None) -> Fields:
    return {"status": status, "reason": reason, "detail": detail}


def _of_abandoned(signal_state: SignalState) -> Fields | None:
    """None for a lot that had ended, and was only being watched."""
    lot = signal_state.lot
    if lot is None and not signal_state.acts_on:
        return _status(Status.DENIED, Reason.ABANDONED, "The account was abandoned before anything was sent for it.")
    if signal_state.refused or (lot and not lot.committed):
        return None
    detail = "The account was abandoned. What becomes of this at the venue is not followed."
    return _status(Status.UNKNOWN, Reason.ABANDONED, detail) | (_of_lot(lot) if lot else {})


def _of_entry(lot: Lot) -> Fields | None:
    """Nothing is known to have filled."""
    entry = lot.entry
    if lot.presumed:
        growth = Unit.of(lot.market).size(lot.presumed)
        detail = f"The order cannot be found, but the position grew by {growth}, which is treated as ours."
        return _status(Status.UNKNOWN, entry.reason, detail)
    match entry.state:
        case State.HELD | State.SENT:
            return None
        case State.UNKNOWN:
            return _status(Status.UNKNOWN, entry.reason, entry.detail)
        case State.REJECTED:
            return _status(Status.REJECTED if entry.code else Status.DENIED, entry.reason, entry.detail)
        case State.ABSENT if entry.reason is Reason.RESOLVED:
            return _status(Status.NOT_PLACED, Reason.RESOLVED, "A person has settled it as never placed.")
        case State.ABSENT:
            detail = f"Its deadline has passed, and the venue has no trace of it. {entry.detail or ''}"
            return _status(Status.NOT_PLACED, Reason.TIMEOUT, detail.strip())
        case State.ENDED | State.FILLED:
            return _cancelled(lot)
        case _ if entry.in_doubt:
            return _status(Status.UNKNOWN, entry.reason, entry.detail) if entry.reason else None
        case _:
            return _status(Status.RESTING)


def _cancelled(lot: Lot) -> Fields:
    reason = _cancel_reason(lot)
    return _status(Status.CANCELLED, reason, why_cancelled(lot, reason))


def _cancel_reason(lot: Lot) -> Reason:
    if lot.ending:
        return lot.ending.reason
    if lot.withdrawn:
        return Reason.SIGNAL
    if lot.cancel_reason or not lot.entry.cancels:
        return lot.cancel_reason or Reason.EXTERNAL
    # A cancel of format 1 gives no reason.
    expired = lot.terms.cancel_at is not None and lot.entry.cancelled_at >= lot.terms.cancel_at
    return Reason.EXPIRED if expired else Reason.HALTED


def _of_position(lot: Lot) -> Fields:
    if lot.is_dust and lot.stop and lot.stop.intent.quantity <= lot.open:
        return _status(Status.PROTECTED, detail="The lot is now below the venue's minimum. Only its stop can close it.")
    if (lot.is_dust and lot.open == lot.entered) or lot.dust == lot.entered:
        return _status(Status.FILLED, Reason.DUST, "The fill is too small for any stop that the venue would take.")
    if lot.open and not lot.is_dust:
        detail = "The fill is inferred: it is the only one that fits." if lot.entry.inferred else None
        if lot.stop and lot.stop.intent.price == lot.tightened:
            detail = "The stop was tightened by hand at the venue, and is kept there."
        if lot.stop and lot.trailed and (tries := lot.tries_at(Leg.STOP)).failures >= MOVE_REFUSALS:
            detail = f"The trailing stop could not be moved to {plain(lot.stop_price())}. {tries.detail}"
        return _status(Status.PROTECTED if lot.stop else Status.FILLED, detail=detail)
    if not lot.entry.settled:
        return _status(Status.FILLED, detail="What had filled is gone; the rest of the entry is being cancelled.")
    return _closed(lot)


def _closed(lot: Lot) -> Fields:
    """The reason is whatever took the last of the lot."""
    last = max((order for order in lot.exits.values() if order.filled), key=lambda order: order.filled_at, default=None)
    if lot.shrunk and (last is None or lot.shrunk[-1][0] >= last.filled_at):
        return _status(Status.CLOSED, Reason.EXTERNAL, lot.shrunk[-1][1].detail)
    assert last is not None
    if last.leg is Leg.STOP:
        return _status(Status.CLOSED, Reason.STOP_LOSS, f"The stop at {plain(last.intent.price or ZERO)} triggered.")
    if last.intent.target is not None:
        return _status(Status.CLOSED, Reason.TAKE_PROFIT, "The last target was reached.")
    if lot.ending:
        return _status(Status.CLOSED, lot.ending.reason, lot.ending.detail)
    return _status(Status.CLOSED, Reason.SIGNAL, f"Closed by signal {last.intent.signal_id}.")


def _of_lot(lot: Lot) -> Fields:
    stop = lot.stop if lot.open else next((order for order in reversed(lot.legs(Leg.STOP)) if order.filled), None)
    return _amounts(lot, [lot.entry]) | {
        "symbol": lot.market.symbol,
        "remaining": lot.market.base_of(lot.open, lot.price),
        "dust": lot.dust or None,
        "stop_price": stop and stop.intent.price,
        "target_status": lot.target_status,
        "client_order_id": lot.entry.id,
    }


def _of_money(opener: SignalState, lot: Lot) -> Fields:
    """The entry's fee alone brings no new version, so it is told with the first exit."""
    fields = profit_of_lot(opener)._asdict() if lot.entered - lot.dust > lot.open else {}
    if (wanted := opener.signal.signal_price) and (price := lot.entry.average_price):
        fields["slippage_percent"] = rounded((price - wanted) * lot.side.sign * 100 / wanted, SLIPPAGE_PLACES)
    return fields


def _amounts(lot: Lot, orders: list[Order]) -> Fields:
    market, sold = lot.market, [order for order in orders if order.filled]
    filled = sum((order.filled for order in sold), ZERO)
    price: Decimal | None = None
    if sold and not any(order.unpriced for order in sold):
        price = rounded(sum((order.filled * (order.average_price or ZERO) for order in sold), ZERO) / filled)
    contracts = filled if market.contract_size != 1 or market.inverse else None
    return {"filled": market.base_of(filled, price or lot.price), "contracts": contracts, "average_price": price}


def _of_close(signal_state: SignalState, lots: list[Lot]) -> Fields | None:
    closes = [order for lot in lots for order in lot.closed_for(signal_state.id)]
    amounts = _amounts(lots[0], closes) | {"client_order_id": closes[-1].id if closes else None}
    if signal_state.done:
        detail = None if amounts["filled"] else "Nothing was left for this signal to close."
        return _status(Status.CLOSED, Reason.SIGNAL, detail) | amounts
    unproven = [lot.entry for lot in lots if lot.unproven]
    for order in (*closes, *(lot.entry for lot in lots)):
        if order.state is State.UNKNOWN or order in unproven:
            return _status(Status.UNKNOWN, order.reason, f"The {order.leg} {order.id} is unknown.") | amounts
    return None


def _of_cancel(signal_state: SignalState, lots: list[Lot]) -> Fields | None:
    if not signal_state.done:
        unknown = next((lot.entry for lot in lots if lot.entry.state is State.UNKNOWN), None)
        return _status(Status.UNKNOWN, unknown.reason, f"The entry {unknown.id} is unknown.") if unknown else None
    filled = ", ".join(lot.id for lot in lots if lot.entry.filled)
    if all(lot.entry.state is State.FILLED for lot in lots):
        return _status(Status.DENIED, Reason.NOTHING_TO_CANCEL, f"The entry of signal {filled} filled first.")
    return _status(Status.CANCELLED, Reason.SIGNAL, f"What signal {filled} had filled stays." if filled else None)


def _of_move(signal_state: SignalState) -> Fields | None:
    if not signal_state.done:
        return None
    if signal_state.stop_price is None:
        what = "stop was" if signal_state.signal.action is Action.MOVE_STOP else "targets were"
        return _status(Status.CLOSED, Reason.STOP_LOSS, f"The lot ended before its {what} moved.")
    if signal_state.stop_awaits_a_fill:
        return _status(Status.RESTING, detail="The entry has not filled. The move takes effect when it does.")
    where = {"stop_price": signal_state.stop_price, "target_status": signal_state.target_status}
    return _status(Status.PROTECTED) | where
