"""Publish signals from Python, and await their results.

async with Client.from_config("onceward.toml") as client:
    sent = await client.publish(account="main", symbol="BTCUSDT", side="long", amount="0.05", stop_loss="2%")
    result = await sent.result()
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from opentelemetry import trace

from onceward_infra import tracing
from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.kafka.clients import connection, topic_name
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import partition_count
from onceward_infra.log import LogError, Outgoing
from onceward_infra.settings import Kafka, Settings, partition_for
from onceward_schemas import traces
from onceward_schemas.message import to_json
from onceward_schemas.parsing import Invalid, parse_signal, signal_from
from onceward_schemas.result import DeadLetter, Reason, Result, Status
from onceward_schemas.signal import Signal
from onceward_schemas.topics import Topic
from onceward_streams.intake import accounts_of, allowed_to

__all__ = ["Answer", "Client", "Invalid", "Sent", "is_settled", "stamped"]

ASK_AGAIN_AFTER_S = 2

Answer = Result | DeadLetter
Written = Mapping[str, object] | bytes
"""A signal's fields, or its JSON."""


def is_settled(result: Result) -> bool:
    """Neither unknown, nor about to be protected."""
    return result.status not in (Status.UNKNOWN, Status.FILLED) or result.reason in (Reason.DUST, Reason.ABANDONED)


def stamped(fields: Mapping[str, object]) -> dict[str, object]:
    """With a new id and the present time, unless it has its own."""
    given = {name: value for name, value in fields.items() if value is not None}
    return {"id": secrets.token_hex(8), "created_at": datetime.now(UTC), **given}


@dataclass
class _Inbox:
    """What has come back under one signal id, each with the trace of the record that carried it."""

    arrivals: list[tuple[Answer, str | None]] = field(default_factory=list)
    grown: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, answer: Answer, trace_id: str | None) -> None:
        self.arrivals.append((answer, trace_id))
        self.grown.set()
        self.grown = asyncio.Event()


class _Checked(NamedTuple):
    value: bytes
    signal: Signal
    accounts: int | None


@dataclass
class Sent:
    """A signal that Kafka has. Its answers are kept for as long as this is. Bound a wait with `asyncio.timeout`."""

    signal: Signal
    accounts: int | None
    """How many will answer. For a group, only a client with the config knows."""
    trace_id: str | None
    partition: int
    offset: int
    _inbox: _Inbox = field(repr=False)
    _first: int = field(repr=False)
    _publish_again: Callable[[], Awaitable[object]] = field(repr=False)

    async def result(self, until: Callable[[Result], object] = is_settled) -> Result:
        """The first result that satisfies `until`. Raises `Invalid` if the signal went to dead letters."""
        answers = self.answers()
        while not isinstance(answer := await anext(answers), DeadLetter):
            if until(answer):
                return answer
        raise Invalid(answer.reason, answer.detail, answer.signal_id)

    async def settling(self) -> AsyncIterator[Answer]:
        """The answers until every account's is settled. It never ends if `accounts` is unknown."""
        settled: set[str | None] = set()
        refused = 0
        async for answer in self.answers():
            yield answer
            if isinstance(answer, Result):
                settled = settled | {answer.account} if is_settled(answer) else settled - {answer.account}
            elif answer.reason is Reason.ID_REUSED:
                refused += 1  # by one account, whereas intake refuses for all
            else:
                return
            if len(settled) + refused == self.accounts:
                return

    async def answers(self) -> AsyncIterator[Answer]:
        """Each newer result and each dead letter, for ever.

        An earlier signal may hold this id, with other content. So an account's results count only from the first
        that bears this record's trace.
        """
        versions: dict[str | None, int] = {}
        position, in_doubt, asked_again = self._first, set[str | None](), False
        while True:
            if position == len(self._inbox.arrivals):
                try:
                    async with asyncio.timeout(ASK_AGAIN_AFTER_S if in_doubt and not asked_again else None):
                        await self._inbox.grown.wait()
                except TimeoutError:
                    # A repost that came before the first result had nothing to repeat. Now it has.
                    asked_again = True
                    await self._publish_again()
                continue
            answer, trace_id = self._inbox.arrivals[position]
            position += 1
            if isinstance(answer, DeadLetter):
                if (answer.partition, answer.offset) == (self.partition, self.offset):
                    in_doubt.clear()
                    yield answer
            elif answer.account not in versions and self.trace_id not in (trace_id, answer.trace_id):
                in_doubt.add(answer.account)
            elif answer.version > versions.get(answer.account, 0):
                in_doubt.discard(answer.account)
                versions[answer.account] = answer.version
                yield answer


