"""What a TradingView strategy's alert trades: whatever brings the account towards the position that its chain shows.

An alert that comes in order is traded as written. None waits for another. One that comes out of order may close or open
another amount than it says, or have nothing left to do. While an alert is missing, none opens more than its own order.
"""

from decimal import ROUND_UP, Context, Decimal
from enum import Enum, auto
from typing import NamedTuple

from onceward_schemas.chain import Chain, Step, side_of
from onceward_schemas.event import Chained, Noted, Refused
from onceward_schemas.message import Millis, plain
from onceward_schemas.parsing import SIZES
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Action, Side, Signal
from onceward_services.book.model.order import ZERO
from onceward_services.book.model.reach import whose_else
from onceward_services.book.model.state import Book, chain_key, time_of

MOST_QUOTED = 300
_UPWARDS = Context(prec=12, rounding=ROUND_UP)
"""Since sizes are rounded down: a third of 3 must come to 1, not to 0.999."""


class Place(Enum):
    """Of an alert among those that have come before it."""

    IN_ORDER = auto()
    OUT_OF_ORDER = auto()
    FILLS_THE_GAP = auto()


class Followed(NamedTuple):
    routed: Routed
    """As it is to be traded."""
    events: list[Chained | Noted]
    refusal: Refused | None = None


def follow(book: Book, routed: Routed) -> Followed:
    """A signal that is no strategy's alert is traded as it is."""
    if (step := routed.step) is None:
        return Followed(routed, [])
    signal, time = routed.signal, time_of(routed)
    known = book.chains.get(chain_key(routed)) or _first_link(book, routed, step)
    before = _as_the_account_stands(book, routed, step, known.as_of(time))
    chain = before.with_step(time, step)
    position = chain.read().position
    entry = signal.model_copy(update={"meta": {}}) if signal.action is Action.OPEN else None
    traded, held = _trade(entry or signal, step, _place_of(time, before, chain), before, position)
    link = Chained(
        signal_id=signal.id, time=time, step=step, start=known.start, held=held, forgone=before.forgone, entry=entry
    )
    events: list[Chained | Noted] = [link]
    if traded is None:
        is_late = time < chain.newest or step.after != position
        return Followed(routed, events, _nothing_to_do(book, routed, position, is_late=is_late))
    if _trade_of(traded) != _trade_of(signal):
        detail = f"By its alerts the strategy is {_describe(position)}, so this one trades what leads there."
        events.append(Noted(signal_id=signal.id, detail=detail))
    if isinstance(fault := signal.meta["tradingview"].get("entry_refused"), str):
        events.append(Noted(signal_id=signal.id, detail=f"The alert's entry was refused: {fault[:MOST_QUOTED]}"))
    # It acts for the newest alert, so it takes that one's place in time.
    own = {"id": signal.id, "created_at": max(signal.created_at, chain.newest), "meta": signal.meta}
    return Followed(routed.model_copy(update={"signal": traded.model_copy(update=own)}), events)


def _as_the_account_stands(book: Book, routed: Routed, step: Step, chain: Chain) -> Chain:
    """Our stop may have filled, or an entry been denied. The strategy does not know, and trades on."""
    position, is_certain = chain.read()
    forgone = position - chain.held if is_certain else chain.forgone
    if not step.keeps_side:
        forgone = ZERO  # That was of a position which has ended.
    is_a_new_position = bool(step.opens) and not step.keeps_side  # Nobody else's lot can stand in for that.
    if _holds(book, routed, chain.held, only_its_own=is_a_new_position):
        return chain.model_copy(update={"forgone": forgone})
    ends_it = step.before * chain.held > 0 and not step.keeps_side
    return chain.model_copy(update={"held": ZERO, "forgone": ZERO if ends_it else forgone + chain.held})


def _place_of(time: Millis, before: Chain, chain: Chain) -> Place:
    if chain is before or not chain.read().is_certain:
        return Place.OUT_OF_ORDER
    return Place.IN_ORDER if time >= before.newest and before.read().is_certain else Place.FILLS_THE_GAP


