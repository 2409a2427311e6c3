"""Plays one scene on virtual time."""

import asyncio
import logging

from onceward_infra.log import Outgoing
from onceward_schemas.message import to_json
from onceward_schemas.topics import Topic
from onceward_services.journal.scan import readable
from tests.simulation.kafka import values


def stage(sim, play):
    task = sim.world.start(play())
    sim.scheduler.run(task.done)
    unwind(sim)
    assert not (sim.crashes or sim.scheduler.errors)
    return task.result()


def unwind(sim):
    logging.disable()  # Spans that are closed out of their context complain.
    sim.scheduler.unwind()
    logging.disable(logging.NOTSET)


async def start(sim):
    sim.start("placement")
    sim.start("reconciler")
    await asyncio.sleep(3)


def send(sim, signal_id="s1", source=None, **changes):
    signal = {"id": signal_id, "created_at": sim.scheduler.wall_ms(), "account": "a", "symbol": "SOLUSDT"}
    signal |= {"side": "long", "amount": "1", "stop_loss": "95"} | changes
    sim.cluster.write(Topic.SIGNALS, 0, [Outgoing(to_json(signal), source=source)])


def events(sim, kind):
    records = filter(None, map(readable, values(sim.cluster, Topic.EVENTS)))
    return [event for record in records for event in record.events if event.kind == kind]
