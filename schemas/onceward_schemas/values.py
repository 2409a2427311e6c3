"""Readers for the values of a signal's fields. Each raises `ValueError` with the rest of a sentence about the field."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from onceward_schemas.message import Millis, plain
from onceward_schemas.redaction import redact
from onceward_schemas.signal import BREAK_EVEN, Level, Target
from onceward_schemas.symbols import symbol_key

MAX_TEXT_CHARS = 200
MAX_SYMBOL_CHARS = 64
MAX_STRATEGY_CHARS = 64
MAX_LEVERAGE = 1_000
MAX_DIGITS = 30
MAX_TARGETS = 10
MAX_META_DEPTH = 16
SMALLEST, LARGEST = Decimal("1e-12"), Decimal("1e15")
MAX_EXPIRY_S = 366 * 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST_MS, LATEST_MS = 946_684_800_000, 7_258_118_400_000  # the years 2000 and 2200

CONFLICT = object()
"""Stands for the value of a key that was given twice, with different values."""

_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,9})?")
_SURROGATE = re.compile("[\ud800-\udfff]")


def shown(value: object) -> str:
    """A sender's value as an error may quote it: short, on one line, and never a secret."""
    if isinstance(value, str):
        text = redact(value)
        return repr(text if len(text) <= 40 else text[:40] + "…")
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, Decimal | int | float):
        return text if len(text := str(_decimal(value))) <= 24 else "a very long number"
    return "an object" if isinstance(value, Mapping) else "a list"


