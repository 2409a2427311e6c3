"""The base of every message, and its one encoding."""

from decimal import Decimal
from typing import Any, Literal, Self, get_args

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

Millis = int
"""Milliseconds since the Unix epoch."""


DAY_MS = 86_400_000


def plain(number: Decimal) -> str:
    """Write a decimal with no exponent and no trailing zeros."""
    text = format(number, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def to_json(value: Any) -> bytes:
    return orjson.dumps(value, default=plain, option=orjson.OPT_UTC_Z | orjson.OPT_NON_STR_KEYS)


class NewerFormat(ValueError):
    """A later release wrote this record."""

    def __init__(self, found: int, known: int) -> None:
        super().__init__(f"it has format {found}, and this release reads none newer than {known}")


class Part(BaseModel):
    """An immutable piece of a message."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Message(Part):
    """The value of one Kafka record. A reader refuses a format version that it does not know."""

    v: Literal[1] = 1
    """Format version."""

    def encode(self) -> bytes:
        return to_json(self.model_dump(exclude_none=True))

    @classmethod
    def decode(cls, value: bytes) -> Self:
        fields = orjson.loads(value)
        try:
            return cls.model_validate(fields)
        except ValidationError:
            found = fields.get("v") if isinstance(fields, dict) else None
            known = max(get_args(cls.model_fields["v"].annotation))
            if isinstance(found, int) and found > known:
                raise NewerFormat(found, known) from None
            raise


def ms(seconds: float) -> int:
    return round(seconds * 1000)
