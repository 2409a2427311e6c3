"""Binance spot. A position is a balance, and a purchase may pay its fee in the coins that it buys."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Ack, Intent, Leg, Reject, Terms
from onceward_schemas.message import DAY_MS, Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Market, OrderReport, Traits
from onceward_services.venues.adapter import (
    Catalogue,
    OrderRef,
    Outcome,
    Permissions,
    Positions,
    ReadFailed,
    buys,
    echoed,
    optional,
    positions_of,
    positive,
    reason_for,
)
from onceward_services.venues.binance import common as binance
from onceward_services.venues.binance.common import Binance, answer, rows
from onceward_services.venues.rows import read_order
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.wire import Reply, Request

Row = dict[str, Any]

REFUSALS: dict[Reason, tuple[int, ...]] = {
    Reason.CLOCK: (-1021,),
    Reason.BANNED: (-1003, -1015),
    Reason.BAD_KEY: (-1002, -1022, -2014, -2015),
    Reason.STALE_FILTERS: (-1013, -1111),
    Reason.MARKET_CLOSED: (-1121, -1122),
    Reason.UNSUPPORTED: (-1014, -1020, -1116),
    Reason.VENUE_REFUSED: (
        *(-1100, -1101, -1102, -1103, -1104, -1105, -1106, -1108, -1115, -1117, -1128, -1130),  # parameters
        *(-1158, -1166, -1197, -1199),  # the legs of a pair
    ),
}
"""Codes after which the order certainly does not exist. Unlike the futures, spot calls every 5xx unknown."""

ENGINE_REFUSED = -2010
ENGINE_REFUSALS: dict[Reason, tuple[str, ...]] = {
    Reason.INSUFFICIENT_FUNDS: ("Account has insufficient balance for requested action",),
    Reason.MARKET_CLOSED: ("Market is closed",),
    Reason.STALE_FILTERS: ("Filter failure",),
    Reason.WOULD_TRIGGER: (
        "Order would trigger immediately",
        "Stop price would trigger immediately",
        "The relationship of the prices for the orders is not correct",
    ),
    Reason.VENUE_REFUSED: (
        "Market orders are not supported for this symbol",
        "Stop loss orders are not supported for this symbol",
        "Take profit orders are not supported for this symbol",
        "OCO orders are not supported for this symbol",
        "Unsupported order combination",
        "This action is disabled on this account",
        "This account may not place or cancel orders",
        "This symbol is not permitted for this account",
        "This symbol is restricted for this account",
        "Symbol not whitelisted for API key",
        "Rest API trading is not enabled",
    ),
}
"""That one code also says "Duplicate order sent", after which an order does exist. So its documented texts decide."""

BASE_FEE_RATE = Decimal("0.001")


class BinanceSpot(Binance):
    exchange_id = "binance"
    traits = Traits(spot=True, refuses_id="while_open", base_fee_rate=BASE_FEE_RATE, one_target=True)
    address_limits = (Limit(6000, 60_000, "x-mbx-used-weight-1m"),)
    key_limits = (Limit(50, 10_000, "x-mbx-order-count-10s"), Limit(160_000, DAY_MS, "x-mbx-order-count-1d"))
    positions_weight = 20
    look_up_weight = 4
    write_weight = 1
    public_api, private_api = "public", "private"

    async def catalogue(self) -> Catalogue:
        params = {"showPermissionSets": "false"}
        return await self._public("exchangeInfo", params, 20, lambda reply: self._catalogue(reply, _market))

    async def price(self, market: Market) -> Decimal:
        return await self._public("ticker/price", {"symbol": market.id}, 2, lambda r: positive(answer(r)["price"]))

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        market, client_id = terms.market, intent.client_id
        params = {"symbol": market.id, "side": "BUY" if buys(intent) else "SELL", "quantity": plain(intent.quantity)}
        params |= _pair(intent, intent.partner) if intent.partner else _single(intent)
        path, orders = ("orderList/oco", 2) if intent.partner else ("order", 1)

        def judge(reply: Reply) -> Outcome:
            if refusal := _refusal(reply, client_id):
                return refusal
            legs = answer(reply).get("orderReports", [reply.body])
            [row] = (leg for leg in legs if leg["clientOrderId"] == client_id)
            return Ack(report=_report(row, market, row.get("fills", [])))

        request = Request("POST", "private", path, params | self._pin(intent.deadline), 1, orders)
        return await self.caller.write(request, client_id, judge)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        """Cancelling one leg of a pair cancels both."""
        market, client_id = order.terms.market, order.intent.client_id

        def judge(reply: Reply) -> Outcome:
            if refusal := binance.refusal(reply, client_id, REFUSALS | {Reason.EXTERNAL: binance.NO_SUCH_ORDER}):
                return refusal
            legs = answer(reply).get("orderReports", [reply.body])
            [row] = (leg for leg in legs if leg["origClientOrderId"] == client_id)
            return Ack(report=_report(row | {"clientOrderId": client_id}, market, []))

        params = {"symbol": market.id, "origClientOrderId": client_id, **self._pin(deadline)}
        outcome = await self.caller.write(Request("DELETE", "private", "order", params, 1), client_id, judge)
        return outcome.report if isinstance(outcome, Ack) else None

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        market, client_id = order.terms.market, order.intent.client_id

        def parse(reply: Reply) -> tuple[Row, OrderReport] | None:
            if binance.is_not_found(reply):
                return None
            # A cancel gives an order a new client id, so the venue's own is the surer key.
            echoed(str(answer(reply)[field]), wanted)
            row = reply.body | {"clientOrderId": client_id}
            return row, _report(row, market, [])

        field, wanted = ("orderId", order.venue_id) if order.venue_id else ("clientOrderId", client_id)
        which = {"orderId" if order.venue_id else "origClientOrderId": wanted}
        if (found := await self._private("order", {"symbol": market.id, **which}, 4, parse)) is None:
            return None
        row, report = found
        if report.filled and report.average_price is None:
            params = {"symbol": market.id, "orderId": report.venue_id, "limit": binance.PAGE}
            with suppress(ReadFailed):  # The order is found even so, and its stop need not wait.
                return await self._private("myTrades", params, 5, lambda reply: _report(row, market, rows(reply)))
        return report

    async def open_orders(self, market: Market) -> list[OrderReport]:
        def read(row: Row) -> OrderReport:
            return read_order(row, lambda row: _report(row, market, []), "orderId", "clientOrderId")

        return await self._private("openOrders", {"symbol": market.id}, 6, lambda reply: [*map(read, rows(reply))])

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        async def read(where: dict[str, int]) -> list[Fill]:
            params = {"symbol": market.id, **where}
            return await self._private("myTrades", params, 20, lambda r: [_fill(row, market) for row in rows(r)])

        return await self._trades(read, since, DAY_MS)

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        def parse(reply: Reply) -> str | None:
            return None if binance.is_not_found(reply) else str(answer(reply)["clientOrderId"])

        return await self._private("order", {"symbol": market.id, "orderId": venue_id}, 4, parse)

    async def positions(self, markets: Sequence[Market]) -> Positions:
        held = await self._balances()
        return Positions(positions_of((market.key, held.get(_base(market), Decimal(0))) for market in markets), {})

    async def equity(self, market: Market | None) -> Decimal:
        """The balance in the quote asset. Other coins are not counted, as they cannot pay for an entry."""
        return (await self._balances()).get(market.quote if market else "USDT", Decimal(0))

    async def hedged(self) -> bool:
        return False

    async def permissions(self) -> Permissions | None:
        return await binance.permissions(self.caller, "enableSpotAndMarginTrading", is_another_host=False)

    async def _balances(self) -> dict[str, Decimal]:
        def parse(reply: Reply) -> dict[str, Decimal]:
            return {row["asset"]: Decimal(row["free"]) + Decimal(row["locked"]) for row in answer(reply)["balances"]}

        return await self._private("account", {"omitZeroBalances": "true"}, self.positions_weight, parse)


def _single(intent: Intent) -> dict[str, str]:
    params = {"newClientOrderId": intent.client_id, "newOrderRespType": "FULL"}
    if intent.price is None:
        return params | {"type": "MARKET"}
    if intent.leg is Leg.STOP:
        return params | {"type": "STOP_LOSS", "stopPrice": plain(intent.price)}
    assert intent.leg is Leg.ENTRY, "A target leaves only as the partner of a stop."
    return params | {"type": "LIMIT", "price": plain(intent.price), "timeInForce": "GTC"}


def _pair(stop: Intent, target: Intent) -> dict[str, str]:
    """The target sells at the market too. A limit order's first partial fill would cancel the stop for all the rest."""
    assert stop.price is not None and target.price is not None
    below = {"belowType": "STOP_LOSS", "belowStopPrice": plain(stop.price), "belowClientOrderId": stop.client_id}
    above = {"aboveType": "TAKE_PROFIT", "aboveStopPrice": plain(target.price), "aboveClientOrderId": target.client_id}
    return {"listClientOrderId": f"{stop.client_id}L", "newOrderRespType": "RESULT", **below, **above}


