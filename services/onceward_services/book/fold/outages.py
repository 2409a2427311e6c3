"""What an outage's report is made of: each difference found, and each order sent about it."""

from onceward_schemas import event as e
from onceward_schemas.message import plain
from onceward_schemas.result import Reason
from onceward_schemas.venue import Position
from onceward_services.book.model.order import State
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


def note(book: Book, event: e.Event) -> None:
    """Called before the event is applied, so that the book still shows what we believed."""
    outage = book.outage
    if outage is None:
        return
    if isinstance(event, e.Intent) and event.leg is not e.Leg.ENTRY:
        outage.orders = [*outage.orders[1 - MOST_LINES :], event]
    elif isinstance(event, e.Cancel):
        outage.cancels = [*outage.cancels[1 - MOST_LINES :], event.client_id]
    elif isinstance(event, e.Restricted) and event.reason is Reason.MANAGE_ONLY:
        outage.manage_only = True
    elif outage.until is None and (difference := _difference(book, event)):
        outage.differences = [*outage.differences[1 - MOST_LINES :], difference[0]]
        outage.surprising |= difference[1]


def _difference(book: Book, event: e.Event) -> tuple[str, bool] | None:
    """A sentence, and whether our own stops and targets fail to explain it."""
    match event:
        case e.Found(report=report) if found := book.find(report.client_id):
            lot, order = found
            name = f"The {order.leg} of signal {lot.id} on {lot.market.symbol}"
            if report.filled > order.filled:
                return f"{name} filled {plain(report.filled - order.filled)}.", order.leg is e.Leg.ENTRY
            if report.state == "ended" and not order.settled and not order.cancels:
                return f"{name} was cancelled at the venue.", True
            if report.state == "open" and order.state in (State.UNKNOWN, State.ABSENT):
                return f"{name} was unknown, and is open.", False
        case e.Missing() if (found := book.find(event.client_id)) and found[1].standing:
            return f"The {found[1].leg} of signal {found[0].id} is no longer at the venue.", True
        case e.Shrunk():
            return f"The lot of signal {event.lot} lost {plain(event.quantity)}. {event.detail}", True
        case e.Presumed():
            return f"The position grew by {plain(event.quantity)} while signal {event.lot} was unknown.", True
        case e.Doubted(held=held) if held is not None:
            expected = describe(book.expected(event.symbol))
            return f"{event.symbol} is {describe(held)} at the venue, and {expected} in the book.", True
        case e.Squared() if event.foreign != book.foreign(event.symbol):
            was = describe(book.foreign(event.symbol))
            return f"The foreign position on {event.symbol} is {describe(event.foreign)}, and was {was}.", True
        case e.Listed(listed=False):
            return f"{event.symbol} is no longer listed.", True
    return None


def describe(position: Position) -> str:
    sides = [f"{name} {plain(size)}" for name, size in (("long", position.long), ("short", position.short)) if size]
    return " and ".join(sides) or "flat"
