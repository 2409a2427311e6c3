"""Binance USD-M futures."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.message import DAY_MS, Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Funding, Margin, Market, OrderReport, Traits
from onceward_services.book.decide.context import PriceRange
from onceward_services.venues.adapter import (
    LONGEST_WINDOW_MS,
    Catalogue,
    OrderRef,
    Outcome,
    Permissions,
    PositionRow,
    Positions,
    ReadFailed,
    SetsMargin,
    buys,
    echoed,
    every_page,
    optional,
    positions_from,
    positive,
)
from onceward_services.venues.binance import common as binance
from onceward_services.venues.binance.common import Binance, answer, rows
from onceward_services.venues.candles import candles_needed, range_of
from onceward_services.venues.rows import read_order, read_positions
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.wire import Reply, Request

REFUSALS: dict[Reason, tuple[int, ...]] = {
    Reason.CLOCK: (-1021, -5028),
    Reason.BANNED: (-1003, -1015),
    Reason.OVERLOADED: (-1008,),
    Reason.BAD_KEY: binance.BAD_KEY_CODES,
    Reason.STALE_FILTERS: (-1013, -1111, -4003, -4004, -4005, -4013, -4014, -4023, -4164),
    Reason.MARKET_CLOSED: (-1121, -1122, -4140, -4141),
    Reason.INSUFFICIENT_FUNDS: (-2018, -2019, -2027, -2028),
    Reason.WOULD_TRIGGER: (-2021, -4142),
    Reason.NOTHING_TO_REDUCE: (-2022, -2024, -4118, -4509),
    Reason.POSITION_MODE: (-4061,),
    Reason.UNSUPPORTED: (-1014, -1020, -1116, -4120),
    Reason.VENUE_REFUSED: (
        *(-1100, -1101, -1102, -1103, -1104, -1105, -1106, -1115, -1117, -1128, -1130),  # parameters
        *(-2020, -2023, -2025, -2026, -4045, -4087, -4109, -4130, -4189, -4192, -4400, -4401, -4402),  # the account
        *(-4001, -4002, -4006, -4007, -4015, -4016, -4024, -4131, -4210, -4211),  # the order's price or id
        *(-1109, -2017, -4088, -4411),  # an account that is locked, or has yet to agree to terms
    ),
}
"""Codes after which the order certainly does not exist. Every other reply that is not an ack is unknown: among them
-1000, -1001, -1006 and -1007, and -4116, which says that an order with this id does exist."""

CONDITIONAL = {Leg.STOP: "STOP_MARKET", Leg.TARGET: "TAKE_PROFIT_MARKET"}
WEEK_MS = 7 * 86_400_000
IDLE_KEPT_MS, TRADED_KEPT_MS = 3 * DAY_MS, 89 * DAY_MS
"""How long after its creation an order can be looked up: one that ended with no fill, and any other."""
REJECTED_KEY = -2015
MOST_CANDLES = 99
"""Any more would weigh double."""


class BinanceUsdm(Binance, SetsMargin):
    exchange_id = "binanceusdm"
    traits = Traits(takes_early_stop=True, refuses_id="while_open", stop_slots=200)
    address_limits = (Limit(2400, 60_000, "x-mbx-used-weight-1m"),)
    key_limits = (Limit(1200, 60_000, "x-mbx-order-count-1m"), Limit(300, 10_000, "x-mbx-order-count-10s"))
    positions_weight = 5
    look_up_weight = 1
    leverage_weight = 5
    public_api, private_api = "fapiPublic", "fapiPrivate"

    @staticmethod
    def explain(reply: Reply) -> str:
        explanation = binance.explain(reply)
        if binance.code_of(reply) == REJECTED_KEY:
            return f"{explanation} A Portfolio Margin account gets this answer with any key, and cannot be used."
        return explanation

    async def catalogue(self) -> Catalogue:
        return await self._public("exchangeInfo", {}, 1, lambda reply: self._catalogue(reply, _market))

    async def price(self, market: Market) -> Decimal:
        return await self._public("premiumIndex", {"symbol": market.id}, 1, lambda r: positive(answer(r)["markPrice"]))

    async def price_range(self, market: Market, since: Millis) -> PriceRange | None:
        now = self.caller.now()
        params = {"symbol": market.id, "interval": "1m", "limit": min(candles_needed(since, now), MOST_CANDLES)}
        return await self._public("markPriceKlines", params, 1, lambda reply: range_of(rows(reply), since, now))

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        params = {
            "symbol": terms.market.id,
            "side": "BUY" if buys(intent) else "SELL",
            "quantity": plain(intent.quantity),
        }
        if terms.hedged:
            params["positionSide"] = intent.side.upper()
        elif intent.leg is not Leg.ENTRY:
            params["reduceOnly"] = "true"
        if intent.leg in CONDITIONAL:
            assert intent.price is not None
            path, report = "algoOrder", _conditional
            params |= {"algoType": "CONDITIONAL", "type": CONDITIONAL[intent.leg], "clientAlgoId": intent.client_id}
            params |= {"triggerPrice": plain(intent.price), "workingType": "MARK_PRICE"}
        else:
            path, report = "order", binance.report
            params |= {"type": "MARKET", "newClientOrderId": intent.client_id, "newOrderRespType": "RESULT"}
            if intent.price is not None:
                params |= {"type": "LIMIT", "price": plain(intent.price), "timeInForce": "GTC"}
        request = Request("POST", "fapiPrivate", path, params | self._pin(intent.deadline), orders=1)

        def judge(reply: Reply) -> Outcome:
            return binance.refusal(reply, intent.client_id, REFUSALS) or Ack(
                report=report(answer(reply), intent.client_id)
            )

        return await self.caller.write(request, intent.client_id, judge)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        intent, market = order.intent, order.terms.market
        if intent.leg not in CONDITIONAL:
            return await self._delete("order", {"origClientOrderId": intent.client_id}, intent, market, deadline)
        if report := await self._delete("algoOrder", {"clientAlgoId": intent.client_id}, intent, market, deadline):
            return report
        with suppress(ReadFailed):
            report = await self.look_up(order)
        if report and report.state == "triggered":
            return await self._delete("order", {"orderId": report.venue_id}, intent, market, deadline) or report
        return report

    async def _delete(
        self, path: str, which: dict[str, str], intent: Intent, market: Market, deadline: Millis
    ) -> OrderReport | None:
        def judge(reply: Reply) -> Outcome:
            if refusal := binance.refusal(reply, intent.client_id, REFUSALS | {Reason.EXTERNAL: binance.NO_SUCH_ORDER}):
                return refusal
            row = answer(reply)
            if path == "algoOrder":
                return Ack(
                    report=OrderReport(client_id=intent.client_id, venue_id=str(int(row["algoId"])), state="ended")
                )
            return Ack(report=binance.report(row | {"clientOrderId": intent.client_id}))

        request = Request(
            "DELETE", "fapiPrivate", path, {"symbol": market.id, **which, **self._pin(deadline)}, weight=1
        )
        outcome = await self.caller.write(request, intent.client_id, judge)
        return outcome.report if isinstance(outcome, Ack) else None

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        intent, market = order.intent, order.terms.market
        if intent.leg not in CONDITIONAL:
            plain_order = await self._order(market, {"origClientOrderId": intent.client_id}, intent.client_id)
            return plain_order or await self._forgotten(order)

        def parse(reply: Reply) -> tuple[OrderReport, str | None] | None:
            if binance.is_not_found(reply):
                return None
            return _conditional(answer(reply), intent.client_id), _actual_order(reply.body)

        found = await self._private("algoOrder", {"symbol": market.id, "clientAlgoId": intent.client_id}, 1, parse)
        if found is None:
            # The list of open stops can be ahead of the history that a look-up reads.
            return next((r for r in await self._open_conditionals(market) if r.client_id == intent.client_id), None)
        report, actual_id = found
        if actual_id is None:
            return report
        # The conditional's own status does not say whether the order that it sent has filled.
        sent = await self._order(market, {"orderId": actual_id}, None)
        outcome = {"filled": sent.filled, "average_price": sent.average_price, "at": sent.at} if sent else {}
        state = sent.state if sent and sent.state != "open" else "triggered"
        return report.model_copy(update={"venue_id": actual_id, "state": state, **outcome})

    async def _forgotten(self, order: OrderRef) -> OrderReport | None:
        """An order that the venue once had, and at this age no longer knows, has ended with no fill."""
        intent, market = order.intent, order.terms.market
        created_after = intent.deadline - LONGEST_WINDOW_MS
        if not (order.venue_id and IDLE_KEPT_MS < self.caller.now() - created_after < TRADED_KEPT_MS):
            return None
        # A look-up can also miss what exists.
        if listed := [r for r in await self._open_plain(market) if r.client_id == intent.client_id]:
            return listed[0]
        if any(fill.venue_id == order.venue_id for fill in await self.fills(market, created_after)):
            return None
        return OrderReport(client_id=intent.client_id, venue_id=order.venue_id, state="ended")

    async def open_orders(self, market: Market) -> list[OrderReport]:
        return await self._open_plain(market) + await self._open_conditionals(market)

    async def _open_plain(self, market: Market) -> list[OrderReport]:
        def parse(reply: Reply) -> list[OrderReport]:
            return [read_order(row, binance.report, "orderId", "clientOrderId") for row in rows(reply)]

        return await self._private("openOrders", {"symbol": market.id}, 1, parse)

    async def _open_conditionals(self, market: Market) -> list[OrderReport]:
        def parse(reply: Reply) -> list[OrderReport]:
            return [read_order(row, _conditional, "algoId", "clientAlgoId") for row in rows(reply)]

        listed = await self._private("openAlgoOrders", {"symbol": market.id}, 1, parse)
        return [report for report in listed if report.state == "open"]

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        async def read(where: dict[str, int]) -> list[Fill]:
            return await self._private(
                "userTrades", {"symbol": market.id, **where}, 5, lambda r: [*map(_fill, rows(r))]
            )

        return await self._trades(read, since, WEEK_MS)

    async def funding(self, since: Millis) -> list[Funding]:
        query = {"incomeType": "FUNDING_FEE", "startTime": since, "endTime": self.caller.now(), "limit": binance.PAGE}

        async def page(cursor: str) -> tuple[list[Funding], str]:
            number = int(cursor or 1)
            found = await self._private("income", query | {"page": number}, 30, lambda r: [*map(_funding, rows(r))])
            return found, str(number + 1) if len(found) == binance.PAGE else ""

        return await every_page(page)

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        report = await self._order(market, {"orderId": venue_id}, None)
        return report.client_id if report else None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        def parse(reply: Reply) -> Positions:
            return positions_from(read_positions(rows(reply), _position, "symbol", markets))

        return await self._private("positionRisk", {}, self.positions_weight, parse, "fapiPrivateV3")

    async def isolated_leverage(self, market: Market) -> Decimal | None:
        margin = await self.margin(market, Margin())
        return margin.leverage if margin.mode == "isolated" else None

    async def margin(self, market: Market, wish: Margin) -> Margin:
        def parse(reply: Reply) -> Margin:
            if reply.status == 404:
                return Margin()  # A gateway that lacks the endpoint. The position's own liquidation price still tells.
            [row] = (row for row in rows(reply) if row["symbol"] == market.id)
            is_isolated = {"ISOLATED": True, "CROSSED": False}[row["marginType"].upper()]
            return Margin(leverage=positive(str(row["leverage"])), mode="isolated" if is_isolated else "cross")

        return await self._private("symbolConfig", {"symbol": market.id}, 5, parse)

    async def set_margin(self, market: Market, was: Margin, wish: Margin, deadline: Millis) -> str | None:
        async def post(path: str, value: str) -> str | None:
            params = {"symbol": market.id, path: value} | self._pin(deadline)
            return await self.caller.configure(Request("POST", "fapiPrivate", path, params, weight=1), answer)

        refusal = None
        if wish.leverage and wish.leverage != was.leverage:
            refusal = await post("leverage", plain(wish.leverage))
        if wish.mode and wish.mode != was.mode and not refusal:
            refusal = await post("marginType", "ISOLATED" if wish.mode == "isolated" else "CROSSED")
        return refusal

    async def equity(self, market: Market | None) -> Decimal:
        """The total is of USDT alone, or on multi-asset margin of all collateral, which then backs every market."""

        def is_multi_asset(reply: Reply) -> bool:
            return reply.status != 404 and answer(reply)["multiAssetsMargin"] is True

        is_total = not market or market.settle == "USDT" or await self._private("accountConfig", {}, 5, is_multi_asset)

        def parse(reply: Reply) -> Decimal:
            account = answer(reply)
            if market is None or is_total:
                return Decimal(account["totalMarginBalance"])
            return sum(
                (Decimal(a["marginBalance"]) for a in account["assets"] if a["asset"] == market.settle), Decimal(0)
            )

        return await self._private("account", {}, 5, parse, "fapiPrivateV3")

    async def hedged(self) -> bool:
        def parse(reply: Reply) -> bool | None:
            return None if reply.status == 404 else {True: True, False: False}[answer(reply)["dualSidePosition"]]

        # The endpoint made for this costs six times as much, so it is asked only by a gateway that lacks the other.
        hedged = await self._private("accountConfig", {}, 5, parse)
        if hedged is None and (hedged := await self._private("positionSide/dual", {}, 30, parse)) is None:
            raise ReadFailed("The venue does not tell the account's position mode.")
        return hedged

    async def permissions(self) -> Permissions | None:
        return await binance.permissions(self.caller, "enableFutures", is_another_host=True)

    async def _order(self, market: Market, which: dict[str, str], client_id: str | None) -> OrderReport | None:
        def parse(reply: Reply) -> OrderReport | None:
            return None if binance.is_not_found(reply) else binance.report(answer(reply), client_id)

        return await self._private("order", {"symbol": market.id, **which}, 1, parse)


def _market(row: dict[str, Any]) -> Market:
    filters = {rule["filterType"]: rule for rule in row["filters"]}
    sizes = [filters[name] for name in ("LOT_SIZE", "MARKET_LOT_SIZE") if name in filters]
    prices = filters["PRICE_FILTER"]
    symbol = f"{row['baseAsset']}/{row['quoteAsset']}:{row['marginAsset']}"
    if "_" in row["symbol"]:
        symbol += f"-{datetime.fromtimestamp(row['deliveryDate'] / 1000, UTC):%y%m%d}"
    return Market(
        key=symbol_key(row["symbol"]),
        symbol=symbol,
        id=row["symbol"],
        quote=row["quoteAsset"],
        settle=row["marginAsset"],
        # A lot must be closable by a market order, so the stricter of the two size filters holds.
        step=max(Decimal(rule["stepSize"]) for rule in sizes),
        min_quantity=max(Decimal(rule["minQty"]) for rule in sizes),
        max_quantity=min(Decimal(rule["maxQty"]) for rule in sizes) or None,
        min_notional=Decimal(filters.get("MIN_NOTIONAL", {}).get("notional", 0)),
        tick=Decimal(prices["tickSize"]),
        min_price=Decimal(prices["minPrice"]),
        max_price=Decimal(prices["maxPrice"]) or None,
        active=row["status"] == "TRADING",
    )


def _actual_order(row: dict[str, Any]) -> str | None:
    return str(actual) if (actual := int(row.get("actualOrderId") or 0)) else None


def _conditional(row: dict[str, Any], client_id: str | None = None) -> OrderReport:
    return OrderReport(
        client_id=echoed(row["clientAlgoId"], client_id),
        venue_id=str(int(row["algoId"])),
        state=binance.ALGO_STATES[row["algoStatus"]],
        quantity=row.get("quantity"),
        trigger_price=row.get("triggerPrice"),
        at=row.get("updateTime"),
    )


def _fill(row: dict[str, Any]) -> Fill:
    return Fill(
        id=str(row["id"]),
        venue_id=str(row["orderId"]),
        quantity=Decimal(row["qty"]) * {"BUY": 1, "SELL": -1}[row["side"]],
        price=row["price"],
        position={"LONG": Side.LONG, "SHORT": Side.SHORT}.get(row.get("positionSide", "")),
        at=row["time"],
        fee=row.get("commission"),
        fee_asset=row.get("commissionAsset"),
    )


def _funding(row: dict[str, Any]) -> Funding:
    """One `tranId` can serve several symbols, and both sides of one."""
    return Funding(
        id=f"{row['tranId']} {row['symbol']} {row['income']}",
        symbol=symbol_key(row["symbol"]),
        amount=row["income"],
        asset=row["asset"],
        at=row["time"],
    )


def _position(row: dict[str, Any]) -> PositionRow:
    """In hedge mode a symbol has a row for each side, which names it."""
    amount = Decimal(row["positionAmt"])
    size = {"LONG": abs(amount), "SHORT": -abs(amount)}.get(row.get("positionSide", ""), amount)
    return PositionRow(symbol_key(row["symbol"]), size, optional(row.get("liquidationPrice")))
