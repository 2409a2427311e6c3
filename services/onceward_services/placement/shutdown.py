"""What a shutdown waits for, and how an instance learns that it is the last.

Counting the group's members would not do: two that stop at once would each count on the other. So an instance leaves
the group, and sees whether anybody claims its partitions.
"""

import asyncio

from onceward_infra.log import Log
from onceward_schemas.event import Owner
from onceward_schemas.topics import Topic
from onceward_services.book.decide.resting import needs_us_running
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import State
from onceward_services.journal.scan import readable

SUCCESSOR_S = 4.0
"""A handover takes about a second. If it takes longer than this, entries are cancelled that need not have been."""
SEEK_SUCCESSOR_EVERY_S = 0.1
CLOSE_DOWN_S = 8.0
"""With the drain and the wait for a successor, it stays within the 20 s that `onceward up` allows a service."""


def is_in_motion(lot: Lot) -> bool:
    """It is bare, or an order or a cancel awaits its confirmation."""
    unsettled = [order for order in lot.orders() if not order.settled]
    return lot.bare is not None or any(order.state in (State.SENT, State.ACKED) or order.cancels for order in unsettled)


def cannot_be_left(lot: Lot) -> bool:
    may_be_bare = lot.entry.in_doubt and lot.terms.attached_stop is None and not lot.stop_for(lot.committed)
    return is_in_motion(lot) or needs_us_running(lot) or may_be_bare


async def has_successor(log: Log, partition: int, offset: int) -> bool:
    """Whether an `owner` mark follows this offset of the journal in time."""
    clock = asyncio.get_running_loop().time
    give_up_at = clock() + SUCCESSOR_S
    while clock() < give_up_at:
        await asyncio.sleep(SEEK_SUCCESSOR_EVERY_S)
        _, end = await log.bounds(Topic.EVENTS, partition)
        async for records in log.read(Topic.EVENTS, partition, offset, end):
            if any(isinstance(record.mark, Owner) for raw in records if (record := readable(raw))):
                return True
        offset = end
    return False
