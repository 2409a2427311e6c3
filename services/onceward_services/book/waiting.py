"""Signals that have yet to be acted on, in the order of their arrival."""

from decimal import Decimal
from itertools import takewhile

from onceward_schemas.event import Cut, Doubted, Event, Leg, Refused, StopMoved
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason, Status
from onceward_schemas.signal import Action, Level
from onceward_services.book import checks
from onceward_services.book.early import stands_early
from onceward_services.book.entry import entry_for, price_of
from onceward_services.book.limits import is_crowded
from onceward_services.book.lot import Lot, stop_at
from onceward_services.book.order import ZERO, State
from onceward_services.book.receive import lots_before, nothing_to_close
from onceward_services.book.sight import FRESH_MS, Deny, Glance, Plan, Priority, Sight, Wait, Want, ms
from onceward_services.book.slots import check_slot_for_a_move
from onceward_services.book.state import FUTURE_MS, Book, Ticket, time_of

MARKET_WAIT_MS = 1_000
APPEND_MS = 150
"""Longer than a round lingers, so a plan that is made this much later comes after its append."""
_LIVE = (State.SENT, State.ACKED, State.OPEN)


def plan_waiting(steps: Plan, book: Book, *, at_home: bool) -> None:
    """Decides at most one signal, since each decision changes what the limits allow the next."""
    held: dict[str, Wait] = {}  # On one symbol, no signal overtakes another.
    held_moves: set[tuple[str, object, str | None]] = set()  # A move that is like one that waits would wait too.
    for ticket in book.active_tickets():
        if ticket.awaits_another_attempt:
            held.setdefault(ticket.symbol, Wait(Reason.UNKNOWN_ORDER, f"Signal {ticket.id} was being tried again."))
        signal = ticket.signal
        move = (ticket.symbol, signal.side, signal.lot) if signal.action is Action.MOVE_STOP else None
        if not ticket.waiting or move in held_moves:
            continue
        try:
            if steps.sight.key_fault and ticket.signal.action is Action.OPEN:
                raise Deny(Reason.BAD_KEY, "The account's key cannot be used. The alert `no_key` says why.")
            if not at_home:
                raise Wait(
                    Reason.RESYNCING, "The account's open lots had not been found since its key or venue changed."
                )
            steps.events += _decide(steps, book, ticket, held.get(ticket.symbol))
            return
        except Deny as deny:
            steps.events.append(_refuse(ticket, Status.DENIED, deny))
            return
        except Wait as wait:
            if ticket.signal.action is Action.OPEN and steps.due(_expiry(steps.sight, ticket)):
                steps.events.append(_refuse(ticket, Status.EXPIRED, wait))
                return
            wait.__traceback__ = None  # It holds this frame, which would keep the whole plan for the collector.
            held.setdefault(ticket.symbol, wait)
            held_moves.update([move] if move else [])


def _expiry(sight: Sight, ticket: Ticket) -> Millis:
    """Kafka's clock may have stepped since it was read. The append of the signal's arrival reads it again."""
    was_fresh = ticket.routed.appended_at < ticket.expires_at
    return max(ticket.expires_at + sight.broker_behind_ms, ticket.received_at + APPEND_MS if was_fresh else 0)


def _refuse(ticket: Ticket, status: Status, cause: Deny | Wait) -> Refused:
    return Refused(signal_id=ticket.id, status=status, reason=cause.reason, detail=cause.detail)


def _decide(steps: Plan, book: Book, ticket: Ticket, ahead: Wait | None) -> list[Event]:
    if ticket.signal.action is Action.OPEN:
        return [_open(steps, book, ticket, ahead)]
    # An open that can never go must not hold up a close, so the wait for one ahead is short.
    if ahead and (not steps.due(ticket.received_at + MARKET_WAIT_MS) or _has_only_waiting_opens(book, ticket)):
        raise ahead
    return _cut(steps, book, ticket) if ticket.signal.action is Action.CLOSE else _move(steps, book, ticket)


def _has_only_waiting_opens(book: Book, ticket: Ticket) -> bool:
    """To act on, of what there was when it came. Without it they would go at full size, with their first stops."""
    signal = ticket.signal
    lots = [lot for lot in lots_before(book, ticket.routed, signal.side) if lot.entry.sent_at <= ticket.received_at]
    if any(signal.lot in (None, lot.id) and lot.open and not (lot.ending or lot.is_dust) for lot in lots):
        return False
    earlier = takewhile(lambda other: other is not ticket, book.active_tickets())
    opens = (each.signal for each in earlier if each.is_waiting_open and each.symbol == ticket.symbol)
    return any(signal.side in (None, each.side) and signal.lot in (None, each.id) for each in opens)


