"""What a signal asks for, as docs/reference/signals.md puts it. A signal is the dict that the script sent."""

from decimal import Decimal

SIGN = {"long": 1, "short": -1}
OPPOSITE = {"long": "short", "short": "long"}


def is_open(signal):
    return "action" not in signal


def is_close(signal):
    return signal.get("action") == "close"


def is_partial_close(signal):
    return is_close(signal) and ("percent" in signal or "amount" in signal)


def is_move(signal):
    return signal.get("action") == "move_stop"


def is_target_move(signal):
    return signal.get("action") == "move_target"


def is_cancel(signal):
    return signal.get("action") == "cancel"


def are_apart(one, other):
    return "strategy" in one and "strategy" in other and one["strategy"] != other["strategy"]


def share_of(close, held):
    return min(Decimal(held), close["amount"]) if "amount" in close else Decimal(held) * close["percent"] / 100


def position_of(signal):
    return signal["symbol"], signal["side"]


def acts_on(signal):
    """The position whose lots it may close or change. An open closes the other side."""
    return (signal["symbol"], OPPOSITE[signal["side"]]) if is_open(signal) else position_of(signal)


def may_reach(signal, opened):
    if are_apart(signal, opened) or signal.get("lot", opened["id"]) != opened["id"]:
        return False
    return acts_on(signal) == position_of(opened) and opened["created_at"] <= _latest(signal)


def must_reach(signal, opened):
    """Between signals of one millisecond arrival decides, and partitions overtake each other."""
    return may_reach(signal, opened) and _latest(opened) < signal["created_at"]


def _latest(signal):
    """A stamp in whole seconds covers that second."""
    return signal["created_at"] + (0 if signal["created_at"] % 1000 else 999)


def ends_lots(signal):
    return is_open(signal) or (is_close(signal) and not is_partial_close(signal))


def is_distance(level):
    return isinstance(level, str) and level.endswith("%")


def stop_level(signal, fill_price):
    return _level(signal["stop_loss"], -SIGN[signal["side"]], fill_price)


def target_levels(signal, fill_price):
    targets = signal.get("take_profit", [])
    levels = [target["price"] for target in targets] if isinstance(targets, list) else [targets]
    return [_level(level, SIGN[signal["side"]], fill_price) for level in levels]


def _level(level, sign, fill_price):
    return fill_price * (1 + sign * Decimal(level[:-1]) / 100) if is_distance(level) else Decimal(level)
