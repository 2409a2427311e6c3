"""The reconciler service: follows the journal of each partition that it is given, and watches its accounts."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import count

from onceward_infra.errors import lost_offset
from onceward_infra.log import LogError, Outgoing, Record
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_infra.tasks import insist
from onceward_schemas.correction import Alive, Correction, Fact, Marks
from onceward_schemas.event import Home, Owner
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic
from onceward_schemas.traces import traceparent
from onceward_schemas.venue import Market
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import Book
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.reconciler.account import AccountReconciler
from onceward_services.reconciler.bookkeeper import AT_ONCE, Bookkeeper
from onceward_services.reconciler.marks import LOOK_EVERY_S, MarkReader
from onceward_services.reconciler.rush import Rush
from onceward_services.reconciler.stretch import Stretch
from onceward_services.runtime.admission import AdmissionQueue
from onceward_services.runtime.instance import Instance, World, serve
from onceward_services.runtime.timers import Timers, next_beat
from onceward_services.venues.streams import Streams
from onceward_services.venues.transport.endpoint import Endpoint
from onceward_services.venues.transport.session import VenueSession
from onceward_services.venues.transport.stream_clients import Update

RECONCILER_TOPICS = [Topic.EVENTS]

ALIVE_EVERY_S = 1.0
GATHER_S = 0.1
REPORT_SWEEPS_EVERY = 5
SWEEPS_AT_ONCE = 4
SWEEP_HOLD_S = 0.25
SWEEP_WEIGHT = 20


class PartitionReconciler:
    """One partition."""

    def __init__(self, reconciler: "Reconciler", partition: int) -> None:
        self.ready, self.tasks, self.rush = asyncio.Event(), reconciler.tasks, reconciler.rush
        self.fold = Fold()
        self._world, self._partition = reconciler.world, partition
        self._timers, self._claimed = Timers(), asyncio.Event()
        self._streams, self._retired = reconciler.streams, False
        self._waiting: list[Outgoing] = []
        self._appending, self._is_gathering = asyncio.Lock(), False
        self._reconciler = reconciler
        self._accounts: dict[str, AccountReconciler] = {}
        self._bookkeepers: dict[str, Bookkeeper] = {}
        self.accounts_changed(set())

    def accounts_changed(self, rekeyed: set[str]) -> None:
        for account in self._reconciler.accounts[self._partition]:
            if account not in self._accounts or account in rekeyed:
                session = self._reconciler.venues.sessions[account]
                self._streams.close(account)
                sweeps, stretch = (
                    self._reconciler.sweeps_of(session.endpoint),
                    self._reconciler.stretch_at(session.endpoint),
                )
                if replaced := self._accounts.get(account):
                    replaced.retire()
                self._accounts[account] = AccountReconciler(session, self, sweeps, stretch)
                if former := self._bookkeepers.get(account):
                    former.retire()
                turns = self._reconciler.bookkeeping_at(session.endpoint)
                self._bookkeepers[account] = Bookkeeper(session, self, turns, stretch)
        for account in self._accounts:
            self.revisit(account)

    def book(self, account: str) -> Book:
        return self.fold.book(account)

    def held(self) -> Iterator[tuple[VenueSession, Market]]:
        for account in self._accounts:
            session = self._reconciler.venues.sessions[account]
            yield from ((session, lot.market) for lot in self.book(account).lots() if lot.open)

    def revisit(self, account: str) -> None:
        self._timers.add(account)

    def revisit_within(self, account: str, delay_ms: int) -> None:
        self._timers.add_within(account, delay_ms)

    def is_streamed(self, account: str) -> bool:
        return self._streams.is_up(account)

    def stream_tells_of_stops_since(self, account: str) -> Millis | None:
        return self._streams.tells_of_stops_since(account)

    async def publish(self, account: str | None, fact: Fact, home: Home | None = None) -> None:
        """Whoever's turn it is appends all that is waiting, so a fill never queues behind other accounts' snapshots.

        A correction that is lost is found again: the book still has the question.
        """
        self._add(account, fact, home)
        await self._append_waiting()

    def publish_soon(self, account: str, fact: Fact, home: Home) -> None:
        """For what no order waits for. All partitions go at the same instant, which takes one request."""
        self._add(account, fact, home)
        if not self._is_gathering:
            self._is_gathering, loop = True, asyncio.get_running_loop()
            self.tasks.spawn(self._append_at(next_beat(loop.time(), GATHER_S, 0)))

    def _add(self, account: str | None, fact: Fact, home: Home | None) -> None:
        correction = Correction(account=account, home=home, fact=fact)
        self._waiting.append(Outgoing(correction.encode(), account, traceparent()))

    async def _append_at(self, time: float) -> None:
        await asyncio.sleep(time - asyncio.get_running_loop().time())
        self._is_gathering = False
        await self._append_waiting()

    async def _append_waiting(self) -> None:
        batch = self._waiting
        async with self._appending:
            if batch and batch is self._waiting:
                self._waiting = []
                with suppress(LogError):
                    await self._world.log.append(Topic.CORRECTIONS, self._partition, batch)

    def deliver(self, topic: Topic, records: list[Record]) -> None:
        for raw in records:
            record = self.fold.take(raw)
            if record and record.account:
                self.revisit(record.account)
            elif record and isinstance(record.mark, Owner):
                self._claimed.set()
                for account, account_reconciler in self._accounts.items():
                    account_reconciler.forget()
                    self.revisit(account)

    def control_changed(self) -> None:
        """Bans are looked at before each request."""

    def topic_replaced(self, topic: str) -> None:
        """Placement alerts on it."""

    def lost(self, topic: Topic, offset: int) -> None:
        raise lost_offset(topic, self._partition, offset)

    def retire(self, *, leaving: bool) -> None:
        self._retired = True
        for account, account_reconciler in self._accounts.items():
            account_reconciler.retire()
            self._bookkeepers[account].retire()
            self._streams.close(account)
        self._timers.wake()

    async def run(self) -> None:
        self.fold = await insist(partial(checkpoints.load, self._world.log, self._partition))
        if self._retired:
            return
        self._world.group.start_at(Topic.EVENTS, self._partition, self.fold.offset)
        alive = self.tasks.spawn(self._say_alive())
        self.ready.set()
        for account in self._accounts:
            self.revisit(account)
        while not self._retired:
            # Until the partition has had an owner, nobody would read the answers.
            for account in self._timers.take() if self.fold.epoch is not None else ():
                if account not in self._reconciler.settings.accounts and not self.book(account).active:
                    if left := self._accounts.pop(account, None):
                        left.retire()
                    if bookkeeper := self._bookkeepers.pop(account, None):
                        bookkeeper.tend()
                        bookkeeper.finish()
                    self._streams.close(account)
                if account_reconciler := self._accounts.get(account):
                    self._reconcile(account, account_reconciler)
            await self._timers.wait()
        alive.cancel()
        self._timers.close()

    def _reconcile(self, account: str, account_reconciler: AccountReconciler) -> None:
        try:
            self._timers.add_in(account, account_reconciler.reconcile())
            self._streams.want(account, _stream_priority(self.book(account)), partial(self._take_hint, account))
            self._bookkeepers[account].tend()
        except Exception as error:
            self.tasks.spawn(account_reconciler.fail(error))

    def _take_hint(self, account: str, update: Update) -> None:
        if account in self._accounts:
            self._accounts[account].take_hint(update)
            self._bookkeepers[account].take_hint(update)

    async def _say_alive(self) -> None:
        """All partitions at the same instant, which takes one request and wakes placement once."""
        clock = asyncio.get_running_loop().time
        for turn in count():
            self._claimed.clear()
            is_due = turn % REPORT_SWEEPS_EVERY == 0
            sweeps = {name: each.sweep_report() for name, each in self._accounts.items()} if is_due else None
            await self.publish(None, Alive(offset=self.fold.offset, sweeps=sweeps))
            with suppress(TimeoutError):
                async with asyncio.timeout_at(round(clock() / ALIVE_EVERY_S + 1) * ALIVE_EVERY_S):
                    await self._claimed.wait()


class Reconciler(Instance[PartitionReconciler]):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.streams = Streams(self.settings, self.venues, self.tasks, enabled=world.has_sockets)
        self.stretch_at, self.rush = cache(Stretch), Rush()
        self._sweeps: dict[Endpoint, AdmissionQueue] = {}
        self._bookkeeping: dict[Endpoint, asyncio.Semaphore] = {}

    def sweeps_of(self, endpoint: Endpoint) -> AdmissionQueue:
        turns = AdmissionQueue(lambda _: SWEEPS_AT_ONCE, SWEEP_HOLD_S, partial(_has_room, endpoint))
        return self._sweeps.setdefault(endpoint, turns)

    def bookkeeping_at(self, endpoint: Endpoint) -> asyncio.Semaphore:
        return self._bookkeeping.setdefault(endpoint, asyncio.Semaphore(AT_ONCE))

    async def run(self, on_ready: Callable[[], None], stop: asyncio.Event) -> None:
        self.tasks.spawn(self._keep_marking())
        await super().run(on_ready, stop)

    async def _keep_marking(self) -> None:
        reader = MarkReader()
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            workers = [*self.workers.values()]
            if marks := await reader.read(each for worker in workers for each in worker.held()):
                await workers[0].publish(None, Marks(marks=tuple(marks)))

    def new_worker(self, partition: int) -> PartitionReconciler:
        return PartitionReconciler(self, partition)


def _has_room(endpoint: Endpoint) -> bool:
    # A venue's whole limit can be smaller than a sweep.
    weight = min([SWEEP_WEIGHT, *(limit.most // 10 for limit in endpoint.budget.limits)])
    return endpoint.budget.affords(weight, Priority.SWEEP, endpoint.clock.now())


def _stream_priority(book: Book) -> Priority | None:
    """A resting entry gains most from a stream: its fill has no stop until it is seen.

    A flat account has one so that it is there for the next entry, and can be trusted from then on.
    """
    lots = book.lots()
    if any(lot.entry.intent.price is not None and not lot.entry.settled for lot in lots):
        return Priority.RESOLVE
    if any(lot.open for lot in lots):
        return Priority.ENTER
    return Priority.SWEEP if book.synced else None


async def run_reconciler(
    settings: Settings, on_ready: Callable[[], None], stop: asyncio.Event, reloads: Reloads | None = None
) -> None:
    await serve(Reconciler, "reconciler", RECONCILER_TOPICS, settings, on_ready, stop, reloads)
