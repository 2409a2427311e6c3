"""From an order's parameters to order requests that have passed the market's filters, which bind exits too."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.binance.errors import not_required
from onceward_services.paper.levels import is_reached, waits_for_fall
from onceward_services.paper.markets import WIDE_BAND, Market
from onceward_services.paper.params import Params, checked_quantity
from onceward_services.paper.records import Kind, OrderRequest, Side, TimeInForce
from onceward_services.paper.refusals import ApiError

TYPES: dict[str, Kind] = {
    "LIMIT": "limit",
    "LIMIT_MAKER": "limit",
    "MARKET": "market",
    "STOP_LOSS": "stop",
    "TAKE_PROFIT": "target",
}
CLIENT_ID = r"[a-zA-Z0-9-_]{1,36}"
_SIDES: dict[str, Side] = {"BUY": "buy", "SELL": "sell"}
_TIMES_IN_FORCE: dict[str, TimeInForce] = {"GTC": "gtc", "IOC": "ioc", "FOK": "fok"}
_UNSUPPORTED = {"STOP_LOSS_LIMIT": "Stop loss limit", "TAKE_PROFIT_LIMIT": "Take profit limit"}
_LEG_NAMES = {"type": "Type", "price": "Price", "stopPrice": "StopPrice", "newClientOrderId": "ClientOrderId"}


def request_of(params: Params, market: Market, last: Decimal) -> OrderRequest:
    if any(name in params for name in ("reduceOnly", "positionSide", "closePosition")):
        raise ApiError(-1104, "Not all sent parameters were read.")
    name = params.text("type").upper()
    if name in _UNSUPPORTED:
        raise ApiError(-2010, f"{_UNSUPPORTED[name]} orders are not supported for this symbol.")
    kind = params.choice("type", TYPES)
    needed = {"price": kind == "limit", "timeInForce": name == "LIMIT", "stopPrice": kind in ("stop", "target")}
    for extra in (each for each in needed if each in params and not needed[each]):
        raise not_required(extra)
    if kind == "market" and "quoteOrderQty" in params:
        quantity = checked_quantity(
            "quantity", params.decimal("quoteOrderQty") / last // market.step * market.step, market
        )
    else:
        quantity = params.quantity("quantity", market)
    requested = OrderRequest(
        symbol=market.symbol,
        side=params.choice("side", _SIDES),
        quantity=quantity,
        kind=kind,
        price=params.price("price", market) if needed["price"] else None,
        trigger_price=params.price("stopPrice", market) if needed["stopPrice"] else None,
        client_id=params.client_id("newClientOrderId", CLIENT_ID),
        time_in_force=params.choice("timeInForce", _TIMES_IN_FORCE) if needed["timeInForce"] else "gtc",
    )
    level = requested.price or requested.trigger_price or last
    down, up = (market.band_down, market.band_up) if requested.side == "sell" else WIDE_BAND
    if not last * down <= level <= last * up:
        raise ApiError(-1013, "Filter failure: PERCENT_PRICE_BY_SIDE")
    if quantity * level < market.min_notional:
        raise ApiError(-1013, "Filter failure: NOTIONAL")
    return replace(requested, time_in_force="post_only") if name == "LIMIT_MAKER" else requested


def oco_requests(params: Params, market: Market, last: Decimal) -> list[OrderRequest]:
    """The stop first."""
    if not market.oco_allowed:
        raise ApiError(-2010, "OCO orders are not supported for this symbol")
    above, below = (request_of(_leg(params, where), market, last) for where in ("above", "below"))
    if (above.kind == "stop") == (below.kind == "stop") or "market" in (above.kind, below.kind):
        raise ApiError(-2010, "Unsupported order combination")
    if waits_for_fall(above) or is_reached(above, last) or is_reached(below, last):
        raise ApiError(-2010, "The relationship of the prices for the orders is not correct.")
    if above.client_id and above.client_id == below.client_id:
        raise ApiError(-2010, "Duplicate order sent.")
    echo = {"listClientOrderId": params.client_id("listClientOrderId", CLIENT_ID)}
    return [replace(leg, echo=echo) for leg in ((below, above) if below.kind == "stop" else (above, below))]


def _leg(params: Params, where: str) -> Params:
    own = {name: params.text(where + ending, "") for name, ending in _LEG_NAMES.items()}
    return Params({**params.values, **own}, any_case=True)
