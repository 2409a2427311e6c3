"""The journal: everything that placement decided or learnt, in order. Times are by the venue's clock."""

from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from onceward_schemas.booking import Booked, Funded, FundingRead
from onceward_schemas.chain import Step
from onceward_schemas.control import Command
from onceward_schemas.message import Message, Millis, Part
from onceward_schemas.result import Reason, Status
from onceward_schemas.routing import Routed
from onceward_schemas.sharing import one_copy
from onceward_schemas.signal import Level, Side, Signal, Target
from onceward_schemas.units import Unit
from onceward_schemas.venue import Market, OrderReport, Position, Traits


class Leg(StrEnum):
    ENTRY = "entry"
    STOP = "stop"
    TARGET = "target"
    CLOSE = "close"


# Signals


class Received(Part):
    kind: Literal["received"] = "received"
    routed: Routed
    duplicate_of: str | None = None
    window_ms: int
    expires_at: Millis
    traceparent: str | None = None
    overtook: bool = False
    """A close that was taken straight from `signals`, because its way through dedup was slow."""
    is_idle: bool = False
    """An alert that leaves nothing to do, so it claims no window and supersedes nothing."""
    unit: Unit | None = None
    """Of what the account holds on its symbol, so that its story can be told from this event on."""


class Chained(Part):
    """An alert has joined its strategy's chain. `Received` has it as it is traded, which may not be as it came."""

    kind: Literal["chained"] = "chained"
    signal_id: str
    time: Millis
    step: Step
    start: Decimal
    """Where the chain begins, if this is its first alert."""
    held: Decimal
    forgone: Decimal
    entry: Signal | None = None
    """The alert as it came, if it opens."""


class Noted(Part):
    """A signal is carried out otherwise than it was written. Its result says so."""

    kind: Literal["noted"] = "noted"
    signal_id: str
    detail: str


class CaughtUp(Part):
    """A close that overtook the pipeline has now come through it too, and so has all that was ahead of it."""

    kind: Literal["caught_up"] = "caught_up"
    signal_id: str
    window_ms: int


class Refused(Part):
    """A signal ends with no entry or close sent for it."""

    kind: Literal["refused"] = "refused"
    signal_id: str
    status: Status
    reason: Reason
    detail: str


class Ending(Part):
    """A whole lot is to go: its entry cancelled, and whatever that fills closed."""

    kind: Literal["ending"] = "ending"
    lot: str
    reason: Reason
    detail: str
    signal_id: str | None = None


class Cut(Part):
    """Part of a lot is to be closed."""

    kind: Literal["cut"] = "cut"
    lot: str
    signal_id: str
    quantity: Decimal


class StopMoved(Part):
    kind: Literal["stop_moved"] = "stop_moved"
    lot: str
    signal_id: str
    level: Level
    """A price. In format 1 it may be a distance from the fill."""
    overrides_break_even: bool = False


class TargetsMoved(Part):
    """These take the place of the lot's targets that have not filled, and share what is left of it."""

    kind: Literal["targets_moved"] = "targets_moved"
    lot: str
    signal_id: str
    targets: tuple[Target, ...]


class Withdrawn(Part):
    """What is left of a limit entry is to be cancelled. What has filled stays."""

    kind: Literal["withdrawn"] = "withdrawn"
    lot: str
    signal_id: str | None = None


class Trailed(Part):
    """The price has gone further in favour of a lot with a trailing stop."""

    kind: Literal["trailed"] = "trailed"
    lot: str
    best_price: Decimal
    stop: Decimal | None = None
    """Absent while the stop has to wait for its move."""


class Refiltered(Part):
    """The venue has changed the step, tick or bounds of a lot's market."""

    kind: Literal["refiltered"] = "refiltered"
    lot: str
    market: Market


class Watched(Part):
    """These of a lot's targets do not rest at the venue. Placement watches the price for them."""

    kind: Literal["watched"] = "watched"
    lot: str
    targets: tuple[int, ...]


class Reached(Part):
    """The price has reached a watched target, whose share is to be sold at the market."""

    kind: Literal["reached"] = "reached"
    lot: str
    target: int
    quantity: Decimal


class Home(Part):
    """Where an account is traded."""

    endpoint: str
    """The venue, its network and its host."""
    key: str
    """A hash of the API key."""


class Located(Part):
    """After a change of venue, host or key, an order of ours was found there, so it is the same account."""

    kind: Literal["located"] = "located"
    lot: str
    home: Home


