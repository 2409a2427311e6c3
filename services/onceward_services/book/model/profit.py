"""What a lot has made, from the fills that have been booked. What is not known is None, and never estimated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import NamedTuple

from onceward_schemas.booking import Booked
from onceward_schemas.event import Leg
from onceward_schemas.message import Millis
from onceward_schemas.result import OtherFee
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, Order
from onceward_services.book.model.state import STEP_MS, SignalState

MONEY_PLACES = 8
"""As the venues keep it."""
PRICE_PLACES = 12
ROUNDED_BELOW = 10**15
"""A higher figure has no room for twelve decimals."""


class Exit(NamedTuple):
    """Part of a lot that has gone: through an order of its own, or through somebody else's."""

    quantity: Decimal
    """Of the lot. An order that raced another can have sold more."""
    price: Decimal | None
    at: Millis
    booked: Booked | None
    signal_id: str | None = None


class Profit(NamedTuple):
    exit_price: Decimal | None = None
    fees: Decimal | None = None
    pnl: Decimal | None = None
    settle: str | None = None
    other_fees: tuple[OtherFee, ...] = ()


class _Share(NamedTuple):
    """So much of a booking's quantity."""

    booked: Booked
    quantity: Decimal

    def of(self, amount: Decimal) -> Decimal:
        return amount * self.quantity / self.booked.quantity


def unbooked_orders(opener: SignalState) -> list[Order]:
    if (lot := opener.lot) is None:
        return []
    orders = lot.exits.values() if opener.routed.adopts else lot.orders()  # An adoption's entry was never traded.
    return [order for order in orders if to_book(lot, order) > (b.quantity if (b := lot.bookings.get(order.id)) else 0)]


def to_book(lot: Lot, order: Order) -> Decimal:
    """An order that was sent twice can fill twice. What its second copy sold beyond the lot is not the lot's."""
    if not order.resent:
        return order.filled
    return min(order.filled, max(order.intent.quantity, order.filled - lot.sold_too_much))


def unbooked_reductions(lot: Lot) -> dict[str, dict[str, Decimal]]:
    """The fills of each, by its number."""
    numbered = ((str(number), event.fills) for number, (_, event) in enumerate(lot.shrunk))
    return {number: fills for number, fills in numbered if fills and number not in lot.bookings}


def awaits_booking(opener: SignalState) -> bool:
    return opener.lot is not None and bool(unbooked_orders(opener) or unbooked_reductions(opener.lot))


def awaits_funding(opener: SignalState) -> bool:
    lot = opener.lot
    return lot is not None and lot.entered > 0 and not (lot.is_funded or lot.terms.traits.spot)


def opened_at(lot: Lot) -> Millis:
    booked = lot.bookings.get(lot.entry.id)
    return booked.first_at if booked else lot.entry.filled_at or lot.entry.sent_at


def exits_of(lot: Lot) -> list[Exit]:
    """Oldest first. What its orders sold beyond the lot was somebody else's, and comes off the latest of them."""
    exits = []
    for number, (at, event) in enumerate(lot.shrunk):
        booked = lot.bookings.get(str(number))
        exits.append(
            Exit(event.quantity, booked.average_price if booked else None, booked.at if booked else at, booked)
        )
    left = lot.entered - sum(each.quantity for each in exits)
    for order in _filled_in_order(lot):
        if (quantity := min(order.filled, left)) > 0:
            booked, left = _booking_of(lot, order), left - quantity
            price, at = (booked.average_price, booked.at) if booked else (order.average_price, order.filled_at)
            exits.append(Exit(quantity, price, at, booked, order.intent.signal_id))
    return sorted(exits, key=lambda each: each.at)


def _filled_in_order(lot: Lot) -> list[Order]:
    """By the venue's own numbering where it has one, since its clock can step. A report can be later than its fill.

    A stop that fires gets the number of the order that it sends. On spot and on a generic venue it may keep its own.
    """

    def place(order: Order) -> tuple[Millis, int, str]:
        booked, number = _booking_of(lot, order), order.venue_id or ""
        at = booked.at if booked else order.filled_at
        if at > order.state_at + STEP_MS:  # The clock has stepped back since, and our own stamps with it.
            at = order.sent_at if order.leg is Leg.CLOSE else order.state_at
        return 0 if are_numbered else at, len(number), number

    orders = [order for order in lot.exits.values() if order.filled]
    keeps_numbers = lot.terms.traits.spot or lot.terms.traits.infers
    are_numbered = not keeps_numbers and all((order.venue_id or "").isdecimal() for order in orders)
    return sorted(orders, key=place)


