"""Reads the present price of each symbol that is held, so that people can see what their lots are worth."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from onceward_schemas.correction import Mark
from onceward_schemas.venue import Market
from onceward_services.book.model.priority import Priority
from onceward_services.venues.adapter import ReadFailed, Unlisted
from onceward_services.venues.transport.session import VenueSession

MARK_EVERY_S = 10.0
LOOK_EVERY_S = 2.0
"""For a symbol that is newly held."""
READ_WITHIN_S = 1.0
"""A venue that is slow, or short of budget, does not hold up the others' prices."""


class MarkReader:
    def __init__(self) -> None:
        self._tried_at: dict[tuple[str, str], float] = {}

    async def read(self, held: Iterable[tuple[VenueSession, Market]]) -> list[Mark]:
        """Those that are due, each once however many accounts hold it."""
        # The last holder is asked, so those whose address is banned or failing come first.
        held = sorted(held, key=lambda each: not each[0].failures and each[0].now() >= each[0].banned_until)
        now, wanted = asyncio.get_running_loop().time(), {(s.endpoint.name, m.key): (s, m) for s, m in held}
        self._tried_at = {key: at for key, at in self._tried_at.items() if now < at + MARK_EVERY_S}
        due = [key for key in wanted if key not in self._tried_at]
        self._tried_at |= dict.fromkeys(due, now)
        marks = []
        for endpoint, symbol in due:
            session, market = wanted[endpoint, symbol]
            if session.affords(Priority.BOOKKEEPING):
                with suppress(ReadFailed, Unlisted, TimeoutError):
                    async with asyncio.timeout(READ_WITHIN_S):
                        price = await session.at(Priority.BOOKKEEPING).price(market)
                    marks.append(Mark(endpoint=endpoint, symbol=symbol, price=price))
        return marks
