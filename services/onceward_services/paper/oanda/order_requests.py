"""From an order's parameters to an order request. Units are signed."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.account import Account, Trade
from onceward_services.paper.markets import Market
from onceward_services.paper.oanda.terms import ON_FILL
from onceward_services.paper.params import Params, checked_quantity
from onceward_services.paper.records import Attachment, Kind, OrderRequest, TimeInForce

_TYPES: dict[str, Kind] = {"MARKET": "market", "LIMIT": "limit", "STOP": "stop"}
_AT_ONCE: dict[str, TimeInForce] = {"FOK": "fok", "IOC": "ioc"}
_RESTING: dict[str, TimeInForce] = {"GTC": "gtc"}
_POSITION_FILLS = {name: name for name in ("DEFAULT", "OPEN_ONLY", "REDUCE_FIRST", "REDUCE_ONLY")}
_CLIENT_ID = r".{1,128}"


def request_of(params: Params, account: Account, market: Market, last: Decimal) -> OrderRequest:
    kind, units = params.choice("type", _TYPES), params.decimal("units")
    position_fill = params.choice("positionFill", _POSITION_FILLS, "DEFAULT")
    times_in_force = {"market": _AT_ONCE, "limit": _RESTING | _AT_ONCE, "stop": _RESTING}[kind]
    requested = OrderRequest(
        symbol=market.symbol,
        side="buy" if units > 0 else "sell",
        quantity=checked_quantity("units", abs(units), market),
        kind=kind,
        price=params.price("price", market) if kind == "limit" else None,
        trigger_price=params.price("price", market) if kind == "stop" else None,
        client_id=params.client_id("clientExtensions.id", _CLIENT_ID),
        reduce_only=position_fill == "REDUCE_ONLY",
        time_in_force=params.choice("timeInForce", times_in_force, next(iter(times_in_force))),
        echo=_extensions(params) | {"positionFill": position_fill},
    )
    if account.profile.hedge:
        long, short = replace(requested, position_side="long"), replace(requested, position_side="short")
        own, opposite = (long, short) if requested.side == "buy" else (short, long)
        reduces_first = position_fill == "REDUCE_FIRST" and account.reducible(opposite)
        requested = opposite if requested.reduce_only or reduces_first else own
    base_price = requested.price or requested.trigger_price or last
    attached = (
        Attachment(
            kind,
            _level(params, f"{name}OnFill.", market, base_price, -requested.direction),
            params.client_id(f"{name}OnFill.clientExtensions.id", _CLIENT_ID),
        )
        for kind, name in ON_FILL.items()
        if params.within(f"{name}OnFill")
    )
    return replace(requested, attached=tuple(attached))


def closing_request(trade: Trade) -> OrderRequest:
    opening = trade.opening
    return OrderRequest(
        symbol=opening.symbol,
        side="sell" if opening.side == "buy" else "buy",
        quantity=trade.left(),
        position_side=opening.position.position_side,
        reduce_only=True,
        time_in_force="fok",
        trade_id=opening.id,
    )


def dependent_request(params: Params, trade: Trade, kind: Kind, market: Market, last: Decimal) -> OrderRequest:
    """A trade's stop-loss or take-profit, which is always for all that is left of it."""
    closing = closing_request(trade)
    return replace(
        closing,
        kind=kind,
        trigger_price=_level(params, "", market, last, closing.direction),
        client_id=params.client_id("clientExtensions.id", _CLIENT_ID),
        time_in_force=params.choice("timeInForce", _RESTING, "GTC"),
        ends_with_position=True,
        echo=_extensions(params),
    )


def _level(params: Params, prefix: str, market: Market, base_price: Decimal, losing_direction: int) -> Decimal:
    if f"{prefix}distance" in params and f"{prefix}price" not in params:
        return base_price + losing_direction * params.price(f"{prefix}distance", market)
    return params.price(f"{prefix}price", market)


def _extensions(params: Params) -> dict[str, str]:
    wanted = ("clientExtensions.", "tradeClientExtensions.")
    return {name: value for name, value in params.values.items() if value and name.startswith(wanted)}
