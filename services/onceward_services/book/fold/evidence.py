"""How intents, and the venue's word on them, change a lot. Any piece of evidence may come late, or twice."""

from decimal import Decimal

from onceward_schemas.event import (
    Absent,
    Cancel,
    Cleared,
    Ending,
    Intent,
    Leg,
    Missing,
    Refused,
    Reject,
    Restricted,
    Unknown,
)
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason, Status
from onceward_schemas.sharing import slim
from onceward_schemas.venue import OrderReport
from onceward_services.book.model.lot import LOOK_FOR_ABSENT_MS, Lot
from onceward_services.book.model.order import ZERO, Order, State
from onceward_services.book.model.state import Book, SymbolState

ATTEMPTS = {
    Reason.CLOCK: 3,
    Reason.BANNED: 5,
    Reason.STALE_FILTERS: 2,
    Reason.POSITION_MODE: 2,
    Reason.RESYNCING: 3,
    Reason.VENUE_UNREACHABLE: 3,
}
"""Definite refusals whose cause passes, and how many attempts an entry gets in all."""

KEPT_REPLACED = 16
"""Of a lot's cancelled stops and targets: enough to know them again in a read that lags."""

MOVE_REFUSALS = 3
"""After this many failures a moved stop stays where it was."""


def intend(book: Book, intent: Intent, at: Millis) -> None:
    """Add an order to the book as `sent`. An entry opens its lot."""
    if found := book.find(intent.client_id):
        if intent.again:
            _resend(*found, intent, at)
        return  # Otherwise the first intent per order wins.
    book.lot_of_order[intent.client_id] = intent.lot
    order = Order(intent, sent_at=at, state=State.SENT, state_at=at)
    slim(intent)
    if intent.terms:
        slim(terms := intent.terms)
        if intent.is_held:
            order.state = State.HELD
        # On spot an unknown stop holds up the next one, so there none is sent that the journal does not show.
        may_send_first_stop = terms.attached_stop is None and not terms.traits.spot and not terms.stop_first
        _open(book, Lot(order, terms, first_stop_open=may_send_first_stop, early=terms.stop_first), at)
        book.entered_at = [*(time for time in book.entered_at if time > at - 60_000), at]
        return
    lot = book.lot(intent.lot)
    _prune(book, lot, at)
    lot.exits[order.id] = order
    if order.id != lot.terms.first_stop_id:
        lot.tries_of(intent).made += 1
    if intent.leg is Leg.STOP:
        lot.first_stop_open = False
        if lot.bare and lot.bare.tried_at is None:
            lot.bare.tried_at = at
    if intent.leg is Leg.CLOSE:
        _traded(book, lot, at)
    if intent.partner:
        intend(book, intent.partner, at)


def adopt(book: Book, entry: Intent, at: Millis) -> None:
    """Open a lot out of the foreign position. The venue's position stays as it is."""
    terms = entry.terms
    assert terms is not None
    order = Order(entry, at, State.FILLED, at, filled=entry.quantity, average_price=terms.reference_price, filled_at=at)
    book.lot_of_order[entry.client_id] = entry.lot
    _open(book, Lot(order, terms, first_stop_open=False), at)
    symbol_state = book.symbols[terms.market.key]
    left = symbol_state.foreign.of(entry.side) - entry.quantity
    symbol_state.foreign = symbol_state.foreign.model_copy(update={entry.side.value: left})


def _resend(lot: Lot, stop: Order, intent: Intent, at: Millis) -> None:
    """A resent stop bypasses `TRANSITIONS`: it starts again at `sent`, and what was known of it no longer counts."""
    stop.first_sent_at = stop.first_sent_at or stop.sent_at
    stop.intent, stop.sent_at, stop.missing_since = intent, at, None
    stop.state, stop.state_at, stop.cancels = State.SENT, at, 0
    if lot.bare and lot.bare.tried_at is None:
        lot.bare.tried_at = at


def clear(book: Book, lot: Lot, event: Cleared, at: Millis) -> None:
    """A limit entry that was held for its stop may now leave."""
    entry = lot.entry
    if entry.move(State.SENT, at):
        entry.intent, entry.sent_at = entry.intent.model_copy(update={"deadline": event.deadline}), at
        _traded(book, lot, at)


def withdraw(book: Book, lot: Lot, at: Millis) -> None:
    """An entry that was held for its stop will never be sent."""
    lot.entry.move(State.ENDED, at)
    _charge_oversale(book, lot, at)


