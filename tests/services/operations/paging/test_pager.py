"""Pagers on the real broker. The test writes the journal, as placement would."""

import asyncio
import secrets
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import GroupCoordinatorNotAvailableError

from onceward_infra.kafka.clients import new_admin, topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.pulses import keep_pulsing
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.settings import Account, Kafka, Settings
from onceward_infra.tasks import Tasks
from onceward_schemas.event import Alert, AlertCode
from onceward_schemas.topics import Topic
from onceward_services.journal.writer import Journal
from onceward_services.operations.paging.pager import Pager
from tests.services.operations.paging.chat import chat_server

NAMES = [f"a{number}" for number in range(1000)]
NEVER_S = 3600


async def alert(journal, code, accounts, *, firing=True):
    for account in accounts:
        journal.record(account, Alert(code=code, detail="A detail.", firing=firing), 1)
    await journal.flush()


async def noted(settings, word):
    place, admin = TopicPartition(topic_name(settings, Topic.CONTROL), 0), new_admin(settings, 60)
    await admin.start()
    note = None
    while word not in str(note):
        await asyncio.sleep(0.1)
        with suppress(GroupCoordinatorNotAvailableError):  # A new broker is still creating its offsets topic.
            note = (await admin.list_consumer_group_offsets(topic_name(settings, "pager"))).get(place)
    await admin.close()


async def test_one_page_for_a_cause_through_a_refusal_a_second_pager_and_a_restart(broker):
    kafka = Kafka(bootstrap_servers=broker.address, topic_prefix=f"t{secrets.token_hex(4)}", partitions=1)
    settings = Settings(kafka=kafka, accounts={name: Account(name=name, venue="paper") for name in NAMES})
    await ensure_topics(settings)
    async with KafkaLog(settings) as log, chat_server(refusals=1) as chat:
        journal = await Journal.claim(log, 0, "placement", 1)
        await alert(journal, AlertCode.HALTED, ["a0"])
        await alert(journal, AlertCode.HALTED, ["a0"], firing=False)
        await alert(journal, AlertCode.UNREACHABLE, NAMES)
        async with Tasks() as both:
            for _ in range(2):
                both.spawn(Pager(settings, chat.url, NEVER_S).run())
            await noted(settings, "unreachable")
        assert len(chat.said) == 1
        assert "and 995 more" in chat.said[0]

        async with Tasks() as successor:
            for service in ("dedup", "reconciler"):
                successor.spawn(keep_pulsing(settings, service, lambda: [0]))
            successor.spawn(Pager(settings, chat.url, silent_s=3).run())
            await chat.hears("Placement is not running")
            await alert(journal, AlertCode.UNREACHABLE, NAMES, firing=False)
            await chat.hears("OVER: Accounts")
    assert [text.splitlines()[0].split("] ")[1] for text in chat.said] == [
        "FIRING: Accounts cannot be read on paper.",
        "FIRING: Placement is not running.",
        "OVER: Accounts cannot be read on paper.",
    ]
