"""The engine's records as Bybit's JSON. `skew_ms` turns true times into the venue's."""

from uuid import UUID

from onceward_services.paper.account import Account
from onceward_services.paper.bybit import order_requests
from onceward_services.paper.engine import POSITION_CLOSED
from onceward_services.paper.funds import Funds
from onceward_services.paper.levels import waits_for_fall
from onceward_services.paper.markets import MAX_LEVERAGE, MAX_PRICE, Market
from onceward_services.paper.messages import Json
from onceward_services.paper.records import ZERO, Fill, Order, Payment, Position
from onceward_services.paper.refusals import Reason
from onceward_services.paper.views import as_one, fills_of, given_id, number, number_or_blank, order_of, places

POSITION_INDEXES = {side: int(index) for index, side in order_requests.POSITION_SIDES.items()}
_TIMES_IN_FORCE = {value: name for name, value in order_requests.TIMES_IN_FORCE.items()}


def venue_id(record_id: int) -> str:
    return str(UUID(int=record_id))


def status(shown: Order) -> str:
    waiting = shown.conditional and shown.actual_order_id is None
    if shown.is_open:
        return "Untriggered" if waiting else "PartiallyFilled" if shown.filled else "New"
    if shown.status in ("filled", "rejected"):
        return shown.status.capitalize()
    return "Deactivated" if waiting else "Cancelled"


def _stop_type(shown: Order) -> str:
    if not shown.conditional:
        return ""
    if shown.parent_id is None:
        return "Stop"
    return ("" if shown.close_position else "Partial") + ("StopLoss" if shown.kind == "stop" else "TakeProfit")


def _cancel_type(shown: Order) -> str:
    if shown.end_reason == POSITION_CLOSED:
        return "CancelByTpSlTsClear"
    if shown.end_reason == Reason.NOTHING_TO_REDUCE:
        return "CancelByReduceOnly"
    return "CancelByUser" if shown.status == "cancelled" else "UNKNOWN"


def _reject_reason(shown: Order) -> str:
    if shown.end_reason == Reason.WOULD_TAKE:
        return "EC_PostOnlyWillTakeLiquidity"
    return "EC_NoImmediateQtyToFill" if shown.status == "expired" and not shown.conditional else "EC_NoError"


def _identity(shown: Order) -> Json:
    return {
        "orderId": venue_id(shown.id),
        "orderLinkId": "" if shown.origin == "liquidation" else given_id(shown),
        "symbol": shown.symbol,
        "side": shown.side.capitalize(),
        "orderType": "Limit" if shown.kind == "limit" else "Market",
        "stopOrderType": _stop_type(shown),
    }


def order(account: Account, shown: Order, skew_ms: int) -> Json:
    parent = account.order(shown.parent_id) if shown.parent_id else None
    attached = {each.kind: each.trigger_price for each in shown.attached}
    wholes = [shown.close_position] if parent else [each.whole_position for each in shown.attached]
    quantity = shown.quantity or account.reducible(shown)
    return _identity(shown) | {
        "parentOrderLinkId": given_id(parent) if parent else "",
        "positionIdx": POSITION_INDEXES[shown.position_side],
        "orderStatus": status(shown),
        "cancelType": _cancel_type(shown),
        "rejectReason": _reject_reason(shown),
        "price": number(shown.price),
        "qty": number(quantity),
        "avgPrice": number_or_blank(shown.average_price),
        "leavesQty": number(quantity - shown.filled if shown.is_open else ZERO),
        "cumExecQty": number(shown.filled),
        "cumExecValue": number(shown.cost),
        "cumExecFee": number(sum((fill.fee for fill in fills_of(account, shown)), ZERO)),
        "timeInForce": _TIMES_IN_FORCE[shown.time_in_force] if shown.kind == "limit" else "IOC",
        "triggerPrice": number_or_blank(shown.trigger_price),
        "triggerDirection": 1 + waits_for_fall(shown) if shown.conditional else 0,
        "triggerBy": ("MarkPrice" if shown.on_mark_price else "LastPrice") if shown.conditional else "",
        "stopLoss": number_or_blank(attached.get("stop")),
        "takeProfit": number_or_blank(attached.get("target")),
        "tpslMode": ("Full" if wholes[0] else "Partial") if wholes else "",
        "reduceOnly": shown.reduces,
        "closeOnTrigger": parent is not None,
        "createdTime": str(shown.created_ms + skew_ms),
        "updatedTime": str(shown.updated_ms + skew_ms),
    }


