"""A place in a consumer group. This consumer fetches nothing, since aiokafka's stops fetching in a rebalance."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import (
    GROUP_METADATA_MS,
    LOOKUP_TIMEOUT_S,
    REPLY_TIMEOUT_S,
    hold,
    new_admin,
    new_consumer,
)
from onceward_infra.kafka.link import RETRY_AFTER_S, KafkaRefusal, Link, Unavailable, log_error, persist
from onceward_infra.log import LogError
from onceward_infra.settings import Settings

logger = logging.getLogger(__name__)

HEARTBEAT_S = 0.25
POLL_MS = 1000
_FATAL = (errors.GroupAuthorizationFailedError, errors.InconsistentGroupProtocolError, errors.InvalidGroupIdError)


class Membership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: Settings, group_id: str, topics: Sequence[str]) -> None:
        self._settings = settings
        self._group_id = group_id
        self._topics = list(topics)
        self._consumer = Link(self._new_consumer, lambda consumer: consumer.subscribe(self._topics, listener=self))
        # For questions, which on the consumer's connection would wait behind its request to join.
        self._admin = Link(partial(new_admin, settings))
        self._client_id = ""
        self._share: frozenset[int] | None = None
        """None until the first rebalance has ended, and during each later one."""
        self._rebalanced = asyncio.Event()

    async def keep(self) -> None:
        """Stay in the group until cancelled, and then leave it."""
        async with aclosing(self._admin), aclosing(self._consumer):
            while True:
                try:
                    await self._poll()
                except LogError as error:
                    self._check_curable(error)
                await asyncio.sleep(2 * RETRY_AFTER_S)

    async def announce(self, assigned: Callable[[frozenset[int]], None]) -> None:
        """Report each share until cancelled. In the listener, aiokafka would swallow an exception."""
        while await self._rebalanced.wait():
            self._rebalanced.clear()
            if self._share is not None:
                assigned(self._share)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._share = None

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        if self._consumer.client:
            hold(self._consumer.client)
            self._share = frozenset(place.partition for place in assigned)
            self._rebalanced.set()

    async def committed(self, place: TopicPartition) -> int | None:
        return (await self.last_commit(place))[0]

    async def last_commit(self, place: TopicPartition) -> tuple[int | None, str]:
        """Its offset, and the note that came with it."""

        async def ask() -> tuple[int | None, str]:
            async with self._admin.use(self._group_id, REPLY_TIMEOUT_S) as admin:
                offsets = await admin.list_consumer_group_offsets(self._group_id, partitions=[place])
            if place not in offsets:  # aiokafka overlooks an error that concerns the whole group
                raise Unavailable(f"Kafka did not give the offsets of {self._group_id}")
            offset, note = offsets[place]
            return None if offset < 0 else int(offset), note or ""

        return await persist(ask)

    async def commit(self, offsets: Mapping[TopicPartition, int | tuple[int, str]]) -> None:
        if self._share is None:
            raise LogError(f"{self._group_id} is rebalancing")
        owned = {place: offset for place, offset in offsets.items() if place.partition in self._share}
        if not owned:
            return
        try:
            async with asyncio.timeout(REPLY_TIMEOUT_S):  # not `use`: a failed commit is no reason to leave the group
                await self._consumer.client.commit(owned)
        except (errors.KafkaError, TimeoutError) as error:
            raise log_error(error, f"a commit by {self._group_id}") from None

    async def confirm(self, partition: int) -> bool:
        """Every member of a stable group has joined its generation, and joining replaces `_share`."""
        share = self._share
        if share is None or partition not in share:
            return False
        try:
            async with self._admin.use(self._group_id, LOOKUP_TIMEOUT_S) as admin:
                (reply,) = await admin.describe_consumer_groups([self._group_id])
        except LogError:
            return False
        _, _, state, _, _, members, *_ = reply.groups[0]
        return state == "Stable" and self._client_id in [member[1] for member in members] and self._share is share

    def _new_consumer(self) -> Any:
        session_s = self._settings.kafka.session_timeout_s
        self._client_id = f"onceward-{secrets.token_hex(8)}"
        return new_consumer(
            self._settings,
            group_id=self._group_id,
            client_id=self._client_id,
            partition_assignment_strategy=[RangePartitionAssignor],  # keeps partition N of every topic together
            session_timeout_ms=round(session_s * 1000),
            rebalance_timeout_ms=round(session_s * 1000),  # or a frozen member would hold up the others for longer
            request_timeout_ms=round((session_s + REPLY_TIMEOUT_S) * 1000),
            heartbeat_interval_ms=round(min(HEARTBEAT_S, session_s / 4) * 1000),
            metadata_max_age_ms=GROUP_METADATA_MS,
        )

    async def _poll(self) -> None:
        """aiokafka reports the group's errors here, and takes a consumer that does not poll for dead."""
        try:
            async with self._consumer.use(self._group_id, within_s=None) as consumer:
                while True:
                    await consumer.getmany(timeout_ms=POLL_MS)
        finally:
            if self._share is not None and self._consumer.client is None:
                logger.warning("Lost touch with the group %s, and will join it again", self._group_id)
            self._share = None

    def _check_curable(self, error: LogError) -> None:
        kind = error.kind if isinstance(error, KafkaRefusal) else None
        if kind is errors.InvalidSessionTimeoutError:
            raise Refusal(
                f"Kafka does not allow kafka.session_timeout_s = {self._settings.kafka.session_timeout_s:g}. Choose a "
                "value between the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms."
            ) from None
        if kind in _FATAL:
            raise Refusal(f"{error}, so this service cannot join that consumer group.") from None
