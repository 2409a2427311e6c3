"""From what a sender wrote to a `Signal`, or to the reason why not."""

import difflib
import hashlib
import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import orjson

from onceward_schemas import values
from onceward_schemas.message import plain, to_json
from onceward_schemas.redaction import redact
from onceward_schemas.result import Reason
from onceward_schemas.signal import BREAK_EVEN, Action, Side, Signal
from onceward_schemas.splitting import split_signals
from onceward_schemas.symbols import symbol_key

__all__ = ["Invalid", "digest", "parse_signal", "read_json", "redact", "signal_from", "split_signals"]

MAX_SIGNAL_BYTES = 64 * 1024
SIZES = ("amount", "notional", "equity_percent", "risk_percent")
SIDES = {"long": Side.LONG, "short": Side.SHORT, "buy": Side.LONG, "sell": Side.SHORT}
COMMON_FIELDS = ("id", "created_at", "account", "group", "symbol", "action", "side", "strategy", "meta")
ACTION_FIELDS = {
    Action.OPEN: (
        *SIZES,
        *("price", "expires_in_s", "signal_price", "stop_loss", "trailing_stop", "take_profit", "break_even"),
        *("leverage", "allow_repeat"),
    ),
    Action.CLOSE: ("percent", "amount", "lot", "allow_repeat"),
    Action.CANCEL: ("lot",),
    Action.MOVE_STOP: ("stop_loss", "lot"),
    Action.MOVE_TARGET: ("take_profit", "lot"),
}
REQUIRED_FIELDS = {
    Action.OPEN: ("created_at", "symbol", "side"),
    Action.CLOSE: ("created_at", "symbol"),
    Action.CANCEL: ("created_at", "symbol"),
    Action.MOVE_STOP: ("created_at", "symbol", "stop_loss"),
    Action.MOVE_TARGET: ("created_at", "symbol", "take_profit"),
}
NEED_SIDE_OR_LOT = (Action.CLOSE, Action.CANCEL)
READERS: dict[str, Callable[[object], Any]] = {
    "id": values.identifier,
    "created_at": values.moment,
    "account": values.name,
    "group": values.name,
    "symbol": values.symbol,
    "action": lambda value: Action(values.keyword(value, *Action)),
    "side": lambda value: values.keyword(value, *SIDES),
    "strategy": values.strategy,
    "amount": values.positive,
    "notional": values.positive,
    "equity_percent": lambda value: values.percentage(value, 10_000),  # over 100 is leverage
    "risk_percent": values.percentage,
    "percent": values.percentage,
    "price": values.positive,
    "expires_in_s": values.lifetime,
    "signal_price": values.positive,
    "stop_loss": values.stop,
    "trailing_stop": values.trail,
    "take_profit": values.targets,
    "leverage": values.leverage,
    "break_even": values.flag,
    "lot": values.identifier,
    "allow_repeat": values.flag,
    "meta": values.meta,
}
# What other trading tools call them, for "did you mean".
_OTHER_NAMES = {
    **dict.fromkeys(("qty", "quantity", "size", "volume"), "amount"),
    **dict.fromkeys(("sl", "stop", "stop_price"), "stop_loss"),
    **dict.fromkeys(("tp", "target", "targets"), "take_profit"),
    **dict.fromkeys(("ticker", "pair", "instrument"), "symbol"),
    **dict.fromkeys(("time", "timestamp"), "created_at"),
    **dict.fromkeys(("trail", "trailing", "tsl"), "trailing_stop"),
    "signal_id": "id",
}
# Not orjson, which rounds numbers to floats and keeps the last of two equal keys in silence.
_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal, object_pairs_hook=values.merged
)


class Invalid(Exception):
    """A signal that cannot be used, with its id and account where those could be read."""

    def __init__(self, reason: Reason, detail: str, signal_id: str | None = None, account: str | None = None) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.signal_id = signal_id
        self.account = account


def parse_signal(value: bytes | None) -> Signal:
    return signal_from(read_json(value))


def read_json(value: bytes | None) -> object:
    """Decode one signal's bytes, with every number as an exact `Decimal`."""
    if value is None:
        raise Invalid(Reason.EMPTY, "The record is a tombstone: it has no value.")
    if len(value) > MAX_SIGNAL_BYTES:
        raise Invalid(Reason.TOO_LARGE, f"The signal is {len(value)} bytes, and may be at most 64 KiB.")
    if not value.strip():
        raise Invalid(Reason.EMPTY, "The record is empty.")
    try:
        return _DECODER.decode(value.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Invalid(Reason.NOT_JSON, f"Not JSON: byte {error.start + 1} is not UTF-8 text.") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno} of the signal, " if error.lineno > 1 else ""
        raise Invalid(Reason.NOT_JSON, f"Not JSON: {error.msg} ({line}column {error.colno}).") from None
    except RecursionError:
        raise Invalid(Reason.BAD_VALUE, "The signal is nested too deep.") from None
    except ArithmeticError:
        raise Invalid(Reason.BAD_VALUE, "A number's exponent is out of range.") from None