def _refusal(reply: Reply, client_id: str) -> Reject | None:
    table = REFUSALS
    if binance.code_of(reply) == ENGINE_REFUSED and (
        reason := reason_for(reply.body["msg"].partition(":")[0].rstrip("."), ENGINE_REFUSALS)
    ):
        table = {reason: (ENGINE_REFUSED,)}
    return binance.refusal(reply, client_id, table)


def _base(market: Market) -> str:
    return market.symbol.partition("/")[0]


def _base_fee(trade: Row, market: Market) -> Decimal:
    return Decimal(trade["commission"] if trade["commissionAsset"] == _base(market) else 0)


def _report(row: Row, market: Market, trades: list[Row]) -> OrderReport:
    """Only its trades tell a purchase's fee. Until all have been read, the most that it can be stands in."""
    filled, trigger = Decimal(row.get("executedQty", 0)), optional(row.get("stopPrice"))
    state = binance.STATES[row.get("status", "NEW")]
    price, fee = Decimal(row["cummulativeQuoteQty"]) / filled if filled else None, Decimal(0)
    if filled and row["side"] == "BUY":
        if sum(Decimal(trade["qty"]) for trade in trades) == filled:
            fee = sum((_base_fee(trade, market) for trade in trades), fee)
        else:
            price, fee = None, filled * BASE_FEE_RATE
    return OrderReport(
        client_id=row["clientOrderId"],
        venue_id=str(int(row["orderId"])),
        state="triggered" if state == "open" and trigger and (filled or row.get("isWorking")) else state,
        quantity=row.get("origQty"),
        trigger_price=trigger,
        filled=filled,
        average_price=price,
        base_fee=fee,
        at=row.get("updateTime") or row.get("transactTime"),
    )


