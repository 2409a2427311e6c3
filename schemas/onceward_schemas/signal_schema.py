"""The JSON Schema of a signal as senders write it.

It is for editors and senders' own checks. `parsing.py` has the last word: it also forgives the case of field names, and
enforces what a schema cannot say, such as the total of the targets' percents.
"""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from onceward_schemas.message import Part
from onceward_schemas.parsing import ACTION_FIELDS, COMMON_FIELDS, NEED_SIDE_OR_LOT, REQUIRED_FIELDS, SIDES, SIZES
from onceward_schemas.signal import Action
from onceward_schemas.values import MAX_LEVERAGE, MAX_STRATEGY_CHARS, MAX_SYMBOL_CHARS, MAX_TARGETS, MAX_TEXT_CHARS

Schema = dict[str, Any]


def _one_of(words: Iterable[str]) -> str:
    """As a pattern. JSON Schema's have no flag for ignoring case."""
    choices = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return rf"^\s*({'|'.join(choices)})\s*$"


_DIGITS = r"^\s*\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?\s*"
_Positive = Annotated[float, Field(gt=0)]
_PercentText = Annotated[str, Field(pattern=rf"{_DIGITS}%?\s*$")]
_Number = _Positive | Annotated[str, Field(pattern=rf"{_DIGITS}$")]
_Level = _Positive | Annotated[str, Field(pattern=rf"{_DIGITS}(%|[Pp][Ii][Pp][Ss]?)?\s*$")]
_Distance = Annotated[str, Field(pattern=rf"{_DIGITS}(%|[Pp][Ii][Pp][Ss]?)\s*$")]
_BreakEven = Annotated[str, Field(pattern=_one_of(["break[-_ ]?even"]))]
_Leverage = Annotated[float, Field(ge=1, le=MAX_LEVERAGE)] | Annotated[str, Field(pattern=rf"{_DIGITS}[Xx]?\s*$")]
_Percent = Annotated[float, Field(gt=0, le=100)] | _PercentText
_Text = float | Annotated[str, Field(pattern=r"\S", max_length=MAX_TEXT_CHARS)]
_Time = float | Annotated[str, Field(pattern=r"^\s*[0-9.]+\s*$|[0-9] ?([Zz]|UTC|GMT|[-+][0-9:]{2,5})\s*$")]
_Flag = bool | Annotated[str, Field(pattern=_one_of(["true", "false"]))]


class WrittenTarget(Part):
    model_config = ConfigDict(extra="forbid", title="Target")

    price: _Level
    percent: _Percent | None = None


_Target = _Level | WrittenTarget


class WrittenSignal(Part):
    """A request to open, close or protect a position. Null means absent. At most 64 KiB."""

    model_config = ConfigDict(extra="forbid", title="Signal")

    id: _Text | None = None
    """The same id again repeats its result. Absent: a hash of the content."""
    created_at: _Time
    """ISO 8601 with a zone, or epoch seconds or milliseconds."""
    account: _Text | None = None
    """An account in the config."""
    group: _Text | None = None
    """Every account in this group."""
    symbol: float | Annotated[str, Field(pattern=r"\S", max_length=MAX_SYMBOL_CHARS)]
    """Such as BTC/USDT:USDT, BTCUSDT.P or EUR_USD."""
    action: Annotated[str, Field(pattern=_one_of(Action))] | None = None
    """open (the default), close, cancel, move_stop or move_target."""
    side: Annotated[str, Field(pattern=_one_of(SIDES))] | None = None
    """The position's side: long or short. On an open, also buy or sell."""
    strategy: float | Annotated[str, Field(pattern=r"\S", max_length=MAX_STRATEGY_CHARS)] | None = None
    """Signals of different strategies never act on each other's lots."""
    amount: _Number | None = None
    """How much to open or to close: in the base asset, never in contracts."""
    notional: _Number | None = None
    """Size in the quote asset."""
    equity_percent: _Positive | _PercentText | None = None
    """Size as a percent of equity."""
    risk_percent: _Percent | None = None
    """Size at which the stop loses this percent of equity."""
    percent: _Percent | None = None
    """How much of the position a close takes. Default: 100."""
    price: _Number | None = None
    """The price of a limit entry. Absent: market."""
    expires_in_s: _Number | None = None
    """When to cancel what is left of a limit entry."""
    signal_price: _Number | None = None
    """The price that the sender saw."""
    stop_loss: _Level | _BreakEven | None = None
    """A price, or a distance such as 2% or 25 pips. In move_stop, also break_even."""
    trailing_stop: _Distance | None = None
    """The distance at which the stop follows the best price since the fill."""
    take_profit: _Target | Annotated[list[_Target], Field(max_length=MAX_TARGETS)] | None = None
    """A price or a distance, or a list of them, each with its percent of the lot."""
    leverage: _Leverage | None = None
    """Set at the venue before the entry."""
    break_even: _Flag | None = None
    """Move the stop to the entry price once the first target has filled."""
    lot: _Text | None = None
    """The id of the signal that opened the lot to close, cancel or move."""
    allow_repeat: _Flag | None = None
    """A deliberate repeat, which skips the dedup window."""
    meta: dict[str, Any] | None = None
    """The sender's own data, echoed in results."""


def signal_schema() -> Schema:
    """Each field's own schema, and the rules on which fields go together."""
    rules = [{"oneOf": [_given("account"), _given("group")]}, {"oneOf": [_rules(action) for action in Action]}]
    return WrittenSignal.model_json_schema() | {"allOf": rules}


def _rules(action: Action) -> Schema:
    allowed = (*COMMON_FIELDS, *ACTION_FIELDS[action])
    properties = {name: {"type": "null"} for name in WrittenSignal.model_fields if name not in allowed}
    properties["action"] = {"pattern": _one_of([action])}
    if action is Action.OPEN:
        sized: Schema = {"oneOf": [_given(size) for size in SIZES]}
        rules = [_given(*REQUIRED_FIELDS[action]), sized, {"if": _given("expires_in_s"), "then": _given("price")}]
    else:
        rules = [_given("action", *REQUIRED_FIELDS[action])]
        properties["side"] = {"pattern": _one_of(["long", "short"])}
    if action in NEED_SIDE_OR_LOT:
        rules += [{"anyOf": [_given("side"), _given("lot")]}, {"not": _given("percent", "amount")}]
    return {"title": action.value, "properties": properties, "allOf": rules}


def _given(*names: str) -> Schema:
    return {"required": list(names), "properties": {name: {"not": {"type": "null"}} for name in names}}
