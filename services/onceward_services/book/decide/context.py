"""What the planner may know beyond the book (`PlanContext`), and what it hands back (`Plan`)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple, Protocol

from onceward_schemas.correction import StreamState
from onceward_schemas.event import Cancel, Cleared, Event, Home, Intent
from onceward_schemas.message import Millis, ms
from onceward_schemas.policy import Policy
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.venue import Margin, Market, Position, Traits
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.markets import Markets
from onceward_services.book.model.order import Order
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import Book


class ReadRequest(StrEnum):
    """Something that a plan could not go on without."""

    MARKETS = "markets"
    PRICE = "price"
    EQUITY = "equity"
    POSITION = "position"
    LEVERAGE = "leverage"
    MARGIN = "margin"
    NEW_MARGIN = "new margin"
    """The margin that a waiting open asks for is set, and read back."""
    ORDER = "order"
    FILL_PRICE = "fill price"
    """A look-up for an entry's price alone, which no order needs yet. It goes after the orders that wait."""
    PRICE_RANGE = "price range"
    HOME = "home"
    CLOCK = "clock"


class PositionCheck(NamedTuple):
    """The read of a position just before an entry, which catches a trade made by hand."""

    position: Position | None
    """None: there was no need, or no means, to read it."""
    at: Millis
    basis: int
    """The book's version when it was asked for."""
    liquidation_prices: Mapping[Side, Decimal] = {}
    isolated: frozenset[Side] = frozenset()


class MarginCheck(NamedTuple):
    """The leverage and margin mode that the venue shows for a waiting open."""

    margin: Margin
    obstacle: str | None = None
    """Why they could not be changed."""


class PriceRange(NamedTuple):
    low: Decimal
    high: Decimal


ANY_PRICE = PriceRange(Decimal(0), Decimal("Infinity"))


NEXT_ENTRY = ""
"""In place of a lot's id: the turn for whichever entry of the account goes next."""


class TurnRequest(NamedTuple):
    lot: str
    is_wanted: bool
    """False gives the turn up."""


class Writes(NamedTuple):
    orders: int
    cancels: int

    @classmethod
    def among(cls, events: list[Event]) -> "Writes":
        orders = sum(isinstance(event, Intent | Cleared) for event in events)
        return cls(orders, sum(isinstance(event, Cancel) for event in events))


class ReadAhead(Protocol):
    """What was read before any signal asked for it. It may be older than a reading that a signal has waited for."""

    def price(self, symbol: str) -> Decimal | None: ...

    def equity(self, market: Market) -> Decimal | None: ...


class Readings(Protocol):
    """What has been read at the venue for one account. A reading that is missing or stale is None."""

    @property
    def ahead(self) -> ReadAhead: ...

    @property
    def snapshot_at(self) -> Millis:
        """When the reconciler last read the account's positions."""

    @property
    def unreadable_positions(self) -> tuple[str, ...]:
        """The symbols whose position it could not make out then."""

    def price(self, symbol: str) -> Decimal | None: ...

    def is_price_ageing(self, symbol: str) -> bool:
        """It is still fresh, and should be read again now to stay so."""

    def price_since(self, symbol: str, since: Millis) -> Decimal | None:
        """A fresh one that was asked for no earlier than this."""

    def equity(self, symbol: str) -> Decimal | None: ...

    def position_check(self, symbol: str) -> PositionCheck | None: ...

    def isolated_leverage(self, symbol: str) -> Decimal | None:
        """Zero on cross margin, and where there was no means to read it."""

    def margin_check(self, signal_id: str) -> MarginCheck | None: ...

    @property
    def is_setting_margin(self) -> bool: ...

    def price_range(self, client_id: str) -> PriceRange | None:
        """Since that stop was first sent. `ANY_PRICE` if the venue could not say."""

    @property
    def finds_lots_here(self) -> bool | None:
        """Whether an order of the lots that were opened at another home was found at this one."""


class PlanContext(Protocol):
    """What the planner may know about one account: its policy, markets and cached reads. Asking changes nothing."""

    @property
    def readings(self) -> Readings: ...

    @property
    def at_rest(self) -> Mapping[str, int]:
        """The lots that need nothing until they change, each with the version at which a plan found that."""

    @property
    def now(self) -> Millis:
        """By the venue's clock."""

    @property
    def prefix(self) -> str: ...

    @property
    def policy(self) -> Policy: ...

    @property
    def traits(self) -> Traits: ...

    @property
    def sets_margin(self) -> bool:
        """The venue's adapter can set leverage and margin mode."""

    @property
    def markets(self) -> Markets | None: ...

    @property
    def has_reconciler(self) -> bool:
        """A reconciler is alive, so a lost reply would be followed up."""

    @property
    def overdue_sweep(self) -> str | None:
        """What to tell a person, if by the reconciler's last report the account's sweep is too late."""

    @property
    def stream(self) -> StreamState | None:
        """The account's order stream, by the reconciler's last report."""

    @property
    def banned_until(self) -> Millis:
        """The end of the last ban, past or future."""

    @property
    def clock_skew_ms(self) -> int: ...

    @property
    def broker_behind_ms(self) -> int:
        """How far the venue's clock is ahead of Kafka's, by which a signal's age is judged."""

    @property
    def home(self) -> Home: ...

    @property
    def key_fault(self) -> str | None:
        """Why the key that the config names cannot be used. An earlier one may still serve the open lots."""

    @property
    def has_key(self) -> bool: ...

    @property
    def takes_entries(self) -> bool: ...

    @property
    def closing_down(self) -> bool:
        """This instance is shutting down, and no other will take the account over."""

    @property
    def can_poll_another(self) -> bool:
        """The rate budget can follow one more resting entry that has no stop."""

    def poll_every_ms(self, *, covered: bool) -> int:
        """For a resting entry that has its stop, or one that has none."""

    @property
    def is_entry_queued(self) -> bool:
        """The turn for `NEXT_ENTRY` has been asked for, and the account is planned again when it comes."""

    def turn(self, lot: str) -> Millis | None:
        """Since when it has been this lot's turn to be closed or have its stop moved, or that of `NEXT_ENTRY`.

        Whatever leaves no position bare by waiting takes turns, so that a stop never queues behind a crowd.
        """

    def affords(self, priority: Priority, planned: Writes) -> bool:
        """The rate budget has room for an order of this priority, after the writes that are in the plan already."""


