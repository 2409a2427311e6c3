import asyncio
import time
from contextlib import aclosing

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.consumer import fetcher
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from aiokafka.record.memory_records import MemoryRecords

from onceward_infra.kafka.clients import connection, new_producer, topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import LogError, Outgoing
from onceward_schemas.topics import Topic
from tests.infra.support import everything, numbered, until

PARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


async def test_an_ordinary_consumer_reads_what_was_appended(log, settings):
    assert await log.append(Topic.RESULTS, 2, [Outgoing(b"a", "mäin", PARENT), Outgoing(b"b")]) == [0, 1]
    async with AIOKafkaConsumer(**connection(settings), auto_offset_reset="earliest") as consumer:
        consumer.assign([TopicPartition(topic_name(settings, Topic.RESULTS), 2)])
        first, second = await consumer.getone(), await consumer.getone()
    assert (first.key.decode(), first.value, first.headers) == ("mäin", b"a", (("traceparent", PARENT.encode()),))
    assert (second.key, second.value, second.headers) == (None, b"b", ())
    records = await everything(log, Topic.RESULTS, 2)
    assert [(r.traceparent, r.timestamp) for r in records] == [(PARENT, first.timestamp), (None, second.timestamp)]
    assert first.timestamp > 0


async def test_concurrent_appends_keep_their_order_and_learn_their_offsets(log):
    appends = [log.append(Topic.EVENTS, n % 4, numbered([n, n])) for n in range(200)]
    assert await asyncio.gather(*appends) == [[n // 4 * 2, n // 4 * 2 + 1] for n in range(200)]
    assert await asyncio.gather(*(log.bounds(Topic.EVENTS, p) for p in range(4))) == [(0, 100)] * 4
    assert await log.append(Topic.EVENTS, 0, []) == []


async def test_read_keeps_to_its_range_inside_a_batch(log):
    await log.append(Topic.EVENTS, 0, numbered(range(10)))
    assert [r.value async for batch in log.read(Topic.EVENTS, 0, 3, 6) for r in batch] == [b"3", b"4", b"5"]
    assert [batch async for batch in log.read(Topic.EVENTS, 0, 10, 10)] == []


async def test_large_records_pass_and_one_over_the_limit_harms_nothing(log):
    values = [b"x" * 7_000_000, b"small", *[b"y" * 400_000] * 30]
    assert await log.append(Topic.CHECKPOINTS, 0, [Outgoing(value) for value in values]) == list(range(32))
    assert [record.value for record in await everything(log, Topic.CHECKPOINTS, 0)] == values
    with pytest.raises(LogError, match="TooLarge"):
        await log.append(Topic.CHECKPOINTS, 0, [Outgoing(b"z" * 9_000_000)])
    assert await log.append(Topic.CHECKPOINTS, 0, numbered([1])) == [32]


async def test_deleted_records_fail_a_read_and_are_passed_by_a_follower(log, settings, admin):
    await log.append(Topic.EVENTS, 0, numbered(range(10)))
    await admin.delete_records({TopicPartition(topic_name(settings, Topic.EVENTS), 0): RecordsToDelete(6)})
    assert await log.bounds(Topic.EVENTS, 0) == (6, 10)
    with pytest.raises(LogError, match="OffsetOutOfRange"):
        await anext(log.read(Topic.EVENTS, 0, 5, 10))
    async with aclosing(log.follow(Topic.EVENTS, 0, 0)) as batches:
        assert [record.offset for record in await anext(batches)] == [6, 7, 8, 9]
        await log.append(Topic.EVENTS, 0, numbered([10]))
        assert [record.value for record in await anext(batches)] == [b"10"]


async def test_markers_and_aborted_transactions_are_skipped(log, settings):
    name = topic_name(settings, Topic.SIGNALS)
    async with AIOKafkaProducer(**connection(settings), transactional_id=name, compression_type="zstd") as producer:
        for value in (b"kept", b"aborted", b"kept too", b"aborted too"):
            await producer.begin_transaction()
            await producer.send_and_wait(name, value, partition=0)
            await (producer.abort_transaction() if b"aborted" in value else producer.commit_transaction())
    assert [r.value async for batch in log.read(Topic.SIGNALS, 0, 0, 8) for r in batch] == [b"kept", b"kept too"]


async def test_a_tombstone_and_a_garbled_header_can_be_read(log, settings):
    async with new_producer(settings) as producer:
        name = topic_name(settings, Topic.SIGNALS)
        await producer.send_and_wait(name, None, key=b"k", partition=0, headers=[("traceparent", b"\xff")])
    assert [record.value for record in await everything(log, Topic.SIGNALS, 0)] == [b""]


@pytest.mark.parametrize("how", ["read", "follow"])
async def test_a_header_name_in_latin_1_is_read_past(log, settings, monkeypatch, how):
    class Latin1(str):
        def encode(self, _):
            return super().encode("latin-1")

    monkeypatch.setattr(fetcher, "MemoryRecords", MemoryRecords)  # as in a new process, and again afterwards
    await log.append(Topic.SIGNALS, 0, numbered([0]))
    async with AIOKafkaProducer(**connection(settings)) as producer:
        batch = producer.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, -1, 2**16)  # encodes names through str
        batch.append(timestamp=None, key=None, value=b"1", headers=[(Latin1("café"), b"")])
        await (await producer.send_batch(batch, topic_name(settings, Topic.SIGNALS), partition=0))
    await log.append(Topic.SIGNALS, 0, numbered([2]))
    async with aclosing(
        log.read(Topic.SIGNALS, 0, 0, 3) if how == "read" else log.follow(Topic.SIGNALS, 0, 0)
    ) as found:
        assert [record.value for record in await anext(found)] == [b"0", b"1", b"2"]


async def test_the_brokers_clock_is_read_from_the_journal_whatever_this_machines_says(log, monkeypatch):
    await log.append(Topic.SIGNALS, 0, numbered([0]))
    assert log.now() is None
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() - 120)
    began = time.monotonic()
    await log.append(Topic.EVENTS, 0, numbered([0]))
    round_trip_ms = (time.monotonic() - began) * 1000
    await until(lambda: time.monotonic() > began + round_trip_ms / 1000 + 0.2)
    before, now, after = true_time() * 1000, log.now(), true_time() * 1000
    assert before - 2 <= now <= after + round_trip_ms + 2


async def test_a_journal_that_its_writers_stamp_tells_no_time(settings, admin):
    await admin.create_topics([NewTopic(topic_name(settings, Topic.EVENTS), 4, 1)])
    async with KafkaLog(settings) as log:
        await log.bounds(Topic.EVENTS, 0)  # which waits for the topic's leader
        assert await log.append(Topic.EVENTS, 0, numbered([0])) == [0]
        assert log.now() is None
