"""Endpoints that need no key. Instrument types other than `SWAP` are empty."""

from onceward_services.paper.candles import MINUTE_MS, Candle
from onceward_services.paper.context import Context
from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Json
from onceward_services.paper.okx import shapes
from onceward_services.paper.okx.contracts import is_wanted, market_of
from onceward_services.paper.views import number

_PAGE = 100
_KEPT_CANDLES = 1440


def time(context: Context) -> list[Json]:
    return [{"ts": str(context.venue_ms)}]


def instruments(context: Context) -> list[Json]:
    return [shapes.instrument(market) for market in _markets(context)]


def tickers(context: Context) -> list[Json]:
    return _priced(context, "last", "askPx", "bidPx")


def mark_prices(context: Context) -> list[Json]:
    return _priced(context, "markPx")


def mark_price_candles(context: Context) -> list[list[str]]:
    """Newest first. `after` asks for those that began earlier than a time, and `before` for those that began later."""
    params = context.params
    params.choice("bar", {"1m": True}, "1m")
    size = params.page_size("limit", _PAGE, _PAGE)
    times = range(params.integer("before", 0) + 1, params.integer("after", context.venue_ms + 1))
    kept = context.candles(market_of(context, params).symbol, _KEPT_CANDLES if "after" in params else size)
    return [_candle(candle, context.venue_ms) for candle in kept if candle.start_ms in times][:size]


def _candle(candle: Candle, now_ms: int) -> list[str]:
    is_complete = candle.start_ms + MINUTE_MS <= now_ms
    prices = map(number, (candle.open, candle.high, candle.low, candle.close))
    return [str(candle.start_ms), *prices, "1" if is_complete else "0"]


def _priced(context: Context, *names: str) -> list[Json]:
    prices, stamp = context.engine.prices, {"ts": str(context.venue_ms)}
    symbols = (market.symbol for market in _markets(context))
    return [shapes.named(symbol) | dict.fromkeys(names, number(prices[symbol])) | stamp for symbol in symbols]


def _markets(context: Context) -> list[Market]:
    markets = [market_of(context, context.params)] if "instId" in context.params else context.engine.listed()
    return [market for market in markets if is_wanted(context.params, market.symbol)]
