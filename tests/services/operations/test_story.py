import secrets
from contextlib import closing

import pytest

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import Outgoing
from onceward_infra.settings import Kafka
from onceward_schemas import event as e
from onceward_schemas.topics import Topic
from onceward_services.book.results import result_of
from onceward_services.journal.scan import readable
from onceward_services.operations.history import index
from onceward_services.operations.history.current import current_index, places_of
from onceward_services.operations.history.stories import reached_by, read_stories
from onceward_services.operations.views.reading import read_outages
from onceward_services.operations.views.story import Teller


def story(script, signal_id):
    teller, book = Teller(signal_id), script.fold.book("a")
    for raw in script.records:
        teller.take(readable(raw))
    result = result_of(book, book.signals[signal_id])
    return teller.stories([result, result], [])[0]


def test_a_story_has_its_own_orders_and_what_befell_the_account_meanwhile(script):
    script.unknown("a", "mine")
    script.filled("a", "another")
    script.write("b", e.Restricted(reason="halted", detail="Halted."))
    script.write("a", e.Interrupted(cause="owner_changed", detail="", since=script.now))
    script.write("a", e.Missing(client_id="stop-mine", asked_at=script.now), e.Absent(client_id="entry-mine"))
    script.now += 1
    script.write("a", e.Synced(hedged=False))
    steps = story(script, "mine").steps
    assert [step.kind for step in steps] == [
        "received",
        "intent",
        "unknown",
        "interrupted",
        "missing",
        "absent",
        "result",
    ]
    assert "did not find the stop" in steps[4].text


@pytest.mark.parametrize("copied_bytes", [index.MAX_COPIED_BYTES, 0], ids=["from the index", "from Kafka"])
async def test_what_a_former_owner_wrote_is_not_shown(script, broker, tmp_path, monkeypatch, copied_bytes):
    monkeypatch.setattr(index, "MAX_COPIED_BYTES", copied_bytes)
    script.unknown("a", "mine")
    former = script.fold.epoch
    script.append(mark=e.Owner(instance="host:2"), epoch=None)
    report = e.OutageReport(cause="banned", detail="", since=1, until=2)
    script.append(epoch=former, account="a", events=[e.Absent(client_id="entry-mine"), report])
    kafka = Kafka(bootstrap_servers=broker.address, topic_prefix=secrets.token_hex(4), partitions=1)
    settings = script.settings.model_copy(update={"kafka": kafka, "data_dir": tmp_path})
    await ensure_topics(settings)
    async with KafkaLog(settings) as log:
        await log.append(Topic.EVENTS, 0, [Outgoing(raw.value) for raw in script.records])
        with closing(await current_index(log, settings, places_of([0], with_answers=True), print)) as database:
            [told] = await read_stories(log, settings, database, "mine", reached_by(database, "mine"))
        assert [step.kind for step in told.steps] == ["received", "intent", "unknown"]
        assert "banned" not in [outage.cause for outage in await read_outages(log, settings)]
