"""What has come for one partition since it was claimed: signals, corrections, commands, and word of the reconciler."""

import asyncio
from collections import deque

from onceward_infra.log import Record, Topic
from onceward_schemas.control import Command
from onceward_schemas.correction import Alive, Correction
from onceward_services.book.sight import ms
from onceward_services.placement.round import Round
from onceward_services.runtime.instance import World

RECONCILER_S = 3.0
"""A reconciler says every second that it is alive. Entries wait once it has been silent for this long."""
ROUND_ORDERS, ROUND_BYTES = 64, 500_000
BACKLOG = 2_000


class Inbox:
    def __init__(self, world: World, partition: int, epoch: int, orders_at: int) -> None:
        self.orders_at = orders_at
        """The offset of the first signal that no round has taken."""
        self.commands_taken = 0
        self._world, self._partition, self._epoch = world, partition, epoch
        self._clock = asyncio.get_running_loop().time
        self._orders: deque[Record] = deque()
        self._corrections: list[Record] = []
        self._resume_at: int | None = None
        self._claimed_at = self._clock()
        self._alive_at: float | None = None
        self._was_reconciled = False

    @property
    def reconciled(self) -> bool:
        return self._alive_at is not None and self._clock() < self._alive_at + RECONCILER_S

    @property
    def has_orders(self) -> bool:
        return bool(self._orders)

    def deliver(self, topic: Topic, records: list[Record]) -> None:
        if topic is Topic.CORRECTIONS:
            self._corrections += records
        else:
            self._orders += records
            if len(self._orders) > BACKLOG:
                self._world.group.pause(topic, self._partition)
                self._resume_at = records[-1].offset + 1

    def hand_corrections(self, step: Round) -> None:
        corrections, self._corrections = self._corrections, []
        for raw in corrections:
            correction = Correction.decode(raw.value)
            if not isinstance(correction.fact, Alive):
                assert correction.account is not None
                step.take_correction(correction.account, correction.fact, correction.home, raw)
            elif correction.fact.offset > self._epoch:
                self._alive_at = self._clock()
        if self.reconciled != self._was_reconciled:
            self._was_reconciled = self.reconciled
            step.plan_all()
        silent_s = self._clock() - (self._alive_at or self._claimed_at)
        if silent_s > self._world.settings.kafka.session_timeout_s + RECONCILER_S:
            step.miss_the_reconciler(ms(silent_s))

    def hand_commands(self, step: Round, commands: list[tuple[int, Command]]) -> None:
        for offset, command in commands[self.commands_taken :]:
            step.take_command(offset, command)
        self.commands_taken = len(commands)

    def hand_orders(self, step: Round) -> None:
        count = size = 0
        while self._orders and count < ROUND_ORDERS and size < ROUND_BYTES:
            raw = self._orders.popleft()
            step.take_order(raw)
            count, size, self.orders_at = count + 1, size + len(raw.value), raw.offset + 1
        if not self._orders and self._resume_at is not None:
            self._world.group.start_at(Topic.ORDERS, self._partition, self._resume_at)
            self._resume_at = None
