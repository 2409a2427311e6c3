"""Shares each payment of funding among the lots that were held at the time. The owner's share is left out."""

from collections.abc import Iterator
from decimal import Decimal

from onceward_schemas.booking import Funded, FundingRead
from onceward_schemas.correction import FundingStatement
from onceward_schemas.message import Millis
from onceward_schemas.signal import Side
from onceward_schemas.venue import Funding
from onceward_services.book.fold.money import FUNDING_OVERLAP_MS
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.profit import MONEY_PLACES, exits_of, opened_at, rounded
from onceward_services.book.model.state import Book

STAMP_ERROR_MS = 180_000
"""A venue stamps funding with the hour, and looks at the position a little before or after."""


def funding_from(book: Book) -> Millis:
    """Where the next read begins."""
    first_sent_at = min(book.lot(lot_id).entry.sent_at for lot_id in book.unfunded)
    return max(book.funding_read_at, first_sent_at) - FUNDING_OVERLAP_MS


def ended_lots(book: Book) -> tuple[str, ...]:
    """Of those that may have funding to come."""
    return tuple(lot_id for lot_id in book.unfunded if not book.lot(lot_id).committed)


def share_out(book: Book, statement: FundingStatement) -> list[Funded | FundingRead]:
    """A payment that finds no lot is not marked as counted: the fill behind it may not be known yet."""
    counted_from = book.funding_read_at - FUNDING_OVERLAP_MS  # Of older ones, the book no longer has the ids.
    fresh = {each.id: each for each in statement.payments if each.id not in book.funding_counted}
    lots = (
        [each.lot for each in book.signals.values() if each.lot and each.id not in statement.elsewhere] if fresh else []
    )
    shares = [share for each in fresh.values() if each.at >= counted_from for share in _shares(book, lots, each)]
    complete = tuple(set(statement.read.complete).intersection(ended_lots(book)))
    asked_at = max(statement.read.asked_at, book.funding_read_at)
    return [*shares, FundingRead(asked_at=asked_at, complete=tuple(sorted(complete)))]


def _shares(book: Book, all_lots: list[Lot], payment: Funding) -> Iterator[Funded]:
    """By size. Running totals are rounded, not each share, so that the shares add up."""
    lots = [lot for lot in all_lots if lot.market.key == payment.symbol and payment.side in (None, lot.side)]
    if any(lot.terms.traits.own_trade for lot in lots):
        sizes, foreign = {lot.id: Decimal(1) for lot in lots if lot.terms.first_stop_id == payment.trade}, ZERO
    else:
        sizes = {lot.id: _held_at(lot, payment.at) for lot in lots}
        foreign = sum((max(ZERO, book.foreign(payment.symbol).of(s)) for s in Side if payment.side in (None, s)), ZERO)
        if not (foreign or any(sizes.values())):
            sizes = {lot.id: lot.entered for lot in lots if _was_held_near(lot, payment.at)}
    whole, size_so_far, given = sum(sizes.values(), foreign), ZERO, ZERO
    for lot_id, size in sizes.items():
        if size > 0:
            size_so_far += size
            amount = rounded(payment.amount * size_so_far / whole, MONEY_PLACES) - given
            given += amount
            yield Funded(lot=lot_id, payment=payment.id, amount=amount, asset=payment.asset, at=payment.at)


def _held_at(lot: Lot, time: Millis) -> Decimal:
    if time < opened_at(lot):
        return ZERO
    return max(ZERO, lot.entered - sum(each.quantity for each in exits_of(lot) if each.at < time))


def _was_held_near(lot: Lot, time: Millis) -> bool:
    has_gone = not lot.open and all(each.at < time - STAMP_ERROR_MS for each in exits_of(lot))
    return opened_at(lot) <= time + STAMP_ERROR_MS and not has_gone
