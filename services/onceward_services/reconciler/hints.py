"""What a stream's updates make due early, and what entries filled at. `trust.py` says whether that counts."""

from collections import deque
from decimal import Decimal

from onceward_schemas.event import Leg
from onceward_schemas.message import Millis
from onceward_schemas.venue import OrderReport
from onceward_services.book.model.order import ZERO, Order, State
from onceward_services.book.model.state import Book
from onceward_services.venues.transport.stream_clients import Accepted, StreamedFill, Update

MOST_UPDATES = 200
JOURNAL_MS = 500
"""An update can overtake the journal. This long is left for the order's intent, or its reply, to show there."""
JOURNAL_IN_A_RUSH_MS = 1_500
"""Replies then take longer to show, and a look-up for each would make that worse."""
LOOKS_MS = (0, 100, 300, 700)
"""Reads can lag behind the stream, so a look-up that finds nothing new is repeated."""
BETWEEN_SNAPSHOTS_MS = 2_000
PLAUSIBLE = Decimal("0.002")
"""A stop may count from the fill, so one that is further than this from the price that sized the entry is read."""


class StreamHints:
    def __init__(self) -> None:
        self._updates: deque[tuple[Millis, Update]] = deque(maxlen=MOST_UPDATES)
        self._looks: dict[str, list[Millis]] = {}
        self._snapshot_at: Millis = 0
        self._fills: dict[str, dict[str, StreamedFill]] = {}  # Of entries with no price yet, by their ids.
        self.snapshot_due_at: Millis | None = None
        self.foreign_markets: set[str] = set()
        """The ids of those on which it has told of an order that is not ours, since the last snapshot."""

    @property
    def is_full(self) -> bool:
        """The next update pushes one out."""
        return len(self._updates) == MOST_UPDATES

    def add(self, update: Update, now: Millis) -> None:
        self._updates.append((now, update))

    def sort(self, book: Book, now: Millis, *, exclusive: bool) -> Millis | None:
        """Turn updates into look-ups and snapshots. Returns when to try again with those that name no known order."""
        for _ in range(len(self._updates)):
            at, update = self._updates.popleft()
            if order := order_of(book, update):
                self._take(order, update, at)
            elif now < at + JOURNAL_MS:
                self._updates.append((at, update))
            elif (exclusive and not book.intrusion) or any(lot.market.id == update.market_id for lot in book.lots()):
                # A liquidation, a trade by hand, or the order that a stop sent under an id of its own.
                self.snapshot_due_at = self.snapshot_due_at or max(now, self._snapshot_at + BETWEEN_SNAPSHOTS_MS)
                self.foreign_markets.add(update.market_id)
        self._looks = {
            client_id: times
            for client_id, times in self._looks.items()
            if times and (found := book.find(client_id)) and not found[1].settled
        }
        return self._updates[0][0] + JOURNAL_MS if self._updates else None

    def _take(self, order: Order, update: Update, at: Millis) -> None:
        if update.accepted is None or _is_edited(order, update.accepted):
            self._looks[order.id] = [at + wait for wait in LOOKS_MS]
        if update.fill and order.leg is Leg.ENTRY and order.average_price is None:
            self._fills.setdefault(order.id, {})[update.fill.id] = update.fill

    def take_prices(self, book: Book) -> list[OrderReport]:
        """Of the entries that the venue's reply has called filled, and the stream's fills add up to."""
        reports = []
        for client_id, fills in list(self._fills.items()):
            found = book.find(client_id)
            if found and found[1].average_price is None and not found[1].settled:
                continue
            if found and found[0].may_be_priced_by_a_stream:
                lot, entry = found
                if sum(fill.quantity for fill in fills.values()) != entry.filled:
                    continue
                price = sum((fill.quantity * fill.price for fill in fills.values()), ZERO) / entry.filled
                if entry.venue_id and abs(price - lot.terms.reference_price) <= price * PLAUSIBLE:
                    reports.append(
                        OrderReport(
                            client_id=client_id,
                            venue_id=entry.venue_id,
                            state="filled",
                            filled=entry.filled,
                            average_price=price,
                        )
                    )
            del self._fills[client_id]
        return reports

    def calls_for_a_look(self, order: Order) -> bool:
        return bool(self._looks) and order.id in self._looks

    def look_at(self, order: Order, *, in_a_rush: bool) -> Millis | None:
        if not (times := self._looks.get(order.id)):
            return None
        # Placement is about to journal the reply to what it has just sent.
        sent_at = max(order.sent_at if order.state is State.SENT else 0, order.cancelled_at)
        return max(times[0], sent_at + (JOURNAL_IN_A_RUSH_MS if in_a_rush else JOURNAL_MS))

    def looking(self, order: Order, now: Millis) -> None:
        self._looks[order.id] = [time for time in self._looks.get(order.id, ()) if time > now]

    def found(self, order: Order) -> None:
        """A look-up has shown a new fill. Unless another update has come since it began, that was the news."""
        if len(self._looks.get(order.id, ())) < len(LOOKS_MS):
            self._looks.pop(order.id, None)

    def taking_snapshot(self, now: Millis) -> None:
        if self.snapshot_due_at:
            self.snapshot_due_at, self._snapshot_at, self.foreign_markets = None, now, set()


def _is_edited(order: Order, accepted: Accepted) -> bool:
    """That an order was accepted as it was sent is no news: its reply says so."""
    if order.leg not in (Leg.STOP, Leg.TARGET) or not order.intent.quantity:
        return False
    is_moved = order.leg is Leg.STOP and accepted.trigger_price != order.intent.price
    return is_moved or accepted.quantity != order.intent.quantity


def order_of(book: Book, update: Update) -> Order | None:
    if found := book.find(update.client_id):
        return found[1]
    for lot in book.lots():
        for order in lot.orders():
            if order.venue_id == update.venue_id and lot.market.id == update.market_id:
                return order
    return None
