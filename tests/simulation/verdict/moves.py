"""A lot's stop stands where its signals put it, and a move's result says where that is."""

from tests.simulation.verdict.history import TRAVEL_MS
from tests.simulation.verdict.opens import PRICE_AGE_MS, slots_were_short
from tests.simulation.verdict.signals import is_distance, is_move, may_reach, must_reach, stop_level


def always(history):
    for signal in filter(is_move, history.signals):
        for at, result in history.results(signal)[:1]:
            yield from (
                f"contradicted: {history.name} {signal['id']} {lie}" for lie in _lies(history, signal, at, result)
            )


def in_the_end(history):
    for lot in history.lots.values():
        result = history.result(lot.signal)
        if result.status == "protected" and lot.filled:
            levels = _final_levels(history, lot)
            if not _is_among(result.stop_price, levels):
                asked = " or ".join(f"{level:.5f}" for level, _ in levels)
                yield f"not as asked: {history.name} {lot.id} has its stop at {result.stop_price}, not {asked}"


def stop_levels(history, lot, by):
    """Each price at which its stop may have stood by then, with how far from it the stop may be."""
    moves = [move for move in _moves_of(history, lot) if history.posted(move) <= by]
    return [_level(history, lot, signal) for signal in (lot.signal, *moves)] + _unasked_levels(history, lot)


def _moves_of(history, lot):
    return [signal for signal in history.signals if is_move(signal) and may_reach(signal, lot.signal)]


def _level(history, lot, signal):
    level, slack = stop_level(signal, lot.price), history.markets[signal["symbol"]].tick
    if is_distance(signal["stop_loss"]):  # One that went early may stay within a twentieth of the distance.
        slack += abs(lot.price - level) / 20
    return level, slack


def _unasked_levels(history, lot):
    """The entry's price once a target has been reached, and a tighter trigger that the owner chose."""
    levels = [(edit.after.trigger_price, 0) for edit in history.edits(lot) if not edit.loosens]
    if lot.signal.get("break_even") and _reached_a_target(lot):
        levels.append((lot.price, history.markets[lot.signal["symbol"]].tick))
    return levels


def _reached_a_target(lot):
    sold = any(lot.source_of(sale).kind in ("target", "limit") for sale in lot.sales)
    return sold or any(label.leg == "close" and label.target is not None for label in lot.labels)


def _final_levels(history, lot):
    """The last move that surely found the lot open, or any later one that may have."""
    moves = [move for move in _moves_of(history, lot) if history.result(move).status == "protected"]
    sure = [m for m in moves if must_reach(m, lot.signal) and history.told_remaining(lot, history.posted(m))]
    last = max(sure, key=lambda move: move["created_at"], default=lot.signal)
    signals = [last, *(move for move in moves if move["created_at"] >= last["created_at"])]
    return [_level(history, lot, signal) for signal in signals] + _unasked_levels(history, lot)


def _is_among(price, levels):
    return any(abs(price - level) <= slack for level, slack in levels)


def _lies(history, signal, at, result):
    posted = history.posted(signal)
    lots = [lot for lot in history.lots.values() if may_reach(signal, lot.signal) and lot.filled]
    kept = [lot for lot in lots if _was_there_for(history, lot, signal, at)]
    match result.status, result.reason:
        case "protected", _:
            if not any(_stood_at(history, lot, signal, at, result.stop_price) for lot in lots):
                yield f"was protected at {result.stop_price}, which is not where it put a stop"
            for lot in kept:
                if not any(
                    _is_among(each, _levels_since(history, lot, signal)) for each in _triggers(history, lot, at)
                ):
                    yield f"was protected, and the stop of {lot.id} had not moved"
        case ("closed", _) | ("denied", "nothing_to_move"):
            if kept:
                yield f"was {result.status}, {result.reason}, and {kept[0].id} was held"
        case "denied", "superseded":
            if not any(_later_moves(history, lot, signal) for lot in lots):
                yield "was superseded by nothing"
        case "denied", "stop_wrong_side":
            prices = history.prices(signal["symbol"], posted - PRICE_AGE_MS, at)
            if not any((price - stop_level(signal, lot.price)) * lot.sign <= 0 for lot in lots for price in prices):
                yield "was on the wrong side of no price"
        case "denied", "stop_illegal" if history.facts.banded:
            pass
        case "denied", "stop_past_liquidation" if history.is_isolated:
            pass
        case "denied", "no_stop_slot" if slots_were_short(history, signal["symbol"], at):
            pass
        case "denied", "market_closed" if history.facts.unlisted:
            pass
        case "rejected", _:
            if not any(r.operation == "stop" and r.fault for lot in lots for r in lot.requests):
                yield "was rejected, though no fault met its stop"
        case _:
            yield f"was {result.status}, {result.reason}, with nothing against it"


def _was_there_for(history, lot, signal, at):
    """Known to be open before the move, still held at its result, and not on its way out."""
    known = must_reach(signal, lot.signal) and history.told_remaining(lot, history.posted(signal) - TRAVEL_MS)
    leaving = history.was_told_to_end(lot, at) or any(label.leg == "close" for label in lot.labels)
    return known and not leaving and history.sellable(lot, history.at(at).surely_left(lot))


def _later_moves(history, lot, signal):
    return [
        move for move in _moves_of(history, lot) if move is not signal and move["created_at"] >= signal["created_at"]
    ]


def _levels_since(history, lot, signal):
    """Where the move put the stop, or where something has put it since."""
    signals = signal, *_later_moves(history, lot, signal)
    return [_level(history, lot, each) for each in signals] + _unasked_levels(history, lot)


def _triggers(history, lot, by):
    """Every price at which the venue has had a stop of the lot."""
    stops = [stop for stop in lot.stops if stop.created_ms <= by] + [edit.before for edit in history.edits(lot)]
    return {stop.trigger_price for stop in stops}


def _stood_at(history, lot, signal, at, price):
    return price in _triggers(history, lot, at) and _is_among(price, _levels_since(history, lot, signal))
