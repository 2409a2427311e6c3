"""Plays a file from `onceward certify --save` through the real adapters.

Each call that the file holds is made again, at its own time. A request gets the call's unused reply with its method
and path whose parameters are most alike, or else the nearest such reply of another call. So an adapter may add or drop
a parameter, reorder its requests or repeat one, and the file still serves.
A call that asks for something new is left out.
"""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import cache, partialmethod
from random import Random
from typing import Any, NamedTuple, get_type_hints

import aiohttp
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.policy import Policy
from onceward_services.book.model.priority import Priority
from onceward_services.journal.bans import Bans
from onceward_services.operations.certify.recording import FORMAT, MARKET, TRAITS, params_of
from onceward_services.operations.certify.scrubbing import Scrubber
from onceward_services.paper.messages import Response
from onceward_services.venues.adapter import Adapter, ReadFailed, Unlisted
from onceward_services.venues.registry import Venues
from tests.services.operations.certify.bench import NOWHERE, to_the_end
from tests.simulation.network import Answer
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.venues import Venue


class Replayed(NamedTuple):
    line: int
    call: dict
    result: Any
    failure: str | None
    is_exact: bool
    """Every reply was the call's own. One that is borrowed from another call shows another moment."""


class Replies:
    """What ccxt takes for an aiohttp session."""

    def __init__(self, calls, call):
        self.unused, self.is_exact, self.is_whole = list(call["exchanges"]), True, True
        nearest_first = sorted(calls, key=lambda other: (other is not call, abs(other["at"] - call["at"])))
        self.others = [exchange for other in nearest_first for exchange in other["exchanges"]]

    @asynccontextmanager
    async def request(self, method, url, *, data=None, **_):
        path, params = Scrubber().without_values(url.raw_path), params_of(url.raw_query_string, data)

        def best(exchanges):
            fitting = (each for each in exchanges if (each["method"], each["path"]) == (method, path))
            return max(fitting, key=lambda e: sum(params.get(k) == v for k, v in e["params"].items()), default=None)

        if exchange := best(self.unused):
            self.unused.remove(exchange)
        else:
            exchange, self.is_exact = best(self.others), False
        if exchange is None:
            self.is_whole = False
            raise aiohttp.ClientError
        if exchange.get("error") == "CancelledError":
            await asyncio.Event().wait()
        if "status" not in exchange:
            raise aiohttp.ClientError
        text = json.dumps(exchange["body"]) if "body" in exchange else exchange["text"]
        yield Answer(Response(exchange["status"], text, exchange.get("headers", {})))

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
    put = partialmethod(request, "PUT")
    delete = partialmethod(request, "DELETE")


@cache
def _readers(name):
    return [TypeAdapter(hint) for key, hint in get_type_hints(getattr(Adapter, name)).items() if key != "return"]


def replay(content):
    first, *lines = content.decode().splitlines()
    heading = json.loads(first)
    assert heading["format"] == FORMAT
    for name, key in ((MARKET, "market"), (TRAITS, "traits")):
        lines = [line.replace(f'"{name}"', json.dumps(heading[key])) for line in lines]
    calls, policy = [json.loads(line) for line in lines], Policy(send_window_s=heading["send_window_s"])
    account = Venue(heading["venue"], "", (), None).account("replayed", NOWHERE, policy=policy)

    async def again(line, call):
        async with Tasks() as tasks:
            settings, http = Settings(accounts={account.name: account}), Replies(calls, call)
            venues = Venues(settings, http, tasks, Bans(), lambda _: None, lambda: call["at"], Random(0))
            method = getattr(venues.sessions[account.name].at(Priority.PROTECT), call["call"])
            arguments = (r.validate_python(a) for r, a in zip(_readers(call["call"]), call["arguments"], strict=False))
            try:
                result, failure = to_jsonable_python(await method(*arguments), exclude_none=True), None
            except (ReadFailed, Unlisted) as error:
                result, failure = None, repr(error)
            return Replayed(line, call, result, failure, http.is_exact) if http.is_whole else None

    async def all_again():
        made = ((line, call) for line, call in enumerate(calls, 2) if call["call"] != "stream" and call["exchanges"])
        done = [await again(line, call) for line, call in made if "CancelledError" not in call.get("failure", "")]
        assert done.count(None) <= len(done) / 4, "The adapter now asks for too much that the file does not have."
        return [*filter(None, done)]

    scheduler = Scheduler()
    return to_the_end(scheduler, Process(scheduler, "replay"), all_again())


def faults_in(content):
    """The calls that now give another result, and those that cannot read a reply that the venue gave in good order."""
    return [f"Line {each.line}, {each.call['call']}: {fault}" for each in replay(content) if (fault := _fault(each))]


def _fault(replayed):
    call, result = replayed.call, replayed.result
    is_answered = all(exchange.get("status", 0) in (200, 201) and "body" in exchange for exchange in call["exchanges"])
    if replayed.failure:
        return replayed.failure if is_answered or "failure" not in call else None
    if not replayed.is_exact:
        return None
    if isinstance(call.get("result"), dict) and call["result"].get("kind") == "unknown":
        # The adapter may have learnt since what that reply means. A stop's second try is unknown by design.
        is_unread = is_answered and result["kind"] == "unknown" and not call["arguments"][0]["again"]
        return result["detail"] if is_unread else None
    return None if "result" not in call or _holds(result, call["result"]) else f"{result}, not {call['result']}"


def _holds(now, then):
    """A result may have gained fields, and its sentences may have been reworded."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(name == "detail" or _holds(now.get(name), each) for name, each in then.items())
    if isinstance(then, list) and isinstance(now, list):
        is_record = bool(then) and len({type(each) for each in then}) > 1  # A named tuple, which may have grown.
        return (len(now) >= len(then) if is_record else len(now) == len(then)) and all(map(_holds, now, then))
    return now == then
