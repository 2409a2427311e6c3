"""What a trade does to an account: its fee, and the position, coins or forex trades that it leaves. And its funding."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from onceward_services.paper.account import Account
from onceward_services.paper.funds import Funds
from onceward_services.paper.markets import Market
from onceward_services.paper.records import ZERO, Fill, Order, Reduction

FUNDING_RATE = Decimal("0.0001")
FUNDING_EVERY_MS = 8 * 3_600_000
_BNB_DISCOUNT = Decimal("0.75")


def settle(
    funds: Funds, order: Order, quantity: Decimal, price: Decimal, maker: bool, fill_id: int, now_ms: int
) -> Fill:
    account, market = funds.account, funds.markets[order.symbol]
    worth = market.in_dollars(quantity * price, price)
    held = account.position(order.symbol, order.position_side)
    position, realised = held.after(order.direction * quantity, price, now_ms)
    fill = Fill(
        id=fill_id,
        account=order.account,
        order_id=order.id,
        client_id=order.client_id,
        origin=order.origin,
        symbol=order.symbol,
        side=order.side,
        quantity=quantity,
        price=price,
        fee=round(worth * _fee_rate(account, maker), 4 if market.forex else 8),
        realised=realised,
        maker=maker,
        time_ms=now_ms,
        position=position,
    )
    if order.spot:
        return _in_coins(account, market, order, fill, funds.prices["BNBUSDT"])
    return _in_trades(account, market, order, fill) if market.forex else fill


def _fee_rate(account: Account, maker: bool) -> Decimal:
    profile, house = account.profile, account.house
    own, usual = (profile.maker_fee, house.maker_fee) if maker else (profile.taker_fee, house.taker_fee)
    return usual if own is None else own


def funding_due(funds: Funds, rate: Decimal) -> Iterator[tuple[str, Decimal, Decimal, int | None]]:
    """For each perpetual position and each forex trade: its symbol, its signed size, what it receives, and its id."""
    account = funds.account
    held: list[tuple[str, Decimal, int | None]] = [(each.symbol, each.quantity, None) for each in account.positions()]
    if account.profile.kind == "oanda":
        openings = ((number, trade.opening, trade.left()) for number, trade in account.open_trades.items())
        held = [(fill.symbol, left if fill.side == "buy" else -left, number) for number, fill, left in openings]
    for symbol, quantity, trade_id in () if account.house.spot else held:
        market, price = funds.markets[symbol], funds.prices[symbol]
        amount = round(market.in_dollars(-quantity * price * rate, price), 4 if market.forex else 8)
        yield symbol, quantity, amount, trade_id


def _in_coins(account: Account, market: Market, order: Order, fill: Fill, bnb_price: Decimal) -> Fill:
    """The fee comes out of what is received, unless BNB is chosen and there is enough of it."""
    in_bnb = round(fill.fee * _BNB_DISCOUNT / bnb_price, 8)
    if account.profile.fee_in_bnb and account.holdings().get("BNB", ZERO) >= in_bnb:
        asset, fee = "BNB", in_bnb
    elif order.side == "buy":
        asset, fee = market.base, round(fill.quantity * _fee_rate(account, fill.maker), 8)
    else:
        asset, fee = market.quote, fill.fee
    moves = {market.base: order.direction * fill.quantity, market.quote: -order.direction * fill.quantity * fill.price}
    moves[asset] = moves.get(asset, ZERO) - fee

    held = account.position(order.symbol, order.position_side)
    position, realised = held.after(moves[market.base], fill.price, fill.time_ms)
    dust = held.dust
    if order.side == "buy":
        earlier = sum((each.moves[market.base] for each in account.fills_by_order.get(order.id, ())), ZERO)
        dust += _unsellable(market, earlier + moves[market.base], fill.price) - _unsellable(market, earlier, fill.price)
    position = replace(position, dust=max(ZERO, min(dust, position.quantity)))
    return replace(fill, fee=fee, fee_asset=asset, moves=moves, position=position, realised=realised)


def _unsellable(market: Market, quantity: Decimal, price: Decimal) -> Decimal:
    odd = quantity % market.step
    return quantity if (quantity - odd) * price < market.min_notional else odd


def _in_trades(account: Account, market: Market, order: Order, fill: Fill) -> Fill:
    """It reduces the trade that it names, or else the oldest first, and opens a trade with what is left over."""
    held = account.position(order.symbol, order.position_side)
    left, cost, reductions = fill.quantity, held.quantity * held.entry_price, []
    for trade_id, trade in account.open_trades.items():
        opening = trade.opening
        opposes = opening.side != order.side and opening.position.position_side == order.position_side
        if left and opposes and opening.symbol == order.symbol and order.trade_id in (None, trade_id):
            quantity = min(left, trade.left())
            profit = market.in_dollars(order.direction * quantity * (opening.price - fill.price), fill.price)
            reductions.append(Reduction(trade_id, quantity, round(profit, 4)))
            left, cost = left - quantity, cost + order.direction * quantity * opening.price
    cost += order.direction * left * fill.price
    position = replace(fill.position, entry_price=cost / fill.position.quantity if fill.position.quantity else ZERO)
    realised = sum((share.realised for share in reductions), ZERO)
    return replace(
        fill, fee_asset="USD", realised=realised, position=position, reductions=tuple(reductions), opened=left
    )
