import asyncio

from onceward_infra.settings import Settings
from onceward_schemas.topics import Topic
from onceward_streams.output import Output
from onceward_streams.shortcut import Shortcut


async def test_nothing_follows_through_keyed_until_the_signal_that_skipped_it_is_delivered():
    """After a crash, the later signal would otherwise be in Kafka, and reach placement, ahead of the earlier."""
    shortcut, delivery = Shortcut(None, Settings()), asyncio.Future()
    shortcut.note(0, Output(Topic.ORDERS, 0, "main", None), delivery)
    same, other = (asyncio.create_task(shortcut.keep_order(0, Output(Topic.KEYED, n, "x", None))) for n in (0, 1))

    await other
    assert not same.done()
    delivery.set_result(None)
    await same
