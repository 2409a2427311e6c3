"""Whose the venue's position was at each moment: which part each lot's, and which the owner's.

A lot has what its entry bought, less what its exits sold. The rest of the position is the owner's. When the owner
sells more than that, the venue does not say which lot gave it up, so the rest is negative until a result does.
"""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

ZERO = Decimal(0)


@dataclass(frozen=True)
class Moment:
    """How things stood after one fill, or after a result that wrote part of a lot off."""

    at: int
    lots: dict
    """By signal id."""
    rest: dict
    """By symbol and side."""
    fill: object = None

    def left(self, lot):
        return self.lots.get(lot.id, ZERO)

    def surely_left(self, lot):
        return max(ZERO, self.left(lot) + min(ZERO, self.rest.get(lot.position, ZERO)))

    def owners(self, position):
        return max(ZERO, self.rest.get(position, ZERO))


def replay(ledger, lots, results_of, markets):
    tally = _Tally(ledger, lots, markets)
    steps = [(fill.time_ms, 0, fill.id, fill) for fill in ledger.fills]
    for lot in lots.values():
        steps += [(at, 1, result.version, (lot, result)) for at, result in results_of(lot.signal) if result.filled]
    moments = [tally.moment(0)]
    for at, is_result, _, step in sorted(steps, key=lambda step: step[:3]):
        if not is_result:
            tally.trade(step)
            moments.append(tally.moment(at, step))
        elif tally.write_off(*step):
            moments.append(tally.moment(at))
    return moments


class _Tally:
    def __init__(self, ledger, lots, markets):
        self.lots, self.markets = lots, markets
        self.lot_of = {fill.id: lot for lot in lots.values() for fill in lot.fills}
        self.left, self.gone = defaultdict(Decimal), defaultdict(Decimal)
        self.ahead = defaultdict(Decimal)
        """What a lot's early stop has sold before its entry bought it. The entry gives that back."""
        self.unassigned = defaultdict(Decimal)
        """What has been taken from our lots, and not yet written off by any."""
        # On spot the ledger's position leaves out the coins that the owner began with.
        self.coins = {
            symbol: ledger.holdings[market.base] - ledger.position(symbol)
            for symbol, market in markets.items()
            if ledger.kind == "spot" and market.base in ledger.holdings
        }
        self.held = {(symbol, "long"): coins for symbol, coins in self.coins.items()}

    def moment(self, at, fill=None):
        return Moment(at, dict(self.left), self._rest(), fill)

    def _rest(self):
        rest = defaultdict(Decimal, self.held)
        for signal_id, left in self.left.items():
            rest[self.lots[signal_id].position] -= left
        return dict(rest)

    def trade(self, fill):
        before, position = self._rest(), fill.position
        net = position.quantity + self.coins.get(fill.symbol, ZERO)
        for side, size in (("long", net), ("short", -net)):
            if position.position_side in ("both", side):
                self.held[fill.symbol, side] = max(ZERO, size)
        if (lot := self.lot_of.get(fill.id)) and lot.is_purchase(fill):
            given_back = min(self.ahead[lot.id], self._received(fill))
            self.ahead[lot.id] -= given_back
            self.gone[lot.id] += given_back
            self.left[lot.id] += self._received(fill) - given_back
        elif lot:
            if not any(each.id < fill.id for each in lot.purchases):
                self.ahead[lot.id] += fill.quantity
            self._take(lot, fill.quantity)
        else:
            for share in fill.reductions:  # OANDA does say whose trade it reduced.
                if share.trade_id in self.lot_of:
                    self._take(self.lot_of[share.trade_id], share.quantity)
        for key, rest in self._rest().items():
            self.unassigned[key] += max(ZERO, min(ZERO, before.get(key, ZERO)) - rest)

    def write_off(self, lot, result):
        """A result is believed only as far as something really took from our lots, or it is dust."""
        known, bought = ZERO, ZERO
        for fill in lot.purchases:
            known += fill.quantity
            bought += self._received(fill) if known <= result.filled else ZERO
        claimed = bought - (result.remaining or ZERO) - self.gone[lot.id]
        dust = min(claimed, result.dust or ZERO)
        taken = min(claimed - dust, self.unassigned[lot.position])
        if dust + taken <= 0:
            return False
        self.unassigned[lot.position] -= taken
        self._take(lot, dust + taken)
        return True

    def _take(self, lot, quantity):
        quantity = min(quantity, self.left[lot.id])
        self.left[lot.id] -= quantity
        self.gone[lot.id] += quantity

    def _received(self, fill):
        """On spot the fee comes out of the coins."""
        return fill.moves.get(self.markets[fill.symbol].base, fill.quantity)
