"""OANDA v20. Each lot is one trade, and its stop, target and closes address that trade alone.

Nothing here has a deadline, so an order that cannot be found may still come. The transaction log is the last word.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.message import Millis, plain
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Funding, Market, OrderReport, Position, Traits
from onceward_services.venues.adapter import (
    LONGEST_WINDOW_MS,
    MOST_PAGES,
    Adapter,
    Catalogue,
    OrderRef,
    Outcome,
    Positions,
    ReadFailed,
    T,
    positions_of,
    positive,
)
from onceward_services.venues.oanda import replies
from onceward_services.venues.oanda.replies import Row, Trade, answer, history, name_of, orders_in, rows
from onceward_services.venues.oanda.wire import OandaWire
from onceward_services.venues.rows import catalogue_of, read_markets
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.wire import Reply, Request

OfATrade = TypeVar("OfATrade", Fill, Funding)

DEPENDENT = {Leg.STOP: "stopLoss", Leg.TARGET: "takeProfit"}
PAGE = 1000
CLOCK_ERROR_MS = 1_000


class Oanda(Adapter):
    exchange_id = "oanda"
    wire = OandaWire
    traits = Traits(enforces_deadline=False, attaches_stop="always", one_target=True, own_trade=True)
    address_limits = (Limit(100, 1_000),)
    key_limits = ()
    positions_weight = 1
    look_up_weight = write_weight = 1

    pushback = staticmethod(replies.pushback)
    blames_clock = staticmethod(replies.blames_clock)
    blames_key = staticmethod(replies.blames_key)
    explain = staticmethod(replies.explain)

    async def server_time(self) -> Millis:
        """There is no endpoint for it, but every reply with prices is stamped."""
        return await self._get("pricing", {"instruments": "EUR_USD"}, lambda r: replies.millis(answer(r)["time"]))

    async def catalogue(self) -> Catalogue:
        markets = await self._get(
            "instruments", {}, lambda r: read_markets(rows(r, "instruments"), replies.market, "name")
        )
        return catalogue_of(markets, self.address_limits, self.key_limits)

    async def price(self, market: Market) -> Decimal:
        def parse(reply: Reply) -> Decimal:
            [quote] = rows(reply, "prices")
            # A closed market may have an empty book, and still has these.
            bid, ask = (
                quote[side][0]["price"] if quote[side] else quote[last]
                for side, last in (("bids", "closeoutBid"), ("asks", "closeoutAsk"))
            )
            return (positive(bid) + positive(ask)) / 2

        return await self._get("pricing", {"instruments": market.id}, parse)

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        trade, client_id = _trade(terms), intent.client_id
        if intent.leg is Leg.ENTRY:
            request = Request("POST", "", "orders", {"order": _entry(intent, terms)}, 1)
        elif intent.leg is Leg.CLOSE:
            # An order that only reduces would take the oldest trade, whoever's that is.
            request = Request("PUT", trade, "trades/{id}/close", {"units": plain(intent.quantity)}, 1)
        else:
            assert intent.price is not None
            # A trade has one of each. This replaces it in one step.
            details = {DEPENDENT[intent.leg]: _dependent(client_id, intent.price)}
            request = Request("PUT", trade, "trades/{id}/orders", details, 1)

        def judge(reply: Reply) -> Outcome:
            if refusal := replies.refusal(reply, client_id):
                return refusal
            answer(reply)
            log = replies.transactions_in(reply)
            ours = [order for order in orders_in(log) if intent.leg is Leg.CLOSE or name_of(order) == client_id]
            report = history(log, ours, client_id)
            return replies.stillborn(log, report) or Ack(report=report)

        return await self.caller.write(request, client_id, judge)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        """The reply does not say how much had filled."""
        client_id = order.intent.client_id

        def judge(reply: Reply) -> Outcome:
            return replies.refusal(reply, client_id) or Ack(
                report=OrderReport(
                    client_id=client_id, venue_id=answer(reply)["orderCancelTransaction"]["id"], state="ended"
                )
            )

        await self.caller.write(Request("PUT", f"@{client_id}", "orders/{id}/cancel", {}, 1), client_id, judge)
        return None

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        intent = order.intent
        if intent.leg is Leg.CLOSE:
            return await self._find_close(order)
        if intent.leg in DEPENDENT:
            standing = await self._one("trade", _trade(order.terms), replies.exits_of)
            if report := next((each for each in standing or () if each.client_id == intent.client_id), None):
                return report
            if order.venue_id and (report := await self._end_of(order.venue_id, intent.client_id)):
                return report
        elif intent.price is not None and (
            report := await self._one("order", f"@{intent.client_id}", _resting(intent))
        ):
            return report
        since = intent.deadline - LONGEST_WINDOW_MS
        if intent.leg is Leg.ENTRY or intent.client_id == order.terms.first_stop_id:
            # The second follows the venue's clock when that is set back, and a deadline does not.
            since = min(order.entry.deadline - LONGEST_WINDOW_MS, order.terms.position_read_at - CLOCK_ERROR_MS)
        return await self._log(since, lambda log: _find(log, intent.client_id))

    async def _end_of(self, venue_id: str, client_id: str) -> OrderReport | None:
        """A stop can be months old. It names the transaction that ended it, which spares reading all the rest."""
        order = await self._one("order", venue_id, dict) or {}
        if not (last := order.get("fillingTransactionID") or order.get("cancellingTransactionID")):
            return None
        return await self._one("transaction", last, lambda row: history([row], [row | order], client_id))

    async def _find_close(self, order: OrderRef) -> OrderReport | None:
        """A close has no client id. It is the one of its size on its trade since it left that is no other of ours."""
        intent = order.intent
        trade = await self._one("trade", _trade(order.terms), replies.trade)

        def fits(row: Row) -> bool:
            if order.venue_id or "tradeClose" not in row:
                return bool(row["id"] == order.venue_id)
            closes = row["tradeClose"]
            ours = closes.get("clientTradeID") == order.terms.first_stop_id or (trade and closes["tradeID"] == trade.id)
            return bool(ours) and row["id"] not in order.others and abs(Decimal(row["units"])) == intent.quantity

        def find(log: list[Row]) -> OrderReport | None:
            reports = (history(log, [row], intent.client_id) for row in orders_in(log) if fits(row))
            if filled := next((report for report in reports if report.filled), None):
                return filled.model_copy(update={"inferred": not order.venue_id})
            if trade and trade.closed_by and _accounts_for(log, trade, since):
                # Whenever it may arrive, it will find nothing to close.
                return OrderReport(client_id=intent.client_id, venue_id="", state="ended")
            return None

        since = intent.deadline - self.caller.window_ms - CLOCK_ERROR_MS
        return await self._log(since, find)

    async def open_orders(self, market: Market) -> list[OrderReport]:
        def exits(reply: Reply) -> list[OrderReport]:
            trades = (trade for trade in rows(reply, "trades") if trade["instrument"] == market.id)
            return [report for trade in trades for report in replies.listed_exits(trade)]

        def entries(reply: Reply) -> list[OrderReport]:
            orders = (order for order in rows(reply, "orders") if "tradeID" not in order)
            return [replies.listed_order(order) for order in orders if order.get("instrument") == market.id]

        return await self._get("pendingOrders", {}, entries) + await self._get("openTrades", {}, exits)

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        fills = await self._log(since, lambda log: [*replies.fills_in(log, market)])
        return await self._with_trade_names(fills)

    async def funding(self, since: Millis) -> list[Funding]:
        home = await self._home_currency()
        return await self._with_trade_names(await self._log(since, lambda log: [*replies.financing_in(log, home)]))

    async def settle_of(self, market: Market) -> str:
        return await self._home_currency()

    async def _home_currency(self) -> str:
        return await self._get("summary", {}, lambda reply: str(answer(reply)["account"]["currency"]))

    async def _with_trade_names(self, items: list[OfATrade]) -> list[OfATrade]:
        """The name says which lot a trade is, so that a reduction or a charge falls on that one."""
        unnamed = dict.fromkeys(item.trade for item in items if item.trade)
        names = {trade: await self._one("trade", trade, name_of) for trade in unnamed}
        return [item.model_copy(update={"trade": names.get(item.trade or "")}) for item in items]

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        """The fills have said all that can be known."""
        return None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        def parse(reply: Reply) -> dict[str, Position]:
            sides = ((row["instrument"], row[side]) for row in rows(reply, "positions") for side in ("long", "short"))
            return positions_of((symbol_key(instrument), Decimal(side["units"])) for instrument, side in sides)

        return Positions(await self._get("openPositions", {}, parse), {})

    async def equity(self, market: Market | None) -> Decimal:
        def summary(reply: Reply) -> tuple[Decimal, str]:
            return Decimal(answer(reply)["account"]["NAV"]), reply.body["account"]["currency"]

        worth, home = await self._get("summary", {}, summary)
        if market is None or market.quote == home:
            return worth

        def rate(reply: Reply) -> Decimal:
            [row] = (row for row in rows(reply, "homeConversions") if row["currency"] == market.quote)
            return positive(row["positionValue"])

        return worth / await self._get("pricing", {"instruments": market.id, "includeHomeConversions": "true"}, rate)

    async def hedged(self) -> bool:
        return await self._get("summary", {}, lambda reply: answer(reply)["account"]["hedgingEnabled"] is True)

    async def _log(self, since: Millis, read: Callable[[list[Row]], T]) -> T:
        def ranges(reply: Reply) -> list[dict[str, str]]:
            # Only the ids are taken from a page's URL. The token goes to no host but the configured one.
            queries = (dict(parse_qsl(urlsplit(str(url)).query)) for url in rows(reply, "pages"))
            return [{"from": query["from"], "to": query["to"]} for query in queries]

        pages = await self._get("transactions", {"from": replies.rfc3339(since), "pageSize": PAGE}, ranges)
        if len(pages) > MOST_PAGES:
            raise ReadFailed(f"The transaction log goes on for more than {MOST_PAGES} pages.")
        log: list[Row] = []
        for page in pages[:-1]:
            log += await self._get("transactions/idrange", page, lambda reply: rows(reply, "transactions"))
        if not pages:
            return read(log)
        return await self._get("transactions/idrange", pages[-1], lambda reply: read(log + rows(reply, "transactions")))

    async def _one(self, kind: str, specifier: str, read: Callable[[Row], T]) -> T | None:
        request = Request("GET", specifier, f"{kind}s/{{id}}", {}, 1)
        return await self.caller.read(
            lambda: request, lambda r: None if replies.is_not_found(r) else read(answer(r)[kind])
        )

    async def _get(self, path: str, params: dict[str, Any], parse: Callable[[Reply], T]) -> T:
        return await self.caller.read(lambda: Request("GET", "", path, params, 1), parse)


def _trade(terms: Terms) -> str:
    """A lot's trade bears the id of its first stop, which the terms of every order of the lot hold."""
    return f"@{terms.first_stop_id}"


