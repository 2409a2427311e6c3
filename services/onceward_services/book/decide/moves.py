"""`move_stop` and `move_target`: which lots move, and to where."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial

from onceward_schemas.event import Event, Noted, StopMoved, TargetsMoved
from onceward_schemas.message import plain
from onceward_schemas.precedence import is_older
from onceward_schemas.result import Reason
from onceward_schemas.signal import BREAK_EVEN, Action, Level, Side
from onceward_services.book.decide import checks
from onceward_services.book.decide.context import Deny, Plan, Wait
from onceward_services.book.decide.entry import price_of
from onceward_services.book.decide.limits import is_crowded
from onceward_services.book.decide.merging import fit_targets
from onceward_services.book.decide.slots import check_slot_for_a_move
from onceward_services.book.model.lot import Lot, stop_at
from onceward_services.book.model.reach import lots_before, whose_else
from onceward_services.book.model.state import Book, SignalState, time_of


def decide_move(plan: Plan, book: Book, signal_state: SignalState) -> list[Event]:
    """Raises `Wait`, or `Deny` if no lot can move."""
    lots = _lots_to_move(plan, book, signal_state)
    price = price_of(plan, lots[0].market)
    if signal_state.signal.action is Action.MOVE_STOP:
        return _each_that_can(signal_state, lots, partial(_move_stop, plan, book, signal_state, price))
    return _each_that_can(signal_state, lots, partial(_move_targets, signal_state, price))


def _lots_to_move(plan: Plan, book: Book, signal_state: SignalState) -> list[Lot]:
    routed, signal = signal_state.routed, signal_state.signal
    lots = [lot for lot in lots_before(book, routed, signal.side) if not lot.ending]
    needs_the_fill = signal.stop_loss == BREAK_EVEN or signal.action is Action.MOVE_TARGET
    if any(lot.entry.in_doubt or lot.is_on_its_way or (needs_the_fill and lot.entry.unpriced) for lot in lots):
        raise Wait(Reason.UNKNOWN_ORDER, "An entry is still unknown.")
    held = [lot for lot in lots if lot.open and not lot.is_dust]
    resting = [lot for lot in lots if lot.is_resting and not (lot.entered or lot.withdrawn or lot.entry.cancels)]
    if not (lots := held + resting):
        if ending := next((lot for lot in lots_before(book, routed, signal.side) if lot.ending and lot.open), None):
            raise Deny(Reason.NOTHING_TO_MOVE, f"The lot of signal {ending.id} is being closed.")
        raise Deny(Reason.NOTHING_TO_MOVE, f"We hold no such lot on {signal.symbol}.{whose_else(book, routed)}")
    if len({lot.side for lot in lots}) > 1:
        raise Deny(Reason.AMBIGUOUS_SIDE, f"We hold both sides of {signal.symbol}. Give `side` or `lot`.")
    if not (lots := [lot for lot in lots if not is_older(time_of(routed), _last_moved(book, lot, signal.action))]):
        raise Deny(Reason.SUPERSEDED, "A newer signal has already made such a move.")
    if not book.symbols[signal_state.symbol].listed:
        raise Wait(Reason.MARKET_CLOSED, f"{signal.symbol} was not listed.")
    if any(is_crowded(book, lot, signal.action) for lot in lots):
        raise Wait(Reason.RATE_LIMIT, "Earlier moves on this lot were still under way.")
    if not any(lot.bare for lot in lots) and plan.turn_to_exit(lots[0].id) is None:
        raise Wait(Reason.RATE_LIMIT, "An earlier signal was waiting for its turn to make a move.")
    return lots


def _last_moved(book: Book, lot: Lot, action: Action) -> int:
    if action is Action.MOVE_TARGET:
        return lot.targets_moved_at
    return time_of(book.signals[lot.moves[-1].signal_id].routed) if lot.moves else 0


def _each_that_can(signal_state: SignalState, lots: list[Lot], move: Callable[[Lot], list[Event]]) -> list[Event]:
    """One lot that cannot move does not keep the others where they are."""
    events: list[Event] = []
    left: list[tuple[str, Reason, str]] = []
    for lot in lots:
        try:
            events += move(lot)
        except Deny as deny:
            left.append((lot.id, deny.reason, deny.detail))
    if not left:
        return events
    lot_id, reason, detail = left[0]
    if not events:
        raise Deny(reason, detail)
    others = f", like {len(left) - 1} more" if len(left) > 1 else ""
    return [
        Noted(signal_id=signal_state.id, detail=f"The lot of signal {lot_id} is unchanged{others}. {detail}"),
        *events,
    ]


def _price_when_held(lot: Lot, price: Decimal) -> Decimal:
    """An entry that has not filled will be held at its limit, or better."""
    limit = lot.entry.intent.price
    if lot.open or limit is None:
        return price
    return min(limit, price) if lot.side is Side.LONG else max(limit, price)


def _move_stop(plan: Plan, book: Book, signal_state: SignalState, price: Decimal, lot: Lot) -> list[Event]:
    level = signal_state.signal.stop_loss
    assert level is not None
    if level == BREAK_EVEN and not lot.open:
        raise Deny(Reason.NOTHING_TO_MOVE, "The entry has not filled, so it has no price to break even at.")
    stop = stop_at(level, lot.side, lot.price if level == BREAK_EVEN else price, lot.market)
    checks.check_stop(stop, level, lot.side, _price_when_held(lot, price), lot.market)
    if (stop - lot.stop_price()) * lot.side.sign < 0:
        _check_loosening(book, lot, level, stop)
    check_slot_for_a_move(book, lot, plan.context.traits)
    moved = StopMoved(
        lot=lot.id, signal_id=signal_state.id, level=Level(value=stop), overrides_break_even=bool(lot.taken)
    )
    return [moved]


def _check_loosening(book: Book, lot: Lot, level: Level, stop: Decimal) -> None:
    would = f"It would loosen the stop from {plain(lot.stop_price())} to {plain(stop)}"
    if lot.terms.trail:
        raise Deny(Reason.WOULD_LOOSEN, f"{would}, and a trailing stop never loosens.")
    if level.relative:
        raise Deny(Reason.WOULD_LOOSEN, f"{would}. To do that, give a price.")
    checks.check_liquidation(stop, lot.side, book.symbols[lot.market.key].liquidation_prices.get(lot.side))


def _move_targets(signal_state: SignalState, price: Decimal, lot: Lot) -> list[Event]:
    asked, market = signal_state.signal.take_profit, lot.market
    checks.check_kinds_of_targets(asked, market, lot.terms.traits)
    quantity = market.round_down(lot.committed * (1 if lot.open else 1 - lot.terms.traits.base_fee_rate))
    targets, note = fit_targets(asked, lot.side, quantity, lot.price, market)
    checks.check_targets(targets, lot.side, quantity, lot.price, _price_when_held(lot, price), market)
    moved = TargetsMoved(lot=lot.id, signal_id=signal_state.id, targets=targets)
    return [Noted(signal_id=signal_state.id, detail=note), moved] if note else [moved]