def _open(steps: Plan, book: Book, ticket: Ticket, ahead: Wait | None) -> Event:
    sight = steps.sight
    expires_at = ticket.expires_at + sight.broker_behind_ms
    if ticket.received_at >= expires_at:
        raise Wait(Reason.TOO_OLD, _too_old(sight, ticket))
    checks.check_signal(book, ticket, sight.policy)
    if ahead:
        raise ahead
    _wait_for_the_account(steps, book)
    _wait_for_the_symbol(steps, book, ticket)
    if sight.now >= expires_at:
        raise Wait(Reason.VENUE_UNREACHABLE, "It expired before the venue had answered what the entry depends on.")
    if sight.turn() is None:
        raise Wait(Reason.RATE_LIMIT, "It expired in the queue of entries.")
    # Asked for before the price, so that the two requests travel together.
    glance = _glance(steps, book, ticket)
    intent = entry_for(steps, book, ticket, glance.at if glance else 0)
    if glance is None:
        raise Wait(Reason.VENUE_UNREACHABLE, "The account's position could not be read.")
    if glance.position is not None and glance.position != book.expected(ticket.symbol):
        return Doubted(symbol=ticket.symbol)
    checks.check_foreign(book, ticket)
    return intent


def _too_old(sight: Sight, ticket: Ticket) -> str:
    age_ms = ticket.received_at - sight.broker_behind_ms - ticket.signal.created_at
    detail = f"It was {age_ms / 1000:.0f} s old on arrival; the limit is {sight.policy.max_signal_age_s:g} s."
    if (ahead_ms := -sight.broker_behind_ms) > FUTURE_MS:
        return f"{detail} That is by Kafka's clock, which is {ahead_ms / 1000:.0f} s ahead of the venue's."
    if (behind_ms := ticket.routed.appended_at - ticket.signal.created_at) >= ms(sight.policy.max_signal_age_s):
        return f"{detail} It reached Kafka {behind_ms / 1000:.0f} s after `created_at`: check the sender's clock."
    return detail


def _glance(steps: Plan, book: Book, ticket: Ticket) -> Glance | None:
    """One read of the position serves every signal that had arrived before it."""
    read_at = max((lot.terms.position_read_at for lot in book.lots(ticket.symbol)), default=0)
    if ticket.received_at <= read_at and steps.sight.now < read_at + FRESH_MS:
        return Glance(None, read_at, book.version)
    glance, holding = steps.sight.glance(ticket.symbol), book.holdings.get(ticket.symbol)
    if glance is None or (holding and glance.basis < holding.changed):
        steps.wants.append((Want.POSITION, ticket.symbol))
        return None
    return glance


def _wait_for_the_account(steps: Plan, book: Book) -> None:
    if not steps.due(steps.sight.banned_until):
        raise Wait(Reason.BANNED, "The venue had told us to stop sending.")
    if not steps.sight.reconciled:
        raise Wait(Reason.NO_RECONCILER, "No reconciler was running, so a lost reply could not have been followed up.")
    if not book.synced:
        if book.outage and book.outage.cause not in (Reason.OWNER_CHANGED, Reason.NO_RECONCILER):
            raise Wait(Reason.VENUE_UNREACHABLE, f"The account could not be read. {book.outage.detail}")
        raise Wait(Reason.RESYNCING, "The account had not yet been read since placement took it over.")
    if not steps.may_send(Priority.ENTER):
        raise Wait(Reason.RATE_LIMIT, "The venue's rate limit had no room for an entry.")


def _wait_for_the_symbol(steps: Plan, book: Book, ticket: Ticket) -> None:
    for lot in book.lots(ticket.symbol):
        if lot.committed and not book.holdings[ticket.symbol].listed:
            raise Deny(Reason.MARKET_CLOSED, f"{lot.market.symbol} is no longer listed.")
        for order in lot.orders():
            if lot.awaits_word_on(order):
                raise Wait(
                    Reason.UNKNOWN_ORDER, f"The {order.leg} of signal {lot.id} on this symbol was still unknown."
                )
        if lot.committed and (lot.ending or lot.side is not ticket.signal.side) and not lot.is_dust:
            raise Wait(Reason.CLOSE_PENDING, f"The lot of signal {lot.id} had not yet been closed.")
        if not (lot.open or stands_early(book, lot)) and any(order.state in _LIVE for order in lot.exits.values()):
            raise Wait(Reason.CLOSE_PENDING, f"An order of signal {lot.id}, which could sell this lot, was still open.")
        if lot.entry.state is State.ABSENT and not steps.read_back(lot.entry, ticket.received_at):
            raise Wait(Reason.UNKNOWN_ORDER, f"The entry of signal {lot.id} could not be looked up once more.")
    if (holding := book.holdings.get(ticket.symbol)) and holding.doubted:
        raise Wait(Reason.POSITION_MISMATCH, "The venue's position on this symbol did not match the book.")


