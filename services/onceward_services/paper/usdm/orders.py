"""Endpoints that place, cancel and look up orders. Plain and conditional ("algo") orders never see each other."""

from dataclasses import replace

from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.records import ZERO, Order
from onceward_services.paper.refusals import ApiError, Reason, Refused
from onceward_services.paper.usdm import shapes
from onceward_services.paper.usdm.order_requests import algo_request, plain_request
from onceward_services.paper.views import DAY_MS


def place_order(context: Context) -> Json:
    market = context.market
    wants_result = context.params.choice("newOrderRespType", {"ACK": False, "RESULT": True}, "ACK")
    order = context.place(plain_request(context.params, market, context.engine.prices[market.symbol]))
    return shapes.order_receipt(order if wants_result else replace(order, status="open", filled=ZERO), context.skew_ms)


def place_algo_order(context: Context) -> Json:
    return shapes.algo_receipt(context.place(algo_request(context.params, context.market)), context.skew_ms)


def cancel_order(context: Context) -> Json:
    return shapes.order_receipt(_cancel(context, _find_plain(context, None)), context.skew_ms)


def cancel_algo_order(context: Context) -> Json:
    order = _cancel(context, _find_algo(context, None))
    return {"algoId": order.id, "clientAlgoId": order.client_id, "code": "200", "msg": "success"}


def query_order(context: Context) -> Json:
    order = _find_plain(context, context.seen_at_ms("look_up"))
    is_hidden = context.faults.hides_orders(context.account.name)
    return shapes.plain_order(_found(context, None if is_hidden else order), context.skew_ms)


def query_algo_order(context: Context) -> Json:
    order = _found(context, _find_algo(context, context.seen_at_ms("look_up")))
    actual = context.account.order(order.actual_order_id) if order.actual_order_id else None
    return shapes.algo_order(order, actual, context.skew_ms)


def open_orders(context: Context) -> list[Json]:
    return [shapes.plain_order(order, context.skew_ms) for order in _open(context) if not order.conditional]


def open_algo_orders(context: Context) -> list[Json]:
    return [shapes.algo_order(order, None, context.skew_ms) for order in _open(context) if order.conditional]


def is_retained(order: Order, now_ms: int) -> bool:
    """Binance forgets an order after 90 days, or after 3 if it ended without a trade."""
    ended_idle = order.status in ("cancelled", "expired") and not order.filled
    return order.is_open or now_ms - order.created_ms <= (3 if ended_idle else 90) * DAY_MS


def _cancel(context: Context, order: Order | None) -> Order:
    if order is None:
        raise Refused(Reason.UNKNOWN_ORDER)
    return context.engine.end(order)


def _found(context: Context, order: Order | None) -> Order:
    if order is None or not is_retained(order, context.engine.now_ms()):
        raise ApiError(-2013, "Order does not exist.")
    return order


def _open(context: Context) -> list[Order]:
    symbol = context.symbol_filter
    orders = context.account.open_orders(context.seen_at_ms("open_orders"))
    return [order for order in orders if symbol in (None, order.symbol)]


def _find_plain(context: Context, at_ms: int | None) -> Order | None:
    symbol = context.market.symbol
    candidates = _candidates(context, "orderId", "origClientOrderId", at_ms, conditional=False)
    return next((order for order in candidates if order.symbol == symbol), None)


def _find_algo(context: Context, at_ms: int | None) -> Order | None:
    return next(iter(_candidates(context, "algoId", "clientAlgoId", at_ms, conditional=True)), None)


def _candidates(
    context: Context, by_id: str, by_client_id: str, at_ms: int | None, *, conditional: bool
) -> list[Order]:
    params = context.params
    if by_id in params:
        order = context.account.order(params.integer(by_id), at_ms)
        return [order] if order and order.conditional == conditional else []
    if by_client_id in params:
        return context.account.orders_named(params.text(by_client_id), conditional=conditional, at_ms=at_ms)
    raise ApiError(-1102, f"Param '{by_client_id}' or '{by_id}' must be sent, but both were empty/null!")
