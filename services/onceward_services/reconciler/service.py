"""The reconciler service: follows the journal of each partition that it is given, and watches its accounts."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onceward_infra.errors import lost_offset
from onceward_infra.log import LogError, Outgoing, Record, Topic
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_infra.tracing import traceparent
from onceward_schemas.correction import Alive, Correction, Fact
from onceward_schemas.event import Home, Owner
from onceward_services.book.sight import Priority
from onceward_services.book.state import Book
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.reconciler.inspector import Inspector
from onceward_services.runtime.agenda import Agenda
from onceward_services.runtime.instance import Instance, World, serve
from onceward_services.runtime.tasks import insist
from onceward_services.runtime.turns import Turns
from onceward_services.venues.endpoint import Endpoint
from onceward_services.venues.streams import Streams

TOPICS = [Topic.EVENTS]

ALIVE_EVERY_S = 1.0
SWEEPS_AT_ONCE = 4
SWEEP_HOLD_S = 0.25
SWEEP_WEIGHT = 20


class Watcher:
    """One partition."""

    def __init__(self, reconciler: "Reconciler", partition: int) -> None:
        self.ready, self.tasks = asyncio.Event(), reconciler.tasks
        self.fold = Fold()
        self._world, self._partition = reconciler.world, partition
        self._agenda, self._claimed = Agenda(), asyncio.Event()
        self._streams, self._retired = reconciler.streams, False
        self._waiting: list[Outgoing] = []
        self._appending = asyncio.Lock()
        self._reconciler = reconciler
        self._inspectors: dict[str, Inspector] = {}
        self.accounts_changed(set())

    def accounts_changed(self, rekeyed: set[str]) -> None:
        for account in self._reconciler.accounts[self._partition]:
            if account not in self._inspectors or account in rekeyed:
                line = self._reconciler.venues.lines[account]
                self._streams.close(account)
                self._inspectors[account] = Inspector(line, self, self._reconciler.sweeps_of(line.endpoint))
        for account in self._inspectors:
            self.revisit(account)

    def book(self, account: str) -> Book:
        return self.fold.book(account)

    def revisit(self, account: str) -> None:
        self._agenda.add(account)

    def is_streamed(self, account: str) -> bool:
        return self._streams.is_up(account)

    async def publish(self, account: str | None, fact: Fact, home: Home | None = None) -> None:
        """Whoever's turn it is appends all that is waiting, so a fill never queues behind other accounts' surveys.

        A correction that is lost is found again: the book still has the question.
        """
        batch = self._waiting
        batch.append(Outgoing(Correction(account=account, home=home, fact=fact).encode(), account, traceparent()))
        async with self._appending:
            if batch is self._waiting:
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
                for account, inspector in self._inspectors.items():
                    inspector.forget()
                    self.revisit(account)

    def control_changed(self) -> None:
        """Bans are looked at before each request."""

    def topic_replaced(self, topic: str) -> None:
        """Placement alerts on it."""

    def lost(self, topic: Topic, offset: int) -> None:
        raise lost_offset(topic, self._partition, offset)

    def retire(self, *, leaving: bool) -> None:
        self._retired = True
        for account, inspector in self._inspectors.items():
            inspector.retire()
            self._streams.close(account)
        self._agenda.wake()

    async def run(self) -> None:
        self.fold = await insist(partial(checkpoints.load, self._world.log, self._partition))
        if self._retired:
            return
        self._world.group.start_at(Topic.EVENTS, self._partition, self.fold.offset)
        alive = self.tasks.spawn(self._say_alive())
        self.ready.set()
        for account in self._inspectors:
            self.revisit(account)
        while not self._retired:
            # Until the partition has had an owner, nobody would read the answers.
            for account in self._agenda.take() if self.fold.epoch is not None else ():
                if account not in self._reconciler.settings.accounts and not self.book(account).active:
                    self._inspectors.pop(account, None)
                    self._streams.close(account)
                if inspector := self._inspectors.get(account):
                    self._inspect(account, inspector)
            await self._agenda.wait()
        alive.cancel()
        self._agenda.close()

    def _inspect(self, account: str, inspector: Inspector) -> None:
        try:
            self._agenda.add_in(account, inspector.inspect())
            self._streams.want(account, _stream_priority(self.book(account)), inspector.prompt)
        except Exception as error:
            self.tasks.spawn(inspector.fail(error))

    async def _say_alive(self) -> None:
        """All partitions at the same instant, which takes one request and wakes placement once."""
        clock = asyncio.get_running_loop().time
        while True:
            self._claimed.clear()
            await self.publish(None, Alive(offset=self.fold.offset))
            with suppress(TimeoutError):
                async with asyncio.timeout_at(round(clock() / ALIVE_EVERY_S + 1) * ALIVE_EVERY_S):
                    await self._claimed.wait()


class Reconciler(Instance[Watcher]):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.streams = Streams(self.settings, self.venues, world.session, self.tasks, enabled=world.has_sockets)
        self._sweeps: dict[str, Turns] = {}

    def sweeps_of(self, endpoint: Endpoint) -> Turns:
        turns = Turns(lambda _: SWEEPS_AT_ONCE, SWEEP_HOLD_S, partial(_has_room, endpoint))
        return self._sweeps.setdefault(endpoint.name, turns)

    def new_worker(self, partition: int) -> Watcher:
        return Watcher(self, partition)


def _has_room(endpoint: Endpoint) -> bool:
    # A venue's whole limit can be smaller than a sweep.
    weight = min([SWEEP_WEIGHT, *(limit.most // 10 for limit in endpoint.budget.limits)])
    return endpoint.budget.affords(weight, Priority.SWEEP, endpoint.clock.now())


def _stream_priority(book: Book) -> Priority | None:
    """A resting entry gains most from a stream: its fill has no stop until it is seen."""
    lots = book.lots()
    if any(lot.entry.intent.price is not None and not lot.entry.settled for lot in lots):
        return Priority.ENTER
    return Priority.SWEEP if any(lot.open for lot in lots) else None


async def run_reconciler(
    settings: Settings, on_ready: Callable[[], None], stop: asyncio.Event, reloads: Reloads | None = None
) -> None:
    await serve(Reconciler, "reconciler", TOPICS, settings, on_ready, stop, reloads)
