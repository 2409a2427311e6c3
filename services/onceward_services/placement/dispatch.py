"""What follows once a batch is durable: its requests leave, and everyone else is told."""

import logging
from typing import Any

from onceward_infra.tasks import Tasks
from onceward_schemas.control import Command
from onceward_schemas.event import Alert, Cancel, Cleared, Intent, Leg, Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.traces import trace_id_of
from onceward_services.book.model.state import Book
from onceward_services.journal.fold import Fold
from onceward_services.placement.batch import Batch
from onceward_services.placement.context import AccountContext
from onceward_services.placement.outbox import Outbox
from onceward_services.placement.sender import send, send_cancel
from onceward_services.venues.adapter import OrderRef

logger = logging.getLogger(__name__)

PRICE_BY_STREAM_S, PRICE_IN_A_CROWD_S = 0.5, 5.0


def withhold_entries(batch: Batch, fold: Fold) -> None:
    """No entry leaves if this append has met a record that may be real, or if its stop may have gone unplanned."""
    fault = next((fault for fault in fold.faults if fault.holds), None)
    for context, order in list(batch.to_send):
        is_entry = isinstance(order, Cleared) or (isinstance(order, Intent) and order.leg is Leg.ENTRY)
        reason = Reason.MANAGE_ONLY if fault else Reason.INTERNAL_ERROR
        if is_entry and (detail := fault.detail if fault else batch.failed.get(context.account)):
            batch.to_send.remove((context, order))
            context.host.post(context.account, Reject(client_id=order.client_id, reason=reason, detail=detail))


def send_all(batch: Batch, fold: Fold, tasks: Tasks) -> None:
    for context, order in sorted(batch.to_send, key=lambda sending: not _is_stop(sending[1])):
        book = fold.book(context.account)
        if (found := book.find(order.client_id)) is None:
            continue  # The account has been abandoned in this same batch.
        if isinstance(order, Cancel):
            tasks.spawn(send_cancel(context, order, OrderRef.of(book, *found)))
        elif isinstance(order, Cleared):
            tasks.spawn(send(context, found[1].intent, found[0].terms))
        else:
            tasks.spawn(send(context, order, found[0].terms))


def _is_stop(order: Intent | Cleared | Cancel) -> bool:
    return isinstance(order, Intent) and order.leg is Leg.STOP


def announce(batch: Batch, fold: Fold, outbox: Outbox) -> None:
    for account, signals in batch.touched.items():
        book, context = fold.book(account), batch.contexts.get(account)
        for signal_id in signals:
            if context and (wait_s := _wait_for_the_price_s(context, book, signal_id)):
                outbox.hold_result(book, signal_id, wait_s)
            else:
                outbox.add_result(book, signal_id)
    for routed, traceparent in batch.repeats:
        outbox.add_repeat(fold.book(routed.account), routed.signal, traceparent)
    for release in batch.releases:
        outbox.add_release(release)
    for letter, traceparent in batch.dead_letters:
        outbox.add_dead_letter(letter, traceparent)
    for account, alert in batch.alerts:
        _log_alert(fold.book(account), alert)


def _wait_for_the_price_s(context: AccountContext, book: Book, signal_id: str) -> float:
    """A fill's price that is about to come goes in the same result."""
    lot = book.signals[signal_id].lot
    if lot is None or not book.can_wait_for_the_price(lot):
        return 0
    return PRICE_IN_A_CROWD_S if context.turns.is_crowded else PRICE_BY_STREAM_S if context.stream == "trusted" else 0


def halts(batch: Batch, fold: Fold, at: Millis) -> list[Command]:
    """A venue that takes no stops from one account takes none from any."""
    commands = []
    for context, reject in batch.unsupported:
        found = fold.book(context.account).find(reject.client_id)
        if found and found[1].leg is Leg.STOP and found[0].tries_at(Leg.STOP).failures <= 1:
            note = f"The venue takes no stops. {reject.detail}"
            commands.append(Command(verb="halt", venue=context.session.account.venue, by="onceward", note=note, at=at))
    return commands


def _log_alert(book: Book, alert: Alert) -> None:
    about: dict[str, Any] = {"account": book.account, "alert": alert.code, "firing": alert.firing}
    if signal_state := book.signals.get(alert.subject):
        about |= {"signal_id": signal_state.id, "trace_id": trace_id_of(signal_state.traceparent)}
    if alert.firing:
        logger.error("%s", alert.detail, extra=about)
    else:
        logger.info("Over: %s", alert.detail, extra=about)
