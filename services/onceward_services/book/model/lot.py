"""A lot: what one signal's entry has filled, with its own stop and targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import pairwise

from onceward_schemas.booking import Booked
from onceward_schemas.event import Cut, Ending, Intent, Leg, Reject, Shrunk, StopMoved, Terms
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason, TargetStatus
from onceward_schemas.signal import Level, Side, Target
from onceward_schemas.venue import Market
from onceward_services.book.model.order import ZERO, Order, State

LOOK_FOR_ABSENT_MS = 600_000
"""How long an order that was judged absent is still looked for."""

EARLY_STOP_SLACK = Decimal("0.05")
"""A stop that went before its fill stays if it is off by no more than this part of its distance."""


FARTHEST_STOP = Decimal("0.5")
"""The furthest that a stop may be, as a fraction of the price."""

TARGET_FAILURES = 3
"""After this many a target is called `failed`, and still tried."""


@dataclass(slots=True)
class Tries:
    """The attempts at one of a lot's exits."""

    made: int = 0
    failures: int = 0  # Since the last success.
    first_failed_at: Millis = 0
    failed_at: Millis = 0
    detail: str = ""


@dataclass(slots=True)
class Bare:
    """A stretch of time in which a lot has no confirmed stop."""

    since: Millis
    tried_at: Millis | None = None  # When a stop was first sent for it.


