"""Sends what the journal has authorised, once, and reports what came back."""

import asyncio
from contextlib import suppress

from onceward_infra import tracing
from onceward_infra.request_spans import step
from onceward_infra.tracing import mark_failed
from onceward_schemas.event import Ack, Cancel, Found, Intent, Leg, Reject, Terms
from onceward_schemas.result import Reason
from onceward_schemas.venue import OrderReport
from onceward_services.book.decide.context import try_timeout_ms
from onceward_services.book.decide.exits import PRIORITY
from onceward_services.book.decide.protection import FILL_PRICE_MS, first_stop
from onceward_services.book.model.priority import Priority
from onceward_services.placement.context import AccountContext
from onceward_services.runtime import spans
from onceward_services.venues.adapter import OrderRef, Outcome, ReadFailed, Unlisted

STOP_AHEAD_MS = 20
"""How long the news of a fill may wait, so that planning does not come between the fill and its stop."""


async def send(context: AccountContext, intent: Intent, terms: Terms) -> None:
    """Called once for each intent, by the process that decided it. Nothing here or below tries again."""
    outcome = await _place(context, intent, terms)
    context.turns.answered(intent)
    if intent.leg is Leg.ENTRY and isinstance(outcome, Ack) and outcome.report.filled:
        await _protect(context, intent, terms, outcome)
        return
    if isinstance(outcome, Reject) and outcome.reason in (Reason.STALE_FILTERS, Reason.MARKET_CLOSED):
        with suppress(ReadFailed, TimeoutError):
            async with asyncio.timeout(try_timeout_ms(context.policy) / 1000):
                await context.session.endpoint.read_markets(context.session.at(Priority.CLOSE))
    context.host.post(context.account, outcome)
    if intent.partner:
        context.host.post(context.account, _shared(outcome, intent.partner.client_id))


def _shared(outcome: Outcome, client_id: str) -> Outcome:
    """A stop and a target that left in one request have one fate."""
    if isinstance(outcome, Ack):
        return Ack(report=OrderReport(client_id=client_id, venue_id="", state="open"))
    reason = Reason.VENUE_REFUSED if outcome.reason is Reason.WOULD_TRIGGER else outcome.reason
    return outcome.model_copy(update={"client_id": client_id, "reason": reason})


async def _protect(context: AccountContext, entry: Intent, terms: Terms, ack: Ack) -> None:
    """The entry's intent covers its first stop, so that leaves now, without waiting for Kafka."""
    report = ack.report
    if terms.stop.relative and not terms.stop_first and report.average_price is None:
        with suppress(ReadFailed, Unlisted, TimeoutError), step("read fill price", parent=context.trace_of(entry.lot)):
            async with asyncio.timeout(FILL_PRICE_MS / 1000):
                found = await context.session.at(Priority.PROTECT).look_up(
                    OrderRef(entry, terms, entry, report.venue_id, frozenset())
                )
                report = found if found and found.filled >= report.filled else report
    # No await between the check and the post, so a plan sees either this stop or a lot that it must protect itself.
    known = context.host.book(context.account).find(entry.client_id)
    stop = known and first_stop(known[0], report, context.session.now(), context.policy)
    context.host.post(context.account, Ack(report=report, first_stop=stop), STOP_AHEAD_MS if stop else 0)
    if stop:
        await send(context, stop, terms)


def _has_moved(context: AccountContext, terms: Terms) -> bool:
    """The config now names another account than the one that the order was planned for."""
    return terms.home != context.home and not context.is_at_home


async def _place(context: AccountContext, intent: Intent, terms: Terms) -> Outcome:
    attributes = {
        tracing.ACCOUNT: context.account,
        tracing.SIGNAL_ID: intent.signal_id or intent.lot,
        tracing.SYMBOL: terms.market.symbol,
        tracing.CLIENT_ORDER_ID: intent.client_id,
        tracing.LEG: intent.leg.value,
    }
    with step(
        f"place {intent.leg}", parent=context.trace_of(intent.signal_id or intent.lot), attributes=attributes
    ) as current:
        if _has_moved(context, terms):
            detail = "The account's key or venue was changed before it could be sent."
            outcome: Outcome = Reject(client_id=intent.client_id, reason=Reason.RESYNCING, detail=detail)
        elif context.session.now() >= intent.deadline:
            # The append was slow, or this process was paused. The venue would refuse it too.
            detail = "Its deadline had passed before it could be sent."
            outcome = Reject(client_id=intent.client_id, reason=Reason.CLOCK, detail=detail)
        else:
            spans.leaving(context.host.book(context.account), intent, context.session.account.venue)
            timeout_s = try_timeout_ms(context.policy) / 1000 if intent.leg in (Leg.STOP, Leg.TARGET) else None
            venue = context.session.at(PRIORITY[intent.leg], timeout_s)
            context.orders_in_flight.add(intent.client_id)
            try:
                outcome = await context.reply_to(venue.place(intent, terms))
            finally:
                context.orders_in_flight.discard(intent.client_id)
        current.set_attribute(tracing.OUTCOME, outcome.kind)
        if not isinstance(outcome, Ack):
            current.set_attribute(tracing.REASON, outcome.reason.value)
            mark_failed(current, outcome.reason.value)
        return outcome


async def send_cancel(context: AccountContext, cancel: Cancel, order: OrderRef) -> None:
    """Whatever the reply, the order's state is taken from the venue: "no such order" may mean that it has filled."""
    session, asked_at, intent = context.session, context.session.now(), order.intent
    if _has_moved(context, order.terms):
        return
    attributes = {tracing.ACCOUNT: context.account, tracing.CLIENT_ORDER_ID: intent.client_id}
    parent = context.trace_of(intent.lot)
    with step(f"cancel {intent.leg}", parent=parent, attributes=attributes), suppress(ReadFailed, Unlisted):
        adapter = session.at(Priority.CLOSE, try_timeout_ms(context.policy) / 1000)
        if report := await context.reply_to(adapter.cancel(order, cancel.deadline)):
            context.host.post(context.account, Found(report=report, asked_at=asked_at))
        else:
            # Tidying up after a lot that has been sold must leave the last of the budget to the closes of others.
            found = context.host.book(context.account).find(intent.client_id)
            priority = Priority.CLOSE if found and found[0].open else Priority.RESOLVE
            context.host.post(context.account, await session.look_up(order, priority))
