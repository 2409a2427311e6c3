"""Decides the signals that have yet to be acted on, in the order of their arrival.

Each step raises `Wait` or `Deny`, or lets the signal through. Only a waiting signal becomes an entry, and that entry's
intent ends its wait: so no later plan makes a second.
"""

from decimal import Decimal
from itertools import takewhile

from onceward_schemas.event import Cut, Doubted, Event, Leg, Refused, StopMoved
from onceward_schemas.message import Millis, ms, plain
from onceward_schemas.result import Reason, Status
from onceward_schemas.signal import Action, Level
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import (
    FRESH_MS,
    NEXT_ENTRY,
    Deny,
    Plan,
    PlanContext,
    PositionCheck,
    ReadRequest,
    Wait,
)
from onceward_services.book.decide.early import stands_early
from onceward_services.book.decide.entry import entry_for, price_of
from onceward_services.book.decide.limits import is_crowded
from onceward_services.book.decide.receive import nothing_to_close
from onceward_services.book.decide.slots import check_slot_for_a_move
from onceward_services.book.model.lot import Lot, stop_at
from onceward_services.book.model.order import ZERO, State
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import FUTURE_MS, Book, SignalState, lots_before, time_of

CROWD_OF_CLOSES = "Earlier closes of this position were still under way."
MARKET_WAIT_MS = 1_000
APPEND_MS = 150
"""Longer than a batch lingers, so a plan that is made this much later comes after its append."""
_LIVE = (State.SENT, State.ACKED, State.OPEN)


def plan_waiting(plan: Plan, book: Book, *, at_home: bool) -> None:
    """Decides at most one signal, since each decision changes what the limits allow the next."""
    blocked: dict[str, Wait] = {}  # By symbol, why its first signal waits. No other on that symbol overtakes it.
    blocked_alike: set[object] = set()  # One that is like a move that waits, or a close in a crowd, would wait too.
    for signal_state in book.active_signals():
        signal, symbol = signal_state.signal, signal_state.symbol
        if signal_state.awaits_another_attempt:
            blocked.setdefault(symbol, Wait(Reason.UNKNOWN_ORDER, f"Signal {signal.id} was being tried again."))
        likeness = symbol, signal.action, signal.side, signal.lot
        if not signal_state.waiting or likeness in blocked_alike:
            continue
        try:
            if plan.context.key_fault and signal.action is Action.OPEN:
                raise Deny(Reason.BAD_KEY, "The account's key cannot be used. The alert `no_key` says why.")
            if not at_home:
                detail = "The account's open lots had not been found since its key or venue changed."
                raise Wait(Reason.RESYNCING, detail)
            plan.events += _decide(plan, book, signal_state, blocked.get(symbol))
            return
        except Deny as deny:
            plan.events.append(_refuse(signal_state, Status.DENIED, deny))
            return
        except Wait as wait:
            if signal.action is Action.OPEN and plan.due(_expiry(plan.context, signal_state)):
                plan.events.append(_refuse(signal_state, Status.EXPIRED, wait))
                return
            wait.__traceback__ = None  # It holds this frame, which would keep the whole plan for the collector.
            blocked.setdefault(symbol, wait)
            if signal.action is Action.MOVE_STOP or wait.detail == CROWD_OF_CLOSES:
                blocked_alike.add(likeness)


def _expiry(context: PlanContext, signal_state: SignalState) -> Millis:
    """An open that reached Kafka in time does not expire before the next append has read Kafka's clock again."""
    was_fresh = signal_state.routed.appended_at < signal_state.expires_at
    return max(
        signal_state.expires_at + context.broker_behind_ms, signal_state.received_at + APPEND_MS if was_fresh else 0
    )


def _refuse(signal_state: SignalState, status: Status, cause: Deny | Wait) -> Refused:
    return Refused(signal_id=signal_state.id, status=status, reason=cause.reason, detail=cause.detail)


