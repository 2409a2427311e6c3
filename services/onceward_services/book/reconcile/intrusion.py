"""Signs in a snapshot that something else trades an account that is marked `exclusive`."""

from collections.abc import Iterator

from onceward_schemas.correction import AccountSnapshot
from onceward_schemas.event import Intruded
from onceward_schemas.signal import Side
from onceward_services.book.model.state import Book


def counted_fills(book: Book, symbol: str) -> set[str]:
    return set(symbol_state.counted) if (symbol_state := book.symbols.get(symbol)) else set()


def intrusions(book: Book, symbol: str, snapshot: AccountSnapshot, counted_before: set[str]) -> Iterator[Intruded]:
    """Once the symbol has been squared. On spot, coins that lie in the account are no sign of trading."""
    if book.intrusion or (symbol_state := book.symbols.get(symbol)) is None:
        return
    if not snapshot.only_asked and any(symbol_state.foreign.of(side) > 0 for side in Side):
        yield Intruded(detail=f"{symbol} has a position that is not ours.")
    elif symbol in snapshot.symbols and symbol_state.foreign_orders:
        yield Intruded(detail=f"{symbol} has an open order that is not ours.")
    elif counted_fills(book, symbol) - counted_before:
        yield Intruded(detail=f"An order that is not ours has traded {symbol}.")
