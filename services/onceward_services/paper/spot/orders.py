"""Endpoints that place, cancel and look up orders. A stop is an ordinary order, and keeps its id on trigger."""

from collections.abc import Iterable

from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.records import Order
from onceward_services.paper.refusals import ApiError, Reason, Refused
from onceward_services.paper.spot import shapes
from onceward_services.paper.spot.order_requests import oco_requests, request_of
from onceward_services.paper.views import as_one, fills_of, working

_DETAIL = {name: name for name in ("ACK", "RESULT", "FULL")}


def place(context: Context) -> Json:
    market, params = context.market, context.params
    requested = request_of(params, market, context.engine.prices[market.symbol])
    detail = params.choice("newOrderRespType", _DETAIL, "FULL" if params.text("type") in ("MARKET", "LIMIT") else "ACK")
    order = context.place(requested)
    if detail == "ACK":
        return shapes.ack(order, context.skew_ms)
    fills = {"fills": [shapes.fill(each) for each in fills_of(context.account, order)]} if detail == "FULL" else {}
    return shapes.report(order, context.skew_ms) | fills


def place_oco(context: Context) -> Json:
    market = context.market
    requests = oco_requests(context.params, market, context.engine.prices[market.symbol])
    name = requests[0].echo["listClientOrderId"]
    if name and any(each.echo.get("listClientOrderId") == name for each in context.account.open.values()):
        raise Refused(Reason.DUPLICATE_CLIENT_ID)
    legs = context.place_pair(*requests)
    return shapes.order_list(legs, context.skew_ms) | {
        "orderReports": [shapes.report(leg, context.skew_ms) for leg in legs]
    }


def query(context: Context) -> Json:
    order = _find(context, context.seen_at_ms("look_up"))
    if order is None or context.hides(order):
        raise ApiError(-2013, "Order does not exist.")
    return shapes.order(order, context.skew_ms)


def cancel(context: Context) -> Json:
    order = _find(context, None)
    if order is None:
        raise Refused(Reason.UNKNOWN_ORDER)
    ended = as_one(context.account, context.engine.end(working(context.account, order)))
    return shapes.cancellation(ended, context.skew_ms)


def open_orders(context: Context) -> list[Json]:
    account, symbol, at_ms = context.account, context.symbol_filter, context.seen_at_ms("open_orders")
    orders = (as_one(account, each, at_ms) for each in account.open_orders(at_ms) if symbol in (None, each.symbol))
    return [shapes.order(each, context.skew_ms) for each in orders]


def query_list(context: Context) -> Json:
    legs = _find_list(context, "origClientOrderId", context.seen_at_ms("look_up"))
    if not legs:
        raise ApiError(-2018, "Order list does not exist.")
    return shapes.order_list(legs, context.skew_ms)


def cancel_list(context: Context) -> Json:
    symbol = context.market.symbol
    resting = [leg for leg in _find_list(context, "listClientOrderId", None) if leg.is_open and leg.symbol == symbol]
    if not resting:
        raise ApiError(-2011, "Unknown order list sent.")
    context.engine.end(working(context.account, resting[0]))
    legs = _legs(context, resting[0].pair_id, None)
    reports = [shapes.cancellation(leg, context.skew_ms) for leg in legs]
    return shapes.order_list(legs, context.skew_ms) | {"orderReports": reports}


def open_lists(context: Context) -> list[Json]:
    at_ms = context.seen_at_ms("open_orders")
    ids = dict.fromkeys(each.pair_id for each in context.account.open_orders(at_ms) if each.pair_id)
    return [shapes.order_list(_legs(context, pair_id, at_ms), context.skew_ms) for pair_id in ids]


def _find(context: Context, at_ms: int | None) -> Order | None:
    params, account, symbol = context.params, context.account, context.market.symbol
    found: Iterable[Order | None]
    if "orderId" in params:
        found = [account.order(params.integer("orderId"), at_ms)]
    elif "origClientOrderId" in params:
        found = account.namesakes(params.text("origClientOrderId"), at_ms)
    else:
        raise ApiError(-1102, "Param 'origClientOrderId' or 'orderId' must be sent, but both were empty/null!")
    return next((as_one(account, each, at_ms) for each in found if each and each.symbol == symbol), None)


def _find_list(context: Context, by_name: str, at_ms: int | None) -> list[Order]:
    if "orderListId" in context.params:
        return _legs(context, context.params.integer("orderListId"), at_ms)
    name = context.params.text(by_name)
    paired = (each for each in context.account.newest_orders(at_ms) if each.pair_id)
    return _legs(context, next((each.pair_id for each in paired if shapes.list_name(each) == name), None), at_ms)


def _legs(context: Context, pair_id: int | None, at_ms: int | None) -> list[Order]:
    account = context.account
    legs = (account.order(pair_id + offset, at_ms) for offset in (0, 1) if pair_id)
    return [as_one(account, leg, at_ms) for leg in legs if leg and leg.pair_id == pair_id]
