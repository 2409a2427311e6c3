"""The book: all that is known about one account."""

from dataclasses import dataclass, field
from decimal import Decimal

import orjson

from onceward_schemas.chain import Chain
from onceward_schemas.event import Alert, AlertCode, Intent, Refused, Reject, Repair, Restricted, TopicFault
from onceward_schemas.message import Millis
from onceward_schemas.precedence import Watermark
from onceward_schemas.result import Reason, TargetStatus
from onceward_schemas.routing import Routed
from onceward_schemas.scope import UNNAMED, Scope
from onceward_schemas.signal import Action, Side, Signal
from onceward_schemas.topics import Topic
from onceward_schemas.units import Unit
from onceward_schemas.venue import Position
from onceward_schemas.window import Claims
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, Order

FUTURE_MS = 5_000
"""How far a sender's clock may run ahead of the broker's."""

STEP_MS = 1_000
"""A change of the venue's clock by more than this is a step. Timers put up with less."""

FLAT = Position()

Places = dict[int, tuple[Millis, int]]
"""By partition of `signals`: a record's time and offset."""


def is_from_the_future(routed: Routed) -> bool:
    return routed.signal.created_at > routed.appended_at + FUTURE_MS


def time_of(routed: Routed) -> Millis:
    """A signal's place in its sender's story, which decides what a close may close."""
    return routed.appended_at if is_from_the_future(routed) else routed.signal.created_at


def may_be_among(routed: Routed, forgotten: Places) -> bool:
    """It was created early enough to be a repost of one of the signals up to those places."""
    return any(routed.signal.created_at <= appended_at + FUTURE_MS for appended_at, _ in forgotten.values())


def queue_of(routed: Routed) -> str:
    """An account's opens wait together, and its other signals by symbol."""
    action = routed.signal.action
    return action if action is Action.OPEN else f"{action} {routed.symbol_key}"


def chain_key(routed: Routed) -> str:
    return orjson.dumps([routed.symbol_key, *routed.scope]).decode()


@dataclass(slots=True)
class SignalState:
    """One signal on this account, from its arrival until it is forgotten."""

    routed: Routed
    received_at: Millis
    sequence: int  # Orders signals that bear the same time.
    expires_at: Millis
    traceparent: str | None
    version: int = 0
    changed_at: Millis = 0
    refused: Refused | None = None
    claims_window: bool = False
    lot: Lot | None = None  # The lot that it opened.
    acts_on: list[str] = field(default_factory=list)  # The lots that it closes, cancels or moves.
    refusals: list[tuple[Intent, Reject]] = field(default_factory=list)  # Entries that were worth another attempt.
    done: bool = False  # A close, a cancel or a move has been carried out.
    stop_price: Decimal | None = None  # Where a move left the stop.
    stop_awaits_a_fill: bool = False  # A move was for an entry that rests, with no stop at the venue yet.
    target_status: TargetStatus | None = None  # How a move left the targets.
    notes: list[str] = field(default_factory=list)  # How it was carried out otherwise than it was written.
    overtaking: bool = False  # It came ahead of the pipeline, which has yet to bring it.
    abandoned: bool = False  # It was still active when its account was given up.

    @property
    def id(self) -> str:
        return self.routed.signal.id

    @property
    def signal(self) -> Signal:
        return self.routed.signal

    @property
    def symbol(self) -> str:
        return self.routed.symbol_key

    @property
    def waiting(self) -> bool:
        """Nothing has been decided yet."""
        return self.refused is None and self.lot is None and not (self.acts_on and self.signal.action != "open")

    @property
    def is_waiting_open(self) -> bool:
        return (self.waiting and self.signal.action == "open") or self.awaits_another_attempt

    @property
    def awaits_another_attempt(self) -> bool:
        return self.lot is not None and self.lot.refusal is not None

    def note(self, detail: str) -> None:
        if detail not in self.notes:
            self.notes.append(detail)


@dataclass(slots=True)
class SymbolState:
    """One symbol on one account: how the venue's position relates to our lots."""

    fills_from: Millis
    counted: tuple[str, ...] = ()
    own_fills: dict[str, tuple[str, Millis]] = field(default_factory=dict)  # Client id and time, by the venue's id.
    foreign: Position = FLAT
    foreign_orders: tuple[str, ...] = ()
    changed: int = 0  # The book's version when we last traded it, or may have. Any older read is stale.
    changed_at: Millis = 0
    doubted_at: Millis = 0  # Since when the position may differ from the book. Zero: it does not.
    mismatch: Position | None = None  # What the venue shows, when nothing explains it.
    mismatch_since: Millis = 0
    listed: bool = True
    foreign_stops: int = 0  # How many of the foreign orders take a slot.
    liquidation_prices: dict[Side, Decimal] = field(default_factory=dict)
    sure_from: Millis = 0  # `fills_from` before the clock stepped back. `foreign` may include an earlier fill already.

    @property
    def doubted(self) -> bool:
        return self.doubted_at > 0

    def doubt(self, at: Millis) -> None:
        self.doubted_at = self.doubted_at or at