def _entry(intent: Intent, terms: Terms) -> Row:
    assert terms.attached_stop is not None
    order = {
        "instrument": terms.market.id,
        "units": plain(intent.quantity * intent.side.sign),
        "positionFill": "OPEN_ONLY",
        "clientExtensions": {"id": intent.client_id},
        "tradeClientExtensions": {"id": terms.first_stop_id},
        "stopLossOnFill": _dependent(terms.first_stop_id, terms.attached_stop),
    }
    if intent.price is None:
        return order | {"type": "MARKET", "timeInForce": "FOK"}
    return order | {"type": "LIMIT", "price": plain(intent.price), "timeInForce": "GTC"}


def _dependent(client_id: str, price: Decimal) -> Row:
    return {"price": plain(price), "timeInForce": "GTC", "clientExtensions": {"id": client_id}}


def _resting(intent: Intent) -> Callable[[Row], OrderReport | None]:
    def read(order: Row) -> OrderReport | None:
        untouched = order["state"] == "PENDING" and abs(Decimal(order["units"])) == intent.quantity
        return replies.pending(order, order["units"]) if untouched else None

    return read


def _find(log: list[Row], client_id: str) -> OrderReport | None:
    if orders := [order for order in orders_in(log) if name_of(order) == client_id]:
        report = history(log, orders, client_id)
        # A stop that its trade no longer shows, and whose end the log does not show yet, is not known to stand.
        return None if report.state == "open" and report.trigger_price else report
    for row in log:
        if row["type"].endswith("_ORDER_REJECT") and name_of(row) == client_id:
            return OrderReport(client_id=client_id, venue_id=row["id"], state="ended")
    return None


def _accounts_for(log: list[Row], trade: Trade, since: Millis) -> bool:
    """Whether the log has caught up with the end of a trade."""
    return trade.closed_at < since or any(int(row["id"]) >= trade.closed_by for row in log)
