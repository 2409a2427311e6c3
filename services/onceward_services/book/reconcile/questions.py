"""What the book cannot know without asking the venue. The reconciler finds all of its work here."""

from onceward_schemas.event import Leg
from onceward_schemas.message import Millis, ms
from onceward_schemas.policy import Policy
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.priority import RESTING_MS
from onceward_services.book.model.state import Book

FIRST_LOOK_MS = 1_000
ABSENT_LOOK_EVERY_MS = 30_000


def next_look(order: Order, asked_at: Millis, poll_every_ms: int) -> Millis | None:
    """When to look an order up, given when that was last done. None leaves it to the snapshots."""
    if order.state is State.HELD:
        return None
    if order.state is State.SENT:
        # After one second placement calls an entry or a close unknown, which starts the look-ups, though the request
        # may still be open. They wait a little for that, so that the sender hears `unknown` before the outcome.
        waits = 2 if order.leg in (Leg.ENTRY, Leg.CLOSE) else 1
        return _backing_off(order.sent_at + waits * FIRST_LOOK_MS, asked_at)
    if order.state is State.ABSENT:
        return max(asked_at, order.state_at) + ABSENT_LOOK_EVERY_MS if order.leg in (Leg.ENTRY, Leg.CLOSE) else None
    if order.state is State.UNKNOWN or order.state is State.TRIGGERED or (order.state is State.OPEN and order.in_doubt):
        return _backing_off(order.state_at, asked_at)
    if order.leg is Leg.ENTRY and not order.settled:
        return max(asked_at, order.state_at) + poll_every_ms
    if order.unpriced or order.state is State.ACKED or (order.cancels and not order.settled):
        # Placement reads these back itself, so this is for when it could not.
        return _backing_off(max(order.state_at, order.cancelled_at) + RESTING_MS, asked_at)
    return None


def resting_entries(book: Book) -> tuple[int, int]:
    """How many have no stop standing, and how many have. One that is held for its stop counts as having it."""
    resting = [lot for lot in book.lots() if lot.is_resting and not lot.entry.cancels]
    uncovered = sum(lot.rests_without_a_stop and lot.entry.state is not State.HELD for lot in resting)
    return uncovered, len(resting) - uncovered


def trailing_lots(book: Book) -> int:
    return sum(lot.terms.trail is not None and lot.open > 0 for lot in book.lots())


def _backing_off(start: Millis, asked_at: Millis) -> Millis:
    """Twice a second at first, and every five seconds in the end."""
    return start if asked_at < start else asked_at + min(5_000, max(500, (asked_at - start) // 4))


def doubts(book: Book, policy: Policy) -> dict[str, tuple[Millis, Millis]]:
    """The symbols that only fills and position can settle: since when, and when that may next become possible."""
    margin = ms(policy.absent_after_s)
    found: dict[str, tuple[Millis, Millis]] = {}
    for lot in book.lots():
        for order in lot.orders():
            if order.in_doubt and order.state is not State.SENT and book.symbols[lot.market.key].listed:
                decides_at = max(order.intent.deadline, order.missing_since or 0) + margin
                # The snapshot is costly. A doubtful stop needs it only to be written off.
                moves_position = order.leg in (Leg.ENTRY, Leg.CLOSE)
                since = max(order.sent_at + FIRST_LOOK_MS, order.state_at) + 500 if moves_position else decides_at
                found[lot.market.key] = min(found.get(lot.market.key, (since, decides_at)), (since, decides_at))
    for symbol, symbol_state in book.symbols.items():
        if symbol_state.doubted and (symbol_state.listed or not book.lots(symbol)):
            found[symbol] = (symbol_state.doubted_at, symbol_state.mismatch_since + margin)
    return found


def next_snapshot(since: Millis, decides_at: Millis, asked_at: Millis, policy: Policy) -> Millis:
    """For a symbol in doubt: at once, then less and less often, and on the dot when it can be decided."""
    if asked_at < since:
        return since
    later = asked_at + min(ms(policy.sweep_every_s), max(500, (asked_at - since) // 2))
    return min(later, decides_at + 50) if asked_at <= decides_at else later