def _open(book: Book, lot: Lot, at: Millis) -> None:
    symbol = lot.market.key
    symbol_state = book.symbols.setdefault(symbol, SymbolState(fills_from=lot.terms.position_read_at))
    if not book.lots(symbol):
        symbol_state.fills_from = max(symbol_state.fills_from, lot.terms.position_read_at)
    book.set_lot(book.signals[lot.id], lot)
    symbol_state.listed = True
    _traded(book, lot, at)


def _prune(book: Book, lot: Lot, at: Millis) -> None:
    """An exit can be retried for hours. The attempts that came to nothing are kept only while they may turn up."""
    for order in list(lot.exits.values()):
        gone = order.state is State.ABSENT and at > order.state_at + LOOK_FOR_ABSENT_MS
        if order.state is State.REJECTED or (gone and order.id != lot.terms.first_stop_id):
            del lot.exits[order.id], book.lot_of_order[order.id]
    replaced = [order for order in lot.exits.values() if _came_to_nothing(lot, order, at)]
    for order in replaced[:-KEPT_REPLACED]:
        del lot.exits[order.id], book.lot_of_order[order.id]


def _came_to_nothing(lot: Lot, order: Order, at: Millis) -> bool:
    """The venue has shown it as ended, with no fill."""
    may_have_a_late_copy = order.resent and at < order.state_at + LOOK_FOR_ABSENT_MS
    return order.state is State.ENDED and not (
        order.filled or may_have_a_late_copy or order.id == lot.terms.first_stop_id
    )


def _traded(book: Book, lot: Lot, at: Millis) -> None:
    """Our own order may have changed the position, so any snapshot that was begun earlier is stale."""
    symbol_state = book.symbols[lot.market.key]
    symbol_state.changed, symbol_state.changed_at = book.version, at


def cancel(lot: Lot, order: Order, event: Cancel, at: Millis) -> None:
    order.cancels += 1
    order.cancelled_at = at
    lot.cancel_reason = lot.cancel_reason or event.reason


def merge(book: Book, lot: Lot, order: Order, report: OrderReport, asked_at: Millis | None, at: Millis) -> None:
    """Take in the reply to an order (`asked_at` is None) or to a look-up. Neither state nor fill ever goes back."""
    if report.inferred and _is_contested(book, lot, order, report):
        order.asked_at = max(order.asked_at, asked_at or 0)
        return
    was, state = order.state, State(report.state)
    if asked_at is None and state is State.OPEN:
        state = State.ACKED
    if is_late_copy(order, report):
        order.twin_seen_at = at
    differs = asked_at is not None and is_altered(order, report, asked_at)
    if order.move(state, at) or order.venue_id is None or (order.resent and state is order.state):
        order.venue_id = report.venue_id
    if asked_at is not None and asked_at >= order.asked_at:
        order.asked_at, order.missing_since = asked_at, None
    if was is State.ABSENT and order.leg in (Leg.ENTRY, Leg.CLOSE):
        lot.found_late_at = at
    # If a former owner sent it, the entry carried it, or it had several tries, only the venue knows its terms.
    terms_unknown = not order.intent.quantity or (order.resent and was is not State.OPEN)
    if terms_unknown and report.quantity and report.trigger_price:
        _take_terms(order, report)
    elif differs:
        _alter(lot, order, report)
    order.inferred |= report.inferred
    if report.filled > order.filled:
        _fill(book, lot, order, report, at)
    elif report.filled == order.filled and report.average_price:
        order.average_price, order.base_fee = report.average_price, report.base_fee
    if order is lot.entry and order.filled and lot.terms.attached_stop is not None:
        _expect_first_stop(book, lot, at, deadline=at)
        if order.state is not was and (stop := lot.exits[lot.terms.first_stop_id]).state is State.ABSENT:
            stop.state_at = at  # A venue may create it only when the entry ends, so it is watched for again.
    if order.leg is Leg.ENTRY and order.state in (State.FILLED, State.ENDED):
        lot.presumed = ZERO
    if order.leg is not Leg.ENTRY and order.state is not was:
        failures = lot.tries_at(order.leg, order.intent.target).failures
        _exit_moved(book, lot, order, was, at)
        if differs and not terms_unknown:  # It counts as a failure, so that replacements back off.
            lot.tries_of(order.intent).failures = failures
            fail(lot, order, "The venue has the order with another size or trigger than was sent.", at)
    _charge_oversale(book, lot, at)


