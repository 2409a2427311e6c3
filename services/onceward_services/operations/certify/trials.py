"""The trials of what all venues, or all with some trait, are believed to do.

Each starts flat, and returns what it saw or raises `Failed` or `Inconclusive`. None tidies up: `undo` follows each.
"""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal

from onceward_schemas.event import Ack, Leg, Reject, Unknown
from onceward_schemas.message import ms, plain
from onceward_schemas.result import Reason
from onceward_schemas.units import Unit
from onceward_schemas.venue import Fill, OrderReport, Position
from onceward_services.operations.certify.certificate import Failed, Inconclusive
from onceward_services.operations.certify.sent import Sent
from onceward_services.operations.certify.sizing import LOWER_STOP_AT, RESTING_AT, STOP_AT
from onceward_services.operations.certify.trader import SLOWEST_POLL_S, Trader, words_on

LATE_MS = 500
SETTLE_S = 2
"""Time for a venue to end an order that it took, before it is read again."""
PASSING = (Reason.BANNED, Reason.CLOCK, Reason.OVERLOADED, Reason.BAD_KEY, Reason.MARKET_CLOSED)
"""Refusals that any order would have got."""


def refusal_of(order: Sent) -> Reject | None:
    """If the venue refused this order for what it is."""
    if not isinstance(order.outcome, Reject):
        return None
    if order.outcome.reason in PASSING or order.outcome.code is None:
        raise Inconclusive(f"Its {order.intent.leg} was refused for another cause. {order.outcome.detail}")
    return order.outcome


async def taken(trader: Trader, order: Sent, what: str) -> Sent:
    """For an order that the venue is believed to take."""
    if refusal := refusal_of(await trader.send(order)):
        raise Failed(f"{what} was refused. {refusal.detail}")
    return order


def stop_for(trader: Trader, entry: Sent, **fields: object) -> Sent:
    quantity = trader.market.round_down(entry.bought)
    return trader.exit(entry, Leg.STOP, quantity, trader.level(LOWER_STOP_AT), **fields)


async def deadline(trader: Trader) -> str:
    trader.trusts_deadline = False  # Until this has shown it.
    entry = await trader.send(trader.entry(), late_ms=LATE_MS)
    if isinstance(entry.outcome, Reject) and entry.outcome.reason is not Reason.CLOCK:
        raise Inconclusive(f"The late entry was refused for another cause. {entry.outcome.detail}")
    if (await trader.ended(entry)).filled:
        raise Failed(f"An entry that left {LATE_MS} ms after its deadline was filled.")
    trader.trusts_deadline = True
    return words_on(entry) or "The late entry ended with no fill."


async def look_up(trader: Trader) -> str:
    async def shows(order: Sent, state: str) -> bool:
        report = await trader.look_up(order, by_client_id=True)
        return report is not None and report.state == state

    resting = await trader.place(trader.entry(limit=trader.level(RESTING_AT)))
    report = await trader.standing(resting)
    entry = await trader.buy()
    if not await trader.until(lambda: shows(entry, "filled")):
        raise Failed(f"A look-up did not show a filled entry within {trader.patience_s:g} s.")
    return f"A resting entry and a filled one were both found.{_how_found(report)}"


async def read_lag(trader: Trader) -> str:
    before = trader.owners.long + trader.held
    entry = await trader.place(trader.entry())
    resting = await trader.place(trader.entry(limit=trader.level(RESTING_AT)))
    if unknown := next((order for order in (entry, resting) if isinstance(order.outcome, Unknown)), None):
        raise Inconclusive(f"There is no reply to measure from. {words_on(unknown)}")

    async def is_listed() -> bool:
        return any(order is resting for order, _ in await trader.open_orders())

    async def is_held() -> bool:
        return (await trader.position()).long > before

    reads: dict[str, Callable[[], Awaitable[object]]] = {
        "look-up": lambda: trader.look_up(entry, by_client_id=True),
        "open orders": is_listed,
        "fills": lambda: trader.fills_of(entry),
        "position": is_held,
    }
    measured = await asyncio.gather(*(_lag_s(trader, read) for read in reads.values()), return_exceptions=True)
    if entry.is_over and not entry.filled:
        raise Inconclusive("The entry that it needs did not fill.")
    lags: dict[str, float] = {}
    for name, lag in zip(reads, measured, strict=True):
        if isinstance(lag, BaseException):
            raise lag
        lags[name] = lag
    worst, allowed = max(lags.values()), trader.policy.absent_after_s
    seen = ", ".join(f"{name} {f'after {lag:.1f} s or more' if lag else 'at once'}" for name, lag in lags.items())
    trader.seen_lag_ms = ms(worst + SLOWEST_POLL_S) if worst else 0  # It showed by the next poll.
    if worst >= allowed:
        raise Failed(f"Seen by {seen}. Raise absent_after_s, now {allowed:g}, well above that.")
    return f"Seen by {seen}; absent_after_s is {allowed:g}."


async def _lag_s(trader: Trader, read: Callable[[], Awaitable[object]]) -> float:
    """When the last read was asked for that still missed the order. A slow or failed read is no lag."""
    ticks = trader.session.endpoint.clock.ticks
    began, missed_ms = ticks(), None

    async def shows() -> bool:
        nonlocal missed_ms
        asked = ticks()
        if not (is_shown := bool(await read())):
            missed_ms = asked - began
        return is_shown

    await trader.until(shows)
    return 0 if missed_ms is None else max(missed_ms, 100) / 1000


