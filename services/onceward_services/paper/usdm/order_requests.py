"""From an order's parameters to an order request that has passed the market's filters."""

from decimal import Decimal

from onceward_services.paper.binance.errors import invalid, not_required
from onceward_services.paper.markets import MAX_PRICE, Market
from onceward_services.paper.params import Params
from onceward_services.paper.records import ZERO, Kind, OrderRequest, PositionSide, Side, TimeInForce
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.views import places

SIDES: dict[str, Side] = {"BUY": "buy", "SELL": "sell"}
POSITION_SIDES: dict[str, PositionSide] = {"BOTH": "both", "LONG": "long", "SHORT": "short"}
TIMES_IN_FORCE: dict[str, TimeInForce] = {"GTC": "gtc", "IOC": "ioc", "FOK": "fok", "GTX": "post_only"}
PLAIN_TYPES: dict[str, Kind] = {"MARKET": "market", "LIMIT": "limit"}
ALGO_TYPES: dict[str, Kind] = {"STOP_MARKET": "stop", "TAKE_PROFIT_MARKET": "target"}
_MOVED_TO_ALGO = (*ALGO_TYPES, "STOP", "TAKE_PROFIT", "TRAILING_STOP_MARKET")

PRICE_BAND = Decimal("0.05")


def price_precision(market: Market) -> int:
    """Finer than the tick, as on Binance, where a client that rounds to this is refused."""
    return places(market.tick) + 1


def plain_request(params: Params, market: Market, mark: Decimal) -> OrderRequest:
    if params.text("type").upper() in _MOVED_TO_ALGO:
        raise ApiError(
            -4120, "Order type not supported for this endpoint. Please use the Algo Order API endpoints instead."
        )
    kind = params.choice("type", PLAIN_TYPES)
    for name in ("stopPrice",) if kind == "limit" else ("stopPrice", "price", "timeInForce"):
        if name in params:
            raise not_required(name)
    requested = OrderRequest(
        symbol=market.symbol,
        side=params.choice("side", SIDES),
        quantity=_quantity(params, market),
        kind=kind,
        price=_price(params, "price", market) if kind == "limit" else None,
        client_id=_client_id(params, "newClientOrderId"),
        position_side=_position_side(params),
        reduce_only=params.flag("reduceOnly"),
        time_in_force=params.choice("timeInForce", TIMES_IN_FORCE) if kind == "limit" else "gtc",
    )
    _check_band(requested, mark)
    _check_notional(requested, market, requested.price or mark)
    return requested


def algo_request(params: Params, market: Market) -> OrderRequest:
    if params.text("algoType") != "CONDITIONAL":
        raise invalid("algoType")
    kind = params.choice("type", ALGO_TYPES)
    close_position = params.flag("closePosition")
    for name in ("price", "quantity", "reduceOnly") if close_position else ("price",):
        if name in params:
            raise not_required(name)
    trigger_price = _price(params, "triggerPrice", market)
    requested = OrderRequest(
        symbol=market.symbol,
        side=params.choice("side", SIDES),
        quantity=ZERO if close_position else _quantity(params, market),
        kind=kind,
        trigger_price=trigger_price,
        client_id=_client_id(params, "clientAlgoId"),
        position_side=_position_side(params),
        reduce_only=params.flag("reduceOnly"),
        close_position=close_position,
        on_mark_price=params.choice("workingType", {"MARK_PRICE": True, "CONTRACT_PRICE": False}, "CONTRACT_PRICE"),
    )
    if close_position and (requested.position_side, requested.side) in (("long", "buy"), ("short", "sell")):
        raise ApiError(-1128, "Combination of optional parameters invalid.")
    _check_notional(requested, market, trigger_price)
    return requested


def _client_id(params: Params, name: str) -> str:
    if len(params.text(name, "")) > 36:
        raise ApiError(-4015, "Client order id length should be less than 36 chars")
    return params.client_id(name, r"[\.A-Z\:/a-z0-9_-]{1,36}")


def _position_side(params: Params) -> PositionSide:
    position_side = params.choice("positionSide", POSITION_SIDES, "BOTH")
    if position_side != "both" and "reduceOnly" in params:
        raise not_required("reduceonly")
    return position_side


def _quantity(params: Params, market: Market) -> Decimal:
    quantity = params.decimal("quantity")
    _check_precision(quantity, places(market.step))
    if quantity <= 0:
        raise ApiError(-4003, "Quantity less than or equal to zero.")
    if quantity < market.min_quantity:
        raise ApiError(-4004, "Quantity less than min quantity.")
    if quantity > market.max_quantity:
        raise ApiError(-4005, "Quantity greater than max quantity.")
    if quantity % market.step:
        raise ApiError(-4023, "Qty not increased by step size.")
    return quantity


def _price(params: Params, name: str, market: Market) -> Decimal:
    price = params.decimal(name)
    _check_precision(price, price_precision(market))
    if price < market.tick:
        raise ApiError(-4013, "Price less than min price.")
    if price > MAX_PRICE:
        raise ApiError(-4002, "Price greater than max price.")
    if price % market.tick:
        raise ApiError(-4014, "Price not increased by tick size.")
    return price


def _check_precision(value: Decimal, precision: int) -> None:
    if places(value) > precision:
        raise ApiError(-1111, "Precision is over the maximum defined for this asset.")


def _check_band(requested: OrderRequest, mark: Decimal) -> None:
    """Only the aggressive side is bounded: an order may rest as far away as it likes."""
    if requested.price is None:
        return
    cap, floor = mark * (1 + PRICE_BAND), mark * (1 - PRICE_BAND)
    if requested.side == "buy" and requested.price > cap:
        raise ApiError(-4016, f"Limit price can't be higher than {cap:f}.")
    if requested.side == "sell" and requested.price < floor:
        raise ApiError(-4024, f"Limit price can't be lower than {floor:f}.")


def _check_notional(requested: OrderRequest, market: Market, price: Decimal) -> None:
    if not requested.reduces and requested.quantity * price < market.min_notional:
        raise ApiError(
            -4164, f"Order's notional must be no smaller than {market.min_notional:f} (unless you choose reduce only)."
        )
