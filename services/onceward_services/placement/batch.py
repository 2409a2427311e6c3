"""One batch of a partition: what has come in becomes events, and accounts are planned. Nothing here waits or sends."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

from onceward_infra import tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.booking import Booked
from onceward_schemas.correction import Sweep
from onceward_schemas.event import (
    Ack,
    Adopted,
    Alert,
    AlertCode,
    Cancel,
    Cleared,
    ClockStepped,
    Event,
    Evidence,
    Found,
    Intent,
    Interrupted,
    Leg,
    Missing,
    Received,
    Refused,
    Reject,
    StopMoved,
    TargetsMoved,
    TopicFault,
    Unknown,
)
from onceward_schemas.message import Millis
from onceward_schemas.result import DeadLetter, Reason, Status
from onceward_schemas.routing import Release, Routed
from onceward_schemas.topics import Topic
from onceward_services.book.decide.alerts import TOPIC_FAULT_MS
from onceward_services.book.decide.context import Plan, ReadRequest
from onceward_services.book.decide.plan import make_plan
from onceward_services.book.decide.sweeps import overdue_sweep
from onceward_services.book.fold.restrictions import is_alike
from onceward_services.book.model.order import Order
from onceward_services.book.model.state import Book
from onceward_services.book.reconcile.questions import resting_entries, trailing_lots
from onceward_services.journal.writer import Journal
from onceward_services.placement.context import AccountContext
from onceward_services.runtime import spans

logger = logging.getLogger(__name__)

MOST_PASSES = 100
AFTER_A_FAULT_MS = 1_000
ROUTINE = (Received, Ack, Found, Booked)


class Batch:
    """All that goes into one append to the journal, and all that is to be sent and said once it is durable."""

    def __init__(
        self, journal: Journal, contexts: dict[str, AccountContext], partition: int, prefix: str, wall_ms: Millis
    ) -> None:
        self.touched: dict[str, dict[str, None]] = {}
        """By account, the signals whose result may have changed."""
        self.repeats: list[tuple[Routed, str | None]] = []
        """Each repost, with its trace. It is answered with the current result."""
        self.to_send: list[tuple[AccountContext, Intent | Cleared | Cancel]] = []
        self.alerts: list[tuple[str, Alert]] = []
        self.unsupported: list[tuple[AccountContext, Reject]] = []
        self.dead_letters: list[tuple[DeadLetter, str | None]] = []
        self.releases: list[Release] = []
        self.failed: dict[str, str] = {}
        """The accounts on which a fault of ours has struck, each with what to say of it."""
        self._journal, self.contexts, self.partition, self.prefix = journal, contexts, partition, prefix
        self.wall_ms = wall_ms
        self._to_plan: dict[str, None] = {}
        self._recorded: set[str] = set()
        self._is_routine = self._is_only_bookings = True

    @property
    def can_linger(self) -> bool:
        """It holds only routine news. More is due, such as a reply or a crowd's orders, or no result waits for it."""
        if not (self._is_routine and self._recorded):
            return False
        if self._is_only_bookings and not any(self.touched.values()):
            return True
        contexts = filter(None, map(self.contexts.get, self._recorded))
        return any(context.is_busy or context.turns.is_crowded for context in contexts)

    def book(self, account: str) -> Book:
        return self._journal.fold.book(account)

    def has_book(self, account: str) -> bool:
        return account in self._journal.fold.books

    def now(self, account: str) -> Millis:
        """One time for all that an account does until it has been planned, which therefore makes one record."""
        context = self.contexts.get(account)
        if account not in self._to_plan:
            self._to_plan[account] = None
            if context:
                self._keep_time(context)
        return context.now if context else self.wall_ms

    def _keep_time(self, context: AccountContext) -> None:
        book = self.book(context.account)
        if (step_ms := context.read_the_clock(book.time)) is not None and book.version:
            self.record(context.account, [ClockStepped(by_ms=step_ms)])

    def record(self, account: str, events: Iterable[Event]) -> list[str]:
        """Apply events to the book, and note what they call for. Returns the signals whose result may have changed.

        Only here does an intent become a request. A replay of the journal never comes this way, so it sends nothing.
        """
        now, changed = self.now(account), []
        venue = self.contexts[account].session.account.venue if account in self.contexts else ""
        try:
            for event in events:
                with spans.applying(self.book(account), event, now, venue):
                    changed += self._journal.record(account, event, now)
                self._note(account, event)
        except Exception as error:  # In applying an event, or in working out the next.
            self.fail(account, error)
        self.touch(account, changed)
        return changed

    def _note(self, account: str, event: Event) -> None:
        self._recorded.add(account)
        self._is_routine &= isinstance(event, ROUTINE)
        self._is_only_bookings &= isinstance(event, Booked)
        if isinstance(event, Cleared | Cancel) or (isinstance(event, Intent) and not event.is_held):
            self.to_send.append((self.contexts[account], event))
            self.contexts[account].session.reserve_write()
        elif isinstance(event, Alert):
            self.alerts.append((account, event))
        elif isinstance(event, Reject) and event.reason is Reason.UNSUPPORTED and account in self.contexts:
            self.unsupported.append((self.contexts[account], event))

    def take_evidence(self, account: str, evidence: Evidence) -> None:
        """That another account has no such order says nothing about ours."""
        context = self.contexts.get(account)
        if not isinstance(evidence, Missing) or (context and context.is_at_home):
            self.record(account, [evidence])

    def touch(self, account: str, signal_ids: Iterable[str]) -> None:
        self.touched.setdefault(account, {}).update(dict.fromkeys(signal_ids))

    def take_fault(self, fault: TopicFault) -> None:
        """It concerns every account of the partition."""
        for account in self.contexts:
            self.tell_fault(account, fault)

    def tell_fault(self, account: str, fault: TopicFault) -> None:
        book, now = self.book(account), self.now(account)
        is_known = any(is_alike(known, fault) and now < at + TOPIC_FAULT_MS for at, known in book.topic_faults)
        # Those of the journal are always recorded, since only that tells a later reader that they were dealt with.
        if fault.topic == Topic.EVENTS or not is_known:
            self.record(account, [fault])
        if fault.topic == Topic.EVENTS and fault.holds and not book.abandoned:
            self.record(account, [Interrupted(cause=Reason.RESYNCING, detail=fault.detail, since=now)])

    def take_new_keys(self, accounts: Iterable[str]) -> None:
        """What the book knows was read with another key, or before the account last left the config."""
        for account in accounts:
            if self.book(account).synced:
                since, detail = self.now(account), "The account's key, venue or egress was changed."
                self.record(account, [Interrupted(cause=Reason.RESYNCING, detail=detail, since=since)])

    def miss_the_reconciler(self, silent_ms: int) -> None:
        for account in self.contexts:
            book = self.book(account)
            if not (book.abandoned or book.has_a_lasting_outage):
                detail, since = "No reconciler is running.", self.now(account) - silent_ms
                self.record(account, [Interrupted(cause=Reason.NO_RECONCILER, detail=detail, since=since)])

    def take_sweeps(self, sweeps: Mapping[str, Sweep]) -> None:
        for account, sweep in sweeps.items():
            if context := self.contexts.get(account):
                overdue = overdue_sweep(self.book(account), sweep, context.policy)
                if (overdue, sweep.stream) != (context.overdue_sweep, context.stream):
                    context.overdue_sweep, context.stream = overdue, sweep.stream
                    self.now(account)

    def plan_all(self) -> None:
        for account in self.contexts:
            self.now(account)

    def plan(self, due: list[str]) -> list[tuple[str, int | None]]:
        """Plans these accounts, and those that have had news. Returns how soon to plan each again."""
        accounts = [account for account in dict.fromkeys([*due, *self._to_plan]) if account in self.contexts]
        delays = [(account, self._plan(self.contexts[account])) for account in accounts]
        self._to_plan = {}
        return delays

    def _plan(self, context: AccountContext) -> int | None:
        """Plan and apply, until there is nothing more to decide. Returns how soon to plan again."""
        account, book = context.account, self.book(context.account)
        now = self.now(account)
        if book.synced and (outage := context.session.outage()):
            self.record(account, [outage])
            context.session.failures.clear()
        # However many passes it takes, an entry never leaves in an earlier append than its early stop.
        has_entered, passes = False, 0
        while passes < MOST_PASSES or has_entered:
            context.session.endpoint.polls.count(account, *resting_entries(book), trailing_lots(book))
            try:
                plan = _plan_with_turns(book, context)
            except Exception as error:
                self.fail(account, error)
                return AFTER_A_FAULT_MS
            self._carry_out(plan, context)
            if account in self.failed:
                return AFTER_A_FAULT_MS
            if not plan.events:
                return None if plan.wake_at is None else plan.wake_at - now
            has_entered, passes = any(map(_is_entry, plan.events)), passes + 1
        return 0

    def _carry_out(self, plan: Plan, context: AccountContext) -> None:
        context.at_rest |= plan.at_rest
        for symbol in plan.ageing_prices:
            context.readings.start(ReadRequest.PRICE, symbol)
        self.record(context.account, plan.events)
        for event in plan.events:
            if isinstance(event, Unknown) and (found := self.book(context.account).find(event.client_id)):
                _trace_no_response(context, found[1])
            elif isinstance(event, Refused | StopMoved | TargetsMoved | Adopted):
                context.decided(entered=False)
            elif isinstance(event, Intent) and _is_entry(event):
                context.decided(entered=True)
                if context.account not in self.failed:
                    context.expect_more_like(event)
        if not plan.events:  # Otherwise the next pass asks again for whatever it still lacks.
            for request, subject in plan.reads:
                context.readings.start(request, subject)

    def fail(self, account: str, error: Exception) -> None:
        """A fault in deciding for one account takes out that account alone. The next plan that works ends the alert."""
        if account in self.failed:
            return
        book, cause = self.book(account), type(error.__cause__ or error).__name__
        detail = self.failed[account] = (
            f"Deciding for this account failed ({cause}), so its stops are not looked after."
        )
        if not any(alert.code is AlertCode.INTERNAL_ERROR for alert in book.alerts.values()):
            logger.error("Cannot decide", exc_info=error, extra={"account": account})
            self.record(account, [Alert(code=AlertCode.INTERNAL_ERROR, detail=detail)])
        opens = [each.id for each in book.active_signals() if each.waiting and each.is_waiting_open]
        denial = partial(Refused, status=Status.DENIED, reason=Reason.INTERNAL_ERROR, detail=detail)
        self.record(account, [denial(signal_id=signal_id) for signal_id in opens])


def _plan_with_turns(book: Book, context: AccountContext) -> Plan:
    """A turn can be given at once. The plan that asked for it is then dropped, and made again with it."""
    plan = make_plan(book, context)
    while context.turns.request(plan.turns):
        plan = make_plan(book, context)
    return plan


def _is_entry(event: Event) -> bool:
    return isinstance(event, Intent) and event.leg is Leg.ENTRY


def _trace_no_response(context: AccountContext, order: Order) -> None:
    """The request's own span is exported only when it ends, which a crash would prevent."""
    intent, waited_ms = order.intent, context.now - order.sent_at
    attributes = {tracing.ACCOUNT: context.account, tracing.CLIENT_ORDER_ID: order.id, tracing.OUTCOME: "unknown"}
    parent = context.trace_of(intent.signal_id or intent.lot)
    with span(f"{intent.leg} unanswered", parent=parent, attributes=attributes, ago_ms=waited_ms) as current:
        mark_failed(current, Reason.TIMEOUT.value)
