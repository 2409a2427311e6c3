"""Bybit linear perpetuals, on a unified account."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Ack, Intent, Leg, Reject, Terms
from onceward_schemas.message import Millis, plain
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.venue import Fill, Funding, Margin, Market, OrderReport, Traits
from onceward_services.venues.adapter import (
    LONGEST_WINDOW_MS,
    Catalogue,
    OrderRef,
    Outcome,
    Permissions,
    PositionRow,
    Positions,
    SetsMargin,
    T,
    buys,
    echoed,
    every_page,
    positions_from,
    positive,
)
from onceward_services.venues.bybit import replies
from onceward_services.venues.bybit.replies import Row, result, rows
from onceward_services.venues.rows import catalogue_of, read_markets, read_positions
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.routes import Route
from onceward_services.venues.transport.wire import Reply, Request

LINEAR = {"category": "linear"}
ISOLATED = "ISOLATED_MARGIN"
RISES, FALLS = 1, 2
WEEK_MS = 7 * 86_400_000
READS_A_SECOND = 50
LOWER_LIMITS = {"order/cancel": 10, "user/query-api": 10}
"""A key's requests are counted by endpoint, and by the second."""


class Bybit(SetsMargin):
    exchange_id = "bybit"
    # A resting entry would get one more stop with each partial fill, all under one name.
    traits = Traits(attaches_stop="market", takes_early_stop=True, refuses_id="always")
    address_limits = (Limit(600, 5_000, is_strict=True),)
    key_limits = (Limit(10, 1_000),)
    positions_weight = 1
    look_up_weight = write_weight = 1
    leverage_weight = 2  # On cross margin one request is enough.
    mode_is_the_accounts = True

    pushback = staticmethod(replies.pushback)
    blames_clock = staticmethod(replies.blames_clock)
    blames_key = staticmethod(replies.blames_key)
    explain = staticmethod(replies.explain)

    async def server_time(self) -> Millis:
        return await self._get("market/time", {}, lambda reply: int(result(reply)["timeNano"]) // 1_000_000)

    async def catalogue(self) -> Catalogue:
        markets = await self._list("market/instruments-info", {"limit": 1000}, _markets)
        return catalogue_of(markets, self.address_limits, self.key_limits)

    async def price(self, market: Market) -> Decimal:
        params = LINEAR | {"symbol": market.id}
        return await self._get("market/tickers", params, lambda reply: positive(rows(reply)[0]["markPrice"]))

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        if terms.hedged and terms.market.settle == "USDC" and (intent.leg is Leg.ENTRY or intent.early):
            # The venue's own refusal would be taken to mean that the whole account is one-way.
            detail = "USDC perpetuals are one-way only, and this account is in hedge mode."
            return Reject(client_id=intent.client_id, reason=Reason.VENUE_REFUSED, detail=detail)
        params = {
            "symbol": terms.market.id,
            "orderLinkId": intent.client_id,
            "side": "Buy" if buys(intent) else "Sell",
            "qty": plain(intent.quantity),
            "orderType": "Market",
            "positionIdx": {Side.LONG: 1, Side.SHORT: 2}[intent.side] if terms.hedged else 0,
        }
        params |= _entry(intent, terms) if intent.leg is Leg.ENTRY else _exit(intent)
        return await self._post("order/create", params, intent.client_id, intent.deadline, orders=1)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        """The reply says only that the request was queued."""
        market, client_id = order.terms.market, order.intent.client_id
        # The one that the book knows goes last. While it stands, this is tried again.
        for which in [*({"orderId": twin} for twin in await self._twins_of(order)), _which(order)]:
            outcome = await self._post("order/cancel", {"symbol": market.id, **which}, client_id, deadline)
            if not isinstance(outcome, Ack):
                break
        return None

    async def _twins_of(self, order: OrderRef) -> list[str]:
        """An entry may get an attached stop for each of its fills. All go by one name, and the book knows of one."""
        intent = order.intent
        is_attached = intent.client_id == order.terms.first_stop_id and order.terms.attached_stop is not None
        if not is_attached or intent.quantity == order.entry.quantity:
            return []
        listed = await self.open_orders(order.terms.market)
        return [r.venue_id for r in listed if r.client_id == intent.client_id and r.venue_id != order.venue_id]

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        market, client_id, terms = order.terms.market, order.intent.client_id, order.terms
        if order.venue_id or client_id != terms.first_stop_id or terms.attached_stop is None:
            return await self._order(market, _which(order), client_id)
        # An attached stop cannot be asked for until its id is known.
        places: list[tuple[str, dict[str, Any]]] = [
            ("order/realtime", {}),
            ("order/realtime", {"openOnly": 1}),
            ("order/history", {"startTime": order.entry.deadline - LONGEST_WINDOW_MS}),
        ]
        for path, where in places:
            for report in await self._list(path, {"symbol": market.id, "limit": 50, **where}, _orders):
                if report.client_id == client_id:
                    return report
        return None

    async def open_orders(self, market: Market) -> list[OrderReport]:
        return await self._list("order/realtime", {"symbol": market.id, "limit": 50}, _orders)

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        return await self._executions({"symbol": market.id}, since, replies.fill)

    async def funding(self, since: Millis) -> list[Funding]:
        return await self._executions({"execType": "Funding"}, since, replies.funding)

    async def _executions(self, which: dict[str, str], since: Millis, read: Callable[[Row], T | None]) -> list[T]:
        """Oldest first. One query covers a week at most."""
        found: list[T] = []
        for start in range(since, self.caller.now() + 1, WEEK_MS):
            params = {**which, "startTime": start, "endTime": start + WEEK_MS - 1, "limit": 100}
            found += reversed(await self._list("execution/list", params, lambda page: [*filter(None, map(read, page))]))
        return found

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        report = await self._order(market, {"orderId": venue_id}, None)
        return report.client_id if report else None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        def read(page: list[Row]) -> list[PositionRow]:
            return read_positions(page, replies.position, "symbol", markets)

        held: list[PositionRow] = []
        for coin in dict.fromkeys(["USDT", *(market.settle for market in markets)]):
            held += await self._list("position/list", {"settleCoin": coin, "limit": 200}, read)
        return positions_from(held)

    async def isolated_leverage(self, market: Market) -> Decimal | None:
        """The margin mode is the account's, and the leverage the symbol's. Of two sides, the higher is taken."""
        return max(await self._leverages(market)) if await self._is_isolated() else None

    async def margin(self, market: Market, wish: Margin) -> Margin:
        leverages = await self._leverages(market)
        leverage = leverages.pop() if len(leverages) == 1 else None
        return Margin(leverage=leverage, mode="isolated" if await self._is_isolated() else "cross")

    async def _is_isolated(self) -> bool:
        return await self._get("account/info", {}, lambda reply: bool(result(reply)["marginMode"] == ISOLATED))

    async def _leverages(self, market: Market) -> set[Decimal]:
        """Of each side. Portfolio margin has none."""

        def parse(reply: Reply) -> set[Decimal]:
            first, *others = rows(reply)
            return {Decimal(row["leverage"] or 0) for row in (first, *others)}

        return await self._get("position/list", LINEAR | {"symbol": market.id}, parse)

    async def set_margin(self, market: Market, was: Margin, wish: Margin, deadline: Millis) -> str | None:
        async def post(path: str, params: dict[str, str]) -> str | None:
            return await self.caller.configure(self._pinned(path, params, deadline), result)

        refusal = None
        if wish.mode and wish.mode != was.mode:
            mode = ISOLATED if wish.mode == "isolated" else "REGULAR_MARGIN"
            refusal = await post("account/set-margin-mode", {"setMarginMode": mode})
        if wish.leverage and wish.leverage != was.leverage and not refusal:
            sides = dict.fromkeys(("buyLeverage", "sellLeverage"), plain(wish.leverage))
            refusal = await post("position/set-leverage", LINEAR | {"symbol": market.id} | sides)
        return refusal

    async def has_any_order(self, market: Market) -> bool:
        for coin in dict.fromkeys(["USDT", market.settle]):
            if await self._get("order/realtime", LINEAR | {"settleCoin": coin, "limit": 1}, rows):
                return True
        return False

    async def equity(self, market: Market | None) -> Decimal:
        """In dollars, of the coins that are collateral. Isolated margin has no such total: there, the coin traded."""

        def parse(reply: Reply) -> Decimal:
            wallet, settle = rows(reply)[0], market.settle if market else "USDT"
            if wallet["totalMarginBalance"]:
                return Decimal(wallet["totalMarginBalance"])
            return sum((Decimal(coin["equity"]) for coin in wallet["coin"] if coin["coin"] == settle), Decimal(0))

        return await self._get("account/wallet-balance", {"accountType": "UNIFIED"}, parse)

    async def hedged(self) -> bool:
        """The mode shows only in a symbol's rows. If another symbol's differs, the refusal of an entry will tell."""
        params = LINEAR | {"symbol": "BTCUSDT"}
        return await self._get("position/list", params, lambda reply: int(rows(reply)[0]["positionIdx"]) != 0)

    async def permissions(self) -> Permissions | None:
        def parse(reply: Reply) -> Permissions | None:
            if replies.is_not_served(reply):
                return None
            key = result(reply)
            granted = key["permissions"]
            trades = not key["readOnly"] and bool(granted.get("ContractTrade") or granted.get("Derivatives"))
            return Permissions(trades=trades, withdraws="Withdraw" in granted.get("Wallet", ()))

        return await self._get("user/query-api", {}, parse)

    async def _order(self, market: Market, which: dict[str, str], client_id: str | None) -> OrderReport | None:
        """The first list forgets closed orders when the venue restarts, and the second lags."""

        def parse(reply: Reply) -> OrderReport | None:
            for report in map(replies.report, rows(reply)):
                echoed(report.client_id, client_id)
                return report
            return None

        params = LINEAR | {"symbol": market.id, **which}
        return await self._get("order/realtime", params, parse) or await self._get("order/history", params, parse)

    async def _list(self, path: str, params: dict[str, Any], read: Callable[[list[Row]], list[T]]) -> list[T]:
        # A last page has a cursor too. What every sweep reads ends at a short page, and the rest at an empty one.
        full_page = params["limit"] if path in ("order/realtime", "position/list") else 1

        def parse(reply: Reply) -> tuple[list[T], str]:
            page = rows(reply)
            return read(page), result(reply)["nextPageCursor"] if len(page) >= full_page else ""

        return await every_page(lambda at: self._get(path, LINEAR | params | ({"cursor": at} if at else {}), parse))

    async def _get(self, path: str, params: dict[str, Any], parse: Callable[[Reply], T]) -> T:
        api, route = ("public", None) if path.startswith("market/") else ("private", _route(path))
        request = Request("GET", api, f"v5/{path}", params, 1, window_ms=5000, route=route)
        return await self.caller.read(lambda: request._replace(stamp=self.caller.now()), parse)

    async def _post(
        self, path: str, params: dict[str, Any], client_id: str, deadline: Millis, orders: int = 0
    ) -> Outcome:
        def judge(reply: Reply) -> Outcome:
            if refusal := replies.refusal(reply, client_id):
                return refusal
            if not (venue_id := result(reply)["orderId"]):
                raise ValueError("no order id")
            echoed(result(reply)["orderLinkId"], params.get("orderLinkId"))
            return Ack(report=OrderReport(client_id=client_id, venue_id=venue_id, state="open"))

        request = self._pinned(path, LINEAR | params, deadline, orders)
        return await self.caller.write(request if orders else request._replace(route=_route(path)), client_id, judge)

    def _pinned(self, path: str, params: dict[str, Any], deadline: Millis, orders: int = 0) -> Request:
        """The venue refuses a request after its timestamp + window, however long the sender was paused."""
        window = self.caller.window_ms
        return Request("POST", "private", f"v5/{path}", params, 1, orders, deadline - window, window)


def _route(path: str) -> Route:
    return Route(path, Limit(LOWER_LIMITS.get(path, READS_A_SECOND), 1_000))


def _markets(page: list[Row]) -> list[Market | str]:
    return read_markets(page, replies.market, "symbol")


def _orders(page: list[Row]) -> list[OrderReport]:
    return [*map(replies.listed_order, page)]


def _entry(intent: Intent, terms: Terms) -> dict[str, Any]:
    params: dict[str, Any] = {}
    if intent.price is not None:
        params |= {"orderType": "Limit", "price": plain(intent.price), "timeInForce": "GTC"}
    if terms.attached_stop is not None:
        # A `Full` stop would take the whole position: other lots, and the customer's own.
        params |= {"stopLoss": plain(terms.attached_stop), "tpslMode": "Partial"}
        params |= {"slTriggerBy": "MarkPrice", "slOrderType": "Market"}
    return params


def _exit(intent: Intent) -> dict[str, Any]:
    if intent.price is None:
        return {"reduceOnly": True}
    direction = RISES if buys(intent) == (intent.leg is Leg.STOP) else FALLS
    trigger = {"triggerPrice": plain(intent.price), "triggerDirection": direction, "triggerBy": "MarkPrice"}
    return {"reduceOnly": True, **trigger}


def _which(order: OrderRef) -> dict[str, str]:
    return {"orderId": order.venue_id} if order.venue_id else {"orderLinkId": order.intent.client_id}
