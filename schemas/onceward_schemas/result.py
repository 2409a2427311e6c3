"""What senders read back: results and dead letters."""

from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from onceward_schemas.message import Message, Part, to_json
from onceward_schemas.signal import Action, Side


class Status(StrEnum):
    INVALID = "invalid"
    DUPLICATE = "duplicate"
    EXPIRED = "expired"
    DENIED = "denied"
    REJECTED = "rejected"
    UNKNOWN = "unknown"
    NOT_PLACED = "not_placed"
    RESTING = "resting"
    CANCELLED = "cancelled"
    FILLED = "filled"
    PROTECTED = "protected"
    CLOSED = "closed"


class Reason(StrEnum):
    """Stable codes. The `detail` beside one is for people, and may change."""

    # The record could not be used.
    EMPTY = "empty"
    NOT_JSON = "not_json"
    TOO_LARGE = "too_large"
    UNKNOWN_FIELD = "unknown_field"
    MISSING_FIELD = "missing_field"
    BAD_VALUE = "bad_value"
    UNKNOWN_ACCOUNT = "unknown_account"
    UNKNOWN_GROUP = "unknown_group"
    ID_REUSED = "id_reused"
    # A duplicate.
    WITHIN_WINDOW = "within_window"
    ALREADY_HELD = "already_held"
    # What an expired entry was waiting for.
    TOO_OLD = "too_old"
    NO_RECONCILER = "no_reconciler"
    RESYNCING = "resyncing"
    BANNED = "banned"
    RATE_LIMIT = "rate_limit"
    VENUE_UNREACHABLE = "venue_unreachable"
    UNKNOWN_ORDER = "unknown_order"
    CLOSE_PENDING = "close_pending"
    POSITION_MISMATCH = "position_mismatch"
    # Denied by us.
    FROM_THE_FUTURE = "from_the_future"
    SUPERSEDED = "superseded"
    HALTED = "halted"
    MANAGE_ONLY = "manage_only"
    UNKNOWN_SYMBOL = "unknown_symbol"
    AMBIGUOUS_SYMBOL = "ambiguous_symbol"
    SYMBOL_NOT_ALLOWED = "symbol_not_allowed"
    MARKET_CLOSED = "market_closed"
    NO_STOP = "no_stop"
    STOP_WRONG_SIDE = "stop_wrong_side"
    STOP_TOO_FAR = "stop_too_far"
    STOP_ILLEGAL = "stop_illegal"
    STOP_PAST_LIQUIDATION = "stop_past_liquidation"
    NO_STOP_SLOT = "no_stop_slot"
    TARGET_WRONG_SIDE = "target_wrong_side"
    TARGET_ILLEGAL = "target_illegal"
    PRICE_ILLEGAL = "price_illegal"
    PRICE_MOVED = "price_moved"
    BELOW_MINIMUM = "below_minimum"
    ABOVE_MAXIMUM = "above_maximum"
    MAX_ORDER_NOTIONAL = "max_order_notional"
    MAX_POSITION_NOTIONAL = "max_position_notional"
    MAX_OPEN_LOTS = "max_open_lots"
    MAX_ENTRIES_PER_MINUTE = "max_entries_per_minute"
    MAX_DAILY_LOSS = "max_daily_loss"
    MAX_LEVERAGE = "max_leverage"
    MARGIN_NOT_SET = "margin_not_set"
    FOREIGN_POSITION = "foreign_position"
    OTHER_STRATEGY = "other_strategy"
    STRATEGY_LEFT_OUT = "strategy_left_out"
    WOULD_LOOSEN = "would_loosen"
    NOTHING_TO_ADOPT = "nothing_to_adopt"
    NOTHING_TO_CANCEL = "nothing_to_cancel"
    NOTHING_TO_CLOSE = "nothing_to_close"
    NOTHING_TO_MOVE = "nothing_to_move"
    AMBIGUOUS_SIDE = "ambiguous_side"
    TOO_MANY_WAITING = "too_many_waiting"
    INTERNAL_ERROR = "internal_error"
    # Refused by the venue.
    CLOCK = "clock"
    STALE_FILTERS = "stale_filters"
    POSITION_MODE = "position_mode"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    WOULD_TRIGGER = "would_trigger"
    NOTHING_TO_REDUCE = "nothing_to_reduce"
    UNSUPPORTED = "unsupported"
    BAD_KEY = "bad_key"
    OVERLOADED = "overloaded"
    VENUE_REFUSED = "venue_refused"
    # Why an outcome is, or was, unknown.
    TIMEOUT = "timeout"
    CONNECTION_LOST = "connection_lost"
    AMBIGUOUS_REPLY = "ambiguous_reply"
    OWNER_CHANGED = "owner_changed"
    RESOLVED = "resolved"
    ABANDONED = "abandoned"
    # How a lot ended, or why it has no stop.
    STOP_LOSS = "stop_loss"
    TAKE_PROFIT = "take_profit"
    SIGNAL = "signal"
    UNPROTECTED = "unprotected"
    EXTERNAL = "external"
    FLATTEN = "flatten"
    EXPIRED = "expired"
    SHUTDOWN = "shutdown"
    DUST = "dust"


TargetStatus = Literal["pending", "placed", "watched", "failed", "filled", "partly_filled", "cancelled"]


class OtherFee(Part):
    """The part of the fees that was paid in another asset than `settle`."""

    asset: str
    amount: Decimal
    rate: Decimal | None
    """At which it is counted: the worth of one unit in `settle`. If that is null, so are the totals."""


class Result(Message):
    """The whole current state of one signal on one account. The highest `version` wins."""

    signal_id: str
    account: str | None
    """Null only in an `invalid` result for a signal whose account could not be read."""
    version: int
    status: Status
    reason: Reason | None = None
    detail: str | None = None
    action: Action | None = None
    symbol: str | None = None
    side: Side | None = None
    strategy: str | None = None
    filled: Decimal = Decimal(0)
    """In the base asset: what an open has bought or sold, or what a close has closed."""
    contracts: Decimal | None = None
    """`filled` in the venue's contracts, where one contract is not one unit of the base asset."""
    remaining: Decimal | None = None
    """In the base asset: what is left of an open's lot."""
    dust: Decimal | None = None
    """In the base asset: what was too small to protect or to sell, and stays in the account."""
    average_price: Decimal | None = None
    exit_price: Decimal | None = None
    """The average of all exits so far."""
    fees: Decimal | None = None
    pnl: Decimal | None = None
    """Realised, and net of `fees`. Both come from the venue's fills, and are null until all of those are booked."""
    settle: str | None = None
    """The currency of both."""
    other_fees: tuple[OtherFee, ...] = ()
    slippage_percent: Decimal | None = None
    """How much worse than `signal_price` the entry filled. Negative if it was better."""
    stop_price: Decimal | None = None
    target_status: TargetStatus | None = None
    client_order_id: str | None = None
    trace_id: str | None = None
    at: datetime
    meta: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)

    def encode(self) -> bytes:
        """Unlike internal records, a result always has every field."""
        return to_json(self.model_dump())


class DeadLetter(Message):
    """A record on `signals` that could not be used."""

    reason: Reason
    detail: str
    partition: int
    offset: int
    payload: str
    """The start of the record, with anything that looks like a secret taken out."""
    signal_id: str | None = None
    at: datetime
