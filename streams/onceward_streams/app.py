"""The Faust app: two agents that decide, publish, and ack only what Kafka has taken."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from opentelemetry.trace import Span, SpanKind

from onceward_infra import metrics, tracing
from onceward_infra.kafka.clients import connection, source_in, topic_name, trace_headers, traceparent_in
from onceward_infra.kafka.lag import Positions
from onceward_infra.kafka.topic_settings import CHANGELOG
from onceward_infra.settings import Settings
from onceward_schemas import traces
from onceward_schemas.parsing import Invalid
from onceward_schemas.result import DeadLetter, Reason, Status
from onceward_schemas.routing import JudgedSignal, Keyed, Routed
from onceward_schemas.topics import Topic
from onceward_streams.dedup import decide, decide_at_once
from onceward_streams.intake import Arrival, dead_letter, route
from onceward_streams.output import Output
from onceward_streams.overrides import App
from onceward_streams.shortcut import Shortcut
from onceward_streams.table import ClaimTable

MAX_UNACKED = 1000
"""Records of one agent whose outputs are on their way."""

log = logging.getLogger(__name__)


Deliveries = list[asyncio.Future[Any]]


class Unacked(NamedTuple):
    event: Any
    deliveries: Deliveries


class Pipeline:
    """One life of the Faust app. After `failure` is set it acks nothing more, and must be replaced."""

    def __init__(self, settings: Settings, producer: Any) -> None:
        self.app = _new_app(settings)
        self.failure: BaseException | None = None
        self._settings = settings
        self._producer = producer
        self._claims = ClaimTable(_new_table(self.app, settings))
        self._shortcut = Shortcut(self.app, settings)
        self._add_agent("intake", Topic.SIGNALS, self._handle_signal)
        self._add_agent("dedup", Topic.KEYED, self._handle_keyed)

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings

    def positions(self) -> Positions:
        sources = {topic_name(self._settings, topic): topic for topic in (Topic.SIGNALS, Topic.KEYED)}
        owned = self.app.assignor.assigned_actives()
        return {(sources[place.topic], place.partition): None for place in owned if place.topic in sources}

    def _intake(self, arrival: Arrival) -> list[Output]:
        try:
            outputs = route(self._settings, arrival, traces.trace_id_of(traces.traceparent()))
        except Exception as error:
            # `route` is pure, so this record would fail again after every restart, and hold up all behind it.
            detail = f"The record could not be read ({type(error).__name__})."
            return [dead_letter(arrival, Invalid(Reason.BAD_VALUE, detail))]
        if self._shortcut.is_open(arrival.partition):
            return decide_at_once(self._settings, self._claims.of, arrival.partition, outputs)
        return outputs

    def _dedup(self, arrival: Arrival) -> list[Output]:
        try:
            keyed = Keyed.decode(arrival.value or b"")
        except ValueError:
            detail = "This record is from the topic keyed, which only onceward may write to. It could not be read."
            return [dead_letter(arrival, Invalid(Reason.BAD_VALUE, detail))]
        return decide(self._settings, self._claims.of, keyed)

    def _add_agent(self, name: str, source: Topic, handle: Callable[[Any], Awaitable[Deliveries]]) -> None:
        async def agent(stream: Any) -> None:
            unacked: asyncio.Queue[Unacked] = asyncio.Queue(MAX_UNACKED)
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(_ack_in_order(unacked))
                    async for event in stream.noack().events():
                        self.app.check_next(event.message)
                        deliveries = await handle(event.message)
                        self.app.note_handled(event.message)
                        await unacked.put(Unacked(event, deliveries))
            except ExceptionGroup as errors:
                self.failure = errors.exceptions[0]
                await asyncio.Future()  # Faust would restart an agent that ended, and carry on past this record.

        topic = self.app.topic(topic_name(self._settings, source), key_type=bytes, value_type=bytes, allow_empty=True)
        self.app.agent(topic, name=name, concurrency=1)(agent)

    async def _handle_signal(self, message: Any) -> Deliveries:
        with _processing(Topic.SIGNALS, message) as span:
            outputs = self._intake(_arrival(message))
            _describe(span, outputs)
            headers, deliveries = trace_headers(traces.traceparent()), []
            for output in outputs:
                await self._shortcut.keep_order(message.partition, output)
                deliveries.append(await self._send(output, headers))
                self._shortcut.note(message.partition, output, deliveries[-1])
            return deliveries

    async def _handle_keyed(self, message: Any) -> Deliveries:
        if not (outputs := self._dedup(_arrival(message))):
            return []  # A release. Thousands can come at once, and their spans would crowd out those of signals.
        with _processing(Topic.KEYED, message) as span:
            _describe(span, outputs)
            headers = trace_headers(traces.traceparent())
            return [await self._send(output, headers) for output in outputs]

    async def _send(self, output: Output, headers: list[tuple[str, bytes]]) -> asyncio.Future[Any]:
        """Through our own producer: Faust's logs a failed delivery, and commits the offset all the same."""
        delivery: asyncio.Future[Any] = await self._producer.send(
            topic_name(self._settings, output.topic),
            output.message.encode(),
            key=output.key.encode() if output.key else None,
            partition=output.partition,
            headers=headers,
        )
        return delivery


