"""What aiokafka's public API cannot do. Its version is pinned, and `tests/infra` covers each."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.consumer import fetcher
from aiokafka.errors import NodeNotReadyError
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy

LEAVE_WITHIN_S = 2


async def abort(client: Any) -> None:
    """End a producer or a consumer now. Its own `stop` waits for Kafka without limit, and resends all the while."""
    client._closed = True
    if isinstance(client, AIOKafkaProducer):
        await _cancel(_tasks_of(client._sender))
        await client.client.close()
        return
    coordinator = client._coordinator
    if coordinator:
        await _cancel([*_tasks_of(coordinator), *_tasks_of(client._fetcher), *client._fetcher._pending_tasks])
    await client._client.close()
    if getattr(coordinator, "member_id", None):
        # On a new connection, since the old one may be waiting for a rebalance; and even if that is its first.
        coordinator.generation = max(coordinator.generation, 1)
        with suppress(TimeoutError):
            await asyncio.wait_for(coordinator.maybe_leave_group(), LEAVE_WITHIN_S)
        await client._client.close()


def _tasks_of(part: object) -> list[asyncio.Task[Any]]:
    return [each for each in vars(part).values() if isinstance(each, asyncio.Task)]


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    while running := [task for task in tasks if task.cancel()]:  # some answer the first by waiting for a request
        await asyncio.wait(running, timeout=0.01)


def notice_broken_sockets() -> None:
    """uvloop raises `RuntimeError` for a write to a socket that has just broken, and aiokafka takes that as fatal.

    From now on, such a connection is closed first, so that the request fails as on any other that was lost.
    """
    AIOKafkaConnection.send = _unless_broken(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _unless_broken(AIOKafkaConnection._send_sasl_token)


def _unless_broken(send: Callable[..., Any]) -> Callable[..., Any]:
    def checked(connection: Any, *args: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(CloseReason.CONNECTION_BROKEN)
        return send(connection, *args, **options)

    return checked


def survive_lost_nodes() -> None:
    """aiokafka raises `KeyError` for a connection that another task has just removed, and `AttributeError` while the
    cluster has no controller. From now on both are errors of Kafka's that are worth another try."""
    AIOKafkaClient.send = _translating(AIOKafkaClient.send, KeyError)
    AIOKafkaAdminClient._send_to_controller = _translating(AIOKafkaAdminClient._send_to_controller, AttributeError)


def _translating(request: Callable[..., Awaitable[Any]], escape: type[Exception]) -> Callable[..., Awaitable[Any]]:
    async def translated(*args: Any, **options: Any) -> Any:
        try:
            return await request(*args, **options)
        except escape as error:
            raise NodeNotReadyError from error

    return translated


def tolerate_any_header() -> None:
    """Kafka takes a header whose name is not UTF-8. aiokafka raises on it, and so could never read past that record.

    From now on, this process decodes with aiokafka's slower Python classes, which can be told to replace bad bytes.
    """
    fetcher.MemoryRecords = _LenientRecords


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __iter__(self) -> Any:
        super().__iter__()  # decompresses
        self._buffer: bytearray = _LenientBytes(self._buffer)
        return self


class _LenientRecords(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        data = self._next_slice
        batch = super().next_batch()
        return _LenientBatch(data) if data[self.MAGIC_OFFSET] >= 2 else batch
