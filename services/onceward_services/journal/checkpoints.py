"""Saved folds, which keep start-up from growing with history.

A checkpoint is only a cache: any writer's is the fold of the journal up to its offset, even a stale owner's.
"""

import base64
import zlib

import orjson
from pydantic import TypeAdapter, ValidationError

from onceward_infra.errors import lost_journal
from onceward_infra.log import Log, Outgoing, Record
from onceward_schemas.checkpoint import Checkpoint, CheckpointChunk
from onceward_schemas.event import TopicFault
from onceward_schemas.topics import Topic
from onceward_services.journal.fold import Fold
from onceward_services.journal.migration import STEPS
from onceward_services.journal.saving import restore, save

LARGEST_BLOCK = 1_024
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, zlib.error)
CHUNK = 500_000
_CHECKPOINT = TypeAdapter(Checkpoint)


def pack(fold: Fold) -> bytes:
    return zlib.compress(_CHECKPOINT.dump_json(save(fold)), 1)


def unpack(packed: bytes) -> Fold:
    """What this release has packed."""
    return restore(_CHECKPOINT.validate_json(zlib.decompress(packed)))


def dump(fold: Fold) -> list[Outgoing]:
    data = base64.b64encode(pack(fold)).decode()
    pieces = [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]
    return [
        Outgoing(CheckpointChunk(offset=fold.offset, index=index, count=len(pieces), data=piece).encode())
        for index, piece in enumerate(pieces)
    ]


async def load(log: Log, partition: int) -> Fold:
    """The partition as it stands: its newest checkpoint that can be read, and the journal after that."""
    skipped: list[TopicFault] = []
    fold = await _newest(log, partition, skipped) or Fold()
    fold.partition, fold.faults = partition, skipped
    start, end = await log.bounds(Topic.EVENTS, partition)
    if not start <= fold.offset <= end:
        needed = (
            f"Partition {partition} of the journal is needed from offset {fold.offset}, but has only {start} to {end}."
        )
        raise lost_journal(" ".join([*(fault.detail for fault in skipped), needed]))
    await fold.catch_up(log, partition, end)
    return fold


async def _newest(log: Log, partition: int, skipped: list[TopicFault]) -> Fold | None:
    """Reads backwards, past any that a crash cut short, that two writers interleaved, or that cannot be read."""
    start, end = await log.bounds(Topic.CHECKPOINTS, partition)
    block = 1  # The newest record nearly always serves. Stray ones can come in thousands.
    while end > start:
        for last in reversed(await _records(log, partition, max(start, end - block), end)):
            try:
                if chunks := await _ending_with(log, partition, start, last):
                    return restore(_decode(chunks))
            except DAMAGE as error:
                if not skipped:
                    skipped.append(_fault(partition, last, error))
        end, block = end - block, min(2 * block, LARGEST_BLOCK)
    return None


async def _ending_with(log: Log, partition: int, start: int, record: Record) -> list[CheckpointChunk]:
    last = CheckpointChunk.decode(record.value)
    if last.index != last.count - 1 or not start <= record.offset - last.index <= record.offset:
        return []
    earlier = await _records(log, partition, record.offset - last.index, record.offset)
    chunks = [*(CheckpointChunk.decode(each.value) for each in earlier), last]
    is_whole = [(c.v, c.offset, c.index) for c in chunks] == [(last.v, last.offset, n) for n in range(last.count)]
    return chunks if is_whole else []


async def _records(log: Log, partition: int, start: int, end: int) -> list[Record]:
    return [record async for batch in log.read(Topic.CHECKPOINTS, partition, start, end) for record in batch]


def _decode(chunks: list[CheckpointChunk]) -> Checkpoint:
    """`extra` reaches the journal's own parts, such as intents, which elsewhere ignore an unknown field."""
    text = zlib.decompress(base64.b64decode("".join(chunk.data for chunk in chunks)))
    if not (steps := [step for start, step in STEPS.items() if start >= chunks[0].v]):
        return _CHECKPOINT.validate_json(text, extra="forbid")
    fields = orjson.loads(text)
    for step in steps:
        fields = step(fields)
    return _CHECKPOINT.validate_python(fields, extra="forbid")


def _fault(partition: int, record: Record, error: Exception) -> TopicFault:
    where = f"The checkpoint at offset {record.offset} of partition {partition}"
    detail = f"{where} cannot be read ({_cause(error)}), and is skipped."
    return TopicFault(topic=Topic.CHECKPOINTS, partition=partition, offset=record.offset, detail=detail)


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