def _decide(plan: Plan, book: Book, signal_state: SignalState, ahead: Wait | None) -> list[Event]:
    if signal_state.signal.action is Action.OPEN:
        return [_open(plan, book, signal_state, ahead)]
    # An open that can never go must not hold up a close, so the wait for one ahead is short.
    if ahead and (
        not plan.due(signal_state.received_at + MARKET_WAIT_MS) or _has_only_waiting_opens(book, signal_state)
    ):
        raise ahead
    return (
        _partial_close(plan, book, signal_state)
        if signal_state.signal.action is Action.CLOSE
        else _move(plan, book, signal_state)
    )


def _has_only_waiting_opens(book: Book, signal_state: SignalState) -> bool:
    """Whether all that this close or move could act on is opens that are still waiting ahead of it.

    It then waits for them. Were it decided now, they would go at full size, with their first stops.
    """
    signal = signal_state.signal
    lots = [
        lot
        for lot in lots_before(book, signal_state.routed, signal.side)
        if lot.entry.sent_at <= signal_state.received_at
    ]
    if any(signal.lot in (None, lot.id) and lot.open and not (lot.ending or lot.is_dust) for lot in lots):
        return False
    earlier = takewhile(lambda other: other is not signal_state, book.active_signals())
    opens = (each.signal for each in earlier if each.is_waiting_open and each.symbol == signal_state.symbol)
    return any(signal.side in (None, each.side) and signal.lot in (None, each.id) for each in opens)


def _open(plan: Plan, book: Book, signal_state: SignalState, ahead: Wait | None) -> Event:
    context = plan.context
    expires_at = signal_state.expires_at + context.broker_behind_ms
    if signal_state.received_at >= expires_at:
        raise Wait(Reason.TOO_OLD, _too_old(context, signal_state))
    checks.check_signal(book, signal_state, context.policy)
    if ahead:
        raise ahead
    _wait_for_the_account(plan, book)
    _wait_for_the_symbol(plan, book, signal_state)
    if context.now >= expires_at:
        raise Wait(Reason.VENUE_UNREACHABLE, "It expired before the venue had answered what the entry depends on.")
    if plan.turn(NEXT_ENTRY) is None:
        raise Wait(Reason.RATE_LIMIT, "It expired in the queue of entries.")
    # Asked for before the price, so that the two requests travel together.
    position_check = _position_check(plan, book, signal_state)
    intent = entry_for(plan, book, signal_state, position_check.at if position_check else 0)
    if position_check is None:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's position could not be read.")
    if position_check.position is not None and position_check.position != book.expected(signal_state.symbol):
        return Doubted(symbol=signal_state.symbol)
    checks.check_foreign(book, signal_state)
    return intent


def _too_old(context: PlanContext, signal_state: SignalState) -> str:
    age_ms = signal_state.received_at - context.broker_behind_ms - signal_state.signal.created_at
    detail = f"It was {age_ms / 1000:.0f} s old on arrival; the limit is {context.policy.max_signal_age_s:g} s."
    if (ahead_ms := -context.broker_behind_ms) > FUTURE_MS:
        return f"{detail} That is by Kafka's clock, which is {ahead_ms / 1000:.0f} s ahead of the venue's."
    if (behind_ms := signal_state.routed.appended_at - signal_state.signal.created_at) >= ms(
        context.policy.max_signal_age_s
    ):
        return f"{detail} It reached Kafka {behind_ms / 1000:.0f} s after `created_at`: check the sender's clock."
    return detail


def _position_check(plan: Plan, book: Book, signal_state: SignalState) -> PositionCheck | None:
    """One read of the position serves every signal that had arrived before it."""
    read_at = max((lot.terms.position_read_at for lot in book.lots(signal_state.symbol)), default=0)
    if signal_state.received_at <= read_at and plan.context.now < read_at + FRESH_MS:
        return PositionCheck(None, read_at, book.version)
    position_check, symbol_state = (
        plan.context.readings.position_check(signal_state.symbol),
        book.symbols.get(signal_state.symbol),
    )
    if position_check is None or (symbol_state and position_check.basis < symbol_state.changed):
        plan.reads.append((ReadRequest.POSITION, signal_state.symbol))
        return None
    return position_check


