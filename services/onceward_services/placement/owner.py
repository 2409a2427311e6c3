"""Owns one partition: claims its journal, then decides, appends and sends, batch after batch."""

import asyncio
import logging
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from onceward_infra.errors import lost_journal, lost_offset
from onceward_infra.log import LogError, Record
from onceward_infra.tasks import RETRY_S, insist
from onceward_schemas.event import Alert, AlertCode, Evidence, Heartbeat, Interrupted, TopicFault
from onceward_schemas.message import Millis
from onceward_schemas.result import Reason
from onceward_schemas.routing import Routed
from onceward_schemas.topics import Topic
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.state import Book
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.journal.writer import Fenced, Journal
from onceward_services.placement.batch import Batch
from onceward_services.placement.context import AccountContext
from onceward_services.placement.dispatch import announce, halts, send_all, withhold_entries
from onceward_services.placement.inbox import Inbox
from onceward_services.placement.outbox import Outbox
from onceward_services.placement.read_ahead import VenueReadAhead
from onceward_services.placement.shutdown import CLOSE_DOWN_S, SUCCESSOR_S, cannot_be_left, has_successor, is_in_motion
from onceward_services.placement.signals import has_come, is_overdue_close
from onceward_services.runtime.admission import AdmissionQueue
from onceward_services.runtime.instance import Instance
from onceward_services.runtime.timers import Timers, next_beat
from onceward_services.venues.transport.endpoint import Endpoint

logger = logging.getLogger(__name__)

TICK_S = 0.5
DRAIN_S = 1.2
LINGER_S = 0.1
"""The longest that routine news waits for the replies that are about to follow it. No request waits."""
BEAT_EVERY_SIGNALS = 200
"""Heartbeats come sooner in a flood, since finished signals are compacted only at one."""
CHECKPOINT_EVERY = 300
"""Records and signals. Until a new owner has folded those since the last, nobody looks after the accounts."""
PUT_OFF_IN_A_CROWD = 8


