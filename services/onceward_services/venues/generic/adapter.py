"""An exchange's linear derivatives, through ccxt's unified calls. A subclass corrects what ccxt gets wrong there.

No deadline is enforced, and no code is taken for a definite refusal. So no order is ever called absent.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, ClassVar

import ccxt.async_support as ccxt

from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.message import Millis
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Market, OrderReport, Traits
from onceward_services.venues.adapter import (
    Adapter,
    Caller,
    Catalogue,
    OrderRef,
    Outcome,
    Permissions,
    PositionRow,
    Positions,
    Pushback,
    ReadFailed,
    positions_from,
)
from onceward_services.venues.generic.replies import explain, verdict
from onceward_services.venues.generic.rows import (
    CONDITIONAL_LEGS,
    BadField,
    Row,
    choice,
    fill_of,
    foreign_id,
    market_of,
    number,
    open_report_of,
    position_of,
    positive,
    report_of,
    side_of,
    tag,
    understood,
)
from onceward_services.venues.generic.search import Search, open_rows, row_by_id
from onceward_services.venues.generic.spans import in_spans
from onceward_services.venues.generic.unified import Unified, UnsupportedCall
from onceward_services.venues.generic.wire import UnifiedWire
from onceward_services.venues.transport.session import UNREADABLE
from onceward_services.venues.transport.wire import Reply

TRIGGERS = {Leg.STOP: "stopLossPrice", Leg.TARGET: "takeProfitPrice"}
HEDGE_MODE = "The account is in hedge mode. On this venue it must be in one-way mode."


def objecting(reason: str) -> Permissions:
    """For an account that must take no entries, whatever its key may do."""
    return Permissions(trades=False, withdraws=None, unfit=reason)


class Generic(Adapter):
    wire = UnifiedWire
    traits = Traits(enforces_deadline=False, infers=True)
    key_limits: ClassVar = ()
    positions_weight = 5  # A guess, which only spaces out sweeps. Each request is charged what ccxt says it costs.
    look_up_weight = 5  # The same guess.

    options: ClassVar[Mapping[str, Any]] = {}
    """For ccxt."""
    no_such_order: ClassVar[Collection[str]] = ()
    """The codes for that which ccxt does not know."""
    has_demo_keys: ClassVar[bool] = False
    """Its test network is on the live host."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(caller)
        self._ccxt = Unified(caller, self.options, self.no_such_order, self._mend_order)

    @classmethod
    def pushback(cls, reply: Reply, now: Millis) -> Pushback | None:
        error = verdict(cls.exchange_id, reply)
        if reply.status not in (418, 429) and not isinstance(error, ccxt.RateLimitExceeded | ccxt.DDoSProtection):
            return None
        return Pushback(whole_address=True, until=reply.retry_at(now), cause=cls.explain(reply))

    @classmethod
    def blames_clock(cls, reply: Reply) -> bool:
        return isinstance(verdict(cls.exchange_id, reply), ccxt.InvalidNonce)

    @classmethod
    def blames_key(cls, reply: Reply) -> bool:
        return isinstance(verdict(cls.exchange_id, reply), ccxt.AuthenticationError)

    @classmethod
    def explain(cls, reply: Reply) -> str:
        return explain(cls.exchange_id, reply)

    @staticmethod
    def _mend_order(row: Row) -> Row:
        """Corrects ccxt's reading of an order, which may be anyone's. It must not raise."""
        return row

    async def server_time(self) -> Millis:
        with understood():
            return int(await self._ccxt.read("fetchTime")) if self._ccxt.has("fetchTime") else self.caller.now()

    async def catalogue(self) -> Catalogue:
        markets, rows, flaw = [], [], ""
        with understood():
            for row in await self._market_rows():
                try:
                    if self._is_traded(row):
                        rows.append(row)  # Even if its terms cannot be read, ccxt needs it to follow a lot there.
                        markets.append(market_of(row))
                except UNREADABLE as error:
                    flaw = f" {error}" if isinstance(error, BadField) else flaw
            if not markets:
                raise ReadFailed(f"The venue listed no linear market.{flaw}")
            self._ccxt.share_markets(rows)
        unreadable = frozenset(row["id"] for row in rows) - {market.id for market in markets}
        return Catalogue(markets, self.address_limits, (), unreadable)

    async def _market_rows(self) -> list[Row]:
        return list(await self._ccxt.read("fetchMarkets"))

    @staticmethod
    def _is_traded(market: Row) -> bool:
        return bool(market["linear"] and not market["option"])

    async def price(self, market: Market) -> Decimal:
        with understood():
            method = "fetchMarkPrice" if self._ccxt.has("fetchMarkPrice") else "fetchTicker"
            ticker = await self._ccxt.read(method, market.symbol)
            return positive("ticker", ticker, "markPrice" if ticker.get("markPrice") else "last")

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        limit = None if intent.price is None or intent.leg in TRIGGERS else float(intent.price)
        order = (terms.market.symbol, "limit" if limit else "market", side_of(intent), float(intent.quantity), limit)
        arguments = (*order, self._order_params(intent, terms.market))

        def acknowledge(row: Row) -> Ack:
            if row.get("status") == "rejected":
                raise ValueError("not an order")
            return Ack(report=report_of(row, intent.client_id))

        return await self._ccxt.write("createOrder", arguments, intent.client_id, intent.deadline, acknowledge)

    def _order_params(self, intent: Intent, market: Market) -> dict[str, Any]:
        params: dict[str, Any] = {"clientOrderId": tag(intent.client_id)}
        if intent.leg is not Leg.ENTRY:
            params["reduceOnly"] = True
        if intent.leg in TRIGGERS:
            assert intent.price is not None
            params[TRIGGERS[intent.leg]] = float(intent.price)
        return params

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        intent, venue_id = order.intent, order.venue_id
        if venue_id is None:
            return None  # The look-up that follows finds its id, and the next cancel has it.
        gone = Ack(report=OrderReport(client_id=intent.client_id, venue_id=venue_id, state="ended"))

        def acknowledge(row: Row) -> Ack:
            if not self._confirms_cancel(row):
                raise ValueError("not cancelled")
            return gone

        arguments = (venue_id, order.terms.market.symbol, self._cancel_params(intent))
        outcome = await self._ccxt.write("cancelOrder", arguments, intent.client_id, deadline, acknowledge)
        if outcome is not gone or intent.leg not in CONDITIONAL_LEGS:
            return None
        # Some exchanges forget a cancelled stop. One that still shows has not been cancelled, whatever the reply was.
        return await self._look_up_named(order) or gone.report

    def _cancel_params(self, intent: Intent) -> dict[str, Any]:
        return {**self._ccxt.trigger("fetchOpenOrders", intent.leg in CONDITIONAL_LEGS)}

    @staticmethod
    def _confirms_cancel(row: Row) -> bool:
        return True

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        with understood():
            return await Search(self, self._ccxt, order).run()

    async def _look_up_named(self, order: OrderRef) -> OrderReport | None:
        """For an order whose venue id is known, with nothing inferred."""
        with understood():
            return await Search(self, self._ccxt, order).run(infer=False)

    async def open_orders(self, market: Market) -> list[OrderReport]:
        with understood():
            return list(filter(None, map(open_report_of, await self._open_rows(market))))

    async def _open_rows(self, market: Market) -> list[Row]:
        rows = await open_rows(self._ccxt, market, conditional=False)
        if self._ccxt.feature("fetchOpenOrders", "trigger"):
            rows += await open_rows(self._ccxt, market, conditional=True)
        return rows

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        most, days = self._ccxt.feature("fetchMyTrades", "limit"), self._ccxt.feature("fetchMyTrades", "untilDays")

        async def page(start: Millis, until: Millis | None) -> list[Fill]:
            params = {"until": until} if until else {}
            return self._fills_of(await self._ccxt.read("fetchMyTrades", market.symbol, start, most, params))

        return await in_spans(page, since, self.caller.now(), most, days or 7)

    def _fills_of(self, rows: list[Row]) -> list[Fill]:
        return [*map(fill_of, rows)]

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        with understood():
            row = await row_by_id(self._ccxt, market, venue_id, None)
            return (foreign_id(row) or None) if row else None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        """A row that cannot be read fails the list only if it is for one of `markets`."""
        wanted = {market.symbol for market in markets}
        held: dict[tuple[str, bool], PositionRow] = {}
        unreadable: list[PositionRow] = []
        with understood():
            for row in await self._position_rows(markets):
                try:
                    if self._ccxt.lists(row["symbol"]) and (position := position_of(row)).size:
                        held[position.key, position.size > 0] = position
                except UNREADABLE:
                    if row["symbol"] in wanted:
                        raise
                    unreadable += [PositionRow.unreadable(symbol_key(row["symbol"]))] if row["symbol"] else []
        return positions_from([*held.values(), *unreadable])

    async def _position_rows(self, markets: Sequence[Market]) -> list[Row]:
        """Asked for all, an exchange may answer for those margined in USDT only."""
        rows: list[Row] = []
        for symbols in (None, *([market.symbol] for market in markets if market.settle != "USDT")):
            rows += await self._ccxt.read("fetchPositions", symbols)
        if rows and not any(row["symbol"] for row in rows):
            raise BadField("position", "symbol", None)
        return rows

    async def equity(self, market: Market | None) -> Decimal:
        with understood():
            totals = (await self._ccxt.read("fetchBalance"))["total"]
            return number(totals.get(market.settle if market else "USDT")) or Decimal(0)

    async def hedged(self) -> bool:
        """In hedge mode ccxt drops reduce-only on some exchanges, and does not say which side a fill was on."""
        with understood():
            if await self._is_hedged():
                raise ReadFailed(HEDGE_MODE)
        return False

    async def _is_hedged(self) -> bool:
        with suppress(UnsupportedCall):
            mode = await self._ccxt.read("fetchPositionMode")
            return bool(choice("account", mode, "hedged", {True: True, False: False}))
        return False
