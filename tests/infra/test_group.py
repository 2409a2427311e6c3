import asyncio
import itertools
import signal
import sys

import pytest

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import topic_name
from onceward_infra.kafka.group import KafkaGroup
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import LogError
from onceward_schemas.topics import Topic
from tests.infra.support import Reader, numbered, settings_for, until

TOPICS = [Topic.ORDERS, Topic.CORRECTIONS]
PLACES = list(itertools.product(TOPICS, range(4)))
ALL = frozenset(range(4))

OTHER_MEMBER = """
import asyncio, sys
from onceward_infra.kafka.group import KafkaGroup
from onceward_infra.log import Topic
from onceward_infra.settings import Settings

class Idle:
    def assigned(self, partitions): pass

group = KafkaGroup(Settings.model_validate_json(sys.argv[1]), "placement", [Topic.ORDERS, Topic.CORRECTIONS])
asyncio.run(group.run(Idle()))
"""


def reader(settings, seen=None):
    return Reader(KafkaGroup(settings, "placement", TOPICS), TOPICS, seen)


async def test_a_leader_that_knew_of_no_topics_shares_them_out_soon(settings):
    """As when its one request for them was lost with a broker."""
    async with reader(settings) as member:
        await until(lambda: member.assignments)
        assert member.assignments == [frozenset()]
        await ensure_topics(settings)
        await until(lambda: member.owned == ALL)


async def test_members_that_come_and_go_under_load_see_no_gap_or_repeat(log, settings):
    """`Reader.deliver` checks every batch."""
    seen, done = {}, asyncio.Event()

    async def write():
        count = 0
        while not done.is_set():
            await asyncio.gather(*(log.append(*place, numbered(range(count, count + 3))) for place in PLACES))
            count += 3
        return count

    async with reader(settings, seen) as first:
        writing = asyncio.create_task(write())
        for _ in range(8):
            await until(lambda: first.owned == ALL)
            async with reader(settings, seen) as second:
                await until(lambda: len(first.owned) == len(second.owned) == 2 and all(second.got.values()))
                assert first.owned | second.owned == ALL
        done.set()
        count = await writing
        await until(lambda: all(len(seen.get(place, ())) == count for place in PLACES))
    assert seen == {place: {n: str(n).encode() for n in range(count)} for place in PLACES}


