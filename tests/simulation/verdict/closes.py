"""The position that the signals lead to: what must be sold is, nothing else is, and the results say so."""

from decimal import Decimal

from tests.simulation.verdict.history import ABSENT_MS, RETRY_MS, SWEEP_MS, TRAVEL_MS
from tests.simulation.verdict.moves import stop_levels
from tests.simulation.verdict.opens import has_a_twin
from tests.simulation.verdict.signals import is_close, is_partial_close, may_reach, must_reach, share_of, target_levels
from tests.simulation.verdict.spans import longest_gap

CLOSE_MS = ABSENT_MS + SWEEP_MS
"""A close may have to wait for an order that a former owner left unknown."""


def always(history):
    for lot in history.lots.values():
        for close in lot.closes:
            if close.filled and lot.filled and not _had_a_cause(history, lot, close):
                yield f"sold for no reason: {history.name} {lot.id} at {close.created_ms}"
        yield from _ended_in_time(history, lot)
    for signal in filter(is_close, history.signals):
        name = f"{history.name} {signal['id']}"
        if is_partial_close(signal) and (sold := _sold_for(history, signal)) > (most := _most(history, signal)):
            yield f"more than its share: {name} sold {sold}, not {most}"
        for at, result in history.results(signal):
            yield from (f"contradicted: {name} {lie}" for lie in _lies(history, signal, at, result))


def in_the_end(history):
    for lot in history.lots.values():
        is_live = history.sellable(lot, history.moments[-1].left(lot)) or any(o.is_open for o in lot.entries)
        if is_live and (enders := _sure_enders(history, lot)):
            yield f"not closed: {history.name} {lot.id} has outlived {enders[0]['id']}"
    for signal in filter(is_close, history.signals):
        name, sold, told = f"{history.name} {signal['id']}", _sold_for(history, signal), history.result(signal).filled
        if told != sold:
            yield f"contradicted: {name} ends with {told} closed, and sold {sold}"
        if is_partial_close(signal) and sold < (least := _least(history, signal)):
            yield f"less than its share: {name} sold {sold}, not {least}"


def _sure_enders(history, lot):
    return [signal for signal in history.enders(lot) if must_reach(signal, lot.signal)]


def _ended_in_time(history, lot):
    held = [n for n, moment in enumerate(history.moments) if history.sellable(lot, moment.surely_left(lot))]
    if not held or not (enders := _sure_enders(history, lot)):
        return
    # An entry that stays unknown, or fills unseen, cannot be closed until it is found.
    asked = max(min(map(history.posted, enders)), lot.purchases[-1].time_ms)
    gone = min((moment.at for moment in history.moments[held[-1] + 1 :]), default=history.now)
    if (waited := longest_gap(asked, gone, history.hindrances)) > CLOSE_MS and history.traits.enforces_deadline:
        yield f"not closed: {history.name} {lot.id} was still held {waited} ms after {enders[0]['id']}"


def _had_a_cause(history, lot, close):
    label, began, at = lot.label_of(close), lot.labels[0].at, close.created_ms
    if label.signal_id:
        signal = history.facts.signals[label.signal_id]
        return may_reach(signal, lot.signal) and not history.does_nothing(signal)
    prices, tick = history.prices(close.symbol, began, at), history.markets[close.symbol].tick
    if label.target is not None:
        targets = target_levels(lot.signal, lot.price)[label.target : label.target + 1]
        targets += [level for move in history.target_moves(lot) for level in target_levels(move, lot.price)]
        return any((price - target) * lot.sign >= -tick for price in prices for target in targets)
    if any(c.at <= at and longest_gap(c.at, began, history.hindrances) < RETRY_MS for c in history.commands("flatten")):
        return True
    levels = stop_levels(history, lot, at)
    if any((level - price) * lot.sign >= -slack for level, slack in levels for price in prices):
        return True
    # For want of a stop. One that the venue was bound to refuse is no cause: that is checked before the entry.
    return history.was_hindered(began, at)


def _lots_of(history, signal):
    return [lot for lot in history.lots.values() if may_reach(signal, lot.signal)]