def _booking_of(lot: Lot, order: Order) -> Booked | None:
    booked = lot.bookings.get(order.id)
    return booked if booked and to_book(lot, order) <= booked.quantity <= order.filled else None


def profit_of_lot(opener: SignalState) -> Profit:
    """With the whole of its entry's fees. Until part of it has gone, it has fees and no profit."""
    assert opener.lot is not None
    return _profit([(opener, exits_of(opener.lot))], shares_entry_fees=False)


def profit_of_close(signal_id: str, openers: Iterable[SignalState]) -> Profit:
    """Of what this signal has closed, with that part of the entries' fees."""
    sold = ((each, [e for e in exits_of(each.lot) if e.signal_id == signal_id]) for each in openers if each.lot)
    parts = [(opener, exits) for opener, exits in sold if exits]
    return _profit(parts, shares_entry_fees=True) if parts else Profit()


def _profit(parts: list[tuple[SignalState, list[Exit]]], *, shares_entry_fees: bool) -> Profit:
    exits = [each for _, of_one in parts for each in of_one]
    known = Profit(_average_price(exits), settle=_settle(parts[0][0]))
    gross, shares = ZERO, [_Share(each.booked, each.quantity) for each in exits if each.booked]
    if len(shares) < len(exits):
        return known
    for opener, of_one in parts:
        lot = opener.lot
        assert lot is not None
        sold, entry = sum((each.quantity for each in of_one), ZERO), _booking_of(lot, lot.entry)
        if lot.unproven or not (entry or opener.routed.adopts) or (gain := _gain(lot, entry, of_one)) is None:
            return known
        gross += gain
        if entry:
            shares.append(_Share(entry, entry.quantity * sold / lot.entered if shares_entry_fees else entry.quantity))
    fees, other_fees = _fees(shares)
    pnl = rounded(gross - fees, MONEY_PLACES) if exits and fees is not None else None
    return known._replace(fees=None if fees is None else rounded(fees, MONEY_PLACES), pnl=pnl, other_fees=other_fees)


def _gain(lot: Lot, entry: Booked | None, exits: list[Exit]) -> Decimal | None:
    """Before fees."""
    shares = [_Share(each.booked, each.quantity) for each in exits if each.booked]
    if lot.terms.traits.own_trade:  # The venue has turned it into the account's currency, at its own rate.
        credits = [share.of(share.booked.realised) for share in shares if share.booked.realised is not None]
        return sum(credits, ZERO) if len(credits) == len(shares) else None
    sold = sum((each.quantity for each in exits), ZERO)
    cost = _Share(entry, sold).of(entry.worth) if entry else lot.market.worth_of(sold, lot.price)
    return lot.market.gain(lot.side, cost, sum((share.of(share.booked.worth) for share in shares), ZERO))


def _fees(shares: list[_Share]) -> tuple[Decimal | None, tuple[OtherFee, ...]]:
    """Their total, unless one has no price, and those that were paid in another asset."""
    amounts: defaultdict[str, Decimal] = defaultdict(Decimal)
    worths: dict[str, Decimal | None] = {}
    for share in shares:
        for fee in share.booked.fees:
            amounts[fee.asset] += share.of(fee.amount)
            so_far = worths.get(fee.asset, ZERO)
            worths[fee.asset] = None if so_far is None or fee.worth is None else so_far + share.of(fee.worth)
    others = tuple(
        OtherFee(
            asset=asset, amount=rounded(amount), rate=rounded(worth / amount) if (worth := worths[asset]) else None
        )
        for asset, amount in amounts.items()
        if amount and asset != shares[0].booked.settle
    )
    return None if None in worths.values() else sum(filter(None, worths.values()), ZERO), others


def _average_price(exits: list[Exit]) -> Decimal | None:
    costs = [each.quantity * each.price for each in exits if each.price]
    if not exits or len(costs) < len(exits):
        return None
    return rounded(sum(costs, ZERO) / sum(each.quantity for each in exits))


def _settle(opener: SignalState) -> str | None:
    """A forex account's own currency is known only from a booking."""
    lot = opener.lot
    assert lot is not None
    usual = None if lot.terms.traits.own_trade else lot.market.settle or lot.market.quote
    return next((booked.settle for booked in lot.bookings.values()), usual)


def fees_since(lot: Lot, since: Millis) -> Iterator[Decimal]:
    """Those that are booked and have a price, in the quote currency."""
    for booked in lot.bookings.values():
        if booked.at >= since:
            yield from (fee.worth / booked.quote_rate for fee in booked.fees if fee.worth)


def rounded(figure: Decimal, places: int = PRICE_PLACES) -> Decimal:
    """Adding zero leaves no negative zero."""
    return round(figure, places) + 0 if abs(figure) < ROUNDED_BELOW else figure
