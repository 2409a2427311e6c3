"""Keeps what an entry needs read before its signal comes, on `exclusive` accounts that have traded the symbol.

All of it is optional. It gets only what the rate budget can spare, and an entry that finds nothing here asks the venue.
Ages are on the monotonic clock, and count from the request.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from onceward_infra.tasks import Tasks
from onceward_infra.tracing import span
from onceward_schemas.message import DAY_MS
from onceward_schemas.venue import Market
from onceward_services.book.model.markets import DOLLARS
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import Book
from onceward_services.runtime.admission import AdmissionQueue
from onceward_services.venues.adapter import ReadFailed, Unlisted
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.session import VenueSession

logger = logging.getLogger(__name__)

KEEP_MS = 7 * DAY_MS
"""After the last entry that needed it."""
MOST_SYMBOLS = 16
READ_WITHIN_S = 1.0
AGAIN_MS = 2_000

PRICE_EVERY_MS, PRICE_GOOD_MS = 950, 1_500
CALM = Decimal("0.0005")
"""A price that has moved by more than this part between two reads is not relied on."""
FLAT_EQUITY_GOOD_MS, EXPOSED_EQUITY_GOOD_MS = 30_000, 10_000
"""With no lot, only a transfer changes it."""
EQUITY_LEAD_MS = 2_000
"""How long before it goes stale it is read again."""
AFTER_A_TRADE_MS = 1_000
"""The stop goes first, and a balance can lag behind a fill."""

PRICES_SHARE, ACCOUNTS_SHARE = 0.1, 0.05
"""The parts of an address's limit for prices, and for equity and leverage."""
ACCOUNTS_APART_MS = 50
"""However large the budget, since each read costs as much processor time as an order."""
BURST_MS = 1_000
REST_MS = 10_000
"""Between looks at an account that needs only its leverage read, which is due well before it goes stale."""


class _Price(NamedTuple):
    value: Decimal
    asked_at: int
    is_calm: bool


class _Equity(NamedTuple):
    value: Decimal
    asked_at: int
    basis: int
    """The book's version when it was asked for."""


class VenueReadAhead:
    """What the accounts of one endpoint share: the prices, and the pace of their own reads."""

    def __init__(self, endpoint: Endpoint, tasks: Tasks, orders: AdmissionQueue) -> None:
        self._endpoint, self._tasks, self._orders = endpoint, tasks, orders
        self._tried_at: dict[str, float] = {}  # By symbol, the one that was traded last at the end.
        self._prices: dict[str, _Price] = {}
        self._next_account_at = 0.0

    def price(self, symbol: str) -> Decimal | None:
        price = self._prices.get(symbol)
        is_good = price and price.is_calm and self._endpoint.clock.ticks() <= price.asked_at + PRICE_GOOD_MS
        return price.value if price and is_good else None

    def want_price(self, symbol: str) -> None:
        self._tried_at[symbol] = self._tried_at.pop(symbol, -math.inf)
        apart_ms = self._endpoint.polls.ms_to_afford(self._endpoint.kind.look_up_weight, PRICES_SHARE)
        most = max(1, min(MOST_SYMBOLS, int(PRICE_EVERY_MS / max(1, apart_ms))))
        while len(self._tried_at) > most:
            oldest = next(iter(self._tried_at))
            del self._tried_at[oldest]
            self._prices.pop(oldest, None)

    def is_price_due(self, symbol: str, now: int) -> bool:
        return now >= self._tried_at.get(symbol, math.inf) + PRICE_EVERY_MS

    def refresh_price(self, session: VenueSession, market: Market) -> None:
        if self.is_price_due(market.key, now := self._endpoint.clock.ticks()):
            self._tried_at[market.key] = now
            self.start(session, "price", partial(self._read_price, session, market))

    async def _read_price(self, session: VenueSession, market: Market) -> None:
        """Not through the endpoint's shared read, where a watched target would wait behind it for the budget."""
        asked_at = self._endpoint.clock.ticks()
        price = await session.at(Priority.BOOKKEEPING).price(market)
        last = self._prices.get(market.key)
        if market.key in self._tried_at and (last is None or last.asked_at < asked_at):
            self._prices[market.key] = _Price(price, asked_at, last is None or abs(price - last.value) <= price * CALM)

    def has_a_turn(self, now: int) -> bool:
        return now >= self._next_account_at and not self._orders.is_crowded

    def take_turn(self) -> bool:
        """Whether an account may make one read of its own now."""
        if not self.has_a_turn(now := self._endpoint.clock.ticks()):
            return False
        apart_ms = max(
            ACCOUNTS_APART_MS, self._endpoint.polls.ms_to_afford(self._endpoint.kind.positions_weight, ACCOUNTS_SHARE)
        )
        self._next_account_at = max(self._next_account_at, now - BURST_MS) + apart_ms
        return True

    def start(self, session: VenueSession, name: str, read: Callable[[], Awaitable[None]]) -> None:
        async def attempt() -> None:
            try:
                with span(f"read {name} ahead"):
                    async with asyncio.timeout(READ_WITHIN_S):
                        await read()
            except (ReadFailed, Unlisted, TimeoutError):
                pass
            except Exception:  # One account's odd reply is no reason to stop the rest.
                logger.exception("Cannot read", extra={"account": session.account.name})

        self._tasks.spawn(attempt())


