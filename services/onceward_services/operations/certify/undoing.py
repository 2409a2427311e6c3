"""Cancels a run's orders, and closes what they opened.

What to close is added up from the run's own orders, and never taken from a position: a position lags, may hold the
owner's coins, and says nothing of an order that is still on its way. Nor does anything here count on reduce-only.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal

from onceward_schemas.event import Ack, Leg, Reject
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_schemas.signal import Side
from onceward_schemas.units import Unit
from onceward_schemas.venue import OrderReport, Position
from onceward_services.book.model.priority import Priority
from onceward_services.operations.certify.sent import Sent
from onceward_services.operations.certify.sizing import is_sellable
from onceward_services.operations.certify.trader import FIRST_POLL_S, SLOWEST_POLL_S, Trader, words_on
from onceward_services.venues.adapter import ReadFailed, Unlisted

logger = logging.getLogger(__name__)

GRACE_S = 120
"""How long it goes on trying, beyond the waits for unknown orders and slow reads."""
LONGEST_BAN_MS = 15 * 60_000
"""A ban that ends within this is waited out."""
TELL_AFTER_MS = 5_000
NO_DEADLINE_FOR_STOPS = ("okx",)


async def undo(trader: Trader, tell: Callable[[str], None]) -> list[str]:
    """Returns what is left, or may be. That is nothing unless the venue has resisted for minutes."""
    trader.priority = Priority.CLOSE
    try:
        return await _Undoing(trader, tell).run()
    finally:
        trader.priority = Priority.ENTER


class _Undoing:
    def __init__(self, trader: Trader, tell: Callable[[str], None]) -> None:
        self.trader, self.tell = trader, tell
        self.listed: list[tuple[Sent, OrderReport]] | None = None
        self.position: Position | None = None
        """Each is None if it could not be read in this pass."""
        self.trouble = ""
        self.closes: list[Sent] = []
        self.has_written = False
        self.asked_at: Millis = 0

    async def run(self) -> list[str]:
        trader, ticks = self.trader, self.trader.session.endpoint.clock.ticks
        if writing := [order.writing for order in trader.sent if order.writing]:
            await asyncio.wait(writing)
        began, wait_s, has_told = ticks(), FIRST_POLL_S, False
        end = began + ms(GRACE_S + trader.policy.send_window_s) + 2 * trader.lag_ms
        while True:
            await self._pass()
            if not (left := self._left()) or ticks() >= end:
                break
            if (banned_ms := trader.session.banned_until - trader.now()) > 0:
                if ticks() + banned_ms > began + LONGEST_BAN_MS:
                    self.trouble = f"The venue has told us to stop sending, for {banned_ms // 60_000} more minutes."
                    break
                self.tell(f"The venue has told us to stop sending. Undoing goes on in {banned_ms / 1000:.0f} s.")
                await asyncio.sleep(banned_ms / 1000)
                end += banned_ms
            if not has_told and ticks() > began + TELL_AFTER_MS:
                has_told = True
                self.tell(f"Still undoing. {left[0]}")
            await asyncio.sleep(wait_s)
            wait_s = min(1.5 * wait_s, SLOWEST_POLL_S)
        if left and self.trouble:
            left.append(self.trouble)
        return left + self._doubts()

    async def _pass(self) -> None:
        """No step depends on another's success: a list that cannot be read must not keep a position open."""
        self.listed, self.position, self.has_written = None, None, False
        self.asked_at = self.trader.now()
        await self._attempt(self._list())
        for order in self._unfinished():
            await self._attempt(self._refresh(order))
        if not self.trader.traits.spot:
            await self._attempt(self._close())
        for order, venue_id in self._to_cancel():
            self.has_written = True
            await self._attempt(self.trader.cancel(order, venue_id))
        if self.trader.traits.spot:
            await self._attempt(self._close())
        if not self.has_written:  # Or it would be out of date at once.
            await self._attempt(self._read_position())

    async def _attempt(self, step: Awaitable[None]) -> None:
        try:
            await step
        except (ReadFailed, Unlisted) as failure:
            self.trouble = str(failure) or "The venue does not list the symbol."
        except Exception as error:
            logger.exception("A step of undoing failed")
            self.trouble = f"An internal error: {type(error).__name__}."

    async def _list(self) -> None:
        self.listed = await self.trader.open_orders()

    async def _read_position(self) -> None:
        self.position = position = await self.trader.position()
        if self.closes and _found_nothing(self.closes[-1]) and position == Position():
            self.trader.written_off += self.trader.held  # Closed by hand, or liquidated.

    def _unfinished(self) -> list[Sent]:
        return [order for order in self.trader.sent if not order.is_over]

    async def _refresh(self, order: Sent) -> None:
        trader, filled = self.trader, order.filled
        is_shown = not order.is_unanswered_retry and await trader.refresh(order)
        if self.listed is None or any(each is order for each, _ in self.listed):
            return
        quiet_since = max(order.at + ms(trader.policy.send_window_s), order.listed_at or 0)
        if order.is_over or self.asked_at < quiet_since + trader.lag_ms:
            return
        if is_shown:
            # Only its fills show it: a market order that was capped, or filled in part.
            order.is_absent = not order.rests and 0 < filled == order.filled
        elif not self._could_sell_the_owners(order):
            # An order that the venue took, and no read has shown yet, proves only that reads lag further than we knew.
            order.is_absent = not isinstance(order.outcome, Ack) or order.listed_at is not None

    def _could_sell_the_owners(self, order: Sent) -> bool:
        """With no deadline a lost sale may still arrive, and on spot a second one would find the owner's coins."""
        return order.intent.leg is Leg.CLOSE and not self.trader.trusts_deadline and self.trader.owners.long > 0

    def _to_cancel(self) -> list[tuple[Sent, str | None]]:
        """Whether or not a read shows them. A stop stays while it protects something, unless it locks coins."""
        trader = self.trader
        listed = [(order, report.venue_id) for order, report in self.listed or ()]
        unlisted = [order for order in self._unfinished() if order.rests and all(order is not o for o, _ in listed)]
        keeps_stops = not trader.traits.spot and trader.held > 0
        orders = [*listed, *((order, order.venue_id) for order in unlisted)]
        return [(order, venue_id) for order, venue_id in orders if not (keeps_stops and order.is_conditional)]

    async def _close(self) -> None:
        trader = self.trader
        # Whatever may still sell has to be over first, or the two together could sell more than is ours.
        selling = (
            o for o in self._unfinished() if o.intent.leg is Leg.CLOSE or (trader.traits.spot and o.is_conditional)
        )
        if not self._excess() or any(selling) or self._is_backing_off():
            return
        entry, quantity = self._next_lot()
        if trader.traits.spot and not await self._leaves_the_owners(quantity):
            self.trouble = "The balance has fallen since the run began, so a sale might take your own coins."
            return
        side = Side.LONG if trader.held > 0 else Side.SHORT
        self.closes.append(close := trader.exit(entry, Leg.CLOSE, quantity, side=side))
        await trader.send(close)
        self.trouble, self.has_written = words_on(close) or self.trouble, True

    async def _leaves_the_owners(self, quantity: Decimal) -> bool:
        """Someone may have sold the run's coins by hand. If the balance cannot be read, the run's own sum stands."""
        with suppress(ReadFailed):
            return (await self.trader.position()).long - quantity >= self.trader.owners.long
        return True

    def _is_backing_off(self) -> bool:
        failed = [close for close in self.closes if not close.filled]
        return bool(failed) and self.trader.now() < failed[-1].at + 500 * 2 ** len(failed)

    def _excess(self) -> Decimal:
        return self.trader.market.round_down(abs(self.trader.held - self.trader.dust))

    def _next_lot(self) -> tuple[Sent, Decimal]:
        """Where each lot is a trade of its own, the oldest goes first, which the FIFO rule allows."""
        sent = self.trader.sent
        entries = [order for order in sent if order.intent.leg is Leg.ENTRY and order.filled]
        if self.trader.traits.own_trade:
            gone = {close.entry.client_id for close in self.closes if _found_nothing(close)}
            for entry in entries:
                held = sum(order.bought for order in sent if order.entry.client_id == entry.id)
                if held > 0 and entry.id not in gone:
                    return entry, min(Decimal(held), self._excess())
        return (entries or sent)[-1], self._excess()

    def _left(self) -> list[str]:
        trader, symbol, unit = self.trader, self.trader.market.symbol, Unit.of(self.trader.market)
        standing = dict.fromkeys(order for order, _ in self.listed or ())
        left = [f"Still open: {order}." for order in standing]
        left += [f"Not known to have ended: {order}." for order in self._unfinished() if order not in standing]
        if excess := self._excess():
            side = "long" if trader.held > 0 else "short"
            left.insert(0, f"Still held: {side} {unit.size_on_symbol(excess)}, which the run opened.")
        if self.listed is None:
            left.append(f"The open orders on {symbol} could not be read.")
        if not left and self.asked_at < trader.sent[-1].at + trader.seen_lag_ms:
            left.append("The venue's reads have not caught up with the last order.")
        elif not left and self.position is None:
            left.append(f"The position in {symbol} could not be read.")
        elif not left and self.position and self._is_unexplained(self.position):
            left.append(
                f"The venue shows {unit.position(self.position)} in {symbol}. No order of the run's explains it."
            )
        return left

    def _is_unexplained(self, position: Position) -> bool:
        trader = self.trader
        if trader.traits.spot:
            return is_sellable(trader.market, position.long - trader.owners.long, trader.price)
        return position != Position()

    def _doubts(self) -> list[str]:
        unseen = (order for order in self.trader.sent if order.is_absent and not order.report and not order.carrier)
        return [f"It never showed, and may still arrive: {order}." for order in unseen if self._may_come(order)]

    def _may_come(self, order: Sent) -> bool:
        trader = self.trader
        if trader.traits.own_trade and order.intent.leg is not Leg.ENTRY:
            return False  # It can only address its own trade, which is closed.
        is_uncovered = order.is_conditional and trader.session.endpoint.kind.exchange_id in NO_DEADLINE_FOR_STOPS
        return is_uncovered or not trader.trusts_deadline


def _found_nothing(order: Sent) -> bool:
    return isinstance(order.outcome, Reject) and order.outcome.reason is Reason.NOTHING_TO_REDUCE
