"""How a batch takes a signal: as new, as a repost, or as one that cannot be used."""

from datetime import UTC, datetime

from opentelemetry.trace import SpanKind

from onceward_infra import tracing
from onceward_infra.log import Record
from onceward_infra.tracing import messaging, span
from onceward_schemas.event import CaughtUp, Event, Received, Refused
from onceward_schemas.finished import Finished
from onceward_schemas.message import ms, to_json
from onceward_schemas.redaction import redact
from onceward_schemas.result import DeadLetter, Reason, Status
from onceward_schemas.routing import JudgedSignal, Release, Routed
from onceward_schemas.topics import Topic
from onceward_schemas.traces import traceparent
from onceward_services.book.decide.chaining import follow
from onceward_services.book.decide.receive import is_forgotten, may_be_forgotten, receive
from onceward_services.book.model.reach import lots_before, lots_of
from onceward_services.book.model.state import Book
from onceward_services.journal.unreadable import set_aside
from onceward_services.placement.batch import Batch


def take_signals(batch: Batch, raw: Record) -> int:
    """Returns for how many accounts the record was."""
    try:
        signals = JudgedSignal.decode(raw.value).for_each_account()
    except ValueError as error:
        batch.take_fault(set_aside(Topic.ORDERS, batch.partition, raw, error))
        return 1
    for judged in signals:
        _take_signal(batch, judged, raw)
    return len(signals)


def _take_signal(batch: Batch, judged: JudgedSignal, raw: Record) -> None:
    routed, book = judged.routed, batch.book(judged.routed.account)
    if is_forgotten(book, routed):
        return
    with _processing(batch, routed, Topic.ORDERS, batch.partition, raw.offset, raw.traceparent):
        try:
            _take(batch, book, judged)
        except Exception as error:
            batch.fail(book.account, error)
        if book.account in batch.failed and not book.remembers(routed.signal.id):
            _dead_letter(batch, routed, Reason.INTERNAL_ERROR, batch.failed[book.account], release=True)


def _take(batch: Batch, book: Book, judged: JudgedSignal) -> None:
    routed = judged.routed
    if book.remembers(routed.signal.id):
        _answer_repost(batch, book, routed)
    elif may_be_forgotten(book, routed):
        _dead_letter(batch, routed, Reason.TOO_OLD, _too_old(book), release=True)
    elif context := batch.contexts.get(book.account):
        batch.record(book.account, receive(book, judged, context.policy, traceparent()))
    else:
        batch.record(book.account, _of_an_unknown_account(routed))


def _too_old(book: Book) -> str:
    return f"It is older than what account {book.account!r} remembers. If it was sent before, that result stands."


def has_come(book: Book, routed: Routed) -> bool:
    return book.remembers(routed.signal.id) or is_forgotten(book, routed)


def is_overdue_close(book: Book, routed: Routed) -> bool:
    """It has a lot to close, and has not come through the pipeline."""
    if has_come(book, routed) or all(lot.ending for lot in lots_before(book, routed, routed.signal.side)):
        return False
    followed = follow(book, routed)  # An alert that is out of order may turn out to be something else.
    return followed.refusal is None and followed.routed.signal.is_full_close


def take_overdue_close(batch: Batch, routed: Routed, parent: str | None) -> None:
    book, context = batch.book(routed.account), batch.contexts.get(routed.account)
    if context and is_overdue_close(book, routed):
        with _processing(batch, routed, Topic.SIGNALS, routed.partition, routed.offset, parent):
            try:
                events = receive(book, JudgedSignal(routed=routed), context.policy, traceparent(), overtook=True)
            except Exception as error:
                batch.fail(book.account, error)
            else:
                batch.record(book.account, events)


def _processing(batch: Batch, routed: Routed, topic: Topic, partition: int, offset: int, parent: str | None) -> span:
    attributes = messaging("process", f"{batch.prefix}.{topic}", partition, offset)
    attributes |= {tracing.ACCOUNT: routed.account, tracing.SIGNAL_ID: routed.signal.id}
    attributes |= {tracing.STRATEGY: routed.signal.strategy} if routed.signal.strategy else {}
    return span(f"process {topic}", parent=parent, kind=SpanKind.CONSUMER, attributes=attributes)


def _answer_repost(batch: Batch, book: Book, routed: Routed) -> None:
    """The guard against a repost: a signal whose id is known is answered again, and never decided again."""
    signal = routed.signal
    if signal_state := book.signals.get(signal.id):
        digest, place = signal_state.routed.digest, (signal_state.symbol, str(signal_state.signal.side))
    else:
        finished = Finished.unpack(book.finished[signal.id])
        digest, place = finished.digest, (finished.symbol_key, str(finished.side))
    if digest != routed.digest:
        detail = f"Account {book.account!r} already has a signal with this id and other content. Use a new id."
        _dead_letter(batch, routed, Reason.ID_REUSED, detail, release=(routed.symbol_key, str(signal.side)) != place)
    elif signal_state and signal_state.overtaking and (context := batch.contexts.get(book.account)):
        batch.record(book.account, [CaughtUp(signal_id=signal.id, window_ms=ms(context.policy.dedup_window_s))])
    elif signal_state and signal_state.done and not lots_of(book, signal_state):
        _dead_letter(batch, routed, Reason.TOO_OLD, _too_old(book), release=False)  # Its result went with its lots.
    else:
        batch.repeats.append((routed, traceparent()))


def _dead_letter(batch: Batch, routed: Routed, reason: Reason, detail: str, *, release: bool) -> None:
    """With `release`, dedup took it for a new signal, and must not hold the window for it."""
    signal = routed.signal
    public = (signal.id, signal.account or "", signal.group or "")  # Intake has found these names in the config.
    letter = DeadLetter(
        reason=reason,
        detail=detail,
        partition=routed.partition,
        offset=routed.offset,
        payload=redact(to_json(signal.model_dump(exclude_defaults=True)), public),
        signal_id=routed.signal.id,
        at=datetime.fromtimestamp(batch.wall_ms / 1000, UTC),
    )
    batch.dead_letters.append((letter, traceparent()))
    if release and (side := routed.signal.side):
        key, signal_id = routed.symbol_key, routed.signal.id
        batch.releases.append(Release(account=routed.account, symbol_key=key, side=side, signal_id=signal_id))


def _of_an_unknown_account(routed: Routed) -> list[Event]:
    """Intake knew the account and this instance does not. The signal is answered, not lost."""
    detail = f"The placement service has no account {routed.account!r} in its config."
    return [
        Received(routed=routed, window_ms=0, expires_at=routed.appended_at),
        Refused(signal_id=routed.signal.id, status=Status.DENIED, reason=Reason.UNKNOWN_ACCOUNT, detail=detail),
    ]
