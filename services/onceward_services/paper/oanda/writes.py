"""Endpoints that change an account. An order that is created may still be cancelled in the same reply."""

from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.account import Trade
from onceward_services.paper.levels import is_reached
from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.account_view import AccountView, find_order, find_trade, trade_extensions
from onceward_services.paper.oanda.errors import no_such
from onceward_services.paper.oanda.log import REPLACED
from onceward_services.paper.oanda.order_requests import closing_request, dependent_request, request_of
from onceward_services.paper.oanda.terms import DEPENDENT_TYPES, ON_FILL
from onceward_services.paper.params import Params, checked_quantity
from onceward_services.paper.records import ZERO, Kind, Order, OrderRequest
from onceward_services.paper.refusals import ApiError, Reason, Refused
from onceward_services.paper.views import working

_KINDS = {name: kind for kind, name in DEPENDENT_TYPES.items()}
_CANCELLED_FOR = (Reason.MARKET_CLOSED, Reason.INSUFFICIENT_MARGIN, Reason.NOTHING_TO_REDUCE)


def create_order(view: AccountView) -> Json:
    requested = _asked_for(view)
    if requested.trade_id and view.dependent(view.account.trades[requested.trade_id], requested.kind):
        raise ApiError(f"{DEPENDENT_TYPES[requested.kind]}_ORDER_ALREADY_EXISTS", "The Trade already has such an Order")
    return _place(view, requested)


def replace_order(view: AccountView) -> Json:
    old, requested = _pending(view), _asked_for(view)
    if (requested.kind, requested.trade_id) != (old.kind, old.trade_id):
        raise ApiError("REPLACING_ORDER_INVALID", "The Order cannot be replaced by one of another type or Trade")
    _check_client_id(view, requested, old)
    cancelled, requested = _make_way(view, old, requested)
    created = _place(view, requested, cancel="replacingOrderCancelTransaction")
    return {"orderCancelTransaction": cancelled} | created


def cancel_order(view: AccountView) -> Json:
    return {"orderCancelTransaction": _cancel(view, _pending(view))}


def close_trade(view: AccountView) -> Json:
    trade, units = _open_trade(view, view.params.text("specifier")), view.params.text("units", "ALL")
    quantity = _units(view, "units", trade.opening.symbol, trade.left(), "CLOSE_TRADE_UNITS_EXCEED_TRADE_SIZE")
    return _place(
        view, replace(closing_request(trade), quantity=quantity, echo={"reason": "TRADE_CLOSE", "units": units})
    )


def close_position(view: AccountView) -> Json:
    symbol, requests = view.market(view.params.text("specifier")).symbol, {}
    for name, side in (("long", "buy"), ("short", "sell")):
        if view.params.text(f"{name}Units", "NONE") == "NONE":
            continue
        trades = [each for each in view.trades(None) if (each.opening.symbol, each.opening.side) == (symbol, side)]
        if not trades:
            raise ApiError("CLOSEOUT_POSITION_DOESNT_EXIST", "The Position requested to be closed out does not exist")
        held = sum((trade.left() for trade in trades), ZERO)
        requests[name] = replace(
            closing_request(trades[0]),
            quantity=_units(view, f"{name}Units", symbol, held, "CLOSEOUT_POSITION_UNITS_EXCEED_POSITION_SIZE"),
            client_id=view.params.text(f"{name}ClientExtensions.id", ""),
            trade_id=None,
            echo={"reason": "POSITION_CLOSEOUT"},
        )
    if not requests:
        raise ApiError("CLOSEOUT_POSITION_INCOMPLETE_SPECIFICATION", "No units were specified to close out")
    replies = {name: _place(view, requested) for name, requested in requests.items()}
    return {f"{name}O{key[1:]}": value for name, reply in replies.items() for key, value in reply.items()}


def set_trade_orders(view: AccountView) -> Json:
    """What is left out stays, a null is cancelled, and anything else replaces. Nothing changes unless all is valid."""
    trade, params, reply = _open_trade(view, view.params.text("specifier")), view.params, {}
    asked = {
        kind: _dependent(view, params.within(name), trade, kind)
        for kind, name in ON_FILL.items()
        if params.within(name)
    }
    for kind, requested in asked.items():
        _check_client_id(view, requested, view.dependent(trade, kind))
    for kind, name in reversed(ON_FILL.items()):
        old, new = view.dependent(trade, kind), asked.get(kind)
        if old and new:
            reply[f"{name}OrderCancelTransaction"], new = _make_way(view, old, new)
        elif old and name in params.values:
            reply[f"{name}OrderCancelTransaction"] = _cancel(view, old)
        if new and trade.left():
            endings = ("Transaction", "FillTransaction", "CreatedCancelTransaction")
            reply |= _place(view, new, *(f"{name}Order{ending}" for ending in endings))
    return reply


