"""From a TradingView alert to a signal's fields. Only the alert goes in, so a resend gives the same signal."""

from collections.abc import Callable, Mapping
from decimal import Context, Decimal
from typing import TypeVar

from onceward_schemas import values
from onceward_schemas.chain import Step, side_of
from onceward_schemas.message import plain
from onceward_schemas.parsing import ACTION_FIELDS, COMMON_FIELDS, SIZES, Invalid, signal_from
from onceward_schemas.result import Reason
from onceward_schemas.signal import Action
from onceward_services.book.decide.chaining import percent_closed

T = TypeVar("T")
Fields = dict[str, object]

POSITION_FIELDS = ("prev_market_position", "prev_market_position_size", "market_position", "market_position_size")
SIGNS = {"long": 1, "flat": 0, "short": -1}
EMPTY_PLOTS = ("", "na", "nan", "null")
MAY_BE_EMPTY = ("stop_loss", "trailing_stop", "take_profit", "signal_price", "leverage")
"""Without its size or its limit price an entry would be another trade, so those may not be empty."""
_DIGITS = Context(prec=12)
_SMALLEST_DIFFERENCE = Decimal("1e-10")


def signal_fields(source: str, alert: Fields) -> Fields:
    """`alert` is without its token. The result has no id, so it gets the hash of its content."""
    fields = {name: value for name, value in alert.items() if not (name in MAY_BE_EMPTY and _is_empty(value))}
    if "created_at" not in fields:
        raise Invalid(Reason.MISSING_FIELD, 'created_at is missing. Add "created_at": "{{timenow}}".')
    origin: Fields = {"source": source}
    if "id" in fields:  # `strategy.order.id` is the same for every trade
        origin["id"] = _take(fields, "id", values.identifier)
    if any(name in fields for name in POSITION_FIELDS):
        step = Step(before=_position(fields, "prev_market_position"), after=_position(fields, "market_position"))
        # Placement chains alerts by these. And two adds of one size within a second differ in nothing else.
        origin |= {"before": plain(step.before), "after": plain(step.after)}
        fields, fault = _following(step, fields)
        origin |= {"entry_refused": fault} if fault else {}
    elif _word(fields.get("side")) in ("buy", "sell") or _word(fields.get("action")) in ("buy", "sell"):
        raise Invalid(
            Reason.BAD_VALUE,
            "In an alert, buy and sell could open a position or close one. For a strategy, add "
            f"{', '.join(POSITION_FIELDS)}. Otherwise write side as long or short.",
        )
    meta = _take(fields, "meta", values.meta) if "meta" in fields else {}
    return fields | {"meta": meta | {"tradingview": origin}}


def _following(step: Step, fields: Fields) -> tuple[Fields, str | None]:
    """The signal, and why it is only the exit half of a reversal, if it is."""
    if step.before == step.after:
        raise Invalid(Reason.BAD_VALUE, "The position is the same before and after, so there is nothing to trade.")
    order_side = "buy" if step.after > step.before else "sell"
    for name in ("side", "action"):
        if name in fields and _word(fields.pop(name)) != order_side:
            detail = f"{name} must be {{{{strategy.order.action}}}}, here {order_side}, or be left out."
            raise Invalid(Reason.BAD_VALUE, detail)
    if not step.opens:
        return _close(step, fields), None
    try:
        signal_from(entry := _open(step, dict(fields)))
    except Invalid as invalid:
        if step.before * step.after >= 0:
            raise
        known = {name: value for name, value in fields.items() if name in COMMON_FIELDS}
        return _close(step, known), invalid.detail
    return entry, None


def _close(step: Step, fields: Fields) -> Fields:
    """One message serves all of a strategy's orders, so it has an entry's fields here too."""
    close = {name: value for name, value in fields.items() if name not in ACTION_FIELDS[Action.OPEN]}
    size = {"percent": percent_closed(step), "allow_repeat": step.keeps_side}
    return close | {"action": "close", "side": side_of(step.before).value} | size


def _open(step: Step, fields: Fields) -> Fields:
    """A reversal's order is for both positions, but an open closes the old one by itself."""
    ordered = abs(step.after - step.before)
    noise = max(abs(step.before), abs(step.after), Decimal(1)) * 2 * _SMALLEST_DIFFERENCE
    if "amount" in fields and abs(_take(fields, "amount", values.positive) - ordered) > noise:
        raise Invalid(
            Reason.BAD_VALUE,
            f"amount is not the size of the strategy's order, {plain(ordered)}. Leave it out to follow the strategy, "
            "or give notional, equity_percent or risk_percent.",
        )
    if not any(size in fields for size in SIZES):
        fields["amount"] = step.opens
    return fields | {"side": side_of(step.after).value} | ({"allow_repeat": True} if step.keeps_side else {})


def _position(fields: Fields, name: str) -> Decimal:
    sign = SIGNS[_take(fields, name, lambda value: values.keyword(value, *SIGNS))]
    size = _take(fields, f"{name}_size", _size)
    if size and not sign:
        raise Invalid(Reason.BAD_VALUE, f"{name}_size must be 0 when the position is flat, not {plain(size)}.")
    return sign * size if size else Decimal(0)


def _size(value: object) -> Decimal:
    """A strategy counts in floats, so 0.1 + 0.2 comes as 0.30000000000000004, and what is left of it as 5e-17."""
    if (number := values.read_number(value)).copy_abs() < _SMALLEST_DIFFERENCE:
        return Decimal(0)
    return Decimal(plain(_DIGITS.plus(values.positive(number)).quantize(_SMALLEST_DIFFERENCE)))


def _is_empty(value: object) -> bool:
    """As a plot with no value is filled in."""
    return isinstance(value, str | Decimal | float) and str(value).strip().rstrip("%").lower() in EMPTY_PLOTS


def _take(fields: Fields, name: str, read: Callable[[object], T]) -> T:
    if name not in fields:
        raise Invalid(Reason.MISSING_FIELD, f'{name} is missing. Add "{name}": "{{{{strategy.{name}}}}}".')
    if fields[name] is values.CONFLICT:
        raise Invalid(Reason.BAD_VALUE, f"{name} is given twice, with different values.")
    try:
        return read(fields.pop(name))
    except ValueError as error:
        raise Invalid(Reason.BAD_VALUE, f"{name} {error}.") from None


def _word(value: object) -> str | None:
    return value.strip().lower() if isinstance(value, str) else None


def split_token(document: object) -> tuple[object, Fields]:
    """An alert's token, and the rest of it."""
    alert = values.by_name(document) if isinstance(document, Mapping) else {}
    return alert.pop("token", None), alert
