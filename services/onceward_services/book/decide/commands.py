"""What follows at once from a person's command."""

from collections.abc import Iterator

from onceward_schemas.control import Command
from onceward_schemas.event import Absent, Commanded, Ending, Event, Found, Received, Shrunk
from onceward_schemas.message import Millis
from onceward_schemas.parsing import digest
from onceward_schemas.result import Reason
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Signal
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import OrderReport
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import FUTURE_MS, Book

ADOPT_WITHIN_MS = 60_000
"""After that the position may no longer be the one that the person saw."""
NOT_ON_SIGNALS = -1
"""In place of a partition."""


def obey(book: Book, command: Command, offset: int, now: Millis, venue_ahead_ms: int = 0) -> Iterator[Event]:
    """`venue_ahead_ms` turns the command's time into the venue's."""
    spares_own_halt = command.verb == "resume" and command.account is None and book.own_halt is not None
    yield Commanded(command=command, offset=offset, spares_own_halt=spares_own_halt)
    if command.verb == "abandon":
        yield from [alert.model_copy(update={"firing": False}) for alert in book.alerts.values()]
    if command.verb == "flatten":
        for lot in book.lots():
            if lot.committed or lot.may_turn_up:
                yield Ending(lot=lot.id, reason=Reason.FLATTEN, detail=f"Flattened by {command.by}.")
    if command.adoption and not book.remembers(command.adoption.id):
        yield _received(book, command.adoption, offset)
    signal_state = book.signals.get(command.signal_id or "")
    if command.verb == "resolve" and signal_state and not signal_state.abandoned:
        for lot in (
            [signal_state.lot] if signal_state.lot else [lot for lot in book.lots() if lot.id in signal_state.acts_on]
        ):
            yield from _resolve(book, lot, command, command.at + venue_ahead_ms, now)


def _received(book: Book, adoption: Signal, offset: int) -> Received:
    """From here on an adoption waits, and is answered, like a signal."""
    routed = Routed(
        account=book.account,
        signal=adoption,
        symbol_key=symbol_key(adoption.symbol),
        digest=digest(adoption),
        appended_at=adoption.created_at,
        partition=NOT_ON_SIGNALS,
        offset=offset,
        adopts=True,
    )
    return Received(routed=routed, window_ms=0, expires_at=adoption.created_at + ADOPT_WITHIN_MS)


def _resolve(book: Book, lot: Lot, command: Command, given_at: Millis, now: Millis) -> Iterator[Event]:
    """A person's word is on the orders that they could see: none that can still execute, or was sent since."""
    seen = [order for order in lot.orders() if order.intent.deadline < min(now, given_at + FUTURE_MS)]
    if command.outcome == "gone" and not lot.committed and book.is_elsewhere:
        yield from (Absent(client_id=order.id, reason=Reason.RESOLVED) for order in seen if not order.settled)
        return
    if command.outcome == "gone":
        if lot.open:
            yield Shrunk(lot=lot.id, quantity=lot.open, price=command.price, detail=f"Resolved by {command.by}.")
        if (lot.unproven or not lot.entry.settled) and lot.entry in seen:
            yield Absent(client_id=lot.entry.id, reason=Reason.RESOLVED)
        return
    orders = seen if command.outcome == "not_placed" else lot.orders()
    doubted = [order for order in orders if lot.awaits_word_on(order)]
    if command.outcome == "not_placed":
        yield from (Absent(client_id=order.id, reason=Reason.RESOLVED) for order in doubted)
    elif doubted:
        order = doubted[0]
        filled = order.intent.quantity
        if command.filled is not None:
            filled = min(filled, lot.market.quantity_of(command.filled, command.price or lot.price))
        report = OrderReport(
            client_id=order.id,
            venue_id=order.venue_id or "",
            state="filled" if filled == order.intent.quantity else "ended",
            filled=filled,
            average_price=command.price,
        )
        yield Found(report=report, asked_at=now)