def is_late_copy(order: Order, report: OrderReport) -> bool:
    """A stop that has ended frees its id, so a try that was slow on its way can still become an order."""
    return order.resent and order.state in (State.FILLED, State.ENDED) and report.state == "open"


def is_altered(order: Order, report: OrderReport, asked_at: Millis) -> bool:
    """The venue has one of our stops or targets with other terms than we believe. The owner can edit them by hand."""
    if order.leg not in (Leg.STOP, Leg.TARGET) or report.state != "open" or report.filled or report.inferred:
        return False
    if asked_at < order.asked_at or order.state in (State.TRIGGERED, State.FILLED, State.ENDED):
        return False
    is_resized = bool(report.quantity) and report.quantity != order.intent.quantity
    is_moved = order.leg is Leg.STOP and bool(report.trigger_price) and report.trigger_price != order.intent.price
    return is_resized or is_moved


def _alter(lot: Lot, order: Order, report: OrderReport) -> None:
    """The plan repairs whatever is not as wanted. A stop that the owner has tightened is wanted where it now is."""
    trigger = report.trigger_price
    if order.leg is Leg.STOP and trigger and trigger != order.intent.price and not order.cancels:
        lot.tightened = None
        nearer = (trigger - lot.stop_price()) * lot.side.sign
        lot.tightened, order.loosened = trigger if nearer > 0 else None, nearer < 0
    _take_terms(order, report)


def _take_terms(order: Order, report: OrderReport) -> None:
    price = report.trigger_price if order.leg is Leg.STOP else None
    terms = {"quantity": report.quantity or order.intent.quantity, "price": price or order.intent.price}
    order.intent = order.intent.model_copy(update=terms)


def _is_contested(book: Book, lot: Lot, order: Order, report: OrderReport) -> bool:
    """What looks like this order is, or may yet be acknowledged as, another of ours, such as its own retry."""
    lots = (lot, *book.lots(lot.market.key))  # Its own may have ended while the look-up was under way.
    others = (other for each in lots for other in each.orders() if other is not order)
    return any(
        other.venue_id == report.venue_id
        or (other.state is State.SENT and (other.leg is Leg.ENTRY) == (order.leg is Leg.ENTRY))
        for other in others
    )


def _fill(book: Book, lot: Lot, order: Order, report: OrderReport, at: Millis) -> None:
    order.filled, order.average_price, order.filled_at = report.filled, report.average_price, report.at or at
    order.base_fee = report.base_fee
    _traded(book, lot, at)
    symbol_state = book.symbols[lot.market.key]
    symbol_state.own_fills[report.venue_id] = order.id, at
    if order is lot.entry:
        symbol_state.liquidation_prices.pop(lot.side, None)  # It was that of another position.


def _charge_oversale(book: Book, lot: Lot, at: Millis) -> None:
    """Two exits raced and sold more than the lot. The next snapshot says whose it was."""
    if lot.entry.settled and (extra := -lot.balance - lot.oversold) > 0:
        symbol_state = book.symbols[lot.market.key]
        symbol_state.foreign = symbol_state.foreign.model_copy(
            update={lot.side.value: symbol_state.foreign.of(lot.side) - extra}
        )
        symbol_state.doubt(at)
        lot.oversold += extra
        _traded(book, lot, at)


def _exit_moved(book: Book, lot: Lot, order: Order, was: State, at: Millis) -> None:
    """What follows for the lot when a stop, a target or a close has changed state."""
    fired = order.filled > 0 or order.state is State.TRIGGERED
    if order.state is State.OPEN or order.filled > 0:
        lot.tries_of(order.intent).failures = 0
    elif order.state is State.ENDED and not order.cancels and was is not State.OPEN:
        fail(lot, order, "The venue accepted the order and then ended it.", at)
    if order.leg is Leg.STOP and order.state is State.OPEN:
        lot.stop_passed, book.unprotected_lots = False, 0
        lot.pair_passed = lot.pair_passed and not order.intent.partner
    if order.intent.early and order.state is State.ENDED and not order.cancels and not lot.entry.settled:
        # Bybit acknowledges first and checks afterwards, so one that never stood may have been refused as early.
        was_refused = lot.entry.state is State.HELD and was is not State.OPEN
        lot.early, lot.early_stop_ended = False, not was_refused
        if was_refused:
            lot.tries_of(order.intent).failures = 0
    if order.leg is Leg.STOP and order.settled and 0 < order.filled < order.intent.quantity and lot.open:
        book.symbols[lot.market.key].doubt(at)  # Reduce-only may have capped it, at a position that was smaller.
    if order.leg is Leg.STOP and fired and not lot.ending:
        detail = f"The stop at {plain(order.intent.price or ZERO)} triggered."
        lot.ending, lot.close_asked_at = Ending(lot=lot.id, reason=Reason.STOP_LOSS, detail=detail), at
    if order.leg is Leg.TARGET and order.filled > 0:
        _take(lot, order.intent.target)


