"""What a stream's updates make due early. They never make anything due later, so a dead stream costs only speed."""

from collections import deque

from onceward_schemas.message import Millis
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.state import Book
from onceward_services.venues.transport.stream_clients import Update

MOST_UPDATES = 200
JOURNAL_MS = 500
"""An update can overtake the journal. This long is left for the order's intent, or its reply, to show there."""
LOOKS_MS = (0, 100, 300, 700)
"""Reads can lag behind the stream, so a look-up that finds nothing new is repeated."""
BETWEEN_SNAPSHOTS_MS = 2_000


class StreamHints:
    def __init__(self) -> None:
        self._updates: deque[tuple[Millis, Update]] = deque(maxlen=MOST_UPDATES)
        self._looks: dict[str, list[Millis]] = {}
        self._snapshot_at: Millis = 0
        self.snapshot_due_at: Millis | None = None

    def add(self, update: Update, now: Millis) -> None:
        self._updates.append((now, update))

    def sort(self, book: Book, now: Millis) -> Millis | None:
        """Turn updates into look-ups and snapshots. Returns when to try again with those that name no known order."""
        for _ in range(len(self._updates)):
            at, update = self._updates.popleft()
            if order := _order_of(book, update):
                self._looks[order.id] = [at + wait for wait in LOOKS_MS]
            elif now < at + JOURNAL_MS:
                self._updates.append((at, update))
            elif any(lot.market.id == update.market_id for lot in book.lots()):
                # A liquidation, a trade by hand, or the order that a stop sent under an id of its own.
                self.snapshot_due_at = self.snapshot_due_at or max(now, self._snapshot_at + BETWEEN_SNAPSHOTS_MS)
        self._looks = {
            client_id: times
            for client_id, times in self._looks.items()
            if times and (found := book.find(client_id)) and not found[1].settled
        }
        return self._updates[0][0] + JOURNAL_MS if self._updates else None

    def look_at(self, order: Order) -> Millis | None:
        if not (times := self._looks.get(order.id)):
            return None
        # Placement is about to journal the reply to what it has just sent.
        sent_at = max(order.sent_at if order.state is State.SENT else 0, order.cancelled_at)
        return max(times[0], sent_at + JOURNAL_MS)

    def looking(self, order: Order, now: Millis) -> None:
        self._looks[order.id] = [time for time in self._looks.get(order.id, ()) if time > now]

    def found(self, order: Order) -> None:
        """A look-up has shown a new fill. Unless another update has come since it began, that was the news."""
        if len(self._looks.get(order.id, ())) < len(LOOKS_MS):
            self._looks.pop(order.id, None)

    def taking_snapshot(self, now: Millis) -> None:
        if self.snapshot_due_at:
            self.snapshot_due_at, self._snapshot_at = None, now


def _order_of(book: Book, update: Update) -> Order | None:
    if found := book.find(update.client_id):
        return found[1]
    orders = (order for lot in book.lots() if lot.market.id == update.market_id for order in lot.orders())
    return next((order for order in orders if order.venue_id == update.venue_id), None)
