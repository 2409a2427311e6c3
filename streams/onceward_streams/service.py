"""The dedup service: intake and dedup in one Faust app, which is replaced whenever it fails."""

import asyncio
import logging
import signal
import threading
from collections.abc import Awaitable, Callable
from functools import partial

import uvloop
from aiokafka.errors import InconsistentGroupProtocolError

from onceward_infra.errors import Refusal
from onceward_infra.health import HEALTH
from onceward_infra.kafka.clients import new_producer
from onceward_infra.kafka.lag import LagProbe
from onceward_infra.kafka.pulses import keep_pulsing
from onceward_infra.kafka.topic_settings import CHANGELOG
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.kafka.watch import watch_topics
from onceward_infra.reloads import Reloads
from onceward_infra.settings import Settings
from onceward_infra.telemetry import start_telemetry, stop_telemetry
from onceward_schemas.topics import Topic
from onceward_streams.app import Pipeline
from onceward_streams.overrides import check_faust_is_compiled

WATCH_EVERY_S = 0.05
STALLED_AFTER_S = 20
"""On top of two session timeouts, which a rebalance may spend waiting for dead members."""
RESTART_AFTER_S = 1
STOP_STEP_S = 2
"""The longest wait for each step of stopping. It is only reached when Kafka is down."""

log = logging.getLogger(__name__)


def run_dedup(settings: Settings, on_ready: Callable[[], None], reloads: Reloads | None = None) -> None:
    """Run until SIGTERM or SIGINT. `on_ready` is called once, when a signal would first be handled."""
    check_faust_is_compiled()
    start_telemetry("dedup")
    service = _Service(settings, on_ready, reloads or Reloads())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: service.stopping.set())
    try:
        service.run()
    finally:
        stop_telemetry()


class _Service:
    def __init__(self, settings: Settings, on_ready: Callable[[], None], reloads: Reloads) -> None:
        self.stopping = threading.Event()
        self._settings, self._reloads = settings, reloads
        self._on_ready: Callable[[], None] | None = on_ready

    def run(self) -> None:
        while not self.stopping.is_set():
            # Each life has a loop of its own. Faust's tasks outlast cancellation, but none can run on a closed loop.
            loop = uvloop.new_event_loop()
            asyncio.set_event_loop(loop)
            try:
                loop.run_until_complete(self._live())
            except Refusal:
                raise
            except InconsistentGroupProtocolError:
                HEALTH.not_serving = None  # Or a rolling upgrade would never stop the other.
                log.warning("A dedup of another release is running. This one waits until it has stopped")
            except Exception:
                log.exception("dedup failed, and starts again from its committed offsets")
            finally:
                _abandon(loop)
            self.stopping.wait(RESTART_AFTER_S)

    async def _live(self) -> None:
        if not await self._unless_stopped(ensure_topics(self._settings, wait=True)):
            return
        producer = new_producer(self._settings)
        pipeline = Pipeline(self._reloads.latest or self._settings, producer)
        reloading = asyncio.create_task(self._reloads.follow(pipeline.reconfigure))
        lag = asyncio.create_task(LagProbe(self._settings, "dedup", pipeline.positions).run())
        pulses = asyncio.create_task(keep_pulsing(self._settings, "dedup", partial(_served, pipeline)))
        topics = asyncio.create_task(watch_topics(self._settings, _start_again_if_ours))
        try:
            if await self._unless_stopped(producer.start()):
                await self._watch(pipeline, [asyncio.create_task(pipeline.app.start()), topics, pulses])
                await _briefly(pipeline.app.drain())
        finally:
            HEALTH.not_serving = "It is shutting down." if self.stopping.is_set() else "It is starting again."
            lag.cancel()
            pulses.cancel()
            topics.cancel()
            reloading.cancel()
            pipeline.app.suspend()
            await pipeline.app.leave(STOP_STEP_S)
            await _briefly(asyncio.gather(producer.stop(), pipeline.app.producer.stop()))

    async def _watch(self, pipeline: Pipeline, helpers: list[asyncio.Task[None]]) -> None:
        """Return when asked to stop, and raise when the app has failed."""
        app = pipeline.app
        patience_s = STALLED_AFTER_S + 2 * self._settings.kafka.session_timeout_s
        while not self.stopping.is_set():
            await asyncio.sleep(WATCH_EVERY_S)
            HEALTH.tick()
            for helper in helpers:
                if helper.done():
                    helper.result()
            if failure := pipeline.failure or app.failure:
                if isinstance(failure, Refusal | InconsistentGroupProtocolError):
                    raise failure
                raise RuntimeError("Faust has stopped working") from failure
            if app.stalled_s() > patience_s:
                raise TimeoutError(f"Faust has made no progress for {patience_s:g} s")
            if app.is_flowing:
                HEALTH.not_serving = None
            if self._on_ready and app.is_flowing:
                on_ready, self._on_ready = self._on_ready, None
                on_ready()

    async def _unless_stopped(self, work: Awaitable[object]) -> bool:
        task = asyncio.ensure_future(work)
        while not task.done():
            HEALTH.tick()
            if self.stopping.is_set():
                task.cancel()
                await _briefly(task)
                return False
            await asyncio.wait([task], timeout=WATCH_EVERY_S)
        task.result()
        return True


def _served(pipeline: Pipeline) -> list[int]:
    places = pipeline.positions() if pipeline.app.is_flowing else {}
    return [partition for topic, partition in places if topic is Topic.KEYED]


def _start_again_if_ours(replaced: set[str]) -> None:
    """Faust's offsets, and its producers' sequence numbers, are those of the old topics."""
    if ours := replaced & {Topic.SIGNALS, Topic.KEYED, CHANGELOG, Topic.ORDERS, Topic.RESULTS, Topic.DEAD_LETTERS}:
        raise RuntimeError(f"Made again: {', '.join(sorted(ours))}")


async def _briefly(work: Awaitable[object]) -> None:
    """Not `wait_for`, which also waits for the cancellation that Faust ignores."""
    await asyncio.wait([asyncio.ensure_future(work)], timeout=STOP_STEP_S)


def _abandon(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_exception_handler(lambda *_: None)
    logging.disable()  # Faust reports each of its tasks that is cancelled as a crash.
    for _ in range(10):  # Its supervisors answer a cancellation with new tasks.
        if not (tasks := asyncio.all_tasks(loop)):
            break
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=WATCH_EVERY_S))
    logging.disable(logging.NOTSET)
    loop.close()
