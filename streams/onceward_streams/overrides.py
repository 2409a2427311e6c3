"""Every use of Faust's and aiokafka's private parts. Both are pinned, and `test_rebalance.py` holds this to account.

As shipped, Faust loses records in a rebalance: its seek races with its own fetch, what was fetched meanwhile is
skipped, and the hole is taken for compaction and committed. Here instead:

1. From the start of a rebalance until the table is recovered, only the changelog is fetched.
2. Then the fetch loop itself, so with no fetch in flight, seeks the sources to their committed offsets.
3. Every fetched offset is queued, and the agents must see exactly those, in order.
4. The agents ack in order, and only what was delivered, so the highest ack is what may be committed.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

import faust
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import InconsistentGroupProtocolError
from faust.assignor import PartitionAssignor
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from onceward_infra.errors import Refusal, lost_offset
from onceward_infra.kafka.clients import GROUP_METADATA_MS, PARTITION_BYTES, REPLY_TIMEOUT_S
from onceward_infra.kafka.internals import tolerate_any_header

KEYED_FORMAT = 3
FETCH_WAIT_MS = 100
FETCH_TIMEOUT_S = 0.1
MAX_FETCH_RECORDS = 500
MAX_BACKLOG = 1000
"""Records fetched and not yet seen by an agent, above which fetching waits."""
MAX_BACKLOG_BYTES = 2 * 2**20

# Faust names a service's logger after the module of its class, so its chatter would pass as ours.
logging.getLogger(__name__).setLevel(logging.ERROR)


def check_faust_is_compiled() -> None:
    """Its stream in plain Python would ack the records that it skips."""
    if faust.streams._CStreamIterator is None:
        raise Refusal(
            "faust-streaming is installed without its compiled part, which dedup needs. It has no wheel for Arm: "
            "install a C compiler, and then faust-streaming again. NO_CYTHON must not be set."
        )


class RecordSkipped(Exception):
    """Faust did not hand over the record that was fetched next. Acking any later one would lose it."""


class _Daemon(WorkerThread):  # type: ignore[misc]
    """A consumer that is stuck on a dead broker must not keep the process alive."""

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        self.daemon = True

    def run(self) -> None:
        # A crash shows in `App.failure`. What else ends up here is the end of `App.leave` with Kafka down.
        with suppress(Exception, asyncio.CancelledError):
            super().run()


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    Worker = _Daemon

    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust's own waits 1.5 s for a fetch, and reads the signals of aborted transactions."""
        conf = self.app.conf
        return AIOKafkaConsumer(
            **self.app.connection,
            group_id=conf.id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=FETCH_WAIT_MS,
            max_partition_fetch_bytes=PARTITION_BYTES,
            max_poll_records=MAX_FETCH_RECORDS,
            session_timeout_ms=int(conf.broker_session_timeout * 1000),
            request_timeout_ms=int((conf.broker_session_timeout + REPLY_TIMEOUT_S) * 1000),
            heartbeat_interval_ms=int(conf.broker_heartbeat_interval * 1000),
            metadata_max_age_ms=GROUP_METADATA_MS,
        )

    async def rewind(self) -> dict[Any, int | None]:
        """Runs in the consumer's thread, and returns the committed offsets of the sources."""
        consumer = self._ensure_consumer()
        generation = self.app.consumer_generation_id
        assigned = consumer.assignment()
        sources = [tp for tp in assigned if tp.topic not in self.app.tables.changelog_topics]
        committed = dict(zip(sources, await asyncio.gather(*map(consumer.committed, sources)), strict=True))
        for tp, first in (await consumer.beginning_offsets(sources) if sources else {}).items():
            if committed[tp] is not None and committed[tp] < first:
                raise lost_offset(tp.topic, tp.partition, committed[tp])
        if self.app.rebalancing or generation != self.app.consumer_generation_id:
            return {}
        for tp, offset in committed.items():
            consumer.seek(tp, offset or 0)  # With nothing committed, aiokafka moves on to the earliest.
        # Faust only stops asking for the changelog. aiokafka would go on fetching it, and hold up the sources.
        consumer.pause(*assigned.difference(sources))
        return committed

    def on_crash(self, *_: Any) -> None:
        """Faust's own prints a traceback among the JSON lines of the log."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Faust's check logs errors about idle partitions, and fails on paused ones. `stalled_s` stands in for it."""


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.must_rewind = True
        self.fetched: defaultdict[Any, deque[int]] = defaultdict(deque)
        self.backlog_bytes = 0
        self.handled_to: dict[Any, int] = {}
        self.progress_at = time.monotonic()
        super().__init__(*args, **kwargs)

    def _new_consumer_thread(self) -> _ConsumerThread:
        thread = _ConsumerThread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)
        thread._close_thread_loop_on_stop = True
        return thread

    def stop_flow(self) -> None:
        self.must_rewind = True
        super().stop_flow()

    async def on_partitions_assigned(self, assigned: set[Any], generation_id: int = 0) -> None:
        # The recovery from the last rebalance may have finished during this one, and declared it over.
        self.app.rebalancing = True
        self.app.suspend()
        await super().on_partitions_assigned(assigned, generation_id)

    async def perform_seek(self) -> None:
        """Faust calls this with a fetch in flight. `_getmany` seeks instead."""

    async def _getmany(self, active_partitions: set[Any], timeout: float) -> dict[Any, list[Any]]:
        if self.must_rewind and not self.app.rebalancing:
            await self._rewind()
        wanted = {tp for tp in active_partitions if self._is_changelog_tp(tp) or not self.must_rewind}
        backlog = 0 if self.must_rewind else sum(map(len, self.fetched.values()))
        if not wanted or backlog > MAX_BACKLOG or (backlog and self.backlog_bytes > MAX_BACKLOG_BYTES):
            await asyncio.sleep(0.01)
            return {}
        records: dict[Any, list[Any]] = await super()._getmany(wanted, FETCH_TIMEOUT_S)
        if self.must_rewind:
            records = {tp: batch for tp, batch in records.items() if self._is_changelog_tp(tp)}
        if records or not (self.must_rewind or backlog):
            self.progress_at = time.monotonic()
        for tp, batch in records.items():
            if not self._is_changelog_tp(tp):
                self.fetched[tp].extend(record.offset for record in batch)
                self.backlog_bytes += sum(len(record.value or b"") for record in batch)
        return {tp: _without_tombstones(batch) if self._is_changelog_tp(tp) else batch for tp, batch in records.items()}

    async def _rewind(self) -> None:
        self.must_rewind = False
        self.fetched.clear()
        self.backlog_bytes = 0
        self.handled_to.clear()
        committed = await self._thread.call_thread(self._thread.rewind)
        self.must_rewind = self.must_rewind or not committed
        for tp, offset in committed.items():
            self._read_offset[tp] = None
            self._committed_offset[tp] = offset
            self.handled_to[tp] = offset or 0

    def _new_offset(self, tp: Any) -> int | None:
        """Faust's own waits for ever for offsets that a transaction's marker or an aborted record has taken."""
        acked: list[int] = self._acked[tp]
        offset = max(acked) + 1 if acked else None
        acked.clear()
        self._acked_index[tp].clear()
        return offset

    async def _add_gap(self, tp: Any, offset_from: int, offset_to: int) -> None:
        """`_new_offset` has no use for gaps."""


