"""The owner of an account, who trades it by hand while onceward does. The seed alone decides how.

They hold their positions from before the start and never give them up, since a position that appears unseen is outside
the promise. They cancel nothing, so an order of theirs that is cancelled was cancelled by us.
"""

from collections.abc import Iterator
from decimal import Decimal
from random import Random
from typing import NamedTuple

from onceward_services.paper.client import PaperClient
from onceward_services.paper.commands import ManualOrder
from onceward_services.tools.drill.load import PRICE_EVERY_S, SIGN, Prices, amount_worth, moved
from onceward_services.tools.drill.plan import DrillPlan

HOLDING_DOLLARS = 40_000
TRADE_DOLLARS = (200, 1000)
TRADES_EVERY_S = (1, 9)
"""On each of their positions."""
SHARE_OF_SYMBOLS = 0.4
STOP_AWAY = 0.3


class OwnerAction(NamedTuple):
    at_s: float
    order: ManualOrder


class _Position(NamedTuple):
    account: str
    symbol: str
    side: str
    hedged: bool

    def order(self, quantity: Decimal, *, reduces: bool = False, **terms: object) -> ManualOrder:
        side = "buy" if (self.side == "long") != reduces else "sell"
        which = {"position_side": self.side} if self.hedged else {}
        fields = {"account": self.account, "symbol": self.symbol, "side": side, "quantity": quantity}
        return ManualOrder.model_validate(fields | which | terms)


def openings(plan: DrillPlan) -> list[ManualOrder]:
    return [held.order(amount_worth(held.symbol, HOLDING_DOLLARS)) for held in _positions(plan)]


def moves(plan: DrillPlan, path: list[Prices]) -> list[OwnerAction]:
    return sorted(
        (move for held in _positions(plan) for move in _moves_of(held, plan, path)), key=lambda move: move.at_s
    )


async def place(paper: PaperClient, order: ManualOrder) -> None:
    await paper.manual_order(**order.model_dump(exclude_none=True))


def _positions(plan: DrillPlan) -> Iterator[_Position]:
    random, symbols = Random(f"owners {plan.seed}"), [market.symbol for market, _ in plan.profile.listings]
    for account in plan.with_owner:
        for symbol in random.sample(symbols, round(SHARE_OF_SYMBOLS * len(symbols))):
            yield _Position(account, symbol, random.choice(plan.profile.sides), account in plan.hedged)


def _moves_of(held: _Position, plan: DrillPlan, path: list[Prices]) -> Iterator[OwnerAction]:
    random, sign = Random(f"owner {plan.seed} {held.account} {held.symbol}"), SIGN[held.side]
    # OANDA reduces the oldest trade first. Within this, that is always the owner's own.
    spare = amount_worth(held.symbol, HOLDING_DOLLARS // 2)
    if plan.profile.has_spare_stops:
        trigger = moved(held.symbol, path[0][held.symbol], -sign * STOP_AWAY)
        stop = held.order(spare, reduces=True, kind="stop", price=trigger, reduce_only=not held.hedged)
        yield OwnerAction(random.uniform(0, plan.seconds), stop)
    at_s = random.uniform(*TRADES_EVERY_S)
    while at_s < plan.seconds:
        quantity = amount_worth(held.symbol, random.randint(*TRADE_DOLLARS))
        act = random.choice(("add", "reduce", "rest"))
        if act == "reduce" and quantity <= spare:
            spare -= quantity
            yield OwnerAction(at_s, held.order(quantity, reduces=True))
        elif act == "rest":
            price = path[int(at_s / PRICE_EVERY_S)][held.symbol]
            limit = moved(held.symbol, price, -sign * random.uniform(0.001, 0.01))
            yield OwnerAction(at_s, held.order(quantity, kind="limit", price=limit))
        else:
            yield OwnerAction(at_s, held.order(quantity))
        at_s += random.uniform(*TRADES_EVERY_S)
