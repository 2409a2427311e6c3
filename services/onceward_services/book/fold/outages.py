"""What an outage's report is made of: each difference found, and each order sent about it."""

from onceward_schemas import event as e
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_schemas.venue import Position
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book, Outage

MOST_LINES = 500


def begin(book: Book, event: e.Interrupted) -> None:
    """An outage that begins before the last one was reported is part of it."""
    book.synced, book.resync_from = False, book.version
    outage = book.outage = book.outage or Outage(event.cause, event.detail, event.since)
    if event.cause is not Reason.OWNER_CHANGED:
        outage.cause, outage.detail = event.cause, event.detail
    outage.until = None
    outage.excused_ms += event.excused_ms


def note(book: Book, event: e.Event, at: Millis) -> None:
    """Called before the event is applied, so that the book still shows what we believed."""
    outage = book.outage
    if outage is None:
        return
    if isinstance(event, e.Intent) and event.leg is not e.Leg.ENTRY:
        _note_order(book, outage, event, at)
    elif isinstance(event, e.Ack) and event.first_stop and book.find(event.report.client_id):
        _note_order(book, outage, event.first_stop, at)
    elif isinstance(event, e.Cancel):
        outage.cancels = [*outage.cancels[1 - MOST_LINES :], event.client_id]
        if found := book.find(event.client_id):
            _note_repair(book, outage, found[1].intent, at, is_cancel=True)
    elif isinstance(event, e.Restricted) and event.reason is Reason.MANAGE_ONLY:
        outage.manage_only = True
    elif outage.until is None and (difference := _difference(book, event)):
        outage.differences = [*outage.differences[1 - MOST_LINES :], difference[0]]
        outage.surprising |= difference[1]


def follow(book: Book, order: Order) -> None:
    """Called once an order has changed. The book soon forgets one that failed, so its outcome is noted now."""
    repairs = book.outage.repairs if book.outage else []
    latest = {each.is_cancel: place for place, each in enumerate(repairs) if each.order.client_id == order.id}
    for place in latest.values():
        known = {"state": order.state.value, "filled": order.filled, "detail": order.detail}
        # The venue may have it with another size than was sent: OANDA's stops are for the whole trade.
        repairs[place] = repairs[place].model_copy(update=known | {"order": _alone(order.intent)})


def _note_order(book: Book, outage: Outage, intent: e.Intent, at: Millis) -> None:
    outage.orders = [*outage.orders[1 - MOST_LINES :], intent]
    for each in filter(None, (intent, intent.partner)):
        _note_repair(book, outage, each, at, is_cancel=False)


def _note_repair(book: Book, outage: Outage, intent: e.Intent, at: Millis, *, is_cancel: bool) -> None:
    unit = _unit_of_lot(book, intent.lot)
    repair = e.Repair(at=at, is_cancel=is_cancel, order=_alone(intent), unit=unit, state="sent")
    outage.repairs = [*outage.repairs[1 - MOST_LINES :], repair]


def _alone(intent: e.Intent) -> e.Intent:
    return intent.model_copy(update={"terms": None, "partner": None})


def _unit_of_lot(book: Book, lot_id: str) -> Unit:
    return Unit.of(book.lot(lot_id).market)


def _difference(book: Book, event: e.Event) -> tuple[str, bool] | None:
    """A sentence, and whether our own stops and targets fail to explain it."""
    match event:
        case e.Found(report=report) if found := book.find(report.client_id):
            lot, order = found
            name = f"The {order.leg} of signal {lot.id} on {lot.market.symbol}"
            if report.filled > order.filled:
                more = Unit.of(lot.market).size(report.filled - order.filled)
                return f"{name} filled {more}.", order.leg is e.Leg.ENTRY
            if report.state == "ended" and not order.settled and not order.cancels:
                return f"{name} was cancelled at the venue.", True
            if report.state == "open" and order.state in (State.UNKNOWN, State.ABSENT):
                return f"{name} was unknown, and is open.", False
        case e.Missing() if (found := book.find(event.client_id)) and found[1].standing:
            return f"The {found[1].leg} of signal {found[0].id} is no longer at the venue.", True
        case e.Shrunk():
            loss = _unit_of_lot(book, event.lot).size_on_symbol(event.quantity)
            return f"The lot of signal {event.lot} lost {loss}. {event.detail}", True
        case e.Presumed():
            growth = _unit_of_lot(book, event.lot).size_on_symbol(event.quantity)
            return f"The position grew by {growth} while signal {event.lot} was unknown.", True
        case e.Doubted(held=held) if held is not None:
            return describe_mismatch(book, event.symbol, held), True
        case e.Squared() if event.foreign != book.foreign(event.symbol):
            now, was = map(book.unit(event.symbol).position, (event.foreign, book.foreign(event.symbol)))
            return f"The foreign position on {event.symbol} is {now}, and was {was}.", True
        case e.Listed(listed=False):
            return f"{event.symbol} is no longer listed.", True
    return None


def describe_mismatch(book: Book, symbol: str, held: Position) -> str:
    unit = book.unit(symbol)
    return f"{symbol} is {unit.position(held)} at the venue, and {unit.position(book.expected(symbol))} in the book."