# Orders


class Terms(Part):
    """What an entry's intent fixes for its lot."""

    market: Annotated[Market, AfterValidator(one_copy)]
    traits: Annotated[Traits, AfterValidator(one_copy)] = Traits()
    hedged: bool = False
    reference_price: Decimal
    """The price that the entry was sized and checked at."""
    stop: Level
    targets: tuple[Target, ...] = ()
    break_even: bool = False
    cancel_at: Millis | None = None
    attached_stop: Decimal | None = None
    """The trigger of a stop that the entry's request carries. That one is then the first stop."""
    stop_first: bool = False
    """The stop is sent ahead of the fill. A limit entry is then held until that is confirmed."""
    first_stop_id: str
    first_stop_deadline: Millis
    """The first stop leaves straight after the fill, under this intent, so it needs no append of its own."""
    position_read_at: Millis
    """When the account's position on this symbol was last known."""
    dollar_rate: Decimal = Decimal(1)
    """Dollars per unit of the quote currency."""
    home: Annotated[Home, AfterValidator(one_copy)] | None = None
    """Absent in format 1."""
    trail: Level | None = None
    multiplier: Decimal = Decimal(1)
    """What the signal's size was scaled by. A close's `amount` is scaled alike."""
    isolated: bool = False
    """The policy asks for isolated margin. On OKX each order of the lot has to say so."""


class Intent(Part):
    """One order that may be sent, once, before its deadline."""

    kind: Literal["intent"] = "intent"
    client_id: str
    lot: str
    """The id of the signal that opens the lot."""
    leg: Leg
    side: Side
    """The side of the position, also for an order that reduces it."""
    quantity: Decimal
    price: Decimal | None = None
    """An entry's limit, or the trigger of a stop or a target. Absent: a market order."""
    deadline: Millis
    target: int | None = None
    """Which of the lot's targets this order takes."""
    signal_id: str | None = None
    """The signal that asked for this close."""
    terms: Terms | None = None
    partner: "Intent | None" = None
    """On spot: the target that leaves in the same request as this stop."""
    part: int = 0
    """Which of several orders this is, where the venue takes none as large as the whole stop or target."""
    early: bool = False
    """A stop for more than its entry has filled."""
    again: bool = False
    """Another try at a stop whose fate is unknown, under the same id, which the venue refuses if that stop stands."""

    @property
    def is_held(self) -> bool:
        """A limit entry whose stop goes first is sent only when it has been `Cleared`."""
        return self.terms is not None and self.terms.stop_first and self.price is not None


class Adopted(Part):
    """Part of a foreign position has become a lot. `entry` is never sent: it is filled at its reference price."""

    kind: Literal["adopted"] = "adopted"
    lot: str
    entry: Intent


class Cleared(Part):
    """A limit entry that was held for its stop may be sent, once, before this deadline."""

    kind: Literal["cleared"] = "cleared"
    client_id: str
    deadline: Millis


class Cancel(Part):
    """The intent to cancel an order. From here on, that order is not counted on."""

    kind: Literal["cancel"] = "cancel"
    client_id: str
    deadline: Millis
    reason: Reason | None = None
    """Why an entry is cancelled."""


class Ack(Part):
    kind: Literal["ack"] = "ack"
    report: OrderReport
    first_stop: Intent | None = None
    """The stop that was sent straight after this entry's fill."""


class Reject(Part):
    """The order does not exist, for certain."""

    kind: Literal["reject"] = "reject"
    client_id: str
    reason: Reason
    detail: str
    code: str | None = None
    """The venue's own. Absent: the request never left."""


class Unknown(Part):
    kind: Literal["unknown"] = "unknown"
    client_id: str
    reason: Reason
    detail: str


class Found(Part):
    kind: Literal["found"] = "found"
    report: OrderReport
    asked_at: Millis


class Missing(Part):
    """The venue answered a look-up with "no such order". Reads lag, so alone this proves nothing."""

    kind: Literal["missing"] = "missing"
    client_id: str
    asked_at: Millis


class Absent(Part):
    """The order's deadline is long past, and look-ups, fills and position all show no trace of it."""

    kind: Literal["absent"] = "absent"
    client_id: str
    reason: Reason | None = None
    """Set when it is a person's word, not the venue's."""


Evidence = Ack | Reject | Unknown | Found | Missing


# Positions


