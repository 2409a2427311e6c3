"""Which fills took from our lots when a position has shrunk. A lot's profit is worked out from them."""

from decimal import Decimal

from onceward_schemas.message import Millis
from onceward_schemas.signal import Side
from onceward_schemas.venue import Fill
from onceward_services.book.model.order import ZERO, Order
from onceward_services.book.model.state import Book


class Takings:
    """Of one side of a position. The foreign part is sold first, so ours is what each sale took below that."""

    def __init__(
        self, book: Book, symbol: str, side: Side, net_now: Decimal, foreign: list[Fill], fills: tuple[Fill, ...]
    ) -> None:
        """`foreign` are the fills on this side that are not ours, and `net_now` the position that they have left."""
        self._left: dict[str, Decimal] = {}
        in_order = sorted(foreign, key=lambda fill: fill.at)
        lowest = book.ours(symbol).of(side)
        held = net_now - sum(fill.quantity * side.sign for fill in in_order)
        opened_at = min((_first_filled_at(lot.entry, fills) for lot in book.lots(symbol, side) if lot.open), default=0)
        for fill in in_order:
            held += (added := fill.quantity * side.sign)
            if added < 0 and fill.at >= opened_at and (taken := min(-added, lowest - max(held, ZERO))) > 0:
                self._left[fill.id], lowest = taken, lowest - taken
        self._add_oversales(book, side, fills)

    def _add_oversales(self, book: Book, side: Side, fills: tuple[Fill, ...]) -> None:
        """What one lot's last exits sold beyond it. That lot may have ended since."""
        owners = (found[0] for fill in fills if (found := book.find(fill.client_id or "")))
        for lot in {lot.id: lot for lot in owners if lot.side is side}.values():
            beyond = lot.sold_too_much
            for fill in sorted(fills, key=lambda fill: fill.at)[::-1]:
                if fill.client_id in lot.exits and beyond > 0:
                    self._left[fill.id] = min(beyond, fill.traded)
                    beyond -= self._left[fill.id]

    def take(self, quantity: Decimal) -> dict[str, Decimal] | None:
        """For the next lot: how much of each fill, by its id. None if they do not add up to so much."""
        taken = {}
        for fill_id, left in self._left.items():
            if (size := min(left, quantity)) > 0:
                taken[fill_id], self._left[fill_id], quantity = size, left - size, quantity - size
        return None if quantity else taken


def _first_filled_at(entry: Order, fills: tuple[Fill, ...]) -> Millis:
    """The order's own time is that of its last change, which may be its cancel."""
    return min((fill.at for fill in fills if fill.venue_id == entry.venue_id), default=entry.filled_at)
