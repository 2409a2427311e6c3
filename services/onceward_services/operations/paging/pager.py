"""Pages a person. Every reconciler and gateway runs one, and Kafka elects the one that speaks.

They form a consumer group on `control`, which has one partition. Its owner speaks, and keeps the causes that it has
paged in the note of the group's commit, so that its successor neither repeats a page nor forgets an all-clear.
"""

import asyncio
import logging
import time

import aiohttp
import orjson
from aiokafka import TopicPartition

from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.membership import Membership
from onceward_infra.kafka.pulses import Pulses
from onceward_infra.log import LogError
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.topics import Topic
from onceward_services.operations.paging.announcer import Announcer
from onceward_services.operations.paging.causes import NO_KAFKA, SERVICE_OF, Cause, Incidents, Trouble
from onceward_services.operations.paging.monitor import AlertMonitor
from onceward_services.operations.paging.silence import Silence
from onceward_services.operations.paging.webhook import post
from onceward_services.operations.views.signs import down_after_ms

logger = logging.getLogger(__name__)

CHECK_EVERY_S = 2
ANNOUNCED_AT_ONCE = 2
"""Chat services take about one message a second."""
LONGEST_POST_WAIT_S = 30
KAFKA_PATIENCE = 2
"""Kafka may be silent for this many times as long as a service, since a broker takes longer to restart."""
KAFKA_DOWN = Trouble(Cause(NO_KAFKA), "No signal is traded, and no stop is mended. Stops that are at the venue stay.")


class Pager:
    def __init__(self, settings: Settings, url: str, silent_s: float | None = None) -> None:
        """`silent_s` is how long a service may be silent. By default it allows for a takeover."""
        self._settings, self._url = settings, url
        self._silent_s = silent_s or down_after_ms(settings) / 1000
        self._pulses, self._silence = Pulses(settings), Silence(settings, self._silent_s)
        self._place = TopicPartition(topic_name(settings, Topic.CONTROL), 0)
        self._membership = Membership(settings, topic_name(settings, "pager"), [self._place.topic])
        self._log = KafkaLog(settings)
        self._speaks = True  # Until Kafka says otherwise, so that one which is down from the start is reported.
        self._rebalanced = True
        self._monitor: AlertMonitor | None = None
        self._incidents: Incidents | None = None
        self._announcer: Announcer | None = None
        self._noted: set[Cause] = set()
        # Kafka cannot keep the note of its own outage, so whoever paged that one also clears it.
        self._outage = Incidents((), time.monotonic())
        self._kafka_at = time.monotonic()

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        if self._monitor:
            self._monitor.settings = settings

    async def run(self) -> None:
        """Never raises: trading must not end for want of a pager."""
        async with self._log, self._pulses, aiohttp.ClientSession() as session:
            while True:
                try:
                    async with Tasks() as tasks:
                        tasks.spawn(self._membership.keep())
                        tasks.spawn(self._membership.announce(self._assigned))
                        await tasks.until(self._keep_watch(session))
                except Exception:
                    logger.exception("The pager failed, and starts again")
                await asyncio.sleep(LONGEST_POST_WAIT_S)

    def _assigned(self, partitions: frozenset[int]) -> None:
        self._speaks, self._rebalanced = bool(partitions), True

    async def _keep_watch(self, session: aiohttp.ClientSession) -> None:
        wait_s = CHECK_EVERY_S
        while True:
            taken = await self._round(session)
            wait_s = CHECK_EVERY_S if taken else min(2 * wait_s, LONGEST_POST_WAIT_S)
            await asyncio.sleep(wait_s)

    async def _round(self, session: aiohttp.ClientSession) -> bool:
        """Whether the webhook took all that was due."""
        taken = True
        try:
            await self._listen()
            if not self._speaks:
                self._monitor = self._incidents = self._announcer = None
            elif await self._membership.confirm(0):
                taken = await self._speak(session)
                if taken and self._settings.alerts.announce_trades:
                    await self._announce(session)
        except LogError:
            self._silence.start_again()
            if self._speaks and time.monotonic() > self._kafka_at + KAFKA_PATIENCE * self._silent_s:
                self._outage.observe([KAFKA_DOWN], time.monotonic())
        return await self._deliver(session, self._outage, time.monotonic()) and taken

    async def _listen(self) -> None:
        asked_at = time.monotonic()
        await self._log.bounds(Topic.CONTROL, 0)
        pulses = await self._pulses.latest()
        self._kafka_at = time.monotonic()
        if self._kafka_at > asked_at + REPLY_TIMEOUT_S:  # Kafka was away, if too briefly for an error.
            self._silence.start_again()
        self._silence.hear(pulses, self._kafka_at)

    async def _speak(self, session: aiohttp.ClientSession) -> bool:
        incidents = await self._recall()
        self._monitor = self._monitor or AlertMonitor(self._settings, self._log, self._silent_s)
        were_down = {service for code, service in SERVICE_OF.items() if Cause(code) in incidents.told}
        troubles = await self._monitor.look(self._silence.down(self._kafka_at, were_down))
        incidents.observe(troubles, now := time.monotonic())
        taken = await self._deliver(session, incidents, now)
        if incidents.told != self._noted:
            note = orjson.dumps([list(cause) for cause in incidents.told]).decode()
            await self._membership.commit({self._place: (0, note)})
            self._noted = set(incidents.told)
        return taken

    async def _announce(self, session: aiohttp.ClientSession) -> None:
        """After the alerts, and only a few at a time, so that no burst of trades holds up the next one."""
        self._announcer = self._announcer or Announcer(self._settings, self._log)
        await self._announcer.look(now := time.monotonic())
        for subject, text in self._announcer.due(now)[:ANNOUNCED_AT_ONCE]:
            if not await post(session, self._url, f"[{self._settings.kafka.topic_prefix}] {text}"):
                break
            self._announcer.delivered(subject)

    async def _recall(self) -> Incidents:
        if self._rebalanced or self._incidents is None:
            _, note = await self._membership.last_commit(self._place)
            noted = {Cause(*cause) for cause in orjson.loads(note or "[]")}
            if self._incidents is None or noted != self._noted:  # Another has spoken since.
                self._incidents = Incidents(noted, time.monotonic())
            self._noted, self._rebalanced = noted, False
        return self._incidents

    async def _deliver(self, session: aiohttp.ClientSession, incidents: Incidents, now: float) -> bool:
        for page in incidents.due(now):
            if not await post(session, self._url, f"[{self._settings.kafka.topic_prefix}] {page.text}"):
                return False
            incidents.delivered(page)
        return True
