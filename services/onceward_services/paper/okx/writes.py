"""Places or cancels one item of a request, and names it. The reply says nothing of any fill."""

from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.okx.contracts import market_of
from onceward_services.paper.okx.lists import find_algo, find_plain
from onceward_services.paper.okx.order_requests import algo_requests, plain_request
from onceward_services.paper.params import Params
from onceward_services.paper.records import Order
from onceward_services.paper.refusals import ApiError, Reason, Refused
from onceward_services.paper.views import given_id


def place(context: Context, item: Params) -> Json:
    market = market_of(context, item)
    requested = plain_request(item, market, context.engine.prices[market.symbol])
    if requested.attached and _is_taken(context, requested.attached[0].client_id):
        raise ApiError(51068, "The id already exists within algoClOrdId and attachAlgoClOrdId.")
    is_flat = all(held.symbol != market.symbol for held in context.account.positions())
    isolated = requested.echo["tdMode"] == "isolated"
    if is_flat and isolated != context.account.profile.is_isolated_on(market.symbol):
        # Here a symbol has one position, in the margin mode of the order that opened it.
        context.engine.set_isolated(context.account.name, market.symbol, isolated=isolated)
    order = context.place(requested)
    return {"ordId": str(order.id), "clOrdId": given_id(order)}


def place_algo(context: Context, item: Params) -> Json:
    market = market_of(context, item)
    requests = algo_requests(item, market, context.engine.prices[market.symbol])
    if _is_taken(context, requests[0].client_id):
        raise ApiError(51065, "algoClOrdId already exists.")
    if requests[0].ends_with_position and not context.account.reducible(requests[0]):
        raise Refused(Reason.NOTHING_TO_REDUCE)
    order = context.place(*requests) if len(requests) == 1 else context.place_pair(*requests)[0]
    return {"algoId": str(order.id), "algoClOrdId": given_id(order), "clOrdId": ""}


def cancel(context: Context, item: Params) -> Json:
    order = _cancel(context, find_plain(context, item, None))
    return {"ordId": str(order.id), "clOrdId": given_id(order)}


def cancel_algo(context: Context, item: Params) -> Json:
    item.text("instId")
    order = _cancel(context, find_algo(context, item, None))
    return {"algoId": str(order.id), "algoClOrdId": given_id(order)}


def _cancel(context: Context, order: Order | None) -> Order:
    if order is None:
        raise Refused(Reason.UNKNOWN_ORDER)
    return context.engine.end(order)


def _is_taken(context: Context, algo_client_id: str) -> bool:
    return any(order.is_open for order in context.account.orders_named(algo_client_id, conditional=True))