def _arrival(message: Any) -> Arrival:
    appended_at = round(message.timestamp * 1000)
    return Arrival(message.value, message.partition, message.offset, appended_at, source_in(message.headers))


def _processing(source: Topic, message: Any) -> tracing.span:
    attributes = tracing.messaging("process", message.topic, message.partition, message.offset)
    parent = traceparent_in(message.headers)
    return tracing.span(f"process {source}", parent=parent, kind=SpanKind.CONSUMER, attributes=attributes)


async def _ack_in_order(unacked: asyncio.Queue[Unacked]) -> None:
    while True:
        event, deliveries = await unacked.get()
        for delivery in deliveries:
            await delivery
        event.ack()


def _describe(span: Span, outputs: list[Output]) -> None:
    match outputs[0].message:
        case Keyed(item=Routed(signal=signal)):
            span.set_attributes(
                {tracing.SIGNAL_ID: signal.id, tracing.SYMBOL: signal.symbol, tracing.OUTCOME: "routed"}
            )
            log.debug("signal routed", extra={"signal_id": signal.id, "records": len(outputs)})
        case JudgedSignal(routed=routed, duplicate_of=first, also=dict(also)):
            verdicts = [first, *also.values()]
            span.set_attributes({tracing.SIGNAL_ID: routed.signal.id, tracing.OUTCOME: "judged"})
            counts = {"accepted": verdicts.count(None), "duplicates": len(verdicts) - verdicts.count(None)}
            log.info("signal judged", extra={"signal_id": routed.signal.id, **counts})
        case JudgedSignal(routed=routed, duplicate_of=first):
            outcome = "accepted" if first is None else "duplicate"
            span.set_attributes(
                {tracing.SIGNAL_ID: routed.signal.id, tracing.ACCOUNT: routed.account, tracing.OUTCOME: outcome}
            )
            about = {"signal_id": routed.signal.id, "account": routed.account, "duplicate_of": first}
            log.info("signal %s", outcome, extra=about)
        case DeadLetter(signal_id=signal_id, reason=reason, detail=detail):
            span.set_attributes({tracing.OUTCOME: "invalid", tracing.REASON: reason.value})
            tracing.mark_failed(span, reason.value)
            metrics.DEAD_LETTERS.add(1)
            if signal_id:
                span.set_attribute(tracing.SIGNAL_ID, signal_id)
                metrics.RESULTS.add(1, {"status": Status.INVALID.value})
            log.warning("dead letter", extra={"signal_id": signal_id, "reason": reason, "detail": detail})


def _new_app(settings: Settings) -> App:
    session_timeout_s = settings.kafka.session_timeout_s
    return App(
        f"{settings.kafka.topic_prefix}.dedup",
        connection(settings),
        loop=asyncio.get_running_loop(),
        store="memory://",
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        topic_partitions=settings.kafka.partitions,
        table_standby_replicas=0,
        stream_recovery_delay=0,
        stream_processing_timeout=3600,
        broker_session_timeout=session_timeout_s,
        broker_heartbeat_interval=min(0.5, session_timeout_s / 4),
        broker_commit_interval=0.5,
        producer_linger=1,  # The changelog's. Each commit flushes it first, in one request for all partitions.
        producer_request_timeout=30,
    )


def _new_table(app: App, settings: Settings) -> Any:
    changelog = app.topic(topic_name(settings, CHANGELOG), key_type=bytes, value_type=bytes, acks=False)
    return app.Table(
        "claims", key_type=bytes, value_type=bytes, changelog_topic=changelog, partitions=settings.kafka.partitions
    )