def _cut(steps: Plan, book: Book, ticket: Ticket) -> list[Event]:
    """A partial close. Its size is fixed once, from the oldest lots, when nothing else can change it."""
    lots = [lot for lot in lots_before(book, ticket.routed, ticket.signal.side) if not (lot.ending or lot.is_dust)]
    if any(lot.awaits_word_on(lot.entry) or _is_on_its_way(lot) for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    # A target, or the stop of one lot among several, may have filled unseen. A share of the old size would be too much.
    legs = (Leg.TARGET, Leg.STOP) if len(lots) > 1 else (Leg.TARGET,)
    exits = [order for lot in lots for order in lot.exits.values() if order.leg in legs and not order.settled]
    seen = [steps.read_back(order, ticket.received_at) for order in exits]
    if not all(seen) and not steps.due(ticket.received_at + ms(steps.sight.policy.max_signal_age_s)):
        raise Wait(Reason.VENUE_UNREACHABLE, "The stops and targets of the position could not be read.")
    free = {
        lot.id: lot.market.round_down(lot.open) - sum(max(ZERO, lot.left_of(cut)) for cut in lot.cuts) for lot in lots
    }
    total = sum(free.values(), ZERO)
    if total <= 0:
        return [nothing_to_close(ticket.routed)]
    market = lots[0].market
    left = market.round_down(total * ticket.signal.percent / 100)
    if not left or left < market.min_quantity:
        raise Deny(
            Reason.BELOW_MINIMUM, f"{plain(ticket.signal.percent)}% of {plain(total)} is below the venue's minimum."
        )
    cuts: list[Event] = []
    for lot in lots:
        quantity = min(left, free[lot.id])
        if quantity > 0 and free[lot.id] - quantity < market.min_quantity:
            quantity = free[lot.id]  # What would be left is too small for a stop.
        if quantity > 0 and quantity >= market.min_quantity:
            if lot.terms.traits.spot:
                _check_spot_cut(steps, lot, quantity, market.round_down(free[lot.id] - quantity))
            cuts.append(Cut(lot=lot.id, signal_id=ticket.id, quantity=quantity))
            left -= quantity
    return cuts or [nothing_to_close(ticket.routed)]


def _is_on_its_way(lot: Lot) -> bool:
    """A limit entry that may fill at once, and has not been read back."""
    return lot.entry.state in (State.HELD, State.ACKED)


def _check_spot_cut(steps: Plan, lot: Lot, sold: Decimal, kept: Decimal) -> None:
    """The stop is cancelled for the sale, so the venue must take a new one for what is kept."""
    checks.check_cut(sold, kept, lot.stop_price(), lot.market)
    if kept and lot.market.lowest_sale:
        checks.check_band(lot.stop_price(), price_of(steps, lot.market), lot.market)


def _move(steps: Plan, book: Book, ticket: Ticket) -> list[Event]:
    signal = ticket.signal
    assert signal.stop_loss is not None
    lots = [
        lot for lot in lots_before(book, ticket.routed, signal.side) if not lot.ending and signal.lot in (None, lot.id)
    ]
    if any(lot.entry.in_doubt or _is_on_its_way(lot) for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    if not (lots := [lot for lot in lots if lot.open and not lot.is_dust]):
        raise Deny(Reason.NOTHING_TO_MOVE, f"We hold no such lot on {signal.symbol}.")
    if len({lot.side for lot in lots}) > 1:
        raise Deny(Reason.AMBIGUOUS_SIDE, f"We hold both sides of {signal.symbol}. Give `side` or `lot`.")
    if not (lots := [lot for lot in lots if not _moved_since(book, lot, ticket)]):
        raise Deny(Reason.SUPERSEDED, "A newer signal has already moved this stop.")
    if not book.holdings[ticket.symbol].listed:
        raise Wait(Reason.MARKET_CLOSED, f"{signal.symbol} was not listed.")
    if any(is_crowded(book, lot, Action.MOVE_STOP) for lot in lots):
        raise Wait(Reason.RATE_LIMIT, "Earlier moves of this stop were still under way.")
    if not any(lot.bare for lot in lots) and steps.turn_of(lots[0].id) is None:
        raise Wait(Reason.RATE_LIMIT, "An earlier signal was waiting for its turn to move a stop.")
    price = price_of(steps, lots[0].market)
    for lot in lots:
        _check_move(book, lot, signal.stop_loss, price)
        check_slot_for_a_move(book, lot, steps.sight.traits)
    return [StopMoved(lot=lot.id, signal_id=ticket.id, level=signal.stop_loss) for lot in lots]


def _moved_since(book: Book, lot: Lot, ticket: Ticket) -> bool:
    return bool(lot.moves) and time_of(book.tickets[lot.moves[-1].signal_id].routed) > time_of(ticket.routed)


def _check_move(book: Book, lot: Lot, level: Level, price: Decimal) -> None:
    stop = stop_at(level, lot.side, lot.price, lot.market)
    checks.check_stop(stop, level, lot.side, price, lot.market)
    if (stop - lot.stop_price()) * lot.side.sign < 0:  # A move towards the price is never the worse for liquidation.
        checks.check_liquidation(stop, lot.side, book.holdings[lot.market.key].liquidation_prices.get(lot.side))
