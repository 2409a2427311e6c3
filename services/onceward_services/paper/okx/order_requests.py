"""From an order's parameters to order requests that have passed the market's filters."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.levels import is_reached
from onceward_services.paper.markets import Market
from onceward_services.paper.okx.contracts import contract_size
from onceward_services.paper.params import BadParam, Params
from onceward_services.paper.records import ZERO, Attachment, Kind, OrderRequest, PositionSide, Side, TimeInForce
from onceward_services.paper.refusals import ApiError

POSITION_SIDES: dict[str, PositionSide] = {"net": "both", "long": "long", "short": "short"}
LIMIT_TYPES: dict[str, TimeInForce] = {"limit": "gtc", "ioc": "ioc", "fok": "fok", "post_only": "post_only"}
PREFIXES: dict[Kind, str] = {"stop": "sl", "target": "tp"}
_SIDES: dict[str, Side] = {"buy": "buy", "sell": "sell"}
_CLIENT_ID = r"[A-Za-z0-9]{1,32}"
# By kind, and by the side of the algo order or of the entry.
_PASSED_TRIGGER = {("target", "buy"): 51277, ("stop", "buy"): 51278, ("target", "sell"): 51279, ("stop", "sell"): 51280}
_PASSED_ATTACHMENT = {
    ("target", "buy"): 51046,
    ("stop", "buy"): 51047,
    ("target", "sell"): 51048,
    ("stop", "sell"): 51049,
}
# A market entry has no price of its own, so it is held against the book, under codes that are four higher.
_AGAINST_THE_BOOK = 4


def plain_request(params: Params, market: Market, last: Decimal) -> OrderRequest:
    requested = _terms(params, market, "clOrdId", params.quantity("sz", market, contract_size(market.symbol)))
    if params.text("ordType") != "market":
        time_in_force = params.choice("ordType", LIMIT_TYPES)
        requested = replace(requested, kind="limit", price=params.price("px", market), time_in_force=time_in_force)
    asked = params.within("attachAlgoOrds.0")
    if params.within("attachAlgoOrds.1") or (asked and requested.reduces):
        raise BadParam("attachAlgoOrds")
    attached = _legs(asked, market, asked.client_id("attachAlgoClOrdId", _CLIENT_ID))
    for leg in attached:
        must_be_lower, base_price = (leg.kind == "stop") == (requested.side == "buy"), requested.price or last
        if leg.trigger_price >= base_price if must_be_lower else leg.trigger_price <= base_price:
            code = _PASSED_ATTACHMENT[leg.kind, requested.side] + (0 if requested.price else _AGAINST_THE_BOOK)
            raise ApiError(
                code, f"The trigger price must be {'lower' if must_be_lower else 'higher'} than {base_price}"
            )
    return replace(requested, attached=attached)


def algo_requests(params: Params, market: Market, last: Decimal) -> list[OrderRequest]:
    """Two for an `oco`. A `conditional` that names both prices loses its take-profit, as OKX documents."""
    count, whole = params.choice("ordType", {"conditional": 1, "oco": 2}), "closeFraction" in params
    legs = _legs(params, market)[:count]
    if len(legs) < count:
        raise BadParam("slTriggerPx" if count == 1 else "tpTriggerPx", "missing")
    if whole and (params.decimal("closeFraction") != 1 or "sz" in params):
        raise BadParam("closeFraction")
    quantity = ZERO if whole else params.quantity("sz", market, contract_size(market.symbol))
    terms, follows = _terms(params, market, "algoClOrdId", quantity), params.flag("cxlOnClosePos")
    if whole and not terms.reduces:
        raise ApiError(51328, "closeFraction is only available for reduceOnly orders")
    if follows and not terms.reduces:
        raise BadParam("cxlOnClosePos")
    terms = replace(terms, close_position=whole, ends_with_position=whole or follows)
    requests = [
        replace(terms, kind=leg.kind, trigger_price=leg.trigger_price, on_mark_price=leg.on_mark_price) for leg in legs
    ]
    for requested in requests:
        if is_reached(requested, last):
            raise ApiError(
                _PASSED_TRIGGER[requested.kind, requested.side], "The last price has passed the trigger price."
            )
    return requests


def _terms(params: Params, market: Market, id_name: str, quantity: Decimal) -> OrderRequest:
    position_side = params.choice("posSide", POSITION_SIDES, "net")
    return OrderRequest(
        symbol=market.symbol,
        side=params.choice("side", _SIDES),
        quantity=quantity,
        client_id=params.client_id(id_name, _CLIENT_ID),
        position_side=position_side,
        reduce_only=params.flag("reduceOnly") and position_side == "both",
        echo={"tdMode": params.choice("tdMode", {"cross": "cross", "isolated": "isolated"})},
    )


def _legs(params: Params, market: Market, client_id: str = "") -> tuple[Attachment, ...]:
    """The stop first. Each must go to market, which an order price of -1 asks for."""
    legs = []
    for kind, prefix in PREFIXES.items():
        if f"{prefix}TriggerPx" in params:
            params.choice(f"{prefix}OrdPx", {"-1": True})
            on_mark_price = params.choice(
                f"{prefix}TriggerPxType", {"last": False, "index": False, "mark": True}, "last"
            )
            legs.append(Attachment(kind, params.price(f"{prefix}TriggerPx", market), client_id, on_mark_price))
    return tuple(legs)
