"""Journals written by hand, folded by the real fold."""

from decimal import Decimal

import pytest

from onceward_infra.kafka.pulses import STAMPED_ON
from onceward_infra.log import Record
from onceward_infra.settings import Account, Kafka, Settings
from onceward_schemas import event as e
from onceward_schemas.routing import Routed
from onceward_schemas.signal import Level, Signal
from onceward_schemas.venue import Market, OrderReport
from onceward_services.journal.control import ControlFeed, Instruction
from onceward_services.journal.fold import Fold
from onceward_services.operations.views.signs import Signs
from onceward_services.operations.views.status import status_view

MARKET = Market(key="SOLUSDT", symbol="SOL/USDT:USDT", id="SOLUSDT", quote="USDT", step="0.01", tick="0.01")


class Script:
    """One partition, whose owner has just written a heartbeat."""

    def __init__(self, *accounts):
        self.now = 1_800_000_000_000
        tables = {name: Account(name=name, venue="paper") for name in accounts}
        self.settings = Settings(kafka=Kafka(partitions=1), accounts=tables)
        self.fold, self.records = Fold(), []
        self.append(mark=e.Owner(instance="host:1"), epoch=None)
        self.append(mark=e.Heartbeat(published=0))
        for account in accounts:
            self.write(account, e.Synced(hedged=False))

    def append(self, **fields):
        record = e.JournalRecord(**{"epoch": self.fold.epoch, "at": self.now, **fields})
        self.records.append(Record(len(self.records), record.encode()))
        self.fold.take(self.records[-1])

    def write(self, account, *events):
        self.append(account=account, events=events)

    def status(self, bans=(), commands=(), later_ms=0, silent=(), **signs):
        """Every service has just given a sign of life, but for those that have been `silent` since `now`."""
        control, at = ControlFeed(log=None), self.now + later_ms
        control.instructions = [Instruction(offset, self.now, command) for offset, command in commands]
        for ban in bans:
            control.bans.add(ban)
        pulses = {(service, 0): self.now if service in silent else at for service in STAMPED_ON}
        return status_view(self.settings, {0: self.fold}, control, Signs(at, pulses, **signs), at)

    def received(self, account, signal_id, **fields):
        signal = Signal(id=signal_id, created_at=self.now, account=account, symbol="SOLUSDT", side="long", **fields)
        routed = Routed(
            account=account, signal=signal, symbol_key="SOLUSDT", digest="", appended_at=self.now, partition=0, offset=0
        )
        return e.Received(routed=routed, window_ms=0, expires_at=self.now + 60_000)

    def unknown(self, account, signal_id):
        """An entry for 1 at about 100, with a deadline five seconds away."""
        stop, deadline = Level(value=Decimal(95)), self.now + 5_000
        terms = e.Terms(
            market=MARKET,
            reference_price=100,
            stop=stop,
            first_stop_id=f"stop-{signal_id}",
            first_stop_deadline=deadline,
            position_read_at=self.now,
        )
        client_id = f"entry-{signal_id}"
        self.write(
            account,
            self.received(account, signal_id, amount=1, stop_loss=stop),
            e.Intent(
                client_id=client_id, lot=signal_id, leg="entry", side="long", quantity=1, deadline=deadline, terms=terms
            ),
            e.Unknown(client_id=client_id, reason="timeout", detail="No reply."),
        )

    def filled(self, account, signal_id):
        self.unknown(account, signal_id)
        report = OrderReport(client_id=f"entry-{signal_id}", venue_id="1", state="filled", filled=1, average_price=100)
        self.write(account, e.Found(report=report, asked_at=self.now))


@pytest.fixture
def new_script():
    return Script


@pytest.fixture
def script():
    return Script("a", "b")
