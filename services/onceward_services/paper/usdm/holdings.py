"""Endpoints for an account's positions, balance and settings."""

from decimal import Decimal

from onceward_services.paper.binance.errors import missing
from onceward_services.paper.context import Context
from onceward_services.paper.funds import MAINTENANCE_MARGIN
from onceward_services.paper.markets import MAX_LEVERAGE
from onceward_services.paper.messages import Json
from onceward_services.paper.records import Position, PositionSide
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.usdm import shapes
from onceward_services.paper.views import number


def position_risk(context: Context) -> list[Json]:
    symbol = context.symbol_filter
    shown = (held for held in _positions(context) if symbol in (None, held.symbol))
    return [shapes.position_risk(context.funds, held, context.skew_ms) for held in shown]


def account(context: Context) -> Json:
    asset = _asset(context)
    totalled = [name for name in asset if name not in ("availableBalance", "maxWithdrawAmount")]
    return {
        **{f"total{name[0].upper()}{name[1:]}": asset[name] for name in totalled},
        "availableBalance": asset["availableBalance"],
        "maxWithdrawAmount": asset["maxWithdrawAmount"],
        "assets": [{"asset": "USDT", **asset, "updateTime": context.venue_ms}],
        "positions": [shapes.account_position(context.funds, held, context.skew_ms) for held in _positions(context)],
    }


def balance(context: Context) -> list[Json]:
    asset = _asset(context)
    shared = ("crossWalletBalance", "crossUnPnl", "availableBalance", "maxWithdrawAmount")
    row = {"accountAlias": context.account.name, "asset": "USDT", "balance": asset["walletBalance"]}
    return [{**row, **{name: asset[name] for name in shared}, "marginAvailable": True, "updateTime": context.venue_ms}]


def position_mode(context: Context) -> Json:
    return {"dualSidePosition": context.account.profile.hedge}


def change_position_mode(context: Context) -> Json:
    if "dualSidePosition" not in context.params:
        raise missing("dualSidePosition")
    hedge = context.params.flag("dualSidePosition")
    if hedge == context.account.profile.hedge:
        raise ApiError(-4059, "No need to change position side.")
    context.engine.set_account(context.account.name, hedge=hedge)
    return {"code": 200, "msg": "success"}


def account_config(context: Context) -> Json:
    permissions = {"canTrade": True, "canDeposit": True, "canWithdraw": True}
    others = {"feeTier": 0, "multiAssetsMargin": False, "tradeGroupId": -1, "updateTime": 0}
    return permissions | others | position_mode(context)


def symbol_config(context: Context) -> list[Json]:
    profile, wanted = context.account.profile, context.symbol_filter
    return [
        {
            "symbol": symbol,
            "marginType": "ISOLATED" if profile.is_isolated_on(symbol) else "CROSSED",
            "isAutoAddMargin": "false",
            "leverage": int(profile.leverage_on(symbol)),
            "maxNotionalValue": "1000000000",
        }
        for symbol in (market.symbol for market in context.engine.listed())
        if wanted in (None, symbol)
    ]


def change_leverage(context: Context) -> Json:
    symbol, leverage = context.market.symbol, context.params.integer("leverage")
    if not 1 <= leverage <= MAX_LEVERAGE:
        raise ApiError(-4028, f"Leverage {leverage} is not valid")
    context.engine.set_leverage(context.account.name, symbol, Decimal(leverage))
    return {"symbol": symbol, "leverage": leverage, "maxNotionalValue": "1000000000"}


def change_margin_type(context: Context) -> Json:
    holder, symbol = context.account, context.market.symbol
    isolated = context.params.choice("marginType", {"ISOLATED": True, "CROSSED": False})
    if isolated == holder.profile.is_isolated_on(symbol):
        raise ApiError(-4046, "No need to change margin type.")
    if any(order.symbol == symbol for order in holder.open_orders()):
        raise ApiError(-4047, "Margin type cannot be changed if there exists open orders.")
    if any(held.symbol == symbol for held in holder.positions()):
        raise ApiError(-4048, "Margin type cannot be changed if there exists position.")
    context.engine.set_isolated(holder.name, symbol, isolated=isolated)
    return {"code": 200, "msg": "success"}


def leverage_bracket(context: Context) -> list[Json]:
    bracket = {
        "bracket": 1,
        "initialLeverage": MAX_LEVERAGE,
        "notionalFloor": 0,
        "notionalCap": 1_000_000_000,
        "maintMarginRatio": float(MAINTENANCE_MARGIN),
        "cum": 0,
    }
    symbol = context.symbol_filter
    markets = (market for market in context.engine.listed() if symbol in (None, market.symbol))
    return [{"symbol": market.symbol, "brackets": [bracket]} for market in markets]


def _positions(context: Context) -> list[Position]:
    """A row for each side of each symbol that has a position or an open order, so some rows are flat."""
    holder, at_ms = context.account, context.seen_at_ms("positions")
    symbols = {held.symbol for held in holder.positions(at_ms)} | {order.symbol for order in holder.open_orders(at_ms)}
    sides: tuple[PositionSide, ...] = ("long", "short") if holder.profile.hedge else ("both",)
    return [holder.position(symbol, side, at_ms) for symbol in sorted(symbols) for side in sides]


def _asset(context: Context) -> dict[str, str]:
    holder, funds = context.account, context.funds
    unrealised, available = funds.unrealised, funds.available
    for_positions, for_orders = funds.position_margin, funds.order_margin
    amounts = {
        "walletBalance": holder.balance,
        "unrealizedProfit": unrealised,
        "marginBalance": holder.balance + unrealised,
        "maintMargin": for_positions * holder.profile.leverage * MAINTENANCE_MARGIN,
        "initialMargin": for_positions + for_orders,
        "positionInitialMargin": for_positions,
        "openOrderInitialMargin": for_orders,
        "crossWalletBalance": holder.balance,
        "crossUnPnl": unrealised,
        "availableBalance": available,
        "maxWithdrawAmount": min(available, holder.balance),
    }
    return {name: number(amount) for name, amount in amounts.items()}
