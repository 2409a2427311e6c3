"""All that a verdict rests on: what was sent, what was answered, and what the venue did."""

from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from onceward_schemas.message import Millis
from onceward_schemas.policy import Policy
from onceward_schemas.result import Result
from onceward_schemas.signal import Action, Signal
from onceward_services.paper.ledger import AccountLedger
from onceward_services.paper.records import Order
from onceward_services.tools.drill.labels import lots_by_order
from onceward_services.tools.drill.shares import our_share, owners_orders


class Downtime(NamedTuple):
    """The drill's own doing: no stop can be asked for in this time."""

    what: str
    since_ms: Millis
    until_ms: Millis
    account: str | None = None


class Tick(NamedTuple):
    at_ms: Millis
    price: Decimal


def are_apart(one: Signal, other: Signal) -> bool:
    return bool(one.strategy and other.strategy) and one.strategy != other.strategy


@dataclass
class SignalHistory:
    """One signal on one account."""

    signal: Signal
    appended_ms: Millis
    results: list[Result] = field(default_factory=list)

    @property
    def last(self) -> Result | None:
        return max(self.results, key=lambda result: result.version, default=None)

    @property
    def is_open(self) -> bool:
        return self.signal.action is Action.OPEN


@dataclass(frozen=True)
class Case:
    """One account. `stories` stand in the order in which Kafka took their signals."""

    ledger: AccountLedger
    stories: list[SignalHistory]
    policy: Policy
    downtime: list[Downtime]
    labels: dict[str, str] = field(default_factory=dict)
    """The lot of each client id."""
    prices: dict[str, list[Tick]] = field(default_factory=dict)
    """By symbol, oldest first."""
    funding: Decimal | None = None
    """All that has been booked. None for the baseline, which keeps no books."""

    @cached_property
    def ours(self) -> AccountLedger:
        return our_share(self.ledger)

    def owner_opened(self, symbol: str, direction: int) -> bool:
        """In a drill they then hold that side to the end."""
        opened = (order for order in owners_orders(self.ledger) if order.filled and not order.reduces)
        return any((order.symbol, order.direction) == (symbol, direction) for order in opened)

    def is_shared(self, lot: str | None) -> bool:
        """Another strategy has traded the lot's symbol and side."""
        own = next((story.signal for story in self.opens if story.signal.id == lot), None)
        traded = (story.signal for story in self.opens if self.entries_of(story))
        return own is not None and any(
            (each.symbol, each.side) == (own.symbol, own.side) and are_apart(each, own) for each in traded
        )

    def lot_of(self, order_id: int) -> str | None:
        return self._lots[order_id]

    @cached_property
    def _lots(self) -> dict[int, str | None]:
        return lots_by_order(self.ledger, self.labels)

    @property
    def is_spot(self) -> bool:
        return self.ledger.kind == "spot"

    @property
    def opens(self) -> list[SignalHistory]:
        return [story for story in self.stories if story.is_open]

    def entries_of(self, story: SignalHistory) -> list[Order]:
        return self._entries.get(story.signal.id, [])

    def filled(self, story: SignalHistory) -> Decimal:
        return sum((order.filled for order in self.entries_of(story)), Decimal(0))

    @property
    def stray_entries(self) -> list[Order]:
        return self._entries.get(None, [])

    @cached_property
    def _entries(self) -> dict[str | None, list[Order]]:
        """An entry is for the signal whose result names it, or else for the only one that asked for that amount."""
        named = {result.client_order_id: story.signal.id for story in self.opens for result in story.results}
        sized = {(story.signal.symbol, story.signal.amount): story.signal.id for story in self.opens}
        entries = defaultdict(list)
        for order in self.ledger.entries():
            entries[named.get(order.client_id) or sized.get((order.symbol, order.quantity))].append(order)
        return entries
