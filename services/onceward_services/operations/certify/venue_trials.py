"""The trials of facts about one kind of venue that no source confirms."""

from decimal import Decimal

from onceward_schemas.event import Leg
from onceward_schemas.message import plain
from onceward_schemas.venue import Market
from onceward_services.operations.certify.certificate import Failed, Inconclusive
from onceward_services.operations.certify.sent import Sent
from onceward_services.operations.certify.sizing import STOP_AT, TARGET_AT, smallest
from onceward_services.operations.certify.trader import Trader, words_on
from onceward_services.operations.certify.trials import check_stop, refusal_of, stop_for, taken

MOST_SLOTS = 10
LOWEST_BAND = Decimal("0.1")
"""Beyond these, a trial would cost many times what the others do."""
UNDER_BAND = Decimal("0.9")


def why_no_slots(market: Market) -> str | None:
    if not market.stop_slots or not market.oco:
        return "This market has no limit on stops, or no order that pairs a stop and a target."
    return f"It would take {market.stop_slots} stops to reach the limit." if market.stop_slots > MOST_SLOTS else None


def lots_for_slots(market: Market) -> int:
    """Those that fill the slots, and one more."""
    return sum(divmod(market.stop_slots or 0, 2)) + 1


async def stop_slots(trader: Trader) -> str:
    slots = trader.market.stop_slots or 0
    pairs, singles = divmod(slots, 2)
    for number in range(pairs + singles):
        order = stop_for(trader, entry := await trader.buy())
        if number < pairs:
            target = trader.exit(entry, Leg.TARGET, order.intent.quantity, trader.level(TARGET_AT))
            order = stop_for(trader, entry, partner=target.intent)
        await trader.standing(await taken(trader, order, f"With {slots} slots, the stop of lot {number + 1}"))
    words = await _refused(trader, stop_for(trader, await trader.buy()), "ALGO_ORDERS", "A stop beyond the limit")
    return f"{pairs} stops with a target and {singles} without took all {slots}. {words}"


def why_no_band(market: Market) -> str | None:
    if not market.lowest_sale:
        return "This market has no band."
    return "The band is so wide that a stop below it needs a large lot." if market.lowest_sale < LOWEST_BAND else None


def lot_for_band(trader: Trader) -> Decimal:
    """The least notional binds the stop at its own price."""
    return smallest(trader.market, trader.traits, _under_band(trader))


async def price_band(trader: Trader) -> str:
    entry = await trader.buy(trader.entry(quantity=lot_for_band(trader)))
    order = trader.exit(entry, Leg.STOP, trader.market.round_down(entry.bought), _under_band(trader))
    return await _refused(trader, order, "PERCENT_PRICE", f"A stop at {plain(_under_band(trader))}, below the band,")


def _under_band(trader: Trader) -> Decimal:
    return trader.level((trader.market.lowest_sale or 1) * UNDER_BAND)


async def _refused(trader: Trader, order: Sent, rule: str, what: str) -> str:
    """`rule` is in the name of the filter that is believed to refuse it. All filters share one code."""
    if (refusal := refusal_of(await trader.send(order))) is None:
        await trader.standing(order)
        raise Failed(f"{what} was taken.")
    if rule not in refusal.detail:
        raise Inconclusive(f"{what} was refused for another cause. {refusal.detail}")
    return refusal.detail


async def any_lot_closes(trader: Trader) -> str:
    await trader.buy()
    newer = await _filled_despite_fifo(trader, trader.entry(), "A second lot")
    await _filled_despite_fifo(trader, trader.exit(newer, Leg.CLOSE, newer.filled), "The close of the newer lot")
    return "The newer of two lots was closed first."


async def _filled_despite_fifo(trader: Trader, order: Sent, what: str) -> Sent:
    if (refusal := refusal_of(await trader.send(order))) and "FIFO" in f"{refusal.code} {refusal.detail}":
        raise Failed(f"{what} was refused. {refusal.detail}")
    if (await trader.ended(order)).filled != order.intent.quantity:
        raise Inconclusive(f"{what} did not fill. {words_on(order)}".strip())
    return order


async def closed_trade(trader: Trader) -> str:
    """A close that never arrived is settled by reading that its trade is closed."""
    entry = await trader.buy()
    close = await trader.ended(await trader.place(trader.exit(entry, Leg.CLOSE, entry.filled)))
    if close.filled != entry.filled:
        raise Inconclusive("The close that it needs did not fill.")
    never_sent = trader.exit(entry, Leg.CLOSE, entry.filled, deadline=close.intent.deadline)
    if not await trader.until(lambda: trader.look_up(never_sent)):
        raise Failed("The closed trade was not found, so a close that is lost on its way would stay unknown.")
    return "It was read back as closed."


async def overlapping_stops(trader: Trader) -> str:
    entry = await trader.buy()
    old = await trader.place(stop_for(trader, entry))
    await trader.standing(old)
    new = await taken(trader, trader.exit(entry, Leg.STOP, old.intent.quantity, trader.level(STOP_AT)), "A second stop")
    for stop in (new, old):
        await check_stop(trader, stop)
    return "Two stops for the whole lot stood together."