async def test_a_position_moved_during_a_fetch_is_obeyed(log, settings):
    async with reader(settings) as member:
        await until(lambda: member.owned)
        for n in range(100):
            appending = asyncio.create_task(log.append(Topic.ORDERS, 0, numbered([n])))
            await asyncio.sleep(0)
            member.start_at(Topic.ORDERS, 0, n // 2)
            await appending
        await until(lambda: len(member.got[Topic.ORDERS, 0]) == 51 or member.task.done())


async def test_a_paused_partition_waits_for_start_at(log, settings):
    async with reader(settings) as member:
        await until(lambda: member.owned)
        member.group.pause(Topic.ORDERS, 0)
        await log.append(Topic.ORDERS, 0, numbered(range(5)))
        await log.append(Topic.ORDERS, 1, numbered([0]))
        await until(lambda: member.got[Topic.ORDERS, 1])
        assert member.got[Topic.ORDERS, 0] == []
        member.start_at(Topic.ORDERS, 0, 3)
        await until(lambda: len(member.got[Topic.ORDERS, 0]) == 2)


async def test_an_offset_that_the_topic_lacks_is_reported(log, settings):
    async with reader(settings) as member:
        await until(lambda: member.owned)
        member.start_at(Topic.ORDERS, 2, 99)
        await until(lambda: member.losses)
    assert member.losses == [(Topic.ORDERS, 2, 99)]


async def test_only_the_owner_commits_and_is_confirmed(log, settings):
    async with reader(settings) as first, reader(settings) as second:
        await until(lambda: len(first.owned) == len(second.owned) == 2)
        await first.group.commit(Topic.ORDERS, dict.fromkeys(ALL, 7))
        for partition in ALL:
            mine = partition in first.owned
            assert await second.group.committed(Topic.ORDERS, partition) == (7 if mine else None)
            assert (await first.group.confirm(partition), await second.group.confirm(partition)) == (mine, not mine)
    assert not await first.group.confirm(min(first.owned))
    with pytest.raises(LogError):
        await first.group.commit(Topic.ORDERS, {min(first.owned): 8})


async def test_leaving_hands_over_without_waiting_for_the_session(log, settings, broker):
    patient = settings_for(broker, topic_prefix=settings.kafka.topic_prefix, session_timeout_s=600)
    async with reader(patient) as stays:
        async with reader(patient) as leaves:
            await until(lambda: len(stays.owned) == len(leaves.owned) == 2)
        await until(lambda: stays.owned == ALL)


async def test_a_member_with_no_share_is_told_so(broker):
    settings = settings_for(broker, partitions=1)
    await ensure_topics(settings)
    async with reader(settings) as first, reader(settings) as second:
        await until(lambda: first.assignments and second.assignments and len(first.owned) + len(second.owned) == 1)
        assert {first.assignments[-1], second.assignments[-1]} == {frozenset(), frozenset({0})}


async def test_a_frozen_member_is_dropped_and_joins_again_when_it_wakes(log, settings, broker):
    hasty = settings_for(broker, topic_prefix=settings.kafka.topic_prefix, session_timeout_s=2)
    other = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER_MEMBER, hasty.model_dump_json())
    try:
        async with reader(hasty) as member:
            await until(lambda: len(member.owned) == 2)
            other.send_signal(signal.SIGSTOP)
            await until(lambda: member.owned == ALL)
            other.send_signal(signal.SIGCONT)
            await until(lambda: len(member.owned) == 2)
    finally:
        other.kill()
        await other.wait()


async def test_delivery_goes_on_while_a_rebalance_waits_for_a_frozen_member(log, settings, broker, admin):
    patient = settings_for(broker, topic_prefix=settings.kafka.topic_prefix, session_timeout_s=600)

    async def members_become(count):
        while len((await admin.describe_consumer_groups([topic_name(patient, "placement")]))[0].groups[0][5]) != count:
            await asyncio.sleep(0.05)

    other = await asyncio.create_subprocess_exec(sys.executable, "-c", OTHER_MEMBER, patient.model_dump_json())
    try:
        async with reader(patient) as member:
            await until(lambda: len(member.owned) == 2)
            mine, rebalances = min(member.owned), len(member.assignments)
            other.send_signal(signal.SIGSTOP)
            async with reader(patient):
                await members_become(3)
                assert not await member.group.confirm(mine)
                with pytest.raises(LogError, match="rebalancing"):
                    while True:
                        await member.group.commit(Topic.ORDERS, {mine: 0})
                await log.append(Topic.ORDERS, mine, numbered([0]))
                await until(lambda: member.got[Topic.ORDERS, mine])
                assert await member.group.committed(Topic.CORRECTIONS, mine) is None
            await members_become(2)  # one can leave meanwhile, too
            assert len(member.assignments) == rebalances
    finally:
        other.kill()
        await other.wait()


async def test_a_members_exception_ends_the_run(log, settings):
    class Failing(Reader):
        def deliver(self, *_):
            raise LogError("from the member")

    await log.append(Topic.ORDERS, 0, numbered([0]))
    group = KafkaGroup(settings, "placement", TOPICS)
    with pytest.raises(LogError, match="from the member"):
        await group.run(Failing(group, TOPICS))


async def test_a_session_timeout_that_the_cluster_forbids_is_refused(broker):
    member = reader(settings_for(broker, session_timeout_s=0.2))
    with pytest.raises(Refusal, match=r"session_timeout_s = 0\.2"):
        await member.group.run(member)