@dataclass(slots=True)
class Outage:
    cause: Reason
    detail: str
    since: Millis
    excused_ms: int = 0  # Spent cleanly shut down.
    until: Millis | None = None
    differences: list[str] = field(default_factory=list)
    surprising: bool = False  # A difference that our own stops and targets do not explain.
    orders: list[Intent] = field(default_factory=list)
    cancels: list[str] = field(default_factory=list)
    manage_only: bool = False
    repairs: list[Repair] = field(default_factory=list)


@dataclass(slots=True)
class Book:
    account: str
    version: int = 0  # Rises with every event.
    signals: dict[str, SignalState] = field(default_factory=dict)
    active: dict[str, None] = field(default_factory=dict)  # The signals that may still need work, oldest first.
    lot_of_order: dict[str, str] = field(default_factory=dict)
    forget_at: list[tuple[Millis, str]] = field(default_factory=list)  # A heap.
    forgotten: Places = field(default_factory=dict)  # The newest signals that were forgotten with age.
    crowded_out: Places = field(default_factory=dict)  # The newest that were forgotten early, in a flood.
    claims: dict[str, Claims] = field(default_factory=dict)
    watermarks: dict[str, list[Watermark]] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)  # By `chain_key`.
    symbols: dict[str, SymbolState] = field(default_factory=dict)
    units: dict[str, Unit] = field(default_factory=dict)  # Of the symbols that have had a foreign position.
    hedged: bool | None = None
    synced: bool = False
    resync_from: int = 0  # Only a snapshot begun at this version or later ends the outage.
    outage: Outage | None = None
    restriction: Restricted | None = None
    objection: str | None = None  # To the account's key. No `resume` lifts it.
    commanded: int = -1  # The last offset of `control` that was obeyed.
    alerts: dict[str, Alert] = field(default_factory=dict)
    unprotected_lots: int = 0  # In a row, for want of a stop that the venue would take.
    entered_at: list[Millis] = field(default_factory=list)  # Within the last minute.
    day: int = 0
    realised: dict[str, Decimal] = field(default_factory=dict)  # By lot, on `day`, in dollars.
    time: Millis = 0  # Of the last event.
    early_stop_refused_at: Millis | None = None
    intrusion: str | None = None  # What has shown that it is not `exclusive`, until a person resumes.
    oversold: dict[str, str] = field(default_factory=dict)  # By symbol: what to tell a person, until they resume.
    finished: dict[str, str] = field(default_factory=dict)  # Packed `Finished` signals, oldest first.
    own_halt: Restricted | None = None  # One that was for this account alone.
    abandoned: bool = False
    control_births: list[Millis] = field(default_factory=list)  # Of each `control` topic obeyed, the present one last.
    topic_faults: list[tuple[Millis, TopicFault]] = field(default_factory=list)

    funding_read_at: Millis = 0
    funding_counted: dict[str, Millis] = field(default_factory=dict)  # Recent payments' times, by id.
    # The lots that have fills to be booked, and those that may have funding to come.
    unbooked: dict[str, None] = field(default_factory=dict)
    unfunded: dict[str, None] = field(default_factory=dict)
    # Two indexes of `active`, so that hundreds of waiting signals do not slow every step.
    queues: dict[str, dict[str, None]] = field(default_factory=dict, compare=False)  # Waiting signals, by `queue_of`.
    active_lots: list[Lot] | None = field(default=None, compare=False)  # None: to be worked out again.

    def remembers(self, signal_id: str) -> bool:
        return signal_id in self.signals or signal_id in self.finished

    def has_obeyed(self, born: Millis | None, offset: int) -> bool:
        """The command at this offset of the `control` that was born then. Those of an earlier one are over."""
        if born is None or self.control_births[-1:] in ([], [born]):
            return self.commanded >= offset
        return born in self.control_births

    def is_out_for(self, cause: Reason) -> bool:
        """The account is in an outage that is put down to this cause."""
        return not self.synced and self.outage is not None and self.outage.cause is cause

    @property
    def has_a_lasting_outage(self) -> bool:
        """It has not been read since something worse than a handover, or has never been read."""
        return not (self.synced or self.is_out_for(Reason.OWNER_CHANGED))

    @property
    def is_elsewhere(self) -> bool:
        """Its orders have not been found under the present key."""
        return any(alert.code is AlertCode.WRONG_ACCOUNT for alert in self.alerts.values())

    @property
    def may_lack_an_intent(self) -> bool:
        """Its journal has a record that could not be read."""
        return any(fault.holds and fault.topic == Topic.EVENTS for _, fault in self.topic_faults)

    @property
    def needs_its_venue(self) -> bool:
        """It has a position, an order that is not settled, or a signal that is waiting."""
        return any(each.waiting for each in self.active_signals()) or any(
            lot.open or not all(order.settled for order in lot.orders()) for lot in self.lots()
        )

    def active_signals(self) -> list[SignalState]:
        return [self.signals[signal_id] for signal_id in self.active]

    def lots(self, symbol: str | None = None, side: Side | None = None) -> list[Lot]:
        """The lots that are open, or have an order that is unsettled or watched, oldest first."""
        if self.active_lots is None:
            self.active_lots = [lot for signal_id in self.active if (lot := self.signals[signal_id].lot)]
        if symbol is None and side is None:
            return self.active_lots.copy()
        return [
            lot
            for lot in self.active_lots
            if (symbol is None or lot.market.key == symbol) and (side is None or lot.side is side)
        ]

    def set_active(self, signal_state: SignalState, is_active: bool) -> None:
        signal_id = signal_state.id
        if signal_state.lot and is_active != (signal_id in self.active):
            self.active_lots = None
        if is_active:
            self.active[signal_id] = None
        else:
            self.active.pop(signal_id, None)
        if is_active and signal_state.waiting:
            self.queues.setdefault(queue_of(signal_state.routed), {})[signal_id] = None
        elif self.queues and signal_id in (queue := self.queues.get(name := queue_of(signal_state.routed), {})):
            del queue[signal_id]
            if not queue:
                del self.queues[name]

    def set_lot(self, signal_state: SignalState, lot: Lot | None) -> None:
        signal_state.lot, self.active_lots = lot, None

    def lot(self, signal_id: str) -> Lot:
        lot = self.signals[signal_id].lot
        assert lot is not None, signal_id
        return lot

    def find(self, client_id: str) -> tuple[Lot, Order] | None:
        """An order is ours only if its id is here."""
        if (signal_id := self.lot_of_order.get(client_id)) is None:
            return None
        lot = self.lot(signal_id)
        return lot, lot.entry if lot.entry.id == client_id else lot.exits[client_id]

    def known_unit(self, symbol: str) -> Unit | None:
        lots = self.lots(symbol)
        return Unit.of(lots[0].market) if lots else self.units.get(symbol)

    def unit(self, symbol: str) -> Unit:
        return self.known_unit(symbol) or Unit.unknown(symbol)

    def ours(self, symbol: str) -> Position:
        long, short = (sum((lot.open for lot in self.lots(symbol, side)), ZERO) for side in Side)
        return Position(long=long, short=short)

    def foreign(self, symbol: str) -> Position:
        return symbol_state.foreign if (symbol_state := self.symbols.get(symbol)) else FLAT

    def lots_apart_from(self, scope: Scope, symbol: str, side: Side | None) -> list[Lot]:
        """Those of other strategies or sources that are open, or may yet fill."""
        lots = self.lots(symbol, side) if scope != UNNAMED else ()
        return [lot for lot in lots if self.signals[lot.id].routed.scope.is_apart_from(scope) and lot.committed]

    def holds_foreign(self, scope: Scope, symbol: str, side: Side) -> bool:
        """To one strategy, another's lots are as foreign as the owner's position."""
        return self.foreign(symbol).of(side) > 0 or bool(self.lots_apart_from(scope, symbol, side))

    def is_beside_foreign(self, lot: Lot) -> bool:
        """Reduce-only caps an order at the whole position. Here one exit too many would sell what is not the lot's."""
        scope = self.signals[lot.id].routed.scope
        return not lot.terms.traits.own_trade and self.holds_foreign(scope, lot.market.key, lot.side)

    def may_be_beside_foreign(self, lot: Lot) -> bool:
        """Also while the venue shows more than our lots, and no fill has yet said whose that is."""
        shown = self.symbols[lot.market.key].mismatch
        if shown is None or lot.terms.traits.own_trade:
            return self.is_beside_foreign(lot)
        return self.is_beside_foreign(lot) or shown.of(lot.side) > self.ours(lot.market.key).of(lot.side)

    def can_wait_for_the_price(self, lot: Lot) -> bool:
        """Its entry has filled at a price that is not known yet, and that no order or waiting signal depends on."""
        if not lot.may_be_priced_by_a_stream or lot.ending or lot.open != lot.entered:
            return False
        levels = [lot.terms.stop, *(target.level for target in lot.terms.targets)]
        counts_from_it = lot.terms.trail or lot.moves or any(level.relative for level in levels)
        return not counts_from_it and self.queues.keys() <= {Action.OPEN}

    def expected(self, symbol: str) -> Position:
        """What a read of the venue's position should show."""
        ours, foreign = self.ours(symbol), self.foreign(symbol)
        return Position(long=ours.long + foreign.long, short=ours.short + foreign.short)
