"""The log and the group, while brokers die and freeze."""

import asyncio
import os
import signal
import socket
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import pytest
import uvloop
from aiokafka.admin import AIOKafkaAdminClient

from onceward_infra.broker import Broker, Cluster
from onceward_infra.kafka.clients import REPLY_TIMEOUT_S, new_admin, topic_name
from onceward_infra.kafka.group import KafkaGroup
from onceward_infra.kafka.link import Link, Unavailable
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import LogError
from onceward_infra.ports import free_port
from onceward_schemas.topics import Topic
from tests.infra.support import Reader, everything, numbered, settings_for, until


@asynccontextmanager
async def traffic(settings):
    """Write, follow and consume one partition. At the end, all three must agree with what Kafka holds."""
    acknowledged, followed = {}, []

    async def write():
        for n in range(10**9):
            with suppress(LogError):
                (offset,) = await log.append(Topic.EVENTS, 0, numbered([n]))
                acknowledged[offset] = str(n).encode()
            if finished:
                return
            await asyncio.sleep(0.005)

    async def follow():
        async with aclosing(log.follow(Topic.EVENTS, 0, 0)) as batches:
            async for records in batches:
                followed.extend(records)

    async def flowing():
        goal = len(acknowledged) + 20
        await until(lambda: len(acknowledged) >= goal and len(member.seen.get((Topic.EVENTS, 0), ())) >= goal)
        while not await group.confirm(0):
            await asyncio.sleep(0.1)

    finished, group = False, KafkaGroup(settings, "reconciler", [Topic.EVENTS])
    async with KafkaLog(settings) as log, Reader(group, [Topic.EVENTS]) as member, asyncio.TaskGroup() as tasks:
        writing, following = tasks.create_task(write()), tasks.create_task(follow())
        await flowing()
        yield log, flowing
        await flowing()
        finished = True
        await writing
        records = await everything(log, Topic.EVENTS, 0)
        await until(lambda: len(followed) >= len(records) <= len(member.seen[Topic.EVENTS, 0]))
        following.cancel()
    held = {record.offset: record.value for record in records}
    assert len(set(held.values())) == len(held), "a record was written twice"
    assert acknowledged.items() <= held.items()
    assert followed == records
    assert member.seen[Topic.EVENTS, 0] == held


async def test_a_late_a_frozen_and_a_killed_broker_are_outlasted(tmp_path, caplog):
    broker = Broker(free_port(), tmp_path)
    settings = settings_for(broker)
    creating = asyncio.create_task(ensure_topics(settings, wait=True))
    await until(lambda: "Waiting for Kafka" in caplog.text)
    with broker:
        await creating
        async with traffic(settings) as (log, flowing):
            # Long enough for a batch to be sent again while its first copy still waits in the broker's socket.
            os.kill(broker.pid, signal.SIGSTOP)
            await asyncio.sleep(REPLY_TIMEOUT_S + 1)
            os.kill(broker.pid, signal.SIGCONT)
            await flowing()

            broker.kill()
            with pytest.raises(LogError):
                await log.append(Topic.EVENTS, 1, numbered([0]))
            await asyncio.to_thread(broker.start)
            await flowing()
            assert await log.append(Topic.EVENTS, 1, numbered([1])) == [0]
    assert caplog.text.count("Waiting for Kafka") == 1


def test_a_request_on_a_socket_that_has_just_broken_is_an_outage_and_no_crash(settings):
    """On the services' loop. aiokafka learns of the break a few passes of it after the socket is gone."""

    async def ask(link, passes=0):
        for _ in range(passes):
            await asyncio.sleep(0)
        async with link.use("the cluster") as admin:
            return len((await admin.describe_cluster())["brokers"])

    async def outcomes(passes):
        async with aclosing(Link(partial(new_admin, settings))) as link:
            await ask(link)
            for connection in link.client._client._conns.values():
                with connection._writer.get_extra_info("socket").dup() as same:
                    same.shutdown(socket.SHUT_WR)  # so that the next write fails
            during = await asyncio.gather(ask(link), ask(link, passes), return_exceptions=True)
            # If the broker hangs up before that write, aiokafka connects again, and both are answered.
            return {type(each) for each in during} - {int, Unavailable}, await ask(link)

    assert [uvloop.run(outcomes(passes)) for passes in range(6)] == [(set(), 1)] * 6


async def test_nothing_acknowledged_is_lost_with_the_leader_of_three(tmp_path):
    with Cluster(tmp_path) as cluster:
        settings = settings_for(cluster)
        await ensure_topics(settings)
        admin = AIOKafkaAdminClient(bootstrap_servers=cluster.address)
        await admin.start()
        while not (found := (await admin.describe_topics([topic_name(settings, Topic.EVENTS)]))[0]["partitions"]):
            await asyncio.sleep(0.1)
        await admin.close()
        (partition,) = [each for each in found if each["partition"] == 0]
        assert len(partition["replicas"]) == 3
        async with traffic(settings):
            cluster.brokers[partition["leader"] - 1].kill()
