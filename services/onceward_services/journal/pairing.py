"""Copies a dataclass in memory to its saved form, and back, field by field."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from operator import attrgetter
from typing import Any, NamedTuple, Protocol


class Converter(Protocol):
    def save(self, value: Any, /) -> Any: ...

    def restore(self, saved: Any, /) -> Any: ...


class Convert(NamedTuple):
    save: Callable[[Any], Any]
    restore: Callable[[Any], Any]


class Pairing:
    """Each saved field holds the attribute of the same name, as it is, unless it is listed here under its saved name.

    `rebuilt` names the attributes that are not saved, because they follow from the others. `added` names the last
    saved fields, which hold no attribute and are given to `save`.
    """

    def __init__(
        self,
        live: type,
        saved: type,
        *,
        renamed: Mapping[str, str] | None = None,
        converted: Mapping[str, Converter] | None = None,
        rebuilt: Mapping[str, Callable[[Any], Any]] | None = None,
        added: tuple[str, ...] = (),
    ) -> None:
        names = [field.name for field in fields(saved) if field.name not in added]
        self._live, self._saved, self._rebuilt = live, saved, rebuilt or {}
        self._attributes = [(renamed or {}).get(name, name) for name in names]
        self._converters = [(names.index(name), converter) for name, converter in (converted or {}).items()]
        self._read_live, self._read_saved = attrgetter(*self._attributes), attrgetter(*names)

    def unpaired(self) -> list[str]:
        """The attributes that are neither saved nor rebuilt, and those that should be but do not exist."""
        names = {field.name for field in fields(self._live)} ^ {*self._attributes, *self._rebuilt}
        return [f"{self._live.__name__}.{name}" for name in sorted(names)]

    def save(self, value: Any, **added: Any) -> Any:
        values = list(self._read_live(value))
        for place, converter in self._converters:
            values[place] = converter.save(values[place])
        return self._saved(*values, **added)

    def restore(self, saved: Any) -> Any:
        values = list(self._read_saved(saved))
        for place, converter in self._converters:
            values[place] = converter.restore(values[place])
        value = self._live(**dict(zip(self._attributes, values, strict=True)))
        for name, rebuild in self._rebuilt.items():
            setattr(value, name, rebuild(value))
        return value


def optional(inner: Converter) -> Convert:
    return Convert(
        lambda value: None if value is None else inner.save(value),
        lambda saved: None if saved is None else inner.restore(saved),
    )


def each_value(inner: Converter) -> Convert:
    return Convert(
        lambda values: {key: inner.save(value) for key, value in values.items()},
        lambda saved: {key: inner.restore(value) for key, value in saved.items()},
    )


def listed(inner: Converter, key: Callable[[Any], str]) -> Convert:
    """A dict whose keys follow from its values is saved as a list."""
    return Convert(
        lambda values: [inner.save(value) for value in values.values()],
        lambda saved: {key(value): value for value in map(inner.restore, saved)},
    )