def merged(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        first = fields.setdefault(name, value)
        if first is not value and (type(first) is not type(value) or first != value):
            fields[name] = CONFLICT
    return fields


def by_name(fields: Mapping[Any, object]) -> dict[str, object]:
    """An object's fields, under lower-case names. Null means absent."""
    named = merged((str(name).strip().lower(), value) for name, value in fields.items())
    return {name: value for name, value in named.items() if value is not None}


def identifier(value: object) -> str:
    """Text, kept exactly as it was written, since the sender will look for it in results."""
    if _is_number(value) and _decimal(value).is_finite():
        value = str(_decimal(value))
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {shown(value)}")
    if not value.strip():
        raise ValueError("is empty")
    if len(value) > MAX_TEXT_CHARS:
        raise ValueError(f"is longer than {MAX_TEXT_CHARS} characters")
    return _unicode(value)


def name(value: object) -> str:
    return identifier(value).strip()


def strategy(value: object) -> str:
    text = name(value)
    if len(text) > MAX_STRATEGY_CHARS:
        raise ValueError(f"is longer than {MAX_STRATEGY_CHARS} characters")
    if not text.isprintable():
        raise ValueError(f"must be printable text on one line, not {shown(value)}")
    return unicodedata.normalize("NFC", text)


def symbol(value: object) -> str:
    spelling = name(value).upper()
    if len(spelling) > MAX_SYMBOL_CHARS or not spelling.isprintable() or "{{" in spelling or not symbol_key(spelling):
        raise ValueError(f"must be a symbol such as BTC/USDT:USDT or BTCUSDT, not {shown(value)}")
    return spelling


def keyword(value: object, *choices: str) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in choices:
        return word
    raise ValueError(f"must be {', '.join(choices[:-1])} or {choices[-1]}, not {shown(value)}")


def flag(value: object) -> bool:
    return value if isinstance(value, bool) else keyword(value, "true", "false") == "true"


def read_number(value: object) -> Decimal:
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        return Decimal(value.strip())
    if _is_number(value) and _decimal(value).is_finite():
        return _decimal(value)
    if isinstance(value, str) and re.fullmatch(r"[-+0-9. ]*,[-+0-9., ]*", value):
        raise ValueError(
            f"has a comma, which could mark decimals or thousands: {shown(value)}. "
            "Write a point for decimals, and no separator for thousands"
        )
    raise ValueError(f"must be a number such as 0.05, not {shown(value)}")


def positive(value: object, at_most: Decimal | int = LARGEST) -> Decimal:
    """A number above zero, bounded so that arithmetic on it stays exact and quick."""
    number = read_number(value)
    if number <= 0:
        raise ValueError(f"must be above zero, not {shown(number)}")
    if number > at_most:
        raise ValueError(f"must be at most {Decimal(at_most):f}, not {shown(number)}")
    if number < SMALLEST:
        raise ValueError(f"must be at least {SMALLEST:f}")
    number = Decimal(plain(number))
    if len(number.as_tuple().digits) > MAX_DIGITS:
        raise ValueError(f"has more than {MAX_DIGITS} digits")
    return number


def signed(value: object) -> Decimal:
    """Zero, or within the bounds of `positive` on either side of it."""
    number = read_number(value)
    return positive(number.copy_abs()).copy_sign(number) if number else Decimal(0)


def percentage(value: object, at_most: int = 100) -> Decimal:
    return positive(value.strip().removesuffix("%") if isinstance(value, str) else value, at_most)


def leverage(value: object) -> Decimal:
    number = positive(value.strip().rstrip("xX") if isinstance(value, str) else value, MAX_LEVERAGE)
    if number < 1:
        raise ValueError(f"must be at least 1, not {shown(number)}")
    return number


def lifetime(value: object) -> float:
    return float(positive(value, MAX_EXPIRY_S))


def level(value: object) -> Level:
    if isinstance(value, str) and value.strip().endswith("%"):
        return Level(value=percentage(value, 100_000), relative=True)
    if isinstance(value, str) and (pips := re.fullmatch(r"(.*?)\s*pips?", value.strip(), re.IGNORECASE)):
        return Level(value=positive(pips[1]), relative=True, in_pips=True)
    return Level(value=positive(value))


def stop(value: object) -> Level:
    if isinstance(value, str) and re.fullmatch(r"break[-_ ]?even", value.strip(), re.IGNORECASE):
        return BREAK_EVEN
    read = level(value)
    if read.relative and not read.in_pips and read.value >= 100:
        raise ValueError("must be less than 100% away")
    return read


def trail(value: object) -> Level:
    read = stop(value)
    if not read.relative or read == BREAK_EVEN:
        raise ValueError(f'must be a distance such as "2%" or "25 pips", not {shown(value)}')
    return read


def targets(value: object) -> tuple[Target, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_TARGETS:
        raise ValueError(f"has {len(items)} targets, and may have at most {MAX_TARGETS}")
    read = [_target(item) for item in items]
    shares = [share for _, share in read if share is not None]
    if read and not shares:
        equal = Decimal(10_000 // len(read)) / 100
        shares = [equal] * (len(read) - 1) + [100 - equal * (len(read) - 1)]
    if len(shares) < len(read):
        raise ValueError("gives a percent for only some targets: give one for each, or none for equal shares")
    if sum(map(Fraction, shares)) > 100:
        raise ValueError(f"has percents that total {sum(shares)}, which is over 100")
    return tuple(Target(level=where, percent=share) for (where, _), share in zip(read, shares, strict=True))


def moment(value: object) -> Millis:
    if _is_number(value) or (isinstance(value, str) and _NUMBER.fullmatch(value.strip())):
        # No time in range is both: as milliseconds, the latest seconds fall in 1970.
        number = max(min(read_number(value), LARGEST), -LARGEST)
        millis = int(number if number >= EARLIEST_MS else number * 1000)
    else:
        millis = (_zoned(value) - EPOCH) // timedelta(milliseconds=1)
    if not EARLIEST_MS <= millis < LATEST_MS:
        raise ValueError(f"is not between the years 2000 and 2200, as a date or epoch (milli)seconds: {shown(value)}")
    return millis


def meta(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"must be an object, not {shown(value)}")
    return dict(_echoed(value, MAX_META_DEPTH))


def _is_number(value: object) -> bool:
    return isinstance(value, Decimal | int | float) and not isinstance(value, bool)


def _decimal(value: Any) -> Decimal:
    return Decimal(repr(value) if isinstance(value, float) else value)


def _unicode(text: str) -> str:
    if _SURROGATE.search(text):
        raise ValueError("holds half of a surrogate pair, which is not Unicode text")
    return text


def _target(item: object) -> tuple[Level, Decimal | None]:
    if not isinstance(item, Mapping):
        return level(item), None
    fields = by_name(item)
    for field, value in fields.items():
        if field not in ("price", "percent"):
            raise ValueError(f"has the unknown field {shown(field)}: a target has price and percent")
        if value is CONFLICT:
            raise ValueError(f"gives a target's {field} twice, with different values")
    if "price" not in fields:
        raise ValueError("has a target with no price")
    try:
        share = percentage(fields["percent"]) if "percent" in fields else None
    except ValueError as error:
        raise ValueError(f"percent {error}") from None
    return level(fields["price"]), share


def _zoned(value: object) -> datetime:
    try:
        text = value.isoformat() if isinstance(value, datetime) else name(value)
        time = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text.upper()))
    except ValueError:
        raise ValueError(
            f"must be ISO 8601 such as 2026-12-31T09:30:00Z, or epoch seconds or milliseconds, not {shown(value)}"
        ) from None
    if time.tzinfo is None:
        raise ValueError(f"has no time zone: '{time.isoformat()}'. Add Z for UTC, or an offset such as +01:00")
    return time


def _echoed(value: object, depth: int) -> Any:
    """A copy that every later encoding and decoding leaves as it is."""
    if value is CONFLICT:
        raise ValueError("has a key twice, with different values")
    if isinstance(value, Mapping | list | tuple) and depth == 0:
        raise ValueError(f"is nested more than {MAX_META_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {_unicode(str(key)): _echoed(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_echoed(item, depth - 1) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _unicode(value)
    if not _is_number(value):
        raise ValueError(f"holds a {type(value).__name__}, which JSON cannot")
    return _lossless(read_number(value))


def _lossless(number: Decimal) -> int | float | str:
    """orjson has 64-bit integers and floats. A number that fits neither keeps its digits as text."""
    if number.as_tuple().exponent == 0:
        return int(number) if -(2**63) <= number < 2**64 else str(number)
    return float(number) if _decimal(float(number)) == number else str(number)


def printable(text: str) -> str:
    """A sender's text must not move the cursor or start a line of its own."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
