"""A lot's targets rest at the venue, or are watched.

No derivatives venue cancels a stop when its target fills. While we are down nobody would, and beside a foreign position
the survivor would sell that. So there the stop rests alone, and we watch the price. We do the same for a target that
has no slot.
"""

from collections import defaultdict
from decimal import Decimal

from onceward_schemas.event import Leg, Reached, Watched
from onceward_services.book.conditionals import keep
from onceward_services.book.exits import cancel, cancel_even_if_unknown
from onceward_services.book.lot import Lot, target_at
from onceward_services.book.order import State
from onceward_services.book.sight import Plan
from onceward_services.book.slots import Pool, targets_without_a_slot
from onceward_services.book.state import Book

WATCH_EVERY_MS = 1_000


def changes_to_watching(book: Book, lots: list[Lot], crowded: list[Pool]) -> list[Watched]:
    unplaced: dict[str, set[int]] = defaultdict(set)
    for pool in crowded:
        for lot_id, index in targets_without_a_slot(book, pool):
            unplaced[lot_id].add(index)
    changes = []
    for lot in lots:
        if lot.terms.targets and not lot.terms.traits.spot:
            indexes = range(len(lot.terms.targets)) if book.is_beside_foreign(lot) else sorted(unplaced[lot.id])
            if tuple(indexes) != lot.watched and lot.open and not lot.ending:
                changes.append(Watched(lot=lot.id, targets=tuple(indexes)))
    return changes


def plan_targets(steps: Plan, book: Book, lot: Lot) -> None:
    wanted = lot.wanted_targets() if lot.terms.targets else {}
    for index, quantity in wanted.items():
        price = target_at(lot.terms.targets[index].level, lot.side, lot.price, lot.market)
        if index not in lot.watched:
            keep(steps, book, lot, Leg.TARGET, index, quantity, price)
        elif _has_reached(steps, lot, index, price):
            steps.events.append(Reached(lot=lot.id, target=index, quantity=quantity))
    for order in lot.legs(Leg.TARGET):
        if order.state is State.TRIGGERED:
            continue
        if order.intent.target in lot.watched:
            cancel_even_if_unknown(steps, order)
        elif order.intent.target not in wanted:
            cancel(steps, order)


def _has_reached(steps: Plan, lot: Lot, index: int, level: Decimal) -> bool:
    # On the same beat for all accounts, so that one read of the price serves them all.
    steps.due((steps.sight.now // WATCH_EVERY_MS + 1) * WATCH_EVERY_MS)
    if any(order.intent.target == index for order in lot.conditionals()):
        return False  # Its order may yet fire.
    price = steps.price(lot.market.key)
    return price is not None and (price - level) * lot.side.sign >= 0
