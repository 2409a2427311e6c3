"""How commands, and faults in the topics, change whether an account takes entries."""

from onceward_schemas.event import Commanded, Restricted, TopicFault
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.topics import Topic
from onceward_services.book.model.state import Book


def obey(book: Book, event: Commanded) -> None:
    command, book.commanded = event.command, event.offset
    if command.verb == "resume":
        _resume(book, spares_own_halt=event.spares_own_halt)
    elif command.verb not in ("resolve", "adopt"):
        what = "Abandoned" if command.verb == "abandon" else "Halted"
        detail = f"{what} by {command.by}" + (f": {command.note}" if command.note else ".")
        halt = Restricted(reason=Reason.HALTED, detail=detail)
        if command.account is not None:
            book.own_halt = halt
        book.restriction = book.own_halt or halt


def _resume(book: Book, *, spares_own_halt: bool) -> None:
    book.oversold, book.topic_faults, book.intrusion = {}, [], None
    if spares_own_halt:
        book.restriction = book.own_halt
        return
    book.restriction, book.own_halt, book.unprotected_lots = None, None, 0
    if book.abandoned:
        book.abandoned, book.outage, book.resync_from = False, None, book.version


def abandon(book: Book) -> list[str]:
    """Whatever is left at the venue is no longer ours. Returns the signals that were active."""
    signals = book.active_signals()
    for signal_state in signals:
        signal_state.abandoned = True
        for order in signal_state.lot.orders() if signal_state.lot else ():
            del book.lot_of_order[order.id]
    book.abandoned, book.synced, book.outage, book.symbols = True, False, None, {}
    return [each.id for each in signals]


def see_control(book: Book, born: Millis) -> None:
    if book.control_births:
        book.commanded = -1
    book.control_births.append(born)


def note_fault(book: Book, fault: TopicFault, at: Millis) -> None:
    """One of each kind is kept, so that a flood of junk leaves little."""
    book.topic_faults = [*(known for known in book.topic_faults if not is_alike(known[1], fault)), (at, fault)]
    if fault.topic == Topic.CONTROL and fault.offset is not None:
        book.commanded = fault.offset
    if fault.holds:
        book.restriction = book.restriction or Restricted(reason=Reason.MANAGE_ONLY, detail=fault.detail)


def is_alike(one: TopicFault, other: TopicFault) -> bool:
    return (one.topic, one.holds, one.offset is None) == (other.topic, other.holds, other.offset is None)
