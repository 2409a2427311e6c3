"""Endpoints for an account's positions, balance and settings."""

from zlib import crc32

from onceward_services.paper.context import Context
from onceward_services.paper.markets import MAX_LEVERAGE
from onceward_services.paper.messages import Json
from onceward_services.paper.okx import shapes
from onceward_services.paper.okx.contracts import is_wanted, market_of
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.views import number

_MARGIN_MODES = {"cross": "cross", "isolated": "isolated"}
_IS_HEDGE = {"net_mode": False, "long_short_mode": True}


def positions(context: Context) -> list[Json]:
    held = context.account.positions(context.seen_at_ms("positions"))
    wanted = (each for each in held if is_wanted(context.params, each.symbol))
    return [shapes.position(context.funds, each, context.skew_ms) for each in wanted]


def balance(context: Context) -> list[Json]:
    funds = context.funds
    amounts = {
        "eq": funds.equity,
        "cashBal": context.account.balance,
        "availEq": funds.available,
        "availBal": funds.available,
        "frozenBal": funds.position_margin + funds.order_margin,
        "upl": funds.unrealised,
    }
    details = {"ccy": "USDT"} | {name: number(amount) for name, amount in amounts.items()}
    return [{"totalEq": number(funds.equity), "uTime": str(context.venue_ms), "details": [details]}]


def config(context: Context) -> list[Json]:
    profile = context.account.profile
    uid = str(crc32(profile.name.encode()))
    permissions = "read_only,withdraw,trade" if profile.can_withdraw else "read_only,trade"
    mode = "long_short_mode" if profile.hedge else "net_mode"
    level = "4" if profile.portfolio_margin else "2"
    return [{"uid": uid, "mainUid": uid, "acctLv": level, "posMode": mode, "perm": permissions, "ip": ""}]


def set_position_mode(context: Context) -> list[Json]:
    context.engine.set_account(context.account.name, hedge=context.params.choice("posMode", _IS_HEDGE))
    return [{"posMode": context.params.text("posMode")}]


def leverage_info(context: Context) -> list[Json]:
    """Here a symbol has one leverage, whatever the margin mode and the side."""
    symbol, profile = market_of(context, context.params).symbol, context.account.profile
    row = shapes.named(symbol) | {"mgnMode": context.params.choice("mgnMode", _MARGIN_MODES)}
    sides = ("long", "short") if profile.hedge else ("net",)
    return [row | {"posSide": side, "lever": number(profile.leverage_on(symbol))} for side in sides]


def set_leverage(context: Context) -> list[Json]:
    symbol, params = market_of(context, context.params).symbol, context.params
    mode, leverage = params.choice("mgnMode", _MARGIN_MODES), params.decimal("lever")
    if mode == "isolated" and context.account.profile.hedge:
        params.choice("posSide", {"long": True, "short": True})
    if not 1 <= leverage <= MAX_LEVERAGE:
        raise ApiError(59102, "Leverage exceeds the maximum limit. Please lower the leverage.")
    context.engine.set_leverage(context.account.name, symbol, leverage)
    return [shapes.named(symbol) | {"mgnMode": mode, "lever": number(leverage), "posSide": params.text("posSide", "")}]
