"""Endpoints that need no key."""

from onceward_services.paper.binance.public import per_symbol
from onceward_services.paper.candles import MINUTE_MS, Candle
from onceward_services.paper.context import Context
from onceward_services.paper.messages import Json
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.usdm.shapes import symbol_info
from onceward_services.paper.views import number

_FUNDING_INTERVAL_MS = 8 * 3_600_000
DEFAULT_KLINES = 500
_MAX_KLINES = 1500


def exchange_info(context: Context) -> Json:
    limits = context.limits
    published = (
        ("REQUEST_WEIGHT", "MINUTE", 1, limits.weight_per_minute),
        ("ORDERS", "MINUTE", 1, limits.orders_per_minute),
        ("ORDERS", "SECOND", 10, limits.orders_per_10s),
    )
    keys = ("rateLimitType", "interval", "intervalNum", "limit")
    return {
        "timezone": "UTC",
        "serverTime": context.venue_ms,
        "futuresType": "U_MARGINED",
        "rateLimits": [dict(zip(keys, limit, strict=True)) for limit in published],
        "exchangeFilters": [],
        "assets": [{"asset": "USDT", "marginAvailable": True, "autoAssetExchange": "-10000"}],
        "symbols": [symbol_info(market) for market in context.engine.listed()],
    }


def mark_price_klines(context: Context) -> list[list[int | str]]:
    """Oldest first. With a `startTime` the page begins there, and without one it ends with the latest."""
    params = context.params
    if params.text("interval") != "1m":
        raise ApiError(-1120, "Invalid interval.")
    size = params.page_size("limit", DEFAULT_KLINES, _MAX_KLINES)
    times = range(params.integer("startTime", 0), params.integer("endTime", context.venue_ms) + 1)
    is_latest = "startTime" not in params and "endTime" not in params
    kept = context.candles(context.market.symbol, size if is_latest else _MAX_KLINES)
    candles = [candle for candle in reversed(kept) if candle.start_ms in times]
    return [_kline(candle) for candle in (candles[:size] if "startTime" in params else candles[-size:])]


def _kline(candle: Candle) -> list[int | str]:
    prices = map(number, (candle.open, candle.high, candle.low, candle.close))
    return [candle.start_ms, *prices, "0", candle.start_ms + MINUTE_MS - 1, "0", 60, "0", "0", "0"]


def premium_index(context: Context) -> Json | list[Json]:
    funding = {
        "lastFundingRate": "0",
        "interestRate": "0",
        "nextFundingTime": (context.venue_ms // _FUNDING_INTERVAL_MS + 1) * _FUNDING_INTERVAL_MS,
    }
    prices = ("markPrice", "indexPrice", "estimatedSettlePrice")
    return per_symbol(context, lambda price: dict.fromkeys(prices, price) | funding)
