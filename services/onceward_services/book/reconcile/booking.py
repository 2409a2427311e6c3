"""Matches the venue's fills with a lot's orders and reductions, and adds them up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from onceward_schemas.booking import Booked, Fee
from onceward_schemas.venue import Fill, Market
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, Order
from onceward_services.book.model.profit import rounded, to_book, unbooked_orders, unbooked_reductions
from onceward_services.book.model.state import Book, SignalState
from onceward_services.book.reconcile.takings import fills_of_order

Portions = list[tuple[Fill, Decimal]]
"""Each fill, with how much of it counts."""


def match(opener: SignalState, fills: Sequence[Fill]) -> Iterator[tuple[str, Portions]]:
    """For each order or reduction that awaits booking, and whose fills are all there. A list that lags has too few."""
    assert opener.lot is not None
    priced = {fill.id: fill for fill in fills if fill.fee is not None}
    for order in unbooked_orders(opener):
        if own := _fills_of(order, [*priced.values()]):
            second_copy = order.filled - to_book(opener.lot, order)
            yield order.id, _first(own, sum(fill.traded for fill in own) - second_copy)
    for number, taken in unbooked_reductions(opener.lot).items():
        portions = [each for name, quantity in taken.items() for each in _taken(name, quantity, priced)]
        if sum(size for _, size in portions) == sum(taken.values()):
            yield number, portions


def _taken(name: str, quantity: Decimal, fills: Mapping[str, Fill]) -> Portions:
    if name in fills:
        return [(fills[name], quantity)]
    of_the_order = [fill for fill in fills.values() if fills_of_order(fill.venue_id) == name]
    return _first(of_the_order, quantity, latest=True)


def _first(fills: list[Fill], quantity: Decimal, *, latest: bool = False) -> Portions:
    """So much of them, from the earliest or from the latest."""
    portions = []
    for fill in sorted(fills, key=lambda fill: fill.at, reverse=latest):
        if (size := min(fill.traded, quantity)) > 0:
            portions.append((fill, size))
            quantity -= size
    return portions


def _fills_of(order: Order, fills: list[Fill]) -> list[Fill] | None:
    """By the venue's id of it. One order can also be several there, which share our id: a large stop, for one."""
    by_id = [fill for fill in fills if fill.venue_id == order.venue_id]
    by_name = [fill for fill in fills if fill.venue_id == order.venue_id or fill.client_id == order.id]
    return next((own for own in (by_id, by_name) if sum(fill.traded for fill in own) >= order.filled), None)


def assets_to_price(market: Market, settle: str, portions: Portions) -> set[str]:
    """Those that fees were paid in, and that the fills themselves give no price for."""
    return {fill.fee_asset for fill, _ in portions if fill.fee and fill.fee_asset} - {settle, _base(market)}


def booking(lot: Lot, of: str, portions: Portions, settle: str, rates: Mapping[str, Decimal]) -> Booked:
    """`rates` has the worth in `settle` of each of `assets_to_price` that has a market."""
    market, quantity = lot.market, sum((size for _, size in portions), ZERO)
    price = sum((size * fill.price for fill, size in portions), ZERO) / quantity
    credits = [fill.realised * size / fill.traded for fill, size in portions if fill.realised is not None]
    return Booked(
        lot=lot.id,
        of=of,
        quantity=quantity,
        average_price=rounded(price),
        worth=rounded(sum((market.worth_of(size, fill.price) for fill, size in portions), ZERO)),
        realised=sum(credits, ZERO) if len(credits) == len(portions) else None,
        fees=_fees(market, portions, settle, rates),
        settle=settle,
        quote_rate=portions[-1][0].quote_rate or (1 / price if market.inverse else Decimal(1)),
        first_at=min(fill.at for fill, _ in portions),
        at=max(fill.at for fill, _ in portions),
    )


def _fees(market: Market, portions: Portions, settle: str, rates: Mapping[str, Decimal]) -> tuple[Fee, ...]:
    amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
    worths: defaultdict[str, Decimal] = defaultdict(Decimal)
    for fill, size in portions:
        if fill.fee:
            asset, amount = fill.fee_asset or settle, fill.fee * size / fill.traded
            amounts[asset] += amount
            if rate := {**rates, _base(market): fill.price, settle: Decimal(1)}.get(asset):
                worths[asset] += amount * rate
    return tuple(Fee(asset=asset, amount=amount, worth=worths.get(asset)) for asset, amount in amounts.items())


def _base(market: Market) -> str:
    return market.symbol.partition("/")[0]


def adds_to(book: Book, booked: Booked) -> bool:
    """Whether it is worth a place in the journal. It may have been read twice, or for a lot that is forgotten."""
    opener = book.signals.get(booked.lot)
    if opener is None or opener.lot is None:
        return False
    known = opener.lot.bookings.get(booked.of)
    return known is None or booked.quantity > known.quantity