@dataclass(slots=True)
class Lot:
    entry: Order
    terms: Terms
    exits: dict[str, Order] = field(default_factory=dict)  # Its stops, targets and closes, by client id.
    tries: dict[str, Tries] = field(default_factory=dict)  # By `exit_name`.
    first_stop_open: bool = True  # `sender._protect` may still send the first stop.
    presumed: Decimal = ZERO  # Growth of the position that is taken for the fill of an unknown entry.
    shrunk: list[tuple[Millis, Shrunk]] = field(default_factory=list)  # What others took from it.
    dust: Decimal = ZERO  # Too small to sell, and left to the owner.
    oversold: Decimal = ZERO  # What its exits sold beyond it, as far as that has been booked.
    bare: Bare | None = None
    stop_passed: bool = False  # The venue says that the price is already beyond the stop.
    pair_passed: bool = False  # On spot it says so of a stop or its target, and not which.
    moves: list[StopMoved] = field(default_factory=list)
    taken: list[int] = field(default_factory=list)  # The targets that the price has reached.
    reached: dict[int, Decimal] = field(default_factory=dict)  # Those that it passed before they could be placed.
    cuts: list[Cut] = field(default_factory=list)  # Partial closes.
    ending: Ending | None = None  # Set once all of it is to be closed.
    close_asked_at: Millis = 0
    found_late_at: Millis | None = None  # When an order that was judged absent showed up.
    early: bool = False  # Its stop may stand ahead of its fill.
    early_stop_ended: bool = False  # That stop ended, or was passed, before the entry did.
    refusal: Reject | None = None  # Of an entry that gets another attempt once its early stop is gone.
    cancel_reason: Reason | None = None  # Why the entry was cancelled.
    watched: tuple[int, ...] = ()  # The targets that do not rest at the venue.
    tightened: Decimal | None = None  # Where the owner has moved the stop to.
    oversold_told: Decimal = ZERO  # How much of an oversale has been alerted on.
    withdrawn: bool = False  # A signal has cancelled what is left of its entry.
    first_target: int = 0  # The index of the first of `terms.targets`. Lower ones have been replaced by a move.
    targets_moved_at: Millis = 0  # The time of that move's signal.
    best_price: Decimal | None = None  # Since the fill, as far as its trailing stop needed to know.
    trailed: Decimal | None = None  # Where trailing has taken the stop.
    bookings: dict[str, Booked] = field(default_factory=dict)  # By what each is of.
    is_funded: bool = False  # It has ended, and all of its funding has been read.

    @property
    def id(self) -> str:
        return self.entry.intent.lot

    @property
    def side(self) -> Side:
        return self.entry.intent.side

    @property
    def market(self) -> Market:
        return self.terms.market

    @property
    def price(self) -> Decimal:
        return self.entry.average_price or self.terms.reference_price

    @property
    def entered(self) -> Decimal:
        """What its entry has added to the position."""
        filled = self.entry.filled - self.entry.base_fee
        return self.presumed if self.presumed > filled else filled

    @property
    def unproven(self) -> Decimal:
        """Growth of the position that is treated as this entry's fill, though the venue does not say so."""
        return max(ZERO, self.presumed - self.entry.filled)

    @property
    def balance(self) -> Decimal:
        """Below zero when two of its exits raced, and both filled."""
        left = self.entered - self.dust
        for order in self.exits.values():
            left -= order.filled
        for _, event in self.shrunk:
            left -= event.quantity
        return left

    @property
    def open(self) -> Decimal:
        """What it holds now."""
        balance = self.balance
        return balance if balance > ZERO else ZERO

    @property
    def committed(self) -> Decimal:
        """What is open, and what the entry may yet add."""
        return self.open + (ZERO if self.entry.settled else self.entry.intent.quantity - self.entered)

    @property
    def is_dust(self) -> bool:
        """Too small for any order that the venue would take."""
        market, left = self.market, self.open
        if not left:
            return False
        if left < max(market.min_quantity, market.step):
            return True
        # Elsewhere an order that only reduces need not meet the minimum value.
        is_spot = self.terms.traits.spot
        return is_spot and market.notional_of(market.round_down(left), self.stop_price()) < market.min_notional

    @property
    def stop(self) -> Order | None:
        """The newest confirmed stop that covers the whole lot."""
        return self.stop_for(self.open)

    def stop_for(self, quantity: Decimal) -> Order | None:
        """The newest confirmed stop that covers this much, alone or with its other parts."""
        standing = [order for order in self.legs(Leg.STOP) if order.standing and not self._is_too_loose(order)]
        if not standing:
            return None
        size = self.market.round_down(quantity)
        if standing[-1].intent.quantity >= size:
            return standing[-1]
        for stop in reversed(standing):
            parts = (order.intent for order in (*standing, stop) if order.intent.price == stop.intent.price)
            if sum({intent.part: intent.quantity for intent in parts}.values()) >= size:
                return stop
        return None

    def _is_too_loose(self, stop: Order) -> bool:
        return stop.loosened and stop.intent.price != self.stop_price()

    @property
    def is_resting(self) -> bool:
        return self.entry.intent.price is not None and not self.entry.settled

    @property
    def is_on_its_way(self) -> bool:
        """A limit entry that may fill at once, and has not been read back."""
        return self.entry.state in (State.HELD, State.ACKED)

    @property
    def may_turn_up(self) -> bool:
        """Its entry was judged absent, which a late find can overrule."""
        return self.entry.state is State.ABSENT and not (self.committed or self.ending)

    @property
    def rests_without_a_stop(self) -> bool:
        """A fill of its limit entry would be bare until we see it. Only OANDA attaches a stop to every fill."""
        return self.is_resting and not self.terms.traits.own_trade and self.stop_for(self.committed) is None

    @property
    def selling(self) -> Decimal:
        """What its closes that are under way may yet sell."""
        return sum((order.intent.quantity - order.filled for order in self.legs(Leg.CLOSE) if not order.settled), ZERO)

    @property
    def sold_too_much(self) -> Decimal:
        return max(ZERO, -self.balance) if self.entry.settled else ZERO

    def conditionals(self) -> list[Order]:
        """Its stops and targets that may be at the venue."""
        return [order for order in self.exits.values() if order.leg is not Leg.CLOSE and not order.settled]

    def came_attached(self, stop: Order) -> bool:
        return stop.id == self.terms.first_stop_id and self.terms.attached_stop is not None

    @property
    def may_be_priced_by_a_stream(self) -> bool:
        """Its entry has filled at a price that the venue's reply left out, and no first stop is waiting for that."""
        if self.entry.state is not State.FILLED or not self.entry.unpriced or self.terms.traits.spot:
            return False
        has_early_stop = self.early and any(not stop.settled for stop in self.legs(Leg.STOP))
        return has_early_stop or not self.terms.stop.relative

    def awaits_a_full_fill(self, stop: Order) -> bool:
        """OKX creates an attached stop only when its entry has filled completely."""
        is_not_created_yet = self.terms.traits.attaches_stop == "always" and self.entry.state is not State.FILLED
        return is_not_created_yet and self.came_attached(stop)

    def parts_of(self, quantity: Decimal) -> list[Decimal]:
        """As few orders as the venue's maximum allows, of nearly one size so that none is below its minimum."""
        market = self.market
        if not market.max_quantity or quantity <= market.max_quantity:
            return [quantity]
        count = int((quantity / market.round_down(market.max_quantity)).to_integral_value(ROUND_CEILING))
        totals = [market.round_down(quantity * part / count) for part in range(count + 1)]
        return [after - before for before, after in pairwise(totals)]

    def awaits_word_on(self, order: Order) -> bool:
        """Whether the order may have changed the position, and neither the venue nor a person has said."""
        return (order.leg in (Leg.ENTRY, Leg.CLOSE) and order.in_doubt) or (order is self.entry and self.unproven > 0)

    def orders(self) -> Iterator[Order]:
        yield self.entry
        yield from self.exits.values()

    def legs(self, leg: Leg) -> list[Order]:
        return [order for order in self.exits.values() if order.leg is leg]

    def tries_at(self, leg: Leg, target: int | None = None) -> Tries:
        return self.tries.get(exit_name(leg, target)) or Tries()

    def tries_of(self, intent: Intent) -> Tries:
        """The mutable `Tries` for this intent's exit, created if missing."""
        return self.tries.setdefault(exit_name(intent.leg, intent.target), Tries())

    def closed_for(self, signal_id: str) -> list[Order]:
        return [order for order in self.legs(Leg.CLOSE) if order.intent.signal_id == signal_id]

    def left_of_cuts(self) -> dict[str, Decimal]:
        """By signal, oldest first: what each partial close that is not done has yet to sell."""
        if not self.cuts:
            return {}
        left, held = {cut.signal_id: cut.quantity for cut in self.cuts}, self.open
        for close in self.legs(Leg.CLOSE):
            if close.intent.signal_id in left:
                left[close.intent.signal_id] -= close.filled
        return {signal_id: min(held, quantity) for signal_id, quantity in left.items() if min(held, quantity) > 0}

    def sold_at(self, target: int) -> Decimal:
        return sum((order.filled for order in self.exits.values() if order.intent.target == target), ZERO)

    def left_of_target(self, target: int) -> Decimal:
        return max(ZERO, min(self.open, self.reached[target] - self.sold_at(target)))

    def is_active(self, now: Millis) -> bool:
        if self.open > 0 or self.unproven:
            return True
        if not all(order.settled for order in self.orders()):
            return True
        recent = [order for order in self.orders() if now < order.state_at + LOOK_FOR_ABSENT_MS]
        if recent and self.sold_too_much > self.oversold_told:
            return True
        return any(order.state is State.ABSENT or order.unpriced or order.resent for order in recent)

    def stop_price(self) -> Decimal:
        """Where its stop should be: the tightest of what was asked, break-even, its trail, and the owner's choice."""
        prices = [self._asked_stop_price()]
        if self.trailed:
            prices.append(stop_at(Level(value=self.trailed), self.side, self.price, self.market))
        if self.terms.break_even and self.taken and not (self.moves and self.moves[-1].overrides_break_even):
            prices.append(stop_at(Level(value=self.price), self.side, self.price, self.market))
        if self.tightened:
            prices.append(stop_at(Level(value=self.tightened), self.side, self.price, self.market))
        return max(prices) if self.side is Side.LONG else min(prices)

    @property
    def stop_is_past_its_limit(self) -> bool:
        """So the price would reach the stop before it could fill any more of a limit entry."""
        limit = self.entry.intent.price
        return limit is not None and (limit - self.stop_price()) * self.side.sign <= 0

    def _asked_stop_price(self) -> Decimal:
        if self.moves:
            return stop_at(self.moves[-1].level, self.side, self.price, self.market)
        exact = stop_at(self.terms.stop, self.side, self.price, self.market)
        if not (self.early or self.terms.trail):
            return exact
        early = stop_at(self.terms.stop, self.side, self.terms.reference_price, self.market)
        if self.terms.trail and (early - exact) * self.side.sign > 0:  # It never loosens, even to suit the fill.
            first = self.exits.get(self.terms.first_stop_id)
            has_stood = first is not None and first.venue_id and first.intent.price == early
            return early if self.terms.stop_first or self.terms.attached_stop or has_stood else exact
        if not self.early:
            return exact
        return early if abs(early - exact) <= abs(self.price - exact) * EARLY_STOP_SLACK else exact

    @property
    def targets(self) -> dict[int, Target]:
        """By index. A move gives new indexes, so that no order of an old target is taken for one of a new."""
        return dict(enumerate(self.terms.targets, self.first_target))

    @property
    def has_old_targets(self) -> bool:
        """An order of a target that has been replaced may still fire."""
        return any(order.leg is Leg.TARGET and order.intent.target not in self.targets for order in self.conditionals())

    @property
    def target_status(self) -> TargetStatus | None:
        if not self.terms.targets or not self.entered:
            return None
        if not (wanted := self.wanted_targets()):
            return (
                "filled" if set(self.taken).issuperset(self.targets) else "partly_filled" if self.taken else "cancelled"
            )
        standing = {order.intent.target for order in self.legs(Leg.TARGET) if order.standing}
        if standing.issuperset(wanted):
            return "placed"
        if standing.union(self.watched).issuperset(wanted):
            return "watched"
        is_failing = any(self.tries_at(Leg.TARGET, index).failures >= TARGET_FAILURES for index in wanted)
        return "failed" if is_failing else "pending"

    def target_price(self, index: int) -> Decimal | None:
        """A distance waits for the fill's price. A stop cannot, but a sale at the wrong target is not undone."""
        level = self.targets[index].level
        return None if level.relative and self.entry.unpriced else target_at(level, self.side, self.price, self.market)

    def wanted_targets(self) -> dict[int, Decimal]:
        """The size of each target that has yet to be reached."""
        sold = sum(self.sold_at(index) for index in self.taken if index >= self.first_target)
        sizes = dict(enumerate(target_sizes(self.terms.targets, self.open + sold, self.market), self.first_target))
        waiting = [index for index in sizes if index not in self.taken]
        takes_all = sum(target.percent for target in self.terms.targets) == 100
        if takes_all and not waiting and not any(map(self.left_of_target, self.reached)):
            waiting = [max(sizes)]  # The entry has filled further since, or the target only in part.
        left, wanted = self.open, {}
        for index in waiting:
            wanted[index] = (
                self.market.round_down(left) if takes_all and index == waiting[-1] else min(left, sizes[index])
            )
            left -= wanted[index]
        return {index: size for index, size in wanted.items() if size > 0 and size >= self.market.min_quantity}


