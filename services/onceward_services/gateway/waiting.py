"""Requests that wait for a signal's results. They are bounded, so that they never keep a signal out."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

from aiohttp import web

from onceward_infra.log import LogError
from onceward_schemas import values
from onceward_schemas.result import DeadLetter, Result
from onceward_services.client import Sent
from onceward_services.gateway.replies import Declined

LONGEST_WAIT_S = 60
MOST_WAITING, MOST_OF_A_SOURCE = 200, 50


def wait_asked_for(request: web.Request) -> float | None:
    if not (given := request.query.getall("wait", [])):
        return None
    with suppress(ValueError):
        seconds = values.read_number(given[0].strip().removesuffix("s"))
        if 0 <= seconds <= LONGEST_WAIT_S and len(set(given)) == 1:
            return float(seconds)
    detail = f"wait must be one number of seconds, from 0 to {LONGEST_WAIT_S}. The signal was not taken."
    raise Declined(HTTPStatus.BAD_REQUEST, "bad_value", detail)


class WaitingRoom:
    def __init__(self) -> None:
        self._places: Counter[str] = Counter()
        self._timeouts: set[asyncio.Timeout] = set()

    @contextmanager
    def place_for(self, source: str) -> Iterator[bool]:
        """Whether there is one."""
        has_place = self._places.total() < MOST_WAITING and self._places[source] < MOST_OF_A_SOURCE
        self._places[source] += has_place
        try:
            yield has_place
        finally:
            self._places[source] -= has_place

    async def results_of(self, source: str, sent: Sent, wait_s: float) -> dict[str, Any]:
        """Each account's latest, once all are settled or the time is up. With no place to wait, that is at once."""
        results: dict[str | None, Result] = {}
        letters: list[DeadLetter] = []
        is_settled = False
        with self.place_for(source) as has_place, suppress(TimeoutError, LogError):
            async with asyncio.timeout(wait_s if has_place else 0) as timeout:
                self._timeouts.add(timeout)
                try:
                    async for answer in sent.settling():
                        if isinstance(answer, Result):
                            results[answer.account] = answer
                        else:
                            letters.append(answer)
                    is_settled = True
                finally:
                    self._timeouts.discard(timeout)
        return {
            "results": [results[account].model_dump() for account in sorted(results, key=str)],
            "dead_letters": [letter.model_dump() for letter in letters[:1]],
            "settled": is_settled,
        }

    async def dismiss(self, _: web.Application) -> None:
        """At a shutdown each gets its receipt, with the results so far."""
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(0)