def _closes_for(history, signal):
    return [close for lot in _lots_of(history, signal) for close in lot.closes_for(signal["id"]) if close.filled]


def _sold_for(history, signal):
    return sum((close.filled for close in _closes_for(history, signal)), Decimal(0))


def _most(history, signal):
    """Its share of the most that its lots held while it was being sized."""
    lots, posted = _lots_of(history, signal), history.posted(signal)
    first_sale = min((close.created_ms for close in _closes_for(history, signal)), default=posted)
    # A stated limit: where reads lag behind an exit's fill, the share is of the size before it.
    since = posted - (ABSENT_MS if history.was_hindered(posted, first_sale) else 0)
    held = max(sum(moment.left(lot) for lot in lots) for moment in history.between(since, first_sale))
    # A lot that would be left too small for a stop is closed whole.
    return share_of(signal, held) + history.markets[signal["symbol"]].min_quantity


def _least(history, signal):
    """Its share of what the results had told of, if nothing else took from its lots meanwhile."""
    posted, (done, result) = history.posted(signal), history.results(signal)[-1]
    lots = [lot for lot in _lots_of(history, signal) if must_reach(signal, lot.signal)]
    if result.status != "closed" or not all(_was_undisturbed(history, lot, signal, done) for lot in lots):
        return 0
    held = sum(min(history.told_remaining(lot, posted), history.at(posted).surely_left(lot)) for lot in lots)
    step = history.markets[signal["symbol"]].step
    return share_of(signal, held) - step * (len(lots) + 1)


def _was_undisturbed(history, lot, signal, until):
    """Nothing but this signal had a claim on the lot, from its posting until then."""
    moments = history.between(history.posted(signal), until)
    own = sum(close.filled for close in lot.closes_for(signal["id"]))
    if not moments[0].left(lot):
        return True
    rivals = (s for s in history.signals if s is not signal and is_partial_close(s) and may_reach(s, lot.signal))
    if any(history.posted(s) <= until and not _was_done(history, s, history.posted(signal)) for s in rivals):
        return False
    if history.was_told_to_end(lot, until) or any(_is_unasked(label) and label.at <= until for label in lot.labels):
        return False
    return min(moment.surely_left(lot) for moment in moments) >= moments[0].left(lot) - own


def _is_unasked(label):
    return label.leg == "close" and not label.signal_id


def _was_done(history, signal, by):
    result = history.result(signal, by)
    return result and result.status != "unknown"


def _lies(history, signal, at, result):
    if result.filled > sum(close.filled for close in _closes_for(history, signal) if close.created_ms <= at):
        yield f"reported a sale of {result.filled}"
    if at != history.results(signal)[0][0] and result.status != "closed":
        return  # A refusal that is repeated says nothing of the present.
    lots = [lot for lot in _lots_of(history, signal) if must_reach(signal, lot.signal)]
    held = [lot for lot in lots if history.sellable(lot, history.at(at).surely_left(lot))]
    match result.status, result.reason:
        case "closed", _:
            if held and not is_partial_close(signal):
                yield f"was closed, and {held[0].id} was still held"
        case "denied", "nothing_to_close":
            if any(_was_there_for(history, lot, signal, at) for lot in held):
                yield f"found nothing to close, and {held[0].id} was held"
        case "duplicate", _:
            if not has_a_twin(history, signal):
                yield "was a duplicate of nothing"
        case "denied", "below_minimum" if is_partial_close(signal):
            if held and all(history.sellable(lot, history.at(at).surely_left(lot) / 4) for lot in held):
                yield "was below the minimum, of lots that are large enough"
        case "denied", "stop_illegal" if is_partial_close(signal) and history.facts.banded:
            pass
        case "unknown", _:
            if not history.was_hindered(history.posted(signal) - ABSENT_MS, at) and history.traits.enforces_deadline:
                yield "was unknown, though every request was answered"
        case _:
            yield f"was {result.status}, {result.reason}, with nothing against it"


def _was_there_for(history, lot, signal, at):
    if not history.told_remaining(lot, history.posted(signal) - TRAVEL_MS):
        return False
    return not is_partial_close(signal) or _was_undisturbed(history, lot, signal, at + ABSENT_MS)
