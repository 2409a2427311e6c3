import secrets
from contextlib import closing

import pytest

from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.log import Outgoing
from onceward_infra.settings import Kafka
from onceward_schemas import event as e
from onceward_schemas.result import Result
from onceward_schemas.signal import Level, Target
from onceward_schemas.topics import Topic
from onceward_schemas.venue import OrderReport
from onceward_services.book.results import result_of
from onceward_services.journal.scan import readable
from onceward_services.operations.history import index
from onceward_services.operations.history.current import current_index, places_of
from onceward_services.operations.history.stories import reached_by, read_stories
from onceward_services.operations.views.account import moment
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


def test_a_request_that_times_out_after_its_order_was_found_leaves_nothing_unknown(script):
    script.filled("a", "mine")
    script.now += 9_000
    script.write("a", e.Unknown(client_id="entry-mine", reason="timeout", detail="No reply."))
    assert [step.kind for step in story(script, "mine").steps] == ["received", "intent", "unknown", "found", "result"]


def test_a_market_order_that_was_accepted_and_shows_no_fill_is_still_told_as_unknown(script):
    script.unknown("a", "mine")
    accepted = e.Ack(report=OrderReport(client_id="entry-mine", venue_id="1", state="open"))
    script.write("a", accepted, e.Unknown(client_id="entry-mine", reason="timeout", detail="No fill."))
    assert [step.kind for step in story(script, "mine").steps][-3:] == ["ack", "unknown", "result"]


def test_a_distance_in_pips_is_told_in_pips(script):
    stop, target = (Level(value=value, relative=True, in_pips=True) for value in (25, 1))
    script.write("a", script.received("a", "mine", amount=1, stop_loss=stop, take_profit=[Target(level=target)]))
    script.write("a", e.Refused(signal_id="mine", status="denied", reason="halted", detail=""))
    assert "stop 25 pips away, target 1 pip away" in story(script, "mine").steps[0].text


@pytest.mark.parametrize(("has_result", "size"), [(True, "0.02 BTC"), (False, "2 contracts")])
def test_a_close_from_before_format_3_takes_its_unit_from_its_result(script, has_result, size):
    teller = Teller("close")
    events = [script.received("a", "close", action="close"), e.Cut(lot="old", signal_id="close", quantity=2)]
    teller.take(e.JournalRecord(v=2, at=script.now, account="a", events=events))
    fill = {"symbol": "BTC/USDT:USDT", "filled": "0.02", "contracts": 2}
    result = Result(signal_id="close", account="a", version=1, status="closed", at=moment(script.now), **fill)
    [told] = teller.stories([result] if has_result else [], [])
    assert f"closes {size} of the lot" in told.steps[1].text
