"""How a round takes a signal: as new, as a repost, or as one that cannot be used."""

from datetime import UTC, datetime

from opentelemetry.trace import SpanKind

from onceward_infra import tracing
from onceward_infra.log import Record, Topic
from onceward_infra.tracing import messaging, span, traceparent
from onceward_schemas.event import CaughtUp, Event, Received, Refused
from onceward_schemas.finished import Finished
from onceward_schemas.message import to_json
from onceward_schemas.order import Order, Release, Routed
from onceward_schemas.redaction import redact
from onceward_schemas.result import DeadLetter, Reason, Status
from onceward_services.book.receive import is_forgotten, lots_before, may_be_forgotten, receive
from onceward_services.book.sight import ms
from onceward_services.book.state import Book
from onceward_services.journal.unreadable import set_aside
from onceward_services.placement.round import Round


def take_order(step: Round, raw: Record) -> None:
    try:
        order = Order.decode(raw.value)
    except ValueError as error:
        step.take_fault(set_aside(Topic.ORDERS, step.partition, raw, error))
        return
    routed, book = order.routed, step.book(order.routed.account)
    if is_forgotten(book, routed):
        return
    with _processing(step, routed, Topic.ORDERS, step.partition, raw.offset, raw.traceparent):
        if book.remembers(routed.signal.id):
            _take_again(step, book, routed)
        elif may_be_forgotten(book, routed):
            detail = (
                f"It is older than what account {book.account!r} remembers. If it was sent before, that result stands."
            )
            _dead_letter(step, routed, Reason.TOO_OLD, detail, release=True)
        elif desk := step.desks.get(book.account):
            step.record(book.account, receive(book, order, desk.policy, traceparent()))
        else:
            step.record(book.account, _of_an_unknown_account(routed))


def is_overdue_close(book: Book, routed: Routed) -> bool:
    """It has a lot to close, and has not come through the pipeline."""
    is_new = not (book.remembers(routed.signal.id) or is_forgotten(book, routed))
    return is_new and any(not lot.ending for lot in lots_before(book, routed, routed.signal.side))


def take_overdue_close(step: Round, routed: Routed, parent: str | None) -> None:
    book, desk = step.book(routed.account), step.desks.get(routed.account)
    if desk and is_overdue_close(book, routed):
        with _processing(step, routed, Topic.SIGNALS, routed.partition, routed.offset, parent):
            step.record(book.account, receive(book, Order(routed=routed), desk.policy, traceparent(), overtook=True))


def _processing(step: Round, routed: Routed, topic: Topic, partition: int, offset: int, parent: str | None) -> span:
    attributes = messaging("process", f"{step.prefix}.{topic}", partition, offset)
    attributes |= {tracing.ACCOUNT: routed.account, tracing.SIGNAL_ID: routed.signal.id}
    return span(f"process {topic}", parent=parent, kind=SpanKind.CONSUMER, attributes=attributes)


def _take_again(step: Round, book: Book, routed: Routed) -> None:
    """The guard against a repost: a signal whose id is known is never decided again."""
    signal = routed.signal
    if ticket := book.tickets.get(signal.id):
        digest, place = ticket.routed.digest, (ticket.symbol, str(ticket.signal.side))
    else:
        finished = Finished.unpack(book.finished[signal.id])
        digest, place = finished.digest, (finished.symbol_key, str(finished.side))
    if digest != routed.digest:
        detail = f"Account {book.account!r} already has a signal with this id and other content. Use a new id."
        _dead_letter(step, routed, Reason.ID_REUSED, detail, release=(routed.symbol_key, str(signal.side)) != place)
    elif ticket and ticket.overtaking and (desk := step.desks.get(book.account)):
        step.record(book.account, [CaughtUp(signal_id=signal.id, window_ms=ms(desk.policy.dedup_window_s))])
    else:
        step.repeats.append((routed, traceparent()))


def _dead_letter(step: Round, routed: Routed, reason: Reason, detail: str, *, release: bool) -> None:
    """With `release`, dedup took it for a new signal, and must not hold the window for it."""
    letter = DeadLetter(
        reason=reason,
        detail=detail,
        partition=routed.partition,
        offset=routed.offset,
        payload=redact(to_json(routed.signal.model_dump(exclude_defaults=True))),
        signal_id=routed.signal.id,
        at=datetime.fromtimestamp(step.wall_ms / 1000, UTC),
    )
    step.dead_letters.append((letter, traceparent()))
    if release and (side := routed.signal.side):
        key, signal_id = routed.symbol_key, routed.signal.id
        step.releases.append(Release(account=routed.account, symbol_key=key, side=side, signal_id=signal_id))


def _of_an_unknown_account(routed: Routed) -> list[Event]:
    """Intake knew the account and this instance does not. The signal is answered, not lost."""
    detail = f"The placement service has no account {routed.account!r} in its config."
    return [
        Received(routed=routed, window_ms=0, expires_at=routed.appended_at),
        Refused(signal_id=routed.signal.id, status=Status.DENIED, reason=Reason.UNKNOWN_ACCOUNT, detail=detail),
    ]