class PartitionOwner:
    def __init__(
        self,
        instance: Instance[Any],
        partition: int,
        admission_at: Callable[[Endpoint], AdmissionQueue],
        read_ahead_at: Callable[[Endpoint], VenueReadAhead],
        route: Callable[[str, Evidence, int], None],
    ) -> None:
        self.ready = asyncio.Event()
        self.prefix, self.tasks, self.admission_at = instance.settings.kafka.topic_prefix, instance.tasks, admission_at
        self.read_ahead_at = read_ahead_at
        self._evidence: list[tuple[str, Evidence]] = []
        self.journal: Journal | None = None
        self._instance, self._world, self.partition, self._route = instance, instance.world, partition, route
        self._contexts = {
            name: AccountContext(instance.venues.sessions[name], self) for name in instance.accounts[partition]
        }
        self._clock = asyncio.get_running_loop().time
        self._timers = Timers()
        self._inbox: Inbox | None = None
        self._retire_at: float | None = None
        self._leaving = self._has_left_the_group = self.closing_down = False
        self._left: tuple[Journal, Inbox, Outbox] | None = None
        self._to_resync: set[str] = set()
        self._faults: list[TopicFault] = []
        self._must_read_again = False
        self._clock_steps = [0] * len(instance.venues.endpoints)

    # What contexts and the instance see.

    @property
    def has_reconciler(self) -> bool:
        return self._inbox is not None and self._inbox.has_reconciler

    @property
    def takes_entries(self) -> bool:
        return self._retire_at is None

    @property
    def fold(self) -> Fold:
        return self.journal.fold if self.journal else Fold()

    def book(self, account: str) -> Book:
        assert self.journal is not None
        return self.journal.fold.book(account)

    def broker_ms(self) -> Millis | None:
        return self._world.log.now()

    def _shared_ms(self) -> Millis:
        """For a time that another machine will read: Kafka's where it is known, since the machines may disagree."""
        return self.broker_ms() or self._world.wall_ms()

    def post(self, account: str, evidence: Evidence, within_ms: int = 0) -> None:
        self._route(account, evidence, within_ms)

    def take(self, account: str, evidence: Evidence, within_ms: int) -> None:
        """Queue a reply for the next batch, and plan its account at once or within `within_ms`."""
        self._evidence.append((account, evidence))
        if within_ms:
            self._timers.add_in(account, within_ms)
        else:
            self.replan(account)

    def replan(self, account: str) -> None:
        self._timers.add(account)

    def control_changed(self) -> None:
        self._timers.wake()

    def accounts_changed(self, rekeyed: set[str]) -> None:
        sessions = self._instance.venues.sessions
        for account in self._instance.accounts[self.partition]:
            if account not in self._contexts or self._contexts[account].session is not sessions[account]:
                self._contexts[account] = AccountContext(sessions[account], self)
                self._to_resync.add(account)
            elif account in rekeyed:
                self._to_resync.add(account)
            self.replan(account)
        if self._inbox:
            self._inbox.hand_instructions_again()  # A halt of all accounts holds for a new one too.

    def retire(self, *, leaving: bool) -> None:
        self._retire_at, self._leaving = self._clock() + DRAIN_S * leaving, leaving
        self._timers.wake()

    def deliver(self, topic: Topic, records: list[Record]) -> None:
        if self._inbox:
            self._inbox.deliver(topic, records)
            self._timers.wake()

    def offer_close(self, routed: Routed, traceparent: str | None) -> bool:
        """Whether the account has had it. If not, the next batch takes it, provided that it has a lot to close."""
        if self._inbox is None:
            return False
        book = self.book(routed.account)
        if is_overdue_close(book, routed):
            self._inbox.overdue_closes.append((routed, traceparent))
            self._timers.wake()
        return has_come(book, routed)

    def topic_replaced(self, topic: str) -> None:
        detail = f"The topic `{topic}` was deleted and made again. What it held is lost."
        self._faults.append(TopicFault(topic=topic, partition=self.partition, detail=detail))
        self._must_read_again |= topic in (Topic.ORDERS, Topic.CORRECTIONS)
        self._timers.wake()

    def lost(self, topic: Topic, offset: int) -> None:
        """The next claim finds out whether records are gone, or the topic is new."""
        self._must_read_again = True
        self._timers.wake()

    # Ownership.

    async def run(self) -> None:
        group = self._world.group
        while self._retire_at is None:
            # The newer `owner` mark may have been a stale process's. Only the coordinator knows.
            if await group.confirm(self.partition):
                try:
                    await self._own()
                except (Fenced, LogError) as error:
                    cause = str(error) or "another process has claimed it"
                    logger.warning("Sending nothing new on partition %d: %s", self.partition, cause)
                if self._retire_at is None:
                    group.pause(Topic.ORDERS, self.partition)
                    group.pause(Topic.CORRECTIONS, self.partition)
            if self._retire_at is None:
                await asyncio.sleep(RETRY_S / 2)
        self._timers.close()
        for account, context in self._contexts.items() if not self._leaving else ():
            context.session.endpoint.polls.count(account)
        for account, evidence in self._evidence if not self._leaving else ():
            self.post(account, evidence)

    async def _own(self) -> None:
        world, partition = self._world, self.partition
        self._must_read_again = False
        # Older corrections are not needed: the reconciler reads everything again when it sees the claim.
        corrections_from = (await world.log.bounds(Topic.CORRECTIONS, partition))[1]
        orders_from = await self._first_unanswered()
        journal = self.journal = await Journal.claim(world.log, partition, world.name, world.wall_ms())
        # In a shutdown it goes on, since the last owner has taken this claim for a successor.
        if self._retire_at is not None and not self._leaving:
            return
        for context in self._contexts.values():
            context.take_over()
        inbox = self._inbox = Inbox(world, partition, journal.epoch, orders_from)
        world.group.start_at(Topic.CORRECTIONS, partition, corrections_from)
        world.group.start_at(Topic.ORDERS, partition, orders_from)
        outbox = Outbox(world.log, world.group, partition, self._timers.wake, self._venue_of)
        await self._work_with_helpers(self._take_over(journal), journal, inbox, outbox)

    def _venue_of(self, account: str) -> str:
        return self._contexts[account].session.account.venue if account in self._contexts else ""

    async def _first_unanswered(self) -> int:
        log, partition = self._world.log, self.partition
        committed = await self._world.group.committed(Topic.ORDERS, partition)
        first, end = await log.bounds(Topic.ORDERS, partition)
        if committed and (await log.bounds(Topic.EVENTS, partition))[1] == 0:
            raise lost_journal(f"Partition {partition} of the journal is empty, though signals have been answered.")
        if committed is None or committed > end:  # The second is an offset of an earlier topic of this name.
            return first
        if committed < first:
            raise lost_offset(Topic.ORDERS, partition, committed)
        return committed

    async def close_down(self) -> None:
        """After the instance has left the group: until another takes over, finish what cannot be left as it is."""
        if self._left and any(map(cannot_be_left, self._lots())):
            journal, self._has_left_the_group = self._left[0], True
            self._retire_at = self._clock() + SUCCESSOR_S + CLOSE_DOWN_S
            self.tasks.spawn(self._await_a_successor(journal.fold.offset))
            batch = self._new_batch(journal)
            batch.plan_all()
            with suppress(Fenced, LogError):
                await self._work_with_helpers(batch, *self._left)

    async def _await_a_successor(self, offset: int) -> None:
        if await insist(partial(has_successor, self._world.log, self.partition, offset)):
            self._retire_at = self._clock()
        else:
            self.closing_down = True
            for account in self._contexts:
                self.replan(account)

    async def _work_with_helpers(self, first: Batch, journal: Journal, inbox: Inbox, outbox: Outbox) -> None:
        helpers = [self.tasks.spawn(work) for work in (outbox.run(), outbox.keep_committing(), self._tick())]
        try:
            await self._work(first, journal, inbox, outbox)
        finally:
            for helper in helpers:
                helper.cancel()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S if self._retire_at is None else TICK_S / 10)
            self._timers.wake()
            for context in self._contexts.values():
                context.read_ahead()

    async def _work(self, batch: Batch, journal: Journal, inbox: Inbox, outbox: Outbox) -> None:
        beat_every_s = min(
            [10, *(max(0.5, context.policy.manage_only_after_s / 30) for context in self._contexts.values())]
        )
        beat_at, beat_after = 0.0, inbox.orders_at
        saved_at = inbox.orders_at + max(0, journal.epoch - CHECKPOINT_EVERY)
        # Each partition at its own moment. Their checkpoints, all at once, would hold up every stop.
        phase = self.partition / self._world.settings.kafka.partitions
        while True:
            await self._run_batch(batch, journal, inbox, outbox)
            if self._is_done():
                break
            if self._must_read_again:
                raise Fenced("a topic that it reads has changed under it")
            if self._clock() >= beat_at or inbox.orders_at >= beat_after + BEAT_EVERY_SIGNALS:
                clocks = [endpoint.clock for endpoint in self._instance.venues.endpoints.values()]
                venue_time = min((clock.now() for clock in clocks if clock.measured), default=None)
                beat = Heartbeat(
                    published=outbox.published,
                    venue_time=venue_time,
                    leaving=self._has_left_the_group,
                    awaits_bookings=True,
                )
                await journal.beat(beat, self._shared_ms())
                beat_at, beat_after = next_beat(self._clock(), beat_every_s, phase), inbox.orders_at
                self._age()
                self.ready.set()
                progress = journal.fold.offset + inbox.orders_at  # One record can hold many signals.
                if progress - saved_at >= self._checkpoint_every() and self._may_save(journal.fold):
                    saved_at = progress
                    self.tasks.spawn(self._save(checkpoints.dump(journal.fold)))
            await self._timers.wait()
            batch = self._new_batch(journal)
        if self._leaving:
            await outbox.drain()
            await journal.beat(Heartbeat(published=outbox.published, leaving=True), self._shared_ms())
            self._left = journal, inbox, outbox

    def _is_done(self) -> bool:
        """A shutdown waits a moment for replies, so that the next owner inherits no unknown order and no bare lot."""
        if self._retire_at is None:
            return False
        busy = any(map(cannot_be_left if self._has_left_the_group else is_in_motion, self._lots()))
        return not busy or self._clock() >= self._retire_at

    def _lots(self) -> list[Lot]:
        return [lot for account in self._contexts for lot in self.book(account).lots()]

    def _checkpoint_every(self) -> int:
        """Each costs as much as the books are large, so larger books are saved less often."""
        remembered = sum(len(book.signals) + len(book.finished) for book in map(self.book, self._contexts))
        is_crowded = any(context.turns.is_crowded for context in self._contexts.values())
        return max(CHECKPOINT_EVERY, remembered) * (PUT_OFF_IN_A_CROWD if is_crowded else 1)

    def _may_save(self, fold: Fold) -> bool:
        """No checkpoint passes a record that could not be read, so that a newer release still comes to it."""
        return not fold.faults and not any(self.book(account).may_lack_an_intent for account in self._contexts)

    def _age(self) -> None:
        for account, context in list(self._contexts.items()):
            book = self.book(account)
            # A signal can slip in between the check of a new config and its use. Its account stays until it is done.
            if account not in self._instance.settings.accounts and not book.active:
                del self._contexts[account]
            context.keep_only(book.active)
            if book.alerts or abs(context.clock_skew_ms) > 1_000:
                self.replan(account)

    async def _save(self, chunks: list[Any]) -> None:
        with suppress(LogError):
            await self._world.log.append(Topic.CHECKPOINTS, self.partition, chunks)

    # Batches.

    def _new_batch(self, journal: Journal) -> Batch:
        return Batch(journal, self._contexts, self.partition, self.prefix, self._world.wall_ms())

    def _take_over(self, journal: Journal) -> Batch:
        """The first batch: an outage for every account, and the results that the last owner may not have published."""
        fold, batch = journal.fold, self._new_batch(journal)
        gap = max(0, self._shared_ms() - fold.heard_at) if fold.heard_at else 0
        clean = fold.left_cleanly
        detail = "Placement was shut down." if clean else "Placement stopped, lost Kafka, or handed the account over."
        for account, book in list(fold.books.items()):
            if book.version and account in self._contexts and not book.abandoned:
                since = batch.now(account) - gap
                outage = Interrupted(cause=Reason.OWNER_CHANGED, detail=detail, since=since, excused_ms=gap * clean)
                batch.record(account, [outage])
            elif book.needs_its_venue:
                batch.record(account, [_not_configured(account)])
        for account, changes in fold.unpublished.items():
            batch.touch(account, changes)
        return batch

    async def _run_batch(self, batch: Batch, journal: Journal, inbox: Inbox, outbox: Outbox) -> None:
        """One batch, from decision to request. No request here leaves before its intent is durable.

        Only a first stop can, in `sender._protect`: its entry's intent has authorised it.
        """
        # 1. Decide. The books run ahead of the journal from here.
        replies_taken = self._decide(batch, inbox, outbox, replies_taken=0)
        # 2. If nothing waits for this append, let what is about to come share it.
        if batch.can_linger and not inbox.has_orders:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER_S):
                    while batch.can_linger and not inbox.has_orders:
                        await self._timers.wait()
                        replies_taken = self._decide(batch, inbox, outbox, replies_taken)
        # 3. Make it durable, and learn that nobody else has claimed the partition.
        await journal.flush()
        del self._evidence[:replies_taken]
        if journal.fold.faults or batch.failed:
            withhold_entries(batch, journal.fold)
            self._timers.wake()
        # 4. Only now send, stops first.
        send_all(batch, journal.fold, self.tasks)
        # 5. Tell everyone else.
        announce(batch, journal.fold, outbox)
        for halt in halts(batch, journal.fold, self._world.wall_ms()):
            self.tasks.spawn(self._instance.control.publish(halt))
        outbox.seal(journal.fold.offset, inbox.orders_at)

    def _decide(self, batch: Batch, inbox: Inbox, outbox: Outbox, replies_taken: int) -> int:
        """Give the batch all that has come in, and plan. `replies_taken` counts the venue's replies that it has had."""
        for account, fact in self._evidence[replies_taken:]:
            batch.take_evidence(account, fact)
        replies_taken, rekeyed, self._to_resync = len(self._evidence), self._to_resync, set()
        batch.take_new_keys(sorted(rekeyed))
        steps = [endpoint.clock.stepped_ms for endpoint in self._instance.venues.endpoints.values()]
        if steps != self._clock_steps:
            self._clock_steps = steps
            batch.plan_all()
        inbox.hand_corrections(batch)
        inbox.hand_instructions(batch, self._instance.control)
        faults, self._faults, self.fold.faults = [*self._faults, *self.fold.faults], [], []
        for fault in faults:
            batch.take_fault(fault)
        if self.takes_entries:
            inbox.hand_overdue_closes(batch)
        if self.takes_entries and not outbox.is_full:
            inbox.hand_orders(batch)
            if inbox.has_orders:
                self._timers.wake()
        for account, delay_ms in batch.plan(self._timers.take()):
            self._timers.add_in(account, delay_ms)
        return replies_taken


def _not_configured(account: str) -> Alert:
    remedy = f"Put it back, or give it up with: onceward abandon --account {shlex.quote(account)}"
    return Alert(
        code=AlertCode.NOT_CONFIGURED, detail=f"It has open lots or orders, and is not in the config. {remedy}"
    )
