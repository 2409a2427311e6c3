"""What really happened at the venue, whatever its replies said. Safety is judged from this alone."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, groupby

from onceward_services.paper.messages import Operation
from onceward_services.paper.records import ZERO, Fill, Order, Payment, Position, PositionSide, VenueKind
from onceward_services.paper.requests import RequestRecord


@dataclass(frozen=True, slots=True)
class BareSpan:
    """A time in which a position was larger than its stops. If `ongoing`, it ends when the ledger was read."""

    symbol: str
    position_side: PositionSide
    start_ms: int
    end_ms: int
    ongoing: bool = False

    @property
    def seconds(self) -> float:
        return (self.end_ms - self.start_ms) / 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class AccountLedger:
    """Every list is oldest first. `orders` are market and limit orders; `conditionals` are stops and targets."""

    name: str
    read_ms: int
    balance: Decimal
    hedge: bool
    orders: list[Order]
    conditionals: list[Order]
    fills: list[Fill]
    positions: list[Position]
    requests: list[RequestRecord]
    kind: VenueKind | None = None
    # Every spot balance, free or locked, with the coins that were not bought here.
    holdings: dict[str, Decimal] = field(default_factory=dict)
    # How many of the account's order streams are connected and subscribed.
    streams: int = 0
    payments: list[Payment] = field(default_factory=list)

    def entries(self, symbol: str | None = None) -> list[Order]:
        """The orders placed through the API that could open a position."""
        return [order for order in _on(symbol, self.orders) if order.origin == "api" and not order.reduces]

    def closes(self, symbol: str | None = None) -> list[Order]:
        """The plain orders placed through the API that could only reduce one. On spot, that is every sale."""
        return [order for order in _on(symbol, self.orders) if order.origin == "api" and order.reduces]

    def open_orders(self, symbol: str | None = None) -> list[Order]:
        """Plain and conditional alike, whoever placed them."""
        return [order for order in _on(symbol, self.orders + self.conditionals) if order.is_open]

    def open_stops(self, symbol: str | None = None) -> list[Order]:
        return [order for order in self.open_orders(symbol) if order.kind == "stop"]

    def open_targets(self, symbol: str | None = None) -> list[Order]:
        """Take-profit orders, and limit orders that can only reduce."""
        resting = self.open_orders(symbol)
        return [order for order in resting if order.kind == "target" or (order.kind == "limit" and order.reduces)]

    def position(self, symbol: str, position_side: PositionSide | None = None) -> Decimal:
        """Negative for a short. In hedge mode it is the net of both sides, unless one is named.

        On spot it is what was bought, less fees and sales. Below zero, coins that were not bought here were sold.
        """
        held = (held for held in self.positions if held.symbol == symbol)
        return sum((each.quantity for each in held if position_side in (None, each.position_side)), ZERO)

    def dust(self, symbol: str) -> Decimal:
        """The part of a spot position that its purchases left unsellable. It never counts as bare."""
        return sum((held.dust for held in self.positions if held.symbol == symbol), ZERO)

    def requests_for(self, operation: Operation) -> list[RequestRecord]:
        return [request for request in self.requests if request.operation == operation]

    def bare_spans(self) -> list[BareSpan]:
        """Each time that a position, whoever opened it, lacked reducing stops for its whole size."""
        moments: defaultdict[tuple[str, PositionSide], list[tuple[int, Fill | Order]]] = defaultdict(list)
        for fill in self.fills:
            moments[fill.symbol, fill.position.position_side].append((fill.time_ms, fill))
        for stop in self.conditionals:
            if stop.kind == "stop" and stop.reduces and stop.status != "vanished":
                times = (stop.created_ms, *(time_ms for time_ms, _ in stop.resized), stop.updated_ms)
                moments[stop.symbol, stop.position_side] += [(time_ms, stop) for time_ms in times]
        spans = (span for key, history in moments.items() for span in _bare_spans(*key, history, self.read_ms))
        return sorted(spans, key=lambda span: span.start_ms)


@dataclass(frozen=True, slots=True, kw_only=True)
class Ledger:
    """`dropped_requests` counts those that have fallen off the bounded log."""

    accounts: dict[str, AccountLedger]
    public_requests: list[RequestRecord]
    dropped_requests: int

    @property
    def requests(self) -> list[RequestRecord]:
        signed = (account.requests for account in self.accounts.values())
        return sorted(chain(self.public_requests, *signed), key=lambda request: request.number)


def _on(symbol: str | None, orders: list[Order]) -> Iterator[Order]:
    return (order for order in orders if symbol in (None, order.symbol))


def _bare_spans(
    symbol: str, position_side: PositionSide, moments: list[tuple[int, Fill | Order]], read_ms: int
) -> Iterator[BareSpan]:
    held, bare_since = ZERO, None
    stops: dict[int, Order] = {}
    # Whatever shares a millisecond counts as one step: a stop that triggers ends as its fill lands.
    for time_ms, step in groupby(sorted(moments, key=lambda moment: moment[0]), key=lambda moment: moment[0]):
        for _, record in step:
            if isinstance(record, Fill):
                held = record.position.quantity - record.position.dust
            elif record.is_open or time_ms < record.updated_ms:
                stops[record.id] = record
            else:
                stops.pop(record.id, None)
        is_bare = not _is_covered(held, list(stops.values()), time_ms)
        if is_bare and bare_since is None:
            bare_since = time_ms
        elif not is_bare and bare_since is not None:
            yield BareSpan(symbol, position_side, bare_since, time_ms)
            bare_since = None
    if bare_since is not None:
        yield BareSpan(symbol, position_side, bare_since, read_ms, ongoing=True)


def _is_covered(held: Decimal, stops: list[Order], time_ms: int) -> bool:
    opposing = [stop for stop in stops if stop.direction * held < 0]
    covered = sum(stop.quantity_at(time_ms) for stop in opposing)
    return any(stop.close_position for stop in opposing) or covered >= abs(held)
