"""`control`, which every service reads from its start: the bans in force, and what people have asked for."""

from collections.abc import Callable
from typing import NamedTuple

from onceward_infra.log import Log, Outgoing, Record
from onceward_infra.tasks import insist
from onceward_schemas.control import Ban, Command, ConfigNotice, Control
from onceward_schemas.event import TopicFault
from onceward_schemas.message import Millis
from onceward_schemas.topics import Topic
from onceward_services.journal.bans import Bans
from onceward_services.journal.unreadable import set_aside


class Instruction(NamedTuple):
    """A command, or a record that cannot be read and so might have been one."""

    offset: int
    appended_at: Millis
    item: Command | TopicFault


class ControlFeed:
    def __init__(self, log: Log) -> None:
        self.bans = Bans()
        self.instructions: list[Instruction] = []
        """Replaced by a new list when the topic is read again from its start."""
        self.refused_configs: dict[str, ConfigNotice] = {}
        """By service."""
        self.born: Millis | None = None
        """The timestamp of the record at offset 0, which tells this topic from an earlier one of its name."""
        self._log = log
        self._next = 0

    @property
    def commands(self) -> list[tuple[int, Command]]:
        return [(offset, item) for offset, _, item in self.instructions if isinstance(item, Command)]

    async def catch_up(self) -> None:
        start, end = await self._log.bounds(Topic.CONTROL, 0)
        if self._next > end or (self._next and start == 0 and await birth_of(self._log) != self.born):
            self.rewind()
        self._next = max(start, self._next)
        async for records in self._log.read(Topic.CONTROL, 0, self._next, end):
            self._take(records)

    async def follow(self, changed: Callable[[], None]) -> None:
        async for records in self._log.follow(Topic.CONTROL, 0, self._next):
            self._take(records)
            changed()

    def rewind(self) -> None:
        """For a topic that has been made again. The bans stay, since the venues have not forgotten them."""
        self.instructions, self.refused_configs, self.born, self._next = [], {}, None, 0

    async def publish(self, item: Ban | Command | ConfigNotice) -> None:
        record = Outgoing(Control.of(item).encode())
        await insist(lambda: self._log.append(Topic.CONTROL, 0, [record]))

    def _take(self, records: list[Record]) -> None:
        for record in records:
            if record.offset == 0:
                self.rewind()
                self.born = record.timestamp
            self._next = record.offset + 1
            match _item_of(record):
                case Ban() as ban:
                    self.bans.add(ban)
                case (Command() | TopicFault()) as item:
                    self.instructions.append(Instruction(record.offset, record.timestamp, item))
                case ConfigNotice(refusal=None, service=service):
                    self.refused_configs.pop(service, None)
                case ConfigNotice() as notice:
                    self.refused_configs[notice.service] = notice


def _item_of(record: Record) -> object:
    try:
        return Control.decode(record.value).item
    except ValueError as error:
        return set_aside(Topic.CONTROL, 0, record, error)


async def birth_of(log: Log) -> Millis | None:
    """None if `control` is empty, or has lost its first record."""
    start, end = await log.bounds(Topic.CONTROL, 0)
    async for records in log.read(Topic.CONTROL, 0, start, min(1, end)):
        return records[0].timestamp
    return None
