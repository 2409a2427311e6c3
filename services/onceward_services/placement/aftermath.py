"""What follows once a round is durable: its requests leave, and everyone else is told."""

import logging
from typing import Any

from onceward_infra.tracing import trace_id_of
from onceward_schemas.control import Command
from onceward_schemas.event import Alert, Cancel, Cleared, Intent, Leg, Reject
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_services.book.state import Book
from onceward_services.journal.fold import Fold
from onceward_services.placement.outbox import Outbox
from onceward_services.placement.round import Round
from onceward_services.placement.sender import send, send_cancel
from onceward_services.runtime.tasks import Tasks
from onceward_services.venues.adapter import Sought

logger = logging.getLogger(__name__)


def withhold_entries(step: Round, fold: Fold) -> None:
    """This very append has come upon a record that cannot be read. If that may be real, no entry leaves."""
    if not (fault := next((fault for fault in fold.faults if fault.holds), None)):
        return
    for desk, order in list(step.to_send):
        if isinstance(order, Cleared) or (isinstance(order, Intent) and order.leg is Leg.ENTRY):
            step.to_send.remove((desk, order))
            denial = Reject(client_id=order.client_id, reason=Reason.MANAGE_ONLY, detail=fault.detail)
            desk.office.post(desk.account, denial)


def send_all(step: Round, fold: Fold, tasks: Tasks) -> None:
    for desk, order in sorted(step.to_send, key=lambda sending: not _is_stop(sending[1])):
        book = fold.book(desk.account)
        if (found := book.find(order.client_id)) is None:
            continue  # The account has been abandoned in this same round.
        if isinstance(order, Cancel):
            tasks.spawn(send_cancel(desk, order, Sought.of(book, *found)))
        elif isinstance(order, Cleared):
            tasks.spawn(send(desk, found[1].intent, found[0].terms))
        else:
            tasks.spawn(send(desk, order, found[0].terms))


def _is_stop(order: Intent | Cleared | Cancel) -> bool:
    return isinstance(order, Intent) and order.leg is Leg.STOP


def announce(step: Round, fold: Fold, outbox: Outbox) -> None:
    for account, signals in step.touched.items():
        for signal_id in signals:
            outbox.add_result(fold.book(account), signal_id)
    for routed, traceparent in step.repeats:
        outbox.add_repeat(fold.book(routed.account), routed.signal, traceparent)
    for release in step.releases:
        outbox.add_release(release)
    for letter, traceparent in step.dead_letters:
        outbox.add_dead_letter(letter, traceparent)
    for account, alert in step.alerts:
        _log_alert(fold.book(account), alert)


def halts(step: Round, fold: Fold, at: Millis) -> list[Command]:
    """A venue that takes no stops from one account takes none from any."""
    commands = []
    for desk, reject in step.unsupported:
        found = fold.book(desk.account).find(reject.client_id)
        if found and found[1].leg is Leg.STOP and found[0].tries_at("stop").failures <= 1:
            note = f"The venue takes no stops. {reject.detail}"
            commands.append(Command(verb="halt", venue=desk.line.account.venue, by="onceward", note=note, at=at))
    return commands


def _log_alert(book: Book, alert: Alert) -> None:
    about: dict[str, Any] = {"account": book.account, "alert": alert.code, "firing": alert.firing}
    if ticket := book.tickets.get(alert.subject):
        about |= {"signal_id": ticket.id, "trace_id": trace_id_of(ticket.traceparent)}
    if alert.firing:
        logger.error("%s", alert.detail, extra=about)
    else:
        logger.info("Over: %s", alert.detail, extra=about)
