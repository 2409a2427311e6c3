"""Endpoints that place, cancel and list orders and their executions. A conditional order keeps its id on trigger."""

from collections.abc import Iterable, Iterator
from itertools import islice
from uuid import UUID

from onceward_services.paper.bybit import shapes
from onceward_services.paper.bybit.order_requests import request_of
from onceward_services.paper.bybit.pages import page, require_linear, scope, span
from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.params import BadParam, Params
from onceward_services.paper.records import Fill, Order
from onceward_services.paper.refusals import Reason, Refused
from onceward_services.paper.views import DAY_MS, as_one, fills_of, given_id, working

_RECENTLY_CLOSED = 500


def names_an_order(params: Params) -> bool:
    return "orderId" in params or "orderLinkId" in params


def create(context: Context) -> Json:
    require_linear(context)
    market = context.market
    return _ack(context.place(request_of(context.params, market, context.engine.prices[market.symbol])))


def cancel(context: Context) -> Json:
    require_linear(context)
    if not names_an_order(context.params):
        raise BadParam("orderId", "missing")
    symbol = context.market.symbol
    for order in _named(context, None):
        if order.symbol == symbol:
            context.engine.end(working(context.account, order))
            return _ack(order)
    raise Refused(Reason.UNKNOWN_ORDER)


def realtime(context: Context) -> Json:
    """Asked by id, it also finds an order that is among the last 500 to have closed."""
    require_linear(context)
    account = context.account
    if names_an_order(context.params):
        at_ms = context.seen_at_ms("look_up")
        found = (order for order in _named(context, at_ms) if not context.hides(order))
        recent = (order for order in found if order.is_open or account.ended_recently(order, _RECENTLY_CLOSED))
        return _orders_page(context, recent)
    wanted, at_ms = scope(context, required=True), context.seen_at_ms("open_orders")
    if context.params.text("openOnly", "0") == "0":
        opened = (as_one(account, order, at_ms) for order in account.open_orders(at_ms))
        orders: Iterable[Order] = sorted(opened, key=lambda order: -order.id)
    else:
        orders = islice(_closed(context, at_ms), _RECENTLY_CLOSED)
    return _orders_page(context, (order for order in orders if wanted(order.symbol)))


def history(context: Context) -> Json:
    """Closed orders only. One that never traded is kept for a day."""
    require_linear(context)
    params, at_ms, now_ms = context.params, context.seen_at_ms("look_up"), context.engine.now_ms()
    wanted, times, status = scope(context, required=False), span(context), params.text("orderStatus", "")
    orders = (
        order
        for order in (_named(context, at_ms) if names_an_order(params) else _closed(context, at_ms))
        if not order.is_open and not context.hides(order) and status in ("", shapes.status(order))
        if wanted(order.symbol) and order.created_ms in times and (order.filled or now_ms - order.updated_ms <= DAY_MS)
    )
    return _orders_page(context, orders)


def executions(context: Context) -> Json:
    require_linear(context)
    account, at_ms = context.account, context.seen_at_ms("fills")
    if context.params.text("execType", "") == "Funding":
        paid = ((each.id, each) for each in account.newest_payments(at_ms) if each.time_ms in span(context))
        return page(context, paid, lambda payment: shapes.funding(payment, context.skew_ms), default=50, most=100)
    fills: Iterable[Fill]
    if names_an_order(context.params):
        fills = [fill for order in _named(context, at_ms) for fill in reversed(fills_of(account, order))]
    else:
        wanted, times = scope(context, required=False), span(context)
        fills = (fill for fill in account.newest_fills(at_ms) if wanted(fill.symbol) and fill.time_ms in times)
    rows = ((fill.id, fill) for fill in fills if context.params.text("execType", "") in ("", shapes.exec_type(fill)))
    return page(context, rows, lambda fill: shapes.execution(account, fill, context.skew_ms), default=50, most=100)


def _ack(order: Order) -> Json:
    return {"orderId": shapes.venue_id(order.id), "orderLinkId": given_id(order)}


def _named(context: Context, at_ms: int | None) -> list[Order]:
    """`orderId` outranks `orderLinkId`, even when it is nonsense."""
    params, account = context.params, context.account
    if "orderId" in params:
        try:
            found = [account.order(UUID(params.text("orderId")).int, at_ms)]
        except ValueError:
            return []
    else:
        found = [*account.namesakes(params.text("orderLinkId"), at_ms)]
    return [as_one(account, order, at_ms) for order in found if order and order.origin != "trigger"]


def _closed(context: Context, at_ms: int | None) -> Iterator[Order]:
    account = context.account
    orders = (as_one(account, order, at_ms) for order in account.newest_orders(at_ms) if order.origin != "trigger")
    return (order for order in orders if not order.is_open)


def _orders_page(context: Context, orders: Iterable[Order]) -> Json:
    sorts = context.params.choice("orderFilter", {"": (False, True), "Order": (False,), "StopOrder": (True,)}, "")
    rows = ((order.id, order) for order in orders if order.conditional in sorts)
    return page(context, rows, lambda order: shapes.order(context.account, order, context.skew_ms))
