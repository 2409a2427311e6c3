"""One account as placement holds it: its venue session, its clock, its cached reads and its turns."""

from collections.abc import Awaitable, Container

from onceward_schemas.correction import StreamState
from onceward_schemas.event import Home, Intent
from onceward_schemas.message import Millis
from onceward_schemas.policy import Policy
from onceward_schemas.venue import Traits
from onceward_services.book.decide.context import Writes, restless_lots
from onceward_services.book.decide.entry import is_sized_by_equity
from onceward_services.book.decide.exclusive import is_exclusive
from onceward_services.book.decide.home import lots_elsewhere
from onceward_services.book.model.markets import Markets
from onceward_services.book.model.order import State
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import STEP_MS
from onceward_services.placement.admission import AccountTurns
from onceward_services.placement.host import PartitionHost
from onceward_services.placement.read_cache import ReadCache
from onceward_services.venues.adapter import SetsMargin, T
from onceward_services.venues.transport.session import VenueSession


class AccountContext:
    """Placement's state for one account. The planner sees it as a `PlanContext`, with `now` fixed for one batch."""

    def __init__(self, session: VenueSession, host: PartitionHost) -> None:
        self.session, self.host, self.account = session, host, session.account.name
        self.now: Millis = session.now()
        self.broker_behind_ms = 0
        self.overdue_sweep: str | None = None
        self.stream: StreamState | None = None
        self.readings = ReadCache(session, host, lambda: self.now, self.trace_of)
        self.turns = AccountTurns(session, host, lambda: self.now, party=self)
        self.at_rest: dict[str, int] = {}
        self.causes: dict[str, str] = {}  # By lot: the span of the correction that last changed it.
        self.orders_in_flight: set[str] = set()
        self._stepped_ms = session.endpoint.clock.stepped_ms
        self._was_measured = True
        self._writes_in_flight = 0

    @property
    def prefix(self) -> str:
        return self.host.prefix

    @property
    def partition(self) -> int:
        return self.host.partition

    @property
    def policy(self) -> Policy:
        return self.session.account.policy

    @property
    def traits(self) -> Traits:
        return self.session.endpoint.kind.traits

    @property
    def sets_margin(self) -> bool:
        return issubclass(self.session.endpoint.kind, SetsMargin)

    @property
    def markets(self) -> Markets | None:
        return self.session.endpoint.markets

    @property
    def has_reconciler(self) -> bool:
        return self.host.has_reconciler

    @property
    def banned_until(self) -> Millis:
        return self.session.banned_until

    @property
    def clock_skew_ms(self) -> int:
        return self.session.endpoint.clock.skew_ms

    @property
    def home(self) -> Home:
        return self.session.home

    @property
    def key_fault(self) -> str | None:
        return self.session.key_fault

    @property
    def has_key(self) -> bool:
        return self.session.has_key

    @property
    def is_at_home(self) -> bool:
        return not lots_elsewhere(self.host.book(self.account), self.home)

    @property
    def takes_entries(self) -> bool:
        return self.host.takes_entries

    @property
    def closing_down(self) -> bool:
        return self.host.closing_down

    @property
    def can_poll_another(self) -> bool:
        return self.session.endpoint.polls.has_room

    def poll_every_ms(self, *, covered: bool) -> int:
        return self.session.endpoint.polls.every_ms(covered=covered)

    @property
    def is_entry_queued(self) -> bool:
        return self.turns.is_entry_queued

    def turn(self, lot: str) -> Millis | None:
        return self.turns.since(lot)

    def affords(self, priority: Priority, planned: Writes) -> bool:
        session, write_weight = self.session, self.session.endpoint.kind.write_weight
        # An order may weigh nothing, but an entry must not go when its stop could not be read back.
        weight = (1 if priority >= Priority.RESOLVE else write_weight) + write_weight * sum(planned)
        # A key's limit can be so low that only the ceiling for entries leaves a place for a stop or a close.
        of_orders = priority if priority <= Priority.CLOSE else Priority.ENTER
        orders = 1 + planned.orders + self._orders_yet_to_leave()
        return session.affords(priority, weight) and session.affords(of_orders, 0, orders)

    def _orders_yet_to_leave(self) -> int:
        """They are in the book and wait for Kafka, so the budget has not seen them."""
        orders = (order for lot in restless_lots(self, self.host.book(self.account)) for order in lot.orders())
        return sum(order.state is State.SENT and order.id not in self.orders_in_flight for order in orders)

    def take_over(self) -> None:
        """Forget what was cached for the last books. They may have run ahead, and used the same versions."""
        self.at_rest.clear()
        self.readings.ahead.forget()
        for signal_state in self.host.book(self.account).signals.values() if self.policy.exclusive else ():
            if signal_state.lot:
                self.expect_more_like(signal_state.lot.entry.intent)
        self._stepped_ms = self.session.endpoint.clock.stepped_ms

    def read_the_clock(self, book_time: Millis) -> int | None:
        """Set `now`. If the venue's clock has stepped, return by how much the book's stamps must follow it."""
        clock, broker_ms = self.session.endpoint.clock, self.host.broker_ms()
        self.now = clock.now()
        self.broker_behind_ms = 0 if broker_ms is None else self.now - broker_ms
        step_ms, self._stepped_ms = clock.stepped_ms - self._stepped_ms, clock.stepped_ms
        was_measured, self._was_measured = self._was_measured, clock.measured
        is_book_ahead = clock.measured and book_time + step_ms > self.now + STEP_MS
        if is_book_ahead and was_measured:
            step_ms = self.now - book_time  # The clock stepped back while no instance was running.
        elif is_book_ahead:
            step_ms = 0  # Only the last stamps are wrong: they were by this machine's clock.
        elif not step_ms:
            return None
        self.turns.restart()
        self.readings.follow_the_clock(step_ms)
        return step_ms

    @property
    def is_busy(self) -> bool:
        """A reply from the venue is awaited."""
        return self.readings.is_reading or self._writes_in_flight > 0

    @property
    def needs_its_place(self) -> bool:
        """In the queue. Were it to lapse during a slow append, more and more orders would be under way at once."""
        return self.is_busy or self.turns.awaits_a_plan or self._orders_yet_to_leave() > 0

    async def reply_to(self, write: Awaitable[T]) -> T:
        self._writes_in_flight += 1
        try:
            return await write
        finally:
            self._writes_in_flight -= 1

    def decided(self, *, entered: bool) -> None:
        """A waiting signal has been decided. The next one gets a turn and readings of its own."""
        self.turns.end_entry_turn(entered=entered)
        self.readings.forget_for_next_signal(entered=entered)

    def expect_more_like(self, entry: Intent) -> None:
        if self.policy.exclusive and entry.terms:
            signal = self.host.book(self.account).signals[entry.lot].signal
            self.readings.ahead.entered(entry.terms.market, by_equity=is_sized_by_equity(signal))

    def read_ahead(self) -> None:
        if not (self.readings.ahead.may_have_work and self.takes_entries and self.has_key):
            return
        book = self.host.book(self.account)
        if is_exclusive(self, book) and book.synced and not book.restriction:
            self.readings.read_ahead()

    def keep_only(self, signal_ids: Container[str]) -> None:
        self.causes = {signal_id: cause for signal_id, cause in self.causes.items() if signal_id in signal_ids}
        self.at_rest = {lot: version for lot, version in self.at_rest.items() if lot in signal_ids}
        self.readings.forget_price_ranges()
        self.turns.keep_only(signal_ids)

    def trace_of(self, signal_id: str) -> str | None:
        signal_state = self.host.book(self.account).signals.get(signal_id)
        return self.causes.get(signal_id) or (signal_state.traceparent if signal_state else None)
