"""Saved folds, which keep start-up from growing with history.

A checkpoint is only a cache: any writer's is the fold of the journal up to its offset, even a stale owner's.
"""

import base64
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from pydantic import TypeAdapter, ValidationError

from onceward_infra.errors import Refusal
from onceward_infra.log import Log, Outgoing, Topic
from onceward_schemas.checkpoint import Checkpoint, CheckpointChunk
from onceward_schemas.message import NewerFormat
from onceward_services.journal.fold import Fold, too_new
from onceward_services.journal.migration import from_format_1
from onceward_services.journal.saving import restore, save

CHUNK = 500_000
_CHECKPOINT = TypeAdapter(Checkpoint)


def dump(fold: Fold) -> list[Outgoing]:
    data = base64.b64encode(zlib.compress(_CHECKPOINT.dump_json(save(fold)), 1)).decode()
    pieces = [data[start : start + CHUNK] for start in range(0, len(data), CHUNK)]
    return [
        Outgoing(CheckpointChunk(offset=fold.offset, index=index, count=len(pieces), data=piece).encode())
        for index, piece in enumerate(pieces)
    ]


async def load(log: Log, partition: int) -> Fold:
    """The partition as it stands: its newest whole checkpoint, and the journal after that."""
    fold = await _newest(log, partition) or Fold()
    start, end = await log.bounds(Topic.EVENTS, partition)
    if not start <= fold.offset <= end:
        raise Refusal(
            f"Partition {partition} of the journal is needed from offset {fold.offset}, but has only {start} to {end}. "
            'Without it an order could be sent twice. See "Lost offsets" in docs/operations.md.'
        )
    await fold.catch_up(log, partition, end)
    return fold


async def _newest(log: Log, partition: int) -> Fold | None:
    """Reads backwards, past any that a crash cut short or that two writers interleaved."""
    start, end = await log.bounds(Topic.CHECKPOINTS, partition)
    while end > start:
        [last] = await _chunks(log, partition, end - 1, end)
        if last.index == last.count - 1 and end - last.count >= start:
            chunks = [*await _chunks(log, partition, end - last.count, end - 1), last]
            if [(c.v, c.offset, c.index) for c in chunks] == [(last.v, last.offset, n) for n in range(last.count)]:
                with _reading(partition, end - 1):
                    return restore(_decode(chunks))
        end -= 1
    return None


async def _chunks(log: Log, partition: int, start: int, end: int) -> list[CheckpointChunk]:
    chunks = []
    async for batch in log.read(Topic.CHECKPOINTS, partition, start, end):
        for record in batch:
            with _reading(partition, record.offset):
                chunks.append(CheckpointChunk.decode(record.value))
    return chunks


def _decode(chunks: list[CheckpointChunk]) -> Checkpoint:
    """`extra` reaches the journal's own parts, such as intents, which elsewhere ignore an unknown field."""
    text = zlib.decompress(base64.b64decode("".join(chunk.data for chunk in chunks)))
    if chunks[0].v == 1:
        return _CHECKPOINT.validate_python(from_format_1(orjson.loads(text)), extra="forbid")
    return _CHECKPOINT.validate_json(text, extra="forbid")


@contextmanager
def _reading(partition: int, offset: int) -> Iterator[None]:
    """Turns whatever is wrong with a checkpoint into a refusal that says where it is."""
    what = f"The checkpoint at offset {offset} of partition {partition}"
    try:
        yield
    except NewerFormat as newer:
        raise too_new(what, newer) from None
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        advice = 'See "A checkpoint that cannot be read" in docs/upgrading.md.'
        raise Refusal(f"{what} cannot be read ({_fault(error)}). {advice}") from None


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