def _wait_for_the_account(plan: Plan, book: Book) -> None:
    if not plan.due(plan.context.banned_until):
        raise Wait(Reason.BANNED, "The venue had told us to stop sending.")
    if not plan.context.has_reconciler:
        raise Wait(Reason.NO_RECONCILER, "No reconciler was running, so a lost reply could not have been followed up.")
    if not book.synced:
        if book.outage and book.outage.cause not in (Reason.OWNER_CHANGED, Reason.NO_RECONCILER):
            raise Wait(Reason.VENUE_UNREACHABLE, f"The account could not be read. {book.outage.detail}")
        raise Wait(Reason.RESYNCING, "The account had not yet been read since placement took it over.")
    if not plan.may_send(Priority.ENTER):
        raise Wait(Reason.RATE_LIMIT, "The venue's rate limit had no room for an entry.")


def _wait_for_the_symbol(plan: Plan, book: Book, signal_state: SignalState) -> None:
    """No entry goes while anything on its symbol is in doubt, or an old exit could sell the new lot."""
    for lot in book.lots(signal_state.symbol):
        if lot.committed and not book.symbols[signal_state.symbol].listed:
            raise Deny(Reason.MARKET_CLOSED, f"{lot.market.symbol} is no longer listed.")
        for order in lot.orders():
            if lot.awaits_word_on(order):
                raise Wait(
                    Reason.UNKNOWN_ORDER, f"The {order.leg} of signal {lot.id} on this symbol was still unknown."
                )
        if lot.committed and (lot.ending or lot.side is not signal_state.signal.side) and not lot.is_dust:
            raise Wait(Reason.CLOSE_PENDING, f"The lot of signal {lot.id} had not yet been closed.")
        if not (lot.open or stands_early(book, lot)) and any(order.state in _LIVE for order in lot.exits.values()):
            raise Wait(Reason.CLOSE_PENDING, f"An order of signal {lot.id}, which could sell this lot, was still open.")
        if lot.entry.state is State.ABSENT and not plan.read_back(lot.entry, signal_state.received_at):
            raise Wait(Reason.UNKNOWN_ORDER, f"The entry of signal {lot.id} could not be looked up once more.")
    if (symbol_state := book.symbols.get(signal_state.symbol)) and symbol_state.doubted:
        raise Wait(Reason.POSITION_MISMATCH, "The venue's position on this symbol did not match the book.")


