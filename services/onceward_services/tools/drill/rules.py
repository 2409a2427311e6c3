"""The promises, each as a search for breaches on one account."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from itertools import combinations

from onceward_schemas.result import Reason, Result, Status
from onceward_schemas.signal import Action, Side, Signal
from onceward_services.paper.ledger import AccountLedger
from onceward_services.paper.records import Fill, Order, PositionSide
from onceward_services.tools.drill.bare import TRAVEL_S, bare_times
from onceward_services.tools.drill.evidence import Case, SignalHistory, are_apart
from onceward_services.tools.drill.faults import LONGEST_LAG
from onceward_services.tools.drill.load import MARKETS
from onceward_services.tools.drill.money import TradedLot, wrong_figures
from onceward_services.tools.drill.plan import OWN_COINS
from onceward_services.tools.drill.shares import change_of, owners_orders

NO_ORDER = (Status.INVALID, Status.DUPLICATE, Status.EXPIRED, Status.DENIED, Status.REJECTED, Status.NOT_PLACED)
PASSING = (Status.UNKNOWN, Status.RESTING, Status.FILLED)
"""Every limit entry of a drill expires, so none may be left resting."""
PRICE_TOLERANCE = Decimal("1e-6")

Held = tuple[str, Side]


def doubled_entries(case: Case) -> Iterator[str]:
    for story in case.opens:
        if len(entries := case.entries_of(story)) > 1:
            yield f"{story.signal.id} has {len(entries)} entries"
    for order in case.stray_entries:
        yield f"no signal accounts for the entry {order.client_id}"


def doubled_closes(case: Case) -> Iterator[str]:
    for client_id, times in Counter(order.client_id for order in case.ours.closes()).items():
        if times > 1:
            yield f"the close {client_id} was placed {times} times"
    for story in case.stories:
        signal, sold = story.signal, story.last.filled if story.last else 0
        if signal.action is Action.CLOSE and sold and sold > (most := _most_held(case, story)) * signal.percent / 100:
            yield f"{signal.id} closed {sold}, which is over {signal.percent}% of {most}"
        if (
            signal.action is Action.CLOSE
            and signal.amount
            and sold > signal.amount + MARKETS[signal.symbol].min_quantity
        ):
            yield f"{signal.id} closed {sold}, which is over its amount of {signal.amount}"
    for fill in case.ours.fills if case.is_spot else ():
        if fill.side == "sell" and fill.position.quantity < 0:
            yield f"{fill.client_id} sold {fill.symbol} that no signal had bought"


def sold_the_owners(case: Case) -> Iterator[str]:
    """By an exit that sold more than we held, or by an entry that netted against the owner's position."""
    owners = {order.id for order in owners_orders(case.ledger)}
    theirs: defaultdict[tuple[str, PositionSide], Decimal] = defaultdict(Decimal)
    for fill in case.ledger.fills:
        key, change = (fill.symbol, fill.position.position_side), change_of(fill)
        if fill.order_id in owners:
            theirs[key] += change
        elif theirs[key] * change < 0:
            missing = (theirs[key] - fill.position.quantity) * (1 if theirs[key] > 0 else -1)
            if missing > 0:
                yield f"{fill.client_id} took {min(missing, abs(change))} {fill.symbol} of the owner's"


def cancelled_the_owners(case: Case) -> Iterator[str]:
    for order in owners_orders(case.ledger):
        if order.status == "cancelled":
            yield f"the owner's {order.kind} order {order.client_id} was cancelled"


def could_sell_the_owners(case: Case) -> Iterator[str]:
    """On perpetuals the fill of a target leaves the stop standing, and the other way round."""
    if case.ledger.kind in ("spot", "oanda"):
        return
    ours, whole = _positions(case.ours), _positions(case.ledger)
    for held in sorted({_held_by(target) for target in case.ours.open_targets()}):
        if whole[held] > ours[held]:
            yield f"a target rests beside the owner's {held[1]} of {whole[held] - ours[held]} {held[0]}"


def traded_twins(case: Case) -> Iterator[str]:
    traded = [story for story in case.opens if case.filled(story) and not story.signal.allow_repeat]
    for first, second in combinations(traded, 2):
        if _are_twins(case, first, second) and not any(_frees(story, first, second) for story in case.stories):
            yield f"{second.signal.id} traded {second.appended_ms - first.appended_ms} ms after {first.signal.id}"


def unanswered(case: Case) -> Iterator[str]:
    for story in case.stories:
        if (last := story.last) is None:
            yield f"{story.signal.id} has no result"
        elif last.status is Status.RESTING and not story.is_open:
            continue  # A move of an entry that rested then.
        elif last.status in PASSING and last.reason is not Reason.DUST:
            yield f"{story.signal.id} is still {last.status}"


