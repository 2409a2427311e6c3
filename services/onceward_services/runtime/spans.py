"""The moments in a signal's life that are timed, counted or shown in its trace."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from onceward_infra import metrics, tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.event import Ack, Event, Found, Intent, Interrupted, Leg, OutageReport
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason, Result, Status
from onceward_services.book.model.state import Book

FAILURES = (Status.EXPIRED, Status.DENIED, Status.REJECTED, Status.UNKNOWN, Status.NOT_PLACED)
MOST_LINKS = 128


def leaving(book: Book, intent: Intent, venue: str) -> None:
    if intent.leg is Leg.ENTRY and (signal_state := book.signals.get(intent.lot)):
        # An entry that is tried again has waited for the refusal of the last.
        labels = _labels(venue, signal_state.refusals[-1][1].reason if signal_state.refusals else None)
        metrics.SIGNAL_TO_VENUE.record(max(0, time.time() - signal_state.routed.appended_at / 1000), labels)


def _labels(venue: str, reason: Reason | None) -> dict[str, str]:
    return {"venue": venue, "reason": reason.value if reason else ""}


def reached(result: Result, venue: str, traceparent: str | None) -> None:
    """A signal has a new status. Without this, the trace of one that was denied would simply stop."""
    metrics.RESULTS.add(1, {"status": result.status.value, **_labels(venue, result.reason)})
    attributes = {tracing.ACCOUNT: result.account, tracing.SIGNAL_ID: result.signal_id}
    attributes |= {tracing.REASON: result.reason.value} if result.reason else {}
    attributes |= {tracing.STRATEGY: result.strategy} if result.strategy else {}
    with span(f"result {result.status}", parent=traceparent, attributes=attributes) as current:
        if result.status in FAILURES:
            mark_failed(current, (result.reason or result.status).value)


@contextmanager
def applying(book: Book, event: Event, now: Millis, venue: str) -> Iterator[None]:
    """Around the change that an event makes to its book."""
    if isinstance(event, Ack | Found) and (found := book.find(event.report.client_id)):
        lot, order = found
        was_bare, was_unfilled = lot.bare, order is lot.entry and not order.filled
        yield
        if was_bare and lot.stop and was_bare.since <= lot.entry.filled_at:
            setbacks = [order.reason for order in (lot.entry, *lot.legs(Leg.STOP)) if order.reason]
            labels = _labels(venue, setbacks[-1] if setbacks else None)
            metrics.FILL_TO_STOP.record(max(0, now - was_bare.since) / 1000, labels)
        elif was_unfilled and order.filled and lot.stop:
            metrics.FILL_TO_STOP.record(0, _labels(venue, None))  # The stop was there first.
        return
    yield
    if isinstance(event, Interrupted):
        _trace_interruption(book, event)
    elif isinstance(event, OutageReport):
        _trace_outage(book, event, now)


def _trace_interruption(book: Book, event: Interrupted) -> None:
    """Only in the traces that it holds up. A lot that stands protected for weeks would collect every restart."""
    for signal_state in book.active_signals():
        lot = signal_state.lot
        if signal_state.traceparent and (not lot or lot.bare or lot.entry.in_doubt):
            about = {
                tracing.ACCOUNT: book.account,
                tracing.SIGNAL_ID: signal_state.id,
                tracing.REASON: event.cause.value,
            }
            with span(f"interrupted by {event.cause}", parent=signal_state.traceparent, attributes=about) as current:
                mark_failed(current, event.cause.value)


def _trace_outage(book: Book, report: OutageReport, now: Millis) -> None:
    """Written once it is over, since a span that was held open would be lost in a crash."""
    touched = dict.fromkeys([*(order.lot for order in report.orders), *book.active])
    links = [
        signal_state.traceparent
        for each in touched
        if (signal_state := book.signals.get(each)) and signal_state.traceparent
    ]
    attributes = {
        tracing.ACCOUNT: book.account,
        tracing.REASON: report.cause.value,
        tracing.DIFFERENCES: len(report.differences),
    }
    ago_ms = max(0, now - report.since)
    with span("outage", parent="", attributes=attributes, links=links[:MOST_LINKS], ago_ms=ago_ms) as current:
        mark_failed(current, report.cause.value)
