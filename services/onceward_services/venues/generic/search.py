"""Finds an order of ours among ccxt's unified orders: by client id, by venue id, or as the only one that fits."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Intent, Leg
from onceward_schemas.message import Millis
from onceward_schemas.venue import Fill, Market, OrderReport
from onceward_services.venues.adapter import Adapter, OrderRef, ReadFailed, ReportState, buys
from onceward_services.venues.generic.unified import Unified, UnsupportedCall

Row = dict[str, Any]

STATES: dict[str | None, ReportState] = {
    None: "open",  # Many replies to an order hold only its id.
    "open": "open",
    "canceling": "open",
    "closed": "filled",
    "canceled": "ended",
    "expired": "ended",
    "rejected": "ended",
}
CONDITIONAL_LEGS = (Leg.STOP, Leg.TARGET)
HISTORIES = ("fetchCanceledAndClosedOrders", "fetchOrders", "fetchClosedOrders")
EARLY_MS = 1_000
LATE_MS = 60_000
"""An order made this long after our deadline is not taken for ours."""
MOST_CANDIDATES = 10

_TAG = re.compile(r"ow[0-9a-f]{21}[0-9a-fs]")


def tag(client_id: str) -> str:
    """Our id as it is sent. Some exchanges take only 28 characters, and some put a prefix of their own before it."""
    return client_id[:2] + client_id[-22:]


def foreign_id(row: Row) -> str:
    """The order's client id, unless it has none or it is one of our tags."""
    client_id = row.get("clientOrderId") or ""
    return "" if _TAG.search(client_id) else client_id


def side_of(intent: Intent) -> str:
    return "buy" if buys(intent) else "sell"


def number(value: float | None) -> Decimal | None:
    """ccxt gives floats. The shortest text of one is the number that the venue wrote."""
    return Decimal(str(value)) if value else None


def report_of(row: Row, client_id: str) -> OrderReport:
    if not row["id"]:
        raise ValueError("no id")
    state, filled = STATES[row.get("status")], number(row.get("filled"))
    return OrderReport(
        client_id=client_id,
        venue_id=row["id"],
        # "closed" alone does not say that anything traded.
        state="open" if state == "filled" and not filled else state,
        quantity=number(row.get("amount")),
        trigger_price=_trigger_of(row),
        filled=filled or 0,
        average_price=number(row.get("average")),
        at=row.get("lastTradeTimestamp") or row.get("lastUpdateTimestamp") or row.get("timestamp"),
    )


def _trigger_of(row: Row) -> Decimal | None:
    return number(row.get("triggerPrice") or row.get("stopLossPrice") or row.get("takeProfitPrice"))


async def open_rows(ccxt: Unified, market: Market, *, conditional: bool) -> list[Row]:
    most = ccxt.feature("fetchOpenOrders", "limit")
    rows: list[Row] = await ccxt.read(
        "fetchOpenOrders", market.symbol, None, most, ccxt.trigger("fetchOpenOrders", conditional)
    )
    if most and len(rows) >= most:
        raise ReadFailed(f"{market.symbol} has more open orders than the {most} that the venue lists at once.")
    return rows


async def row_by_id(ccxt: Unified, market: Market, venue_id: str, since: Millis | None) -> Row | None:
    """An order that is not conditional."""
    with suppress(UnsupportedCall):
        return _if_named(await ccxt.read("fetchOrder", venue_id, market.symbol), venue_id)
    return await _listed(ccxt, market, since, lambda row: row["id"] == venue_id, conditional=False)


def _if_named(row: Row | None, venue_id: str) -> Row | None:
    if row and row["id"] != venue_id:
        raise ValueError("another order")
    return row


async def _listed(
    ccxt: Unified, market: Market, since: Millis | None, is_it: Callable[[Row], bool], *, conditional: bool
) -> Row | None:
    """A conditional order that has left the open ones is known by its fills, not by any history."""
    found = next(filter(is_it, await open_rows(ccxt, market, conditional=conditional)), None)
    history = next(filter(ccxt.has, HISTORIES), None)
    if found or conditional or not history:
        return found
    return next(filter(is_it, await ccxt.read(history, market.symbol, since)), None)


