"""The read model's SQLite file, fed with records as the topics hold them."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from onceward_infra.log import Record
from onceward_infra.settings import Settings
from onceward_schemas.event import JournalRecord, OutageReport, Owner, Received
from onceward_schemas.result import Result
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Signal
from onceward_schemas.topics import Topic
from onceward_services.gateway.model import queries
from onceward_services.gateway.model.queries import SignalQuery
from onceward_services.gateway.model.timeline import timeline
from onceward_services.operations.history import file, index
from onceward_services.operations.history.file import connect
from onceward_services.operations.history.index import History
from onceward_services.operations.views.account import moment

AT = 1_798_709_400_000
OWNER = JournalRecord(at=AT, mark=Owner(instance="one"))


@pytest.fixture
def database(tmp_path):
    with closing(connect(tmp_path / "history", "born")) as opened:
        yield opened


def received(signal_id, account="main", epoch=0, at=AT):
    signal = Signal(id=signal_id, created_at=at, account=account, symbol="BTC/USDT", side="long", amount=1)
    place = {"appended_at": at, "partition": 0, "offset": 0}
    routed = Routed(account=account, signal=signal, symbol_key="BTCUSDT", digest="", **place)
    events = (Received(routed=routed, window_ms=0, expires_at=at),)
    return JournalRecord(epoch=epoch, at=at, account=account, events=events)


def result(signal_id, status, version, **fields):
    return Result(signal_id=signal_id, account="main", status=status, version=version, at=moment(AT), **fields)


def feed(database, topic, *messages):
    writer = History(database)
    start = writer.positions.get((topic, 0), 0)
    writer.take(topic, 0, [Record(offset, each.encode()) for offset, each in enumerate(messages, start)])
    writer.save_folds()


def found(database, *text, **filters):
    rows, page = [], queries.Page([], None)
    while not rows or page.older:
        page = queries.signals(database, SignalQuery(*text, **filters), page.older)
        rows.append(page.rows)
    return [row["signal_id"] for each in rows for row in each]


def test_the_highest_version_wins_in_whatever_order_it_is_read(database):
    feed(database, Topic.RESULTS, result("a", "protected", 9), result("a", "filled", 7), result("a", "invalid", 0))
    feed(database, Topic.EVENTS, OWNER, received("a"), received("b"))
    rows = queries.signals(database, SignalQuery()).rows
    assert {row["signal_id"]: (row["status"], row["side"]) for row in rows} == {
        "a": ("protected", "long"),
        "b": ("pending", "long"),
    }
    assert [bar["lane"] for bar in timeline(database, "b", None)["bars"]] == ["sender", "dedup"]


def test_it_resumes_and_still_ignores_a_deposed_owner(database):
    feed(database, Topic.EVENTS, OWNER, received("first"), OWNER)
    feed(database, Topic.EVENTS, received("stale", epoch=0), received("second", epoch=2))
    assert found(database) == ["second", "first"]
    assert History(database).positions == {(Topic.EVENTS, 0): 5}


@pytest.mark.parametrize("change", ["none", "cluster", "version", "damage"])
def test_only_its_own_file_is_kept(tmp_path, monkeypatch, change):
    with closing(connect(tmp_path / "history", "born")) as database:
        feed(database, Topic.EVENTS, OWNER, received("a"))
    if change == "version":
        monkeypatch.setattr(file, "VERSION", file.VERSION + 1)
    if change == "damage":
        (tmp_path / "history").write_text("not a database" * 100)
    with closing(connect(tmp_path / "history", "born again" if change == "cluster" else "born")) as database:
        assert (found(database), bool(History(database).positions)) == (
            (["a"], True) if change == "none" else ([], False)
        )


@pytest.mark.parametrize("few", [3, 5_000])
def test_pages_miss_and_repeat_nothing(database, monkeypatch, few):
    monkeypatch.setattr(queries, "FEW_MATCHES", few)
    ids = [f"s-{number}" for number in range(130)]
    feed(database, Topic.EVENTS, OWNER, *(received(name, f"a{n % 2}", at=AT + n // 60) for n, name in enumerate(ids)))
    assert found(database) == found(database, "s-") == found(database, symbol="btcusdt.p") == ids[::-1]
    assert found(database, "s-1", account="a1") == ["s-1", *(name for name in ids[:1:-2] if name.startswith("s-1"))]


def test_a_search_is_text(database):
    feed(
        database,
        Topic.RESULTS,
        result("100%", "closed", 1, trace_id="abc"),
        result("it's", "denied", 2, client_order_id="ow1"),
    )
    assert found(database, "100%") == found(database, "ABC") == found(database, status="closed") == ["100%"]
    assert found(database, "it'") == found(database, "ow1") == ["it's"]
    assert found(database, "%") == found(database, "_") == found(database, "' OR 1 --") == []


def test_every_outage_is_on_one_page_with_all_its_accounts(database):
    def report(account, since):
        event = OutageReport(cause="owner_changed", detail="", since=since, until=since + 5_000)
        return JournalRecord(epoch=0, at=since, account=account, events=(event,))

    reports = [report(f"a{late}", AT + number * 60_000 + late) for number in range(45) for late in range(3)]
    feed(database, Topic.EVENTS, OWNER, *reports)
    pages = [queries.outages(database, Settings(), AT)]
    while pages[-1].older:
        pages.append(queries.outages(database, Settings(), AT, pages[-1].older))
    assert [[len(outage.accounts) for outage in page.rows] for page in pages] == [[3] * 20, [3] * 20, [3] * 5]


def test_copies_stay_within_their_bound_and_every_signal_stays_findable(database, monkeypatch):
    monkeypatch.setattr(index, "MAX_COPIED_BYTES", 1_000_000)
    kept = History(database)
    for number in range(500):
        answer = Result(signal_id=f"s{number}", account="main", version=1, status="denied", at=moment(AT + number))
        kept.take(Topic.RESULTS, 0, [Record(number, answer.model_copy(update={"meta": {"x": "x" * 10_000}}).encode())])
    [(size,)] = database.execute("SELECT sum(length(value)) FROM results")
    ids = [signal_id for (signal_id,) in database.execute("SELECT signal_id FROM results ORDER BY id")]
    assert (size <= 1_000_000, ids[-1], 50 < len(ids) < 100) == (True, "s499", True)
    assert len(found(database)) == 500


def test_batches_that_are_taken_together_count_together_or_not_at_all(database):
    def records(*messages):
        return [Record(offset, each.encode()) for offset, each in enumerate(messages)]

    answers = ((Topic.RESULTS, 1), records(result("a", "protected", 1)))
    journal = ((Topic.EVENTS, 0), records(OWNER, received("a")))
    with pytest.raises(AttributeError):
        History(database).take_together([answers, journal, ((Topic.SIGNALS, 0), [SimpleNamespace(offset=0)])])
    assert not index.positions_in(database)
    assert not database.execute("SELECT * FROM signals").fetchall()

    History(database).take_together([answers, journal])
    assert index.positions_in(database) == {(Topic.RESULTS, 1): 1, (Topic.EVENTS, 0): 2}
    assert database.execute("SELECT signal_id, status, received FROM signals").fetchall() == [("a", "protected", 1)]
    copied = len(answers[1][0].value) + len(journal[1][1].value)
    assert database.execute("SELECT copied_bytes FROM origin").fetchall() == [(copied,)]
