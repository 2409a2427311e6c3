"""How a batch takes what the reconciler has read at the venue."""

import logging

from opentelemetry.trace import SpanKind

from onceward_infra import tracing
from onceward_infra.log import Record
from onceward_infra.tracing import messaging, span
from onceward_schemas.correction import (
    AccountSnapshot,
    Bookings,
    Correction,
    FundingStatement,
    OrderEvidence,
    Unreachable,
)
from onceward_schemas.event import Found, Interrupted
from onceward_schemas.result import Reason
from onceward_schemas.topics import Topic
from onceward_schemas.traces import trace_id_of, traceparent
from onceward_services.book.decide.context import ReadRequest
from onceward_services.book.model.state import STEP_MS
from onceward_services.book.reconcile.booking import adds_to
from onceward_services.book.reconcile.funding import share_out
from onceward_services.book.reconcile.review import is_news, review
from onceward_services.placement.batch import Batch
from onceward_services.placement.context import AccountContext

logger = logging.getLogger(__name__)


def take_correction(batch: Batch, correction: Correction, raw: Record) -> None:
    if correction.account and isinstance(correction.fact, Bookings | FundingStatement):
        _keep_books(batch, correction.account, correction.fact)
        return
    context = batch.contexts.get(correction.account or "")
    if context is None or batch.book(context.account).abandoned:
        return
    try:
        for signal_id in dict.fromkeys(_record(batch, context, correction)):
            _trace(batch, context, signal_id, raw)
    except Exception as error:
        batch.fail(context.account, error)


def _keep_books(batch: Batch, account: str, fact: Bookings | FundingStatement) -> None:
    """Also for an account that has just left the config."""
    if not batch.has_book(account) or (book := batch.book(account)).abandoned:
        return
    try:
        if isinstance(fact, Bookings):
            batch.record(account, (booked for booked in fact.bookings if adds_to(book, booked)))
        else:
            batch.record(account, share_out(book, fact))
    except Exception:  # No fault in the sums may take an account out of trading.
        logger.exception("Cannot book", extra={"account": account})


def _record(batch: Batch, context: AccountContext, correction: Correction) -> list[str]:
    """Returns the signals whose result may have changed."""
    account, book = context.account, batch.book(context.account)
    same_home = correction.home in (None, context.home)
    match fact := correction.fact:
        case OrderEvidence() if context.is_at_home:
            # An order that is found under our id proves its own home.
            believed = (each for each in fact.evidence if same_home or isinstance(each, Found))
            return batch.record(account, (evidence for evidence in believed if is_news(book, evidence)))
        case AccountSnapshot() if not same_home and not book.has_a_lasting_outage:
            detail = "The reconciler reads this account with another key, venue or host than placement has."
            batch.record(account, [Interrupted(cause=Reason.RESYNCING, detail=detail, since=batch.now(account))])
        case AccountSnapshot() if same_home and context.is_at_home:
            return _review(batch, context, fact)
        case Unreachable() if fact.basis >= book.resync_from and not book.is_out_for(fact.interrupted.cause):
            batch.record(account, [fact.interrupted])
    return []


def _review(batch: Batch, context: AccountContext, snapshot: AccountSnapshot) -> list[str]:
    readings, now = context.readings, batch.now(context.account)
    if not readings.snapshot_at - STEP_MS <= snapshot.asked_at <= now + STEP_MS:
        readings.start(ReadRequest.CLOCK, "")  # It is older than the last, or from the future: has the clock stepped?
        return []
    readings.snapshot_at, readings.unreadable_positions = snapshot.asked_at, snapshot.unreadable_positions
    context.session.failures.clear(as_of=snapshot.asked_at)
    return batch.record(context.account, review(batch.book(context.account), snapshot, context.policy, context.home))


def _trace(batch: Batch, context: AccountContext, signal_id: str, raw: Record) -> None:
    """A look-up is already in the signal's trace. A snapshot has a trace of its own, so it is linked."""
    own = batch.book(context.account).signals[signal_id].traceparent
    is_same_trace = trace_id_of(raw.traceparent) == trace_id_of(own)
    attributes = messaging("process", f"{batch.prefix}.{Topic.CORRECTIONS}", batch.partition, raw.offset)
    attributes |= {tracing.ACCOUNT: context.account, tracing.SIGNAL_ID: signal_id}
    links = [raw.traceparent] if raw.traceparent and not is_same_trace else []
    parent = raw.traceparent if is_same_trace else own
    with span("process corrections", parent=parent, kind=SpanKind.CONSUMER, attributes=attributes, links=links):
        if cause := traceparent():
            context.causes[signal_id] = cause
