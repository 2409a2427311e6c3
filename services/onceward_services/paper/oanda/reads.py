"""Endpoints that read an account's orders, trades, positions and prices."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import islice

from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.account_view import AccountView, find_order, find_trade
from onceward_services.paper.oanda.errors import no_such
from onceward_services.paper.oanda.terms import instrument_of, money, quoted
from onceward_services.paper.records import DEFAULT_LEVERAGE, ZERO, Side
from onceward_services.paper.views import as_one, number, places


def accounts(_: AccountView) -> Json:
    return {"accounts": [{"id": "101-001-1000000-001", "tags": []}]}


def summary(view: AccountView) -> Json:
    account, funds = view.account, view.context.funds
    details = {
        "id": view.params.text("accountID"),
        "currency": "USD",
        "hedgingEnabled": account.profile.hedge,
        "marginRate": number(1 / account.profile.leverage),
        "balance": money(account.balance),
        "NAV": money(funds.equity),
        "pl": money(account.earnings),
        "unrealizedPL": money(funds.unrealised),
        "marginUsed": money(funds.position_margin),
        "marginAvailable": money(funds.available),
        "openTradeCount": len(account.open_trades),
        "openPositionCount": len({held.symbol for held in account.positions()}),
        "pendingOrderCount": len(account.open),
    }
    return view.reply({"account": view.reply(details)})


def details(view: AccountView) -> Json:
    """Here a trade names its orders by id only."""
    trades = open_trades(view)["trades"]
    for shape in trades:
        shape |= {f"{name}ID": shape.pop(name)["id"] for name in ("stopLossOrder", "takeProfitOrder") if name in shape}
    lists = {"trades": trades, "orders": pending_orders(view)["orders"], "positions": open_positions(view)["positions"]}
    return view.reply({"account": summary(view)["account"] | lists})


def instruments(view: AccountView) -> Json:
    markets = _named_markets(view) if "instruments" in view.params else view.context.engine.listed(forex=True)
    return view.reply({"instruments": [_instrument(market) for market in markets]})


def pricing(view: AccountView) -> Json:
    engine, now = view.context.engine, view.time(view.context.engine.now_ms())
    prices = []
    for market in _named_markets(view):
        price = quoted(market, engine.prices[market.symbol])
        book = dict.fromkeys(("bids", "asks"), ({"price": price, "liquidity": 10_000_000},))
        state = {"tradeable": not market.halted, "status": "non-tradeable" if market.halted else "tradeable"}
        heading = {"type": "PRICE", "instrument": instrument_of(market.symbol), "time": now}
        prices.append({**heading, **state, **book, "closeoutBid": price, "closeoutAsk": price})
    conversions = {"homeConversions": _conversions(view)} if view.params.flag("includeHomeConversions") else {}
    return {"prices": prices, "time": now, **conversions}


def order(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("look_up")
    found = find_order(view.account, view.log, view.params.text("specifier"), at_ms)
    if found is None or view.context.hides(found):
        raise no_such("Order", "NO_SUCH_ORDER")
    return view.reply({"order": view.order(found)}, at_ms)


def pending_orders(view: AccountView) -> Json:
    account, at_ms = view.account, view.context.seen_at_ms("open_orders")
    shown = [view.order(as_one(account, each, at_ms)) for each in reversed(account.open_orders(at_ms))]
    return view.reply({"orders": shown}, at_ms)


def orders(view: AccountView) -> Json:
    account, context = view.account, view.context
    is_pending = view.params.text("state", "PENDING") == "PENDING"
    at_ms = context.seen_at_ms("open_orders" if is_pending else "look_up")
    own = (
        each
        for each in account.newest_orders(at_ms)
        if each.origin != "trigger" and context.symbol in (None, each.symbol)
    )
    shown = (view.order(as_one(account, each, at_ms)) for each in own if is_pending or not context.hides(each))
    return view.reply({"orders": _page(view, shown, "PENDING")}, at_ms)


def trade(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("look_up")
    found = find_trade(view.account, view.log, view.params.text("specifier"))
    if found is None or (at_ms is not None and found.opening.time_ms > at_ms):
        raise no_such("Trade", "NO_SUCH_TRADE")
    return view.reply({"trade": view.trade(found, at_ms)}, at_ms)


def open_trades(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("positions")
    return view.reply({"trades": [view.trade(each, at_ms) for each in view.trades(at_ms)]}, at_ms)


def trades(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("positions")
    begun = (each for each in reversed(view.account.trades.values()) if at_ms is None or each.opening.time_ms <= at_ms)
    shown = (view.trade(each, at_ms) for each in begun if view.context.symbol in (None, each.opening.symbol))
    return view.reply({"trades": _page(view, shown, "OPEN")}, at_ms)


def position(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("positions")
    return view.reply({"position": _position(view, view.market(view.params.text("specifier")).symbol, at_ms)}, at_ms)


def open_positions(view: AccountView) -> Json:
    at_ms = view.context.seen_at_ms("positions")
    symbols = dict.fromkeys(held.symbol for held in view.account.positions(at_ms))
    return view.reply({"positions": [_position(view, symbol, at_ms) for symbol in symbols]}, at_ms)


def positions(view: AccountView) -> Json:
    """Every instrument that the account has traded."""
    at_ms = view.context.seen_at_ms("positions")
    return view.reply({"positions": [_position(view, symbol, at_ms) for symbol in view.account.fills_by_symbol]}, at_ms)


def _position(view: AccountView, symbol: str, at_ms: int | None) -> Json:
    def side(opened_by: Side, direction: int) -> Json:
        own = [each for each in view.trades(at_ms) if (each.opening.symbol, each.opening.side) == (symbol, opened_by)]
        units = sum((each.left(at_ms) for each in own), ZERO)
        if not units:
            return {"units": "0", "unrealizedPL": money(ZERO)}
        average = sum(each.left(at_ms) * each.opening.price for each in own) / units
        market, price = view.context.engine.markets[symbol], view.context.engine.prices[symbol]
        return {
            "units": number(direction * units),
            "averagePrice": quoted(market, average),
            "tradeIDs": [view.log.trade_id(each.opening.id) for each in reversed(own)],
            "unrealizedPL": money(market.in_dollars(direction * units * (price - average), price)),
        }

    return {"instrument": instrument_of(symbol), "long": side("buy", 1), "short": side("sell", -1)}


def _page(view: AccountView, rows: Iterable[Json], default_state: str) -> list[Json]:
    params = view.params
    state, before, ids = params.text("state", default_state), params.integer("beforeID", 2**62), params.text("ids", "")
    named = (row for row in rows if not ids or row["id"] in ids.split(","))
    wanted = (row for row in named if state in ("ALL", row["state"]) and int(row["id"]) <= before)
    return list(islice(wanted, params.page_size("count", 50, 500)))


def _conversions(view: AccountView) -> list[Json]:
    """What one unit of each currency is worth in dollars."""
    rates = {"USD": Decimal(1)}
    for market in _named_markets(view):
        price = view.context.engine.prices[market.symbol]
        rates |= {market.base: market.in_dollars(price, price), market.quote: market.in_dollars(Decimal(1), price)}
    names = ("accountGain", "accountLoss", "positionValue")
    return [{"currency": currency, **dict.fromkeys(names, number(rate))} for currency, rate in rates.items()]


def _named_markets(view: AccountView) -> list[Market]:
    return [view.market(name) for name in view.params.text("instruments").split(",")]


def _instrument(market: Market) -> Json:
    return {
        "name": instrument_of(market.symbol),
        "type": "CURRENCY",
        "displayName": f"{market.base}/{market.quote}",
        "pipLocation": 1 - places(market.tick),
        "displayPrecision": places(market.tick),
        "tradeUnitsPrecision": places(market.step),
        "minimumTradeSize": number(market.min_quantity),
        "maximumOrderUnits": number(market.max_quantity),
        "maximumPositionSize": "0",
        "marginRate": number(1 / DEFAULT_LEVERAGE),
    }
