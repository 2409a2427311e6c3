"""The fold: how each event changes a book.

Books are changed in place, since a copy per event would cost as much as the book is large. Nothing here reads a
setting, so a journal folds to the same books under any config.
"""

import heapq
from collections.abc import Iterable

from onceward_schemas import event as e
from onceward_schemas import window
from onceward_schemas.booking import Booked, Funded, FundingRead
from onceward_schemas.chain import Chain
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import Release
from onceward_schemas.sharing import slim
from onceward_schemas.signal import Action
from onceward_schemas.venue import Position
from onceward_services.book.fold import clock_steps, evidence, follow_ups, money, outages, restrictions, watermarks
from onceward_services.book.fold.sharing import shared
from onceward_services.book.model.lot import Bare, Lot
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.priority import RESTING_MS
from onceward_services.book.model.reach import reverses_all_the_same
from onceward_services.book.model.state import STEP_MS, Book, SignalState, SymbolState, chain_key, time_of

MEMORY_MS = 3_600_000
"""How long a signal's id is remembered after the last moment at which it could have acted."""


AFTER_ALL = 2**53
MOST_CHAINS = 1_000
"""On one account. Beyond that the one that was used longest ago is forgotten."""

AccountEvent = (
    e.Synced | e.Vetted | e.OutageReport | e.Restricted | e.Commanded | e.ControlSeen | e.TopicFault | e.Alert
)


def apply(book: Book, event: e.Event, at: Millis) -> list[str]:
    """Returns the ids of the signals whose result may have changed."""
    book.version, book.time = book.version + 1, at
    outages.note(book, event, at)
    match event:
        case e.Ack() | e.Found() | e.Reject() | e.Unknown() | e.Missing() | e.Absent() | e.Cleared() | e.Cancel():
            return _change_order(book, event, at)
        case e.Received():
            return _touch(book, _receive(book, event, at), at)
        case e.CaughtUp():
            _catch_up(book, book.signals[event.signal_id], event.window_ms)
        case e.Chained():
            _chain(book, event)
        case e.Noted():
            book.signals[event.signal_id].note(event.detail)
        case e.Commanded(command=command) if command.verb == "abandon":
            restrictions.obey(book, event)
            return _touch(book, restrictions.abandon(book), at)
        case e.Refused(signal_id=signal_id):
            book.signals[signal_id].refused = event
            if held_lot := book.signals[signal_id].lot:
                evidence.withdraw(book, held_lot, at)
                return _lot_changed(book, held_lot, at, at)
            return _touch(book, [signal_id], at)
        case e.Intent():
            evidence.intend(book, event, at)
            return _lot_changed(book, book.lot(event.lot), at, at)
        case e.Adopted():
            evidence.adopt(book, event.entry, at)
            return _lot_changed(book, book.lot(event.lot), at, at)
        case e.Ending() | e.Cut() | e.Withdrawn() | e.StopMoved() | e.TargetsMoved():
            lot = book.lot(event.lot)
            _follow_up(book, lot, event, at)
            return _lot_changed(book, lot, at, at)
        case e.Presumed() | e.Shrunk():
            lot = book.lot(event.lot)
            _resize(book, lot, event, at)
            return _lot_changed(book, lot, at, lot.entry.sent_at if isinstance(event, e.Presumed) else at)
        case e.Watched() | e.Reached() | e.Trailed() | e.Located() | e.Oversold():
            lot = book.lot(event.lot)
            _note_on_lot(book, lot, event, at)
            return _lot_changed(book, lot, at, at)
        case Booked():
            return _touch(book, money.take_booking(book, event, at), at)
        case Funded() | FundingRead():
            money.take_funding(book, event)
        case e.ClockStepped():
            clock_steps.shift(book, event.by_ms, at)
        case e.Interrupted():
            return _interrupt(book, event, at)
        case e.Dusted(quantity=quantity):
            lot = book.lot(event.lot)
            symbol_state = book.symbols[lot.market.key]
            lot.dust, symbol_state.foreign = quantity, Position(long=symbol_state.foreign.long + quantity)
            return _lot_changed(book, lot, at, at)
        case e.Refiltered():
            lot = book.lot(event.lot)
            lot.terms = lot.terms.model_copy(update={"market": event.market})
            return _lot_changed(book, lot, at, at)
        case e.Intruded():
            book.intrusion = event.detail
        case e.Measured():
            book.units[event.symbol] = event.unit
        case e.Doubted() | e.Squared() | e.Margined() | e.Listed():
            _change_symbol(book, event, at)
        case _:
            _change_account(book, event, at)
    return []


