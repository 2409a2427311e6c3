"""The engine's records as Binance's JSON. `skew_ms` turns true times into the venue's."""

from onceward_services.paper.funds import MAINTENANCE_MARGIN, Funds
from onceward_services.paper.houses import MAX_CONDITIONALS
from onceward_services.paper.markets import MAX_PRICE, Market
from onceward_services.paper.messages import Json
from onceward_services.paper.records import ZERO, Fill, Order, Position
from onceward_services.paper.usdm import order_requests
from onceward_services.paper.views import number, places

_TYPES = {kind: name for name, kind in (order_requests.PLAIN_TYPES | order_requests.ALGO_TYPES).items()}
_TIMES_IN_FORCE = {value: name for name, value in order_requests.TIMES_IN_FORCE.items()}
_STATUSES = {
    "open": "NEW",
    "filled": "FILLED",
    "cancelled": "CANCELED",
    "expired": "EXPIRED",
    "triggered": "FINISHED",
    "rejected": "REJECTED",
}


def _terms(order: Order) -> Json:
    return {
        "symbol": order.symbol,
        "side": order.side.upper(),
        "positionSide": order.position_side.upper(),
        "price": number(order.price),
        "timeInForce": _TIMES_IN_FORCE[order.time_in_force],
        "reduceOnly": order.reduces,
        "closePosition": order.close_position,
        "workingType": "MARK_PRICE" if order.on_mark_price else "CONTRACT_PRICE",
        "priceProtect": False,
        "priceMatch": "NONE",
        "selfTradePreventionMode": "EXPIRE_MAKER",
        "goodTillDate": 0,
    }


def order_receipt(order: Order, skew_ms: int) -> Json:
    """The reply to a place or a cancel, which does not say at what price anything traded."""
    return _terms(order) | {
        "orderId": order.id,
        "clientOrderId": order.client_id,
        "status": "PARTIALLY_FILLED" if order.is_open and order.filled else _STATUSES[order.status],
        "type": _TYPES[order.kind],
        "origType": _TYPES[order.kind],
        "origQty": number(order.quantity),
        "executedQty": number(order.filled),
        "cumQty": number(order.filled),
        "stopPrice": "0",
        "updateTime": order.updated_ms + skew_ms,
    }


def plain_order(order: Order, skew_ms: int) -> Json:
    shape = order_receipt(order, skew_ms)
    del shape["cumQty"]
    traded = {"avgPrice": number(order.average_price), "cumQuote": number(order.cost)}
    return shape | traded | {"time": order.created_ms + skew_ms}


def algo_receipt(order: Order, skew_ms: int) -> Json:
    return _terms(order) | {
        "algoId": order.id,
        "clientAlgoId": order.client_id,
        "algoType": "CONDITIONAL",
        "algoStatus": _STATUSES[order.status],
        "orderType": _TYPES[order.kind],
        "quantity": number(order.quantity),
        "triggerPrice": number(order.trigger_price),
        "icebergQuantity": None,
        "createTime": order.created_ms + skew_ms,
        "updateTime": order.updated_ms + skew_ms,
        "triggerTime": order.updated_ms + skew_ms if order.status in ("triggered", "rejected") else 0,
    }


def algo_order(order: Order, actual: Order | None, skew_ms: int) -> Json:
    shape = algo_receipt(order, skew_ms)
    if actual is None:
        return shape | {"actualOrderId": "", "actualPrice": "0"}
    traded = {"actualPrice": number(actual.average_price), "actualQty": number(actual.filled)}
    return shape | traded | {"actualOrderId": str(actual.id)}


def trade(fill: Fill, skew_ms: int) -> Json:
    return {
        "id": fill.id,
        "orderId": fill.order_id,
        "symbol": fill.symbol,
        "side": fill.side.upper(),
        "positionSide": fill.position.position_side.upper(),
        "price": number(fill.price),
        "qty": number(fill.quantity),
        "quoteQty": number(fill.quantity * fill.price),
        "realizedPnl": number(fill.realised),
        "commission": number(fill.fee),
        "commissionAsset": "USDT",
        "buyer": fill.side == "buy",
        "maker": fill.maker,
        "time": fill.time_ms + skew_ms,
    }


def _holding(funds: Funds, held: Position, skew_ms: int) -> Json:
    notional, is_isolated = held.quantity * funds.prices[held.symbol], funds.account.profile.is_isolated_on(held.symbol)
    wallet = funds.margin(held.symbol, held.quantity, held.entry_price) if is_isolated else ZERO
    return {
        "symbol": held.symbol,
        "positionSide": held.position_side.upper(),
        "positionAmt": number(held.quantity),
        "notional": number(notional),
        "isolatedMargin": number(wallet + funds.profit(held) if is_isolated else ZERO),
        "isolatedWallet": number(wallet),
        "initialMargin": number(funds.margin(held.symbol, held.quantity)),
        "maintMargin": number(abs(notional) * MAINTENANCE_MARGIN),
        "updateTime": held.updated_ms and held.updated_ms + skew_ms,
    }


def account_position(funds: Funds, held: Position, skew_ms: int) -> Json:
    return _holding(funds, held, skew_ms) | {"unrealizedProfit": number(funds.profit(held))}


def position_risk(funds: Funds, held: Position, skew_ms: int) -> Json:
    mark = funds.prices[held.symbol]
    return _holding(funds, held, skew_ms) | {
        "entryPrice": number(held.entry_price),
        "breakEvenPrice": number(held.entry_price),
        "markPrice": number(mark),
        "unRealizedProfit": number(held.profit_at(mark)),
        "liquidationPrice": number(funds.liquidation_price(held)),
        "marginAsset": "USDT",
        "positionInitialMargin": number(funds.margin(held.symbol, held.quantity)),
        "adl": 0,
    }


def symbol_info(market: Market) -> Json:
    return {
        "symbol": market.symbol,
        "pair": market.symbol,
        "contractType": "PERPETUAL",
        "deliveryDate": 4133404800000,
        "onboardDate": 1569398400000,
        "status": "TRADING",
        "baseAsset": market.base,
        "quoteAsset": market.quote,
        "marginAsset": market.quote,
        "pricePrecision": order_requests.price_precision(market),
        "quantityPrecision": places(market.step),
        "baseAssetPrecision": 8,
        "quotePrecision": 8,
        "underlyingType": "COIN",
        "filters": _filters(market),
        "orderTypes": list(_TYPES.values()),
        "timeInForce": list(order_requests.TIMES_IN_FORCE),
    }


def _filters(market: Market) -> list[Json]:
    tick = number(market.tick)
    lot = {
        "stepSize": number(market.step),
        "minQty": number(market.min_quantity),
        "maxQty": number(market.max_quantity),
    }
    band = {
        "multiplierUp": number(1 + order_requests.PRICE_BAND),
        "multiplierDown": number(1 - order_requests.PRICE_BAND),
    }
    return [
        {"filterType": "PRICE_FILTER", "tickSize": tick, "minPrice": tick, "maxPrice": number(MAX_PRICE)},
        {"filterType": "LOT_SIZE", **lot},
        {"filterType": "MARKET_LOT_SIZE", **lot},
        {"filterType": "MAX_NUM_ALGO_ORDERS", "limit": MAX_CONDITIONALS},
        {"filterType": "MIN_NOTIONAL", "notional": number(market.min_notional)},
        {"filterType": "PERCENT_PRICE", **band, "multiplierDecimal": "4"},
    ]
