"""Sends what the journal has made durable, once, and reports what came back."""

import asyncio
from contextlib import suppress

from onceward_infra import tracing
from onceward_infra.tracing import mark_failed, span
from onceward_schemas.event import Ack, Cancel, Found, Intent, Leg, Reject, Terms
from onceward_schemas.result import Reason
from onceward_schemas.venue import Report
from onceward_services.book.exits import PRIORITY
from onceward_services.book.protection import PRICE_MS, first_stop
from onceward_services.book.sight import Priority, try_timeout_ms
from onceward_services.placement.desk import Desk
from onceward_services.venues.adapter import Outcome, ReadFailed, Sought, Unlisted
from onceward_services.vitals import moments

STOP_AHEAD_MS = 20
"""How long the news of a fill may wait, so that planning does not come between the fill and its stop."""


async def send(desk: Desk, intent: Intent, terms: Terms) -> None:
    outcome = await _place(desk, intent, terms)
    desk.answered(intent)
    if intent.leg is Leg.ENTRY and isinstance(outcome, Ack) and outcome.report.filled:
        await _protect(desk, intent, terms, outcome)
        return
    if isinstance(outcome, Reject) and outcome.reason in (Reason.STALE_FILTERS, Reason.MARKET_CLOSED):
        with suppress(ReadFailed, TimeoutError):
            async with asyncio.timeout(try_timeout_ms(desk.policy) / 1000):
                await desk.line.endpoint.read_markets(desk.line.at(Priority.CLOSE))
    desk.office.post(desk.account, outcome)
    if intent.partner:
        desk.office.post(desk.account, _shared(outcome, intent.partner.client_id))


def _shared(outcome: Outcome, client_id: str) -> Outcome:
    """A stop and a target that left in one request have one fate."""
    if isinstance(outcome, Ack):
        return Ack(report=Report(client_id=client_id, venue_id="", state="open"))
    reason = Reason.VENUE_REFUSED if outcome.reason is Reason.WOULD_TRIGGER else outcome.reason
    return outcome.model_copy(update={"client_id": client_id, "reason": reason})


async def _protect(desk: Desk, entry: Intent, terms: Terms, ack: Ack) -> None:
    """The entry's intent covers its first stop, so that leaves now, without waiting for Kafka."""
    report = ack.report
    if terms.stop.relative and report.average_price is None:
        with suppress(ReadFailed, Unlisted, TimeoutError), span("read fill price", parent=desk.trace_of(entry.lot)):
            async with asyncio.timeout(PRICE_MS / 1000):
                found = await desk.line.at(Priority.PROTECT).look_up(
                    Sought(entry, terms, entry, report.venue_id, frozenset())
                )
                report = found if found and found.filled >= report.filled else report
    # No await between the check and the post, so a plan sees either this stop or a lot that it must protect itself.
    known = desk.office.book(desk.account).find(entry.client_id)
    stop = known and first_stop(known[0], report, desk.line.now(), desk.policy)
    desk.office.post(desk.account, Ack(report=report, first_stop=stop), STOP_AHEAD_MS if stop else 0)
    if stop:
        await send(desk, stop, terms)


def _has_moved(desk: Desk, terms: Terms) -> bool:
    """A reload can come between a plan and its request."""
    return terms.home != desk.home and not desk.is_at_home


async def _place(desk: Desk, intent: Intent, terms: Terms) -> Outcome:
    attributes = {
        tracing.ACCOUNT: desk.account,
        tracing.SIGNAL_ID: intent.signal_id or intent.lot,
        tracing.SYMBOL: terms.market.symbol,
        tracing.CLIENT_ORDER_ID: intent.client_id,
        tracing.LEG: intent.leg.value,
    }
    with span(
        f"place {intent.leg}", parent=desk.trace_of(intent.signal_id or intent.lot), attributes=attributes
    ) as current:
        if _has_moved(desk, terms):
            detail = "The account's key or venue was changed before it could be sent."
            outcome: Outcome = Reject(client_id=intent.client_id, reason=Reason.RESYNCING, detail=detail)
        elif desk.line.now() >= intent.deadline:
            # The append was slow, or this process was paused. The venue would refuse it too.
            detail = "Its deadline had passed before it could be sent."
            outcome = Reject(client_id=intent.client_id, reason=Reason.CLOCK, detail=detail)
        else:
            moments.leaving(desk.office.book(desk.account), intent)
            timeout_s = try_timeout_ms(desk.policy) / 1000 if intent.leg in (Leg.STOP, Leg.TARGET) else None
            outcome = await desk.reply_to(desk.line.at(PRIORITY[intent.leg], timeout_s).place(intent, terms))
        current.set_attribute(tracing.OUTCOME, outcome.kind)
        if not isinstance(outcome, Ack):
            current.set_attribute(tracing.REASON, outcome.reason.value)
            mark_failed(current, outcome.reason.value)
        return outcome


async def send_cancel(desk: Desk, cancel: Cancel, order: Sought) -> None:
    """Whatever the reply, the order's state is taken from the venue: "no such order" may mean that it has filled."""
    line, asked_at, intent = desk.line, desk.line.now(), order.intent
    if _has_moved(desk, order.terms):
        return
    attributes = {tracing.ACCOUNT: desk.account, tracing.CLIENT_ORDER_ID: intent.client_id}
    parent = desk.trace_of(intent.lot)
    with span(f"cancel {intent.leg}", parent=parent, attributes=attributes), suppress(ReadFailed, Unlisted):
        adapter = line.at(Priority.CLOSE, try_timeout_ms(desk.policy) / 1000)
        if report := await desk.reply_to(adapter.cancel(order, cancel.deadline)):
            desk.office.post(desk.account, Found(report=report, asked_at=asked_at))
        else:
            desk.office.post(desk.account, await line.look_up(order, Priority.CLOSE))