def _asked_for(view: AccountView) -> OrderRequest:
    params = view.params.within("order")
    if kind := _KINDS.get(params.text("type")):
        specifier = "@" + params.text("clientTradeID") if "clientTradeID" in params else params.text("tradeID")
        return _dependent(view, params, _open_trade(view, specifier), kind)
    market = view.market(params.text("instrument"))
    return request_of(params, view.account, market, view.context.engine.prices[market.symbol])


def _dependent(view: AccountView, params: Params, trade: Trade, kind: Kind) -> OrderRequest:
    engine, symbol = view.context.engine, trade.opening.symbol
    return dependent_request(params, trade, kind, engine.market(symbol), engine.prices[symbol])


def _place(
    view: AccountView,
    requested: OrderRequest,
    create: str = "orderCreateTransaction",
    fill: str = "orderFillTransaction",
    cancel: str = "orderCancelTransaction",
) -> Json:
    """Returns the order's own transactions, under the given names."""
    engine, since = view.context.engine, view.log.last_id()
    _check_client_id(view, requested, None)
    try:
        reason = _objection(view, requested)
        order = (
            engine.place_cancelled(view.account.name, requested, reason) if reason else view.context.place(requested)
        )
    except Refused as refused:
        if refused.reason not in _CANCELLED_FOR:
            raise
        order = engine.place_cancelled(view.account.name, requested, refused.reason)
    names = {"ORDER_FILL": fill, "ORDER_CANCEL": cancel}
    own = (each for each in view.log.transactions[since:] if each.order_id == order.id)
    return {names.get(each.details["type"], create): view.transaction(each) for each in own}


def _objection(view: AccountView, requested: OrderRequest) -> str:
    """Why OANDA cancels it, where the engine would not."""
    account, engine = view.account, view.context.engine
    last, bound = engine.prices[requested.symbol], view.params.within("order")
    if engine.markets[requested.symbol].halted and requested.kind == "market":
        return Reason.MARKET_CLOSED
    fills_now = is_reached(requested, last)
    price = last if fills_now else requested.price or requested.trigger_price or last
    for attached in requested.attached:
        gain = requested.direction * (attached.trigger_price - price)
        if gain >= 0 if attached.kind == "stop" else gain <= 0:
            return f"{DEPENDENT_TYPES[attached.kind]}_ON_FILL_LOSS"
        if any(order.is_open for order in account.namesakes(attached.client_id)):
            return f"{DEPENDENT_TYPES[attached.kind]}_ON_FILL_CLIENT_ORDER_ID_ALREADY_EXISTS"
    name = requested.echo.get("tradeClientExtensions.id")
    if name and any(trade_extensions(account, trade).get("id") == name for trade in account.open_trades.values()):
        return "CLIENT_TRADE_ID_ALREADY_EXISTS"
    if "priceBound" in bound and requested.direction * (price - bound.decimal("priceBound")) > 0:
        return "BOUNDS_VIOLATION"
    if requested.echo.get("positionFill") == "OPEN_ONLY" and account.reducible(requested):
        return "FIFO_VIOLATION"
    is_short_of_liquidity = requested.time_in_force == "fok" and view.context.rule.fill_fraction < 1
    return "INSUFFICIENT_LIQUIDITY" if fills_now and is_short_of_liquidity else ""


def _check_client_id(view: AccountView, requested: OrderRequest, replaced: Order | None) -> None:
    if any(order.is_open and order != replaced for order in view.account.namesakes(requested.client_id)):
        raise Refused(Reason.DUPLICATE_CLIENT_ID)


def _make_way(view: AccountView, old: Order, new: OrderRequest) -> tuple[Json, OrderRequest]:
    return _cancel(view, old, REPLACED), replace(new, echo=new.echo | {"replaces": view.log.order_id(old)})


def _cancel(view: AccountView, order: Order, reason: str = "") -> Json:
    view.context.engine.end(working(view.account, order), reason=reason)
    return view.transaction(view.log.cancels[order.id])


def _pending(view: AccountView) -> Order:
    order = find_order(view.account, view.log, view.params.text("specifier"))
    if order is None or not order.is_open:
        raise no_such("Order", "ORDER_DOESNT_EXIST")
    return order


def _open_trade(view: AccountView, specifier: str) -> Trade:
    trade = find_trade(view.account, view.log, specifier)
    if trade is None or not trade.left():
        raise no_such("Trade", "TRADE_DOESNT_EXIST")
    return trade


def _units(view: AccountView, name: str, symbol: str, held: Decimal, too_many: str) -> Decimal:
    if view.params.text(name, "ALL") == "ALL":
        return held
    quantity = checked_quantity("units", view.params.decimal(name), view.context.engine.market(symbol))
    if quantity > held:
        raise ApiError(too_many, "The units specified exceed what is open")
    return quantity
