"""What the listed venues share: USDT perpetuals, with orders that are found by name."""

from abc import abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Intent, Reject, Terms
from onceward_schemas.result import Reason
from onceward_schemas.venue import Market, OrderReport
from onceward_services.venues.adapter import OrderRef, Outcome, Permissions, ReadFailed
from onceward_services.venues.generic.adapter import HEDGE_MODE, Generic, objecting
from onceward_services.venues.generic.rows import CONDITIONAL_LEGS, BadField, Row, bears, report_of, tag, understood


class Listed(Generic):
    @abstractmethod
    async def _look_up_conditional(self, order: OrderRef) -> OrderReport | None: ...

    @staticmethod
    def _is_traded(market: Row) -> bool:
        return bool(market["linear"] and market["swap"] and market["settle"] == "USDT")

    async def permissions(self) -> Permissions:
        """The book asks for the position mode only once. This is asked again, so it finds a switch either way."""
        with understood():
            return objecting(HEDGE_MODE) if await self._is_hedged() else Permissions(trades=True, withdraws=None)

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        with understood():
            if order.intent.leg in CONDITIONAL_LEGS:
                return await self._look_up_conditional(order)
            row = await self._find(order)
            return report_of(row, order.intent.client_id) if row else None

    async def _look_up_named(self, order: OrderRef) -> OrderReport | None:
        return await self.look_up(order)

    async def _find(self, order: OrderRef) -> Row | None:
        """Among the orders that are not kept apart as conditional."""
        symbol, client_id = order.terms.market.symbol, order.intent.client_id
        if order.venue_id:
            return await self._ccxt.order_by_id(order.venue_id, symbol)
        row = await self._ccxt.order("fetchOrder", "", symbol, {"clientOrderId": tag(client_id)})
        if row and not bears(row, client_id):
            raise BadField("order", "clientOrderId", row.get("clientOrderId"))
        return row

    async def _follow(self, order: OrderRef, stop: Row, sent_id: object) -> OrderReport:
        """A stop or a target that has fired is reported as the order that it sent."""
        client_id = order.intent.client_id
        if stop["status"] != "closed":
            return report_of(stop, client_id)
        if str(sent_id or 0) == "0":
            return OrderReport(client_id=client_id, venue_id=stop["id"], state="triggered")
        sent = await self._ccxt.order_by_id(str(sent_id), order.terms.market.symbol)
        return fired(sent or {"id": str(sent_id)}, client_id)


class NamesMarginMode(Listed):
    """Here an order has to name its symbol's margin mode. That is read ahead, so that no order waits for it."""

    leverage_weight = 5

    @abstractmethod
    async def _read_isolated_leverage(self, market: Market) -> Decimal | None: ...

    def _needs_margin_mode(self, intent: Intent) -> bool:
        return True

    async def isolated_leverage(self, market: Market) -> Decimal | None:
        with understood():
            leverage = await self._read_isolated_leverage(market)
        self._ccxt.margin_modes[market.symbol] = "cross" if leverage is None else "isolated"
        return leverage

    async def _position_rows(self, markets: Sequence[Market]) -> list[Row]:
        rows = await super()._position_rows(markets)
        self._ccxt.margin_modes.update(
            (row["symbol"], row["marginMode"]) for row in rows if row.get("contracts") and row.get("marginMode")
        )
        return rows

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        if self._needs_margin_mode(intent) and terms.market.symbol not in self._ccxt.margin_modes:
            try:
                await self.isolated_leverage(terms.market)
            except ReadFailed as failure:
                detail = f"It was not sent, since the margin mode could not be read. {failure}"
                return Reject(client_id=intent.client_id, reason=Reason.VENUE_UNREACHABLE, detail=detail)
        return await super().place(intent, terms)

    def _order_params(self, intent: Intent, market: Market) -> dict[str, Any]:
        params = super()._order_params(intent, market)
        if self._needs_margin_mode(intent):
            params["marginMode"] = self._ccxt.margin_modes[market.symbol]
        return params


def fired(sent: Row, client_id: str) -> OrderReport:
    report = report_of(sent, client_id)
    return report.model_copy(update={"state": "triggered"}) if report.state == "open" else report