def _fill(row: Row, market: Market) -> Fill:
    return Fill(
        id=str(row["id"]),
        venue_id=str(row["orderId"]),
        quantity=Decimal(row["qty"]) * (1 if row["isBuyer"] else -1) - _base_fee(row, market),
        price=row["price"],
        at=row["time"],
        fee=row["commission"],
        fee_asset=row["commissionAsset"],
        base_fee=_base_fee(row, market),
    )


def _market(row: Row) -> Market:
    filters = {rule["filterType"]: rule for rule in row["filters"]}
    sizes = [filters[name] for name in ("LOT_SIZE", "MARKET_LOT_SIZE") if name in filters]
    prices, worth = filters["PRICE_FILTER"], filters.get("NOTIONAL") or filters.get("MIN_NOTIONAL", {})
    lowest_sale, highest_sale = _band(filters)
    return Market(
        key=symbol_key(f"{row['baseAsset']}/{row['quoteAsset']}"),
        symbol=f"{row['baseAsset']}/{row['quoteAsset']}",
        id=row["symbol"],
        quote=row["quoteAsset"],
        step=max(Decimal(rule["stepSize"]) for rule in sizes).normalize(),
        min_quantity=max(Decimal(rule["minQty"]) for rule in sizes),
        max_quantity=min(filter(None, (optional(rule["maxQty"]) for rule in sizes)), default=None),
        min_notional=worth.get("minNotional", 0),
        tick=Decimal(prices["tickSize"]).normalize(),
        min_price=prices["minPrice"],
        max_price=optional(prices["maxPrice"]),
        active=row["status"] == "TRADING",
        takes_stops="STOP_LOSS" in row["orderTypes"],
        oco=row["ocoAllowed"] and "TAKE_PROFIT" in row["orderTypes"],
        # Both legs of our pairs are "algo" orders, so a pair takes two.
        stop_slots=filters.get("MAX_NUM_ALGO_ORDERS", {}).get("maxNumAlgoOrders"),
        lowest_sale=lowest_sale,
        highest_sale=highest_sale,
    )


def _band(filters: dict[str, Row]) -> tuple[Decimal | None, Decimal | None]:
    """A sale must pass both filters, where a symbol has both."""
    either_side, by_side = filters.get("PERCENT_PRICE", {}), filters.get("PERCENT_PRICE_BY_SIDE", {})
    floors = map(optional, (either_side.get("multiplierDown"), by_side.get("askMultiplierDown")))
    ceilings = map(optional, (either_side.get("multiplierUp"), by_side.get("askMultiplierUp")))
    return max(filter(None, floors), default=None), min(filter(None, ceilings), default=None)