def _trade(alert: Signal, step: Step, place: Place, chain: Chain, position: Decimal) -> tuple[Signal | None, Decimal]:
    """What to trade, if anything, and how much of the strategy's position the account then holds."""
    held, side = chain.held, side_of(position)
    kept = held if held * position > 0 else ZERO
    if place is Place.IN_ORDER and step.keeps_side and not step.opens and 0 < abs(kept) < abs(step.before):
        return alert, kept * step.after / step.before  # The same share of what little we have.
    lacking = abs(position) - abs(kept)
    is_its_entry = alert.action is Action.OPEN and alert.side is side
    size = min(lacking, step.opens) if is_its_entry else ZERO
    if place is Place.FILLS_THE_GAP:
        size = max(size, lacking - max(ZERO, chain.forgone * side.sign))
    entry = (alert, step.opens) if is_its_entry else chain.entries.get(side)
    if size > 0 and entry:
        return _open(entry[0], size, of=entry[1]), kept + size * side.sign
    if held != kept or lacking < 0:
        left = position if kept else ZERO
        return _close(alert, held, down_to=left), left
    may_find_an_uncounted_lot = alert.is_full_close and position * step.before <= 0
    return alert if may_find_an_uncounted_lot else None, held


def _first_link(book: Book, routed: Routed, step: Step) -> Chain:
    """With no earlier alert to go by, the strategy is taken to have been flat, unless we hold what it says it did."""
    start = step.before if _holds(book, routed, step.before) else ZERO
    return Chain(start=start, held=start)


def _holds(book: Book, routed: Routed, position: Decimal, *, only_its_own: bool = False) -> bool:
    """Whether the strategy has a lot, or an open that waits, on the side of this position."""
    if not position:
        return False
    side, scope = side_of(position), routed.scope
    lots = (lot.id for lot in book.lots(routed.symbol_key, side) if (lot.committed or lot.refusal) and not lot.ending)
    opens = (book.signals[signal_id].routed for signal_id in (*lots, *book.queues.get(Action.OPEN, ())))
    scopes = (each.scope for each in opens if (each.symbol_key, each.signal.side) == (routed.symbol_key, side))
    return scope in scopes if only_its_own else not all(map(scope.is_apart_from, scopes))


def _open(entry: Signal, size: Decimal, *, of: Decimal) -> Signal:
    """The entry, which was for `of` of the strategy's position, scaled to `size`."""
    if size == of:
        return entry
    name = next(name for name in SIZES if getattr(entry, name))
    return entry.model_copy(update={name: _UPWARDS.divide(getattr(entry, name) * size, of)})


def _close(alert: Signal, held: Decimal, *, down_to: Decimal) -> Signal:
    whose = alert.model_dump(include={"id", "created_at", "account", "group", "symbol", "strategy"})
    percent = percent_closed(Step(before=held, after=down_to))
    return Signal(**whose, action=Action.CLOSE, side=side_of(held), percent=percent, allow_repeat=bool(down_to))


def percent_closed(step: Step) -> Decimal:
    return _UPWARDS.divide((step.before - step.after) * 100, step.before) if step.keeps_side else Decimal(100)


def _trade_of(signal: Signal) -> tuple[Action, Side | None, list[Decimal | None]]:
    return signal.action, signal.side, [getattr(signal, name) for name in (*SIZES, "percent")]


def _nothing_to_do(book: Book, routed: Routed, position: Decimal, *, is_late: bool) -> Refused:
    now = f"the strategy is {_describe(position)}"
    if is_late:
        status, reason, detail = (
            Status.DENIED,
            Reason.SUPERSEDED,
            f"Alerts that follow it have come already, and {now}.",
        )
    elif routed.signal.action is Action.OPEN:
        status, reason, detail = Status.DUPLICATE, Reason.ALREADY_HELD, f"After it {now}, which is held already."
    else:
        status, reason = Status.DENIED, Reason.NOTHING_TO_CLOSE
        detail = f"After it {now}, and we hold no more than that.{whose_else(book, routed)}"
    return Refused(signal_id=routed.signal.id, status=status, reason=reason, detail=detail)


def _describe(position: Decimal) -> str:
    return f"{side_of(position)} {plain(abs(position))}" if position else "flat"
