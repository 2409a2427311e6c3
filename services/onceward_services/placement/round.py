"""One round of a partition: turn what has come in into events, and plan. Nothing here waits or sends."""

import logging
from collections.abc import Iterable
from functools import partial

from opentelemetry.trace import SpanKind

from onceward_infra import tracing
from onceward_infra.log import Record, Topic
from onceward_infra.tracing import mark_failed, messaging, span, trace_id_of, traceparent
from onceward_schemas.correction import Sightings, Survey, Unreachable
from onceward_schemas.event import (
    Ack,
    Alert,
    AlertCode,
    Cancel,
    Cleared,
    ClockStepped,
    Event,
    Evidence,
    Found,
    Home,
    Intent,
    Interrupted,
    Leg,
    Missing,
    Received,
    Refused,
    Reject,
    StopMoved,
    TopicFault,
    Unknown,
)
from onceward_schemas.message import Millis
from onceward_schemas.order import Release, Routed
from onceward_schemas.result import DeadLetter, Reason, Status
from onceward_services.book.alerts import TOPIC_FAULT_MS
from onceward_services.book.plan import plan
from onceward_services.book.questions import resting_entries
from onceward_services.book.review import is_news, review
from onceward_services.book.sight import Want
from onceward_services.book.state import STEP_MS, Book
from onceward_services.book.steering import is_alike
from onceward_services.journal.writer import Journal
from onceward_services.placement.desk import Desk
from onceward_services.vitals import moments

logger = logging.getLogger(__name__)

MOST_STEPS = 100
AFTER_A_FAULT_MS = 1_000