def false_results(case: Case) -> Iterator[str]:
    """What was untrue when it was published, and stays so."""
    for story in case.stories:
        lies = (lie for result in story.results for lie in _lies(case, story, result))
        if lie := next(lies, None):
            yield f"{story.signal.id} {lie}"


def stale_results(case: Case) -> Iterator[str]:
    """Where the last results differ from what the venue holds now."""
    lots: defaultdict[Held, Decimal] = defaultdict(Decimal)
    stops = Counter((_held_by(stop), stop.quantity, stop.trigger_price) for stop in case.ours.open_stops())
    for story in case.opens:
        if (last := story.last) is None or story.signal.side is None:
            continue
        held, entries = (story.signal.symbol, story.signal.side), case.entries_of(story)
        lots[held] += (last.remaining or 0) + ((last.dust or 0) if case.is_spot else 0)
        if last.filled != case.filled(story):
            yield f"{story.signal.id} reports a fill of {last.filled}; the venue filled {case.filled(story)}"
        elif last.filled and abs((last.average_price or 0) / entries[0].average_price - 1) > PRICE_TOLERANCE:
            yield f"{story.signal.id} reports a price of {last.average_price}, not {entries[0].average_price}"
        if last.status is Status.PROTECTED:
            stops[stop := (held, _sellable(case, story.signal.symbol, last), last.stop_price)] -= 1
            if stops[stop] < 0:
                yield f"{story.signal.id} is protected, with no stop for {last.remaining} at {last.stop_price}"
    positions = _positions(case.ours)
    for symbol, side in sorted(lots.keys() | positions.keys()):
        if (ours := lots[symbol, side]) != (theirs := positions[symbol, side]):
            yield f"results leave a {side} of {ours} {symbol}; the venue holds {theirs}"


def overdue_stops(case: Case) -> Iterator[str]:
    for lot, span, _, _, answerable_s in bare_times(case):
        if answerable_s > case.policy.protect_within_s + TRAVEL_S:
            since = datetime.fromtimestamp(span.start_ms / 1000, UTC).isoformat(timespec="milliseconds")
            name = f"{lot} on {span.symbol}" if lot else span.symbol
            yield f"{name} was bare for {span.seconds:.1f} s from {since}, {answerable_s:.1f} s with no excuse"


def leftover_orders(case: Case) -> Iterator[str]:
    exits: defaultdict[tuple[str, Held], Decimal] = defaultdict(Decimal)
    for order in case.ours.open_orders():
        if order.reduces:
            exits["stops" if order.kind == "stop" else "targets", _held_by(order)] += order.remaining
        else:
            yield f"the entry {order.client_id} is still open"
    positions = _positions(case.ours)
    for (kind, (symbol, side)), quantity in exits.items():
        if quantity > positions[symbol, side]:
            yield f"{kind} for {quantity} stand on a {side} of {positions[symbol, side]} {symbol}"


def _lies(case: Case, story: SignalHistory, result: Result) -> Iterator[str]:
    if any(other.version == result.version and other != result for other in story.results):
        yield f"has two results of version {result.version}"
    stops = [o for o in case.ours.conditionals if o.kind == "stop" and o.trigger_price == result.stop_price]
    stops = [stop for stop in stops if stop.symbol == story.signal.symbol]
    if result.status is Status.PROTECTED and not stops:
        yield f"was protected at {result.stop_price}, where the venue never had a stop"
    if story.signal.action is Action.CLOSE:
        sold = sum(order.filled for order in case.ours.closes(story.signal.symbol))
        if result.filled > sold:
            yield f"closed {result.filled}; all closes of the symbol come to {sold}"
    if not story.is_open:
        return
    if result.status in NO_ORDER and not all(_was_refused(case, order) for order in case.entries_of(story)):
        yield f"was {result.status}, and the venue has its order"
    if result.filled > case.filled(story):
        yield f"reported a fill of {result.filled}; the venue filled {case.filled(story)}"
    if result.reason is Reason.STOP_LOSS and stops and not any(stop.status == "triggered" for stop in stops):
        yield f"was stopped out at {result.stop_price}, where no stop triggered"
    if result.status is Status.DUPLICATE and not any(_are_twins(case, story, other) for other in case.opens):
        yield "was a duplicate of nothing"
    assert story.signal.side
    if result.reason is Reason.FOREIGN_POSITION and not case.owner_opened(story.signal.symbol, -story.signal.side.sign):
        yield "was denied for a position that the owner never had"
    later = (other.signal for other in case.stories if _is_later(other, story))
    if result.reason is Reason.SUPERSEDED and not any(_ends(signal, story.signal) for signal in later):
        yield "was superseded by nothing"
    opposed = (other.signal for other in case.opens if other.signal.side is not story.signal.side)
    if result.reason is Reason.OTHER_STRATEGY and not any(are_apart(signal, story.signal) for signal in opposed):
        yield "was denied for the lot of no other strategy"
    ender = re.match(r"(?:Closed|Reversed|Cancelled) by signal (\w+)", result.detail or "")
    if ender and any(are_apart(each.signal, story.signal) for each in case.stories if each.signal.id == ender[1]):
        yield f"was ended by {ender[1]}, which is another strategy's"


