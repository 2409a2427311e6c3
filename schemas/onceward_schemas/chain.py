"""A TradingView strategy's alerts, linked by its position before and after each. A short is negative.

Alerts are stamped to the second and arrive in any order, but only one order links them all. That gives the position
that the strategy holds now, whichever of them came last.
"""

from collections import Counter
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

from onceward_schemas.message import Millis, Part
from onceward_schemas.signal import Side, Signal

RESEND_MS = 60_000
"""How long before the newest alert a missing one is still expected. TradingView gives up after about 15 s."""
MOST_STEPS = 64


class Step(Part):
    """A strategy's position before and after one of its orders."""

    before: Decimal
    after: Decimal

    @property
    def keeps_side(self) -> bool:
        return self.before * self.after > 0

    @property
    def opens(self) -> Decimal:
        """How much it adds to the side that it ends on. Zero for an exit."""
        return max(Decimal(0), abs(self.after) - abs(self.before)) if self.keeps_side else abs(self.after)


class Reading(NamedTuple):
    position: Decimal
    is_certain: bool
    """No alert is missing."""


class Chain(Part):
    start: Decimal
    """The strategy's position before the first of `steps`."""
    held: Decimal
    """How much of the strategy's position the account has been told to hold."""
    forgone: Decimal = Decimal(0)
    """How much of it the account was not to hold even in order: we joined late, or were stopped out."""
    steps: tuple[tuple[Millis, Step], ...] = ()
    """By stamp, and within one stamp by arrival."""
    entries: dict[Side, tuple[Signal, Decimal]] = {}  # noqa: RUF012 (pydantic copies it)
    """The last entry on each side, with how much of the strategy's position it opened."""

    @property
    def newest(self) -> Millis:
        return self.steps[-1][0] if self.steps else 0

    def read(self) -> Reading:
        return _read(self.start, self.steps)

    def as_of(self, time: Millis) -> "Chain":
        """With room for one more step. Those that no resend can come between any longer are folded into `start`."""
        too_old = sum(stamp < time - RESEND_MS for stamp, _ in self.steps)
        if not (folded := max(too_old, len(self.steps) + 1 - MOST_STEPS)):
            return self
        start = _read(self.start, self.steps[:folded]).position
        return self.model_copy(update={"start": start, "steps": self.steps[folded:]})

    def with_step(self, time: Millis, step: Step) -> "Chain":
        """The same chain, if the step is too old to have a place in it."""
        if time < self.newest - RESEND_MS:
            return self
        chain = self.as_of(time)
        steps = sorted([*chain.steps, (time, step)], key=lambda timed: timed[0])
        return chain.model_copy(update={"steps": tuple(steps)})


def side_of(position: Decimal) -> Side:
    return Side.LONG if position > 0 else Side.SHORT


def _read(position: Decimal, steps: tuple[tuple[Millis, Step], ...]) -> Reading:
    is_certain = True
    for _, of_one_stamp in groupby(steps, key=lambda timed: timed[0]):
        position, is_linked = _end_of(position, [step for _, step in of_one_stamp])
        is_certain = is_certain and is_linked
    return Reading(position, is_certain)


def _end_of(start: Decimal, steps: list[Step]) -> Reading:
    """Where steps of one stamp lead: to the one position that is reached more often than it is left.

    While some are missing there can be several. Steps that do not link to the start must come after those that do, and
    among the rest arrival decides.
    """
    ends = Counter([start, *(step.after for step in steps)]) - Counter(step.before for step in steps)
    linked, unlinked = {start}, steps
    while joining := [step for step in unlinked if step.before in linked or step.after in linked]:
        linked.update(position for step in joining for position in (step.before, step.after))
        unlinked = [step for step in unlinked if step not in joining]
    last = unlinked or steps
    position = next((step.after for step in reversed(last) if step.after in ends), last[-1].after)
    return Reading(position, is_certain=ends.total() == 1 and not unlinked)
