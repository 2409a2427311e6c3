"""OKX's error codes."""

from onceward_services.paper.params import BadParam
from onceward_services.paper.refusals import ApiError, Reason

_MODE_HELD = (59000, "Settings failed. Close any open positions or orders before modifying settings.")
_NO_POSITION = (51169, "You don't have any positions in this direction to reduce or close.")
REFUSALS = {
    Reason.UNKNOWN_SYMBOL: (51001, "Instrument ID doesn't exist."),
    Reason.MARKET_CLOSED: (51022, "Contract suspended."),
    Reason.UNKNOWN_ORDER: (
        51400,
        "Order cancellation failed as the order has been filled, canceled or does not exist.",
    ),
    Reason.WRONG_POSITION_SIDE: (51000, "Parameter posSide error"),
    Reason.DUPLICATE_CLIENT_ID: (51016, "Client order ID already exists."),
    Reason.NOTHING_TO_REDUCE: _NO_POSITION,
    Reason.NO_POSITION_YET: _NO_POSITION,
    Reason.INSUFFICIENT_MARGIN: (51008, "Order failed. Insufficient USDT margin in account."),
    Reason.TOO_MANY_CONDITIONALS: (51261, "Each user can hold up to 100 pending stop orders at the same time."),
    Reason.ALREADY_CLOSING: (51088, "You can only place 1 TP/SL order to close an entire position"),
    Reason.MODE_HELD_BY_ORDERS: _MODE_HELD,
    Reason.MODE_HELD_BY_POSITION: _MODE_HELD,
}


def explain(bad: BadParam) -> ApiError:
    match bad.problem:
        case "missing":
            return ApiError(50014, f"Parameter {bad.name} can not be empty.", status=400)
        case "step":
            return ApiError(51121, "Order quantity must be a multiple of the lot size.")
        case "too_small":
            return ApiError(51020, "Your order should meet or exceed the minimum order amount.")
        case "too_large":
            return ApiError(51202, "Market order amount exceeds the maximum amount.")
    return ApiError(51000, f"Parameter {bad.name} error", status=400)
