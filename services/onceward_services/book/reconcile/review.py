"""What follows from a snapshot. Only differences become events, and none of them ever adds exposure."""

from collections.abc import Iterator
from decimal import Decimal

from onceward_schemas.correction import AccountSnapshot, SymbolSnapshot
from onceward_schemas.event import (
    Absent,
    Event,
    Evidence,
    Found,
    Home,
    Leg,
    Listed,
    Margined,
    Measured,
    Missing,
    Restricted,
    Synced,
)
from onceward_schemas.message import Millis, ms
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.venue import OrderReport
from onceward_services.book.fold.evidence import is_altered, is_late_copy
from onceward_services.book.model.lot import FARTHEST_STOP, Lot, is_past_liquidation
from onceward_services.book.model.order import TRANSITIONS, ZERO, Order, State
from onceward_services.book.model.state import FLAT, Book
from onceward_services.book.model.weekend import has_weekends, shut_ms
from onceward_services.book.reconcile.intrusion import counted_fills, intrusions
from onceward_services.book.reconcile.positions import square

LIQUIDATION_DRIFT = Decimal("0.005")


def is_news(book: Book, evidence: Evidence) -> bool:
    """Whether evidence from the reconciler is worth a place in the journal."""
    found = book.find(_client_id(evidence))
    if not found:
        return False
    order = found[1]
    if isinstance(evidence, Found):
        report = evidence.report
        return (
            State(report.state) in TRANSITIONS[order.state]
            or report.filled > order.filled
            or (order.unpriced and report.average_price is not None)
            or order.missing_since is not None
            or is_altered(order, report, evidence.asked_at)
            or is_late_copy(order, report)
        )
    if isinstance(evidence, Missing):
        return order.state in (State.ACKED, State.OPEN) and order.missing_since is None
    return True


def is_stale(book: Book, symbol: str, snapshot: AccountSnapshot) -> bool:
    """We may have traded the symbol since the snapshot began, so its position says nothing about the book."""
    symbol_state = book.symbols.get(symbol)
    return snapshot.basis < max(book.resync_from, symbol_state.changed if symbol_state else 0)


def shows_a_change(book: Book, snapshot: AccountSnapshot) -> bool:
    """Whether a position, or an order that was standing, is not as the book has it."""
    for symbol in {*snapshot.symbols, *snapshot.positions}:
        if not is_stale(book, symbol, snapshot) and snapshot.positions.get(symbol, FLAT) != book.expected(symbol):
            return True
    for seen in snapshot.symbols.values():
        for evidence in _evidence_in(book, seen, snapshot.asked_at):
            found = book.find(_client_id(evidence))
            if found and found[1].standing and is_news(book, evidence):
                return True
    return False


def _client_id(evidence: Evidence) -> str:
    return evidence.report.client_id if hasattr(evidence, "report") else evidence.client_id


def review(book: Book, snapshot: AccountSnapshot, policy: Policy, home: Home | None = None) -> Iterator[Event]:
    """Each event must be applied before the next is drawn: positions are judged against the orders just found."""
    if snapshot.vetted and snapshot.vetted.objection != book.objection:
        yield snapshot.vetted
    symbols = dict.fromkeys([*snapshot.symbols, *snapshot.positions, *book.symbols])
    fresh = [symbol for symbol in symbols if not is_stale(book, symbol, snapshot)]
    moving = {symbol for symbol, seen in snapshot.symbols.items() if _filled_meanwhile(book, seen, snapshot.asked_at)}
    for seen in snapshot.symbols.values():
        yield from (evidence for evidence in _evidence_in(book, seen, snapshot.asked_at) if is_news(book, evidence))
    for symbol in fresh:
        yield from _measure(book, symbol, snapshot)
        looked = snapshot.symbols.get(symbol)
        if looked and symbol in book.symbols and looked.listed != book.symbols[symbol].listed:
            yield Listed(symbol=symbol, listed=looked.listed)
        if looked and not looked.listed and book.lots(symbol):
            yield from _written_off(book, symbol)
        elif symbol in moving or symbol in snapshot.unreadable_positions:
            continue
        elif looked or not (book.lots(symbol) or snapshot.only_asked):
            counted = counted_fills(book, symbol)
            yield from square(book, symbol, snapshot, policy)
            if policy.exclusive:
                yield from intrusions(book, symbol, snapshot, counted)
            yield from _absences(book, symbol, snapshot, policy)
            yield from _margin(book, symbol, snapshot)
    is_a_resync = snapshot.hedged is not None and snapshot.basis >= book.resync_from
    if is_a_resync and not book.synced and len(fresh) == len(symbols):
        yield from _end_outage(book, snapshot, policy, home)


def _measure(book: Book, symbol: str, snapshot: AccountSnapshot) -> Iterator[Event]:
    """A foreign position has no lot to bring its market along."""
    unit = snapshot.units.get(symbol)
    if unit and unit != book.units.get(symbol) and snapshot.positions[symbol] != book.ours(symbol):
        yield Measured(symbol=symbol, unit=unit)


