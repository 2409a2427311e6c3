"""A venue takes only so many stops and targets. Every stop gets its slot, one is kept for moves, and targets get the
rest, nearest first. Spot cancels before it replaces, so it keeps none, and there no target gives way to a new lot.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from onceward_schemas.event import Intent, Leg
from onceward_schemas.result import Reason
from onceward_schemas.venue import Market, Traits
from onceward_services.book.decide.context import RETRY_MS, Deny, Plan
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book

FOR_MOVES = 1


class Pool(NamedTuple):
    """The slots of one symbol, or of the whole account."""

    name: str
    size: int
    """Less those that the owner's orders take."""
    lots: list[Lot]

    @property
    def free_beside_stops(self) -> int:
        return self.size - sum(len(lot.parts_of(lot.committed)) for lot in self.lots if lot.committed)

    @property
    def is_crowded(self) -> bool:
        """A quick test that errs towards yes."""
        most = (len(lot.parts_of(lot.entry.intent.quantity)) * (1 + len(lot.terms.targets)) for lot in self.lots)
        return 2 * sum(most) >= self.size


def check_slots(book: Book, market: Market, traits: Traits, *, has_target: bool) -> None:
    """Before an entry."""
    for pool in _pools_of(book, market, traits):
        paired = sum(bool(lot.terms.targets and lot.committed and not lot.watched) for lot in pool.lots) + has_target
        if pool.free_beside_stops < 1 + (paired if traits.spot else FOR_MOVES):
            raise Deny(Reason.NO_STOP_SLOT, f"The venue allows no more stops on {pool.name}.")


def check_slot_for_a_move(book: Book, lot: Lot, traits: Traits) -> None:
    for pool in _pools_of(book, lot.market, traits):
        if not traits.spot and pool.free_beside_stops < FOR_MOVES:
            raise Deny(Reason.NO_STOP_SLOT, f"The venue allows no more stops on {pool.name}, so the old one stays.")


def crowded_pools(book: Book, lots: list[Lot], traits: Traits) -> list[Pool]:
    by_symbol: dict[str, list[Lot]] = defaultdict(list)
    for lot in lots:
        by_symbol[lot.market.key].append(lot)
    pools = [pool for some in by_symbol.values() for pool in _symbol_pool(book, some[0].market, some)]
    return [pool for pool in (*pools, *_account_pool(book, traits, lots)) if pool.is_crowded]


def may_rest_targets(book: Book, lot: Lot) -> bool:
    """On spot a target is paired with its stop, and the venue cancels one when the other fills."""
    return lot.terms.traits.spot or not book.is_beside_foreign(lot)


def targets_without_a_slot(book: Book, pool: Pool) -> Iterator[tuple[str, int]]:
    """Each as its lot and its index."""
    resting = (lot for lot in pool.lots if lot.terms.targets and may_rest_targets(book, lot))
    targets = [(lot, index, size) for lot in resting for index, size in lot.wanted_targets().items()]
    free = pool.free_beside_stops - (0 if pool.lots[0].terms.traits.spot else FOR_MOVES)
    for lot, index, size in sorted(targets, key=lambda target: target[1]):
        free -= len(lot.parts_of(size))
        if free < 0:
            yield lot.id, index


def has_slot(plan: Plan, book: Book, lot: Lot, leg: Leg) -> bool:
    """False while all are taken and some will soon be free. A target leaves the last to a stop."""
    planned = sum(isinstance(event, Intent) for event in plan.events)
    for pool in _pools_of(book, lot.market, plan.context.traits):
        orders = [(each, order) for each in pool.lots for order in each.conditionals()]
        is_full = len(orders) + planned + (leg is Leg.TARGET) >= pool.size
        is_one_leaving = any(not order.standing or order.intent.target in each.watched for each, order in orders)
        if is_full and (planned or is_one_leaving):
            plan.wake(plan.context.now + RETRY_MS)
            return False
    return True


def _pools_of(book: Book, market: Market, traits: Traits) -> list[Pool]:
    return [*_symbol_pool(book, market, book.lots(market.key)), *_account_pool(book, traits, book.lots())]


def _symbol_pool(book: Book, market: Market, lots: list[Lot]) -> Iterator[Pool]:
    if market.stop_slots is not None:
        # The owner's orders are read only where we have a lot, so without one the last count may be long out of date.
        foreign = book.symbols[market.key].foreign_stops if lots else 0
        yield Pool(market.symbol, market.stop_slots - foreign, lots)


def _account_pool(book: Book, traits: Traits, lots: list[Lot]) -> Iterator[Pool]:
    if traits.stop_slots is not None:
        foreign = sum(book.symbols[symbol].foreign_stops for symbol in {lot.market.key for lot in lots})
        yield Pool("this account", traits.stop_slots - foreign, lots)
