"""Once everything has healed, each signal has a final result, and the venue has exactly what the results say."""

from decimal import Decimal

UNFINISHED = ("unknown", "filled", "resting")


def answered(history):
    for signal in history.signals:
        result = history.result(signal)
        is_a_move = result and result.action in ("move_stop", "move_target")  # Its `resting` is final.
        if result is None or (
            result.status in UNFINISHED and result.reason != "dust" and not (is_a_move and result.status == "resting")
        ):
            yield f"no final result: {history.name} {signal['id']} is {result and result.status}"


def in_the_end(history):
    last = history.moments[-1]
    for (symbol, side), rest in last.rest.items():
        if rest < 0:
            yield f"contradicted: {history.name} holds {-rest} less {side} {symbol} than its lots"
    for lot in history.lots.values():
        name, result = f"{history.name} {lot.id}", history.result(lot.signal)
        if result.filled != lot.filled:
            yield f"contradicted: {name} ends with a fill of {result.filled}"
        elif lot.filled and abs((result.average_price or 0) - lot.price) > Decimal("0.0001"):
            yield f"contradicted: {name} ends with a price of {result.average_price}"
        elif (result.remaining or 0) != last.left(lot):
            yield f"contradicted: {name} ends with {result.remaining} remaining, and has {last.left(lot)}"
        yield from _has_its_orders(history, lot, name, result)


def _has_its_orders(history, lot, name, result):
    standing = [order for order in lot.orders if order.is_open]
    if result.status != "protected":
        yield from (f"leftover: {name} is {result.status}, and has an open {order.kind}" for order in standing)
        return
    step = history.markets[lot.signal["symbol"]].step
    size = result.remaining // step * step
    stops = [(order.quantity, order.trigger_price) for order in standing if order.kind == "stop"]
    # A lot that is larger than one order may be has several.
    if sum(quantity for quantity, _ in stops) != size or {trigger for _, trigger in stops} != {result.stop_price}:
        yield f"contradicted: {name} is protected for {result.remaining} at {result.stop_price}, and has {stops}"
    targets = sum(order.quantity for order in standing if order.kind == "target")
    if result.target_status == "watched":
        if targets >= size:
            yield f"leftover: {name} has its targets watched, and at the venue"
    elif targets not in _targets_due(history, lot, size):
        yield f"leftover: {name} has targets for {targets} of {result.remaining}"


def _targets_due(history, lot, size):
    if "take_profit" in lot.signal:
        return (size,)
    return (0, size) if history.target_moves(lot) else (0,)


def flat(history):
    for lot in history.lots.values():
        if history.result(lot.signal).remaining:
            yield f"leftover: {history.name} has {lot.id} after flatten"