def _filled_meanwhile(book: Book, seen: SymbolSnapshot, asked_at: Millis) -> bool:
    """An order of ours filled while the snapshot ran, so its position may have been read before that, or after."""
    recent = (report for report in seen.orders if report.at and report.at >= asked_at)
    return any((found := book.find(report.client_id)) and report.filled > found[1].filled for report in recent)


def _evidence_in(book: Book, seen: SymbolSnapshot, asked_at: Millis) -> Iterator[Evidence]:
    yield from (Found(report=report, asked_at=asked_at) for report in seen.orders)
    yield from (Missing(client_id=client_id, asked_at=asked_at) for client_id in seen.missing)
    # The fills of an order can show before the order does.
    for client_id in dict.fromkeys(fill.client_id for fill in seen.fills or () if fill.client_id):
        fills = [fill for fill in seen.fills or () if fill.client_id == client_id]
        filled = sum((abs(fill.quantity) for fill in fills), ZERO)
        if (found := book.find(client_id)) and filled > found[1].filled:
            report = OrderReport(
                client_id=client_id,
                venue_id=fills[0].venue_id,
                state="filled" if filled >= found[1].intent.quantity else "open",
                filled=filled,
                average_price=sum((abs(fill.quantity) * fill.price for fill in fills), ZERO) / filled,
                at=fills[0].at,
            )
            yield Found(report=report, asked_at=asked_at)


def _margin(book: Book, symbol: str, snapshot: AccountSnapshot) -> Iterator[Event]:
    """On cross margin the liquidation price moves with every other position, so only a change that matters counts."""
    lots = [lot for lot in book.lots(symbol) if lot.open]
    named = snapshot.liquidation_prices.get(symbol, {})
    near = {
        lot.side: price
        for lot in lots
        if (price := named.get(lot.side)) and (lot.price - price) * lot.side.sign < lot.price * FARTHEST_STOP
    }
    known = book.symbols[symbol].liquidation_prices if lots else {}
    if near.keys() != known.keys() or any(
        _matters(lot, known[lot.side], near[lot.side]) for lot in lots if lot.side in near
    ):
        yield Margined(symbol=symbol, liquidation_prices=near)


def _matters(lot: Lot, was: Decimal, price: Decimal) -> bool:
    stop = lot.stop_price()
    has_crossed = is_past_liquidation(stop, lot.side, was) != is_past_liquidation(stop, lot.side, price)
    return has_crossed or abs(price - was) > lot.price * LIQUIDATION_DRIFT


def _written_off(book: Book, symbol: str) -> Iterator[Event]:
    """Nothing can be asked about a delisted symbol. Once a person has settled a lot, its orders are let go."""
    for lot in book.lots(symbol):
        if not lot.committed:
            yield from (Absent(client_id=order.id) for order in list(lot.orders()) if not order.settled)


def _absences(book: Book, symbol: str, snapshot: AccountSnapshot, policy: Policy) -> Iterator[Event]:
    """The only way from `unknown` to `absent`, short of a person: missing for long enough, with no trace left."""
    seen = snapshot.symbols.get(symbol)
    for client_id in seen.missing if seen else ():
        if seen and (found := book.find(client_id)) and not found[1].settled:
            lot, order = found
            if waited_long_enough(order, snapshot.asked_at, policy) and _left_no_trace(book, lot, order, seen):
                yield Absent(client_id=client_id)


def waited_long_enough(order: Order, asked_at: Millis, policy: Policy) -> bool:
    """After its deadline the venue refuses the order. After the margin, one that it took in time would have shown."""
    return asked_at > max(order.intent.deadline, order.missing_since or 0) + ms(policy.absent_after_s)


def _left_no_trace(book: Book, lot: Lot, order: Order, seen: SymbolSnapshot) -> bool:
    """Neither a fill nor the position suggests that the missing order has traded."""
    if order.leg in (Leg.STOP, Leg.TARGET):
        return True  # Had it fired, the position would say so, and that is judged on its own.
    if not lot.terms.traits.enforces_deadline:
        return False
    if order.state not in (State.SENT, State.UNKNOWN):
        return False  # The venue has admitted to it once.
    if seen.fills is None or book.symbols[lot.market.key].doubted or (order is lot.entry and lot.presumed):
        return False
    return not any(fill.client_id is None and fill.at >= order.sent_at - 1_000 for fill in seen.fills)


def _end_outage(book: Book, snapshot: AccountSnapshot, policy: Policy, home: Home | None) -> Iterator[Event]:
    assert snapshot.hedged is not None
    if (outage := book.outage) and not book.restriction:
        length = snapshot.wanted_at - outage.since
        weekend_ms = shut_ms(outage.since, snapshot.wanted_at) if home and has_weekends(home) else 0
        excused_ms = max(outage.excused_ms, weekend_ms)  # Not their sum: a clean shutdown may span the weekend.
        if length - (0 if outage.surprising else excused_ms) > ms(policy.manage_only_after_s):
            detail = (
                f"The account is manage-only after an outage of {length / 1000:.0f} s: stops and closes, no entries."
            )
            yield Restricted(reason=Reason.MANAGE_ONLY, detail=detail)
    yield Synced(hedged=snapshot.hedged)
