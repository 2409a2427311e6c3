"""Gathers the evidence from Kafka and the paper venue."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from decimal import Decimal
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from onceward_infra.kafka.link import persist
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.log import Record
from onceward_infra.settings import Settings
from onceward_schemas.booking import Funded
from onceward_schemas.event import JournalRecord
from onceward_schemas.parsing import parse_signal
from onceward_schemas.result import Result, Status
from onceward_schemas.topics import Topic
from onceward_services.journal.epochs import judge
from onceward_services.operations.views.reading import now_ms
from onceward_services.paper.client import PaperClient
from onceward_services.tools.drill.evidence import Case, Downtime, SignalHistory, Tick
from onceward_services.tools.drill.labels import labels_in

KAFKA_WITHIN_S = 60


class Witness:
    def __init__(self, settings: Settings, log: KafkaLog, paper: PaperClient, *, keeps_books: bool) -> None:
        self._keeps_books = keeps_books
        self._settings, self._log, self._paper = settings, log, paper
        self._stories: dict[str, dict[str, SignalHistory]] = {account: {} for account in settings.accounts}
        self._results: defaultdict[tuple[str | None, str], list[Result]] = defaultdict(list)
        self._offsets: defaultdict[tuple[Topic, int], int] = defaultdict(int)
        self._journals: defaultdict[str | None, list[bytes]] = defaultdict(list)
        self._labels: defaultdict[str | None, dict[str, str]] = defaultdict(dict)
        self._funding: defaultdict[str | None, Decimal] = defaultdict(Decimal)
        self._epochs: dict[int, int | None] = {}
        self._prices: dict[str, list[Tick]] = {}
        self._reading = asyncio.Lock()

    @property
    def sent(self) -> int:
        return len({signal_id for stories in self._stories.values() for signal_id in stories})

    @property
    def waiting(self) -> int:
        """For a first result."""
        return sum(not story.results for stories in self._stories.values() for story in stories.values())

    @property
    def in_doubt(self) -> list[str]:
        """The accounts with a signal whose last result is `unknown`."""
        lasts = ((account, story.last) for account, stories in self._stories.items() for story in stories.values())
        return sorted({account for account, last in lasts if last and last.status is Status.UNKNOWN})

    def note_price(self, symbol: str, price: Decimal) -> None:
        self._prices.setdefault(symbol, []).append(Tick(now_ms(), price))

    async def catch_up(self) -> None:
        async with self._reading:
            await self._read()

    async def _read(self) -> None:
        async for _, record in self._new(Topic.SIGNALS):
            signal = parse_signal(record.value)
            for account in [signal.account] if signal.account else self._settings.groups[signal.group or ""]:
                story = SignalHistory(signal, record.timestamp, self._results[account, signal.id])
                self._stories[account].setdefault(signal.id, story)
        async for _, record in self._new(Topic.RESULTS):
            result = Result.decode(record.value)
            self._results[result.account, result.signal_id].append(result)

    async def cases(self, accounts: Iterable[str], downtime: list[Downtime]) -> list[Case]:
        """A ledger is read after the results that make claims on it, and before the journal that labels its orders."""
        await self.catch_up()
        ledgers = [await self._paper.account(account) for account in accounts]
        await self._read_journal()
        return [
            Case(
                ledger,
                sorted(self._stories[ledger.name].values(), key=lambda story: story.appended_ms),
                self._settings.accounts[ledger.name].policy,
                downtime,
                self._labels[ledger.name],
                self._prices,
                self._funding[ledger.name] if self._keeps_books else None,
            )
            for ledger in ledgers
        ]

    async def _read_journal(self) -> None:
        async with self._reading:
            async for partition, raw in self._new(Topic.EVENTS):
                record = JournalRecord.decode(raw.value)
                counts, self._epochs[partition] = judge(record, raw.offset, self._epochs.get(partition))
                self._journals[record.account].append(raw.value + b"\n")
                self._labels[record.account].update(labels_in(record))
                if counts:
                    self._funding[record.account] += sum(
                        each.amount for each in record.events if isinstance(each, Funded)
                    )

    def save(self, cases: list[Case], folder: Path) -> None:
        """For whoever looks into a breach."""
        folder.mkdir()
        for case in cases:
            (folder / f"{case.ledger.name}.json").write_bytes(TypeAdapter(Case).dump_json(case))
            (folder / f"{case.ledger.name}.journal.jsonl").write_bytes(b"".join(self._journals[case.ledger.name]))

    async def _new(self, topic: Topic) -> AsyncIterator[tuple[int, Record]]:
        for partition in range(self._settings.kafka.partitions):
            _, end = await persist(partial(self._log.bounds, topic, partition), KAFKA_WITHIN_S)
            async for records in self._log.read(topic, partition, self._offsets[topic, partition], end):
                self._offsets[topic, partition] = records[-1].offset + 1
                for record in records:
                    yield partition, record
