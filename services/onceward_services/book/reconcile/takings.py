"""Which fills took from our lots when a position has shrunk. A lot's profit is worked out from them."""

from decimal import Decimal

from onceward_schemas.message import Millis
from onceward_schemas.signal import Side
from onceward_schemas.venue import Fill
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, Order
from onceward_services.book.model.state import Book


class Takings:
    """Of one side of a position. The foreign part is sold first, so ours is what each sale took below that."""

    def __init__(
        self, book: Book, symbol: str, side: Side, net_now: Decimal, foreign: list[Fill], fills: tuple[Fill, ...]
    ) -> None:
        """`foreign` are the fills on this side that are not ours, and `net_now` the position that they have left."""
        self._left: dict[str, Decimal] = {}
        oversales = _oversales(book, side, fills)
        flow = sorted(
            [*oversales, *((fill, fill.quantity * side.sign) for fill in foreign)], key=lambda each: each[0].at
        )
        lowest = book.ours(symbol).of(side)
        held = net_now - sum(added for _, added in flow)
        opened_at = _opened_at(book, symbol, side, fills)
        for fill, added in flow:
            held += added
            if added < 0 and fill.at >= opened_at and (taken := min(-added, lowest - max(held, ZERO))) > 0:
                self._left[fill.id], lowest = taken, lowest - taken
        for fill, added in oversales:  # Where the sum above does not hold, as on a figure that was taken as read.
            self._left.setdefault(fill.id, -added)
        self._left |= _unlisted_oversales(book, symbol, side, fills)

    def take(self, quantity: Decimal) -> dict[str, Decimal] | None:
        """For the next lot: how much of each fill, by its id. None if they do not add up to so much."""
        taken = {}
        for fill_id, left in self._left.items():
            if (size := min(left, quantity)) > 0:
                taken[fill_id], self._left[fill_id], quantity = size, left - size, quantity - size
        return None if quantity else taken


def fills_of_order(venue_id: str | None) -> str:
    """What stands for an order's fills while their own ids are not known."""
    return f"order {venue_id}"


def _unlisted_oversales(book: Book, symbol: str, side: Side, fills: tuple[Fill, ...]) -> dict[str, Decimal]:
    """Those that an order's report has shown, and that the list of fills still lags behind."""
    found, listed = {}, {fill.venue_id for fill in fills}
    for signal in book.signals.values():
        if (lot := signal.lot) and lot.sold_too_much and (lot.market.key, lot.side) == (symbol, side):
            sales = [order for order in lot.exits.values() if order.filled]
            last = max(sales, key=lambda order: order.filled_at, default=None)
            if last and last.venue_id not in listed and last.filled_at >= book.symbols[symbol].fills_from:
                found[fills_of_order(last.venue_id)] = min(lot.sold_too_much, last.filled)
    return found


def _lots_among(book: Book, side: Side, fills: tuple[Fill, ...]) -> list[Lot]:
    """Those that have ended since too."""
    owners = (found[0] for fill in fills if (found := book.find(fill.client_id or "")))
    return [*{lot.id: lot for lot in owners if lot.side is side}.values()]


def _oversales(book: Book, side: Side, fills: tuple[Fill, ...]) -> list[tuple[Fill, Decimal]]:
    """The last exits of each lot that has sold more than it held, with what each added beyond that: less than zero."""
    found = []
    for lot in _lots_among(book, side, fills):
        beyond = lot.sold_too_much
        for fill in sorted(fills, key=lambda fill: fill.at)[::-1]:
            if fill.client_id in lot.exits and (size := min(beyond, fill.traded)) > 0:
                found.append((fill, -size))
                beyond -= size
    return found


def _opened_at(book: Book, symbol: str, side: Side, fills: tuple[Fill, ...]) -> Millis:
    """Since when we have held some without a break. A lot that its own close sold whole passes its loss to the next."""
    opened_at = min((_first_filled_at(lot.entry, fills) for lot in book.lots(symbol, side) if lot.open), default=0)
    for lot in reversed(_lots_among(book, side, fills)):
        if any(fill.client_id in lot.exits and fill.at >= opened_at for fill in fills):
            opened_at = min(opened_at, _first_filled_at(lot.entry, fills))
    return opened_at


def _first_filled_at(entry: Order, fills: tuple[Fill, ...]) -> Millis:
    """The order's own time is that of its last change, which may be its cancel."""
    return min((fill.at for fill in fills if fill.venue_id == entry.venue_id), default=entry.filled_at)
