"""What onceward has said: its results, its alerts, and whose each order is."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from onceward_schemas.event import JournalRecord
from onceward_schemas.result import Result
from onceward_schemas.topics import Topic


@dataclass(frozen=True)
class Label:
    """One intent. `at` is when the broker took it, so no clock of the venue or of a service bears on it."""

    at: int
    client_id: str
    lot: str
    leg: str
    quantity: Decimal
    signal_id: str | None
    target: int | None


class Published:
    def __init__(self, cluster):
        self.results = defaultdict(list)
        """By account and signal: (time, result)."""
        self.labels = defaultdict(list)
        """By account."""
        self.lot_of = {}
        """By client id."""
        self.alerts = defaultdict(list)
        """By account and code: when it fired."""
        self.given_up_at = {}
        """By account and lot: when an alert said that it is being closed for want of a stop."""
        self.funding = defaultdict(list)
        """By account: each amount that was booked."""
        self._cluster, self._read, self._epochs = cluster, defaultdict(int), {}

    def catch_up(self):
        for _, raw in self._fresh(Topic.RESULTS):
            result = Result.decode(raw.value)
            self.results[result.account, result.signal_id].append((raw.timestamp, result))
        for partition, raw in self._fresh(Topic.EVENTS):
            record = JournalRecord.decode(raw.value)
            if record.mark and record.mark.kind == "owner":
                self._epochs[partition] = raw.offset
            elif record.epoch == self._epochs.get(partition):  # What a former owner appends gives it no right to send.
                for event in record.events:
                    self._take(record.account, event, raw.timestamp)

    def _fresh(self, topic):
        for partition in range(self._cluster.partitions):
            log = self._cluster.topics[topic, partition]
            start, self._read[topic, partition] = self._read[topic, partition], len(log)
            yield from ((partition, raw) for raw in log[start:])

    def _take(self, account, event, at):
        if event.kind == "alert" and event.firing:
            self.alerts[account, event.code].append(at)
            if event.code == "closed_unprotected":
                self.given_up_at.setdefault((account, event.subject), at)
        elif event.kind == "ack" and event.first_stop:
            self._label(account, event.first_stop, at)
        elif event.kind == "funded":
            self.funding[account].append(event.amount)
        elif event.kind == "intent":
            self._label(account, event, at)

    def _label(self, account, intent, at):
        label = Label(at, intent.client_id, intent.lot, intent.leg, intent.quantity, intent.signal_id, intent.target)
        self.labels[account].append(label)
        self.lot_of[intent.client_id] = intent.lot
        if intent.terms:
            self.lot_of[intent.terms.first_stop_id] = intent.lot
        if intent.partner:
            self._label(account, intent.partner, at)
