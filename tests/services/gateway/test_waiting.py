"""Requests that wait are bounded."""

import asyncio
from contextlib import ExitStack

from onceward_services.gateway.waiting import MOST_OF_A_SOURCE, MOST_WAITING, WaitingRoom

UNSETTLED = {"results": [], "dead_letters": [], "settled": False}


class NeverAnswered:
    def __init__(self):
        self.is_awaited = asyncio.Event()

    async def settling(self):
        self.is_awaited.set()
        yield await asyncio.Event().wait()


async def test_one_source_cannot_take_every_place_and_is_answered_at_once_past_its_own():
    room = WaitingRoom()
    with ExitStack() as waiting:
        assert sum(waiting.enter_context(room.place_for("busy")) for _ in range(500)) == MOST_OF_A_SOURCE
        assert await room.results_of("busy", NeverAnswered(), 3600) == UNSETTLED
        others = sum(waiting.enter_context(room.place_for(f"s{number}")) for number in range(500))
        assert others == MOST_WAITING - MOST_OF_A_SOURCE
    with room.place_for("busy") as has_place:
        assert has_place


async def test_a_shutdown_answers_those_that_wait():
    room, sent = WaitingRoom(), NeverAnswered()
    waiting = asyncio.create_task(room.results_of("tv", sent, 3600))
    await sent.is_awaited.wait()
    await room.dismiss(None)
    assert await waiting == UNSETTLED
