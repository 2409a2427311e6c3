"""How many entries, closes and moves a venue is given at once."""

from onceward_services.runtime.turns import Turns
from onceward_services.venues.endpoint import Endpoint

EXITS, ENTRIES = 1, 4
"""The lanes."""
TURNS_AT_ONCE = 32
TURN_HOLD_S = 0.1
SLOW_MS = 500
"""At twice this, orders become unknown and are looked up, which makes a crowded venue slower still."""
ENTRIES_WHEN_SLOW = 8
"""More places than one account can take."""


def new_turns(endpoint: Endpoint) -> Turns:
    def places(lane: int) -> int:
        return ENTRIES_WHEN_SLOW if lane == ENTRIES and endpoint.last_wait_ms > SLOW_MS else TURNS_AT_ONCE

    return Turns(places, TURN_HOLD_S)
