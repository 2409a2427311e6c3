"""One signal's story, from the index."""

from sqlite3 import Connection
from typing import NamedTuple

from onceward_infra.log import Log
from onceward_infra.settings import Settings
from onceward_schemas.event import Intent, JournalRecord, Received
from onceward_schemas.message import Millis, to_json
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.routing import Routed
from onceward_services.journal.scan import JournalScan
from onceward_services.operations.views.story import ONGOING, Story, Teller

AFTERMATH_MS = 600_000
"""For so long after a signal's last result, its orders may still be cancelled or looked for."""
NO_LIMIT = 2**62

_LAST_FUNDED_AT = """
SELECT at FROM journal WHERE account = :account AND position = (
    SELECT max(position) FROM funding INDEXED BY funding_by_signal WHERE account = :account AND signal_id = :id
)
"""
_RECORDS = "SELECT at, value FROM journal WHERE account = ? AND position >= ? ORDER BY position"


class Reached(NamedTuple):
    """A signal on one account."""

    account: str
    status: str
    reason: str | None
    received: int | None
    """Its place in the journal."""
    changed_at: Millis | None


def reached_by(database: Connection, signal_id: str) -> list[Reached]:
    query = f"SELECT {', '.join(Reached._fields)} FROM signals WHERE signal_id = ? ORDER BY account = '', account"
    return [Reached(*row) for row in database.execute(query, [signal_id])]


def results_of(database: Connection, signal_id: str, account: str, most: int = NO_LIMIT) -> list[Result]:
    query = "SELECT value FROM results WHERE signal_id = ? AND account = ? ORDER BY id DESC LIMIT ?"
    return [Result.decode(value) for (value,) in database.execute(query, (signal_id, account, most))]


def letters_of(database: Connection, signal_id: str, most: int = NO_LIMIT) -> list[DeadLetter]:
    query = "SELECT value FROM dead_letters WHERE signal_id = ? LIMIT ?"
    return [DeadLetter.decode(value) for (value,) in database.execute(query, (signal_id, most))]


class StoryReader:
    """Gives a teller the records of one account, from the signal's arrival to its end."""

    def __init__(self, database: Connection, teller: Teller, reached: Reached) -> None:
        self.routed: Routed | None = None
        self._database, self._teller, self._reached = database, teller, reached
        self._clues = {to_json(teller.signal_id)}
        is_over = reached.changed_at is not None and reached.status not in ONGOING
        self._until = (reached.changed_at or 0) + AFTERMATH_MS if is_over else NO_LIMIT
        # Its last funding can be booked long afterwards.
        for (at,) in database.execute(_LAST_FUNDED_AT, {"account": reached.account, "id": teller.signal_id}):
            self._until = max(self._until, at)

    @property
    def is_copied(self) -> bool:
        """The index still has the record with which the story begins."""
        query, reached = "SELECT 1 FROM journal WHERE account = ? AND position = ?", self._reached
        return bool(self._database.execute(query, (reached.account, reached.received)).fetchone())

    def read_copies(self, most_background: int = NO_LIMIT, most: int = NO_LIMIT) -> bool:
        """Whether that was all. After `most_background` records, only those that name it or its orders count."""
        records = self._database.execute(_RECORDS, (self._reached.account, self._reached.received))
        for number, (at, value) in enumerate(records):
            if at > self._until or number == most:
                return bool(at > self._until)
            if number < most_background or any(clue in value for clue in self._clues):
                self._take(JournalRecord.decode(value))
        return True

    async def read_originals(self, log: Log, partition: int) -> None:
        own = b'"account":' + to_json(self._reached.account)
        scan = JournalScan(log, partition, self._reached.received or 0)
        async for record in scan.read(lambda value: own in value or b'"kind":"heartbeat"' in value):
            if record.at > self._until:
                return
            if record.account == self._reached.account:
                self._take(record)

    def _take(self, record: JournalRecord) -> None:
        self._teller.take(record)
        for event in record.events:
            if isinstance(event, Received) and event.routed.signal.id == self._teller.signal_id:
                self.routed = self.routed or event.routed
            elif isinstance(event, Intent) and self._teller.signal_id in (event.lot, event.signal_id):
                self._clues.add(to_json(event.client_id))
                if event.terms:
                    self._clues.add(to_json(event.terms.first_stop_id))


async def read_stories(
    log: Log, settings: Settings, database: Connection, signal_id: str, reached: list[Reached]
) -> list[Story]:
    """One for each of these accounts, and one for what did not reach any."""
    teller = Teller(signal_id)
    for each in reached:
        if each.received is not None:
            reader = StoryReader(database, teller, each)
            if reader.is_copied:
                reader.read_copies()
            else:
                await reader.read_originals(log, settings.partition_of(each.account))
    results = (result for each in reached for result in results_of(database, signal_id, each.account))
    return teller.stories(results, letters_of(database, signal_id))
