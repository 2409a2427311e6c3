"""The client on the real broker. The tests write the answers, in orders that the services produce only by chance."""

import asyncio
import secrets
from contextlib import aclosing
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from opentelemetry import trace

from onceward_infra.errors import Refusal
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import Outgoing
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas.parsing import parse_signal
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.topics import Topic
from onceward_services.client import Client, Invalid, stamped

ENTRY = {"symbol": "BTCUSDT", "side": "long", "amount": Decimal("0.05")}
OLDER_TRACE = "1" * 32


@pytest.fixture(scope="module")
def settings(broker):
    kafka = Kafka(bootstrap_servers=broker.address, topic_prefix=f"c{secrets.token_hex(4)}", partitions=1)
    accounts = {name: Account(name=name, venue="paper", groups=("all",)) for name in ("ann", "bob")}
    settings = Settings(kafka=kafka, accounts=accounts)
    asyncio.run(ensure_topics(settings))
    return settings


@pytest.fixture
async def client(settings):
    async with Client.from_config(settings) as client:
        yield client


@pytest.fixture
async def log(settings):
    async with KafkaLog(settings) as log:
        yield log


async def answer(log, sent, version, status, *, account="ann", origin=None, carrier=None, **fields):
    origin = origin or sent.trace_id
    fields |= {"account": account, "version": version, "status": status, "trace_id": origin}
    result = Result(signal_id=sent.signal.id, at=datetime.now(UTC), **fields)
    await log.append(Topic.RESULTS, 0, [Outgoing(result.encode(), account, f"00-{carrier or origin}-{'2' * 16}-01")])


async def refuse(log, sent, offset):
    fields = {"reason": "id_reused", "detail": f"At {offset}.", "payload": "", "at": datetime.now(UTC)}
    letter = DeadLetter(signal_id=sent.signal.id, partition=0, offset=offset, **fields)
    await log.append(Topic.DEAD_LETTERS, 0, [Outgoing(letter.encode())])


async def record_at(log, offset):
    async with aclosing(log.follow(Topic.SIGNALS, 0, offset)) as batches:
        return (await anext(batches))[0]


async def test_it_publishes_python_values_in_the_current_trace(settings, log):
    context = trace.SpanContext(0xABC, 0xDEF, is_remote=False, trace_flags=trace.TraceFlags(1))
    async with Client(settings.kafka.bootstrap_servers, settings.kafka.topic_prefix, listen=False) as client:
        with trace.use_span(trace.NonRecordingSpan(context)):
            sent = await client.publish(account="ann", created_at=datetime(2027, 1, 15, 8, tzinfo=UTC), **ENTRY)
    record = await record_at(log, sent.offset)
    signal = parse_signal(record.value)
    assert (signal.id, signal.amount, signal.created_at) == (sent.signal.id, Decimal("0.05"), 1_800_000_000_000)
    assert record.traceparent.startswith(f"00-{0xABC:032x}-")


@pytest.mark.parametrize("fault", [{"stop_loss": float("nan")}, {"account": "eve"}])
async def test_one_bad_signal_keeps_the_whole_batch_back(client, log, fault):
    before = await log.bounds(Topic.SIGNALS, 0)
    with pytest.raises(Invalid):
        await client.publish_all([stamped({"account": "ann", **ENTRY}), stamped({"account": "ann", **ENTRY, **fault})])
    assert await log.bounds(Topic.SIGNALS, 0) == before


async def test_a_group_is_settled_when_every_account_is(client, log):
    sent = await client.publish(group="all", **ENTRY)
    await answer(log, sent, 1, "unknown")
    await answer(log, sent, 3, "protected")
    await answer(log, sent, 1, "unknown")  # published again after a crash
    await answer(log, sent, 1, "filled", account="bob")
    await answer(log, sent, 2, "filled", account="bob", reason="dust")
    seen = [(result.account, result.version) async for result in sent.settling()]
    assert seen == [("ann", 1), ("ann", 3), ("bob", 1), ("bob", 2)]


async def test_an_older_signal_with_the_same_id_does_not_answer_for_this_one(client, log):
    sent = await client.publish(account="ann", **ENTRY)
    waiting = asyncio.create_task(sent.result())
    await answer(log, sent, 5, "protected", origin=OLDER_TRACE)
    await refuse(log, sent, sent.offset + 100)
    await record_at(log, sent.offset + 1)  # the client has seen that result, and asks again
    await refuse(log, sent, sent.offset)
    with pytest.raises(Invalid, match=f"At {sent.offset}\\."):
        await waiting


async def test_a_repost_follows_the_original_once_it_has_been_answered(client, log):
    sent = await client.publish(account="ann", **ENTRY)
    await answer(log, sent, 1, "unknown", origin=OLDER_TRACE, carrier=sent.trace_id)
    await answer(log, sent, 2, "protected", origin=OLDER_TRACE)
    assert (await sent.result()).version == 2


async def test_a_mistyped_prefix_is_refused(broker):
    with pytest.raises(Refusal, match=r"Cannot find the topic mistyped\.signals"):
        async with Client(broker.address, "mistyped"):
            pass
