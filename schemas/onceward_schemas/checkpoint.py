"""A saved fold of one journal partition, so that a new owner need not replay it from the start.

This is format 3. Its names belong to the format: they stay when the classes that hold the books in memory are renamed.
No field here has a default, so a checkpoint that lacks one is refused and never read as an emptier book. Once a format
has been released, any change to it is a new format, with a migration from the last.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from pydantic import ConfigDict

from onceward_schemas import event as e
from onceward_schemas.booking import Booked
from onceward_schemas.chain import Chain
from onceward_schemas.event import OrderState
from onceward_schemas.message import Message, Millis
from onceward_schemas.precedence import Watermark
from onceward_schemas.result import Reason, TargetStatus
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Side
from onceward_schemas.units import Unit
from onceward_schemas.venue import Position
from onceward_schemas.window import Claims


class CheckpointChunk(Message):
    """A record on `checkpoints`. Joined in order, the chunks are base64 of zlib of a `Checkpoint` in JSON."""

    v: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    """The format of the checkpoint."""
    offset: int
    """The next journal offset to fold."""
    index: int
    count: int
    data: str


class Saved:
    """A piece of a checkpoint. These are dataclasses because placement makes thousands at once, on its event loop."""

    __slots__ = ()
    __pydantic_config__ = ConfigDict(extra="forbid", use_attribute_docstrings=True)


@dataclass(slots=True)
class SavedOrder(Saved):
    """One order of ours."""

    intent: e.Intent
    sent_at: Millis
    state: OrderState
    state_at: Millis
    venue_id: str | None
    filled: Decimal
    average_price: Decimal | None
    base_fee: Decimal
    filled_at: Millis
    inferred: bool
    reason: Reason | None
    detail: str | None
    code: str | None
    asked_at: Millis
    missing_since: Millis | None
    cancels: int
    cancelled_at: Millis
    first_sent_at: Millis | None
    loosened: bool
    twin_seen_at: Millis


@dataclass(slots=True)
class SavedTries(Saved):
    """The attempts at one of a lot's exits."""

    made: int
    failures: int
    first_failed_at: Millis
    failed_at: Millis
    detail: str


@dataclass(slots=True)
class SavedBare(Saved):
    """A stretch of time in which a lot has no confirmed stop."""

    since: Millis
    tried_at: Millis | None


@dataclass(slots=True)
class SavedLot(Saved):
    """What one signal's entry has filled, with its own stop and targets."""

    entry: SavedOrder
    terms: e.Terms | None
    """Null while they are those in the entry's intent."""
    exits: list[SavedOrder]
    """Oldest first."""
    tries: dict[str, SavedTries]
    """By exit: `stop`, `close`, `target0` and so on."""
    first_stop_open: bool
    presumed: Decimal
    shrunk: list[tuple[Millis, e.Shrunk]]
    dust: Decimal
    oversold: Decimal
    bare: SavedBare | None
    stop_passed: bool
    pair_passed: bool
    moves: list[e.StopMoved]
    taken: list[int]
    reached: dict[int, Decimal]
    cuts: list[e.Cut]
    ending: e.Ending | None
    close_asked_at: Millis
    found_late_at: Millis | None
    early: bool
    early_stop_ended: bool
    refusal: e.Reject | None
    cancel_reason: Reason | None
    watched: tuple[int, ...]
    tightened: Decimal | None
    oversold_told: Decimal
    withdrawn: bool
    first_target: int
    targets_moved_at: Millis
    best_price: Decimal | None
    trailed: Decimal | None
    bookings: dict[str, Booked]
    is_funded: bool


@dataclass(slots=True)
class SavedSignal(Saved):
    """One signal on one account, from its arrival until it is forgotten."""

    routed: Routed
    """Without its `meta`, if the checkpoint's own `meta` has that."""
    received_at: Millis
    sequence: int
    expires_at: Millis
    traceparent: str | None
    version: int
    """Of its latest result."""
    changed_at: Millis
    refused: e.Refused | None
    claims_window: bool
    lot: SavedLot | None
    acts_on: list[str]
    refusals: list[tuple[e.Intent, e.Reject]]
    done: bool
    stop_price: Decimal | None
    stop_awaits_a_fill: bool
    target_status: TargetStatus | None
    notes: list[str]
    overtaking: bool
    abandoned: bool


@dataclass(slots=True)
class SavedSymbol(Saved):
    """How the venue's position on one symbol relates to our lots."""

    fills_from: Millis
    counted: tuple[str, ...]
    own_fills: dict[str, tuple[str, Millis]]
    """Client id and time, by the venue's id of the order."""
    foreign: Position
    foreign_orders: tuple[str, ...]
    changed: int
    changed_at: Millis
    doubted_at: Millis
    mismatch: Position | None
    mismatch_since: Millis
    listed: bool
    foreign_stops: int
    liquidation_prices: dict[Side, Decimal]
    sure_from: Millis = 0


@dataclass(slots=True)
class SavedOutage(Saved):
    """An outage that has not been reported yet."""

    cause: Reason
    detail: str
    since: Millis
    excused_ms: int
    until: Millis | None
    differences: list[str]
    surprising: bool
    orders: list[e.Intent]
    cancels: list[str]
    manage_only: bool
    repairs: list[e.Repair]


@dataclass(slots=True)
class SavedAccount(Saved):
    """All that is known about one account."""

    account: str
    version: int
    signals: list[SavedSignal]
    """Oldest first."""
    active: list[str]
    """The signals that may still need work, in the order in which they came to need it."""
    remembered_until: dict[str, Millis]
    """By signal: when it is next considered for forgetting."""
    forgotten: dict[int, tuple[Millis, int]]
    """By partition of `signals`: the time and offset of the newest signal that was forgotten."""
    claims: dict[str, Claims]
    """By symbol and side: `BTCUSDT long`."""
    watermarks: dict[str, list[Watermark]]
    """By symbol and side."""
    chains: dict[str, Chain]
    """By symbol, strategy and source, as a JSON array. The one that was last used is last."""
    symbols: dict[str, SavedSymbol]
    hedged: bool | None
    synced: bool
    resync_from: int
    outage: SavedOutage | None
    restriction: e.Restricted | None
    objection: str | None
    commanded: int
    alerts: dict[str, e.Alert]
    """By code and subject, with a space between them."""
    unprotected_lots: int
    entered_at: list[Millis]
    day: int
    realised: dict[str, Decimal]
    time: Millis
    early_stop_refused_at: Millis | None
    intrusion: str | None
    oversold: dict[str, str]
    finished: dict[str, str]
    """By signal, oldest first: a `Finished`, as a JSON array."""
    crowded_out: dict[int, tuple[Millis, int]]
    """Like `forgotten`, for the signals that a flood pushed out of `finished`."""
    own_halt: e.Restricted | None
    abandoned: bool
    control_births: list[Millis]
    topic_faults: list[tuple[Millis, e.TopicFault]]
    funding_read_at: Millis
    funding_counted: dict[str, Millis]
    """The time of each recent payment that has been booked, by its id."""
    units: dict[str, Unit]
    """By symbol, for those that have had a foreign position."""


@dataclass(slots=True)
class Checkpoint(Saved):
    """One partition of the journal, folded up to an offset."""

    offset: int
    """Of the next record."""
    epoch: int | None
    owner: str | None
    heard_at: Millis | None
    left_cleanly: bool
    accounts: list[SavedAccount]
    unpublished: dict[str, dict[str, int]]
    """By account and signal: the offset of a change whose result may not have reached `results`."""
    meta: dict[str, dict[str, Any]]
    """By a signal's digest. It stands here once, and not with each account of a group."""