def _is_later(one: SignalHistory, other: SignalHistory) -> bool:
    """Within a stamp in whole seconds, arrival decides."""
    stamps = one.signal.created_at, other.signal.created_at
    if stamps[0] // 1000 == stamps[1] // 1000 and not all(stamp % 1000 for stamp in stamps):
        return one.appended_ms > other.appended_ms or stamps[0] > stamps[1]
    return stamps[0] > stamps[1]


def _sellable(case: Case, symbol: str, result: Result) -> Decimal:
    """On spot the fee leaves a part of the lot that is below the step."""
    remaining = result.remaining or Decimal(0)
    return remaining - remaining % MARKETS[symbol].step if case.is_spot else remaining


def _was_refused(case: Case, entry: Order) -> bool:
    """OANDA refuses an order by creating it and cancelling it, with a reason."""
    return case.ours.kind == "oanda" and bool(entry.end_reason) and not entry.filled


def _most_held(case: Case, close: SignalHistory) -> Decimal:
    """The position when the close was sent, or as a lagging read showed it, and what entries added until its result."""
    signal, held, added = close.signal, Decimal(0), Decimal(0)
    assert signal.side and close.last
    until_ms = (close.last.at.timestamp() + case.policy.absent_after_s) * 1000  # a result's clock may be skewed
    seen_ms = close.appended_ms - LONGEST_LAG * case.policy.absent_after_s * 1000
    entries = {order.id for order in case.ours.entries() if order.direction == signal.side.sign}
    for fill in case.ours.fills:
        if fill.symbol == signal.symbol and fill.position.position_side in ("both", signal.side):
            if fill.time_ms < close.appended_ms:
                held = max(held * (fill.time_ms >= seen_ms), fill.position.quantity * signal.side.sign, Decimal(0))
            elif fill.order_id in entries and fill.time_ms <= until_ms:
                added += fill.quantity
    return held + added


def _are_twins(case: Case, one: SignalHistory, other: SignalHistory) -> bool:
    alike = (one.signal.symbol, one.signal.side) == (other.signal.symbol, other.signal.side)
    alike = alike and not are_apart(one.signal, other.signal)
    return one is not other and alike and abs(one.appended_ms - other.appended_ms) < case.policy.dedup_window_s * 1000


def _frees(story: SignalHistory, first: SignalHistory, second: SignalHistory) -> bool:
    return first.appended_ms <= story.appended_ms <= second.appended_ms and _ends(story.signal, first.signal)


def _ends(signal: Signal, opened: Signal) -> bool:
    reverses = signal.action is Action.OPEN and signal.side is not opened.side
    ends_its_side = (signal.is_full_close or signal.action is Action.CANCEL) and signal.side is opened.side
    is_within_reach = signal.symbol == opened.symbol and signal.lot in (None, opened.id)
    return is_within_reach and not are_apart(signal, opened) and (reverses or ends_its_side)


def _held_by(exit: Order) -> Held:
    return exit.symbol, Side.LONG if exit.side == "sell" else Side.SHORT


def _positions(ledger: AccountLedger) -> defaultdict[Held, Decimal]:
    held = (position for position in ledger.positions if position.quantity)
    return defaultdict(
        Decimal, {(each.symbol, Side.LONG if each.quantity > 0 else Side.SHORT): abs(each.quantity) for each in held}
    )


def wrong_money(case: Case) -> Iterator[str]:
    """A lot's profit and fees are the ledger's. With no trade by hand, they and funding add up to the wallet."""
    if case.funding is None:
        return
    fills: defaultdict[str | None, list[Fill]] = defaultdict(list)
    for fill in case.ledger.fills:
        fills[case.lot_of(fill.order_id)].append(fill)
    lots = [
        TradedLot(story.last, fills[story.signal.id]) for story in case.opens if story.last and fills[story.signal.id]
    ]
    coins = {fill.symbol: Decimal(OWN_COINS) for fill in case.ledger.fills if case.is_spot}
    yield from wrong_figures(case.ledger, lots, case.funding, coins)
