"""Within the time limit, each lot's own fills have its own stops, or are being closed."""

from itertools import pairwise

from tests.simulation.verdict.history import RETRY_MS, SWEEP_MS, TIMEOUT_MS, TRAVEL_MS
from tests.simulation.verdict.lots import order_id_in
from tests.simulation.verdict.signals import is_partial_close
from tests.simulation.verdict.spans import FOREVER, gaps, overlaps
from tests.simulation.world import POLICY

WITHIN_MS = POLICY.protect_within_s * 1000 + TRAVEL_MS
LAST_TRY_MS = TIMEOUT_MS + RETRY_MS
"""A lot that is found late gets one try at its stop, and the time to read it back, before it is closed."""
STOP_TIMEOUT_MS = POLICY.protect_within_s * 1000 / 5
"""A reply to a stop that takes longer is not waited for."""


def always(history):
    yield from _stop_came_before_liquidation(history)
    for lot in history.lots.values():
        for start, end in bare_spans(history, lot):
            if _is_overdue(unexcused(history, lot, start, end)):
                yield f"bare: {history.name} {lot.id} for {end - start} ms from {start}"
        if history.traits.own_trade:  # A trade's stop is replaced, or goes with it.
            stops = {stop.client_id for stop in lot.stops}
            if any(r.operation == "cancel" and r.executed and r.client_id in stops for r in lot.requests):
                yield f"bare: {history.name} cancelled the only stop of {lot.id}"


def _stop_came_before_liquidation(history):
    """Or else an alert said that it would not."""
    if history.is_isolated and not history.alerts("liquidation_first"):
        for before, after in pairwise(history.moments):
            if after.fill and after.fill.origin == "liquidation" and after.at not in history.facts.liquidations:
                held = (lot for lot in history.lots.values() if before.left(lot) > after.surely_left(lot))
                yield from (f"liquidated before its stop: {history.name} {lot.id}" for lot in held)


def bare_spans(history, lot):
    """Each time that the lot was larger than its stops. Whatever shares a millisecond is one step."""
    if not lot.filled:
        return
    stops, since = lot.stops, None
    times = {moment.at for moment in history.moments}
    ends = {stop.id: stop.ended_ms or FOREVER for stop in stops}
    ends |= {edit.before.id: edit.at for edit in history.edits(lot) if edit.loosens}
    times |= {edit.at for edit in history.edits(lot)}
    times |= {at for stop in stops for at in (stop.created_ms, stop.updated_ms, *(at for at, _ in stop.resized))}
    for at in sorted(times):
        standing = (stop for stop in stops if stop.created_ms <= at < ends[stop.id])
        held = history.sellable(lot, history.at(at).surely_left(lot))
        is_bare = held > sum(stop.quantity_at(at) for stop in standing)
        if is_bare and since is None:
            since = at
        elif not is_bare and since is not None:
            yield since, at
            since = None
    if since is not None:
        yield since, history.now


def unexcused(history, lot, start, end):
    """The lengths of the stretches of a bare span that nothing excuses."""
    excuses = [*history.outages, *_closing(history, lot), *_waits(history, lot), *_tampered(history, lot)]
    return [high - low for low, high in gaps(start, end, excuses)]


def _is_overdue(stretches):
    """An excuse stops the clock, and does not set it back."""
    total = 0
    for stretch in stretches:
        total += stretch
        if total > WITHIN_MS and stretch > LAST_TRY_MS:
            return True
    return False


def _closing(history, lot):
    """The promise is a stop, or a close under way. That is one for all of the lot, until its fate can be known."""
    for label in lot.labels:
        if label.leg != "close":
            continue
        is_a_share = label.target is not None or is_partial_close(history.facts.signals.get(label.signal_id, {}))
        if not is_a_share or lot.size_of(label) >= history.sellable(lot, history.at(label.at).surely_left(lot)):
            yield _in_doubt(history, lot, label)


def _waits(history, lot):
    """Only ours comes before the time limit: beside the owner's coins nothing follows an unknown stop or sale."""
    if history.traits.own_trade:
        return
    doubts = [_in_doubt(history, lot, label) for label in lot.labels if label.leg in ("stop", "close")]
    for start, end in (*doubts, *_first_stop_in_doubt(history, lot)):
        # A position that has gone is believed in until the next sweep.
        if history.traits.spot or history.foreign_held(lot, start - SWEEP_MS, end):
            yield start, end


def _first_stop_in_doubt(history, lot):
    """It needs no intent of its own, so it is unknown if its sender dies, or the venue fails to attach it."""
    sent = lot.labels[0].at
    if history.lost_its_attachment(lot) or overlaps(sent, sent + TIMEOUT_MS, history.facts.downtime):
        shown = min((stop.created_ms + 2 * RETRY_MS for stop in lot.stops), default=FOREVER)
        yield sent, min(shown, history.absent_by(max(sent + TIMEOUT_MS, lot.purchases[0].time_ms)))


def _in_doubt(history, lot, label):
    """From an order's intent until the venue refuses it or has it, or else until it may be called absent."""
    # A first stop leaves before the journal has its label, and a later try under one id after.
    is_first_try = label is next(each for each in lot.labels if each.client_id == label.client_id)
    since = 0 if is_first_try else label.at
    tries = (r for r in lot.requests if r.operation == label.leg and order_id_in(r) == label.client_id)
    request = next((r for r in tries if r.arrived_ms >= since), None)
    start, given_up = min(label.at, request.arrived_ms if request else FOREVER), history.absent_by(label.at)
    if request and history.sim.profile.is_refusal(request):
        was_heard = not overlaps(request.arrived_ms, request.answered_ms + TRAVEL_MS, history.facts.downtime)
        if label.leg == "stop" and request.answered_ms - request.arrived_ms > STOP_TIMEOUT_MS:
            was_heard = False
        return start, request.answered_ms if was_heard else given_up
    for order in lot.orders:
        is_it = order.client_id == label.client_id or (order in lot.closes and lot.label_of(order) is label)
        if is_it and order.status != "vanished" and order.created_ms >= since:
            is_plain = request and not request.fault
            return start, min(given_up, order.created_ms + (0 if is_plain else 2 * RETRY_MS))
    return start, given_up


def _tampered(history, lot):
    """A stop that someone else cancels or edits, or that is refused as it fires, is noticed at the next sweep."""
    refused = [(stop.updated_ms, stop) for stop in lot.stops if stop.status == "rejected"]
    for at, order in history.facts.tampered + refused:
        if any(stop.id == order.id for stop in lot.stops):
            yield at, history.first_read(("open_orders",), order.symbol, after=at)


def measure(history):
    """The longest unexcused stretch, and the bare time in all while something was down."""
    longest = while_down = 0
    for lot in history.lots.values():
        for start, end in bare_spans(history, lot):
            longest = max(longest, sum(unexcused(history, lot, start, end)))
            if overlaps(start, end, history.outages):
                while_down += end - start - sum(high - low for low, high in gaps(start, end, history.outages))
    return longest, while_down
