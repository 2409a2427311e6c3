"""Decides the signals that have yet to be acted on, in the order of their arrival.

Each step raises `Wait` or `Deny`, or lets the signal through. Only a waiting signal becomes an entry, and that entry's
intent ends its wait: so no later plan makes a second.
"""

from itertools import takewhile

from onceward_schemas.event import Doubted, Event, Refused
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason, Status
from onceward_schemas.signal import MOVES, Action
from onceward_services.book.decide import checks
from onceward_services.book.decide.adoption import check_adoptable, decide_adoption
from onceward_services.book.decide.context import (
    FRESH_MS,
    NEXT_ENTRY,
    Deny,
    Plan,
    PlanContext,
    PositionCheck,
    Wait,
    restless_lots,
)
from onceward_services.book.decide.early import stands_early
from onceward_services.book.decide.entry import current_position_check, entry_for
from onceward_services.book.decide.exclusive import knows_the_position
from onceward_services.book.decide.margin import see_to_margin
from onceward_services.book.decide.moves import decide_move
from onceward_services.book.decide.partial_close import CROWD_OF_CLOSES, decide_partial_close
from onceward_services.book.model.order import State
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.reach import lots_before, reaches
from onceward_services.book.model.state import FUTURE_MS, Book, SignalState

MARKET_WAIT_MS = 1_000
APPEND_MS = 150
"""Longer than a batch lingers, so a plan that is made this much later comes after its append."""
IN_THE_QUEUE = "It expired in the queue of entries."
_LIVE = (State.SENT, State.ACKED, State.OPEN)


def plan_waiting(plan: Plan, book: Book, *, at_home: bool) -> None:
    """Decides at most one signal, since each decision changes what the limits allow the next."""
    blocked: dict[str, Wait] = {}  # By symbol, why its first signal waits. No other on that symbol overtakes it.
    blocked_alike: set[object] = set()  # One that is like a move that waits, or a close in a crowd, would wait too.
    if not book.queues:
        return
    is_after_a_signal = next(reversed(book.signals.values())).received_at >= plan.context.now
    for signal_state in book.active_signals():
        if signal_state.awaits_another_attempt:
            wait = Wait(Reason.UNKNOWN_ORDER, f"Signal {signal_state.id} was being tried again.")
            blocked.setdefault(signal_state.symbol, wait)
        if not signal_state.waiting:
            continue
        signal, symbol = signal_state.signal, signal_state.symbol
        if symbol in blocked and not is_after_a_signal and _stays_behind(plan, signal_state):
            continue
        likeness = symbol, signal.action, signal.side, signal.lot, signal_state.routed.scope
        if likeness in blocked_alike:
            continue
        try:
            if plan.context.key_fault and signal.action is Action.OPEN:
                raise Deny(Reason.BAD_KEY, "The account's key or egress cannot be used. The alert `no_key` says why.")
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
            if signal.action in MOVES or wait.detail == CROWD_OF_CLOSES:
                blocked_alike.add(likeness)


def _stays_behind(plan: Plan, signal_state: SignalState) -> bool:
    """An open behind a signal that waits was checked when it came. Until another comes, it can only expire."""
    expires_at = signal_state.expires_at + plan.context.broker_behind_ms
    return signal_state.signal.action is Action.OPEN and not plan.due(expires_at)


def _expiry(context: PlanContext, signal_state: SignalState) -> Millis:
    """An open that reached Kafka in time does not expire before the next append has read Kafka's clock again."""
    was_fresh = signal_state.routed.appended_at < signal_state.expires_at
    return max(
        signal_state.expires_at + context.broker_behind_ms, signal_state.received_at + APPEND_MS if was_fresh else 0
    )


def _refuse(signal_state: SignalState, status: Status, cause: Deny | Wait) -> Refused:
    return Refused(signal_id=signal_state.id, status=status, reason=cause.reason, detail=cause.detail)


def _decide(plan: Plan, book: Book, signal_state: SignalState, ahead: Wait | None) -> list[Event]:
    if signal_state.routed.adopts:
        return _adopt(plan, book, signal_state, ahead)
    if signal_state.signal.action is Action.OPEN:
        return _open(plan, book, signal_state, ahead)
    # An open that can never go must not hold up a close, so the wait for one ahead is short.
    if ahead and (
        not plan.due(signal_state.received_at + MARKET_WAIT_MS) or _has_only_waiting_opens(book, signal_state)
    ):
        raise ahead
    decide = decide_move if signal_state.signal.action in MOVES else decide_partial_close
    return decide(plan, book, signal_state)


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
    if any(lot.open and not (lot.ending or lot.is_dust) for lot in lots):
        return False
    earlier = takewhile(lambda other: other is not signal_state, book.active_signals())
    opens = (each.routed for each in earlier if each.is_waiting_open and each.symbol == signal_state.symbol)
    return any(each.signal.side in signal.sides and reaches(signal_state.routed, each) for each in opens)


def _adopt(plan: Plan, book: Book, signal_state: SignalState, ahead: Wait | None) -> list[Event]:
    if plan.context.now >= signal_state.expires_at + plan.context.broker_behind_ms:
        raise Wait(Reason.TOO_OLD, "It could not be carried out within a minute. See `onceward status`, and try again.")
    check_adoptable(plan, book, signal_state)
    if ahead:
        raise ahead
    _wait_for_the_account(plan, book)
    _wait_for_the_symbol(plan, book, signal_state)
    return decide_adoption(plan, book, signal_state)


