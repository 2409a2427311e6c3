"""Gate's USDT perpetuals. Stops are "price orders", which are listed apart and send an order with an id of its own."""

from decimal import Decimal
from typing import Any, ClassVar

from onceward_schemas.event import Intent
from onceward_schemas.message import Millis
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Funding, Market, OrderReport
from onceward_services.venues.adapter import OrderRef, ReadFailed, forced, nameless
from onceward_services.venues.generic.listed import Listed, fired
from onceward_services.venues.generic.rows import (
    CONDITIONAL_LEGS,
    Row,
    bears,
    choice,
    decimal,
    field,
    finished,
    number,
    understood,
)
from onceward_services.venues.generic.search import Search, open_rows, sent_since
from onceward_services.venues.generic.spans import in_spans

USDT = {"settle": "usdt"}
TRIGGER = {"trigger": True}
PAGE = 1_000
RECENT_STOPS = 100
MARK_PRICE = 1


class Gate(Listed):
    # Otherwise ccxt asks for the kind of account in the middle of an order. Futures are traded alike on both.
    options: ClassVar = {"unifiedAccount": False}
    no_such_order: ClassVar = ("AUTO_ORDER_NOT_FOUND",)

    @staticmethod
    def _mend_order(row: Row) -> Row:
        return row | {"status": _status_of(row), "clientOrderId": _name_of(row)}

    async def _market_rows(self) -> list[Row]:
        contracts = await self._ccxt.call("publicFuturesGetSettleContracts", USDT)
        rows = self._ccxt.parse_each("parse_contract_market", contracts, "usdt")
        # ccxt's band is for limit orders, around the mark price of the moment. A stop may lie outside it.
        return [row | {"limits": row["limits"] | {"price": {}}} for row in rows]

    def _order_params(self, intent: Intent, market: Market) -> dict[str, Any]:
        params = super()._order_params(intent, market)
        params["clientOrderId"] = f"t-{params['clientOrderId']}"  # Gate's prefix, which ccxt leaves off a stop's id.
        return params | ({"price_type": MARK_PRICE} if intent.leg in CONDITIONAL_LEGS else {})

    async def _find(self, order: OrderRef) -> Row | None:
        """A client id finds an order for only a minute after its end."""
        if (row := await super()._find(order)) or order.venue_id:
            return row
        since = sent_since(order, self.caller.window_ms) // 1000 * 1000
        rows = await self._ccxt.orders("fetchClosedOrders", order.terms.market.symbol, since, PAGE)
        row = next((row for row in rows if bears(row, order.intent.client_id)), None)
        if row is None and len(rows) >= PAGE:
            raise ReadFailed(f"{order.terms.market.symbol} has too many recent orders to read them all.")
        return row

    async def _look_up_conditional(self, order: OrderRef) -> OrderReport | None:
        market, client_id = order.terms.market, order.intent.client_id
        if order.venue_id:
            stop = await self._ccxt.order_by_id(order.venue_id, market.symbol, TRIGGER)
            if stop is None:  # Once it has fired, the id is that of the order that it sent.
                sent = await self._ccxt.order_by_id(order.venue_id, market.symbol)
                return fired(sent, client_id) if sent else None
            return await self._follow(order, stop, stop["info"].get("trade_id"))
        stops = await open_rows(self._ccxt, market, conditional=True)
        if not any(bears(stop, client_id) for stop in stops):
            stops += await self._ccxt.orders("fetchClosedOrders", market.symbol, None, RECENT_STOPS, TRIGGER)
        # Gate documents a stop's `text` as its source. Where it shows "api" for our id, the stop's terms identify it.
        if (stop := Search(self, self._ccxt, order).among(stops)) is None:
            return None
        report = await self._follow(order, stop, stop["info"].get("trade_id"))
        return report.model_copy(update={"inferred": not bears(stop, client_id)})

    async def _is_hedged(self) -> bool:
        account = await self._account()
        if mode := account.get("position_mode"):  # It supersedes `in_dual_mode`, and has a third mode, "split".
            return bool(mode != "single")
        return bool(choice("account", account, "in_dual_mode", {True: True, False: False}))

    async def equity(self, market: Market | None) -> Decimal:
        with understood():
            if not (account := await self._account()).get("margin_mode"):
                return decimal("account", account, "total") + decimal("account", account, "unrealised_pnl")
            balance = await self._ccxt.call("privateUnifiedGetAccounts", {"currency": "USDT"})
            return number(balance["balances"].get("USDT", {}).get("equity")) or Decimal(0)

    async def _account(self) -> Row:
        account: Row = await self._ccxt.call("privateFuturesGetSettleAccounts", USDT)
        return account

    async def funding(self, since: Millis) -> list[Funding]:
        """ccxt's own call drops the id, and looks for the contract in a remark."""

        async def page(start: Millis, until: Millis | None) -> list[Funding]:
            query = USDT | {"type": "fund", "from": start // 1000, "limit": PAGE}
            query |= {"to": until // 1000} if until else {}
            return [*map(_funding, await self._ccxt.call("privateFuturesGetSettleAccountBook", query))]

        return await in_spans(page, since, self.caller.now(), PAGE, days=30)


def _status_of(row: Row) -> str | None:
    """ccxt reads `finish_as`, which has many more values than it knows. `status` has four."""
    info = row["info"]
    status: str | None = info.get("status")
    if status == "finished" and "trigger" in info:
        return "closed" if info.get("finish_as") == "succeeded" else "canceled"
    if status == "finished":
        return finished(row)
    return {"inactive": "open", "invalid": "rejected"}.get(status or "", status)


def _name_of(row: Row) -> str | None:
    """`text` is a client id only after "t-". Otherwise it says where the order came from, such as "web"."""
    text: str = row.get("clientOrderId") or ""
    if row["info"].get("is_liq"):
        return forced(row["id"])
    if text.startswith(("t-", "ow")):  # Stops that ccxt sent without the prefix may still stand.
        return text
    is_api_stop = text in ("", "api") and "trigger" in row["info"]
    is_sent_by_a_stop = text.startswith("ao-")
    return None if is_api_stop or is_sent_by_a_stop or not row["id"] else nameless(row["id"])


def _funding(row: Row) -> Funding:
    contract, at = field("funding", row, "contract"), int(decimal("funding", row, "time") * 1000)
    return Funding(
        id=str(row.get("id") or f"{contract} {at}"),
        symbol=symbol_key(contract),
        amount=decimal("funding", row, "change"),
        asset="USDT",
        at=at,
    )
