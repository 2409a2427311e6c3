"""Keeps what many lots have in common once in a process. A signal is remembered for an hour, by several services."""

from typing import TypeVar, cast
from weakref import WeakValueDictionary

from onceward_schemas.message import Part

P = TypeVar("P", bound=Part)

_PARTS: WeakValueDictionary[tuple[object, ...], Part] = WeakValueDictionary()
_NAMES: dict[frozenset[str], set[str]] = {}


def one_copy(part: P) -> P:
    """The first that is equal to it and still in use. Its fields must be hashable."""
    return cast(P, _PARTS.setdefault((type(part), *vars(part).values()), part))


def slim(*parts: Part) -> None:
    """Pydantic gives each a set of the names of its fields, which is larger than their values. None ever changes."""
    for part in parts:
        names = part.model_fields_set
        object.__setattr__(part, "__pydantic_fields_set__", _NAMES.setdefault(frozenset(names), names))
