"""Retention takes the start of dedup's changelog away. Faust must recover what is left, even if that is nothing."""

import asyncio

from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from confluent_kafka import Consumer
from confluent_kafka import TopicPartition as Partition

from onceward_infra.kafka.topic_settings import CHANGELOG
from tests.streams.rig import Rig, signal, wait_for


async def test_dedup_recovers_from_a_changelog_that_retention_has_cut(broker, admin, tmp_path):
    def decide(id, symbol, account="main"):
        rig.publish(signal(id, symbol=symbol, account=account))
        return rig.order(id).get("duplicate_of")

    def end_of(place):
        return watcher.get_watermark_offsets(Partition(*place), timeout=60)[1]

    with await asyncio.to_thread(Rig, broker, tmp_path, window_s=3600) as rig:
        watcher = Consumer(rig.client | {"group.id": "watcher"})
        cut, emptied = (
            TopicPartition(rig.topic(CHANGELOG), rig.settings.partition_of(name)) for name in ("main", "follower-0")
        )
        assert cut != emptied
        worker = rig.start().ready()
        assert [decide("a", "A/USDT"), decide("b", "B/USDT"), decide("c", "C/USDT", "follower-0")] == [None] * 3
        wait_for(lambda: (end_of(cut), end_of(emptied)) == (2, 1), "the changelog")
        watcher.close()
        worker.stop()
        await admin.delete_records({cut: RecordsToDelete(1), emptied: RecordsToDelete(1)})
        worker = rig.start().ready()
        assert [decide("a2", "A/USDT"), decide("b2", "B/USDT"), decide("c2", "C/USDT", "follower-0")] == [
            None,
            "b",
            None,
        ]
        assert [line for line in worker.log() if line["level"] == "error"] == []
