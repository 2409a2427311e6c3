"""Sets the leverage and margin mode that an entry asks for, never under a position or order that they bear on."""

import asyncio

from onceward_schemas.message import ms
from onceward_schemas.venue import Margin, Market
from onceward_services.book.decide.context import MarginCheck
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import FLAT, Book
from onceward_services.placement.host import PartitionHost
from onceward_services.venues.adapter import ReadFailed, SetsMargin
from onceward_services.venues.transport.session import VenueSession

LAG_MS = 3_000
"""For this long after our own last trade, a position or an order that the venue shows may be one that has gone."""


async def read_margin(session: VenueSession, market: Market, wish: Margin) -> Margin:
    return await _venue(session).margin(market, wish)


async def set_margin(session: VenueSession, host: PartitionHost, market: Market, wish: Margin) -> MarginCheck:
    """Raises `ReadFailed` if it is worth another try. A setting can be sent twice, so it needs no intent."""
    venue, name = _venue(session), session.account.name
    if (was := await venue.margin(market, wish)).meets(wish):
        return MarginCheck(was)
    # It runs from before the look at the account, so a process that is paused after that look changes nothing.
    deadline = session.now() + ms(session.account.policy.send_window_s)
    is_for_all = venue.mode_is_the_accounts and wish.mode not in (None, was.mode)
    if obstacle := await _obstacle(session, host.book(name), market, is_for_all=is_for_all):
        whose = "The margin mode is the whole account's, and is" if is_for_all else "They are"
        return MarginCheck(was, f"{whose} never changed under a position or an order. {obstacle}")
    if not host.takes_entries:
        raise ReadFailed("The account is being handed over.")
    try:
        refusal = await venue.set_margin(market, was, wish, deadline)
    except ReadFailed:
        # Until its deadline the request can still take effect, so no other entry of the account may leave.
        await asyncio.sleep(max(0, deadline - session.now()) / 1000)
        raise
    return MarginCheck(await venue.margin(market, wish), refusal or "The venue took the change, and does not show it.")


def _venue(session: VenueSession) -> SetsMargin:
    venue = session.at(Priority.ENTER)
    assert isinstance(venue, SetsMargin)
    return venue


async def _obstacle(session: VenueSession, book: Book, market: Market, *, is_for_all: bool) -> str | None:
    if lot := next((lot for lot in book.lots(None if is_for_all else market.key) if lot.committed), None):
        return f"Signal {lot.id} has one on {lot.market.symbol}."
    venue = _venue(session)
    positions = await venue.positions([market])
    held = [*(key for key, position in positions.held.items() if position != FLAT), *positions.unreadable]
    if symbol := next((key for key in held if is_for_all or key == market.key), None):
        obstacle = f"The account has a position on {symbol}."
    elif await venue.has_any_order(market) if is_for_all else await venue.open_orders(market):
        obstacle = "The account has an open order."
    else:
        return None
    if (symbol_state := book.symbols.get(market.key)) and session.now() < symbol_state.changed_at + LAG_MS:
        raise ReadFailed(obstacle)
    return obstacle