class Doubted(Part):
    """A read of the position disagreed with the book. Entries on the symbol wait for the reconciler."""

    kind: Literal["doubted"] = "doubted"
    symbol: str
    held: Position | None = None
    """Set once fills have been read too, and do not explain it."""


class Intruded(Part):
    """Something else trades an account that is marked `exclusive`. It no longer counts as that, until a `resume`."""

    kind: Literal["intruded"] = "intruded"
    detail: str


class Squared(Part):
    """The book and the venue agree on a symbol."""

    kind: Literal["squared"] = "squared"
    symbol: str
    foreign: Position
    """What the account holds that is not ours."""
    fills_from: Millis
    counted: tuple[str, ...] = ()
    """The ids of those fills since `fills_from` that `foreign` already includes."""
    foreign_orders: tuple[str, ...] = ()
    foreign_stops: int = 0
    """How many of those are conditional, and so take a slot."""


class Measured(Part):
    """What a contract is on a symbol where the account holds something that is not ours. It decides nothing."""

    kind: Literal["measured"] = "measured"
    symbol: str
    unit: Unit


class Margined(Part):
    """The prices at which the venue would liquidate the sides that we hold, where they are near enough to matter."""

    kind: Literal["margined"] = "margined"
    symbol: str
    liquidation_prices: dict[Side, Decimal]


class Oversold(Part):
    """A lot's orders have closed this much of a position that was not the lot's. No entries until `onceward resume`."""

    kind: Literal["oversold"] = "oversold"
    lot: str
    quantity: Decimal
    detail: str


class Presumed(Part):
    """The position grew while this lot's entry was unknown, and no foreign order explains it."""

    kind: Literal["presumed"] = "presumed"
    lot: str
    quantity: Decimal


class Shrunk(Part):
    """Something other than its own orders took part of a lot."""

    kind: Literal["shrunk"] = "shrunk"
    lot: str
    quantity: Decimal
    price: Decimal | None = None
    detail: str
    fills: dict[str, Decimal] | None = None
    """How much each fill took of it, by the fill's id, or by `order` and its order's id if it was not listed yet.
    Absent: no fills are known to add up to it."""


class Dusted(Part):
    """What is left of a spot lot is too small to sell. It stays in the account, and is no longer followed."""

    kind: Literal["dusted"] = "dusted"
    lot: str
    quantity: Decimal


class Listed(Part):
    """A symbol that we hold has left the venue's markets, or come back."""

    kind: Literal["listed"] = "listed"
    symbol: str
    listed: bool


# The account


class Interrupted(Part):
    """An outage has begun. A new owner records one for each account, from the last owner's last heartbeat."""

    kind: Literal["interrupted"] = "interrupted"
    cause: Reason
    detail: str
    since: Millis
    excused_ms: int = 0
    """How much of it was a clean shutdown."""


class Synced(Part):
    kind: Literal["synced"] = "synced"
    hedged: bool


class ClockStepped(Part):
    """The venue's clock has jumped. The book's timers jump with it, so that each runs as long as it would have."""

    kind: Literal["clock_stepped"] = "clock_stepped"
    by_ms: int
    """Whatever it is, no timer is left to start in the future."""


class Vetted(Part):
    """What the account's key may do has changed. While there is an objection, no entry is sent."""

    kind: Literal["vetted"] = "vetted"
    objection: str | None = None


OrderState = Literal["held", "sent", "unknown", "acked", "open", "triggered", "filled", "ended", "rejected", "absent"]


class Repair(Part):
    """An order that was sent about an outage, or the cancel of one."""

    at: Millis
    is_cancel: bool
    order: Intent
    """As the venue has it, if that is known. Without `terms` and `partner`."""
    unit: Unit
    state: OrderState
    """The order's, as last known before the report, or before the same request was sent again."""
    filled: Decimal = Decimal(0)
    detail: str | None = None
    """Why the order was refused, or is unknown."""


class OutageReport(Part):
    kind: Literal["outage_report"] = "outage_report"
    cause: Reason
    detail: str
    since: Millis
    until: Millis
    differences: tuple[str, ...] = ()
    orders: tuple[Intent, ...] = ()
    cancels: tuple[str, ...] = ()
    manage_only: bool = False
    repairs: tuple[Repair, ...] = ()
    """The orders and cancels in the order in which they left, with what came of each. Absent before format 3."""


class Restricted(Part):
    """No entries until `onceward resume`."""

    kind: Literal["restricted"] = "restricted"
    reason: Literal[Reason.HALTED, Reason.MANAGE_ONLY]
    detail: str


