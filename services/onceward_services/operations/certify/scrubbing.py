"""Takes out of a saved exchange whatever could open an account, or name it."""

import re
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus

from onceward_schemas.redaction import MARK
from onceward_services.venues.transport.redaction import SIGNATURE

_PRIVATE_FIELD = re.compile(
    r"""
    .*(?: key | secret | token | passphrase | password | signature | authorization | cookie
        | alias | email | (?:user|account|acct|member|inviter|affiliate)_?(?:id|name|number|code) )
    | (?:.*[-_])?(?:sign|authent|uid) | (?:main|parent|master|sub)uid | user | subacct | ips? | label | note
    """,
    re.IGNORECASE | re.VERBOSE,
)
_ACCOUNT_IN_PATH = re.compile(r"(?<=/v3/accounts/)[^/?\s]+")
_SHAPED = re.compile(SIGNATURE.pattern + r"|\b\d{1,3}(?:\.\d{1,3}){3}\b|\b(?:[0-9a-f]{1,4}::?){3,7}\w+")
"""A signature or an IP address, in a sentence."""
SHORTEST_VALUE, SHORTEST_INSIDE_A_WORD = 3, 8


class Scrubber:
    """A value that has been seen in a private field is removed everywhere, since an error may quote it."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._pattern: re.Pattern[str] | None = None

    def learn(self, *values: str) -> None:
        for value in values:
            if len(bare := value.removeprefix("Bearer ")) >= SHORTEST_VALUE:
                self._values |= {bare, quote(bare, safe=""), quote_plus(bare)}
                self._pattern = None

    def without_fields(self, value: Any, *, is_private: bool = False) -> Any:
        """A number stays a number, so that the reply still parses."""
        if isinstance(value, dict):
            return {
                name: self.without_fields(each, is_private=is_private or _is_private(name))
                for name, each in value.items()
            }
        if isinstance(value, list):
            return [self.without_fields(each, is_private=is_private) for each in value]
        if not (is_private and value) or isinstance(value, bool):
            return value
        self.learn(str(value))
        return MARK if isinstance(value, str) else 0

    def without_values(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self.without_values(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self.without_values(each) for each in value]
        if not isinstance(value, str):
            return value
        text = _ACCOUNT_IN_PATH.sub(MARK, self._known().sub(MARK, value))
        return _SHAPED.sub(MARK, text) if " " in text else text

    def _known(self) -> re.Pattern[str]:
        if self._pattern is None:
            self._pattern = re.compile("|".join(map(_pattern_of, sorted(self._values, key=len, reverse=True))) or "$^x")
        return self._pattern


@cache
def _is_private(name: str) -> bool:
    return bool(_PRIVATE_FIELD.fullmatch(name))


def _pattern_of(value: str) -> str:
    """A short value, or a number, may by chance be part of an order's id or price."""
    is_distinct = len(value) >= SHORTEST_INSIDE_A_WORD and not value.isdecimal()
    return re.escape(value) if is_distinct else rf"(?<![A-Za-z0-9])(?<!\d\.){re.escape(value)}(?![A-Za-z0-9]|\.\d)"
