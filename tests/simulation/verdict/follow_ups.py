"""A cancel leaves no entry resting, a lot's targets are where its signals put them, and a trail never loosens."""

from itertools import pairwise
from math import inf

from tests.simulation.verdict.history import ABSENT_MS, TRAVEL_MS
from tests.simulation.verdict.opens import PRICE_AGE_MS
from tests.simulation.verdict.signals import is_cancel, is_target_move, may_reach, must_reach, target_levels


def always(history):
    for signal in history.signals:
        lies = _lies_of_a_cancel if is_cancel(signal) else _lies_of_a_move if is_target_move(signal) else None
        for at, result in history.results(signal)[:1] if lies else ():
            yield from (
                f"contradicted: {history.name} {signal['id']} {lie}" for lie in lies(history, signal, at, result)
            )
    for lot in history.lots.values():
        if "trailing_stop" in lot.signal and not history.edits(lot):
            yield from _never_loosened(history, lot)


def in_the_end(history):
    for lot in history.lots.values():
        standing = [order.trigger_price or order.price for order in lot.orders if order.is_open and _is_target(order)]
        if standing:
            tick, levels = history.markets[lot.signal["symbol"]].tick, _final_targets(history, lot)
            if stray := [price for price in standing if not any(abs(price - level) <= tick for level in levels)]:
                yield f"not as asked: {history.name} {lot.id} has a target at {stray[0]}"


def _is_target(order):
    return order.reduces and order.kind in ("target", "limit")


def _final_targets(history, lot):
    """Those of the last move that surely took effect, or of any later one that may have."""
    moves = [move for move in history.target_moves(lot) if history.result(move).status in ("protected", "resting")]
    sure = [move for move in moves if must_reach(move, lot.signal) and not history.result(move).detail]
    sure = [move for move in sure if history.told_remaining(lot, history.posted(move))]
    last = max(sure, key=lambda move: move["created_at"], default=lot.signal)
    signals = [last, *(move for move in moves if move["created_at"] >= last["created_at"])]
    return [level for signal in signals for level in target_levels(signal, lot.price)]


def _never_loosened(history, lot):
    """In the order in which they were intended, since a request can arrive late. One that is refused is taken back."""
    intended = {label.client_id: (label.at, number) for number, label in enumerate(lot.labels)}
    if not lot.filled or any(result.status == "rejected" for result in _moves_results(history, lot)):
        return
    entered_at = [label.at for label in lot.labels if label.leg == "entry"][-1]  # Earlier tries had their own stops.
    # A first stop is journalled after it has left, and much later if its owner was replaced meanwhile.
    stops = sorted(lot.stops, key=lambda stop: min(intended.get(stop.client_id, (0, 0)), (stop.created_ms, inf)))
    stops = [stop for stop in stops if stop.created_ms >= entered_at]
    for earlier, later in pairwise(stops):
        if (later.trigger_price - earlier.trigger_price) * lot.sign < 0:
            yield f"loosened: {history.name} {lot.id} from {earlier.trigger_price} to {later.trigger_price}"


def _moves_results(history, lot):
    moves = (signal for signal in history.signals if "action" in signal and may_reach(signal, lot.signal))
    return [result for move in moves for _, result in history.results(move)]


def _lies_of_a_cancel(history, signal, at, result):
    lots = [lot for lot in history.lots.values() if must_reach(signal, lot.signal)]
    if (result.status, result.reason) in (("cancelled", "signal"), ("denied", "nothing_to_cancel")):
        for lot in lots:
            rested = any(e.kind == "limit" and e.created_ms < at < (e.ended_ms or at + 1) for e in lot.entries)
            if rested and lot.id not in history.facts.hidden:
                yield f"was {result.status}, and the entry of {lot.id} still rested"
    elif result.status != "unknown":
        yield f"was {result.status}, {result.reason}, with nothing against it"
    elif history.traits.enforces_deadline and not history.was_hindered(history.posted(signal) - ABSENT_MS, at):
        yield "was unknown, though every request was answered"


def _lies_of_a_move(history, signal, at, result):
    lots = [lot for lot in history.lots.values() if may_reach(signal, lot.signal) and lot.labels]
    posted = history.posted(signal)
    match result.status, result.reason:
        case "protected" | "resting", _:
            if not lots:
                yield f"was {result.status}, with no lot to move"
        case ("closed", _) | ("denied", "nothing_to_move"):
            if kept := [lot for lot in lots if history.was_there_for(lot, signal, at)]:
                yield f"was {result.status}, {result.reason}, and {kept[0].id} was held"
        case "denied", "target_wrong_side":
            prices = history.prices(signal["symbol"], posted - PRICE_AGE_MS - TRAVEL_MS, at)
            fills = [(lot.sign, lot.price if lot.filled else lot.signal.get("price", prices[0])) for lot in lots]
            if not any(
                (t - p) * sign <= 0 for sign, fill in fills for t in target_levels(signal, fill) for p in prices
            ):
                yield "was on the wrong side of no price"
        case "denied", "superseded":
            if not any(m["created_at"] > signal["created_at"] for lot in lots for m in history.target_moves(lot)):
                yield "was superseded by nothing"
        case _:
            yield f"was {result.status}, {result.reason}, with nothing against it"
