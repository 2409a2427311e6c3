"""A deadline on every use of an aiokafka client, which by itself would retry for ever."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from onceward_infra.kafka.internals import abort, tolerate_any_header
from onceward_infra.log import LogError
from onceward_infra.tasks import insist

T = TypeVar("T")

PATIENCE_S = 12
RETRY_AFTER_S = 0.1

# Besides those that aiokafka marks as retriable: a broker, a replica, a leader's epoch or an offset not there yet.
_PASSING_CODES = frozenset({8, 9, 74, 75, 78})


class KafkaRefusal(LogError):
    """Kafka answered with an error. `kind` is aiokafka's class for it."""

    def __init__(self, kind: type, subject: object) -> None:
        self.kind = kind
        super().__init__(f"Kafka answered {kind.__name__} for {subject}")


class Unavailable(LogError):
    """No answer, or one that means "not here" or "not yet". Asking again may work."""


def log_error(error: Exception, subject: object) -> LogError:
    code = getattr(error, "errno", None)
    if isinstance(error, KafkaError) and code and not error.retriable and code not in _PASSING_CODES:
        return KafkaRefusal(type(error), subject)
    return Unavailable(f"No answer from Kafka for {subject} ({type(error).__name__})")


async def persist(attempt: Callable[[], Awaitable[T]], within_s: float = PATIENCE_S) -> T:
    """Repeat a request that is safe to repeat, until Kafka answers it or the time is up."""
    cause = "no reply"

    def note(error: LogError, _: int) -> None:
        nonlocal cause
        cause = str(error)

    try:
        async with asyncio.timeout(within_s):
            return await insist(attempt, despite=Unavailable, every_s=RETRY_AFTER_S, on_failure=note)
    except TimeoutError:
        raise Unavailable(f"Gave up after {within_s:.2g} s: {cause}") from None


class Link:
    """One client at a time: started on first use, and replaced after a failure, so that none can stay wedged."""

    def __init__(self, new: Callable[[], Any], prepare: Callable[[Any], None] | None = None) -> None:
        self.client: Any = None
        self._new = new
        self._prepare = prepare
        self._starting = asyncio.Lock()
        self._deadlines: set[asyncio.Timeout] = set()
        self._ending: set[asyncio.Task[None]] = set()

    async def connect(self) -> Any:
        async with self._starting:
            if self.client is None:
                client = self._new()
                try:
                    await client.start()
                except BaseException as error:
                    self._end(client)
                    if isinstance(error, KafkaError | OSError):
                        raise log_error(error, "a new connection") from None
                    raise
                if self._prepare:
                    self._prepare(client)
                self.client = client
            return self.client

    @asynccontextmanager
    async def use(self, subject: object, within_s: float | None = PATIENCE_S) -> AsyncIterator[Any]:
        """The client. What goes wrong with it, here or for another user, comes out as a `LogError`."""
        client = None
        try:
            async with asyncio.timeout(within_s) as deadline:
                client = self.client or await self.connect()
                self._deadlines.add(deadline)
                try:
                    yield client
                finally:
                    self._deadlines.discard(deadline)
        except (KafkaError, OSError, UnicodeDecodeError) as error:
            if isinstance(error, UnicodeDecodeError):
                tolerate_any_header()
            if client is self.client and not isinstance(error, OffsetOutOfRangeError):
                self._drop()
            raise log_error(error, subject) from None

    async def aclose(self) -> None:
        self._drop()
        if self._ending:
            await asyncio.wait(self._ending)

    def _drop(self) -> None:
        client, self.client = self.client, None
        while self._deadlines:
            if not (deadline := self._deadlines.pop()).expired():
                deadline.reschedule(0)
        if client:
            self._end(client)

    def _end(self, client: Any) -> None:
        task = asyncio.create_task(client.close() if isinstance(client, AIOKafkaAdminClient) else abort(client))
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)
