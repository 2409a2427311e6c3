"""Endpoints for an account's positions, balance and settings."""

from zlib import crc32

from onceward_services.paper.bybit import shapes
from onceward_services.paper.bybit.pages import page, require_linear, scope
from onceward_services.paper.context import Context
from onceward_services.paper.markets import MAX_LEVERAGE
from onceward_services.paper.messages import Json
from onceward_services.paper.records import PositionSide
from onceward_services.paper.refusals import ApiError
from onceward_services.paper.views import number


def positions(context: Context) -> Json:
    """Asked for one symbol, it has a row for each side even when flat, which is how the position mode is read."""
    require_linear(context)
    account, at_ms, wanted = context.account, context.seen_at_ms("positions"), scope(context, required=True)
    if context.symbol:
        sides: tuple[PositionSide, ...] = ("long", "short") if account.profile.hedge else ("both",)
        held = [account.position(context.symbol, side, at_ms) for side in sides]
    else:
        held = [each for each in account.positions(at_ms) if wanted(each.symbol)]
    symbols = list(context.engine.markets)
    keyed = {
        10_000 - 3 * symbols.index(each.symbol) - shapes.POSITION_INDEXES[each.position_side]: each for each in held
    }
    rows = sorted(keyed.items(), reverse=True)
    return page(context, rows, lambda each: shapes.position(context.funds, each, context.skew_ms), most=200)


def switch_mode(context: Context) -> Json:
    require_linear(context)
    hedge = context.params.choice("mode", {"0": False, "3": True})
    if hedge == context.account.profile.hedge:
        raise ApiError(110025, "Position mode has not been modified.")
    context.engine.set_account(context.account.name, hedge=hedge)
    return {}


def set_leverage(context: Context) -> Json:
    require_linear(context)
    symbol, leverage = context.market.symbol, context.params.decimal("buyLeverage")
    if leverage != context.params.decimal("sellLeverage") or not 1 <= leverage <= MAX_LEVERAGE:
        raise ApiError(10001, "leverage invalid")
    if leverage == context.account.profile.leverage_on(symbol):
        raise ApiError(110043, "leverage not modified")
    context.engine.set_leverage(context.account.name, symbol, leverage)
    return {}


def set_margin_mode(context: Context) -> Json:
    """It is the whole account's, and takes open positions with it."""
    isolated = context.params.choice("setMarginMode", {"ISOLATED_MARGIN": True, "REGULAR_MARGIN": False})
    context.engine.set_account(context.account.name, isolated=isolated)
    return {"reasons": []}


def wallet(context: Context) -> Json:
    context.params.choice("accountType", {"UNIFIED": True})
    funds, balance = context.funds, number(context.account.balance)
    coin = {
        "coin": "USDT",
        "equity": number(funds.equity),
        "usdValue": number(funds.equity),
        "walletBalance": balance,
        "locked": "0",
        "bonus": "0",
        "totalOrderIM": number(funds.order_margin),
        "totalPositionIM": number(funds.position_margin),
        "unrealisedPnl": number(funds.unrealised),
    }
    totals = {
        "totalEquity": number(funds.equity),
        "totalWalletBalance": balance,
        "totalMarginBalance": number(funds.equity),
        "totalAvailableBalance": number(funds.available),
        "totalPerpUPL": number(funds.unrealised),
    }
    return {"list": [{"accountType": "UNIFIED", **totals, "coin": [coin]}]}


def account_info(context: Context) -> Json:
    mode = "ISOLATED_MARGIN" if context.account.profile.isolated else "REGULAR_MARGIN"
    return {"unifiedMarginStatus": 5, "marginMode": mode, "isMasterTrader": False}


def key_info(context: Context) -> Json:
    profile = context.account.profile
    permissions = {
        "ContractTrade": ["Order", "Position"],
        "Derivatives": ["DerivativesTrade"],
        "Spot": [],
        "Wallet": ["Withdraw"] if profile.can_withdraw else [],
    }
    key = {"apiKey": context.call.key, "userID": crc32(profile.name.encode()), "readOnly": 0, "ips": ["*"]}
    return key | {"permissions": permissions, "unified": 0, "uta": 1, "isMaster": True}
