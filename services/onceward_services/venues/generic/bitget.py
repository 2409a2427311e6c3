"""Bitget's USDT perpetuals, on a classic account. A stop is a "plan", which sends an order with an id of its own."""

from decimal import Decimal
from typing import Any, ClassVar

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Funding, Market, OrderReport
from onceward_services.venues.adapter import OrderRef
from onceward_services.venues.generic.listed import NamesMarginMode
from onceward_services.venues.generic.rows import Row, bears, choice, decimal, field, fill_of, finished, positive, tag
from onceward_services.venues.generic.search import open_rows
from onceward_services.venues.generic.spans import in_spans

USDT = {"productType": "USDT-FUTURES"}
PAGE = 100
PLANS = {Leg.STOP: "loss_plan", Leg.TARGET: "profit_plan"}
"""These are for a stated size. ccxt's choice, `pos_loss`, would close the whole position, whoever opened it."""
OUR_PLANS = "profit_loss"
ALL_PLANS = (OUR_PLANS, "normal_plan", "track_plan")


class Bitget(NamesMarginMode):
    # A unified account has another API. It answers these calls with code 40085, and says why.
    options: ClassVar = {"uta": False}
    has_demo_keys = True

    @staticmethod
    def _mend_order(row: Row) -> Row:
        info = row["info"]
        if info.get("orderSource") in ("loss_market", "profit_market"):
            row = row | {"clientOrderId": None}  # A plan sent it, perhaps one of ours, under an id of Bitget's.
        if info.get("planStatus") == "executing":
            return row | {"status": "closed"}
        return row | {"status": finished(row)} if row["status"] == "closed" and "planStatus" not in info else row

    async def _market_rows(self) -> list[Row]:
        contracts = await self._ccxt.call("publicMixGetV2MixMarketContracts", USDT)
        return self._ccxt.parse_each("parse_market", contracts["data"])

    def _needs_margin_mode(self, intent: Intent) -> bool:
        return intent.leg not in PLANS

    def _order_params(self, intent: Intent, market: Market) -> dict[str, Any]:
        return super()._order_params(intent, market) | ({"planType": PLANS[intent.leg]} if intent.leg in PLANS else {})

    def _cancel_params(self, intent: Intent) -> dict[str, Any]:
        return {"trigger": True, "planType": PLANS[intent.leg], "marginCoin": "USDT"} if intent.leg in PLANS else {}

    @staticmethod
    def _confirms_cancel(row: Row) -> bool:
        """A plan that was not cancelled gets a reply of success too, which lists it among the failures."""
        return bool(row["id"])

    async def _open_rows(self, market: Market) -> list[Row]:
        rows = await open_rows(self._ccxt, market, conditional=False)
        for plans in ALL_PLANS:
            rows += await open_rows(self._ccxt, market, conditional=True, params={"planType": plans})
        return rows

    async def _look_up_conditional(self, order: OrderRef) -> OrderReport | None:
        client_id = order.intent.client_id
        query = {"planType": OUR_PLANS, "clientOrderId": tag(client_id)}
        for method in ("fetchOpenOrders", "fetchCanceledAndClosedOrders"):
            for plan in await self._ccxt.orders(method, order.terms.market.symbol, None, PAGE, query, by_name=True):
                if bears(plan, client_id):
                    return await self._follow(order, plan, plan["info"].get("executeOrderId"))
        return None

    def _fills_of(self, rows: list[Row]) -> list[Fill]:
        """Bitget writes a fee that was paid as negative. ccxt turns that round, except for one that was paid in BGB."""
        return [fill_of(row | {"fees": _fees(row["info"])}) for row in rows]

    async def _is_hedged(self) -> bool:
        """The mode is the same for every symbol, but can be read only with one."""
        modes = {"one_way_mode": False, "hedge_mode": True}
        return bool(choice("account", await self._account("BTCUSDT"), "posMode", modes))

    async def _read_isolated_leverage(self, market: Market) -> Decimal | None:
        account = await self._account(market.id)
        if not choice("account", account, "marginMode", {"crossed": False, "isolated": True}):
            return None
        return max(positive("account", account, name) for name in ("isolatedLongLever", "isolatedShortLever"))

    async def _account(self, market_id: str) -> Row:
        query = USDT | {"symbol": market_id, "marginCoin": "USDT"}
        account: Row = (await self._ccxt.call("privateMixGetV2MixAccountAccount", query))["data"]
        return account

    async def funding(self, since: Millis) -> list[Funding]:
        """ccxt's own call wants a symbol, which Bitget's does not."""

        async def page(start: Millis, until: Millis | None) -> list[Funding]:
            query = USDT | {"businessType": "contract_settle_fee", "limit": PAGE}
            query |= {"startTime": start, "endTime": until or self.caller.now()}
            bills = (await self._ccxt.call("privateMixGetV2MixAccountBill", query))["data"]["bills"]
            return [*map(_funding, bills or ())]

        return await in_spans(page, since, self.caller.now(), PAGE, days=29)


def _fees(fill: Row) -> list[Row]:
    fees = (fee for fee in fill.get("feeDetail") or () if fee.get("totalFee"))
    return [{"cost": 0 - decimal("fill", fee, "totalFee"), "currency": fee.get("feeCoin")} for fee in fees]


def _funding(row: Row) -> Funding:
    return Funding(
        id=field("funding", row, "billId"),
        symbol=symbol_key(field("funding", row, "symbol")),
        amount=decimal("funding", row, "amount"),
        asset=field("funding", row, "coin"),
        at=int(decimal("funding", row, "cTime")),
    )