class Commanded(Part):
    kind: Literal["commanded"] = "commanded"
    command: Command
    offset: int
    """Its place on `control`."""
    spares_own_halt: bool = False
    """A `resume` of many accounts does not lift a halt that was given for this one."""


class ControlSeen(Part):
    """The commands that follow are from this `control`. If it has been made again, its offsets have begun afresh."""

    kind: Literal["control_seen"] = "control_seen"
    born: Millis
    """The timestamp of its first record."""


class TopicFault(Part):
    """A record that cannot be read has been set aside, or a topic has been deleted and made again."""

    kind: Literal["topic_fault"] = "topic_fault"
    topic: str
    partition: int
    offset: int | None = None
    """Absent: the fault is the whole topic's."""
    detail: str
    holds: bool = False
    """The record may be a real intent, signal or halt, so no entry is sent until `onceward resume`."""


class AlertCode(StrEnum):
    BARE_POSITION = "bare_position"
    CLOSED_UNPROTECTED = "closed_unprotected"
    CLOSE_FAILING = "close_failing"
    TARGET_FAILING = "target_failing"
    CANCEL_FAILING = "cancel_failing"
    UNKNOWN_ORDER = "unknown_order"
    LATE_FIND = "late_find"
    UNEXPLAINED_POSITION = "unexplained_position"
    DELISTED = "delisted"
    UNREACHABLE = "unreachable"
    NO_RECONCILER = "no_reconciler"
    MANAGE_ONLY = "manage_only"
    HALTED = "halted"
    CLOCK_SKEW = "clock_skew"
    UNSAFE_KEY = "unsafe_key"
    OVERSOLD = "oversold"
    WRONG_ACCOUNT = "wrong_account"
    LIQUIDATION_FIRST = "liquidation_first"
    UNREADABLE_RECORD = "unreadable_record"
    TOPIC_REPLACED = "topic_replaced"
    NO_KEY = "no_key"
    INTERNAL_ERROR = "internal_error"
    NOT_CONFIGURED = "not_configured"
    SWEEP_OVERDUE = "sweep_overdue"
    NOT_EXCLUSIVE = "not_exclusive"
    STREAM_SILENT = "stream_silent"


class Alert(Part):
    """Something needs a person, or no longer does."""

    kind: Literal["alert"] = "alert"
    code: AlertCode
    subject: str = ""
    """A signal id or a symbol; empty for the whole account."""
    detail: str
    firing: bool = True


Event = (
    Received
    | Chained
    | Noted
    | CaughtUp
    | Refused
    | Ending
    | Cut
    | StopMoved
    | TargetsMoved
    | Withdrawn
    | Trailed
    | Adopted
    | Refiltered
    | Watched
    | Reached
    | Located
    | Intent
    | Cleared
    | Cancel
    | Evidence
    | Absent
    | Doubted
    | Squared
    | Intruded
    | Measured
    | Margined
    | Oversold
    | Presumed
    | Shrunk
    | Dusted
    | Booked
    | Funded
    | FundingRead
    | Listed
    | Interrupted
    | Synced
    | ClockStepped
    | Vetted
    | OutageReport
    | Restricted
    | Commanded
    | ControlSeen
    | TopicFault
    | Alert
)


# The partition


class Owner(Part):
    """Claims the partition. This record's offset is the epoch of everything that its writer appends next."""

    kind: Literal["owner"] = "owner"
    instance: str


class Heartbeat(Part):
    kind: Literal["heartbeat"] = "heartbeat"
    published: int
    """Kafka has the results of every record before this offset."""
    venue_time: Millis | None = None
    """What the books are aged by. The writer's own clock could be hours ahead, and make them forget too soon."""
    leaving: bool = False
    """A clean shutdown."""
    awaits_bookings: bool = False
    """A lot is not forgotten before its fills and funding are booked. Before format 3 none were."""


class JournalRecord(Message):
    """A record on `events`: either a mark on the partition, or events of one account, which stand or fall together."""

    v: Literal[1, 2, 3] = 3  # type: ignore[assignment]
    """Format version. Each adds events and fields to the last, and changes none. An `owner` mark is always 1."""
    epoch: int | None = None
    """Absent on an `owner` mark."""
    at: Millis
    mark: Annotated[Owner | Heartbeat, Field(discriminator="kind")] | None = None
    account: str | None = None
    events: tuple[Annotated[Event, Field(discriminator="kind")], ...] = ()
