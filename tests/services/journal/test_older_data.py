"""Topics that older revisions wrote open whole, and today's services carry on from them. See `tests/fixtures`."""

import asyncio
import json
import re
import shutil
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from onceward_infra.errors import Refusal
from onceward_infra.log import Record
from onceward_infra.settings import Kafka, Settings
from onceward_schemas.event import JournalRecord
from onceward_schemas.policy import Policy
from onceward_schemas.result import Result
from onceward_schemas.topics import Topic
from onceward_services.book.results import result_of
from onceward_services.journal import checkpoints
from onceward_services.journal.fold import Fold
from onceward_services.paper.store import Store
from tests.bench.upgrade import EXPECTED, FILLER, OWNERS_OWN, POLICY, VENUES, symbol_of
from tests.services.journal.stored import StoredLog
from tests.simulation import venues
from tests.simulation.kafka import SESSION_S, Cluster, values
from tests.simulation.stage import send, stage, start
from tests.simulation.streams import Streams
from tests.simulation.world import Simulation

FOLDER = Path(__file__).parents[2] / "fixtures/59b8302"
PARTITIONS = (0, 1)
ACCOUNTS = [name for name in VENUES if name != "queued"]
CLOSE = {"action": "close", "amount": None, "stop_loss": None}

# By account: the entry's state, what is open, and each exit that stands as (leg, quantity, price).
STOP, TARGET = ("stop", 1, 95), ("target", 1, 110)
LOTS = {
    "lots": ("filled", 1.5, [("stop", 1.5, 96), ("target", 0.75, 110), ("target", 0.75, 120)]),
    "beside": ("filled", 1, [STOP, TARGET]),
    "spot": ("filled", 0.999, [("stop", 0.99, 95), ("target", 0.99, 110)]),
    "bybit": ("filled", 1, [STOP, TARGET]),
    "okx": ("filled", 0.1, [("stop", 0.1, 95), ("target", 0.1, 110)]),  # In contracts.
    "oanda": ("filled", 1000, [("stop", 1000, 1.09), ("target", 1000, 1.12)]),
    "resting": ("open", 0, []),
    "unknown": ("unknown", 0, []),
    "lost": ("unknown", 0, []),
    "halted": ("filled", 1, [STOP]),
    "late": ("filled", 1, [STOP]),
    "in-flight": ("sent", 0, []),
}


def recorded(topic, partition, folder=FOLDER):
    lines = (line.split(b" ", 1) for line in (folder / f"{topic}-{partition}.txt").read_bytes().splitlines())
    return [Record(int(offset), value) for offset, value in lines]


def whole_journal(partition):
    return recorded("deleted-events", partition) + recorded(Topic.EVENTS, partition)


def as_left(partition):
    return StoredLog({topic: recorded(topic, partition) for topic in (Topic.EVENTS, Topic.CHECKPOINTS)})


async def from_the_checkpoint(partition):
    return await checkpoints.load(as_left(partition), partition)


async def from_the_journal(partition):
    return await checkpoints.load(StoredLog({Topic.EVENTS: whole_journal(partition)}), partition)


async def saved_again(partition):
    log = as_left(partition)
    await log.append(Topic.CHECKPOINTS, partition, checkpoints.dump(await checkpoints.load(log, partition)))
    return await checkpoints.load(log, partition)


@pytest.fixture(params=[from_the_checkpoint, from_the_journal, saved_again])
async def books(request):
    return {name: book for partition in PARTITIONS for name, book in (await request.param(partition)).books.items()}


def published():
    return [Result.decode(record.value) for partition in PARTITIONS for record in recorded(Topic.RESULTS, partition)]


def without_money(result):
    """As it would have been published before format 3."""
    return result and result.model_copy(update={"exit_price": None, "settle": None})


