"""The owner's position never shrinks through us, and no lot's exits sell more than it bought."""

from itertools import pairwise

from tests.simulation.verdict.history import REACT_MS, SWEEP_MS, TRAVEL_MS
from tests.simulation.verdict.signals import are_apart
from tests.simulation.verdict.spans import longest_gap


def always(history):
    for harm, is_excused, _ in _oversales(history):
        if not is_excused:
            yield harm
    cancelled = {request.client_id for request in history.ledger.requests_for("cancel")}
    for order in history.ledger.orders + history.ledger.conditionals:
        if order.origin == "manual" and order.client_id in cancelled:
            yield f"a foreign order was cancelled: {order.client_id}"


def in_the_end(history):
    """Even what is excused must be owned up to."""
    for harm, is_excused, at in _oversales(history):
        if is_excused and not history.alerts("oversold"):
            yield f"no oversold alert: at {at}, {harm}"


def strangers_left_alone(sim, published):
    """The script gives an account a stranger's key only while it has a lot, which lives elsewhere."""
    for account, stranger in sim.facts.wrong_keys:
        for request in sim.venue.account_ledger(stranger).requests:
            if request.operation in ("entry", "stop", "target", "close", "cancel"):
                yield f"wrong account: a {request.operation} of {account} went to {stranger}"
        if not published.alerts[account, "wrong_account"]:
            yield f"wrong account: {account} had the key of {stranger}, and no alert said so"


def _oversales(history):
    lot_of = {fill.id: lot for lot in history.lots.values() for fill in lot.fills}
    for before, after in pairwise(history.moments):
        if not (lot := after.fill and lot_of.get(after.fill.id)):
            continue
        fill, name = after.fill, f"{history.name} {lot.id}'s {lot.source_of(after.fill).kind} order"
        if shrunk := [position for position in before.rest if after.owners(position) < before.owners(position)]:
            [position] = shrunk
            raced = _is_a_moves_overlap(history, lot, fill) or _fired_as_it_was_resent(lot, fill)
            excused = raced or _could_not_be_seen(history, lot, fill, position)
            taken = before.owners(position) - after.owners(position)
            if not (excused and (_was_bought_back(lot, fill) or _left_no_trace(history, fill))):
                yield f"sold the owner's: {name} took {taken} at {fill.time_ms}", excused, fill.time_ms
        elif (excess := _excess(lot, fill)) > 0 and not _all_were_ending(history, before, lot, fill):
            harm = f"oversold: {name} sold {excess} of another lot at {fill.time_ms}"
            excused = _raced_another_exit(history, lot, fill) or _stood_without_its_entry(history, lot, fill)
            if _was_beside_another_strategy(history, before, lot, fill):
                harm = f"sold another strategy's: {name} sold {excess} too much at {fill.time_ms}"
                excused = _is_a_moves_overlap(history, lot, fill) or _fired_as_it_was_resent(lot, fill)
            if not (excused and _was_bought_back(lot, fill)):
                yield harm, excused, fill.time_ms


def _was_bought_back(lot, fill):
    """A stated limit: an early stop can fire while its entry is on its way. The two then cancel out, with no alert."""
    return _excess(lot, fill) > 0 and _oversold_after(lot, lot.fills[-1]) <= 0


def _left_no_trace(history, fill):
    """A stated limit: the owner undid the trade before a read could show it, so the position never looked wrong."""
    manual = [each for each in history.ledger.fills if each.origin == "manual" and each.symbol == fill.symbol]
    unseen = [each for each in manual if not history.had_time_to_act(fill.time_ms, each.time_ms)]
    return bool(unseen) and sum(each.quantity if each.side == "buy" else -each.quantity for each in unseen) == 0


def _was_beside_another_strategy(history, before, lot, fill):
    """For long enough to have been treated like the owner's position."""
    others = (each for each in history.lots.values() if each.position == lot.position and before.left(each))
    apart = (each for each in others if are_apart(each.signal, lot.signal))
    return any(history.had_time_to_act(each.labels[0].at, fill.time_ms) for each in apart)