def _without_tombstones(batch: list[Any]) -> list[Any]:
    """Faust's recovery must see every offset of the changelog, and hangs on a tombstone. That becomes an empty row."""
    return [record if record.value else replace(record, value=b"{}") for record in batch]


class _Producer(driver.Producer):  # type: ignore[misc]
    """Writes the changelog only."""

    def _settings_auth(self) -> dict[str, Any]:
        return dict(self.app.connection)

    def _settings_extra(self) -> dict[str, Any]:
        return {"acks": "all", "enable_idempotence": True}

    async def flush(self) -> None:
        """Faust calls this before each commit. Its own would sit out the linger of every partition."""
        await self.buffer.flush()
        if self._producer is not None:
            await self._producer._message_accumulator.flush_for_commit()


class _Transport(driver.Transport):  # type: ignore[misc]
    Consumer = _Consumer
    Producer = _Producer


class _Tables(TableManager):  # type: ignore[misc]
    async def on_start(self) -> None:
        """Faust's own first sleeps a second, in case more tables are declared."""
        await self._update_channels()
        await self.recovery.start()


class _Assignor(PartitionAssignor):  # type: ignore[misc]
    @property
    def name(self) -> str:
        """Kafka lets in no member whose name differs from the group's.

        So no dedup writes `keyed` in a format that another, which still runs, would take for a dead letter.
        """
        return f"onceward-keyed-{KEYED_FORMAT}"


