"""How bookings and funding change a book, and what the day has realised."""

from onceward_schemas.booking import Booked, Funded, FundingRead
from onceward_schemas.message import DAY_MS, Millis
from onceward_schemas.sharing import slim
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.profit import awaits_booking, awaits_funding, fees_since
from onceward_services.book.model.state import Book

FUNDING_OVERLAP_MS = 3_600_000
"""Each read of funding goes back this far before the last, for payments that the venue showed late."""


def take_booking(book: Book, event: Booked, at: Millis) -> list[str]:
    """Returns the signals whose result changes. While all of the lot is held, none does."""
    lot = book.lot(event.lot)
    lot.bookings[event.of] = event
    slim(event, *event.fees)
    follow(book, lot, at)
    closers = (order.intent.signal_id for order in lot.exits.values() if order.filled)
    known = [signal_id for signal_id in dict.fromkeys(closers) if signal_id and signal_id in book.signals]
    return [lot.id, *known] if lot.entered > lot.open else []


def take_funding(book: Book, event: Funded | FundingRead) -> None:
    if isinstance(event, Funded):
        book.funding_counted[event.payment] = event.at
        return
    book.funding_read_at, oldest = event.asked_at, event.asked_at - 2 * FUNDING_OVERLAP_MS
    book.funding_counted = {payment: at for payment, at in book.funding_counted.items() if at >= oldest}
    for lot_id in event.complete:
        book.lot(lot_id).is_funded = True
        book.unfunded.pop(lot_id, None)


def follow(book: Book, lot: Lot, at: Millis) -> None:
    """After any change to a lot: what there is to book for it, and what it has realised today."""
    if not (lot.entered or lot.id in book.unfunded):
        return
    lot.is_funded = lot.is_funded and not lot.open
    for index, awaits in ((book.unbooked, awaits_booking), (book.unfunded, awaits_funding)):
        if awaits(book.signals[lot.id]):
            index[lot.id] = None
        else:
            index.pop(lot.id, None)
    if lot.entered > lot.open or lot.bookings:
        _realise(book, lot, at)


def _realise(book: Book, lot: Lot, at: Millis) -> None:
    """It goes by the orders' own reports, so that a loss counts before its fills have been booked."""
    if at // DAY_MS > book.day:
        book.day, book.realised = at // DAY_MS, {}
    sales = [(order.filled_at, order.filled, order.average_price) for order in lot.exits.values()]
    sales += [(time, event.quantity, event.price) for time, event in lot.shrunk]
    gains = (
        lot.market.base_of(quantity, lot.price) * (price - lot.price) * lot.side.sign
        for time, quantity, price in sales
        if price and time // DAY_MS >= book.day
    )
    book.realised[lot.id] = (sum(gains, ZERO) - sum(fees_since(lot, book.day * DAY_MS))) * lot.terms.dollar_rate