def signal_from(fields: object) -> Signal:
    """Read a decoded JSON object."""
    if not isinstance(fields, Mapping):
        raise Invalid(Reason.BAD_VALUE, f"A signal must be a JSON object, not {values.shown(fields)}.")
    given = values.by_name(fields)
    try:
        return _signal(given)
    except Invalid as error:
        raise Invalid(error.reason, error.detail, _if_readable(given, "id"), _if_readable(given, "account")) from None


def digest(signal: Signal) -> str:
    """A hash of what the signal asks for, whatever its id, spelling or order of keys."""
    # Without defaults, so that a field added later changes no digest.
    content = signal.model_dump(exclude={"id"}, exclude_defaults=True)
    content["symbol"] = symbol_key(signal.symbol)
    content |= {field: content[field].casefold() for field in ("account", "group", "strategy") if field in content}
    return hashlib.sha256(orjson.dumps(content, default=plain, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]


def _signal(given: dict[str, object]) -> Signal:
    for field in given:
        if field not in READERS:
            raise Invalid(Reason.UNKNOWN_FIELD, f"Unknown field {values.shown(field)}.{_suggestion(field)}")
    read = {field: _read(field, value) for field, value in given.items()}
    action = read.get("action", Action.OPEN)
    _check_fields(action, read)
    if "side" in read:
        read["side"] = _side(action, read["side"])
    if len(to_json(read.get("meta"))) > MAX_SIGNAL_BYTES:
        raise Invalid(Reason.TOO_LARGE, "meta is over 64 KiB.")
    signal = Signal.model_validate({"id": ""} | read)
    return signal if signal.id else signal.model_copy(update={"id": digest(signal)})


def _read(field: str, value: object) -> Any:
    if value is values.CONFLICT:
        raise Invalid(Reason.BAD_VALUE, f"{field} is given twice, with different values.")
    try:
        return READERS[field](value)
    except ValueError as error:
        raise Invalid(Reason.BAD_VALUE, f"{field} {error}.") from None


def _if_readable(given: dict[str, object], field: str) -> str | None:
    try:
        return str(_read(field, given.get(field)))
    except Invalid:
        return None


def _suggestion(field: str) -> str:
    close = difflib.get_close_matches(field[:40], [*READERS, *_OTHER_NAMES], n=1, cutoff=0.7)
    return f" Did you mean {_OTHER_NAMES.get(close[0], close[0])}?" if close else " Your own data belongs in meta."


def _check_fields(action: Action, read: dict[str, Any]) -> None:
    for field in read:
        if field not in COMMON_FIELDS and field not in ACTION_FIELDS[action]:
            takes = ", ".join(ACTION_FIELDS[action])
            raise Invalid(Reason.BAD_VALUE, f"{field} does not apply to the action {action}, which takes {takes}.")
    for field in REQUIRED_FIELDS[action]:
        if field not in read:
            raise Invalid(Reason.MISSING_FIELD, f"{field} is missing.")
    _check_one_of(("account", "group"), read)
    if action is Action.OPEN:
        _check_one_of(SIZES, read)
    if action in NEED_SIDE_OR_LOT and "side" not in read and "lot" not in read:
        raise Invalid(Reason.MISSING_FIELD, "side is missing.")
    if "percent" in read:
        _check_one_of(("percent", "amount"), read)
    if action is Action.OPEN and read.get("stop_loss") == BREAK_EVEN:
        raise Invalid(
            Reason.BAD_VALUE, "stop_loss can be break_even only in move_stop. An open takes break_even: true."
        )
    if action is Action.MOVE_TARGET and not read["take_profit"]:
        raise Invalid(Reason.BAD_VALUE, "take_profit is empty. Give at least one target.")
    if "expires_in_s" in read and "price" not in read:
        raise Invalid(Reason.BAD_VALUE, "expires_in_s applies only to a limit entry, and price is missing.")


def _check_one_of(fields: tuple[str, ...], read: dict[str, Any]) -> None:
    present = [field for field in fields if field in read]
    if not present:
        raise Invalid(Reason.MISSING_FIELD, f"One of {', '.join(fields[:-1])} or {fields[-1]} is needed.")
    if len(present) > 1:
        raise Invalid(Reason.BAD_VALUE, f"Give only one of {' and '.join(present)}.")


def _side(action: Action, word: str) -> Side:
    if action is not Action.OPEN and word in ("buy", "sell"):
        raise Invalid(
            Reason.BAD_VALUE,
            f"side '{word}' is ambiguous with the action {action}: it could be the order's side or the position's. "
            "Name the position: long or short.",
        )
    return SIDES[word]
