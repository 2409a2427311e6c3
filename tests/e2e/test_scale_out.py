"""Instances that freeze and hand over, and a Kafka that dies, forgets or is reshaped."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, RecordsToDelete

from onceward_infra.broker import Broker
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import connection, topic_name
from onceward_infra.log import Outgoing
from onceward_infra.ports import free_port
from onceward_schemas.checkpoint import CheckpointChunk
from onceward_schemas.event import Heartbeat, JournalRecord
from onceward_schemas.topics import Topic
from onceward_services.paper.faults import Canned
from onceward_services.placement.owner import CHECKPOINT_EVERY
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.console import Load, accounts_on_each_partition, onceward, owner_of, owners
from tests.e2e.scenario import Trader

TOO_LATE = -1021


async def test_a_frozen_owner_a_dead_collector_and_a_handover_under_load(private_rig):
    busy = accounts_on_each_partition(2, each=2)
    accounts = busy | {"retrying": {"on_unprotected": "alert", "send_window_s": 2}}
    rig = await private_rig(accounts, services=(*PIPELINE, "placement"), kafka={"session_timeout_s": 3})
    await owners(rig, 2)
    rig.stack.collector.__exit__()
    # It is frozen with a stop still to place, so the first thing that it wants to do on waking is to send one.
    retrying, owner = Trader(rig, "retrying"), await owner_of(rig, "retrying")
    refusals = await retrying.fault("stop", executes=False, reply=Canned.error(400, -4045), times=None)
    async with Load(rig, busy) as load:
        await load.flows()
        sent = await retrying.send()
        await refused_twice(retrying)
        owner.freeze()
        await rig.paper.clear(refusals)
        await retrying.result(sent, "protected")
        await load.flows()
        before = len((await retrying.holds(1, [(1, 95)])).requests)
        owner.thaw()
        await owners(rig, 2)
        await load.flows()
        owner.terminate()
        assert await asyncio.to_thread(owner.wait, 60) == 0
        await load.flows()
    await load.verdict()
    since = (await retrying.holds(1, [(1, 95)])).requests[before:]
    assert not [r.operation for r in since if r.operation in ("entry", "stop", "close") and r.refusal != TOO_LATE]


async def refused_twice(trader):
    async def refusals():
        return sum(event.kind == "reject" for event in await trader.journal()) >= 2

    await trader.rig.until(refusals)


async def test_kafka_is_killed_and_restarted_under_load(private_rig, tmp_path):
    broker = Broker(free_port(), tmp_path / "broker")
    try:
        await asyncio.to_thread(broker.start)
        accounts = accounts_on_each_partition(2, each=2)
        rig = await private_rig(accounts, bootstrap_servers=broker.address)
        async with Load(rig, accounts) as load:
            await load.flows()
            broker.kill()
            await asyncio.to_thread(broker.start)
            await load.flows()
        await load.verdict()
        assert all(child.running for child in rig.stack.children)
    finally:
        broker.kill()


@asynccontextmanager
async def admin_of(rig):
    admin = AIOKafkaAdminClient(**connection(rig.stack.settings))
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()


async def forget(rig, topic, before=None):
    """As retention would."""
    before = before or (await rig.log.bounds(topic, 0))[1]
    async with admin_of(rig) as admin:
        await admin.delete_records({TopicPartition(topic_name(rig.stack.settings, topic), 0): RecordsToDelete(before)})


async def test_what_kafka_may_forget_and_what_it_may_not(private_rig):
    rig = await private_rig(policy={"manage_only_after_s": 60}, kafka={"partitions": 1, "session_timeout_s": 3})
    trader = Trader(rig, "main")
    await a_takeover_from_a_checkpoint(rig, trader)
    await lost_orders(rig, trader)
    await a_lost_journal(rig)
    await a_changed_partition_count(rig)
    assert len((await trader.ledger()).entries()) == 1


async def a_takeover_from_a_checkpoint(rig, trader):
    signal = trader.signal()
    await trader.result(await rig.client.publish(signal), "protected")
    stale = JournalRecord(epoch=-1, at=0, mark=Heartbeat(published=0))  # which counts for nothing, but takes an offset
    await rig.log.append(Topic.EVENTS, 0, [Outgoing(stale.encode())] * CHECKPOINT_EVERY)
    saved = await rig.until(lambda: rig.records(Topic.CHECKPOINTS))
    await rig.stack.stop("placement", "reconciler")
    await forget(rig, Topic.EVENTS, before=CheckpointChunk.decode(saved[-1].value).offset)
    await rig.stack.start("placement", "reconciler")
    await trader.result(await rig.client.publish(signal), "protected")
    await trader.close(percent=50)
    assert len((await trader.holds(0.5, [(0.5, 95)])).entries()) == 1


async def lost_orders(rig, trader):
    await rig.stack.stop("placement")
    _, end = await rig.log.bounds(Topic.ORDERS, 0)
    await trader.send(allow_repeat=True)

    async def forwarded():
        return (await rig.log.bounds(Topic.ORDERS, 0))[1] > end

    await rig.until(forwarded)
    await forget(rig, Topic.ORDERS)
    refused = await onceward(rig, "run", "placement")
    assert (refused.status, '"Lost offsets"' in refused.err) == (2, True)

    # The way out that the docs give: the group goes on from the earliest offset that is left.
    settings = rig.stack.settings
    place = TopicPartition(topic_name(settings, Topic.ORDERS), 0)
    group = {"group_id": topic_name(settings, "placement"), "enable_auto_commit": False}
    async with AIOKafkaConsumer(**connection(settings), **group) as consumer:
        consumer.assign([place])
        await consumer.commit(await consumer.beginning_offsets([place]))
    await rig.stack.start("placement")
    await trader.close()
    await trader.flat()


async def a_lost_journal(rig):
    await rig.stack.stop("placement", "reconciler")
    await forget(rig, Topic.EVENTS)
    for refused in await asyncio.gather(onceward(rig, "run", "placement"), onceward(rig, "status")):
        assert (refused.status, '"Lost offsets"' in refused.err) == (2, True)


async def a_changed_partition_count(rig):
    changed = rig.stack.config.with_name("changed.toml")
    changed.write_text(rig.stack.config.read_text().replace("partitions = 1", "partitions = 2"))
    refused = await onceward(rig, "halt", "--all", config=changed)
    assert (refused.status, "Set it to 1" in refused.err) == (2, True)
    async with admin_of(rig) as admin:
        await admin.create_partitions({topic_name(rig.stack.settings, Topic.ORDERS): NewPartitions(2)})
    with pytest.raises(Refusal, match="has 2 partitions, not 1"):
        await rig.stack.start("placement")