def _receive(book: Book, event: e.Received, at: Millis) -> list[str]:
    routed, signal = shared(event.routed), event.routed.signal
    slim(routed, routed.signal)
    signal_state = SignalState(routed, at, book.version, event.expires_at, event.traceparent, overtaking=event.overtook)
    book.signals[signal.id] = signal_state
    heapq.heappush(book.forget_at, (max(at, event.expires_at) + MEMORY_MS, signal.id))
    if event.duplicate_of is not None:
        detail = f"It repeats signal {event.duplicate_of} within the dedup window."
        signal_state.refused = e.Refused(
            signal_id=signal.id, status=Status.DUPLICATE, reason=Reason.WITHIN_WINDOW, detail=detail
        )
        if signal.side and reverses_all_the_same(book, routed, event.duplicate_of):
            window.free(book.claims, routed, (signal.side.opposite,))
            watermarks.mark(book, signal_state)
        return [signal.id]
    if event.is_idle or routed.adopts:
        return [signal.id]
    signal_state.claims_window = signal.action is Action.OPEN
    if signal_state.overtaking:
        # Whatever bears the same time, and comes before it catches up, was ahead of it.
        signal_state.sequence = AFTER_ALL
    _take_its_place(book, signal_state, event.window_ms)
    return [signal.id]


def _catch_up(book: Book, signal_state: SignalState, window_ms: int) -> None:
    signal_state.overtaking, signal_state.sequence = False, book.version
    watermarks.unmark(book, signal_state.symbol, AFTER_ALL, time_of(signal_state.routed))
    _take_its_place(book, signal_state, window_ms)


def _take_its_place(book: Book, signal_state: SignalState, window_ms: int) -> None:
    """In the dedup window, and as the newest signal to have closed a side."""
    window.judge(book.claims, signal_state.routed, window_ms)
    watermarks.mark(book, signal_state)


def _chain(book: Book, event: e.Chained) -> None:
    key = chain_key(book.signals[event.signal_id].routed)
    chain = book.chains.pop(key, None) or Chain(start=event.start, held=event.held)
    entries = chain.entries
    if event.entry and event.entry.side and (event.time >= chain.newest or event.entry.side not in entries):
        entries = entries | {event.entry.side: (event.entry, event.step.opens)}
    chain = chain.with_step(event.time, event.step)
    book.chains[key] = chain.model_copy(update={"held": event.held, "forgone": event.forgone, "entries": entries})
    if len(book.chains) > MOST_CHAINS:
        del book.chains[next(iter(book.chains))]


def _follow_up(book: Book, lot: Lot, event: follow_ups.FollowUp, at: Millis) -> None:
    follow_ups.change_lot(book, lot, event, at)
    if event.signal_id:
        signal_state = book.signals[event.signal_id]
        signal_state.acts_on, signal_state.done = [*signal_state.acts_on, lot.id], False
        update_activity(book, signal_state, at)


def _resize(book: Book, lot: Lot, event: e.Presumed | e.Shrunk, at: Millis) -> None:
    if isinstance(event, e.Presumed):
        lot.presumed = event.quantity
    else:
        lot.shrunk.append((at, event))
    book.symbols[lot.market.key].changed = book.version


def _note_on_lot(
    book: Book, lot: Lot, event: e.Watched | e.Reached | e.Trailed | e.Located | e.Oversold, at: Millis
) -> None:
    match event:
        case e.Trailed():
            lot.best_price, lot.trailed = event.best_price, event.stop or lot.trailed
        case e.Watched():
            lot.watched = event.targets
        case e.Reached():
            evidence.reach(lot, event.target, event.quantity, at)
        case e.Located():
            lot.terms = lot.terms.model_copy(update={"home": event.home})
        case e.Oversold():
            lot.oversold_told, book.oversold[lot.market.key] = lot.sold_too_much, event.detail
            book.restriction = book.restriction or e.Restricted(reason=Reason.MANAGE_ONLY, detail=event.detail)


def _change_order(book: Book, event: e.Evidence | e.Absent | e.Cleared | e.Cancel, at: Millis) -> list[str]:
    found = book.find(event.report.client_id if isinstance(event, e.Ack | e.Found) else event.client_id)
    if not found:
        return []
    lot, order = found
    if isinstance(event, e.Found | e.Missing) and event.asked_at > at + STEP_MS:
        event = event.model_copy(update={"asked_at": 0})  # By a clock that has stepped, so its age is unknown.
    match event:
        case e.Ack() | e.Found():
            evidence.merge(book, lot, order, event.report, event.asked_at if isinstance(event, e.Found) else None, at)
            _mark_bare(lot, _earliest_change(order, event, at))
            if isinstance(event, e.Ack) and order is lot.entry:
                lot.first_stop_open = False
                if event.first_stop:
                    evidence.intend(book, event.first_stop, at)
        case e.Reject():
            evidence.reject(book, lot, order, event, at)
        case e.Unknown():
            evidence.doubt(lot, order, event, at)
        case e.Missing():
            evidence.miss(order, event)
        case e.Absent():
            evidence.mark_absent(book, lot, order, event, at)
        case e.Cleared():
            evidence.clear(book, lot, event, at)
        case e.Cancel():
            evidence.cancel(lot, order, event, at)
    outages.follow(book, order)
    evidence.offer_another_attempt(book, lot)
    # A close's price can come after its signal is done. That one takes the event's own version, since two readers of
    # a journal must count alike, whichever release wrote their checkpoints.
    if asker := book.signals.get(order.intent.signal_id or ""):
        asker.version, asker.changed_at = book.version, at
    return list(dict.fromkeys([*_lot_changed(book, lot, at, at), *([asker.id] if asker else [])]))


