"""Whether a `resolve` has anything to settle. Placement takes a person's word, so a slip must be caught here."""

from collections.abc import Iterable

from onceward_infra.errors import Refusal
from onceward_schemas.control import Command
from onceward_schemas.message import plain
from onceward_schemas.redaction import MARK, redact
from onceward_schemas.units import coins
from onceward_schemas.values import shown
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import Order
from onceward_services.book.model.reach import lots_of
from onceward_services.book.model.state import Book
from onceward_services.book.status import doubted_orders


def check_resolve(books: Iterable[Book], command: Command) -> str:
    """Returns the one account that it is for."""
    signal_id = command.signal_id or ""
    knowing = [book for book in books if book.remembers(signal_id)]
    if not knowing:
        # What is no signal's id may be a secret, pasted by mistake.
        signal = "a signal with that id" if MARK in redact(signal_id) else f"signal {shown(signal_id)}"
        raise Refusal(f"There is nothing to settle: no such account remembers {signal}.")
    signal = f"signal {signal_id!r}"
    unsettled = [(book, lots) for book in knowing if (lots := _unsettled(book, command))]
    if not unsettled:
        lacking = "open lot" if command.outcome == "gone" else "unknown order"
        raise Refusal(f"There is nothing to settle: {signal} has no {lacking}. See `onceward explain`.")
    if len(unsettled) > 1:
        raise Refusal(f"{len(unsettled)} accounts have {signal} to settle. Name one with --account.")
    [(book, lots)] = unsettled
    if len(lots) > 1:
        raise Refusal(f"It closes several lots. Settle each by its own id: {', '.join(lot.id for lot in lots)}.")
    [lot] = lots
    if command.outcome == "filled":
        _check_fill(lot, doubted_orders(lot)[0], command)
        return book.account
    for order in doubted_orders(lot):
        _check_deadline(order, command)
    if command.outcome == "gone":
        _check_gone(book, lot)
    return book.account


def _unsettled(book: Book, command: Command) -> list[Lot]:
    signal_state = book.signals.get(command.signal_id or "")
    if signal_state is None:
        return []
    lots = [signal_state.lot] if signal_state.lot else lots_of(book, signal_state)
    if command.outcome == "gone":
        return [lot for lot in lots if lot.open or _is_out_of_reach(book, lot)]
    return [lot for lot in lots if doubted_orders(lot)]


def _is_out_of_reach(book: Book, lot: Lot) -> bool:
    """So that not even a resting entry can be cancelled, nor a stop that has nothing left to protect."""
    if book.is_elsewhere:
        return bool(lot.committed or lot.conditionals())
    return lot.committed > 0 and not book.symbols[lot.market.key].listed


def _check_deadline(order: Order, command: Command) -> None:
    if (left_ms := order.intent.deadline - command.at) >= 0:
        raise Refusal(
            f"The venue may still take the {order.leg} {order.id}: its deadline is {left_ms / 1000:.1f} s away. "
            "Wait until then, and look at the venue again."
        )


def _check_fill(lot: Lot, order: Order, command: Command) -> None:
    if command.price is None:
        raise Refusal("--filled needs --price, the average price that the venue shows.")
    # A stop that is a distance is measured from this price.
    if order is lot.entry and abs(command.price - lot.price) > lot.price / 2:
        raise Refusal(f"The price {plain(command.price)} is over 50% from {plain(lot.price)}, where it was sent.")
    least, most = (lot.market.base_of(size, command.price) for size in (order.filled, order.intent.quantity))
    if command.filled is not None and not least <= command.filled <= most:
        sent, known, said = (coins(amount, lot.market.symbol) for amount in (most, least, command.filled))
        raise Refusal(
            f"The {order.leg} was for {sent}, of which {known} is known to have filled. It cannot have filled {said}."
        )


def _check_gone(book: Book, lot: Lot) -> None:
    """Writing a lot off cancels its stop."""
    symbol_state = book.symbols[lot.market.key]
    if book.synced and symbol_state.listed and not symbol_state.doubted and not lot.is_dust:
        raise Refusal(
            f"The venue still showed the lot of signal {lot.id!r} when it was last read, and writing it off would "
            "cancel its stop. Send a close, or wait for the next sweep if you have closed it by hand."
        )