class Search:
    def __init__(self, venue: Adapter, ccxt: Unified, order: OrderRef) -> None:
        self._venue, self._ccxt, self._order = venue, ccxt, order
        self._intent, self._market = order.intent, order.terms.market
        self._conditional = order.intent.leg in CONDITIONAL_LEGS
        # A first stop that a former owner sent can have left at any time since its entry.
        sent = order.entry if order.intent.client_id == order.terms.first_stop_id else order.intent
        self._since = sent.deadline - venue.caller.window_ms - EARLY_MS

    async def run(self, *, infer: bool = True) -> OrderReport | None:
        if (row := await self._by_name()) is None:
            return await self._by_looks() if infer else None
        report = await self._report(row)
        if self._conditional and row.get("status") == "closed" and not report.filled:
            return await self._what_it_sent(fired=True) or report.model_copy(update={"state": "triggered"})
        return report

    def _is_named(self, row: Row) -> bool:
        return row["id"] == self._order.venue_id or tag(self._intent.client_id) in (row.get("clientOrderId") or "")

    async def _by_name(self) -> Row | None:
        ccxt, symbol, venue_id = self._ccxt, self._market.symbol, self._order.venue_id
        params = ccxt.trigger("fetchOrder", self._conditional)
        # Where stops are listed apart and cannot be asked for apart, "no such order" would say nothing about one.
        if params or not ccxt.trigger("fetchOpenOrders", self._conditional):
            with suppress(UnsupportedCall):
                if venue_id:
                    return _if_named(await ccxt.read("fetchOrder", venue_id, symbol, params), venue_id)
                row: Row | None = await ccxt.read(
                    "fetchOrderWithClientOrderId", tag(self._intent.client_id), symbol, params
                )
                if row and not self._is_named(row):
                    raise ValueError("another order")
                return row
        return await _listed(ccxt, self._market, self._since, self._is_named, conditional=self._conditional)

    async def _by_looks(self) -> OrderReport | None:
        if self._conditional and self._order.venue_id:
            return await self._what_it_sent(fired=False)
        if self._order.venue_id:
            return None
        rows = [] if self._conditional else await self._traded()
        if rows is not None and self._intent.price is not None:
            rows += await open_rows(self._ccxt, self._market, conditional=self._conditional)
        report = await self._only(rows or [], lambda row: not row.get("clientOrderId") and self._has_our_terms(row))
        if report and report.inferred and report.filled and self._intent.leg is Leg.ENTRY:
            held = (await self._venue.positions([self._market])).held.get(self._market.key)
            return report if held and held.of(self._intent.side) >= report.filled else None
        return report

    async def _what_it_sent(self, *, fired: bool) -> OrderReport | None:
        """The order that a stop or a target sends has an id of its own, and may have a client id of the venue's."""

        def fits(row: Row) -> bool:
            return not row.get("clientOrderId") or (fired and bool(foreign_id(row)))

        report = await self._only(await self._traded() or [], fits)
        if report and report.state == "open":
            return report.model_copy(update={"state": "triggered"})
        return report

    async def _traded(self) -> list[Row] | None:
        """The orders on our side with a recent fill. None if there are some that cannot be told apart."""
        fills = await self._venue.fills(self._market, self._since)
        ids = sorted(
            {fill.venue_id for fill in fills if (fill.quantity > 0) == buys(self._intent)} - self._order.others
        )
        if len(ids) > MOST_CANDIDATES:
            return None
        rows = [await row_by_id(self._ccxt, self._market, venue_id, self._since) for venue_id in ids]
        return [row for row in rows if row] if all(rows) else None

    async def _only(self, rows: list[Row], fits: Callable[[Row], bool]) -> OrderReport | None:
        if named := next(filter(self._is_named, rows), None):
            return await self._report(named)
        candidates = {row["id"]: row for row in rows if self._could_be(row) and fits(row)}
        if len(candidates) != 1:
            return None
        return (await self._report(*candidates.values())).model_copy(update={"inferred": True})

    def _could_be(self, row: Row) -> bool:
        size = self._intent.quantity or self._order.entry.quantity
        return (
            row["id"] not in self._order.others
            and row.get("side") == side_of(self._intent)
            and number(row.get("amount")) == size
            and (row.get("timestamp") or 0) >= self._since
        )

    def _has_our_terms(self, row: Row) -> bool:
        price = _trigger_of(row) if self._conditional else number(row.get("price"))
        return self._intent.price in (None, price) and row["timestamp"] <= self._intent.deadline + LATE_MS

    async def _report(self, row: Row) -> OrderReport:
        """The fills stand in for a size or a price that the order does not give."""
        report = report_of(row, self._intent.client_id)
        if report.average_price or not (report.filled or row.get("status") == "closed"):
            return report
        fills: list[Fill] = await self._venue.fills(self._market, self._since)
        own = [fill for fill in fills if fill.venue_id == report.venue_id]
        filled = sum((abs(fill.quantity) for fill in own), Decimal(0))
        if not filled or filled < report.filled:
            return report
        price = sum(abs(fill.quantity) * fill.price for fill in own) / filled
        state = "filled" if filled == report.quantity else report.state
        return report.model_copy(update={"state": state, "filled": filled, "average_price": price})
