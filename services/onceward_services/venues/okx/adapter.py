"""OKX perpetual swaps. Sizes are in contracts, and each order names its own margin mode."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.message import Millis, plain
from onceward_schemas.venue import Fill, Funding, Margin, Market, OrderReport, Traits
from onceward_services.book.decide.context import PriceRange
from onceward_services.venues.adapter import (
    Catalogue,
    OrderRef,
    Outcome,
    Permissions,
    Positions,
    ReadFailed,
    SetsMargin,
    T,
    buys,
    echoed,
    every_page,
    positions_from,
    positive,
)
from onceward_services.venues.candles import candles_needed, range_of
from onceward_services.venues.okx import replies
from onceward_services.venues.okx.limits import is_public, route_of
from onceward_services.venues.okx.replies import Row, only_row, rows
from onceward_services.venues.rows import catalogue_of, read_markets, read_positions
from onceward_services.venues.transport.budget import Limit
from onceward_services.venues.transport.wire import Reply, Request

SWAP = {"instType": "SWAP"}
ALGOS = {Leg.STOP: "sl", Leg.TARGET: "tp"}
_SWITCH = "Switch it to Futures mode or Multi-currency margin at OKX."
UNFIT_LEVELS = {
    "1": f"The account is in Spot mode, which cannot trade swaps. {_SWITCH}",
    "4": f"The account is on Portfolio margin, where reduce-only does not hold, so a stop could oversell. {_SWITCH}",
}
PAGE = 100
FUNDING_BILL = "8"
RECENT_MS = 2 * 86_400_000
"""The list of recent fills goes back three days, and may be read six times as often as the history."""


class Okx(SetsMargin):
    exchange_id = "okx"
    traits = Traits(attaches_stop="always", refuses_id="while_open")
    address_limits = ()  # Private requests are counted by user, and prices by instrument.
    key_limits = (Limit(20, 2_000),)  # That of stops on one instrument, which is the lowest.
    positions_weight = 0
    look_up_weight = 0

    pushback = staticmethod(replies.pushback)
    blames_clock = staticmethod(replies.blames_clock)
    blames_key = staticmethod(replies.blames_key)
    explain = staticmethod(replies.explain)

    async def server_time(self) -> Millis:
        return await self._get("public/time", {}, lambda reply: int(rows(reply)[0]["ts"]))

    async def catalogue(self) -> Catalogue:
        markets = await self._get("public/instruments", SWAP, lambda r: read_markets(rows(r), replies.market, "instId"))
        return catalogue_of(markets, self.address_limits, self.key_limits)

    async def price(self, market: Market) -> Decimal:
        params = SWAP | {"instId": market.id}
        return await self._get("public/mark-price", params, lambda reply: positive(rows(reply)[0]["markPx"]))

    async def price_range(self, market: Market, since: Millis) -> PriceRange | None:
        now = self.caller.now()
        params = {"instId": market.id, "bar": "1m", "limit": min(candles_needed(since, now), PAGE)}
        return await self._get("market/mark-price-candles", params, lambda reply: range_of(rows(reply), since, now))

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        # Where `clOrdId` is missing, even from a stop, ccxt makes one up and adds its broker's tag.
        params: dict[str, Any] = {"instId": terms.market.id, "clOrdId": intent.client_id}
        params["tdMode"] = "isolated" if terms.isolated else "cross"
        params |= {"side": "buy" if buys(intent) else "sell", "sz": plain(intent.quantity), "ordType": "market"}
        if terms.hedged:
            params["posSide"] = intent.side.value
        elif intent.leg is not Leg.ENTRY:
            params["reduceOnly"] = True
        if intent.leg in ALGOS:
            assert intent.price is not None
            params |= {"ordType": "conditional", "algoClOrdId": intent.client_id, **_trigger(intent.leg, intent.price)}
            return await self._post("trade/order-algo", params, intent, intent.deadline, orders=1)
        if intent.price is not None:
            params |= {"ordType": "limit", "px": plain(intent.price)}
        if intent.leg is Leg.ENTRY and terms.attached_stop is not None:
            stop = {"attachAlgoClOrdId": terms.first_stop_id, **_trigger(Leg.STOP, terms.attached_stop)}
            params["attachAlgoOrds"] = [stop]
        return await self._post("trade/order", params, intent, intent.deadline, orders=1)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        """The reply says only that the request was taken."""
        intent, where = order.intent, {"instId": order.terms.market.id}
        if intent.leg not in ALGOS:
            await self._post("trade/cancel-order", where | {"clOrdId": intent.client_id}, intent, deadline)
            return None
        await self._post("trade/cancel-algos", [where | {"algoClOrdId": intent.client_id}], intent, deadline)
        report = await self.look_up(order)
        if report and report.state == "triggered":
            await self._post("trade/cancel-order", where | {"ordId": report.venue_id}, intent, deadline)
            return None
        return report

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        client_id, market = order.intent.client_id, order.terms.market
        if order.intent.leg not in ALGOS:
            return await self._order(market, {"clOrdId": client_id}, client_id)
        if not self.caller.has_room(route_of("trade/order-algo", None)) and (listed := await self._listed(order)):
            return listed

        def parse(reply: Reply) -> tuple[OrderReport, list[str]] | None:
            if (row := only_row(reply)) is None:
                return None
            echoed(row["algoClOrdId"], client_id)
            return replies.algo(row), replies.sent_by(row)

        if (found := await self._get("trade/order-algo", {"algoClOrdId": client_id}, parse)) is None:
            if order.is_unlisted:
                return None
            # The list of open stops can be ahead of the history that a look-up reads.
            return next((report for report in await self._open_algos(market) if report.client_id == client_id), None)
        return await self._follow(market, *found)

    async def _listed(self, order: OrderRef) -> OrderReport | None:
        """Look-ups are few, and one list answers for a crowd. It tells only of what stands or was cancelled unfired."""

        def parse(reply: Reply) -> list[OrderReport]:
            return [replies.listed_algo(row) for row in rows(reply) if not replies.sent_by(row)]

        async def newest(path: str, **which: str) -> list[OrderReport]:
            params = SWAP | {"ordType": "conditional", "limit": PAGE, **which}
            listed = await self.caller.read_shared(path, lambda: self._get(path, params, parse))
            return [report for report in listed or () if report.client_id == order.intent.client_id]

        for report in await newest("trade/orders-algo-pending"):
            return report if report.state == "open" else None
        # A stop that was sent again may share its id with an older one, so only the venue's own id will do.
        cancelled = await newest("trade/orders-algo-history", state="canceled") if order.venue_id else []
        return next((report for report in cancelled if report.venue_id == order.venue_id), None)

    async def _follow(self, market: Market, algo: OrderReport, venue_ids: list[str]) -> OrderReport:
        """A stop's own state does not say whether the orders that it sent have filled. A large one sends several."""
        if not venue_ids:
            return algo
        sent = [report for each in venue_ids if (report := await self._order(market, {"ordId": each}, None))]
        filled = sum((report.filled for report in sent), Decimal(0))
        cost = sum(report.filled * (report.average_price or 0) for report in sent)
        over = len(sent) == len(venue_ids) and all(report.state in ("filled", "ended") for report in sent)
        state = "triggered" if not over else "filled" if all(report.state == "filled" for report in sent) else "ended"
        outcome = {"filled": filled, "average_price": cost / filled if cost else None, "state": state}
        return algo.model_copy(update={"venue_id": venue_ids[-1], "at": sent[-1].at if sent else algo.at, **outcome})

    async def open_orders(self, market: Market) -> list[OrderReport]:
        ordinary = await self._list("trade/orders-pending", {"instId": market.id}, "ordId", replies.listed_order)
        return ordinary + await self._open_algos(market)

    async def _open_algos(self, market: Market) -> list[OrderReport]:
        which = {"instId": market.id, "ordType": "conditional,oco"}
        return await self._list("trade/orders-algo-pending", which, "algoId", replies.listed_algo)

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        path = "trade/fills" if since > self.caller.now() - RECENT_MS else "trade/fills-history"
        return (await self._list(path, {"instId": market.id, "begin": since}, "billId", replies.fill))[::-1]

    async def funding(self, since: Millis) -> list[Funding]:
        path = "account/bills" if since > self.caller.now() - RECENT_MS else "account/bills-archive"
        return (await self._list(path, {"type": FUNDING_BILL, "begin": since}, "billId", replies.funding))[::-1]

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        report = await self._order(market, {"ordId": venue_id}, None)
        return report.client_id if report else None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        """Cross and isolated positions are separate, so even in one-way mode both sides may be held."""

        def parse(reply: Reply) -> Positions:
            return positions_from(read_positions(rows(reply), replies.position, "instId", markets))

        return await self._get("account/positions", SWAP, parse)

    async def margin(self, market: Market, wish: Margin) -> Margin:
        """Each mode has a leverage of its own."""
        mode = wish.mode or "cross"
        leverages = set((await self._leverages(market, mode)).values())
        return Margin(leverage=leverages.pop() if len(leverages) == 1 else None, mode=mode)

    async def set_margin(self, market: Market, was: Margin, wish: Margin, deadline: Millis) -> str | None:
        """On isolated margin in hedge mode, each side is set by itself."""
        assert wish.leverage is not None and was.mode is not None
        params = {"instId": market.id, "lever": plain(wish.leverage), "mgnMode": was.mode}
        sides = list(await self._leverages(market, was.mode)) if was.mode == "isolated" else ["net"]
        for side in sides:
            if self.caller.now() >= deadline:  # The venue has no deadline for this, so we keep to it ourselves.
                raise ReadFailed("The deadline passed before the leverage could be set.")
            of_side = params if side == "net" else params | {"posSide": side}
            request = Request("POST", "private", "account/set-leverage", of_side, stamp=self.caller.now())
            if refusal := await self.caller.configure(request, rows):
                return refusal
        return None

    async def _leverages(self, market: Market, mode: str) -> dict[str, Decimal]:
        def parse(reply: Reply) -> dict[str, Decimal]:
            return {row["posSide"] or "net": positive(row["lever"]) for row in rows(reply)}

        return await self._get("account/leverage-info", {"instId": market.id, "mgnMode": mode}, parse)

    async def equity(self, market: Market | None) -> Decimal:
        def parse(reply: Reply) -> Decimal:
            account = rows(reply)[0]
            if market is None:
                return Decimal(account["totalEq"])
            held = (asset for asset in account["details"] if asset["ccy"] == market.settle)
            return sum((Decimal(asset["eqUsd" if market.inverse else "eq"]) for asset in held), Decimal(0))

        return await self._get("account/balance", {}, parse)

    async def hedged(self) -> bool:
        modes = {"long_short_mode": True, "net_mode": False}
        return await self._get("account/config", {}, lambda reply: modes[rows(reply)[0]["posMode"]])

    async def permissions(self) -> Permissions:
        def parse(reply: Reply) -> Permissions:
            config = rows(reply)[0]
            granted, unfit = config["perm"].split(","), UNFIT_LEVELS.get(config["acctLv"])
            return Permissions(trades="trade" in granted, withdraws="withdraw" in granted, unfit=unfit)

        return await self._get("account/config", {}, parse)

    async def _order(self, market: Market, which: dict[str, str], client_id: str | None) -> OrderReport | None:
        def parse(reply: Reply) -> OrderReport | None:
            if (row := only_row(reply)) is None:
                return None
            echoed(row["clOrdId"], client_id)
            return replies.report(row)

        return await self._get("trade/order", {"instId": market.id, **which}, parse)

    async def _list(self, path: str, params: dict[str, Any], cursor: str, read: Callable[[Row], T]) -> list[T]:
        def parse(reply: Reply) -> tuple[list[T], str]:
            page = rows(reply)
            return [*map(read, page)], page[-1][cursor] if len(page) >= PAGE else ""

        first = SWAP | {"limit": PAGE, **params}
        return await every_page(lambda after: self._get(path, first | ({"after": after} if after else {}), parse))

    async def _get(self, path: str, params: dict[str, Any], parse: Callable[[Reply], T]) -> T:
        api = "public" if is_public(path) else "private"
        request = Request("GET", api, path, params, route=route_of(path, params.get("instId")))
        return await self.caller.read(lambda: request._replace(stamp=self.caller.now()), parse)

    async def _post(
        self, path: str, params: Row | list[Row], intent: Intent, deadline: Millis, orders: int = 0
    ) -> Outcome:
        def judge(reply: Reply) -> Outcome:
            if refusal := replies.refusal(reply, intent.client_id):
                return refusal
            [row] = rows(reply)
            if not (venue_id := row["algoId" if "algo" in path else "ordId"]):
                raise ValueError("no order id")
            return Ack(report=OrderReport(client_id=intent.client_id, venue_id=venue_id, state="open"))

        # The venue drops a plain order after `expTime`. Stops have no such rule: a late one is removed when it shows.
        headers = {"expTime": str(deadline)} if path == "trade/order" else None
        request = Request("POST", "private", path, params, orders=orders, stamp=self.caller.now(), headers=headers)
        if not orders:
            first = params[0] if isinstance(params, list) else params
            request = request._replace(route=route_of(path, first["instId"]))
        return await self.caller.write(request, intent.client_id, judge)


def _trigger(leg: Leg, price: Decimal) -> dict[str, str]:
    """An order price of -1 means at the market."""
    kind = ALGOS[leg]
    return {f"{kind}TriggerPx": plain(price), f"{kind}TriggerPxType": "mark", f"{kind}OrdPx": "-1"}