def reach(lot: Lot, target: int | None, quantity: Decimal, at: Millis) -> None:
    """The price has passed a target that is not at the venue, so its share is sold at the market."""
    target = _take(lot, target)
    lot.reached[target], lot.close_asked_at = lot.sold_at(target) + quantity, at
    lot.pair_passed = False


def _take(lot: Lot, target: int | None) -> int:
    assert target is not None
    if target not in lot.taken:
        lot.taken.append(target)
    return target


def fail(lot: Lot, order: Order, detail: str, at: Millis) -> None:
    if order.leg is Leg.TARGET and order.intent.target not in lot.targets:
        return  # A move has replaced it, so nothing would ever mend it.
    tries = lot.tries_of(order.intent)
    if not tries.failures:
        tries.first_failed_at = at
    tries.failures, tries.failed_at, tries.detail = tries.failures + 1, at, detail


def doubt(lot: Lot, order: Order, event: Unknown, at: Millis) -> None:
    """The reply was lost or ambiguous."""
    if order.move(State.UNKNOWN, at) and order.leg is not Leg.ENTRY:
        fail(lot, order, event.detail, at)
    if order.in_doubt:
        order.reason, order.detail = event.reason, event.detail


def miss(order: Order, event: Missing) -> None:
    """A look-up did not find the order. Alone, that proves nothing."""
    if event.asked_at < order.asked_at:
        return
    order.asked_at = event.asked_at
    if order.state in (State.ACKED, State.OPEN) and event.asked_at >= order.state_at and not order.missing_since:
        order.missing_since = event.asked_at


def mark_absent(book: Book, lot: Lot, order: Order, event: Absent, at: Millis) -> None:
    """The order is judged never to have arrived. That can be overruled, so it is still looked for."""
    if order.move(State.ABSENT, at) or order.state is State.ABSENT:
        order.reason = event.reason or order.reason
    if order.leg is Leg.ENTRY:
        lot.presumed, lot.first_stop_open = ZERO, False
        _traded(book, lot, at)
        if lot.terms.stop_first:
            _charge_oversale(book, lot, at)


def reject(book: Book, lot: Lot, order: Order, event: Reject, at: Millis) -> None:
    is_too_early = order.intent.early and event.reason is Reason.NOTHING_TO_REDUCE
    if is_too_early:
        lot.early, book.early_stop_refused_at = False, at
    if order.resent:
        _reject_one_try(lot, order, event, at)
        return
    if not order.move(State.REJECTED, at):
        return
    order.reason, order.detail, order.code = event.reason, event.detail, event.code
    if is_too_early:
        return  # No failure: here the stop goes after the fill.
    if order.intent.early and event.reason is Reason.WOULD_TRIGGER and lot.tries_at(Leg.STOP).made == 1:
        # The lot has never had a stop, so a trail does not start from this one's price.
        lot.terms = lot.terms.model_copy(update={"stop_first": False})
    if event.reason is Reason.POSITION_MODE:
        book.hedged = not lot.terms.hedged
    if event.reason is Reason.NOTHING_TO_REDUCE:
        book.symbols[lot.market.key].doubt(at)
    if order.leg is Leg.ENTRY:
        _reject_entry(book, lot, event)
        _charge_oversale(book, lot, at)
    elif lot.entry.state is State.HELD:
        _reject_stop(book, lot, order, event)
        detail = f"Its stop was refused, so the entry was not sent. {event.detail}"
        reject(book, lot, lot.entry, event.model_copy(update={"client_id": lot.entry.id, "detail": detail}), at)
    elif order.intent.early and event.reason is Reason.WOULD_TRIGGER and not lot.entered:
        lot.early, lot.early_stop_ended = False, True
    elif event.reason is Reason.BANNED:
        if order.leg is Leg.STOP and lot.bare and lot.bare.tried_at == order.sent_at:
            lot.bare.tried_at = None  # That was no real try.
    elif order.leg is Leg.TARGET and event.reason is Reason.WOULD_TRIGGER and order.intent.target in lot.targets:
        reach(lot, order.intent.target, order.intent.quantity, at)
    else:
        fail(lot, order, event.detail, at)
        if order.leg is Leg.STOP:
            _reject_stop(book, lot, order, event)


