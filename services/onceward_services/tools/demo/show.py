"""Sets the stage, plays the story, and gives the verdict."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.text import Text

from onceward_infra.broker import Broker, find_java
from onceward_infra.jars import kafka_jars
from onceward_infra.ports import free_port
from onceward_infra.telemetry import start_telemetry, stop_telemetry
from onceward_schemas.policy import Policy
from onceward_services.client import Client
from onceward_services.paper.client import PaperClient
from onceward_services.tools.demo.claims import DemoCheck, claims, is_whole, one_trace
from onceward_services.tools.demo.report import claims_table, trace_tree
from onceward_services.tools.demo.story import ACCOUNTS, SHORTENED, DemoScript, Exchange
from onceward_services.tools.demo.timeline import timeline
from onceward_services.tools.local.collector import Span
from onceward_services.tools.local.stack import PIPELINE, Stack, ready

SPANS_WITHIN_S = 20


@contextmanager
def stage(folder: Path, console: Console) -> Iterator[Stack]:
    """A broker, the paper venue and the services, all ready, with nothing outside `folder`."""
    console.print(Text.assemble(("onceward demo", "bold"), ": real Kafka, real services, and ccxt on a paper venue."))
    find_java()
    kafka_jars()
    started_s, broker = time.monotonic(), Broker(free_port(), folder / "broker")
    try:
        with Stack(folder, broker.address, ACCOUNTS, moving=True) as stack:
            with console.status("Starting Kafka, the paper venue and the services"):
                _start(stack, broker)
            took_s = time.monotonic() - started_s
            console.print(f"Started Kafka, the paper venue, {', '.join(PIPELINE)} in {took_s:.1f} s.")
            _trace_into(stack)
            yield stack
    finally:
        broker.kill()


async def play(stack: Stack, console: Console) -> list[DemoCheck]:
    shortened = ", ".join(f"{key} is {value} (not {getattr(Policy(), key):g})" for key, value in SHORTENED.items())
    console.print(f"The account 'main' has the default settings. To spare you the wait, on 'hasty' {shortened}.")
    async with Client.from_config(stack.settings) as client, PaperClient(stack.paper_url) as paper:
        story = DemoScript(client, paper)
        for number, (title, account, act) in enumerate(story.script, start=1):
            _heading(console, f"{number}. {title}", f"on {account}")
            with console.status(""):
                scene = await story.play(account, act)
            console.print(timeline(scene, await paper.account(account)))
        lost_reply = story.exchanges["lost-reply"]
        with console.status("The request whose reply was lost is still open. Its span ends when it times out"):
            spans = await _trace_of(lost_reply, stack)
        verdict = [*claims(story.exchanges, await paper.ledger(), stack.settings), one_trace(lost_reply, spans)]
    _heading(console, "The trace of the lost reply", lost_reply.trace_id or "")
    console.print(trace_tree(spans))
    _heading(console, "Every claim, against the venue's ledger")
    console.print(claims_table(verdict))
    if failed := sum(not claim.held for claim in verdict):
        console.print(f"\n{failed} of {len(verdict)} claims did not hold.", style="bold red")
    else:
        console.print(f"\nAll {len(verdict)} claims held.", style="bold green")
    return verdict


def _start(stack: Stack, broker: Broker) -> None:
    """Side by side, as far as it goes: the services wait for Kafka, but expect the venue to be there."""
    paper = stack.launch("paper")
    broker.launch()
    asyncio.run(ready(paper))
    services = [stack.launch(name) for name in PIPELINE]
    broker.wait_until_serving()
    asyncio.run(ready(*services))


def _trace_into(stack: Stack) -> None:
    """This process is the sender. Its spans must not reach the user's own collector either."""
    env = stack.env
    os.environ.clear()
    os.environ.update(env)
    start_telemetry("demo")


async def _trace_of(exchange: Exchange, stack: Stack) -> list[Span]:
    await asyncio.to_thread(stop_telemetry)
    deadline = time.monotonic() + SPANS_WITHIN_S
    while not is_whole(spans := stack.collector.spans(exchange.trace_id)) and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    return spans


def _heading(console: Console, title: str, aside: str = "") -> None:
    console.print(Text.assemble("\n", (title, "bold"), (f"  {aside}", "dim")))
