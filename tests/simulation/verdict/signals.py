"""What a signal asks for, as docs/reference/signals.md puts it. A signal is the dict that the script sent."""

from decimal import Decimal

SIGN = {"long": 1, "short": -1}
OPPOSITE = {"long": "short", "short": "long"}


def is_open(signal):
    return "action" not in signal


def is_close(signal):
    return signal.get("action") == "close"


def is_partial_close(signal):
    return is_close(signal) and "percent" in signal


def is_move(signal):
    return signal.get("action") == "move_stop"


def position_of(signal):
    return signal["symbol"], signal["side"]


def acts_on(signal):
    """The position whose lots it may close or change. An open closes the other side."""
    return (signal["symbol"], OPPOSITE[signal["side"]]) if is_open(signal) else position_of(signal)


def may_reach(signal, opened):
    return acts_on(signal) == position_of(opened) and opened["created_at"] <= signal["created_at"]


def must_reach(signal, opened):
    """Between signals of one millisecond arrival decides, and partitions overtake each other."""
    return may_reach(signal, opened) and opened["created_at"] < signal["created_at"]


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
