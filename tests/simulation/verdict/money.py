"""Profit, fees and funding, against the ledger."""

from decimal import Decimal

from onceward_services.paper.records import OPENING_BALANCE

ROUNDING = Decimal("1e-8")
"""The venue rounds the profit of each fill to this, and onceward that of each lot."""


def in_the_end(history):
    lots = [lot for lot in history.lots.values() if lot.filled]
    told = {lot.id: history.result(lot.signal) for lot in lots}
    taken = _taken_by_others(history, lots)
    for lot in lots:
        result = told[lot.id]
        if result.status != "closed" or taken[lot.id] is None:
            continue
        figures = _figures(history, lot, taken[lot.id])
        if (result.pnl, result.fees) != figures:
            yield f"money: {history.name} {lot.id} has pnl, fees {result.pnl}, {result.fees}, and the ledger {figures}"
    if all(fill.origin != "manual" for fill in history.ledger.fills):
        yield from _wallet(history, lots, told)


def _signed(fill):
    """What it added to the position, which on spot is less any fee in coins."""
    size = fill.quantity if fill.side == "buy" else -fill.quantity
    return size - fill.fee if fill.fee_asset == fill.symbol.removesuffix("USDT") else size


def _taken_by_others(history, lots):
    """By lot: each fill that took part of it, with how much. None where the ledger alone cannot say whose a sale was.

    A sale takes its own lot first, then the owner's position, then the oldest lot.
    """
    lot_of = {fill.id: lot for lot in lots for fill in lot.fills}
    held, taken, owners = dict.fromkeys(lots, Decimal(0)), {lot.id: [] for lot in lots}, {}
    for fill in history.ledger.fills:
        own, change, place = lot_of.get(fill.id), _signed(fill), (fill.symbol, fill.position.position_side)
        sign, left = 1 if change > 0 else -1, abs(change)
        against = [lot for lot in lots if held[lot] and lot.sign != sign and _place(lot) == place]
        if own and not own.is_purchase(fill):
            taken[own.id].append((fill, size := min(left, held[own])))
            held[own], left = held[own] - size, left - size
        elif own:
            held[own] += left
            if against or owners.get(place, 0) * sign < 0:  # It has netted, so what is whose depends on when we saw it.
                return dict.fromkeys(taken)
            continue
        for share in fill.reductions if not own else ():
            for lot in (lot for lot in against if any(each.id == share.trade_id for each in lot.purchases)):
                taken[lot.id].append((fill, share.quantity))
                held[lot], left = held[lot] - share.quantity, left - share.quantity
        from_owner = left if fill.reductions else min(left, max(0, -sign * owners.get(place, 0)))
        owners[place], left = owners.get(place, 0) + sign * from_owner, left - from_owner
        for lot in sorted(against, key=lambda lot: lot.purchases[0].id):
            if size := min(left, held[lot]):
                taken[lot.id].append((fill, size))
                held[lot], left = held[lot] - size, left - size
        owners[place] += sign * left
    return taken


def _place(lot):
    return lot.purchases[0].symbol, lot.purchases[0].position.position_side


def _fee(history, fill):
    prices = history.sim.venue.engine.prices
    return fill.fee * {"USDT": 1, "USD": 1, "BNB": prices["BNBUSDT"]}.get(fill.fee_asset, fill.price)


def _figures(history, lot, taken):
    fees = sum(_fee(history, fill) for fill in lot.purchases)
    fees += sum(_fee(history, fill) * size / fill.quantity for fill, size in taken)
    if history.ledger.kind == "oanda":
        trades = {fill.id for fill in lot.purchases}
        gross = sum(share.realised for fill, _ in taken for share in fill.reductions if share.trade_id in trades)
    else:
        gross = lot.sign * sum(size * (fill.price - lot.price) for fill, size in taken)
    return round(gross - fees, 8), round(fees, 8)


def _wallet(history, lots, told):
    """Coins that were too few to sell count at what they cost."""
    ledger = history.ledger
    if any(result.status == "closed" and result.pnl is None for result in told.values()):
        yield f"money: {history.name} has a closed lot with no pnl"
        return
    total = sum(history.published.funding[history.name])
    for lot in lots:
        result = told[lot.id]
        total += result.pnl if result.status == "closed" else -sum(_fee(history, fill) for fill in lot.purchases)
        total -= sum(_signed(fill) for fill in lot.fills) * lot.price if history.traits.spot else 0
    if abs(total - (ledger.balance - OPENING_BALANCE)) > ROUNDING * len(ledger.fills):
        yield f"money: {history.name} made {total}, and its wallet changed by {ledger.balance - OPENING_BALANCE}"