def _open(plan: Plan, book: Book, signal_state: SignalState, ahead: Wait | None) -> list[Event]:
    context = plan.context
    expires_at = signal_state.expires_at + context.broker_behind_ms
    if signal_state.received_at >= expires_at:
        raise Wait(Reason.TOO_OLD, _too_old(context, signal_state))
    checks.check_signal(book, signal_state, context.policy)
    if ahead:
        raise ahead
    if context.is_entry_queued and context.now < expires_at:
        raise Wait(Reason.RATE_LIMIT, IN_THE_QUEUE)
    _wait_for_the_account(plan, book)
    checks.check_other_strategies(book, signal_state)
    _wait_for_the_symbol(plan, book, signal_state)
    if repeat := _repeats_what_filled_first(context, book, signal_state):
        return [repeat]
    if context.now >= expires_at:
        raise Wait(Reason.VENUE_UNREACHABLE, "It expired before the venue had answered what the entry depends on.")
    if plan.turn(NEXT_ENTRY) is None:
        raise Wait(Reason.RATE_LIMIT, IN_THE_QUEUE)
    # Asked for before the price, so that the two requests travel together.
    position_check = _position_check(plan, book, signal_state)
    entry = entry_for(plan, book, signal_state, position_check.at if position_check else 0)
    if position_check is None:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's position could not be read.")
    if position_check.position is not None and position_check.position != book.expected(signal_state.symbol):
        return [Doubted(symbol=signal_state.symbol)]
    checks.check_foreign(book, signal_state)
    see_to_margin(plan, signal_state)
    return entry


def _repeats_what_filled_first(context: PlanContext, book: Book, signal_state: SignalState) -> Refused | None:
    """A cancel ends its entry's dedup window before it is known whether that entry has filled."""
    routed = signal_state.routed
    if routed.signal.allow_repeat or routed.step:
        return None
    for lot in book.lots(signal_state.symbol, routed.signal.side):
        opened = book.signals[lot.id].routed
        is_in_window = abs(routed.appended_at - opened.appended_at) < ms(context.policy.dedup_window_s)
        if lot.withdrawn and lot.open and is_in_window and not opened.scope.is_another_strategy(routed.scope):
            detail = f"It repeats signal {lot.id} within the dedup window. That entry filled before its cancel."
            return Refused(
                signal_id=signal_state.id, status=Status.DUPLICATE, reason=Reason.WITHIN_WINDOW, detail=detail
            )
    return None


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
    if knows_the_position(plan.context, book, signal_state.symbol):
        return PositionCheck(None, plan.context.readings.snapshot_at or plan.context.now, book.version)
    read_at = max((lot.terms.position_read_at for lot in book.lots(signal_state.symbol)), default=0)
    if signal_state.received_at <= read_at and plan.context.now < read_at + FRESH_MS:
        return PositionCheck(None, read_at, book.version)
    return current_position_check(plan, book, signal_state.symbol)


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
    assert signal_state.signal.side is not None
    scope, other_side = signal_state.routed.scope, signal_state.signal.side.opposite
    # In hedge mode the other side stays if it is another strategy's. An adoption reverses nothing at all.
    opposed = book.lots(signal_state.symbol, other_side)
    kept = opposed if signal_state.routed.adopts else book.lots_apart_from(scope, signal_state.symbol, other_side)
    may_stay = {lot.id for lot in kept if book.hedged}
    restless = {lot.id for lot in restless_lots(plan.context, book)}
    for lot in book.lots(signal_state.symbol):
        if not book.symbols[signal_state.symbol].listed and lot.committed:
            raise Deny(Reason.MARKET_CLOSED, f"{lot.market.symbol} is no longer listed.")
        if lot.id not in restless and lot.side is not other_side:
            continue
        for order in lot.orders():
            if lot.awaits_word_on(order):
                raise Wait(
                    Reason.UNKNOWN_ORDER, f"The {order.leg} of signal {lot.id} on this symbol was still unknown."
                )
        if lot.id in may_stay:
            continue
        if lot.committed and (lot.ending or lot.side is other_side) and not lot.is_dust:
            raise Wait(Reason.CLOSE_PENDING, f"The lot of signal {lot.id} had not yet been closed.")
        if lot.withdrawn and lot.is_resting:
            raise Wait(Reason.CLOSE_PENDING, f"The entry of signal {lot.id} had not yet been cancelled.")
        if not (lot.open or stands_early(book, lot)) and any(order.state in _LIVE for order in lot.exits.values()):
            raise Wait(Reason.CLOSE_PENDING, f"An order of signal {lot.id}, which could sell this lot, was still open.")
        if lot.entry.state is State.ABSENT and not plan.read_back(lot.entry, signal_state.received_at):
            raise Wait(Reason.UNKNOWN_ORDER, f"The entry of signal {lot.id} could not be looked up once more.")
    if (symbol_state := book.symbols.get(signal_state.symbol)) and symbol_state.doubted:
        raise Wait(Reason.POSITION_MISMATCH, "The venue's position on this symbol did not match the book.")