class AccountReadAhead:
    def __init__(self, session: VenueSession, venue: VenueReadAhead, book: Callable[[], Book]) -> None:
        self._session, self._venue, self._book = session, venue, book
        self._ticks = session.endpoint.clock.ticks
        # Markets, each with when it was last needed. Equity is by its currencies, and the others by symbol.
        self._traded: dict[str, tuple[Market, int]] = {}
        self._priced: dict[str, tuple[Market, int]] = {}
        self._sized_by_equity: dict[str, tuple[Market, int]] = {}
        self._equity: dict[str, _Equity] = {}
        self._tried_at: dict[tuple[str, str], int] = {}
        self._rests_until = 0

    def price(self, symbol: str) -> Decimal | None:
        return self._venue.price(symbol)

    def equity(self, market: Market) -> Decimal | None:
        return self._equity_good_in(market, 0)

    def _equity_good_in(self, market: Market, lead_ms: int) -> Decimal | None:
        book = self._book()
        if (equity := self._equity.get(_currencies(market))) is None:
            return None
        if equity.basis < max([book.resync_from, *(symbol.changed for symbol in book.symbols.values())]):
            return None
        good_ms = EXPOSED_EQUITY_GOOD_MS if book.lots() else FLAT_EQUITY_GOOD_MS
        return equity.value if self._ticks() + lead_ms <= equity.asked_at + good_ms else None

    def forget(self) -> None:
        """A read that is under way fills the old dictionary."""
        self._equity = {}

    def entered(self, market: Market, *, by_equity: bool) -> None:
        """The account's next entry is taken to be like this one."""
        markets = self._session.endpoint.markets
        dollar_rate = markets.dollar_rate(market.quote) if markets and market.quote not in DOLLARS else None
        for each in (dollar_rate[0], market) if dollar_rate else (market,):
            self._note(self._priced, each.key, each)
            self._venue.want_price(each.key)
        self._note(self._traded, market.key, market)
        self._rests_until = 0
        if by_equity:
            self._note(self._sized_by_equity, _currencies(market), market)

    def _note(self, needs: dict[str, tuple[Market, int]], key: str, market: Market) -> None:
        needs.pop(key, None)
        needs[key] = market, self._ticks()
        if len(needs) > MOST_SYMBOLS:
            del needs[next(iter(needs))]

    @property
    def may_have_work(self) -> bool:
        """A quick test, since every account is asked twice a second."""
        if not self._traded:
            return False
        now = self._ticks()
        if now >= self._rests_until and self._venue.has_a_turn(now):
            return True
        return any(self._venue.is_price_due(symbol, now) for symbol in self._priced)

    def refresh(
        self, is_leverage_due: Callable[[str], bool], read_leverage: Callable[[Market], Awaitable[None]]
    ) -> None:
        """Starts the reads that are due."""
        session, book = self._session, self._book()
        if session.now() < session.banned_until or not session.affords(Priority.BOOKKEEPING):
            return
        for market in self._recent(self._priced):
            self._venue.refresh_price(session, market)
        for market in self._recent(self._sized_by_equity):
            if self._is_equity_due(book, market):
                self._try("equity", _currencies(market), partial(self._read_equity, market))
        due = [market for market in self._recent(self._traded) if is_leverage_due(market.key)]
        for market in due:
            self._try("leverage", market.key, partial(read_leverage, market))
        self._rests_until = 0 if due or self._sized_by_equity else self._ticks() + REST_MS

    def _try(self, name: str, subject: str, read: Callable[[], Awaitable[None]]) -> None:
        now = self._ticks()
        if now >= self._tried_at.get((name, subject), -math.inf) + AGAIN_MS and self._venue.take_turn():
            self._tried_at[name, subject] = now
            self._venue.start(self._session, name, read)

    def _recent(self, needs: dict[str, tuple[Market, int]]) -> list[Market]:
        markets, since = self._session.endpoint.markets, self._ticks() - KEEP_MS
        listed = (markets.latest(market) for market, needed_at in needs.values() if markets and needed_at > since)
        return [market for market in listed if market and market.active]

    def _is_equity_due(self, book: Book, market: Market) -> bool:
        traded_at = max((symbol.changed_at for symbol in book.symbols.values()), default=0)
        is_ageing = self._equity_good_in(market, EQUITY_LEAD_MS) is None
        return is_ageing and self._session.now() >= traded_at + AFTER_A_TRADE_MS

    async def _read_equity(self, market: Market) -> None:
        readings, asked_at, basis = self._equity, self._ticks(), self._book().version
        equity = await self._session.at(Priority.BOOKKEEPING).equity(market)
        readings[_currencies(market)] = _Equity(equity, asked_at, basis)


def _currencies(market: Market) -> str:
    return f"{market.quote} {market.settle}"
