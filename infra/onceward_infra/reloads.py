"""Hands new settings from the thread that watches the config to the loops that use them."""

import asyncio
import logging
from collections.abc import Callable

from onceward_infra.errors import Refusal
from onceward_infra.settings import Settings

logger = logging.getLogger(__name__)

APPLY_EVERY_S = 0.25


class Reloads:
    def __init__(self) -> None:
        self.latest: Settings | None = None

    async def follow(self, apply: Callable[[Settings], None]) -> None:
        """`apply` must change nothing if it refuses: a key file can be rewritten after it was checked."""
        applied = None
        while True:
            if (latest := self.latest) is not applied and latest is not None:
                applied = latest
                try:
                    apply(latest)
                except Refusal as refusal:
                    logger.error("The new config is refused, and the old one stays: %s", refusal)
                else:
                    logger.info("Applied the new config", extra={"accounts": len(latest.accounts)})
            await asyncio.sleep(APPLY_EVERY_S)
