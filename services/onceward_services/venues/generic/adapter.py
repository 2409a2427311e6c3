"""Any other exchange in ccxt: its linear derivatives, through the unified calls.

Nothing is known here about its codes or its deadlines. So no refusal is definite, and no order is ever called absent.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import cache
from typing import Any, ClassVar

import ccxt.async_support as ccxt

from onceward_infra.errors import Refusal
from onceward_infra.settings import Account
from onceward_schemas.event import Ack, Intent, Leg, Terms
from onceward_schemas.message import DAY_MS, Millis
from onceward_schemas.symbols import symbol_key
from onceward_schemas.venue import Fill, Market, OrderReport, Traits
from onceward_services.venues.adapter import (
    Adapter,
    Caller,
    Catalogue,
    OrderRef,
    Outcome,
    PositionRow,
    Positions,
    Pushback,
    ReadFailed,
    positions_from,
)
from onceward_services.venues.generic.search import (
    CONDITIONAL_LEGS,
    Row,
    Search,
    foreign_id,
    number,
    open_rows,
    report_of,
    row_by_id,
    side_of,
    tag,
)
from onceward_services.venues.generic.unified import Unified, UnsupportedCall, verdict
from onceward_services.venues.generic.wire import UnifiedWire, feature, limit_of, template
from onceward_services.venues.transport.session import UNREADABLE
from onceward_services.venues.transport.wire import Reply

NEEDED = ("createOrder", "cancelOrder", "fetchOpenOrders", "fetchMyTrades", "fetchPositions", "fetchBalance")
CREDENTIALS = ("apiKey", "secret", "password")
TRIGGERS = {Leg.STOP: "stopLossPrice", Leg.TARGET: "takeProfitPrice"}
STEPS = ("amount", "price")
MOST_UNIFIED_PAGES = 50


def generic_adapter(account: Account, own: Iterable[str]) -> type[Adapter]:
    """`own` are the venues that have an adapter of their own."""
    where = f"accounts.{account.name}.venue is {account.venue!r}"
    if account.venue not in ccxt.exchanges:
        raise Refusal(f"{where}. It can be {', '.join(map(repr, own))}, or the id of another exchange in ccxt.")
    if shortcoming := next(_shortcomings(template(account.venue), account), None):
        raise Refusal(f"{where}, which {shortcoming}.")
    return _adapter(account.venue)


@cache
def _adapter(exchange_id: str) -> type[Adapter]:
    limits = (limit_of(template(exchange_id)),)
    return type(exchange_id, (Generic,), {"exchange_id": exchange_id, "address_limits": limits})


def _shortcomings(client: Any, account: Account) -> Iterator[str]:
    if not client.has.get("swap") or not feature(client, "createOrder"):
        yield "has no linear derivatives in ccxt, and spot needs an adapter of its own"
    triggers = (feature(client, "createOrder", trigger) for trigger in TRIGGERS.values())
    if not client.has.get("createReduceOnlyOrder") or not all(triggers):
        yield "cannot hold a reduce-only stop, as far as ccxt knows"
    yield from (f"lacks ccxt's {method}" for method in NEEDED if not client.has.get(method))
    required = (name for name, is_required in client.requiredCredentials.items() if is_required)
    yield from (f"signs with a {name}, not with an API key" for name in required if name not in CREDENTIALS)
    if client.precisionMode != ccxt.TICK_SIZE:
        yield "does not give its prices and sizes in steps"
    if client.requiredCredentials.get("password") and not (account.passphrase_env or account.passphrase_file):
        yield "needs passphrase_env or passphrase_file"
    if account.testnet and not client.urls.get("test"):
        yield "has no test network in ccxt"


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except UNREADABLE:
        raise ReadFailed("The venue's answer lacked something that it must have.") from None


class Generic(Adapter):
    wire = UnifiedWire
    traits = Traits(enforces_deadline=False, infers=True)
    key_limits: ClassVar = ()
    positions_weight = 5  # A guess, which only spaces out sweeps. Each request is charged what ccxt says it costs.
    look_up_weight = 5  # The same guess.

    def __init__(self, caller: Caller) -> None:
        super().__init__(caller)
        self._ccxt = Unified(caller)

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
        error = verdict(cls.exchange_id, reply)
        reading = f"which ccxt reads as {type(error).__name__}" if error else "with nothing usable"
        return f"The venue answered HTTP {reply.status}, {reading}."

    async def server_time(self) -> Millis:
        with _understood():
            return int(await self._ccxt.read("fetchTime")) if self._ccxt.has("fetchTime") else self.caller.now()

    async def catalogue(self) -> Catalogue:
        with _understood():
            rows = [row for row in await self._ccxt.read("fetchMarkets") if row["linear"] and not row["option"]]
            markets = [_market(row) for row in rows if all((row["contractSize"], *map(row["precision"].get, STEPS)))]
            if not markets:
                raise ReadFailed("The venue listed no linear market.")
            self._ccxt.share_markets(rows)
        return Catalogue(markets, self.address_limits, ())

    async def price(self, market: Market) -> Decimal:
        with _understood():
            method = "fetchMarkPrice" if self._ccxt.has("fetchMarkPrice") else "fetchTicker"
            ticker = await self._ccxt.read(method, market.symbol)
            return _positive(ticker.get("markPrice") or ticker["last"])

    async def place(self, intent: Intent, terms: Terms) -> Outcome:
        params: dict[str, Any] = {"clientOrderId": tag(intent.client_id)}
        price = None if intent.price is None else float(intent.price)
        if intent.leg is not Leg.ENTRY:
            params["reduceOnly"] = True
        if intent.leg in TRIGGERS:
            params[TRIGGERS[intent.leg]], price = price, None
        order = (terms.market.symbol, "limit" if price else "market", side_of(intent), float(intent.quantity), price)

        def acknowledge(row: Row) -> Ack:
            if row.get("status") == "rejected":
                raise ValueError("not an order")
            return Ack(report=report_of(row, intent.client_id))

        return await self._ccxt.write("createOrder", (*order, params), intent.client_id, intent.deadline, acknowledge)

    async def cancel(self, order: OrderRef, deadline: Millis) -> OrderReport | None:
        intent, venue_id = order.intent, order.venue_id
        if venue_id is None:
            return None  # The look-up that follows finds its id, and the next cancel has it.
        conditional = intent.leg in CONDITIONAL_LEGS
        arguments = (venue_id, order.terms.market.symbol, self._ccxt.trigger("fetchOpenOrders", conditional))
        gone = Ack(report=OrderReport(client_id=intent.client_id, venue_id=venue_id, state="ended"))
        outcome = await self._ccxt.write("cancelOrder", arguments, intent.client_id, deadline, lambda _: gone)
        if outcome is not gone or not conditional:
            return None
        # Most exchanges forget a cancelled stop. One that still shows has not been cancelled, whatever the reply was.
        with _understood():
            return await Search(self, self._ccxt, order).run(infer=False) or gone.report

    async def look_up(self, order: OrderRef) -> OrderReport | None:
        with _understood():
            return await Search(self, self._ccxt, order).run()

    async def open_orders(self, market: Market) -> list[OrderReport]:
        with _understood():
            rows = await open_rows(self._ccxt, market, conditional=False)
            if self._ccxt.feature("fetchOpenOrders", "trigger"):
                rows += await open_rows(self._ccxt, market, conditional=True)
            return [report_of(row, foreign_id(row)) for row in rows]

    async def fills(self, market: Market, since: Millis) -> list[Fill]:
        """Exchanges page from either end, so a span of time whose page is full is asked for again in halves."""
        most, end = self._ccxt.feature("fetchMyTrades", "limit"), self.caller.now() + 60_000
        longest = (self._ccxt.feature("fetchMyTrades", "untilDays") or 7) * DAY_MS - 1
        spans = [(start, min(start + longest, end)) for start in range(since, end, longest)]
        fills: dict[str, Fill] = {}
        for _ in range(MOST_UNIFIED_PAGES):
            if not spans:
                return sorted(fills.values(), key=lambda fill: fill.at)
            start, until = spans.pop()
            with _understood():
                params = {} if (start, until) == (since, end) else {"until": until}
                rows = await self._ccxt.read("fetchMyTrades", market.symbol, start, most, params)
                fills |= {fill.id: fill for fill in map(_fill, rows)}
            if most and len(rows) >= most:
                spans += [(start, middle := (start + until) // 2), (middle, until)]
        raise ReadFailed(f"{market.symbol} has too many recent fills to read them all.")

    async def client_id_of(self, market: Market, venue_id: str) -> str | None:
        with _understood():
            row = await row_by_id(self._ccxt, market, venue_id, None)
            return (foreign_id(row) or None) if row else None

    async def positions(self, markets: Sequence[Market]) -> Positions:
        """Asked for all, an exchange may answer for those margined in USDT only."""
        held: dict[tuple[str, str], PositionRow] = {}
        with _understood():
            for symbols in (None, *([market.symbol] for market in markets if market.settle != "USDT")):
                for row in await self._ccxt.read("fetchPositions", symbols):
                    if self._ccxt.lists(row["symbol"]) and (size := abs(Decimal(str(row["contracts"])))):
                        key, sign = symbol_key(row["symbol"]), {"long": 1, "short": -1}[row["side"]]
                        held[key, row["side"]] = PositionRow(key, sign * size, number(row.get("liquidationPrice")))
            return positions_from(held.values())

    async def equity(self, market: Market | None) -> Decimal:
        with _understood():
            totals = (await self._ccxt.read("fetchBalance"))["total"]
            return number(totals.get(market.settle if market else "USDT")) or Decimal(0)

    async def hedged(self) -> bool:
        """In hedge mode ccxt drops reduce-only on some exchanges, and does not say which side a fill was on."""
        with _understood(), suppress(UnsupportedCall):
            if {True: True, False: False}[(await self._ccxt.read("fetchPositionMode"))["hedged"]]:
                raise ReadFailed("The account is in hedge mode. On this venue it must be in one-way mode.")
        return False


def _positive(value: float | None) -> Decimal:
    if (amount := number(value)) is None or not amount > 0:
        raise ValueError("not a positive number")
    return amount


def _market(row: Row) -> Market:
    limits = {name: row["limits"].get(name) or {} for name in ("amount", "market", "price", "cost")}
    largest = [most for name in ("amount", "market") if (most := number(limits[name].get("max")))]
    return Market(
        key=symbol_key(row["symbol"]),
        symbol=row["symbol"],
        id=row["id"],
        quote=row["quote"],
        settle=row["settle"],
        step=_positive(row["precision"]["amount"]),
        tick=_positive(row["precision"]["price"]),
        min_quantity=number(limits["amount"].get("min")) or 0,
        max_quantity=min(largest, default=None),
        min_notional=number(limits["cost"].get("min")) or 0,
        min_price=number(limits["price"].get("min")) or 0,
        max_price=number(limits["price"].get("max")),
        contract_size=_positive(row["contractSize"]),
        active=row["active"] is not False,
    )


def _fill(row: Row) -> Fill:
    fee = row.get("fee") or {}
    return Fill(
        id=row["id"],
        venue_id=row["order"],
        quantity=_positive(row["amount"]) * {"buy": 1, "sell": -1}[row["side"]],
        price=_positive(row["price"]),
        at=row["timestamp"],
        fee=None if fee.get("cost") is None else str(fee["cost"]),
        fee_asset=fee.get("currency"),
    )