def test_a_lot_shows_what_is_known_of_its_profit_and_null_for_the_rest(books):
    result = result_of(books["lots"], books["lots"].signals["lots"])
    assert (result.exit_price, result.settle, result.fees, result.pnl) == (100, "USDT", None, None)


@pytest.mark.parametrize("partition", PARTITIONS)
async def test_format_2_opens_as_its_journal_folds_and_gives_the_results_that_it_published(partition):
    def stored(topic):
        return recorded(topic, partition, FOLDER.with_name("3002aa3"))

    assert {json.loads(record.value)["v"] for record in stored(Topic.CHECKPOINTS)} == {2}
    log = StoredLog({topic: stored(topic) for topic in (Topic.EVENTS, Topic.CHECKPOINTS)})
    migrated, folded, derived = await checkpoints.load(log, partition), Fold(), []
    for raw in stored("deleted-events") + stored(Topic.EVENTS):
        if account := folded.take(raw).account:
            book = folded.books[account]
            derived += [without_money(result_of(book, each)) for each in book.signals.values()]
    assert (migrated, migrated.faults) == (folded, [])
    assert any(book.unbooked for book in migrated.books.values())
    assert all(Result.decode(record.value) in derived for record in stored(Topic.RESULTS))


def test_every_lot_and_order_is_there(books):
    def described(lot):
        standing = (order.intent for order in lot.exits.values() if order.standing)
        return lot.entry.state, float(lot.open), sorted((i.leg, float(i.quantity), float(i.price)) for i in standing)

    assert {lot.id: described(lot) for book in books.values() for lot in book.lots()} == LOTS
    for name in LOTS:
        lot = books[name].lot(name)
        assert all(books[name].find(order.id) == (lot, order) for order in lot.orders())
    assert books["resting"].lot("resting").entry.intent.price == 98
    assert books["beside"].foreign("SOLUSDT").long == OWNERS_OWN


def test_the_halt_is_there(books):
    [(name, restriction)] = [(name, book.restriction) for name, book in books.items() if book.restriction]
    assert (name, restriction.reason, books[name].commanded) == ("halted", "halted", 2)
    assert restriction.detail.endswith("For the upgrade")


@pytest.mark.parametrize("partition", PARTITIONS)
def test_the_journal_gives_each_result_that_was_published_with_the_same_version(partition):
    fold, derived = Fold(), []
    for raw in whole_journal(partition):
        if account := fold.take(raw).account:
            book = fold.books[account]
            derived += [without_money(result_of(book, each)) for each in book.signals.values()]
    results = [Result.decode(record.value) for record in recorded(Topic.RESULTS, partition)]
    assert results
    assert [result for result in results if result not in derived] == []


def test_each_signal_stands_as_its_last_result_said(books):
    latest = {result.signal_id: result for result in published()}
    assert set(latest) == {*LOTS, "move", "cut"} - {"in-flight"}
    for signal_id, result in latest.items():
        book = books[result.account]
        now = without_money(result_of(book, book.signals[signal_id]))
        assert now.version >= result.version  # One that changed nothing was not published.
        assert now.model_copy(update={"version": result.version, "at": result.at}) == result


@pytest.mark.parametrize("partition", PARTITIONS)
async def test_the_migrated_checkpoint_is_what_the_journal_folds_to(partition):
    assert as_left(partition).topics[Topic.EVENTS][0].offset > 300
    migrated, folded = await from_the_checkpoint(partition), await from_the_journal(partition)
    for book in (*migrated.books.values(), *folded.books.values()):
        book.time, book.own_halt = 0, None  # Format 1 kept neither. The changelog has the step for the second.
    assert migrated == folded


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda book: book.update(signals=book.pop("tickets")), "'tickets' is missing"),
        (lambda book: book.pop("restriction"), "restriction: Field required"),
        (lambda book: book.update(lots={}), r"accounts\.\d+\.lots"),
    ],
)
async def test_a_checkpoint_with_other_fields_is_never_believed(change, named):
    log = as_left(0)
    await log.rewrite_checkpoint(lambda fold: change(fold["books"]["lots"]))
    loaded = await checkpoints.load(log, 0)
    assert re.search(named, loaded.faults[0].detail)
    assert loaded.books == (await from_the_checkpoint(0)).books

    del log.topics[Topic.CHECKPOINTS][:-1]
    with pytest.raises(Refusal, match=named):
        await checkpoints.load(log, 0)