class App(faust.App):  # type: ignore[misc]
    def __init__(self, group: str, connection: dict[str, Any], **options: Any) -> None:
        tolerate_any_header()
        self.connection = connection
        super().__init__(group, TableManager=_Tables, PartitionAssignor=_Assignor, **options)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    def _new_producer_transport(self) -> _Transport:
        return _Transport(self.conf.broker_producer, self)

    def _create_directories(self) -> None:
        """The table is in memory, so there is nothing to keep on disk."""

    def check_next(self, message: Any) -> None:
        """An agent calls this with each record, before it acts on it."""
        fetched = self.consumer.fetched[TopicPartition(message.topic, message.partition)]
        if not fetched or fetched.popleft() != message.offset:
            raise RecordSkipped(
                f"{message.topic} partition {message.partition}: offset {message.offset} is out of turn"
            )
        self.consumer.backlog_bytes -= len(message.value or b"")
        self.consumer.progress_at = time.monotonic()

    def note_handled(self, message: Any) -> None:
        """An agent calls this once a record's outputs are with the producer."""
        place, handled_to = TopicPartition(message.topic, message.partition), self.consumer.handled_to
        if place in handled_to:
            handled_to[place] = message.offset + 1

    def partitions_of(self, topic: str) -> int:
        """Faust's own count is known only to a member that has led the group."""
        return len(self.consumer._thread._ensure_consumer().partitions_for_topic(topic) or ())

    def has_handled(self, topic: str, partition: int, up_to: int) -> bool:
        """Every record of the partition before this offset, and before its end at the last fetch."""
        place = TopicPartition(topic, partition)
        if not self.is_flowing or (handled_to := self.consumer.handled_to.get(place)) is None:
            return False
        end = self.consumer.highwater(place)
        return end is not None and bool(handled_to >= max(end, up_to))

    @property
    def is_flowing(self) -> bool:
        """It is in the group, and has recovered the table of every partition that it owns."""
        return not self.rebalancing and (self.unassigned or not self.consumer.must_rewind)

    @property
    def failure(self) -> BaseException | None:
        services = (self, self.consumer, self.consumer._thread, self.producer, self._fetcher, self.tables.recovery)
        return next((service.crash_reason for service in services if service.crash_reason), self._refusal_to_join())

    def _refusal_to_join(self) -> BaseException | None:
        """aiokafka keeps it for the next fetch, and Faust makes none before it has joined."""
        coordinator = getattr(self.consumer._thread._consumer, "_coordinator", None)
        error = getattr(coordinator, "_pending_exception", None)
        return error if isinstance(error, InconsistentGroupProtocolError) else None

    def stalled_s(self) -> float:
        """For how long it has had work, or been rebalancing, without getting anywhere."""
        if self.unassigned and not self.rebalancing:
            self.consumer.progress_at = time.monotonic()
        return float(time.monotonic() - self.consumer.progress_at)

    def suspend(self) -> None:
        """Give the agents nothing more. What they have not begun is read again by the partition's next owner."""
        self.consumer.stop_flow()
        self.flow_control.suspend()
        self.flow_control.clear()

    async def drain(self) -> None:
        """Wait for the records that the agents have begun, and commit."""
        if self.is_flowing:
            self.suspend()
            await self.consumer.wait_empty()

    async def leave(self, timeout_s: float) -> None:
        """Leave the group and end the consumer's thread. `stop` would first wait, without limit, for Kafka."""
        self._stopped.set()
        service = self.consumer._thread
        thread = service._thread
        if thread is None or not thread.is_alive():
            return
        service._stopped_set()
        await asyncio.to_thread(thread.join, timeout_s)
        if thread.is_alive():
            service.thread_loop.call_soon_threadsafe(service.thread_loop.stop)

    def _on_rebalance_when_stopped(self) -> None:
        """Faust's own closes the consumer from the wrong thread. `leave` is already closing it."""
