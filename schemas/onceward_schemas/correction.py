"""Facts that the reconciler read at a venue. Placement decides what follows from them."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from onceward_schemas.booking import Booked, FundingRead
from onceward_schemas.event import Evidence, Home, Interrupted, Vetted
from onceward_schemas.message import Message, Millis, Part
from onceward_schemas.signal import Side
from onceward_schemas.units import Unit
from onceward_schemas.venue import Fill, Funding, OrderReport, Position


class OrderEvidence(Part):
    """Evidence on single orders: a look-up, or a reply that reached a former owner of the account."""

    kind: Literal["sightings"] = "sightings"
    evidence: tuple[Annotated[Evidence, Field(discriminator="kind")], ...]


class SymbolSnapshot(Part):
    orders: tuple[OrderReport, ...] = ()
    """Every open order, whoever placed it, and those of ours that a look-up found."""
    missing: tuple[str, ...] = ()
    """Ours that are neither open nor known to a look-up."""
    fills: tuple[Fill, ...] | None = None
    """Absent when there was no need to read them."""
    listed: bool = True


class AccountSnapshot(Part):
    """An account at one time. Every read in it was answered, in full."""

    kind: Literal["survey"] = "survey"  # Its stored name.
    basis: int
    """The book's version before the first request. The snapshot is stale for a symbol that has changed since."""
    wanted_at: Millis
    """When it was due, before any wait for our own rate budget."""
    asked_at: Millis
    """The earliest that the venue's clock can have shown at the first request."""
    symbols: dict[str, SymbolSnapshot]
    positions: dict[str, Position]
    liquidation_prices: dict[str, dict[Side, Decimal]] = Field(default_factory=dict)
    unreadable_positions: tuple[str, ...] = ()
    """Symbols with no lot, on which the venue lists a position that could not be read. They are not flat."""
    only_asked: bool = False
    """`positions` speaks only of `symbols`, as on spot. Otherwise a symbol that it leaves out is flat."""
    hedged: bool | None = None
    """Set in a resync."""
    vetted: Vetted | None = None
    """Set when the key's permissions were asked for."""
    units: dict[str, Unit] = Field(default_factory=dict)
    """Of `positions`, where the venue lists the market."""


class Unreachable(Part):
    kind: Literal["unreachable"] = "unreachable"
    basis: int
    interrupted: Interrupted


StreamState = Literal["trusted", "silent"]


class Sweep(Part):
    """How punctually one account is swept. A sweep that finds nothing leaves no other trace than its snapshot."""

    age_ms: int | None = None
    """Of the last read of the whole account. Absent: this reconciler has not finished one."""
    late_ms: int
    """Since the next was due. Negative until then."""
    queued_ms: int = 0
    """About how long that one has waited for the rate budget."""
    stream: StreamState | None = None
    """Silent: the order stream has missed an order of ours, or was trusted and has long been down."""


class Alive(Part):
    """A reconciler has caught up with this partition and is watching it."""

    kind: Literal["alive"] = "alive"
    offset: int
    """How far it has read the journal."""
    sweeps: dict[str, Sweep] | None = None
    """By account, in every fifth record."""


class Bookings(Part):
    kind: Literal["bookings"] = "bookings"
    bookings: tuple[Booked, ...]


class FundingStatement(Part):
    """Every payment on the account since before the last statement, whoever's position it was for."""

    kind: Literal["funding"] = "funding"
    payments: tuple[Funding, ...]
    read: FundingRead
    elsewhere: tuple[str, ...] = ()
    """Lots that were traded under another key, and cannot be found under this one."""


class Mark(Part):
    endpoint: str
    symbol: str
    """Its key."""
    price: Decimal


class Marks(Part):
    """The present prices of what is held. They are for people, and nothing is decided by them."""

    kind: Literal["marks"] = "marks"
    marks: tuple[Mark, ...]


Fact = OrderEvidence | AccountSnapshot | Unreachable | Alive | Bookings | FundingStatement | Marks


class Correction(Message):
    """A record on `corrections`."""

    account: str | None = None
    home: Home | None = None
    """Where the reconciler read it."""
    fact: Annotated[Fact, Field(discriminator="kind")]
