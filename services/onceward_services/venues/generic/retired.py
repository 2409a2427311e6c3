"""Exchanges that take no entries. The lots that their accounts still hold keep their stops, and can be closed."""

from collections import Counter
from typing import ClassVar

from onceward_schemas.venue import Fill, OrderReport
from onceward_services.venues.adapter import OrderRef, Permissions
from onceward_services.venues.generic.adapter import Generic, objecting
from onceward_services.venues.generic.rows import Row, fill_of, tag, understood
from onceward_services.venues.generic.search import sent_since, totals


class Retired(Generic):
    shortcoming: ClassVar[str] = "it has not been shown to keep onceward's guarantees"

    async def permissions(self) -> Permissions:
        return objecting(
            f"onceward takes no entries on {self.exchange_id}: {self.shortcoming}. "
            "Open lots keep their stops, and can be closed."
        )


class Bingx(Retired):
    shortcoming = "its stops take no client id, so one whose reply is lost cannot be told from somebody else's"

    def _fills_of(self, rows: list[Row]) -> list[Fill]:
        """A fill has no id in the list that ccxt reads. Its terms stand in, and a count tells equal ones apart."""
        seen: Counter[str] = Counter()
        fills = []
        for row in rows:
            terms = " ".join(str(row[name]) for name in ("order", "timestamp", "amount", "price"))
            seen[terms] += 1
            fills.append(fill_of(row | {"id": row["id"] or f"{terms} {seen[terms]}"}))
        return fills


class KrakenFutures(Retired):
    shortcoming = (
        "it shows a finished order for only 5 s, and ccxt reads only the account's latest fills, "
        "so an order whose reply is lost may never be found"
    )

    def _fills_of(self, rows: list[Row]) -> list[Fill]:
        """Kraken names no fee here. ccxt's is an estimate, from a list price."""
        return [fill_of(row | {"fee": None, "fees": []}) for row in rows]

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        return await super().look_up(order) or await self._by_fills(order)

    async def _by_fills(self, order: OrderRef) -> OrderReport | None:
        """An order that is no longer shown is over, and its fills say how it ended."""
        intent, since = order.intent, sent_since(order, self.caller.window_ms)
        with understood():
            rows = await self._ccxt.read("fetchMyTrades", order.terms.market.symbol, since)
            ours = (
                r for r in rows if r["order"] == order.venue_id or r["info"].get("cliOrdId") == tag(intent.client_id)
            )
            if not (fills := self._fills_of(list(ours))):
                return None
        filled, price = totals(fills)
        return OrderReport(
            client_id=intent.client_id,
            venue_id=fills[0].venue_id,
            state="filled" if filled >= intent.quantity else "ended",
            filled=filled,
            average_price=price,
            at=fills[-1].at,
        )
