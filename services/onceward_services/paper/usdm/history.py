"""Endpoints that page through past orders and trades."""

from onceward_services.paper.binance.pages import names_a_time, page
from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.usdm import shapes
from onceward_services.paper.usdm.orders import is_retained
from onceward_services.paper.views import DAY_MS, number

_WEEK_MS = 7 * DAY_MS


def user_trades(context: Context) -> list[Json]:
    params, account, symbol = context.params, context.account, context.market.symbol
    if "fromId" in params and names_a_time(context):
        raise ApiError(-1128, "Combination of optional parameters invalid.")
    if "orderId" in params:
        fills = [fill for fill in account.fills_by_order.get(params.integer("orderId"), ()) if fill.symbol == symbol]
    else:
        fills = account.fills_by_symbol[symbol]
    rows = page(
        context, fills, "fromId", lambda fill: fill.id, lambda fill: fill.time_ms, context.seen_at_ms("fills"), _span
    )
    return [shapes.trade(fill, context.skew_ms) for fill in rows]


def income(context: Context) -> list[Json]:
    """Only funding is served."""
    params, skew_ms = context.params, context.skew_ms
    params.choice("incomeType", {"FUNDING_FEE": True})
    times = range(params.integer("startTime", context.venue_ms - _WEEK_MS), params.integer("endTime", 2**62) + 1)
    size = params.page_size("limit", 100, 1000)
    newest = context.account.newest_payments(context.seen_at_ms("fills"))
    found = [payment for payment in newest if payment.time_ms + skew_ms in times][::-1]
    return [
        {
            "symbol": payment.symbol,
            "incomeType": "FUNDING_FEE",
            "income": number(payment.amount),
            "asset": "USDT",
            "info": "FUNDING_FEE",
            "time": payment.time_ms + skew_ms,
            "tranId": payment.id,
            "tradeId": "",
        }
        for payment in found[(params.integer("page", 1) - 1) * size :][:size]
    ]


def all_orders(context: Context) -> list[Json]:
    account, at_ms = context.account, context.seen_at_ms("look_up")
    ids = account.plain_ids_by_symbol[context.market.symbol]
    rows = page(context, ids, "orderId", lambda order_id: order_id, account.created_ms, at_ms, _span)
    if context.faults.hides_orders(account.name):
        return []
    orders = (order for order_id in rows if (order := account.order(order_id, at_ms)))
    now_ms = context.engine.now_ms()
    return [shapes.plain_order(order, context.skew_ms) for order in orders if is_retained(order, now_ms)]


def _span(context: Context) -> tuple[int, int]:
    """The times asked for, on the true clock. A missing end is a week from the other."""
    params = context.params
    if "startTime" in params:
        start_ms = params.integer("startTime")
        end_ms = params.integer("endTime", start_ms + _WEEK_MS)
    else:
        end_ms = params.integer("endTime", context.venue_ms)
        start_ms = end_ms - _WEEK_MS
    if start_ms > end_ms:
        raise ApiError(-1023, "Start time is greater than end time.")
    if end_ms - start_ms > _WEEK_MS:
        raise ApiError(-4165, "Maximum time interval is 7 days")
    return start_ms - context.skew_ms, end_ms - context.skew_ms
