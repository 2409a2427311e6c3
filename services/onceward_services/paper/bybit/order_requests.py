"""From an order's parameters to an order request that has passed the market's filters."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.levels import is_reached
from onceward_services.paper.markets import Market
from onceward_services.paper.params import BadParam, Params
from onceward_services.paper.records import Attachment, Kind, OrderRequest, PositionSide, Side, TimeInForce
from onceward_services.paper.refusals import ApiError

SIDES: dict[str, Side] = {"Buy": "buy", "Sell": "sell"}
POSITION_SIDES: dict[str, PositionSide] = {"0": "both", "1": "long", "2": "short"}
TIMES_IN_FORCE: dict[str, TimeInForce] = {"GTC": "gtc", "IOC": "ioc", "FOK": "fok", "PostOnly": "post_only"}
_TYPES: dict[str, Kind] = {"Market": "market", "Limit": "limit"}
_ON_MARK_PRICE = {"LastPrice": False, "IndexPrice": False, "MarkPrice": True}
_ATTACHMENTS: tuple[tuple[Kind, str, str], ...] = (("stop", "stopLoss", "sl"), ("target", "takeProfit", "tp"))


def request_of(params: Params, market: Market, last: Decimal) -> OrderRequest:
    kind = params.choice("orderType", _TYPES)
    requested = OrderRequest(
        symbol=market.symbol,
        side=params.choice("side", SIDES),
        quantity=params.quantity("qty", market),
        kind=kind,
        price=params.price("price", market) if kind == "limit" else None,
        client_id=params.client_id("orderLinkId", r"[A-Za-z0-9_-]{1,36}"),
        position_side=params.choice("positionIdx", POSITION_SIDES, "0"),
        reduce_only=params.flag("reduceOnly") or params.flag("closeOnTrigger"),
        time_in_force=params.choice("timeInForce", TIMES_IN_FORCE, "GTC") if kind == "limit" else "ioc",
    )
    if "triggerPrice" in params:
        requested = _conditional(requested, params, market, last)
    base_price = requested.price or requested.trigger_price or last
    if not requested.reduces and requested.quantity * base_price < market.min_notional:
        raise ApiError(110094, f"Order does not meet minimum order value {market.min_notional:f}USDT")
    asked = (names for names in _ATTACHMENTS if names[1] in params)
    return replace(
        requested, attached=tuple(_attachment(requested, params, market, base_price, *names) for names in asked)
    )


def _conditional(requested: OrderRequest, params: Params, market: Market, last: Decimal) -> OrderRequest:
    if requested.kind != "market":
        raise BadParam("orderType")
    falls = params.choice("triggerDirection", {"1": False, "2": True})
    requested = replace(
        requested,
        kind="stop" if falls == (requested.side == "sell") else "target",
        trigger_price=params.price("triggerPrice", market),
        on_mark_price=params.choice("triggerBy", _ON_MARK_PRICE, "LastPrice"),
    )
    if is_reached(requested, last):
        code, move, sign = (110093, "Falling", ">=") if falls else (110092, "Rising", "<=")
        raise ApiError(code, f"expect {move}, but trigger_price[{requested.trigger_price}] {sign} current[{last}]")
    return requested


def _attachment(
    entry: OrderRequest, params: Params, market: Market, base_price: Decimal, kind: Kind, name: str, prefix: str
) -> Attachment:
    if entry.reduces or params.text(f"{prefix}OrderType", "Market") != "Market":
        raise BadParam(name)
    price, must_be_lower = params.price(name, market), (kind == "stop") == (entry.side == "buy")
    if price >= base_price if must_be_lower else price <= base_price:
        relation = "lower" if must_be_lower else "higher"
        raise ApiError(10001, f"{name}:{price} set for {entry.side} position should be {relation} than {base_price}")
    return Attachment(
        kind,
        price,
        on_mark_price=params.choice(f"{prefix}TriggerBy", _ON_MARK_PRICE, "LastPrice"),
        whole_position=params.choice("tpslMode", {"Full": True, "Partial": False}, "Full"),
    )