def _excess(lot, fill):
    return 0 if lot.is_purchase(fill) else _oversold_after(lot, fill)


def _oversold_after(lot, fill):
    return sum(-each.quantity if lot.is_purchase(each) else each.quantity for each in lot.fills if each.id <= fill.id)


def _is_a_moves_overlap(history, lot, fill):
    """A stated limit: the new stop is confirmed before the old one is cancelled, which takes one round trip."""
    fired = [lot.source_of(sale) for sale in lot.sales if sale.id <= fill.id]
    stops = [order for order in fired if order.kind == "stop"]
    if len(stops) != 2 or fired[-1].kind != "stop":
        return False
    old, new = sorted(stops, key=lambda stop: stop.id)
    is_a_move = (old.trigger_price, old.quantity) != (new.trigger_price, new.quantity)
    return is_a_move and longest_gap(new.created_ms, fill.time_ms, history.hindrances) <= TRAVEL_MS


def _fired_as_it_was_resent(lot, fill):
    """A stated limit: a stop frees its id by firing, which it can do between the look at the price and the retry."""
    retry = lot.source_of(fill)
    twins = (sale for sale in lot.sales if (first := lot.source_of(sale)) is not retry and first.kind == "stop")
    fired_at = (sale.time_ms for sale in twins if lot.source_of(sale).client_id == retry.client_id)
    return retry.kind == "stop" and any(0 <= retry.created_ms - at <= TRAVEL_MS for at in fired_at)


def _could_not_be_seen(history, lot, fill, position):
    """A stated limit: the owner opened it while onceward was down, or since it last read the position."""
    opened = max(
        (
            after.at
            for before, after in pairwise(history.moments)
            if after.at <= fill.time_ms and after.owners(position) and not before.owners(position)
        ),
        default=0,
    )
    seen = history.first_read(("positions", "balance"), fill.symbol, after=opened)
    return lot.labels[0].at <= seen and not history.had_time_to_act(seen, fill.time_ms)


def _all_were_ending(history, before, lot, fill):
    """Where the whole position is ours and should go, it is all one whose close sells it."""
    others = (other for other in history.lots.values() if other is not lot and other.position == lot.position)
    return all(history.was_told_to_end(other, fill.time_ms) for other in others if before.left(other))


def _stood_without_its_entry(history, lot, fill):
    """A stated limit: a limit entry's early stop stands for a moment before the entry rests, and after it has ended."""
    stop = lot.source_of(fill)
    bought = sum(each.quantity for each in lot.fills if lot.is_purchase(each) and each.id < fill.id)
    if stop.kind != "stop" or "price" not in lot.signal or stop.quantity <= bought:
        return False
    if not (entry := next((order for order in lot.entries if order.created_ms <= fill.time_ms), None)):
        return longest_gap(stop.created_ms, fill.time_ms, history.hindrances) <= TRAVEL_MS
    if entry.is_open:
        return False
    if any(request.operation == "cancel" and request.client_id == entry.client_id for request in lot.requests):
        return longest_gap(entry.ended_ms, fill.time_ms, history.hindrances) <= TRAVEL_MS
    seen = history.first_read(("open_orders",), fill.symbol, after=entry.ended_ms)
    return not history.had_time_to_act(seen, fill.time_ms)


def _raced_another_exit(history, lot, fill):
    """With no foreign position, a lot's stop rests beside its targets and its close, so two can meet."""
    earlier = [sale for sale in lot.sales if sale.id < fill.id]
    if not earlier:
        return False
    this, other = lot.source_of(fill), lot.source_of(earlier[-1])
    waited = longest_gap(earlier[-1].time_ms, fill.time_ms, history.hindrances)
    if this.kind != "market":
        return waited <= SWEEP_MS + REACT_MS  # It goes once a sweep has shown the other's fill.
    # A close looks at the lot's other exits first, and never follows a close that is unknown.
    return other.kind != "market" and waited <= TRAVEL_MS
