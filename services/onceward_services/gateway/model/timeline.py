"""One signal's story, from the history, with each step laid out in time."""

from collections.abc import Iterator
from datetime import datetime
from sqlite3 import Connection
from typing import Any, Literal

from onceward_schemas.event import Intent, JournalRecord, Received
from onceward_schemas.message import Part, to_json
from onceward_schemas.result import DeadLetter, Result
from onceward_schemas.routing import Routed
from onceward_services.gateway.model.queries import END, PAGE_ROWS
from onceward_services.operations.views.account import moment
from onceward_services.operations.views.story import ONGOING, Story, Teller

MOST_SKIMMED = 200_000
"""Of the account's records since the signal. A lot that stays open on a busy account can outlast them."""
MOST_BACKGROUND = 500
MOST_BARS = 500
AFTERMATH_MS = 600_000

Lane = Literal["sender", "dedup", "placement", "venue", "reconciler"]
ANSWERS = ("ack", "reject", "unknown", "found", "missing", "absent")


class Bar(Part):
    lane: Lane
    kind: str
    text: str
    start: datetime
    end: datetime


def timeline(database: Connection, signal_id: str, account: str | None) -> dict[str, Any] | None:
    """On this account, or on the first that it reached."""
    reached = database.execute(
        "SELECT account, status, received FROM signals WHERE signal_id = ? ORDER BY account = '', account", [signal_id]
    ).fetchall()
    row = next((row for row in reached if account in (None, row[0])), None)
    if row is None:
        return None
    account, status, received = row
    values = database.execute(
        "SELECT value FROM results WHERE signal_id = ? AND account = ? ORDER BY id DESC LIMIT ?",
        (signal_id, account, MOST_BARS),
    )
    results = [Result.decode(value) for (value,) in values]
    values = database.execute("SELECT value FROM dead_letters WHERE signal_id = ? LIMIT ?", (signal_id, PAGE_ROWS))
    letters = [DeadLetter.decode(value) for (value,) in values]
    ended = max(result.at for result in results) if results and status not in ONGOING else None
    reader = _Reader(signal_id)
    if received is not None:
        reader.read(database, account, received, ended)
    stories = reader.teller.stories(results, letters)
    bars = [bar for story in stories for bar in _bars(story, reader.routed if story.account else None)]
    return {
        "signal_id": signal_id,
        "account": account,
        "status": status,
        "result": stories[0].result and stories[0].result.model_dump(),
        "accounts": [{"account": name, "status": status} for name, status, _ in reached],
        "bars": [bar.model_dump() for bar in bars[:MOST_BARS]],
        "cut_short": reader.cut_short or len(bars) > MOST_BARS,
    }


class _Reader:
    """Decodes the first of the account's records, and after those only the ones that name the signal or its orders."""

    def __init__(self, signal_id: str) -> None:
        self.teller = Teller(signal_id)
        self.routed: Routed | None = None
        self.cut_short = False
        self._clues = {to_json(signal_id)}

    def read(self, database: Connection, account: str, start: int, ended: datetime | None) -> None:
        until = ended.timestamp() * 1000 + AFTERMATH_MS if ended else END
        query = "SELECT at, value FROM journal WHERE account = ? AND position >= ? ORDER BY position"
        for number, (at, value) in enumerate(database.execute(query, (account, start))):
            self.cut_short = number == MOST_SKIMMED
            if at > until or self.cut_short:
                return
            if number < MOST_BACKGROUND or any(clue in value for clue in self._clues):
                self._take(JournalRecord.decode(value))

    def _take(self, record: JournalRecord) -> None:
        self.teller.take(record)
        for event in record.events:
            if isinstance(event, Received) and event.routed.signal.id == self.teller.signal_id:
                self.routed = self.routed or event.routed
            elif isinstance(event, Intent) and self.teller.signal_id in (event.lot, event.signal_id):
                self._clues.add(to_json(event.client_id))
                if event.terms:
                    self._clues.add(to_json(event.terms.first_stop_id))


def _bars(story: Story, routed: Routed | None) -> Iterator[Bar]:
    """A step that answers an order spans the wait for it. An order in doubt is the reconciler's to find."""
    previous = arrived = moment(routed.appended_at) if routed else None
    if routed and arrived:
        text = f"Published, at offset {routed.offset} of partition {routed.partition} of the signals topic."
        created = min(moment(routed.signal.created_at), arrived)
        yield Bar(lane="sender", kind="published", text=text, start=created, end=arrived)
    heard: dict[str | None, datetime] = {}
    doubted: set[str | None] = set()
    recovered: set[str | None] = set()
    for step in story.steps:
        if step.kind == "unknown" and step.client_id in recovered:
            continue  # Its request has timed out, long after the order was found.
        lane: Lane = "placement" if routed else "dedup"
        start = None
        if step.kind == "received":
            lane, start, arrived = "dedup", arrived, None
        elif step.kind in ANSWERS:
            lane, start = "reconciler" if step.client_id in doubted else "venue", heard.get(step.client_id, previous)
        if step.kind == "unknown":
            doubted.add(step.client_id)
        elif step.kind in ("ack", "found") and step.client_id in doubted:
            doubted.remove(step.client_id)
            recovered.add(step.client_id)
        previous = heard[step.client_id] = step.at
        # The sender, the broker and the venue each have a clock.
        yield Bar(lane=lane, kind=step.kind, text=step.text, start=min(start or step.at, step.at), end=step.at)
