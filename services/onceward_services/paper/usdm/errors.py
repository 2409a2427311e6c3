"""Binance USD-M's error codes."""

from onceward_services.paper.refusals import Reason

REFUSALS = {
    Reason.UNKNOWN_SYMBOL: (-1121, "Invalid symbol."),
    Reason.MARKET_CLOSED: (-1122, "Invalid symbol status."),
    Reason.UNKNOWN_ORDER: (-2011, "Unknown order sent."),
    Reason.WRONG_POSITION_SIDE: (-4061, "Order's position side does not match user's setting."),
    Reason.DUPLICATE_CLIENT_ID: (-4116, "ClientOrderId is duplicated."),
    Reason.NOTHING_TO_REDUCE: (-2022, "ReduceOnly Order is rejected."),
    Reason.NO_POSITION_YET: (
        -4509,
        "Time in Force (TIF) GTE can only be used with open positions. Please ensure that positions are available.",
    ),
    Reason.INSUFFICIENT_MARGIN: (-2019, "Margin is insufficient."),
    Reason.WOULD_TRIGGER: (-2021, "Order would immediately trigger."),
    Reason.WOULD_TAKE: (
        -5022,
        "Due to the order could not be executed as maker, the Post Only order will be rejected.",
    ),
    Reason.WOULD_NOT_FILL: (
        -5021,
        "Due to the order could not be filled immediately, the FOK order has been rejected.",
    ),
    Reason.TOO_MANY_CONDITIONALS: (-4045, "Reach max stop order limit."),
    Reason.ALREADY_CLOSING: (-4130, "An open stop or take profit order with closePosition in the direction exists."),
    Reason.MODE_HELD_BY_ORDERS: (-4067, "Position side cannot be changed if there exists open orders."),
    Reason.MODE_HELD_BY_POSITION: (-4068, "Position side cannot be changed if there exists position."),
}