class Client:
    """Use it with `async with`. With `listen=False` it only publishes, and reads no results."""

    def __init__(self, bootstrap_servers: str, topic_prefix: str = "onceward", *, listen: bool = True) -> None:
        self._settings = Settings(kafka=Kafka(bootstrap_servers=bootstrap_servers, topic_prefix=topic_prefix))
        self.config: Settings | None = None
        self._listen = listen
        self._log = KafkaLog(self._settings)
        self._partitions = 0
        self._inboxes: WeakValueDictionary[str, _Inbox] = WeakValueDictionary()
        self._listeners: list[asyncio.Task[None]] = []
        self._starting = asyncio.Lock()

    @classmethod
    def from_config(cls, config: Settings | Path | str = "onceward.toml", *, listen: bool = True) -> Self:
        """Such a client also refuses an account or a group that the config does not have."""
        settings = config if isinstance(config, Settings) else load_settings(Path(config))
        client = cls(connection(settings)["bootstrap_servers"], settings.kafka.topic_prefix, listen=listen)
        client.config = client._settings = settings
        client._log = KafkaLog(settings)  # with the config's TLS and SASL
        return client

    async def __aenter__(self) -> Self:
        try:
            self._partitions = await self._count(Topic.SIGNALS)
            if self._listen:
                await self.listen()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def listen(self) -> None:
        """From now on, read the results of what is published. It does nothing if they are being read."""
        async with self._starting:
            if not self._listeners:
                counts = {topic: await self._count(topic) for topic in (Topic.RESULTS, Topic.DEAD_LETTERS)}
                places = [(topic, partition) for topic, count in counts.items() for partition in range(count)]
                ends = {place: (await self._log.bounds(*place))[1] for place in places}
                self._listeners = [asyncio.create_task(self._collect(*place, end)) for place, end in ends.items()]

    async def __aexit__(self, *_: object) -> None:
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)
        await self._log.__aexit__()

    async def publish(self, signal: Written | None = None, /, **fields: object) -> Sent:
        """Return once Kafka has it. Keyword arguments alone get an id and `created_at` if they have none.

        Raises `Invalid` if nothing was sent, and `LogError` if Kafka did not say whether it has the signal.
        """
        if signal is not None and fields:
            raise TypeError("Give a signal or keyword arguments, not both.")
        return (await self.publish_all([stamped(fields) if signal is None else signal]))[0]

    async def publish_all(self, signals: Iterable[Written]) -> list[Sent]:
        """None is published unless all are valid. Those for one account, or one group, keep their order."""
        return await self._publish(signals, source=None)

    async def publish_for(self, source: str, signal: Written) -> Sent:
        """On behalf of a source in the config. Of a group, it reaches only the members that the source may trade."""
        config = self.config  # It can be replaced meanwhile.
        [sent] = await self._publish([signal], source)
        if config:
            sent.accounts = len(allowed_to(config, source, accounts_of(config, sent.signal)))
        return sent

    async def _publish(self, signals: Iterable[Written], source: str | None) -> list[Sent]:
        assert self._partitions, "use the client with `async with`"
        batches: dict[int, list[tuple[int, _Checked]]] = defaultdict(list)
        for number, checked in enumerate(map(self._check, signals)):
            addressee = (checked.signal.account or checked.signal.group or "").casefold()
            batches[partition_for(addressee, self._partitions)].append((number, checked))
        sent: dict[int, Sent] = {}
        for partition, batch in batches.items():
            appended = await self._append(partition, [checked for _, checked in batch], source)
            sent.update(zip((number for number, _ in batch), appended, strict=True))
        return [sent[number] for number in sorted(sent)]

    def _check(self, written: Written) -> _Checked:
        if not isinstance(written, bytes):
            signal_from(written)  # before encoding, which would turn a NaN into null, and so into "absent"
            written = to_json(dict(written))
        signal = parse_signal(written)
        if self.config:
            return _Checked(written, signal, len(accounts_of(self.config, signal)))
        return _Checked(written, signal, 1 if signal.account else None)

    async def _append(self, partition: int, batch: list[_Checked], source: str | None) -> list[Sent]:
        append = partial(self._log.append, Topic.SIGNALS, partition)
        inboxes = [self._inboxes.setdefault(checked.signal.id, _Inbox()) for checked in batch]
        firsts = [len(inbox.arrivals) for inbox in inboxes]
        with ExitStack() as spans:
            parents = [self._start_span(spans, each.signal, partition) for each in batch]
            records = [Outgoing(each.value, None, parent, source) for each, parent in zip(batch, parents, strict=True)]
            offsets = await append(records)
        return [
            Sent(
                checked.signal,
                checked.accounts,
                traces.trace_id_of(record.traceparent),
                partition,
                offset,
                inbox,
                first,
                partial(append, [record]),
            )
            for checked, record, offset, inbox, first in zip(batch, records, offsets, inboxes, firsts, strict=True)
        ]

    def _start_span(self, spans: ExitStack, signal: Signal, partition: int) -> str:
        """Its traceparent. A program with no tracing gets a made-up one, since answers are recognised by it."""
        attributes = tracing.messaging("send", topic_name(self._settings, Topic.SIGNALS), partition)
        attributes[tracing.SIGNAL_ID] = signal.id
        span = trace.get_tracer("onceward").start_span("send signals", None, trace.SpanKind.PRODUCER, attributes)
        if span.is_recording():
            spans.callback(span.end)
        with trace.use_span(span):
            return traces.traceparent() or f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"

    async def _count(self, topic: Topic) -> int:
        try:
            return await partition_count(self._settings, topic)
        except LogError as error:
            name, address = topic_name(self._settings, topic), connection(self._settings)["bootstrap_servers"]
            raise Refusal(f"Cannot find the topic {name} at {address}. Has onceward run there? {error}.") from None

    async def _collect(self, topic: Topic, partition: int, start: int) -> None:
        message = Result if topic is Topic.RESULTS else DeadLetter
        async for records in self._log.follow(topic, partition, start):
            for record in records if self._inboxes else ():
                with suppress(ValueError, KeyError):  # not a message of onceward's, or not for a signal of ours
                    answer = message.decode(record.value)
                    self._inboxes[answer.signal_id or ""].add(answer, traces.trace_id_of(record.traceparent))
