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
    return _levels(history, lot, (lot.signal, *moves))


def _moves_of(history, lot):
    return [signal for signal in history.signals if is_move(signal) and may_reach(signal, lot.signal)]


def _levels(history, lot, signals):
    return [level for signal in signals for level in _asked_levels(history, lot, signal)] + _unasked_levels(
        history, lot
    )


def _asked_levels(history, lot, signal):
    tick, asked = history.markets[signal["symbol"]].tick, signal["stop_loss"]
    if asked == "break_even":
        return [(lot.price, tick)] if lot.filled else []
    if not is_distance(asked):
        return [(asked, tick)]
    if is_move(signal):  # From the price when it was decided.
        done = next((at for at, _ in history.results(signal)), history.now)
        prices = history.prices(signal["symbol"], history.posted(signal) - PRICE_AGE_MS, done)
        return [(stop_level(signal, price), tick) for price in prices]
    # One that went early may stay within a twentieth of the distance, and if it trails, wherever it is the tighter.
    level = stop_level(signal, lot.price)
    early = [(stop.trigger_price, 0) for stop in lot.stops[:1] if "trailing_stop" in signal]
    return [(level, tick + abs(lot.price - level) / 20), *early]


def _trailed_levels(history, lot):
    if "trailing_stop" not in lot.signal or not lot.filled:
        return []
    prices = [lot.price, *history.prices(lot.signal["symbol"], lot.purchases[0].time_ms - TRAVEL_MS, history.now)]
    trail, tick = lot.signal | {"stop_loss": lot.signal["trailing_stop"]}, history.markets[lot.signal["symbol"]].tick
    return [(stop_level(trail, price), tick) for price in prices]


def _unasked_levels(history, lot):
    """The entry's price once a target has been reached, a tighter trigger that the owner chose, and the trail's."""
    levels = [(edit.after.trigger_price, 0) for edit in history.edits(lot) if not edit.loosens]
    if lot.signal.get("break_even") and _reached_a_target(lot):
        levels.append((lot.price, history.markets[lot.signal["symbol"]].tick))
    return levels + _trailed_levels(history, lot)


def _reached_a_target(lot):
    sold = any(lot.source_of(sale).kind in ("target", "limit") for sale in lot.sales)
    return sold or any(label.leg == "close" and label.target is not None for label in lot.labels)


def _final_levels(history, lot):
    """The last move that surely found the lot open, or any later one that may have."""
    moves = [move for move in _moves_of(history, lot) if history.result(move).status in ("protected", "resting")]
    sure = [m for m in moves if must_reach(m, lot.signal) and history.told_remaining(lot, history.posted(m))]
    sure = [move for move in sure if "is unchanged" not in (history.result(move).detail or "")]
    last = max(sure, key=lambda move: move["created_at"], default=lot.signal)
    signals = [last, *(move for move in moves if move["created_at"] >= last["created_at"])]
    return _levels(history, lot, signals)


def _is_among(price, levels):
    return any(abs(price - level) <= slack for level, slack in levels)


def _lies(history, signal, at, result):
    posted = history.posted(signal)
    lots = [lot for lot in history.lots.values() if may_reach(signal, lot.signal) and (lot.filled or _rested(lot))]
    kept = [lot for lot in lots if history.was_there_for(lot, signal, at)]
    match result.status, result.reason:
        case "protected", _:
            if not any(_stood_at(history, lot, signal, at, result.stop_price) for lot in lots):
                yield f"was protected at {result.stop_price}, which is not where it put a stop"
            for lot in kept if "is unchanged" not in (result.detail or "") else ():
                if not any(
                    _is_among(each, _levels_since(history, lot, signal)) for each in _triggers(history, lot, at)
                ):
                    yield f"was protected, and the stop of {lot.id} had not moved"
        case "resting", _:
            if not any(map(_rested, lots)) or (kept and "is unchanged" not in result.detail):
                yield "was resting, of no entry that rested"
        case "denied", "would_loosen":
            if not any(_may_loosen(lot, signal) for lot in lots):
                yield "was denied as looser, though it gave a price for a stop that does not trail"
        case ("closed", _) | ("denied", "nothing_to_move"):
            if kept:
                yield f"was {result.status}, {result.reason}, and {kept[0].id} was held"
        case "denied", "superseded":
            if not any(_later_moves(history, lot, signal) for lot in lots):
                yield "was superseded by nothing"
        case "denied", "stop_wrong_side":
            prices = history.prices(signal["symbol"], posted - PRICE_AGE_MS, at)
            limits = [lot.signal["price"] for lot in lots if _rested(lot)]
            asked = [(level, lot.sign, slack) for lot in lots for level, slack in _asked_levels(history, lot, signal)]
            if not any((price - level) * sign <= slack for level, sign, slack in asked for price in (*prices, *limits)):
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


def _rested(lot):
    return "price" in lot.signal and bool(lot.labels)


def _may_loosen(lot, move):
    return "trailing_stop" in lot.signal or isinstance(move["stop_loss"], str)


def _later_moves(history, lot, signal):
    return [
        move for move in _moves_of(history, lot) if move is not signal and move["created_at"] >= signal["created_at"]
    ]


def _levels_since(history, lot, signal):
    """Where the move put the stop, or where something has put it since."""
    signals = signal, *_later_moves(history, lot, signal)
    return _levels(history, lot, signals)


def _triggers(history, lot, by):
    """Every price at which the venue has had a stop of the lot."""
    stops = [stop for stop in lot.stops if stop.created_ms <= by] + [edit.before for edit in history.edits(lot)]
    return {stop.trigger_price for stop in stops}


def _stood_at(history, lot, signal, at, price):
    return price in _triggers(history, lot, at) and _is_among(price, _levels_since(history, lot, signal))
