"""Where the venue allows it, the stop is there when the fill is."""

from tests.simulation.verdict.history import ABSENT_MS
from tests.simulation.verdict.protected import bare_spans
from tests.simulation.verdict.spans import FOREVER

TOGETHER_MS = 50
"""Two requests that leave together arrive at most this far apart."""


def always(history):
    for lot in (lot for lot in history.lots.values() if lot.entries):
        name, entry = f"{history.name} {lot.id}", lot.entries[0]
        for start, end in bare_spans(history, lot):
            began_with_a_fill = any(fill.time_ms == start for fill in lot.purchases)
            is_late = began_with_a_fill and end - start > TOGETHER_MS and _could_go_first(history, lot, start)
            if is_late and not _met_trouble(history, lot, start):
                yield f"the stop did not go first: {name} was bare for {end - start} ms from {start}"
        must_wait = entry.kind == "limit" and _could_go_early(history, lot, entry.created_ms)
        if must_wait and not any(order.kind == "stop" and order.id < entry.id for order in lot.orders):
            yield f"the stop did not go first: {name} came to rest before it had one"
        if any(_rested_without_a_stop(history, lot, start) for start, _ in history.facts.nights):
            yield f"left behind: {name} rested with no stop after a clean shutdown"


def _could_go_first(history, lot, by):
    entry, attaches = lot.entries[0], history.traits.attaches_stop
    if attaches == "always" or (attaches == "market" and entry.kind == "market"):
        # OKX creates it only once the entry has filled completely.
        return history.traits.own_trade or lot.purchases[0].quantity == entry.quantity
    return _could_go_early(history, lot, by)


def _could_go_early(history, lot, by):
    """A stop with no fill behind it must have nothing else to sell."""
    if not history.traits.takes_early_stop or history.facts.refuses_early_stops:
        return False
    decided = [label.at for label in lot.labels if label.leg == "entry"][-1]
    if history.owner_held(lot.position, decided - ABSENT_MS, by) or history.others_held(lot, lot.position, decided, by):
        return False
    return lot.entries[0].kind == "limit" or not _had_neighbours(history, lot, decided)


def _had_neighbours(history, lot, decided):
    """Another lot on its side, or an entry that may yet become one."""
    others = (other for other in history.lots.values() if other is not lot and other.position == lot.position)
    return any(o.labels and o.labels[0].at <= decided and history.was_unsettled(o, decided) for o in others)


def _met_trouble(history, lot, start):
    """The venue lost or refused the stop, or it was edited, or ended too lately for the entry to be cancelled."""
    early = [request for request in lot.requests if request.arrived_ms <= start + TOGETHER_MS]
    if any(request.operation == "stop" and (request.fault or request.refusal) for request in early):
        return True
    if history.lost_its_attachment(lot) or any(edit.at <= start for edit in history.edits(lot)):
        return True
    cancelled = {request.client_id for request in early if request.operation == "cancel"}
    ends = [stop.ended_ms for stop in lot.stops if not stop.is_open and stop.client_id not in cancelled]
    seen = (history.first_read(("open_orders",), lot.signal["symbol"], after=end) for end in ends if end <= start)
    return any(not history.had_time_to_act(at, start) for at in seen)


def _rested_without_a_stop(history, lot, at):
    def stood(order):
        return order.created_ms <= at < (order.ended_ms or FOREVER)

    # Only OANDA attaches a stop to every fill.
    return stood(lot.entries[0]) and not history.traits.own_trade and not any(map(stood, lot.stops))