def exit_name(leg: Leg, target: int | None = None) -> str:
    """Which exit of its lot an order is an attempt at. It is part of client ids and checkpoints."""
    return f"target{target}" if leg is Leg.TARGET else leg.value


def target_sizes(targets: tuple[Target, ...], quantity: Decimal, market: Market) -> list[Decimal]:
    """Rounds the running total, not each share, so that the sizes add up."""
    sizes, share, given = [], ZERO, ZERO
    for target in targets:
        share += target.percent
        sizes.append(market.round_down(quantity * share / 100) - given)
        given += sizes[-1]
    return sizes


def stop_at(level: Level, side: Side, fill: Decimal, market: Market) -> Decimal:
    """Rounded so that the stop is never wider than was asked."""
    price = fill - side.sign * _distance(level, fill, market) if level.relative else level.value
    return to_tick(price, market, up=side is Side.LONG)


def target_at(level: Level, side: Side, fill: Decimal, market: Market) -> Decimal:
    price = fill + side.sign * _distance(level, fill, market) if level.relative else level.value
    return to_tick(price, market, up=side is Side.SHORT)


def _distance(level: Level, fill: Decimal, market: Market) -> Decimal:
    return level.value * (market.pip or ZERO) if level.in_pips else fill * level.value / 100


def to_tick(price: Decimal, market: Market, *, up: bool) -> Decimal:
    return (price / market.tick).to_integral_value(ROUND_CEILING if up else ROUND_FLOOR) * market.tick


def is_past_liquidation(stop: Decimal, side: Side, liquidation: Decimal | None) -> bool:
    return liquidation is not None and (stop - liquidation) * side.sign <= 0
