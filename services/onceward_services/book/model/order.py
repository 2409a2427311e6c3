"""One order of ours, and the states that it can pass through."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason

ZERO = Decimal(0)


class State(StrEnum):
    HELD = "held"  # A limit entry that waits for its stop. It cannot have left.
    SENT = "sent"  # The intent is durable, so the request may have left.
    UNKNOWN = "unknown"
    ACKED = "acked"  # Accepted, but not yet read back: no stop counts on an ack alone.
    OPEN = "open"
    TRIGGERED = "triggered"
    FILLED = "filled"
    ENDED = "ended"
    REJECTED = "rejected"
    ABSENT = "absent"


_EXISTS = frozenset({State.ACKED, State.OPEN, State.TRIGGERED, State.FILLED, State.ENDED})

TRANSITIONS: dict[State, frozenset[State]] = {
    State.HELD: frozenset({State.SENT, State.ENDED, State.REJECTED}),
    State.SENT: _EXISTS | {State.UNKNOWN, State.REJECTED, State.ABSENT},
    # A slow reply can still arrive, and it may be a refusal.
    State.UNKNOWN: _EXISTS | {State.REJECTED, State.ABSENT},
    # A venue can accept a stop and then lose it.
    State.ACKED: _EXISTS - {State.ACKED} | {State.ABSENT},
    State.OPEN: frozenset({State.TRIGGERED, State.FILLED, State.ENDED, State.ABSENT}),
    State.TRIGGERED: frozenset({State.FILLED, State.ENDED, State.ABSENT}),
    State.FILLED: frozenset(),
    State.ENDED: frozenset(),
    State.REJECTED: frozenset(),
    # The only way back by evidence. Reads can lag without bound, so `found` overrules `absent`.
    State.ABSENT: _EXISTS,
}

_CONDITIONAL = frozenset({Leg.STOP, Leg.TARGET})
_SETTLED = frozenset({State.FILLED, State.ENDED, State.REJECTED, State.ABSENT})


@dataclass(slots=True)
class Order:
    intent: Intent
    sent_at: Millis
    state: State
    state_at: Millis
    venue_id: str | None = None
    filled: Decimal = ZERO
    average_price: Decimal | None = None
    base_fee: Decimal = ZERO
    filled_at: Millis = 0
    inferred: bool = False
    reason: Reason | None = None  # Why it is, or was, unknown or rejected.
    detail: str | None = None
    code: str | None = None  # The venue's, for a refusal.
    asked_at: Millis = 0  # The start of the last look-up that was answered.
    missing_since: Millis | None = None
    cancels: int = 0
    cancelled_at: Millis = 0
    first_sent_at: Millis | None = None  # Set once a stop has been sent again under its id.
    loosened: bool = False  # The owner has moved this stop further from the price.
    twin_seen_at: Millis = 0  # When a late copy of this resent stop last showed as open.

    @property
    def id(self) -> str:
        return self.intent.client_id

    @property
    def leg(self) -> Leg:
        return self.intent.leg

    @property
    def settled(self) -> bool:
        return self.state in _SETTLED

    @property
    def standing(self) -> bool:
        """Read back from the venue, still there as far as we know, and not being cancelled."""
        return self.state is State.OPEN and self.missing_since is None and not self.cancels

    @property
    def is_confirmed(self) -> bool:
        """A fill with its price, or a stop or a target that stands. It leaves nothing to look up."""
        if self.average_price is not None and self.state is State.FILLED:
            return True
        return self.standing and not self.filled and self.leg in _CONDITIONAL

    @property
    def in_doubt(self) -> bool:
        """It may have traded without our knowing, and is not simply waiting for its price."""
        if self.state in (State.ACKED, State.OPEN):
            return self.intent.price is None or self.missing_since is not None
        return not self.settled and self.state is not State.HELD

    @property
    def unconfirmed(self) -> bool:
        """It may be at the venue, and may not."""
        is_missing = self.state is State.OPEN and self.missing_since is not None
        return is_missing or self.state in (State.SENT, State.UNKNOWN, State.ACKED)

    @property
    def resent(self) -> bool:
        return self.first_sent_at is not None

    @property
    def unpriced(self) -> bool:
        return self.filled > 0 and self.average_price is None

    def move(self, state: State, at: Millis) -> bool:
        """Change state if the table allows it. Evidence comes late and twice, so a move that it forbids is no error."""
        if state not in TRANSITIONS[self.state]:
            return False
        self.state, self.state_at = state, at
        return True
