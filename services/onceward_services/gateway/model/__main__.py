"""The read model's process. `relay.py` starts it."""

import logging
import os
import sys
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import uvloop
from aiohttp import web

from onceward_infra import locks
from onceward_infra.errors import Refusal
from onceward_infra.interpreter import tune_the_interpreter
from onceward_infra.kafka.log import KafkaLog
from onceward_infra.kafka.topics import ensure_topics
from onceward_infra.settings import Settings
from onceward_infra.tasks import Tasks, insist
from onceward_infra.telemetry import start_telemetry
from onceward_services.gateway.model.api import Api
from onceward_services.gateway.model.feeding import Follower
from onceward_services.gateway.model.instances import Groups
from onceward_services.operations.history.file import FILE, LOCK, birth_of, connect
from onceward_services.operations.history.index import History

logger = logging.getLogger("onceward_services.gateway.model")

NICENESS = 5
"""Trading goes first. On a full processor this still gets a third of a service's share: a halt comes this way."""


async def serve(settings: Settings, seat: Path, socket: str) -> None:
    await ensure_topics(settings, wait=True)
    async with KafkaLog(settings) as log, Groups(settings) as groups, Tasks() as tasks:
        birth = await insist(partial(birth_of, log))
        with closing(connect(seat / FILE, birth)) as database:
            follower = Follower(settings, log, groups, History(database), birth)
            await follower.load()
            runner = web.AppRunner(
                Api(settings, log, follower, groups, database, seat / FILE).application(), access_log=None
            )
            await runner.setup()
            await web.UnixSite(runner, socket).start()
            for work in (follower.follow_books(), follower.follow_history()):
                tasks.spawn(work)
            await tasks.until(follower.keep_measuring())


def _end_with_the_gateway(socket: Path) -> None:
    while os.read(0, 1):
        pass
    with suppress(OSError):  # a gateway that was killed has left them
        socket.unlink(missing_ok=True)
        socket.parent.rmdir()
    os._exit(0)


def _yield_to_trading() -> None:
    os.nice(NICENESS)
    # Linux may share the processor among sessions before it looks at a process's niceness, and this is a session.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(NICENESS))


def main(seat: Path, socket: str) -> None:
    _yield_to_trading()
    tune_the_interpreter()
    settings = Settings.model_validate_json(sys.stdin.buffer.readline())
    threading.Thread(target=_end_with_the_gateway, args=[Path(socket)], daemon=True).start()
    start_telemetry("gateway")
    with (seat / LOCK).open("ab") as lock:
        locks.lock(lock, wait=True)  # a killed gateway's may not have ended yet, or a command may be feeding the index
        try:
            uvloop.run(serve(settings, seat, socket))
        except Refusal as refusal:
            logger.error("%s", refusal)
            sys.exit(1)
        except Exception as error:
            logger.exception("The read model failed")
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                (seat / FILE).unlink()
            sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