def _reject_one_try(lot: Lot, stop: Order, event: Reject, at: Millis) -> None:
    """The refusal says nothing about the other tries under this id."""
    doubt(lot, stop, Unknown(client_id=stop.id, reason=event.reason, detail=event.detail), at)
    if event.reason is Reason.WOULD_TRIGGER and lot.open and stop.unconfirmed:
        lot.stop_passed = stop.intent.price == lot.stop_price()


def _reject_entry(book: Book, lot: Lot, event: Reject) -> None:
    lot.presumed, lot.first_stop_open = ZERO, False
    if len(book.signals[lot.id].refusals) + 1 < ATTEMPTS.get(event.reason, 1):
        lot.refusal = event


def offer_another_attempt(book: Book, lot: Lot) -> None:
    """An entry whose refusal may pass is decided afresh, as soon as it is certain that it has left nothing behind."""
    if lot.refusal is None:
        return
    exits = lot.exits.values()
    # Only if every exit was an early stop that never filled, was never resent and was not judged absent.
    may_leave_a_trace = (not o.intent.early or o.filled or o.resent or o.state is State.ABSENT for o in exits)
    if lot.ending or lot.moves or lot.withdrawn or lot.targets_moved_at or any(may_leave_a_trace):
        lot.refusal = None
    elif all(order.settled for order in exits):
        signal_state = book.signals[lot.id]
        signal_state.refusals.append((lot.entry.intent, lot.refusal))
        book.set_lot(signal_state, None)
        for order in lot.orders():
            del book.lot_of_order[order.id]


def _reject_stop(book: Book, lot: Lot, order: Order, event: Reject) -> None:
    if event.reason is Reason.WOULD_TRIGGER:
        # Of a pair it may be the target. The next try is the stop alone, and the price is watched for the target.
        # An early stop was only a guess, if it is a distance from a fill whose price is yet to come.
        is_a_guess = order.intent.early and lot.terms.stop.relative and lot.entry.unpriced
        lot.stop_passed = order.intent.price == lot.stop_price() and not (order.intent.partner or is_a_guess)
        lot.pair_passed = order.intent.partner is not None
    elif event.reason is Reason.UNSUPPORTED and not book.restriction:
        book.restriction = Restricted(reason=Reason.HALTED, detail=f"The venue takes no stops. {event.detail}")
    elif event.reason is Reason.VENUE_UNREACHABLE:
        return  # The venue has not seen it, so a move goes on until it can.
    elif event.reason is Reason.NOTHING_TO_REDUCE:
        return  # The lot has most likely gone. A move is answered once a snapshot has said how.
    elif lot.moves and lot.tries_at(Leg.STOP).failures >= MOVE_REFUSALS:
        signal_state = book.signals[lot.moves[-1].signal_id]
        if not signal_state.done:
            lot.moves.pop()
            if lot.stop and (stands_at := lot.stop.intent.price) and (stands_at - lot.stop_price()) * lot.side.sign > 0:
                lot.tightened = stands_at  # By hand, before the move.
            detail = f"The stop stays where it was. {event.detail}"
            signal_state.refused = Refused(
                signal_id=signal_state.id, status=Status.REJECTED, reason=event.reason, detail=detail
            )


def orphan(book: Book, lot: Lot, at: Millis) -> None:
    """A new owner has taken over. Whatever the last had not heard back about is unknown, the first stop too."""
    if lot.first_stop_open:
        _expect_first_stop(book, lot, at, deadline=lot.terms.first_stop_deadline)
    for order in lot.orders():
        if order.move(State.UNKNOWN, at) or (order.state is State.UNKNOWN and not order.reason):
            order.reason, order.detail = Reason.OWNER_CHANGED, "Placement stopped before the venue answered."
    if lot.bare:
        lot.bare.tried_at = None


def _expect_first_stop(book: Book, lot: Lot, at: Millis, deadline: Millis) -> None:
    """It may be at the venue though the journal has no intent for it. It is unknown, and so is its size."""
    if (stop_id := lot.terms.first_stop_id) not in lot.exits:
        price = lot.terms.attached_stop or lot.stop_price()
        stop = Intent(
            client_id=stop_id, lot=lot.id, leg=Leg.STOP, side=lot.side, quantity=ZERO, price=price, deadline=deadline
        )
        intend(book, stop, at)
        lot.exits[stop_id].move(State.UNKNOWN, at)
