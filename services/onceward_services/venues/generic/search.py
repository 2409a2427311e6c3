"""Finds an order of ours among ccxt's unified orders: by client id, by venue id, or as the only one that fits."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from onceward_schemas.event import Leg
from onceward_schemas.message import Millis
from onceward_schemas.venue import Fill, Market, OrderReport
from onceward_services.venues.adapter import Adapter, OrderRef, ReadFailed, buys
from onceward_services.venues.generic.rows import (
    CONDITIONAL_LEGS,
    BadField,
    Row,
    bears,
    foreign_id,
    number,
    report_of,
    side_of,
    tag,
    trigger_of,
)
from onceward_services.venues.generic.unified import Unified, UnsupportedCall

HISTORIES = ("fetchCanceledAndClosedOrders", "fetchOrders", "fetchClosedOrders")
EARLY_MS = 1_000
LATE_MS = 60_000
"""An order made this long after our deadline is not taken for ours."""
MOST_CANDIDATES = 10


def sent_since(order: OrderRef, window_ms: int) -> Millis:
    """A first stop that a former owner sent can have left at any time since its entry."""
    sent = order.entry if order.intent.client_id == order.terms.first_stop_id else order.intent
    return sent.deadline - window_ms - EARLY_MS


def totals(fills: Sequence[Fill]) -> tuple[Decimal, Decimal]:
    """The size and the average price of an order's fills."""
    filled = sum((abs(fill.quantity) for fill in fills), Decimal(0))
    return filled, sum(abs(fill.quantity) * fill.price for fill in fills) / filled


async def open_rows(
    ccxt: Unified, market: Market, *, conditional: bool, params: Mapping[str, Any] | None = None
) -> list[Row]:
    most = ccxt.feature("fetchOpenOrders", "limit")
    params = {**ccxt.trigger("fetchOpenOrders", conditional), **(params or {})}
    rows = await ccxt.orders("fetchOpenOrders", market.symbol, None, most, params)
    if most and len(rows) >= most:
        raise ReadFailed(f"{market.symbol} has more open orders than the {most} that the venue lists at once.")
    return rows


async def row_by_id(ccxt: Unified, market: Market, venue_id: str, since: Millis | None) -> Row | None:
    """An order that is not conditional."""
    with suppress(UnsupportedCall):
        return await ccxt.order_by_id(venue_id, market.symbol)
    return await _listed(ccxt, market, since, lambda row: row["id"] == venue_id, conditional=False)


async def _listed(
    ccxt: Unified, market: Market, since: Millis | None, is_it: Callable[[Row], bool], *, conditional: bool
) -> Row | None:
    """A conditional order that has left the open ones is known by its fills, not by any history."""
    found = next(filter(is_it, await open_rows(ccxt, market, conditional=conditional)), None)
    history = next(filter(ccxt.has, HISTORIES), None)
    if found or conditional or not history:
        return found
    return next(filter(is_it, await ccxt.orders(history, market.symbol, since)), None)


class Search:
    def __init__(self, venue: Adapter, ccxt: Unified, order: OrderRef) -> None:
        self._venue, self._ccxt, self._order = venue, ccxt, order
        self._intent, self._market = order.intent, order.terms.market
        self._conditional = order.intent.leg in CONDITIONAL_LEGS
        self._since = sent_since(order, venue.caller.window_ms)

    async def run(self, *, infer: bool = True) -> OrderReport | None:
        if (row := await self._by_name()) is None:
            return await self._by_looks() if infer else None
        report = await self._report(row)
        if self._conditional and row.get("status") == "closed" and not report.filled:
            return await self._what_it_sent(fired=True) or report.model_copy(update={"state": "triggered"})
        return report

    def among(self, rows: list[Row]) -> Row | None:
        """The row that bears our id, or else the only one that bears none and has our terms."""
        return self._pick(rows, self._has_our_terms)

    def _is_named(self, row: Row) -> bool:
        return row["id"] == self._order.venue_id or bears(row, self._intent.client_id)

    async def _by_name(self) -> Row | None:
        ccxt, symbol, venue_id = self._ccxt, self._market.symbol, self._order.venue_id
        params = ccxt.trigger("fetchOrder", self._conditional)
        # Where stops are listed apart and cannot be asked for apart, "no such order" would say nothing about one.
        if params or not ccxt.trigger("fetchOpenOrders", self._conditional):
            with suppress(UnsupportedCall):
                if venue_id:
                    return await ccxt.order_by_id(venue_id, symbol, params)
                row = await ccxt.order("fetchOrderWithClientOrderId", tag(self._intent.client_id), symbol, params)
                if row and not self._is_named(row):
                    raise BadField("order", "clientOrderId", row.get("clientOrderId"))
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
        report = await self._only(rows or [], self._has_our_terms)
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
        if (row := self._pick(rows, fits)) is None:
            return None
        return (await self._report(row)).model_copy(update={"inferred": not self._is_named(row)})

    def _pick(self, rows: list[Row], fits: Callable[[Row], bool]) -> Row | None:
        if named := next(filter(self._is_named, rows), None):
            return named
        candidates = {row["id"]: row for row in rows if self._could_be(row) and fits(row)}
        return candidates.popitem()[1] if len(candidates) == 1 else None

    def _could_be(self, row: Row) -> bool:
        size = self._intent.quantity or self._order.entry.quantity
        return (
            row["id"] not in self._order.others
            and row.get("side") == side_of(self._intent)
            and number(row.get("amount")) == size
            and (row.get("timestamp") or 0) >= self._since
        )

    def _has_our_terms(self, row: Row) -> bool:
        if row.get("clientOrderId"):
            return False
        price = trigger_of(row) if self._conditional else number(row.get("price"))
        return self._intent.price in (None, price) and row["timestamp"] <= self._intent.deadline + LATE_MS

    async def _report(self, row: Row) -> OrderReport:
        """The fills stand in for a size or a price that the order does not give."""
        report = report_of(row, self._intent.client_id)
        if report.average_price or not (report.filled or row.get("status") == "closed"):
            return report
        fills: list[Fill] = await self._venue.fills(self._market, self._since)
        own = [fill for fill in fills if fill.venue_id == report.venue_id]
        if not own:
            return report
        filled, price = totals(own)
        if filled < report.filled:
            return report
        state = "filled" if filled == report.quantity else report.state
        return report.model_copy(update={"state": state, "filled": filled, "average_price": price})
