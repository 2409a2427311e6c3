"""Processes on virtual time. Each has an event loop of its own, so it can be killed or frozen between any two steps."""

import asyncio
import heapq
from contextlib import suppress
from contextvars import Context
from itertools import count

import ccxt

EPOCH_MS = 1_800_000_000_000


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.errors, self.processes = [], []
        self._steps = []
        self._order = count()

    def wall_ms(self):
        return EPOCH_MS + int(self.now * 1000)

    def push(self, when, process, handle):
        heapq.heappush(self._steps, (max(when, self.now), next(self._order), process, handle))

    def run(self, finished):
        while not finished():
            self.now, _, process, handle = heapq.heappop(self._steps)
            if handle.cancelled() or process.dead:
                continue
            if process.frozen is not None:
                process.frozen.append(handle)
                continue
            asyncio._set_running_loop(process)
            try:
                handle._run()
                if process.ambush:
                    process.count_down()
            finally:
                asyncio._set_running_loop(None)

    def unwind(self):
        """After the verdict: close every coroutine, which the collector would otherwise do during another seed."""
        for process in self.processes:
            process.dead = True
        for process in self.processes:
            asyncio._set_running_loop(process)
            while process.tasks:
                with suppress(RuntimeError):  # One that awaits on its way out.
                    process.tasks.popitem()[0].get_coro().close()
        asyncio._set_running_loop(None)


class Process(asyncio.BaseEventLoop):
    def __init__(self, scheduler, name):
        super().__init__()
        self.scheduler, self.name = scheduler, name
        self.dead, self.frozen, self.ambush = False, None, None
        self.tasks = {}  # Held, so that a dead process's coroutines are not collected, and run, during the seed.
        scheduler.processes.append(self)

    def __del__(self):
        """It holds nothing to close."""

    def time(self):
        return self.scheduler.now

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self.scheduler.push(self.scheduler.now, self, handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        self.scheduler.push(when, self, handle)
        return handle

    def call_exception_handler(self, context):
        # The collector reports these, at no fixed moment. ccxt rejects futures of a broken stream that nobody awaits.
        is_noise = "destroyed" in context["message"] or isinstance(context.get("exception"), ccxt.BaseError)
        if not self.dead and not (is_noise and "handle" not in context):
            self.scheduler.errors.append(f"{self.name}: {context['message']}: {context.get('exception')!r}")

    def create_task(self, work, **options):
        task = asyncio.Task(work, loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def start(self, work):
        return self.create_task(work, context=Context())

    def after_steps(self, steps, strike):
        self.ambush = [steps, strike]

    def count_down(self):
        self.ambush[0] -= 1
        if self.ambush[0] <= 0:
            strike, self.ambush = self.ambush[1], None
            strike()

    def freeze(self):
        self.frozen = []

    def thaw(self):
        missed, self.frozen = self.frozen or [], None
        for handle in missed:
            self.scheduler.push(self.scheduler.now, self, handle)

    def settle(self, future, delay, outcome):
        """Deliver a value or an exception from another process."""

        def arrive():
            if not future.done():
                (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

        self.call_later(delay, arrive)
