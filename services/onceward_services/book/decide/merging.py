"""Fits a signal's targets to an account that is too small for all of them."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, Decimal

from onceward_schemas.signal import Side, Target
from onceward_schemas.venue import Market
from onceward_services.book.decide.checks import is_large_enough
from onceward_services.book.model.lot import target_at, target_sizes

Targets = tuple[Target, ...]

SHARE_STEP = Decimal("1e-9")


def fit_targets(
    asked: Targets, side: Side, quantity: Decimal, fill: Decimal, market: Market
) -> tuple[Targets, str | None]:
    """As many as the venue takes, nearest first, and a note if that differs. If it takes none, those asked for."""

    def price(target: Target) -> Decimal:
        return target_at(target.level, side, fill, market)

    def fit(targets: Targets) -> bool:
        sizes = target_sizes(targets, quantity, market)
        return all(is_large_enough(size, price(target), market) for target, size in zip(targets, sizes, strict=True))

    if fit(asked):
        return asked, None
    nearest_first = tuple(sorted(asked, key=lambda target: price(target) * side.sign))
    if (merged := next(filter(fit, _mergers(nearest_first)), None)) is None:
        return asked, None
    if len(merged) == len(asked) > 1:
        return merged, None  # Equal shares, which only their rounding had spoilt.
    into = "the nearest, for the whole lot" if merged[0].percent == 100 else f"the nearest {len(merged)}"
    return merged, f"The lot is too small for its targets at this venue, so they are merged into {into}."


def _mergers(targets: Targets) -> Iterator[Targets]:
    """From the most targets to the fewest."""
    shares = [target.percent for target in targets]
    total = sum(shares, Decimal(0))
    if max(shares) - min(shares) < 1:
        yield _in_equal_shares(targets, total)
    for count in range(len(targets) - 1, 0, -1):
        last = Target(level=targets[count - 1].level, percent=total - sum(shares[: count - 1]))
        yield (*targets[: count - 1], last)
        yield _in_equal_shares(targets[:count], total)
    yield (Target(level=targets[0].level),)


def _in_equal_shares(targets: Targets, total: Decimal) -> Targets:
    """Rounded up, since sizes are rounded down: a third of 3 must come to 1."""
    share = (total / len(targets)).quantize(SHARE_STEP, ROUND_CEILING)
    first = (Target(level=target.level, percent=share) for target in targets[:-1])
    return (*first, Target(level=targets[-1].level, percent=total - share * (len(targets) - 1)))
