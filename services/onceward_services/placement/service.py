"""The placement service."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from onceward_infra.log import LogError, Outgoing
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_schemas.correction import Correction, OrderEvidence
from onceward_schemas.event import Evidence
from onceward_schemas.routing import Routed
from onceward_schemas.topics import Topic
from onceward_services.placement.admission import new_admission_queue
from onceward_services.placement.express import Express
from onceward_services.placement.owner import PartitionOwner
from onceward_services.placement.read_ahead import VenueReadAhead
from onceward_services.placement.shutdown import CLOSE_DOWN_S, SUCCESSOR_S
from onceward_services.runtime.instance import Instance, World, serve

PLACEMENT_TOPICS = [Topic.ORDERS, Topic.CORRECTIONS]


class Placement(Instance[PartitionOwner]):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._admission_at = cache(new_admission_queue)
        self._read_ahead_at = cache(lambda endpoint: VenueReadAhead(endpoint, self.tasks, self._admission_at(endpoint)))
        self._partition_of = cache(world.settings.partition_of)
        self.express = Express(lambda: self.settings, self._offer_close)

    def watch_kafka(self) -> None:
        super().watch_kafka()
        self.tasks.spawn(self.express.follow(self.world.log))

    def _offer_close(self, routed: Routed, traceparent: str | None) -> bool:
        owner = self.workers.get(self._partition_of(routed.account))
        return owner is not None and owner.offer_close(routed, traceparent)

    def new_worker(self, partition: int) -> PartitionOwner:
        return PartitionOwner(self, partition, self._admission_at, self._read_ahead_at, self._route)

    async def after_leaving(self) -> None:
        if closing := [self.tasks.spawn(owner.close_down()) for owner in self.workers.values()]:
            await asyncio.wait(closing, timeout=SUCCESSOR_S + CLOSE_DOWN_S + 1)

    def _route(self, account: str, evidence: Evidence, within_ms: int) -> None:
        """A reply that comes after its partition has gone still settles its intent: it is sent on as a correction."""
        partition = self._partition_of(account)
        if owner := self.workers.get(partition):
            owner.take(account, evidence, within_ms)
        else:
            self.tasks.spawn(self._forward(account, partition, evidence))

    async def _forward(self, account: str, partition: int, evidence: Evidence) -> None:
        record = Outgoing(Correction(account=account, fact=OrderEvidence(evidence=(evidence,))).encode(), account)
        with suppress(LogError):  # The reconciler will find out the same.
            await self.world.log.append(Topic.CORRECTIONS, partition, [record])


async def run_placement(
    settings: Settings, on_ready: Callable[[], None], stop: asyncio.Event, reloads: Reloads | None = None
) -> None:
    await serve(Placement, "placement", PLACEMENT_TOPICS, settings, on_ready, stop, reloads)
