"""A `Log` that holds one partition of each topic in memory."""

import base64
import json
import zlib
from collections import defaultdict

from onceward_infra.log import Outgoing, Record
from onceward_schemas.checkpoint import CheckpointChunk
from onceward_schemas.topics import Topic


class StoredLog:
    def __init__(self, topics=()):
        self.topics = defaultdict(list, topics)

    async def append(self, topic, partition, records):
        _, end = await self.bounds(topic, partition)
        self.topics[topic] += [Record(end + index, record.value) for index, record in enumerate(records)]
        return list(range(end, end + len(records)))

    async def bounds(self, topic, partition):
        records = self.topics[topic]
        return (records[0].offset, records[-1].offset + 1) if records else (0, 0)

    async def read(self, topic, partition, start, end):
        yield [record for record in self.topics[topic] if start <= record.offset < end]

    async def rewrite_checkpoint(self, change):
        """Appends a copy of the newest checkpoint, after `change` has edited its JSON."""
        chunk = CheckpointChunk.decode(self.topics[Topic.CHECKPOINTS][-1].value)
        change(checkpoint := json_of(chunk))
        data = base64.b64encode(zlib.compress(json.dumps(checkpoint).encode())).decode()
        await self.append(Topic.CHECKPOINTS, 0, [Outgoing(chunk.model_copy(update={"data": data}).encode())])


def json_of(chunk):
    assert chunk.count == 1
    return json.loads(zlib.decompress(base64.b64decode(chunk.data)))
