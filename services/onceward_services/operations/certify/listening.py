"""The trial of the order stream."""

import asyncio

from onceward_services.book.model.priority import Priority
from onceward_services.operations.certify.certificate import Failed
from onceward_services.operations.certify.trader import Trader
from onceward_services.reconciler.trust import SUBSCRIBE_MS
from onceward_services.venues.transport.stream_clients import Update

SUBSCRIBE_S = SUBSCRIBE_MS / 1000
TRIES = 2


async def stream(trader: Trader) -> str:
    account, streams = trader.session.account.name, trader.streams
    told: list[Update] = []

    async def is_up() -> bool:
        return streams.is_up(account)

    streams.want(account, Priority.ENTER, told.append)
    try:
        for _ in range(TRIES):
            await trader.until(is_up)
            await asyncio.sleep(SUBSCRIBE_S)
            if updates := await _told_of_an_entry(trader, told):
                priced = any(update.fill for update in updates)
                return f"It told of the entry, {'with' if priced else 'without'} its price and fee."
        state = "is open, and said nothing of two entries" if streams.is_up(account) else "does not stay open"
        raise Failed(f"The stream {state}. Polling would find every fill, but later.")
    finally:
        streams.close(account)


async def _told_of_an_entry(trader: Trader, told: list[Update]) -> list[Update] | None:
    entry = await trader.buy()

    async def updates() -> list[Update]:
        return [update for update in told if update.client_id == entry.id and not update.accepted]

    return await trader.until(updates, trader.policy.absent_after_s)
