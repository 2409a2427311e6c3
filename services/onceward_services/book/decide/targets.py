"""A lot's targets rest at the venue, or are watched.

No derivatives venue cancels a stop when its target fills. While we are down nobody would, and beside a foreign position
the survivor would sell that. So there the stop rests alone, and we watch the price. We do the same for a target that
has no slot.
"""

from collections import defaultdict
from decimal import Decimal

from onceward_schemas.event import Leg, Reached, Watched
from onceward_services.book.decide.conditionals import keep
from onceward_services.book.decide.context import Plan, ReadRequest
from onceward_services.book.decide.exits import cancel, cancel_even_if_unknown
from onceward_services.book.decide.slots import Pool, may_rest_targets, targets_without_a_slot
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import State
from onceward_services.book.model.state import Book

WATCH_EVERY_MS = 1_000


def changes_to_watching(book: Book, lots: list[Lot], crowded: list[Pool]) -> list[Watched]:
    unplaced: dict[str, set[int]] = defaultdict(set)
    for pool in crowded:
        for lot_id, index in targets_without_a_slot(book, pool):
            unplaced[lot_id].add(index)
    changes = []
    for lot in lots:
        if lot.terms.targets:
            indexes = sorted(unplaced[lot.id]) if may_rest_targets(book, lot) else list(lot.targets)
            if tuple(indexes) != lot.watched and lot.open and not lot.ending:
                changes.append(Watched(lot=lot.id, targets=tuple(indexes)))
    return changes


def plan_targets(plan: Plan, book: Book, lot: Lot) -> None:
    wanted = lot.wanted_targets() if lot.terms.targets else {}
    for index, quantity in wanted.items():
        if index not in lot.watched and not lot.has_old_targets and (price := lot.target_price(index)):
            keep(plan, book, lot, Leg.TARGET, index, quantity, price)
    watch_targets(plan, book, lot)
    for order in lot.legs(Leg.TARGET):
        if order.state is State.TRIGGERED:
            continue
        if order.intent.target in lot.watched or order.intent.target not in lot.targets:
            cancel_even_if_unknown(plan, order)
        elif order.intent.target not in wanted:
            cancel(plan, order)


def watch_targets(plan: Plan, book: Book, lot: Lot) -> None:
    watched = (lot.first_target,) if lot.pair_passed and lot.stop else lot.watched
    if not watched or (lot.unproven and book.may_be_beside_foreign(lot)):  # What is only presumed may be the owner's.
        return
    for index, quantity in lot.wanted_targets().items():
        if index in watched and (price := lot.target_price(index)) and _has_reached(plan, book, lot, index, price):
            plan.events.append(Reached(lot=lot.id, target=index, quantity=quantity))


def _has_reached(plan: Plan, book: Book, lot: Lot, index: int, level: Decimal) -> bool:
    if lot.has_old_targets or any(order.intent.target == index for order in lot.conditionals()):
        _wake_on_the_beat(plan)
        return False  # That order may yet fire.
    price = watched_price(plan, book, lot)
    return price is not None and (price - level) * lot.side.sign >= 0


def watched_price(plan: Plan, book: Book, lot: Lot) -> Decimal | None:
    """One from after the last fill, since the lot never had an earlier one. If there is none, asks for it."""
    _wake_on_the_beat(plan)
    if (price := plan.context.readings.price_since(lot.market.key, book.symbols[lot.market.key].changed_at)) is None:
        plan.reads.append((ReadRequest.PRICE, lot.market.key))
    return price


def _wake_on_the_beat(plan: Plan) -> None:
    """It is the same for all accounts, so that one read of the price serves them all."""
    plan.wake((plan.context.now // WATCH_EVERY_MS + 1) * WATCH_EVERY_MS)
