"""Which field of a checkpoint holds which attribute of the books.

To add an attribute, add its field to `onceward_schemas/checkpoint.py`, and to the migration the value that it has in an
older checkpoint. To rename one, list it here as `renamed`: the saved name never changes.
"""

import heapq
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from onceward_schemas import checkpoint as saved
from onceward_schemas.finished import Finished
from onceward_schemas.message import Millis
from onceward_schemas.routing import Routed
from onceward_services.book.fold.sharing import shared
from onceward_services.book.model.lot import Bare, Lot, Tries
from onceward_services.book.model.order import Order, State
from onceward_services.book.model.profit import awaits_booking, awaits_funding
from onceward_services.book.model.state import Book, Outage, SignalState, SymbolState
from onceward_services.journal.fold import Fold
from onceward_services.journal.pairing import Convert, Pairing, each_value, listed, optional


def _lot_of_order(book: Book) -> dict[str, str]:
    lots = (each.lot for each in book.signals.values() if each.lot and not each.abandoned)
    return {order.id: lot.id for lot in lots for order in lot.orders()}


def _queues(book: Book) -> dict[str, dict[str, None]]:
    for signal_state in book.active_signals():
        book.set_active(signal_state, True)
    return book.queues


def _those(awaits: Callable[[SignalState], bool]) -> Callable[[Book], dict[str, None]]:
    return lambda book: dict.fromkeys(each.id for each in book.signals.values() if awaits(each))


def _save_lot(lot: Lot) -> saved.SavedLot:
    """The terms are the largest part of a lot, so they are not encoded twice."""
    saved_lot: saved.SavedLot = _LOT.save(lot)
    if lot.terms is lot.entry.intent.terms:
        saved_lot.terms = None
    return saved_lot


def _restore_lot(saved_lot: saved.SavedLot) -> Lot:
    saved_lot.terms = saved_lot.terms or saved_lot.entry.intent.terms
    if saved_lot.terms is None:
        raise ValueError(f"the lot {saved_lot.entry.intent.lot} has no terms")
    lot: Lot = _LOT.restore(saved_lot)
    return lot


def _times_by_signal(heap: list[tuple[Millis, str]]) -> dict[str, Millis]:
    return {signal_id: at for at, signal_id in heap}


def _heap(times: dict[str, Millis]) -> list[tuple[Millis, str]]:
    heap = [(at, signal_id) for signal_id, at in times.items()]
    heapq.heapify(heap)
    return heap


_ORDER = Pairing(Order, saved.SavedOrder, converted={"state": Convert(str, State)})
_TRIES = Pairing(Tries, saved.SavedTries)
_BARE = Pairing(Bare, saved.SavedBare)
_LOT = Pairing(
    Lot,
    saved.SavedLot,
    converted={
        "entry": _ORDER,
        "exits": listed(_ORDER, key=attrgetter("id")),
        "tries": each_value(_TRIES),
        "bare": optional(_BARE),
    },
)
_SIGNAL = Pairing(SignalState, saved.SavedSignal, converted={"lot": optional(Convert(_save_lot, _restore_lot))})
_SYMBOL = Pairing(SymbolState, saved.SavedSymbol)
_OUTAGE = Pairing(Outage, saved.SavedOutage)
_ACCOUNT = Pairing(
    Book,
    saved.SavedAccount,
    renamed={"remembered_until": "forget_at"},
    converted={
        "signals": listed(_SIGNAL, key=attrgetter("id")),
        "symbols": each_value(_SYMBOL),
        "outage": optional(_OUTAGE),
        # These two depend on when past heartbeats came. Were they guessed, a reader could forget a signal that the
        # journal's writer still remembers, or take its lots in another order.
        "active": Convert(list, dict.fromkeys),
        "remembered_until": Convert(_times_by_signal, _heap),
    },
    rebuilt={
        "lot_of_order": _lot_of_order,
        "queues": _queues,
        "active_lots": lambda _: None,
        "unbooked": _those(awaits_booking),
        "unfunded": _those(awaits_funding),
    },
)
_FOLD = Pairing(
    Fold,
    saved.Checkpoint,
    renamed={"accounts": "books"},
    converted={"accounts": listed(_ACCOUNT, key=attrgetter("account"))},
    rebuilt={
        "partition": lambda _: 0,
        "faults": lambda _: [],
        "faults_told": lambda _: [],
    },  # Whoever loads it knows these.
    added=("meta",),
)


def save(fold: Fold) -> saved.Checkpoint:
    """It shares lists and dicts with the books, so encode it before they change."""
    checkpoint: saved.Checkpoint = _FOLD.save(fold, meta={})
    for signal in _signals(checkpoint):
        if meta := signal.routed.signal.meta:
            checkpoint.meta[signal.routed.digest] = meta
            signal.routed = _with_meta(signal.routed, {})
    return checkpoint


def restore(checkpoint: saved.Checkpoint) -> Fold:
    for signal in _signals(checkpoint):
        meta = checkpoint.meta.get(signal.routed.digest)
        signal.routed = shared(_with_meta(signal.routed, meta) if meta else signal.routed)
    for account in checkpoint.accounts:
        for packed in account.finished.values():
            Finished.unpack(packed)  # So that a damaged one is refused now.
    fold: Fold = _FOLD.restore(checkpoint)
    return fold


def _signals(checkpoint: saved.Checkpoint) -> list[saved.SavedSignal]:
    return [signal for account in checkpoint.accounts for signal in account.signals]


def _with_meta(routed: Routed, meta: dict[str, Any]) -> Routed:
    return routed.model_copy(update={"signal": routed.signal.model_copy(update={"meta": meta})})
