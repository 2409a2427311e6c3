"""Endpoints that read an account's orders, trades, positions and prices."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import islice

from onceward_services.paper.markets import Market
from onceward_services.paper.messages import Json
from onceward_services.paper.oanda.desk import Desk, find_order, find_trade
from onceward_services.paper.oanda.errors import no_such
from onceward_services.paper.oanda.terms import instrument_of, money, quoted
from onceward_services.paper.records import DEFAULT_LEVERAGE, ZERO, Side
from onceward_services.paper.views import as_one, number, places


def accounts(_: Desk) -> Json:
    return {"accounts": [{"id": "101-001-1000000-001", "tags": []}]}


def summary(desk: Desk) -> Json:
    account, funds = desk.account, desk.context.funds
    details = {
        "id": desk.params.text("accountID"),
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
    return desk.reply({"account": desk.reply(details)})


def details(desk: Desk) -> Json:
    """Here a trade names its orders by id only."""
    trades = open_trades(desk)["trades"]
    for shape in trades:
        shape |= {f"{name}ID": shape.pop(name)["id"] for name in ("stopLossOrder", "takeProfitOrder") if name in shape}
    lists = {"trades": trades, "orders": pending_orders(desk)["orders"], "positions": open_positions(desk)["positions"]}
    return desk.reply({"account": summary(desk)["account"] | lists})


def instruments(desk: Desk) -> Json:
    markets = _named_markets(desk) if "instruments" in desk.params else desk.context.engine.listed(forex=True)
    return desk.reply({"instruments": [_instrument(market) for market in markets]})


def pricing(desk: Desk) -> Json:
    engine, now = desk.context.engine, desk.time(desk.context.engine.now_ms())
    prices = []
    for market in _named_markets(desk):
        price = quoted(market, engine.prices[market.symbol])
        book = dict.fromkeys(("bids", "asks"), ({"price": price, "liquidity": 10_000_000},))
        state = {"tradeable": not market.halted, "status": "non-tradeable" if market.halted else "tradeable"}
        heading = {"type": "PRICE", "instrument": instrument_of(market.symbol), "time": now}
        prices.append({**heading, **state, **book, "closeoutBid": price, "closeoutAsk": price})
    conversions = {"homeConversions": _conversions(desk)} if desk.params.flag("includeHomeConversions") else {}
    return {"prices": prices, "time": now, **conversions}


def order(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("look_up")
    found = find_order(desk.account, desk.log, desk.params.text("specifier"), at_ms)
    if found is None or desk.context.hides(found):
        raise no_such("Order", "NO_SUCH_ORDER")
    return desk.reply({"order": desk.order(found)}, at_ms)


def pending_orders(desk: Desk) -> Json:
    account, at_ms = desk.account, desk.context.seen_at_ms("open_orders")
    shown = [desk.order(as_one(account, each, at_ms)) for each in reversed(account.open_orders(at_ms))]
    return desk.reply({"orders": shown}, at_ms)


def orders(desk: Desk) -> Json:
    account, context = desk.account, desk.context
    is_pending = desk.params.text("state", "PENDING") == "PENDING"
    at_ms = context.seen_at_ms("open_orders" if is_pending else "look_up")
    own = (
        each
        for each in account.newest_orders(at_ms)
        if each.origin != "trigger" and context.symbol in (None, each.symbol)
    )
    shown = (desk.order(as_one(account, each, at_ms)) for each in own if is_pending or not context.hides(each))
    return desk.reply({"orders": _page(desk, shown, "PENDING")}, at_ms)


def trade(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("look_up")
    found = find_trade(desk.account, desk.log, desk.params.text("specifier"))
    if found is None or (at_ms is not None and found.opening.time_ms > at_ms):
        raise no_such("Trade", "NO_SUCH_TRADE")
    return desk.reply({"trade": desk.trade(found, at_ms)}, at_ms)


def open_trades(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("positions")
    return desk.reply({"trades": [desk.trade(each, at_ms) for each in desk.trades(at_ms)]}, at_ms)


def trades(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("positions")
    begun = (each for each in reversed(desk.account.trades.values()) if at_ms is None or each.opening.time_ms <= at_ms)
    shown = (desk.trade(each, at_ms) for each in begun if desk.context.symbol in (None, each.opening.symbol))
    return desk.reply({"trades": _page(desk, shown, "OPEN")}, at_ms)


def position(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("positions")
    return desk.reply({"position": _position(desk, desk.market(desk.params.text("specifier")).symbol, at_ms)}, at_ms)


def open_positions(desk: Desk) -> Json:
    at_ms = desk.context.seen_at_ms("positions")
    symbols = dict.fromkeys(held.symbol for held in desk.account.positions(at_ms))
    return desk.reply({"positions": [_position(desk, symbol, at_ms) for symbol in symbols]}, at_ms)


def positions(desk: Desk) -> Json:
    """Every instrument that the account has traded."""
    at_ms = desk.context.seen_at_ms("positions")
    return desk.reply({"positions": [_position(desk, symbol, at_ms) for symbol in desk.account.fills_by_symbol]}, at_ms)


def _position(desk: Desk, symbol: str, at_ms: int | None) -> Json:
    def side(opened_by: Side, direction: int) -> Json:
        own = [each for each in desk.trades(at_ms) if (each.opening.symbol, each.opening.side) == (symbol, opened_by)]
        units = sum((each.left(at_ms) for each in own), ZERO)
        if not units:
            return {"units": "0", "unrealizedPL": money(ZERO)}
        average = sum(each.left(at_ms) * each.opening.price for each in own) / units
        market, price = desk.context.engine.markets[symbol], desk.context.engine.prices[symbol]
        return {
            "units": number(direction * units),
            "averagePrice": quoted(market, average),
            "tradeIDs": [desk.log.trade_id(each.opening.id) for each in reversed(own)],
            "unrealizedPL": money(market.in_dollars(direction * units * (price - average), price)),
        }

    return {"instrument": instrument_of(symbol), "long": side("buy", 1), "short": side("sell", -1)}


def _page(desk: Desk, rows: Iterable[Json], default_state: str) -> list[Json]:
    params = desk.params
    state, before, ids = params.text("state", default_state), params.integer("beforeID", 2**62), params.text("ids", "")
    named = (row for row in rows if not ids or row["id"] in ids.split(","))
    wanted = (row for row in named if state in ("ALL", row["state"]) and int(row["id"]) <= before)
    return list(islice(wanted, params.page_size("count", 50, 500)))


def _conversions(desk: Desk) -> list[Json]:
    """What one unit of each currency is worth in dollars."""
    rates = {"USD": Decimal(1)}
    for market in _named_markets(desk):
        price = desk.context.engine.prices[market.symbol]
        rates |= {market.base: market.in_dollars(price, price), market.quote: market.in_dollars(Decimal(1), price)}
    names = ("accountGain", "accountLoss", "positionValue")
    return [{"currency": currency, **dict.fromkeys(names, number(rate))} for currency, rate in rates.items()]


def _named_markets(desk: Desk) -> list[Market]:
    return [desk.market(name) for name in desk.params.text("instruments").split(",")]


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