@pytest.fixture
def sim(tmp_path, monkeypatch):
    """A minute after the kill. No offset of `orders` is committed, so placement reads every signal again."""
    killed_at = max(JournalRecord.decode(recorded(Topic.EVENTS, partition)[-1].value).at for partition in PARTITIONS)
    monkeypatch.setattr("tests.simulation.scheduler.EPOCH_MS", killed_at + 60_000)
    sim = Simulation(0, "binanceusdm")
    accounts = {
        name: venues.VENUES[VENUES[name]].account(name, "http://127.0.0.1:1", policy=Policy(**POLICY))
        for name in ACCOUNTS
    }
    sim.settings = Settings(kafka=Kafka(partitions=len(PARTITIONS), session_timeout_s=SESSION_S), accounts=accounts)
    sim.cluster = Cluster(sim.world, sim.random, len(PARTITIONS), sim.excuse)
    sim.streams = Streams(sim.cluster, sim.settings, sim.random)
    sim.cluster.topics[Topic.CONTROL, 0] = recorded(Topic.CONTROL, 0)
    for partition in PARTITIONS:
        for topic in (Topic.EVENTS, Topic.CHECKPOINTS, Topic.ORDERS, Topic.RESULTS):
            records = recorded(topic, partition)
            first = sim.cluster.kept_from[topic, partition] = records[0].offset
            sim.cluster.topics[topic, partition] = [Record(offset, FILLER) for offset in range(first)] + records
    shutil.copy(FOLDER / "paper-venue.jsonl", tmp_path)
    with closing(Store(tmp_path, sim.venue.engine)):
        yield sim


def test_the_services_carry_on(sim):
    def held(name):
        ledger = sim.venue.account_ledger(name)
        return ledger.position(symbol_of(name)), [(stop.quantity, stop.trigger_price) for stop in ledger.open_stops()]

    def outcomes():
        results = (Result.decode(record.value) for record in values(sim.cluster, Topic.RESULTS))
        return {result.signal_id: (result.status, result.reason) for result in results}

    async def play():
        await start(sim)
        await asyncio.sleep(30)
        assert outcomes()["resting"] == ("resting", None)
        sim.move_price("SOLUSDT", -2.5)
        send(sim, "during-halt", account="halted")
        await asyncio.sleep(10)
        assert {name: held(name) for name in ACCOUNTS} == {name: EXPECTED[name] for name in ACCOUNTS}
        expected = dict.fromkeys(ACCOUNTS, ("protected", None)) | {"lost": ("not_placed", "timeout")}
        assert {name: outcomes()[name] for name in ACCOUNTS} == expected
        assert outcomes()["during-halt"] == ("denied", "halted")
        for name in ACCOUNTS:
            send(sim, f"close-{name}", account=name, symbol=symbol_of(name), **CLOSE)
        await asyncio.sleep(120)

    stage(sim, play)
    left = {name: position for name in ACCOUNTS if (position := held(name)[0])}
    assert left == {"beside": OWNERS_OWN, "spot": Decimal("0.009")}
    for name in ACCOUNTS:
        ledger = sim.venue.account_ledger(name)
        assert (len(ledger.entries()), ledger.open_orders()) == (0 if name == "lost" else 1, [])
    results = (Result.decode(record.value) for record in values(sim.cluster, Topic.RESULTS))
    booked = {result.account for result in results if result.signal_id in ACCOUNTS and result.pnl is not None}
    assert booked == set(ACCOUNTS) - {"lost"}
