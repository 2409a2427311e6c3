"""What is stored comes back whole, or is refused."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pytest
from jsonschema import Draft7Validator

from onceward_infra.log import Outgoing
from onceward_schemas.checkpoint import CheckpointChunk, OrderState, SavedBare
from onceward_schemas.event import Heartbeat, Interrupted, Refiltered, Synced
from onceward_schemas.result import Reason
from onceward_schemas.topics import Topic
from onceward_services.book.model.order import State
from onceward_services.journal import checkpoints, saving
from onceward_services.journal.fold import Fold
from onceward_services.journal.pairing import Pairing
from onceward_services.journal.writer import Journal
from tests.services.book.table import NOON, Table, market
from tests.services.journal.stored import StoredLog, json_of

SCHEMA = Path(__file__).parents[3] / "schemas/json/checkpoint.json"


@pytest.fixture
def fold():
    table = Table()
    table.open(take_profit="110", meta={"note": ["a", 1, None]})
    table.send(action="move_stop", stop_loss="97")
    table.send(action="close", percent=50)
    table.send(symbol="FINEUSDT", price="99")
    table.record(Refiltered(lot="s3", market=market("FINE/USDT:USDT", step="0.1")))
    table.send(symbol="NOSUCHUSDT")
    table.record(Interrupted(cause=Reason.OWNER_CHANGED, detail="Killed.", since=NOON))
    return Fold(epoch=0, owner="one", heard_at=NOON, books={"main": table.book}, unpublished={"main": {"s0": 0}})


@pytest.fixture
async def log(fold):
    log = StoredLog()
    await log.append(Topic.CHECKPOINTS, 0, checkpoints.dump(fold))
    return log


def test_every_attribute_of_the_books_is_saved_or_declared_as_rebuilt():
    pairings = [each for each in vars(saving).values() if isinstance(each, Pairing)]
    unpaired = [name for pairing in pairings for name in pairing.unpaired()]
    assert pairings
    assert not unpaired, f"Checkpoints would lose {unpaired}. journal/saving.py says what to do."


def test_every_state_of_an_order_can_be_saved():
    assert set(State) == set(get_args(OrderState))


def test_an_attribute_can_be_renamed_and_one_that_is_left_out_is_named():
    @dataclass
    class Exposure:
        began_at: int
        tried_at: int | None
        alerted: bool = False

    pairing = Pairing(Exposure, SavedBare, renamed={"since": "began_at"})
    assert pairing.save(Exposure(1, 2)) == SavedBare(since=1, tried_at=2)
    assert pairing.restore(SavedBare(since=1, tried_at=2)) == Exposure(1, 2)
    assert pairing.unpaired() == ["Exposure.alerted"]


async def test_a_checkpoint_gives_back_the_same_books_in_the_same_order(log, fold):
    loaded = await checkpoints.load(log, 0)
    assert loaded == fold
    book, original = loaded.books["main"], fold.books["main"]
    assert (list(book.signals), list(book.active)) == (list(original.signals), list(original.active))
    assert list(book.lot("s0").exits) == list(original.lot("s0").exits)
    assert book.lot("s0").entry.state is State.FILLED


async def test_a_checkpoint_fits_its_published_schema_and_holds_no_index(log):
    chunk = CheckpointChunk.decode(log.topics[Topic.CHECKPOINTS][0].value)
    Draft7Validator(json.loads(SCHEMA.read_text())).validate(json_of(chunk))
    assert chunk.v == 3
    assert lot(json_of(chunk))["terms"] is None
    assert "lot_of_order" not in json_of(chunk)["accounts"][0]


def account(checkpoint):
    return checkpoint["accounts"][0]


def lot(checkpoint):
    return account(checkpoint)["signals"][0]["lot"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda saved: saved.pop("accounts"), "accounts: Field required"),
        (lambda saved: account(saved).pop("restriction"), "restriction: Field required"),
        (lambda saved: account(saved).update(tickets=[]), "accounts.0.tickets"),
        (lambda saved: lot(saved).pop("exits"), "lot.exits: Field required"),
        (lambda saved: lot(saved)["entry"]["intent"].pop("terms"), "the lot s0 has no terms"),
        (lambda saved: lot(saved)["entry"].update(state="lost"), "lot.entry.state"),
        (lambda saved: lot(saved)["entry"]["intent"].update(limit="99"), "lot.entry.intent.limit"),
    ],
)
async def test_a_checkpoint_with_a_missing_or_unknown_field_gives_way_to_the_one_before(log, fold, change, named):
    await log.rewrite_checkpoint(change)
    loaded = await checkpoints.load(log, 0)
    assert re.search(f"checkpoint at offset 1 of partition 0 cannot be read .*{named}", loaded.faults[0].detail)
    assert loaded.books == fold.books


@pytest.mark.parametrize("value", [b"", b"[]", CheckpointChunk(offset=0, index=0, count=1, data="AAAA").encode()])
async def test_a_damaged_checkpoint_gives_way_to_the_one_before(log, fold, value):
    await log.append(Topic.CHECKPOINTS, 0, [Outgoing(value)])
    loaded = await checkpoints.load(log, 0)
    assert "checkpoint at offset 1 of partition 0 cannot be read" in loaded.faults[0].detail
    assert loaded.books == fold.books


async def test_chunks_of_two_formats_are_not_joined(log, fold):
    mixed = [CheckpointChunk(v=v, offset=0, index=index, count=2, data="AAAA") for index, v in enumerate([1, 2])]
    await log.append(Topic.CHECKPOINTS, 0, [Outgoing(chunk.encode()) for chunk in mixed])
    assert await checkpoints.load(log, 0) == fold


@pytest.mark.parametrize("topic", [Topic.EVENTS, Topic.CHECKPOINTS])
async def test_a_newer_format_is_named_as_such(log, topic):
    await log.append(topic, 0, [Outgoing(b'{"v":4,"epoch":0,"at":0,"offset":0,"index":0,"count":1,"data":""}')])
    [fault] = (await checkpoints.load(log, 0)).faults
    assert "it has format 4, and this release reads none newer than 3" in fault.detail
    assert fault.holds == (topic is Topic.EVENTS)


async def test_the_journal_is_written_in_format_3_but_for_owner_marks():
    log = StoredLog()
    journal = await Journal.claim(log, 0, "one", NOON)
    journal.record("main", Synced(hedged=False), NOON)
    await journal.flush()
    await journal.beat(Heartbeat(published=0), NOON)
    mark, *others = (json.loads(record.value) for record in log.topics[Topic.EVENTS])
    assert mark == {"v": 1, "at": NOON, "mark": {"kind": "owner", "instance": "one"}, "events": []}
    assert [record["v"] for record in others] == [3, 3]
