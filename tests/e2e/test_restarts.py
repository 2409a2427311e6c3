"""Every service dies at the worst moment, or reads its topics again from the start. Nothing is sent twice."""

import asyncio

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient

from onceward_schemas.topics import Topic
from onceward_services.tools.local.stack import PIPELINE
from tests.e2e.scenario import WATCHFUL, Trader, sent_together, together, writes

# With no dedup window and signals that stay fresh, only the journal stands between a replay and a second order.
UNGUARDED = {"dedup_window_s": 0, "max_signal_age_s": 600, **WATCHFUL}


async def test_sigkill_of_every_service_while_the_venue_holds_the_reply(private_rig):
    names = ("entry", "stop", "close", "booked", "queued")
    rig = await private_rig({name: {} for name in names}, policy={**UNGUARDED, "protect_within_s": 50})
    traders = {name: Trader(rig, name) for name in names}
    entry, stop, close, booked, queued = traders.values()

    sent = {"booked": await booked.open(), "close": await close.open(amount="2")}
    await close.fault("close", hold=True)
    await close.send(action="close", percent=50)
    await close.ledger(lambda ledger: ledger.closes())
    for trader in (entry, stop):
        await trader.blindfold()
        await trader.fault(trader.account, hold=True)
        sent[trader.account] = await trader.send()
    await stop.holds(1, stops=[(1, 95)])
    await entry.holds(1, stops=[(1, 95)])
    rig.stack.kill(*PIPELINE)

    await rig.paper.clear()
    sent["queued"] = await queued.send()
    await rig.stack.start(*PIPELINE)

    async def ends_with_one_entry_and_one_stop(trader, sent):
        story = await trader.story(sent, "protected", remaining=1)
        await trader.holds(1, stops=[(1, 95)])
        ledger = await trader.after_sweeps()
        assert (ledger.position(trader.symbol), len(ledger.open_stops())) == (1, 1)
        assert len(ledger.requests_for("entry")) == 1
        assert writes(ledger).count("close") == 1 if trader is close else sent_together(ledger) == ["entry", "stop"]
        assert story[-1].client_order_id == ledger.entries()[0].client_id
        assert {result.trace_id for result in story} == {sent.trace_id}

    await together({name: ends_with_one_entry_and_one_stop(traders[name], sent[name]) for name in names})
    assert not {event.kind for event in await booked.journal()} & {"doubted", "presumed", "shrunk", "alert"}
    spans = rig.stack.collector.spans
    await rig.until(lambda: "result protected" in {span.name for span in spans(sent["entry"].trace_id)})


async def test_resetting_every_consumer_offset_places_nothing_new(private_rig):
    rig = await private_rig({"open": {}, "closed": {"groups": ["alone"]}, "lost": {}}, policy=UNGUARDED)
    traders = still_open, closed, lost = [Trader(rig, name) for name in rig.stack.settings.accounts]
    await still_open.open(amount="2", take_profit="110")
    await still_open.close(percent=50)
    await still_open.holds(1, stops=[(1, 95)], targets=[(1, 110)])
    await closed.open(account=None, group="alone")  # Only a group's signal is sure to go through `keyed`.
    await closed.close()
    await closed.flat()
    await lost.fault("entry", reply="drop")
    await lost.open()

    await rig.stack.stop(*PIPELINE)
    before = [writes(await trader.ledger()) for trader in traders]
    rewound = await asyncio.to_thread(rewind, rig.stack.settings.kafka)
    assert rewound >= {Topic.SIGNALS, Topic.KEYED, Topic.ORDERS}
    forwarded = len(await rig.records(Topic.ORDERS))
    await rig.stack.start(*PIPELINE)

    async def nothing_is_sent(trader, before):
        # It travels behind the whole replay.
        await trader.result(await trader.send(action="close", side="short"), "denied", reason="nothing_to_close")
        assert writes(await trader.after_sweeps()) == before

    await together({t.account: nothing_is_sent(t, sent) for t, sent in zip(traders, before, strict=True)})
    assert len(await rig.records(Topic.ORDERS)) >= 2 * forwarded


def rewind(kafka):
    """What `kafka-consumer-groups --reset-offsets --to-earliest` does. Returns the topics that had offsets."""
    admin, topics = AdminClient({"bootstrap.servers": kafka.bootstrap_servers}), set()
    for group in (listed.group_id for listed in admin.list_consumer_groups().result(60).valid):
        if group.startswith(kafka.topic_prefix):
            offsets = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result(60)
            if starts := [TopicPartition(each.topic, each.partition, 0) for each in offsets.topic_partitions]:
                request = ConsumerGroupTopicPartitions(group, starts)
                reset = admin.alter_consumer_group_offsets([request])[group].result(60).topic_partitions
                assert not any(each.error for each in reset)
                topics |= {each.topic.removeprefix(f"{kafka.topic_prefix}.") for each in reset}
    return topics