async def stop(trader: Trader) -> str:
    order = await taken(trader, stop_for(trader, await trader.buy()), "The stop")
    report = await check_stop(trader, order)
    await _cancelled(trader, order)
    return f"It stood as it was sent, and was cancelled.{_how_found(report)}"


async def stop_first(trader: Trader) -> str:
    entry = trader.entry(bare=True)
    early = trader.exit(entry, Leg.STOP, entry.intent.quantity, trader.level(STOP_AT), early=True)
    await taken(trader, early, "A stop with no position")
    await asyncio.sleep(SETTLE_S)
    await trader.standing(early)
    await trader.buy(entry)
    await asyncio.sleep(SETTLE_S)
    await check_stop(trader, early)
    return "It stood while the symbol was flat, and still did after the fill."


async def stop_id(trader: Trader) -> str:
    entry = await trader.buy()
    first = await trader.place(stop_for(trader, entry))
    if trader.traits.spot:
        await trader.buy()  # The first stop locks its coins, and the second must not fall back on the owner's.
    await trader.standing(first)
    words = await _refused_again(trader, entry, first, "while the first stood")
    if trader.traits.refuses_id == "always":
        await _cancelled(trader, first)
        await _refused_again(trader, entry, first, "after the first was cancelled")
    return words


async def _refused_again(trader: Trader, entry: Sent, first: Sent, when: str) -> str:
    again = trader.exit(entry, Leg.STOP, first.intent.quantity, first.intent.price, client_id=first.id, again=True)
    await trader.send(again)
    if isinstance(again.outcome, Ack):
        if again.venue_id != first.venue_id:
            raise Failed(f"A second stop was taken under the same id, {when}.")
        return "The venue answered with the first stop."
    if not again.is_duplicate:
        raise Inconclusive(f"The reply to the second stop does not say that its id is in use. {words_on(again)}")
    return words_on(again)


async def reduce_only(trader: Trader) -> str:
    """Where each lot is a trade of its own, a second lot is there for the close to spill into."""
    entry = await trader.buy()
    if trader.traits.own_trade:
        await trader.buy()

    async def is_all_ours() -> bool:
        return await trader.position() == Position(long=trader.held)

    if not await trader.until(is_all_ours):
        raise Inconclusive("The position is not just what the run bought, so a larger close might sell yours.")
    close = await trader.send(trader.exit(entry, Leg.CLOSE, 2 * entry.filled))
    if refusal := refusal_of(close):
        return f"A close of twice the size was refused. {refusal.detail}"
    unit = Unit.of(trader.market)
    sold = f"A close of {unit.size(close.intent.quantity)} against {unit.size(entry.filled)} sold"
    if (await trader.ended(close)).filled > entry.filled:
        raise Failed(f"{sold} {unit.size(close.filled)}.")
    return f"{sold} {unit.size(close.filled)}."


async def attached_stops(trader: Trader) -> str:
    entries = [await trader.buy(trader.entry(stop_at=multiple)) for multiple in (STOP_AT, LOWER_STOP_AT)]
    older, newer = map(trader.carried_by, entries)
    for order in (older, newer):
        await check_stop(trader, order)
    if (listed := len(await trader.open_orders())) > len(entries):
        raise Failed(f"Two entries got {listed} stops.")
    await _cancelled(trader, newer)
    await check_stop(trader, older)
    return "Each had its own size and price, and one outlived the other's cancel."


async def fees(trader: Trader) -> str:
    entry = await trader.buy()

    async def all_fills() -> list[Fill]:
        fills = await trader.fills_of(entry)
        return fills if sum(fill.traded for fill in fills) == entry.filled else []

    if not (fills := await trader.until(all_fills)):
        raise Failed(f"The fills did not add up to the entry within {trader.patience_s:g} s.")
    if any(fill.fee is None for fill in fills):
        raise Failed("A fill came without its fee.")
    paid = sum((fill.fee or Decimal(0) for fill in fills), Decimal(0))
    return f"The entry paid {plain(paid)} {fills[0].fee_asset or await trader.venue.settle_of(trader.market)}."


def _how_found(report: OrderReport) -> str:
    return " The venue shows no client id, so it was known by its size and price." if report.inferred else ""


async def check_stop(trader: Trader, order: Sent) -> OrderReport:
    report, intent = await trader.standing(order), order.intent
    if (report.quantity, report.trigger_price) != (intent.quantity, intent.price):
        unit = Unit.of(trader.market)
        seen = f"{unit.size(report.quantity or Decimal(0))} at {report.trigger_price}"
        sent = f"{unit.size(intent.quantity)} at {intent.price}"
        raise Failed(f"A stop for {sent} stands for {seen}.")
    return report


async def _cancelled(trader: Trader, order: Sent) -> None:
    async def is_over() -> bool:
        await trader.cancel(order)
        return order.is_over or (await trader.refresh(order) and order.is_over)

    if not await trader.until(is_over):
        raise Failed(f"The {order.intent.leg} was not shown as cancelled within {trader.patience_s:g} s.")
