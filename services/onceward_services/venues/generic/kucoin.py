"""KuCoin's USDT perpetuals, on a classic account. A stop is an ordinary order, and keeps its ids when it fires."""

from decimal import Decimal
from typing import Any, ClassVar

from onceward_schemas.event import Intent
from onceward_schemas.message import Millis
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Funding, Market, OrderReport
from onceward_services.venues.adapter import OrderRef, Permissions, every_page
from onceward_services.venues.generic.adapter import objecting
from onceward_services.venues.generic.listed import NamesMarginMode, fired
from onceward_services.venues.generic.rows import Row, choice, decimal, field, finished, report_of, understood
from onceward_services.venues.generic.search import open_rows
from onceward_services.venues.generic.spans import in_spans, spans_of

ORDERS_PAGE = 1_000
POSITIONS_PAGE = 200
FUNDING_PAGE = 100
ISOLATED_LEVERAGE = Decimal(1)
"""On isolated margin each order names its own leverage, and ccxt names this."""


class KucoinFutures(NamesMarginMode):
    options: ClassVar = {"uta": False}

    @staticmethod
    def _mend_order(row: Row) -> Row:
        """ccxt calls an order cancelled as soon as a part of it is, and closed when it ended with no fill."""
        status = row["info"].get("status")
        return row | {"status": finished(row) if status == "done" else status or row["status"]}

    async def _market_rows(self) -> list[Row]:
        contracts = await self._ccxt.call("futuresPublicGetContractsActive", {})
        replies = ({"data": [contract]} for contract in contracts["data"])
        return [row for reply in replies for row in await self._ccxt.replay("fetch_contract_markets", reply)]

    async def _open_rows(self, market: Market) -> list[Row]:
        params = {"pageSize": ORDERS_PAGE}  # ccxt leaves it at 50.
        rows = await open_rows(self._ccxt, market, conditional=False, params=params)
        return rows + await open_rows(self._ccxt, market, conditional=True, params=params)

    def _cancel_params(self, intent: Intent) -> dict[str, Any]:
        return {}

    async def _look_up_conditional(self, order: OrderRef) -> OrderReport | None:
        if (row := await self._find(order)) is None:
            return None
        return (fired if row["info"].get("stopTriggered") else report_of)(row, order.intent.client_id)

    async def permissions(self) -> Permissions:
        with understood():
            account = (await self._ccxt.call("utaPrivateGetAccountMode", {}))["data"]
            if field("account", account, "selfAccountMode") == "UNIFIED":
                return objecting("This is a unified account. On KuCoin onceward trades only classic accounts.")
        return await super().permissions()

    async def _is_hedged(self) -> bool:
        """ccxt's own call takes a reply that names no mode for one-way."""
        account = (await self._ccxt.call("futuresPrivateGetPositionGetPositionMode", {}))["data"]
        return bool(choice("account", account, "positionMode", {0: False, "0": False, 1: True, "1": True}))

    async def _read_isolated_leverage(self, market: Market) -> Decimal | None:
        setting = (await self._ccxt.call("futuresPrivateGetPositionGetMarginMode", {"symbol": market.id}))["data"]
        leverage: Decimal | None = choice(
            "account", setting, "marginMode", {"CROSS": None, "ISOLATED": ISOLATED_LEVERAGE}
        )
        return leverage

    async def funding(self, since: Millis) -> list[Funding]:
        """KuCoin tells it by symbol, so each is asked for that is held, or has been since then."""
        with understood():
            held = (await self._ccxt.call("futuresPrivateGetPositions", {}))["data"]
            for start, until in spans_of(since, self.caller.now(), days=7):
                held += await self._closed_positions(start, until)
            ids = sorted({field("position", row, "symbol") for row in held})
        symbols = filter(None, map(self._ccxt.symbol_of, ids))
        payments = [payment for symbol in symbols for payment in await self._funding_of(symbol, since)]
        return sorted(payments, key=lambda payment: payment.at)

    async def _closed_positions(self, start: Millis, until: Millis) -> list[Row]:
        async def page(cursor: str) -> tuple[list[Row], str]:
            number = int(cursor or 1)
            query = {"from": start, "to": until, "limit": POSITIONS_PAGE, "pageId": number}
            data = (await self._ccxt.call("futuresPrivateGetHistoryPositions", query))["data"]
            return data["items"], str(number + 1) if number < data["totalPage"] else ""

        return await every_page(page)

    async def _funding_of(self, symbol: str, since: Millis) -> list[Funding]:
        async def page(start: Millis, until: Millis | None) -> list[Funding]:
            query = {"endAt": until} if until else {}
            return [*map(_funding, await self._ccxt.read("fetchFundingHistory", symbol, start, FUNDING_PAGE, query))]

        return await in_spans(page, since, self.caller.now(), FUNDING_PAGE, days=30)


def _funding(row: Row) -> Funding:
    return Funding(
        id=str(field("funding", row["info"], "id")),  # ccxt makes a float of it, which loses digits.
        symbol=symbol_key(row["symbol"]),
        amount=decimal("funding", row, "amount"),
        asset=field("funding", row, "code"),
        at=field("funding", row, "timestamp"),
    )
