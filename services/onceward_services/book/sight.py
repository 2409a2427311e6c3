"""What planning may know beyond the book, and what it hands back."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum, StrEnum
from typing import NamedTuple, Protocol

from onceward_infra.settings import Policy
from onceward_schemas.event import Event, Home
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.venue import Position, Traits
from onceward_services.book.markets import Markets
from onceward_services.book.order import Order


def ms(seconds: float) -> int:
    return round(seconds * 1000)


class Priority(IntEnum):
    """Who gets the last of a rate budget."""

    PROTECT = 0
    CLOSE = 1
    RESOLVE = 2
    ENTER = 3
    SWEEP = 4


class Want(StrEnum):
    """Something that a plan could not go on without."""

    MARKETS = "markets"
    PRICE = "price"
    EQUITY = "equity"
    POSITION = "position"
    LEVERAGE = "leverage"
    ORDER = "order"
    PRICE_RANGE = "price range"
    HOME = "home"
    CLOCK = "clock"


class Glance(NamedTuple):
    """The last word on a position before an entry."""

    position: Position | None
    """None: there was no need, or no means, to read it."""
    at: Millis
    basis: int


class PriceRange(NamedTuple):
    low: Decimal
    high: Decimal


ANY_PRICE = PriceRange(Decimal(0), Decimal("Infinity"))


class Sight(Protocol):
    """One account at one instant. A reading that is missing or stale is None, and the plan asks for it."""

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
    def markets(self) -> Markets | None: ...

    @property
    def reconciled(self) -> bool:
        """A reconciler is watching, so a lost reply would be followed up."""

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
    def finds_lots_here(self) -> bool | None:
        """Whether an order of the lots that were opened at another home was found at this one."""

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

    def turn(self, lot: str = "") -> Millis | None:
        """Since when it has been this lot's turn to be closed or have its stop moved, or else the next entry's.

        Whatever leaves no position bare by waiting takes turns, so that a stop never queues behind a crowd.
        """

    def forfeit(self, lot: str) -> None:
        """Gives up the lot's turn, if it has one."""

    def affords(self, priority: Priority) -> bool: ...

    def price(self, symbol: str) -> Decimal | None: ...

    def price_since(self, symbol: str, since: Millis) -> Decimal | None:
        """A fresh one that was asked for no earlier than this."""

    def equity(self, symbol: str) -> Decimal | None: ...

    def glance(self, symbol: str) -> Glance | None: ...

    def isolated_leverage(self, symbol: str) -> Decimal | None:
        """Zero on cross margin, and where there was no means to read it."""

    def price_range(self, client_id: str) -> PriceRange | None:
        """Since that stop was first sent. `ANY_PRICE` if the venue could not say."""


class Wait(Exception):
    """A signal cannot go on yet. If it expires meanwhile, this is the reason."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


class Deny(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason, self.detail = reason, detail


RETRY_MS = 250
FRESH_MS = 5_000
"""How long a turn and the readings taken for a waiting signal are good for. They are used in the next round, which
normally comes within milliseconds; were this tight, an overloaded process would read and read, and never send."""


@dataclass(slots=True)
class Plan:
    """The events to journal, the readings to take, and when to plan again if nothing happens first."""

    sight: Sight
    events: list[Event] = field(default_factory=list)
    wants: list[tuple[Want, str]] = field(default_factory=list)
    wake_at: Millis | None = None

    def due(self, at: Millis) -> bool:
        """Whether the time has come. If not, the plan is made again when it has."""
        if self.sight.now >= at:
            return True
        self.wake_at = at if self.wake_at is None else min(self.wake_at, at)
        return False

    def take(self, part: "Plan") -> None:
        self.events += part.events
        self.wants += part.wants
        if part.wake_at is not None:
            self.due(part.wake_at)

    def may_send(self, priority: Priority) -> bool:
        """Rate budget is checked before the intent, so that no queue stands between an intent and its request."""
        return self.due(self.sight.banned_until) and (
            self.sight.affords(priority) or self.due(self.sight.now + RETRY_MS)
        )

    def turn_of(self, lot: str) -> Millis | None:
        """None while the venue would take no order. What is read at the start of a turn is thus fresh when used."""
        if self.may_send(Priority.CLOSE):
            return self.sight.turn(lot)
        self.sight.forfeit(lot)
        return None

    @property
    def deadline(self) -> Millis:
        return self.sight.now + ms(self.sight.policy.send_window_s)

    def price(self, symbol: str) -> Decimal | None:
        """Asks for it if it is not fresh."""
        if (price := self.sight.price(symbol)) is None:
            self.wants.append((Want.PRICE, symbol))
        return price

    def read_back(self, order: Order, since: Millis) -> bool:
        """Whether a look-up begun after `since` has been answered. If not, asks for one."""
        if order.asked_at >= since:
            return True
        self.wants.append((Want.ORDER, order.id))
        return False

    def keep_reading(self, order: Order) -> None:
        """Look an order up at once, and then after waits that double, up to five seconds."""
        since = max(order.state_at, order.cancelled_at)
        wait = min(5_000, max(100, order.asked_at - since))
        if order.asked_at < since or self.due(order.asked_at + wait):
            self.wants.append((Want.ORDER, order.id))


def try_timeout_ms(policy: Policy) -> int:
    """For one try at a stop or a target: short enough to leave time for more before the lot must be closed."""
    return ms(min(policy.request_timeout_s, policy.protect_within_s / 5))
