"""The names of the topics."""

from enum import StrEnum


class Topic(StrEnum):
    """A topic's name after the prefix."""

    SIGNALS = "signals"
    KEYED = "keyed"
    ORDERS = "orders"
    EVENTS = "events"
    CORRECTIONS = "corrections"
    CHECKPOINTS = "checkpoints"
    RESULTS = "results"
    DEAD_LETTERS = "dead-letters"
    CONTROL = "control"