def exec_type(fill: Fill) -> str:
    return "BustTrade" if fill.origin == "liquidation" else "Trade"


def execution(account: Account, fill: Fill, skew_ms: int) -> Json:
    shown = as_one(account, order_of(account, fill))
    done = sum(each.quantity for each in account.fills_by_order[fill.order_id] if each.id <= fill.id)
    return _identity(shown) | {
        "execId": venue_id(fill.id),
        "execType": exec_type(fill),
        "execPrice": number(fill.price),
        "execQty": number(fill.quantity),
        "execValue": number(fill.quantity * fill.price),
        "execFee": number(fill.fee),
        "execTime": str(fill.time_ms + skew_ms),
        "feeCurrency": fill.fee_asset,
        "isMaker": fill.maker,
        "orderQty": number(shown.quantity),
        "orderPrice": number(shown.price or fill.price),
        "leavesQty": number(shown.quantity - done),
        "closedSize": number(max(ZERO, min(fill.quantity, fill.quantity - shown.direction * fill.position.quantity))),
        "seq": fill.id,
    }


def funding(payment: Payment, skew_ms: int) -> Json:
    """It is an execution whose fee is what the account paid."""
    return {
        "symbol": payment.symbol,
        "orderId": venue_id(payment.id),
        "orderLinkId": "",
        "side": "Buy" if payment.quantity > 0 else "Sell",
        "execId": venue_id(payment.id),
        "execType": "Funding",
        "execPrice": number(payment.price),
        "execQty": number(abs(payment.quantity)),
        "execFee": number(-payment.amount),
        "execTime": str(payment.time_ms + skew_ms),
        "feeCurrency": "",
    }


def position(funds: Funds, held: Position, skew_ms: int) -> Json:
    own = (each for each in funds.account.open.values() if each.close_position and each.symbol == held.symbol)
    whole = {each.kind: each.trigger_price for each in own if each.position_side == held.position_side}
    return {
        "symbol": held.symbol,
        "positionIdx": POSITION_INDEXES[held.position_side],
        "side": "Buy" if held.quantity > 0 else "Sell" if held.quantity else "",
        "size": number(abs(held.quantity)),
        "avgPrice": number(held.entry_price),
        "positionValue": number_or_blank(abs(held.quantity) * held.entry_price),
        "markPrice": number(funds.prices[held.symbol]),
        "unrealisedPnl": number(funds.profit(held)),
        "positionIM": number(funds.margin(held.symbol, held.quantity)),
        "leverage": number(funds.account.profile.leverage_on(held.symbol)),
        "liqPrice": number_or_blank(funds.liquidation_price(held)),
        "stopLoss": number_or_blank(whole.get("stop")),
        "takeProfit": number_or_blank(whole.get("target")),
        "tradeMode": 0,
        "positionStatus": "Normal",
        "updatedTime": str(held.updated_ms and held.updated_ms + skew_ms),
    }


def instrument(market: Market) -> Json:
    most, tick = number(market.max_quantity), number(market.tick)
    return {
        "symbol": market.symbol,
        "contractType": "LinearPerpetual",
        "status": "Trading",
        "baseCoin": market.base,
        "quoteCoin": market.quote,
        "settleCoin": market.quote,
        "launchTime": "1585526400000",
        "deliveryTime": "0",
        "priceScale": str(places(market.tick)),
        "leverageFilter": {"minLeverage": "1", "maxLeverage": str(MAX_LEVERAGE), "leverageStep": "0.01"},
        "priceFilter": {"minPrice": tick, "maxPrice": number(MAX_PRICE), "tickSize": tick},
        "lotSizeFilter": {
            "qtyStep": number(market.step),
            "minOrderQty": number(market.min_quantity),
            "maxOrderQty": most,
            "maxMktOrderQty": most,
            "minNotionalValue": number(market.min_notional),
        },
        "unifiedMarginTrade": True,
        "fundingInterval": 480,
    }
