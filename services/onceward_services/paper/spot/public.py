"""The markets and limits that Binance spot publishes."""

from onceward_services.paper.context import Context
from onceward_services.paper.houses import HOUSES
from onceward_services.paper.markets import MAX_PRICE, WIDE_BAND, Market
from onceward_services.paper.messages import Json
from onceward_services.paper.spot.order_requests import TYPES
from onceward_services.paper.spot.shapes import fixed
from onceward_services.paper.views import number


def exchange_info(context: Context) -> Json:
    weight = {"interval": "MINUTE", "intervalNum": 1, "limit": context.limits.spot_weight_per_minute}
    orders = {"interval": "SECOND", "intervalNum": 10, "limit": context.limits.spot_orders_per_10s}
    return {
        "timezone": "UTC",
        "serverTime": context.venue_ms,
        "rateLimits": [{"rateLimitType": "REQUEST_WEIGHT", **weight}, {"rateLimitType": "ORDERS", **orders}],
        "exchangeFilters": [],
        "symbols": [_symbol(market) for market in ([context.market] if context.symbol else context.engine.listed())],
    }


def _symbol(market: Market) -> Json:
    tick, most = fixed(market.tick), fixed(market.max_quantity)
    notional = {"minNotional": fixed(market.min_notional), "applyMinToMarket": True, "avgPriceMins": 0}
    return {
        "symbol": market.symbol,
        "status": "HALT" if market.halted else "TRADING",
        "baseAsset": market.base,
        "quoteAsset": market.quote,
        "baseAssetPrecision": 8,
        "quotePrecision": 8,
        "quoteAssetPrecision": 8,
        "orderTypes": list(TYPES),
        "ocoAllowed": market.oco_allowed,
        "otoAllowed": False,
        "opoAllowed": False,
        "quoteOrderQtyMarketAllowed": True,
        "isSpotTradingAllowed": True,
        "isMarginTradingAllowed": False,
        "permissionSets": [["SPOT"]],
        "filters": [
            {"filterType": "PRICE_FILTER", "minPrice": tick, "maxPrice": fixed(MAX_PRICE), "tickSize": tick},
            {
                "filterType": "LOT_SIZE",
                "minQty": fixed(market.min_quantity),
                "maxQty": most,
                "stepSize": fixed(market.step),
            },
            # As on Binance, a zero turns a rule off, and LOT_SIZE still applies.
            {"filterType": "MARKET_LOT_SIZE", "minQty": fixed(None), "maxQty": most, "stepSize": fixed(None)},
            {
                "filterType": "PERCENT_PRICE_BY_SIDE",
                "bidMultiplierDown": number(WIDE_BAND[0]),
                "bidMultiplierUp": number(WIDE_BAND[1]),
                "askMultiplierDown": number(market.band_down),
                "askMultiplierUp": number(market.band_up),
                "avgPriceMins": 0,
            },
            {"filterType": "NOTIONAL", **notional, "maxNotional": "9000000000.00000000", "applyMaxToMarket": False},
            {"filterType": "MAX_NUM_ALGO_ORDERS", "maxNumAlgoOrders": HOUSES["spot"].max_conditionals},
        ],
    }
