"""What to say of a reply that is not the answer hoped for: the venue's own words, or the field that failed."""

import re
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from onceward_services.venues.transport.redaction import MESSAGE_FIELDS
from onceward_services.venues.transport.wire import Reply

UNREADABLE = (KeyError, IndexError, TypeError, ValueError, AttributeError, ArithmeticError)
"""What reading a reply of the wrong shape can raise."""

MOST_CHARS = 300
_BLOCKED_COUNTRY = re.compile(r"from your (country|region)|restricted location", re.IGNORECASE)
_TAG = re.compile(r"<[^<>]*>")

Trail = list[tuple[str, Any]]


def is_blocked_country(reply: Reply) -> bool:
    """The venue's edge has turned the request away, for where it comes from."""
    return reply.status == 451 or (reply.status == 403 and bool(_BLOCKED_COUNTRY.search(_words(reply))))


def quote(reply: Reply) -> str:
    """For a reply with none of the venue's error codes."""
    words = _words(reply)[:MOST_CHARS]
    if is_blocked_country(reply):
        return f"The venue does not serve the country that this address is in (HTTP {reply.status}). {words}".strip()
    is_a_page = reply.text.lstrip().startswith("<")
    if reply.status < 300 or is_a_page or not words:
        return nothing_usable(reply)
    return f"The venue answered HTTP {reply.status}: {words}"


def nothing_usable(reply: Reply) -> str:
    return f"The venue answered HTTP {reply.status} with nothing usable."


def _words(reply: Reply) -> str:
    body = reply.body if isinstance(reply.body, dict) else {}
    said = next((body[name] for name in MESSAGE_FIELDS if body.get(name) and isinstance(body[name], str)), None)
    return " ".join((said or _TAG.sub(" ", reply.text)).split())


def field_at_fault(read: Callable[[Any], object], body: Any) -> str | None:
    """Reads it again, noting each field that is taken. So no parser has to, and a good reply costs nothing."""
    trail: Trail = []
    try:
        read(_traced(body, trail))
    except ValidationError as error:
        refused = error.errors()[0]
        return _holder(trail, refused["input"]) or ".".join(map(str, refused["loc"]))
    except KeyError as error:  # A field that is missing, or a word that is not in one of our tables.
        return _holder(trail, error.args[0]) or (trail[-1][0] if trail else None)
    except UNREADABLE:
        return trail[-1][0] if trail else None
    return None


def _holder(trail: Trail, wanted: object) -> str | None:
    return next((name for name, value in reversed(trail) if value == wanted), None)


class _TracedRow(dict[str, Any]):
    def __init__(self, fields: dict[str, Any], trail: Trail) -> None:
        super().__init__(fields)
        self._trail = trail

    def __getitem__(self, name: str) -> Any:
        self._trail.append((name, super().get(name)))
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (this is `get`)

    def __or__(self, other: Any) -> Any:
        return _TracedRow({**self, **other}, self._trail)


def _traced(value: Any, trail: Trail) -> Any:
    if isinstance(value, dict):
        return _TracedRow({name: _traced(each, trail) for name, each in value.items()}, trail)
    return [_traced(each, trail) for each in value] if isinstance(value, list) else value
