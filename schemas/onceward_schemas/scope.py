"""Whose a signal is, and so which lots it may act on."""

from typing import NamedTuple


class Scope(NamedTuple):
    strategy: str | None = None
    """Without regard to case."""
    source: str | None = None
    """Of a signal that came over HTTP."""

    def is_another_strategy(self, other: "Scope") -> bool:
        """Then neither's open is a duplicate of the other's. Two sources may be two routes of one provider."""
        return bool(self.strategy and other.strategy) and self.strategy != other.strategy

    def is_apart_from(self, other: "Scope") -> bool:
        """Then neither acts on the other's lots. Strategies decide where both name one, and otherwise sources do."""
        if self.strategy and other.strategy:
            return self.strategy != other.strategy
        return bool(self.source and other.source) and self.source != other.source


UNNAMED = Scope()
