"""What has come for one partition since it was claimed: signals, corrections, commands, and word of the reconciler."""

import asyncio
from collections import deque

from onceward_infra.log import Record
from onceward_schemas.correction import Alive, Correction
from onceward_schemas.message import ms
from onceward_schemas.routing import Routed
from onceward_schemas.topics import Topic
from onceward_services.journal.control import ControlFeed, Instruction
from onceward_services.journal.unreadable import set_aside
from onceward_services.placement.batch import Batch
from onceward_services.placement.corrections import take_correction
from onceward_services.placement.instructions import take_instruction
from onceward_services.placement.signals import take_overdue_close, take_signals
from onceward_services.runtime.instance import World

RECONCILER_S = 3.0
"""A reconciler says every second that it is alive. Entries wait once it has been silent for this long."""
BATCH_SIGNALS, BATCH_BYTES = 64, 500_000
BACKLOG, BACKLOG_BYTES = 2_000, 1_000_000
"""Of signals that no batch has taken. Beyond either, the rest waits in Kafka."""


class Inbox:
    def __init__(self, world: World, partition: int, epoch: int, orders_at: int) -> None:
        self.orders_at = orders_at
        """The offset of the first signal that no batch has taken."""
        self.overdue_closes: deque[tuple[Routed, str | None]] = deque()
        """With their traces. They go before the signals that are queued."""
        self._instructions: list[Instruction] = []
        self._instructions_taken = self._bytes = 0
        self._world, self._partition, self._epoch = world, partition, epoch
        self._clock = asyncio.get_running_loop().time
        self._orders: deque[Record] = deque()
        self._corrections: list[Record] = []
        self._resume_at: int | None = None
        self._claimed_at = self._clock()
        self._alive_at: float | None = None
        self._had_reconciler = False

    @property
    def has_reconciler(self) -> bool:
        return self._alive_at is not None and self._clock() < self._alive_at + RECONCILER_S

    @property
    def has_orders(self) -> bool:
        return bool(self._orders or self.overdue_closes)

    def deliver(self, topic: Topic, records: list[Record]) -> None:
        if topic is Topic.CORRECTIONS:
            self._corrections += records
        else:
            self._orders += records
            self._bytes += sum(len(record.value) for record in records)
            if len(self._orders) > BACKLOG or self._bytes > BACKLOG_BYTES:
                self._world.group.pause(topic, self._partition)
                self._resume_at = records[-1].offset + 1

    def hand_corrections(self, batch: Batch) -> None:
        corrections, self._corrections = self._corrections, []
        for raw in corrections:
            try:
                correction = Correction.decode(raw.value)
            except ValueError as error:
                batch.take_fault(set_aside(Topic.CORRECTIONS, self._partition, raw, error))
                continue
            if not isinstance(correction.fact, Alive):
                take_correction(batch, correction, raw)
            elif correction.fact.offset > self._epoch:
                self._alive_at = self._clock()
                batch.take_sweeps(correction.fact.sweeps or {})
        if self.has_reconciler != self._had_reconciler:
            self._had_reconciler = self.has_reconciler
            batch.plan_all()
        silent_s = self._clock() - (self._alive_at or self._claimed_at)
        if silent_s > self._world.settings.kafka.session_timeout_s + RECONCILER_S:
            batch.miss_the_reconciler(ms(silent_s))

    def hand_instructions(self, batch: Batch, control: ControlFeed) -> None:
        if control.instructions is not self._instructions:
            self._instructions, self._instructions_taken = control.instructions, 0
        for instruction in self._instructions[self._instructions_taken :]:
            take_instruction(batch, control.born, instruction)
        self._instructions_taken = len(self._instructions)

    def hand_instructions_again(self) -> None:
        self._instructions_taken = 0

    def hand_overdue_closes(self, batch: Batch) -> None:
        for _ in range(min(BATCH_SIGNALS, len(self.overdue_closes))):
            take_overdue_close(batch, *self.overdue_closes.popleft())

    def hand_orders(self, batch: Batch) -> None:
        count = size = 0
        while self._orders and count < BATCH_SIGNALS and size < BATCH_BYTES:
            raw = self._orders.popleft()
            taken = take_signals(batch, raw)
            count, size, self.orders_at = count + taken, size + taken * len(raw.value), raw.offset + 1
            self._bytes -= len(raw.value)
        if not self._orders and self._resume_at is not None:
            self._world.group.start_at(Topic.ORDERS, self._partition, self._resume_at)
            self._resume_at = None
