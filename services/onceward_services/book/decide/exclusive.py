"""When an entry goes without a read of the position: on an account that nothing else trades."""

from onceward_services.book.decide.context import PlanContext
from onceward_services.book.model.state import FLAT, Book


def is_exclusive(context: PlanContext, book: Book) -> bool:
    """The config says so, and the venue has not shown otherwise."""
    return context.policy.exclusive and book.intrusion is None


def knows_the_position(context: PlanContext, book: Book, symbol: str) -> bool:
    """Whether the last snapshot and our own fills since can stand in for a read."""
    if not is_exclusive(context, book) or symbol in context.readings.unreadable_positions:
        return False
    if context.traits.spot:
        return symbol in book.symbols  # A snapshot leaves out the coins that we have never traded.
    return book.foreign(symbol) == FLAT