class Round:
    def __init__(self, journal: Journal, desks: dict[str, Desk], partition: int, prefix: str, wall_ms: Millis) -> None:
        self.touched: dict[str, dict[str, None]] = {}
        """By account, the signals whose result may have changed."""
        self.repeats: list[tuple[Routed, str | None]] = []
        """Each repost, with its trace. It is answered with the current result."""
        self.to_send: list[tuple[Desk, Intent | Cleared | Cancel]] = []
        self.alerts: list[tuple[str, Alert]] = []
        self.unsupported: list[tuple[Desk, Reject]] = []
        self.dead_letters: list[tuple[DeadLetter, str | None]] = []
        self.releases: list[Release] = []
        self._journal, self.desks, self.partition, self.prefix = journal, desks, partition, prefix
        self.wall_ms = wall_ms
        self._to_plan: dict[str, None] = {}
        self._recorded: set[str] = set()
        self._is_routine = True

    @property
    def can_linger(self) -> bool:
        """It holds only routine news, and a reply is due for an account that the news is about."""
        desks = (self.desks.get(account) for account in self._recorded)
        return self._is_routine and any(desk and desk.is_busy for desk in desks)

    def book(self, account: str) -> Book:
        return self._journal.fold.book(account)

    def has_book(self, account: str) -> bool:
        return account in self._journal.fold.books

    def now(self, account: str) -> Millis:
        """One time for all that an account does until it has been planned, which therefore makes one record."""
        desk = self.desks.get(account)
        if account not in self._to_plan:
            self._to_plan[account] = None
            if desk:
                self._keep_time(desk)
        return desk.now if desk else self.wall_ms

    def _keep_time(self, desk: Desk) -> None:
        book = self.book(desk.account)
        if (step_ms := desk.read_the_clock(book.time)) is not None and book.version:
            self.record(desk.account, [ClockStepped(by_ms=step_ms)])

    def record(self, account: str, events: Iterable[Event]) -> list[str]:
        now, changed = self.now(account), []
        for event in events:
            with moments.applying(self.book(account), event, now):
                changed += self._journal.record(account, event, now)
            self._recorded.add(account)
            self._is_routine &= isinstance(event, Received | Ack | Found)
            if isinstance(event, Cleared | Cancel) or (isinstance(event, Intent) and not event.is_held):
                self.to_send.append((self.desks[account], event))
                self.desks[account].line.book_write()
            elif isinstance(event, Alert):
                self.alerts.append((account, event))
            elif isinstance(event, Reject) and event.reason is Reason.UNSUPPORTED and account in self.desks:
                self.unsupported.append((self.desks[account], event))
        self.touch(account, changed)
        return changed

    def take_evidence(self, account: str, evidence: Evidence) -> None:
        """That another account has no such order says nothing about ours."""
        desk = self.desks.get(account)
        if not isinstance(evidence, Missing) or (desk and desk.is_at_home):
            self.record(account, [evidence])

    def touch(self, account: str, signal_ids: Iterable[str]) -> None:
        self.touched.setdefault(account, {}).update(dict.fromkeys(signal_ids))

    def take_correction(
        self, account: str, fact: Sightings | Survey | Unreachable, home: Home | None, raw: Record
    ) -> None:
        if (desk := self.desks.get(account)) is None or self.book(account).abandoned:
            return
        try:
            self._take_correction(desk, fact, home, raw)
        except Exception as error:
            self._fail(desk, error)

    def _take_correction(
        self, desk: Desk, fact: Sightings | Survey | Unreachable, home: Home | None, raw: Record
    ) -> None:
        account = desk.account
        book, changed = self.book(account), []
        same_home = home in (None, desk.home)
        match fact:
            case Sightings() if desk.is_at_home:
                # An order that is found under our id proves its own home.
                believed = (each for each in fact.evidence if same_home or isinstance(each, Found))
                changed = self.record(account, (evidence for evidence in believed if is_news(book, evidence)))
            case Survey() if not same_home:
                self._miss_the_survey(book)
            case Survey() if desk.is_at_home and self._is_timely(desk, fact):
                desk.surveyed_at = fact.asked_at
                desk.line.answered(fact.asked_at)
                changed = self.record(account, review(book, fact, desk.policy))
            case Unreachable() if fact.basis >= book.resync_from:
                if book.synced or not book.outage or book.outage.cause is not fact.interrupted.cause:
                    self.record(account, [fact.interrupted])
        for signal_id in dict.fromkeys(changed):
            self._trace_correction(desk, signal_id, book.tickets[signal_id].traceparent, raw)

    def _miss_the_survey(self, book: Book) -> None:
        if book.synced or (book.outage and book.outage.cause is Reason.OWNER_CHANGED):
            detail = "The reconciler reads this account with another key, venue or host than placement has."
            self.record(
                book.account, [Interrupted(cause=Reason.RESYNCING, detail=detail, since=self.now(book.account))]
            )

    def _is_timely(self, desk: Desk, survey: Survey) -> bool:
        """One that is older than the last, or from the future, may mean that the venue's clock has stepped."""
        now = self.now(desk.account)
        if desk.surveyed_at - STEP_MS <= survey.asked_at <= now + STEP_MS:
            return True
        desk.want(Want.CLOCK, "")
        return False

    def _trace_correction(self, desk: Desk, signal_id: str, own: str | None, raw: Record) -> None:
        """A look-up is already in the signal's trace. A survey has its own, so it is linked."""
        same = trace_id_of(raw.traceparent) == trace_id_of(own)
        attributes = messaging("process", f"{self.prefix}.{Topic.CORRECTIONS}", self.partition, raw.offset)
        attributes |= {tracing.ACCOUNT: desk.account, tracing.SIGNAL_ID: signal_id}
        links = [raw.traceparent] if raw.traceparent and not same else []
        parent = raw.traceparent if same else own
        with span("process corrections", parent=parent, kind=SpanKind.CONSUMER, attributes=attributes, links=links):
            if cause := traceparent():
                desk.causes[signal_id] = cause

    def take_fault(self, fault: TopicFault) -> None:
        """It concerns every account of the partition."""
        for account in self.desks:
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
                since, detail = self.now(account), "The account's key or venue was changed."
                self.record(account, [Interrupted(cause=Reason.RESYNCING, detail=detail, since=since)])

    def miss_the_reconciler(self, silent_ms: int) -> None:
        for account in self.desks:
            book = self.book(account)
            if not book.abandoned and (book.synced or (book.outage and book.outage.cause is Reason.OWNER_CHANGED)):
                detail, since = "No reconciler is running.", self.now(account) - silent_ms
                self.record(account, [Interrupted(cause=Reason.NO_RECONCILER, detail=detail, since=since)])

    def plan_all(self) -> None:
        for account in self.desks:
            self.now(account)

    def plan(self, due: list[str]) -> list[tuple[str, int | None]]:
        """Plans these accounts, and those that have had news. Returns how soon to plan each again."""
        accounts = [account for account in dict.fromkeys([*due, *self._to_plan]) if account in self.desks]
        delays = [(account, self._plan(self.desks[account])) for account in accounts]
        self._to_plan = {}
        return delays

    def _plan(self, desk: Desk) -> int | None:
        """Until there is nothing more to decide."""
        account, book = desk.account, self.book(desk.account)
        now = self.now(account)
        if book.synced and (outage := desk.line.outage()):
            self.record(account, [outage])
            desk.line.answered()
        # However long the plan, an entry never leaves in an earlier append than its early stop.
        has_entered, passes = False, 0
        while passes < MOST_STEPS or has_entered:
            desk.line.endpoint.polls.count(account, *resting_entries(book))
            try:
                steps = plan(book, desk, desk.at_rest)
            except Exception as error:
                self._fail(desk, error)
                return AFTER_A_FAULT_MS
            self.record(account, steps.events)
            has_entered, passes = any(map(_is_entry, steps.events)), passes + 1
            for event in steps.events:
                if isinstance(event, Unknown) and (found := book.find(event.client_id)):
                    _trace_silence(desk, found[1].intent, now - found[1].sent_at)
                elif isinstance(event, Refused | StopMoved):
                    desk.decided(entered=False)
                elif _is_entry(event):
                    desk.decided(entered=True)
            if not steps.events:
                for want, subject in steps.wants:
                    desk.want(want, subject)
                return None if steps.wake_at is None else steps.wake_at - now
        return 0

    def _fail(self, desk: Desk, error: Exception) -> None:
        """A fault in deciding for one account takes out that account alone. The next plan that works ends the alert."""
        book = self.book(desk.account)
        detail = f"Deciding for this account failed ({type(error).__name__}), so its stops are not looked after."
        if not any(alert.code is AlertCode.INTERNAL_ERROR for alert in book.alerts.values()):
            logger.exception("Cannot decide", extra={"account": desk.account})
            self.record(desk.account, [Alert(code=AlertCode.INTERNAL_ERROR, detail=detail)])
        opens = [ticket.id for ticket in book.active_tickets() if ticket.waiting and ticket.is_waiting_open]
        denial = partial(Refused, status=Status.DENIED, reason=Reason.INTERNAL_ERROR, detail=detail)
        self.record(desk.account, [denial(signal_id=signal_id) for signal_id in opens])


def _is_entry(event: Event) -> bool:
    return isinstance(event, Intent) and event.leg is Leg.ENTRY


def _trace_silence(desk: Desk, intent: Intent, waited_ms: int) -> None:
    """The request's own span is exported only when it ends, which a crash would prevent."""
    attributes = {tracing.ACCOUNT: desk.account, tracing.CLIENT_ORDER_ID: intent.client_id, tracing.OUTCOME: "unknown"}
    parent = desk.trace_of(intent.signal_id or intent.lot)
    with span(f"{intent.leg} unanswered", parent=parent, attributes=attributes, ago_ms=waited_ms) as current:
        mark_failed(current, Reason.TIMEOUT.value)
