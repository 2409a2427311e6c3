"""Profit, fees and funding, against the venue's ledger. The simulation is judged by these rules too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from onceward_schemas.result import Result
from onceward_services.paper.ledger import AccountLedger
from onceward_services.paper.records import OPENING_BALANCE, ZERO, Fill

PLACES = 8
"""The venue rounds the profit of each fill to so many, and onceward that of each lot."""
DOLLARS = ("USDT", "USD")

Place = tuple[str, str]
"""A symbol, and the side of its position."""
Sale = tuple[Fill, Decimal]
"""A fill, and how much of a lot it took."""


@dataclass(eq=False)
class TradedLot:
    result: Result
    fills: Sequence[Fill]
    """Of its own orders, oldest first."""

    @property
    def sign(self) -> int:
        return 1 if self.fills[0].side == "buy" else -1

    @property
    def purchases(self) -> list[Fill]:
        """Of a short too: the fills of its entry."""
        return [fill for fill in self.fills if fill.side == self.fills[0].side]

    @property
    def price(self) -> Decimal:
        cost = sum((fill.quantity * fill.price for fill in self.purchases), ZERO)
        return cost / sum(fill.quantity for fill in self.purchases)


def wrong_figures(
    ledger: AccountLedger, lots: Sequence[TradedLot], funding: Decimal, own_coins: Mapping[str, Decimal]
) -> Iterator[str]:
    """`funding` is all that was booked. `own_coins` are the owner's on spot, by symbol."""
    if (sales := _sales(ledger, lots, own_coins)) is None:
        return
    for lot in lots:
        if sales[lot] and (told := (lot.result.pnl, lot.result.fees)) != (true := _figures(ledger, lot, sales[lot])):
            yield f"{lot.result.signal_id} has {_shown(told)}, and the ledger {_shown(true)}"
            return
    if all(fill.origin != "manual" for fill in ledger.fills):
        made, change = _made(ledger, lots, sales) + funding, ledger.balance - OPENING_BALANCE
        if abs(made - change).scaleb(PLACES) > len(ledger.fills):
            yield f"its trades and funding come to {made}, and its wallet changed by {change}"


def _shown(figures: tuple[Decimal | None, Decimal | None]) -> str:
    return f"a profit of {figures[0]} after fees of {figures[1]}"


def _place(fill: Fill) -> Place:
    return fill.symbol, fill.position.position_side


def _added(fill: Fill) -> Decimal:
    """To the position. On spot a fee in coins comes off."""
    size = fill.quantity if fill.side == "buy" else -fill.quantity
    return size - fill.fee if fill.symbol == f"{fill.fee_asset}USDT" else size


def _sales(
    ledger: AccountLedger, lots: Sequence[TradedLot], own_coins: Mapping[str, Decimal]
) -> dict[TradedLot, list[Sale]] | None:
    """A lot's own orders count for it in full. Other sales take the owner's position, and then what is left of the
    oldest lot. If nothing is, they fall to the next lot that has some to spare.

    None once an entry has netted against another position: whose the rest is then depends on when that was seen.
    """
    lot_of, oldest_first = {fill.id: lot for lot in lots for fill in lot.fills}, sorted(lots, key=_opened)
    held, sales = dict.fromkeys(lots, ZERO), {lot: list[Sale]() for lot in lots}
    spare = {lot: max(ZERO, lot.sign * sum(map(_added, lot.fills), ZERO)) for lot in lots}
    owners = defaultdict[Place, Decimal](Decimal, {(symbol, "both"): coins for symbol, coins in own_coins.items()})
    unassigned = defaultdict[Place, list[Sale]](list)

    def take(lot: TradedLot, fill: Fill, most: Decimal) -> Decimal:
        if size := min(most, held[lot]):
            sales[lot].append((fill, size))
            held[lot] -= size
        return size

    def take_spare(lot: TradedLot, fill: Fill, most: Decimal) -> Decimal:
        spare[lot] -= (size := take(lot, fill, min(most, spare[lot])))
        return size

    for fill in ledger.fills:
        own, place, left = lot_of.get(fill.id), _place(fill), abs(_added(fill))
        sign = 1 if fill.side == "buy" else -1
        opposed = [lot for lot in oldest_first if held[lot] and lot.sign != sign and _place(lot.fills[0]) == place]
        if own and own.sign == sign:
            if opposed or owners[place] * sign < 0:
                return None
            held[own] += left
            unassigned[place] = [(sale, size - take_spare(own, sale, size)) for sale, size in unassigned[place]]
            continue
        if fill.reductions:  # On forex the venue says which trades it took.
            for share in fill.reductions:
                left -= sum(take(lot, fill, share.quantity) for lot in opposed if _has_trade(lot, share.trade_id))
        else:
            left -= take(own, fill, left) if own else 0
            of_ours = left - min(left, max(ZERO, -sign * owners[place]))
            ours = sum((held[lot] for lot in opposed), ZERO) - sum(size for _, size in unassigned[place])
            left -= (of_ours := max(ZERO, min(of_ours, ours)))
            for lot in opposed:
                of_ours -= take_spare(lot, fill, of_ours)
            unassigned[place].append((fill, of_ours))
            if own and not any(held[lot] for lot in opposed):  # Then that order sold what the owner had bought since.
                left += sum(size for _, size in unassigned.pop(place))
        owners[place] += sign * left
    return sales


def _opened(lot: TradedLot) -> int:
    return lot.fills[0].order_id


def _has_trade(lot: TradedLot, trade_id: int) -> bool:
    return any(fill.id == trade_id for fill in lot.purchases)


def _fee(fill: Fill) -> Decimal:
    return fill.fee if fill.fee_asset in DOLLARS else fill.fee * fill.price


def _figures(ledger: AccountLedger, lot: TradedLot, sales: list[Sale]) -> tuple[Decimal, Decimal]:
    fees = sum(map(_fee, lot.purchases), ZERO) + sum(_fee(fill) * size / fill.quantity for fill, size in sales)
    if ledger.kind == "oanda":
        shares = (share for fill in dict(sales) for share in fill.reductions if _has_trade(lot, share.trade_id))
        gross = sum((share.realised for share in shares), ZERO)
    else:
        gross = lot.sign * sum((size * (fill.price - lot.price) for fill, size in sales), ZERO)
    return round(gross - fees, PLACES), round(fees, PLACES)


def _made(ledger: AccountLedger, lots: Sequence[TradedLot], sales: Mapping[TradedLot, list[Sale]]) -> Decimal:
    """What the results say that the wallet has gained. A lot with no exit has paid only its entry's fees."""
    made = sum((lot.result.pnl or ZERO if sales[lot] else -sum(map(_fee, lot.purchases), ZERO) for lot in lots), ZERO)
    if ledger.kind == "oanda":
        return made
    # What is still held has cost the lots one thing. On spot the wallet has paid that, and a perpetual's has paid
    # whatever it differs by from the position's average price.
    for lot in lots:
        made -= (sum(map(_added, lot.purchases)) - lot.sign * sum(size for _, size in sales[lot])) * lot.price
    return made if ledger.kind == "spot" else made + sum(held.quantity * held.entry_price for held in ledger.positions)
