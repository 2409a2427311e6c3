"""What a waiting signal waits for, as far as the book shows. The order is that of `book/decide/waiting.py`."""

from collections.abc import Iterator, Sequence

from onceward_schemas.signal import Action
from onceward_services.book.model.state import Book, SignalState
from onceward_services.book.status import RESTRICTIONS, AccountState, Condition, doubted_orders


def waits(book: Book, conditions: Sequence[Condition]) -> Iterator[tuple[SignalState, str]]:
    first_on: dict[str, str] = {}
    for each in book.active_signals():
        if each.waiting:
            yield each, next(_obstacles(book, each, conditions, first_on.get(each.symbol)))
            first_on.setdefault(each.symbol, each.id)


def _obstacles(book: Book, waiting: SignalState, conditions: Sequence[Condition], ahead: str | None) -> Iterator[str]:
    is_open = waiting.signal.action is Action.OPEN
    for each in conditions:
        if each.state is AccountState.NO_OWNER:
            yield "It waits for placement, which is not running."
        elif is_open and each.state not in RESTRICTIONS:
            yield f"It waits until the account can be read. {each.detail}"
    if ahead:
        yield f"It waits behind signal {ahead}, on the same symbol."
    if is_open:
        yield from _on_the_symbol(book, waiting)
    yield "It waits for the venue's rate budget, or for a reply that it depends on."


def _on_the_symbol(book: Book, waiting: SignalState) -> Iterator[str]:
    for lot in book.lots(waiting.symbol):
        for order in doubted_orders(lot):
            yield f"It waits for the outcome of the {order.leg} of signal {lot.id}, which is unknown."
        if lot.committed and lot.ending and not lot.is_dust:
            yield f"It waits for the lot of signal {lot.id} to be closed."
        if lot.withdrawn and lot.is_resting:
            yield f"It waits for the entry of signal {lot.id} to be cancelled."
    if (symbol_state := book.symbols.get(waiting.symbol)) and symbol_state.doubted:
        yield "It waits for the venue's position on this symbol to match the book."
