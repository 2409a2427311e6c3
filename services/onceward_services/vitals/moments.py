"""The moments in a signal's life that are timed, counted or shown in its trace."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from onceward_infra import metrics, tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.event import Ack, Event, Found, Intent, Interrupted, Leg, OutageReport
from onceward_schemas.message import Millis
from onceward_schemas.result import Result, Status
from onceward_services.book.state import Book

FAILURES = (Status.EXPIRED, Status.DENIED, Status.REJECTED, Status.UNKNOWN, Status.NOT_PLACED)
MOST_LINKS = 128


def leaving(book: Book, intent: Intent) -> None:
    if intent.leg is Leg.ENTRY and (ticket := book.tickets.get(intent.lot)):
        metrics.SIGNAL_TO_VENUE.record(max(0, time.time() - ticket.routed.appended_at / 1000))


def reached(result: Result, traceparent: str | None) -> None:
    """A signal has a new status. Without this, the trace of one that was denied would simply stop."""
    metrics.RESULTS.add(1, {"status": result.status.value})
    attributes = {tracing.ACCOUNT: result.account, tracing.SIGNAL_ID: result.signal_id}
    attributes |= {tracing.REASON: result.reason.value} if result.reason else {}
    with span(f"result {result.status}", parent=traceparent, attributes=attributes) as current:
        if result.status in FAILURES:
            mark_failed(current, (result.reason or result.status).value)


@contextmanager
def applying(book: Book, event: Event, now: Millis) -> Iterator[None]:
    """Around the change that an event makes to its book."""
    found = book.find(event.report.client_id) if isinstance(event, Ack | Found) else None
    bare = found[0].bare if found else None
    is_first_fill = found is not None and found[1] is found[0].entry and not found[1].filled
    yield
    if found and bare and found[0].stop and bare.since <= found[0].entry.filled_at:
        metrics.FILL_TO_STOP.record(max(0, now - bare.since) / 1000)
    elif found and is_first_fill and found[1].filled and found[0].stop:
        metrics.FILL_TO_STOP.record(0)
    elif isinstance(event, Interrupted):
        _trace_interruption(book, event)
    elif isinstance(event, OutageReport):
        _trace_outage(book, event, now)


def _trace_interruption(book: Book, event: Interrupted) -> None:
    """Only in the traces that it holds up. A lot that stands protected for weeks would collect every restart."""
    for ticket in book.active_tickets():
        lot = ticket.lot
        if ticket.traceparent and (not lot or lot.bare or lot.entry.in_doubt):
            about = {tracing.ACCOUNT: book.account, tracing.SIGNAL_ID: ticket.id, tracing.REASON: event.cause.value}
            with span(f"interrupted by {event.cause}", parent=ticket.traceparent, attributes=about) as current:
                mark_failed(current, event.cause.value)


def _trace_outage(book: Book, report: OutageReport, now: Millis) -> None:
    """Written once it is over, since a span that was held open would be lost in a crash."""
    touched = dict.fromkeys([*(order.lot for order in report.orders), *book.active])
    links = [ticket.traceparent for each in touched if (ticket := book.tickets.get(each)) and ticket.traceparent]
    attributes = {
        tracing.ACCOUNT: book.account,
        tracing.REASON: report.cause.value,
        tracing.DIFFERENCES: len(report.differences),
    }
    ago_ms = max(0, now - report.since)
    with span("outage", parent="", attributes=attributes, links=links[:MOST_LINKS], ago_ms=ago_ms) as current:
        mark_failed(current, report.cause.value)
