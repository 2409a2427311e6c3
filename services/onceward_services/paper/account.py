"""One account's history, indexed so that a read of the present, or of a moment ago, never scans the past."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import takewhile

from onceward_services.paper.houses import HOUSES, House
from onceward_services.paper.records import (
    ZERO,
    Fill,
    Order,
    OrderRequest,
    Payment,
    Position,
    PositionSide,
    Profile,
    Reduction,
)


@dataclass(slots=True)
class Trade:
    """What one forex fill opened, and the fills that have reduced it since, each with its share."""

    opening: Fill
    closings: list[tuple[Fill, Reduction]] = field(default_factory=list)

    def closings_by(self, at_ms: int | None) -> list[tuple[Fill, Reduction]]:
        return [(fill, share) for fill, share in self.closings if at_ms is None or fill.time_ms <= at_ms]

    def left(self, at_ms: int | None = None) -> Decimal:
        return self.opening.opened - sum(share.quantity for _, share in self.closings_by(at_ms))


class Account:
    """Reads take `at_ms` to see the account as it stood then, which is how a lagging read is served."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.earnings = ZERO
        self.coins_traded: defaultdict[str, Decimal] = defaultdict(Decimal)
        self.trades: dict[int, Trade] = {}
        self.open_trades: dict[int, Trade] = {}
        self.fills: list[Fill] = []
        self.payments: list[Payment] = []
        self.open: dict[int, Order] = {}
        self.open_conditionals = 0
        self.plain_ids_by_symbol: defaultdict[str, list[int]] = defaultdict(list)
        self.fills_by_symbol: defaultdict[str, list[Fill]] = defaultdict(list)
        self.fills_by_order: dict[int, list[Fill]] = {}
        self._versions: dict[int, list[Order]] = {}
        self._ids_by_client_id: dict[tuple[bool, str], list[int]] = {}
        self._ended: list[Order] = []
        self._positions: dict[tuple[str, PositionSide], list[Position]] = {}

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def balance(self) -> Decimal:
        return self.profile.deposits + self.earnings

    @property
    def house(self) -> House:
        return HOUSES[self.profile.kind or "usdm"]

    def holdings(self, at_ms: int | None = None) -> dict[str, Decimal]:
        """Every spot balance, free or locked."""
        deposits, traded = self.profile.coin_deposits, self.coins_traded
        coins = {asset: deposits.get(asset, ZERO) + traded.get(asset, ZERO) for asset in (*deposits, *traded)}
        coins["USDT"] = self.balance
        for fill in takewhile(lambda fill: at_ms is not None and fill.time_ms > at_ms, reversed(self.fills)):
            coins |= {asset: coins[asset] - change for asset, change in fill.moves.items()}
        return coins

    def record_order(self, order: Order) -> None:
        if order.id not in self._versions:
            self._versions[order.id] = []
            self._ids_by_client_id.setdefault((order.conditional, order.client_id), []).append(order.id)
            if not order.conditional:
                self.plain_ids_by_symbol[order.symbol].append(order.id)
        self._versions[order.id].append(order)
        if order.conditional:
            self.open_conditionals += order.is_open - (order.id in self.open)
        if order.is_open:
            self.open[order.id] = order
        else:
            self.open.pop(order.id, None)
            self._ended.append(order)

    def record_fill(self, fill: Fill) -> None:
        self.earnings += fill.moves["USDT"] if fill.moves else fill.realised - fill.fee
        for asset, change in fill.moves.items():
            self.coins_traded[asset] += change
        for share in fill.reductions:
            self.trades[share.trade_id].closings.append((fill, share))
            if not self.trades[share.trade_id].left():
                del self.open_trades[share.trade_id]
        if fill.opened:
            self.trades[fill.id] = self.open_trades[fill.id] = Trade(fill)
        self.fills.append(fill)
        self.fills_by_symbol[fill.symbol].append(fill)
        self.fills_by_order.setdefault(fill.order_id, []).append(fill)
        self._positions.setdefault((fill.symbol, fill.position.position_side), []).append(fill.position)

    def record_payment(self, payment: Payment) -> None:
        self.earnings += payment.amount
        self.payments.append(payment)

    def order(self, order_id: int, at_ms: int | None = None) -> Order | None:
        for version in reversed(self._versions.get(order_id, ())):
            if at_ms is None or version.updated_ms <= at_ms:
                return None if self._versions[order_id][-1].status == "vanished" else version
        return None

    def created_ms(self, order_id: int) -> int:
        return self._versions[order_id][0].created_ms

    def orders_named(self, client_id: str, *, conditional: bool, at_ms: int | None = None) -> list[Order]:
        """Newest first: a client id can be used again once its order has ended."""
        ids = self._ids_by_client_id.get((conditional, client_id), ())
        return [order for order_id in reversed(ids) if (order := self.order(order_id, at_ms))]

    def namesakes(self, client_id: str, at_ms: int | None = None) -> list[Order]:
        """Plain and conditional alike, newest first."""
        both = (self.orders_named(client_id, conditional=kind, at_ms=at_ms) for kind in (False, True))
        return sorted((order for orders in both for order in orders), key=lambda order: -order.id)

    def partner(self, order: Order, at_ms: int | None = None) -> Order | None:
        """The other of two orders that cancel each other."""
        if order.pair_id is None:
            return None
        return self.order(order.id + 1 if order.id == order.pair_id else order.pair_id, at_ms)

    def newest_orders(self, at_ms: int | None = None) -> Iterator[Order]:
        return (order for order_id in reversed(self._versions) if (order := self.order(order_id, at_ms)))

    def newest_fills(self, at_ms: int | None = None) -> Iterator[Fill]:
        return (fill for fill in reversed(self.fills) if at_ms is None or fill.time_ms <= at_ms)

    def newest_payments(self, at_ms: int | None = None) -> Iterator[Payment]:
        return (payment for payment in reversed(self.payments) if at_ms is None or payment.time_ms <= at_ms)

    def open_orders(self, at_ms: int | None = None) -> list[Order]:
        if at_ms is None:
            return list(self.open.values())
        ended_since = takewhile(lambda order: order.updated_ms > at_ms, reversed(self._ended))
        ids = sorted([*self.open, *(order.id for order in ended_since)])
        return [order for order_id in ids if (order := self.order(order_id, at_ms))]

    def every_order(self) -> list[Order]:
        return [versions[-1] for versions in self._versions.values()]

    def position(self, symbol: str, position_side: PositionSide, at_ms: int | None = None) -> Position:
        history = self._positions.get((symbol, position_side), [])
        known = len(history) if at_ms is None else bisect_right(history, at_ms, key=lambda past: past.updated_ms)
        return history[known - 1] if known else Position(symbol, position_side)

    def positions(self, at_ms: int | None = None) -> list[Position]:
        """Those that are not flat."""
        return [position for key in self._positions if (position := self.position(*key, at_ms)).quantity]

    def reducible(self, requested: OrderRequest) -> Decimal:
        """How much of the position the order request trades against."""
        if requested.trade_id is not None:
            return self.trades[requested.trade_id].left()
        return max(ZERO, -requested.direction * self.position(requested.symbol, requested.position_side).quantity)

    def closing_all(self, requested: OrderRequest) -> Order | None:
        """The open order of the order request's kind that would close the same position whole."""
        alike = (order for order in self.open.values() if order.close_position and order.kind == requested.kind)
        return next(
            (order for order in alike if (order.symbol, order.side) == (requested.symbol, requested.side)), None
        )

    def ended_recently(self, order: Order, count: int) -> bool:
        """Whether it is among the last `count` orders to have ended."""
        return len(self._ended) <= count or order.updated_ms >= self._ended[-count].updated_ms