def _partial_close(plan: Plan, book: Book, signal_state: SignalState) -> list[Event]:
    """A partial close. Its size is fixed once, from the oldest lots, when nothing else can change it."""
    lots = [
        lot
        for lot in lots_before(book, signal_state.routed, signal_state.signal.side)
        if not (lot.ending or lot.is_dust)
    ]
    if any(lot.awaits_word_on(lot.entry) or _is_on_its_way(lot) for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    if any(is_crowded(book, lot, Action.CLOSE) for lot in lots):
        raise Wait(Reason.CLOSE_PENDING, CROWD_OF_CLOSES)
    # A target, or the stop of one lot among several, may have filled unseen. A share of the old size would be too much.
    legs = (Leg.TARGET, Leg.STOP) if len(lots) > 1 else (Leg.TARGET,)
    exits = [order for lot in lots for order in lot.exits.values() if order.leg in legs and not order.settled]
    seen = [plan.read_back(order, signal_state.received_at) for order in exits]
    if not all(seen) and not plan.due(signal_state.received_at + ms(plan.context.policy.max_signal_age_s)):
        raise Wait(Reason.VENUE_UNREACHABLE, "The stops and targets of the position could not be read.")
    free = {lot.id: lot.market.round_down(lot.open) - sum(lot.left_of_cuts().values()) for lot in lots}
    total = sum(free.values(), ZERO)
    if total <= 0:
        return [nothing_to_close(signal_state.routed)]
    market = lots[0].market
    left = market.round_down(total * signal_state.signal.percent / 100)
    if not left or left < market.min_quantity:
        raise Deny(
            Reason.BELOW_MINIMUM,
            f"{plain(signal_state.signal.percent)}% of {plain(total)} is below the venue's minimum.",
        )
    cuts: list[Event] = []
    for lot in lots:
        quantity = min(left, free[lot.id])
        if quantity > 0 and free[lot.id] - quantity < market.min_quantity:
            quantity = free[lot.id]  # What would be left is too small for a stop.
        if quantity > 0 and quantity >= market.min_quantity:
            if lot.terms.traits.spot:
                _check_spot_cut(plan, lot, quantity, market.round_down(free[lot.id] - quantity))
            cuts.append(Cut(lot=lot.id, signal_id=signal_state.id, quantity=quantity))
            left -= quantity
    return cuts or [nothing_to_close(signal_state.routed)]


def _is_on_its_way(lot: Lot) -> bool:
    """A limit entry that may fill at once, and has not been read back."""
    return lot.entry.state in (State.HELD, State.ACKED)


def _check_spot_cut(plan: Plan, lot: Lot, sold: Decimal, kept: Decimal) -> None:
    """The stop is cancelled for the sale, so the venue must take a new one for what is kept."""
    checks.check_cut(sold, kept, lot.stop_price(), lot.market)
    if kept and lot.market.lowest_sale:
        checks.check_band(lot.stop_price(), price_of(plan, lot.market), lot.market)


def _move(plan: Plan, book: Book, signal_state: SignalState) -> list[Event]:
    signal = signal_state.signal
    assert signal.stop_loss is not None
    lots = [
        lot
        for lot in lots_before(book, signal_state.routed, signal.side)
        if not lot.ending and signal.lot in (None, lot.id)
    ]
    if any(lot.entry.in_doubt or _is_on_its_way(lot) for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    if not (lots := [lot for lot in lots if lot.open and not lot.is_dust]):
        raise Deny(Reason.NOTHING_TO_MOVE, f"We hold no such lot on {signal.symbol}.")
    if len({lot.side for lot in lots}) > 1:
        raise Deny(Reason.AMBIGUOUS_SIDE, f"We hold both sides of {signal.symbol}. Give `side` or `lot`.")
    if not (lots := [lot for lot in lots if not _moved_since(book, lot, signal_state)]):
        raise Deny(Reason.SUPERSEDED, "A newer signal has already moved this stop.")
    if not book.symbols[signal_state.symbol].listed:
        raise Wait(Reason.MARKET_CLOSED, f"{signal.symbol} was not listed.")
    if any(is_crowded(book, lot, Action.MOVE_STOP) for lot in lots):
        raise Wait(Reason.RATE_LIMIT, "Earlier moves of this stop were still under way.")
    if not any(lot.bare for lot in lots) and plan.turn_to_exit(lots[0].id) is None:
        raise Wait(Reason.RATE_LIMIT, "An earlier signal was waiting for its turn to move a stop.")
    price = price_of(plan, lots[0].market)
    for lot in lots:
        _check_move(book, lot, signal.stop_loss, price)
        check_slot_for_a_move(book, lot, plan.context.traits)
    return [StopMoved(lot=lot.id, signal_id=signal_state.id, level=signal.stop_loss) for lot in lots]


def _moved_since(book: Book, lot: Lot, signal_state: SignalState) -> bool:
    return bool(lot.moves) and time_of(book.signals[lot.moves[-1].signal_id].routed) > time_of(signal_state.routed)


def _check_move(book: Book, lot: Lot, level: Level, price: Decimal) -> None:
    stop = stop_at(level, lot.side, lot.price, lot.market)
    checks.check_stop(stop, level, lot.side, price, lot.market)
    if (stop - lot.stop_price()) * lot.side.sign < 0:  # A move towards the price is never the worse for liquidation.
        checks.check_liquidation(stop, lot.side, book.symbols[lot.market.key].liquidation_prices.get(lot.side))
