"""Why the engine says no. Each wire protocol gives these its own codes."""

from enum import StrEnum

from onceward_services.paper.messages import Code


class Reason(StrEnum):
    UNKNOWN_SYMBOL = "the symbol is not listed"
    MARKET_CLOSED = "the market is closed"
    UNKNOWN_ORDER = "no such open order"
    WRONG_POSITION_SIDE = "the position side does not match the account's mode"
    DUPLICATE_CLIENT_ID = "an open order has this client id"
    NOTHING_TO_REDUCE = "there is no position to reduce"
    NO_POSITION_YET = "the conditional order needs a position to reduce"
    TOO_LARGE = "the quantity is more than one market order may trade"
    SIZE_IS_FIXED = "the order takes whatever is held, and has no quantity to change"
    INSUFFICIENT_MARGIN = "the margin is insufficient"
    WOULD_TRIGGER = "the order would trigger at once"
    WOULD_TAKE = "the post-only order would trade at once"
    WOULD_NOT_FILL = "the fill-or-kill order would not fill"
    TOO_MANY_CONDITIONALS = "the account has too many conditional orders"
    ALREADY_CLOSING = "a conditional order of this kind already closes the position"
    KEY_IN_USE = "the key already opens an account"
    MODE_HELD_BY_ORDERS = "the position mode cannot change while orders are open"
    MODE_HELD_BY_POSITION = "the position mode cannot change while a position is open"


class Refused(Exception):
    """Raised before anything has changed."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


class ApiError(Exception):
    """A refusal in one venue's own words. Without a `status`, it gets that venue's usual one."""

    def __init__(
        self, code: Code, message: str, *, status: int | None = None, retry_after_s: int | None = None
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.status = status
        self.retry_after_s = retry_after_s
