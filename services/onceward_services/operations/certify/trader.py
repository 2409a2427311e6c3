"""Sends a run's orders, within the bans and the budget, and remembers each before it leaves."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from decimal import Decimal
from random import Random
from typing import TypeVar

from onceward_infra.tasks import Tasks
from onceward_schemas.event import Intent, Leg, Reject, Terms, Unknown
from onceward_schemas.message import Millis, ms
from onceward_schemas.result import Reason
from onceward_schemas.signal import Level, Side
from onceward_schemas.venue import Fill, Market, OrderReport, Position
from onceward_services.book.model.ids import first_stop_id
from onceward_services.book.model.priority import Priority
from onceward_services.operations.certify.certificate import Failed, Inconclusive
from onceward_services.operations.certify.recording import Recording
from onceward_services.operations.certify.sent import Sent
from onceward_services.operations.certify.sizing import LOWER_STOP_AT, STOP_AT, is_sellable, level, smallest
from onceward_services.venues.adapter import Adapter, KeyRefused, OrderRef, ReadFailed
from onceward_services.venues.streams import Streams
from onceward_services.venues.transport.session import VenueSession

T = TypeVar("T")

FIRST_POLL_S, SLOWEST_POLL_S = 0.25, 2.0
PATIENCE = 4
"""How many times `absent_after_s` a read is waited for, so that one that is slow can be told from one that is blind."""
CLOCK_ERROR_MS = 1_000


class NeverRead(ReadFailed):
    """A read failed every time that it was tried, so not by chance."""


class Trader:
    def __init__(
        self,
        session: VenueSession,
        market: Market,
        streams: Streams,
        tasks: Tasks,
        recording: Recording,
        random: Random,
    ) -> None:
        self.session, self.market, self.traits = session, market, session.endpoint.kind.traits
        self.policy, self.streams = session.account.policy, streams
        self.sent: list[Sent] = []
        self.priority = Priority.ENTER
        self.price, self.hedged = Decimal(0), False
        self.owners = Position()
        """On spot: the coins that were there before the run."""
        self.written_off = Decimal(0)
        """What something other than the run's orders has closed."""
        self.seen_lag_ms = 0
        self.trusts_deadline = self.traits.enforces_deadline
        self._tasks, self._recording, self._random = tasks, recording, random

    @property
    def venue(self) -> Adapter:
        return self._recording.of(self.session.at(self.priority))

    @property
    def held(self) -> Decimal:
        """What the run's own orders are known to have left. Negative for a short."""
        return sum((order.bought for order in self.sent), -self.written_off)

    @property
    def dust(self) -> Decimal:
        """On spot: all that is held, if that is too little to sell."""
        is_dust = self.traits.spot and not is_sellable(self.market, self.held, self.price)
        return self.held if is_dust else Decimal(0)

    @property
    def lot_size(self) -> Decimal:
        return smallest(self.market, self.traits, self.level(LOWER_STOP_AT))

    @property
    def lag_ms(self) -> int:
        """How far reads may lag."""
        return max(ms(self.policy.absent_after_s), 2 * self.seen_lag_ms)

    @property
    def patience_s(self) -> float:
        return PATIENCE * self.policy.absent_after_s

    def now(self) -> Millis:
        return self.session.now()

    def level(self, multiple: Decimal) -> Decimal:
        return level(self.market, self.price, multiple)

    # Orders

    def entry(
        self,
        *,
        quantity: Decimal | None = None,
        limit: Decimal | None = None,
        stop_at: Decimal = STOP_AT,
        bare: bool = False,
    ) -> Sent:
        """Not sent yet. Unless it is `bare`, it carries its stop where the services' entry would."""
        client_id, stop = self._new_id(), self.level(stop_at)
        attaches = self.traits.attaches_stop == "always" or (self.traits.attaches_stop == "market" and limit is None)
        intent = Intent(
            client_id=client_id,
            lot="certify",
            leg=Leg.ENTRY,
            side=Side.LONG,
            quantity=quantity or self.lot_size,
            price=limit,
            deadline=self.now(),
        )
        terms = Terms(
            market=self.market,
            traits=self.traits,
            hedged=self.hedged,
            reference_price=self.price,
            stop=Level(value=stop),
            attached_stop=stop if attaches and not bare else None,
            first_stop_id=first_stop_id(client_id),
            first_stop_deadline=0,
            position_read_at=self.now(),
            isolated=self.policy.margin_mode == "isolated",
        )
        return Sent(intent, terms, intent, self.now())

    def exit(self, entry: Sent, leg: Leg, quantity: Decimal, price: Decimal | None = None, **fields: object) -> Sent:
        """Not sent yet."""
        changes = {"client_id": self._new_id(), "leg": leg, "quantity": quantity, "price": price, **fields}
        return Sent(entry.intent.model_copy(update=changes), entry.terms, entry.intent, self.now())

    async def send(self, order: Sent, *, late_ms: int | None = None) -> Sent:
        """Once. With `late_ms`, its deadline has passed by that much."""
        await self._wait_for_room(orders=2 if order.intent.partner else 1)
        order.at = self.now()
        deadline = self._deadline() if late_ms is None else order.at - late_ms
        order.intent = order.intent.model_copy(update={"deadline": deadline})
        if order.intent.leg is Leg.ENTRY:
            order.entry = order.intent
        self.sent += [order, *_passengers(order)]
        # An interrupted run still hears the reply, which spares it the wait for an unknown order.
        order.writing = self._tasks.spawn(self._place(order))
        await asyncio.shield(order.writing)
        return order

    async def _place(self, order: Sent) -> None:
        order.outcome = Unknown(client_id=order.id, reason=Reason.CONNECTION_LOST, detail="No reply was read.")
        order.answer(await self.venue.place(order.intent, order.terms))

    async def place(self, order: Sent) -> Sent:
        """For an order that a trial needs, and is not about."""
        if isinstance(refusal := (await self.send(order)).outcome, Reject):
            raise Inconclusive(f"The {order.intent.leg} that it needs was refused. {refusal.detail}")
        return order

    async def buy(self, entry: Sent | None = None) -> Sent:
        """Returns once the whole of the entry is known to have filled."""
        entry = await self.ended(await self.place(entry or self.entry()))
        if entry.filled != entry.intent.quantity:
            raise Inconclusive("The entry that it needs did not fill in whole.")
        return entry

    async def cancel(self, order: Sent, venue_id: str | None = None) -> None:
        await self._wait_for_room(orders=0)
        ref = self.ref(order)._replace(venue_id=venue_id or order.venue_id)
        with suppress(ReadFailed):  # Some adapters read the order back.
            report = await self.venue.cancel(ref, self._deadline())
            if report and not order.is_unanswered_retry:
                order.learn(report)

    def carried_by(self, carrier: Sent) -> Sent:
        return next(order for order in self.sent if order.carrier is carrier)

    def ref(self, order: Sent) -> OrderRef:
        others = frozenset(other.venue_id for other in self.sent if other.venue_id and other is not order)
        return OrderRef(order.intent, order.terms, order.entry, order.venue_id, others)

    def _new_id(self) -> str:
        """Shaped as the services' are, since a venue may treat other shapes differently."""
        return f"owce{self._random.getrandbits(112):028x}"

    def _deadline(self) -> Millis:
        return self.now() + ms(self.policy.send_window_s)

    async def _wait_for_room(self, orders: int) -> None:
        session, weight = self.session, self.session.endpoint.kind.write_weight
        while self.now() < session.banned_until or not session.affords(self.priority, weight, orders):
            if session.banned_until > self.now() + ms(self.patience_s):
                raise ReadFailed("The venue has told us to stop sending.")
            await asyncio.sleep(FIRST_POLL_S)

    # Reads

    async def look_up(self, order: Sent, *, by_client_id: bool = False) -> OrderReport | None:
        ref = self.ref(order)
        if report := await self.venue.look_up(ref._replace(venue_id=None) if by_client_id else ref):
            order.learn(report)
        return report

    async def open_orders(self) -> list[tuple[Sent, OrderReport]]:
        """Those that are the run's. Two can share a client id, if the venue has taken it twice."""
        listed = []
        for report in await self.venue.open_orders(self.market):
            namesakes = [order for order in self.sent if order.id == report.client_id]
            same = [order for order in self.sent if order.venue_id == report.venue_id and order.rests]
            for order in (namesakes or same)[:1]:
                order.listed_at = self.now()
                listed.append((order, report))
        return listed

    async def position(self) -> Position:
        return (await self.venue.positions([self.market])).held.get(self.market.key, Position())

    async def fills_of(self, order: Sent) -> list[Fill]:
        fills = await self.venue.fills(self.market, order.at - CLOCK_ERROR_MS)
        is_purchase = order.intent.leg is Leg.ENTRY or order.intent.side is Side.SHORT
        alike = [fill for fill in fills if (fill.quantity > 0) == is_purchase]
        if order.venue_id:
            return [fill for fill in alike if fill.venue_id == order.venue_id]
        for venue_id in dict.fromkeys(fill.venue_id for fill in alike if fill.venue_id not in self.ref(order).others):
            own = [fill for fill in alike if fill.venue_id == venue_id]
            name = own[0].client_id or await self.venue.client_id_of(self.market, venue_id)
            # An order that the venue cannot name is taken for ours only if it is of just our size.
            if name == order.id or (name is None and sum(fill.traded for fill in own) == order.intent.quantity):
                return own
        return []

    async def refresh(self, order: Sent) -> bool:
        """Whether a read shows it. The fills stand in for a look-up that is blind, or cannot be read."""
        failure = None
        try:
            if await self.look_up(order):
                return True
        except ReadFailed as error:
            failure = error
        if not order.is_conditional and (fills := await self.fills_of(order)):
            order.learn(_report_from(order, fills))
            return True
        if failure:
            raise failure
        return False

    async def ended(self, order: Sent) -> Sent:
        async def is_over() -> bool:
            return order.is_over or (await self.refresh(order) and order.is_over)

        if not await self.until(is_over):
            raise Inconclusive(f"No read showed what became of its {order.intent.leg}. {words_on(order)}".strip())
        return order

    async def standing(self, order: Sent) -> OrderReport:
        """Fails the belief if the venue took the order, and it does not stand."""
        report = await self.until(lambda: self.look_up(order, by_client_id=True))
        if report is None and isinstance(order.outcome, Unknown):
            raise Inconclusive(f"Its {order.intent.leg} may never have arrived. {words_on(order)}")
        if report is None:
            raise Failed(f"A look-up did not find the {order.intent.leg} within {self.patience_s:g} s.")
        if report.filled:
            raise Inconclusive(f"The price reached its {order.intent.leg}.")
        if report.state != "open":
            raise Failed(f"The venue ended the {order.intent.leg} by itself.")
        return report

    async def until(self, read: Callable[[], Awaitable[T]], within_s: float | None = None) -> T | None:
        """The first true answer, or None once one that was asked for after the time is false."""
        ticks, wait_s, has_answered = self.session.endpoint.clock.ticks, FIRST_POLL_S, False
        end = ticks() + ms(within_s or self.patience_s)
        while True:
            is_last = ticks() >= end
            try:
                if (answer := await read()) or is_last:
                    return answer or None
                has_answered = True
            except ReadFailed as failure:
                if is_last and (has_answered or isinstance(failure, KeyRefused)):
                    raise
                if is_last:
                    raise NeverRead(str(failure)) from None
            await asyncio.sleep(wait_s)
            wait_s = min(1.5 * wait_s, SLOWEST_POLL_S)


def words_on(order: Sent) -> str:
    """What the venue said, unless it simply took the order."""
    return order.outcome.detail if isinstance(order.outcome, Reject | Unknown) else ""


def _passengers(order: Sent) -> list[Sent]:
    intent, terms = order.intent.partner, order.terms
    if order.intent.leg is Leg.ENTRY and terms.attached_stop is not None:
        stop = {"client_id": terms.first_stop_id, "leg": Leg.STOP, "price": terms.attached_stop}
        intent = order.intent.model_copy(update=stop)
    return [Sent(intent, terms, order.entry, order.at, carrier=order)] if intent else []


def _report_from(order: Sent, fills: list[Fill]) -> OrderReport:
    filled = sum((fill.traded for fill in fills), Decimal(0))
    return OrderReport(
        client_id=order.id,
        venue_id=fills[0].venue_id,
        state="filled" if filled >= order.intent.quantity else "open",
        filled=filled,
        average_price=sum(fill.traded * fill.price for fill in fills) / filled,
        base_fee=sum((fill.base_fee for fill in fills), Decimal(0)),
    )
