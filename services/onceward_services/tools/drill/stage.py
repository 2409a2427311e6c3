"""The processes of a drill, with nothing outside one folder."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onceward_infra.broker import Cluster, find_java
from onceward_infra.jars import kafka_jars
from onceward_infra.kafka.topics import ensure_topics
from onceward_services.paper.client import PaperClient
from onceward_services.paper.limits import Limits
from onceward_services.tools.drill import owner
from onceward_services.tools.drill.plan import BOT, FUNDING_POLICY, OWN_COINS, SHORT_POLICY, SHORT_SESSION, DrillPlan
from onceward_services.tools.drill.venues import USDM
from onceward_services.tools.local.child import Child
from onceward_services.tools.local.stack import Stack, ready

PARTITIONS_PER_PLACEMENT = 2
BELOW_THE_VENUE = 10
"""Niceness. A real venue does not wait for our processor, and one that did would be down without being counted so."""
"""Of each kind, on spot. They are the customer's, and are what a sale too many would take."""


class Stage(Stack):
    def __init__(self, folder: Path, plan: DrillPlan) -> None:
        self.cluster = Cluster(folder / "kafka", plan.brokers)
        venue = "paper" if plan.venue == USDM else plan.venue  # the same adapter, and all that the baseline trades on
        accounts = {account: {"venue": venue, "groups": [group]} for account, group in plan.group_of.items()}
        kafka = {"partitions": PARTITIONS_PER_PLACEMENT * max(plan.instances.values())}
        policy, session = (SHORT_POLICY, SHORT_SESSION) if plan.short_timers else ({}, {})
        super().__init__(folder, self.cluster.address, accounts, policy=policy | FUNDING_POLICY, kafka=kafka | session)

    @property
    def env(self) -> dict[str, str]:
        """Nobody reads a drill's traces, so none are exported."""
        return {name: value for name, value in super().env.items() if not name.startswith("OTEL_")}

    def launch(self, name: str) -> Child:
        if name == BOT:
            arguments = ["drill", "--as-bot", "--config", str(self.config)]
            self.children.append(Child(name, arguments, log=self.folder / "logs" / "bot.log", env=self.env))
        else:
            super().launch(name)
        if name != "paper":
            os.setpriority(os.PRIO_PROCESS, self.children[-1].pid, os.getpriority(os.PRIO_PROCESS, 0) + BELOW_THE_VENUE)
        return self.children[-1]


@contextmanager
def staged(folder: Path, plan: DrillPlan) -> Iterator[Stage]:
    """Kafka, the paper venue and every instance, all ready."""
    find_java()
    kafka_jars()
    stage = Stage(folder, plan)
    try:
        with stage:
            paper = stage.launch("paper")
            stage.cluster.start()
            asyncio.run(_start(stage, paper, plan))
            yield stage
    finally:
        stage.cluster.stop()  # last, so that the services' logs do not end in an outage that never was


async def _start(stage: Stage, paper: Child, plan: DrillPlan) -> None:
    await ready(paper)
    async with PaperClient(stage.paper_url) as venue:
        # All accounts share one address here. Under the venue's limits the drill would only watch entries queue.
        await venue.set_limits(Limits.lifted())
        kind, hedged = plan.profile.kind, plan.hedged
        coins = {market.base: OWN_COINS for market, _ in plan.profile.listings} if kind == "spot" else None
        for account in plan.group_of:
            await venue.set_account(account, kind=kind, hedge=account in hedged, holdings=coins)
        for order in owner.openings(plan):
            await owner.place(venue, order)
    await ensure_topics(stage.settings, wait=True)
    await stage.start(*(name for name, count in plan.instances.items() for _ in range(count)))