def _earliest_change(order: Order, event: e.Ack | e.Found, at: Millis) -> Millis:
    """A report has the time of the last fill. A resting entry may have had another since the poll before."""
    last = event.report.at or at
    if last > at:  # The venue's clock is ahead of ours, by less than a step.
        last = order.sent_at if order.leg is e.Leg.ENTRY and not order.intent.price else at
    return max(order.sent_at, last - RESTING_MS) if order.leg is e.Leg.ENTRY and order.intent.price else last


def _mark_bare(lot: Lot, since: Millis) -> None:
    # What a close under way is selling needs no stop, and beside a foreign position must have none.
    if not (held := lot.open) or lot.is_dust or lot.stop_for(held - lot.selling):
        lot.bare = None
    elif lot.bare is None:
        lot.bare = Bare(since)


def _lot_changed(book: Book, lot: Lot, at: Millis, bare_since: Millis) -> list[str]:
    _mark_bare(lot, bare_since)
    money.follow(book, lot, at)
    acting = [each.id for each in book.active_signals() if each.acts_on and lot.id in each.acts_on]
    asked = [event.signal_id for event in (*lot.cuts[-1:], *lot.moves[-1:], lot.ending) if event and event.signal_id]
    return _touch(book, dict.fromkeys([lot.id, *acting, *(i for i in asked if i in book.signals)]), at)


def _touch(book: Book, signal_ids: Iterable[str], at: Millis) -> list[str]:
    touched = list(signal_ids)
    for signal_id in touched:
        signal_state = book.signals[signal_id]
        book.version += 1
        signal_state.version, signal_state.changed_at = book.version, at
        if (
            signal_state.acts_on
            and signal_state.signal.action is not Action.OPEN
            and not (signal_state.done or signal_state.abandoned)
        ):
            follow_ups.check_done(book, signal_state)
        if signal_state.claims_window and (release := release_of(signal_state)):
            signal_state.claims_window = False
            window.release(book.claims, release)
        update_activity(book, signal_state, at)
    return touched


def release_of(signal_state: SignalState) -> Release | None:
    """An entry that ended without a position gives up its claim on the dedup window, so that a resend passes."""
    lot, side = signal_state.lot, signal_state.signal.side
    if signal_state.signal.action is not Action.OPEN or side is None or signal_state.awaits_another_attempt:
        return None
    if signal_state.refused or (lot and lot.entry.settled and not lot.entered):
        return Release(
            account=signal_state.routed.account, symbol_key=signal_state.symbol, side=side, signal_id=signal_state.id
        )
    return None


def update_activity(book: Book, signal_state: SignalState, at: Millis) -> None:
    has_work = signal_state.lot.is_active(at) if signal_state.lot else not (signal_state.refused or signal_state.done)
    book.set_active(signal_state, has_work and not signal_state.abandoned)


def _change_symbol(book: Book, event: e.Doubted | e.Squared | e.Margined | e.Listed, at: Millis) -> None:
    symbol_state = book.symbols.setdefault(event.symbol, SymbolState(fills_from=at))
    match event:
        case e.Doubted(held=held):
            symbol_state.doubt(at)
            if held is not None and held != symbol_state.mismatch:
                symbol_state.mismatch, symbol_state.mismatch_since = held, at
        case e.Squared():
            symbol_state.foreign, symbol_state.foreign_orders = event.foreign, event.foreign_orders
            symbol_state.foreign_stops = event.foreign_stops
            symbol_state.fills_from, symbol_state.counted = event.fills_from, event.counted
            symbol_state.doubted_at, symbol_state.mismatch, symbol_state.changed = 0, None, book.version
        case e.Margined():
            symbol_state.liquidation_prices = dict(event.liquidation_prices)
        case e.Listed():
            symbol_state.listed = event.listed


def _change_account(book: Book, event: AccountEvent, at: Millis) -> None:
    match event:
        case e.Synced():
            book.synced, book.hedged = True, event.hedged
            if book.outage:
                book.outage.until = at
        case e.Vetted():
            book.objection = event.objection
        case e.OutageReport():
            book.outage = None
        case e.Restricted():
            book.restriction = event
            if event.reason is Reason.HALTED:
                book.own_halt = event
        case e.Commanded():
            restrictions.obey(book, event)
        case e.ControlSeen():
            restrictions.see_control(book, event.born)
        case e.TopicFault():
            restrictions.note_fault(book, event, at)
        case e.Alert():
            key = f"{event.code} {event.subject}"
            if event.firing:
                book.alerts[key] = event
            else:
                book.alerts.pop(key, None)


def _interrupt(book: Book, event: e.Interrupted, at: Millis) -> list[str]:
    outages.begin(book, event)
    touched = []
    for lot in book.lots() if event.cause is Reason.OWNER_CHANGED else ():
        in_flight = any(order.state is State.SENT for order in lot.orders())
        evidence.orphan(book, lot, at)
        touched += _lot_changed(book, lot, at, at) if in_flight else []
    return touched