class Wait(Exception):
    """A signal cannot go on yet. If it expires meanwhile, this is the reason."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


class Deny(Exception):
    """A signal is refused, by us and not by the venue."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


RETRY_MS = 250
FRESH_MS = 5_000
"""How long a turn and the readings taken for a waiting signal are good for. They are used in the next batch, which
normally comes within milliseconds; were this tight, an overloaded process would read and read, and never send."""


@dataclass(slots=True)
class Plan:
    """All that follows from one pass over an account, as values. Placement carries them out (`Batch._plan`)."""

    context: PlanContext
    events: list[Event] = field(default_factory=list)
    """To journal. An intent among them is sent once it is durable."""
    reads: list[tuple[ReadRequest, str]] = field(default_factory=list)
    """Readings that it lacked, each with its symbol, client id or signal id."""
    ageing_prices: list[str] = field(default_factory=list)
    """Symbols whose price it used, and that should be read again before the next plan needs it."""
    turns: list[TurnRequest] = field(default_factory=list)
    at_rest: dict[str, int] = field(default_factory=dict)
    """Lots to add to `PlanContext.at_rest`."""
    wake_at: Millis | None = None
    """When to plan again if nothing happens first."""

    def due(self, at: Millis) -> bool:
        """Whether the time has come. If not, the plan is made again when it has."""
        if self.context.now >= at:
            return True
        self.wake(at)
        return False

    def wake(self, at: Millis) -> None:
        """Have the plan be made again at this later time, if not before."""
        self.wake_at = at if self.wake_at is None else min(self.wake_at, at)

    def include(self, part: "Plan") -> None:
        """Writes that no longer fit are left to the next pass, which follows as soon as this one is recorded."""
        if self._has_room_for(part.events):
            self.events += part.events
        self.reads += part.reads
        self.ageing_prices += part.ageing_prices
        self.turns += part.turns
        if part.wake_at is not None:
            self.wake(part.wake_at)

    def _has_room_for(self, events: list[Event]) -> bool:
        """The part was judged by its own priorities, but as if it were alone. Here it must fit at the lowest."""
        if not (any(Writes.among(events)) and any(Writes.among(self.events))):
            return True
        return self.context.affords(Priority.ENTER, Writes.among(self.events + events))

    def may_send(self, priority: Priority) -> bool:
        """Rate budget is checked before the intent, so that no queue stands between an intent and its request."""
        if not self.due(self.context.banned_until):
            return False
        if not self.context.affords(priority, Writes.among(self.events)):
            self.wake(self.context.now + RETRY_MS)
            return False
        return True

    def turn(self, lot: str) -> Millis | None:
        """Since when the lot has had its turn. If it has none, asks for one."""
        if (since := self.context.turn(lot)) is None:
            self.turns.append(TurnRequest(lot, is_wanted=True))
        return since

    def turn_to_exit(self, lot: str) -> Millis | None:
        """Given up while the venue would take no order, so that what is read at the start of a turn is fresh."""
        if self.may_send(Priority.CLOSE):
            return self.turn(lot)
        self.turns.append(TurnRequest(lot, is_wanted=False))
        return None

    @property
    def deadline(self) -> Millis:
        return self.context.now + ms(self.context.policy.send_window_s)

    def price(self, symbol: str) -> Decimal | None:
        """Asks for it if it is not fresh."""
        if (price := self.context.readings.price(symbol)) is None:
            self.reads.append((ReadRequest.PRICE, symbol))
        elif self.context.readings.is_price_ageing(symbol):
            self.ageing_prices.append(symbol)
        return price

    def read_back(self, order: Order, since: Millis) -> bool:
        """Whether a look-up begun after `since` has been answered. If not, asks for one."""
        if order.asked_at >= since:
            return True
        self.reads.append((ReadRequest.ORDER, order.id))
        return False

    def keep_reading(self, order: Order, request: ReadRequest = ReadRequest.ORDER) -> None:
        """Look an order up at once, and then after waits that double, up to five seconds."""
        since = max(order.state_at, order.cancelled_at)
        wait = min(5_000, max(100, order.asked_at - since))
        if order.asked_at < since or self.due(order.asked_at + wait):
            self.reads.append((request, order.id))


def restless_lots(context: PlanContext, book: Book) -> list[Lot]:
    """Those that no plan has found at rest since they last changed. The others are open, with nothing under way."""
    at_rest, signals = context.at_rest, book.signals
    return [lot for lot in book.lots() if at_rest.get(lot_id := lot.id) != signals[lot_id].version]


def try_timeout_ms(policy: Policy) -> int:
    """For one try at a stop or a target: short enough to leave time for more before the lot must be closed."""
    return ms(min(policy.request_timeout_s, policy.protect_within_s / 5))
